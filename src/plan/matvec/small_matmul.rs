//! Moves a small matmul into the elementwise kernel that reads its columns in parts, as a recurrent cell reads its
//! gates. An epilogue cannot do that, since it sees one element of the product at a time.
//!
//! The matmul becomes a reduction for each part. That reads the operands more often, but takes less than a launch.

use super::Reader;
use super::epilogue::{inlined, rows_read, with_reduced_axes};
use crate::graph::{Binary, Reduction};
use crate::plan::code::Code;
use crate::plan::draft::Draft;
use crate::plan::{Inst, Kernel, Layout, Matmul, Opcode, Reg, Target, Task};

const MAX_MULTIPLY_ADDS: usize = 1 << 23;

/// A quick test, which spares most plans the pass.
pub(super) fn may_move(producer: &Draft, next: &Draft) -> bool {
    let (Task::Matmul(matmul, _), Task::Fused(reader)) = (&producer.task, &next.task) else { return false };
    is_small(matmul) && !reader.reduces() && next.reads().any(|read| producer.writes().any(|own| own == read))
}

fn is_small(matmul: &Matmul) -> bool {
    matmul.products() == 1 && matmul.multiply_adds() <= MAX_MULTIPLY_ADDS
}

/// The one reader, with the matmul's work in place of its loads.
pub(super) fn with_small_matmul(task: &Task, readers: &[Reader], target: &Target) -> Option<Vec<Kernel>> {
    let (Task::Matmul(matmul, epilogue), [Reader { kernel: reader, .. }]) = (task, readers) else {
        return None;
    };
    let [rows, width] = reader.dims[..] else { return None };
    if !is_small(matmul) || reader.reduces() || rows != matmul.m || width >= matmul.n {
        return None;
    }
    let product = as_reduction(matmul, epilogue)?;
    if rows_read(reader, &product) > product.rows() {
        return None;
    }
    let merged = inlined(reader, &product, |store, part, code| part_of(&product, store, part, code))?;
    merged.fits(target).then(|| vec![merged])
}

/// The matmul with its epilogue, as a kernel over `[m, n, k]`.
fn as_reduction(matmul: &Matmul, epilogue: &Kernel) -> Option<Kernel> {
    let Matmul { m, n, k, operands: [ref a, ref b], .. } = *matmul;
    if epilogue.dims[..] != [m, n] {
        return None;
    }
    let [a_outer, a_inner] = a.as_matrix()?;
    let [b_outer, b_inner] = b.as_matrix()?;
    let compute_type = matmul.dtype.compute_type();
    let mut code = Code::default();
    let factors = [(a, [a_outer, 0, a_inner]), (b, [0, b_outer, b_inner])].map(|(operand, strides)| {
        let load = Opcode::Load(operand.buffer, operand.start.with_strides(strides));
        code.push(Inst::new(load, compute_type, &[]))
    });
    let term = code.push(Inst::new(Opcode::Binary(Binary::Mul), compute_type, &factors));
    let sum = code.push(Inst::new(Opcode::Reduce(Reduction::Sum), compute_type, &[term]));
    with_reduced_axes(epilogue, &[k], code, |inst| inst.opcode == Opcode::Accumulator, |_, _| Some(sum))
}

/// Adds the code for one of the product's stores, if `part` reads neighbouring columns of it.
fn part_of(product: &Kernel, store: usize, part: &Layout, code: &mut Code) -> Option<Reg> {
    let store = &product.stores[store];
    // A load of all rows stays within its buffer only if it starts in the first, with room for its columns.
    if store.layout != Layout::contiguous(&product.row_dims())
        || part.strides[..] != store.layout.strides[..2]
    {
        return None;
    }
    let values = product.code.copy_into(code, &[store.value], |code, mut inst| {
        if let Some(layout) = inst.layout_mut() {
            *layout = layout.advanced(part, layout.strides[1]);
        }
        Some(code.push(inst))
    })?;
    Some(values[0])
}

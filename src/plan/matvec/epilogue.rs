//! Moves a matrix-vector product into the elementwise kernels that read its results, wherever they read them.
//!
//! Each load becomes the product of one row. So a rotation, which reads the results in pairs, gets two rows at a point.

use std::iter::once;

use super::Reader;
use crate::array::Dims;
use crate::plan::code::Code;
use crate::plan::draft::WriteMode;
use crate::plan::unroll::with_axis_unrolled;
use crate::plan::{Inst, Kernel, Layout, Reg, Target, Task, distinct};

/// Gives a kernel in place of each reader, unless some row would be multiplied twice. Of readers that write parts of
/// one buffer, the first does the work of all, and the others are left with no stores.
pub(super) fn with_product(task: &Task, readers: &[Reader], target: &Target) -> Option<Vec<Kernel>> {
    let Task::Fused(product) = task else { return None };
    if readers.iter().any(|reader| reader.kernel.reduces()) {
        return None;
    }
    product.as_matvec()?;
    let mut merged = Vec::new();
    let mut rows = 0;
    for parts in readers.chunk_by(are_parts) {
        let joined = parts.iter().map(|part| part.kernel.clone()).reduce(Kernel::with_stores_of)?;
        // Both members of a pair may read both results, and then share them if one point computes the two.
        let pair_axes = (0..joined.dims.len()).filter(|&axis| joined.dims[axis] == 2);
        let unrolled: Vec<Kernel> = pair_axes.map(|axis| with_axis_unrolled(&joined, axis)).collect();
        let reader = once(joined).chain(unrolled).min_by_key(|reader| rows_read(reader, product))?;
        rows += rows_read(&reader, product);
        if rows > product.rows() {
            return None;
        }
        let kernel = inlined(&reader, product, |store, rows, code| result_at(product, store, rows, code))?;
        if !kernel.fits(target) || kernel.as_matvec().is_none() {
            return None;
        }
        merged.push(kernel);
        merged.extend(parts[1..].iter().map(|part| Kernel { stores: Vec::new(), ..part.kernel.clone() }));
    }
    Some(merged)
}

/// Whether they are neighbours that write parts of one shape into one buffer, as the halves of a concat do.
fn are_parts(first: &Reader, second: &Reader) -> bool {
    let output = |reader: &Reader| reader.kernel.stores.first().map(|store| store.buffer);
    [first.write_mode, second.write_mode] == [WriteMode::Disjoint; 2]
        && second.position == first.position + 1
        && output(first) == output(second)
        && first.kernel.dims == second.kernel.dims
}

/// How many of the product's rows a kernel would multiply.
pub(super) fn rows_read(reader: &Kernel, product: &Kernel) -> usize {
    let loads = reader.insts().iter().filter(|inst| store_read_by(inst, product).is_some());
    distinct(loads.map(Inst::load_layout)).len() * reader.size()
}

fn store_read_by(inst: &Inst, product: &Kernel) -> Option<usize> {
    product.stores.iter().position(|store| Some(store.buffer) == inst.buffer())
}

/// The reader, with the product's reduced axes after its own, and the product's code in place of its loads.
/// `add_result` adds that for one of the product's stores, as a load with some layout reads it.
pub(super) fn inlined(
    reader: &Kernel,
    product: &Kernel,
    add_result: impl Fn(usize, &Layout, &mut Code) -> Option<Reg>,
) -> Option<Kernel> {
    let row: Dims = product.axes(true).map(|axis| product.dims[axis]).collect();
    let is_result = |inst: &Inst| store_read_by(inst, product).is_some();
    with_reduced_axes(reader, &row, Code::default(), is_result, |load, code| {
        add_result(store_read_by(load, product)?, load.load_layout()?, code)
    })
}

/// An elementwise kernel, with further axes of the extents `row` that it reduces. Its instructions follow `code`, and
/// `add_reduction` adds what replaces those that are `is_result`.
pub(super) fn with_reduced_axes(
    kernel: &Kernel,
    row: &[usize],
    mut code: Code,
    is_result: impl Fn(&Inst) -> bool,
    add_reduction: impl Fn(&Inst, &mut Code) -> Option<Reg>,
) -> Option<Kernel> {
    let along_rows =
        |layout: &Layout| layout.with_strides(layout.strides.iter().copied().chain(row.iter().map(|_| 0)));
    let values = kernel.code.copy_into(&mut code, &kernel.stored_values(), |code, mut inst| {
        if is_result(&inst) {
            return add_reduction(&inst, code);
        }
        if let Some(layout) = inst.layout_mut() {
            *layout = along_rows(layout);
        }
        Some(code.push(inst))
    })?;
    let mut stores = kernel.stores.clone();
    for (store, value) in stores.iter_mut().zip(values) {
        store.layout = along_rows(&store.layout);
        store.value = value;
    }
    Some(Kernel {
        dims: kernel.dims.iter().chain(row).copied().collect(),
        reduced: kernel.reduced.iter().copied().chain(row.iter().map(|_| true)).collect(),
        code,
        stores,
        segment: None,
    })
}

/// Adds the code for one of the product's stores, at the rows whose numbers `rows` gives.
fn result_at(product: &Kernel, store: usize, rows: &Layout, code: &mut Code) -> Option<Reg> {
    let store = &product.stores[store];
    if store.layout != Layout::contiguous(&product.row_dims()) {
        return None;
    }
    let values = product.code.copy_into(code, &[store.value], |code, mut inst| {
        if let Some(layout) = inst.layout_mut() {
            let [(_, row_stride)] = product.strided_axes(layout, false).0[..] else { return None };
            let across_rows = rows.strides.iter().map(|stride| stride * row_stride);
            let along_row = product.axes(true).map(|axis| layout.strides[axis]);
            *layout = layout.with_strides(across_rows.chain(along_row)).advanced(rows, row_stride);
        }
        Some(code.push(inst))
    })?;
    Some(values[0])
}

//! Lowers a matmul: to a tiled task, or to a fused reduction where tiles would be mostly empty.

use super::Lowering;
use crate::array::Dims;
use crate::graph::Binary;
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, Instr, Kernel, Layout, Matmul, Task};

/// A long inner dimension is split if the result has no more than this many elements.
const FEW_RESULTS: usize = 1 << 17;
const SHORTEST_SPLIT_PART: usize = 512;

impl Lowering<'_> {
    pub(super) fn matmul(&mut self) -> Expr {
        let (dims, wide) = (&self.dims[self.node], self.dtype().lane().dtype());
        let [batch @ .., m, n] = &dims[..] else { unreachable!("the shape rule gives a matrix") };
        let k = *self.input_dims(0).last().expect("an operand is a matrix");
        if !wide.is_float() || *m == 1 || *n == 1 || k <= 1 {
            return self.matmul_as_reduction(batch, [*m, k, *n]);
        }
        let operands = [(0, [*m, k]), (1, [k, *n])].map(|(position, matrix)| {
            let (buffer, layout) = self.matmul_operand(position);
            (buffer, layout.broadcast(batch.len() + matrix.len()))
        });
        let mut matmul = Matmul { batch: batch.into(), m: *m, n: *n, k, dtype: wide, operands };
        let is_split = split_inner_dimension(&mut matmul);

        let product_dims: Dims = matmul.batch.iter().chain([m, n]).copied().collect();
        let dtype = if is_split { wide } else { self.dtype() };
        let buffer = self.new_buffer(dtype, &product_dims);
        let product = Expr::leaf(&product_dims, Instr::Product, wide.lane()).narrowed(dtype);
        let epilogue = Kernel::new(&product, &[], buffer, Layout::contiguous(&product_dims));
        self.add_draft(Task::Matmul(Box::new(matmul), epilogue), Role::Whole, &[]);
        let stored = Expr::load(&product_dims, buffer, dtype);
        if is_split {
            self.sum_into_result(&stored, &(0..product_dims.len()).map(|axis| axis == 0).collect::<Vec<_>>())
        } else {
            stored
        }
    }

    /// An operand as strides over a buffer of its lane's own dtype.
    fn matmul_operand(&mut self, position: usize) -> (BufferId, Layout) {
        let wide = self.dtype().lane().dtype();
        let is_wide = self.dtype() == wide;
        let operand =
            self.operand_unless(position, |expr| is_wide && !matches!(expr.root().instr, Instr::Load(..)));
        match &operand.root().instr {
            Instr::Load(buffer, layout) if self.plan.buffers[*buffer].dtype == wide => {
                (*buffer, layout.clone())
            }
            _ => (self.store(&operand, wide), Layout::contiguous(&operand.dims)),
        }
    }

    fn matmul_as_reduction(&mut self, batch: &[usize], matrices: [usize; 3]) -> Expr {
        let space = [batch, &matrices].concat();
        if matrices[1] == 0 {
            return Expr::number(&self.dims[self.node], 0, self.dtype().lane());
        }
        let [left, right] = [(0, 0), (1, 2)].map(|(position, axes_after_new)| {
            let operand = self.repeated(position, space.iter().product());
            let mut dims = operand.dims.clone();
            dims.insert(dims.len() - axes_after_new, 1);
            operand.reshaped(&dims).expect("an axis of extent 1 can always be added").broadcast(&space)
        });
        let reduced: Vec<bool> = (0..space.len()).map(|axis| axis == space.len() - 2).collect();
        self.sum_into_result(&left.binary(Binary::Mul, &right), &reduced)
    }
}

/// Makes parts of a long inner dimension a leading batch axis, so that a small result still fills a device.
fn split_inner_dimension(matmul: &mut Matmul) -> bool {
    let results = matmul.batch.iter().product::<usize>() * matmul.m * matmul.n;
    if results > FEW_RESULTS || matmul.k < 8 * SHORTEST_SPLIT_PART {
        return false;
    }
    let most = (matmul.k / SHORTEST_SPLIT_PART).min(8 * FEW_RESULTS / results).min(256);
    let Some(parts) = (2..=most).rev().find(|parts| matmul.k.is_multiple_of(*parts)) else { return false };
    matmul.k /= parts;
    matmul.batch.insert(0, parts);
    for ((_, layout), from_end) in matmul.operands.iter_mut().zip([1, 2]) {
        let stride = layout.strides[layout.strides.len() - from_end];
        layout.strides.insert(0, stride * matmul.k as isize);
    }
    true
}

//! Lowers a matmul.

use super::Lowering;
use super::contract::{Axis, Space, View};
use crate::array::Dims;
use crate::graph::Binary;
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, Instr, Layout};

/// Elements of 16 bits in the aligned pieces that tensor cores are fed.
const PIECE: usize = 8;
/// Uses of each element from which a copy into aligned rows repays itself.
const WORTH_ALIGNING: usize = 256;

impl Lowering<'_> {
    pub(super) fn matmul(&mut self) -> Expr {
        let dims = &self.dims[self.node];
        let [batch @ .., m, n] = &dims[..] else { unreachable!("the shape rule gives a matrix") };
        let k = *self.input_dims(0).last().expect("an operand is a matrix");
        if k == 0 {
            return Expr::number(dims, 0, self.dtype().lane());
        }
        let matrices = [(*m, Axis::Row), (k, Axis::Inner), (*n, Axis::Column)];
        let space = Space(batch.iter().map(|&extent| (extent, Axis::Batch)).chain(matrices).collect());
        if !self.suits_tiles(&space) {
            return self.matmul_as_reduction(&[batch, &[*m, k, *n]].concat());
        }
        let views = [(0, *n), (1, *m)].map(|(position, uses)| {
            let (buffer, layout) = self.factor(position);
            let (buffer, layout) = self.aligned(buffer, layout, position, uses);
            let mut layout = layout.broadcast(batch.len() + 2);
            layout.strides.insert(batch.len() + 2 * (1 - position), 0);
            View { buffer, layout, bounds: Vec::new() }
        });
        let product = self.contract(&space, views);
        self.reshape_expr(&product, dims)
    }

    /// An operand as strides over a buffer. The host multiplies only the dtypes that it computes in.
    pub(super) fn factor(&mut self, position: usize) -> (BufferId, Layout) {
        let dtype = if self.target().is_host() { self.dtype().lane().dtype() } else { self.dtype() };
        let is_own = self.dtype() == dtype;
        let operand =
            self.operand_unless(position, |expr| is_own && !matches!(expr.root().instr, Instr::Load(..)));
        match &operand.root().instr {
            Instr::Load(buffer, layout) if self.plan.buffers[*buffer].dtype == dtype => {
                (*buffer, layout.clone())
            }
            _ => (self.store(&operand, dtype), Layout::contiguous(&operand.dims)),
        }
    }

    /// The same matrices with their dense lines padded to whole pieces, where that is needed and pays.
    fn aligned(
        &mut self,
        buffer: BufferId,
        layout: Layout,
        position: usize,
        uses: usize,
    ) -> (BufferId, Layout) {
        let (dims, dtype) = (self.input_dims(position).clone(), self.plan.buffers[buffer].dtype);
        let last = dims.len() - 1;
        let dense = if layout.strides[last - 1] == 1 { last - 1 } else { last };
        let fits = |(axis, stride): (usize, &isize)| {
            if axis == dense { *stride == 1 } else { stride % PIECE as isize == 0 }
        };
        let is_aligned = layout.starts_aligned(PIECE as isize) && layout.strides.iter().enumerate().all(fits);
        if is_aligned || dtype.width() != 2 || uses < WORTH_ALIGNING || !self.target().has_tensor_cores {
            return (buffer, layout);
        }
        let mut padded: Dims = dims.clone();
        padded[dense] = dims[dense].next_multiple_of(PIECE);
        padded.swap(dense, last);
        let (copy, mut roomy) = (self.new_buffer(dtype, &padded), Layout::contiguous(&padded));
        roomy.strides.swap(dense, last);
        self.write(
            &Expr::leaf(&dims, Instr::Load(buffer, layout), dtype.lane()),
            copy,
            roomy.clone(),
            Role::Whole,
        );
        (copy, roomy)
    }

    /// Its operands need not be stored for this.
    fn matmul_as_reduction(&mut self, space: &[usize]) -> Expr {
        let [left, right] = [(0, 0), (1, 2)].map(|(position, axes_after_new)| {
            let operand = self.repeated(position, space.iter().product());
            let mut dims = operand.dims.clone();
            dims.insert(dims.len() - axes_after_new, 1);
            operand.reshaped(&dims).expect("an axis of extent 1 can always be added").broadcast(space)
        });
        let reduced: Vec<bool> = (0..space.len()).map(|axis| axis == space.len() - 2).collect();
        self.sum_into_result(&left.binary(Binary::Mul, &right), &reduced)
    }
}

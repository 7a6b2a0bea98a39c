//! Lowers a matmul.

use super::Lowering;
use super::contract::{Axis, Space, View};
use crate::array::{DType, Dims};
use crate::graph::Binary;
use crate::plan::draft::{Draft, Role};
use crate::plan::expr::Expr;
use crate::plan::{BufferId, Layout, NodeId, Opcode, Task};

/// Elements of 16 bits in the aligned pieces that tensor cores are fed.
const PIECE: usize = 8;
/// Uses of each element from which a copy into aligned rows repays itself.
const WORTH_ALIGNING: usize = 256;

/// Uses of each element of a vector from which it is computed apart from its product.
const WORTH_STORING: usize = 64;
/// Shorter lines of a matrix fill no vectors.
const SHORTEST_STREAMED: usize = 32;

impl Lowering<'_> {
    pub(super) fn matmul(&mut self) -> Expr {
        let dims = &self.dims[self.node];
        let [batch @ .., m, n] = &dims[..] else { unreachable!("the shape rule gives a matrix") };
        let k = *self.input_dims(0).last().expect("an operand is a matrix");
        if k == 0 {
            return Expr::number(dims, 0, self.dtype().compute_type());
        }
        let matrices = [(*m, Axis::Row), (k, Axis::Inner), (*n, Axis::Column)];
        let space = Space(batch.iter().map(|&extent| (extent, Axis::Batch)).chain(matrices).collect());
        if !self.suits_tiles(&space) && !self.streams_matrix([*m, k, *n]) {
            return self.matmul_as_reduction(&[batch, &[*m, k, *n]].concat());
        }
        let views = [(0, *n), (1, *m)].map(|(position, uses)| {
            let (buffer, layout) = self.factor(position);
            let (buffer, layout) = self.aligned(buffer, layout, position, uses);
            let mut layout = layout.broadcast(batch.len() + 2);
            layout.strides.insert(batch.len() + 2 * (1 - position), 0);
            View { buffer, layout, bounds: Vec::new() }
        });
        let product = self.contract_as_matmul(&space, views);
        self.reshape_expr(&product, dims)
    }

    /// Whether the host multiplies a vector with a matrix that lies ready in memory. One that is still to be
    /// computed gains more from fusion.
    fn streams_matrix(&self, [m, k, n]: [usize; 3]) -> bool {
        let matrix = self.values[self.input(usize::from(m == 1))].as_ref().expect("it is an input");
        let Opcode::Load(buffer, layout) = &matrix.root().opcode else { return false };
        let lines = layout.strides.iter().zip(&matrix.dims).rev().take(2);
        let dense = lines.filter(|(stride, _)| **stride == 1).map(|(_, extent)| *extent).min();
        self.target().is_host()
            && matches!(self.dtype(), DType::F32 | DType::F64)
            && self.plan.buffers[*buffer].dtype == self.dtype()
            && (m == 1) != (n == 1)
            && k > 1
            && dense >= Some(SHORTEST_STREAMED)
    }

    /// Whether a node's value is still to be computed, from the whole of the last matmul's result.
    pub(super) fn follows_matmul(&self, node: NodeId) -> bool {
        let value = self.values[node].as_ref().expect("it is an input");
        let Some(Draft { task: Task::Matmul(_, epilogue), .. }) = self.drafts.list.last() else {
            return false;
        };
        let product = Opcode::Load(epilogue.stores[0].buffer, Layout::contiguous(&value.dims));
        !value.is_leaf()
            && value.size() == epilogue.size()
            && value.code.0.iter().any(|line| line.opcode == product)
    }

    /// An operand as strides over a buffer. The host multiplies only the dtypes that it computes in.
    pub(super) fn factor(&mut self, position: usize) -> (BufferId, Layout) {
        let dtype = if self.target().is_host() { self.dtype().compute_type().dtype() } else { self.dtype() };
        let is_own = self.dtype() == dtype;
        let operand =
            self.operand_unless(position, |expr| is_own && !matches!(expr.root().opcode, Opcode::Load(..)));
        match &operand.root().opcode {
            Opcode::Load(buffer, layout) if self.plan.buffers[*buffer].dtype == dtype => {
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
            &Expr::leaf(&dims, Opcode::Load(buffer, layout), dtype.compute_type()),
            copy,
            roomy.clone(),
            Role::Whole,
        );
        (copy, roomy)
    }

    /// Its operands need not be stored for this.
    fn matmul_as_reduction(&mut self, space: &[usize]) -> Expr {
        let [left, right] = [(0, 0), (1, 2)].map(|(position, axes_after_new)| {
            // A vector that follows from a kernel's result can be that kernel's result instead.
            let (points, inputs) = (space.iter().product::<usize>(), self.trace.inputs.len());
            self.operand_unless(position, |vector| {
                let follows_kernel = vector.code.0.iter().any(|line| line.buffer() >= Some(inputs));
                follows_kernel && !vector.is_leaf() && vector.size() * WORTH_STORING <= points
            });
            let operand = self.repeated(position, points);
            let mut dims = operand.dims.clone();
            dims.insert(dims.len() - axes_after_new, 1);
            operand.reshaped(&dims).expect("an axis of extent 1 can always be added").broadcast(space)
        });
        let reduced: Vec<bool> = (0..space.len()).map(|axis| axis == space.len() - 2).collect();
        self.sum_into_result(&left.binary(Binary::Mul, &right), &reduced)
    }
}

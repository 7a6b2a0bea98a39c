//! Lowers a matmul: chooses between tiles and a fused reduction, and prepares the operands for either.

use super::Lowering;
use super::contract::{Dimension, Space, View};
use crate::array::DType;
use crate::graph::Binary;
use crate::plan::draft::{Draft, WriteMode};
use crate::plan::expr::Expr;
use crate::plan::target::TensorCores;
use crate::plan::{BufferId, Inst, Layout, NodeId, Opcode, Task};

/// Uses of each element of a vector from which it is computed apart from its product.
const MIN_REUSE_TO_MATERIALISE: usize = 64;

impl Lowering<'_> {
    pub(super) fn matmul(&mut self) -> Expr {
        let dims = self.result_dims();
        let &[ref batch @ .., m, n] = &dims[..] else { unreachable!("the shape rule gives a matrix") };
        let k = *self.input_dims(0).last().expect("an operand is a matrix");
        if k == 0 {
            return self.zeros();
        }
        let mut space = Space::default();
        for &extent in batch {
            space.add_axis(extent, Dimension::Batch);
        }
        let m_axis = space.add_axis(m, Dimension::M);
        space.add_axis(k, Dimension::K);
        let n_axis = space.add_axis(n, Dimension::N);

        let suits_matmul = self.suits_tiles(&space) || self.suits_matvec(m, n, k);
        if !suits_matmul || self.suits_packed_reduction(m, n) {
            let left = self.reduction_operand(0, &space, n_axis);
            let right = self.reduction_operand(1, &space, m_axis);
            return self.sum_into_result(left.binary(Binary::Mul, &right), &space.contracted());
        }
        let left = self.matrix_view(0, &space, n_axis);
        let right = self.matrix_view(1, &space, m_axis);
        let product = self.contract_as_matmul(&space, [left, right]);
        self.reshape_expr(product, dims)
    }

    /// Whether this is a product of a vector and a matrix that the target can stream from memory. A matrix
    /// that is still to be computed gains more from fusion.
    fn suits_matvec(&self, m: usize, n: usize, k: usize) -> bool {
        let Some(min_line_len) = self.target().min_matvec_line else { return false };
        if (m == 1) == (n == 1) || k == 1 {
            return false;
        }
        let position = usize::from(m == 1);
        let matrix = self.peek(position);
        let Some((buffer, layout)) = matrix.as_load() else { return self.has_packed_rows(position) };
        // A narrow matrix is streamed only as dot products.
        if matches!(self.buffer_dtype(buffer), DType::F16 | DType::BF16) {
            return layout.strides[matrix.dims.len() - 1 - position] == 1 && k >= min_line_len;
        }
        let matrix_axes = layout.strides.iter().zip(&matrix.dims).rev().take(2);
        let line_len = matrix_axes.filter(|(stride, _)| **stride == 1).map(|(_, &extent)| extent).min();
        matches!(self.dtype(), DType::F32 | DType::F64)
            && self.buffer_dtype(buffer) == self.dtype()
            && line_len.is_some_and(|len| len >= min_line_len)
    }

    /// Whether a value is still to be computed, from the whole of the last matmul's result.
    pub(super) fn could_be_epilogue(&self, value: &Expr) -> bool {
        let Some(Draft { task: Task::Matmul(_, epilogue), .. }) = self.drafts.last() else { return false };
        let product = Opcode::Load(epilogue.stores[0].buffer, Layout::contiguous(&value.dims));
        !value.is_leaf()
            && value.size() == epilogue.size()
            && value.insts().iter().any(|inst| inst.opcode == product)
    }

    /// An input as strides over a buffer of the result's dtype.
    pub(super) fn strided_operand(&mut self, position: usize) -> (BufferId, Layout) {
        let dtype = self.dtype();
        let operand = self.operand_materialised_if(position, |expr| expr.as_load().is_none());
        match operand.as_load() {
            Some((buffer, layout)) if self.buffer_dtype(buffer) == dtype => (buffer, layout.clone()),
            _ => (self.materialise(operand, dtype), Layout::contiguous(self.input_dims(position))),
        }
    }

    /// An operand of a tiled matmul. `missing_axis` is the one along which only the other operand moves.
    fn matrix_view(&mut self, position: usize, space: &Space, missing_axis: usize) -> View {
        let mut view = self.matrix_operand(position);
        let View { buffer, ref layout, .. } = view;
        if let Some(TensorCores { alignment, min_reuse_to_align, .. }) = self.target().tensor_cores
            && self.buffer_dtype(buffer).width() == 2
            && space.dims[missing_axis] >= min_reuse_to_align
            && !is_aligned(layout, alignment)
        {
            (view.buffer, view.layout) =
                self.aligned_copy(buffer, view.layout, self.input_dims(position), alignment);
        }
        view.layout.add_leading_axes(space.dims.len() - 1);
        view.layout.strides.insert(missing_axis, 0);
        view
    }

    /// The same over its own axes. Where the target widens operands, a matrix may be narrower than the result.
    fn matrix_operand(&mut self, position: usize) -> View {
        let dims = self.input_dims(position);
        let is_vector = dims[dims.len() - 2 + position] == 1;
        if let Some(view) = self.quantised_view(position, is_vector) {
            return view;
        }
        if let Some((buffer, layout)) = self.peek(position).as_load()
            && self.target().widens_operands
            && !is_vector
        {
            return View::whole(buffer, layout.clone());
        }
        self.materialise_if_transposed(self.input(position));
        let (buffer, layout) = self.strided_operand(position);
        View::whole(buffer, layout)
    }

    /// Materialises an operand in the order of its transposed source, as for the cast of a weight that is stored as
    /// `[out, in]`. A matmul takes either order, so nothing has to transpose it. It says whether it did.
    pub(super) fn materialise_if_transposed(&mut self, node: NodeId) -> bool {
        let value = self.values[node].as_ref().expect("it is lowered");
        let is_whole = |layout: &&Layout| layout.footprint(&value.dims) == value.size();
        let is_transposed = |layout: &Layout| matches!(layout.strides[..], [.., 1, (2..)]);
        let mut sources = value.insts().iter().filter_map(Inst::load_layout).filter(is_whole).peekable();
        if value.is_leaf() || sources.peek().is_none() || !sources.all(is_transposed) {
            return false;
        }
        self.values[node] = self.values[node].take().map(Expr::transposed);
        self.materialise_node(node);
        self.values[node] = self.values[node].take().map(Expr::transposed);
        true
    }

    /// A copy of some matrices whose leading dimension is padded to a multiple of `alignment`.
    fn aligned_copy(
        &mut self,
        source: BufferId,
        layout: Layout,
        dims: &[usize],
        alignment: usize,
    ) -> (BufferId, Layout) {
        let dtype = self.buffer_dtype(source);
        let major = major_axis(&layout);
        let last = dims.len() - 1;
        let mut padded_dims = dims.to_vec();
        padded_dims.swap(major, last);
        padded_dims[last] = padded_dims[last].next_multiple_of(alignment);
        let mut padded = Layout::contiguous(&padded_dims);
        padded.strides.swap(major, last);

        let copy = self.new_buffer(dtype, &padded_dims);
        let elements = Expr::leaf(dims, Opcode::Load(source, layout), dtype.compute_type());
        self.write(elements, copy, padded.clone(), WriteMode::Exclusive);
        (copy, padded)
    }

    /// An operand of a product that is a fused reduction, over the whole space. It need not be materialised.
    fn reduction_operand(&mut self, position: usize, space: &Space, missing_axis: usize) -> Expr {
        let points = space.dims.iter().product();
        // A vector that follows from a kernel's result can be that kernel's result instead.
        let value = self.peek(position);
        if self.follows_kernel(value) && value.size() * MIN_REUSE_TO_MATERIALISE <= points {
            self.materialise_input(position);
        }
        let operand = self.reused_operand(position, points);
        let mut dims = operand.dims.clone();
        let axes_after = space.dims.len() - 1 - missing_axis;
        dims.insert(dims.len() - axes_after, 1);
        operand.with_unit_axes(&dims).broadcast(&space.dims)
    }
}

/// The one of a matrix's two axes that is contiguous, or else the last.
fn major_axis(layout: &Layout) -> usize {
    let last = layout.strides.len() - 1;
    if layout.strides[last - 1] == 1 { last - 1 } else { last }
}

/// Whether every line along the major axis is contiguous, and starts at a multiple of `alignment`.
fn is_aligned(layout: &Layout, alignment: usize) -> bool {
    let alignment = alignment as isize;
    let major = major_axis(layout);
    let fits =
        |(axis, &stride): (usize, &isize)| if axis == major { stride == 1 } else { stride % alignment == 0 };
    layout.starts_aligned(alignment) && layout.strides.iter().enumerate().all(fits)
}

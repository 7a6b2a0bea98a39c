//! Lowers a tensor contraction, which is a sum of products over some axes of an iteration space. It becomes a
//! matmul, or a fused reduction where a matmul's tiles would be mostly empty.
//!
//! Matmuls and convolutions are both lowered through here.

use std::iter::once;

use smallvec::{SmallVec, smallvec};

use super::Lowering;
use super::reduce::only_axis;
use crate::array::{BlockType, ComputeType, DType, Dims};
use crate::graph::Binary;
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::kernel::reduced_dims;
use crate::plan::{Bound, BufferId, IndexMap, Kernel, Layout, Matmul, Opcode, Operand, StridedAxes, Task};

// A batch of many tiny matrices would leave most of each tile empty.
const MAX_TINY_RESULT: usize = 36;
const MAX_TINY_K: usize = 16;
const MIN_TINY_BATCH: usize = 64;

/// The dimension of the matmul that an axis is part of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dimension {
    Batch,
    M,
    N,
    K,
}

/// The iteration space of a contraction.
#[derive(Default)]
pub(super) struct Space {
    pub dims: Dims,
    dimensions: SmallVec<[Dimension; 16]>,
}

/// An operand, as a view of a buffer over all the axes of the space.
pub(super) struct View {
    pub buffer: BufferId,
    pub layout: Layout,
    /// Indices, each with a limit. The view is zero where one of them is outside `0..limit`.
    pub bounds: Vec<(Layout, usize)>,
    /// If the buffer holds blocks. Only a matmul takes such a view.
    pub block_type: Option<BlockType>,
}

impl Space {
    /// Adds an innermost axis, and gives its position.
    pub fn add_axis(&mut self, extent: usize, dimension: Dimension) -> usize {
        self.dims.push(extent);
        self.dimensions.push(dimension);
        self.dims.len() - 1
    }

    fn axes(&self, dimension: Dimension) -> impl Iterator<Item = usize> {
        (0..self.dims.len()).filter(move |&axis| self.dimensions[axis] == dimension)
    }

    /// Marks the axes that are summed over.
    pub fn contracted(&self) -> SmallVec<[bool; 16]> {
        self.dimensions.iter().map(|&dimension| dimension == Dimension::K).collect()
    }

    /// `[batch, m, n, k]`.
    fn sizes(&self) -> [usize; 4] {
        let mut sizes = [1; 4];
        for (extent, &dimension) in self.dims.iter().zip(&self.dimensions) {
            sizes[dimension as usize] *= extent;
        }
        sizes
    }

    fn index_map(&self, layout: &Layout, outer: Dimension) -> IndexMap {
        let along = |dimension| {
            StridedAxes::new(self.axes(dimension).map(|axis| (self.dims[axis], layout.strides[axis])))
        };
        IndexMap { batch: along(Dimension::Batch), outer: along(outer), inner: along(Dimension::K) }
    }

    fn operand(&self, view: &View, outer: Dimension) -> Operand {
        let bound = |(index, limit): &(Layout, usize)| Bound {
            offset: index.offset,
            index: self.index_map(index, outer),
            limit: *limit,
        };
        Operand {
            buffer: view.buffer,
            start: view.layout.with_strides([]),
            address: self.index_map(&view.layout, outer),
            bounds: view.bounds.iter().map(bound).collect(),
            block_type: view.block_type,
        }
    }
}

impl View {
    /// One without bounds, of a buffer of plain elements.
    pub fn whole(buffer: BufferId, layout: Layout) -> View {
        View { buffer, layout, bounds: Vec::new(), block_type: None }
    }

    pub fn as_expr(&self, dims: &[usize], compute_type: ComputeType) -> Expr {
        let holds = |(index, limit): &(Layout, usize)| {
            // A negative index becomes a huge one.
            let index = Expr::index(dims, index.clone()).converted(ComputeType::U64);
            index.with_size(Binary::Less, *limit as i64)
        };
        let Some(in_bounds) = self.bounds.iter().map(holds).reduce(|a, b| a.binary(Binary::And, &b)) else {
            let mut layout = self.layout.clone();
            layout.clear_unit_strides(dims);
            return Expr::leaf(dims, Opcode::Load(self.buffer, layout), compute_type);
        };
        let address = Expr::index(dims, self.layout.clone());
        let safe_address = in_bounds.clone().select(&address, &Expr::number(dims, 0, ComputeType::I64));
        let element = safe_address.apply(Opcode::Gather(self.buffer), compute_type, &[]);
        in_bounds.select(&element, &Expr::number(dims, 0, compute_type))
    }
}

impl Lowering<'_> {
    /// Whether a tiled matmul is quicker than a fused reduction.
    pub(super) fn suits_tiles(&self, space: &Space) -> bool {
        let [batch, m, n, k] = space.sizes();
        let has_matrices = m > 1 && n > 1 && k > 1;
        let is_tiny = m * n <= MAX_TINY_RESULT && k <= MAX_TINY_K && batch >= MIN_TINY_BATCH;
        self.dtype().is_float() && has_matrices && !is_tiny && !self.target().is_skinny(m, n, k)
    }

    /// The result has the space's axes in order, with extent 1 for the contracted ones.
    pub(super) fn contract(&mut self, space: &Space, views: [View; 2]) -> Expr {
        if self.suits_tiles(space) {
            return self.contract_as_matmul(space, views);
        }
        let [left, right] = views.map(|view| view.as_expr(&space.dims, self.dtype().compute_type()));
        self.sum_along(left.binary(Binary::Mul, &right), &space.contracted())
    }

    pub(super) fn contract_as_matmul(&mut self, space: &Space, [left, right]: [View; 2]) -> Expr {
        let wide = self.dtype().compute_type().dtype();
        let [batch, m, n, k] = space.sizes();
        let operands = [space.operand(&left, Dimension::M), space.operand(&right, Dimension::N)];
        let mut matmul = Matmul { batch, m, n, k, split_k: k, dtype: wide, operands };
        let wanted_slices = self.target().k_slices(&matmul, self.dtype());
        if wanted_slices > 1 {
            matmul.split_k = k.div_ceil(wanted_slices).next_multiple_of(Matmul::SPLIT_K_ALIGNMENT);
        }

        let result = if matmul.k_slices() == 1 {
            self.add_matmul(matmul, space, self.dtype())
        } else {
            let slices = self.add_matmul(matmul, space, wide);
            self.sum_along(slices, &only_axis(0, 1 + space.dims.len()))
        };
        let dims = Dims::from_slice(&result.dims[1..]);
        result.with_unit_axes(&dims)
    }

    /// Adds a matmul's draft, and gives its result. That has an axis for the slices of a split inner
    /// dimension, and then the space's axes.
    fn add_matmul(&mut self, matmul: Matmul, space: &Space, dtype: DType) -> Expr {
        let dims: Dims =
            once(matmul.k_slices()).chain(reduced_dims(&space.dims, &space.contracted())).collect();
        // The epilogue runs over the same axes in the matmul's own order.
        let mut order: SmallVec<[usize; 16]> = smallvec![0];
        for dimension in [Dimension::Batch, Dimension::M, Dimension::N] {
            order.extend(space.axes(dimension).map(|axis| axis + 1));
        }
        let epilogue_dims: Dims = order.iter().map(|&axis| dims[axis]).collect();
        let product = Expr::leaf(&epilogue_dims, Opcode::Accumulator, dtype.compute_type()).narrowed(dtype);
        let buffer = self.new_buffer(dtype, &dims);
        let epilogue = Kernel::new(product, &[], buffer, Layout::contiguous(&dims).permuted(&order));
        self.add_draft(Task::Matmul(Box::new(matmul), epilogue), WriteMode::Exclusive, &[]);
        Expr::load(&dims, buffer, dtype)
    }
}

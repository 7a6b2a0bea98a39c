//! Lowers a sum of products over named axes: to a matmul, or to a fused reduction where tiles would be
//! mostly empty.

use super::Lowering;
use crate::array::{ComputeType, Dims};
use crate::graph::Binary;
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{Bound, BufferId, IndexMap, Kernel, Layout, Matmul, Opcode, Operand, StridedAxes, Task};

/// The usual side of a device's tile.
const TILE: usize = 128;
/// Parts of a split inner dimension are multiples of this, which every tile's depth divides.
const PART_UNIT: usize = 64;
/// Up to this many rows or columns, a device is quicker with a running sum for each.
const MOST_UNTILED: usize = 4;

/// What an axis is to the matmul.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Axis {
    Batch,
    Row,
    Column,
    Inner,
}

/// An operand, as a view of a buffer over all the axes. It is zero where an index is outside `0..limit`.
pub(super) struct View {
    pub buffer: BufferId,
    pub layout: Layout,
    pub bounds: Vec<(Layout, usize)>,
}

pub(super) struct Space(pub Vec<(usize, Axis)>);

impl Space {
    fn dims(&self) -> Dims {
        self.0.iter().map(|(extent, _)| *extent).collect()
    }

    fn axes(&self, kind: Axis) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&axis| self.0[axis].1 == kind)
    }

    fn inner_marks(&self) -> Vec<bool> {
        self.0.iter().map(|(_, kind)| *kind == Axis::Inner).collect()
    }

    fn size(&self, kind: Axis) -> usize {
        self.axes(kind).map(|axis| self.0[axis].0).product()
    }

    fn factor(&self, view: &View, side: Axis) -> Operand {
        let walks = |layout: &Layout| {
            let [batch, outer, inner] = [Axis::Batch, side, Axis::Inner].map(|kind| {
                StridedAxes::new(self.axes(kind).map(|axis| (self.0[axis].0, layout.strides[axis])))
            });
            IndexMap { batch, outer, inner }
        };
        let bound = |(index, limit): &(Layout, usize)| Bound {
            offset: index.offset,
            index: walks(index),
            limit: *limit,
        };
        Operand {
            buffer: view.buffer,
            start: view.layout.with_strides([]),
            address: walks(&view.layout),
            bounds: view.bounds.iter().map(bound).collect(),
        }
    }
}

impl View {
    fn as_expr(&self, dims: &[usize], compute_type: ComputeType) -> Expr {
        let leaf =
            |opcode, compute_type| Expr::leaf(dims, opcode, compute_type).restrided(dims, Layout::clone);
        let holds = |(index, limit): &(Layout, usize)| {
            // A negative index becomes a huge one.
            let index = leaf(Opcode::Index(index.clone()), ComputeType::I64).converted(ComputeType::U64);
            index.with_number(Binary::Less, *limit as i64)
        };
        let Some(exists) = self.bounds.iter().map(holds).reduce(|a, b| a.binary(Binary::And, &b)) else {
            return leaf(Opcode::Load(self.buffer, self.layout.clone()), compute_type);
        };
        let address = leaf(Opcode::Index(self.layout.clone()), ComputeType::I64);
        let address = exists.select(&address, &Expr::number(dims, 0, ComputeType::I64));
        exists.select(
            &Expr::apply(Opcode::Gather(self.buffer), compute_type, &[&address]),
            &Expr::number(dims, 0, compute_type),
        )
    }
}

impl Lowering<'_> {
    pub(super) fn suits_tiles(&self, space: &Space) -> bool {
        let [m, n, k] = [Axis::Row, Axis::Column, Axis::Inner].map(|kind| space.size(kind));
        // What is small is bound by its launch, and a matmul's epilogue saves one.
        let is_thin = !self.target().is_host() && m.min(n) <= MOST_UNTILED && m.max(n) * k >= 1 << 22;
        let is_tiny = m * n <= 36 && k <= 16 && space.size(Axis::Batch) >= 64;
        self.dtype().compute_type().is_float() && m > 1 && n > 1 && k > 1 && !is_thin && !is_tiny
    }

    /// The result has the space's axes in order, with extent 1 for the inner ones.
    pub(super) fn contract(&mut self, space: &Space, views: [View; 2]) -> Expr {
        if self.suits_tiles(space) {
            return self.contract_as_matmul(space, views);
        }
        let [left, right] = views.map(|view| view.as_expr(&space.dims(), self.dtype().compute_type()));
        self.sum_along(&left.binary(Binary::Mul, &right), &space.inner_marks())
    }

    pub(super) fn contract_as_matmul(&mut self, space: &Space, views: [View; 2]) -> Expr {
        let (dims, compute_type, is_inner) = (space.dims(), self.dtype().compute_type(), space.inner_marks());
        let [batch, m, n, k] =
            [Axis::Batch, Axis::Row, Axis::Column, Axis::Inner].map(|kind| space.size(kind));
        let operands = [space.factor(&views[0], Axis::Row), space.factor(&views[1], Axis::Column)];
        let mut matmul = Matmul { batch, m, n, k, split_k: k, dtype: compute_type.dtype(), operands };
        if let parts @ 2.. = self.parts_for(&matmul) {
            matmul.split_k = k.div_ceil(parts).next_multiple_of(PART_UNIT);
        }

        let parts = matmul.k_slices();
        let kept = dims.iter().zip(&is_inner).map(|(&extent, &gone)| if gone { 1 } else { extent });
        let stored: Dims = std::iter::once(parts).chain(kept).collect();
        let computed = [Axis::Batch, Axis::Row, Axis::Column].into_iter().flat_map(|kind| space.axes(kind));
        let order: Vec<usize> = std::iter::once(0).chain(computed.map(|axis| axis + 1)).collect();
        let dtype = if parts > 1 { compute_type.dtype() } else { self.dtype() };
        let (buffer, layout) = (self.new_buffer(dtype, &stored), Layout::contiguous(&stored));
        let product = Expr::leaf(
            &order.iter().map(|&axis| stored[axis]).collect::<Dims>(),
            Opcode::Accumulator,
            compute_type,
        );
        let layout = layout.with_strides(order.iter().map(|&axis| layout.strides[axis]));
        let epilogue = Kernel::new(&product.narrowed(dtype), &[], buffer, layout);
        self.add_draft(Task::Matmul(Box::new(matmul), epilogue), Role::Whole, &[]);
        let products = Expr::load(&stored, buffer, dtype);
        let total = if parts > 1 {
            self.sum_along(&products, &(0..stored.len()).map(|axis| axis == 0).collect::<Vec<_>>())
        } else {
            products
        };
        self.reshape_expr(&total, &stored[1..])
    }

    /// Into how many parts to cut a long inner dimension, so that a small result still fills the device. On
    /// the host it rests on the shape alone, so that a result does not change with the number of threads.
    fn parts_for(&self, matmul @ &Matmul { batch, m, n, k, .. }: &Matmul) -> usize {
        let target = self.target();
        // Threads then read whole lines of the matrix, and no sum grows long enough to lose digits.
        if matmul.is_matvec() && !matmul.operands[usize::from(m == 1)].is_k_major() {
            let shared = (matmul.multiply_adds() >> 18).min(8 / batch).min(k / PART_UNIT);
            return shared.max(k / 4096);
        }
        let tiles = batch * m.div_ceil(TILE) * n.div_ceil(TILE);
        let (tiles_wanted, shortest) = match target.is_host() {
            true => (32, 1024),
            false if m.min(n) <= TILE / 2 => (4 * target.compute_units, 256),
            false => (target.compute_units, 256),
        };
        Some((tiles_wanted / tiles).min(k / shortest)).filter(|parts| *parts >= 4 && k >= 2048).unwrap_or(1)
    }
}

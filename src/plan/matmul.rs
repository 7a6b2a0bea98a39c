//! A batch of matrix products. Each operand is any strided view, so a convolution is one too.

use super::draft::{Draft, Role};
use super::expr::Expr;
use super::schedule::step_of;
use super::{BufferId, BufferSpec, Kernel, Layout, Opcode, Step, StridedAxes, Task};
use crate::array::{DType, DeviceId};

/// `batch` products of `[m, k]` by `[k, n]`, summed in float32 or float64.
#[derive(Clone, Debug)]
pub struct Matmul {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Each stretch of this much of the inner dimension gives a batch of products of its own.
    pub split_k: usize,
    pub dtype: DType,
    pub operands: [Operand; 2],
}

/// One operand. Its *side* is `m` for the first and `n` for the second.
#[derive(Clone, Debug)]
pub struct Operand {
    pub buffer: BufferId,
    /// It has no axes.
    pub start: Layout,
    pub address: IndexMap,
    /// An element outside any of these reads as zero.
    pub bounds: Vec<Bound>,
}

/// A sum of three terms, one for each coordinate of an element.
#[derive(Clone, Debug)]
pub struct IndexMap {
    pub batch: StridedAxes,
    pub outer: StridedAxes,
    pub inner: StridedAxes,
}

/// Holds where `0 <= offset + walks < limit`.
#[derive(Clone, Debug)]
pub struct Bound {
    pub offset: isize,
    pub index: IndexMap,
    pub limit: usize,
}

impl Matmul {
    pub fn k_slices(&self) -> usize {
        self.k.div_ceil(self.split_k)
    }

    pub fn products(&self) -> usize {
        self.k_slices() * self.batch
    }

    /// Only the host has such a matmul. Its matrix is dense along one axis.
    pub fn is_matvec(&self) -> bool {
        self.m == 1 || self.n == 1
    }

    pub fn multiply_adds(&self) -> usize {
        (self.batch * self.m * self.n).saturating_mul(self.k)
    }
}

impl Step {
    /// The unrounded product of two row-major matrices, in the buffers 0 and 1, into the buffer 2.
    pub fn plain_matmul(device: DeviceId, dtype: DType, [m, k, n]: [usize; 3]) -> Step {
        let wide = dtype.compute_type().dtype();
        let operands = [Operand::row_major(0, [m, k], true), Operand::row_major(1, [k, n], false)];
        let matmul = Matmul { batch: 1, m, n, k, split_k: k, dtype: wide, operands };
        let product = Expr::leaf(&[m, n], Opcode::Accumulator, wide.compute_type());
        let task = Task::Matmul(Box::new(matmul), Kernel::new(&product, &[], 2, Layout::contiguous(&[m, n])));
        let specs =
            [(dtype, m * k), (dtype, k * n), (wide, m * n)].map(|(dtype, len)| BufferSpec { dtype, len });
        step_of(Draft { device, task, role: Role::Whole, buffers: Vec::new(), node: 0 }, &specs)
    }
}

impl IndexMap {
    /// The walk along the inner dimension or along the side, and then the other one.
    pub fn along(&self, inner: bool) -> [&StridedAxes; 2] {
        if inner { [&self.inner, &self.outer] } else { [&self.outer, &self.inner] }
    }
}

impl Operand {
    /// One row-major matrix, as the first operand or the second.
    fn row_major(buffer: BufferId, [rows, columns]: [usize; 2], is_first: bool) -> Operand {
        let [down, across] = [(rows, columns as isize), (columns, 1)].map(|axis| StridedAxes::new([axis]));
        let (outer, inner) = if is_first { (down, across) } else { (across, down) };
        let address = IndexMap { batch: StridedAxes::new([]), outer, inner };
        Operand { buffer, start: Layout::contiguous(&[]), address, bounds: Vec::new() }
    }

    /// Whether neighbours along the inner dimension lie closer in memory than those along the side.
    pub fn is_k_major(&self) -> bool {
        let step = |walk: &StridedAxes| Some(walk.last_stride().unsigned_abs()).filter(|step| *step != 0);
        step(&self.address.inner).unwrap_or(usize::MAX) < step(&self.address.outer).unwrap_or(usize::MAX)
    }

    /// Whether, the way that it runs, each `count` elements from a multiple of `count` are dense, aligned,
    /// and all within the bounds or all outside. The last of them may reach past the matrix's edge.
    pub fn is_vectorizable(&self, count: usize) -> bool {
        let inner = self.is_k_major();
        let is_whole = |walk: &StridedAxes, step: isize| match walk.0.split_last() {
            Some((&(extent, stride), outer)) => {
                stride == step && (outer.is_empty() || extent.is_multiple_of(count))
            }
            None => false,
        };
        let [own, other] = self.address.along(inner);
        let mut leaps = own.0.iter().rev().skip(1).chain(&other.0).chain(&self.address.batch.0);
        is_whole(own, 1)
            && leaps.all(|(_, stride)| stride % count as isize == 0)
            && self.start.starts_aligned(count as isize)
            && self.bounds.iter().all(|bound| is_whole(bound.index.along(inner)[0], 0))
    }

    /// The strides along the side and the inner dimension, if those two say all.
    pub fn as_matrix(&self) -> Option<[isize; 2]> {
        let walks = self.address.along(false);
        (self.bounds.is_empty() && walks.iter().all(|walk| walk.0.len() <= 1))
            .then(|| walks.map(StridedAxes::last_stride))
    }
}

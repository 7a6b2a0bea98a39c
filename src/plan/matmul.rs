//! The description of a batch of matrix products, which both evaluators run.
//!
//! Each operand is any strided view with bounds, so a convolution is one too: an implicit GEMM.

use super::draft::Draft;
use super::expr::Expr;
use super::schedule::step_of;
use super::{BufferId, BufferSpec, Kernel, Layout, Opcode, Step, StridedAxes, Task};
use crate::array::{BlockType, DType, DeviceId};

/// `batch` products of `[m, k]` by `[k, n]`, summed in float32 or float64.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Each slice of this much of the inner dimension gives a batch of products of its own.
    pub split_k: usize,
    pub dtype: DType,
    pub operands: [Operand; 2],
}

/// One operand. Its *outer* dimension is `m` for the first and `n` for the second.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub buffer: BufferId,
    /// The address of its first element, as a layout with no axes.
    pub start: Layout,
    pub address: IndexMap,
    /// An element outside any of these reads as zero.
    pub bounds: Vec<Bound>,
    /// If the buffer holds blocks, whose elements the addresses count. Each line then starts a block. Only the host
    /// has such an operand.
    pub block_type: Option<BlockType>,
}

/// A sum of three terms, one for each coordinate of an element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndexMap {
    pub batch: StridedAxes,
    pub outer: StridedAxes,
    pub inner: StridedAxes,
}

/// Holds where `0 <= offset + index < limit`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bound {
    pub offset: isize,
    pub index: IndexMap,
    pub limit: usize,
}

impl Matmul {
    /// A split inner dimension has slices that are multiples of this, which every tile's depth divides.
    pub(super) const SPLIT_K_ALIGNMENT: usize = 64;

    pub fn k_slices(&self) -> usize {
        self.k.div_ceil(self.split_k)
    }

    /// How many matrices the result has.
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
        let operands = [Operand::matrix(0, (m, k), (k, 1)), Operand::matrix(1, (n, 1), (k, n))];
        let matmul = Matmul { batch: 1, m, n, k, split_k: k, dtype: wide, operands };
        let product = Expr::leaf(&[m, n], Opcode::Accumulator, wide.compute_type());
        let epilogue = Kernel::new(product, &[], 2, Layout::contiguous(&[m, n]));
        let specs = [
            BufferSpec { dtype, len: m * k },
            BufferSpec { dtype, len: k * n },
            BufferSpec { dtype: wide, len: m * n },
        ];
        step_of(Draft::exclusive(device, Task::Matmul(Box::new(matmul), epilogue), 0), &specs)
    }
}

impl IndexMap {
    /// The axes of the inner dimension or of the outer one, and then those of the other.
    pub fn along(&self, inner: bool) -> [&StridedAxes; 2] {
        if inner { [&self.inner, &self.outer] } else { [&self.outer, &self.inner] }
    }
}

impl Operand {
    /// One matrix, from the extent and the stride of each dimension.
    fn matrix(buffer: BufferId, outer: (usize, usize), inner: (usize, usize)) -> Operand {
        let axis = |(extent, stride): (usize, usize)| StridedAxes::new([(extent, stride as isize)]);
        let address = IndexMap { batch: StridedAxes::new([]), outer: axis(outer), inner: axis(inner) };
        Operand { buffer, start: Layout::contiguous(&[]), address, bounds: Vec::new(), block_type: None }
    }

    /// Whether neighbours along the inner dimension lie closer in memory than those along the outer one.
    pub fn is_k_major(&self) -> bool {
        let distance = |axes: &StridedAxes| match axes.last_stride() {
            0 => usize::MAX,
            stride => stride.unsigned_abs(),
        };
        distance(&self.address.inner) < distance(&self.address.outer)
    }

    /// Whether, along its major dimension, each `count` elements from a multiple of `count` are contiguous,
    /// aligned, and all within the bounds or all outside. The last of them may reach past the matrix's edge.
    pub fn is_vectorizable(&self, count: usize) -> bool {
        let has_whole_vectors = |axes: &StridedAxes, wanted_stride: isize| {
            let Some((&(extent, stride), outer)) = axes.0.split_last() else { return false };
            stride == wanted_stride && (outer.is_empty() || extent.is_multiple_of(count))
        };
        let is_k_major = self.is_k_major();
        let [major, minor] = self.address.along(is_k_major);
        let mut other_axes = major.0.iter().rev().skip(1).chain(&minor.0).chain(&self.address.batch.0);
        has_whole_vectors(major, 1)
            && other_axes.all(|(_, stride)| stride % count as isize == 0)
            && self.start.starts_aligned(count as isize)
            && self.bounds.iter().all(|bound| has_whole_vectors(bound.index.along(is_k_major)[0], 0))
    }

    /// The strides along the outer and the inner dimension, if it is a plain strided matrix.
    pub fn as_matrix(&self) -> Option<[isize; 2]> {
        let IndexMap { outer, inner, .. } = &self.address;
        let is_plain = self.bounds.is_empty() && outer.0.len() <= 1 && inner.0.len() <= 1;
        is_plain.then(|| [outer.last_stride(), inner.last_stride()])
    }
}

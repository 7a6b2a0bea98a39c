//! Builds the nodes that only rearrange elements, and those that read nothing but a tensor's shape.

use smallvec::smallvec;

use super::tensor::Inputs;
use super::{Extent, Graph, Op, Permutation, Tensor, Window, promote};
use crate::array::{DType, MAX_RANK, Scalar, resolve_axis};
use crate::error::{Result, bail};

/// Adds a tensor to a node's inputs, and gives its position.
pub(super) fn attach(inputs: &mut Inputs, tensor: &Tensor) -> usize {
    inputs.push(tensor.clone());
    inputs.len() - 1
}

fn attach_extents(inputs: &mut Inputs, extents: &[Extent<Tensor>]) -> Vec<Extent<usize>> {
    extents.iter().map(|extent| extent.map(|tensor| attach(inputs, tensor))).collect()
}

impl Extent<Tensor> {
    pub fn fixed(dims: &[usize]) -> Vec<Extent<Tensor>> {
        dims.iter().copied().map(Extent::Fixed).collect()
    }
}

impl Graph {
    /// Each element's row-major index.
    pub fn iota(&self, extents: &[Extent<Tensor>]) -> Result<Tensor> {
        let mut inputs = Inputs::new();
        let extents = attach_extents(&mut inputs, extents);
        self.build(Op::Iota(extents), DType::I64, inputs)
    }
}

impl Tensor {
    /// This tensor's shape, to give to another. What is known is copied, so as not to depend on the tensor.
    pub fn extents(&self) -> Vec<Extent<Tensor>> {
        match self.shape.rank() {
            Some(rank) => (0..rank as isize).map(|axis| self.extent_along(axis, 0)).collect(),
            None => vec![Extent::All(self.clone())],
        }
    }

    pub fn extent_along(&self, axis: isize, padding: usize) -> Extent<Tensor> {
        match self.shape.extent(axis) {
            Ok(Some(extent)) => Extent::Fixed(extent.saturating_add(padding)),
            _ => Extent::Along(self.clone(), axis, padding),
        }
    }

    fn with_extents(&self, op: fn(Vec<Extent<usize>>) -> Op, extents: &[Extent<Tensor>]) -> Result<Tensor> {
        let is_kept = |(own, extent): (&Option<usize>, &Extent<Tensor>)| matches!(*extent, Extent::Fixed(fixed) if *own == Some(fixed));
        let own = self.shape.extents().filter(|own| own.len() == extents.len());
        if own.is_some_and(|own| own.iter().zip(extents).all(is_kept)) {
            return Ok(self.clone());
        }
        let mut inputs = smallvec![self.clone()];
        let extents = attach_extents(&mut inputs, extents);
        self.graph.build_from(op(extents), self.dtype, inputs)
    }

    pub fn reshape(&self, extents: &[Extent<Tensor>]) -> Result<Tensor> {
        self.with_extents(Op::Reshape, extents)
    }

    pub fn broadcast_to(&self, extents: &[Extent<Tensor>]) -> Result<Tensor> {
        self.with_extents(Op::Broadcast, extents)
    }

    /// Unbroadcasts: sums over the axes along which `like` was broadcast to make this shape.
    pub fn sum_to(&self, like: &Tensor) -> Result<Tensor> {
        if self.shape == like.shape && self.shape.size().is_some() {
            return Ok(self.clone());
        }
        self.with_extents(Op::SumTo, &like.extents())
    }

    /// A tensor of this shape and dtype, filled with a number.
    pub fn full_like(&self, number: i64) -> Result<Tensor> {
        self.graph.literal(self.dtype, Scalar::Int(number.into()))?.broadcast_to(&self.extents())
    }

    /// A scalar of this dtype: zero, false or the empty string.
    pub fn zero_scalar(&self) -> Result<Tensor> {
        let zero = if self.dtype == DType::Text { Scalar::Text("".into()) } else { Scalar::Int(0) };
        self.graph.literal(self.dtype, zero)
    }

    /// Each element's index along `axis`, with_extents to broadcast against this tensor.
    pub fn iota_along(&self, axis: isize) -> Result<Tensor> {
        resolve_axis(axis, self.shape.rank().unwrap_or(MAX_RANK))?;
        let mut extents = vec![self.extent_along(axis, 0)];
        let trailing = match self.shape.rank() {
            _ if axis < 0 => -axis - 1,
            Some(rank) => rank as isize - axis - 1,
            None => {
                let last = self.swap_axes(axis, -1)?;
                return self.graph.iota(&extents)?.broadcast_to(&last.extents())?.swap_axes(axis, -1);
            }
        };
        extents.extend((0..trailing).map(|_| Extent::Fixed(1)));
        self.graph.iota(&extents)
    }

    /// How many elements lie along `axes`, or along all, as an int64 scalar.
    pub fn count(&self, axes: Option<&[isize]>) -> Result<Tensor> {
        match self.known_count(axes)? {
            Some(count) => self.graph.size(DType::I64, Scalar::Int(count as i128)),
            None => self.graph.build(Op::Count(axes.map(<[_]>::to_vec)), DType::I64, [self.clone()]),
        }
    }

    /// The same, if it is known before a run.
    pub fn known_count(&self, axes: Option<&[isize]>) -> Result<Option<usize>> {
        match axes {
            None => Ok(self.shape.size()),
            Some(axes) => axes.iter().map(|&axis| self.shape.extent(axis)).product(),
        }
    }

    pub fn expand_dims(&self, axis: isize) -> Result<Tensor> {
        self.graph.build(Op::ExpandDims(axis), self.dtype, [self.clone()])
    }

    pub fn squeeze(&self, axes: Option<&[isize]>) -> Result<Tensor> {
        self.graph.build(Op::Squeeze(axes.map(<[_]>::to_vec)), self.dtype, [self.clone()])
    }

    pub fn permute(&self, permutation: Permutation) -> Result<Tensor> {
        self.graph.build(Op::Permute(permutation), self.dtype, [self.clone()])
    }

    /// This tensor, taken to have a certain rank if its own is unknown. A run then checks that.
    pub fn assuming_rank(&self, rank: usize) -> Result<Tensor> {
        if self.shape.rank().is_some() {
            Ok(self.clone())
        } else {
            self.permute(Permutation::Order((0..rank).collect()))
        }
    }

    pub fn swap_axes(&self, a: isize, b: isize) -> Result<Tensor> {
        self.permute(Permutation::Swap(a, b))
    }

    /// Keeps the elements on and below the `k`th diagonal of each matrix, or on and above it.
    pub fn triangle(&self, k: i64, lower: bool) -> Result<Tensor> {
        if self.shape.rank().is_some_and(|rank| rank < 2) {
            bail!("it takes a matrix or a stack of them, not the shape {}", self.shape);
        }
        let diagonal = self.iota_along(-1)?.sub(self.iota_along(-2)?)?;
        let k = self.graph.argument(DType::I64, Scalar::Int(k.into()))?;
        let is_kept = if lower { diagonal.less_equal(k)? } else { diagonal.greater_equal(k)? };
        is_kept.select(self, 0)
    }

    /// True on the diagonal, in a shape that broadcasts against these matrices.
    pub fn diagonal_mask(&self) -> Result<Tensor> {
        self.iota_along(-1)?.equal(self.iota_along(-2)?)
    }

    pub fn concat(parts: &[Tensor], axis: isize) -> Result<Tensor> {
        if parts.is_empty() {
            bail!("there must be at least one tensor to join");
        }
        let parts = promote(&parts.iter().collect::<Vec<_>>())?;
        let first = parts[0].clone();
        first.graph.build(Op::Concat(axis), first.dtype, parts)
    }

    pub fn unfold(&self, window: Window) -> Result<Tensor> {
        self.graph.build(Op::Unfold(window), self.dtype, [self.clone()])
    }
}

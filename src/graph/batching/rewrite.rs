//! A `Rewrite` is what a batching rule is handed: one example's node, and what its inputs have become. Its methods
//! translate that node's axes and extents, and bring its inputs to the shapes that a rule needs.

use super::{Batch, Mapped};
use crate::error::{Result, bail};
use crate::graph::{Extent, Op, Permutation, Tensor};

pub struct Rewrite<'a> {
    pub batch: &'a Batch,
    pub node: &'a Tensor,
    pub inputs: Vec<Mapped>,
    /// Within a `cond` whose predicate is batched: a vector that holds for the examples that need the node.
    pub active: Option<Tensor>,
}

/// An example's axis, in a batch of them.
pub fn shifted(axis: isize) -> isize {
    if axis < 0 { axis } else { axis + 1 }
}

/// The extent of several axes as one, for a reshape.
pub fn merged(extents: &[Extent<Tensor>]) -> Extent<Tensor> {
    let fixed =
        |extent: &Extent<Tensor>| if let Extent::Fixed(extent) = extent { Some(*extent) } else { None };
    let product =
        extents.iter().try_fold(1, |product: usize, extent| Some(product.saturating_mul(fixed(extent)?)));
    product.map_or(Extent::Rest, Extent::Fixed)
}

pub fn move_axis(x: &Tensor, from: usize, to: usize) -> Result<Tensor> {
    if from == to {
        return Ok(x.clone());
    }
    let mut order: Vec<usize> = (0..x.rank()?).filter(|&axis| axis != from).collect();
    order.insert(to, from);
    x.permute(Permutation::Order(order))
}

impl Mapped {
    pub(super) fn axis(&self, axis: isize) -> isize {
        if self.is_batched { shifted(axis) } else { axis }
    }

    /// Those of one example.
    pub(super) fn extents(&self) -> Vec<Extent<Tensor>> {
        self.tensor.extents().split_off(usize::from(self.is_batched))
    }

    /// In a shape that broadcasts against a batch of examples of this rank.
    pub(super) fn aligned(&self, rank: usize) -> Result<Tensor> {
        let mut aligned = self.tensor.clone();
        while self.is_batched && aligned.rank()? <= rank {
            aligned = aligned.expand_dims(1)?;
        }
        Ok(aligned)
    }
}

impl Rewrite<'_> {
    pub fn is_batched(&self, position: usize) -> bool {
        self.inputs[position].is_batched
    }

    pub fn input(&self, position: usize) -> &Tensor {
        &self.inputs[position].tensor
    }

    /// The rank of an input for one example.
    pub fn rank_of(&self, position: usize) -> Result<usize> {
        self.node.inputs[position].rank()
    }

    /// An input with a batch axis, even if it is shared.
    pub fn stacked(&self, position: usize) -> Result<Tensor> {
        self.batch.stack(&self.inputs[position])
    }

    pub fn all_stacked(&self) -> Result<Vec<Tensor>> {
        self.inputs.iter().map(|input| self.batch.stack(input)).collect()
    }

    /// The inputs, to be broadcast together.
    pub fn all_aligned(&self) -> Result<Vec<Tensor>> {
        let rank = self.node.rank()?;
        self.inputs.iter().map(|input| input.aligned(rank)).collect()
    }

    /// A node of this one's dtype.
    pub fn build(&self, op: Op, inputs: impl IntoIterator<Item = Tensor>) -> Result<Tensor> {
        self.node.graph.build(op, self.node.dtype, inputs)
    }

    /// This node's own op on other inputs.
    pub fn rebuild(&self, inputs: impl IntoIterator<Item = Tensor>) -> Result<Tensor> {
        self.build(self.node.op.clone(), inputs).map(|node| node.speculating_like(self.node))
    }

    pub fn rebuild_as_is(&self) -> Result<Tensor> {
        self.rebuild(self.inputs.iter().map(|input| input.tensor.clone()))
    }

    /// Some axes of an input, or `None` for all, as they are in a batch.
    pub fn axes(&self, axes: Option<&[isize]>, position: usize) -> Result<Vec<isize>> {
        Ok(match axes {
            Some(axes) => axes.iter().copied().map(shifted).collect(),
            None => (1..=self.rank_of(position)? as isize).collect(),
        })
    }

    /// One example's extents, from those that the op names.
    pub fn extents(&self, extents: &[Extent<usize>]) -> Result<Vec<Extent<Tensor>>> {
        extents.iter().map(|extent| self.extent(extent)).collect()
    }

    pub fn extent(&self, extent: &Extent<usize>) -> Result<Extent<Tensor>> {
        Ok(match *extent {
            Extent::Along(position, axis, padding) => {
                self.input(position).extent_along(self.inputs[position].axis(axis), padding)
            }
            Extent::Value(position) if self.is_batched(position) => {
                bail!("vmap: a shape depends on the example's values, so the results cannot be stacked")
            }
            _ => extent.map(|&position| self.input(position).clone()),
        })
    }
}

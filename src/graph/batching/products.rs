//! Batches matmul, convolution, attention and solvers. Where the examples share an operand, they become more rows,
//! images or right-hand sides of a single problem, which reads or factors that operand once.

use std::rc::Rc;

use super::Mapped;
use super::rewrite::{Rewrite, merged, move_axis};
use crate::error::Result;
use crate::graph::{AttentionPart, AttentionRule, ConvKind, Convolution, Extent, Linalg, Op, Tensor};

/// From this many columns, each example fills the tiles of a matmul by itself.
const MIN_COLUMNS_APART: usize = 16;

/// Joins the batch axis with an example's `axis`, as the outer of the two.
fn merge_into(x: &Tensor, axis: usize) -> Result<Tensor> {
    let moved = move_axis(x, 0, axis)?;
    let mut extents = moved.extents();
    let joined = merged(&extents[axis..axis + 2]);
    extents.splice(axis..axis + 2, [joined]);
    moved.reshape(&extents)
}

impl Rewrite<'_> {
    /// Undoes [`merge_into`], for examples whose extent along `axis` is `own`.
    fn split_from(&self, x: &Tensor, axis: usize, own: Extent<Tensor>) -> Result<Tensor> {
        let mut extents = x.extents();
        extents.splice(axis..=axis, [self.batch.extent.clone(), own]);
        move_axis(&x.reshape(&extents)?, axis, 0)
    }

    pub fn matmul(&self) -> Result<Tensor> {
        let is_shared_matrix =
            |position| !self.is_batched(position) && self.input(position).shape.rank() == Some(2);
        let left = self.input(0);
        let right = self.input(1);
        if is_shared_matrix(1) {
            return left.stack_times_matrix(right);
        }
        if is_shared_matrix(0) && right.shape.extent(-1)?.is_some_and(|columns| columns < MIN_COLUMNS_APART) {
            let transposed = |x: &Tensor| x.swap_axes(-1, -2);
            return transposed(&transposed(right)?.stack_times_matrix(&transposed(left)?)?);
        }
        self.rebuild(self.all_aligned()?)
    }

    pub fn convolve(&self, conv: &Rc<Convolution>, kind: ConvKind) -> Result<Mapped> {
        let like = |extents: &[Extent<Tensor>]| self.node.zero_scalar()?.broadcast_to(extents);
        if !self.is_batched(0) && !self.is_batched(1) {
            let inputs = [self.input(0).clone(), self.input(1).clone(), like(&self.inputs[2].extents())?];
            return self.rebuild(inputs).map(Mapped::shared);
        }
        let shared_filter = match kind {
            ConvKind::Forward => Some(1),
            ConvKind::BackwardData => Some(0),
            ConvKind::BackwardFilter => None,
        };
        let shared_filter = shared_filter.filter(|&position| !self.is_batched(position));
        // With one filter the examples are more images. Otherwise each is a group of channels.
        let (axis, conv) = match shared_filter {
            Some(_) => (0, conv.clone()),
            None => (3, Rc::new(Convolution { groups: Convolution::GROUPS_THAT_FIT, ..**conv })),
        };
        let mut inputs = Vec::new();
        for position in 0..self.inputs.len() {
            let is_shared = Some(position) == shared_filter;
            inputs.push(if is_shared {
                self.input(position).clone()
            } else {
                merge_into(&self.stacked(position)?, axis)?
            });
        }
        // The input that has the result's extent along that axis.
        let model = match kind {
            ConvKind::Forward => usize::from(shared_filter.is_none()),
            _ => 2,
        };
        let own = self.inputs[model].extents().swap_remove(axis);
        self.split_from(&self.build(Op::Convolve(conv, kind), inputs)?, axis, own).map(Mapped::batched)
    }

    pub fn attention(&self, rule: &AttentionRule, part: AttentionPart) -> Result<Tensor> {
        let shared = rule.shared_inputs();
        let shapes: Vec<_> = self.node.inputs.iter().map(|input| &*input.shape).collect();
        let rank = rule.scores_shape(&shapes)?.rank().expect("attention is fused only at a known rank");
        let mut inputs: Vec<Tensor> =
            self.inputs.iter().map(|input| input.aligned(rank)).collect::<Result<_>>()?;
        let differentiated = match part {
            // The gradient walks from the plain weights to the plain product, and so cannot take views of them.
            AttentionPart::Output if (shared..inputs.len()).any(|at| inputs[at].id != self.input(at).id) => {
                return self.stacked(inputs.len() - 1);
            }
            AttentionPart::Output | AttentionPart::Maxima | AttentionPart::Sums => {
                return self.rebuild(inputs);
            }
            AttentionPart::QueryGradient => 0,
            AttentionPart::KeyGradient => 1,
            AttentionPart::ValueGradient => 2,
        };
        // A shared input would get the sum of the examples' gradients.
        for (position, input) in inputs.iter_mut().enumerate().take(3) {
            *input = Mapped::batched(self.stacked(position)?).aligned(rank)?;
        }
        self.rebuild(inputs)?.reshape(&self.batch.before(self.inputs[differentiated].extents()))
    }

    pub fn linalg(&self, routine: Linalg) -> Result<Tensor> {
        if !self.is_batched(0) {
            let axis = self.node.rank()? - 1;
            let solutions = self.rebuild([self.input(0).clone(), merge_into(self.input(1), axis)?])?;
            return self.split_from(&solutions, axis, self.input(1).extent_along(-1, 0));
        }
        let mut inputs = self.all_stacked()?;
        // An example that does not need the result may well have a singular matrix.
        if let Some(active) = self.active_at_rank(self.rank_of(0)?)?.filter(|_| routine.breakdown().is_some())
        {
            inputs[0] = active.select(&inputs[0], inputs[0].diagonal_mask()?.cast(inputs[0].dtype)?)?;
        }
        self.rebuild(inputs)
    }
}

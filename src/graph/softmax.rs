//! Finds a softmax, or its denominator, among the nodes below a logarithm. That logarithm has a more exact value
//! (`ops::nn::log`) and a gradient that needs no division.

use super::{Binary, Op, Reduction, Tensor, Unary};
use crate::error::Result;

/// `sum(exp(x - max(x)))`, with both reductions along the same axes.
pub struct Partition<'a> {
    pub sum: &'a Tensor,
    pub exps: &'a Tensor,
    /// `x - max(x)`.
    pub shifted: &'a Tensor,
    pub axes: &'a Option<Vec<isize>>,
}

pub struct Softmax<'a> {
    /// Before any cast to 16 bits.
    shares: &'a Tensor,
    pub partition: Partition<'a>,
}

impl<'a> Partition<'a> {
    pub fn of(sum: &'a Tensor) -> Option<Partition<'a>> {
        let (Op::Reduce(Reduction::Sum, axes), [exps]) = (&sum.op, &sum.inputs[..]) else { return None };
        let (Op::Unary(Unary::Exp), [shifted]) = (&exps.op, &exps.inputs[..]) else { return None };
        let (Op::Binary(Binary::Sub), [logits, max]) = (&shifted.op, &shifted.inputs[..]) else {
            return None;
        };
        let max = past(Op::StopGradient, max);
        let is_shifted = max.op == Op::Reduce(Reduction::Max, axes.clone())
            && past(Op::StopGradient, &max.inputs[0]).id == logits.id;
        is_shifted.then_some(Partition { sum, exps, shifted, axes })
    }
}

impl<'a> Softmax<'a> {
    pub fn of(node: &'a Tensor) -> Option<Softmax<'a>> {
        let shares = past(Op::Cast, node);
        let (Op::Binary(Binary::Div), [exps, sum]) = (&shares.op, &shares.inputs[..]) else { return None };
        let partition = Partition::of(sum).filter(|partition| partition.exps.id == exps.id)?;
        node.dtype.is_float().then_some(Softmax { shares, partition })
    }

    /// The softmax that a node is the logarithm of, unless one of `ends` lies between the node and the shifted logits.
    pub(super) fn below_log<'b>(
        log: &'a Tensor,
        mut ends: impl Iterator<Item = &'b Tensor>,
    ) -> Option<Softmax<'a>> {
        let (Op::Unary(Unary::Log), [operand]) = (&log.op, &log.inputs[..]) else { return None };
        let softmax = Softmax::of(operand)?;
        let between =
            [operand, softmax.shares, softmax.partition.sum, softmax.partition.exps].map(|node| node.id);
        (!ends.any(|end| between.contains(&end.id))).then_some(softmax)
    }

    /// The cotangent of the shifted logits, from that of the logarithm.
    pub(super) fn log_vjp(&self, g: &Tensor) -> Result<Tensor> {
        let g = g.cast(self.shares.dtype)?;
        g.sub(self.shares.mul(g.reduce(Reduction::Sum, self.partition.axes.as_deref())?)?)
    }
}

fn past(op: Op, node: &Tensor) -> &Tensor {
    if node.op == op { &node.inputs[0] } else { node }
}

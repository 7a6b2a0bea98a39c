//! The batching rule of each primitive. The longer ones are in the modules beside this one.

use std::rc::Rc;

use super::Mapped;
use super::rewrite::{Rewrite, shifted};
use crate::error::{Result, bail};
use crate::graph::custom_gradient::RuleParts;
use crate::graph::{Along, Extent, Fourier, NormRule, Normalisation, Op, Permutation, Tensor, Window};

impl Rewrite<'_> {
    pub fn apply_rule(self) -> Result<Mapped> {
        let node = self.node;
        if !self.inputs.iter().any(|input| input.is_batched) {
            return self.rebuild_as_is().map(Mapped::shared);
        }
        if node.has_value && node.shape.rank().is_none() {
            bail!("vmap: the rank of `{}` is unknown; give its placeholders their shapes", node.name());
        }
        let x = self.input(0);
        let on_first = |op| self.build(op, [x.clone()]);
        let in_batch = |window: &Window| Window { axis: window.axis + 1, ..*window };
        let batched = match &node.op {
            Op::Constant | Op::Variable | Op::Placeholder | Op::RandomKey | Op::Literal(_) | Op::Size(_) => {
                unreachable!("it has no inputs")
            }

            // All examples have one shape, so what follows from shapes alone is shared.
            Op::Iota(extents) => return node.graph.iota(&self.extents(extents)?).map(Mapped::shared),
            Op::Count(axes) => return x.count(Some(&self.axes(axes.as_deref(), 0)?)).map(Mapped::shared),
            Op::ShapeOf => return self.rebuild_as_is()?.narrow(0, Some(1), None).map(Mapped::shared),

            Op::Unary(_) | Op::Binary(_) => self.arithmetic()?,
            Op::Select => self.rebuild(self.all_aligned()?)?,
            Op::Guard => self.guard()?,
            Op::Cast
            | Op::Unpack(_)
            | Op::Part(_)
            | Op::Identity
            | Op::StopGradient
            | Op::Transfer
            | Op::Print(_)
            | Op::SumOverRanks(_)
            | Op::Factor(..) => self.rebuild_as_is()?,
            Op::Complex | Op::Surrogate | Op::TopK(_) => self.rebuild(self.all_stacked()?)?,
            Op::Norm(rule) => self.norm(rule)?,
            Op::CustomGradient => self.custom_gradient()?,
            Op::Cotangent => self.rebuild(self.all_stacked()?)?,

            Op::Reshape(extents) => return self.with_extents(extents, Tensor::reshape),
            Op::Broadcast(extents) => {
                let rank = node.rank()?;
                let aligned = |x: &Tensor| Mapped { tensor: x.clone(), ..self.inputs[0] }.aligned(rank);
                return self.with_extents(extents, |x, extents| aligned(x)?.broadcast_to(extents));
            }
            Op::SumTo(extents) => return self.sum_to(extents),
            Op::ExpandDims(axis) => x.expand_dims(shifted(*axis))?,
            Op::Squeeze(Some(axes)) => x.squeeze(Some(&self.axes(Some(axes), 0)?))?,
            Op::Squeeze(None) => x.reshape(&self.batch.before(node.extents()))?,
            Op::Permute(permutation) => {
                let order = permutation.order(node.rank()?)?.into_iter().map(|axis| axis + 1);
                x.permute(Permutation::Order(std::iter::once(0).chain(order).collect()))?
            }
            Op::Slice(spans) => return self.slice(spans),
            Op::UpdateSlice(spans) => return self.update_slice(spans),
            Op::Concat(axis) => self.build(Op::Concat(shifted(*axis)), self.all_stacked()?)?,
            Op::Unfold(window) => x.unfold(in_batch(window))?,
            Op::Fold(_) if !self.is_batched(0) => {
                let like = x.zero_scalar()?.broadcast_to(&self.inputs[1].extents())?;
                return self.rebuild([x.clone(), like]).map(Mapped::shared);
            }
            Op::Fold(window) => self.build(Op::Fold(in_batch(window)), self.all_stacked()?)?,

            Op::Reduce(op, axes) => on_first(Op::Reduce(*op, Some(self.axes(axes.as_deref(), 0)?)))?,
            Op::Scan(op, axis) => on_first(Op::Scan(*op, shifted(*axis)))?,
            Op::Normalise(normalisation, part) => {
                let mut batched = Normalisation::clone(normalisation);
                batched.along = self.along(&normalisation.along, 0)?;
                on_first(Op::Normalise(Rc::new(batched), *part))?
            }
            Op::ArgSort { axis, descending } => x.argsort(shifted(*axis), *descending)?,
            Op::Fourier(transform) => {
                on_first(Op::Fourier(Fourier { axis: shifted(transform.axis), ..*transform }))?
            }
            Op::Matmul => self.matmul()?,
            Op::Convolve(conv, kind) => return self.convolve(conv, *kind),
            Op::Attention(rule, part) => self.attention(rule, *part)?,
            Op::Linalg(routine) => self.linalg(*routine)?,
            Op::Gather { axis, along } => self.gather(*axis, *along)?,
            Op::ScatterAdd { axis, along } => self.scatter_add(*axis, *along)?,
            Op::Host(_) => bail!(
                "vmap: the length of this result depends on the example's values, so the results cannot be \
                 stacked; `where` keeps a shape"
            ),
            Op::Custom(call, _) => self.custom(call)?,

            Op::Assign(_) => bail!(
                "vmap: each example would assign its own value to `{}`; return the values, and assign their \
                 sum or mean outside",
                x.name()
            ),
            Op::After | Op::Fence => return Ok(Mapped { tensor: self.rebuild_as_is()?, ..self.inputs[0] }),
            Op::Group => return self.rebuild_as_is().map(Mapped::shared),
            Op::Cond => return self.cond(),
            Op::Loop(_) | Op::LoopResult(_) => unreachable!("a loop's results are batched together"),
            Op::StackRow(_) => unreachable!("only a session has it"),
        };
        Ok(Mapped::batched(batched))
    }

    /// For an op that gives its first input the extents that it names. The other inputs give only those.
    fn with_extents(
        &self,
        extents: &[Extent<usize>],
        op: impl Fn(&Tensor, &[Extent<Tensor>]) -> Result<Tensor>,
    ) -> Result<Mapped> {
        let mut extents = self.extents(extents)?;
        // A -1 would be left open by a batch of unknown extent, and could be anything in an empty one.
        for (extent, known) in extents.iter_mut().zip(self.node.shape.extents().unwrap_or_default()) {
            if let Some(known) = known {
                *extent = Extent::Fixed(*known);
            }
        }
        if self.is_batched(0) {
            extents = self.batch.before(extents);
        }
        Ok(Mapped { tensor: op(self.input(0), &extents)?, ..self.inputs[0] })
    }

    fn sum_to(&self, extents: &[Extent<usize>]) -> Result<Mapped> {
        let rank = self.rank_of(0)?;
        self.with_extents(extents, |x, extents| {
            let like = Mapped { tensor: x.zero_scalar()?.broadcast_to(extents)?, ..self.inputs[0] };
            x.sum_to(&like.aligned(rank)?)?.reshape(extents)
        })
    }

    fn custom_gradient(&self) -> Result<Tensor> {
        let rule = RuleParts::of(&self.inputs);
        if !rule.cotangent.is_batched {
            bail!(
                "vmap: the rule of this `custom_gradient` differs from example to example, but its value and its \
                 inputs do not; list what the rule reads among the inputs"
            );
        }
        let mut inputs = vec![self.batch.stack(rule.value)?];
        inputs.extend(rule.inputs.iter().map(|input| input.tensor.clone()));
        inputs.push(rule.cotangent.tensor.clone());
        for (input, gradient) in rule.inputs.iter().zip(rule.gradients) {
            let gradients = self.batch.stack(gradient)?;
            inputs.push(if input.is_batched { gradients } else { gradients.sum_to(&input.tensor)? });
        }
        self.rebuild(inputs)
    }

    /// The same axes of the input at `position`, behind the batch's.
    fn along(&self, along: &Along, position: usize) -> Result<Rc<Along>> {
        Ok(Rc::new(Along { axes: Some(self.axes(along.axes.as_deref(), position)?), ..*along }))
    }

    fn norm(&self, rule: &NormRule) -> Result<Tensor> {
        let mut rule = rule.clone();
        let (NormRule::Length(along)
        | NormRule::Direction(along)
        | NormRule::Power(along, _)
        | NormRule::Variance(along)) = &mut rule;
        *along = self.along(along, 1)?;
        let mut inputs = self.all_aligned()?;
        // The value and `x` give the node and its gradient their shapes.
        inputs[0] = self.stacked(0)?;
        inputs[1] = self.stacked(1)?;
        self.build(Op::Norm(rule), inputs)
    }
}

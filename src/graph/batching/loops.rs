//! Batches a loop: one loop runs all examples, with a batched body.
//!
//! If the examples stop at different rounds, it runs until the last has. The others keep their state meanwhile, and
//! give zeros for their outputs.

use rustc_hash::FxHashMap;

use super::rewrite::{Rewrite, move_axis};
use super::{Batch, Mapped};
use crate::array::{DType, Shape};
use crate::error::Result;
use crate::graph::{Carry, Extent, LoopResult, Op, OpenLoop, Reduction, Tensor};

/// By the id of each loop among these nodes, its results among them.
pub fn results_by_loop<'a>(nodes: &[&'a Tensor]) -> FxHashMap<u64, Vec<&'a Tensor>> {
    let mut results: FxHashMap<u64, Vec<&Tensor>> = FxHashMap::default();
    for &node in nodes.iter().filter(|node| matches!(node.op, Op::LoopResult(_))) {
        results.entry(node.inputs[0].id).or_default().push(node);
    }
    results
}

/// One example's round, as it is to be batched.
struct ExampleRound {
    /// Each stand-in, with the loop's input for it. The state comes first.
    inputs: Vec<(Tensor, Mapped)>,
    next: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// Whether the example runs this round.
    condition: Option<Tensor>,
}

impl Rewrite<'_> {
    /// What these results of the loop become.
    pub fn loop_results(&self, results: &[&Tensor]) -> Result<Vec<Mapped>> {
        let body = self.node.body();
        let kinds = results.iter().map(|result| match &result.op {
            Op::LoopResult(kind) => kind,
            _ => unreachable!("it is a result"),
        });
        let is_stacked = |kind: &&LoopResult| matches!(kind, LoopResult::Stacked(_));
        let outputs =
            kinds.clone().filter(is_stacked).filter_map(|kind| body.value_of(kind)).cloned().collect();
        let mut round = self.example_round(outputs)?;
        let (open, batched_outputs) = loop {
            if let Some(found) = self.node.graph.detached(|| self.try_batching(&mut round))? {
                break found;
            }
        };

        let built = open.build()?;
        let last =
            |position: usize| Mapped { tensor: built.last[position].clone(), ..round.inputs[position].1 };
        let mut stacks = built.stacked.iter().zip(batched_outputs);
        let result_for = |kind: &LoopResult| match kind {
            LoopResult::Last(position) => Ok(last(*position)),
            LoopResult::Rounds => Ok(last(body.carried.len())),
            LoopResult::Stacked(_) => match stacks.next().expect("each has a stack") {
                (stack, true) => move_axis(stack, 1, 0).map(Mapped::batched),
                (stack, false) => Ok(Mapped::shared(stack.clone())),
            },
        };
        kinds.map(result_for).collect()
    }

    /// The body, with a count of its rounds as the last of its state, and with all that may stop an example.
    fn example_round(&self, outputs: Vec<Tensor>) -> Result<ExampleRound> {
        let graph = &self.node.graph;
        let body = self.node.body();
        let scalar = |dtype| graph.stand_in(dtype, Shape::known(&[]));
        let mut inputs: Vec<_> = body.stand_ins().cloned().zip(self.inputs[1..].iter().cloned()).collect();
        let rounds = scalar(DType::I64);
        let next = [&body.next[..], &[rounds.add(1)?]].concat();
        inputs.insert(body.carried.len(), (rounds.clone(), Mapped::shared(rounds.zero_scalar()?)));

        let mut condition = body.test.clone();
        let mut require = |holds: Tensor| -> Result<()> {
            condition = Some(match condition.take() {
                Some(inner) => holds.cond(&inner, &holds)?,
                None => holds,
            });
            Ok(())
        };
        if self.is_batched(0) {
            let count = scalar(self.input(0).dtype);
            require(body.position.less(&count)?)?;
            inputs.push((count, self.inputs[0].clone()));
        }
        if let Some(active) = &self.active {
            let is_active = scalar(DType::Bool);
            require(is_active.clone())?;
            inputs.push((is_active, Mapped::batched(active.clone())));
        }
        Ok(ExampleRound { inputs, next, outputs, condition })
    }

    /// Gives the batched loop, and which of its outputs are batched. If more of the state turns out to differ from
    /// example to example, it notes that in `round`, and gives `None`.
    fn try_batching(&self, round: &mut ExampleRound) -> Result<Option<(OpenLoop, Vec<bool>)>> {
        let graph = &self.node.graph;
        let body = self.node.body();
        let first_id = graph.next_id();
        let carry_count = round.next.len();
        let sliced = carry_count..carry_count + body.sliced.len();
        let batch = Batch { extent: self.batch.extent.clone(), first_id: u64::MAX };
        let batch_extent = if let Extent::Fixed(extent) = batch.extent { Some(extent) } else { None };

        let position = graph.stand_in(body.position.dtype, Shape::known(&[]));
        let mut pairs = Vec::new();
        for (index, (old, input)) in round.inputs.iter().enumerate() {
            let shape =
                if input.is_batched { old.shape.with_leading(batch_extent) } else { (*old.shape).clone() };
            let tensor =
                if index < sliced.end { graph.stand_in(old.dtype, shape) } else { input.tensor.clone() };
            pairs.push((old.clone(), Mapped { tensor, ..*input }));
        }
        pairs.push((body.position.clone(), Mapped::shared(position.clone())));

        let condition = batch.apply(round.condition.as_slice(), &pairs)?.pop();
        let mut roots = [&round.next[..], &round.outputs].concat();
        if let Some(holds) =
            round.condition.as_ref().filter(|_| condition.as_ref().is_some_and(|own| own.is_batched))
        {
            for (index, root) in roots.iter_mut().enumerate() {
                let otherwise =
                    if index < carry_count { round.inputs[index].0.clone() } else { root.full_like(0)? };
                *root = holds.cond(root, &otherwise)?;
            }
        }
        let mut next = batch.apply(&roots, &pairs)?;
        let outputs = next.split_off(carry_count);

        let mut has_spread = false;
        for ((_, input), next) in round.inputs.iter_mut().zip(&next) {
            if next.is_batched && !input.is_batched {
                *input = Mapped::batched(self.batch.stack(input)?);
                has_spread = true;
            }
        }
        if has_spread {
            return Ok(None);
        }

        let mut carries = Vec::new();
        for (((_, input), (_, inner)), next) in round.inputs.iter().zip(&pairs).zip(&next) {
            let next = if input.is_batched { batch.stack(next)? } else { next.tensor.clone() };
            carries.push(Carry { stand_in: inner.tensor.clone(), initial: input.tensor.clone(), next });
        }
        let mut slices = Vec::new();
        for ((_, input), (_, inner)) in round.inputs[sliced.clone()].iter().zip(&pairs[sliced]) {
            slices.push((inner.tensor.clone(), move_axis(&input.tensor, usize::from(input.is_batched), 0)?));
        }
        let open = OpenLoop {
            count: largest(&self.inputs[0])?,
            position,
            carries,
            slices,
            outputs: outputs.iter().map(|output| output.tensor.clone()).collect(),
            test: condition.filter(|_| body.test.is_some()).map(|holds| any(&holds)).transpose()?,
            is_reversed: body.is_reversed,
            first_id,
        };
        Ok(Some((open, outputs.iter().map(|output| output.is_batched).collect())))
    }
}

/// Of counts, which may be none.
fn largest(counts: &Mapped) -> Result<Tensor> {
    if !counts.is_batched {
        return Ok(counts.tensor.clone());
    }
    let zero = counts.tensor.zero_scalar()?.expand_dims(0)?;
    Tensor::concat(&[counts.tensor.clone(), zero], 0)?.reduce(Reduction::Max, None)?.reshape(&[])
}

fn any(flags: &Mapped) -> Result<Tensor> {
    if !flags.is_batched {
        return Ok(flags.tensor.clone());
    }
    flags.tensor.cast(DType::I64)?.reduce(Reduction::Sum, None)?.reshape(&[])?.greater(0)
}

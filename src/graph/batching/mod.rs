//! `vmap`, as a transform of the graph. A formula is built once, on stand-ins that have the shape of one example.
//! The nodes that depend on those are then built again for a whole batch, by one rule for each primitive
//! (`rules.rs`). The batch axis always comes first.

mod control;
mod indexing;
mod loops;
mod products;
mod rewrite;
mod rules;

use rustc_hash::FxHashMap;

use self::control::Activity;
use self::rewrite::Rewrite;
use super::{Binary, Context, Extent, Op, State, Tensor, post_order};
use crate::array::{DType, Scalar};
use crate::error::Result;

/// What a node of one example has become.
#[derive(Clone)]
pub struct Mapped {
    pub tensor: Tensor,
    /// It has the batch axis before the example's own. Otherwise all examples share it.
    pub is_batched: bool,
}

impl Mapped {
    pub fn batched(tensor: Tensor) -> Mapped {
        Mapped { tensor, is_batched: true }
    }

    pub fn shared(tensor: Tensor) -> Mapped {
        Mapped { tensor, is_batched: false }
    }
}

/// One axis that a formula is mapped over.
pub struct Batch {
    pub extent: Extent<Tensor>,
    /// The formula's own nodes have this id or a later one. Each example draws their random numbers anew.
    pub first_id: u64,
}

impl Batch {
    /// What each of `outputs` becomes when each stand-in of `inputs` is replaced.
    pub fn apply(&self, outputs: &[Tensor], inputs: &[(Tensor, Mapped)]) -> Result<Vec<Mapped>> {
        let mut mapped: FxHashMap<u64, Mapped> =
            inputs.iter().map(|(stand_in, value)| (stand_in.id, value.clone())).collect();
        let oldest = inputs.iter().map(|(stand_in, _)| stand_in.id).fold(self.first_id, u64::min);
        let order = post_order(outputs, |node| {
            if node.id < oldest || mapped.contains_key(&node.id) { &[] } else { &node.inputs[..] }
        });
        let mut activity = Activity::of(outputs, &order)?;
        let results_of = loops::results_by_loop(&order);
        // An error counts only once it reaches an output. Each node that it reaches has its place in `errors`.
        let mut errors = Vec::new();
        let mut failed: FxHashMap<u64, usize> = FxHashMap::default();
        for node in order {
            if node.id < oldest || mapped.contains_key(&node.id) {
                continue;
            }
            if let Some(&error) = node.inputs.iter().find_map(|input| failed.get(&input.id)) {
                if let Some(value) =
                    value_without_surrogate(node).filter(|value| !failed.contains_key(&value.id))
                {
                    mapped.insert(node.id, look_up(&mapped, value));
                } else {
                    failed.insert(node.id, error);
                }
                continue;
            }
            // A loop's results are batched along with it.
            let results = results_of.get(&node.id).map_or(std::slice::from_ref(&node), Vec::as_slice);
            match in_place_of(node, || self.rewrite(node, results, &mapped, &mut activity)) {
                Ok(rewritten) => mapped.extend(results.iter().map(|result| result.id).zip(rewritten)),
                Err(error) => {
                    failed.insert(node.id, errors.len());
                    errors.push(error);
                }
            }
        }
        if let Some(&error) = outputs.iter().find_map(|output| failed.get(&output.id)) {
            return Err(errors.swap_remove(error));
        }
        Ok(outputs.iter().map(|output| look_up(&mapped, output)).collect())
    }

    /// What each of the node's `results` becomes, or nothing if it stays as it is.
    fn rewrite(
        &self,
        node: &Tensor,
        results: &[&Tensor],
        mapped: &FxHashMap<u64, Mapped>,
        activity: &mut Activity,
    ) -> Result<Vec<Mapped>> {
        if node.inputs.is_empty() {
            return self.draw_for_each(node).map(Vec::from_iter);
        }
        if !node.inputs.iter().any(|input| mapped.contains_key(&input.id)) {
            return Ok(Vec::new());
        }
        // Its replacement runs in its place, so it is not to be reported as forgotten.
        node.has_run.set(true);
        let inputs = node.inputs.iter().map(|input| look_up(mapped, input)).collect();
        let active = activity.mask(node, mapped)?;
        let rewrite = Rewrite { batch: self, node, inputs, active };
        if let Op::Loop(_) = node.op {
            return rewrite.loop_results(results);
        }
        let mut result = rewrite.apply_rule()?;
        if let Some(hook) = node.hook() {
            let operands: Vec<Tensor> =
                node.operands().iter().map(|operand| look_up(mapped, operand).tensor).collect();
            result.tensor = result.tensor.identity().named_after(node, node.function(), &operands);
            result.tensor.set_hook(hook);
        }
        Ok(vec![result])
    }

    /// The value with a batch axis, along which a shared one is repeated.
    pub fn stack(&self, value: &Mapped) -> Result<Tensor> {
        if value.is_batched || !value.tensor.has_value {
            return Ok(value.tensor.clone());
        }
        value.tensor.broadcast_to(&self.before(value.tensor.extents()))
    }

    /// The batch's extent, and then an example's.
    fn before(&self, extents: impl IntoIterator<Item = Extent<Tensor>>) -> Vec<Extent<Tensor>> {
        std::iter::once(self.extent.clone()).chain(extents).collect()
    }

    /// Gives each example its own random key or fixed draw, if the leaf is one of the formula's.
    fn draw_for_each(&self, leaf: &Tensor) -> Result<Option<Mapped>> {
        let graph = &leaf.graph;
        let split = |key: &Tensor| {
            let example = graph.iota(&self.before([]))?.cast(DType::U64)?;
            key.binary(Binary::Threefry, &example).map(Mapped::batched)
        };
        match &leaf.state {
            _ if leaf.id < self.first_id => Ok(None),
            State::Random(stream) if graph.context().is_eager => {
                split(&graph.argument(DType::U64, Scalar::Int(stream.current_key().into()))?).map(Some)
            }
            State::Random(_) => split(leaf).map(Some),
            State::Draw(draw) => {
                let (key, values) = draw.formula();
                let inputs = [(key.clone(), split(&draw.fixed_key(graph)?)?)];
                Ok(self.apply(std::slice::from_ref(values), &inputs)?.pop())
            }
            _ => Ok(None),
        }
    }
}

/// `x[mask] *= 2` is computed by a select, and only its gradient goes through a shape that depends on the data. So
/// it can be batched after all, with the select's own gradient.
fn value_without_surrogate(node: &Tensor) -> Option<&Tensor> {
    let value =
        node.inputs.first().filter(|value| node.op == Op::Surrogate && value.op == Op::StopGradient)?;
    Some(&value.inputs[0]).filter(|value| value.op == Op::Select)
}

fn look_up(mapped: &FxHashMap<u64, Mapped>, node: &Tensor) -> Mapped {
    mapped.get(&node.id).cloned().unwrap_or_else(|| Mapped::shared(node.clone()))
}

/// Builds nodes with the line and the device of the one that they replace, whose inputs already wait for its
/// control dependencies.
fn in_place_of<R>(node: &Tensor, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let inherit = |context: &mut Context| {
        context.inherit(node);
        context.region = node.region;
        context.clear_dependencies();
    };
    node.graph.with_context(inherit, body).map_err(|error| error.built_at(node.origin.as_ref()))
}

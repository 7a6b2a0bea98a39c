//! `vmap`, as a transform of the graph. A formula is built once, on stand-ins that have the shape of one example.
//! The nodes that depend on those are then built again for a whole batch, by one rule for each primitive
//! (`rules.rs`). The batch axis always comes first.

mod control;
mod indexing;
mod products;
mod rewrite;
mod rules;

use rustc_hash::FxHashMap;

use self::control::Activity;
use self::rewrite::Rewrite;
use super::{Binary, Context, Extent, State, Tensor, post_order};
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
        for node in order {
            if node.id < oldest || mapped.contains_key(&node.id) {
                continue;
            }
            let result = in_place_of(node, || {
                if node.inputs.is_empty() {
                    return self.draw_for_each(node);
                }
                if !node.inputs.iter().any(|input| mapped.contains_key(&input.id)) {
                    return Ok(None);
                }
                let inputs = node.inputs.iter().map(|input| look_up(&mapped, input)).collect();
                let active = activity.mask(node, &mapped)?;
                Rewrite { batch: self, node, inputs, active }.apply_rule().map(Some)
            });
            mapped.extend(result?.map(|result| (node.id, result)));
        }
        Ok(outputs.iter().map(|output| look_up(&mapped, output)).collect())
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

/// Copies of `outputs` in which the first of each pair is replaced by the second, of the same shape and dtype.
pub fn substitute(outputs: &[Tensor], pairs: &[(Tensor, Tensor)]) -> Result<Vec<Tensor>> {
    // With nothing batched and no draws of its own, each rule builds its node again as it is.
    let no_batch = Batch { extent: Extent::Fixed(1), first_id: u64::MAX };
    let inputs: Vec<_> = pairs.iter().map(|(old, new)| (old.clone(), Mapped::shared(new.clone()))).collect();
    Ok(no_batch.apply(outputs, &inputs)?.into_iter().map(|output| output.tensor).collect())
}

fn look_up(mapped: &FxHashMap<u64, Mapped>, node: &Tensor) -> Mapped {
    mapped.get(&node.id).cloned().unwrap_or_else(|| Mapped::shared(node.clone()))
}

/// Builds nodes with the line and the device of the one that they replace, whose inputs already wait for its
/// control dependencies.
fn in_place_of<R>(node: &Tensor, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let inherit = |context: &mut Context| {
        context.device = node.device;
        context.origin.clone_from(&node.origin);
        context.clear_dependencies();
    };
    node.graph.with_context(inherit, body).map_err(|error| error.built_at(node.origin.as_ref()))
}

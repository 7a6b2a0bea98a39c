//! Copies parts of a graph with other tensors in the place of some inputs, as loops and `recompute` need.

use rustc_hash::FxHashMap;

use super::recompute::Region;
use super::speculation::is_worth_speculating;
use super::tensor::Inputs;
use super::{Context, Op, State, Tensor, post_order};

impl Tensor {
    /// This node's op on other inputs of the same shapes and dtypes. It keeps the line, the device and the name.
    pub(super) fn with_inputs(&self, inputs: Inputs) -> Tensor {
        self.with_inputs_in(self.region, inputs)
    }

    pub(super) fn with_inputs_in(&self, region: Option<Region>, inputs: Inputs) -> Tensor {
        // In a loop's body, what a branch captures is at hand.
        let is_speculative = self.is_speculative() || (self.op == Op::Cond && is_worth_speculating(&inputs));
        let state = if is_speculative { State::Speculative } else { State::None };
        let build = || self.graph.add_node(self.op.clone(), self.dtype, self.shape.clone(), inputs, state);
        let inherit = |context: &mut Context| {
            context.inherit(self);
            context.region = region;
        };
        let copy = self.graph.with_context(inherit, build);
        // Whether it runs is no concern of the user who built the original.
        copy.has_run.set(true);
        if self.label().is_some() { copy.named_after(self, self.function(), &[]) } else { copy }
    }
}

/// The nodes that `roots` reach, in the order in which they were built. Errors find a user's call by that order.
pub(super) fn in_order_of_building<'a>(
    roots: &'a [Tensor],
    inputs_of: impl Fn(&'a Tensor) -> &'a [Tensor],
) -> Vec<&'a Tensor> {
    let mut order = post_order(roots, inputs_of);
    order.sort_unstable_by_key(|node| node.id);
    order
}

/// `roots`, computed from the second tensor of each pair in place of the first.
pub(super) fn substitute<'a>(
    roots: &[Tensor],
    pairs: impl IntoIterator<Item = (&'a Tensor, Tensor)>,
) -> Vec<Tensor> {
    let mut copies: FxHashMap<u64, Tensor> = pairs.into_iter().map(|(old, new)| (old.id, new)).collect();
    let oldest = copies.keys().copied().min().unwrap_or(u64::MAX);
    let is_passed_over = |node: &Tensor| node.id < oldest || copies.contains_key(&node.id);
    let order = in_order_of_building(roots, |node| if is_passed_over(node) { &[] } else { &node.inputs });
    for node in order {
        if !copies.contains_key(&node.id) && node.inputs.iter().any(|input| copies.contains_key(&input.id)) {
            let inputs = node.inputs.iter().map(|input| copies.get(&input.id).unwrap_or(input).clone());
            copies.insert(node.id, node.with_inputs(inputs.collect()));
        }
    }
    roots.iter().map(|root| copies.get(&root.id).unwrap_or(root).clone()).collect()
}

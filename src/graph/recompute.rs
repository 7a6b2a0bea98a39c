//! `recompute`: a backward pass makes the nodes of a *region* again, so that a run need not store them.
//!
//! A region is only a mark on the nodes that its closure built. The gradient's rules are applied to *twins* of those
//! nodes. The twins start from fences, which the tracer cannot merge with the forward pass, and which wait until the
//! backward pass has reached the region.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::tensor::Inputs;
use super::{Graph, Op, State, Tensor, post_order};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Region(NonZeroU32);

impl Graph {
    /// Runs `body`, whose nodes a gradient will make again. A region within another is part of that.
    pub fn recomputing<R>(&self, body: impl FnOnce() -> R) -> R {
        // A number that is used again only joins two regions.
        let new = Region(NonZeroU32::new(self.next_id() as u32).unwrap_or(NonZeroU32::MAX));
        self.with_context(|context| context.region = context.region.or(Some(new)), body)
    }
}

#[derive(Default)]
pub struct Twins {
    /// By the region and the original's id. Those of nodes outside the region are fences.
    twins: FxHashMap<(Region, u64), Tensor>,
    /// What each region's fences wait for.
    gates: FxHashMap<Region, Tensor>,
    /// The cotangents that left a region since the last gate was made.
    finished: Vec<Tensor>,
}

fn fence(value: &Tensor, waits_for: impl IntoIterator<Item = Tensor>) -> Tensor {
    let mut inputs: Inputs = smallvec![value.clone()];
    inputs.extend(waits_for);
    value.graph.add_node(Op::Fence, value.dtype, value.shape.clone(), inputs, State::None)
}

/// An effect happens once, and a variable that is read after one must stay that read's own input.
fn can_be_twinned(node: &Tensor) -> bool {
    let reads_variable = node.op == Op::After && node.inputs[0].op == Op::Variable;
    !node.inputs.is_empty() && node.has_value && !node.op.has_effects() && !reads_variable
}

/// Rules look at constants and offsets, and nothing large follows from those alone.
fn needs_fence(node: &Tensor) -> bool {
    let is_number = node.shape.rank() == Some(0) && (node.is_const || !node.dtype.is_inexact());
    node.op == Op::RandomKey || (node.has_value && !is_number && !matches!(node.op, Op::Loop(_)))
}

impl Twins {
    /// The node that a gradient's rule is to be applied to, given its cotangent.
    pub fn of(&mut self, node: &Tensor, cotangent: &Tensor) -> Tensor {
        let open_region = node.graph.context().region;
        let is_twinned = node.region != open_region && can_be_twinned(node);
        let Some(region) = node.region.filter(|_| is_twinned) else { return node.clone() };
        // All of the last region's work comes first, or its twins would stay in memory meanwhile.
        let gate =
            self.gates.entry(region).or_insert_with(|| fence(cotangent, self.finished.drain(..))).clone();

        let is_inside = |node: &Tensor| node.region == Some(region) && can_be_twinned(node);
        let is_new = |node: &Tensor| !self.twins.contains_key(&(region, node.id));
        let order = post_order(std::slice::from_ref(node), |node| {
            if is_inside(node) && is_new(node) { node.operands_to_twin() } else { &[] }
        });
        for original in order {
            if self.twins.contains_key(&(region, original.id)) {
                continue;
            }
            let twin = if is_inside(original) {
                let (operands, dependencies) = original.inputs.split_at(original.operands_to_twin().len());
                let twins = operands.iter().map(|operand| self.twins[&(region, operand.id)].clone());
                original.with_inputs_in(open_region, twins.chain(dependencies.iter().cloned()).collect())
            } else if needs_fence(original) {
                fence(original, [gate.clone()])
            } else {
                original.clone()
            };
            self.twins.insert((region, original.id), twin);
        }
        self.twins[&(region, node.id)].clone()
    }

    /// Notes the cotangent that a node has passed to one of its inputs.
    pub fn note(&mut self, node: &Tensor, input: &Tensor, cotangent: &Tensor) {
        if node.region.is_some() && (input.region != node.region || input.op.is_input()) {
            self.finished.push(cotangent.clone());
        }
    }
}

impl Tensor {
    fn operands_to_twin(&self) -> &[Tensor] {
        if self.op == Op::After { &self.inputs[..1] } else { &self.inputs }
    }
}

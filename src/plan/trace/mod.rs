//! Flattens a graph into a `Trace`: its structure alone, which is the key of the plan cache.
//!
//! This is the first thing that a run does. Where the structure depends on a value, tracing stops and asks
//! the session to *stage* that value: to compute it ahead of the run.

mod assignments;
mod needs;
mod overwritten;
mod partition;

use std::cell::OnceCell;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::NodeId;
use crate::array::{DType, DeviceId, Value};
use crate::error::{Result, bail, invalid};
use crate::graph::{AttentionPart, Extent, HostOp, Op, Part, Tensor, post_order};
use assignments::Assignments;
use needs::{
    active_inputs, deciding_inputs, first_needs, is_decision, known_scalar, missing_prerequisites,
    prerequisites, taken_branch,
};
pub use partition::{Work, partition};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TraceNode {
    pub op: Op,
    pub dtype: DType,
    pub device: Option<DeviceId>,
    pub inputs: SmallVec<[NodeId; 2]>,
}

/// Nodes in an order that can run, with equal ones shared.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Trace {
    pub nodes: Vec<TraceNode>,
    /// The nodes whose values come from outside.
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<Option<NodeId>>,
    /// Nodes that run for their effects.
    pub kept: Vec<NodeId>,
    /// Each assigned variable, with its last value.
    pub updates: Vec<(NodeId, NodeId)>,
}

/// A trace, with the tensors that it came from.
#[derive(Default)]
pub struct Traced {
    pub trace: Trace,
    /// For each node, the first tensor that gave it.
    pub sources: Vec<Tensor>,
    /// Every tensor that takes part, with the node that holds its value.
    pub members: Vec<(Tensor, Option<NodeId>)>,
    /// Each assignment that nothing reads, with the one that overwrites it.
    pub overwritten: Vec<[Tensor; 2]>,
    /// The nodes whose values its structure depends on, with those values.
    pub decisions: Vec<(NodeId, i128)>,
    /// The user-level members by line, once an error or a report has asked for them.
    pub calls: OnceCell<Vec<Tensor>>,
}

#[allow(clippy::large_enum_variant, reason = "it lives on the stack for one call")]
pub enum Tracing {
    Done(Traced),
    /// The structure depends on these tensors' values: predicates and computed shapes.
    Needs(Vec<Tensor>),
}

/// What is known ahead of a run, by tensor id.
#[derive(Default)]
pub struct Staged {
    /// The values that its structure depends on.
    pub values: FxHashMap<u64, Value>,
    /// The tensors whose kept values are inputs, like constants.
    kept: FxHashSet<u64>,
    /// About how many tensors the trace will meet.
    node_count: usize,
    /// Attention is traced as it was written, so that its scores and weights can be observed.
    pub is_plain: bool,
    /// No `cond` computes the branch that it does not take, whose nodes would be observed too.
    pub is_observed: bool,
}

impl Staged {
    pub fn stopping_at(kept: FxHashSet<u64>, node_count: usize) -> Staged {
        Staged { kept, node_count, ..Staged::default() }
    }

    /// Whether the last input is traced in this node's place.
    fn unfuses(&self, tensor: &Tensor) -> bool {
        self.is_plain && matches!(tensor.op, Op::Attention(_, AttentionPart::Output))
    }

    fn is_kept(&self, tensor: &Tensor) -> bool {
        tensor.status().is_some() && self.kept.contains(&tensor.id)
    }
}

pub fn trace(fetches: &[Tensor], staged: &Staged) -> Result<Tracing> {
    let mut tracer = Tracer::with_capacity(staged.node_count);
    let mut stack = Vec::with_capacity(staged.node_count);
    stack.extend(fetches.iter().rev().map(|fetch| (fetch, false)));
    while let Some((tensor, inputs_done)) = stack.pop() {
        if !inputs_done && tracer.node_of.contains_key(&tensor.id) {
            continue;
        }
        if tensor.inputs.is_empty() || (inputs_done && missing_prerequisites(tensor, staged).next().is_none())
        {
            tracer.add(tensor, staged)?;
        } else if inputs_done {
            let order = post_order(fetches, |tensor| active_inputs(tensor, staged));
            return Ok(Tracing::Needs(first_needs(&order, staged)));
        } else {
            stack.push((tensor, true));
            stack.extend(active_inputs(tensor, staged).rev().map(|input| (input, false)));
        }
    }
    Ok(Tracing::Done(tracer.finish(fetches)))
}

/// Traces in one pass however many stages there are, by meeting each need as it comes. `meet` takes the trace so
/// far and the need's node there.
pub fn trace_meeting_needs(
    fetches: &[Tensor],
    staged: &mut Staged,
    mut meet: impl FnMut(&Traced, NodeId) -> Result<Value>,
) -> Result<Traced> {
    let mut tracer = Tracer::default();
    let mut seen = FxHashSet::default();
    let mut stack: Vec<_> = fetches.iter().rev().map(|fetch| (fetch, false)).collect();
    while let Some((tensor, inputs_done)) = stack.pop() {
        if inputs_done {
            let mut is_ready = true;
            for need in prerequisites(tensor, staged) {
                if let Entry::Vacant(entry) = staged.values.entry(need.id) {
                    let node =
                        tracer.node_of[&need.id].ok_or_else(|| invalid!("`{}` has no value", need.name()))?;
                    entry.insert(meet(&tracer.traced, node)?);
                }
                // Only now is it known which branch of a `cond` to trace.
                is_ready = active_inputs(tensor, staged).all(|input| seen.contains(&input.id));
            }
            if is_ready {
                tracer.add(tensor, staged)?;
                continue;
            }
        } else if !seen.insert(tensor.id) {
            continue;
        }
        stack.push((tensor, true));
        stack.extend(active_inputs(tensor, staged).rev().map(|input| (input, false)));
    }
    Ok(tracer.finish(fetches))
}

/// By tensor id, the node that holds the tensor's value.
type NodeOf = FxHashMap<u64, Option<NodeId>>;

#[derive(Default)]
struct Tracer {
    traced: Traced,
    node_of: NodeOf,
    /// The nodes so far by their hashes, for common subexpression elimination.
    shared: FxHashMap<u64, NodeId>,
    assignments: Assignments,
}

impl Tracer {
    fn with_capacity(node_count: usize) -> Tracer {
        let mut tracer = Tracer::default();
        tracer.traced.trace.nodes.reserve(node_count);
        tracer.traced.trace.inputs.reserve(node_count / 2);
        tracer.traced.sources.reserve(node_count);
        tracer.traced.members.reserve(node_count);
        tracer.node_of.reserve(node_count);
        tracer.shared.reserve(node_count);
        tracer
    }

    /// Its inputs must have been added.
    fn add(&mut self, tensor: &Tensor, staged: &Staged) -> Result<()> {
        if tensor.op == Op::Cotangent {
            tensor.refuse_stand_in()?;
        }
        let node = self.visit(tensor, staged).map_err(|error| error.built_at(tensor.origin.as_ref()))?;
        for input in deciding_inputs(tensor, staged).into_iter().map(|position| &tensor.inputs[position]) {
            let value = known_scalar(input, staged).expect("it was staged")?.as_int();
            self.traced.decisions.extend(self.node_of[&input.id].map(|node| (node, value)));
        }
        self.node_of.insert(tensor.id, node);
        self.traced.members.push((tensor.clone(), node));
        Ok(())
    }

    fn finish(self, fetches: &[Tensor]) -> Traced {
        let mut traced = self.traced;
        let output = |fetch: &Tensor| self.node_of[&fetch.id].filter(|_| fetch.has_value);
        traced.trace.outputs = fetches.iter().map(output).collect();
        traced.trace.updates = self.assignments.updates();
        if self.assignments.has_repeats() {
            traced.overwritten = overwritten::find(&traced, &self.node_of);
        }
        traced
    }

    fn visit(&mut self, tensor: &Tensor, staged: &Staged) -> Result<Option<NodeId>> {
        let node_of = |position: usize| self.node_of[&tensor.inputs[position].id];
        Ok(match tensor.op {
            _ if staged.is_kept(tensor) => Some(self.add_input(tensor)),
            Op::Identity | Op::StopGradient | Op::Surrogate => node_of(0),
            _ if staged.unfuses(tensor) => node_of(tensor.inputs.len() - 1),
            _ if is_decision(tensor, staged) => {
                node_of(taken_branch(tensor, staged).expect("the predicate was staged")?)
            }
            Op::Group => {
                self.keep(&tensor.inputs);
                None
            }
            Op::After => {
                let dependencies = &tensor.inputs[1..];
                let value = node_of(0).map(|node| self.assignments.value_after(node, dependencies, staged));
                self.keep(dependencies);
                value
            }
            _ => Some(self.add_op(tensor, staged)?),
        })
    }

    fn keep(&mut self, tensors: &[Tensor]) {
        self.traced.trace.kept.extend(tensors.iter().filter_map(|tensor| self.node_of[&tensor.id]));
    }

    fn add_input(&mut self, tensor: &Tensor) -> NodeId {
        let node = TraceNode { op: Op::Constant, dtype: tensor.dtype, device: None, inputs: SmallVec::new() };
        self.push(node, tensor)
    }

    /// A computed scalar, as one that the host has before the stage that uses it.
    fn add_download(&mut self, scalar: &Tensor, node: NodeId) -> NodeId {
        let inputs = SmallVec::from_slice(&[node]);
        self.share(
            TraceNode { op: Op::Host(HostOp::Download), dtype: scalar.dtype, device: None, inputs },
            scalar,
        )
    }

    fn add_op(&mut self, tensor: &Tensor, staged: &Staged) -> Result<NodeId> {
        let mut node = TraceNode {
            op: if tensor.op == Op::Cond { Op::Select } else { tensor.op.clone() },
            dtype: tensor.dtype,
            device: tensor.device,
            inputs: SmallVec::new(),
        };
        for input in tensor.computed_inputs() {
            node.inputs.push(self.node_of[&input.id].expect("it has a value"));
        }
        for extent in node.op.extents_mut() {
            if let Extent::Value(position) = *extent {
                *extent = staged_extent(&tensor.inputs[position], staged)?;
            }
        }
        for position in tensor.op.host_scalars() {
            if !self.traced.trace.nodes[node.inputs[position]].op.is_input() {
                node.inputs[position] = self.add_download(&tensor.inputs[position], node.inputs[position]);
            }
        }

        if let Some(same) = self.undone_by(&node) {
            return Ok(same);
        }

        match node.op {
            Op::Assign(_) => {
                // Each assignment starts from the value that the one before it left.
                node.inputs[0] = self.assignments.add(tensor, node.inputs[0], self.traced.trace.nodes.len());
                Ok(self.push(node, tensor))
            }
            _ if node.op.is_input() || matches!(node.op, Op::Print(_)) => Ok(self.push(node, tensor)),
            _ => Ok(self.share(node, tensor)),
        }
    }

    /// Adds a node, unless an equal one is there.
    fn share(&mut self, node: TraceNode, source: &Tensor) -> NodeId {
        let next_id = self.traced.trace.nodes.len();
        let first = *self.shared.entry(FxBuildHasher.hash_one(&node)).or_insert(next_id);
        if first < next_id && self.traced.trace.nodes[first] == node {
            first
        } else {
            self.push(node, source)
        }
    }

    /// The node that this one gives back, if it only takes apart a complex number that was just put together, or the
    /// reverse. Complex arithmetic is thereby real arithmetic throughout.
    fn undone_by(&self, node: &TraceNode) -> Option<NodeId> {
        let input = |position: usize| &self.traced.trace.nodes[node.inputs[position]];
        match node.op {
            Op::Part(part) if input(0).op == Op::Complex => Some(input(0).inputs[part as usize]),
            Op::Complex => {
                let are_parts = Part::BOTH.iter().all(|&part| input(part as usize).op == Op::Part(part));
                (are_parts && input(0).inputs == input(1).inputs).then(|| input(0).inputs[0])
            }
            _ => None,
        }
    }

    fn push(&mut self, node: TraceNode, source: &Tensor) -> NodeId {
        let id = self.traced.trace.nodes.len();
        if node.op.is_input() {
            self.traced.trace.inputs.push(id);
        }
        self.traced.trace.nodes.push(node);
        self.traced.sources.push(source.clone());
        id
    }
}

fn staged_extent(scalar: &Tensor, staged: &Staged) -> Result<Extent<usize>> {
    let scalar = known_scalar(scalar, staged).expect("it was staged")?;
    match scalar.as_int() {
        -1 => Ok(Extent::Rest),
        value if value < 0 => bail!("an extent cannot be {value}"),
        value => Ok(Extent::Fixed(value as usize)),
    }
}

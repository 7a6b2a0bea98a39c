//! Cuts a trace into *stages* at the nodes that no plan can hold, and that the session runs itself: loops, prints,
//! host ops, and the checks that a decision still holds.
//!
//! Each stage is a trace of its own. It takes over the values that earlier stages computed, so no work is done twice,
//! apart from views, scalars and broadcasts.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Trace, TraceNode, Traced};
use crate::graph::{HostOp, LoopResult, Op, Round};
use crate::plan::{NodeError, NodeId};

/// A longer chain of nodes that are computed again in each stage would take quadratic time.
const MAX_RECOMPUTED_DEPTH: usize = 32;

/// One thing that a session does. It names values by their nodes in the whole trace.
pub struct Action {
    pub work: Work,
    pub reads: Vec<NodeId>,
    pub writes: Vec<NodeId>,
    /// The values that no later action reads.
    pub frees: Vec<NodeId>,
}

pub enum Work {
    /// `nodes` has the node of the whole trace for each of the stage's own.
    Stage {
        trace: Trace,
        nodes: Vec<NodeId>,
    },
    /// The rest is right only if the value that it reads is this one.
    Check(i128),
    Host(HostOp),
    Print(std::rc::Rc<str>),
    /// It reads the round's inputs, and writes the results.
    Loop {
        round: Box<Round>,
        results: Vec<LoopResult>,
    },
}

impl Op {
    fn is_barrier(&self) -> bool {
        matches!(self, Op::Host(_) | Op::Print(_) | Op::Loop(_) | Op::LoopResult(_))
    }
}

impl Trace {
    /// Whether it must be cut into stages.
    pub fn has_barriers(&self) -> bool {
        self.nodes.iter().any(|node| node.op.is_barrier())
    }
}

/// The last action is the stage that gives the outputs and makes the assignments.
pub fn partition(traced: &Traced, decisions: &[(NodeId, i128)]) -> Result<Vec<Action>, NodeError> {
    let trace = &traced.trace;
    let mut last_roots: Vec<NodeId> = trace.outputs.iter().flatten().chain(&trace.kept).copied().collect();
    last_roots.extend(trace.updates.iter().flat_map(|&(variable, value)| [variable, value]));
    // Their streams move on when the last stage ends.
    last_roots.extend(trace.inputs.iter().filter(|&&input| trace.nodes[input].op == Op::RandomKey));

    let barriers = live_barriers(trace, &last_roots, decisions)?;
    let mut cutter = Cutter::new(traced);
    let mut groups = group_barriers(trace, barriers);
    groups.push(Group { wanted: last_roots, barriers: Vec::new() });
    let cones: Vec<Cone> = groups.iter().map(|group| cutter.cone(&group.wanted)).collect();

    let mut actions = Vec::new();
    for (Group { wanted, barriers }, cone) in groups.into_iter().zip(cones) {
        if barriers.is_empty() {
            actions.push(cone.last_stage(trace));
        } else if !wanted.is_empty() {
            let mut outputs = wanted;
            outputs.extend(cone.computed().filter(|node| cutter.is_taken_over[*node]));
            outputs.sort_unstable();
            outputs.dedup();
            actions.push(cone.stage(trace, outputs));
        }
        actions.extend(barriers);
    }
    mark_frees(trace, &mut actions);
    Ok(actions)
}

fn action(work: Work, reads: Vec<NodeId>, writes: Vec<NodeId>) -> Action {
    Action { work, reads, writes, frees: Vec::new() }
}

/// The actions for the checks and for the barriers that anything needs, in the order of the trace. A branch is
/// traced after its predicate, so none of it runs before that is checked.
fn live_barriers(
    trace: &Trace,
    roots: &[NodeId],
    decisions: &[(NodeId, i128)],
) -> Result<Vec<Action>, NodeError> {
    let decisions: FxHashMap<NodeId, i128> = decisions.iter().copied().collect();
    let mut is_live = vec![false; trace.nodes.len()];
    roots.iter().chain(decisions.keys()).for_each(|&root| is_live[root] = true);
    let mut results_of: FxHashMap<NodeId, Vec<(NodeId, LoopResult)>> = FxHashMap::default();
    let mut actions = Vec::new();
    for (id, node) in trace.nodes.iter().enumerate().rev() {
        if !is_live[id] {
            continue;
        }
        actions.extend(decisions.get(&id).map(|&value| action(Work::Check(value), vec![id], Vec::new())));
        let mut reads = node.inputs.to_vec();
        match &node.op {
            Op::Host(op) => actions.push(action(Work::Host(*op), reads.clone(), vec![id])),
            Op::Print(message) => actions.push(action(Work::Print(message.clone()), reads.clone(), vec![id])),
            Op::LoopResult(result) => {
                results_of.entry(node.inputs[0]).or_default().push((id, result.clone()))
            }
            Op::Loop(body) => {
                let wanted = results_of.remove(&id).unwrap_or_default();
                let (writes, results): (Vec<NodeId>, Vec<LoopResult>) = wanted.into_iter().rev().unzip();
                let round = Box::new(body.round_for(&results).map_err(|error| (id, error))?);
                reads = round.inputs().map(|position| node.inputs[position]).collect();
                actions.push(action(Work::Loop { round, results }, reads.clone(), writes));
            }
            _ => {}
        }
        reads.into_iter().for_each(|read| is_live[read] = true);
    }
    actions.reverse();
    Ok(actions)
}

/// Barriers that follow one stage, and what they want it to compute.
struct Group {
    wanted: Vec<NodeId>,
    barriers: Vec<Action>,
}

/// A barrier shares the stage of those before it, unless its inputs rest on one of them or must wait for a check.
fn group_barriers(trace: &Trace, barriers: Vec<Action>) -> Vec<Group> {
    // For each node, how many barriers must have run before it can be computed.
    let mut ready_after = vec![0; trace.nodes.len()];
    for (position, barrier) in barriers.iter().enumerate() {
        barrier.writes.iter().for_each(|&written| ready_after[written] = position + 1);
    }
    for (id, node) in trace.nodes.iter().enumerate().filter(|(_, node)| !node.op.is_barrier()) {
        ready_after[id] = node.inputs.iter().map(|&input| ready_after[input]).max().unwrap_or(0);
    }

    let mut groups: Vec<Group> = Vec::new();
    let mut first_of_group = 0;
    let mut has_check = false;
    for (position, barrier) in barriers.into_iter().enumerate() {
        let wanted: Vec<NodeId> =
            barrier.reads.iter().copied().filter(|&read| !is_given(trace, read)).collect();
        let must_wait = wanted.iter().any(|&node| has_check || ready_after[node] > first_of_group);
        if must_wait || groups.is_empty() {
            groups.push(Group { wanted: Vec::new(), barriers: Vec::new() });
            first_of_group = position;
            has_check = false;
        }
        has_check |= matches!(barrier.work, Work::Check(_));
        let group = groups.last_mut().expect("one was pushed");
        group.wanted.extend(wanted);
        group.barriers.push(barrier);
    }
    groups
}

/// Whether a node's value comes from outside every stage.
fn is_given(trace: &Trace, node: NodeId) -> bool {
    trace.nodes[node].op.is_input() || trace.nodes[node].op.is_barrier()
}

struct Cutter<'a> {
    trace: &'a Trace,
    /// For each node, whether each stage that needs it computes it again.
    is_recomputed: Vec<bool>,
    has_stage: Vec<bool>,
    /// A stage after its own reads it.
    is_taken_over: Vec<bool>,
}

/// The nodes of one stage in their order, and those among them that are its inputs.
struct Cone {
    nodes: Vec<NodeId>,
    inputs: FxHashSet<NodeId>,
}

impl Cutter<'_> {
    fn new(traced: &Traced) -> Cutter<'_> {
        let unmarked = vec![false; traced.trace.nodes.len()];
        Cutter {
            trace: &traced.trace,
            is_recomputed: recomputed_nodes(traced),
            has_stage: unmarked.clone(),
            is_taken_over: unmarked,
        }
    }

    fn cone(&mut self, wanted: &[NodeId]) -> Cone {
        let mut seen = FxHashSet::default();
        let mut inputs = FxHashSet::default();
        let mut stack = wanted.to_vec();
        while let Some(node) = stack.pop() {
            if !seen.insert(node) {
                continue;
            }
            if is_given(self.trace, node) || self.has_stage[node] {
                self.is_taken_over[node] = true;
                inputs.insert(node);
            } else {
                self.has_stage[node] = !self.is_recomputed[node];
                stack.extend(&self.trace.nodes[node].inputs);
            }
        }
        let mut nodes = Vec::from_iter(seen);
        nodes.sort_unstable();
        Cone { nodes, inputs }
    }
}

/// Views, arithmetic on scalars, and elementwise values that are larger than all that they are computed from.
fn recomputed_nodes(traced: &Traced) -> Vec<bool> {
    let nodes = &traced.trace.nodes;
    let mut depths: Vec<usize> = Vec::with_capacity(nodes.len());
    let mut source_sizes: Vec<Option<usize>> = Vec::with_capacity(nodes.len());
    for (node, source) in nodes.iter().zip(&traced.sources) {
        let size = source.shape.size();
        let source_size =
            node.inputs.iter().try_fold(0, |largest, &input| Some(source_sizes[input]?.max(largest)));
        let is_broadcast = size.zip(source_size).is_some_and(|(size, source_size)| size > source_size);
        let is_arithmetic = node.op.is_elementwise() || matches!(node.op, Op::Assign(_));
        let is_free = node.op.is_view() || (is_arithmetic && (is_broadcast || size == Some(1)));
        let depth = 1 + node.inputs.iter().map(|&input| depths[input]).max().unwrap_or(0);
        let is_recomputed = is_free && depth <= MAX_RECOMPUTED_DEPTH;
        depths.push(if is_recomputed { depth } else { 0 });
        source_sizes.push(if is_recomputed { source_size } else { size });
    }
    depths.into_iter().map(|depth| depth > 0).collect()
}

impl Cone {
    fn computed(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().copied().filter(|node| !self.inputs.contains(node))
    }

    fn renumber(&self, node: NodeId) -> NodeId {
        self.nodes.binary_search(&node).expect("the stage has it")
    }

    /// It has no outputs yet.
    fn trace(&self, whole: &Trace) -> Trace {
        let mut trace = Trace::default();
        for (position, node) in self.nodes.iter().enumerate() {
            let mut own = whole.nodes[*node].clone();
            if self.inputs.contains(node) {
                trace.inputs.push(position);
                if !own.op.is_input() {
                    own = TraceNode { op: Op::Constant, device: None, inputs: SmallVec::new(), ..own };
                }
            }
            own.inputs.iter_mut().for_each(|input| *input = self.renumber(*input));
            trace.nodes.push(own);
        }
        trace
    }

    fn into_action(self, trace: Trace, writes: Vec<NodeId>) -> Action {
        let reads = trace.inputs.iter().map(|&input| self.nodes[input]).collect();
        action(Work::Stage { trace, nodes: self.nodes }, reads, writes)
    }

    fn stage(self, whole: &Trace, outputs: Vec<NodeId>) -> Action {
        let mut trace = self.trace(whole);
        trace.outputs = outputs.iter().map(|&output| Some(self.renumber(output))).collect();
        self.into_action(trace, outputs)
    }

    fn last_stage(self, whole: &Trace) -> Action {
        let mut trace = self.trace(whole);
        trace.outputs = whole.outputs.iter().map(|output| output.map(|node| self.renumber(node))).collect();
        trace.kept = whole.kept.iter().map(|&node| self.renumber(node)).collect();
        trace.updates =
            whole.updates.iter().map(|&(old, new)| (self.renumber(old), self.renumber(new))).collect();
        self.into_action(trace, Vec::new())
    }
}

/// The trace's inputs outlast the checks, since a run that fails one starts again.
fn mark_frees(trace: &Trace, actions: &mut [Action]) {
    let mut is_read_later = vec![false; trace.nodes.len()];
    let mut precedes_check = false;
    for action in actions.iter_mut().rev() {
        precedes_check |= matches!(action.work, Work::Check(_));
        for &read in &action.reads {
            let is_last_read = !std::mem::replace(&mut is_read_later[read], true);
            if is_last_read && !(precedes_check && trace.nodes[read].op.is_input()) {
                action.frees.push(read);
            }
        }
    }
}

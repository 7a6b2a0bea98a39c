//! Computes nodes of a trace that is still growing, for a long series of stages such as a chain of `cond`.
//!
//! Each stage is cut out as a small trace of its own, which starts from values that earlier stages saved. A
//! value is saved once a second stage wants it, so the first loses no fusion and a chain is computed about
//! twice.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::array::Value;
use crate::error::Result;
use crate::graph::Op;
use crate::plan::{NodeId, TraceNode, Traced};

/// Saved values may take this much at first. It doubles when one that was dropped is wanted again.
const FIRST_BUDGET_BYTES: usize = 16 << 20;
/// A larger value may be a broadcast that no run would store.
const MAX_SAVED_ELEMENTS: usize = 1 << 28;
/// A value this small is saved when it is computed a third time, whatever reads it.
const SMALL_ELEMENTS: usize = 1 << 14;

#[derive(Default)]
pub struct Stages {
    /// For each node, how many stages have computed it.
    times_computed: Vec<u32>,
    /// How many members the trace had at the last stage.
    known_members: usize,
    saved: FxHashMap<NodeId, Value>,
    /// The saved nodes, oldest first.
    queue: VecDeque<NodeId>,
    dropped: FxHashSet<NodeId>,
    saved_bytes: usize,
    budget_doublings: u32,
}

impl Stages {
    /// The values of `wanted`. `run` takes a stage, and gives the values of its outputs.
    pub fn compute(
        &mut self,
        whole: &Traced,
        wanted: &[NodeId],
        run: impl FnOnce(Traced) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        self.times_computed.resize(whole.trace.nodes.len(), 0);
        let nodes = self.nodes_needed(whole, wanted);
        let to_save = self.worth_saving(whole, &nodes, wanted);
        let mut values = run(self.cut_out(whole, &nodes, &[wanted, &to_save].concat()))?;
        for &node in &nodes {
            let traced = &whole.trace.nodes[node];
            let is_free =
                traced.inputs.is_empty() || matches!(traced.op, Op::Broadcast(_) | Op::Iota(_) | Op::Loop(_));
            self.times_computed[node] += u32::from(!is_free);
        }
        if nodes.iter().any(|node| self.dropped.contains(node)) {
            self.budget_doublings += 1;
            self.dropped.clear();
        }
        if !to_save.is_empty() {
            self.drop_oldest();
        }
        for (node, value) in to_save.into_iter().zip(values.split_off(wanted.len())) {
            self.saved_bytes += value.buffer.byte_len();
            self.saved.insert(node, value);
            self.queue.push_back(node);
        }
        Ok(values)
    }

    /// The ancestors of `wanted` as far back as saved values, in order.
    fn nodes_needed(&self, whole: &Traced, wanted: &[NodeId]) -> Vec<NodeId> {
        let mut seen = FxHashSet::default();
        let mut stack = wanted.to_vec();
        while let Some(node) = stack.pop() {
            if seen.insert(node) && !self.saved.contains_key(&node) {
                stack.extend(&whole.trace.nodes[node].inputs);
            }
        }
        let mut nodes = Vec::from_iter(seen);
        nodes.sort_unstable();
        nodes
    }

    /// Chiefly the nodes that are computed again for the sake of a new one.
    fn worth_saving(&self, whole: &Traced, nodes: &[NodeId], wanted: &[NodeId]) -> Vec<NodeId> {
        let new_nodes = nodes.iter().filter(|&&node| self.times_computed[node] == 0);
        let read_by_new: FxHashSet<&NodeId> =
            new_nodes.flat_map(|&node| &whole.trace.nodes[node].inputs).chain(wanted).collect();
        let is_worth_saving = |node: &NodeId| {
            let size = whole.sources[*node].shape.size();
            match self.times_computed[*node] {
                0 => false,
                _ if self.saved.contains_key(node) => false,
                _ if read_by_new.contains(node) => size.is_none_or(|size| size <= MAX_SAVED_ELEMENTS),
                1 => false,
                _ => size.is_some_and(|size| size <= SMALL_ELEMENTS),
            }
        };
        nodes.iter().copied().filter(is_worth_saving).collect()
    }

    /// A trace of `nodes` alone, in which the saved ones are constants.
    fn cut_out(&mut self, whole: &Traced, nodes: &[NodeId], outputs: &[NodeId]) -> Traced {
        let renumber = |node: &NodeId| nodes.binary_search(node).ok();
        let mut stage = Traced::default();
        for (position, node) in nodes.iter().enumerate() {
            let mut traced = whole.trace.nodes[*node].clone();
            let mut source = whole.sources[*node].clone();
            if let Some(value) = self.saved.get(node) {
                traced = TraceNode { op: Op::Constant, device: None, inputs: SmallVec::new(), ..traced };
                source = source.graph.constant(value.clone());
            }
            for input in &mut traced.inputs {
                *input = renumber(input).expect("an input is needed too");
            }
            if traced.op.is_input() {
                stage.trace.inputs.push(position);
            }
            stage.trace.nodes.push(traced);
            stage.sources.push(source);
        }
        stage.trace.outputs = outputs.iter().map(renumber).collect();
        // They give an error the name of the user's call.
        let new_members = whole.members[self.known_members..].iter();
        stage.members =
            new_members.map(|(tensor, node)| (tensor.clone(), node.as_ref().and_then(renumber))).collect();
        self.known_members = whole.members.len();
        stage
    }

    /// It runs before a stage's values are saved, so that those stay whatever their size.
    fn drop_oldest(&mut self) {
        let budget = FIRST_BUDGET_BYTES.saturating_mul(2usize.saturating_pow(self.budget_doublings));
        while self.saved_bytes > budget
            && let Some(node) = self.queue.pop_front()
        {
            self.saved_bytes -= self.saved.remove(&node).map_or(0, |value| value.buffer.byte_len());
            self.dropped.insert(node);
        }
    }
}

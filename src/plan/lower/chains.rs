//! Finds, before lowering, the chains that a script's loop builds and that would copy a whole tensor at each
//! link: `t = concat([t, x])` and `t[i] = x`, with slices of `t` read in between.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use crate::array::resolve_axis;
use crate::graph::Op;
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, NodeId};

/// A shorter chain of updates loses little by its copies.
const MIN_UPDATES: usize = 8;
/// A slice is worth a launch of its own if its tensor is this many times larger.
const MIN_SIZE_RATIO: usize = 8;

#[derive(Default)]
pub struct Chains {
    /// For a concat that is only sliced and joined to another: the outermost one, and its own place there.
    pub nested_concats: FxHashMap<NodeId, (NodeId, usize)>,
    /// For each outermost concat that some part has been written to, its buffer so far.
    pub concat_buffers: FxHashMap<NodeId, ConcatBuffer>,
    /// For a concat, its small slices.
    pub concat_slices: FxHashMap<NodeId, Vec<NodeId>>,
    /// For a concat that is only transposed, and keeps its last axis: the order of the axes after that.
    pub concat_orders: FxHashMap<NodeId, Vec<usize>>,
    /// The concats whose one use is as the update of a slice, with their parts once they are lowered.
    pub update_parts: FxHashMap<NodeId, Vec<Expr>>,
    /// Slices that are copied out, since as views they would keep their tensor from being updated in place.
    pub copied_slices: FxHashSet<NodeId>,
    /// For a node, those of the copied slices that must be lowered before it.
    pub early_reads: FxHashMap<NodeId, Vec<NodeId>>,
}

#[derive(Clone, Copy)]
pub struct ConcatBuffer {
    pub buffer: BufferId,
    pub write_mode: WriteMode,
    /// A buffer never changes once it is read, so further parts go to a copy, which donation makes free.
    pub is_read: bool,
}

impl Lowering<'_> {
    /// `uses` counts each node's consumers, and one more for a result.
    pub(super) fn find_chains(&mut self, uses: &[usize], is_result: &[bool]) {
        let mut updates = 0;
        // For each concat, the outermost one that it may be part of and its place there, or `None` if it is
        // joined twice.
        let mut joins: FxHashMap<NodeId, Option<(NodeId, usize)>> = FxHashMap::default();
        for node in (0..uses.len()).rev().filter(|&node| uses[node] > 0) {
            if let Op::UpdateSlice(_) = self.trace.nodes[node].op {
                updates += 1;
                let update = self.trace.nodes[node].inputs[1];
                if uses[update] == 1
                    && self.devices[update] == self.devices[node]
                    && self.concat_axis(update).is_some()
                {
                    self.chains.update_parts.insert(update, Vec::new());
                }
            }
            if let Some(base) = self.base_of_small_slice(node)
                && self.concat_axis(base).is_some()
            {
                self.chains.concat_slices.entry(base).or_default().push(node);
            }
            if let Some((concat, order)) =
                self.transposed_concat(node).filter(|(concat, _)| uses[*concat] == 1)
            {
                self.chains.concat_orders.insert(concat, order);
            }
            let Some(axis) = self.concat_axis(node) else { continue };
            let place = joins.remove(&node).flatten().filter(|&place| self.nest(node, place, uses[node]));
            let (outermost, mut begin) = place.unwrap_or((node, 0));
            for &part in &self.trace.nodes[node].inputs {
                if self.concat_axis(part) == Some(axis) && self.devices[part] == self.devices[node] {
                    joins.entry(part).and_modify(|join| *join = None).or_insert(Some((outermost, begin)));
                }
                begin += self.dims[part][axis];
            }
        }
        if updates >= MIN_UPDATES {
            self.find_early_reads(uses, is_result);
        }
    }

    /// Gives a concat its place in an outer one, unless more than that and small slices read it.
    fn nest(&mut self, concat: NodeId, place: (NodeId, usize), uses: usize) -> bool {
        let slices = self.chains.concat_slices.get(&concat).map_or(&[][..], Vec::as_slice);
        if uses != 1 + slices.len() {
            return false;
        }
        self.chains.copied_slices.extend(slices);
        self.chains.early_reads.entry(concat + 1).or_default().extend(slices);
        self.chains.nested_concats.insert(concat, place);
        true
    }

    /// `None` unless it is a concat that has elements.
    pub(super) fn concat_axis(&self, node: NodeId) -> Option<usize> {
        let Op::Concat(axis) = self.trace.nodes[node].op else { return None };
        resolve_axis(axis, self.dims[node].len()).ok().filter(|_| !self.dims[node].contains(&0))
    }

    fn transposed_concat(&self, node: NodeId) -> Option<(NodeId, Vec<usize>)> {
        let Op::Permute(permutation) = &self.trace.nodes[node].op else { return None };
        let concat = self.trace.nodes[node].inputs[0];
        self.concat_axis(concat)?;
        let order = permutation.order(self.dims[node].len()).ok()?.to_vec();
        (order.last() == Some(&(order.len() - 1))).then_some((concat, order))
    }

    fn base_of_small_slice(&self, node: NodeId) -> Option<NodeId> {
        let Op::Slice(_) = self.trace.nodes[node].op else { return None };
        let base = self.trace.nodes[node].inputs[0];
        let size = |node: NodeId| self.dims[node].iter().product::<usize>();
        (size(node) <= size(base) / MIN_SIZE_RATIO && self.devices[node] == self.devices[base])
            .then_some(base)
    }

    fn find_early_reads(&mut self, uses: &[usize], is_result: &[bool]) {
        let nodes = &self.trace.nodes;
        let live_nodes = || (0..nodes.len()).filter(|&node| uses[node] > 0);
        let is_update = |node: NodeId| matches!(nodes[node].op, Op::UpdateSlice(_));
        let mut chain_len = vec![0; nodes.len()];
        let mut next_update = vec![None; nodes.len()];
        for update in live_nodes().filter(|&node| is_update(node)) {
            let base = nodes[update].inputs[0];
            chain_len[update] = chain_len[base] + 1;
            next_update[base] = Some(update);
        }
        // The last node at which an expression that inlines a node may still be unwritten.
        let mut pending_until = vec![0; nodes.len()];
        for node in live_nodes().rev() {
            if is_result[node] {
                pending_until[node] = pending_until[node].max(node);
            }
            let until = if is_update(node) { node } else { pending_until[node] };
            for &input in self.data_inputs(node) {
                pending_until[input] = pending_until[input].max(until);
            }
            if let Some(base) = self.base_of_small_slice(node)
                && let Some(update) = next_update[base]
                && chain_len[base] >= MIN_UPDATES
                && pending_until[node] > update
            {
                self.chains.copied_slices.insert(node);
                self.chains.early_reads.entry(update).or_default().push(node);
            }
        }
    }
}

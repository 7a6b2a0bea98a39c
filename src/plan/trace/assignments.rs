//! Follows the assignments of a trace, and finds which of them a read under control dependencies sees.
//!
//! What a tensor rests on is a map from each variable to its last assignment among the tensor's ancestors.
//! These maps are persistent binary tries, which share what they have in common, so a long chain costs `n log
//! n`.

use rustc_hash::FxHashMap;

use super::Staged;
use super::needs::active_inputs;
use crate::graph::Tensor;
use crate::plan::NodeId;

#[derive(Default)]
pub struct Assignments {
    variables: FxHashMap<NodeId, Variable>,
    /// By tensor id, each assignment's key and node.
    entries: FxHashMap<u64, (usize, NodeId)>,
    /// By tensor id, what a tensor rests on. Only the ancestors of reads are here.
    rests_on: FxHashMap<u64, Trie>,
    tries: Tries,
}

struct Variable {
    /// Counts from 1.
    key: usize,
    latest: NodeId,
}

impl Assignments {
    /// Notes that `node` assigns to `variable`, and gives the value that it starts from.
    pub fn add(&mut self, assignment: &Tensor, variable: NodeId, node: NodeId) -> NodeId {
        let key = self.variables.len() + 1;
        let variable = self.variables.entry(variable).or_insert(Variable { key, latest: variable });
        self.entries.insert(assignment.id, (variable.key, node));
        std::mem::replace(&mut variable.latest, node)
    }

    /// Whether a variable is assigned more than once.
    pub fn has_repeats(&self) -> bool {
        self.entries.len() > self.variables.len()
    }

    /// Each assigned variable with its last value, in order.
    pub fn updates(&self) -> Vec<(NodeId, NodeId)> {
        let mut updates: Vec<_> =
            self.variables.iter().map(|(&node, variable)| (node, variable.latest)).collect();
        updates.sort_unstable();
        updates
    }

    /// A variable's value after the last assignment to it that `dependencies` rest on. Any other node is its
    /// own.
    pub fn value_after(&mut self, node: NodeId, dependencies: &[Tensor], staged: &Staged) -> NodeId {
        let Some(&Variable { key, .. }) = self.variables.get(&node) else { return node };
        let last_in = |dependency| {
            let trie = self.trie_of(dependency, staged);
            self.tries.get(trie, key)
        };
        dependencies.iter().filter_map(last_in).max().unwrap_or(node)
    }

    fn trie_of(&mut self, root: &Tensor, staged: &Staged) -> Trie {
        let mut stack = vec![(root, false)];
        while let Some((tensor, inputs_done)) = stack.pop() {
            if inputs_done {
                let own = self.entries.get(&tensor.id);
                let mut trie = own.map(|&(key, node)| self.tries.single(key, node));
                for input in active_inputs(tensor, staged) {
                    trie = self.tries.union(trie, self.rests_on[&input.id]);
                }
                self.rests_on.insert(tensor.id, trie);
            } else if !self.rests_on.contains_key(&tensor.id) {
                stack.push((tensor, true));
                stack.extend(active_inputs(tensor, staged).map(|input| (input, false)));
            }
        }
        self.rests_on[&root.id]
    }
}

/// A position in [`Tries::forks`], or `None` for the empty map.
type Trie = Option<u32>;

/// A key's bits, lowest first and without its leading 1, are the path to its fork.
#[derive(Clone, Copy, Default, PartialEq)]
struct Fork {
    value: Option<NodeId>,
    children: [Trie; 2],
}

#[derive(Default)]
struct Tries {
    forks: Vec<Fork>,
    /// Many nodes may join the same two large maps.
    unions: FxHashMap<[u32; 2], u32>,
}

impl Tries {
    fn push(&mut self, fork: Fork) -> u32 {
        self.forks.push(fork);
        self.forks.len() as u32 - 1
    }

    fn single(&mut self, key: usize, value: NodeId) -> u32 {
        let mut fork = Fork::default();
        if key == 1 {
            fork.value = Some(value);
        } else {
            fork.children[key % 2] = Some(self.single(key / 2, value));
        }
        self.push(fork)
    }

    fn get(&self, trie: Trie, key: usize) -> Option<NodeId> {
        let fork = &self.forks[trie? as usize];
        if key == 1 { fork.value } else { self.get(fork.children[key % 2], key / 2) }
    }

    /// Of two values for a key, it takes the later node.
    fn union(&mut self, a: Trie, b: Trie) -> Trie {
        let pair = match (a, b) {
            (Some(a), Some(b)) if a != b => [a, b],
            _ => return a.or(b),
        };
        if let Some(&known) = self.unions.get(&pair) {
            return Some(known);
        }
        let [left, right] = pair.map(|trie| self.forks[trie as usize]);
        let children = [0, 1].map(|side| self.union(left.children[side], right.children[side]));
        let fork = Fork { value: left.value.max(right.value), children };
        let unchanged = pair.into_iter().find(|&trie| self.forks[trie as usize] == fork);
        let union = unchanged.unwrap_or_else(|| self.push(fork));
        self.unions.insert(pair, union);
        Some(union)
    }
}

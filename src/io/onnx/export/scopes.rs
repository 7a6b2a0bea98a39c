//! Gives each node the innermost graph that holds all of its readers. So what only one branch of an `If` needs runs
//! only there, and nothing is written twice.

use rustc_hash::FxHashMap;

use super::builder::{Node, ValueId};

/// Protobuf's readers stop at 100 nested messages, and each graph takes three. The work of a branch that lies deeper
/// is done in the graph around it.
const MAX_BRANCH_DEPTH: usize = 16;

/// The model's own graph, or a subgraph by its node and its position there.
pub type Scope = Option<(usize, usize)>;

struct Nesting {
    /// Each subgraph's parent and depth.
    parents: FxHashMap<(usize, usize), (Scope, usize)>,
    /// `None` for a node that nothing reads.
    homes: Vec<Option<Scope>>,
}

impl Nesting {
    fn depth(&self, scope: Scope) -> usize {
        scope.map_or(0, |subgraph| self.parents[&subgraph].1)
    }

    fn around_both(&self, mut a: Scope, mut b: Scope) -> Scope {
        while a != b {
            let deeper = if self.depth(a) < self.depth(b) { &mut b } else { &mut a };
            *deeper = deeper.and_then(|subgraph| self.parents[&subgraph].0);
        }
        a
    }

    fn read(&mut self, value: ValueId, reader: Scope) {
        let home = self.homes[value.node].map_or(reader, |home| self.around_both(home, reader));
        self.homes[value.node] = Some(home);
    }
}

/// Each node's scope, or `None` if none of `roots` needs it.
pub fn homes(nodes: &[Node], roots: impl Iterator<Item = ValueId>) -> Vec<Option<Scope>> {
    let mut nesting = Nesting { parents: FxHashMap::default(), homes: vec![None; nodes.len()] };
    roots.for_each(|root| nesting.read(root, None));
    for (index, node) in nodes.iter().enumerate().rev() {
        let (Node::Operator(operator, subgraphs), Some(home)) = (node, nesting.homes[index]) else {
            continue;
        };
        let captured = subgraphs.iter().flat_map(|subgraph| &subgraph.captured);
        for &input in operator.inputs.iter().chain(captured) {
            nesting.read(input, home);
        }
        let depth = nesting.depth(home) + 1;
        for (position, subgraph) in subgraphs.iter().enumerate() {
            nesting.parents.insert((index, position), (home, depth));
            let is_too_deep = depth > MAX_BRANCH_DEPTH && subgraph.inputs.is_empty();
            let inside = if is_too_deep { home } else { Some((index, position)) };
            for port in subgraph.inputs.iter().chain(&subgraph.outputs) {
                nesting.read(port.value, inside);
            }
        }
    }
    nesting.homes
}

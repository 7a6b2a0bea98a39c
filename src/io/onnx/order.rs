//! Puts a graph's nodes in an order in which each comes after those that it reads. The format asks for that, but
//! tools that edit models often leave it out.

use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{GraphProto, NodeProto};
use crate::error::{Result, bail};

/// A node's inputs, and the names that its graphs take from outside.
fn names_read(node: &NodeProto) -> Vec<&str> {
    let graphs = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
    node.input.iter().map(String::as_str).chain(graphs.flat_map(captured_names)).collect()
}

fn captured_names(graph: &GraphProto) -> Vec<&str> {
    let mut own: FxHashSet<&str> =
        graph.node.iter().flat_map(|node| &node.output).map(String::as_str).collect();
    own.extend(graph.input.iter().map(|input| input.name()));
    own.extend(graph.initializer.iter().map(|weight| weight.name()));
    let read = graph.node.iter().flat_map(names_read).chain(graph.output.iter().map(|output| output.name()));
    read.filter(|name| !own.contains(name)).collect()
}

pub fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    let mut producers = FxHashMap::default();
    for (position, node) in nodes.iter().enumerate() {
        for output in node.output.iter().filter(|output| !output.is_empty()) {
            if producers.insert(output.as_str(), position).is_some() {
                bail!("two nodes give the value `{output}`");
            }
        }
    }
    let mut order = Vec::new();
    let mut is_entered = vec![false; nodes.len()];
    let mut is_placed = vec![false; nodes.len()];
    // A depth-first search. Each entry is a node, and the names that it has yet to look at.
    let mut path = Vec::new();
    for start in 0..nodes.len() {
        if !std::mem::replace(&mut is_entered[start], true) {
            path.push((start, names_read(&nodes[start])));
        }
        while let Some((position, names)) = path.last_mut() {
            let Some(name) = names.pop() else {
                is_placed[*position] = true;
                order.push(&nodes[*position]);
                path.pop();
                continue;
            };
            let Some(&producer) = producers.get(name).filter(|producer| !is_placed[**producer]) else {
                continue;
            };
            if std::mem::replace(&mut is_entered[producer], true) {
                bail!("its graph has a cycle: `{name}` is computed from itself");
            }
            path.push((producer, names_read(&nodes[producer])));
        }
    }
    Ok(order)
}

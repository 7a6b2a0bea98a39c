//! Decides which nodes a file holds as values, and which as the ops that give them.

use super::translate::stands_for;
use crate::graph::{Op, Tensor};

/// A smaller tensor takes no more room than a few nodes.
const MIN_BYTES_TO_COMPUTE: usize = 1024;
/// A longer history is not looked into.
const MAX_FORMULA_NODES: usize = 48;

/// Whether a node's value is stored in place of its history.
pub fn is_frozen(node: &Tensor) -> bool {
    node.volatility.is_settled() && node.has_value && !is_view_of_weight(node) && !has_smaller_formula(node)
}

fn is_weight(node: &Tensor) -> bool {
    matches!(node.op, Op::Constant | Op::Variable | Op::Unpack(_))
}

/// A weight that is also used transposed, as a tied embedding is, is stored once.
fn is_view_of_weight(node: &Tensor) -> bool {
    fn viewed(node: &Tensor) -> Option<&Tensor> {
        if matches!(node.op, Op::Permute(_)) { node.inputs.first() } else { stands_for(node) }
    }
    std::iter::successors(viewed(node), |node| viewed(node)).take(MAX_FORMULA_NODES).any(is_weight)
}

/// Whether it follows cheaply from at most half as much data, as a mask, a broadcast or a widened weight does.
fn has_smaller_formula(node: &Tensor) -> bool {
    let bytes = |node: &Tensor| node.shape.size().map(|size| size.saturating_mul(node.dtype.width()));
    let Some(own_bytes @ MIN_BYTES_TO_COMPUTE..) = bytes(node) else { return false };
    let mut seen = Vec::new();
    let mut pending = vec![node];
    let mut data_bytes: usize = 0;
    while let Some(node) = pending.pop() {
        if seen.contains(&node.id) {
            continue;
        }
        seen.push(node.id);
        if seen.len() > MAX_FORMULA_NODES {
            return false;
        }
        if is_weight(node) || node.op.is_costly() || matches!(node.op, Op::Factor(..)) {
            data_bytes = data_bytes.saturating_add(bytes(node).unwrap_or(usize::MAX));
        } else {
            pending.extend(node.computed_inputs());
        }
    }
    data_bytes <= own_bytes / 2
}

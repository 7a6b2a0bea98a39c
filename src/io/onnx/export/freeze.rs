//! Decides which nodes a file holds as values, and which as the ops that give them.

use super::translate::stands_for;
use crate::graph::{Op, Tensor};

/// A smaller tensor takes no more room than a few nodes.
const MIN_BYTES_TO_COMPUTE: usize = 1024;
/// A longer history is not looked into.
const MAX_FORMULA_NODES: usize = 48;

/// Whether a node's value is stored in place of its history.
pub fn is_frozen(node: &Tensor) -> bool {
    let may_be_stored = node.volatility.is_settled() && node.has_value;
    may_be_stored && !is_view_of_weight(node) && !adjusts_variables(node) && !has_smaller_formula(node)
}

/// The variable or named constant that a frozen tensor stores. A filter is stored transposed, and a float may be
/// stored in another precision.
pub fn weight_behind(tensor: &Tensor) -> Option<&Tensor> {
    let mut stored = if matches!(tensor.op, Op::Permute(_)) { &tensor.inputs[0] } else { tensor };
    if stored.op == Op::Cast && stored.dtype.is_float() && stored.inputs[0].dtype.is_float() {
        stored = &stored.inputs[0];
    }
    let is_named = stored.op == Op::Variable || (stored.op == Op::Constant && stored.given_name().is_some());
    (is_named && !stored.name().is_empty()).then_some(stored)
}

/// Whether it only reshapes variables or maps their elements, in a few steps. The file then has the variables
/// themselves, under their names, and a runtime folds the steps when it loads the model.
fn adjusts_variables(node: &Tensor) -> bool {
    let is_variable = |node: &Tensor| weight_behind(node).is_some_and(|weight| weight.op == Op::Variable);
    if !node.volatility.reads_variables() || is_variable(node) {
        return false;
    }
    let mut pending = vec![node];
    for _ in 0..MAX_FORMULA_NODES {
        let Some(node) = pending.pop() else { return true };
        if !node.volatility.reads_variables() || is_variable(node) {
            continue;
        }
        match (stands_for(node), &node.op) {
            _ if !node.dtype.is_float() => return false,
            (Some(input), _) => pending.push(input),
            (None, Op::Unary(_) | Op::Binary(_)) => pending.extend(node.inputs.iter()),
            (
                None,
                Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Permute(_) | Op::Broadcast(_),
            ) => pending.push(&node.inputs[0]),
            _ => return false,
        }
    }
    false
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

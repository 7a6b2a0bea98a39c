//! Finds the *needs* of a graph: the values that its structure depends on, and that are not staged yet.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::Staged;
use crate::array::Scalar;
use crate::error::{Result, bail};
use crate::graph::{Extent, Op, State, Tensor};

/// A constant that always has its value, as a fixed draw may not.
fn is_literal_data(tensor: &Tensor) -> bool {
    matches!(tensor.state, State::Constant(_) | State::Number(_))
}

/// A scalar that is at hand: a constant's, or a staged one.
pub fn known_scalar(tensor: &Tensor, staged: &Staged) -> Option<Result<Scalar>> {
    let value = match staged.values.get(&tensor.id) {
        Some(value) => value.clone(),
        None if is_literal_data(tensor) => tensor.stored()?,
        None => return None,
    };
    Some(value.to_host().and_then(|array| match array.len() {
        1 => Ok(array.get(0)),
        _ => bail!("one value is needed here, not a tensor of shape {:?}", array.dims()),
    }))
}

/// The position of the input that a `cond` takes, once its predicate is known.
pub fn taken_branch(cond: &Tensor, staged: &Staged) -> Option<Result<usize>> {
    let predicate = known_scalar(&cond.inputs[0], staged)?;
    Some(predicate.map(|predicate| if predicate.as_int() != 0 { 1 } else { 2 }))
}

/// Whether a node is a `cond` of which only one branch is traced.
pub fn is_decision(tensor: &Tensor, staged: &Staged) -> bool {
    tensor.op == Op::Cond && (staged.is_observed || !tensor.is_speculative())
}

/// The inputs that a run computes. Of a `cond`, that is the predicate and the branch taken, once it is known.
pub fn active_inputs<'a>(
    tensor: &'a Tensor,
    staged: &Staged,
) -> impl DoubleEndedIterator<Item = &'a Tensor> + use<'a> {
    let (leading, branch) = match tensor.op {
        _ if staged.is_kept(tensor) => (&[][..], None),
        _ if staged.unfuses(tensor) => (&[][..], Some(tensor.inputs.len() - 1)),
        _ if is_decision(tensor, staged) => {
            (&tensor.inputs[..1], taken_branch(tensor, staged).and_then(Result::ok))
        }
        _ => (tensor.computed_inputs(), None),
    };
    leading.iter().chain(branch.map(|position| &tensor.inputs[position]))
}

/// The positions of the inputs whose values must be known before this tensor can be traced.
pub fn deciding_inputs(tensor: &Tensor, staged: &Staged) -> SmallVec<[usize; 2]> {
    let mut positions = SmallVec::new();
    if is_decision(tensor, staged) {
        positions.push(0);
    }
    tensor.op.extents().iter().filter_map(Extent::value).for_each(|&position| positions.push(position));
    positions.retain(|position| !staged.is_kept(tensor) && !is_literal_data(&tensor.inputs[*position]));
    positions
}

pub fn prerequisites<'a>(tensor: &'a Tensor, staged: &Staged) -> impl Iterator<Item = &'a Tensor> + use<'a> {
    deciding_inputs(tensor, staged).into_iter().map(|position| &tensor.inputs[position])
}

pub fn missing_prerequisites<'a>(tensor: &'a Tensor, staged: &Staged) -> impl Iterator<Item = &'a Tensor> {
    prerequisites(tensor, staged).filter(|needed| !staged.values.contains_key(&needed.id))
}

/// The missing prerequisites that can be computed now.
pub fn first_needs(order: &[&Tensor], staged: &Staged) -> Vec<Tensor> {
    // The tensors that rest on a missing prerequisite.
    let mut blocked = FxHashSet::default();
    let mut needs = Vec::new();
    for &tensor in order {
        let mut is_blocked =
            !blocked.is_empty() && tensor.inputs.iter().any(|input| blocked.contains(&input.id));
        for needed in missing_prerequisites(tensor, staged) {
            if !blocked.contains(&needed.id) {
                needs.push(needed.clone());
            }
            is_blocked = true;
        }
        if is_blocked {
            blocked.insert(tensor.id);
        }
    }
    needs
}

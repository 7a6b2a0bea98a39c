//! Finds the *needs* of a graph: the values that its structure depends on, and that are not staged yet.

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::Staged;
use crate::array::Scalar;
use crate::error::{Result, bail};
use crate::graph::{Extent, Op, Tensor};

/// A scalar that is at hand: a constant's, or a staged one.
pub fn known_scalar(tensor: &Tensor, staged: &Staged) -> Option<Result<Scalar>> {
    let value = match staged.get(&tensor.id) {
        Some(value) => value.clone(),
        None if tensor.op == Op::Constant => tensor.stored()?,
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

/// The inputs that a run computes. Of a `cond`, that is the predicate and the branch taken, once it is known.
pub fn active_inputs<'a>(
    tensor: &'a Tensor,
    staged: &Staged,
) -> impl DoubleEndedIterator<Item = &'a Tensor> + use<'a> {
    let (leading, branch) = match tensor.op {
        Op::Cond => (&tensor.inputs[..1], taken_branch(tensor, staged).and_then(Result::ok)),
        Op::Surrogate => (&tensor.inputs[..1], None),
        _ => (&tensor.inputs[..], None),
    };
    leading.iter().chain(branch.map(|position| &tensor.inputs[position]))
}

/// The tensors whose values must be known before this one can be traced.
pub fn prerequisites(tensor: &Tensor) -> SmallVec<[&Tensor; 2]> {
    let input = |position: &usize| &tensor.inputs[*position];
    let mut needed: SmallVec<[&Tensor; 2]> = match &tensor.op {
        Op::Cond => smallvec![&tensor.inputs[0]],
        Op::Host(_) => smallvec![tensor],
        op => op.extents().iter().filter_map(Extent::value).map(input).collect(),
    };
    needed.retain(|needed| needed.op != Op::Constant);
    needed.extend(tensor.op.host_scalars().iter().map(input).filter(|scalar| !scalar.op.is_input()));
    needed
}

/// The missing prerequisites that can be computed now.
pub fn first_needs(order: &[&Tensor], staged: &Staged) -> Vec<Tensor> {
    // The tensors that rest on a missing prerequisite.
    let mut blocked = FxHashSet::default();
    let mut needs = Vec::new();
    for &tensor in order {
        let mut is_blocked =
            !blocked.is_empty() && tensor.inputs.iter().any(|input| blocked.contains(&input.id));
        for needed in prerequisites(tensor).into_iter().filter(|needed| !staged.contains_key(&needed.id)) {
            let is_ready = if needed.id == tensor.id { !is_blocked } else { !blocked.contains(&needed.id) };
            if is_ready {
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

/// What must be computed to meet a need.
pub fn sources(need: &Tensor) -> &[Tensor] {
    if matches!(need.op, Op::Host(_)) { &need.inputs } else { std::slice::from_ref(need) }
}

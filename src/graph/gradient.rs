//! Reverse-mode differentiation. One backward pass over a graph builds its gradients as more nodes, which
//! can be differentiated in their turn.
//!
//! A node's cotangent is the gradient of the result with respect to that node. `vjp.rs` has the rules that
//! take it to the node's inputs.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::branches::Branch;
use super::cotangents::{Cotangent, Cotangents};
use super::split_vjp::Chunk;
use super::vjp::differentiable_inputs;
use super::{Op, Softmax, Tensor, attention, post_order};
use crate::error::{Result, bail};

/// The gradient of the sum of `y` for each of `xs`, or `None` where `y` does not depend on it.
pub fn gradients(y: &Tensor, xs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    check_differentiable(y, xs)?;
    pull_back(y, y.full_like(1)?, xs)
}

pub fn check_differentiable(y: &Tensor, xs: &[Tensor]) -> Result<()> {
    for tensor in std::iter::once(y).chain(xs) {
        if !tensor.dtype.is_inexact() || !tensor.has_value {
            let holds = if tensor.has_value { tensor.dtype.name() } else { "no" };
            bail!("only floats have gradients, and `{}` holds {holds} values", tensor.name());
        }
    }
    if y.dtype.is_complex() {
        bail!(
            "a gradient is taken of real values, and `{}` is complex; take `real`, `imag` or `abs`",
            y.name()
        );
    }
    Ok(())
}

/// The cotangents of `xs`, given that of `y`.
pub(super) fn pull_back(y: &Tensor, seed: Tensor, xs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    pull_back_all(std::slice::from_ref(y), vec![seed], xs, &[])
}

/// The cotangents of `xs`, given one for each of `ys`. Nothing flows on from `stops` to their inputs.
pub fn pull_back_all(
    ys: &[Tensor],
    seeds: Vec<Tensor>,
    xs: &[Tensor],
    stops: &[Tensor],
) -> Result<Vec<Option<Tensor>>> {
    let mut cotangents = Cotangents::default();
    for (y, seed) in ys.iter().zip(seeds) {
        cotangents.accumulate(y, Cotangent::always(seed))?;
    }
    propagate(&mut cotangents, ys, xs, stops)?;
    xs.iter().map(|x| cotangents.whole(x)).collect()
}

/// The backward pass, from the cotangents that `ys` have to those of `xs`.
pub(super) fn propagate<'a>(
    cotangents: &mut Cotangents,
    ys: &'a [Tensor],
    xs: &[Tensor],
    stops: &[Tensor],
) -> Result<()> {
    let stopped: FxHashSet<u64> = stops.iter().map(|stop| stop.id).collect();
    let differentiable_inputs =
        |tensor: &'a Tensor| if stopped.contains(&tensor.id) { &[] } else { differentiable_inputs(tensor) };
    // The walk leaves out the history from before `xs`, which a loop would go through in each round.
    let oldest = xs.iter().map(|x| x.id).min().unwrap_or(u64::MAX);
    let only_varying = xs.iter().all(|x| !x.is_const);
    let order = post_order(ys, |tensor| {
        let is_independent = tensor.id <= oldest || (only_varying && tensor.is_const);
        if is_independent { &[] } else { differentiable_inputs(tensor) }
    });
    let mut requires_grad: FxHashSet<u64> = xs.iter().map(|x| x.id).collect();
    requires_grad.reserve(order.len());
    for tensor in &order {
        if differentiable_inputs(tensor).iter().any(|input| requires_grad.contains(&input.id)) {
            requires_grad.insert(tensor.id);
        }
    }

    cotangents.reserve(requires_grad.len());
    // For each tensor, the chunks of it whose cotangents wait for the other chunks'.
    let mut chunks_of: FxHashMap<u64, Vec<Chunk>> = FxHashMap::default();
    // The same for each loop's results.
    let mut results_of: FxHashMap<u64, Vec<(&Tensor, Cotangent)>> = FxHashMap::default();
    for &tensor in order.iter().rev() {
        if let Some(chunks) = chunks_of.remove(&tensor.id) {
            cotangents.accumulate_chunks(tensor, &chunks)?;
        }
        let mut needs_grad = SmallVec::<[bool; 4]>::new();
        for input in differentiable_inputs(tensor) {
            let has_gradient = input.dtype.is_inexact() || matches!(input.op, Op::Loop(_));
            needs_grad.push(has_gradient && requires_grad.contains(&input.id));
        }
        if !needs_grad.contains(&true) {
            continue;
        }
        if let Some(results) = results_of.remove(&tensor.id) {
            cotangents.backpropagate_loop(tensor, &results, &needs_grad)?;
        }
        let Some(cotangent) = cotangents.get(tensor)? else { continue };
        if let Some(chunk) = Chunk::new(tensor, &cotangent.value)
            && cotangent.branch == Branch::ALWAYS
        {
            chunks_of.entry(tensor.inputs[0].id).or_default().push(chunk);
        } else if let Op::LoopResult(_) = tensor.op {
            results_of.entry(tensor.inputs[0].id).or_default().push((tensor, cotangent));
        } else if matches!(tensor.op, Op::Attention(..))
            && attention::needs_plain_gradient(tensor, xs.iter().chain(stops), |node| {
                requires_grad.contains(&node.id)
            })
        {
            cotangents.accumulate(tensor.inputs.last().expect("it is the plain result"), cotangent)?;
        } else if let Some(softmax) = Softmax::below_log(tensor, xs.iter().chain(stops)) {
            cotangents.backpropagate_log_softmax(tensor, &softmax, cotangent)?;
        } else {
            cotangents.backpropagate(tensor, &cotangent, &needs_grad)?;
        }
    }
    Ok(())
}

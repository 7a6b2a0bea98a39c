//! Reverse-mode differentiation. One backward pass over a graph builds its gradients as more nodes, which
//! can be differentiated in their turn.
//!
//! A node's cotangent is the gradient of the result with respect to that node. `vjp.rs` has the rules that
//! take it to the node's inputs.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::branches::{Branch, Branches};
use super::split_vjp::{self, Chunk};
use super::vjp::{differentiable_inputs, vjp};
use super::{Context, Op, Tensor, attention, post_order};
use crate::error::{Result, bail};

/// A slice's cotangent is padded with zeros, which fuses well but takes a pass over the whole tensor. Past
/// this many small slices and gathers of one tensor, each is added in place.
const MAX_PADDED_PARTS: usize = 8;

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
pub fn pull_back_all<'a>(
    ys: &'a [Tensor],
    seeds: Vec<Tensor>,
    xs: &[Tensor],
    stops: &[Tensor],
) -> Result<Vec<Option<Tensor>>> {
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

    let mut cotangents = Cotangents::default();
    cotangents.sums.reserve(requires_grad.len());
    for (y, seed) in ys.iter().zip(seeds) {
        cotangents.accumulate(y, Cotangent { value: seed, branch: Branch::ALWAYS })?;
    }
    // For each tensor, the chunks of it whose cotangents wait for the other chunks'.
    let mut waiting: FxHashMap<u64, Vec<Chunk>> = FxHashMap::default();
    for &tensor in order.iter().rev() {
        if let Some(chunks) = waiting.remove(&tensor.id) {
            cotangents.accumulate_chunks(tensor, &chunks)?;
        }
        let mut needs_grad = SmallVec::<[bool; 4]>::new();
        for input in differentiable_inputs(tensor) {
            needs_grad.push(input.dtype.is_inexact() && requires_grad.contains(&input.id));
        }
        if !needs_grad.contains(&true) {
            continue;
        }
        let Some(cotangent) = cotangents.get(tensor).cloned() else { continue };
        if let Some(chunk) = Chunk::new(tensor, &cotangent.value)
            && cotangent.branch == Branch::ALWAYS
        {
            waiting.entry(tensor.inputs[0].id).or_default().push(chunk);
        } else if matches!(tensor.op, Op::Attention(..))
            && attention::needs_plain_gradient(tensor, xs.iter().chain(stops), |node| {
                requires_grad.contains(&node.id)
            })
        {
            cotangents.accumulate(tensor.inputs.last().expect("it is the plain result"), cotangent)?;
        } else {
            cotangents.backpropagate(tensor, &cotangent, &needs_grad)?;
        }
    }
    let whole = |x, cotangent| cotangents.materialize(cotangent, Branch::ALWAYS, x);
    xs.iter().map(|x| cotangents.get(x).map(|cotangent| whole(x, cotangent)).transpose()).collect()
}

/// A cotangent that exists only if a branch is taken. Carrying the condition along, rather than zeros, keeps
/// the backward work of an untaken branch from running.
#[derive(Clone)]
struct Cotangent {
    value: Tensor,
    branch: Branch,
}

#[derive(Default)]
struct Cotangents {
    /// Each tensor's cotangent so far, by id.
    sums: FxHashMap<u64, Cotangent>,
    /// How many small slices and gathers of each tensor have added to that.
    parts: FxHashMap<u64, usize>,
    branches: Branches,
}

impl Cotangents {
    fn get(&self, primal: &Tensor) -> Option<&Cotangent> {
        self.sums.get(&primal.id)
    }

    /// The value as it is within an `outer` branch: zeros unless its own is taken.
    fn materialize(&self, cotangent: &Cotangent, outer: Branch, primal: &Tensor) -> Result<Tensor> {
        self.branches.choose(cotangent.branch, outer, &cotangent.value, || primal.full_like(0))
    }

    fn accumulate(&mut self, primal: &Tensor, mut cotangent: Cotangent) -> Result<()> {
        if let Some(earlier) = self.get(primal) {
            let branch = self.branches.around_both(earlier.branch, cotangent.branch);
            let sum = self.materialize(earlier, branch, primal)?;
            cotangent = Cotangent { value: sum.add(self.materialize(&cotangent, branch, primal)?)?, branch };
        }
        self.sums.insert(primal.id, cotangent);
        Ok(())
    }

    /// Passes a node's cotangent on to those of its inputs that need one.
    fn backpropagate(&mut self, node: &Tensor, cotangent: &Cotangent, needs_grad: &[bool]) -> Result<()> {
        colocate_with(node, || {
            if is_small_part(node) {
                let parts = self.parts.entry(node.inputs[0].id).or_default();
                *parts += 1;
                if *parts > MAX_PADDED_PARTS {
                    return self.accumulate_in_place(node, cotangent);
                }
            }
            for (index, value) in vjp(node, &cotangent.value, needs_grad)? {
                let mut branch = cotangent.branch;
                if node.op == Op::Cond {
                    branch = self.branches.enter(branch, &node.inputs[0], index == 1)?;
                }
                self.accumulate(&node.inputs[index], Cotangent { value, branch })?;
            }
            Ok(())
        })
    }

    /// For a slice or gather of a tensor that has a cotangent already.
    fn accumulate_in_place(&mut self, part: &Tensor, cotangent: &Cotangent) -> Result<()> {
        let whole = &part.inputs[0];
        let earlier = &self.sums[&whole.id];
        let branch = self.branches.around_both(earlier.branch, cotangent.branch);
        let before = self.materialize(earlier, branch, whole)?;
        let after = split_vjp::add_to_part(&before, part, &cotangent.value)?;
        let value = self.branches.choose(cotangent.branch, branch, &after, || Ok(before))?;
        self.sums.insert(whole.id, Cotangent { value, branch });
        Ok(())
    }

    fn accumulate_chunks(&mut self, whole: &Tensor, chunks: &[Chunk]) -> Result<()> {
        colocate_with(chunks[0].slice, || {
            if let Some(value) = split_vjp::concat_cotangents(whole, chunks)? {
                return self.accumulate(whole, Cotangent { value, branch: Branch::ALWAYS });
            }
            for chunk in chunks {
                let cotangent = Cotangent { value: chunk.cotangent.clone(), branch: Branch::ALWAYS };
                self.backpropagate(chunk.slice, &cotangent, &[true])?;
            }
            Ok(())
        })
    }
}

/// A slice or gather, unless it is known to take much of its tensor, as each tap of a stencil does.
fn is_small_part(node: &Tensor) -> bool {
    if !matches!(node.op, Op::Slice(_) | Op::Gather { along: false, .. }) {
        return false;
    }
    let sizes = node.shape.size().zip(node.inputs[0].shape.size());
    sizes.is_none_or(|(part, whole)| part <= whole / MAX_PADDED_PARTS)
}

/// Backward work runs where its forward op does, and an error in it points at that op's line.
fn colocate_with<R>(forward: &Tensor, body: impl FnOnce() -> R) -> R {
    let inherit = |context: &mut Context| {
        context.device = forward.device;
        context.origin.clone_from(&forward.origin);
    };
    forward.graph.with_context(inherit, body)
}

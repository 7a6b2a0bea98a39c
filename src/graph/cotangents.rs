//! The cotangents of a backward pass: how each node passes its own on, and how those that reach a tensor are summed.

use rustc_hash::FxHashMap;

use super::branches::{Branch, Branches};
use super::recompute::Twins;
use super::split_vjp::{self, Chunk};
use super::thin_products::ThinProduct;
use super::vjp::vjp;
use super::{Op, Softmax, Tensor, iteration};
use crate::error::Result;

/// A slice's cotangent is padded with zeros, which fuses well but takes a pass over the whole tensor. Past
/// this many small slices and gathers of one tensor, each is added in place.
const MAX_PADDED_PARTS: usize = 8;
/// From this many, a tensor's thin products are joined into one.
const MIN_JOINED_PRODUCTS: usize = 4;

/// A cotangent that exists only if a branch is taken. Carrying the condition along, rather than zeros, keeps
/// the backward work of an untaken branch from running.
#[derive(Clone)]
pub struct Cotangent {
    pub value: Tensor,
    pub branch: Branch,
}

impl Cotangent {
    pub fn always(value: Tensor) -> Cotangent {
        Cotangent { value, branch: Branch::ALWAYS }
    }
}

#[derive(Default)]
pub struct Cotangents {
    /// Each tensor's cotangent so far, by id.
    sums: FxHashMap<u64, Cotangent>,
    /// The terms that are still to be added to that.
    products: FxHashMap<u64, Vec<ThinProduct>>,
    /// How many small slices and gathers of each tensor have added to it.
    parts: FxHashMap<u64, usize>,
    branches: Branches,
    twins: Twins,
}

impl Cotangents {
    pub fn reserve(&mut self, count: usize) {
        self.sums.reserve(count);
    }

    /// Gives a tensor a total to start from, to which each small part is added in place.
    pub fn start_from(&mut self, primal: &Tensor, total: Tensor) {
        self.sums.insert(primal.id, Cotangent::always(total));
        self.parts.insert(primal.id, MAX_PADDED_PARTS);
    }

    /// Leaves these terms out of the tensor's cotangent.
    pub fn take_products(&mut self, primal: &Tensor) -> Vec<ThinProduct> {
        self.products.remove(&primal.id).unwrap_or_default()
    }

    /// Call it once all terms have arrived.
    pub fn get(&mut self, primal: &Tensor) -> Result<Option<Cotangent>> {
        let products = self.take_products(primal);
        if products.len() >= MIN_JOINED_PRODUCTS {
            let sum = colocate_with(&products[0].term, || ThinProduct::sum(&products))?;
            self.add(primal, Cotangent::always(sum))?;
        } else {
            for ThinProduct { term, .. } in products {
                colocate_with(&term.clone(), || self.add(primal, Cotangent::always(term)))?;
            }
        }
        Ok(self.sums.get(&primal.id).cloned())
    }

    /// The same, with zeros for a branch that is not taken.
    pub fn whole(&mut self, primal: &Tensor) -> Result<Option<Tensor>> {
        self.get(primal)?.map(|cotangent| self.materialize(&cotangent, Branch::ALWAYS, primal)).transpose()
    }

    /// The value as it is within an `outer` branch: zeros unless its own is taken.
    fn materialize(&self, cotangent: &Cotangent, outer: Branch, primal: &Tensor) -> Result<Tensor> {
        self.branches.choose(cotangent.branch, outer, &cotangent.value, || primal.full_like(0))
    }

    pub fn accumulate(&mut self, primal: &Tensor, cotangent: Cotangent) -> Result<()> {
        if cotangent.branch == Branch::ALWAYS
            && let Some(product) = ThinProduct::of(&cotangent.value)?
        {
            self.products.entry(primal.id).or_default().push(product);
            return Ok(());
        }
        self.add(primal, cotangent)
    }

    fn add(&mut self, primal: &Tensor, mut cotangent: Cotangent) -> Result<()> {
        if let Some(earlier) = self.sums.get(&primal.id) {
            let branch = self.branches.around_both(earlier.branch, cotangent.branch);
            let sum = self.materialize(earlier, branch, primal)?;
            cotangent = Cotangent { value: sum.add(self.materialize(&cotangent, branch, primal)?)?, branch };
        }
        self.sums.insert(primal.id, cotangent);
        Ok(())
    }

    /// Passes a node's cotangent on to those of its inputs that need one.
    pub fn backpropagate(&mut self, node: &Tensor, cotangent: &Cotangent, needs_grad: &[bool]) -> Result<()> {
        colocate_with(node, || {
            if is_small_part(node) {
                let parts = self.parts.entry(node.inputs[0].id).or_default();
                *parts += 1;
                if *parts > MAX_PADDED_PARTS {
                    return self.accumulate_in_place(node, cotangent);
                }
            }
            let twin = self.twins.of(node, &cotangent.value);
            for (index, value) in vjp(&twin, &cotangent.value, needs_grad)? {
                let mut branch = cotangent.branch;
                if node.op == Op::Cond {
                    branch = self.branches.enter(branch, node, index == 1)?;
                }
                self.pass_on(node, index, Cotangent { value, branch })?;
            }
            Ok(())
        })
    }

    /// The same for a loop, given the cotangents of its results.
    pub fn backpropagate_loop(
        &mut self,
        node: &Tensor,
        results: &[(&Tensor, Cotangent)],
        needs_grad: &[bool],
    ) -> Result<()> {
        colocate_with(node, || {
            let branches = results.iter().map(|(_, cotangent)| cotangent.branch);
            let branch = branches.reduce(|a, b| self.branches.around_both(a, b)).expect("there is a result");
            let mut seeds = Vec::new();
            for (result, cotangent) in results {
                let Op::LoopResult(which) = &result.op else { unreachable!("it is a result") };
                seeds.push((which, self.materialize(cotangent, branch, result)?));
            }
            let twin = self.twins.of(node, &seeds[0].1);
            for (index, value) in iteration::vjp(&twin, &seeds, needs_grad)? {
                self.pass_on(node, index, Cotangent { value, branch })?;
            }
            Ok(())
        })
    }

    /// The same for the logarithm of a softmax, in one step, since a share that has underflowed cannot be divided by.
    pub fn backpropagate_log_softmax(
        &mut self,
        log: &Tensor,
        softmax: &Softmax,
        cotangent: Cotangent,
    ) -> Result<()> {
        colocate_with(log, || {
            let value = softmax.log_vjp(&cotangent.value)?;
            self.accumulate(softmax.partition.shifted, Cotangent { value, ..cotangent })
        })
    }

    fn pass_on(&mut self, node: &Tensor, index: usize, cotangent: Cotangent) -> Result<()> {
        if cotangent.branch == Branch::ALWAYS {
            self.twins.note(node, &node.inputs[index], &cotangent.value);
        }
        self.accumulate(&node.inputs[index], cotangent)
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

    pub fn accumulate_chunks(&mut self, whole: &Tensor, chunks: &[Chunk]) -> Result<()> {
        colocate_with(chunks[0].slice, || {
            if let Some(value) = split_vjp::concat_cotangents(whole, chunks)? {
                return self.accumulate(whole, Cotangent::always(value));
            }
            for chunk in chunks {
                let cotangent = Cotangent::always(chunk.cotangent.clone());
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
    forward.graph.with_context(|context| context.inherit(forward), body)
}

//! Reverse-mode differentiation. One backward pass over a graph builds its gradients as more nodes, which
//! can be differentiated in their turn.
//!
//! A node's cotangent is the gradient of the result with respect to that node. `vjp.rs` has the rules that
//! take it to the node's inputs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::split_vjp::{self, Chunk};
use super::vjp::{differentiable_inputs, vjp};
use super::{Context, Op, Tensor, post_order};
use crate::error::{Result, bail};

/// The gradient of the sum of `y` for each of `xs`, or `None` where `y` does not depend on it.
pub fn gradients(y: &Tensor, xs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    for tensor in std::iter::once(y).chain(xs) {
        if !tensor.dtype.is_float() || !tensor.has_value {
            let holds = if tensor.has_value { tensor.dtype.name() } else { "no" };
            bail!("only floats have gradients, and `{}` holds {holds} values", tensor.name());
        }
    }
    let order = post_order(std::slice::from_ref(y), differentiable_inputs);
    let mut requires_grad: FxHashSet<u64> = xs.iter().map(|x| x.id).collect();
    for tensor in &order {
        if differentiable_inputs(tensor).iter().any(|input| requires_grad.contains(&input.id)) {
            requires_grad.insert(tensor.id);
        }
    }

    let mut cotangents = Cotangents::default();
    cotangents.accumulate(y, Cotangent::unconditional(y.full_like(1)?))?;
    // For each tensor, the chunks of it whose cotangents wait for the other chunks'.
    let mut waiting: FxHashMap<u64, Vec<Chunk>> = FxHashMap::default();
    for &tensor in order.iter().rev() {
        if let Some(chunks) = waiting.remove(&tensor.id) {
            cotangents.accumulate_chunks(tensor, &chunks)?;
        }
        let needs_grad: Vec<bool> = differentiable_inputs(tensor)
            .iter()
            .map(|input| input.dtype.is_float() && requires_grad.contains(&input.id))
            .collect();
        if !needs_grad.contains(&true) {
            continue;
        }
        let Some(cotangent) = cotangents.get(tensor).cloned() else { continue };
        if let Some(chunk) = Chunk::new(tensor, &cotangent.value)
            && cotangent.branches.is_empty()
        {
            waiting.entry(tensor.inputs[0].id).or_default().push(chunk);
        } else {
            cotangents.backpropagate(tensor, &cotangent, &needs_grad)?;
        }
    }
    let gradient = |x| cotangents.get(x).map(|cotangent| cotangent.materialize(0, x)).transpose();
    xs.iter().map(gradient).collect()
}

/// One side of a `cond`.
#[derive(Clone)]
struct Branch {
    predicate: Tensor,
    taken_if: bool,
}

impl PartialEq for Branch {
    fn eq(&self, other: &Branch) -> bool {
        self.predicate.id == other.predicate.id && self.taken_if == other.taken_if
    }
}

/// A cotangent that exists only if certain branches are taken, outermost first. Carrying the conditions
/// along, rather than zeros, keeps the backward work of an untaken branch from running.
#[derive(Clone)]
struct Cotangent {
    value: Tensor,
    branches: Vec<Branch>,
}

impl Cotangent {
    fn unconditional(value: Tensor) -> Cotangent {
        Cotangent { value, branches: Vec::new() }
    }

    /// The value as it is within the first `depth` branches: zeros unless the deeper ones are taken.
    fn materialize(&self, depth: usize, primal: &Tensor) -> Result<Tensor> {
        let mut value = self.value.clone();
        for Branch { predicate, taken_if } in self.branches[depth..].iter().rev() {
            let zeros = primal.full_like(0)?;
            value =
                if *taken_if { predicate.cond(&value, &zeros)? } else { predicate.cond(&zeros, &value)? };
        }
        Ok(value)
    }

    fn add(&self, other: &Cotangent, primal: &Tensor) -> Result<Cotangent> {
        let shared = self.branches.iter().zip(&other.branches).take_while(|(a, b)| a == b).count();
        let value = self.materialize(shared, primal)?.add(other.materialize(shared, primal)?)?;
        Ok(Cotangent { value, branches: self.branches[..shared].to_vec() })
    }
}

/// Each tensor's cotangent so far, by id.
#[derive(Default)]
struct Cotangents(FxHashMap<u64, Cotangent>);

impl Cotangents {
    fn get(&self, primal: &Tensor) -> Option<&Cotangent> {
        self.0.get(&primal.id)
    }

    fn accumulate(&mut self, primal: &Tensor, mut cotangent: Cotangent) -> Result<()> {
        if let Some(earlier) = self.get(primal) {
            cotangent = earlier.add(&cotangent, primal)?;
        }
        self.0.insert(primal.id, cotangent);
        Ok(())
    }

    /// Passes a node's cotangent on to those of its inputs that need one.
    fn backpropagate(&mut self, node: &Tensor, cotangent: &Cotangent, needs_grad: &[bool]) -> Result<()> {
        colocate_with(node, || {
            for (index, value) in vjp(node, &cotangent.value, needs_grad)? {
                let mut branches = cotangent.branches.clone();
                if node.op == Op::Cond {
                    branches.push(Branch { predicate: node.inputs[0].clone(), taken_if: index == 1 });
                }
                self.accumulate(&node.inputs[index], Cotangent { value, branches })?;
            }
            Ok(())
        })
    }

    fn accumulate_chunks(&mut self, whole: &Tensor, chunks: &[Chunk]) -> Result<()> {
        colocate_with(chunks[0].slice, || {
            if let Some(value) = split_vjp::concat_cotangents(whole, chunks)? {
                return self.accumulate(whole, Cotangent::unconditional(value));
            }
            for chunk in chunks {
                self.backpropagate(chunk.slice, &Cotangent::unconditional(chunk.cotangent.clone()), &[true])?;
            }
            Ok(())
        })
    }
}

/// Backward work runs where its forward op does, and an error in it points at that op's line.
fn colocate_with<R>(forward: &Tensor, body: impl FnOnce() -> R) -> R {
    let inherit = |context: &mut Context| {
        context.device = forward.device;
        context.origin.clone_from(&forward.origin);
    };
    forward.graph.with_context(inherit, body)
}

//! Reverse-mode differentiation: one pass that builds gradients as more nodes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::gradient_table::{differentiable_inputs, input_gradients};
use super::{Context, Op, Tensor, post_order, strips};
use crate::error::{Result, bail};

/// A gradient that exists only if certain `cond` branches are taken, outermost first. Carrying the
/// conditions along, rather than zeros, keeps the backward work of an untaken branch from running.
#[derive(Clone)]
struct Contribution {
    gradient: Tensor,
    branches: Vec<(Tensor, bool)>,
}

impl Contribution {
    /// The gradient of `target`, made zero outside all but the first `kept` branches.
    fn settled(&self, kept: usize, target: &Tensor) -> Result<Tensor> {
        self.branches[kept..].iter().rev().try_fold(self.gradient.clone(), |gradient, (predicate, taken)| {
            let zeros = target.filled(0)?;
            if *taken { predicate.cond(&gradient, &zeros) } else { predicate.cond(&zeros, &gradient) }
        })
    }

    fn plus(&self, other: &Contribution, target: &Tensor) -> Result<Contribution> {
        let pairs = self.branches.iter().zip(&other.branches);
        let shared = pairs.take_while(|(a, b)| a.0.id == b.0.id && a.1 == b.1).count();
        let gradient = self.settled(shared, target)?.add(other.settled(shared, target)?)?;
        Ok(Contribution { gradient, branches: self.branches[..shared].to_vec() })
    }
}

/// The gradient of the sum of `y` for each of `xs`, or `None` where `y` does not depend on it.
pub fn gradients(y: &Tensor, xs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    if let Some(tensor) =
        std::iter::once(y).chain(xs).find(|tensor| !tensor.dtype.is_float() || !tensor.has_value)
    {
        let holds = if tensor.has_value { tensor.dtype.name() } else { "no" };
        bail!("only floats have gradients, and `{}` holds {holds} values", tensor.name());
    }
    let order = post_order(std::slice::from_ref(y), differentiable_inputs);
    let wanted: FxHashSet<u64> = xs.iter().map(|x| x.id).collect();
    let mut on_path = wanted.clone();
    for tensor in &order {
        if differentiable_inputs(tensor).iter().any(|input| on_path.contains(&input.id)) {
            on_path.insert(tensor.id);
        }
    }

    let mut found = Found::default();
    found.add(y, Contribution { gradient: y.filled(1)?, branches: Vec::new() })?;
    // For each tensor, the strips of it whose gradients wait for the other strips'.
    let mut waiting: FxHashMap<u64, Vec<(&Tensor, Tensor)>> = FxHashMap::default();
    for &tensor in order.iter().rev() {
        if let Some(strips) = waiting.remove(&tensor.id) {
            found.add_strips(tensor, strips)?;
        }
        let needed: Vec<bool> = differentiable_inputs(tensor)
            .iter()
            .map(|input| input.dtype.is_float() && on_path.contains(&input.id))
            .collect();
        let Some(upstream) = found.0.get(&tensor.id).filter(|_| needed.contains(&true)).cloned() else {
            continue;
        };
        match strips::strip_of(tensor).filter(|_| upstream.branches.is_empty()) {
            Some(_) => waiting.entry(tensor.inputs[0].id).or_default().push((tensor, upstream.gradient)),
            None => found.pass_back(tensor, &upstream, &needed)?,
        }
    }
    xs.iter().map(|x| found.0.get(&x.id).map(|contribution| contribution.settled(0, x)).transpose()).collect()
}

/// Backward work runs where its forward op does, and an error in it points at that op's line.
fn in_place_of<R>(forward: &Tensor, body: impl FnOnce() -> R) -> R {
    let inherit = |context: &mut Context| {
        context.device = forward.device;
        context.origin.clone_from(&forward.origin);
    };
    forward.graph.with_context(inherit, body)
}

/// Each tensor's gradient so far, by id.
#[derive(Default)]
struct Found(FxHashMap<u64, Contribution>);

impl Found {
    fn add(&mut self, target: &Tensor, mut contribution: Contribution) -> Result<()> {
        if let Some(earlier) = self.0.get(&target.id) {
            contribution = earlier.plus(&contribution, target)?;
        }
        self.0.insert(target.id, contribution);
        Ok(())
    }

    fn pass_back(&mut self, tensor: &Tensor, upstream: &Contribution, needed: &[bool]) -> Result<()> {
        in_place_of(tensor, || {
            for (position, gradient) in input_gradients(tensor, &upstream.gradient, needed)? {
                let mut branches = upstream.branches.clone();
                branches.extend((tensor.op == Op::Cond).then(|| (tensor.inputs[0].clone(), position == 1)));
                self.add(&tensor.inputs[position], Contribution { gradient, branches })?;
            }
            Ok(())
        })
    }

    fn add_strips(&mut self, whole: &Tensor, strips: Vec<(&Tensor, Tensor)>) -> Result<()> {
        let certain = |gradient| Contribution { gradient, branches: Vec::new() };
        in_place_of(strips[0].0, || match strips::joined(&strips)? {
            Some(gradient) => self.add(whole, certain(gradient)),
            None => strips
                .iter()
                .try_for_each(|(strip, gradient)| self.pass_back(strip, &certain(gradient.clone()), &[true])),
        })
    }
}

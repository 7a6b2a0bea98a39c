//! Reverse-mode differentiation: one pass that builds gradients as more nodes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::gradient_table::{differentiable_inputs, input_gradients};
use super::{Op, Tensor, post_order, with_context};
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

    let mut found = FxHashMap::default();
    found.insert(y.id, Contribution { gradient: y.filled(1)?, branches: Vec::new() });
    for &tensor in order.iter().rev() {
        let needed: Vec<bool> = differentiable_inputs(tensor)
            .iter()
            .map(|input| input.dtype.is_float() && on_path.contains(&input.id))
            .collect();
        let Some(upstream) = found.get(&tensor.id).filter(|_| needed.contains(&true)).cloned() else {
            continue;
        };
        // Backward work runs where its forward op does, and an error in it points at that op's line.
        let inherit = |context: &mut super::Context| {
            context.device = tensor.device;
            context.origin.clone_from(&tensor.origin);
        };
        with_context(inherit, || -> Result<()> {
            for (position, gradient) in input_gradients(tensor, &upstream.gradient, &needed)? {
                let input = &tensor.inputs[position];
                let mut contribution = Contribution { gradient, branches: upstream.branches.clone() };
                if tensor.op == Op::Cond {
                    contribution.branches.push((tensor.inputs[0].clone(), position == 1));
                }
                if let Some(earlier) = found.get(&input.id) {
                    contribution = earlier.plus(&contribution, input)?;
                }
                found.insert(input.id, contribution);
            }
            Ok(())
        })?;
    }
    xs.iter().map(|x| found.get(&x.id).map(|contribution| contribution.settled(0, x)).transpose()).collect()
}

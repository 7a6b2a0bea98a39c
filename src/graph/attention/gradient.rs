//! The gradient of fused attention, which recomputes the weights from each row's maximum and sum.

use std::rc::Rc;

use super::{AttentionPart, AttentionRule, dependents_of, ids};
use crate::array::DType;
use crate::error::Result;
use crate::graph::gradient::pull_back;
use crate::graph::vjp::differentiable_inputs;
use crate::graph::{Context, Op, Reduction, Tensor, TensorLike};

/// The plain `q @ kᵀ` and the plain weights of an output node.
fn plain_nodes(output: &Tensor) -> [&Tensor; 2] {
    let [.., product, weights, _] = &output.inputs[..] else { unreachable!("an output has them") };
    [product, weights]
}

/// Whether a gradient is wanted for more than `q`, `k` and `v`: for the scores themselves, say, or for a bias. It
/// then goes through the plain nodes. `ends` are what it is taken toward, and what it stops at.
pub fn needs_plain_gradient<'a>(
    output: &Tensor,
    mut ends: impl Iterator<Item = &'a Tensor>,
    requires_grad: impl Fn(&Tensor) -> bool,
) -> bool {
    let [product, weights] = plain_nodes(output);
    let inner = dependents_of(product, std::slice::from_ref(weights));
    let inner_ids = ids(&inner);
    let is_inner = |node: &Tensor| inner_ids.contains(&node.id);
    // The first is the matmul, whose inputs are `q` and `k`.
    let inputs = inner.iter().skip(1).flat_map(|node| differentiable_inputs(node));
    let mut side_inputs = inputs.filter(|input| !is_inner(input));
    side_inputs.any(|input| input.dtype.is_float() && requires_grad(input)) || ends.any(is_inner)
}

/// The cotangents of `q`, `k` and `v`. Each has the plain formula's gradient, for higher orders.
pub fn vjp(rule: &Rc<AttentionRule>, y: &Tensor, g: &Tensor) -> Result<Vec<(usize, Tensor)>> {
    let graph = &y.graph;
    let formula = graph.with_context(Context::clear_dependencies, || rule.formula.with_slope(graph))?;
    let backward_rule = Rc::new(AttentionRule { formula, zeroes_empty_rows: rule.zeroes_empty_rows });

    let mut inputs = y.inputs[..rule.shared_inputs()].to_vec();
    inputs.push(g.clone());
    inputs.extend(row_terms(rule, y, g)?);

    let parts = [AttentionPart::QueryGradient, AttentionPart::KeyGradient, AttentionPart::ValueGradient];
    let mut cotangents = Vec::new();
    for (index, (part, plain)) in parts.into_iter().zip(plain_cotangents(y, g)?).enumerate() {
        let fused =
            graph.build(Op::Attention(backward_rule.clone(), part), y.dtype, inputs.iter().cloned())?;
        cotangents.push((index, fused.with_gradient_of(&plain)?));
    }
    Ok(cotangents)
}

/// Each row's shift, scale and delta. A row that sees no key gets zeros.
fn row_terms(rule: &Rc<AttentionRule>, y: &Tensor, g: &Tensor) -> Result<[Tensor; 3]> {
    let statistic = |part| {
        let inputs = y.inputs[..rule.shared_inputs()].iter().cloned();
        y.graph.build(Op::Attention(rule.clone(), part), DType::F32, inputs)
    };
    let maxima = statistic(AttentionPart::Maxima)?;
    let sums = statistic(AttentionPart::Sums)?;
    let deltas = g.upcast()?.mul(y.upcast()?)?.reduce(Reduction::Sum, Some(&[-1]))?;

    let is_empty = sums.equal(0)?;
    let zero = 0.typed_like(&sums)?;
    Ok([
        is_empty.select(&zero, maxima)?,
        is_empty.select(&zero, sums.reciprocal()?)?,
        is_empty.select(&zero, deltas)?,
    ])
}

fn plain_cotangents(y: &Tensor, g: &Tensor) -> Result<[Tensor; 3]> {
    let [q, k, v] = [&y.inputs[0], &y.inputs[1], &y.inputs[2]];
    let [product, weights] = plain_nodes(y);
    let of_weights = g.matmul(&v.swap_axes(-1, -2)?)?.sum_to(weights)?.cast(weights.dtype)?;
    let of_product = match pull_back(weights, of_weights, std::slice::from_ref(product))?.remove(0) {
        Some(cotangent) => cotangent,
        None => product.full_like(0)?,
    };
    Ok([
        of_product.matmul(k)?.sum_to(q)?.cast(q.dtype)?,
        of_product.swap_axes(-1, -2)?.matmul(q)?.sum_to(k)?.cast(k.dtype)?,
        weights.swap_axes(-1, -2)?.matmul(g)?.sum_to(v)?.cast(v.dtype)?,
    ])
}

//! Jacobians, as one gradient that is batched over the rows of an identity matrix.
//!
//! That is reverse mode, which takes a pass for each element of the result. A pull-back is linear in its cotangent,
//! so its own gradient is forward mode, which takes one for each element of the input.

use rustc_hash::FxHashSet;

use super::gradient::{check_differentiable, pull_back};
use super::vjp::differentiable_inputs;
use super::{Batch, Extent, Mapped, Op, Permutation, Tensor, Window, post_order};
use crate::array::{Array, Scalar};
use crate::error::Result;

/// A larger basis is a formula, so that a Jacobian that cannot fit in memory takes none before it is refused.
const MAX_WINDOWED_BASIS: usize = 1 << 20;

/// For each of `xs`, a tensor of the shape `y.shape + x.shape`, or `None` where `y` does not depend on it.
pub fn jacobians(y: &Tensor, xs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    check_differentiable(y, xs)?;
    let input_size: Option<usize> = xs.iter().map(|x| x.shape.size()).sum();
    let has_fewer_inputs = input_size.zip(y.shape.size()).is_some_and(|(inputs, outputs)| inputs < outputs);
    if has_fewer_inputs && has_forward_mode(y, xs) { forward(y, xs) } else { reverse(y, xs) }
}

/// A user's rule for a gradient need not be linear, nor have a gradient of its own.
fn has_forward_mode(y: &Tensor, xs: &[Tensor]) -> bool {
    let oldest = xs.iter().map(|x| x.id).min().unwrap_or(u64::MAX);
    let nodes = post_order(std::slice::from_ref(y), |node| {
        let inputs = if node.id > oldest { differentiable_inputs(node) } else { &[] };
        let in_body = match &node.op {
            Op::Loop(body) => &body.next[..],
            Op::LoopResult(result) => {
                node.inputs[0].body().value_of(result).map_or(&[][..], std::slice::from_ref)
            }
            _ => &[],
        };
        inputs.iter().chain(in_body)
    });
    let has_own_rule = |node: &&Tensor| matches!(node.op, Op::Custom(..) | Op::CustomGradient);
    !nodes.iter().any(has_own_rule) && !xs.iter().any(|x| x.dtype.is_complex())
}

fn reverse(y: &Tensor, xs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    let rows = for_each_element(y, |cotangent| pull_back(y, cotangent.clone(), xs))?;
    let unflatten = |(rows, x): (Option<Tensor>, &Tensor)| {
        rows.map(|rows| rows.reshape(&[y.extents(), x.extents()].concat())).transpose()
    };
    rows.into_iter().zip(xs).map(unflatten).collect()
}

fn forward(y: &Tensor, xs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
    // Its value does not matter to a linear function's gradient.
    let cotangent = y.full_like(0)?.identity();
    let mut jacobians = Vec::new();
    for (pulled, x) in pull_back(y, cotangent.clone(), xs)?.into_iter().zip(xs) {
        let push = |pulled| {
            for_each_element(x, |tangent| {
                pull_back(&pulled, tangent.clone(), std::slice::from_ref(&cotangent))
            })
        };
        let columns = pulled.map(push).transpose()?.and_then(|mut columns| columns.remove(0));
        let unflatten = |columns: Tensor| {
            let last = columns.permute(Permutation::Order((1..=y.rank()?).chain([0]).collect()))?;
            last.reshape(&[y.extents(), x.extents()].concat())?.cast(x.dtype)
        };
        jacobians.push(columns.map(unflatten).transpose()?);
    }
    Ok(jacobians)
}

/// The results of `linear` for each tensor like `like` that is 1 in one element and 0 in the others, stacked.
fn for_each_element(
    like: &Tensor,
    linear: impl FnOnce(&Tensor) -> Result<Vec<Option<Tensor>>>,
) -> Result<Vec<Option<Tensor>>> {
    let graph = &like.graph;
    let basis = basis(like)?;
    let batch = Batch { extent: basis.extent_along(0, 0), first_id: graph.next_id() };
    let element = like.stand_in();
    let results = linear(&element)?;
    let present: Vec<Tensor> = results.iter().flatten().cloned().collect();
    let mut inputs = products_with_basis(&present, &element)?;
    inputs.push((element, Mapped::batched(basis)));
    let mut batched = batch.apply(&present, &inputs)?.into_iter();
    let mut stack_next = |_| batch.stack(&batched.next().expect("each result was batched"));
    results.into_iter().map(|result| result.map(&mut stack_next).transpose()).collect()
}

/// The products of a matrix with `element` itself, each with what it is for the whole basis: that matrix.
fn products_with_basis(results: &[Tensor], element: &Tensor) -> Result<Vec<(Tensor, Mapped)>> {
    let Some(size) = element.shape.size() else { return Ok(Vec::new()) };
    let mut varying = FxHashSet::from_iter([element.id]);
    // These have the same elements in the same order.
    let mut reshaped = varying.clone();
    let mut products = Vec::new();
    for node in post_order(results, |node| if node.id > element.id { &node.inputs[..] } else { &[] }) {
        if node.inputs.iter().any(|input| varying.contains(&input.id)) {
            varying.insert(node.id);
        }
        match (&node.op, &node.inputs[..]) {
            (Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_), [input, ..])
                if reshaped.contains(&input.id) =>
            {
                reshaped.insert(node.id);
            }
            (Op::Matmul, [left, right]) if node.shape.size().is_some() => {
                let is_element = |vector: &Tensor, axis| {
                    reshaped.contains(&vector.id) && vector.extent(axis).ok() == Some(size)
                };
                let is_shared =
                    |matrix: &Tensor| !varying.contains(&matrix.id) && matrix.shape.rank() == Some(2);
                let rows = if is_element(left, -1) && is_shared(right) {
                    right.clone()
                } else if is_element(right, -2) && is_shared(left) {
                    left.swap_axes(0, 1)?
                } else {
                    continue;
                };
                let stacked = rows.reshape(&[vec![Extent::Fixed(size)], node.extents()].concat())?;
                products.push((node.clone(), Mapped::batched(stacked)));
            }
            _ => {}
        }
    }
    Ok(products)
}

/// An identity matrix, with each row in the shape of `like`.
fn basis(like: &Tensor) -> Result<Tensor> {
    let graph = &like.graph;
    let Some(size @ 1..=MAX_WINDOWED_BASIS) = like.shape.size() else {
        let mut column = vec![Extent::Fixed(1); 1 + like.rank()?];
        column[0] = like.reshape(&[Extent::Rest])?.extent_along(0, 0);
        return graph.iota(&column)?.equal(graph.iota(&like.extents())?)?.cast(like.dtype);
    };
    // Its rows are the windows of one vector with a 1 in the middle. That view is neither stored nor computed.
    let len = 2 * size - 1;
    let is_middle = (0..len).map(|position| Scalar::Bool(position == size - 1));
    let impulse = graph.constant(Array::from_scalars(like.dtype, &[len], is_middle)?);
    let rows = impulse.unfold(Window { axis: 0, size, stride: 1 })?.flip(0)?;
    rows.reshape(&[vec![Extent::Fixed(size)], like.extents()].concat())
}

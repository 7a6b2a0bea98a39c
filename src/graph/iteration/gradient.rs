//! A loop's gradient is a second loop, which goes through the same positions in reverse.
//!
//! Its state is the cotangent of the first loop's state, and a running total for each captured tensor. It slices the
//! *residuals*: the first loop's state and its costly values from each round. It computes the cheap ones again. A
//! weight's thin products are left out of it, and become one product afterwards.

use rustc_hash::{FxHashMap, FxHashSet};

use super::capture::unconditional_nodes;
use super::{Carry, Loop, LoopResult, OpenLoop};
use crate::error::Result;
use crate::graph::cotangents::{Cotangent, Cotangents};
use crate::graph::gradient::propagate;
use crate::graph::substitution::substitute;
use crate::graph::thin_products::ThinProduct;
use crate::graph::vjp::differentiable_inputs;
use crate::graph::{Binary, Op, Tensor, post_order};

/// The cotangents of a loop's inputs, each with its index, given those of some results.
pub fn vjp(
    node: &Tensor,
    seeds: &[(&LoopResult, Tensor)],
    needs_grad: &[bool],
) -> Result<Vec<(usize, Tensor)>> {
    let body = node.body();
    let values: Vec<Tensor> = seeds.iter().filter_map(|(result, _)| body.value_of(result)).cloned().collect();
    let active = active_stand_ins(body, &values, needs_grad);
    let mut backward = node.graph.detached(|| BackwardBody::new(node, seeds, &active))?;

    let mut roots: Vec<Tensor> = backward.carries.iter().map(|carry| carry.next.clone()).collect();
    roots.extend(backward.outputs.iter().cloned());
    backward.slices.extend(residuals(node, &values, &roots));
    let open = OpenLoop {
        count: node.rounds(),
        position: body.position.clone(),
        carries: backward.carries,
        slices: backward.slices,
        outputs: backward.outputs,
        test: None,
        is_reversed: !body.is_reversed,
        first_id: 0,
    };
    let [_, _, captures] = node.loop_inputs();
    let results = open.build_with(|inner| substitute(&inner, body.captured.iter().zip(captures.to_vec())))?;

    let mut cotangents: Vec<(usize, Tensor)> =
        backward.carried_inputs.into_iter().zip(results.last).collect();
    let mut stacks = results.stacked.into_iter();
    cotangents.extend(backward.sliced_inputs.into_iter().zip(stacks.by_ref()));
    for (index, product) in backward.products {
        let factors = [(); 2].map(|()| stacks.next().expect("each factor is stacked"));
        cotangents.push((index, product.sum_from(factors)?));
    }
    cotangents.retain(|(index, _)| needs_grad[*index]);
    Ok(cotangents)
}

/// The stand-ins that lie between an input that needs a gradient and one of `values`, each with its input's index.
fn active_stand_ins<'a>(body: &'a Loop, values: &[Tensor], needs_grad: &[bool]) -> Vec<(usize, &'a Tensor)> {
    let next_of: FxHashMap<u64, &Tensor> =
        body.carried.iter().map(|carry| carry.id).zip(&body.next).collect();
    // The edges of the paths to the values, reversed. A path goes from a round to the one before it by the state.
    let mut consumers: FxHashMap<u64, Vec<u64>> = values.iter().map(|value| (value.id, Vec::new())).collect();
    let mut stack: Vec<&Tensor> = values.iter().collect();
    while let Some(node) = stack.pop() {
        let earlier = next_of.get(&node.id).copied().filter(|_| node.dtype.is_inexact());
        for input in differentiable_inputs(node).iter().chain(earlier) {
            if !consumers.contains_key(&input.id) {
                stack.push(input);
            }
            consumers.entry(input.id).or_default().push(node.id);
        }
    }

    let stand_ins =
        || (1..).zip(body.stand_ins()).filter(|(_, stand_in)| consumers.contains_key(&stand_in.id));
    let mut stack: Vec<u64> =
        stand_ins().filter(|(index, _)| needs_grad[*index]).map(|(_, own)| own.id).collect();
    let mut is_active = FxHashSet::default();
    while let Some(id) = stack.pop() {
        if is_active.insert(id) {
            stack.extend(&consumers[&id]);
        }
    }
    // A last state that is wanted has a cotangent, even if no round reads it.
    let is_wanted = |index: usize| body.next.get(index - 1).is_some_and(|next| is_active.contains(&next.id));
    let all = (1..).zip(body.stand_ins()).filter(|(_, stand_in)| stand_in.dtype.is_inexact());
    all.filter(|&(index, stand_in)| is_active.contains(&stand_in.id) || is_wanted(index)).collect()
}

/// One round of the backward loop, built on the forward loop's body.
#[derive(Default)]
struct BackwardBody {
    carries: Vec<Carry>,
    /// For each of those, the index of the input whose cotangent it ends as.
    carried_inputs: Vec<usize>,
    slices: Vec<(Tensor, Tensor)>,
    /// A row of the cotangent of each of `sliced_inputs`, and then the factors of each of `products`.
    outputs: Vec<Tensor>,
    sliced_inputs: Vec<usize>,
    products: Vec<(usize, ThinProduct)>,
}

impl BackwardBody {
    fn new(
        node: &Tensor,
        seeds: &[(&LoopResult, Tensor)],
        active: &[(usize, &Tensor)],
    ) -> Result<BackwardBody> {
        let body = node.body();
        let is_carried = |index: usize| index <= body.carried.len();
        let is_sliced = |index: usize| !is_carried(index) && index <= body.carried.len() + body.sliced.len();
        let mut backward = BackwardBody::default();
        let mut cotangents = Cotangents::default();
        let mut ys = Vec::new();

        for &(index, stand_in) in active.iter().filter(|(index, _)| !is_sliced(*index)) {
            let total = stand_in.stand_in();
            let mut initial = node.inputs[index].full_like(0)?;
            if is_carried(index) {
                let last = seeds.iter().filter(|(result, _)| **result == LoopResult::Last(index - 1));
                initial = sum(last.map(|(_, seed)| seed.clone()))?.unwrap_or(initial);
            } else {
                cotangents.start_from(stand_in, total.clone());
            }
            backward.carries.push(Carry { stand_in: total.clone(), initial, next: total });
            backward.carried_inputs.push(index);
        }
        for (carry, &index) in backward.carries.iter().zip(&backward.carried_inputs) {
            if let Some(next) = body.next.get(index - 1) {
                cotangents.accumulate(next, Cotangent::always(carry.stand_in.clone()))?;
                ys.push(next.clone());
            }
        }
        for (result, seed) in seeds {
            if let LoopResult::Stacked(value) = result {
                let row = value.0.stand_in();
                cotangents.accumulate(&value.0, Cotangent::always(row.clone()))?;
                ys.push(value.0.clone());
                backward.slices.push((row, seed.clone()));
            }
        }

        let xs: Vec<Tensor> = active.iter().map(|(_, stand_in)| (*stand_in).clone()).collect();
        propagate(&mut cotangents, &ys, &xs, &[])?;

        let mut carries = backward.carries.iter_mut();
        for &(index, stand_in) in active {
            if !is_carried(index) && !is_sliced(index) {
                backward
                    .products
                    .extend(cotangents.take_products(stand_in).into_iter().map(|term| (index, term)));
            }
            let cotangent = cotangents.whole(stand_in)?;
            if !is_sliced(index) {
                let carry = carries.next().expect("it has a carry");
                carry.next = cotangent.map_or_else(|| carry.stand_in.full_like(0), Ok)?;
            } else if let Some(row) = cotangent {
                backward.outputs.push(row);
                backward.sliced_inputs.push(index);
            }
        }
        let factors = backward.products.iter().flat_map(|(_, product)| &product.factors);
        backward.outputs.extend(factors.map(|factor| without_reshapes(factor).clone()));
        Ok(backward)
    }
}

fn sum(mut terms: impl Iterator<Item = Tensor>) -> Result<Option<Tensor>> {
    terms.next().map(|first| terms.try_fold(first, |sum, term| sum.add(term))).transpose()
}

/// A tensor with the same elements in the same order, which is more likely to have a stack already.
fn without_reshapes(mut tensor: &Tensor) -> &Tensor {
    let is_vector = |tensor: &Tensor| {
        tensor.shape.dims().is_some_and(|dims| dims.iter().filter(|&&n| n != 1).count() <= 1)
    };
    while matches!(tensor.op, Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Identity)
        || (matches!(tensor.op, Op::Permute(_)) && is_vector(tensor))
    {
        tensor = &tensor.inputs[0];
    }
    tensor
}

/// The nodes of the forward body that `roots` are to read from stacks, each with its stack. `values` are those of the
/// results that have cotangents.
fn residuals(node: &Tensor, values: &[Tensor], roots: &[Tensor]) -> Vec<(Tensor, Tensor)> {
    let body = node.body();
    let storable = storable_nodes(&[&body.next, values].concat());
    let computed =
        post_order(roots, |node| if storable.contains(&node.id) { &[] } else { node.computed_inputs() });
    let mut stored: FxHashSet<u64> =
        computed.iter().map(|node| node.id).filter(|id| storable.contains(id)).collect();
    // A higher gradient goes through the nodes that no run computes, too.
    stored.extend(body.carried.iter().chain(&body.sliced).map(|stand_in| stand_in.id));
    let reached = post_order(roots, |node| if stored.contains(&node.id) { &[] } else { &node.inputs[..] });
    let residuals = reached.into_iter().filter(|value| stored.contains(&value.id));
    residuals.map(|value| (value.clone(), node.stacked(value))).collect()
}

/// The nodes that are costly or have effects, that each round computes, and whose shape is the same in each.
fn storable_nodes(roots: &[Tensor]) -> FxHashSet<u64> {
    let unconditional = unconditional_nodes(roots, |_| true);
    let mut may_change_shape = FxHashSet::default();
    let mut storable = FxHashSet::default();
    for node in post_order(roots, |node| node.computed_inputs()) {
        let follows_data = match &node.op {
            Op::Loop(_) => node.known_rounds().is_none(),
            op => {
                matches!(op, Op::Host(_) | Op::Cond)
                    || op.extents().iter().any(|extent| extent.value().is_some())
            }
        };
        let is_open = node.shape.size().is_none() || matches!(node.op, Op::Loop(_));
        if is_open && (follows_data || node.inputs.iter().any(|input| may_change_shape.contains(&input.id))) {
            may_change_shape.insert(node.id);
        } else if unconditional.contains(&node.id) && (is_worth_storing(node) || adds_to_any(node, &storable))
        {
            storable.insert(node.id);
        }
    }
    storable
}

/// A product plus a bias or an input takes no more memory than the product, and spares reading those again.
fn adds_to_any(node: &Tensor, stored: &FxHashSet<u64>) -> bool {
    let is_stored_term = |term: &Tensor| stored.contains(&term.id) && term.shape == node.shape;
    node.op == Op::Binary(Binary::Add) && node.inputs.iter().any(is_stored_term)
}

fn is_worth_storing(node: &Tensor) -> bool {
    match node.op {
        Op::Loop(_) => false,
        // Its gradient goes over the operand again anyway.
        Op::Normalise(..) => false,
        // It reads a variable as an assignment left it, or is there to have that run.
        Op::After => node.inputs[0].inputs.is_empty() && node.volatility.assigns(),
        _ => node.op.is_costly() || node.op.has_effects(),
    }
}

//! `NonMaxSuppression`, as a loop in the graph that picks the best box of every image and class in each round.

use super::control_flow::{Round, open_loop};
use super::{Node, Operator, op};
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Reduction, Tensor};
use crate::ops::elementwise::lowest;
use crate::ops::rearrange::nonzero;
use crate::ops::reduce::Reducer;
use crate::ops::shape::transpose;
use crate::ops::slicing::{boolean_mask, stack};

pub const OPERATORS: &[Operator] = &[op("NonMaxSuppression", "center_point_box", suppress)];

/// The least and the greatest corner of each box, as `[images, 1, boxes, 2]`.
fn corners(n: &Node) -> Result<[Tensor; 2]> {
    let boxes = n.input(0)?.expand_dims(1)?;
    let [first, second] = &[boxes.narrow(-1, None, Some(2))?, boxes.narrow(-1, Some(2), None)?];
    Ok(if n.get_or("center_point_box", false)? {
        [first.sub(second.div(2)?)?, first.add(second.div(2)?)?]
    } else {
        [first.minimum(second)?, first.maximum(second)?]
    })
}

fn area([low, high]: &[Tensor; 2]) -> Result<Tensor> {
    Reducer::along(&[-1]).reduce(Reduction::Prod, &high.sub(low)?.maximum(0)?)
}

/// Intersection over union.
fn overlap(a: &[Tensor; 2], b: &[Tensor; 2]) -> Result<Tensor> {
    let shared = area(&[a[0].maximum(&b[0])?, a[1].minimum(&b[1])?])?;
    shared.div(area(a)?.add(area(b)?)?.sub(&shared)?)
}

/// Gives a row of image, class and box for each box that is kept.
fn suppress(n: &Node) -> Result<Tensor> {
    let [boxes, scores] = &[n.input(0)?, n.input(1)?];
    let fits = [boxes.rank()?, scores.rank()?] == [3, 3]
        && boxes.shape.extent(2)?.is_none_or(|corners| corners == 4);
    if !fits || boxes.shape.extent(1)?.zip(scores.shape.extent(2)?).is_some_and(|(a, b)| a != b) {
        bail!("boxes of shape {} do not fit scores of shape {}", boxes.shape, scores.shape);
    }
    let Some(limit) = n.optional_single(2)?.filter(|_| scores.shape.size() != Some(0)) else {
        return n.graph().literal(DType::I64, Scalar::Int(0))?.broadcast_to(&Extent::fixed(&[0, 3]));
    };
    let max_overlap = n.optional_single(3)?.map_or_else(|| boxes.zero_scalar(), Ok)?;
    let candidates =
        n.optional_single(4)?.map_or_else(|| scores.equal(scores), |least| scores.greater(least))?;
    let corners = corners(n)?;
    let of_boxes = Reducer::along(&[-1]).keepdims();
    let open = open_loop(limit.maximum(0)?, &[candidates], &[], |_, state, _| {
        let is_left = &state[0];
        let top = of_boxes.reduce(Reduction::Max, &is_left.select(scores, lowest(scores)?)?)?;
        let best =
            of_boxes.arg_reduce(Reduction::Max, &scores.equal(top)?.and(is_left)?.cast(DType::I32)?)?;
        let of_best = |corner: &Tensor| corner.gather(&best.expand_dims(-1)?, 2, true);
        let is_covered =
            overlap(&[of_best(&corners[0])?, of_best(&corners[1])?], &corners)?.greater(&max_overlap)?;
        let is_gone = is_covered.or(scores.iota_along(-1)?.equal(&best)?)?;
        let picked = of_boxes.any(is_left)?.select(&best, -1)?.squeeze(Some(&[-1]))?;
        let test = Some(Reducer::default().any(is_left)?);
        Ok(Round { next: vec![is_left.and(is_gone.not()?)?], outputs: vec![picked], test })
    })?;
    let picked = transpose(&open.build()?.stacked[0], Some(&[1, 2, 0]))?;
    let is_box = picked.greater_equal(0)?;
    let mut columns = nonzero(&is_box)?;
    columns[2] = boolean_mask(&picked, &is_box)?;
    stack(&columns, 1)
}

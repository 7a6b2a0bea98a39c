//! Vector norms, and scaling to a norm. Each takes a tensor of any magnitude, and gives a result that is
//! right whenever it fits the dtype.

use std::rc::Rc;

use super::elementwise::{is_finite, safe_sqrt};
use super::in_full_precision;
use super::reduce::Reducer;
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{
    Along, Polar, Reduction, SumOfSquares, Tensor, TensorLike, has_wide_range, scale_for, with_norm_gradient,
};

/// What `torch.nn.functional.normalize` divides a zero vector by, which sets the gradient there.
const LENGTH_OF_ZERO: f64 = 1e-12;

/// A row this short stays in registers or the cache, where a second pass is cheaper than two more sums.
const MAX_TWO_PASS_COUNT: usize = 256;

/// The scaled sum of the squares of `x`, which was cast from `source`, and `sqrt(Σx²)`. Both keep the reduced axes, and
/// have no gradient.
fn squares_and_norm(x: &Tensor, source: DType, reducer: &Reducer) -> Result<(SumOfSquares, Tensor)> {
    let axes = reducer.axes.as_deref();
    let is_short = x.known_count(axes)?.is_some_and(|count| count <= MAX_TWO_PASS_COUNT);
    if is_short && has_wide_range(source) {
        let squares = SumOfSquares::in_two_passes(x, axes)?;
        let norm = squares.total.sqrt()?.div(&squares.scale)?;
        return Ok((squares, norm));
    }
    let squares = SumOfSquares::in_one_pass(x, source, axes, 0.0)?;
    let norm = if has_wide_range(source) {
        // `safe_sqrt` uses the total twice, so the planner stores it and joins its sums in one kernel.
        safe_sqrt(&squares.total)?.div(&squares.scale)?
    } else {
        squares.total.sqrt()?
    };
    Ok((squares, norm))
}

fn along(reducer: &Reducer) -> Rc<Along> {
    Rc::new(Along { axes: reducer.axes.clone(), is_centred: false })
}

/// The vector norm of order `ord` along the reduced axes, as `torch.linalg.vector_norm`.
pub fn norm(x: &Tensor, ord: f64, reducer: &Reducer) -> Result<Tensor> {
    if x.dtype.is_complex() {
        return norm(&x.abs()?, ord, reducer);
    }
    let source = x.dtype;
    in_full_precision(x, |x| match ord {
        0.0 => reducer.sum(&x.not_equal(0)?)?.cast(x.dtype),
        1.0 => reducer.sum(&x.abs()?),
        2.0 => reducer.squeeze(euclidean_norm(x, source, reducer)?),
        f64::INFINITY => reducer.reduce(Reduction::Max, &x.abs()?),
        f64::NEG_INFINITY => reducer.reduce(Reduction::Min, &x.abs()?),
        _ if ord.is_nan() => bail!("`ord` must be a number, not nan"),
        _ => reducer.squeeze(with_norm_gradient(&power_norm(x, ord, reducer)?, x, along(reducer), ord)?),
    })
}

fn euclidean_norm(x: &Tensor, source: DType, reducer: &Reducer) -> Result<Tensor> {
    let (squares, norm) = squares_and_norm(x, source, reducer)?;
    let factor = squares.total.not_equal(0)?.select(&squares.total.rsqrt()?, 0)?;
    let direction = x.stop_gradient()?.mul(&squares.scale)?.mul(factor)?;
    let weight = 1.typed_like(x)?;
    Polar { x: x.clone(), along: along(reducer), length: norm, direction, weight }.length()
}

/// The value of `(Σ|x| ** ord) ** (1 / ord)`, with the reduced axes kept.
fn power_norm(x: &Tensor, ord: f64, reducer: &Reducer) -> Result<Tensor> {
    let magnitudes = x.stop_gradient()?.abs()?;
    let norm_of = |magnitudes: &Tensor| reducer.keepdims().sum(&magnitudes.pow(ord)?)?.pow(1.0 / ord);
    // Such a power only narrows the range.
    if ord.abs() <= 1.0 {
        return norm_of(&magnitudes);
    }
    // In units of the magnitude that counts most, the largest term is 1.
    let sign = ord.signum();
    let dominant = reducer.detached_max(&magnitudes.mul(sign)?)?.mul(sign)?;
    let unit = is_finite(&dominant)?.and(dominant.not_equal(0)?)?.select(&dominant, 1)?;
    norm_of(&magnitudes.div(&unit)?)?.mul(unit)
}

/// `x / sqrt(maximum(Σx², epsilon))`. Without an `epsilon`, every vector but zero gets length 1.
pub fn l2_normalize(x: &Tensor, reducer: &Reducer, epsilon: Option<f64>) -> Result<Tensor> {
    let source = x.dtype;
    in_full_precision(x, |x| {
        let (squares, norm) = squares_and_norm(x, source, reducer)?;
        let is_floored = norm.less_equal(epsilon.map_or(0.0, f64::sqrt))?;
        let floor = epsilon.map_or(LENGTH_OF_ZERO, f64::sqrt).typed_like(x)?;
        let scale = is_floored.select(&1.typed_like(x)?, &squares.scale)?;
        let factor = is_floored.select(&floor.reciprocal()?, squares.total.rsqrt()?)?;
        let polar = Polar {
            x: x.clone(),
            along: along(reducer),
            length: is_floored.select(&floor, norm)?,
            direction: x.stop_gradient()?.mul(scale)?.mul(factor)?,
            weight: is_floored.not()?.cast(x.dtype)?,
        };
        polar.direction()
    })
}

/// Scales down to the norm `limit`, where it is above that.
pub fn clip_by_norm(x: &Tensor, limit: &Tensor, reducer: &Reducer) -> Result<Tensor> {
    check_limit(limit)?;
    let length = norm(x, 2.0, &reducer.keepdims())?;
    let is_within = length.less_equal(limit)?;
    let one = 1.typed_like(&length)?;
    x.div(is_within.select(&one, length)?)?.mul(is_within.select(&one, limit)?)
}

fn check_limit(limit: &Tensor) -> Result<()> {
    if let Some(limits) = limit.plain()
        && let Some(limit) = limits.scalars().find(|limit| !(0.0..=f64::INFINITY).contains(&limit.as_f64()))
    {
        bail!("the limit must be 0 or more, not {limit}");
    }
    Ok(())
}

/// The tensors, scaled together so that their joint norm is at most `limit`, and that norm before.
pub fn clip_by_global_norm(tensors: &[Tensor], limit: &Tensor) -> Result<(Vec<Tensor>, Tensor)> {
    check_limit(limit)?;
    let dtype = if tensors.iter().any(|x| x.dtype == DType::F64) { DType::F64 } else { DType::F32 };
    let zero = limit.graph.literal(dtype, Scalar::Int(0))?;
    let sum = |x: &Tensor| Reducer::default().sum(x);

    let mut parts = Vec::new();
    let mut largest_norm = zero.clone();
    for x in tensors {
        let (part, norm) = squares_and_norm(&x.cast(dtype)?, x.dtype, &Reducer::default())?;
        largest_norm = largest_norm.maximum(norm.reshape(&[])?)?;
        parts.push(part);
    }
    let scale = scale_for(&largest_norm.square()?, 0.0)?;
    let mut total = zero.clone();
    let mut surrogate = zero;
    for (x, part) in tensors.iter().zip(parts) {
        let ratio = scale.div(part.scale.reshape(&[])?)?;
        total = total.add(part.total.reshape(&[])?.mul(&ratio)?.mul(&ratio)?)?;
        surrogate = surrogate.add(sum(&x.cast(dtype)?.mul(&scale)?.square()?)?)?;
    }
    let scaled_norm = safe_sqrt(&total.with_gradient_of(&surrogate)?)?;
    let norm = scaled_norm.div(&scale)?;

    // In two factors, since `limit / norm` may underflow.
    let is_within = norm.less_equal(limit)?;
    let one = 1.typed_like(&norm)?;
    let scale = is_within.select(&one, scale)?;
    let factor = is_within.select(&one, limit.div(is_within.select(&one, scaled_norm)?)?)?;
    let clip = |x| in_full_precision(x, |x| x.mul(&scale)?.mul(&factor));
    Ok((tensors.iter().map(clip).collect::<Result<_>>()?, norm))
}

//! Vector norms, and scaling to a norm. Each takes a tensor of any magnitude, and gives a result that is
//! right whenever it fits the dtype.

use std::rc::Rc;

use super::elementwise::{is_finite, safe_sqrt};
use super::in_full_precision;
use super::reduce::Reducer;
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Along, Polar, Reduction, SquareScales, Tensor, TensorLike, with_norm_gradient};

/// What `torch.nn.functional.normalize` divides a zero vector by, which sets the gradient there.
const LENGTH_OF_ZERO: f64 = 1e-12;

/// A row this short stays in registers or the cache, where a second pass is cheaper than two more sums.
const MAX_TWO_PASS_COUNT: usize = 256;

/// Whether a sum of this dtype's squares can leave the range of the float that it is computed in.
pub(super) fn has_wide_range(dtype: DType) -> bool {
    matches!(dtype, DType::BF16 | DType::F32 | DType::F64 | DType::I64 | DType::U64)
}

/// The power of two that brings some values into range, given the plain sum of their squares. Small values
/// need none if they will be lost beside an `epsilon` that is added to their squares.
pub(super) fn scale_for(squares: &Tensor, epsilon: f64) -> Result<Tensor> {
    let SquareScales { small, up, big, down, .. } = SquareScales::of(squares.dtype.compute_type());
    let unless_small = squares.less(big)?.select(&1.typed_like(squares)?, down)?;
    if epsilon.abs() >= small {
        return Ok(unless_small);
    }
    squares.less(small)?.select(&up.typed_like(squares)?, unless_small)
}

/// `total = Σ(x * scale)²`, with the reduced axes kept. Neither has a gradient.
pub(super) struct SumOfSquares {
    pub total: Tensor,
    pub scale: Tensor,
    /// `sqrt(Σx²)`.
    norm: Tensor,
}

impl SumOfSquares {
    /// `x` was cast from `source`.
    fn new(x: &Tensor, source: DType, reducer: &Reducer) -> Result<SumOfSquares> {
        let is_short = reducer.known_count(x)?.is_some_and(|count| count <= MAX_TWO_PASS_COUNT);
        if !(is_short && has_wide_range(source)) {
            return SumOfSquares::in_one_pass(x, source, reducer, 0.0);
        }
        let x = x.stop_gradient()?;
        let sum_of_squares = |x: &Tensor| reducer.keepdims().sum(&x.square()?);
        let scale = scale_for(&sum_of_squares(&x)?, 0.0)?;
        let total = sum_of_squares(&x.mul(&scale)?)?;
        Ok(SumOfSquares { norm: total.sqrt()?.div(&scale)?, total, scale })
    }

    /// By Blue's algorithm, which sums at each scale that may be needed. `epsilon` will be added to the squares.
    pub fn in_one_pass(x: &Tensor, source: DType, reducer: &Reducer, epsilon: f64) -> Result<SumOfSquares> {
        let x = x.stop_gradient()?;
        let sum_of_squares = |x: &Tensor| reducer.keepdims().sum(&x.square()?);
        let mut total = sum_of_squares(&x)?;
        if !has_wide_range(source) {
            return Ok(SumOfSquares { norm: total.sqrt()?, total, scale: 1.typed_like(&x)? });
        }
        let scale = scale_for(&total, epsilon)?;
        let SquareScales { small, up, down, least_scaled_down, .. } =
            SquareScales::of(x.dtype.compute_type());
        if epsilon < small {
            total = scale.greater(1)?.select(&sum_of_squares(&x.mul(up)?)?, total)?;
        }
        // The floor is negligible where this sum is used. It avoids subnormals, which are slow on a CPU.
        let scaled_down = sum_of_squares(&x.abs()?.maximum(least_scaled_down)?.mul(down)?)?;
        total = scale.less(1)?.select(&scaled_down, total)?;
        // `safe_sqrt` uses the total twice, so the planner stores it and joins its sums in one kernel.
        Ok(SumOfSquares { norm: safe_sqrt(&total)?.div(&scale)?, total, scale })
    }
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
    let squares = SumOfSquares::new(x, source, reducer)?;
    let factor = squares.total.not_equal(0)?.select(&squares.total.rsqrt()?, 0)?;
    let direction = x.stop_gradient()?.mul(&squares.scale)?.mul(factor)?;
    let weight = 1.typed_like(x)?;
    Polar { x: x.clone(), along: along(reducer), length: squares.norm, direction, weight }.length()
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
        let squares = SumOfSquares::new(x, source, reducer)?;
        let is_floored = squares.norm.less_equal(epsilon.map_or(0.0, f64::sqrt))?;
        let floor = epsilon.map_or(LENGTH_OF_ZERO, f64::sqrt).typed_like(x)?;
        let scale = is_floored.select(&1.typed_like(x)?, &squares.scale)?;
        let factor = is_floored.select(&floor.reciprocal()?, squares.total.rsqrt()?)?;
        let polar = Polar {
            x: x.clone(),
            along: along(reducer),
            length: is_floored.select(&floor, squares.norm)?,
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
        let part = SumOfSquares::new(&x.cast(dtype)?, x.dtype, &Reducer::default())?;
        largest_norm = largest_norm.maximum(part.norm.reshape(&[])?)?;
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

//! Sums of squares that stay in range, for values of any magnitude and any offset.
//!
//! Throughout, `axes` are the reduced ones, or `None` for all. They are kept, and no result has a gradient.

use super::{Reduction, Tensor, TensorLike};
use crate::array::{ComputeType, DType, Scalar};
use crate::error::Result;

/// How many terms a sum is taken to have, if that is not known until it runs.
const ASSUMED_COUNT: usize = 1 << 32;

/// Blue's scaling: values whose sum of squares is below `small` are multiplied by `up`, and those whose sum
/// is not below `big` by `down`. Both are powers of two, and so add no rounding.
pub struct SquareScales {
    pub small: f64,
    pub up: f64,
    pub big: f64,
    pub down: f64,
    /// The least magnitude whose square is a normal number after scaling down.
    pub least_scaled_down: f64,
}

impl SquareScales {
    /// The thresholds leave room for the squared differences of neighbouring values, and for adding sums.
    pub fn of(compute_type: ComputeType) -> SquareScales {
        let exponents = match compute_type {
            ComputeType::F64 => [-200, 563, 980, -544, 33],
            _ => [-60, 86, 110, -80, 17],
        };
        let [small, up, big, down, least_scaled_down] = exponents.map(|exponent| libm::scalbn(1.0, exponent));
        SquareScales { small, up, big, down, least_scaled_down }
    }
}

/// Whether a sum of this dtype's squares can leave the range of the float that it is computed in.
pub fn has_wide_range(dtype: DType) -> bool {
    matches!(dtype, DType::BF16 | DType::F32 | DType::F64 | DType::I64 | DType::U64)
}

/// The power of two that brings some values into range, given the plain sum of their squares. Small values
/// need none if they will be lost beside an `epsilon` that is added to their squares.
pub fn scale_for(squares: &Tensor, epsilon: f64) -> Result<Tensor> {
    let SquareScales { small, up, big, down, .. } = SquareScales::of(squares.dtype.compute_type());
    let unless_small = squares.less(big)?.select(&1.typed_like(squares)?, down)?;
    if epsilon.abs() >= small {
        return Ok(unless_small);
    }
    squares.less(small)?.select(&up.typed_like(squares)?, unless_small)
}

/// A power of two by which the terms of a sum can be multiplied to keep it finite.
pub fn shrink_for(x: &Tensor, axes: Option<&[isize]>) -> Result<Tensor> {
    let count = x.known_count(axes)?.unwrap_or(ASSUMED_COUNT);
    x.graph.size(x.dtype, Scalar::Float(0.5 / count.next_power_of_two() as f64))
}

/// `total = Σ(x * scale)²`.
pub struct SumOfSquares {
    pub total: Tensor,
    pub scale: Tensor,
}

impl SumOfSquares {
    /// The first pass picks the scale.
    pub fn in_two_passes(x: &Tensor, axes: Option<&[isize]>) -> Result<SumOfSquares> {
        let x = x.stop_gradient()?;
        let sum_of_squares = |x: &Tensor| x.square()?.reduce(Reduction::Sum, axes);
        let scale = scale_for(&sum_of_squares(&x)?, 0.0)?;
        Ok(SumOfSquares { total: sum_of_squares(&x.mul(&scale)?)?, scale })
    }

    /// By Blue's algorithm, which sums at each scale that may be needed. `x` was cast from `source`, and `epsilon` will
    /// be added to the squares.
    pub fn in_one_pass(
        x: &Tensor,
        source: DType,
        axes: Option<&[isize]>,
        epsilon: f64,
    ) -> Result<SumOfSquares> {
        let x = x.stop_gradient()?;
        let sum_of_squares = |x: &Tensor| x.square()?.reduce(Reduction::Sum, axes);
        let mut total = sum_of_squares(&x)?;
        if !has_wide_range(source) {
            return Ok(SumOfSquares { total, scale: 1.typed_like(&x)? });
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
        Ok(SumOfSquares { total, scale })
    }
}

/// `values = (x - mean) * scale`, and the sum of their squares.
pub struct Deviations {
    pub values: Tensor,
    pub squares: Tensor,
    pub scale: Tensor,
    /// Two terms whose sum is `mean * scale`.
    pub mean: [Tensor; 2],
}

impl Deviations {
    /// By the corrected two-pass algorithm, whose second pass also finds the rounding error of the mean. The first pass
    /// also picks the scale. `x` was cast from `source`, and `epsilon` will be added to the mean square.
    pub fn new(x: &Tensor, source: DType, axes: Option<&[isize]>, epsilon: f64) -> Result<Deviations> {
        let x = &x.stop_gradient()?;
        let sum = |terms: &Tensor| terms.reduce(Reduction::Sum, axes);
        let count = x.count(axes)?.cast(x.dtype)?;
        let (scale, centre) = if has_wide_range(source) {
            let scale = scale_for(&sum(&x.square()?)?, epsilon)?;
            let shrink = shrink_for(x, axes)?;
            let centre = sum(&x.mul(&shrink)?)?.mul(&scale)?.div(count.mul(shrink)?)?;
            (scale, centre)
        } else {
            (1.typed_like(x)?, sum(x)?.div(&count)?)
        };
        let rough = x.mul(&scale)?.sub(&centre)?;
        // The planner stores a value that two sums share, and then cannot split a long row. It inlines this
        // copy, and finds the two equal once they are in one kernel.
        let rough_again = x.expand_dims(0)?.squeeze(Some(&[0]))?.mul(&scale)?.sub(&centre)?;
        let total_error = sum(&rough_again)?;
        let error = total_error.div(count)?;
        let squares = sum(&rough.square()?)?.sub(total_error.mul(&error)?)?.maximum(0)?;
        Ok(Deviations { values: rough.sub(&error)?, squares, scale, mean: [centre, error] })
    }
}

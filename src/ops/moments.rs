//! Means, variances and standardisation. Each takes a tensor of any magnitude and any offset, and gives a
//! result that is right whenever it fits the dtype.

use std::rc::Rc;

use super::elementwise::is_finite;
use super::in_full_precision;
use super::norms::{has_wide_range, scale_for};
use super::reduce::Reducer;
use crate::array::{DType, Kind, Scalar};
use crate::error::Result;
use crate::graph::{Along, Binary, Op, Polar, Tensor, TensorLike, with_variance_gradient};

/// How many terms a sum is taken to have, if that is not known until it runs.
const ASSUMED_COUNT: usize = 1 << 32;

impl Reducer {
    pub fn mean(&self, x: &Tensor) -> Result<Tensor> {
        if x.dtype.is_complex() {
            return x.map_parts(|part| self.mean(part));
        }
        // Squares overflow about as soon as their sum, and the planner has a fast path for that sum alone.
        let are_squares = x.op == Op::Binary(Binary::Mul) && x.inputs[0].id == x.inputs[1].id;
        let may_overflow = x.dtype.is_float() && has_wide_range(x.dtype) && !are_squares;
        in_full_precision(x, |x| {
            let count = x.count(self.axes.as_deref())?.cast(x.dtype)?;
            let total = self.sum(x)?;
            let mean = total.div(&count)?;
            if !may_overflow {
                return Ok(mean);
            }
            // The choice is used twice so that the planner stores it, and so joins both sums in one kernel.
            let shrink = self.shrink(x)?;
            let chosen = is_finite(&total)?.select(&total, self.sum(&x.mul(&shrink)?)?)?;
            let divisor = chosen.equal(total)?.select(&count, count.mul(shrink)?)?;
            chosen.div(divisor)?.with_gradient_of(&mean)
        })
    }

    /// How many elements each result covers, if that is known before a run.
    pub(super) fn known_count(&self, x: &Tensor) -> Result<Option<usize>> {
        Ok(if let Op::Size(count) = x.count(self.axes.as_deref())?.op { Some(count as usize) } else { None })
    }

    /// A power of two by which the terms of a sum can be multiplied to keep it finite.
    fn shrink(&self, x: &Tensor) -> Result<Tensor> {
        let count = self.known_count(x)?.unwrap_or(ASSUMED_COUNT);
        x.graph.size(x.dtype, Scalar::Float(0.5 / count.next_power_of_two() as f64))
    }

    pub fn variance(&self, x: &Tensor, ddof: f64) -> Result<Tensor> {
        if x.dtype.is_complex() {
            return self.variance(&x.real()?, ddof)?.add(self.variance(&x.imag()?, ddof)?);
        }
        let variance = self.with_deviations(x, 0.0, |x, Deviations { values, squares, scale, .. }| {
            let freedom = self.freedom(x, ddof)?;
            let unit = scale.reciprocal()?;
            let value = squares.div(&freedom)?.mul(&unit)?.mul(&unit)?;
            with_variance_gradient(&value, x, self.centred(), [&values.mul(unit)?, &freedom.reciprocal()?])
        })?;
        self.squeeze(variance)?.cast(x.float_dtype())
    }

    pub fn std(&self, x: &Tensor, ddof: f64) -> Result<Tensor> {
        if x.dtype.is_complex() {
            return self.std(&x.real()?, ddof)?.hypot(&self.std(&x.imag()?, ddof)?);
        }
        let std = self.with_deviations(x, 0.0, |x, Deviations { values, squares, scale, .. }| {
            let freedom = self.freedom(x, ddof)?;
            let variance = squares.div(&freedom)?;
            let polar = Polar {
                x: x.clone(),
                along: self.centred(),
                length: variance.sqrt()?.div(scale)?,
                direction: values.mul(variance.not_equal(0)?.select(&variance.rsqrt()?, 0)?)?,
                weight: freedom.reciprocal()?,
            };
            polar.length()
        })?;
        self.squeeze(std)?.cast(x.float_dtype())
    }

    /// `(x - mean) / sqrt(variance + epsilon)`, in at least float32.
    pub fn standardise(&self, x: &Tensor, epsilon: f64) -> Result<Tensor> {
        self.with_deviations(x, epsilon, |x, Deviations { values, squares, scale, .. }| {
            let count = x.count(self.axes.as_deref())?.cast(x.dtype)?;
            // In a constant row `epsilon` is all that there is, so it must not be scaled away.
            let scale = squares.not_equal(0)?.select(&scale, 1)?;
            let variance = squares.div(&count)?.add(scale.mul(epsilon)?.mul(&scale)?)?;
            let polar = Polar {
                x: x.clone(),
                along: self.centred(),
                length: variance.sqrt()?.div(scale)?,
                direction: values.mul(variance.rsqrt()?)?,
                weight: count.reciprocal()?,
            };
            polar.direction()
        })
    }

    /// The moments of floats, for a normalisation that will add `epsilon` to the variance.
    pub(super) fn scaled_moments(&self, x: &Tensor, epsilon: f64) -> Result<ScaledMoments> {
        let Deviations { values, squares, scale, mean } =
            Deviations::new(&x.stop_gradient()?, x.dtype, &self.keepdims(), epsilon)?;
        let count = x.count(self.axes.as_deref())?.cast(x.dtype)?;
        let deviations = values.with_gradient_of(&x.mul(&scale)?)?;
        let weight = count.reciprocal()?;
        let drift = self.keepdims().sum(&deviations)?.div(&count)?;
        Ok(ScaledMoments {
            drift: drift.full_like(0)?.with_gradient_of(&drift)?,
            variance: with_variance_gradient(
                &squares.div(count)?,
                &deviations,
                self.centred(),
                [&values, &weight],
            )?,
            deviations,
            mean,
            scale,
        })
    }

    fn centred(&self) -> Rc<Along> {
        Rc::new(Along { axes: self.axes.clone(), is_centred: true })
    }

    fn freedom(&self, x: &Tensor, ddof: f64) -> Result<Tensor> {
        let count = x.count(self.axes.as_deref())?;
        // Whole numbers stay exact, however large the count is.
        let freedom =
            if ddof.fract() == 0.0 { count.sub(ddof as i64) } else { count.cast(x.dtype)?.sub(ddof) };
        freedom?.maximum(0)?.cast(x.dtype)
    }

    /// Gives `body` the tensor as floats, and its deviations. `epsilon` will be added to their mean square.
    fn with_deviations(
        &self,
        x: &Tensor,
        epsilon: f64,
        body: impl FnOnce(&Tensor, Deviations) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let floats = self.without_integer_offset(x)?.upcast()?;
        body(&floats, Deviations::new(&floats.stop_gradient()?, x.dtype, &self.keepdims(), epsilon)?)
    }

    /// Integers less their largest, if float32 could round their differences away.
    fn without_integer_offset(&self, x: &Tensor) -> Result<Tensor> {
        if x.dtype.kind() != Kind::Int || x.dtype.width() < 4 || x.shape.size() == Some(0) {
            return Ok(x.clone());
        }
        // Behind `identity`, a plain value wraps instead of failing to convert.
        let wrap = |x: &Tensor| x.identity().cast(DType::U64);
        wrap(&self.detached_max(x)?)?.sub(wrap(x)?)?.upcast()?.neg()
    }
}

/// The moments of `x * scale`, with the reduced axes kept. The power of two `scale` keeps them in range.
///
/// The mean's gradient is apart from the deviations', so that a formula can pass it through small tensors alone.
pub(super) struct ScaledMoments {
    pub scale: Tensor,
    /// A rounded mean and what it lacks. Neither has a gradient.
    pub mean: [Tensor; 2],
    /// Zeros that have the mean's gradient.
    pub drift: Tensor,
    /// From the mean, which counts as a constant here.
    pub deviations: Tensor,
    pub variance: Tensor,
}

/// `values = (x - mean) * scale`, and the sum of their squares. None has a gradient.
struct Deviations {
    values: Tensor,
    squares: Tensor,
    scale: Tensor,
    /// Two terms whose sum is `mean * scale`.
    mean: [Tensor; 2],
}

impl Deviations {
    /// By the corrected two-pass algorithm, whose second pass also finds the rounding error of the mean. The
    /// first pass also picks the scale. `x` was cast from `source`.
    fn new(x: &Tensor, source: DType, reducer: &Reducer, epsilon: f64) -> Result<Deviations> {
        let count = x.count(reducer.axes.as_deref())?.cast(x.dtype)?;
        let (scale, centre) = if has_wide_range(source) {
            let scale = scale_for(&reducer.sum(&x.square()?)?, epsilon)?;
            let shrink = reducer.shrink(x)?;
            let centre = reducer.sum(&x.mul(&shrink)?)?.mul(&scale)?.div(count.mul(shrink)?)?;
            (scale, centre)
        } else {
            (1.typed_like(x)?, reducer.sum(x)?.div(&count)?)
        };
        let rough = x.mul(&scale)?.sub(&centre)?;
        // The planner stores a value that two sums share, and then cannot split a long row. It inlines this
        // copy, and finds the two equal once they are in one kernel.
        let rough_again = x.expand_dims(0)?.squeeze(Some(&[0]))?.mul(&scale)?.sub(&centre)?;
        let total_error = reducer.sum(&rough_again)?;
        let error = total_error.div(count)?;
        let squares = reducer.sum(&rough.square()?)?.sub(total_error.mul(&error)?)?.maximum(0)?;
        Ok(Deviations { values: rough.sub(&error)?, squares, scale, mean: [centre, error] })
    }
}

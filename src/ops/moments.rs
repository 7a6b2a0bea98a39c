//! Means, variances and standardisation. Each takes a tensor of any magnitude and any offset, and gives a
//! result that is right whenever it fits the dtype.

use std::rc::Rc;

use super::elementwise::is_finite;
use super::in_full_precision;
use super::reduce::Reducer;
use crate::array::{DType, Kind};
use crate::error::Result;
use crate::graph::{
    Along, Binary, Deviations, Op, Polar, Tensor, has_wide_range, shrink_for, with_variance_gradient,
};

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
            let shrink = shrink_for(x, self.axes.as_deref())?;
            let chosen = is_finite(&total)?.select(&total, self.sum(&x.mul(&shrink)?)?)?;
            let divisor = chosen.equal(total)?.select(&count, count.mul(shrink)?)?;
            chosen.div(divisor)?.with_gradient_of(&mean)
        })
    }

    pub fn variance(&self, x: &Tensor, ddof: f64) -> Result<Tensor> {
        if x.dtype.is_complex() {
            return self.variance(&x.real()?, ddof)?.add(self.variance(&x.imag()?, ddof)?);
        }
        let variance = self.with_deviations(x, |x, Deviations { values, squares, scale, .. }| {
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
        let std = self.with_deviations(x, |x, Deviations { values, squares, scale, .. }| {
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
        self.without_integer_offset(x)?.upcast()?.normalise(x.dtype, self.centred(), epsilon)
    }

    /// The moments of floats, for a normalisation that will add `epsilon` to the variance.
    pub(super) fn scaled_moments(&self, x: &Tensor, epsilon: f64) -> Result<ScaledMoments> {
        let Deviations { values, squares, scale, mean } =
            Deviations::new(x, x.dtype, self.axes.as_deref(), epsilon)?;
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

    /// Gives `body` the tensor as floats, and its deviations.
    fn with_deviations(
        &self,
        x: &Tensor,
        body: impl FnOnce(&Tensor, Deviations) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let floats = self.without_integer_offset(x)?.upcast()?;
        body(&floats, Deviations::new(&floats, x.dtype, self.axes.as_deref(), 0.0)?)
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

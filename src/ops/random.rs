//! Random tensors, from a counter-based PRNG. Each element is a function of a key and its index, so all
//! devices draw alike.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_4, SQRT_2, TAU};

use super::elementwise::clip;
use super::elementwise::is_finite;
use super::search::searchsorted;
use crate::array::{Array, DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Binary, Extent, Reduction, Tensor, TensorLike, Unary};

/// How often [`erfinv`] refines its first guess.
const NEWTON_STEPS: usize = 3;

/// A remainder of 64 random bits is even to one part in 2^24 for spans up to this.
const MAX_SPAN_BY_REMAINDER: i64 = 1 << 40;

/// What every distribution needs to know.
pub struct Sampler {
    pub key: Tensor,
    pub shape: Vec<Extent<Tensor>>,
    pub dtype: DType,
}

impl Sampler {
    pub fn bits(&self) -> Result<Tensor> {
        self.key.binary(Binary::Threefry, &self.counters()?)
    }

    fn counters(&self) -> Result<Tensor> {
        self.key.graph.iota(&self.shape)?.cast(DType::U64)
    }

    fn compute_dtype(&self) -> Result<DType> {
        if !self.dtype.is_float() {
            bail!("it draws floats, not {}", self.dtype);
        }
        Ok(self.dtype.compute_type().dtype())
    }

    /// From 0 up to 1, in as many steps as the dtype can tell apart there.
    fn bits_to_unit(&self, bits: &Tensor, dtype: DType) -> Result<Tensor> {
        let digits = significand_digits(dtype);
        let integer = if digits < 32 { DType::I32 } else { DType::I64 };
        let mantissa = bits.and((1i64 << digits) - 1)?.cast(integer)?;
        mantissa.cast(self.compute_dtype()?)?.mul(0.5f64.powi(digits))
    }

    pub fn standard_uniform(&self) -> Result<Tensor> {
        self.bits_to_unit(&self.bits()?, self.dtype)
    }

    /// Always finite. Its upper tail comes from the uniform numbers near 0, which floats tell apart best.
    pub fn standard_gumbel(&self) -> Result<Tensor> {
        let uniform = self.bits()?.or(1)?.cast(self.compute_dtype()?)?.mul(0.5f64.powi(64))?;
        let below_one = uniform.minimum(1.0 - f64::from(f32::EPSILON))?;
        let exponential = below_one.neg()?.unary(Unary::Log1p)?.neg()?;
        exponential.log()?.neg()
    }

    /// From `low` up to, but never, `high`.
    pub fn uniform(&self, low: &Tensor, high: &Tensor) -> Result<Tensor> {
        if self.dtype.kind() == Kind::Int {
            return self.uniform_integers(low, high);
        }
        let wide = self.compute_dtype()?;
        let low = round_up(&low.cast(wide)?, self.dtype)?;
        let mut high = high.cast(wide)?;
        if wide != self.dtype {
            high = high.cast(self.dtype)?.upcast()?.maximum(&low)?;
        }
        // In halves, since the span may overflow.
        let half_low = low.mul(0.5)?;
        let half_span = high.mul(0.5)?.sub(&half_low)?;
        let drawn = self.bits_to_unit(&self.bits()?, wide)?.mul(half_span)?.add(half_low)?.mul(2)?;
        // What was rounded up to `high` makes up for the half step that `low` lacks below it.
        let drawn = drawn.equal(high)?.select(&low, &drawn)?;
        round_down(&drawn, self.dtype)?.cast(self.dtype)
    }

    /// Computes in uint64, where the span of any range fits and sums wrap to the right bits.
    fn uniform_integers(&self, low: &Tensor, high: &Tensor) -> Result<Tensor> {
        let are_plain = low.plain().is_some() && high.plain().is_some();
        let start = wrapped(low)?;
        let mut span = wrapped(high)?.sub(&start)?;
        if !are_plain {
            span = span.guard(&low.less(high)?, "random_uniform: `min` must be below `max`".into())?;
        }
        let bits = self.bits()?;
        let mut offset = bits.binary(Binary::Mod, &span)?;

        let is_small = |bound: &Tensor| match bound.plain() {
            Some(plain) => {
                plain.scalars().all(|end| end.as_f64().abs() <= MAX_SPAN_BY_REMAINDER as f64 / 2.0)
            }
            None => bound.dtype.kind() == Kind::Int && bound.dtype.width() < 8,
        };
        if self.dtype.width() == 8 && !(is_small(low) && is_small(high)) {
            // No element has a counter with its top bit set.
            let other_counters = self.counters()?.add(i64::MAX)?.add(1)?;
            let more_bits = self.key.binary(Binary::Threefry, &other_counters)?;
            let scaled = fraction_of(&span, &bits, &more_bits)?;
            offset = span.less_equal(MAX_SPAN_BY_REMAINDER)?.select(&offset, scaled)?;
            // The span of the whole dtype wraps to 0.
            offset = span.equal(0)?.select(&bits, offset)?;
        }
        offset.add(start)?.cast(self.dtype)
    }

    fn scale_and_shift(&self, standard: &Tensor, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        standard.mul(stddev.cast(standard.dtype)?)?.add(mean.cast(standard.dtype)?)
    }

    /// By Box and Muller's method: the high bits give the radius, and the low ones the angle.
    pub fn normal(&self, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        let bits = self.bits()?;
        // The lowest bit is set, so that the logarithm never meets 0.
        let uniform = bits.or(1)?.cast(self.compute_dtype()?)?.mul(0.5f64.powi(64))?;
        let radius = uniform.log()?.mul(-2)?.sqrt()?;
        let angle = self.bits_to_unit(&bits, DType::F32)?.mul(TAU)?;
        let standard = radius.mul(angle.unary(Unary::Cos)?)?;
        self.scale_and_shift(&standard, mean, stddev)?.cast(self.dtype)
    }

    /// Within two standard deviations, by inverse transform sampling.
    pub fn truncated_normal(&self, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        let uniform = self.bits_to_unit(&self.bits()?, self.compute_dtype()?)?;
        let within_bounds = uniform.mul(2)?.sub(1)?.mul(libm::erf(SQRT_2))?;
        let standard = erfinv(&within_bounds)?.mul(SQRT_2)?;
        let low = (-2).typed_like(&standard)?;
        let high = 2.typed_like(&standard)?;
        let drawn = self.scale_and_shift(&clip(&standard, Some(&low), Some(&high))?, mean, stddev)?;
        if drawn.dtype == self.dtype {
            return Ok(drawn);
        }
        // Rounding to 16 bits must not cross a bound.
        let low = round_up(&self.scale_and_shift(&low, mean, stddev)?, self.dtype)?;
        let high = round_down(&self.scale_and_shift(&high, mean, stddev)?, self.dtype)?;
        let inside = low.less_equal(&high)?.select(&drawn.maximum(low)?.minimum(high)?, &drawn)?;
        inside.with_gradient_of(&drawn)?.cast(self.dtype)
    }

    /// The last two axes are the inputs and the outputs; any before them are a filter's window.
    pub fn glorot_uniform(&self, dims: &[usize]) -> Result<Tensor> {
        let fan_in_plus_out = match dims {
            [] => 2.0,
            [only] => 2.0 * *only as f64,
            [window @ .., inputs, outputs] => {
                let receptive_field: f64 = window.iter().map(|&extent| extent as f64).product();
                receptive_field * (*inputs as f64 + *outputs as f64)
            }
        };
        let limit = (6.0 / fan_in_plus_out.max(1.0)).sqrt();
        let limit = self.key.graph.argument(self.compute_dtype()?, Scalar::Float(limit))?;
        self.uniform(&limit.neg()?, &limit)
    }
}

fn significand_digits(dtype: DType) -> i32 {
    match dtype {
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F64 => 53,
        _ => 24,
    }
}

/// The largest value of `dtype` that is not above `x`, in the dtype of `x`.
fn round_down(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype == dtype {
        return Ok(x.clone());
    }
    let round = |x: &Tensor| x.cast(dtype)?.upcast();
    let nearest = round(x)?;
    let least_gap = 0.5f64.powi(if dtype == DType::F16 { 24 } else { 133 });
    // From 5/8 to 5/4 of the gap to the next value, to which it therefore rounds.
    let step = nearest.abs()?.mul(1.25 * 0.5f64.powi(significand_digits(dtype)))?.maximum(least_gap)?;
    nearest.greater(x)?.select(&round(&nearest.sub(step)?)?, nearest)?.with_gradient_of(x)
}

fn round_up(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype == dtype { Ok(x.clone()) } else { round_down(&x.neg()?, dtype)?.neg() }
}

/// A bound of a range of integers, modulo 2^64.
fn wrapped(bound: &Tensor) -> Result<Tensor> {
    let Some(plain) = bound.plain() else { return bound.cast(DType::I64)?.cast(DType::U64) };
    let ends = plain.scalars().map(|end| Scalar::Int((end.as_int() as u64).into()));
    Ok(bound.graph.constant(Array::from_scalars(DType::U64, plain.dims(), ends)?))
}

/// The whole part of `span` times a fraction, whose first 64 bits are `bits` and whose next 32 come from
/// `more_bits`. It multiplies in halves of 32 bits.
fn fraction_of(span: &Tensor, bits: &Tensor, more_bits: &Tensor) -> Result<Tensor> {
    let upper = |x: &Tensor| x.floor_div(1i64 << 32);
    let lower = |x: &Tensor| x.and((1i64 << 32) - 1);
    let lowest = lower(bits)?.mul(lower(span)?)?;
    let middle = upper(bits)?.mul(lower(span)?)?.add(upper(&lowest)?)?;
    let other_middle = lower(bits)?.mul(upper(span)?)?.add(lower(&middle)?)?;
    let whole = upper(bits)?.mul(upper(span)?)?.add(upper(&middle)?)?.add(upper(&other_middle)?)?;
    let remainder = bits.mul(span)?;
    let carries = remainder.add(lower(more_bits)?.mul(upper(span)?)?)?.less(remainder)?;
    whole.add(carries.cast(DType::U64)?)
}

/// Inverts `erf` by Newton's method, from Pólya's approximation.
fn erfinv(y: &Tensor) -> Result<Tensor> {
    let magnitude = y.square()?.neg()?.unary(Unary::Log1p)?.mul(-FRAC_PI_4)?.sqrt()?;
    let mut x = magnitude.mul(y.unary(Unary::Sign)?)?;
    for _ in 0..NEWTON_STEPS {
        let residual = x.unary(Unary::Erf)?.sub(y)?;
        // The slope of `erf` is 2 / sqrt(pi) * exp(-x^2).
        let correction = residual.mul(x.square()?.exp()?)?.mul(1.0 / FRAC_2_SQRT_PI)?;
        x = x.sub(correction)?;
    }
    Ok(x)
}

/// For each of `uniform`, from 0 up to 1, the position along the last axis of `weights` that it picks.
pub fn pick_by_weight(weights: &Tensor, uniform: &Tensor) -> Result<Tensor> {
    if weights.extent(-1)? == 0 {
        bail!("there is nothing to draw from");
    }
    let running = weights.scan(Reduction::Sum, -1)?;
    let total = running.narrow(-1, Some(-1), None)?;
    let is_proper = is_finite(&total)?.and(total.greater(0)?)?.and(weights.greater_equal(0)?)?;
    let message = "the probabilities must be finite and not negative, and some must be above 0";
    // Exactly 1 from the last positive weight on, so that no draw passes that.
    let shares = running.div(total)?.guard(&is_proper, message.into())?;
    searchsorted(&shares, uniform, true)
}

//! Special functions, and those that look at a float's bits or class.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI};

use super::bits::bitcast;
use super::elementwise::{is_finite, is_inf};
use super::{in_full_precision, without_rounding};
use crate::array::{DType, Scalar};
use crate::error::Result;
use crate::graph::{Tensor, TensorLike, Unary, promote_pair};

/// Applies a function in at least float32, or to complex numbers as they are.
pub fn of_real_or_complex(x: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    if x.dtype.is_complex() { function(&x.cast(x.dtype)?) } else { in_full_precision(x, function) }
}

/// Applies a function of two floats in at least float32.
pub fn of_pair(
    a: &Tensor,
    b: &Tensor,
    function: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let [a, b] = promote_pair(a, b)?;
    in_full_precision(&a, |a| function(a, &b.upcast()?))
}

pub fn trunc(x: &Tensor) -> Result<Tensor> {
    x.less(0)?.select(&x.unary(Unary::Ceil)?, x.unary(Unary::Floor)?)
}

pub fn copysign(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    of_pair(a, b, |a, b| a.abs()?.mul(b.unit_sign()?))
}

pub fn logaddexp(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    of_pair(a, b, |a, b| {
        // Equal infinities have no difference.
        let is_undefined = a.equal(b)?.and(is_inf(a)?)?;
        let excess =
            is_undefined.select(&0.typed_like(a)?, a.sub(b)?)?.abs()?.neg()?.unary(Unary::Softplus)?;
        a.maximum(b)?.add(is_undefined.select(&LN_2.typed_like(a)?, excess)?)
    })
}

/// Floats of one sign are in the order of their bits.
pub fn nextafter(from: &Tensor, toward: &Tensor) -> Result<Tensor> {
    let [from, toward] = promote_pair(from, toward)?;
    let dtype = from.float_dtype();
    let from = from.cast(dtype)?;
    let toward = toward.cast(dtype)?;
    let integer = match dtype.width() {
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    };
    // The bits of -0, which ONNX Runtime would take for 0 if it were a float.
    let sign_bit = from.graph.literal(integer, Scalar::Int(*integer.range().start()))?;
    let zero_ahead = toward.less(0)?.select(&sign_bit, 0)?;
    let bits = from.not_equal(0)?.select(&bitcast(&from, integer)?, zero_ahead)?;
    let is_outward = from.equal(0)?.or(from.less(&toward)?.equal(from.greater(0)?)?)?;
    let neighbour = bitcast(&is_outward.select(&bits.add(1)?, bits.sub(1)?)?, dtype)?;
    let is_ordered = from.less(&toward)?.or(from.greater(&toward)?)?;
    let next = is_ordered.select(&neighbour, from.is_nan()?.select(&from, toward)?)?;
    next.with_gradient_of(&from.broadcast_to(&next.extents())?)
}

/// `sin(pi x) / (pi x)`.
pub fn sinc(x: &Tensor) -> Result<Tensor> {
    of_real_or_complex(x, |x| {
        // Near 0 the quotient's slope cancels, so a series takes over.
        let radius = if x.dtype.real() == DType::F64 { 1e-3 } else { 0.05 };
        let is_near = x.abs()?.less(radius)?;
        let square = is_near.select(x, 0)?.mul(PI)?.square()?;
        let series = square.div(120)?.sub(1.0 / 6.0)?.mul(square)?.add(1)?;
        let angle = is_near.select(&1.typed_like(x)?, x)?.mul(PI)?;
        is_near.select(&series, angle.unary(Unary::Sin)?.div(angle)?)
    })
}

/// Winitzki's approximation, refined by Halley's method. The last steps carry the gradient.
pub fn erfinv(x: &Tensor) -> Result<Tensor> {
    in_full_precision(x, |x| {
        const WINITZKI: f64 = 0.147;
        let is_inside = x.abs()?.less(1)?;
        let sign = x.unit_sign()?;
        let magnitude = is_inside.select(&x.mul(&sign)?, 0)?;
        let complement = magnitude.rsub(1)?;

        let logarithm = complement.mul(magnitude.add(1)?)?.log()?;
        let offset = logarithm.mul(0.5)?.add(2.0 / (PI * WINITZKI))?;
        let root = offset.square()?.sub(logarithm.div(WINITZKI)?)?.sqrt()?;
        let in_tail = root.sub(offset)?.maximum(0)?.sqrt()?;
        let is_central = magnitude.less(0.5)?;
        let guess = is_central.select(&magnitude.div(FRAC_2_SQRT_PI)?, in_tail)?;

        let refine = |y: Tensor| {
            let central = y.unary(Unary::Erf)?.sub(&magnitude)?;
            let residual = is_central.select(&central, complement.sub(y.unary(Unary::Erfc)?)?)?;
            let newton = residual.mul(y.square()?.exp()?)?.div(FRAC_2_SQRT_PI)?;
            y.sub(newton.div(newton.mul(&y)?.add(1)?)?)
        };
        let y = refine(refine(refine(guess)?.stop_gradient()?)?)?;
        let outside = x.abs()?.equal(1)?.select(&f64::INFINITY.typed_like(x)?, f64::NAN)?;
        is_inside.select(&y, outside)?.mul(sign)
    })
}

/// Infinities become the dtype's extremes, unless they are given values.
pub fn nan_to_num(x: &Tensor, nan: f64, positive: Option<f64>, negative: Option<f64>) -> Result<Tensor> {
    let Some(limits) = x.dtype.real().float_limits() else { return Ok(x.clone()) };
    x.map_parts(|x| {
        let above = positive.unwrap_or(limits.max).typed_like(x)?;
        let extreme = x.greater(0)?.select(&above, negative.unwrap_or(-limits.max))?;
        is_finite(x)?.select(x, x.not_equal(x)?.select(&nan.typed_like(x)?, extreme)?)
    })
}

pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
    pub equates_nan: bool,
}

pub fn is_close(a: &Tensor, b: &Tensor, tolerance: Tolerance) -> Result<Tensor> {
    let [a, b] = promote_pair(a, b)?;
    let a = without_rounding(&a)?;
    let b = without_rounding(&b)?;
    let allowed = b.abs()?.mul(tolerance.relative)?.add(tolerance.absolute)?;
    let is_close = a.sub(&b)?.abs()?.less_equal(allowed)?.and(is_finite(&b)?)?.or(a.equal(&b)?)?;
    if tolerance.equates_nan { is_close.or(a.is_nan()?.and(b.is_nan()?)?) } else { Ok(is_close) }
}

//! Elementwise functions of more than one step.

use crate::array::{DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Binary, Tensor, TensorLike, Unary, promote_pair};

/// `base ** exponent`. Common plain exponents become products and roots, which are exact and much faster.
pub fn power(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let general = base.pow(checked_exponent(base, exponent)?)?;
    let Some(plain) = exponent.plain() else { return Ok(general) };
    if !plain.dims().is_empty() || general.dtype.width() < 4 || general.dtype.is_complex() {
        return Ok(general);
    }
    let x = base.cast(general.dtype)?;
    let cube = |x: &Tensor| x.square()?.mul(x);
    match plain.get(0).as_f64() {
        2.0 => x.square(),
        3.0 => cube(&x),
        _ if !x.dtype.is_float() => Ok(general),
        0.5 => x.sqrt(),
        -0.5 => x.rsqrt(),
        -1.0 => x.reciprocal(),
        -1.5 => cube(&x.rsqrt()?),
        -2.0 => x.reciprocal()?.square(),
        _ => Ok(general),
    }
}

/// A negative power of an integer is an error, as in NumPy, since the fraction would come out as 0.
fn checked_exponent(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    const MESSAGE: &str = "an integer cannot be raised to the negative power {}; cast it to a float first";
    if base.dtype.kind() > Kind::Int || exponent.dtype.kind() != Kind::Int || exponent.dtype.is_unsigned() {
        return Ok(exponent.clone());
    }
    let Some(plain) = exponent.plain() else {
        return exponent.guard(&exponent.greater_equal(0)?, MESSAGE.into());
    };
    if let Some(negative) = plain.scalars().find(|exponent| exponent.as_int() < 0) {
        bail!("{}", MESSAGE.replace("{}", &negative.to_string()));
    }
    Ok(exponent.clone())
}

/// Scales, rounds and scales back, as NumPy does.
pub fn round(x: &Tensor, decimals: isize) -> Result<Tensor> {
    if x.dtype.is_complex() {
        return x.map_parts(|part| round(part, decimals));
    }
    if decimals == 0 || (decimals > 0 && !x.dtype.is_float()) {
        return x.unary(Unary::Round);
    }
    let wide = if x.dtype.is_float() { x.upcast()? } else { x.cast(DType::F64)? };
    let max_decimals = if wide.dtype == DType::F64 { f64::MAX_10_EXP } else { f32::MAX_10_EXP };
    let scale = 10f64.powi(decimals.unsigned_abs().min(max_decimals as usize) as i32);
    if decimals < 0 {
        return wide.div(scale)?.unary(Unary::Round)?.mul(scale)?.cast(x.dtype);
    }
    // A value that overflows when it is scaled has no decimals to lose.
    let scaled = wide.mul(scale)?;
    is_inf(&scaled)?.select(&wide, scaled.unary(Unary::Round)?.div(scale)?)?.cast(x.dtype)
}

pub fn logical(op: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.cast(DType::Bool)?.binary(op, &b.cast(DType::Bool)?)
}

pub fn is_inf(x: &Tensor) -> Result<Tensor> {
    match x.dtype.kind() {
        Kind::Bool | Kind::Int => x.not_equal(x),
        Kind::Complex => is_inf(&x.real()?)?.or(is_inf(&x.imag()?)?),
        _ => x.abs()?.equal(f64::INFINITY),
    }
}

pub fn is_finite(x: &Tensor) -> Result<Tensor> {
    match x.dtype.kind() {
        Kind::Bool | Kind::Int => x.equal(x),
        Kind::Complex => is_finite(&x.real()?)?.and(is_finite(&x.imag()?)?),
        _ => x.abs()?.less(f64::INFINITY),
    }
}

/// A value on a bound keeps its gradient, as with `torch.clamp`.
pub fn clip(x: &Tensor, low: Option<&Tensor>, high: Option<&Tensor>) -> Result<Tensor> {
    let mut clipped = x.clone();
    // Only for the gradient, which a maximum would share between equal operands.
    let mut selected = x.clone();
    for (bound, is_low) in [(low, true), (high, false)] {
        let Some(bound) = bound else { continue };
        let [x, bound] = &promote_pair(&selected, bound)?;
        let is_past = if is_low { x.less(bound)? } else { x.greater(bound)? };
        selected = is_past.or(bound.is_nan()?)?.select(bound, x)?;
        clipped = if is_low { clipped.maximum(bound)? } else { clipped.minimum(bound)? };
    }
    clipped.cast(selected.dtype)?.with_gradient_of(&selected)
}

/// A square root whose gradient at 0 is 0 rather than infinite, as for PyTorch's norms.
pub fn safe_sqrt(x: &Tensor) -> Result<Tensor> {
    let is_zero = x.equal(0)?;
    let zero = 0.typed_like(x)?;
    let nonzero = is_zero.select(&1.typed_like(x)?, x)?;
    is_zero.select(&zero, nonzero.sqrt()?)
}

/// A scalar that is below every other value of the dtype of `x`.
pub fn lowest(x: &Tensor) -> Result<Tensor> {
    let dtype = x.dtype;
    let scalar = match dtype.kind() {
        Kind::Int => Scalar::Int(*dtype.range().start()),
        Kind::Bool => Scalar::Bool(false),
        _ => Scalar::Float(f64::NEG_INFINITY),
    };
    x.graph.literal(dtype, scalar)
}

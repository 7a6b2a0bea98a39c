//! Real functions that ONNX lacks, or that ONNX Runtime has only in float32, from those that it has.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, PI, TAU};

use super::wire::{Operand, Wire};
use crate::array::DType;

/// The coefficients start with the constant term.
fn polynomial<'a>(x: Wire<'a>, coefficients: &[f64]) -> Wire<'a> {
    let (highest, others) = coefficients.split_last().expect("there is a term");
    others.iter().rev().fold(highest.beside(x), |sum, &coefficient| sum * x + coefficient)
}

/// Also for -0.
fn has_sign_bit(x: Wire) -> Wire {
    (x + x.reciprocal()).less(0)
}

/// By Kahan's method, in which the logarithm cancels the rounding of the power.
pub fn expm1(x: Wire) -> Wire {
    let power = x.exp();
    let near_zero = ((power - 1) * (x / power.log())).unless(power.equal(1), x);
    (power - 1).unless(x.abs().less(1), near_zero)
}

/// Likewise.
pub fn log1p(x: Wire) -> Wire {
    let sum = x + 1;
    let near_zero = (sum.log() * (x / (sum - 1))).unless(sum.equal(1), x);
    sum.log().unless(x.abs().less(1), near_zero)
}

/// Its last factor keeps the product in range for as long as the result is.
pub fn cosh(x: Wire) -> Wire {
    let root = (x.abs() * 0.5).exp();
    (root * 0.5 + (root * root * root).reciprocal() * 0.5) * root
}

pub fn sinh(x: Wire) -> Wire {
    x.unary("Tanh") * cosh(x)
}

/// `sqrt(1 - x²)`.
pub fn other_leg(x: Wire) -> Wire {
    ((-x + 1) * (x + 1)).unary("Sqrt")
}

/// In float64, the float32 result is corrected by the angle that is left, which is so small that it equals its tangent.
pub fn atan(x: Wire) -> Wire {
    const AS_GOOD_AS_INFINITE: f64 = 1e30;

    if x.dtype == DType::F32 {
        return x.unary("Atan");
    }
    let x = x.unless(x.abs().greater(AS_GOOD_AS_INFINITE), x.unary("Sign") * AS_GOOD_AS_INFINITE);
    let guess = x.cast(DType::F32).unary("Atan").cast(DType::F64);
    let [sin, cos] = ["Sin", "Cos"].map(|name| guess.unary(name));
    guess + (x * cos - sin) / (x * sin + cos)
}

pub fn atan2<'a>(y: Wire<'a>, x: Wire<'a>) -> Wire<'a> {
    // 0 / 0 and inf / inf have angles too.
    let slope = (y / x).abs().unless(y.abs().equal(x.abs()), y.not_equal(0).cast(y.dtype));
    let acute = atan(slope);
    let angle = acute.unless(has_sign_bit(x), -acute + PI);
    angle * 1.beside(y).unless(has_sign_bit(y), -1)
}

/// Below this, `erf` takes its Taylor series.
const SERIES_REACH: f64 = 0.5;

fn erf_near_zero(x: Wire) -> Wire {
    let mut coefficients = Vec::new();
    let mut factor = FRAC_2_SQRT_PI;
    for n in (0..12).map(f64::from) {
        coefficients.push(factor / (2.0 * n + 1.0));
        factor /= -(n + 1.0);
    }
    polynomial(x * x, &coefficients) * x
}

/// For positive `x`, by Chiarella and Reichel's trapezoidal rule, whose error is `exp(-(π / STEP)²)`.
fn erfc_of_positive(x: Wire) -> Wire {
    const STEP: f64 = 0.5;
    const UNDERFLOWS: f64 = 28.0;

    let square = x * x;
    let mut sum = square.reciprocal() * 0.5;
    for n in 1..=12 {
        let node = (f64::from(n) * STEP).powi(2);
        sum = sum + (-node).exp().beside(x) / (square + node);
    }
    let pole = 2.0.beside(x) / ((x * (TAU / STEP)).exp() - 1);
    let integral = sum * x * (STEP / FRAC_PI_2) * (-square).exp();
    integral.unless(x.less(PI / STEP), integral - pole).unless(x.greater(UNDERFLOWS), 0)
}

pub fn erf(x: Wire) -> Wire {
    let far = (-erfc_of_positive(x.abs()) + 1) * x.unary("Sign");
    far.unless(x.abs().less(SERIES_REACH), erf_near_zero(x))
}

pub fn erfc(x: Wire) -> Wire {
    let tail = erfc_of_positive(x.abs());
    tail.unless(x.less(0), -tail + 2).unless(x.abs().less(SERIES_REACH), -erf_near_zero(x) + 1)
}

/// By Stirling's series, after a small argument is raised by the recurrence. A negative one is reflected.
pub fn lgamma(x: Wire) -> Wire {
    const LEAST_FOR_SERIES: i64 = 10;
    const STIRLING: [f64; 7] = [
        1.0 / 12.0,
        -1.0 / 360.0,
        1.0 / 1260.0,
        -1.0 / 1680.0,
        1.0 / 1188.0,
        -691.0 / 360_360.0,
        1.0 / 156.0,
    ];

    let z = x.unless(x.less(0), -x + 1);
    let is_small = z.less(LEAST_FOR_SERIES);
    let rising = (1..LEAST_FOR_SERIES).fold(z, |product, step| product * (z + step));
    let large = z.unless(is_small, z + LEAST_FOR_SERIES);
    let series = polynomial((large * large).reciprocal(), &STIRLING) / large;
    let stirling = (large - 0.5) * (large.log() - 1) + (TAU.ln() - 1.0) / 2.0 + series;
    let positive = stirling.unless(is_small, stirling - rising.log());

    let sine = ((x - x.unary("Round")) * PI).unary("Sin").abs();
    let reflected = -(sine.log() + positive) + PI.ln();
    let is_root = x.equal(1).binary("Or", x.equal(2));
    positive.unless(x.less(0), reflected).unless(is_root, 0).unless(x.equal(f64::NEG_INFINITY), f64::INFINITY)
}

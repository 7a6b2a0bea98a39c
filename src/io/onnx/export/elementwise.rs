//! The elementwise ops, with the meanings that `evaluator/native/scalar_ops.rs` gives them. Each computes in its
//! compute type, and is then rounded or wrapped to its dtype.

use std::f64::consts::{LOG2_E, LOG10_E};

use super::builder::Attribute;
use super::special;
use super::wire::{Operand, Wire};
use crate::array::{DType, Kind, Scalar};
use crate::graph::{Binary, THREEFRY_PARITY, THREEFRY_ROTATIONS, Unary};
use crate::io::onnx::tensor::data_type;

pub fn unary(op: Unary, x: Wire, dtype: DType) -> Wire {
    let x = x.widened();
    // ONNX Runtime has some functions only in float32.
    let is_single = x.dtype == DType::F32;
    let result = match op {
        Unary::Negate => -x,
        Unary::Abs => x.abs(),
        Unary::Sign if dtype.is_float() => x.unary("Sign").unless(x.is_nan(), x),
        Unary::Sign => x.greater(0).cast(x.dtype) - x.less(0).cast(x.dtype),
        Unary::Relu if dtype.is_float() => x.unary("Relu"),
        Unary::Relu => x.unless(x.less(0), 0),
        Unary::Floor => x.unary("Floor"),
        Unary::Ceil => x.unary("Ceil"),
        Unary::Round => x.unary("Round"),
        Unary::Sqrt => x.unary("Sqrt"),
        Unary::Rsqrt => x.unary("Sqrt").reciprocal(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => special::expm1(x),
        Unary::Log => x.log(),
        Unary::Log1p => special::log1p(x),
        Unary::Log2 => x.cast(DType::F64).log() * LOG2_E,
        Unary::Log10 => x.cast(DType::F64).log() * LOG10_E,
        Unary::Sin => x.unary("Sin"),
        Unary::Cos => x.unary("Cos"),
        Unary::Tan if is_single => x.unary("Tan"),
        Unary::Tan => x.unary("Sin") / x.unary("Cos"),
        Unary::Asin if is_single => x.unary("Asin"),
        Unary::Asin => special::atan2(x, special::other_leg(x)),
        Unary::Acos if is_single => x.unary("Acos"),
        Unary::Acos => special::atan2(special::other_leg(x), x),
        Unary::Atan => special::atan(x),
        Unary::Sinh if is_single => x.unary("Sinh"),
        Unary::Sinh => special::sinh(x),
        Unary::Cosh if is_single => x.unary("Cosh"),
        Unary::Cosh => special::cosh(x),
        Unary::Tanh => x.unary("Tanh"),
        Unary::Erf if is_single => x.unary("Erf"),
        Unary::Erf => special::erf(x),
        Unary::Erfc => special::erfc(x.cast(DType::F64)),
        Unary::Lgamma => special::lgamma(x.cast(DType::F64)),
        Unary::Sigmoid => x.unary("Sigmoid"),
        Unary::Softplus if is_single => x.unary("Softplus"),
        Unary::Softplus => x.unary("Relu") + special::log1p((-x.abs()).exp()),
        Unary::Bitcast => {
            x.apply("BitCast", &[], &[("to", Attribute::Int(data_type(dtype) as i64))]).giving(dtype)
        }
    };
    result.cast(dtype)
}

pub fn binary<'a>(op: Binary, a: Wire<'a>, b: Wire<'a>, dtype: DType) -> Wire<'a> {
    let is_logical = a.dtype == DType::Bool && matches!(op, Binary::And | Binary::Or | Binary::Xor);
    let [a, b] = if is_logical { [a, b] } else { [a, b].map(Wire::widened) };
    let is_float = a.dtype.is_float();
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::FloorDiv if is_float => divide_floats(a, b)[0],
        Binary::FloorDiv => divide_integers(a, b)[0],
        Binary::Mod if is_float => divide_floats(a, b)[1],
        Binary::Mod => divide_integers(a, b)[1],
        Binary::Pow if is_float => a.binary("Pow", b),
        Binary::Pow => integer_power(a, b),
        Binary::Atan2 => special::atan2(a, b),
        Binary::Maximum if a.dtype.width() == 4 || is_float => a.binary("Max", b),
        Binary::Maximum => a.unless(a.less(b), b),
        Binary::Minimum if a.dtype.width() == 4 || is_float => a.binary("Min", b),
        Binary::Minimum => a.unless(b.less(a), b),
        Binary::Equal => a.equal(b),
        Binary::NotEqual => a.not_equal(b),
        Binary::Less => a.less(b),
        Binary::LessEqual => a.less_equal(b),
        Binary::And => a.binary(if is_logical { "And" } else { "BitwiseAnd" }, b),
        Binary::Or => a.binary(if is_logical { "Or" } else { "BitwiseOr" }, b),
        Binary::Xor => a.binary(if is_logical { "Xor" } else { "BitwiseXor" }, b),
        Binary::ShiftLeft => shift(a, low_bits(b), "LEFT"),
        Binary::ShiftRight if a.dtype == DType::U64 => shift(a, low_bits(b), "RIGHT"),
        Binary::ShiftRight => {
            let sign_bits = -a.less(0).cast(a.dtype);
            shift(a.binary("BitwiseXor", sign_bits), low_bits(b), "RIGHT").binary("BitwiseXor", sign_bits)
        }
        Binary::Threefry => threefry(a, b),
    };
    result.cast(dtype)
}

/// ONNX leaves a float outside an integer's range undefined. Ours saturates, and NaN gives 0.
pub fn cast(x: Wire, dtype: DType) -> Wire {
    if !x.dtype.is_float() || dtype.kind() != Kind::Int {
        return x.cast(dtype);
    }
    let x = x.widened();
    let wide = dtype.compute_type().dtype();
    let range = wide.range();
    let inside = x.binary("Max", *range.start() as f64).unless(x.is_nan(), 0).cast(wide);
    let is_above = ((range.end() + 1) as f64).beside(x).less_equal(x);
    inside.unless(is_above, x.builder.scalar(wide, Scalar::Int(*range.end()))).cast(dtype)
}

/// Whether a truncated quotient lies above the floor.
fn was_rounded_up<'a>(remainder: Wire<'a>, divisor: Wire<'a>) -> Wire<'a> {
    remainder.not_equal(0).binary("And", remainder.less(0).binary("Xor", divisor.less(0)))
}

/// The floor of the quotient, and the remainder with the divisor's sign.
fn divide_floats<'a>(a: Wire<'a>, b: Wire<'a>) -> [Wire<'a>; 2] {
    let remainder = a.apply("Mod", &[b], &[("fmod", Attribute::Int(1))]);
    let is_above = was_rounded_up(remainder, b);
    let quotient = ((a - remainder) / b).unary("Round") - is_above.cast(a.dtype);
    [quotient.unless(b.equal(0), a / b), remainder.unless(is_above, remainder + b)]
}

/// The same. Both are 0 for a divisor of 0.
fn divide_integers<'a>(a: Wire<'a>, b: Wire<'a>) -> [Wire<'a>; 2] {
    // A processor traps on dividing by 0, and the lowest integer by -1. A product gives the quotient for those.
    let is_trivial = if b.dtype == DType::U64 { b.equal(0) } else { b.equal(0).binary("Or", b.equal(-1)) };
    let is_safe = b.known().is_some_and(|divisor| divisor > 0);
    let divisor = if is_safe { b } else { b.unless(is_trivial, 1) };
    let truncated = a / divisor;
    let remainder = a - truncated * divisor;
    let is_above = was_rounded_up(remainder, divisor);
    let quotient = truncated - is_above.cast(a.dtype);
    [
        if is_safe { quotient } else { quotient.unless(is_trivial, a * b) },
        remainder.unless(is_above, remainder + b),
    ]
}

/// By repeated squaring, since ONNX Runtime's `Pow` rounds through float64 and does not wrap.
fn integer_power<'a>(base: Wire<'a>, exponent: Wire<'a>) -> Wire<'a> {
    let bits = match exponent.known() {
        Some(known @ 0..) => i64::from(known.max(1).ilog2()) + 1,
        _ => 8 * exponent.dtype.width() as i64,
    };
    let mut result = 1.beside(base);
    let mut square = base;
    for bit in 0..bits {
        let is_clear = shift(exponent, bit, "RIGHT").binary("BitwiseAnd", 1).equal(0);
        result = (result * square).unless(is_clear, result);
        square = square * square;
    }
    // A negative power is a fraction, and so 0, unless the base is 1 or -1.
    result.unless(exponent.less(0).binary("And", base.abs().not_equal(1)), 0)
}

fn low_bits(count: Wire) -> Wire {
    count.binary("BitwiseAnd", 8 * count.dtype.width() as i64 - 1)
}

/// Shifts in zeros. ONNX shifts only unsigned integers.
pub fn shift<'a>(x: Wire<'a>, count: impl Operand<'a>, direction: &'static str) -> Wire<'a> {
    let unsigned = if x.dtype.width() == 4 { DType::U32 } else { DType::U64 };
    let count = count.beside(x).cast(unsigned);
    x.cast(unsigned).apply("BitShift", &[count], &[("direction", Attribute::Text(direction))]).cast(x.dtype)
}

fn threefry<'a>(key: Wire<'a>, counter: Wire<'a>) -> Wire<'a> {
    let words = |x: Wire<'a>| [x, shift(x, 32, "RIGHT")].map(|word| word.cast(DType::U32));
    let [key_low, key_high] = words(key);
    let keys = [
        key_low,
        key_high,
        key_low.binary("BitwiseXor", key_high).binary("BitwiseXor", i64::from(THREEFRY_PARITY)),
    ];
    let [mut low, mut high] = words(counter);
    low = low + key_low;
    high = high + key_high;
    for group in 1..=5 {
        for rotation in THREEFRY_ROTATIONS[(group - 1) % 2].map(i64::from) {
            low = low + high;
            let rotated =
                shift(high, rotation, "LEFT").binary("BitwiseOr", shift(high, 32 - rotation, "RIGHT"));
            high = rotated.binary("BitwiseXor", low);
        }
        low = low + keys[group % 3];
        high = high + (keys[(group + 1) % 3] + group as i64);
    }
    shift(high.cast(DType::U64), 32, "LEFT").binary("BitwiseOr", low.cast(DType::U64))
}

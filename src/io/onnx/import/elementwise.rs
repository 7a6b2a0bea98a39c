//! Arithmetic, comparisons, logic, casts and activations.

use super::{Node, Operator, op};
use crate::array::{DType, Kind};
use crate::error::{Result, bail, invalid};
use crate::graph::{Binary, Tensor, TensorLike, Unary};
use crate::ops::elementwise::{clip, is_inf, logical, power};
use crate::ops::special::of_real_or_complex;
use crate::ops::{bits, nn};

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    op("Abs", "", |n| unary(n, Unary::Abs)),
    op("Acos", "", |n| unary(n, Unary::Acos)),
    op("Acosh", "", |n| in_steps(n, Tensor::acosh)),
    op("Asin", "", |n| unary(n, Unary::Asin)),
    op("Asinh", "", |n| in_steps(n, Tensor::asinh)),
    op("Atan", "", |n| unary(n, Unary::Atan)),
    op("Atanh", "", |n| in_steps(n, Tensor::atanh)),
    op("Ceil", "", |n| unary(n, Unary::Ceil)),
    op("Cos", "", |n| unary(n, Unary::Cos)),
    op("Cosh", "", |n| unary(n, Unary::Cosh)),
    op("Erf", "", |n| unary(n, Unary::Erf)),
    op("Exp", "", |n| unary(n, Unary::Exp)),
    op("Expm1", "", |n| unary(n, Unary::Expm1)),
    op("Floor", "", |n| unary(n, Unary::Floor)),
    op("Log", "", log),
    op("Log1p", "", |n| unary(n, Unary::Log1p)),
    op("Neg", "", |n| unary(n, Unary::Negate)),
    op("Reciprocal", "", |n| n.input(0)?.reciprocal()),
    op("Round", "", |n| unary(n, Unary::Round)),
    op("Sign", "", |n| unary(n, Unary::Sign)),
    op("Sin", "", |n| unary(n, Unary::Sin)),
    op("Sinh", "", |n| unary(n, Unary::Sinh)),
    op("Sqrt", "", |n| unary(n, Unary::Sqrt)),
    op("Tan", "", |n| unary(n, Unary::Tan)),

    op("Add", "", |n| binary(n, Binary::Add)),
    op("Sub", "", |n| binary(n, Binary::Sub)),
    op("Mul", "", |n| binary(n, Binary::Mul)),
    op("Div", "", |n| divide(&n.input(0)?, &n.input(1)?)),
    op("Mod", "fmod", modulo),
    op("Pow", "", pow),
    op("Max", "", |n| variadic(n, Binary::Maximum)),
    op("Min", "", |n| variadic(n, Binary::Minimum)),
    op("Sum", "", |n| variadic(n, Binary::Add)),
    op("Mean", "", |n| variadic(n, Binary::Add)?.div(n.inputs.len() as i64)),
    op("Clip", "min max", clip_between),

    op("Equal", "", |n| binary(n, Binary::Equal)),
    op("Less", "", |n| binary(n, Binary::Less)),
    op("LessOrEqual", "", |n| binary(n, Binary::LessEqual)),
    op("Greater", "", |n| n.input(0)?.greater(n.input(1)?)),
    op("GreaterOrEqual", "", |n| n.input(0)?.greater_equal(n.input(1)?)),
    op("IsNaN", "", |n| n.widened(0)?.0.is_nan()),
    op("IsInf", "detect_negative detect_positive", is_infinite),
    op("Where", "", |n| n.input(0)?.select(&n.input(1)?, n.input(2)?)),

    op("Not", "", |n| n.input(0)?.not()),
    op("And", "", |n| logical(Binary::And, &n.input(0)?, &n.input(1)?)),
    op("Or", "", |n| logical(Binary::Or, &n.input(0)?, &n.input(1)?)),
    op("Xor", "", |n| logical(Binary::Xor, &n.input(0)?, &n.input(1)?)),
    op("BitwiseNot", "", |n| bits::invert(&n.input(0)?)),
    op("BitwiseAnd", "", |n| binary(n, Binary::And)),
    op("BitwiseOr", "", |n| binary(n, Binary::Or)),
    op("BitwiseXor", "", |n| binary(n, Binary::Xor)),
    op("BitShift", "direction", |n| {
        let op = n.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])?;
        bits::shift(op, &n.input(0)?, &n.input(1)?)
    }),

    // `saturate` and `round_mode` are only for targets of 8-bit floats, which are refused.
    op("Cast", "to saturate round_mode", |n| n.widened(0)?.0.cast(target_dtype(n)?)),
    op("CastLike", "saturate round_mode", |n| n.widened(0)?.0.cast(n.input(1)?.dtype)),
    op("BitCast", "to", bitcast),
];

#[rustfmt::skip]
pub const ACTIVATIONS: &[Operator] = &[
    op("Relu", "", |n| unary(n, Unary::Relu)),
    op("Sigmoid", "", |n| unary(n, Unary::Sigmoid)),
    op("Softplus", "", |n| unary(n, Unary::Softplus)),
    op("Tanh", "", |n| unary(n, Unary::Tanh)),
    op("LeakyRelu", "alpha", |n| in_steps(n, |x| nn::leaky_relu(x, &n.get_or("alpha", 0.01)?.typed_like(x)?))),
    op("PRelu", "", |n| nn::leaky_relu(&n.input(0)?, &n.input(1)?)),
    op("ThresholdedRelu", "alpha", |n| in_steps(n, |x| x.greater(n.get_or("alpha", 1.0)?)?.select(x, 0))),
    op("Elu", "alpha", |n| in_steps(n, |x| elu(x, n.get_or("alpha", 1.0)?))),
    op("Selu", "alpha gamma", |n| in_steps(n, |x| {
        elu(x, n.get_or("alpha", 1.673_263_192_176_818_8)?)?.mul(n.get_or("gamma", 1.050_701_022_148_132_3)?)
    })),
    op("Celu", "alpha", |n| in_steps(n, |x| {
        let alpha = n.get_or("alpha", 1.0)?;
        x.greater(0)?.select(x, x.minimum(0)?.div(alpha)?.unary(Unary::Expm1)?.mul(alpha)?)
    })),
    op("HardSigmoid", "alpha beta", |n| in_steps(n, |x| hard_sigmoid(x, n.get_or("alpha", 0.2)?, n.get_or("beta", 0.5)?))),
    op("HardSwish", "", |n| in_steps(n, |x| x.mul(hard_sigmoid(x, 1.0 / 6.0, 0.5)?))),
    op("Softsign", "", |n| in_steps(n, |x| x.div(x.abs()?.add(1)?))),
    op("Mish", "", |n| in_steps(n, |x| x.mul(x.unary(Unary::Softplus)?.unary(Unary::Tanh)?))),
    op("Gelu", "approximate", gelu),
    op("GeGLU", "approximate", |n| gelu(n)?.mul(n.input(1)?)),
    op("Swish", "alpha", swish),
    op("SwiGLU", "alpha", |n| swish(n)?.mul(n.input(1)?)),
    op("Shrink", "bias lambd", shrink),
];

fn unary(n: &Node, op: Unary) -> Result<Tensor> {
    let x = n.input(0)?;
    x.unary(op)?.cast(x.dtype)
}

fn binary(n: &Node, op: Binary) -> Result<Tensor> {
    n.input(0)?.binary(op, &n.input(1)?)
}

/// A function of the first input, computed in at least float32.
fn in_steps(n: &Node, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = n.input(0)?;
    of_real_or_complex(&x, function)?.cast(x.dtype)
}

fn log(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    nn::log(&x)?.cast(x.dtype)
}

fn variadic(n: &Node, op: Binary) -> Result<Tensor> {
    let inputs = n.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0].clone(), |total, next| total.binary(op, next))
}

/// Whether the floored quotient of two integers is below the truncated one.
fn rounds_down(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.binary(Binary::Mod, b)?.not_equal(0)?.and(a.less(0)?.xor(b.less(0)?)?)
}

/// Integers round toward zero, as in C.
pub fn divide(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if a.dtype.kind() != Kind::Int {
        return a.div(b);
    }
    a.floor_div(b)?.add(rounds_down(a, b)?.cast(a.dtype)?)
}

/// The result has the divisor's sign, or with `fmod` the dividend's.
fn modulo(n: &Node) -> Result<Tensor> {
    let [a, b] = &[n.input(0)?, n.input(1)?];
    match (n.get_or("fmod", false)?, a.dtype.is_float()) {
        (false, _) => a.binary(Binary::Mod, b),
        (true, false) => a.binary(Binary::Mod, b)?.sub(rounds_down(a, b)?.select(b, 0)?),
        (true, true) => {
            let magnitude = a.abs()?.binary(Binary::Mod, &b.abs()?)?;
            a.signbit()?.select(&magnitude.neg()?, &magnitude)
        }
    }
}

/// The result has the base's dtype, whatever the exponent's is.
fn pow(n: &Node) -> Result<Tensor> {
    let [base, exponent] = &[n.input(0)?, n.input(1)?];
    let result = match n.folded(exponent)? {
        Some(known) if known.dims().is_empty() && base.dtype.is_float() => {
            power(base, &n.graph().plain(known)?)?
        }
        _ if base.dtype.is_float() => base.pow(exponent)?,
        _ if exponent.dtype.is_float() => base.cast(DType::F64)?.pow(exponent)?,
        _ => base.pow(exponent.cast(base.dtype)?)?,
    };
    result.cast(base.dtype)
}

fn clip_between(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let bound = |position, name| match n.attribute::<f64>(name)? {
        Some(bound) => bound.typed_like(&x).map(Some),
        None => n.optional_single(position),
    };
    clip(&x, bound(1, "min")?.as_ref(), bound(2, "max")?.as_ref())
}

fn is_infinite(n: &Node) -> Result<Tensor> {
    let (x, _) = n.widened(0)?;
    match (n.get_or("detect_negative", true)?, n.get_or("detect_positive", true)?) {
        (true, true) => is_inf(&x),
        (true, false) => x.equal(f64::NEG_INFINITY),
        (false, true) => x.equal(f64::INFINITY),
        (false, false) => x.less(&x),
    }
}

fn target_dtype(n: &Node) -> Result<DType> {
    n.dtype("to")?.ok_or_else(|| invalid!("it lacks the attribute `to`"))
}

fn bitcast(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let dtype = target_dtype(n)?;
    if x.dtype.width() != dtype.width() {
        bail!("{} and {dtype} differ in width", x.dtype);
    }
    if x.dtype == DType::Bool || dtype == DType::Bool { x.cast(dtype) } else { bits::bitcast(&x, dtype) }
}

fn elu(x: &Tensor, alpha: f64) -> Result<Tensor> {
    nn::elu(x, &alpha.typed_like(x)?)
}

fn hard_sigmoid(x: &Tensor, alpha: f64, beta: f64) -> Result<Tensor> {
    x.mul(alpha)?.add(beta)?.maximum(0)?.minimum(1)
}

fn gelu(n: &Node) -> Result<Tensor> {
    nn::gelu(&n.input(0)?, n.choice("approximate", &[("none", false), ("tanh", true)])?)
}

fn swish(n: &Node) -> Result<Tensor> {
    in_steps(n, |x| x.mul(x.mul(n.get_or("alpha", 1.0)?)?.sigmoid()?))
}

fn shrink(n: &Node) -> Result<Tensor> {
    let bias = n.get_or("bias", 0.0)?;
    let threshold = n.get_or("lambd", 0.5)?;
    in_steps(n, |x| {
        x.less(-threshold)?.select(&x.add(bias)?, x.greater(threshold)?.select(&x.sub(bias)?, 0)?)
    })
}

//! Functions of each element, or of each pair under broadcasting. Those declared with `maths` give a plain
//! number when all their arguments are plain numbers.

use super::strings::sort_keys;
use crate::array::DType;
use crate::error::{Result, bail};
use crate::graph::{Binary, Tensor, Unary};
use crate::ops::elementwise::{self, is_finite, is_inf};
use crate::ops::{bits, nn};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, maths, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    maths("negate|negative(t)",
        "The same as `-t`.",
        "negate([1, -2]) => [-1, 2]",
        |c| unary(c, Unary::Negate)),
    maths("positive(t)",
        "The same as `+t`.",
        "positive([1, -2]) => [1, -2]",
        |c| Ok(c.tensor("t")?.identity())),
    maths("abs|absolute(t)", "The absolute value.", "abs([1, -2]) => [1, 2]", |c| unary(c, Unary::Abs)),
    maths("sign(t)", "-1, 0 or 1.", "sign([-3.0, 0.0, 2.0]) => [-1.0, 0.0, 1.0]", |c| unary(c, Unary::Sign)),
    maths("square(t)", "`t * t`.", "square([2, -3]) => [4, 9]", |c| c.tensor("t")?.square()),
    maths("sqrt(t)", "The square root.", "sqrt([4, 9]) => [2.0, 3.0]", |c| unary(c, Unary::Sqrt)),
    maths("rsqrt(t)", "`1 / sqrt(t)`.", "rsqrt([4]) => [0.5]", |c| unary(c, Unary::Rsqrt)),
    maths("reciprocal(t)", "`1 / t`.", "reciprocal([4]) => [0.25]", |c| c.tensor("t")?.reciprocal()),
    maths("exp(t)", "e to the power of `t`.", "exp([1]) => [2.718282]", |c| unary(c, Unary::Exp)),
    maths("expm1(t)",
        "`exp(t) - 1`, accurate near 0.",
        "expm1([1e-10]) * 1e10 => [1.0]",
        |c| unary(c, Unary::Expm1)),
    maths("log(t)",
        "The natural logarithm. That of a softmax is computed from its logits, so it does not underflow.",
        "log([10]) => [2.302585]",
        |c| nn::log(&c.tensor("t")?)),
    maths("log1p(t)",
        "`log(1 + t)`, accurate near 0.",
        "log1p([1e-10]) * 1e10 => [1.0]",
        |c| unary(c, Unary::Log1p)),
    maths("log2(t)", "The logarithm to base 2.", "log2([8]) => [3.0]", |c| unary(c, Unary::Log2)),
    maths("log10(t)", "The logarithm to base 10.", "log10([100]) => [2.0]", |c| unary(c, Unary::Log10)),
    maths("sin(t)", "The sine, of radians.", "sin([1]) => [0.841471]", |c| unary(c, Unary::Sin)),
    maths("cos(t)", "The cosine, of radians.", "cos([1]) => [0.540302]", |c| unary(c, Unary::Cos)),
    maths("tan(t)", "The tangent, of radians.", "tan([1]) => [1.557408]", |c| unary(c, Unary::Tan)),
    maths("asin|arcsin(t)", "The inverse sine.", "asin([0.5]) => [0.523599]", |c| unary(c, Unary::Asin)),
    maths("acos|arccos(t)", "The inverse cosine.", "acos([0.5]) => [1.047198]", |c| unary(c, Unary::Acos)),
    maths("atan|arctan(t)", "The inverse tangent.", "atan([1]) => [0.785398]", |c| unary(c, Unary::Atan)),
    maths("sinh(t)", "The hyperbolic sine.", "sinh([1]) => [1.175201]", |c| unary(c, Unary::Sinh)),
    maths("cosh(t)", "The hyperbolic cosine.", "cosh([1]) => [1.543081]", |c| unary(c, Unary::Cosh)),
    maths("tanh(t)", "The hyperbolic tangent.", "tanh([1]) => [0.761594]", |c| unary(c, Unary::Tanh)),
    maths("erf(t)", "The error function.", "erf([1]) => [0.842701]", |c| unary(c, Unary::Erf)),
    maths("erfc(t)",
        "`1 - erf(t)`, accurate for large `t`.",
        "erfc([1]) => [0.157299]",
        |c| unary(c, Unary::Erfc)),
    maths("floor(t)", "Rounds down.", "floor([-1.5]) => [-2.0]", |c| unary(c, Unary::Floor)),
    maths("ceil(t)", "Rounds up.", "ceil([-1.5]) => [-1.0]", |c| unary(c, Unary::Ceil)),
    maths("round(t, decimals?)",
        "Rounds to the nearest integer, or to some decimals, and halves to the even one.",
        "round([0.5, 1.5]) => [0.0, 2.0]",
        |c| elementwise::round(&c.tensor("t")?, c.get_or("decimals", 0)?)),
    maths("is_nan|isnan(t)",
        "Whether it is NaN.",
        "is_nan([1.0, nan]) => [false, true]",
        |c| c.tensor("t")?.is_nan()),
    maths("is_inf|isinf(t)",
        "Whether it is infinite.",
        "is_inf([1.0, -inf]) => [false, true]",
        |c| is_inf(&c.tensor("t")?)),
    maths("is_finite|isfinite(t)",
        "Whether it is neither NaN nor infinite.",
        "is_finite([1.0, nan]) => [true, false]",
        |c| is_finite(&c.tensor("t")?)),
    maths("logical_not(t)",
        "The same as `!t`.",
        "logical_not([true, false]) => [false, true]",
        |c| c.tensor("t")?.not()),
    maths("add(a, b)", "The same as `a + b`.", "add([1, 2], 10) => [11, 12]", |c| binary(c, Binary::Add)),
    maths("sub|subtract(a, b)",
        "The same as `a - b`.",
        "sub([1, 2], 10) => [-9, -8]",
        |c| binary(c, Binary::Sub)),
    maths("mul|multiply(a, b)",
        "The same as `a * b`.",
        "mul([1, 2], 1.5) => [1.5, 3.0]",
        |c| binary(c, Binary::Mul)),
    maths("div|divide(a, b)",
        "The same as `a / b`: true division.",
        "div([7], 2) => [3.5]",
        |c| binary(c, Binary::Div)),
    maths("floor_div|floor_divide(a, b)",
        "The quotient, rounded toward minus infinity. An integer divided by zero gives 0.",
        "floor_div(-7, 2) => -4",
        |c| binary(c, Binary::FloorDiv)),
    maths("mod|remainder(a, b)",
        "The same as `a % b`: the remainder, with the sign of `b`.",
        "mod([-7], 2) => [1]",
        |c| binary(c, Binary::Mod)),
    maths("pow|power(a, b)",
        "The same as `a ** b`. Integers stay integers, so a negative power of them is an error. Two plain \
         numbers give a fraction.",
        "pow([2, 3], 4) => [16, 81]",
        pow),
    maths("atan2|arctan2(a, b)",
        "The angle of the point whose y is `a` and whose x is `b`.",
        "atan2([1], -1) => [2.356194]",
        |c| binary(c, Binary::Atan2)),
    maths("maximum(a, b)",
        "The larger of each pair; NaN if either is.",
        "maximum([1, 5], 3) => [3, 5]",
        |c| binary(c, Binary::Maximum)),
    maths("minimum(a, b)",
        "The smaller of each pair; NaN if either is.",
        "minimum([1, 5], 3) => [1, 3]",
        |c| binary(c, Binary::Minimum)),
    maths("squared_difference(a, b)",
        "`(a - b) ** 2`.",
        "squared_difference([1, 5], 3) => [4, 4]",
        |c| binary(c, Binary::Sub)?.square()),
    maths("equal(a, b)",
        "The same as `a == b`.",
        "equal([1, 2], 2) => [false, true]",
        |c| binary(c, Binary::Equal)),
    maths("not_equal(a, b)",
        "The same as `a != b`.",
        "not_equal([1, 2], 2) => [true, false]",
        |c| binary(c, Binary::NotEqual)),
    maths("less(a, b)",
        "The same as `a < b`.",
        "less([1, 2], 2) => [true, false]",
        |c| ordering(c, |a, b| a.less(b))),
    maths("less_equal(a, b)",
        "The same as `a <= b`.",
        "less_equal([2, 3], 2) => [true, false]",
        |c| ordering(c, |a, b| a.less_equal(b))),
    maths("greater(a, b)",
        "The same as `a > b`.",
        "greater([2, 3], 2) => [false, true]",
        |c| ordering(c, |a, b| a.greater(b))),
    maths("greater_equal(a, b)",
        "The same as `a >= b`.",
        "greater_equal([1, 2], 2) => [false, true]",
        |c| ordering(c, |a, b| a.greater_equal(b))),
    maths("logical_and(a, b)",
        "Whether both are true. `a & b` is the same for booleans, and bitwise for integers.",
        "logical_and([true, false], true) => [true, false]",
        |c| logical(c, Binary::And)),
    maths("logical_or(a, b)",
        "Whether either is true. `a | b` is the same for booleans, and bitwise for integers.",
        "logical_or([true, false], false) => [true, false]",
        |c| logical(c, Binary::Or)),
    maths("logical_xor(a, b)",
        "Whether just one is true. `a ^ b` is the same for booleans, and bitwise for integers.",
        "logical_xor([true, false], true) => [false, true]",
        |c| logical(c, Binary::Xor)),
    maths("bitwise_and(a, b)",
        "The same as `a & b`.",
        "bitwise_and([6], 3) => [2]",
        |c| binary(c, Binary::And)),
    maths("bitwise_or(a, b)", "The same as `a | b`.", "bitwise_or([6], 3) => [7]", |c| binary(c, Binary::Or)),
    maths("bitwise_xor(a, b)",
        "The same as `a ^ b`.",
        "bitwise_xor([6], 3) => [5]",
        |c| binary(c, Binary::Xor)),
    maths("bitwise_invert|bitwise_not(t)",
        "Flips each bit of an integer, or a boolean.",
        "bitwise_invert([0, 5]) => [-1, -6]",
        |c| bits::invert(&c.tensor("t")?)),
    maths("bitwise_left_shift|left_shift(a, b)",
        "The same as `a << b`. A count that is negative, or not below the dtype's bits, gives 0.",
        "bitwise_left_shift([1, 3], 2) => [4, 12]",
        |c| bits::shift(Binary::ShiftLeft, &c.tensor("a")?, &c.tensor("b")?)),
    maths("bitwise_right_shift|right_shift(a, b)",
        "The same as `a >> b`. A signed integer keeps its sign.",
        "bitwise_right_shift([-7, 7], 1) => [-4, 3]",
        |c| bits::shift(Binary::ShiftRight, &c.tensor("a")?, &c.tensor("b")?)),
    op("add_n(list)", "The sum of several tensors.", "add_n([[1, 2], [3, 4], [5, 6]]) => [9, 12]", add_n),
    maths("clip|clip_by_value(t, low?, high?, #{min, max})",
        "Limits values to a range. A bound of `()` is open. `min` and `max` are other names for the bounds.",
        "clip([-5, 1, 5], 0, 2) => [0, 1, 2]",
        clip),
    maths("where(condition, a, b)",
        "`a` where the condition holds, and `b` elsewhere.",
        "where([true, false], [1, 2], 0) => [1, 0]",
        |c| c.tensor("condition")?.select(&c.tensor("a")?, c.tensor("b")?)),
];

pub fn unary(c: &Call, op: Unary) -> Result<Tensor> {
    c.tensor("t")?.unary(op)
}

fn binary(c: &Call, op: Binary) -> Result<Tensor> {
    c.tensor("a")?.binary(op, &c.tensor("b")?)
}

fn ordering(c: &Call, compare: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let [a, b] = sort_keys(c.runtime(), [&c.tensor("a")?, &c.tensor("b")?])?;
    compare(&a, &b)
}

fn logical(c: &Call, op: Binary) -> Result<Tensor> {
    elementwise::logical(op, &c.tensor("a")?, &c.tensor("b")?)
}

fn pow(c: &Call) -> Result<Tensor> {
    let mut base = c.tensor("a")?;
    let exponent = c.tensor("b")?;
    let plain_integer = |name| c.raw(name).and_then(|value| value.as_int().ok());
    if let (Some(_), Some(..0)) = (plain_integer("a"), plain_integer("b")) {
        base = base.cast(DType::F64)?;
    }
    elementwise::power(&base, &exponent)
}

fn add_n(c: &Call) -> Result<Tensor> {
    let terms = c.tensors("list")?;
    let Some((first, rest)) = terms.split_first() else { bail!("the list is empty") };
    rest.iter().try_fold(first.clone(), |sum, term| sum.add(term))
}

fn clip(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let low = c.optional_tensor(c.either("low", "min")?)?;
    let high = c.optional_tensor(c.either("high", "max")?)?;
    elementwise::clip(&t, low.as_ref(), high.as_ref())
}

//! The quantised operators. Their sums of integers are exact, though floats carry them, which multiply far faster.

use super::Node;
use super::convolutions::{convolve, with_bias};
use crate::array::{DType, Kind, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{Reduction, Tensor, Unary};
use crate::io::onnx::channel_order::channels_first;
use crate::io::onnx::tensor::dtype_of;
use crate::ops::linalg::matmul;
use crate::ops::rearrange::repeat;
use crate::ops::reduce::Reducer;

/// So many products of differences of bytes stay below 2^24, up to which float32 has every integer.
const MAX_EXACT_TERMS: usize = 256;
/// A product of more such pieces is made in float64.
const MAX_PIECES: usize = 64;

/// A scale or a zero point, shaped to broadcast against `x`. A vector lies along `axis`.
fn along(values: &Tensor, x: &Tensor, axis: isize) -> Result<Tensor> {
    if values.shape.size() == Some(1) {
        return values.reshape(&[]);
    }
    if values.rank()? != 1 {
        return Ok(values.clone());
    }
    let rank = x.rank()?;
    (resolve_axis(axis, rank)? + 1..rank).try_fold(values.clone(), |values, _| values.expand_dims(-1))
}

/// The same by the node's attributes, which may give each block of elements its own value.
fn parameter(node: &Node, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let axis = node.get_or::<isize>("axis", 1)?;
    match node.get_or::<i64>("block_size", 0)? {
        block @ 1.. if values.shape.size() != Some(1) => {
            let extent = x.extent(axis)?;
            let repeated = repeat(values, &[extent.min(block as usize)], axis)?;
            repeated.narrow(axis, None, Some(extent as isize))
        }
        _ => along(values, x, axis),
    }
}

/// Rounds, with ties to even, then shifts and saturates.
fn to_integers(x: &Tensor, zero_point: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
    if dtype.kind() != Kind::Int || dtype.width() > 2 {
        bail!("only quantising to integers of 8 or 16 bits is supported");
    }
    let mut rounded = x.upcast()?.unary(Unary::Round)?;
    if let Some(zero_point) = zero_point {
        rounded = rounded.add(zero_point.cast(rounded.dtype)?)?;
    }
    let range = dtype.range();
    rounded.maximum(*range.start() as i64)?.minimum(*range.end() as i64)?.cast(dtype)
}

pub fn quantize(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let scale = parameter(node, &node.input(1)?, &x)?;
    // This refuses a zero point of 4 bits or of a float8 by its name.
    let zero_point = node.optional(2)?.map(|zero_point| parameter(node, &zero_point, &x)).transpose()?;
    let dtype = match (node.get_or::<i64>("output_dtype", 0)?, &zero_point) {
        (0, Some(zero_point)) => zero_point.dtype,
        (0, None) => DType::U8,
        (number, _) => dtype_of(number)?,
    };
    let precision = match node.get_or::<i64>("precision", 0)? {
        0 => scale.float_dtype(),
        number => dtype_of(number)?,
    };
    to_integers(&x.cast(precision)?.div(scale.cast(precision)?)?, zero_point.as_ref(), dtype)
}

pub fn dequantize(node: &Node) -> Result<Tensor> {
    let (x, _) = node.widened(0)?;
    let scale = parameter(node, &node.widened(1)?.0, &x)?;
    let dtype = match node.get_or::<i64>("output_dtype", 0)? {
        0 => scale.dtype,
        number => dtype_of(number)?,
    };
    let mut steps = x.cast(DType::F32)?;
    if node.has(2) {
        steps = steps.sub(parameter(node, &node.widened(2)?.0, &x)?.cast(DType::F32)?)?;
    }
    steps.mul(scale.upcast()?)?.cast(dtype)
}

pub fn dynamic_quantize(node: &Node) -> Result<Vec<Tensor>> {
    let x = node.input(0)?;
    let all = Reducer::default();
    let low = all.reduce(Reduction::Min, &x)?.minimum(0)?;
    let high = all.reduce(Reduction::Max, &x)?.maximum(0)?;
    let scale = high.not_equal(&low)?.select(&high.sub(&low)?.div(255)?, 1)?;
    let zero_point = to_integers(&low.neg()?.div(&scale)?, None, DType::U8)?;
    Ok(vec![to_integers(&x.div(&scale)?, Some(&zero_point), DType::U8)?, scale, zero_point])
}

/// An input of bytes less its zero point, as floats. A vector of zero points lies along `axis`.
fn centred(node: &Node, [position, zero_position]: [usize; 2], axis: isize, dtype: DType) -> Result<Tensor> {
    let x = node.input(position)?;
    if !matches!(x.dtype, DType::U8 | DType::I8) {
        bail!("only int8 and uint8 are supported, not {}", x.dtype);
    }
    match node.optional(zero_position)? {
        Some(zero_point) if zero_point.dtype != x.dtype => {
            bail!("values of {} cannot have a zero point of {}", x.dtype, zero_point.dtype)
        }
        Some(zero_point) => x.cast(dtype)?.sub(along(&zero_point, &x, axis)?.cast(dtype)?),
        None => x.cast(dtype),
    }
}

/// The sums as int32, which wraps. Each operand is the positions of its values and of its zero point.
fn integer_product(node: &Node, a: [usize; 2], b: [usize; 2]) -> Result<Tensor> {
    let terms = node.input(a[0])?.extent(-1)?;
    let is_long = terms > MAX_PIECES * MAX_EXACT_TERMS;
    let dtype = if is_long { DType::F64 } else { DType::F32 };
    let a = centred(node, a, -2, dtype)?;
    let b = node.precomputed(&centred(node, b, -1, dtype)?)?;
    // This also checks the shapes.
    let whole = matmul(&a, &b)?;
    if is_long {
        return whole.cast(DType::I64)?.cast(DType::I32);
    }
    let row_axis = if b.rank()? == 1 { 0 } else { -2 };
    let piece = |start: usize| {
        let [start, stop] = [start, start + MAX_EXACT_TERMS].map(|term| Some(term as isize));
        matmul(&a.narrow(-1, start, stop)?, &b.narrow(row_axis, start, stop)?)?.cast(DType::I32)
    };
    let mut later_starts = (MAX_EXACT_TERMS..terms).step_by(MAX_EXACT_TERMS);
    later_starts.try_fold(piece(0)?, |sums, start| sums.add(piece(start)?))
}

/// The same, with its channels last.
fn integer_convolution(node: &Node, x: [usize; 2], weights: [usize; 2]) -> Result<Tensor> {
    // The margin is for Winograd's method, which float32 may take, and whose terms need more bits.
    let filter = node.input(weights[0])?;
    let terms = filter.shape.size().unwrap_or(usize::MAX) / filter.extent(0)?.max(1);
    let dtype = if terms <= MAX_EXACT_TERMS / 16 { DType::F32 } else { DType::F64 };
    let sums = convolve(node, &centred(node, x, 1, dtype)?, &centred(node, weights, 0, dtype)?)?;
    sums.cast(DType::I64)?.cast(DType::I32)
}

pub fn mat_mul_integer(node: &Node) -> Result<Tensor> {
    integer_product(node, [0, 2], [1, 3])
}

pub fn conv_integer(node: &Node) -> Result<Tensor> {
    channels_first(&integer_convolution(node, [0, 2], [1, 3])?)
}

/// Takes sums, whose columns or channels are last, to the scale and zero point of the node's result.
fn requantized(node: &Node, sums: &Tensor) -> Result<Tensor> {
    let scale = |position, axis| along(&node.input(position)?, sums, axis)?.cast(DType::F32);
    let factor = scale(1, -2)?.mul(scale(4, -1)?)?.div(scale(6, -2)?)?;
    let zero_point = along(&node.input(7)?, sums, -2)?;
    to_integers(&sums.cast(DType::F32)?.mul(factor)?, Some(&zero_point), zero_point.dtype)
}

pub fn q_linear_mat_mul(node: &Node) -> Result<Tensor> {
    requantized(node, &integer_product(node, [0, 2], [3, 5])?)
}

pub fn q_linear_conv(node: &Node) -> Result<Tensor> {
    let sums = with_bias(integer_convolution(node, [0, 2], [3, 5])?, node.optional(8)?)?;
    channels_first(&requantized(node, &sums)?)
}

//! Operators that make tensors from a few numbers, random ones too.

use super::{Node, Operator, Value, op, ops, values};
use crate::array::{Array, DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor};
use crate::ops::creation::{arange, arange_at_run_time};
use crate::ops::nn;
use crate::ops::random::{Sampler, pick_by_weight};
use crate::ops::reduce::Reducer;

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    values("Constant",
        "value sparse_value value_int value_ints value_float value_floats value_string value_strings",
        constant),
    op("ConstantOfShape", "value", constant_of_shape),
    op("EyeLike", "dtype k", eye_like),
    // Ranges of 16-bit floats are always computed in a wider dtype.
    op("Range", "stash_type", range),
    op("RandomUniform", "shape dtype seed low high", |n| uniform(n, &sampler_of_shape(n)?)),
    op("RandomUniformLike", "dtype seed low high", |n| uniform(n, &sampler_like(n)?)),
    op("RandomNormal", "shape dtype seed mean scale", |n| normal(n, &sampler_of_shape(n)?)),
    op("RandomNormalLike", "dtype seed mean scale", |n| normal(n, &sampler_like(n)?)),
    op("Bernoulli", "dtype seed", bernoulli),
    op("Multinomial", "dtype seed sample_size", multinomial),
    ops("Dropout", "ratio seed", dropout),
];

fn constant(n: &Node) -> Result<Vec<Value>> {
    let [(name, _)] = n.step.attributes[..] else { bail!("it must have exactly one attribute") };
    let value = n.constant(name)?;
    if let Value::Tensor(tensor) = &value {
        n.application.folder.admit(tensor);
    }
    Ok(vec![value])
}

fn constant_of_shape(n: &Node) -> Result<Tensor> {
    let (dtype, scalar) = match n.attribute::<&Value>("value")? {
        None => (DType::F32, Scalar::Int(0)),
        Some(Value::Tensor(value)) if value.shape.size() == Some(1) && value.dtype.kind() <= Kind::Float => {
            (value.dtype, n.application.runtime.evaluate(value)?.get(0))
        }
        Some(_) => bail!("its `value` must be one number of a supported type"),
    };
    n.graph().literal(dtype, scalar)?.broadcast_to(&n.extents(0)?)
}

fn eye_like(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    if x.rank()? != 2 {
        bail!("it takes a matrix, not the shape {}", x.shape);
    }
    let column = x.iota_along(0)?.add(n.integer_tensor(n.get_or("k", 0)?)?)?;
    column.equal(x.iota_along(1)?)?.cast(n.dtype("dtype")?.unwrap_or(x.dtype))
}

fn range(n: &Node) -> Result<Tensor> {
    let [start, stop, step] = &[n.single(0)?, n.single(1)?, n.single(2)?];
    match [n.fixed(&n.input(0)?)?, n.fixed(&n.input(1)?)?, n.fixed(&n.input(2)?)?] {
        [Some(first), Some(end), Some(stride)] => {
            arange(n.graph(), &first.get(0), &end.get(0), &stride.get(0), Some(start.dtype))
        }
        [Some(first), None, Some(stride)]
            if [first.get(0), stride.get(0)] == [Scalar::Int(0), Scalar::Int(1)] =>
        {
            match &n.extents(1)?[..] {
                // The positions along an axis need no run to count.
                extents @ [Extent::Along(..)] => n.graph().iota(extents)?.cast(start.dtype),
                _ => arange_at_run_time(start, Some(stop), step),
            }
        }
        _ => arange_at_run_time(start, Some(stop), step),
    }
}

fn sampler(n: &Node, shape: Vec<Extent<Tensor>>, dtype: DType) -> Result<Sampler> {
    if !dtype.is_float() {
        bail!("it draws floats, not {dtype}");
    }
    let seed = n.attribute::<f64>("seed")?.map(f64::to_bits);
    Ok(Sampler { key: n.graph().random_key(seed)?, shape, dtype })
}

fn sampler_of_shape(n: &Node) -> Result<Sampler> {
    sampler(n, Extent::fixed(&n.get::<Vec<usize>>("shape")?), n.dtype("dtype")?.unwrap_or(DType::F32))
}

fn sampler_like(n: &Node) -> Result<Sampler> {
    let x = n.input(0)?;
    sampler(n, x.extents(), n.dtype("dtype")?.unwrap_or(x.dtype))
}

fn parameter(n: &Node, name: &str, default: f64) -> Result<Tensor> {
    n.graph().plain(Array::scalar(DType::F64, Scalar::Float(n.get_or(name, default)?))?)
}

fn uniform(n: &Node, sampler: &Sampler) -> Result<Tensor> {
    sampler.uniform(&parameter(n, "low", 0.0)?, &parameter(n, "high", 1.0)?)
}

fn normal(n: &Node, sampler: &Sampler) -> Result<Tensor> {
    sampler.normal(&parameter(n, "mean", 0.0)?, &parameter(n, "scale", 1.0)?)
}

fn bernoulli(n: &Node) -> Result<Tensor> {
    let chances = n.input(0)?;
    let draws = sampler(n, chances.extents(), chances.upcast()?.dtype)?.standard_uniform()?;
    draws.less(&chances)?.cast(n.dtype("dtype")?.unwrap_or(chances.dtype))
}

fn multinomial(n: &Node) -> Result<Tensor> {
    let logits = n.input(0)?.upcast()?;
    let shape = vec![logits.extent_along(0, 0), Extent::Fixed(n.get_or("sample_size", 1)?)];
    let draws = sampler(n, shape, logits.dtype)?.standard_uniform()?;
    let weights = nn::softmax(&logits, &Reducer::along(&[-1]))?;
    pick_by_weight(&weights, &draws)?.cast(n.dtype("dtype")?.unwrap_or(DType::I32))
}

/// Gives the mask too. It drops nothing unless its third input says that this is training.
fn dropout(n: &Node) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let mask_dtype = if n.opset() < 10 { x.dtype } else { DType::Bool };
    if !n.has(2) || n.folded(&n.single(2)?)?.is_some_and(|is_training| is_training.get(0).as_int() == 0) {
        let mask = n.graph().literal(mask_dtype, Scalar::Int(1))?.broadcast_to(&x.extents())?;
        return Ok(vec![x, mask]);
    }
    let rate = if n.has(1) { n.single(1)? } else { parameter(n, "ratio", 0.5)? };
    let seed = n.attribute::<i64>("seed")?.map(|seed| seed as u64);
    let gains = nn::dropout(&x.upcast()?.full_like(1)?, &rate, Some(&n.single(2)?), seed)?;
    Ok(vec![x.mul(&gains)?.cast(x.dtype)?, gains.cast(mask_dtype)?])
}

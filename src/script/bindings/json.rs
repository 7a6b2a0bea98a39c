//! Between Rhai's values and JSON's.

use rhai::{Dynamic, Map};
use serde_json::Value;

use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::runtime::Runtime;
use crate::script::engine::convert::{describe, plain_array};
use crate::script::engine::limits;

/// Less than the parser's own limit, so that what is saved can be loaded.
const DEEPEST_NESTING: usize = 64;

/// `null` stands for each of JSON's nulls.
pub fn from_json(value: Value, null: &Dynamic) -> Dynamic {
    match value {
        Value::Null => null.clone(),
        Value::Bool(truth) => truth.into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Dynamic::from)
        }
        Value::String(text) => text.into(),
        Value::Array(items) => {
            Dynamic::from_array(items.into_iter().map(|item| from_json(item, null)).collect())
        }
        Value::Object(entries) => Dynamic::from_map(
            entries.into_iter().map(|(key, item)| (key.into(), from_json(item, null))).collect(),
        ),
    }
}

pub fn array_from_json(value: Value, dtype: DType) -> Result<Array> {
    let array = plain_array(&from_json(value, &f64::NAN.into()))?;
    array.ok_or_else(|| invalid!("with a `dtype`, the file must hold arrays and no objects"))?.convert(dtype)
}

/// Tensors are evaluated in one run, and become nested arrays.
pub fn to_json(runtime: &Runtime, value: &Dynamic) -> Result<Value> {
    let (value, mut tensors) = (value.flatten_clone(), Vec::new());
    let without_tensors = nested(&value, 0, &mut |tensor| {
        tensors.push(tensor.clone());
        Ok(Value::Null)
    })?;
    if tensors.is_empty() {
        return Ok(without_tensors);
    }
    let mut arrays = runtime.evaluate_all(&tensors)?.into_iter();
    nested(&value, 0, &mut |tensor| {
        let array = arrays.next().expect("the first walk met the same tensors").convert(tensor.dtype)?;
        limits::check_plain_dims(array.dims())?;
        elements(&array, array.dims(), 0)
    })
}

fn nested(
    value: &Dynamic,
    depth: usize,
    of_tensor: &mut impl FnMut(&Tensor) -> Result<Value>,
) -> Result<Value> {
    if depth > DEEPEST_NESTING {
        bail!("values may be nested {DEEPEST_NESTING} deep at most");
    }
    if let Some(items) = value.read_lock::<rhai::Array>() {
        return items.iter().map(|item| nested(item, depth + 1, of_tensor)).collect();
    }
    if let Some(entries) = value.read_lock::<Map>() {
        return entries
            .iter()
            .map(|(key, item)| Ok((key.to_string(), nested(item, depth + 1, of_tensor)?)))
            .collect();
    }
    if let Some(tensor) = value.read_lock::<Tensor>() {
        return of_tensor(&tensor);
    }
    if let Ok(number) = value.as_float() {
        return float(number);
    }
    if value.is_string() || value.is_char() {
        return Ok(value.to_string().into());
    }
    (value.as_int().map(Value::from))
        .or_else(|_| value.as_bool().map(Value::from))
        .or_else(|_| value.as_unit().map(Value::from))
        .map_err(|_| invalid!("JSON cannot hold {}", describe(value)))
}

fn elements(array: &Array, dims: &[usize], at: usize) -> Result<Value> {
    if let Some((&extent, rest)) = dims.split_first() {
        return (0..extent).map(|item| elements(array, rest, at * extent + item)).collect();
    }
    match array.get(at) {
        Scalar::Bool(truth) => Ok(truth.into()),
        Scalar::Text(text) => Ok((*text).into()),
        Scalar::Int(integer) => Ok(i64::try_from(integer).map_or(Value::from(integer as u64), Value::from)),
        Scalar::Float(value) if array.dtype() == DType::F64 => float(value),
        // By way of its shortest digits, so that 0.1 is not written as 0.10000000149011612.
        Scalar::Float(value) => float((value as f32).to_string().parse().unwrap_or(value)),
    }
}

/// NaN becomes null, as in pandas.
fn float(value: f64) -> Result<Value> {
    if value.is_infinite() {
        bail!("JSON cannot hold {value}; save it as .npy or .csv");
    }
    Ok(value.into())
}

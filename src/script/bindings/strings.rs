//! Orders and parses tensors of strings. Kernels see only handles, so this work is done at once, on the host,
//! and only for strings that cannot change.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::array::{Array, DType, Kind, Scalar};
use crate::error::{Result, invalid};
use crate::graph::Tensor;
use crate::io::csv;
use crate::runtime::Runtime;

pub fn is_fixed_text(t: &Tensor) -> bool {
    t.dtype == DType::Text && t.volatility.is_fixed()
}

fn texts(array: &Array) -> impl Iterator<Item = Arc<str>> {
    array.scalars().filter_map(|scalar| if let Scalar::Text(text) = scalar { Some(text) } else { None })
}

/// Replaces strings by integers that are in the same order. Any other operands stay as they are.
pub fn sort_keys<const N: usize>(runtime: &Runtime, operands: [&Tensor; N]) -> Result<[Tensor; N]> {
    let mut keys = operands.map(Tensor::clone);
    if !keys.iter().all(is_fixed_text) {
        return Ok(keys);
    }
    let arrays = runtime.evaluate_all(&keys)?;
    let mut ranks: BTreeMap<Arc<str>, i32> = arrays.iter().flat_map(texts).map(|text| (text, 0)).collect();
    for (rank, place) in ranks.values_mut().zip(0..) {
        *rank = place;
    }
    for (key, array) in keys.iter_mut().zip(&arrays) {
        let numbers: Vec<i32> = texts(array).map(|text| ranks[&text]).collect();
        *key = runtime.graph.constant(Array::from_slice(DType::I32, array.dims(), &numbers)?);
    }
    Ok(keys)
}

/// Reads each string as a cell of a table, so a missing value is NaN.
pub fn parse(runtime: &Runtime, t: &Tensor, dtype: DType) -> Result<Tensor> {
    let array = runtime.evaluate(t)?;
    let number = |text: Arc<str>| match csv::parse_number(&text) {
        Some(Scalar::Float(_)) if dtype.kind() == Kind::Int => {
            Err(invalid!("\"{text:.60}\" is not an integer"))
        }
        Some(number) => Ok(number),
        None => Err(invalid!("\"{text:.60}\" is not a number; replace it first, such as by \"nan\"")),
    };
    let numbers: Vec<Scalar> = texts(&array).map(number).collect::<Result<_>>()?;
    Ok(runtime.graph.constant(Array::from_scalars(dtype, array.dims(), numbers)?))
}

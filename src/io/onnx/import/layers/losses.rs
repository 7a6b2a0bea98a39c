//! The two losses. Their classes lie along axis 1.

use super::Node;
use super::normalisation::log_softmax;
use crate::array::DType;
use crate::error::{Result, bail};
use crate::graph::Tensor;
use crate::ops::reduce::Reducer;
use crate::ops::slicing::gather;

pub fn softmax_cross_entropy(node: &Node) -> Result<Vec<Tensor>> {
    let scores = node.input(0)?;
    let log_probabilities = log_softmax(&scores.upcast()?, &Reducer::along(&[1]))?;
    let loss = negative_log_likelihood(node, &log_probabilities)?;
    Ok(vec![loss.cast(scores.dtype)?, log_probabilities.cast(scores.dtype)?])
}

pub fn negative_log_likelihood(node: &Node, log_probabilities: &Tensor) -> Result<Tensor> {
    let x = log_probabilities;
    let mut classes = node.input(1)?;
    if x.rank()? < 2 || !classes.shape.may_equal(&Reducer::along(&[1]).sum(x)?.shape) {
        bail!("labels of shape {} do not fit scores of shape {}", classes.shape, x.shape);
    }
    let mut is_counted = classes.equal(&classes)?;
    if let Some(ignored) = node.attribute::<i64>("ignore_index")? {
        is_counted = classes.cast(DType::I64)?.not_equal(ignored)?;
        classes = is_counted.select(&classes, 0)?;
    }
    let classes = x.checked_indices(&classes, 1)?;
    let picked = x.gather(&classes.expand_dims(1)?, 1, true)?.squeeze(Some(&[1]))?.upcast()?;
    let weights = match node.optional(2)? {
        Some(weights) => gather(&weights, &classes, 0)?.cast(picked.dtype)?,
        None => picked.full_like(1)?,
    };
    let losses = is_counted.select(&picked.neg()?.mul(&weights)?, 0)?;
    let all = Reducer::default();
    let loss = match node.get_or("reduction", "mean")? {
        "none" => losses,
        "sum" => all.sum(&losses)?,
        "mean" => all.sum(&losses)?.div(all.sum(&is_counted.select(&weights, 0)?)?)?,
        other => bail!("`reduction` cannot be \"{other}\""),
    };
    loss.cast(x.dtype)
}

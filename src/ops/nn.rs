//! The layers of neural networks: activations and losses. Those of several steps compute in at least float32.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::in_full_precision;
use super::random::Sampler;
use super::reduce::Reducer;
use crate::array::{DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Partition, Softmax, Tensor, TensorLike, Unary, promote_pair};

pub fn relu6(x: &Tensor) -> Result<Tensor> {
    x.greater_equal(6)?.select(&6.typed_like(x)?, x.unary(Unary::Relu)?)
}

pub fn leaky_relu(x: &Tensor, slope: &Tensor) -> Result<Tensor> {
    x.greater(0)?.select(x, x.mul(slope)?)
}

pub fn elu(x: &Tensor, alpha: &Tensor) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let is_positive = x.greater(0)?;
        // The operand is replaced too, not only the result, so that the gradient meets no 0 * inf.
        let negative = is_positive.select(&0.typed_like(x)?, x)?;
        is_positive.select(x, negative.unary(Unary::Expm1)?.mul(alpha)?)
    })
}

pub fn silu(x: &Tensor) -> Result<Tensor> {
    in_full_precision(x, |x| x.mul(x.sigmoid()?))
}

/// Through `erfc` or `sigmoid`, since `1 + erf` and `1 + tanh` cancel for negative inputs.
pub fn gelu(x: &Tensor, approximate: bool) -> Result<Tensor> {
    in_full_precision(x, |x| {
        if approximate {
            // (1 + tanh(u)) / 2 = sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 * x^3).
            let cubic = x.square()?.mul(0.044_715)?.add(1)?.mul(x)?;
            let cdf = cubic.mul(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?.sigmoid()?;
            x.mul(cdf)
        } else {
            let half_x = x.mul(0.5)?;
            let twice_cdf = x.mul(-FRAC_1_SQRT_2)?.unary(Unary::Erfc)?;
            half_x.mul(twice_cdf)
        }
    })
}

pub fn softmax(x: &Tensor, reducer: &Reducer) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let shifted = x.sub(reducer.detached_max(x)?)?;
        let exps = shifted.exp()?;
        exps.div(reducer.keepdims().sum(&exps)?)
    })
}

pub fn log_softmax(x: &Tensor, reducer: &Reducer) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let shifted = x.sub(reducer.detached_max(x)?)?;
        let sum_exp = reducer.keepdims().sum(&shifted.exp()?)?;
        shifted.sub(sum_exp.log()?)
    })
}

/// The natural logarithm. That of a softmax or of its denominator is taken from the logits, so it neither underflows
/// nor loses the digits of a result near 0.
pub fn log(x: &Tensor) -> Result<Tensor> {
    let plain = x.unary(Unary::Log)?;
    let precise = match (Softmax::of(x), Partition::of(x)) {
        // Its breakpoint is called only if it is computed.
        _ if x.hook().is_some() => return Ok(plain),
        (Some(Softmax { partition, .. }), _) => {
            partition.shifted.upcast()?.sub(log_partition(&partition)?)?
        }
        (_, Some(partition)) => log_partition(&partition)?,
        _ => return Ok(plain),
    };
    precise.cast(plain.dtype)?.with_gradient_of(&plain)
}

/// The largest logit's term, which is 1, is left out of the sum.
fn log_partition(partition: &Partition) -> Result<Tensor> {
    let shifted = partition.shifted.upcast()?;
    let reducer = Reducer { axes: partition.axes.clone(), keepdims: true };
    let is_largest = shifted.equal(0)?.cast(shifted.dtype)?;
    let others = reducer.sum(&shifted.exp()?.sub(&is_largest)?)?;
    let ties = reducer.sum(&is_largest)?.sub(1)?;
    others.add(ties)?.unary(Unary::Log1p)
}

pub fn bias_add(x: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let extents = x.shape.extent(-1)?.zip(bias.shape.extent(-1)?);
    if bias.shape.rank().is_some_and(|rank| rank != 1) || extents.is_some_and(|(a, b)| a != b) {
        bail!("a bias of shape {} does not match the last axis of the shape {}", bias.shape, x.shape);
    }
    x.add(bias)
}

pub fn dropout(x: &Tensor, rate: &Tensor, training: Option<&Tensor>, seed: Option<u64>) -> Result<Tensor> {
    if let Some(rates) = rate.plain()
        && let Some(rate) = rates.scalars().find(|rate| !(0.0..=1.0).contains(&rate.as_f64()))
    {
        bail!("the rate must be from 0 to 1, not {rate}");
    }
    in_full_precision(x, |x| {
        let mut rate = rate.cast(x.dtype)?;
        if let Some(training) = training {
            rate = training.select(&rate, 0)?;
        }
        let sampler = Sampler { key: x.graph.random_key(seed)?, shape: x.extents(), dtype: x.dtype };
        let is_kept = sampler.standard_uniform()?.greater_equal(&rate)?;
        // A rate of 1 keeps nothing, and must not divide by zero.
        let keep_probability = rate.less(1)?.select(&rate.rsub(1)?, 1)?;
        let scaled = x.mul(keep_probability.reciprocal()?)?;
        is_kept.select(&scaled, 0)
    })
}

/// The one-hot encoding as booleans, along a new last axis. A class out of range is an error.
pub fn one_hot_mask(classes: &Tensor, depth: Extent<Tensor>) -> Result<Tensor> {
    if classes.dtype.kind() != Kind::Int && classes.shape.size() != Some(0) {
        bail!("classes must be integers, not {}; cast them first", classes.dtype);
    }
    let known =
        if let Extent::Fixed(depth) = depth { format!(" for {depth} classes") } else { String::new() };
    let all_classes = classes.graph.iota(&[depth])?;
    let classes = classes.cast(DType::I64)?;
    let in_range = classes.greater_equal(0)?.and(classes.less(all_classes.count(None)?)?)?;
    let classes = classes.guard(&in_range, format!("class {{}} is out of range{known}"))?;
    classes.expand_dims(-1)?.equal(all_classes)
}

/// `labels` in the shape of `like`. Broadcasting them in silence would give a wrong loss.
fn check_labels(labels: &Tensor, like: &Tensor, logits: &Tensor) -> Result<Tensor> {
    if !labels.shape.may_equal(&like.shape) {
        bail!("logits of shape {} need labels of shape {}, not {}", logits.shape, like.shape, labels.shape);
    }
    labels.reshape(&like.extents())
}

/// A row of the class `ignored` gives 0. `smoothing` is the share of each label that is spread over all classes.
pub fn sparse_softmax_cross_entropy(
    logits: &Tensor,
    classes: &Tensor,
    ignored: Option<i64>,
    smoothing: f64,
) -> Result<Tensor> {
    if !(0.0..=1.0).contains(&smoothing) {
        bail!("`label_smoothing` must be from 0 to 1, not {smoothing}");
    }
    let reducer = Reducer::along(&[-1]);
    in_full_precision(logits, |logits| {
        let max = reducer.detached_max(logits)?;
        let shifted = logits.sub(&max)?;
        let mut classes = check_labels(classes, &reducer.squeeze(max)?, logits)?;
        let mut is_counted = None;
        if let Some(ignored) = ignored {
            let ignored = logits.graph.argument(DType::I64, Scalar::Int(ignored.into()))?;
            classes = is_counted.insert(classes.not_equal(ignored)?).select(&classes, 0)?;
        }
        let is_target = one_hot_mask(&classes, logits.extent_along(-1, 0))?;
        let mut target_logit = reducer.sum(&is_target.select(&shifted, 0)?)?;
        if smoothing > 0.0 {
            let mean_logit = reducer.sum(&shifted)?.div(logits.count(Some(&[-1]))?)?;
            target_logit = target_logit.mul(1.0 - smoothing)?.add(mean_logit.mul(smoothing)?)?;
        }
        let log_sum_exp = reducer.sum(&shifted.exp()?)?.log()?;
        let losses = log_sum_exp.sub(target_logit)?;
        match is_counted {
            Some(is_counted) => is_counted.select(&losses, 0),
            None => Ok(losses),
        }
    })
}

pub fn softmax_cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let reducer = Reducer::along(&[-1]);
    let [logits, labels] = promote_pair(logits, labels)?;
    in_full_precision(&logits, |logits| {
        let log_probs = log_softmax(logits, &reducer)?;
        let labels = check_labels(&labels, logits, logits)?;
        // A class that is masked out and has no weight adds nothing, rather than 0 * inf.
        let is_masked = log_probs.equal(f64::NEG_INFINITY)?.and(labels.equal(0)?)?;
        let losses = is_masked.select(&0.typed_like(&log_probs)?, log_probs.neg()?)?;
        reducer.sum(&losses.mul(labels)?)
    })
}

pub fn sigmoid_cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let [logits, mut labels] = promote_pair(logits, labels)?;
    in_full_precision(&logits, |logits| {
        if labels.shape.rank() != Some(0) {
            labels = check_labels(&labels, logits, logits)?;
        }
        let labels = labels.cast(logits.dtype)?;
        // -log(sigmoid(x)) = softplus(-x), and -log(1 - sigmoid(x)) = softplus(x).
        let positive_loss = logits.neg()?.unary(Unary::Softplus)?.mul(&labels)?;
        let negative_loss = logits.unary(Unary::Softplus)?.mul(labels.rsub(1)?)?;
        positive_loss.add(negative_loss)
    })
}

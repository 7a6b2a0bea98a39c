//! Activations, normalisations and losses.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::in_full_precision;
use super::random::Draw;
use super::reduce::Over;
use crate::array::{DType, Kind};
use crate::error::{Result, bail};
use crate::graph::{Extent, Operand, Tensor, Unary, promote};

pub fn relu6(x: &Tensor) -> Result<Tensor> {
    x.greater_equal(6)?.select(&6.beside(x)?, x.unary(Unary::Relu)?)
}

pub fn leaky_relu(x: &Tensor, slope: &Tensor) -> Result<Tensor> {
    x.greater(0)?.select(x, x.mul(slope)?)
}

pub fn silu(x: &Tensor) -> Result<Tensor> {
    in_full_precision(x, |x| x.mul(x.sigmoid()?))
}

/// Through `erfc` or `sigmoid`, since `1 + erf` and `1 + tanh` cancel for negative inputs.
pub fn gelu(x: &Tensor, approximate: bool) -> Result<Tensor> {
    in_full_precision(x, |x| match approximate {
        false => x.mul(0.5)?.mul(x.mul(-FRAC_1_SQRT_2)?.unary(Unary::Erfc)?),
        true => {
            let inner = x.square()?.mul(0.044_715)?.add(1)?.mul(x)?;
            x.mul(inner.mul(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?.sigmoid()?)
        }
    })
}

pub fn softmax(x: &Tensor, over: &Over) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let powers = x.sub(over.peak(x)?)?.exp()?;
        powers.div(over.kept().sum(&powers)?)
    })
}

pub fn log_softmax(x: &Tensor, over: &Over) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let shifted = x.sub(over.peak(x)?)?;
        shifted.sub(over.kept().sum(&shifted.exp()?)?.log()?)
    })
}

pub fn bias_add(x: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let extents = x.shape.extent(-1)?.zip(bias.shape.extent(-1)?);
    if bias.shape.rank().is_some_and(|rank| rank != 1) || extents.is_some_and(|(a, b)| a != b) {
        bail!("a bias of shape {} does not match the last axis of the shape {}", bias.shape, x.shape);
    }
    x.add(bias)
}

pub fn dropout(x: &Tensor, rate: &Tensor, training: Option<&Tensor>, seed: Option<u64>) -> Result<Tensor> {
    if let Some(rate) =
        rate.plain().and_then(|plain| plain.scalars().find(|rate| !(0.0..=1.0).contains(&rate.as_f64())))
    {
        bail!("the rate must be from 0 to 1, not {rate}");
    }
    in_full_precision(x, |x| {
        let rate = rate.cast(x.dtype)?;
        let rate = training.map_or(Ok(rate.clone()), |training| training.select(&rate, 0))?;
        let is_kept = Draw { graph: x.graph.clone(), shape: x.extents(), dtype: x.dtype, seed }
            .unit()?
            .greater_equal(&rate)?;
        is_kept.select(&x.mul(rate.less(1)?.select(&rate.sub_from(1)?, 1)?.reciprocal()?)?, 0)
    })
}

fn scale_and_shift(x: Tensor, scale: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
    let scaled = scale.map_or(Ok(x.clone()), |scale| x.mul(scale))?;
    bias.map_or(Ok(scaled.clone()), |bias| scaled.add(bias))
}

pub fn layer_norm(
    x: &Tensor,
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    over: &Over,
    epsilon: f64,
) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let centred = over.centred(x)?;
        let spread = over.kept().mean(&centred.square()?)?.add(epsilon)?.rsqrt()?;
        scale_and_shift(centred.mul(spread)?, scale, bias)
    })
}

pub fn batch_norm(
    x: &Tensor,
    [mean, variance]: [&Tensor; 2],
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let spread = variance.cast(x.dtype)?.add(epsilon)?.rsqrt()?;
        scale_and_shift(x.sub(mean)?.mul(spread)?, scale, bias)
    })
}

/// Whether each of the last axis's `depth` positions is the class. A class out of range is an error.
pub fn class_mask(classes: &Tensor, depth: Extent<Tensor>) -> Result<Tensor> {
    if classes.dtype.kind() != Kind::Int && classes.shape.size() != Some(0) {
        bail!("classes must be integers, not {}; cast them first", classes.dtype);
    }
    let known =
        if let Extent::Fixed(depth) = depth { format!(" for {depth} classes") } else { String::new() };
    let (positions, classes) = (classes.graph.iota(&[depth])?, classes.cast(DType::I64)?);
    let in_range = classes.greater_equal(0)?.and(classes.less(positions.count(None)?)?)?;
    classes.guard(&in_range, format!("class {{}} is out of range{known}"))?.expand_dims(-1)?.equal(positions)
}

/// `labels` in the shape of `like`. Broadcasting them in silence would give a wrong loss.
fn matching(labels: &Tensor, like: &Tensor, logits: &Tensor) -> Result<Tensor> {
    if !labels.shape.may_equal(&like.shape) {
        bail!("logits of shape {} need labels of shape {}, not {}", logits.shape, like.shape, labels.shape);
    }
    labels.reshape(&like.extents())
}

pub fn sparse_softmax_cross_entropy(logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
    let over = Over::axes(&[-1]);
    in_full_precision(logits, |logits| {
        let peak = over.peak(logits)?;
        let shifted = logits.sub(&peak)?;
        let classes = matching(classes, &over.finish(peak)?, logits)?;
        let picked = over.sum(&class_mask(&classes, logits.extent_along(-1, 0))?.select(&shifted, 0)?)?;
        over.sum(&shifted.exp()?)?.log()?.sub(picked)
    })
}

pub fn softmax_cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let (over, shared) = (Over::axes(&[-1]), promote(&[logits, labels])?);
    in_full_precision(&shared[0], |logits| {
        let (logs, labels) = (log_softmax(logits, &over)?, matching(&shared[1], logits, logits)?);
        // A class that is masked out and has no weight adds nothing, rather than 0 * inf.
        let is_masked = logs.equal(f64::NEG_INFINITY)?.and(labels.equal(0)?)?;
        over.sum(&is_masked.select(&0.beside(&logs)?, logs.neg()?)?.mul(labels)?)
    })
}

pub fn sigmoid_cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let shared = promote(&[logits, labels])?;
    in_full_precision(&shared[0], |logits| {
        let labels = if labels.shape.rank() == Some(0) {
            shared[1].clone()
        } else {
            matching(&shared[1], logits, logits)?
        };
        let labels = labels.cast(logits.dtype)?;
        let if_true = logits.neg()?.unary(Unary::Softplus)?.mul(&labels)?;
        if_true.add(logits.unary(Unary::Softplus)?.mul(labels.sub_from(1)?)?)
    })
}

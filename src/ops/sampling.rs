//! Chooses a class for each row of logits, as a language model chooses its next token.

use super::elementwise::is_finite;
use super::nn::softmax;
use super::random::Sampler;
use super::reduce::{Reducer, top_k};
use crate::error::{Result, bail};
use crate::graph::{Reduction, Tensor};

pub struct Options {
    /// One for all rows, or one for each.
    pub temperature: Tensor,
    /// 0 keeps every class.
    pub top_k: usize,
    pub top_p: f64,
    pub seed: Option<u64>,
}

/// The temperature applies first, then `top_k`, then `top_p`, as in `transformers`.
pub fn sample(logits: &Tensor, options: &Options) -> Result<Tensor> {
    if logits.rank()? == 0 || logits.extent(-1)? == 0 {
        bail!("the logits must have a last axis with at least one class, not the shape {}", logits.shape);
    }
    if !(0.0..=1.0).contains(&options.top_p) {
        bail!("`top_p` must be from 0 to 1, not {}", options.top_p);
    }
    let mut is_greedy = false;
    if let Some(temperatures) = options.temperature.plain() {
        if let Some(odd) = temperatures.scalars().find(|each| !(0.0..f64::INFINITY).contains(&each.as_f64()))
        {
            bail!("`temperature` must be finite, and 0 or more, not {odd}");
        }
        is_greedy = temperatures.scalars().all(|each| each.as_f64() == 0.0);
    }
    if is_greedy || options.top_k == 1 || options.top_p == 0.0 {
        return Reducer::along(&[-1]).arg_reduce(Reduction::Max, logits);
    }

    let logits = logits.upcast()?.stop_gradient()?;
    let classes = logits.extent(-1)?;
    let kept = if options.top_k == 0 { classes } else { options.top_k.min(classes) };
    if kept == classes && options.top_p == 1.0 {
        return draw(&logits, options)?.squeeze(Some(&[-1]));
    }
    let largest = top_k(&logits, kept)?;
    let place = draw(&largest[0], options)?;
    largest[1].gather(&place, -1, true)?.squeeze(Some(&[-1]))
}

/// A position along the last axis, which is kept. With a `top_p` below 1, the logits must be in falling order.
///
/// The largest of the logits plus Gumbel noise has the softmax's distribution, and takes no scan to find.
fn draw(logits: &Tensor, options: &Options) -> Result<Tensor> {
    let rows = Reducer::along(&[-1]).keepdims();
    let temperature = options.temperature.cast(logits.dtype)?.expand_dims(-1)?;
    let largest = rows.reduce(Reduction::Max, logits)?;
    let mut scores = logits.sub(&largest)?;
    if options.top_p < 1.0 {
        let divisor = temperature.maximum(f64::from(f32::MIN_POSITIVE))?;
        let shares = softmax(&scores.div(divisor)?, &rows)?;
        let share_before = shares.scan(Reduction::Sum, -1)?.sub(&shares)?;
        scores = share_before.less(options.top_p)?.select(&scores, f64::NEG_INFINITY)?;
    }
    let key = logits.graph.random_key(options.seed)?;
    let noise = Sampler { key, shape: logits.extents(), dtype: logits.dtype }.standard_gumbel()?;
    let place = rows.arg_reduce(Reduction::Max, &scores.add(noise.mul(&temperature)?)?)?;

    let is_proper = is_finite(&largest)?.and(is_finite(&temperature)?)?.and(temperature.greater_equal(0)?)?;
    let message =
        "sample: each row's largest logit must be finite, and the temperature finite and not negative";
    place.guard(&is_proper, message.into())
}

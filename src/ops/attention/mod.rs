//! The function `attention`. It writes the formula out, and `graph::PlainAttention` fuses that where it can.

mod find;

pub use find::{fused_if_attention, fused_if_safe_attention};

use super::nn;
use super::reduce::Reducer;
use crate::array::{DType, Kind, Scalar, Shape};
use crate::error::{Result, bail};
use crate::graph::{Context, Extent, Op, PlainAttention, Tensor, TensorLike, Unary, promote};

#[derive(Default)]
pub struct Options {
    /// A query sees no later key, with the last query at the last key.
    pub is_causal: bool,
    /// True where a key is seen.
    pub mask: Option<Tensor>,
    pub bias: Option<Tensor>,
    pub scale: Option<Tensor>,
    /// The scaled products are squashed to lie within this of 0, before the bias is added.
    pub softcap: Option<f64>,
    /// How many keys count.
    pub length: Option<Tensor>,
    pub dropout: Option<Tensor>,
    pub seed: Option<u64>,
}

/// On `[…, heads, length, depth]`, where `k` and `v` may have fewer heads.
pub fn attention(q: &Tensor, k: &Tensor, v: &Tensor, mut options: Options) -> Result<Tensor> {
    check_shapes(q, k, v)?;
    check_options(&options)?;
    let mut inputs = promote(&[q, k, v])?;
    // Only the inputs wait for control dependencies, so that nothing comes between the nodes that are fused.
    let read = |input: &Tensor| match input.plain() {
        Some(_) => Ok(input.clone()),
        None => input.graph.build(Op::Identity, input.dtype, [input.clone()]),
    };
    for input in &mut inputs {
        *input = read(&input.cast(input.float_dtype())?)?;
    }
    let Options { mask, bias, scale, length, dropout, .. } = &mut options;
    for option in [mask, bias, scale, length, dropout].into_iter().flatten() {
        *option = read(option)?;
    }
    q.graph
        .with_context(Context::clear_dependencies, || by_groups(&inputs[0], &inputs[1], &inputs[2], options))
}

fn differ(a: Option<usize>, b: Option<usize>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a != b)
}

fn check_shapes(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<()> {
    for (name, input) in [("q", q), ("k", k), ("v", v)] {
        if input.rank()? < 2 {
            bail!("`{name}` must be `[…, length, depth]`, not of shape {}", input.shape);
        }
    }
    if differ(q.shape.extent(-1)?, k.shape.extent(-1)?) {
        bail!("queries of shape {} and keys of shape {} differ in depth, their last axis", q.shape, k.shape);
    }
    if differ(k.shape.extent(-2)?, v.shape.extent(-2)?) {
        bail!("keys of shape {} and values of shape {} differ in length", k.shape, v.shape);
    }
    Ok(())
}

fn check_options(options: &Options) -> Result<()> {
    if let Some(mask) = options.mask.as_ref().filter(|mask| mask.dtype != DType::Bool) {
        bail!("`mask` must hold booleans, not {}; numbers that add to the scores are a `bias`", mask.dtype);
    }
    if options.bias.as_ref().is_some_and(|bias| bias.dtype == DType::Bool) {
        bail!("`bias` must hold numbers; booleans that hide keys are a `mask`");
    }
    if let Some(length) = &options.length
        && (length.dtype.kind() != Kind::Int || length.shape.rank().is_some_and(|rank| rank > 0))
    {
        bail!("`length` must be one integer, not {} of shape {}", length.dtype, length.shape);
    }
    Ok(())
}

/// Gives the query heads that share a key head an axis of their own, along which keys and values broadcast.
fn by_groups(q: &Tensor, k: &Tensor, v: &Tensor, mut options: Options) -> Result<Tensor> {
    let heads_of = |x: &Tensor| x.shape.extent(-3).unwrap_or(Some(1));
    check_broadcasts(q, k, &options)?;
    let (Some(heads), Some(groups)) = (heads_of(q), heads_of(k)) else { return attend(q, k, v, &options) };
    if groups == heads || groups == 1 || heads == 1 {
        return attend(q, k, v, &options);
    }
    if groups == 0 || heads % groups != 0 || differ(heads_of(v), Some(groups)) {
        bail!(
            "keys of shape {} and values of shape {} need one number of heads, which divides the queries' {heads}",
            k.shape,
            v.shape
        );
    }

    let split_heads = |x: &Tensor| {
        if heads_of(x) == Some(1) {
            return if x.rank()? >= 3 { x.expand_dims(-3) } else { Ok(x.clone()) };
        }
        let mut extents = x.extents();
        let axis = x.rank()? - 3;
        extents.splice(axis..=axis, [Extent::Fixed(groups), Extent::Fixed(heads / groups)]);
        x.reshape(&extents)
    };
    for option in [&mut options.mask, &mut options.bias, &mut options.scale].into_iter().flatten() {
        *option = split_heads(option)?;
    }
    let result = attend(&split_heads(q)?, &k.expand_dims(-3)?, &v.expand_dims(-3)?, &options)?;
    let mut extents = result.extents();
    let axis = extents.len() - 4;
    extents.splice(axis..axis + 2, [Extent::Fixed(heads)]);
    result.reshape(&extents)
}

/// A mask of another shape would otherwise be reported in terms of nodes that the user never wrote.
fn check_broadcasts(q: &Tensor, k: &Tensor, options: &Options) -> Result<()> {
    let mut extents = q.shape.extents().expect("its rank was checked").to_vec();
    extents.pop();
    extents.push(k.shape.extent(-2)?);
    let scores: Shape = extents.into_iter().collect();
    for (name, option) in [("mask", &options.mask), ("bias", &options.bias), ("scale", &options.scale)] {
        if let Some(option) = option.as_ref().filter(|option| scores.broadcast(&option.shape).is_err()) {
            bail!("a `{name}` of shape {} does not broadcast against scores of shape {scores}", option.shape);
        }
    }
    Ok(())
}

fn attend(q: &Tensor, k: &Tensor, v: &Tensor, options: &Options) -> Result<Tensor> {
    let product = q.upcast()?.matmul(&k.upcast()?.swap_axes(-1, -2)?)?;
    let wide = product.dtype;
    let scale = match &options.scale {
        Some(scale) => scale.cast(wide)?,
        None => default_scale(q, wide)?,
    };
    let mut scores = product.mul(scale)?;
    if let Some(cap) = options.softcap {
        scores = soft_capped(&scores, cap)?;
    }
    if let Some(bias) = &options.bias {
        scores = scores.add(bias.cast(wide)?)?;
    }
    if let Some(visible) = visibility(q, k, options)? {
        scores = visible.select(&scores, f64::NEG_INFINITY)?;
    }

    let mut weights = softmax_or_zeros(&scores)?;
    let mut gain = None;
    if let Some(rate) = &options.dropout {
        let factors = nn::dropout(&weights.full_like(1)?, rate, None, options.seed)?;
        weights = weights.mul(&factors)?;
        gain = Some(factors);
    }
    let result = weights.matmul(&v.upcast()?)?.cast(v.dtype)?;
    let [q, k, v] = [q, k, v].map(Tensor::clone);
    PlainAttention { q, k, v, product, scores, gain, weights, result, zeroes_empty_rows: true }.fused()
}

pub fn soft_capped(scores: &Tensor, cap: f64) -> Result<Tensor> {
    scores.div(cap)?.unary(Unary::Tanh)?.mul(cap)
}

/// `1 / sqrt(depth)`.
fn default_scale(q: &Tensor, dtype: DType) -> Result<Tensor> {
    match q.shape.extent(-1)? {
        Some(depth) => q.graph.argument(dtype, Scalar::Float(1.0 / (depth.max(1) as f64).sqrt())),
        None => q.count(Some(&[-1]))?.maximum(1)?.cast(dtype)?.rsqrt(),
    }
}

/// Where a key is seen, or `None` if all are.
fn visibility(q: &Tensor, k: &Tensor, options: &Options) -> Result<Option<Tensor>> {
    if !options.is_causal && options.length.is_none() {
        return Ok(options.mask.clone());
    }
    let stored_keys = k.count(Some(&[-2]))?;
    let key_count = match &options.length {
        Some(length) => {
            let length = length.cast(DType::I64)?;
            let is_in_range = length.greater_equal(0)?.and(length.less_equal(&stored_keys)?)?;
            length.guard(
                &is_in_range,
                "attention: `length` is {}, which is not from 0 to the number of keys".into(),
            )?
        }
        None => stored_keys,
    };
    // In 32 bits, which a GPU compares in half the time.
    let key = q.graph.iota(&[k.extent_along(-2, 0)])?.cast(DType::I32)?;
    let mut end = key_count.cast(DType::I32)?;
    if options.is_causal {
        let last_query = q.count(Some(&[-2]))?.sub(1)?.cast(DType::I32)?;
        end = q.iota_along(-2)?.cast(DType::I32)?.add(end.sub(last_query)?)?;
    }
    let is_in_order = key.less(end)?;
    Ok(Some(match &options.mask {
        Some(mask) => is_in_order.and(mask)?,
        None => is_in_order,
    }))
}

/// A softmax along the last axis, in which a row of -inf gives zeros.
pub fn softmax_or_zeros(scores: &Tensor) -> Result<Tensor> {
    let rows = Reducer::along(&[-1]).keepdims();
    let max = rows.detached_max(scores)?;
    let is_empty = max.equal(f64::NEG_INFINITY)?;
    let exps = scores.sub(is_empty.select(&0.typed_like(&max)?, &max)?)?.exp()?;
    exps.div(is_empty.select(&1.typed_like(&max)?, rows.sum(&exps)?)?)
}

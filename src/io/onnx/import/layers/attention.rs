//! `Attention`, `FlexAttention` and `RotaryEmbedding`.

use super::Node;
use crate::array::{DType, Scalar};
use crate::error::{Result, bail, invalid};
use crate::graph::{Extent, Tensor, TensorLike};
use crate::io::onnx::Value;
use crate::ops::attention::{self, Options, soft_capped, softmax_or_zeros};
use crate::ops::linalg::matmul;
use crate::ops::nn::softmax;
use crate::ops::rearrange::repeat;
use crate::ops::reduce::Reducer;
use crate::ops::shape::{flatten, pad_constant};
use crate::ops::slicing::{gather, stack};

/// As `[batch, heads, length, depth]`. With three axes, the heads lie side by side, and an attribute counts them.
pub fn by_heads(node: &Node, x: &Tensor, attribute: &str) -> Result<Tensor> {
    match x.rank()? {
        4 => return Ok(x.clone()),
        3 => {}
        _ => bail!("it takes tensors of 3 or 4 axes, not the shape {}", x.shape),
    }
    let heads = node.get_or::<i64>(attribute, 0)?;
    let width = x.extent(2)?;
    if heads < 1 || !width.is_multiple_of(heads as usize) {
        bail!("`{attribute}` must divide the last extent of the shape {}, and {heads} does not", x.shape);
    }
    let mut extents = x.extents();
    extents.splice(2.., Extent::fixed(&[heads as usize, width / heads as usize]));
    x.reshape(&extents)?.swap_axes(1, 2)
}

/// Undoes [`by_heads`].
fn shaped_like(y: Tensor, input: &Tensor) -> Result<Tensor> {
    if input.rank()? == 3 { flatten(&y.swap_axes(1, 2)?, 2) } else { Ok(y) }
}

pub fn attention(node: &Node) -> Result<Vec<Tensor>> {
    let q = by_heads(node, &node.input(0)?, "q_num_heads")?;
    let after_past = |position: usize| {
        let new = by_heads(node, &node.input(position)?, "kv_num_heads")?;
        match node.optional(position + 3)? {
            Some(past) => Tensor::concat(&[past, new], 2),
            None => Ok(new),
        }
    };
    let k = after_past(1)?;
    let v = after_past(2)?;

    let mut options = Options {
        scale: Some(q.graph.argument(q.upcast()?.dtype, Scalar::Float(scale(node, &q)?))?),
        softcap: Some(node.get_or("softcap", 0.0)?).filter(|cap| *cap > 0.0),
        mask: visible_positions(node, &q, &k)?,
        ..Options::default()
    };
    match node.optional(3)?.map(|mask| widened_mask(&mask, &k)).transpose()? {
        Some(mask) if mask.dtype == DType::Bool => options.mask = both(options.mask, mask)?,
        bias => options.bias = bias,
    }
    let scores = if node.wants(3) { Some(scores(node, &q, &k, &options)?) } else { None };
    let y = attention::attention(&q, &k, &v, options)?.cast(q.dtype)?;
    Ok([shaped_like(y, &node.input(0)?)?, k, v].into_iter().chain(scores).collect())
}

fn both(first: Option<Tensor>, second: Tensor) -> Result<Option<Tensor>> {
    Ok(Some(first.map_or(Ok(second.clone()), |first| first.and(&second))?))
}

/// A mask may leave out the last keys, which are then hidden.
fn widened_mask(mask: &Tensor, k: &Tensor) -> Result<Tensor> {
    let (Some(covered), Some(keys)) = (mask.shape.extent(-1)?, k.shape.extent(2)?) else {
        return Ok(mask.clone());
    };
    let mut widths = vec![[0, 0]; mask.rank()? - 1];
    widths.push([0, keys.saturating_sub(covered)]);
    if mask.dtype == DType::Bool {
        return pad_constant(mask, &widths, &mask.zero_scalar()?);
    }
    let bias = mask.upcast()?;
    pad_constant(&bias, &widths, &f64::NEG_INFINITY.typed_like(&bias)?)
}

/// Which keys a query sees by `is_causal`, the window and `nonpad_kv_seqlen`, unless that is all.
fn visible_positions(node: &Node, q: &Tensor, k: &Tensor) -> Result<Option<Tensor>> {
    let key = k.graph.iota(&[k.extent_along(2, 0)])?;
    let mut query = q.iota_along(2)?;
    let mut visible = None;
    if let Some(past) = node.optional(4)? {
        query = query.add(past.count(Some(&[2]))?)?;
    }
    if let Some(lengths) = node.optional(6)? {
        let lengths =
            lengths.reshape(&[Extent::Rest, Extent::Fixed(1), Extent::Fixed(1), Extent::Fixed(1)])?;
        query = query.add(lengths.sub(q.count(Some(&[2]))?)?)?;
        visible = Some(key.less(lengths)?);
    }
    let is_causal = node.get_or("is_causal", false)?;
    let ahead = if is_causal { 0 } else { node.get_or::<i64>("right_window_size", -1)? };
    let behind = node.get_or::<i64>("left_window_size", -1)?;
    if ahead >= 0 {
        visible = both(visible, key.sub(&query)?.less_equal(ahead)?)?;
    }
    if behind >= 0 {
        visible = both(visible, query.sub(&key)?.less_equal(behind)?)?;
    }
    Ok(visible)
}

/// The fourth output, which fused attention never stores. Its mode is the number of steps that follow the product.
fn scores(node: &Node, q: &Tensor, k: &Tensor, options: &Options) -> Result<Tensor> {
    let mode = node.get_or::<i64>("qk_matmul_output_mode", 0)?;
    if !(0..=3).contains(&mode) {
        bail!("`qk_matmul_output_mode` cannot be {mode}");
    }
    let product = matmul(&q.upcast()?, &for_each_head(k, q)?.upcast()?.swap_axes(2, 3)?)?;
    let mut scores = product.mul(options.scale.as_ref().expect("it is always given"))?;
    if let Some(cap) = options.softcap.filter(|_| mode >= 1) {
        scores = soft_capped(&scores, cap)?;
    }
    if let Some(bias) = options.bias.as_ref().filter(|_| mode >= 2) {
        scores = scores.add(bias)?;
    }
    if let Some(mask) = options.mask.as_ref().filter(|_| mode >= 2) {
        scores = mask.select(&scores, f64::NEG_INFINITY)?;
    }
    if mode == 3 {
        scores = softmax_or_zeros(&scores)?;
    }
    scores.cast(q.dtype)
}

/// Repeats keys or values for the query heads that share them.
fn for_each_head(shared: &Tensor, q: &Tensor) -> Result<Tensor> {
    repeat(shared, &[q.extent(1)? / shared.extent(1)?.max(1)], 1)
}

/// It is written plainly, and so fuses as a script's attention does.
pub fn flex_attention(node: &Node) -> Result<Tensor> {
    let q = node.input(0)?;
    if q.rank()? != 4 {
        bail!("it takes tensors of 4 axes, not the shape {}", q.shape);
    }
    let dtype = node.dtype("softmax_precision")?.unwrap_or(q.upcast()?.dtype);
    let [k, v] = [1, 2].map(|position| for_each_head(&node.input(position)?, &q)?.cast(dtype));
    let modified = |name: &str, x: Tensor| {
        let Some(body) = node.attribute(name)? else { return Ok(x) };
        let result = node.run(body, vec![Value::Tensor(x)])?.pop();
        result.ok_or_else(|| invalid!("`{name}` has no output"))?.into_tensor()
    };
    let product = matmul(&q.cast(dtype)?, &k?.swap_axes(2, 3)?)?;
    let scores = modified("score_mod", product.mul(scale(node, &q)?)?)?;
    let weights = modified("prob_mod", softmax(&scores, &Reducer::along(&[-1]))?)?;
    matmul(&weights, &v?)?.cast(q.dtype)
}

fn scale(node: &Node, q: &Tensor) -> Result<f64> {
    node.get_or("scale", 1.0 / (q.extent(3)? as f64).sqrt())
}

pub fn rotary_embedding(node: &Node) -> Result<Tensor> {
    let input = node.input(0)?;
    let x = by_heads(node, &input, "num_heads")?;
    let depth = x.extent(3)? as isize;
    let turned = match node.get_or::<isize>("rotary_embedding_dim", 0)? {
        0 => depth,
        turned => turned,
    };
    if !(0..=depth).contains(&turned) || turned % 2 != 0 {
        bail!("it cannot turn {turned} of a head's {depth} channels in pairs");
    }
    let table = |position: usize| {
        let mut table = node.input(position)?;
        if let Some(ids) = node.optional(3)? {
            table = gather(&table, &ids, 0)?;
        }
        if table.rank()? != 3 || table.extent(2)? as isize != turned / 2 {
            bail!(
                "{turned} channels take {} angles for each token, not the shape {}",
                turned / 2,
                table.shape
            );
        }
        table.expand_dims(1)
    };
    let cosines = table(1)?;
    let sines = table(2)?;

    let is_interleaved = node.get_or("interleaved", false)?;
    let channels = |start, stop, step| x.slice(&[(3, x.span(3, Some(start), Some(stop), step)?)]);
    let [first, second] = match is_interleaved {
        true => [channels(0, turned, 2)?, channels(1, turned, 2)?],
        false => [channels(0, turned / 2, 1)?, channels(turned / 2, turned, 1)?],
    };
    let mut parts =
        vec![first.mul(&cosines)?.sub(second.mul(&sines)?)?, first.mul(&sines)?.add(second.mul(&cosines)?)?];
    if is_interleaved {
        parts = vec![flatten(&stack(&parts, -1)?, 3)?];
    }
    if turned < depth {
        parts.push(channels(turned, depth, 1)?);
    }
    shaped_like(Tensor::concat(&parts, 3)?, &input)
}

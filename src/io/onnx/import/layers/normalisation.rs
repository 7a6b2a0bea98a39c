//! The operators that normalise, and the softmaxes. Each computes in at least float32.

use super::Node;
use crate::array::{DType, Shape, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{Binary, ConvKind, Op, Reduction, Tensor, Unary, Window};
use crate::io::onnx::channel_order::{channels_first, channels_last};
use crate::ops::nn;
use crate::ops::normalisation::{batch_norm, group_norm, layer_norm, rms_norm};
use crate::ops::norms::norm;
use crate::ops::rearrange::repeat;
use crate::ops::reduce::Reducer;
use crate::ops::shape::{flatten, pad_constant};

fn epsilon(node: &Node) -> Result<f64> {
    node.get_or("epsilon", 1e-5)
}

/// The first input, with its channels last.
fn batch(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    if x.rank()? < 2 {
        bail!("it takes the shape [batch, channels, …], not {}", x.shape);
    }
    channels_last(&x)
}

pub fn batch_normalization(node: &Node) -> Result<Vec<Tensor>> {
    let x = batch(node)?;
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| node.input(position)?.upcast());
    let [scale, bias, mean, variance] = [scale?, bias?, mean?, variance?];
    let channels = Shape::from_iter([x.shape.extent(-1)?]);
    if let Some(odd) =
        [&scale, &bias, &mean, &variance].iter().find(|input| !input.shape.may_equal(&channels))
    {
        bail!("it needs vectors with a value for each channel, of the shape {channels}, not {}", odd.shape);
    }
    if !node.get_or("training_mode", false)? {
        // The mean and the variance are no parameters, though they are among the weights.
        let factor = scale.mul(variance.stop_gradient()?.add(epsilon(node)?)?.rsqrt()?)?;
        let mean = mean.stop_gradient()?;
        let y = match folded_into_convolution(node, &x, &factor, &mean, &bias)? {
            Some(y) => y,
            None => x.upcast()?.sub(mean)?.mul(node.precomputed(&factor)?)?.add(bias)?.cast(x.dtype)?,
        };
        return Ok(vec![channels_first(&y)?]);
    }

    let over_batch = Reducer::along(&Vec::from_iter(0..x.rank()? as isize - 1));
    let own_mean = over_batch.mean(&x.upcast()?)?;
    let own_variance = over_batch.variance(&x.upcast()?, 0.0)?;
    let y = batch_norm(&x, [&own_mean, &own_variance], Some(&scale), Some(&bias), epsilon(node)?)?;
    let momentum = node.get_or("momentum", 0.9)?;
    let dtype = node.input(3)?.dtype;
    let updated = |old: Tensor, own: Tensor| old.mul(momentum)?.add(own.mul(1.0 - momentum)?)?.cast(dtype);
    Ok(vec![channels_first(&y)?, updated(mean, own_mean)?, updated(variance, own_variance)?])
}

/// `(x - mean) * factor + bias` as one convolution and its bias, if `x` is one and no weight is trainable.
fn folded_into_convolution(
    node: &Node,
    x: &Tensor,
    factor: &Tensor,
    mean: &Tensor,
    bias: &Tensor,
) -> Result<Option<Tensor>> {
    let (convolved, offset) = match (&x.op, &x.inputs[..]) {
        (Op::Binary(Binary::Add), [convolved, own]) if own.shape.rank() == Some(1) => {
            (convolved, own.sub(mean)?)
        }
        _ => (x, mean.neg()?),
    };
    // Signals and volumes are convolved as images.
    let convolved = match convolved.op {
        Op::Squeeze(_) | Op::Reshape(_) => &convolved.inputs[0],
        _ => convolved,
    };
    let (Op::Convolve(_, ConvKind::Forward), [images, filter]) = (&convolved.op, &convolved.inputs[..])
    else {
        return Ok(None);
    };
    let has_same_channels = convolved.shape.extent(-1)? == Some(x.extent(-1)?) && convolved.dtype == x.dtype;
    if !has_same_channels || !filter.volatility.is_fixed() || !factor.volatility.is_fixed() {
        return Ok(None);
    }
    let filter = node.precomputed(&filter.mul(factor)?.cast(x.dtype)?)?;
    let convolved = x.graph.build(convolved.op.clone(), x.dtype, [images.clone(), filter])?;
    let shift = node.precomputed(&offset.mul(factor)?.add(bias)?.cast(x.dtype)?)?;
    convolved.reshape(&x.extents())?.add(shift).map(Some)
}

pub fn instance_normalization(node: &Node) -> Result<Tensor> {
    let x = batch(node)?;
    let pixels = Reducer::along(&Vec::from_iter(1..x.rank()? as isize - 1));
    channels_first(&layer_norm(&x, Some(&node.input(1)?), Some(&node.input(2)?), &pixels, epsilon(node)?)?)
}

pub fn group_normalization(node: &Node) -> Result<Tensor> {
    let x = batch(node)?;
    let groups = node.get("num_groups")?;
    // Before opset 21, a group's channels share their scale and bias.
    let per_channel = |values: Tensor| match (values.shape.size(), x.extent(-1)?) {
        (Some(len @ 1..), channels) if len == groups => repeat(&values, &[channels / groups], 0),
        _ => Ok(values),
    };
    let scale = per_channel(node.input(1)?)?;
    let bias = per_channel(node.input(2)?)?;
    channels_first(&group_norm(&x, groups, Some(&scale), Some(&bias), epsilon(node)?)?)
}

/// The axes from the attribute `axis` to the last.
fn trailing_axes(node: &Node, x: &Tensor, default: isize) -> Result<Vec<isize>> {
    let rank = x.rank()?;
    let first = resolve_axis(node.get_or::<isize>("axis", default)?, rank)?;
    Ok((first as isize..rank as isize).collect())
}

pub fn layer_normalization(node: &Node) -> Result<Vec<Tensor>> {
    let x = node.input(0)?;
    let reducer = Reducer::along(&trailing_axes(node, &x, -1)?).keepdims();
    let bias = node.optional(2)?;
    let mut outputs = vec![layer_norm(&x, Some(&node.input(1)?), bias.as_ref(), &reducer, epsilon(node)?)?];
    if node.wants(1) || node.wants(2) {
        let stash = node.dtype("stash_type")?.unwrap_or(DType::F32);
        let x = x.upcast()?;
        outputs.push(reducer.mean(&x)?.cast(stash)?);
        outputs.push(reducer.variance(&x, 0.0)?.add(epsilon(node)?)?.rsqrt()?.cast(stash)?);
    }
    Ok(outputs)
}

pub fn rms_normalization(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let scale = node.input(1)?;
    let rows = flatten(&x, trailing_axes(node, &x, -1)?[0])?;
    rms_norm(&rows, None, epsilon(node)?)?.reshape(&x.extents())?.cast(scale.dtype)?.mul(scale)
}

pub fn lrn(node: &Node) -> Result<Tensor> {
    let x = batch(node)?;
    let size = node.get_or::<i64>("size", 0)?;
    if !(1..=i32::MAX.into()).contains(&size) {
        bail!("`size` must be from 1 to {}, not {size}", i32::MAX);
    }
    let size = size as usize;
    let wide = x.upcast()?;
    let axis = x.rank()? - 1;
    let mut widths = vec![[0, 0]; axis];
    widths.push([(size - 1) / 2, size / 2]);
    let squares = pad_constant(&wide.square()?, &widths, &wide.zero_scalar()?)?;
    let sums = Reducer::along(&[-1]).sum(&squares.unfold(Window { axis, size, stride: 1 })?)?;
    let base = sums.mul(node.get_or("alpha", 1e-4)? / size as f64)?.add(node.get_or("bias", 1.0)?)?;
    channels_first(&wide.div(base.pow(node.get_or("beta", 0.75)?)?)?.cast(x.dtype)?)
}

pub fn lp_normalization(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let reducer = Reducer::along(&[node.get_or::<isize>("axis", -1)?]).keepdims();
    let length = norm(&x.upcast()?, node.get_or::<i64>("p", 2)? as f64, &reducer)?;
    x.upcast()?.div(length.not_equal(0)?.select(&length, 1)?)?.cast(x.dtype)
}

pub fn mean_variance_normalization(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let axes = node.get_or::<Vec<isize>>("axes", vec![0, 2, 3])?;
    let reducer = Reducer { axes: (!axes.is_empty()).then_some(axes), keepdims: true };
    let wide = x.upcast()?;
    let deviation = reducer.std(&wide, 0.0)?.add(node.get_or("epsilon", 1e-9)?)?;
    wide.sub(reducer.mean(&wide)?)?.div(deviation)?.cast(x.dtype)
}

/// Before opset 13, a softmax is over all the axes from `axis` on.
pub fn over_classes(node: &Node, apply: fn(&Tensor, &Reducer) -> Result<Tensor>) -> Result<Tensor> {
    let x = node.input(0)?;
    let axes = match node.opset() {
        ..13 => trailing_axes(node, &x, 1)?,
        _ => vec![node.get_or::<isize>("axis", -1)?],
    };
    apply(&x, &Reducer::along(&axes))
}

/// The largest term stays out of the sum, so that a log probability just below 0 keeps its digits.
pub fn log_softmax(x: &Tensor, reducer: &Reducer) -> Result<Tensor> {
    let wide = x.upcast()?;
    let shifted = wide.sub(reducer.detached_max(&wide)?)?;
    let is_largest = shifted.equal(0)?;
    let ties = reducer.keepdims().sum(&is_largest.cast(wide.dtype)?)?.sub(1)?;
    let others = reducer.keepdims().sum(&is_largest.not()?.select(&shifted.exp()?, 0)?)?;
    let precise = shifted.sub(others.add(ties)?.unary(Unary::Log1p)?)?;
    precise.with_gradient_of(&nn::log_softmax(&wide, reducer)?)?.cast(x.float_dtype())
}

pub fn hardmax(x: &Tensor, reducer: &Reducer) -> Result<Tensor> {
    if x.shape.size() == Some(0) {
        return Ok(x.clone());
    }
    let first_largest = reducer.keepdims().arg_reduce(Reduction::Max, x)?;
    reducer.indices(x)?.equal(first_largest)?.cast(x.dtype)
}

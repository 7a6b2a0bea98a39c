//! The convolutions. Signals are images of height 1, and a third axis is merged into the others.

use super::Node;
use super::windows::{AutoPad, Axis, extents_attribute, pad_widths, spatial_rank};
use crate::error::{Result, bail};
use crate::graph::{Convolution, Extent, Padding, Tensor};
use crate::io::onnx::channel_order::{channels_first, channels_last};
use crate::ops::convolutions::{conv2d, conv2d_transpose};
use crate::ops::nn::{bias_add, silu};
use crate::ops::shape::{pad_constant, transpose};

pub fn conv(node: &Node) -> Result<Tensor> {
    let y = convolve(node, &node.input(0)?, &node.input(1)?)?;
    channels_first(&with_bias(y, node.optional(2)?)?)
}

pub fn with_bias(y: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    bias.map_or(Ok(y.clone()), |bias| bias_add(&y, &bias))
}

/// A filter's taps along each axis, and the number of groups.
fn taps_and_groups(node: &Node, x: &Tensor, weights: &Tensor) -> Result<(Vec<usize>, usize)> {
    let rank = spatial_rank(x)?;
    if rank > 3 {
        bail!("convolutions over {rank} axes are not supported");
    }
    let Some(dims) = weights.shape.dims().filter(|dims| dims.len() == rank + 2 && !dims.contains(&0)) else {
        bail!("a filter of shape {} does not fit an input of shape {}", weights.shape, x.shape);
    };
    let groups = node.get_or::<i64>("group", 1)?;
    if groups < 1 || !dims[0].is_multiple_of(groups as usize) {
        bail!("a filter of shape {} cannot be split into {groups} groups", weights.shape);
    }
    Ok((dims[2..].to_vec(), groups as usize))
}

fn check_channels(x: &Tensor, weights: &Tensor, channels: usize) -> Result<()> {
    if x.shape.extent(1)?.is_some_and(|given| given != channels) {
        bail!(
            "a filter of shape {} takes {channels} channels, not an input of shape {}",
            weights.shape,
            x.shape
        );
    }
    Ok(())
}

/// From `[outputs, inputs, taps…]` to `[height, width, inputs, outputs]`. Taps in depth count as further inputs.
fn filter_of(weights: &Tensor) -> Result<Tensor> {
    match weights.shape.dims().as_deref() {
        Some([_, _, _]) => transpose(weights, Some(&[2, 1, 0]))?.expand_dims(0),
        Some(&[outputs, inputs, depth, height, width]) => transpose(weights, Some(&[3, 4, 2, 1, 0]))?
            .reshape(&Extent::fixed(&[height, width, depth * inputs, outputs])),
        _ => transpose(weights, Some(&[2, 3, 1, 0])),
    }
}

fn convolution([height, width]: [Axis; 2], groups: usize) -> Convolution {
    Convolution {
        strides: [height.stride, width.stride],
        dilations: [height.dilation, width.dilation],
        padding: Padding::Explicit([height.pads, width.pads]),
        groups,
    }
}

/// The operands are as ONNX has them, and the result has its channels last.
pub fn convolve(node: &Node, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let (taps, groups) = taps_and_groups(node, x, weights)?;
    let inputs = weights.extent(1)?;
    check_channels(x, weights, inputs * groups)?;
    let x = &channels_last(x)?;
    let filter = filter_of(weights)?;
    // A batch norm scales the filter first, and only that need be stored.
    let filter = &if node.is_followed_by("BatchNormalization") { filter } else { node.precomputed(&filter)? };
    match Axis::over(node, x, &taps)?[..] {
        [width] => {
            conv2d(&x.expand_dims(1)?, filter, convolution([Axis::UNIT, width], groups))?.squeeze(Some(&[1]))
        }
        [height, width] => conv2d(x, filter, convolution([height, width], groups)),
        [depth, height, width] => {
            let padded = pad_constant(x, &pad_widths([depth.pads, [0, 0], [0, 0]]), &x.zero_scalar()?)?;
            let windows = depth.unfold(&padded, 1)?;
            let grouped = with_last_axes(&windows, 1, &[groups, inputs])?;
            let stacks = transpose(&grouped, Some(&[0, 1, 3, 4, 5, 2, 6]))?;
            let slices = with_last_axes(&stacks, 3, &[groups * depth.taps * inputs])?;
            on_each_slice(&slices, |images| conv2d(images, filter, convolution([height, width], groups)))
        }
        _ => unreachable!("the rank was checked"),
    }
}

/// `x` with `count` axes at its end reshaped to `dims`.
fn with_last_axes(x: &Tensor, count: usize, dims: &[usize]) -> Result<Tensor> {
    let mut extents = x.extents();
    extents.truncate(x.rank()? - count);
    extents.extend(Extent::fixed(dims));
    x.reshape(&extents)
}

/// Applies a layer for images to `[batch, depth, height, width, channels]`.
fn on_each_slice(x: &Tensor, layer: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let extents = x.extents();
    let y = layer(&x.reshape(&[&[Extent::Rest], &extents[2..]].concat())?)?;
    y.reshape(&[&extents[..2], &y.extents()[1..]].concat())
}

/// A depthwise convolution over the past alone. It also gives the last steps, for the next call to start from.
pub fn causal_conv(node: &Node) -> Result<Vec<Tensor>> {
    let x = node.input(0)?;
    let weights = node.input(1)?;
    let Some(&[channels, 1, taps @ (1..)]) =
        weights.shape.dims().as_deref().filter(|_| x.shape.rank() == Some(3))
    else {
        bail!("a filter of shape {} does not fit signals of shape {}", weights.shape, x.shape);
    };
    check_channels(&x, &weights, channels)?;
    let axis = Axis { taps, dilation: node.get_or("dilation", 1)?, ..Axis::UNIT };
    let past = node.optional(3)?.map_or_else(|| x.zero_scalar(), Ok)?;
    let past_shape = [x.extent_along(0, 0), Extent::Fixed(channels), Extent::Fixed(axis.size() - 1)];
    let joined = Tensor::concat(&[past.broadcast_to(&past_shape)?, x.clone()], 2)?;
    let present = match axis.size() - 1 {
        0 => joined.narrow(2, None, Some(0))?,
        steps => joined.narrow(2, Some(-(steps as isize)), None)?,
    };
    if x.shape.size() == Some(0) {
        return Ok(vec![x, present]);
    }
    let filter = node.precomputed(&filter_of(&weights)?)?;
    let y =
        conv2d(&channels_last(&joined)?.expand_dims(1)?, &filter, convolution([Axis::UNIT, axis], channels))?;
    let mut y = with_bias(y.squeeze(Some(&[1]))?, node.optional(2)?)?;
    if node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = silu(&y)?;
    }
    Ok(vec![channels_first(&y)?, present])
}

pub fn conv_transpose(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let weights = node.input(1)?;
    let (taps, groups) = taps_and_groups(node, &x, &weights)?;
    check_channels(&x, &weights, weights.extent(0)?)?;
    let x = &channels_last(&x)?;
    let (axes, margins) = transposed_axes(node, x, &taps)?;
    let filter = node.precomputed(&filter_of(&weights)?)?;
    let spread = |images: &Tensor, axes: [Axis; 2]| {
        conv2d_transpose(images, &filter, [const { Extent::Rest }; 4], convolution(axes, groups))
    };
    let y = match axes[..] {
        [width] => spread(&x.expand_dims(1)?, [Axis::UNIT, width])?.squeeze(Some(&[1]))?,
        [height, width] => spread(x, [height, width])?,
        [depth, height, width] => {
            let slices = on_each_slice(x, |images| spread(images, [height, width]))?;
            let outputs = weights.extent(1)?;
            let grouped = with_last_axes(&slices, 1, &[groups, depth.taps, outputs])?;
            let windows = transpose(&grouped, Some(&[0, 1, 5, 2, 3, 4, 6]))?;
            overlap_add(&with_last_axes(&windows, 2, &[groups * outputs])?, depth)?
        }
        _ => unreachable!("the rank was checked"),
    };
    let y = pad_constant(&y, &pad_widths(margins.iter().map(|&after| [0, after])), &y.zero_scalar()?)?;
    channels_first(&with_bias(y, node.optional(2)?)?)
}

/// The axes, whose padding is cut from the result, and how many zeros then follow along each.
fn transposed_axes(node: &Node, x: &Tensor, taps: &[usize]) -> Result<(Vec<Axis>, Vec<usize>)> {
    let mut axes = Axis::listed(node, taps)?;
    let output_padding = extents_attribute(node, "output_padding", taps.len(), 0)?;
    let auto_pad = AutoPad::of(node)?;
    let output_shape = node.attribute::<&[i64]>("output_shape")?.filter(|shape| !shape.is_empty());
    let mut margins = Vec::new();
    for (dim, axis) in axes.iter_mut().enumerate() {
        let stride = axis.stride as i128;
        let size = axis.size() as i128;
        let extra = output_padding[dim] as i128;
        // How much more the windows cover than is wanted.
        let excess = match &output_shape {
            // Some exporters list the batch and the channels too.
            Some(shape) => {
                let Some(first) = shape.len().checked_sub(taps.len()) else {
                    bail!("`output_shape` must have {} extents, not {shape:?}", taps.len());
                };
                (x.extent(dim as isize + 1)? as i128 - 1) * stride + size - i128::from(shape[first + dim])
            }
            None if auto_pad != AutoPad::None => size - stride,
            None => (axis.pads[0] + axis.pads[1]) as i128 - extra,
        };
        if output_shape.is_some() || auto_pad != AutoPad::None {
            let total = (excess + extra).max(0) as usize;
            axis.pads[0] = if auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        }
        let after = excess - axis.pads[0] as i128;
        axis.pads[1] = after.max(0) as usize;
        margins.push((-after).max(0) as usize);
    }
    Ok((axes, margins))
}

/// The adjoint of padding and unfolding axis 1.
fn overlap_add(windows: &Tensor, axis: Axis) -> Result<Tensor> {
    let len = windows.extent(1)?.saturating_sub(1).saturating_mul(axis.stride).saturating_add(axis.size());
    let [before, after] = axis.pads;
    if before + after > len {
        bail!("padding of {:?} is more than the result's extent of {len}", axis.pads);
    }
    let mut extents = windows.extents();
    extents.splice(1..3, [Extent::Fixed(len)]);
    let zeros = windows.zero_scalar()?.broadcast_to(&extents)?;
    let positions = axis.unfold(&windows.graph.iota(&[Extent::Fixed(len)])?, 0)?;
    let sums = zeros.scatter_add(&positions, windows, 1, false)?;
    sums.narrow(1, Some(before as isize), Some((len - after) as isize))
}

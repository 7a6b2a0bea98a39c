//! Convolution, pooling and resizing, of images laid out as `[batch, height, width, channels]`.

use crate::error::{Result, bail};
use crate::graph::{Convolution, Extent, Padding, Tensor};
use crate::ops::convolutions;
use crate::ops::images::Pool2d;
use crate::ops::resampling::{Crops, Interpolation, Method};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, ShapeArgument};
use crate::script::engine::declaration::{Function, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("conv2d(images, filter, #{strides, padding, dilations, groups})",
        "Slides a `[height, width, inputs, outputs]` filter over `[batch, height, width, channels]` images. \
         `padding` is \"VALID\", \"SAME\" or `[[top, bottom], [left, right]]`.",
        "conv2d(ones([1, 3, 3, 1]), ones([2, 2, 1, 1])).flatten() => [4.0, 4.0, 4.0, 4.0]",
        conv2d),
    op("conv1d(signals, filter, stride?, padding?, #{strides, dilations, groups})",
        "Slides a `[width, inputs, outputs]` filter over `[batch, length, channels]` signals. `padding` is \"VALID\", \
         \"SAME\" or `[before, after]`.",
        "conv1d([[[1], [2], [4]]], [[[-1]], [[1]]]).flatten() => [1, 2]",
        conv1d),
    op("depthwise_conv2d(images, filter, strides?, padding?, #{dilations, rate})",
        "Convolves each channel apart, by a `[height, width, channels, multiplier]` filter, to `channels * multiplier` \
         channels. The rest is as in `conv2d`, and `rate` is another name for `dilations`.",
        "depthwise_conv2d(ones([1, 2, 2, 2]), ones([2, 2, 2, 1]) * [[1], [10]]).flatten() => [4.0, 40.0]",
        depthwise_conv2d),
    op("conv2d_transpose(images, filter, output_shape?, strides?, padding?, #{dilations, groups})",
        "The transpose of a `conv2d` with the same filter, `[height, width, outputs, inputs]`, which enlarges images \
         by the strides. As in TensorFlow, `padding` is \"SAME\" by default. `output_shape` has four extents or is \
         `[height, width]`, and what it leaves out or gives as -1 is inferred.",
        "conv2d_transpose([[[[1], [10]]]], [[[[1]], [[2]]]], #{strides: [1, 2]}).flatten() => [1, 2, 10, 20]",
        conv2d_transpose),
    op("max_pool(images, window, #{strides, padding})",
        "The largest value of each window. The strides default to the window. In either pool, a window \
         that lies wholly in the padding is an error.",
        "max_pool(arange(4.0).reshape([1, 2, 2, 1]), 2).flatten() => [3.0]",
        |c| pool_windows(c)?.max_pool(&c.tensor("images")?)),
    op("avg_pool(images, window, #{strides, padding})",
        "The mean of each window. Padding does not count toward it.",
        "avg_pool(arange(4.0).reshape([1, 2, 2, 1]), 2).flatten() => [1.5]",
        |c| pool_windows(c)?.avg_pool(&c.tensor("images")?)),
    op("resize(images, size, #{method, align_corners, antialias})",
        "Resamples to `[height, width]`, by the method \"bilinear\", \"bicubic\", \"nearest\" or \"nearest_exact\", as \
         PyTorch's `interpolate` does. With `antialias`, the first two average over all the pixels that a new one covers.",
        "resize([[[[0.0], [4.0]]]], [1, 4]).flatten() => [0.0, 1.0, 3.0, 4.0]",
        resize),
    op("crop_and_resize(images, boxes, box_indices, crop_size, #{method, extrapolation_value})",
        "Cuts each box from the image with its index, and resamples it to `[height, width]` by the method \"bilinear\" \
         or \"nearest\". A box is `[top, left, bottom, right]`, from 0 at the first pixel to 1 at the last. What lies \
         outside the image is `extrapolation_value` (0). The boxes have a gradient too.",
        "crop_and_resize([[[[0], [4], [8]]]], [[0, 0.25, 0, 1]], [0], [1, 4]).flatten() => [2.0, 4.0, 6.0, 8.0]",
        crop_and_resize),
];

/// Of one group.
fn convolution(c: &Call, dilations: &str, default_padding: Padding) -> Result<Convolution> {
    Ok(Convolution {
        strides: optional_pair(c, "strides")?.unwrap_or([1, 1]),
        dilations: optional_pair(c, dilations)?.unwrap_or([1, 1]),
        padding: padding(c, default_padding)?,
        groups: 1,
    })
}

fn conv2d(c: &Call) -> Result<Tensor> {
    let conv = Convolution { groups: c.get_or("groups", 1)?, ..convolution(c, "dilations", Padding::Valid)? };
    convolutions::conv2d(&c.tensor("images")?, &c.tensor("filter")?, conv)
}

fn conv1d(c: &Call) -> Result<Tensor> {
    let along_width = |name: &str| match c.get_or(name, OneOrMore(vec![1]))?.0[..] {
        [step] | [1, step, 1] => Ok([1, step]),
        ref other => bail!("`{name}` is one number, not {other:?}"),
    };
    let padding = match c.raw("padding") {
        Some(widths) if widths.is_array() => Padding::Explicit([[0, 0], c.get("padding")?]),
        _ => named_padding(c, Padding::Valid, "[before, after]")?,
    };
    let conv = Convolution {
        strides: along_width(c.either("stride", "strides")?)?,
        dilations: along_width("dilations")?,
        padding,
        groups: c.get_or("groups", 1)?,
    };
    convolutions::conv1d(&c.tensor("signals")?, &c.tensor("filter")?, conv)
}

fn depthwise_conv2d(c: &Call) -> Result<Tensor> {
    let conv = convolution(c, c.either("dilations", "rate")?, Padding::Valid)?;
    convolutions::depthwise_conv2d(&c.tensor("images")?, &c.tensor("filter")?, conv)
}

fn conv2d_transpose(c: &Call) -> Result<Tensor> {
    let conv = Convolution { groups: c.get_or("groups", 1)?, ..convolution(c, "dilations", Padding::Same)? };
    let mut shape = [const { Extent::Rest }; 4];
    match c.optional::<ShapeArgument>("output_shape")?.as_ref().map(|shape| &shape.0[..]) {
        None => {}
        Some(sides @ [_, _]) => shape[1..3].clone_from_slice(sides),
        Some(all @ [_, _, _, _]) => shape.clone_from_slice(all),
        Some(_) => bail!("`output_shape` is [batch, height, width, channels] or [height, width]"),
    }
    convolutions::conv2d_transpose(&c.tensor("images")?, &c.tensor("filter")?, shape, conv)
}

fn method(c: &Call) -> Result<String> {
    Ok(c.get_or("method", String::from("bilinear"))?.to_lowercase())
}

fn resize(c: &Call) -> Result<Tensor> {
    let method = match method(c)?.as_str() {
        "bilinear" => Method::Bilinear,
        "bicubic" => Method::Bicubic,
        "nearest" => Method::Nearest,
        "nearest_exact" | "nearest-exact" => Method::NearestExact,
        other => bail!("unknown method \"{other}\"; it is bilinear, bicubic, nearest or nearest_exact"),
    };
    let interpolation = Interpolation {
        method,
        align_corners: c.get_or("align_corners", false)?,
        antialias: c.get_or("antialias", false)?,
    };
    interpolation.resize(&c.tensor("images")?, required_pair(c, "size")?)
}

fn crop_and_resize(c: &Call) -> Result<Tensor> {
    let is_bilinear = match method(c)?.as_str() {
        "bilinear" => true,
        "nearest" => false,
        other => bail!("unknown method \"{other}\"; it is bilinear or nearest"),
    };
    let size = required_pair(c, "crop_size")?;
    let crops = Crops { size, is_bilinear, outside: c.get_or("extrapolation_value", 0.0)? };
    crops.take(&c.tensor("images")?, &c.tensor("boxes")?, &c.tensor("box_indices")?)
}

fn required_pair(c: &Call, name: &str) -> Result<[usize; 2]> {
    match c.get::<OneOrMore<usize>>(name)?.0[..] {
        [both] => Ok([both, both]),
        [height, width] | [1, height, width, 1] => Ok([height, width]),
        ref other => bail!("`{name}` is one number or [height, width], not {other:?}"),
    }
}

fn optional_pair(c: &Call, name: &str) -> Result<Option<[usize; 2]>> {
    c.raw(name).map(|_| required_pair(c, name)).transpose()
}

fn padding(c: &Call, default: Padding) -> Result<Padding> {
    if c.raw("padding").is_some_and(|padding| padding.is_array()) {
        return c.get("padding").map(Padding::Explicit);
    }
    named_padding(c, default, "[[top, bottom], [left, right]]")
}

/// `explicit` is the other form that the function takes.
fn named_padding(c: &Call, default: Padding, explicit: &str) -> Result<Padding> {
    let Some(mode) = c.raw("padding") else { return Ok(default) };
    match mode.to_string().to_uppercase().as_str() {
        "VALID" => Ok(Padding::Valid),
        "SAME" => Ok(Padding::Same),
        other => bail!("`padding` is \"VALID\", \"SAME\" or {explicit}, not {other}"),
    }
}

fn pool_windows(c: &Call) -> Result<Pool2d> {
    let size = required_pair(c, "window")?;
    let strides = optional_pair(c, "strides")?.unwrap_or(size);
    Ok(Pool2d { size, strides, padding: padding(c, Padding::Valid)? })
}

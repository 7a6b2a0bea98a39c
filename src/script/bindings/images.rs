//! Convolution, pooling and resizing, of images laid out as `[batch, height, width, channels]`.

use crate::error::{Result, bail};
use crate::graph::{Convolution, Padding, Tensor};
use crate::ops::images::{self, Pool2d};
use crate::script::engine::call::Call;
use crate::script::engine::convert::OneOrMore;
use crate::script::engine::declaration::{Function, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("conv2d(images, filter, #{strides, padding, dilations, groups})",
        "Slides a `[height, width, inputs, outputs]` filter over `[batch, height, width, channels]` images. \
         `padding` is \"VALID\", \"SAME\" or `[[top, bottom], [left, right]]`.",
        "conv2d(ones([1, 3, 3, 1]), ones([2, 2, 1, 1])).flatten() => [4.0, 4.0, 4.0, 4.0]",
        conv2d),
    op("max_pool(images, window, #{strides, padding})",
        "The largest value of each window. The strides default to the window. In either pool, a window \
         that lies wholly in the padding is an error.",
        "max_pool(arange(4.0).reshape([1, 2, 2, 1]), 2).flatten() => [3.0]",
        |c| pool_windows(c)?.max_pool(&c.tensor("images")?)),
    op("avg_pool(images, window, #{strides, padding})",
        "The mean of each window. Padding does not count toward it.",
        "avg_pool(arange(4.0).reshape([1, 2, 2, 1]), 2).flatten() => [1.5]",
        |c| pool_windows(c)?.avg_pool(&c.tensor("images")?)),
    op("resize(images, size, #{method, align_corners})",
        "Resamples to `[height, width]`, by the method \"bilinear\" or \"nearest\", as PyTorch's \
         `interpolate` does.",
        "resize([[[[0.0], [4.0]]]], [1, 4]).flatten() => [0.0, 1.0, 3.0, 4.0]",
        resize),
];

fn conv2d(c: &Call) -> Result<Tensor> {
    let conv = Convolution {
        strides: optional_pair(c, "strides")?.unwrap_or([1, 1]),
        dilations: optional_pair(c, "dilations")?.unwrap_or([1, 1]),
        padding: padding(c)?,
        groups: c.get_or("groups", 1)?,
    };
    images::conv2d(&c.tensor("images")?, &c.tensor("filter")?, conv)
}

fn resize(c: &Call) -> Result<Tensor> {
    let is_bilinear = match c.get_or("method", String::from("bilinear"))?.to_lowercase().as_str() {
        "bilinear" => true,
        "nearest" => false,
        other => bail!("unknown method \"{other}\"; it is bilinear or nearest"),
    };
    let input = c.tensor("images")?;
    images::resize(&input, required_pair(c, "size")?, is_bilinear, c.get_or("align_corners", false)?)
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

fn padding(c: &Call) -> Result<Padding> {
    if c.raw("padding").is_some_and(|padding| padding.is_array()) {
        return c.get("padding").map(Padding::Explicit);
    }
    let Some(mode) = c.raw("padding") else { return Ok(Padding::Valid) };
    match mode.to_string().to_uppercase().as_str() {
        "VALID" => Ok(Padding::Valid),
        "SAME" => Ok(Padding::Same),
        other => bail!("`padding` is \"VALID\", \"SAME\" or [[top, bottom], [left, right]], not {other}"),
    }
}

fn pool_windows(c: &Call) -> Result<Pool2d> {
    let size = required_pair(c, "window")?;
    Ok(Pool2d { size, strides: optional_pair(c, "strides")?.unwrap_or(size), padding: padding(c)? })
}

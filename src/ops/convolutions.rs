//! Convolutions of signals and images, with their channels last. All are passes of one primitive.

use std::rc::Rc;

use super::images::as_images;
use crate::array::DType;
use crate::error::{Error, Result, bail};
use crate::graph::{ConvKind, Convolution, Extent, Op, Padding, Tensor, dilated_size, promote_pair};

/// The two operands in the dtype that they share.
fn numbers(a: &Tensor, b: &Tensor) -> Result<[Tensor; 2]> {
    let operands = promote_pair(a, b)?;
    match operands[0].dtype {
        dtype @ (DType::Text | DType::Bool) => Err(Error::DType { op: "conv2d", dtype }),
        _ => Ok(operands),
    }
}

/// The extents of a filter, whose axes have these `names`.
fn filter_dims<const RANK: usize>(filter: &Tensor, names: [&str; RANK]) -> Result<[usize; RANK]> {
    let Some(Ok(dims)) = filter.shape.dims().map(|dims| dims[..].try_into()) else {
        bail!("a filter has the known shape [{}], not {}", names.join(", "), filter.shape);
    };
    Ok(dims)
}

fn check_channels(x: &Tensor, filter: &Tensor, channels: usize) -> Result<()> {
    if x.shape.extent(-1)?.is_some_and(|given| given != channels) {
        bail!(
            "a filter of shape {} takes {channels} channels, which the shape {} does not end in",
            filter.shape,
            x.shape
        );
    }
    Ok(())
}

pub fn conv2d(x: &Tensor, filter: &Tensor, conv: Convolution) -> Result<Tensor> {
    let operands = numbers(&as_images(x)?, filter)?;
    x.graph.build(Op::Convolve(Rc::new(conv), ConvKind::Forward), operands[0].dtype, operands)
}

/// Signals are images of height 1, so `conv` acts along the width.
pub fn conv1d(x: &Tensor, filter: &Tensor, conv: Convolution) -> Result<Tensor> {
    if x.shape.rank().is_some_and(|rank| rank != 3) {
        bail!("signals have the shape [batch, length, channels], not {}", x.shape);
    }
    let [_, inputs, _] = filter_dims(filter, ["width", "inputs", "outputs"])?;
    check_channels(x, filter, inputs.saturating_mul(conv.groups))?;
    let [x, filter] = numbers(&x.assuming_rank(3)?, filter)?;
    conv2d(&x.expand_dims(1)?, &filter.expand_dims(0)?, conv)?.squeeze(Some(&[1]))
}

/// Each channel is a group, whatever `conv` says.
pub fn depthwise_conv2d(x: &Tensor, filter: &Tensor, conv: Convolution) -> Result<Tensor> {
    let [height, width, channels, multiplier] =
        filter_dims(filter, ["height", "width", "channels", "multiplier"])?;
    let [x, filter] = numbers(&as_images(x)?, filter)?;
    check_channels(&x, &filter, channels)?;
    let filter = filter.reshape(&Extent::fixed(&[height, width, 1, channels.saturating_mul(multiplier)]))?;
    conv2d(&x, &filter, Convolution { groups: channels, ..conv })
}

/// The gradient that `conv` would give to images of `shape`, if `x` were that of its result. A `Rest` in the shape
/// is inferred.
pub fn conv2d_transpose(
    x: &Tensor,
    filter: &Tensor,
    mut shape: [Extent<Tensor>; 4],
    conv: Convolution,
) -> Result<Tensor> {
    let [height, width, outputs, inputs] = filter_dims(filter, ["height", "width", "outputs", "inputs"])?;
    let [x, filter] = numbers(&as_images(x)?, filter)?;
    check_channels(&x, &filter, inputs)?;
    for (axis, extent) in shape.iter_mut().enumerate().filter(|(_, extent)| matches!(extent, Extent::Rest)) {
        *extent = match axis {
            0 => x.extent_along(0, 0),
            1 => transposed_extent(&x, &conv, 0, height)?,
            2 => transposed_extent(&x, &conv, 1, width)?,
            _ => Extent::Fixed(outputs.saturating_mul(conv.groups)),
        };
    }
    let like = x.zero_scalar()?.broadcast_to(&shape)?;
    x.graph.build(Op::Convolve(Rc::new(conv), ConvKind::BackwardData), x.dtype, [filter, x.clone(), like])
}

/// The height (`dim` 0) or width (1) that the windows cover. With `Padding::Same` it is a multiple of the stride.
fn transposed_extent(x: &Tensor, conv: &Convolution, dim: usize, taps: usize) -> Result<Extent<Tensor>> {
    let stride = conv.strides[dim] as i128;
    let margin = match conv.padding {
        Padding::Same => 0,
        _ => {
            let [before, after] = conv.pad_widths(dim, 1, taps).map(|width| width as i128);
            dilated_size(taps, conv.dilations[dim]) as i128 - stride - before - after
        }
    };
    let axis = dim as isize + 1;
    let Some(windows) = x.shape.extent(axis)? else {
        return Ok(Extent::Value(x.count(Some(&[axis]))?.mul(stride as i64)?.add(margin as i64)?));
    };
    let pixels = windows as i128 * stride + margin;
    let Ok(pixels) = usize::try_from(pixels) else {
        bail!("these strides and this padding give the result an extent of {pixels}");
    };
    Ok(Extent::Fixed(pixels))
}

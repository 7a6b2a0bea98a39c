//! Convolution. It is linear in each of its images, its filter and its output's gradient, so one op that
//! gives any of the three from the other two has gradients of every order.

use std::rc::Rc;

use super::{Op, Tensor};
use crate::array::Shape;
use crate::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Padding {
    Valid,
    /// As much as gives one result for each stride, with the odd pixel at the end.
    Same,
    Explicit([[usize; 2]; 2]),
}

/// Each pair is for the height, then the width. The filter is `[height, width, channels / groups, outputs]`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub padding: Padding,
    pub groups: usize,
}

/// The three passes, named as in cuDNN. In this order they give the images, the filter and the output, each
/// from the other two. A backward pass has a third input, which gives the result's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConvKind {
    BackwardData,
    BackwardFilter,
    Forward,
}

/// The extent of a window, with the gaps that dilation leaves in it.
pub fn dilated_size(taps: usize, dilation: usize) -> usize {
    taps.saturating_sub(1).saturating_mul(dilation).saturating_add(1)
}

/// How many windows fit.
pub fn window_count(pixels: usize, window: usize, stride: usize) -> Result<usize> {
    if pixels < window {
        bail!("a window of {window} does not fit in an extent of {pixels}");
    }
    Ok((pixels - window) / stride + 1)
}

impl Padding {
    /// The pixels added before and after, along the height (`dim` 0) or the width (1).
    pub fn pad_widths(&self, dim: usize, pixels: usize, window: usize, stride: usize) -> [usize; 2] {
        match self {
            Padding::Valid => [0, 0],
            Padding::Explicit(pad_widths) => pad_widths[dim],
            Padding::Same => {
                // The last window starts this many pixels before the end.
                let remaining = (pixels.max(1) - 1) % stride + 1;
                let total = window.saturating_sub(remaining);
                [total / 2, total - total / 2]
            }
        }
    }
}

impl Convolution {
    /// As many groups as the images have channels for, which may be known only at run time.
    pub const GROUPS_THAT_FIT: usize = usize::MAX;

    pub fn pad_widths(&self, dim: usize, pixels: usize, taps: usize) -> [usize; 2] {
        let window = dilated_size(taps, self.dilations[dim]);
        self.padding.pad_widths(dim, pixels, window, self.strides[dim])
    }

    pub(super) fn output_shape(&self, images: &Shape, filter: &Shape) -> Result<Shape> {
        let is_known = filter.dims().is_some() || self.groups == Convolution::GROUPS_THAT_FIT;
        let Some(&[Some(height), Some(width), Some(inputs), outputs]) = filter.extents().filter(|_| is_known)
        else {
            bail!("a filter has the known shape [height, width, inputs, outputs], not {filter}");
        };
        let groups = self.groups;
        let channels = inputs.saturating_mul(groups);
        let splits_outputs = groups > 0 && outputs.is_some_and(|outputs| outputs % groups == 0);
        let fits = splits_outputs && images.extent(3)?.is_none_or(|given| given == channels);
        if !fits && groups != Convolution::GROUPS_THAT_FIT {
            let grouping = if groups == 1 { String::new() } else { format!(" in {groups} groups") };
            bail!(
                "a filter of shape {filter} does not fit the channels of images of shape {images}{grouping}; \
                 channels come last"
            );
        }
        if [[height, width], self.strides, self.dilations].as_flattened().contains(&0) {
            bail!("windows, strides and dilations must be at least 1");
        }
        let batch = images.extent(0)?;
        let output_height = self.output_extent(images, 0, height)?;
        let output_width = self.output_extent(images, 1, width)?;
        Ok(Shape::from_iter([batch, output_height, output_width, outputs]))
    }

    /// The shape of the images, if convolving them gives the shape `output`.
    pub(super) fn images_shape(&self, images: &Shape, filter: &Shape, output: &Shape) -> Result<Shape> {
        let convolved = self.output_shape(images, filter)?;
        if !convolved.may_equal(output) {
            bail!(
                "a result of shape {images} does not fit images of shape {output}, since convolving it by this \
                 filter, strides and padding gives the shape {convolved}"
            );
        }
        Ok(images.clone())
    }

    fn output_extent(&self, images: &Shape, dim: usize, taps: usize) -> Result<Option<usize>> {
        let Some(pixels) = images.extent(dim as isize + 1)? else { return Ok(None) };
        let [before, after] = self.pad_widths(dim, pixels, taps);
        let padded = pixels.saturating_add(before).saturating_add(after);
        if padded > i32::MAX as usize {
            bail!("images may be {} pixels high or wide with their padding, not {padded}", i32::MAX);
        }
        window_count(padded, dilated_size(taps, self.dilations[dim]), self.strides[dim]).map(Some)
    }
}

/// The cotangent of input `index` of the convolution node `y`, whose own cotangent is `g`.
pub(super) fn vjp(
    conv: &Rc<Convolution>,
    kind: ConvKind,
    y: &Tensor,
    g: &Tensor,
    index: usize,
) -> Result<Tensor> {
    // List the images, the filter and the output, with `g` in the place of the one that `y` is.
    let mut operands = y.inputs[..2].to_vec();
    operands.insert(kind as usize, g.clone());

    let wanted = if index < kind as usize { index } else { index + 1 };
    let adjoint = [ConvKind::BackwardData, ConvKind::BackwardFilter, ConvKind::Forward][wanted];
    let primal = operands.remove(wanted);
    if adjoint != ConvKind::Forward {
        operands.push(primal);
    }
    g.graph.build(Op::Convolve(conv.clone(), adjoint), g.dtype, operands)
}

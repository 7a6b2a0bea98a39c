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

/// What a node gives. Its inputs are the other two in this order, then for an adjoint a tensor of its shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sought {
    Images,
    Filter,
    Output,
}

/// The pixels from a window's first to its last.
fn reach(taps: usize, dilation: usize) -> usize {
    taps.saturating_sub(1).saturating_mul(dilation).saturating_add(1)
}

/// How many windows fit.
pub fn window_count(pixels: usize, reach: usize, stride: usize) -> Result<usize> {
    if pixels < reach {
        bail!("a window of {reach} does not fit in an extent of {pixels}");
    }
    Ok((pixels - reach) / stride + 1)
}

impl Padding {
    /// The pixels added before and after.
    pub fn margins(&self, side: usize, pixels: usize, reach: usize, stride: usize) -> [usize; 2] {
        match self {
            Padding::Valid => [0, 0],
            Padding::Explicit(margins) => margins[side],
            Padding::Same => {
                let total = reach.saturating_sub((pixels.max(1) - 1) % stride + 1);
                [total / 2, total - total / 2]
            }
        }
    }
}

impl Convolution {
    pub fn margins(&self, side: usize, pixels: usize, taps: usize) -> [usize; 2] {
        self.padding.margins(side, pixels, reach(taps, self.dilations[side]), self.strides[side])
    }

    pub(super) fn output_shape(&self, images: &Shape, filter: &Shape) -> Result<Shape> {
        let Some(&[height, width, inputs, outputs]) = filter.dims().as_deref() else {
            bail!("a filter has the known shape [height, width, inputs, outputs], not {filter}");
        };
        let groups = self.groups;
        if groups == 0
            || outputs % groups != 0
            || images.extent(3)?.is_some_and(|channels| channels != inputs.saturating_mul(groups))
        {
            let grouping = if groups == 1 { String::new() } else { format!(" in {groups} groups") };
            bail!(
                "a filter of shape {filter} does not fit the channels of images of shape {images}{grouping}; channels come last"
            );
        }
        if [[height, width], self.strides, self.dilations].as_flattened().contains(&0) {
            bail!("windows, strides and dilations must be at least 1");
        }
        let windows = |side: usize, taps: usize| {
            let Some(pixels) = images.extent(side as isize + 1)? else { return Ok(None) };
            let padded = self.margins(side, pixels, taps).into_iter().fold(pixels, usize::saturating_add);
            if padded > i32::MAX as usize {
                bail!("images may be {} pixels high or wide with their padding, not {padded}", i32::MAX);
            }
            window_count(padded, reach(taps, self.dilations[side]), self.strides[side]).map(Some)
        };
        Ok([images.extent(0)?, windows(0, height)?, windows(1, width)?, Some(outputs)].into_iter().collect())
    }
}

/// The gradient of a convolution's node `y` for one of its inputs, given `y`'s own.
pub(super) fn gradient(
    conv: &Rc<Convolution>,
    own: Sought,
    y: &Tensor,
    g: &Tensor,
    position: usize,
) -> Result<Tensor> {
    let mut three = y.inputs[..2].to_vec();
    three.insert(own as usize, g.clone());
    let place = position + usize::from(position >= own as usize);
    let (like, sought) = (three.remove(place), [Sought::Images, Sought::Filter, Sought::Output][place]);
    three.extend((sought != Sought::Output).then_some(like));
    g.graph.build(Op::Convolve(conv.clone(), sought), g.dtype, three)
}

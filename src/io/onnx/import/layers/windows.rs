//! The attributes that convolutions and pools share, and sliding windows over any number of axes.

use super::Node;
use crate::error::{Result, bail};
use crate::graph::{Padding, Tensor, Window, dilated_size};

/// The windows along one spatial axis.
#[derive(Clone, Copy)]
pub struct Axis {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after.
    pub pads: [usize; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    None,
    /// The odd pixel goes at the end.
    SameUpper,
    SameLower,
}

/// An attribute that is a list of `count` extents, each of which is `min` unless it is given.
pub fn extents_attribute(node: &Node, name: &str, count: usize, min: usize) -> Result<Vec<usize>> {
    let Some(values) = node.attribute::<&[i64]>(name)?.filter(|values| !values.is_empty()) else {
        return Ok(vec![min; count]);
    };
    if values.len() != count || !values.iter().all(|value| (min as i64..=i32::MAX.into()).contains(value)) {
        bail!("`{name}` must be {count} numbers from {min} to {}, not {values:?}", i32::MAX);
    }
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// How many spatial axes `x` has.
pub fn spatial_rank(x: &Tensor) -> Result<usize> {
    match x.rank()? {
        ..3 => bail!("it takes the shape [batch, channels, length, …], not {}", x.shape),
        rank => Ok(rank - 2),
    }
}

impl AutoPad {
    pub fn of(node: &Node) -> Result<AutoPad> {
        use AutoPad::*;
        let choices = [
            ("NOTSET", None),
            ("VALID", None),
            ("", None),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        node.choice("auto_pad", &choices)
    }
}

impl Axis {
    pub const UNIT: Axis = Axis { taps: 1, stride: 1, dilation: 1, pads: [0, 0] };

    /// One for each of `taps`, with the padding that `pads` gives.
    pub fn listed(node: &Node, taps: &[usize]) -> Result<Vec<Axis>> {
        let rank = taps.len();
        let strides = extents_attribute(node, "strides", rank, 1)?;
        let dilations = extents_attribute(node, "dilations", rank, 1)?;
        let pads = extents_attribute(node, "pads", 2 * rank, 0)?;
        let axis = |dim: usize| Axis {
            taps: taps[dim],
            stride: strides[dim],
            dilation: dilations[dim],
            pads: [pads[dim], pads[rank + dim]],
        };
        Ok((0..rank).map(axis).collect())
    }

    /// The same, with the padding that `auto_pad` asks for. `x` has its channels last.
    pub fn over(node: &Node, x: &Tensor, taps: &[usize]) -> Result<Vec<Axis>> {
        let mut axes = Axis::listed(node, taps)?;
        let auto_pad = AutoPad::of(node)?;
        for (position, axis) in (1..).zip(&mut axes).filter(|_| auto_pad != AutoPad::None) {
            let pixels = if axis.stride == 1 { 1 } else { x.extent(position)? };
            axis.pads = Padding::Same.pad_widths(0, pixels, axis.size(), axis.stride);
            if auto_pad == AutoPad::SameLower {
                axis.pads.reverse();
            }
        }
        Ok(axes)
    }

    /// The extent of a window, with its gaps.
    pub fn size(&self) -> usize {
        dilated_size(self.taps, self.dilation)
    }

    /// Turns an axis of `x`, which is padded already, into one for the windows and one for their taps.
    pub fn unfold(&self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let windows = x.unfold(Window { axis, size: self.size(), stride: self.stride })?;
        if self.dilation == 1 {
            return Ok(windows);
        }
        let tap_axis = axis as isize + 1;
        windows.slice(&[(tap_axis, windows.span(tap_axis, None, None, self.dilation as isize)?)])
    }
}

/// The widths for `pad_constant` of a tensor with its channels last.
pub fn pad_widths(spatial: impl IntoIterator<Item = [usize; 2]>) -> Vec<[usize; 2]> {
    [[0, 0]].into_iter().chain(spatial).chain([[0, 0]]).collect()
}

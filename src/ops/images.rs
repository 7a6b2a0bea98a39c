//! Convolution, pooling and resizing, on batches laid out as `[batch, height, width, channels]`.

use super::in_full_precision;
use super::maths::lowest;
use super::reduce::Over;
use super::shape::pad_with;
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Permutation, Reduction, Span, Tensor, Window, promote};

pub enum Padding {
    Valid,
    /// As much as gives one result for each stride, with the odd pixel at the end.
    Same,
    Explicit([[usize; 2]; 2]),
}

/// Each pair is for the height, then the width.
pub struct Windows {
    pub size: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub padding: Padding,
}

/// The axes of [`Windows::over`] that lie within a window.
const WITHIN: [isize; 2] = [2, 4];

fn as_images(x: &Tensor) -> Result<Tensor> {
    if x.shape.rank().is_some_and(|rank| rank != 4) {
        bail!("images have the shape [batch, height, width, channels], not {}", x.shape);
    }
    x.assuming_rank(4)
}

impl Windows {
    fn padded(&self, x: &Tensor, filler: &Tensor) -> Result<Tensor> {
        let reach =
            |side: usize| (self.size[side] - 1).saturating_mul(self.dilations[side]).saturating_add(1);
        let margin = |side: usize| match self.padding {
            Padding::Valid => Some([0, 0]),
            Padding::Explicit(margins) => Some(margins[side]),
            Padding::Same => {
                let extent = x.extent(side as isize + 1).ok().or((self.strides[side] == 1).then_some(1))?;
                let total = reach(side).saturating_sub((extent.max(1) - 1) % self.strides[side] + 1);
                Some([total / 2, total - total / 2])
            }
        };
        if let Some((vertical, horizontal)) = margin(0).zip(margin(1)) {
            return pad_with(x, &[[0, 0], vertical, horizontal, [0, 0]], filler);
        }
        // The same sum at run time. The widest margin always gives the right number of windows.
        let (mut extents, mut spans) = (x.extents(), Vec::new());
        for (axis, side) in [(1, 0), (2, 1)] {
            let last = x.count(Some(&[axis]))?.sub(1)?;
            let past_start =
                last.sub(last.floor_div(self.strides[side] as i64)?.mul(self.strides[side] as i64)?)?;
            let begin = past_start.sub_from(reach(side) as i64 - 1)?.maximum(0)?.floor_div(2)?;
            spans.push((axis, Span::Counted { begin, len: x.extent_along(axis, 0), step: 1 }));
            extents[side + 1] = x.extent_along(axis, reach(side) - 1);
        }
        filler.broadcast_to(&extents)?.splice(&spans, x)
    }

    /// A view of shape `[batch, down, window height, across, window width, channels]`.
    fn over(&self, x: &Tensor, filler: &Tensor) -> Result<Tensor> {
        let x = &as_images(x)?;
        if [self.size, self.strides, self.dilations].as_flattened().contains(&0) {
            bail!("windows, strides and dilations must be at least 1");
        }
        let padded = self.padded(x, filler)?;
        let window = |axis, side: usize| Window {
            axis,
            size: self.size[side],
            stride: self.strides[side],
            dilation: self.dilations[side],
        };
        padded.unfold(window(1, 0))?.unfold(window(3, 1))
    }

    /// The gradient goes to the first largest element of each window, as in PyTorch.
    pub fn max_pool(&self, x: &Tensor) -> Result<Tensor> {
        let (windows, over) = (self.over(x, &lowest(x.dtype)?)?, Over::axes(&WITHIN));
        if !x.dtype.is_float() {
            return over.reduce(Reduction::Max, &windows);
        }
        let is_first_largest = over.positions(&windows)?.equal(over.kept().arg(Reduction::Max, &windows)?)?;
        over.sum(&is_first_largest.select(&windows, 0)?)
    }

    /// Padding does not count toward the mean, as in TensorFlow.
    pub fn avg_pool(&self, x: &Tensor) -> Result<Tensor> {
        in_full_precision(x, |x| {
            let total = |x: &Tensor| Over::axes(&WITHIN).sum(&self.over(x, &x.blank()?)?);
            let sums = total(x)?;
            if matches!(self.padding, Padding::Valid) {
                return sums.div((self.size[0] * self.size[1]) as f64);
            }
            let one_channel =
                [Extent::Fixed(1), x.extent_along(1, 0), x.extent_along(2, 0), Extent::Fixed(1)];
            sums.div(total(&x.blank()?.add(1)?.broadcast_to(&one_channel)?)?)
        })
    }
}

/// The filter is `[height, width, channels / groups, outputs]`. Each window becomes a row of one matmul.
pub fn conv2d(
    x: &Tensor,
    filter: &Tensor,
    strides: [usize; 2],
    dilations: [usize; 2],
    padding: Padding,
    groups: usize,
) -> Result<Tensor> {
    let x = &as_images(x)?;
    let Some(&[height, width, inputs, outputs]) = filter.shape.dims().as_deref() else {
        bail!("a filter has the known shape [height, width, inputs, outputs], not {}", filter.shape);
    };
    if groups == 0
        || outputs % groups != 0
        || x.shape.extent(3)?.is_some_and(|channels| channels != inputs.saturating_mul(groups))
    {
        let grouping = if groups == 1 { String::new() } else { format!(" in {groups} groups") };
        bail!(
            "a filter of shape {} does not fit the channels of images of shape {}{grouping}",
            filter.shape,
            x.shape
        );
    }
    let [x, filter] = &promote(&[x, filter])?[..] else { unreachable!("two operands give two") };
    let windows = Windows { size: [height, width], strides, dilations, padding }.over(x, &x.blank()?)?;
    let extents = windows.extents();
    let result = [extents[0].clone(), extents[1].clone(), extents[3].clone(), Extent::Fixed(outputs)];
    if inputs == 0 || outputs == 0 {
        return x.blank()?.broadcast_to(&result);
    }
    let patch = height * width * inputs;
    let grouped = windows.reshape(&[&extents[..5], &Extent::fixed(&[groups, inputs])].concat())?;
    let rows = grouped.permute(Permutation::Order(vec![5, 0, 1, 3, 2, 4, 6]))?;
    let rows = rows.reshape(&[Extent::Fixed(groups), Extent::Rest, Extent::Fixed(patch)])?;
    let weights = filter.reshape(&Extent::fixed(&[patch, groups, outputs / groups]))?.swap_axes(0, 1)?;
    rows.matmul(&weights)?.swap_axes(0, 1)?.reshape(&result)
}

/// As `torch.nn.functional.interpolate`, in its modes `nearest` and `bilinear`.
pub fn resize(x: &Tensor, size: [usize; 2], is_bilinear: bool, align_corners: bool) -> Result<Tensor> {
    let x = &as_images(x)?;
    let along = |x: Tensor, (axis, new): (isize, usize)| {
        let old = x.extent(axis)?;
        let source = |at: usize| match (align_corners, is_bilinear) {
            (true, _) => {
                (at * old.saturating_sub(1)) as f64 / new.saturating_sub(1).max(1) as f64
                    + if is_bilinear { 0.0 } else { 0.5 }
            }
            (false, true) => ((at as f64 + 0.5) * old as f64 / new as f64 - 0.5).max(0.0),
            (false, false) => (at * old / new) as f64,
        };
        let taken = |ahead: usize| {
            let positions = (0..new)
                .map(|at| Scalar::Int((source(at) as usize + ahead).min(old.saturating_sub(1)) as i128));
            x.gather(&Tensor::constant(Array::from_scalars(DType::I64, &[new], positions)?), axis, false)
        };
        if !is_bilinear {
            return taken(0);
        }
        let fractions = (0..new).map(|at| Scalar::Float(source(at).fract()));
        let weights =
            Tensor::constant(Array::from_scalars(x.dtype, &[new, 1, 1][..4 - axis as usize], fractions)?);
        taken(0)?.mul(weights.sub_from(1)?)?.add(taken(1)?.mul(weights)?)
    };
    let both = |x: &Tensor| [(1, size[0]), (2, size[1])].into_iter().try_fold(x.clone(), along);
    if is_bilinear { in_full_precision(x, both) } else { both(x) }
}

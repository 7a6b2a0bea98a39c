//! Convolution, pooling and resizing, on batches laid out as `[batch, height, width, channels]`.

use std::rc::Rc;

use super::in_full_precision;
use super::maths::lowest;
use super::reduce::Over;
use super::shape::pad_with;
use crate::array::{Array, DType, Scalar};
use crate::error::{Error, Result, bail};
use crate::graph::{Convolution, Extent, Op, Padding, Reduction, Sought, Span, Tensor, Window, promote};

/// The windows of a pool. Each pair is for the height, then the width.
pub struct Windows {
    pub size: [usize; 2],
    pub strides: [usize; 2],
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
        let margin = |side: usize| {
            let is_fixed = self.strides[side] == 1 || self.padding != Padding::Same;
            let pixels = x.extent(side as isize + 1).ok().or(is_fixed.then_some(1))?;
            Some(self.padding.margins(side, pixels, self.size[side], self.strides[side]))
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
            let begin = past_start.sub_from(self.size[side] as i64 - 1)?.maximum(0)?.floor_div(2)?;
            spans.push((axis, Span::Counted { begin, len: x.extent_along(axis, 0), step: 1 }));
            extents[side + 1] = x.extent_along(axis, self.size[side] - 1);
        }
        filler.broadcast_to(&extents)?.splice(&spans, x)
    }

    /// A view of shape `[batch, down, window height, across, window width, channels]`.
    fn over(&self, x: &Tensor, filler: &Tensor) -> Result<Tensor> {
        let x = &as_images(x)?;
        if [self.size, self.strides].as_flattened().contains(&0) {
            bail!("windows and strides must be at least 1");
        }
        let padded = self.padded(x, filler)?;
        let window = |axis, side: usize| Window { axis, size: self.size[side], stride: self.strides[side] };
        padded.unfold(window(1, 0))?.unfold(window(3, 1))
    }

    /// The gradient goes to the first largest element of each window, as in PyTorch.
    pub fn max_pool(&self, x: &Tensor) -> Result<Tensor> {
        let (windows, over) = (self.over(x, &lowest(x)?)?, Over::axes(&WITHIN));
        let largest = over.reduce(Reduction::Max, &windows)?;
        if !x.dtype.is_float() {
            return Ok(largest);
        }
        let positions = over.positions(&windows)?;
        let is_first_largest =
            positions.equal(over.kept().arg(Reduction::Max, &windows)?.cast(positions.dtype)?)?;
        largest.with_gradient_of(&over.sum(&is_first_largest.select(&windows, 0)?)?)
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

pub fn conv2d(x: &Tensor, filter: &Tensor, conv: Convolution) -> Result<Tensor> {
    let operands = promote(&[&as_images(x)?, filter])?;
    match operands[0].dtype {
        dtype @ (DType::Text | DType::Bool) => Err(Error::DType { op: "conv2d", dtype }),
        dtype => x.graph.build(Op::Convolve(Rc::new(conv), Sought::Output), dtype, operands),
    }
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
            x.gather(&x.graph.constant(Array::from_scalars(DType::I64, &[new], positions)?), axis, false)
        };
        if !is_bilinear {
            return taken(0);
        }
        let fractions = (0..new).map(|at| Scalar::Float(source(at).fract()));
        let weights =
            x.graph.constant(Array::from_scalars(x.dtype, &[new, 1, 1][..4 - axis as usize], fractions)?);
        taken(0)?.mul(weights.sub_from(1)?)?.add(taken(1)?.mul(weights)?)
    };
    let both = |x: &Tensor| [(1, size[0]), (2, size[1])].into_iter().try_fold(x.clone(), along);
    if is_bilinear { in_full_precision(x, both) } else { both(x) }
}

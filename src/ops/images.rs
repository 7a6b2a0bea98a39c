//! Pooling, on batches of images laid out as `[batch, height, width, channels]`.

use super::elementwise::lowest;
use super::in_full_precision;
use super::reduce::Reducer;
use super::shape::pad_constant;
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Padding, Reduction, Span, Tensor, Window};

/// The windows of a pool. Each pair is for the height, then the width.
pub struct Pool2d {
    pub size: [usize; 2],
    pub strides: [usize; 2],
    pub padding: Padding,
}

/// The axes of [`Pool2d::unfold`] that lie within a window.
const WINDOW_AXES: [isize; 2] = [2, 4];

pub(super) fn as_images(x: &Tensor) -> Result<Tensor> {
    if x.shape.rank().is_some_and(|rank| rank != 4) {
        bail!("images have the shape [batch, height, width, channels], not {}", x.shape);
    }
    x.assuming_rank(4)
}

impl Pool2d {
    /// The padding along the height (`dim` 0) or the width (1), unless it depends on an unknown extent.
    fn static_padding(&self, x: &Tensor, dim: usize) -> Option<[usize; 2]> {
        let depends_on_extent = self.padding == Padding::Same && self.strides[dim] != 1;
        let pixels = if depends_on_extent { x.extent(dim as isize + 1).ok()? } else { 1 };
        Some(self.padding.pad_widths(dim, pixels, self.size[dim], self.strides[dim]))
    }

    fn pad(&self, x: &Tensor, fill: &Tensor) -> Result<Tensor> {
        if let (Some(vertical), Some(horizontal)) = (self.static_padding(x, 0), self.static_padding(x, 1)) {
            return pad_constant(x, &[[0, 0], vertical, horizontal, [0, 0]], fill);
        }
        // `Padding::Same` at run time. The widest padding always gives the right number of windows.
        let mut extents = x.extents();
        let mut spans = Vec::new();
        for dim in 0..2 {
            let axis = dim as isize + 1;
            let stride = self.strides[dim] as i64;
            let max_padding = self.size[dim] - 1;
            let last_pixel = x.count(Some(&[axis]))?.sub(1)?;
            let last_window = last_pixel.floor_div(stride)?.mul(stride)?;
            let total = last_pixel.sub(last_window)?.rsub(max_padding as i64)?.maximum(0)?;
            let begin = total.floor_div(2)?;
            spans.push((axis, Span::Counted { begin, len: x.extent_along(axis, 0), step: 1 }));
            extents[dim + 1] = x.extent_along(axis, max_padding);
        }
        fill.broadcast_to(&extents)?.update_slice(&spans, x)
    }

    /// A window with no pixel in it has neither a largest value nor a mean. PyTorch refuses it too.
    fn check_padding(&self, x: &Tensor, dim: usize) -> Result<()> {
        let Padding::Explicit(widths) = self.padding else { return Ok(()) };
        let [before, after] = widths[dim];
        let size = self.size[dim];
        let ends_in_padding = match x.shape.extent(dim as isize + 1)? {
            Some(pixels) => {
                let end = before.saturating_add(pixels);
                let last_start = end.saturating_add(after).saturating_sub(size);
                pixels == 0 || last_start / self.strides[dim] * self.strides[dim] >= end
            }
            None => after >= size,
        };
        if before >= size || ends_in_padding {
            bail!(
                "with padding of [{before}, {after}], a window of {size} would lie wholly in the padding; \
                 pad by less than the window"
            );
        }
        Ok(())
    }

    /// The index within each window of its first pixel, unless that is always 0 or not known yet.
    fn first_pixels(&self, x: &Tensor, windows: &Tensor, dtype: DType) -> Result<Option<Tensor>> {
        let before = |dim| self.static_padding(x, dim).map_or(0, |[before, _]| before);
        let (Some(rows), Some(columns)) = (windows.shape.extent(1)?, windows.shape.extent(3)?) else {
            return Ok(None);
        };
        let [top, left] = [0, 1].map(before);
        if top == 0 && left == 0 {
            return Ok(None);
        }
        let indices = (0..rows * columns).map(|at| {
            let row = top.saturating_sub(at / columns * self.strides[0]);
            let column = left.saturating_sub(at % columns * self.strides[1]);
            Scalar::Int((row * self.size[1] + column) as i128)
        });
        Ok(Some(x.graph.constant(Array::from_scalars(dtype, &[rows, 1, columns, 1, 1], indices)?)))
    }

    /// A view of shape `[batch, output height, window height, output width, window width, channels]`.
    fn unfold(&self, x: &Tensor, fill: &Tensor) -> Result<Tensor> {
        let x = &as_images(x)?;
        if [self.size, self.strides].as_flattened().contains(&0) {
            bail!("windows and strides must be at least 1");
        }
        for dim in 0..2 {
            self.check_padding(x, dim)?;
        }
        let window = |axis, dim: usize| Window { axis, size: self.size[dim], stride: self.strides[dim] };
        self.pad(x, fill)?.unfold(window(1, 0))?.unfold(window(3, 1))
    }

    /// The gradient goes to the first largest element of each window, as in PyTorch.
    pub fn max_pool(&self, x: &Tensor) -> Result<Tensor> {
        let windows = self.unfold(x, &lowest(x)?)?;
        let reducer = Reducer::along(&WINDOW_AXES);
        let max = reducer.reduce(Reduction::Max, &windows)?;
        if !x.dtype.is_float() {
            return Ok(max);
        }
        let indices = reducer.indices(&windows)?;
        let mut argmax = reducer.first_extreme(Reduction::Max, &windows)?;
        // Padding ties with a pixel of -inf, and must not take its gradient.
        if let Some(first_pixels) = self.first_pixels(x, &windows, indices.dtype)? {
            argmax = argmax.maximum(first_pixels)?;
        }
        let only_max = indices.equal(argmax)?.select(&windows, 0)?;
        max.with_gradient_of(&reducer.sum(&only_max)?)
    }

    /// Padding does not count toward the mean, as in TensorFlow.
    pub fn avg_pool(&self, x: &Tensor) -> Result<Tensor> {
        let sum_pool = |x: &Tensor| Reducer::along(&WINDOW_AXES).sum(&self.unfold(x, &x.zero_scalar()?)?);
        in_full_precision(x, |x| {
            let sums = sum_pool(x)?;
            if self.padding == Padding::Valid {
                return sums.div((self.size[0] * self.size[1]) as f64);
            }
            let one_channel =
                [Extent::Fixed(1), x.extent_along(1, 0), x.extent_along(2, 0), Extent::Fixed(1)];
            let ones = x.zero_scalar()?.add(1)?.broadcast_to(&one_channel)?;
            sums.div(sum_pool(&ones)?)
        })
    }
}

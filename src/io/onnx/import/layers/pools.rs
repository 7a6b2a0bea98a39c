//! The pools, over any number of spatial axes.

use super::Node;
use super::windows::{Axis, extents_attribute, pad_widths, spatial_rank};
use crate::error::{Result, bail};
use crate::graph::{Extent, Padding, Reduction, Tensor, TensorLike};
use crate::io::onnx::channel_order::{channels_first, channels_last};
use crate::ops::elementwise::lowest;
use crate::ops::images::Pool2d;
use crate::ops::norms::norm;
use crate::ops::reduce::Reducer;
use crate::ops::shape::{flatten, pad_constant, transpose};
use crate::ops::slicing::{gather, scatter_rows};

struct Pool {
    /// With its channels last.
    x: Tensor,
    axes: Vec<Axis>,
    /// How far the last window reaches past the padding, along each axis. Only `ceil_mode` lets it.
    overhangs: Vec<usize>,
}

fn kernel_shape(node: &Node, x: &Tensor) -> Result<Vec<usize>> {
    if node.get::<&[i64]>("kernel_shape")?.is_empty() {
        bail!("`kernel_shape` is empty");
    }
    extents_attribute(node, "kernel_shape", spatial_rank(x)?, 1)
}

impl Pool {
    fn new(node: &Node) -> Result<Pool> {
        let taps = kernel_shape(node, &node.input(0)?)?;
        let x = channels_last(&node.input(0)?)?;
        let axes = Axis::over(node, &x, &taps)?;
        let mut overhangs = vec![0; axes.len()];
        if node.get_or("ceil_mode", false)? {
            for (dim, axis) in axes.iter().enumerate().filter(|(_, axis)| axis.stride > 1) {
                // No window starts in the padding at the end.
                let most = (axis.stride - 1).min((axis.size() - 1).saturating_sub(axis.pads[1]));
                overhangs[dim] = match x.shape.extent(dim as isize + 1)? {
                    Some(pixels) => {
                        let padded = axis.pads[0] + pixels + axis.pads[1];
                        let needed = padded.saturating_sub(axis.size()).next_multiple_of(axis.stride)
                            + axis.size()
                            - padded;
                        if needed <= most { needed } else { 0 }
                    }
                    None => most,
                };
            }
        }
        Ok(Pool { x, axes, overhangs })
    }

    /// Before and after each spatial axis.
    fn margins(&self) -> impl Iterator<Item = [usize; 2]> {
        let pads = self.axes.iter().map(|axis| axis.pads);
        pads.zip(&self.overhangs).map(|([before, after], overhang)| [before, after + overhang])
    }

    /// After each spatial axis comes one for the taps.
    fn windows(&self, x: &Tensor, fill: &Tensor) -> Result<Tensor> {
        self.unfold(pad_constant(x, &pad_widths(self.margins()), fill)?)
    }

    fn unfold(&self, padded: Tensor) -> Result<Tensor> {
        self.axes.iter().enumerate().try_fold(padded, |x, (dim, axis)| axis.unfold(&x, 1 + 2 * dim))
    }

    fn taps(&self) -> Reducer {
        Reducer::along(&Vec::from_iter((1..=self.axes.len() as isize).map(|dim| 2 * dim)))
    }

    fn max(&self) -> Result<Tensor> {
        // That one gives the gradient to the first of equal pixels, as PyTorch does.
        if let [height @ Axis { dilation: 1, .. }, width @ Axis { dilation: 1, .. }] = self.axes[..] {
            let margins: Vec<_> = self.margins().collect();
            let padding = Padding::Explicit([margins[0], margins[1]]);
            let size = [height.taps, width.taps];
            return Pool2d { size, strides: [height.stride, width.stride], padding }.max_pool(&self.x);
        }
        self.taps().reduce(Reduction::Max, &self.windows(&self.x, &lowest(&self.x)?)?)
    }

    /// Where each window's first largest pixel lies in the flattened input.
    fn argmax(&self, input: &Tensor) -> Result<Tensor> {
        let windows = self.windows(&self.x, &lowest(&self.x)?)?;
        let max = self.taps().keepdims().reduce(Reduction::Max, &windows)?;
        let positions = channels_last(&input.graph.iota(&input.extents())?)?;
        let positions = self.windows(&positions, &i64::MAX.typed_like(&positions)?)?;
        let is_max = windows.equal(max)?.or(windows.is_nan()?)?;
        self.taps().reduce(Reduction::Min, &is_max.select(&positions, i64::MAX)?)
    }

    /// How many of each window's taps count toward its mean.
    fn counts(&self, like: &Tensor, counts_padding: bool) -> Result<Tensor> {
        let mut extents = self.x.extents();
        extents[0] = Extent::Fixed(1);
        extents[self.axes.len() + 1] = Extent::Fixed(1);
        let one = 1.typed_like(like)?;
        let zero = like.zero_scalar()?;
        let pads = pad_widths(self.axes.iter().map(|axis| axis.pads));
        let counted =
            pad_constant(&one.broadcast_to(&extents)?, &pads, if counts_padding { &one } else { &zero })?;
        let overhangs = pad_widths(self.overhangs.iter().map(|&overhang| [0, overhang]));
        self.taps().sum(&self.unfold(pad_constant(&counted, &overhangs, &zero)?)?)
    }
}

pub fn max_pool(node: &Node) -> Result<Vec<Tensor>> {
    let pool = Pool::new(node)?;
    let mut outputs = vec![channels_first(&pool.max()?)?];
    if node.wants(1) {
        let input = node.input(0)?;
        let mut indices = pool.argmax(&input)?;
        if node.get_or("storage_order", false)? {
            indices = gather(&column_major_positions(&input)?, &indices, 0)?;
        }
        outputs.push(channels_first(&indices)?);
    }
    Ok(outputs)
}

/// For each row-major position, the one that it has if the spatial axes are reversed.
fn column_major_positions(x: &Tensor) -> Result<Tensor> {
    let mut extents = x.extents();
    extents[2..].reverse();
    let order: Vec<isize> = (0..2).chain((2..x.rank()? as isize).rev()).collect();
    flatten(&transpose(&x.graph.iota(&extents)?, Some(&order))?, 0)
}

pub fn average_pool(node: &Node) -> Result<Tensor> {
    let pool = Pool::new(node)?;
    let counts_padding = node.get_or("count_include_pad", false)?;
    // ONNX's reference counts the overhang as padding, and ONNX Runtime does not. PyTorch, which agrees with the
    // latter, settles that for all but dilated windows.
    let is_disputed = |(axis, overhang): (&Axis, &usize)| axis.dilation > 1 && *overhang > 0;
    if counts_padding && pool.axes.iter().zip(&pool.overhangs).any(is_disputed) {
        bail!(
            "`count_include_pad` is not supported for dilated windows that `ceil_mode` takes past the padding"
        );
    }
    let x = pool.x.upcast()?;
    let sums = pool.taps().sum(&pool.windows(&x, &x.zero_scalar()?)?)?;
    let means = if pool.margins().all(|margin| margin == [0, 0]) {
        sums.div(pool.axes.iter().map(|axis| axis.taps as f64).product::<f64>())?
    } else {
        sums.div(pool.counts(&x, counts_padding)?)?
    };
    channels_first(&means.cast(pool.x.float_dtype())?)
}

pub fn lp_pool(node: &Node) -> Result<Tensor> {
    let pool = Pool::new(node)?;
    let windows = pool.windows(&pool.x, &pool.x.zero_scalar()?)?;
    channels_first(&norm(&windows, node.get_or::<i64>("p", 2)? as f64, &pool.taps())?)
}

/// Reduces all the pixels of each channel.
pub fn global_pool(node: &Node, reduce: impl Fn(&Reducer, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = node.input(0)?;
    let pixel_axes: Vec<isize> = (1..=spatial_rank(&x)? as isize).collect();
    channels_first(&reduce(&Reducer::along(&pixel_axes).keepdims(), &channels_last(&x)?)?)
}

pub fn max_unpool(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let indices = node.input(1)?;
    if !indices.shape.may_equal(&x.shape) {
        bail!("values of shape {} need indices of that shape, not {}", x.shape, indices.shape);
    }
    let mut extents = x.extents();
    let axes = Axis::listed(node, &kernel_shape(node, &x)?)?;
    if node.has(2) {
        extents = Extent::fixed(&node.counts(2)?);
    } else {
        for (dim, axis) in (2..).zip(axes) {
            let covered = x.extent(dim as isize)?.saturating_sub(1).saturating_mul(axis.stride);
            let len = covered.saturating_add(axis.taps).saturating_sub(axis.pads[0] + axis.pads[1]);
            extents[dim] = Extent::Fixed(len);
        }
    }
    let zeros = flatten(&x.zero_scalar()?.broadcast_to(&extents)?, 0)?;
    let indices = zeros.checked_indices(&flatten(&indices, 0)?, 0)?;
    scatter_rows(&zeros, &indices, &flatten(&x, 0)?)?.reshape(&extents)
}

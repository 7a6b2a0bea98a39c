//! The operators that sample images between their pixels: `GridSample`, `AffineGrid` and `RoiAlign`.

use super::Node;
use super::windows::spatial_rank;
use crate::array::DType;
use crate::error::{Result, bail};
use crate::graph::{Binary, Extent, Reduction, Tensor, TensorLike, Unary};
use crate::io::onnx::channel_order::{channels_first, channels_last};
use crate::ops::linalg::matmul;
use crate::ops::reduce::Reducer;
use crate::ops::slicing::{pick, stack};

/// The pixels that are mixed along one axis. All three broadcast against each other.
struct Taps {
    /// In range.
    indices: Tensor,
    weights: Tensor,
    /// A tap that is not gives zero.
    is_inside: Tensor,
}

/// Each tap's pixel of `x`, whose channels are last, times its weights. `images` picks among the batch.
fn weighted_pixels(x: &Tensor, images: &Tensor, axes: &[Taps]) -> Result<Tensor> {
    let mut indices = images.clone();
    let mut weights = 1.typed_like(x)?;
    let mut is_inside = images.equal(images)?;
    for (axis, taps) in (1..).zip(axes) {
        if x.extent(axis)? == 0 {
            bail!("images of shape {} have no pixel to take", x.shape);
        }
        indices = indices.mul(x.count(Some(&[axis]))?)?.add(&taps.indices)?;
        weights = weights.mul(&taps.weights)?;
        is_inside = is_inside.and(&taps.is_inside)?;
    }
    let pixels = x.reshape(&[Extent::Rest, x.extent_along(-1, 0)])?.gather(&indices, 0, false)?;
    is_inside.expand_dims(-1)?.select(&pixels.mul(weights.expand_dims(-1)?)?, 0)
}

fn clamp(x: &Tensor, low: f64, high: f64) -> Result<Tensor> {
    x.maximum(low)?.minimum(high)
}

/// Whole numbers as indices into an axis. Even NaN gives one in range.
fn clamped_indices(positions: &Tensor, extent: usize) -> Result<Tensor> {
    positions.cast(DType::I64)?.minimum(extent as i64 - 1)?.maximum(0)
}

/// Adds axes of extent 1 at these places.
fn with_unit_axes(x: &Tensor, axes: impl IntoIterator<Item = isize>) -> Result<Tensor> {
    axes.into_iter().try_fold(x.clone(), |x, axis| x.expand_dims(axis))
}

pub fn grid_sample(node: &Node) -> Result<Tensor> {
    let input = node.input(0)?;
    let rank = spatial_rank(&input)? as isize;
    let x = channels_last(&input)?.upcast()?;
    let grid = node.input(1)?.cast(x.dtype)?;
    let batches_differ = grid.shape.extent(0)?.zip(x.shape.extent(0)?).is_some_and(|(a, b)| a != b);
    if grid.rank()? != x.rank()? || grid.extent(-1)? != rank as usize || batches_differ {
        bail!("a grid of shape {} does not fit an input of shape {}", grid.shape, input.shape);
    }
    // The taps along each spatial axis get an axis of their own, after those of the result.
    let mut axes = Vec::new();
    for dim in 0..rank {
        let coordinates = with_unit_axes(&pick(&grid, -1, rank - 1 - dim)?, (0..rank).map(|_| -1))?;
        axes.push(grid_taps(node, &coordinates, x.extent(dim + 1)?, rank - 1 - dim)?);
    }
    let images = with_unit_axes(&x.iota_along(0)?, (1..rank).map(|_| -1))?;
    let tap_axes = Reducer::along(&Vec::from_iter(rank + 1..=2 * rank));
    channels_first(&tap_axes.sum(&weighted_pixels(&x, &images, &axes)?)?.cast(input.dtype)?)
}

/// The coordinates run from -1 to 1. That many axes follow the one for these taps.
fn grid_taps(node: &Node, coordinates: &Tensor, extent: usize, later_axes: isize) -> Result<Taps> {
    let last = extent as f64 - 1.0;
    let aligns_corners = node.get_or("align_corners", false)?;
    let margin = if aligns_corners { 0.0 } else { 0.5 };
    let centres = coordinates.add(1)?.mul((last + 2.0 * margin) / 2.0)?.sub(margin)?;

    let around = |count: usize| {
        let taps = centres.graph.iota(&[Extent::Fixed(count)])?.sub(count as i64 / 2 - 1)?;
        let offsets = with_unit_axes(&taps.cast(centres.dtype)?, (0..later_axes).map(|_| -1))?;
        let positions = centres.unary(Unary::Floor)?.add(&offsets)?;
        // Unlike `abs`, this has a gradient where a centre is on a pixel.
        let signs = offsets.greater(0)?.cast(centres.dtype)?.mul(2)?.sub(1)?;
        Result::Ok((positions.sub(&centres)?.mul(signs)?, positions))
    };
    let (weights, mut positions) = match node.get_or("mode", "linear")? {
        "nearest" => (1.typed_like(&centres)?, centres.unary(Unary::Round)?),
        "linear" | "bilinear" => around(2).and_then(|(distances, at)| Ok((distances.rsub(1)?, at)))?,
        "cubic" | "bicubic" => around(4).and_then(|(distances, at)| Ok((cubic_weights(&distances)?, at)))?,
        other => bail!("`mode` cannot be \"{other}\""),
    };
    match node.get_or("padding_mode", "zeros")? {
        "zeros" => {}
        "border" => positions = clamp(&positions, 0.0, last)?,
        "reflection" => {
            let period = (2.0 * (last + 2.0 * margin)).max(1.0);
            let phase = positions.binary(Binary::Mod, &period.typed_like(&positions)?)?;
            positions = phase.minimum(phase.rsub(period - 2.0 * margin)?)?;
        }
        other => bail!("`padding_mode` cannot be \"{other}\""),
    }
    let is_inside = positions.greater_equal(0)?.and(positions.less_equal(last)?)?;
    Ok(Taps { indices: clamped_indices(&positions, extent)?, weights, is_inside })
}

/// Keys' cubic, for distances up to 2.
fn cubic_weights(distances: &Tensor) -> Result<Tensor> {
    const A: f64 = -0.75;

    let near = distances.mul(A + 2.0)?.sub(A + 3.0)?.mul(distances.square()?)?.add(1)?;
    let far = distances.sub(1)?.mul(distances.sub(2)?.square()?)?.mul(A)?;
    distances.less(1)?.select(&near, far)
}

pub fn affine_grid(node: &Node) -> Result<Tensor> {
    let theta = node.input(0)?;
    let size = node.counts(1)?;
    let dims = size.get(2..).unwrap_or_default();
    let rank = dims.len();
    if !matches!(theta.shape.extents(), Some(&[_, Some(rows), Some(columns)]) if [rows, columns] == [rank, rank + 1])
    {
        bail!("matrices of shape {} do not fit the size {size:?}", theta.shape);
    }
    let aligns_corners = node.get_or("align_corners", false)?;
    let wide = theta.upcast()?;
    let ones = 1.typed_like(&wide)?.broadcast_to(&Extent::fixed(dims))?;
    let mut coordinates = Vec::new();
    for (axis, &extent) in dims.iter().enumerate().rev() {
        let doubled = ones.iota_along(axis as isize)?.cast(wide.dtype)?.mul(2)?;
        let shares = match aligns_corners {
            true => doubled.div((extent.max(2) - 1) as f64)?,
            false => doubled.add(1)?.div(extent as f64)?,
        };
        coordinates.push(shares.sub(&ones)?);
    }
    coordinates.push(ones);
    let points = stack(&coordinates, -1)?.reshape(&[Extent::Rest, Extent::Fixed(rank + 1)])?;
    let extents = [vec![theta.extent_along(0, 0)], Extent::fixed(dims), Extent::fixed(&[rank])].concat();
    matmul(&points, &wide.swap_axes(1, 2)?)?.reshape(&extents)?.cast(theta.dtype)
}

pub fn roi_align(node: &Node) -> Result<Tensor> {
    let input = node.input(0)?;
    let boxes = node.input(1)?;
    if input.rank()? != 4 || boxes.rank()? != 2 || boxes.extent(1)? != 4 {
        bail!("it takes images and rows of four corners, not the shapes {} and {}", input.shape, boxes.shape);
    }
    let x = channels_last(&input)?.upcast()?;
    let boxes = boxes.cast(x.dtype)?.mul(node.get_or("spatial_scale", 1.0)?)?;
    // The axes are the box, then the bin, sample and tap for the height, and those three for the width.
    let rows = BoxSamples::new(node, &boxes, 0, x.extent(1)?)?;
    let columns = BoxSamples::new(node, &boxes, 1, x.extent(2)?)?;
    let images = with_unit_axes(&x.checked_indices(&node.input(2)?, 0)?, [-1; 6])?;
    let terms = weighted_pixels(&x, &images, &[rows.taps, columns.taps])?;
    let is_used = rows.is_used.and(columns.is_used)?.expand_dims(-1)?;
    let counts = rows.count.mul(columns.count)?.expand_dims(-1)?;
    let samples = Reducer::along(&[2, 3, 5, 6]);
    let pooled = match node.get_or("mode", "avg")? {
        "avg" => samples.sum(&is_used.select(&terms.div(counts)?, 0)?)?,
        "max" => {
            let unused = counts.greater(0)?.select(&f64::NEG_INFINITY.typed_like(&x)?, 0)?;
            samples.reduce(Reduction::Max, &is_used.select(&terms, unused)?)?
        }
        other => bail!("`mode` cannot be \"{other}\""),
    };
    channels_first(&pooled.cast(input.dtype)?)
}

/// Where the bins of some boxes are sampled along one axis.
struct BoxSamples {
    taps: Taps,
    /// The samples in each of a box's bins.
    count: Tensor,
    /// All boxes have room for as many samples as the largest.
    is_used: Tensor,
}

impl BoxSamples {
    /// Along the height (`dim` 0) or the width (1).
    fn new(node: &Node, boxes: &Tensor, dim: isize, extent: usize) -> Result<BoxSamples> {
        let default_mode = if node.opset() < 16 { "output_half_pixel" } else { "half_pixel" };
        let is_shifted = node.get_or("coordinate_transformation_mode", default_mode)? == "half_pixel";
        let bin_count = node.get_or::<i64>(["output_height", "output_width"][dim as usize], 1)?;
        if bin_count < 1 {
            bail!("its output must be at least one pixel high and wide");
        }
        let edge = |column| with_unit_axes(&pick(boxes, 1, column)?, [-1; 6]);
        let mut start = edge(1 - dim)?;
        let mut len = edge(3 - dim)?.sub(&start)?;
        if is_shifted {
            start = start.sub(0.5)?;
        } else {
            len = len.maximum(1)?;
        }
        let bin_len = len.div(bin_count)?;
        let (count, max_count) = match node.get_or::<i64>("sampling_ratio", 0)? {
            ratio @ 1.. => (ratio.typed_like(boxes)?, Extent::Fixed(ratio as usize)),
            _ if boxes.shape.size() == Some(0) => (1.typed_like(boxes)?, Extent::Fixed(1)),
            _ => {
                let count = bin_len.unary(Unary::Ceil)?.maximum(0)?.stop_gradient()?;
                let largest = Reducer::default().reduce(Reduction::Max, &count)?;
                (count, Extent::Value(largest.cast(DType::I64)?.maximum(1)?))
            }
        };

        let numbers = |count: Extent<Tensor>, later_axes: isize| {
            let numbers = boxes.graph.iota(&[count])?.cast(boxes.dtype)?;
            with_unit_axes(&numbers, (0..later_axes + 3 * (1 - dim)).map(|_| -1))
        };
        let bins = numbers(Extent::Fixed(bin_count as usize), 2)?;
        let samples = numbers(max_count, 1)?;
        let is_upper = numbers(Extent::Fixed(2), 0)?;
        let within_bin = samples.add(0.5)?.mul(&bin_len)?.div(count.maximum(1)?)?;
        let centres = start.add(bins.mul(&bin_len)?)?.add(within_bin)?;
        let is_inside = centres.greater_equal(-1)?.and(centres.less_equal(extent as f64)?)?;
        let centres = clamp(&centres, 0.0, extent as f64 - 1.0)?;
        let lower = centres.unary(Unary::Floor)?;
        let fraction = centres.sub(&lower)?;
        let weights = is_upper.select(&fraction, fraction.rsub(1)?)?;
        let taps = Taps { indices: clamped_indices(&lower.add(is_upper)?, extent)?, weights, is_inside };
        Ok(BoxSamples { taps, is_used: samples.less(&count)?, count })
    }
}

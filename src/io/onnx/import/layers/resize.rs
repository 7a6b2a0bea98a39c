//! `Resize` and `Upsample`, one axis after another. Each new pixel is a weighted sum of a few old ones, its taps.

use super::Node;
use crate::array::{Array, DType, Scalar, resolve_axes, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor};
use crate::ops::reduce::Reducer;
use crate::ops::resampling::keys_cubic;

pub const ATTRIBUTES: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside \
    extrapolation_value keep_aspect_ratio_policy mode nearest_mode scales";
/// So few taps are terms of one formula, and more are a reduction.
const MAX_UNROLLED_TAPS: usize = 4;
/// The tables of taps are made when the model is applied, so an absurd size must not get that far.
const MAX_EXTENT: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// One axis, whose extent goes from `old` to `new`.
struct Resampling<'a> {
    node: &'a Node<'a>,
    mode: Mode,
    axis: usize,
    old: usize,
    new: usize,
    scale: f64,
    /// Its start and end, as shares of the axis.
    region: [f64; 2],
}

pub fn resize(node: &Node) -> Result<Tensor> {
    let x = node.input(0)?;
    let mode =
        node.choice("mode", &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)])?;
    if mode != Mode::Nearest && !x.dtype.is_float() {
        bail!("interpolating {} is not supported, since runtimes round it in different ways", x.dtype);
    }
    let mut y = if mode == Mode::Nearest { x.clone() } else { x.upcast()? };
    for resampling in resamplings(node, &x, mode)? {
        y = resampling.apply(&y)?;
    }
    y.cast(x.dtype)
}

/// An input's values, unless it is left out or empty.
fn listed(node: &Node, position: usize) -> Result<Option<Vec<f64>>> {
    match node.optional(position)? {
        Some(values) if values.shape.size() != Some(0) => {
            Ok(Some(node.array(position)?.scalars().map(|value| value.as_f64()).collect()))
        }
        _ => Ok(None),
    }
}

/// The input `sizes`. One that is the axis's own extent, which is still unknown as a batch's may be, is NaN.
fn sizes(node: &Node, x: &Tensor, axes: &[isize]) -> Result<Option<Vec<f64>>> {
    let is_open = node.optional(3)?.is_some_and(|sizes| sizes.volatility.needs_feed());
    if !is_open || node.get_or("keep_aspect_ratio_policy", "stretch")? != "stretch" {
        return listed(node, 3);
    }
    let size = |(position, extent): (usize, Extent<Tensor>)| match extent {
        Extent::Fixed(size) => Ok(size as f64),
        Extent::Along(source, axis, 0) if source.id == x.id && axes.get(position) == Some(&axis) => {
            Ok(f64::NAN)
        }
        _ => bail!("its sizes must be known when the model is applied"),
    };
    node.extents(3)?.into_iter().enumerate().map(size).collect::<Result<_>>().map(Some)
}

fn coordinate_mode<'a>(node: &'a Node) -> Result<&'a str> {
    node.get_or("coordinate_transformation_mode", if node.opset() < 11 { "asymmetric" } else { "half_pixel" })
}

/// Those of the axes that change.
fn resamplings<'a>(node: &'a Node, x: &Tensor, mode: Mode) -> Result<Vec<Resampling<'a>>> {
    let rank = x.rank()?;
    let axes: Vec<isize> = node.get_or("axes", (0..rank as isize).collect())?;
    resolve_axes(&axes, rank)?;
    let crops = coordinate_mode(node)? == "tf_crop_and_resize";
    let regions = if crops { listed(node, 1)? } else { None };
    let scales = match node.opset() {
        ..9 => node.attribute::<&[f64]>("scales")?.map(<[_]>::to_vec),
        9..11 => listed(node, 1)?,
        _ => listed(node, 2)?,
    };
    let sizes = sizes(node, x, &axes)?;
    let count = axes.len();
    let Some(targets) = sizes.as_ref().or(scales.as_ref()).filter(|targets| targets.len() == count) else {
        bail!("it needs {count} scales or {count} sizes");
    };
    if regions.as_ref().is_some_and(|regions| regions.len() != 2 * count) {
        bail!("`roi` must have {} values", 2 * count);
    }
    let common_scale = sizes.as_ref().map(|sizes| common_scale(node, x, &axes, sizes)).transpose()?.flatten();

    let mut all = Vec::new();
    for (number, (&axis, &target)) in axes.iter().zip(targets).enumerate() {
        let region = regions.as_ref().map_or([0.0, 1.0], |all| [all[number], all[count + number]]);
        let is_kept = if sizes.is_some() { target.is_nan() } else { target == 1.0 };
        if is_kept && region == [0.0, 1.0] {
            continue;
        }
        let old = x.extent(axis)?;
        let (scale, new) = match common_scale {
            Some(scale) => (scale, (scale * old as f64).round()),
            None if sizes.is_some() => (target / old as f64, target),
            // In float32, so that 0.7 of 10 is 7.
            None => (target, (target as f32 * old as f32).floor().into()),
        };
        if new == old as f64 && (scale == 1.0 || old == 0) && region == [0.0, 1.0] {
            continue;
        }
        if !(0.0..=MAX_EXTENT as f64).contains(&new) || old == 0 {
            bail!("an extent of {old} cannot be resized to {new}; the limit is {MAX_EXTENT}");
        }
        all.push(Resampling {
            node,
            mode,
            axis: resolve_axis(axis, rank)?,
            old,
            new: new as usize,
            scale,
            region,
        });
    }
    Ok(all)
}

/// The scale of all axes, if the aspect ratio is to be kept.
fn common_scale(node: &Node, x: &Tensor, axes: &[isize], sizes: &[f64]) -> Result<Option<f64>> {
    let choose = match node.get_or("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => return Ok(None),
        "not_larger" => f64::min,
        "not_smaller" => f64::max,
        other => bail!("`keep_aspect_ratio_policy` cannot be \"{other}\""),
    };
    let scales = axes.iter().zip(sizes).map(|(&axis, size)| Ok(size / x.extent(axis)? as f64));
    Ok(scales.collect::<Result<Vec<_>>>()?.into_iter().reduce(choose))
}

impl Resampling<'_> {
    fn last(&self) -> f64 {
        self.old as f64 - 1.0
    }

    /// Where each new pixel lies among the old ones.
    fn centres(&self) -> Result<Vec<f64>> {
        let Resampling { scale, region: [start, end], .. } = *self;
        let last = self.last();
        let gaps = self.new as f64 - 1.0;
        let shortfall = (self.old as f64 - self.new as f64 / scale) / 2.0;
        let centre: &dyn Fn(f64) -> f64 = match coordinate_mode(self.node)? {
            "pytorch_half_pixel" | "align_corners" if self.new == 1 => &|_| 0.0,
            "half_pixel" | "pytorch_half_pixel" => &|index| (index + 0.5) / scale - 0.5,
            "half_pixel_symmetric" => &|index| shortfall + (index + 0.5) / scale - 0.5,
            "tf_half_pixel_for_nn" => &|index| (index + 0.5) / scale,
            "asymmetric" => &|index| index / scale,
            "align_corners" => &|index| index * last / gaps,
            "tf_crop_and_resize" if self.new == 1 => &|_| (start + end) / 2.0 * last,
            "tf_crop_and_resize" => &|index| start * last + index * (end - start) * last / gaps,
            other => bail!("`coordinate_transformation_mode` cannot be \"{other}\""),
        };
        // Rounded as the scale was, a centre that should be a whole number is one.
        let rounded =
            |centre: f64| if self.mode == Mode::Nearest { f64::from(centre as f32) } else { centre };
        Ok((0..self.new).map(|index| rounded(centre(index as f64))).collect())
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        if self.new == 0 {
            return x.narrow(self.axis as isize, None, Some(0));
        }
        let centres = self.centres()?;
        let y = if self.mode == Mode::Nearest {
            self.nearest(x, &centres)?
        } else {
            self.interpolate(x, &centres)?
        };
        if coordinate_mode(self.node)? != "tf_crop_and_resize" {
            return Ok(y);
        }
        let is_inside = centres.iter().map(|centre| f64::from((0.0..=self.last()).contains(centre)));
        let outside =
            x.graph.argument(y.dtype, Scalar::Float(self.node.get_or("extrapolation_value", 0.0)?))?;
        self.table(x, DType::Bool, &[self.new], is_inside)?.select(&y, outside)
    }

    /// A constant whose axes start at this one, to broadcast against `x`.
    fn table(
        &self,
        x: &Tensor,
        dtype: DType,
        dims: &[usize],
        values: impl Iterator<Item = f64>,
    ) -> Result<Tensor> {
        let mut dims = dims.to_vec();
        dims.extend((self.axis + 1..x.rank()?).map(|_| 1));
        Ok(x.graph.constant(Array::from_scalars(dtype, &dims, values.map(Scalar::Float))?))
    }

    /// Past an edge, the edge's pixel is repeated.
    fn gather(&self, x: &Tensor, dims: &[usize], positions: impl Iterator<Item = f64>) -> Result<Tensor> {
        let indices =
            positions.map(|position| Scalar::Int((position as i128).clamp(0, self.old as i128 - 1)));
        x.gather(
            &x.graph.constant(Array::from_scalars(DType::I64, dims, indices)?),
            self.axis as isize,
            false,
        )
    }

    fn nearest(&self, x: &Tensor, centres: &[f64]) -> Result<Tensor> {
        let default = match self.node.opset() {
            ..11 if self.scale < 1.0 => "ceil",
            ..11 => "floor",
            _ => "round_prefer_floor",
        };
        let round: fn(f64) -> f64 = match self.node.get_or("nearest_mode", default)? {
            "round_prefer_floor" => |centre| (centre - 0.5).ceil(),
            "round_prefer_ceil" => |centre| (centre + 0.5).floor(),
            "floor" => f64::floor,
            "ceil" => f64::ceil,
            other => bail!("`nearest_mode` cannot be \"{other}\""),
        };
        self.gather(x, &[self.new], centres.iter().copied().map(round))
    }

    fn interpolate(&self, x: &Tensor, centres: &[f64]) -> Result<Tensor> {
        let a = self.node.get_or("cubic_coeff_a", -0.75)?;
        let excludes_outside = self.node.get_or("exclude_outside", false)?;
        // Against aliasing, the kernel is stretched to the spacing.
        let stretch = if self.node.get_or("antialias", false)? { self.scale.recip().max(1.0) } else { 1.0 };
        let radius = if self.mode == Mode::Cubic { 2.0 * stretch } else { stretch };
        let count = (2.0 * radius).ceil() as usize;
        let mut positions = Vec::new();
        let mut weights = Vec::new();
        for centre in centres {
            let taps = (1..=count).map(|tap| (centre - radius).floor() + tap as f64);
            let weight = |position: f64| match (position - centre).abs() / stretch {
                _ if excludes_outside && !(0.0..=self.last()).contains(&position) => 0.0,
                distance if self.mode == Mode::Cubic => keys_cubic(distance, a),
                distance => (1.0 - distance).max(0.0),
            };
            let total: f64 = taps.clone().map(weight).sum();
            weights.extend(taps.clone().map(|position| weight(position) / total));
            positions.extend(taps);
        }

        if count > MAX_UNROLLED_TAPS {
            let dims = [self.new, count];
            let weights = self.table(x, x.dtype, &dims, weights.into_iter())?;
            let terms = self.gather(x, &dims, positions.into_iter())?.mul(weights)?;
            return Reducer::along(&[self.axis as isize + 1]).sum(&terms);
        }
        let term = |tap: usize| {
            let weights =
                self.table(x, x.dtype, &[self.new], weights[tap..].iter().step_by(count).copied())?;
            self.gather(x, &[self.new], positions[tap..].iter().step_by(count).copied())?.mul(weights)
        };
        (1..count).try_fold(term(0)?, |sum, tap| sum.add(term(tap)?))
    }
}

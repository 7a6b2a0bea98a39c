//! Operators that cut tensors into pieces, or pad them.

use super::{Node, Operator, op, ops};
use crate::array::{DType, MAX_RANK, Scalar, resolve_axes, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{Extent, Span, Tensor};
use crate::io::onnx::node::clamped;
use crate::ops::shape::{PadMode, pad_by_gather, pad_constant};
use crate::ops::slicing::{self, pick};

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    op("Slice", "starts ends axes", slice),
    ops("Split", "axis split num_outputs", split),
    op("Pad", "mode pads value", pad),
    op("CenterCropPad", "axes", center_crop_pad),
    op("Trilu", "upper", trilu),
    op("ReverseSequence", "batch_axis time_axis", reverse_sequence),
];

/// The starts or the ends of a slice, as integer scalars and as their values where those are known.
fn bounds(n: &Node, position: usize, name: &str) -> Result<Vec<(Tensor, Option<isize>)>> {
    if !n.has(position) || n.fixed(&n.input(position)?)?.is_some() {
        let Some(known) = n.integers_or_attribute(position, name)? else { bail!("it lacks its {name}") };
        return known.into_iter().map(|bound| Ok((n.integer_tensor(bound)?, Some(bound)))).collect();
    }
    let all = n.input(position)?.cast(DType::I64)?;
    let bound = |index| {
        let scalar = pick(&all, 0, index as isize)?;
        let known = n.folded(&scalar)?.map(|known| clamped(known.get(0).as_int()));
        Ok((scalar, known))
    };
    (0..all.extent(0)?.min(MAX_RANK + 1)).map(bound).collect()
}

fn slice(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let starts = bounds(n, 1, "starts")?;
    let ends = bounds(n, 2, "ends")?;
    let axes = n.integers_or_attribute(3, "axes")?.unwrap_or_else(|| (0..starts.len() as isize).collect());
    let steps = if n.has(4) { n.integers(4)? } else { vec![1; axes.len()] };
    if [starts.len(), ends.len(), steps.len()] != [axes.len(); 3] {
        bail!("its starts, ends, axes and steps differ in number");
    }
    if steps.contains(&0) {
        bail!("a step cannot be 0");
    }
    resolve_axes(&axes, x.rank()?)?;
    let mut spans = Vec::new();
    for (((start, end), axis), step) in starts.iter().zip(&ends).zip(axes).zip(steps) {
        let span = match (start.1, end.1) {
            (Some(start), Some(end)) => x.span(axis, Some(start), Some(end), step)?,
            _ => span_at_run_time(&x.count(Some(&[axis]))?, [&start.0, &end.0], step)?,
        };
        spans.push((axis, span));
    }
    x.slice(&spans)
}

/// Python's `start:end:step` along an axis of `extent`.
fn span_at_run_time(extent: &Tensor, [start, end]: [&Tensor; 2], step: isize) -> Result<Span<Tensor>> {
    let lowest = -i64::from(step < 0);
    let clamp = |bound: &Tensor| {
        let from_start = bound.less(0)?.select(&bound.add(extent)?, bound)?;
        from_start.maximum(lowest)?.minimum(extent.add(lowest)?)
    };
    let begin = clamp(start)?;
    // The ceiling of `(end - begin) / step`.
    let len = begin.sub(clamp(end)?)?.floor_div(step as i64)?.neg()?.maximum(0)?;
    Ok(Span::Counted { begin: begin.maximum(0)?, len: Extent::Value(len), step })
}

/// Parts of `size`, and a shorter last one if that does not divide the extent.
pub fn chunk_sizes(extent: usize, size: usize, count: usize) -> Vec<isize> {
    (0..count).map(|part| extent.saturating_sub(part * size).min(size) as isize).collect()
}

fn split(n: &Node) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let axis = n.get_or("axis", 0)?;
    let count = n.output_count();
    let sizes = match (n.integers_or_attribute(1, "split")?, n.attribute::<usize>("num_outputs")?) {
        (Some(sizes), None) => sizes,
        (None, None) => return slicing::split_evenly(&x, count, axis),
        (None, Some(given @ 1..)) if given == count => {
            chunk_sizes(x.extent(axis)?, x.extent(axis)?.div_ceil(count), count)
        }
        _ => bail!("`num_outputs` must be the number of its outputs, and cannot stand beside sizes"),
    };
    if sizes.len() != count || sizes.iter().any(|&size| size < 0) {
        bail!("the sizes {sizes:?} do not fit its {count} outputs");
    }
    slicing::split(&x, &sizes, axis)
}

fn pad(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let Some(pads) = n.integers_or_attribute(1, "pads")? else { bail!("it lacks its pads") };
    let axes = if n.has(3) { n.integers(3)? } else { (0..x.rank()? as isize).collect() };
    if pads.len() != 2 * axes.len() {
        bail!("it has {} pads for {} axes", pads.len(), axes.len());
    }
    let (befores, afters) = pads.split_at(axes.len());
    let margins = befores.iter().zip(afters).map(|(&before, &after)| [before, after]);
    let (cropped, widths) = crop(&x, &axes, margins)?;
    use PadMode::*;
    match n.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)])? {
        Constant => {
            let value = match n.attribute::<f64>("value")? {
                Some(value) => n.graph().literal(x.dtype, Scalar::Float(value))?,
                None if n.optional(2)?.is_some_and(|value| value.shape.size() != Some(0)) => n.single(2)?,
                None => x.zero_scalar()?,
            };
            pad_constant(&cropped, &widths, &value)
        }
        _ if (0..).zip(&widths).any(|(axis, width)| {
            *width != [0, 0] && cropped.extent(axis).is_ok_and(|extent| extent == 0)
        }) =>
        {
            bail!("an empty axis has no elements to pad with")
        }
        mode => pad_by_gather(&cropped, &widths, mode),
    }
}

/// Cuts off the margins that are negative, and gives the others for each axis.
fn crop(
    x: &Tensor,
    axes: &[isize],
    margins: impl Iterator<Item = [isize; 2]>,
) -> Result<(Tensor, Vec<[usize; 2]>)> {
    let rank = resolve_axes(axes, x.rank()?)?.len();
    let mut cropped = x.clone();
    let mut widths = vec![[0, 0]; rank];
    for (&axis, [before, after]) in axes.iter().zip(margins) {
        let cut = (before.min(0) + after.min(0)).unsigned_abs();
        if x.shape.extent(axis)?.is_some_and(|extent| extent < cut) {
            bail!("it cannot cut {cut} elements off axis {axis} of the shape {}", x.shape);
        }
        if cut > 0 {
            cropped = cropped.narrow(axis, Some(-before.min(0)), (after < 0).then_some(after))?;
        }
        widths[resolve_axis(axis, rank)?] = [before, after].map(|margin| margin.max(0) as usize);
    }
    Ok((cropped, widths))
}

fn center_crop_pad(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let wanted = n.counts(1)?;
    let axes: Vec<isize> = n.get_or("axes", (0..x.rank()? as isize).collect())?;
    if wanted.len() != axes.len() {
        bail!("it has {} extents for {} axes", wanted.len(), axes.len());
    }
    let mut margins = Vec::new();
    for (&axis, wanted) in axes.iter().zip(wanted) {
        let growth = wanted as isize - x.extent(axis)? as isize;
        margins.push([growth / 2, growth - growth / 2]);
    }
    let (cropped, widths) = crop(&x, &axes, margins.into_iter())?;
    pad_constant(&cropped, &widths, &x.zero_scalar()?)
}

fn trilu(n: &Node) -> Result<Tensor> {
    let k = if n.has(1) { n.integer(1)? } else { 0 };
    n.input(0)?.triangle(k as i64, !n.get_or("upper", true)?)
}

/// A vector, shaped to broadcast along one axis of a tensor of this rank.
pub fn along_axis(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    let mut extents = vec![Extent::Fixed(1); rank];
    extents[axis] = vector.extent_along(0, 0);
    vector.reshape(&extents)
}

fn reverse_sequence(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let rank = x.rank()?;
    let time_axis = n.get_or("time_axis", 0)?;
    let lengths = along_axis(&n.input(1)?, resolve_axis(n.get_or("batch_axis", 1)?, rank)?, rank)?;
    let times = x.iota_along(time_axis)?;
    let sources = times.less(&lengths)?.select(&lengths.sub(1)?.sub(&times)?, &times)?;
    x.gather(&x.checked_indices(&sources, time_axis)?, time_axis, true)
}

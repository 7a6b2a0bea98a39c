//! Operators that cut tensors into pieces, or pad them.

use super::{Node, Operator, op, ops};
use crate::array::{DType, MAX_RANK, Scalar, resolve_axes, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor, TensorLike};
use crate::io::onnx::node::clamped;
use crate::ops::creation::arange_at_run_time;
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
    let mut sliced = x.clone();
    let mut spans = Vec::new();
    for (((start, end), axis), step) in starts.iter().zip(&ends).zip(axes).zip(steps) {
        if let (Some(start), Some(end)) = (start.1, end.1) {
            spans.push((axis, x.span(axis, Some(start), Some(end), step)?));
        } else {
            let positions = positions_at_run_time(&x.count(Some(&[axis]))?, [&start.0, &end.0], step)?;
            sliced = sliced.gather(&positions, axis, false)?;
        }
    }
    if spans.is_empty() { Ok(sliced) } else { sliced.slice(&spans) }
}

/// The positions of Python's `start:end:step` along an axis of `extent`.
fn positions_at_run_time(extent: &Tensor, [start, end]: [&Tensor; 2], step: isize) -> Result<Tensor> {
    let lowest = -i64::from(step < 0);
    let clamp = |bound: &Tensor| {
        let from_start = bound.less(0)?.select(&bound.add(extent)?, bound)?;
        from_start.maximum(lowest)?.minimum(extent.add(lowest)?)
    };
    arange_at_run_time(&clamp(start)?, Some(&clamp(end)?), &(step as i64).typed_like(start)?)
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
    let margins =
        Margins::new(&x, &axes, befores.iter().zip(afters).map(|(&before, &after)| [before, after]))?;
    use PadMode::*;
    let mode =
        n.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)])?;
    if mode != Constant {
        let cropped = margins.crop(&x)?;
        if cropped.shape.size() == Some(0) {
            bail!("an empty tensor has no elements to pad with");
        }
        return pad_by_gather(&cropped, &margins.widths(), mode);
    }
    let value = match n.attribute::<f64>("value")? {
        Some(value) => n.graph().literal(x.dtype, Scalar::Float(value))?,
        None => n.optional_single(2)?.map_or_else(|| x.zero_scalar(), Ok)?,
    };
    margins.crop(&pad_constant(&x, &margins.widths(), &value)?)
}

/// What is added before and after each axis, or cut off if it is negative.
struct Margins(Vec<[isize; 2]>);

impl Margins {
    fn new(x: &Tensor, axes: &[isize], given: impl IntoIterator<Item = [isize; 2]>) -> Result<Margins> {
        let rank = resolve_axes(axes, x.rank()?)?.len();
        let mut margins = vec![[0, 0]; rank];
        for (&axis, pair) in axes.iter().zip(given) {
            margins[resolve_axis(axis, rank)?] = pair;
        }
        Ok(Margins(margins))
    }

    fn widths(&self) -> Vec<[usize; 2]> {
        self.0.iter().map(|pair| pair.map(|margin| margin.max(0) as usize)).collect()
    }

    fn crop(&self, x: &Tensor) -> Result<Tensor> {
        let mut cropped = x.clone();
        for (axis, &[before, after]) in (0..).zip(&self.0) {
            let cut = (before.min(0) + after.min(0)).unsigned_abs();
            if x.shape.extent(axis)?.is_some_and(|extent| extent < cut) {
                bail!("it cannot cut {cut} elements off axis {axis} of the shape {}", x.shape);
            }
            if cut > 0 {
                cropped = cropped.narrow(axis, Some(-before.min(0)), (after < 0).then_some(after))?;
            }
        }
        Ok(cropped)
    }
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
    let margins = Margins::new(&x, &axes, margins)?;
    pad_constant(&margins.crop(&x)?, &margins.widths(), &x.zero_scalar()?)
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

//! Operators that read or write elements by index, and those that find indices.

use super::reductions::running;
use super::shapes::merge_axes;
use super::slices::along_axis;
use super::{Node, Operator, op, ops};
use crate::array::{DType, Scalar, element_count, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{Binary, Extent, Span, Tensor, TensorLike};
use crate::ops::products::move_axes;
use crate::ops::rearrange::nonzero;
use crate::ops::search::Runs;
use crate::ops::shape::flatten;
use crate::ops::slicing::{self, flatnonzero, pick, scatter_rows, stack};

/// `Unique` sorts once for each element of a slice.
const MAX_UNIQUE_WIDTH: usize = 1024;

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    op("Gather", "axis", gather),
    op("GatherElements", "axis", gather_elements),
    op("GatherND", "batch_dims", gather_nd),
    op("Scatter", "axis reduction", scatter_elements),
    op("ScatterElements", "axis reduction", scatter_elements),
    op("ScatterND", "reduction", scatter_nd),
    op("TensorScatter", "axis mode", tensor_scatter),
    op("Col2Im", "dilations pads strides", col2im),
    op("OneHot", "axis", one_hot),
    op("Compress", "axis", compress),
    op("NonZero", "", |n| stack(&nonzero(&n.input(0)?)?, 0)),
    ops("Unique", "axis sorted", unique),
];

fn gather(n: &Node) -> Result<Tensor> {
    let [x, indices] = &[n.input(0)?, n.input(1)?];
    let axis = n.get_or("axis", 0)?;
    match n.folded(indices)? {
        Some(known) if known.dims().is_empty() => pick(x, axis, n.integer(1)?),
        Some(known) => slicing::gather(x, &n.graph().plain(known)?, axis),
        None => slicing::gather(x, indices, axis),
    }
}

fn check_same_rank(x: &Tensor, indices: &Tensor) -> Result<usize> {
    if x.rank()? != indices.rank()? {
        bail!("indices of shape {} must have as many axes as the data, of shape {}", indices.shape, x.shape);
    }
    x.rank()
}

/// The indices may cover only the start of the other axes.
fn gather_elements(n: &Node) -> Result<Tensor> {
    let [x, indices] = &[n.input(0)?, n.input(1)?];
    let rank = check_same_rank(x, indices)?;
    let axis = resolve_axis(n.get_or("axis", 0)?, rank)? as isize;
    let mut spans = Vec::new();
    for other in (0..rank as isize).filter(|&other| other != axis) {
        let len = indices.extent_along(other, 0);
        spans.push((other, Span::Counted { begin: n.integer_tensor(0)?, len, step: 1 }));
    }
    x.slice(&spans)?.gather(&x.checked_indices(indices, axis)?, axis, true)
}

/// `x` with one leading axis in place of those that there are coordinates for, and the positions along that.
fn flatten_indexed(x: &Tensor, coordinates: &[Tensor]) -> Result<(Tensor, Tensor)> {
    let mut positions = x.graph.literal(DType::I64, Scalar::Int(0))?;
    for (axis, coordinate) in (0..).zip(coordinates) {
        positions = positions.mul(x.count(Some(&[axis]))?)?.add(x.checked_indices(coordinate, axis)?)?;
    }
    Ok((merge_axes(x, 0, coordinates.len())?, positions))
}

/// The coordinates in the last axis of `indices`, after those of the axes that it shares with `x`.
fn coordinates_in(indices: &Tensor, batch_axes: usize, x: &Tensor) -> Result<Vec<Tensor>> {
    if batch_axes >= indices.rank()?
        || !(batch_axes + 1..=x.rank()?).contains(&(batch_axes + indices.extent(-1)?))
    {
        bail!("indices of shape {} do not fit data of shape {}", indices.shape, x.shape);
    }
    let given = slicing::unstack(indices, -1)?;
    let shared: Vec<Tensor> =
        (0..batch_axes as isize).map(|axis| given[0].iota_along(axis)).collect::<Result<_>>()?;
    Ok([shared, given].concat())
}

fn gather_nd(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let (rows, positions) =
        flatten_indexed(&x, &coordinates_in(&n.input(1)?, n.get_or("batch_dims", 0)?, &x)?)?;
    rows.gather(&positions, 0, false)
}

fn scatter_nd(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    scatter(n, &x, &coordinates_in(&n.input(1)?, 0, &x)?)
}

fn scatter_elements(n: &Node) -> Result<Tensor> {
    let [x, indices] = &[n.input(0)?, n.input(1)?];
    let rank = check_same_rank(x, indices)?;
    let mut coordinates: Vec<Tensor> =
        (0..rank as isize).map(|axis| indices.iota_along(axis)).collect::<Result<_>>()?;
    coordinates[resolve_axis(n.get_or("axis", 0)?, rank)?] = indices.clone();
    scatter(n, x, &coordinates)
}

#[derive(Clone, Copy)]
enum Merge {
    Replace,
    Add,
    Mean,
    By(Binary),
}

fn scatter(n: &Node, x: &Tensor, coordinates: &[Tensor]) -> Result<Tensor> {
    use Merge::*;
    let (rows, positions) = flatten_indexed(x, coordinates)?;
    let updates = n.input(2)?;
    if !updates.shape.may_equal(&rows.gather(&positions, 0, false)?.shape) {
        bail!("updates of shape {} do not fit its indices and data of shape {}", updates.shape, x.shape);
    }
    let updates = merge_axes(&updates, 0, positions.rank()?)?;
    let positions = flatten(&positions, 0)?;
    let add_to = |rows: &Tensor, updates: &Tensor| rows.scatter_add(&positions, updates, 0, false);
    let merges = [
        ("none", Replace),
        ("add", Add),
        ("mean", Mean),
        ("mul", By(Binary::Mul)),
        ("max", By(Binary::Maximum)),
        ("min", By(Binary::Minimum)),
    ];
    let merged = match n.choice("reduction", &merges)? {
        Replace => scatter_rows(&rows, &positions, &updates)?,
        Add => add_to(&rows, &updates)?,
        Mean => {
            let wide = if x.dtype.is_float() { x.upcast()?.dtype } else { DType::I64 };
            let totals = add_to(&rows.cast(wide)?, &updates.cast(wide)?)?;
            let counts = add_to(&totals.full_like(1)?, &1.typed_like(&totals)?)?;
            totals
                .binary(if wide.is_float() { Binary::Div } else { Binary::FloorDiv }, &counts)?
                .cast(x.dtype)?
        }
        By(op) => merge_rows(&rows, &positions, &updates, op)?,
    };
    merged.reshape(&x.extents())
}

/// Sorts the updates, and folds each run of one position. The last of a run then has its total.
fn merge_rows(rows: &Tensor, positions: &Tensor, updates: &Tensor, op: Binary) -> Result<Tensor> {
    let order = positions.argsort(0, false)?;
    let sorted = positions.gather(&order, 0, false)?;
    let totals = running(&updates.gather(&order, 0, false)?, 0, |earlier, later, distance| {
        let is_same =
            sorted.narrow(0, None, Some(-distance))?.equal(sorted.narrow(0, Some(distance), None)?)?;
        along_axis(&is_same, 0, later.rank()?)?.select(&earlier.binary(op, later)?, later)
    })?;
    scatter_rows(rows, &sorted, &rows.gather(&sorted, 0, false)?.binary(op, &totals)?)
}

/// Writes each example's update into a cache, from its own position on.
fn tensor_scatter(n: &Node) -> Result<Tensor> {
    let [cache, update] = &[n.input(0)?, n.input(1)?];
    let axis = n.get_or("axis", -2)?;
    let starts =
        if n.has(2) { along_axis(&n.input(2)?, 0, cache.rank()?.max(1))? } else { n.integer_tensor(0)? };
    let capacity = cache.count(Some(&[axis]))?;
    let len = update.count(Some(&[axis]))?;
    let offsets = if n.choice("mode", &[("linear", false), ("circular", true)])? {
        cache.iota_along(axis)?.sub(&starts)?.binary(Binary::Mod, &capacity)?
    } else {
        let fits = starts.greater_equal(0)?.and(starts.less_equal(capacity.sub(&len)?)?)?;
        cache
            .iota_along(axis)?
            .sub(starts.guard(&fits, "an update from {} on does not fit the cache".into())?)?
    };
    if update.shape.size() == Some(0) {
        return Ok(cache.clone());
    }
    let is_written = offsets.greater_equal(0)?.and(offsets.less(&len)?)?;
    let sources = is_written.select(&offsets, 0)?.broadcast_to(&cache.extents())?;
    is_written.select(&update.gather(&update.checked_indices(&sources, axis)?, axis, true)?, cache)
}

/// Sums `[batch, channels × block, positions]` into images: the adjoint of taking a block at each position.
fn col2im(n: &Node) -> Result<Tensor> {
    let columns = n.input(0)?;
    let [image, block] = [n.counts(1)?, n.counts(2)?];
    let rank = image.len();
    let dilations: Vec<usize> = n.get_or("dilations", vec![1; rank])?;
    let strides: Vec<usize> = n.get_or("strides", vec![1; rank])?;
    let pads: Vec<usize> = n.get_or("pads", vec![0; 2 * rank])?;
    let has_zero = [&block, &dilations, &strides].iter().any(|list| list.contains(&0));
    if [block.len(), dilations.len(), strides.len()] != [rank; 3] || pads.len() != 2 * rank || has_zero {
        bail!("its block, dilations, strides and pads do not fit the image's shape {image:?}");
    }
    let padded = Vec::from_iter((0..rank).map(|axis| pads[axis] + image[axis] + pads[rank + axis]));
    let steps = |len: usize, step: usize, axis| {
        along_axis(&n.graph().iota(&[Extent::Fixed(len)])?.mul(step as i64)?, axis, 2 * rank)
    };
    // The pixel of the padded image for each place in a block and each position.
    let mut pixels = n.integer_tensor(0)?;
    for axis in 0..rank {
        let reach = (block[axis] - 1).saturating_mul(dilations[axis]);
        if reach >= padded[axis] {
            bail!("the block {block:?} does not fit the image's shape {image:?}");
        }
        let positions = (padded[axis] - reach - 1) / strides[axis] + 1;
        let offsets =
            steps(block[axis], dilations[axis], axis)?.add(steps(positions, strides[axis], rank + axis)?)?;
        pixels = pixels.mul(padded[axis] as i64)?.add(offsets)?;
    }
    let leading = [columns.extent_along(0, 0), Extent::Fixed(columns.extent(1)? / element_count(&block)?)];
    let with_leading = |rest: &[Extent<Tensor>]| [&leading[..], rest].concat();
    let zeros =
        columns.zero_scalar()?.broadcast_to(&with_leading(&[Extent::Fixed(element_count(&padded)?)]))?;
    let sums = zeros.scatter_add(&pixels, &columns.reshape(&with_leading(&pixels.extents()))?, 2, false)?;
    let interior =
        (0..rank).map(|axis| Ok((axis as isize + 2, Span::at(n.graph(), pads[axis] as isize, image[axis])?)));
    sums.reshape(&with_leading(&Extent::fixed(&padded)))?.slice(&interior.collect::<Result<Vec<_>>>()?)
}

/// An index out of range gives a row that is all off.
fn one_hot(n: &Node) -> Result<Tensor> {
    let axis = n.get_or("axis", -1)?;
    let indices = n.input(0)?.cast(DType::I64)?.expand_dims(axis)?;
    let depth = n.number(1)? as i64;
    if depth < 1 {
        bail!("its depth cannot be {depth}");
    }
    let rank = indices.rank()?;
    let classes =
        along_axis(&n.graph().iota(&[Extent::Fixed(depth as usize)])?, resolve_axis(axis, rank)?, rank)?;
    let is_on = indices.less(0)?.select(&indices.add(depth)?, &indices)?.equal(classes)?;
    let values = n.input(2)?;
    is_on.select(&pick(&values, 0, 1)?, pick(&values, 0, 0)?)
}

/// The first input and its axis, or without one, the flattened input.
fn along_or_flat(n: &Node) -> Result<(Tensor, isize)> {
    let x = n.input(0)?;
    Ok(match n.attribute("axis")? {
        Some(axis) => (x, axis),
        None => (flatten(&x, 0)?, 0),
    })
}

fn compress(n: &Node) -> Result<Tensor> {
    let (x, axis) = along_or_flat(n)?;
    slicing::gather(&x, &flatnonzero(&n.input(1)?)?, axis)
}

/// The distinct slices, where each first occurs, which one each slice is, and how often each occurs.
fn unique(n: &Node) -> Result<Vec<Tensor>> {
    let (x, axis) = along_or_flat(n)?;
    let runs = Runs::of(&sort_keys(&x, axis)?, true)?;
    let [mut firsts, mut inverse, mut counts] = [runs.first_positions()?, runs.inverse()?, runs.counts()?];
    if !n.get_or("sorted", true)? {
        let order = firsts.argsort(0, false)?;
        firsts = firsts.gather(&order, 0, false)?;
        counts = counts.gather(&order, 0, false)?;
        inverse = order.argsort(0, false)?.gather(&inverse, 0, false)?;
    }
    Ok(vec![x.gather(&firsts, axis, false)?, firsts, inverse, counts])
}

/// A number for each slice along an axis, in their lexicographic order.
fn sort_keys(x: &Tensor, axis: isize) -> Result<Tensor> {
    if x.rank()? == 1 {
        return Ok(x.clone());
    }
    let rows = flatten(&move_axes(x, &[axis], &[0])?, 1)?;
    if rows.extent(1)? > MAX_UNIQUE_WIDTH {
        bail!("slices of more than {MAX_UNIQUE_WIDTH} elements are not supported");
    }
    let ranks = |values: &Tensor| Runs::of(values, true)?.inverse();
    let count = rows.count(Some(&[0]))?;
    let zeros = x.graph.iota(&[rows.extent_along(0, 0)])?.full_like(0)?;
    slicing::unstack(&rows, 1)?
        .iter()
        .try_fold(zeros, |keys, column| ranks(&keys.mul(&count)?.add(ranks(column)?)?))
}

//! Reads and changes a tensor's shape: transposing, flattening, tiling and padding.

use std::str::FromStr;

use crate::array::{Array, DType, MAX_RANK, Scalar, resolve_axes, resolve_axis};
use crate::error::{Error, Result, bail};
use crate::graph::{Binary, Extent, Op, Permutation, Span, Tensor};

pub fn shape_of(x: &Tensor) -> Result<Tensor> {
    let Some(dims) = x.shape.dims() else { return x.graph.build(Op::ShapeOf, DType::I64, [x.clone()]) };
    let extents = dims.iter().map(|&extent| Scalar::Int(extent as i128));
    Ok(x.graph.constant(Array::from_scalars(DType::I64, &[dims.len()], extents)?))
}

pub fn transpose(x: &Tensor, order: Option<&[isize]>) -> Result<Tensor> {
    let Some(order) = order else { return x.permute(Permutation::Reverse) };
    if x.shape.rank().is_some_and(|rank| rank != order.len()) {
        bail!("the order {order:?} does not fit the shape {}", x.shape);
    }
    resolve_axes(order, order.len())?;
    let axes = order.iter().map(|&axis| resolve_axis(axis, order.len())).collect::<Result<_>>()?;
    x.permute(Permutation::Order(axes))
}

/// Joins the axes from `first` on into one.
pub fn flatten(x: &Tensor, first: isize) -> Result<Tensor> {
    let kept = match x.shape.rank() {
        _ if first == 0 => 0,
        None if first > 0 => resolve_axis(first, MAX_RANK)?,
        _ => resolve_axis(first, x.rank()?)?,
    };
    let mut extents: Vec<_> = (0..kept as isize).map(|axis| x.extent_along(axis, 0)).collect();
    let joined = x.shape.extents().and_then(|all| all[kept..].iter().copied().product::<Option<usize>>());
    extents.push(joined.map_or(Extent::Rest, Extent::Fixed));
    x.reshape(&extents)
}

pub fn tile(x: &Tensor, repeats: &[usize]) -> Result<Tensor> {
    let mut tiled = x.assuming_rank(repeats.len())?;
    for _ in tiled.rank()?..repeats.len() {
        tiled = tiled.expand_dims(0)?;
    }
    let first_axis = tiled.rank()? - repeats.len();
    for (axis, &count) in (first_axis..).zip(repeats) {
        if count == 1 {
            continue;
        }
        // Broadcast along a new axis, and merge that with the old one.
        let mut repeated = tiled.extents();
        repeated.insert(axis, Extent::Fixed(count));
        let mut merged = tiled.extents();
        merged[axis] = match tiled.shape.extent(axis as isize)? {
            Some(extent) => Extent::Fixed(extent.saturating_mul(count)),
            None => Extent::Rest,
        };
        tiled = tiled.expand_dims(axis as isize)?.broadcast_to(&repeated)?.reshape(&merged)?;
    }
    Ok(tiled)
}

/// What lies beyond an edge. The names are NumPy's.
#[derive(Clone, Copy, PartialEq)]
pub enum PadMode {
    Constant,
    Edge,
    Reflect,
    Symmetric,
    Wrap,
}

impl FromStr for PadMode {
    type Err = Error;

    fn from_str(name: &str) -> Result<PadMode> {
        Ok(match name.to_lowercase().as_str() {
            "constant" => PadMode::Constant,
            "edge" => PadMode::Edge,
            "reflect" => PadMode::Reflect,
            "symmetric" => PadMode::Symmetric,
            "wrap" => PadMode::Wrap,
            _ => bail!("unknown mode \"{name}\"; it is constant, edge, reflect, symmetric or wrap"),
        })
    }
}

fn check_widths(x: &Tensor, widths: &[[usize; 2]]) -> Result<()> {
    if x.shape.rank().is_some_and(|rank| rank != widths.len()) {
        bail!(
            "the shape {} needs a [before, after] pair for each axis, not {} of them",
            x.shape,
            widths.len()
        );
    }
    Ok(())
}

pub fn pad_constant(x: &Tensor, widths: &[[usize; 2]], value: &Tensor) -> Result<Tensor> {
    check_widths(x, widths)?;
    if widths.iter().all(|width| *width == [0, 0]) {
        return Ok(x.clone());
    }
    let mut extents = Vec::new();
    let mut interior = Vec::new();
    for (axis, &[before, after]) in (0..).zip(widths) {
        extents.push(x.extent_along(axis, before.saturating_add(after)));
        let stop = (after > 0).then_some(-(after as isize));
        interior.push((axis, Span::Range { start: Some(before as isize), stop, step: 1 }));
    }
    value.cast_to_store_in(x)?.broadcast_to(&extents)?.update_slice(&interior, x)
}

/// Pads with the tensor's own elements.
pub fn pad_by_gather(x: &Tensor, widths: &[[usize; 2]], mode: PadMode) -> Result<Tensor> {
    check_widths(x, widths)?;
    let mut padded = x.clone();
    for (axis, &[before, after]) in (0..).zip(widths) {
        if before == 0 && after == 0 {
            continue;
        }
        let extent = x.extent_along(axis, before.saturating_add(after));
        let index = x.graph.iota(&[extent])?.sub(before as i64)?;
        let count = x.count(Some(&[axis]))?;
        // `edge_repeats` is 1 if the mirror image starts with the edge itself.
        let mirror = |period: Tensor, edge_repeats: i64| {
            let phase = index.binary(Binary::Mod, &period)?;
            phase.minimum(period.sub(edge_repeats)?.sub(&phase)?)
        };
        let source = match mode {
            PadMode::Edge | PadMode::Constant => index.maximum(0)?.minimum(count.sub(1)?)?,
            PadMode::Wrap => index.binary(Binary::Mod, &count)?,
            PadMode::Reflect => mirror(count.sub(1)?.mul(2)?, 0)?,
            PadMode::Symmetric => mirror(count.mul(2)?, 1)?,
        };
        padded = padded.gather(&source, axis, false)?;
    }
    Ok(padded)
}

/// The extent that an integer scalar stands for. One taken straight from `shape_of` needs no run to learn.
pub fn as_extent(scalar: &Tensor) -> Result<Extent<Tensor>> {
    if let (Op::Squeeze(_), [slice]) = (&scalar.op, &scalar.inputs[..])
        && let (Op::Slice(_), [shape, begin]) = (&slice.op, &slice.inputs[..])
        && let (Op::ShapeOf, Op::Constant, Some(axis)) = (&shape.op, &begin.op, begin.stored())
    {
        return Ok(shape.inputs[0].extent_along(axis.to_host()?.get(0).as_int() as isize, 0));
    }
    Ok(Extent::Value(scalar.clone()))
}

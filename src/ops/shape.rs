//! Functions that change a tensor's shape.

use std::str::FromStr;

use crate::array::{Array, DType, MOST_AXES, Scalar, resolve_axis};
use crate::error::{Error, Result, bail};
use crate::graph::{Binary, Extent, Op, Permutation, Span, Tensor};

pub fn shape_of(x: &Tensor) -> Result<Tensor> {
    match x.shape.dims() {
        Some(dims) => {
            Array::from_scalars(DType::I64, &[dims.len()], dims.iter().map(|&n| Scalar::Int(n as i128)))
                .map(|array| x.graph.constant(array))
        }
        None => x.graph.build(Op::ShapeOf, DType::I64, [x.clone()]),
    }
}

pub fn transpose(x: &Tensor, order: Option<&[isize]>) -> Result<Tensor> {
    let Some(order) = order else { return x.permute(Permutation::Reverse) };
    if x.shape.rank().is_some_and(|rank| rank != order.len()) {
        bail!("the order {order:?} does not fit the shape {}", x.shape);
    }
    crate::array::resolve_axes(order, order.len())?;
    x.permute(Permutation::Order(
        order.iter().map(|&axis| resolve_axis(axis, order.len())).collect::<Result<_>>()?,
    ))
}

/// Joins the axes from `first` on into one.
pub fn flatten(x: &Tensor, first: isize) -> Result<Tensor> {
    let kept = match x.shape.rank() {
        _ if first == 0 => 0,
        None if first > 0 => resolve_axis(first, MOST_AXES)?,
        _ => resolve_axis(first, x.rank()?)?,
    };
    let mut extents: Vec<_> = (0..kept as isize).map(|axis| x.extent_along(axis, 0)).collect();
    let joined = x.shape.extents().and_then(|all| all[kept..].iter().copied().product::<Option<usize>>());
    extents.push(joined.map_or(Extent::Rest, Extent::Fixed));
    x.reshape(&extents)
}

pub fn tile(x: &Tensor, repeats: &[usize]) -> Result<Tensor> {
    let x = &x.assuming_rank(repeats.len())?;
    let mut tiled = (x.rank()?..repeats.len()).try_fold(x.clone(), |x, _| x.expand_dims(0))?;
    for (axis, &count) in (tiled.rank()? - repeats.len()..).zip(repeats).filter(|(_, count)| **count != 1) {
        let (mut spread, mut joined) = (tiled.extents(), tiled.extents());
        spread.insert(axis, Extent::Fixed(count));
        joined[axis] = match tiled.shape.extent(axis as isize)? {
            Some(extent) => Extent::Fixed(extent.saturating_mul(count)),
            None => Extent::Rest,
        };
        tiled = tiled.expand_dims(axis as isize)?.broadcast_to(&spread)?.reshape(&joined)?;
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

fn check_margins(x: &Tensor, margins: &[[usize; 2]]) -> Result<()> {
    if x.shape.rank().is_some_and(|rank| rank != margins.len()) {
        bail!(
            "the shape {} needs a [before, after] pair for each axis, not {} of them",
            x.shape,
            margins.len()
        );
    }
    Ok(())
}

pub fn pad_with(x: &Tensor, margins: &[[usize; 2]], value: &Tensor) -> Result<Tensor> {
    check_margins(x, margins)?;
    if margins.iter().all(|margin| *margin == [0, 0]) {
        return Ok(x.clone());
    }
    let axes = || (0..).zip(margins);
    let extents: Vec<_> =
        axes().map(|(axis, [before, after])| x.extent_along(axis, before.saturating_add(*after))).collect();
    let span = |&[before, after]: &[usize; 2]| Span::Range {
        start: Some(before as isize),
        stop: (after > 0).then_some(-(after as isize)),
        step: 1,
    };
    let spans: Vec<_> = axes().map(|(axis, margin)| (axis, span(margin))).collect();
    value.cast_to_store_in(x)?.broadcast_to(&extents)?.splice(&spans, x)
}

/// Pads with the tensor's own elements.
pub fn pad_from_inside(x: &Tensor, margins: &[[usize; 2]], mode: PadMode) -> Result<Tensor> {
    check_margins(x, margins)?;
    let mut padded = x.clone();
    for (axis, &[before, after]) in (0..).zip(margins).filter(|(_, margin)| **margin != [0, 0]) {
        let at = x.graph.iota(&[x.extent_along(axis, before.saturating_add(after))])?.sub(before as i64)?;
        let count = x.count(Some(&[axis]))?;
        let folded = |period: Tensor, turn: i64| {
            let phase = at.binary(Binary::Mod, &period)?;
            phase.minimum(period.sub(turn)?.sub(&phase)?)
        };
        let source = match mode {
            PadMode::Edge | PadMode::Constant => at.maximum(0)?.minimum(count.sub(1)?)?,
            PadMode::Wrap => at.binary(Binary::Mod, &count)?,
            PadMode::Reflect => folded(count.sub(1)?.mul(2)?, 0)?,
            PadMode::Symmetric => folded(count.mul(2)?, 1)?,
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

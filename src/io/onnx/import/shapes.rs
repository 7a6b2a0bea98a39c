//! Operators that read a shape, or give the same elements another.

use super::{Node, Operator, op, values};
use crate::array::{DType, Scalar, resolve_axes};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor};
use crate::ops::shape::{self, shape_of};

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    values("Identity", "", |n| Ok(vec![n.value(0)?.clone()])),
    op("Shape", "start end", |n| shape_of(&n.input(0)?)?.narrow(0, n.attribute("start")?, n.attribute("end")?)),
    op("Size", "", |n| n.input(0)?.count(None)),
    op("Reshape", "allowzero", reshape),
    op("Flatten", "axis", flatten),
    op("Squeeze", "axes", squeeze),
    op("Unsqueeze", "axes", unsqueeze),
    op("Transpose", "perm", |n| shape::transpose(&n.input(0)?, n.attribute::<Vec<isize>>("perm")?.as_deref())),
    op("Expand", "", expand),
    op("Tile", "", tile),
    op("Concat", "axis", |n| Tensor::concat(&n.all_inputs()?, n.get("axis")?)),
    op("DepthToSpace", "blocksize mode", depth_to_space),
    op("SpaceToDepth", "blocksize mode", space_to_depth),
];

/// An extent of 0 copies the input's, unless `allowzero`.
fn reshape(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let mut extents = n.extents(1)?;
    if !n.get_or("allowzero", false)? {
        for (axis, extent) in (0..).zip(&mut extents) {
            match extent {
                Extent::Fixed(0) => {
                    x.shape.extent(axis)?;
                    *extent = x.extent_along(axis, 0);
                }
                Extent::Value(given) if x.shape.rank() > Some(axis as usize) => {
                    *given = given.equal(0)?.select(&x.count(Some(&[axis]))?, &*given)?;
                }
                _ => {}
            }
        }
    }
    x.reshape(&extents)
}

/// The product of a run of a tensor's extents.
fn joined_extent(x: &Tensor, axes: std::ops::Range<isize>) -> Result<Extent<Tensor>> {
    let axes = Vec::from_iter(axes);
    let known: Option<usize> = axes.iter().map(|&axis| x.shape.extent(axis)).product::<Result<_>>()?;
    Ok(match (known, &axes[..]) {
        (Some(extent), _) => Extent::Fixed(extent),
        (None, &[axis]) => x.extent_along(axis, 0),
        (None, _) => Extent::Rest,
    })
}

/// Always gives a matrix.
fn flatten(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let rank = x.rank()? as isize;
    let axis: isize = n.get_or("axis", 1)?;
    if !(-rank..=rank).contains(&axis) {
        bail!("axis {axis} is out of range for a tensor of rank {rank}");
    }
    let axis = if axis < 0 { axis + rank } else { axis };
    match [joined_extent(&x, 0..axis)?, joined_extent(&x, axis..rank)?] {
        [Extent::Rest, Extent::Rest] => {
            x.reshape(&[Extent::Value(x.count(Some(&Vec::from_iter(0..axis)))?), Extent::Rest])
        }
        extents => x.reshape(&extents),
    }
}

fn squeeze(n: &Node) -> Result<Tensor> {
    n.input(0)?.squeeze(n.integers_or_attribute(1, "axes")?.as_deref().filter(|axes| !axes.is_empty()))
}

fn unsqueeze(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let Some(axes) = n.integers_or_attribute(1, "axes")? else { bail!("it lacks its axes") };
    let is_new = resolve_axes(&axes, x.rank()? + axes.len())?;
    (0..).zip(is_new).try_fold(x, |x, (axis, is_new)| if is_new { x.expand_dims(axis) } else { Ok(x) })
}

/// Either side's extent of 1 gives way to the other's.
fn expand(n: &Node) -> Result<Tensor> {
    let x = n.input(0)?;
    let given = n.extents(1)?;
    let rank = x.rank()?.max(given.len());
    let padded = |extents: &[Extent<Tensor>]| {
        [vec![Extent::Fixed(1); rank - extents.len()], extents.to_vec()].concat()
    };
    let joint = padded(&x.extents()).into_iter().zip(padded(&given)).map(|pair| match pair {
        (own, Extent::Fixed(1)) => Some(own),
        (Extent::Fixed(1), wanted) | (_, wanted @ Extent::Fixed(_)) => Some(wanted),
        _ => None,
    });
    match joint.collect::<Option<Vec<_>>>() {
        Some(extents) => x.broadcast_to(&extents),
        // Only a run knows which side is 1, and an elementwise op leaves that to it.
        None => n.graph().literal(DType::Bool, Scalar::Bool(true))?.broadcast_to(&given)?.select(&x, &x),
    }
}

fn tile(n: &Node) -> Result<Tensor> {
    let mut tiled = n.input(0)?;
    let repeats = n.extents(1)?;
    if repeats.len() != tiled.rank()? {
        bail!("it has {} repeats for the shape {}", repeats.len(), tiled.shape);
    }
    for (axis, count) in repeats.iter().enumerate() {
        let mut counts = vec![1; repeats.len()];
        tiled = if let Extent::Fixed(count) = count {
            counts[axis] = *count;
            shape::tile(&tiled, &counts)?
        } else {
            let mut extents = tiled.extents();
            extents.insert(axis, count.clone());
            let repeated = tiled.expand_dims(axis as isize)?.broadcast_to(&extents)?;
            extents.splice(axis..axis + 2, [Extent::Rest]);
            repeated.reshape(&extents)?
        };
    }
    Ok(tiled)
}

/// The images, the side of a block, and whether a block's pixels are neighbours among the channels.
fn blocks(n: &Node) -> Result<(Tensor, usize, bool)> {
    let x = n.input(0)?;
    let side: usize = n.get("blocksize")?;
    if x.rank()? != 4 || side == 0 || side > 1 << 16 {
        bail!("blocks of side {side} do not fit the shape {}", x.shape);
    }
    Ok((x, side, n.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(n: &Node) -> Result<Tensor> {
    let (x, side, are_neighbours) = blocks(n)?;
    let depth = x.extent(1)? / (side * side);
    let (parts, order) = if are_neighbours {
        ([depth, side, side], [0, 1, 4, 2, 5, 3])
    } else {
        ([side, side, depth], [0, 3, 4, 1, 5, 2])
    };
    let mut extents = x.extents();
    extents.splice(1..2, Extent::fixed(&parts));
    let arranged = shape::transpose(&x.reshape(&extents)?, Some(&order))?;
    merge_axes(&merge_axes(&arranged, 4, 2)?, 2, 2)
}

fn space_to_depth(n: &Node) -> Result<Tensor> {
    let (mut x, side, are_neighbours) = blocks(n)?;
    for axis in [3, 2] {
        let mut extents = x.extents();
        let count =
            x.shape.extent(axis as isize)?.map_or(Extent::Rest, |extent| Extent::Fixed(extent / side));
        extents.splice(axis..=axis, [count, Extent::Fixed(side)]);
        x = x.reshape(&extents)?;
    }
    let order = if are_neighbours { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    merge_axes(&shape::transpose(&x, Some(&order))?, 1, 3)
}

pub fn merge_axes(x: &Tensor, first: usize, count: usize) -> Result<Tensor> {
    x.rank()?;
    let mut extents = x.extents();
    extents.splice(first..first + count, [joined_extent(x, first as isize..(first + count) as isize)?]);
    x.reshape(&extents)
}

//! Functions that change a tensor's shape or the order of its elements, or repeat or pad it.

use super::reductions::axes;
use crate::error::{Result, bail};
use crate::graph::Tensor;
use crate::ops::shape::{self, PadMode};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, ShapeArgument};
use crate::script::engine::declaration::{Function, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("shape_of(t)",
        "The shape at run time, as an int64 tensor. It can stand wherever a shape does.",
        "shape_of(zeros([2, 3])) => [2, 3]",
        |c| shape::shape_of(&c.tensor("t")?)),
    op("reshape(t, shape)",
        "The same elements in another shape. One extent may be -1.",
        "reshape([1, 2, 3, 4], [2, -1]) => [[1, 2], [3, 4]]",
        |c| c.tensor("t")?.reshape(&c.get::<ShapeArgument>("shape")?.0)),
    op("transpose(t, perm?)",
        "Puts the axes in the given order, or reverses them.",
        "transpose([[1, 2]]) => [[1], [2]]",
        |c| shape::transpose(&c.tensor("t")?, c.optional::<Vec<isize>>("perm")?.as_deref())),
    op("expand_dims(t, axis)",
        "Adds an axis of extent 1.",
        "expand_dims([1, 2], 0) => [[1, 2]]",
        |c| c.tensor("t")?.expand_dims(c.get("axis")?)),
    op("squeeze(t, axis?)",
        "Drops the given axes of extent 1, or all such axes.",
        "squeeze([[1, 2]]) => [1, 2]",
        |c| c.tensor("t")?.squeeze(axes(c)?.as_deref())),
    op("flatten(t, axis?)",
        "Joins all axes into one, or those from `axis` on.",
        "flatten([[1, 2], [3, 4]]) => [1, 2, 3, 4]",
        |c| shape::flatten(&c.tensor("t")?, c.get_or("axis", 0)?)),
    op("broadcast_to(t, shape)",
        "Repeats along new axes and axes of extent 1.",
        "broadcast_to([1, 2], [2, 2]) => [[1, 2], [1, 2]]",
        |c| c.tensor("t")?.broadcast_to(&c.get::<ShapeArgument>("shape")?.0)),
    op("tile(t, reps)",
        "Repeats the whole tensor along each axis.",
        "tile([1, 2], [2]) => [1, 2, 1, 2]",
        |c| shape::tile(&c.tensor("t")?, &c.get::<OneOrMore<usize>>("reps")?.0)),
    op("flip(t, axis?)", "Reverses the given axes, or all.", "flip([1, 2, 3], 0) => [3, 2, 1]", flip),
    op("pad(t, margins, #{value, mode})",
        "Adds `[before, after]` elements on each axis. `mode` is constant, edge, reflect, symmetric or wrap.",
        "pad([1, 2], [[1, 2]]) => [0, 1, 2, 0, 0]",
        pad),
];

fn flip(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let axes = match axes(c)? {
        Some(axes) => axes,
        None => (0..t.rank()? as isize).collect(),
    };
    axes.into_iter().try_fold(t, |t, axis| t.flip(axis))
}

fn pad(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let margins: Vec<[usize; 2]> = c.get("margins")?;
    let mode = c.get_or("mode", String::from("constant"))?.parse()?;
    match (mode, c.optional_tensor("value")?) {
        (PadMode::Constant, Some(value)) => shape::pad_constant(&t, &margins, &value),
        (PadMode::Constant, None) => shape::pad_constant(&t, &margins, &t.zero_scalar()?),
        (_, None) => shape::pad_by_gather(&t, &margins, mode),
        (_, Some(_)) => bail!("`value` goes only with the mode constant"),
    }
}

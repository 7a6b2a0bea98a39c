//! The cotangent of a tensor that was cut into chunks, as by `split` or `unstack`. Concatenating the chunks'
//! cotangents writes each element once. Padding each with zeros would write the whole tensor for every chunk.

use std::collections::BTreeMap;

use super::{Extent, Op, Span, Tensor};
use crate::array::resolve_axis;
use crate::error::Result;

/// A slice that takes a fixed interval of one axis, and all of the others.
pub struct Chunk<'a> {
    pub slice: &'a Tensor,
    pub cotangent: Tensor,
    interval: Interval,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Interval {
    axis: usize,
    begin: usize,
    len: usize,
}

impl<'a> Chunk<'a> {
    /// Gives `None` for any other node.
    pub fn new(slice: &'a Tensor, cotangent: &Tensor) -> Option<Chunk<'a>> {
        let Op::Slice(spans) = &slice.op else { return None };
        let extents = slice.inputs[0].shape.extents()?;
        let mut interval = None;
        for (axis, span) in spans {
            let &Span::Counted { begin, len: Extent::Fixed(len), step: 1 } = span else { return None };
            let axis = resolve_axis(*axis, extents.len()).ok()?;
            let extent = extents[axis]?;
            let begin = constant_index(&slice.inputs[begin], extent)?;
            if begin == 0 && len == extent {
                continue;
            }
            if interval.is_some() {
                return None;
            }
            interval = Some(Interval { axis, begin, len });
        }
        Some(Chunk { slice, interval: interval?, cotangent: cotangent.clone() })
    }
}

/// The value of a constant index, counted from the start of its axis.
fn constant_index(index: &Tensor, extent: usize) -> Option<usize> {
    if index.op != Op::Constant {
        return None;
    }
    let index = index.stored()?.to_host().ok()?.get(0).as_int();
    usize::try_from(if index < 0 { index + extent as i128 } else { index }).ok()
}

/// The cotangent of `whole`, if its chunks cover it exactly.
pub fn concat_cotangents(whole: &Tensor, chunks: &[Chunk]) -> Result<Option<Tensor>> {
    let mut by_interval: BTreeMap<Interval, Vec<&Tensor>> = BTreeMap::new();
    for chunk in chunks {
        by_interval.entry(chunk.interval).or_default().push(&chunk.cotangent);
    }
    let axis = chunks[0].interval.axis;
    let mut end = 0;
    for interval in by_interval.keys() {
        if interval.axis != axis || interval.begin != end {
            return Ok(None);
        }
        end += interval.len;
    }
    if whole.shape.extent(axis as isize)? != Some(end) {
        return Ok(None);
    }
    let mut parts = Vec::new();
    for cotangents in by_interval.values() {
        parts.push(cotangents[1..].iter().try_fold(cotangents[0].clone(), |sum, &next| sum.add(next))?);
    }
    Tensor::concat(&parts, axis as isize).map(Some)
}

/// Adds the cotangent `g` of a slice or gather to `sum`, that of the whole, and touches no other element.
pub fn add_to_part(sum: &Tensor, part: &Tensor, g: &Tensor) -> Result<Tensor> {
    if let Op::Gather { axis, along } = part.op {
        return sum.scatter_add(&part.inputs[1], g, axis, along);
    }
    let resolve =
        |(axis, span): &(isize, Span<usize>)| (*axis, span.map(|&input| part.inputs[input].clone()));
    let spans: Vec<_> = part.op.spans().iter().map(resolve).collect();
    sum.update_slice(&spans, &sum.slice(&spans)?.add(g)?)
}

/// The tensor that `g` is an interval of along `axis`, and where it begins; or else `g` itself. The
/// cotangents of nested concats are then all cut from the outermost, and not each from the last.
pub fn uncut(g: &Tensor, axis: isize) -> (&Tensor, usize) {
    if let Op::Slice(spans) = &g.op
        && let [(own_axis, Span::Counted { begin, step: 1, .. })] = spans[..]
        && own_axis == axis
        && let Ok(Some(extent)) = g.inputs[0].shape.extent(axis)
        && let Some(begin) = constant_index(&g.inputs[begin], extent)
    {
        return (&g.inputs[0], begin);
    }
    (g, 0)
}

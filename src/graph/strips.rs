//! The gradient of a tensor that was cut into strips, as by `split` or `unstack`. Joining the strips' gradients
//! writes each element once, where padding each with zeros would write the whole tensor for every strip.

use std::collections::BTreeMap;

use super::{Extent, Op, Span, Tensor};
use crate::array::resolve_axis;
use crate::error::Result;

/// The axis, first position and length of a slice that takes a fixed stretch of one axis.
pub fn strip_of(slice: &Tensor) -> Option<(usize, usize, usize)> {
    let Op::Slice(spans) = &slice.op else { return None };
    let (extents, mut found) = (slice.inputs[0].shape.extents()?, None);
    for (axis, span) in spans {
        let &Span::Counted { begin, len: Extent::Fixed(len), step: 1 } = span else { return None };
        let axis = resolve_axis(*axis, extents.len()).ok()?;
        let (extent, begin) = (extents[axis]?, &slice.inputs[begin]);
        let begin = begin.stored().filter(|_| begin.op == Op::Constant)?.to_host().ok()?.get(0).as_int();
        let begin = usize::try_from(if begin < 0 { begin + extent as i128 } else { begin }).ok()?;
        if (begin, len) != (0, extent) && found.replace((axis, begin, len)).is_some() {
            return None;
        }
    }
    found
}

/// Given some strips of one tensor with their gradients, that tensor's, if they cover it exactly.
pub fn joined(strips: &[(&Tensor, Tensor)]) -> Result<Option<Tensor>> {
    let mut parts: BTreeMap<(usize, usize, usize), Vec<&Tensor>> = BTreeMap::new();
    for (strip, gradient) in strips {
        parts.entry(strip_of(strip).expect("it is a strip")).or_default().push(gradient);
    }
    let Some(&(axis, ..)) = parts.keys().next() else { return Ok(None) };
    let follow = |end: usize, &(own, begin, len): &(usize, usize, usize)| {
        (own == axis && begin == end).then_some(end + len)
    };
    if parts.keys().try_fold(0, follow) != strips[0].0.inputs[0].shape.extent(axis as isize)? {
        return Ok(None);
    }
    let total =
        |equal: &Vec<&Tensor>| equal[1..].iter().try_fold(equal[0].clone(), |total, &next| total.add(next));
    Tensor::concat(&parts.values().map(total).collect::<Result<Vec<_>>>()?, axis as isize).map(Some)
}

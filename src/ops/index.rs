//! Reads and assigns `t[…]` as NumPy does. The index is a basic slice, an integer tensor, or a mask.

use std::str::FromStr;

use smallvec::SmallVec;

use super::masked;
use super::shape::flatten;
use super::slicing::{boolean_mask, flatten_leading, gather, index_span, scatter_rows};
use crate::array::{DType, resolve_axis};
use crate::error::{Error, Result, bail, invalid};
use crate::graph::{Extent, Span, Tensor, resolve_range};

/// So many rows at plain indices are written one by one, where a scatter would copy the whole tensor.
const MAX_ROWS_SET_IN_PLACE: usize = 8;

/// One part of a NumPy slice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    Position(isize),
    Range {
        start: Option<isize>,
        stop: Option<isize>,
        step: isize,
    },
    /// A range that is written in plain digits, and so is the same in every round of a loop.
    LiteralRange {
        start: Option<isize>,
        stop: Option<isize>,
        step: isize,
    },
    NewAxis,
    Ellipsis,
}

impl Item {
    /// `:`, which takes an axis as it is.
    pub const WHOLE: Item = Item::Range { start: None, stop: None, step: 1 };
}

pub type Items = SmallVec<[Item; 4]>;

#[allow(clippy::large_enum_variant, reason = "it lives on the stack for one call")]
pub enum Index {
    Basic(Items),
    /// Indices along the first axis, or a mask.
    Tensor(Tensor),
}

impl FromStr for Item {
    type Err = Error;

    fn from_str(text: &str) -> Result<Item> {
        let malformed = || invalid!("\"{text}\" is no index: write a number, start:stop:step, None or ...");
        let bound = |text: &str| match text {
            "" => Ok(None),
            _ => text.parse().map(Some).map_err(|_| malformed()),
        };
        Ok(match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            ["None"] => Item::NewAxis,
            ["..."] => Item::Ellipsis,
            [position] => Item::Position(bound(position)?.ok_or_else(malformed)?),
            [start, stop] => Item::Range { start: bound(start)?, stop: bound(stop)?, step: 1 },
            [start, stop, step] => {
                Item::Range { start: bound(start)?, stop: bound(stop)?, step: bound(step)?.unwrap_or(1) }
            }
            _ => return Err(malformed()),
        })
    }
}

/// Reads a slice that was given as a string.
pub fn parse(text: &str) -> Result<Vec<Item>> {
    let text = text.trim();
    if text.contains('[') {
        bail!("a list cannot stand in a quoted slice; write it without the quotes, as in t[:, [0, 2]]");
    }
    let text = text.strip_suffix(',').unwrap_or(text);
    text.split(',').map(|item| item.trim().parse()).collect()
}

/// The items that have an axis, each with that axis. Those after an ellipsis count from the end, so that the
/// rank need not be known.
fn with_axes(items: &[Item], has_axis: fn(&Item) -> bool) -> impl Iterator<Item = (isize, Item)> {
    let mut sides = items.split(|item| *item == Item::Ellipsis);
    let before = sides.next().unwrap_or(&[]).iter().copied().filter(has_axis);
    let after = sides.next().unwrap_or(&[]).iter().copied().filter(has_axis);
    let from_start = (0..).zip(before);
    let from_end = (1..).map(|back: isize| -back).zip(after.rev());
    from_start.chain(from_end)
}

/// A basic index, checked against a tensor.
struct View<'a> {
    items: &'a [Item],
    spans: SmallVec<[(isize, Span<Tensor>); 4]>,
    /// The axes that a position takes away.
    dropped: SmallVec<[isize; 4]>,
}

impl<'a> View<'a> {
    fn new(x: &Tensor, items: &'a [Item]) -> Result<View<'a>> {
        if items.iter().filter(|item| **item == Item::Ellipsis).count() > 1 {
            bail!("an index may hold only one `...`");
        }
        let consumed = || with_axes(items, |item| *item != Item::NewAxis);
        if x.shape.rank().is_some_and(|rank| rank < consumed().count()) {
            bail!("too many indices for a tensor of shape {}", x.shape);
        }
        // A stencil's offsets go into its plan, which spares a node for each. Others are inputs: the gradients of
        // slices along one axis are joined only in that form.
        let is_stencil = items.iter().filter(|item| matches!(item, Item::LiteralRange { .. })).count() > 1;
        let mut view = View { items, spans: SmallVec::new(), dropped: SmallVec::new() };
        for (axis, item) in consumed() {
            match item {
                Item::Position(position) => {
                    view.spans.push((axis, index_span(x, axis, position)?));
                    view.dropped.push(axis);
                }
                Item::WHOLE | Item::NewAxis | Item::Ellipsis => {}
                Item::LiteralRange { start, stop, step } if is_stencil && step != 0 => {
                    view.spans.push((axis, Span::Range { start, stop, step }));
                }
                Item::Range { start, stop, step } | Item::LiteralRange { start, stop, step } => {
                    view.spans.push((axis, x.span(axis, start, stop, step)?))
                }
            }
        }
        Ok(view)
    }

    fn slice(&self, x: &Tensor) -> Result<Tensor> {
        if self.spans.is_empty() { Ok(x.clone()) } else { x.slice(&self.spans) }
    }

    fn new_axes(&self) -> impl Iterator<Item = isize> {
        let kept = with_axes(self.items, |item| !matches!(item, Item::Position(_)));
        kept.filter_map(|(axis, item)| (item == Item::NewAxis).then_some(axis))
    }

    /// The slice with axes dropped and added.
    fn finish(&self, sliced: Tensor) -> Result<Tensor> {
        let squeezed = if self.dropped.is_empty() { sliced } else { sliced.squeeze(Some(&self.dropped))? };
        self.new_axes().try_fold(squeezed, |result, axis| result.expand_dims(axis))
    }

    /// The slice's extents, found with no node if they are known.
    fn slice_extents(&self, x: &Tensor) -> Result<Vec<Extent<Tensor>>> {
        let Some(dims) = x.shape.dims() else { return Ok(self.slice(x)?.extents()) };
        let mut extents = Extent::fixed(&dims);
        for (axis, span) in &self.spans {
            let axis = resolve_axis(*axis, dims.len())?;
            extents[axis] = match *span {
                Span::Counted { ref len, .. } => len.clone(),
                Span::Range { start, stop, step } => {
                    Extent::Fixed(resolve_range(start, stop, step, dims[axis]).1)
                }
            };
        }
        Ok(extents)
    }

    /// A value that is assigned to this view, in the shape of the slice.
    fn fit(&self, x: &Tensor, value: &Tensor) -> Result<Tensor> {
        let sliced = self.slice_extents(x)?;
        if value.shape.rank() == Some(0) {
            return value.broadcast_to(&sliced);
        }
        let Some(rank) = x.shape.rank() else {
            return value.broadcast_to(&self.finish(self.slice(x)?)?.extents())?.reshape(&sliced);
        };
        let is_kept =
            |axis: isize| !self.dropped.iter().any(|dropped| dropped.rem_euclid(rank as isize) == axis);
        let kept = (0..).zip(&sliced).filter(|(axis, _)| is_kept(*axis));
        let mut target: Vec<_> = kept.map(|(_, extent)| extent.clone()).collect();
        for axis in self.new_axes() {
            target.insert(resolve_axis(axis, target.len() + 1)?, Extent::Fixed(1));
        }
        without_extra_axes(value, target.len())?.broadcast_to(&target)?.reshape(&sliced)
    }
}

/// As in NumPy, a value that is assigned may have more axes than its target, if they lead and have extent 1.
pub(super) fn without_extra_axes(value: &Tensor, rank: usize) -> Result<Tensor> {
    let extra: Vec<isize> = (0..value.shape.rank().unwrap_or(0).saturating_sub(rank) as isize).collect();
    if extra.is_empty() {
        return Ok(value.clone());
    }
    let squeezed = value.squeeze(Some(&extra));
    squeezed
        .map_err(|_| invalid!("a value of shape {} cannot be assigned to a part of rank {rank}", value.shape))
}

pub fn get(x: &Tensor, index: &Index) -> Result<Tensor> {
    match index {
        Index::Basic(items) => {
            let view = View::new(x, items)?;
            view.finish(view.slice(x)?)
        }
        Index::Tensor(mask) if mask.dtype == DType::Bool => boolean_mask(x, mask),
        Index::Tensor(indices) => gather(x, indices, 0),
    }
}

/// A new tensor, like `x` but for the indexed elements.
pub fn set(x: &Tensor, index: &Index, value: &Tensor) -> Result<Tensor> {
    let value = value.cast_to_store_in(x)?;
    match index {
        Index::Basic(items) => {
            let view = View::new(x, items)?;
            let update = view.fit(x, &value)?;
            if view.spans.is_empty() { Ok(update) } else { x.update_slice(&view.spans, &update) }
        }
        Index::Tensor(mask) if mask.dtype == DType::Bool => masked::assign(x, mask, &value),
        Index::Tensor(indices) => set_rows(x, &x.checked_indices(indices, 0)?, &value),
    }
}

pub(super) fn set_rows(x: &Tensor, indices: &Tensor, value: &Tensor) -> Result<Tensor> {
    let selected = x.gather(indices, 0, false)?;
    let rows = value.broadcast_to(&selected.extents())?;
    let rows = flatten_leading(&rows, indices)?;
    // In a loop's body, one row is then written in place.
    if indices.shape.rank() == Some(0) && indices.volatility.needs_feed() {
        let target = Span::Counted { begin: indices.clone(), len: Extent::Fixed(1), step: 1 };
        return x.update_slice(&[(0, target)], &rows);
    }
    let Some(few) = indices.stored().filter(|positions| positions.len() <= MAX_ROWS_SET_IN_PLACE) else {
        return scatter_rows(x, &flatten(indices, 0)?, &rows);
    };
    let mut updated = x.clone();
    for (at, position) in (0..).zip(few.to_host()?.scalars()) {
        let target = Span::at(&x.graph, position.as_int() as isize, 1)?;
        updated = updated.update_slice(&[(0, target)], &rows.narrow(0, Some(at), Some(at + 1))?)?;
    }
    Ok(updated)
}

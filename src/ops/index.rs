//! Reads and assigns `t[…]` as NumPy does. The index is a basic slice, an integer tensor, or a mask.

use std::str::FromStr;

use super::shape::flatten;
use super::slicing::{boolean_mask, flatnonzero, flatten_leading, gather, index_span, scatter_rows};
use crate::array::DType;
use crate::error::{Error, Result, bail, invalid};
use crate::graph::{Span, Tensor};

/// One part of a NumPy slice.
#[derive(Clone, Copy, PartialEq)]
pub enum Item {
    Position(isize),
    Range { start: Option<isize>, stop: Option<isize>, step: isize },
    NewAxis,
    Ellipsis,
}

pub enum Index {
    Basic(Vec<Item>),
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

impl FromStr for Index {
    type Err = Error;

    fn from_str(text: &str) -> Result<Index> {
        let text = text.trim();
        if text.contains('[') {
            bail!(
                "a list cannot stand in a slice; `gather(t, indices, axis)` picks positions along any axis"
            );
        }
        let text = text.strip_suffix(',').unwrap_or(text);
        let items = text.split(',').map(|item| item.trim().parse()).collect::<Result<_>>()?;
        Ok(Index::Basic(items))
    }
}

/// The items that have an axis, each with that axis. Those after an ellipsis count from the end, so that the
/// rank need not be known.
fn with_axes(items: &[Item], has_axis: impl Fn(&Item) -> bool) -> Vec<(isize, Item)> {
    let mut sides = items.split(|item| *item == Item::Ellipsis);
    let before = sides.next().unwrap_or(&[]).iter().copied().filter(&has_axis);
    let after = sides.next().unwrap_or(&[]).iter().copied().filter(&has_axis);
    let from_start = (0..).zip(before);
    let from_end = (1..).map(|back: isize| -back).zip(after.rev());
    from_start.chain(from_end).collect()
}

struct View {
    spans: Vec<(isize, Span<Tensor>)>,
    sliced: Tensor,
    /// The slice with axes dropped and added.
    result: Tensor,
}

fn view(x: &Tensor, items: &[Item]) -> Result<View> {
    if items.iter().filter(|item| **item == Item::Ellipsis).count() > 1 {
        bail!("an index may hold only one `...`");
    }
    let consumed = with_axes(items, |item| *item != Item::NewAxis);
    if x.shape.rank().is_some_and(|rank| rank < consumed.len()) {
        bail!("too many indices for a tensor of shape {}", x.shape);
    }
    let mut spans = Vec::new();
    let mut dropped = Vec::new();
    for (axis, item) in consumed {
        match item {
            Item::Position(position) => {
                spans.push((axis, index_span(x, axis, position)?));
                dropped.push(axis);
            }
            Item::Range { start: None, stop: None, step: 1 } | Item::NewAxis | Item::Ellipsis => {}
            Item::Range { start, stop, step } => spans.push((axis, x.span(axis, start, stop, step)?)),
        }
    }
    let sliced = x.slice(&spans)?;
    let mut result = if dropped.is_empty() { sliced.clone() } else { sliced.squeeze(Some(&dropped))? };
    for (axis, item) in with_axes(items, |item| !matches!(item, Item::Position(_))) {
        if item == Item::NewAxis {
            result = result.expand_dims(axis)?;
        }
    }
    Ok(View { spans, sliced, result })
}

pub fn get(x: &Tensor, index: &Index) -> Result<Tensor> {
    match index {
        Index::Basic(items) => view(x, items).map(|view| view.result),
        Index::Tensor(mask) if mask.dtype == DType::Bool => boolean_mask(x, mask),
        Index::Tensor(indices) => gather(x, indices, 0),
    }
}

/// A new tensor, like `x` but for the indexed elements.
pub fn set(x: &Tensor, index: &Index, value: &Tensor) -> Result<Tensor> {
    let value = value.cast_to_store_in(x)?;
    match index {
        Index::Basic(items) => {
            let View { spans, sliced, result } = view(x, items)?;
            let update = value.broadcast_to(&result.extents())?.reshape(&sliced.extents())?;
            x.update_slice(&spans, &update)
        }
        Index::Tensor(mask) if mask.dtype == DType::Bool => {
            let rows = flatten_leading(x, mask)?;
            if value.shape.rank() != Some(0) {
                return set_rows(&rows, &flatnonzero(mask)?, &value)?.reshape(&x.extents());
            }
            let mut mask = mask.clone();
            for _ in mask.rank()?..x.rank()? {
                mask = mask.expand_dims(-1)?;
            }
            mask.select(&value, x)
        }
        Index::Tensor(indices) => set_rows(x, &x.checked_indices(indices, 0)?, &value),
    }
}

fn set_rows(x: &Tensor, indices: &Tensor, value: &Tensor) -> Result<Tensor> {
    let selected = x.gather(indices, 0, false)?;
    let rows = value.broadcast_to(&selected.extents())?;
    scatter_rows(x, &flatten(indices, 0)?, &flatten_leading(&rows, indices)?)
}

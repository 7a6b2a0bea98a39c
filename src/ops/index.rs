//! What `t[…]` means, for reading and for assigning.

use std::str::FromStr;

use super::pieces::{gather, joined_like, position_span, replace_rows, select_by_mask, true_positions};
use super::shape::flatten;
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
    /// Positions along the first axis, or a mask.
    Tensor(Tensor),
}

impl FromStr for Item {
    type Err = Error;

    fn from_str(text: &str) -> Result<Item> {
        let malformed = || invalid!("\"{text}\" is no index: write a number, start:stop:step, None or ...");
        let bound =
            |text: &str| (!text.is_empty()).then(|| text.parse().map_err(|_| malformed())).transpose();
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
        text.strip_suffix(',')
            .unwrap_or(text)
            .split(',')
            .map(|item| item.trim().parse())
            .collect::<Result<_>>()
            .map(Index::Basic)
    }
}

/// The items that `counts`, each with its axis. Those after an ellipsis count from the end, so that the
/// rank need not be known.
fn with_axes(items: &[Item], counts: impl Fn(&Item) -> bool) -> Vec<(isize, Item)> {
    let mut sides = items.split(|item| *item == Item::Ellipsis);
    let (before, after) = (sides.next().unwrap_or(&[]), sides.next().unwrap_or(&[]));
    let counted = |side: &[Item]| side.iter().copied().filter(&counts).collect::<Vec<_>>();
    (0..)
        .zip(counted(before))
        .chain((1..).map(|back: isize| -back).zip(counted(after).into_iter().rev()))
        .collect()
}

struct View {
    spans: Vec<(isize, Span<Tensor>)>,
    /// The slice, and the same with axes dropped and added.
    sliced: Tensor,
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
    let (mut spans, mut dropped) = (Vec::new(), Vec::new());
    for (axis, item) in consumed {
        match item {
            Item::Position(position) => {
                spans.push((axis, position_span(x, axis, position)?));
                dropped.push(axis);
            }
            Item::Range { start: None, stop: None, step: 1 } | Item::NewAxis | Item::Ellipsis => {}
            Item::Range { start, stop, step } => spans.push((axis, x.span(axis, start, stop, step)?)),
        }
    }
    let sliced = x.slice(&spans)?;
    let added = with_axes(items, |item| !matches!(item, Item::Position(_)))
        .into_iter()
        .filter(|(_, item)| *item == Item::NewAxis);
    let squeezed = if dropped.is_empty() { sliced.clone() } else { sliced.squeeze(Some(&dropped))? };
    let result = added.into_iter().try_fold(squeezed, |tensor, (axis, _)| tensor.expand_dims(axis))?;
    Ok(View { spans, sliced, result })
}

pub fn get(x: &Tensor, index: &Index) -> Result<Tensor> {
    match index {
        Index::Basic(items) => view(x, items).map(|view| view.result),
        Index::Tensor(mask) if mask.dtype == DType::Bool => select_by_mask(x, mask),
        Index::Tensor(positions) => gather(x, positions, 0),
    }
}

/// A new tensor, like `x` but for the indexed elements.
pub fn set(x: &Tensor, index: &Index, value: &Tensor) -> Result<Tensor> {
    let value = value.cast_to_store_in(x)?;
    let replace = |rows: &Tensor, positions: &Tensor| {
        let values = value.broadcast_to(&rows.gather(positions, 0, false)?.extents())?;
        replace_rows(rows, &flatten(positions, 0)?, &joined_like(&values, positions)?)
    };
    match index {
        Index::Basic(items) => {
            let View { spans, sliced, result } = view(x, items)?;
            x.splice(&spans, &value.broadcast_to(&result.extents())?.reshape(&sliced.extents())?)
        }
        Index::Tensor(mask) if mask.dtype == DType::Bool => {
            let rows = joined_like(x, mask)?;
            if value.shape.rank() != Some(0) {
                return replace(&rows, &true_positions(mask)?)?.reshape(&x.extents());
            }
            (mask.rank()?..x.rank()?)
                .try_fold(mask.clone(), |mask, _| mask.expand_dims(-1))?
                .select(&value, x)
        }
        Index::Tensor(positions) => replace(x, &x.checked_indices(positions, 0)?),
    }
}

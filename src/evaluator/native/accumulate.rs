//! Folds a tile into its rows' running totals.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use pulp::{Arch, Simd, WithSimd};

use super::Address;
use super::loops::specialised;
use super::number::{Number, with_lane};
use crate::array::Lane;
use crate::graph::Reduction;

pub struct Accumulate {
    pub op: Reduction,
    pub lane: Lane,
    /// Of the lane's wide type, if the op [`is_widened`].
    pub totals: Address,
    pub tile: Address,
    /// A register to work in.
    pub spare: Address,
    pub rows: usize,
    pub len: usize,
    /// The tile is `[len][rows]` rather than `[rows][len]`.
    pub across: bool,
}

/// Whether its totals round, and so are kept with more digits.
#[inline(always)]
pub fn is_widened(op: Reduction) -> bool {
    matches!(op, Reduction::Sum | Reduction::Prod)
}

/// Folds with `WAYS` independent totals. The last chunk overlaps the one before, and is masked.
#[inline(always)]
fn fold_row<T: Number, const WAYS: usize>(op: Reduction, row: &[T]) -> T {
    let (chunks, rest) = row.as_chunks::<WAYS>();
    let mut ways = [T::identity(op); WAYS];
    // Two streams keep more of memory's requests in flight than one.
    let (front, back) = chunks.split_at(chunks.len() / 2);
    for (front, back) in front.iter().zip(back) {
        for way in 0..WAYS {
            ways[way] = ways[way].combine(op, front[way].combine(op, back[way]));
        }
    }
    if let Some(odd) = back.get(front.len()) {
        for way in 0..WAYS {
            ways[way] = ways[way].combine(op, odd[way]);
        }
    }
    if let Some(last) = row.last_chunk::<WAYS>().filter(|_| !rest.is_empty()) {
        let seen = (WAYS - rest.len()) as u32;
        for way in 0..WAYS {
            ways[way] = ways[way].combine(op, if way as u32 >= seen { last[way] } else { T::identity(op) });
        }
    }
    // Apart from the loop above, which the compiler would else cut into narrow vectors to suit this.
    let mut ways = std::hint::black_box(ways);
    for half in [32, 16, 8, 4, 2, 1] {
        for way in 0..if half < WAYS { half } else { 0 } {
            ways[way] = ways[way].combine(op, ways[way + half]);
        }
    }
    ways[0]
}

impl Accumulate {
    pub fn run(self, arch: Arch) {
        arch.dispatch(self);
    }

    #[inline(always)]
    fn fold<T: Number, Total: Number>(&self, op: Reduction, widen: impl Fn(T) -> Total) {
        let size = self.rows * self.len;
        // SAFETY: these are registers of at least these lengths, and they do not overlap.
        let (totals, tile, spare): (&mut [Total], &[T], &mut [T]) = unsafe {
            (
                from_raw_parts_mut(self.totals.at(0), self.rows),
                from_raw_parts(self.tile.at(0), size),
                from_raw_parts_mut(self.spare.at(0), size),
            )
        };
        // Four lines of memory at once, and a quarter of the visits to the totals.
        if self.across && self.len == 4 {
            let [a, b, c, d] = [0, 1, 2, 3].map(|line| &tile[line * self.rows..][..self.rows]);
            for (row, total) in totals.iter_mut().enumerate() {
                *total = total
                    .combine(op, widen(a[row].combine(op, b[row]).combine(op, c[row].combine(op, d[row]))));
            }
            return;
        }
        if self.across {
            for (total, value) in totals.iter_mut().zip(self.halved(op, tile, spare)) {
                *total = total.combine(op, widen(*value));
            }
            return;
        }
        for (total, row) in totals.iter_mut().zip(tile.chunks_exact(self.len)) {
            match self.len {
                256.. => *total = total.combine(op, widen(fold_row::<T, 64>(op, row))),
                16.. => *total = total.combine(op, widen(fold_row::<T, 16>(op, row))),
                _ => row.iter().for_each(|value| *total = total.combine(op, widen(*value))),
            }
        }
    }

    /// Folds the tile's second half onto its first, until one element is left for each row.
    #[inline(always)]
    fn halved<'a, T: Number>(&self, op: Reduction, tile: &'a [T], spare: &'a mut [T]) -> &'a [T] {
        if self.len == 1 {
            return tile;
        }
        let mut len = self.len.div_ceil(2);
        let (first, second) = tile.split_at(len * self.rows);
        for ((slot, a), b) in spare.iter_mut().zip(first).zip(second) {
            *slot = a.combine(op, *b);
        }
        spare[second.len()..first.len()].copy_from_slice(&first[second.len()..]);
        while len > 1 {
            let (first, second) = spare[..len * self.rows].split_at_mut(len.div_ceil(2) * self.rows);
            for (a, b) in first.iter_mut().zip(second) {
                *a = a.combine(op, *b);
            }
            len = len.div_ceil(2);
        }
        spare
    }
}

impl WithSimd for Accumulate {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        with_lane!(self.lane, T => specialised!(self.op, OP: Reduction => match is_widened(OP) {
            true => self.fold(OP, T::widen),
            false => self.fold(OP, |value: T| value),
        }; Sum Prod Max Min));
    }
}

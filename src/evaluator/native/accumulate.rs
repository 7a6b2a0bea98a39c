//! Folds a tile into its rows' running totals.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use pulp::{Arch, Simd, WithSimd};

use super::Address;
use super::loops::specialised;
use super::number::{Number, with_compute_type};
use crate::array::ComputeType;
use crate::graph::{Binary, Reduction};

pub struct Accumulate {
    pub op: Reduction,
    pub compute_type: ComputeType,
    /// Of the compute type's wide type, if the op [`is_widened`].
    pub totals: Address,
    pub tile: Address,
    /// A second tile that the first is multiplied by, in a sum along rows.
    pub factor: Option<Address>,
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

/// Folds `len` terms, at least `WAYS`, with that many independent totals. `terms` gives those from a position on.
#[inline(always)]
fn fold_row<T: Number, const WAYS: usize>(
    op: Reduction,
    len: usize,
    terms: impl Fn(usize) -> [T; WAYS],
) -> T {
    let (mut ways, half) = ([T::identity(op); WAYS], len / (2 * WAYS) * WAYS);
    // Two streams keep more of memory's requests in flight than one.
    for at in (0..half).step_by(WAYS) {
        let (front, back) = (terms(at), terms(half + at));
        for way in 0..WAYS {
            ways[way] = ways[way].combine(op, front[way].combine(op, back[way]));
        }
    }
    // The last terms overlap those before, which are masked.
    for at in (2 * half..len).step_by(WAYS) {
        let start = at.min(len - WAYS);
        let (last, seen) = (terms(start), (at - start) as u32);
        for way in 0..WAYS {
            ways[way] = ways[way].combine(op, if way as u32 >= seen { last[way] } else { T::identity(op) });
        }
    }
    // Apart from the loops above, which the compiler would else cut into narrow vectors to suit this.
    let mut ways = std::hint::black_box(ways);
    for half in [32, 16, 8, 4, 2, 1] {
        for way in 0..if half < WAYS { half } else { 0 } {
            ways[way] = ways[way].combine(op, ways[way + half]);
        }
    }
    ways[0]
}

#[inline(always)]
fn chunk<T: Copy, const WAYS: usize>(row: &[T], at: usize) -> [T; WAYS] {
    *row[at..].first_chunk().expect("a fold stays within its row")
}

#[inline(always)]
fn dot<T: Number>(a: &[T], b: &[T]) -> T {
    const WAYS: usize = 32;
    if a.len() < WAYS {
        return a.iter().zip(b).fold(T::identity(Reduction::Sum), |sum, (a, b)| {
            sum.binary(Binary::Add, a.binary(Binary::Mul, *b))
        });
    }
    fold_row(
        Reduction::Sum,
        a.len(),
        #[inline(always)]
        |at| {
            let (mut products, factors) = (chunk::<T, WAYS>(a, at), chunk::<T, WAYS>(b, at));
            for way in 0..WAYS {
                products[way] = products[way].binary(Binary::Mul, factors[way]);
            }
            products
        },
    )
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
        if let Some(factor) = self.factor.filter(|_| op == Reduction::Sum) {
            // SAFETY: it is a tile too.
            let factors: &[T] = unsafe { from_raw_parts(factor.at(0), size) };
            for ((total, a), b) in
                totals.iter_mut().zip(tile.chunks_exact(self.len)).zip(factors.chunks_exact(self.len))
            {
                *total = total.combine(op, widen(dot(a, b)));
            }
            return;
        }
        for (total, row) in totals.iter_mut().zip(tile.chunks_exact(self.len)) {
            match self.len {
                256.. => {
                    *total = total.combine(op, widen(fold_row::<T, 64>(op, row.len(), |at| chunk(row, at))))
                }
                16.. => {
                    *total = total.combine(op, widen(fold_row::<T, 16>(op, row.len(), |at| chunk(row, at))))
                }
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
        with_compute_type!(self.compute_type, T => specialised!(self.op, OP: Reduction => match is_widened(OP) {
            true => self.fold(OP, T::widen),
            false => self.fold(OP, |value: T| value),
        }; Sum Prod Max Min));
    }
}

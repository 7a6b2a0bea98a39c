//! The inner loops of reductions. They take a tile, reduce each of its rows in the compute type, and fold the
//! results into the rows' running totals. The order of a sum is the same at every SIMD level.

use pulp::{Simd, WithSimd};

use super::registers::{elements, elements_mut};
use crate::array::ComputeType;
use crate::evaluator::native::scalar_ops::{Number, with_compute_type};
use crate::evaluator::native::simd::{Aligned, specialised};
use crate::graph::{Binary, Reduction};

/// A column-major tile of this length is reduced in one loop, with no scratch register.
pub const UNROLLED_LEN: usize = 4;
/// Up to this length, running totals in registers round little more than a pairwise sum, which goes through memory.
const MAX_RUNNING_LEN: usize = 16;
const RUNNING_ROWS: usize = 32;

/// One reduction of a tile of `rows` by `len` elements.
pub struct Reduce<'a> {
    pub op: Reduction,
    pub compute_type: ComputeType,
    /// Of the compute type's wide type, if the op [`is_widened`].
    pub totals: &'a mut [u8],
    pub tile: &'a [u8],
    /// In a dot product, the tile that the first is multiplied by.
    pub multiplier: Option<&'a [u8]>,
    pub scratch: &'a mut [u8],
    pub rows: usize,
    pub len: usize,
    /// The tile is `[len][rows]` rather than `[rows][len]`.
    pub is_column_major: bool,
}

/// Whether its totals round, and so are kept with more digits.
#[inline(always)]
pub fn is_widened(op: Reduction) -> bool {
    matches!(op, Reduction::Sum | Reduction::Prod)
}

/// Reduces `len` terms, at least `LANES`, in that many accumulators. `terms` gives a vector of them.
#[inline(always)]
fn reduce_row<T: Number, const LANES: usize>(
    op: Reduction,
    len: usize,
    terms: impl Fn(usize) -> [T; LANES],
) -> T {
    let mut lanes = [T::identity(op); LANES];
    // Two streams keep more of memory's requests in flight than one.
    let half = len / (2 * LANES) * LANES;
    for at in (0..half).step_by(LANES) {
        let front = terms(at);
        let back = terms(half + at);
        for lane in 0..LANES {
            lanes[lane] = lanes[lane].combine(op, front[lane].combine(op, back[lane]));
        }
    }
    // The last terms overlap those before, which are masked.
    for at in (2 * half..len).step_by(LANES) {
        let start = at.min(len - LANES);
        let tail = terms(start);
        let overlap = (at - start) as u32;
        for lane in 0..LANES {
            let term = if lane as u32 >= overlap { tail[lane] } else { T::identity(op) };
            lanes[lane] = lanes[lane].combine(op, term);
        }
    }
    // The horizontal reduction is hidden from the loops above, or the compiler would cut them into narrow
    // vectors to suit it.
    let Aligned(mut lanes) = std::hint::black_box(Aligned(lanes));
    for half in [32, 16, 8, 4, 2, 1] {
        let pairs = if half < LANES { half } else { 0 };
        for lane in 0..pairs {
            lanes[lane] = lanes[lane].combine(op, lanes[lane + half]);
        }
    }
    lanes[0]
}

#[inline(always)]
fn chunk<T: Copy, const LANES: usize>(row: &[T], at: usize) -> [T; LANES] {
    *row[at..].first_chunk().expect("a reduction stays within its row")
}

#[inline(always)]
fn dot<T: Number>(a: &[T], b: &[T]) -> T {
    const LANES: usize = 32;
    if a.len() < LANES {
        let mut sum = T::identity(Reduction::Sum);
        for (a, b) in a.iter().zip(b) {
            sum = sum.binary(Binary::Add, a.binary(Binary::Mul, *b));
        }
        return sum;
    }
    reduce_row(
        Reduction::Sum,
        a.len(),
        #[inline(always)]
        |at| {
            let mut products = chunk::<T, LANES>(a, at);
            let multipliers = chunk::<T, LANES>(b, at);
            for lane in 0..LANES {
                products[lane] = products[lane].binary(Binary::Mul, multipliers[lane]);
            }
            products
        },
    )
}

/// Reduces a column-major tile pairwise: its second half onto its first, until each row has one element.
#[inline(always)]
fn pairwise<'a, T: Number>(
    op: Reduction,
    tile: &'a [T],
    scratch: &'a mut [T],
    rows: usize,
    len: usize,
) -> &'a [T] {
    if len == 1 {
        return tile;
    }
    let mut len = len.div_ceil(2);
    let (first, second) = tile.split_at(len * rows);
    for ((out, a), b) in scratch.iter_mut().zip(first).zip(second) {
        *out = a.combine(op, *b);
    }
    scratch[second.len()..first.len()].copy_from_slice(&first[second.len()..]);
    while len > 1 {
        let (first, second) = scratch[..len * rows].split_at_mut(len.div_ceil(2) * rows);
        for (a, b) in first.iter_mut().zip(second) {
            *a = a.combine(op, *b);
        }
        len = len.div_ceil(2);
    }
    scratch
}

impl Reduce<'_> {
    #[inline(always)]
    fn accumulate<T: Number, Total: Number>(self, op: Reduction, widen: impl Fn(T) -> Total) {
        let Reduce { rows, len, .. } = self;
        let totals = elements_mut::<Total>(self.totals, rows);
        let tile = elements::<T>(self.tile, rows * len);
        // Four streams of memory at once, and a quarter of the visits to the totals.
        if self.is_column_major && len == UNROLLED_LEN {
            let [a, b, c, d] = [0, 1, 2, 3].map(|column| &tile[column * rows..][..rows]);
            for (row, total) in totals.iter_mut().enumerate() {
                let value = a[row].combine(op, b[row]).combine(op, c[row].combine(op, d[row]));
                *total = total.combine(op, widen(value));
            }
            return;
        }
        if self.is_column_major && len <= MAX_RUNNING_LEN && rows.is_multiple_of(RUNNING_ROWS) {
            for (first, totals) in (0..).step_by(RUNNING_ROWS).zip(totals.as_chunks_mut::<RUNNING_ROWS>().0) {
                let mut values: [T; RUNNING_ROWS] = chunk(tile, first);
                for column in 1..len {
                    let terms: [T; RUNNING_ROWS] = chunk(tile, column * rows + first);
                    for lane in 0..RUNNING_ROWS {
                        values[lane] = values[lane].combine(op, terms[lane]);
                    }
                }
                for lane in 0..RUNNING_ROWS {
                    totals[lane] = totals[lane].combine(op, widen(values[lane]));
                }
            }
            return;
        }
        if self.is_column_major {
            let scratch = elements_mut(self.scratch, rows * len);
            for (total, value) in totals.iter_mut().zip(pairwise(op, tile, scratch, rows, len)) {
                *total = total.combine(op, widen(*value));
            }
            return;
        }
        if op == Reduction::Sum
            && let Some(multiplier) = self.multiplier
        {
            let multiplier_rows = elements::<T>(multiplier, rows * len).chunks_exact(len);
            for ((total, a), b) in totals.iter_mut().zip(tile.chunks_exact(len)).zip(multiplier_rows) {
                *total = total.combine(op, widen(dot(a, b)));
            }
            return;
        }
        for (total, row) in totals.iter_mut().zip(tile.chunks_exact(len)) {
            // A longer row repays more accumulators.
            match len {
                256.. => {
                    let value = reduce_row::<T, 64>(op, row.len(), |at| chunk(row, at));
                    *total = total.combine(op, widen(value));
                }
                16.. => {
                    let value = reduce_row::<T, 16>(op, row.len(), |at| chunk(row, at));
                    *total = total.combine(op, widen(value));
                }
                _ => {
                    for value in row {
                        *total = total.combine(op, widen(*value));
                    }
                }
            }
        }
    }
}

impl WithSimd for Reduce<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        with_compute_type!(self.compute_type, T => specialised!(self.op, OP: Reduction => {
            if is_widened(OP) {
                self.accumulate(OP, T::widen)
            } else {
                self.accumulate(OP, |value: T| value)
            }
        }; Sum Prod Max Min));
    }
}

//! Dot products of many narrow rows with a few float32 vectors, as when a language model makes a token.
//!
//! Memory sets the pace, so each row is read once, in place, and is unpacked only into registers.

use std::marker::PhantomData;

use super::formats::{Consumer, Format};
use super::lanes::{LANES, Lanes, WithLanes};
use crate::evaluator::native::cache_hints::{CACHE_LINE, prefetch_for_now, prefetch_lines};
use crate::evaluator::native::launch::Matrix;

/// The vectors that share the work of unpacking a row, if there are several.
const VECTORS_PER_TILE: usize = 4;
/// How far ahead of its use a row's memory is asked for. The processor's own prefetcher stops at each page's end.
const PREFETCH_BYTES: usize = 2048;

/// All that its pointers reach must be readable, and nothing else may use `out`.
#[derive(Clone, Copy)]
pub struct Dots {
    pub rows: Matrix,
    pub row_count: usize,
    /// Each is followed by zeros up to a whole block.
    pub vectors: Matrix,
    pub vector_count: usize,
    /// The elements of a row.
    pub len: usize,
    pub out: *mut f32,
    /// The distance in `out` from one row's result to the next, and from one vector's to the next.
    pub out_strides: [usize; 2],
}

pub struct DotsOf<F>(pub Dots, pub PhantomData<F>);

impl<F: Format> WithLanes for DotsOf<F> {
    #[inline(always)]
    unsafe fn run<L: Lanes>(self, lanes: L) {
        let dots = self.0;
        // SAFETY: the condition of `Dots`.
        unsafe {
            if const { L::REGISTERS >= 32 && F::LEN == 2 * LANES } {
                match dots.vector_count {
                    1 => dots.in_tiles::<F, L, 4, 1>(lanes),
                    _ => dots.in_tiles::<F, L, 2, VECTORS_PER_TILE>(lanes),
                }
            } else {
                // A long block's scales take registers too.
                match dots.vector_count {
                    1 => dots.in_tiles::<F, L, 2, 1>(lanes),
                    _ => dots.in_tiles::<F, L, 1, VECTORS_PER_TILE>(lanes),
                }
            }
        }
    }
}

/// Adds a block's products with some vectors to their sums.
struct Products<'a, L: Lanes, const VECTORS: usize> {
    lanes: L,
    vectors: [*const f32; VECTORS],
    /// Where the block starts in the row.
    start: usize,
    /// With one vector there are two, so that neither multiply-add waits for the other.
    sums: &'a mut [[L::Floats; 2]; VECTORS],
}

impl<L: Lanes, const VECTORS: usize> Consumer<L> for Products<'_, L, VECTORS> {
    #[inline(always)]
    fn take(&mut self, first: usize, weights: [L::Floats; 2]) {
        for (vector, sums) in self.vectors.iter().zip(self.sums.iter_mut()) {
            for (half, &weights) in weights.iter().enumerate() {
                // SAFETY: only `Dots` makes one, and its vectors have whole blocks.
                let x = unsafe {
                    vector.add(self.start + first + half * LANES).cast::<L::Floats>().read_unaligned()
                };
                let sum = &mut sums[if VECTORS == 1 { half } else { 0 }];
                *sum = self.lanes.mul_add(weights, x, *sum);
            }
        }
    }
}

impl Dots {
    /// The rows of a tile lie far apart, so that each is part of a long stream from memory. A tile that would reach
    /// past the end repeats the last row or vector.
    #[inline(always)]
    unsafe fn in_tiles<F: Format, L: Lanes, const ROWS: usize, const VECTORS: usize>(&self, lanes: L) {
        let stream_len = self.row_count.div_ceil(ROWS);
        for first_row in 0..stream_len {
            let rows: [usize; ROWS] =
                std::array::from_fn(|stream| (first_row + stream * stream_len).min(self.row_count - 1));
            for first_vector in (0..self.vector_count).step_by(VECTORS) {
                let vectors: [usize; VECTORS] =
                    std::array::from_fn(|number| (first_vector + number).min(self.vector_count - 1));
                // SAFETY: the condition of `Dots`.
                unsafe { self.tile::<F, L, ROWS, VECTORS>(lanes, rows, vectors) };
            }
        }
    }

    #[inline(always)]
    unsafe fn tile<F: Format, L: Lanes, const ROWS: usize, const VECTORS: usize>(
        &self,
        lanes: L,
        row_numbers: [usize; ROWS],
        vector_numbers: [usize; VECTORS],
    ) {
        let rows: [*const u8; ROWS] =
            std::array::from_fn(|at| self.rows.from(row_numbers[at], 0).start.0 as _);
        let vectors =
            std::array::from_fn(|at| self.vectors.from(vector_numbers[at], 0).start.0 as *const f32);
        let mut sums = [[[lanes.splat(0.0); 2]; VECTORS]; ROWS];
        let blocks = self.len / F::LEN;
        for number in 0..blocks {
            for (row, sums) in rows.iter().zip(&mut sums) {
                let block = row.wrapping_add(number * F::BYTES);
                prefetch_lines(prefetch_for_now, block.wrapping_add(PREFETCH_BYTES), F::BYTES);
                // SAFETY: the condition of `Dots`.
                unsafe {
                    F::unpack(lanes, block, &mut Products { lanes, vectors, start: number * F::LEN, sums })
                };
            }
        }
        // Only a row of 16-bit floats, whose blocks are a cache line, can end within one.
        let tail_bytes = self.len % F::LEN * size_of::<u16>();
        if F::BYTES == CACHE_LINE && tail_bytes > 0 {
            for (row, sums) in rows.iter().zip(&mut sums) {
                let mut block = [0; CACHE_LINE];
                // SAFETY: the condition of `Dots`, and the copy is a whole block.
                unsafe {
                    row.add(blocks * F::BYTES).copy_to_nonoverlapping(block.as_mut_ptr(), tail_bytes);
                    F::unpack(
                        lanes,
                        block.as_ptr(),
                        &mut Products { lanes, vectors, start: blocks * F::LEN, sums },
                    );
                }
            }
        }
        for (row, sums) in row_numbers.iter().zip(sums) {
            for (vector, [first, second]) in vector_numbers.iter().zip(sums) {
                let place = row * self.out_strides[0] + vector * self.out_strides[1];
                // SAFETY: the condition of `Dots`.
                unsafe { self.out.add(place).write(lanes.total(lanes.add(first, second))) };
            }
        }
    }
}

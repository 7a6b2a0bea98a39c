//! A matrix by a vector, either way round. Memory sets the pace, so the matrix is read once, in place, a few
//! lines side by side.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use pulp::{Arch, Simd, WithSimd};

use super::direct::Block;
use super::float::Float;

/// Lines that are read side by side. More streams than this outrun the processor's prefetcher.
const LINES: usize = 4;
/// Running sums for each line, which fill the widest vector.
const LANES: usize = 16;
/// Sums that stay in the first-level cache while lines pass over them.
const MOST_SUMS: usize = 4096;

struct Matvec<'a, T> {
    /// The first element that is needed, and the distance between dense lines.
    matrix: *const T,
    pitch: isize,
    /// Whether each line gives one element of `out`, rather than adding to all.
    is_line_for_each: bool,
    vector: &'a [T],
    out: &'a mut [T],
}

pub fn run<T: Float>(block: &Block<T>, arch: Arch) {
    let (matrix, side) = if block.matmul.m == 1 { (1, &block.columns) } else { (0, &block.rows) };
    let [[along_side, along_inner], [_, step]] = [matrix, 1 - matrix]
        .map(|position| block.matmul.operands[position].as_matrix().expect("it is plain"));
    let first = side.start as isize * along_side + block.inner.start as isize * along_inner;
    // SAFETY: see `Address`. Each task has its own part of `out`.
    unsafe {
        let element = |at: usize| block.operands[1 - matrix].offset(at as isize * step).read();
        arch.dispatch(Matvec {
            matrix: block.operands[matrix].offset(first),
            pitch: if along_inner == 1 { along_side } else { along_inner },
            is_line_for_each: along_inner == 1,
            vector: &block.inner.clone().map(element).collect::<Vec<T>>(),
            out: from_raw_parts_mut(block.out.at(side.start as isize), side.len()),
        });
    }
}

impl<T: Float> Matvec<'_, T> {
    /// Part of each of some lines from `first`.
    #[inline(always)]
    fn lines<'a, const COUNT: usize>(&self, first: usize, begin: usize, len: usize) -> [&'a [T]; COUNT] {
        // SAFETY: see `Address`. The callers keep within the block.
        std::array::from_fn(|line| unsafe {
            from_raw_parts(self.matrix.offset((first + line) as isize * self.pitch).add(begin), len)
        })
    }

    #[inline(always)]
    fn dot_lines<const COUNT: usize>(&mut self, first: usize) {
        let (chunks, rest) = self.vector.as_chunks::<LANES>();
        let lines = self.lines::<COUNT>(first, 0, self.vector.len()).map(<[T]>::as_chunks::<LANES>);
        let mut sums = [[T::default(); LANES]; COUNT];
        for (at, factors) in chunks.iter().enumerate() {
            for (sums, (line, _)) in sums.iter_mut().zip(&lines) {
                let terms = line[at];
                *sums = std::array::from_fn(|lane| sums[lane] + terms[lane] * factors[lane]);
            }
        }
        for (out, (sums, (_, last))) in self.out[first..].iter_mut().zip(sums.into_iter().zip(lines)) {
            let terms = sums.into_iter().chain(last.iter().zip(rest).map(|(&term, &factor)| term * factor));
            *out = terms.fold(T::default(), |sum, term| sum + term);
        }
    }

    #[inline(always)]
    fn add_lines<const COUNT: usize>(&mut self, first: usize, begin: usize, len: usize) {
        let lines = self.lines::<COUNT>(first, begin, len);
        let factors: [T; COUNT] = std::array::from_fn(|line| self.vector[first + line]);
        let out = &mut self.out[begin..][..len];
        for at in 0..len {
            let terms = (1..COUNT).map(|line| lines[line][at] * factors[line]);
            out[at] = out[at] + terms.fold(lines[0][at] * factors[0], |sum, term| sum + term);
        }
    }
}

impl<T: Float> WithSimd for Matvec<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, _: S) {
        let (count, width) =
            (if self.is_line_for_each { self.out.len() } else { self.vector.len() }, self.out.len());
        let grouped = count / LINES * LINES;
        if self.is_line_for_each {
            for first in (0..grouped).step_by(LINES) {
                self.dot_lines::<LINES>(first);
            }
            for line in grouped..count {
                self.dot_lines::<1>(line);
            }
            return;
        }
        self.out.fill(T::default());
        for begin in (0..width).step_by(MOST_SUMS) {
            let len = MOST_SUMS.min(width - begin);
            for first in (0..grouped).step_by(LINES) {
                self.add_lines::<LINES>(first, begin, len);
            }
            for line in grouped..count {
                self.add_lines::<1>(line, begin, len);
            }
        }
    }
}

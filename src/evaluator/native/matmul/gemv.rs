//! Multiplies a block of a matrix by a vector, either way round. Memory sets the pace, so the matrix is read
//! once, in place, a few rows side by side. A *row* here is whichever way the matrix is contiguous.

use std::borrow::Cow;
use std::slice::from_raw_parts;

use pulp::{Arch, Simd, WithSimd};

use super::blocks::Block;
use super::float::Float;
use crate::evaluator::native::launch::Address;
use crate::plan::{Matmul, Operand};

/// Rows that are read side by side. More streams than this outrun the processor's prefetcher.
const STREAMS: usize = 4;
/// Sums that stay in the first-level cache while rows pass over them.
const MAX_AXPY_LEN: usize = 4096;

/// Only [`run`] makes one. Its matrix then has a row for each element of `out` or of
/// `vector`, as long as the other of the two. A bounds check for each row would cost a tenth of the time.
struct Gemv<'a, T> {
    /// The first element that is needed.
    matrix: *const T,
    row_stride: isize,
    /// Whether each row gives one element of `out`, as a dot product, rather than adding to all, as an axpy.
    is_dot: bool,
    vector: &'a [T],
    out: &'a mut [T],
}

/// Whether a product of matrices is a few dot products of long, contiguous rows, for which a GEMM would spend
/// its time on transposing.
pub fn is_few_dots(matmul: &Matmul) -> bool {
    const MAX_DOTS: usize = 64;
    const MIN_LEN: usize = 256;

    let has_contiguous_rows = |operand: &Operand| matches!(operand.as_matrix(), Some([_, 1]));
    matmul.m * matmul.n <= MAX_DOTS
        && matmul.split_k >= MIN_LEN
        && matmul.operands.iter().all(has_contiguous_rows)
}

/// # Safety
/// The matmul [is a matrix by a vector](Matmul::is_matvec) or [a few dots](is_few_dots). Its operands are of `T`,
/// and start at `origins`. `out` has room for its products, and nothing else uses the block's part of that.
pub unsafe fn run<T: Float>(matmul: &Matmul, block: &Block, origins: [Address; 2], out: Address, arch: Arch) {
    let matrix_operand = usize::from(matmul.n > 1);
    let vector_operand = 1 - matrix_operand;
    let sides = [&block.rows, &block.columns];
    let side = sides[matrix_operand];
    let strides = |operand: usize| matmul.operands[operand].as_matrix().expect("it is plain");
    let start = |operand: usize, line: usize| {
        let [line_stride, inner_stride] = strides(operand);
        let batch = matmul.operands[operand].address.batch.offset_of(block.batch);
        origins[operand]
            .at::<T>(batch + line as isize * line_stride + block.inner.start as isize * inner_stride)
    };
    let [side_stride, inner_stride] = strides(matrix_operand);
    let [_, vector_stride] = strides(vector_operand);
    let is_dot = inner_stride == 1;
    let row_stride = if is_dot { side_stride } else { inner_stride };
    let matrix = start(matrix_operand, side.start);

    for line in sides[vector_operand].clone() {
        let first = start(vector_operand, line);
        let vector: Cow<[T]> = match vector_stride {
            // SAFETY: each `k` is within the block.
            1 => unsafe { from_raw_parts(first, block.inner.len()) }.into(),
            // SAFETY: as above.
            _ => (0..block.inner.len() as isize)
                .map(|k| unsafe { first.offset(k * vector_stride).read() })
                .collect(),
        };
        let place = (block.product * matmul.m + line) * matmul.n + side.start;
        // SAFETY: this part of the result is the block's own.
        let out = unsafe { out.slice_mut(place, side.len()) };
        arch.dispatch(Gemv { matrix, row_stride, is_dot, vector: &vector, out });
    }
}

impl<'a, T: Float> Gemv<'a, T> {
    /// The `len` elements from `start` of each of some rows.
    ///
    /// # Safety
    /// They are within the matrix.
    #[inline(always)]
    unsafe fn rows<const COUNT: usize>(&self, first: usize, start: usize, len: usize) -> [&'a [T]; COUNT] {
        // SAFETY: the caller's promise, and the step only reads the matrix.
        std::array::from_fn(|row| unsafe {
            from_raw_parts(self.matrix.offset((first + row) as isize * self.row_stride).add(start), len)
        })
    }

    /// # Safety
    /// The matrix has `COUNT` rows from `first`, as long as `vector`.
    #[inline(always)]
    unsafe fn dot<S: Simd, const COUNT: usize>(&mut self, simd: S, first: usize) {
        let lanes = size_of::<T::Vector<S>>() / size_of::<T>();
        let len = self.vector.len();
        // SAFETY: the caller's promise.
        let rows = unsafe { self.rows::<COUNT>(first, 0, len) };
        // Two for each row, which take turns.
        let mut sums = [[T::default().splat(simd); 2]; COUNT];
        let mut done = 0;
        macro_rules! add_products {
            ($turn:literal) => {
                // SAFETY: a vector's worth is left of each of these slices.
                let load =
                    |from: &[T]| unsafe { from.as_ptr().add(done).cast::<T::Vector<S>>().read_unaligned() };
                for (sums, row) in sums.iter_mut().zip(rows) {
                    sums[$turn] = T::mul_add(simd, load(row), load(self.vector), sums[$turn]);
                }
                done += lanes;
            };
        }
        while done + 2 * lanes <= len {
            add_products!(0);
            add_products!(1);
        }
        if done + lanes <= len {
            add_products!(0);
        }
        for (number, ([even, odd], row)) in sums.into_iter().zip(rows).enumerate() {
            let tail = row[done..].iter().zip(&self.vector[done..]);
            self.out[first + number] = tail.fold(T::sum_of(simd, even, odd), |sum, (&a, &x)| sum + a * x);
        }
    }

    /// # Safety
    /// As for [`Self::rows`].
    #[inline(always)]
    unsafe fn axpy<const COUNT: usize>(&mut self, first: usize, start: usize, len: usize) {
        // SAFETY: the caller's promise.
        let rows = unsafe { self.rows::<COUNT>(first, start, len) };
        let x: [T; COUNT] = std::array::from_fn(|row| self.vector[first + row]);
        let out = &mut self.out[start..][..len];
        for at in 0..len {
            let terms = (1..COUNT).map(|row| rows[row][at] * x[row]);
            out[at] = out[at] + terms.fold(rows[0][at] * x[0], |sum, term| sum + term);
        }
    }
}

impl<T: Float> WithSimd for Gemv<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let row_count = if self.is_dot { self.out.len() } else { self.vector.len() };
        let grouped = row_count / STREAMS * STREAMS;
        if self.is_dot {
            for first in (0..grouped).step_by(STREAMS) {
                // SAFETY: there is a row for each element of `out`.
                unsafe { self.dot::<S, STREAMS>(simd, first) };
            }
            for row in grouped..row_count {
                // SAFETY: as above.
                unsafe { self.dot::<S, 1>(simd, row) };
            }
            return;
        }
        let width = self.out.len();
        self.out.fill(T::default());
        for start in (0..width).step_by(MAX_AXPY_LEN) {
            let len = MAX_AXPY_LEN.min(width - start);
            for first in (0..grouped).step_by(STREAMS) {
                // SAFETY: there is a row as long as `out` for each element of `vector`.
                unsafe { self.axpy::<STREAMS>(first, start, len) };
            }
            for row in grouped..row_count {
                // SAFETY: as above.
                unsafe { self.axpy::<1>(row, start, len) };
            }
        }
    }
}

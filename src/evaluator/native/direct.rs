//! A matmul that finds each element of its first operand through two tables of offsets, with no copy.
//!
//! GEMM crates take two strides, so a convolution would have to be copied out window by window for them, which
//! costs more than its arithmetic where the channels are few. They also copy all of a second operand that only a
//! few rows use.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use super::Address;
use super::cache::prefetch;
use super::float::Float;
use crate::plan::{Matmul, Operand};

/// The bytes of the second operand that stay in the first-level cache while rows pass over them.
const PANEL_BYTES: usize = 16 << 10;
/// Up to this many rows, memory sets the pace, and it is quickest if few lines of the second operand are read
/// side by side.
pub const FEW_ROWS: usize = 48;
const STREAMS: usize = 16;

/// Some rows and columns of one product.
pub struct Block<'a, T> {
    pub matmul: &'a Matmul,
    pub batch: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub inner: Range<usize>,
    /// Where this product's operands and result start.
    pub operands: [*const T; 2],
    pub out: Address,
}

/// On the host, a bound never depends on the side: images are padded beforehand.
fn exists(factor: &Operand, batch: usize, k: usize) -> bool {
    factor.bounds.iter().all(|bound| {
        let index = bound.offset + bound.index.batch.offset_of(batch) + bound.index.inner.offset_of(k);
        (0..bound.limit as isize).contains(&index)
    })
}

impl<T: Float> Block<'_, T> {
    pub fn run(self, arch: Arch) {
        arch.dispatch(self);
    }

    /// With sums for `ROWS` rows of `VECTORS` vectors in registers.
    #[inline(always)]
    fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, simd: S) {
        let ([a, b], n) = (&self.matmul.operands, self.matmul.n);
        let width = VECTORS * size_of::<T::Vector<S>>() / size_of::<T>();
        let (mut in_a, mut in_b) =
            (a.address.inner.offsets(self.inner.clone()), b.address.inner.offsets(self.inner.clone()));
        for offsets in [&mut in_a, &mut in_b].into_iter().filter(|_| !b.bounds.is_empty()) {
            let mut inner = self.inner.clone();
            offsets.retain(|_| inner.next().is_some_and(|k| exists(b, self.batch, k)));
        }
        let (rows, columns) =
            (a.address.outer.offsets(self.rows.clone()), b.address.outer.offsets(self.columns.clone()));
        let is_dense = matches!(b.address.outer.0[..], [(_, 1)]);
        let is_streamed = self.matmul.m <= FEW_ROWS && self.matmul.n >= 512;
        let depth = if is_streamed {
            STREAMS.max(self.matmul.m)
        } else {
            (PANEL_BYTES / size_of::<T>() / width).clamp(128, 512)
        };
        let depth = in_a.len().div_ceil(in_a.len().div_ceil(depth).max(1));
        let mut panel = vec![[T::default().splat(simd); VECTORS]; depth];

        for first in (0..in_a.len().max(1)).step_by(depth.max(1)) {
            let inner = first..in_a.len().min(first + depth);
            for (left, columns) in (self.columns.start..).step_by(width).zip(columns.chunks(width)) {
                // SAFETY: see `Address`. Each offset is of an element that exists.
                unsafe {
                    for (line, &offset) in panel.iter_mut().zip(&in_b[inner.clone()]) {
                        let from = self.operands[1].wrapping_offset(offset);
                        if is_dense && columns.len() == width {
                            *line =
                                from.offset(columns[0]).cast::<[T::Vector<S>; VECTORS]>().read_unaligned();
                            prefetch(from.wrapping_offset(columns[0]).wrapping_add(4 * width).cast());
                        } else {
                            let line: &mut [T] = bytemuck::cast_slice_mut(&mut line[..]);
                            line.iter_mut()
                                .zip(columns)
                                .for_each(|(slot, &at)| *slot = from.offset(at).read());
                        }
                    }
                    for (top, rows) in (self.rows.start..).step_by(ROWS).zip(rows.chunks(ROWS)) {
                        // Rows past the last repeat it, and are not stored.
                        let starts = std::array::from_fn(|row| {
                            self.operands[0].wrapping_offset(rows[row.min(rows.len() - 1)])
                        });
                        let sums = sums::<T, S, ROWS, VECTORS>(simd, starts, &in_a[inner.clone()], &panel);
                        for (row, sums) in sums.into_iter().enumerate().take(rows.len()) {
                            let out = self.out.at::<T>(((top + row) * n + left) as isize);
                            store::<T, S, VECTORS>(simd, sums, out, columns.len(), first > 0);
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// Each start plus each offset must be an element.
#[inline(always)]
unsafe fn sums<T: Float, S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    starts: [*const T; ROWS],
    offsets: &[isize],
    panel: &[[T::Vector<S>; VECTORS]],
) -> [[T::Vector<S>; VECTORS]; ROWS] {
    let mut sums = [[T::default().splat(simd); VECTORS]; ROWS];
    for (&offset, &line) in offsets.iter().zip(panel) {
        for row in 0..ROWS {
            // SAFETY: the caller's promise.
            let factor = unsafe { starts[row].wrapping_offset(offset).read() }.splat(simd);
            for (sum, vector) in sums[row].iter_mut().zip(line) {
                *sum = T::mul_add(simd, factor, vector, *sum);
            }
        }
    }
    sums
}

/// # Safety
/// `out` must have `count` elements that nothing else uses.
#[inline(always)]
unsafe fn store<T: Float, S: Simd, const VECTORS: usize>(
    simd: S,
    mut sums: [T::Vector<S>; VECTORS],
    out: *mut T,
    count: usize,
    adds: bool,
) {
    let is_whole = count * size_of::<T>() == size_of_val(&sums);
    let (mut staged, whole) = ([T::default().splat(simd); VECTORS], out.cast::<[T::Vector<S>; VECTORS]>());
    // SAFETY: the caller's promise, and `staged` holds at least `count` elements.
    unsafe {
        if adds {
            let earlier = if is_whole {
                whole.read_unaligned()
            } else {
                out.copy_to_nonoverlapping(staged.as_mut_ptr().cast(), count);
                staged
            };
            for (sum, earlier) in sums.iter_mut().zip(earlier) {
                *sum = T::mul_add(simd, T::from(1).splat(simd), earlier, *sum);
            }
        }
        if is_whole {
            whole.write_unaligned(sums);
        } else {
            staged = sums;
            out.copy_from_nonoverlapping(staged.as_ptr().cast(), count);
        }
    }
}

impl<T: Float> WithSimd for Block<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // By the whole matmul, so that the order of a sum does not change with the blocks.
        match (self.matmul.n * size_of::<T>()).div_ceil(size_of::<T::Vector<S>>()) {
            ..=1 => self.multiply::<S, 8, 1>(simd),
            4.. if S::REGISTER_COUNT >= 32 => self.multiply::<S, 6, 4>(simd),
            _ => self.multiply::<S, 6, 2>(simd),
        }
    }
}

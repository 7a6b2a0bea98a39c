//! An implicit GEMM. It multiplies a block of any two strided operands: it packs panels of the second, and
//! finds each element of the first through two tables of offsets, with no copy.
//!
//! GEMM crates take two strides, so a convolution would need an im2col copy for them, which costs more than
//! its arithmetic where the channels are few. They also pack all of a second operand that few rows use.
//!
//! As in BLIS, the micro-kernel keeps `MR` rows of the result in registers, here of `NV` vectors each, and a
//! panel is `kc` deep.

use pulp::{Arch, Simd, WithSimd};

use super::GemmBlock;
use super::float::Float;
use crate::evaluator::native::cache_hints::prefetch;
use crate::plan::Operand;

/// The bytes of the second operand that stay in the first-level cache while rows pass over them.
const PANEL_BYTES: usize = 16 << 10;
const MIN_KC: usize = 128;
const MAX_KC: usize = 512;
/// Up to this many rows, memory sets the pace. If the second operand is wide too, it is quickest to read few
/// of its rows side by side.
pub const MAX_SKINNY_ROWS: usize = 48;
const MIN_WIDE_COLUMNS: usize = 512;
const MIN_SKINNY_KC: usize = 16;
/// In panels.
const PREFETCH_DISTANCE: usize = 4;

/// A row of a packed panel, or of the micro-kernel's tile.
type Row<T, S, const NV: usize> = [<T as Float>::Vector<S>; NV];

/// # Safety
/// The block is valid.
pub unsafe fn run<T: Float>(block: &GemmBlock<T>, arch: Arch) {
    // Local to this function, so that it holds no block but the caller's.
    struct Dispatch<'a, T>(&'a GemmBlock<'a, T>);

    impl<T: Float> WithSimd for Dispatch<'_, T> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            // By the whole matmul, so that the order of a sum does not change with the blocks.
            let vectors = (self.0.matmul.n * size_of::<T>()).div_ceil(size_of::<T::Vector<S>>());
            // SAFETY: the promise of `run`'s caller.
            unsafe {
                match vectors {
                    ..=1 => multiply::<T, S, 8, 1>(simd, self.0),
                    4.. if S::REGISTER_COUNT >= 32 => multiply::<T, S, 6, 4>(simd, self.0),
                    _ => multiply::<T, S, 6, 2>(simd, self.0),
                }
            }
        }
    }

    arch.dispatch(Dispatch(block));
}

/// On the host, a bound never depends on the side: images are padded beforehand.
fn is_in_bounds(operand: &Operand, batch: usize, k: usize) -> bool {
    operand.bounds.iter().all(|bound| {
        let index = bound.offset + bound.index.batch.offset_of(batch) + bound.index.inner.offset_of(k);
        (0..bound.limit as isize).contains(&index)
    })
}

/// An operand's offset for each `k` of the block at which the second operand is within its bounds.
fn inner_offsets<T>(block: &GemmBlock<T>, operand: &Operand) -> Vec<isize> {
    let b = &block.matmul.operands[1];
    let mut offsets = operand.address.inner.offsets(block.inner.clone());
    if !b.bounds.is_empty() {
        let mut inner = block.inner.clone();
        offsets.retain(|_| inner.next().is_some_and(|k| is_in_bounds(b, block.batch, k)));
    }
    offsets
}

/// # Safety
/// The block is valid.
#[inline(always)]
unsafe fn multiply<T: Float, S: Simd, const MR: usize, const NV: usize>(simd: S, block: &GemmBlock<T>) {
    let matmul = block.matmul;
    let [a, b] = &matmul.operands;
    let [a_start, b_start] = block.operands;
    let out = block.out;
    let n = matmul.n;
    let nr = NV * size_of::<T::Vector<S>>() / size_of::<T>();
    let a_inner = inner_offsets(block, a);
    let b_inner = inner_offsets(block, b);
    let a_rows = a.address.outer.offsets(block.rows.clone());
    let b_columns = b.address.outer.offsets(block.columns.clone());
    let is_contiguous = matches!(b.address.outer.0[..], [(_, 1)]);

    let k = a_inner.len();
    let max_kc = if matmul.m <= MAX_SKINNY_ROWS && n >= MIN_WIDE_COLUMNS {
        MIN_SKINNY_KC.max(matmul.m)
    } else {
        (PANEL_BYTES / size_of::<T>() / nr).clamp(MIN_KC, MAX_KC)
    };
    let kc = k.div_ceil(k.div_ceil(max_kc).max(1));
    let mut panel = vec![[T::default().splat(simd); NV]; kc];

    // At least once, since an empty sum must be stored too.
    for k_start in (0..k.max(1)).step_by(kc.max(1)) {
        let inner = k_start..k.min(k_start + kc);
        for (left, columns) in (block.columns.start..).step_by(nr).zip(b_columns.chunks(nr)) {
            // SAFETY: the offsets are the block's, less those that are out of bounds.
            unsafe { pack::<T, S, NV>(&mut panel, b_start, &b_inner[inner.clone()], columns, is_contiguous) };
            for (top, rows) in (block.rows.start..).step_by(MR).zip(a_rows.chunks(MR)) {
                // Rows past the last repeat it, and are not stored.
                let starts =
                    std::array::from_fn(|row| a_start.wrapping_offset(rows[row.min(rows.len() - 1)]));
                // SAFETY: as above.
                let tile =
                    unsafe { micro_kernel::<T, S, MR, NV>(simd, starts, &a_inner[inner.clone()], &panel) };
                for (row, sums) in tile.into_iter().enumerate().take(rows.len()) {
                    let to = out.wrapping_add((top + row) * n + left);
                    // SAFETY: the row and the columns are the block's own, and `nr` columns fill a tile.
                    unsafe { store::<T, S, NV>(simd, sums, to, columns.len(), k_start > 0) };
                }
            }
        }
    }
}

/// Copies some columns of the second operand into a panel.
///
/// # Safety
/// `b` plus any of `rows` plus any of `columns` is a readable element. If `is_contiguous`, the columns are
/// consecutive.
#[inline(always)]
unsafe fn pack<T: Float, S: Simd, const NV: usize>(
    panel: &mut [Row<T, S, NV>],
    b: *const T,
    rows: &[isize],
    columns: &[isize],
    is_contiguous: bool,
) {
    let nr = NV * size_of::<T::Vector<S>>() / size_of::<T>();
    for (packed, &row) in panel.iter_mut().zip(rows) {
        let from = b.wrapping_offset(row);
        if is_contiguous && columns.len() == nr {
            let first = from.wrapping_offset(columns[0]);
            // SAFETY: the columns are consecutive, and as many as a packed row holds.
            *packed = unsafe { first.cast::<Row<T, S, NV>>().read_unaligned() };
            prefetch(first.wrapping_add(PREFETCH_DISTANCE * nr).cast());
        } else {
            let packed: &mut [T] = bytemuck::cast_slice_mut(&mut packed[..]);
            for (element, &column) in packed.iter_mut().zip(columns) {
                // SAFETY: the caller's promise.
                *element = unsafe { from.wrapping_offset(column).read() };
            }
        }
    }
}

/// Multiplies `MR` rows of the first operand by a panel.
///
/// # Safety
/// Each start plus each offset is a readable element.
#[inline(always)]
unsafe fn micro_kernel<T: Float, S: Simd, const MR: usize, const NV: usize>(
    simd: S,
    starts: [*const T; MR],
    offsets: &[isize],
    panel: &[Row<T, S, NV>],
) -> [Row<T, S, NV>; MR] {
    let mut sums = [[T::default().splat(simd); NV]; MR];
    for (&offset, &packed) in offsets.iter().zip(panel) {
        for row in 0..MR {
            // SAFETY: the caller's promise.
            let a = unsafe { starts[row].wrapping_offset(offset).read() }.splat(simd);
            for (sum, b) in sums[row].iter_mut().zip(packed) {
                *sum = T::mul_add(simd, a, b, *sum);
            }
        }
    }
    sums
}

/// Writes the first `count` sums to `out`, or adds them to what is there.
///
/// # Safety
/// `sums` has at least `count` elements, and `out` has as many that nothing else uses.
#[inline(always)]
unsafe fn store<T: Float, S: Simd, const NV: usize>(
    simd: S,
    mut sums: Row<T, S, NV>,
    out: *mut T,
    count: usize,
    accumulates: bool,
) {
    let is_whole = count * size_of::<T>() == size_of_val(&sums);
    let whole = out.cast::<Row<T, S, NV>>();
    let mut staged = [T::default().splat(simd); NV];
    // SAFETY: the caller's promise, and `staged` is as long as `sums`.
    unsafe {
        if accumulates {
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

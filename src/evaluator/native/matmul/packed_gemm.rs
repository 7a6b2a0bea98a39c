//! Multiplies a block of plain matrices, by whichever of two GEMM crates is faster for the shape.

use std::ops::Range;

use gemm::Parallelism;
use pulp::Arch;

use super::GemmBlock;
use super::float::Float;
use crate::plan::Matmul;

const MIN_MATRIXMULTIPLY_ROWS: usize = 64;
const MIN_MATRIXMULTIPLY_COLUMNS: usize = 256;
const MIN_MATRIXMULTIPLY_COLUMNS_IF_TRANSPOSED: usize = 128;

/// `matrixmultiply` packs both operands. On AVX2 that pays for a wide product, or a transposed first operand.
fn suits_matrixmultiply(matmul: &Matmul, arch: Arch) -> bool {
    let is_avx2 = match arch {
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => true,
        _ => false,
    };
    let min_columns = if matmul.operands[0].is_k_major() {
        MIN_MATRIXMULTIPLY_COLUMNS
    } else {
        MIN_MATRIXMULTIPLY_COLUMNS_IF_TRANSPOSED
    };
    is_avx2 && matmul.m >= MIN_MATRIXMULTIPLY_ROWS && matmul.n >= min_columns
}

/// The first element that a block needs of an operand, and the strides along its side and along `k`.
fn submatrix<T>(block: &GemmBlock<T>, operand: usize, side: &Range<usize>) -> (*const T, [isize; 2]) {
    let strides = block.matmul.operands[operand].as_matrix().expect("other operands go to the implicit GEMM");
    let offset = side.start as isize * strides[0] + block.inner.start as isize * strides[1];
    (block.operands[operand].wrapping_offset(offset), strides)
}

/// # Safety
/// The block is valid.
pub unsafe fn run<T: Float>(block: &GemmBlock<T>, arch: Arch) {
    // As in BLIS, `rs` is the stride from row to row, and `cs` from column to column.
    let (a, [rs_a, cs_a]) = submatrix(block, 0, &block.rows);
    let (b, [cs_b, rs_b]) = submatrix(block, 1, &block.columns);
    let c = block.out.wrapping_add(block.rows.start * block.matmul.n + block.columns.start);
    let rs_c = block.matmul.n as isize;
    let m = block.rows.len();
    let n = block.columns.len();
    let k = block.inner.len();
    let zero = T::from(0);
    let one = T::from(1);
    // SAFETY: the three matrices are the block's, and the operands do not overlap the result.
    unsafe {
        if suits_matrixmultiply(block.matmul, arch) {
            T::MATRIXMULTIPLY(m, k, n, one, a, rs_a, cs_a, b, rs_b, cs_b, zero, c, rs_c, 1);
        } else {
            // It neither reads `c` first nor conjugates anything.
            #[rustfmt::skip]
            gemm::gemm(
                m, n, k,
                c, 1, rs_c, false,
                a, cs_a, rs_a,
                b, cs_b, rs_b,
                zero, one, false, false, false, Parallelism::None,
            );
        }
    }
}

//! Products of plain matrices, by whichever of two GEMM crates is faster for the shape.

use std::ops::Range;

use gemm::Parallelism;
use pulp::Arch;

use super::direct::Block;
use super::float::Float;
use crate::plan::Matmul;

/// `matrixmultiply` copies both operands. On AVX2 that pays for a wide product, or a transposed first operand.
fn suits_matrixmultiply(matmul: &Matmul, arch: Arch) -> bool {
    let is_avx2 = match arch {
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => true,
        _ => false,
    };
    let least_columns = if matmul.operands[0].is_k_major() { 256 } else { 128 };
    is_avx2 && matmul.m >= 64 && matmul.n >= least_columns
}

#[rustfmt::skip]
pub fn run<T: Float>(Block { matmul, rows, columns, inner, operands, out, .. }: &Block<T>, arch: Arch) {
    let matrix = |position: usize, side: &Range<usize>| {
        let strides = matmul.operands[position].as_matrix().expect("the others go direct");
        (operands[position].wrapping_offset(side.start as isize * strides[0] + inner.start as isize * strides[1]), strides)
    };
    let ((a, [a_row, a_column]), (b, [b_column, b_row])) = (matrix(0, rows), matrix(1, columns));
    let (out, out_row) = (out.at((rows.start * matmul.n + columns.start) as isize), matmul.n as isize);
    let (m, n, k, zero, one) = (rows.len(), columns.len(), inner.len(), T::from(0), T::from(1));
    // SAFETY: see `Address`. Each task has its own part of `out`.
    unsafe {
        if suits_matrixmultiply(matmul, arch) {
            T::MATRIXMULTIPLY(m, k, n, one, a, a_row, a_column, b, b_row, b_column, zero, out, out_row, 1);
        } else {
            gemm::gemm(m, n, k, out, 1, out_row, false, a, a_column, a_row, b, b_column, b_row, zero, one,
                false, false, false, Parallelism::None);
        }
    }
}

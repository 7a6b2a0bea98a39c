//! The places where a GEMM's sums can go: into memory, as they are or transposed, or through an epilogue.

use std::ops::Range;

use pulp::Arch;

use super::blocks::Block;
use super::gemm::Sink;
use crate::array::DType;
use crate::evaluator::native::activation::{Activation, MAX_ROWS};
use crate::evaluator::native::cache_hints::CACHE_LINE;
use crate::evaluator::native::fused::Worker;
use crate::evaluator::native::launch::{Address, Matrix};
use crate::evaluator::native::simd::vectorised;
use crate::plan::Matmul;

/// Stores the products one after another, in row-major order.
pub struct ProductSink<'a> {
    pub matmul: &'a Matmul,
    pub out: Address,
}

impl ProductSink<'_> {
    fn place_of(&self, block: &Block) -> Matrix {
        let Matmul { m, n, dtype, .. } = *self.matmul;
        let all = Matrix { start: self.out, pitch: (n * dtype.width()) as isize };
        all.from(block.product * m + block.rows.start, block.columns.start * dtype.width())
    }
}

impl Sink for ProductSink<'_> {
    fn place(&self, block: &Block) -> Option<Matrix> {
        Some(self.place_of(block))
    }

    unsafe fn take(&mut self, block: &Block, sums: Matrix) {
        let out = self.place_of(block);
        let row_bytes = block.columns.len() * self.matmul.dtype.width();
        // A short row is quickest to copy with more than it has, where the next rows then replace that.
        let is_short = row_bytes <= CACHE_LINE && block.columns.len() == self.matmul.n;
        let quick_rows =
            if is_short { (block.rows.len() + 1).saturating_sub(CACHE_LINE.div_ceil(row_bytes)) } else { 0 };
        for row in 0..quick_rows {
            // SAFETY: the caller's promise. The sums have whole cache lines, and that much more of `out` is the block's.
            unsafe {
                out.from(row, 0).start.0.copy_from_nonoverlapping(sums.from(row, 0).start.0, CACHE_LINE)
            };
        }
        for row in quick_rows..block.rows.len() {
            // SAFETY: the caller's promise.
            unsafe {
                out.from(row, 0).start.0.copy_from_nonoverlapping(sums.from(row, 0).start.0, row_bytes)
            };
        }
    }
}

/// The same for the products' transposes.
pub struct TransposingSink<'a> {
    pub matmul: &'a Matmul,
    pub out: Address,
}

impl Sink for TransposingSink<'_> {
    unsafe fn take(&mut self, block: &Block, sums: Matrix) {
        let Matmul { m, n, dtype, .. } = *self.matmul;
        for (from_row, row) in block.rows.clone().enumerate() {
            let from = sums.from(from_row, 0).start;
            for (at, column) in (0..).zip(block.columns.clone()) {
                let to = ((block.product * n + column) * m + row) as isize;
                // SAFETY: the caller's promise.
                unsafe {
                    match dtype {
                        DType::F64 => self.out.at::<f64>(to).write(from.at::<f64>(at).read()),
                        _ => self.out.at::<f32>(to).write(from.at::<f32>(at).read()),
                    }
                }
            }
        }
    }
}

pub struct EpilogueSink<'a, 'b> {
    pub worker: &'a mut Worker<'b>,
    /// The rows of one product.
    pub m: usize,
}

/// An epilogue counts the rows of all products together, of which each has `m`.
fn rows_of(block: &Block, m: usize) -> Range<usize> {
    let first = block.product * m;
    first + block.rows.start..first + block.rows.end
}

impl Sink for EpilogueSink<'_, '_> {
    fn list_cache_lines(&self, block: &Block, list: &mut Vec<Address>) {
        self.worker.list_cache_lines(rows_of(block, self.m), block.columns.clone(), list);
    }

    unsafe fn take(&mut self, block: &Block, sums: Matrix) {
        // SAFETY: the caller's promise.
        unsafe { self.worker.run_block(rows_of(block, self.m), block.columns.clone(), sums) };
    }
}

pub struct ActivationSink<'a> {
    pub activation: &'a Activation,
    pub buffers: &'a [Address],
    pub params: &'a [u64],
    /// The rows of one product.
    pub m: usize,
    pub arch: Arch,
}

impl Sink for ActivationSink<'_> {
    fn list_cache_lines(&self, block: &Block, list: &mut Vec<Address>) {
        let region = [rows_of(block, self.m), block.columns.clone()];
        self.activation.list_cache_lines(self.buffers, self.params, region, list);
    }

    unsafe fn take(&mut self, block: &Block, sums: Matrix) {
        let rows = rows_of(block, self.m);
        for top in rows.clone().step_by(MAX_ROWS) {
            let count = MAX_ROWS.min(rows.end - top);
            let located = self.activation.locate(self.buffers, self.params, top..top + count);
            let sums = sums.from(top - rows.start, 0);
            // SAFETY: the caller's promise.
            vectorised!(self.arch, unsafe { located.store_block(count, block.columns.clone(), sums) });
        }
    }
}

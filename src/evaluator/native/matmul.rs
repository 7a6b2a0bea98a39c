//! Matrix products, by the `gemm` crate, and their epilogues.

use std::ops::Range;

use gemm::Parallelism;

use super::fused::Program;
use super::pack::{Matrix, Operand};
use super::{Address, threads};
use crate::array::{Block, Buffer, DType};
use crate::error::Result;
use crate::evaluator::Executable;
use crate::plan::{Instr, Kernel, Layout, Matmul};

/// Multiply-adds in one product from which it is shared among threads.
const WORTH_SHARING: usize = 1 << 22;
/// Elements in a block of an operand that must be copied, which then stays in the cache.
const BLOCK: usize = 1 << 15;

pub struct Product {
    matmul: Matmul,
    /// `None` if the product itself is all that is stored.
    epilogue: Option<Program>,
}

impl Product {
    pub fn new(matmul: &Matmul, epilogue: &Kernel, dtypes: Vec<DType>) -> Product {
        let is_bare = epilogue.lines().iter().all(|line| line.instr == Instr::Product)
            && matches!(&epilogue.stores[..], [only] if only.layout == Layout::contiguous(&epilogue.dims));
        Product { matmul: matmul.clone(), epilogue: (!is_bare).then(|| Program::new(epilogue, dtypes)) }
    }

    fn multiply<T: From<u8> + Copy + Default + 'static>(
        &self,
        buffers: &[Address],
        params: &[u64],
        out: Address,
    ) {
        let Matmul { batch, m, n, k, part_len, ref factors, .. } = self.matmul;
        let is_in_place = factors.iter().all(|factor| factor.as_matrix().is_some());
        let depth = if is_in_place { part_len } else { part_len.div_ceil(part_len.div_ceil(768)) };
        let height = if is_in_place { m } else { (BLOCK / depth).next_multiple_of(48).min(m) };
        let blocks = m.div_ceil(height);
        let run = |tasks: Range<usize>, parallelism: Parallelism| {
            let mut copies = [Vec::new(), Vec::new()];
            for task in tasks {
                let (product, top) = (task / blocks, task % blocks * height);
                let (rows, begin) = (top..m.min(top + height), product / batch * part_len);
                let end = k.min(begin + part_len);
                for first in (begin..end).step_by(depth) {
                    let inner = first..end.min(first + depth);
                    let [a, b] = [(0, rows.clone()), (1, 0..n)].map(|(position, side)| {
                        let factor = &factors[position];
                        let (buffer, start) = (buffers[factor.buffer], factor.start.start(params));
                        let operand = Operand { factor, buffer, start, batch: product % batch };
                        operand.block::<T>(side, inner.clone(), &mut copies[position])
                    });
                    let out = out.at(((product * m + top) * n) as isize);
                    // SAFETY: see `Address`. Each task has its own part of `out`.
                    unsafe { gemm([rows.len(), n, inner.len()], out, first > begin, [a, b], parallelism) };
                }
            }
        };
        let (tasks, work) = (self.matmul.products() * blocks, self.matmul.multiply_adds());
        if work / tasks >= WORTH_SHARING && tasks < 8 {
            threads::in_pool(|| run(0..tasks, Parallelism::Rayon(0)));
        } else {
            let copied = if is_in_place { 0 } else { 2 * work / n };
            threads::share(tasks, work / 8 + copied, |tasks| run(tasks, Parallelism::None));
        }
    }
}

/// Sets the row-major `out` to the product, or adds that to it.
///
/// # Safety
/// All three matrices must lie in valid memory, and nothing else may use `out`.
#[rustfmt::skip]
unsafe fn gemm<T: From<u8> + 'static>(
    [m, n, k]: [usize; 3], out: *mut T, adds: bool, [a, b]: [Matrix<T>; 2], parallelism: Parallelism,
) {
    let ((a, [a_row, a_column]), (b, [b_column, b_row])) = (a, b);
    // SAFETY: the caller's promise.
    unsafe {
        gemm::gemm(m, n, k, out, 1, n as isize, adds, a, a_column, a_row, b, b_column, b_row,
            T::from(adds.into()), T::from(1), false, false, false, parallelism);
    }
}

impl Executable for Product {
    fn run(&self, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        let (buffers, Matmul { m, n, dtype, .. }) = (Address::of_all(buffers)?, &self.matmul);
        let bytes = self.matmul.products() * m * n * dtype.width();
        let scratch = self.epilogue.as_ref().map(|_| Block::new(bytes)).transpose()?;
        let out = scratch.as_ref().map_or(buffers[buffers.len() - 1], |block| Address(block.start()));
        match dtype {
            DType::F64 => self.multiply::<f64>(&buffers, params, out),
            _ => self.multiply::<f32>(&buffers, params, out),
        }
        self.epilogue.as_ref().map_or(Ok(()), |epilogue| epilogue.run_at(&buffers, params, Some(out)))
    }
}

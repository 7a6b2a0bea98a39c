//! Matrix products, by the `gemm` crate, and their epilogues.

use gemm::Parallelism;

use super::fused::Program;
use super::{Address, threads};
use crate::array::{Block, Buffer, DType};
use crate::error::Result;
use crate::evaluator::Executable;
use crate::plan::{Instr, Kernel, Matmul, Walk};

/// Multiply-adds in one product from which it is shared among threads.
const WORTH_SHARING: usize = 1 << 22;

pub struct Product {
    matmul: Matmul,
    batch_walks: [Walk; 2],
    /// `None` if the product itself is all that is stored.
    epilogue: Option<Program>,
}

impl Product {
    pub fn new(matmul: &Matmul, epilogue: &Kernel, dtypes: Vec<DType>) -> Product {
        let is_bare =
            epilogue.lines().iter().all(|line| line.instr == Instr::Product) && epilogue.stores.len() == 1;
        Product {
            batch_walks: [0, 1].map(|operand| matmul.operands[operand].1.walk(&matmul.batch)),
            matmul: matmul.clone(),
            epilogue: (!is_bare).then(|| Program::new(epilogue, dtypes)),
        }
    }

    fn multiply<T: From<u8> + 'static>(&self, buffers: &[Address], params: &[u64], out: Address) {
        let Matmul { m, n, k, ref operands, ref batch, .. } = self.matmul;
        let one_product = |index: usize, parallelism: Parallelism| {
            let [(a, a_row, a_column), (b, b_row, b_column)] = [0, 1].map(|operand| {
                let (buffer, layout) = &operands[operand];
                let start = layout.start(params) + self.batch_walks[operand].offset_of(index);
                (
                    buffers[*buffer].at::<T>(start),
                    layout.strides[batch.len()],
                    layout.strides[batch.len() + 1],
                )
            });
            let (out, zero, one) = (out.at((index * m * n) as isize), T::from(0), T::from(1));
            // SAFETY: see `Address`. Each product has its own part of `out`.
            unsafe {
                gemm::gemm(
                    m,
                    n,
                    k,
                    out,
                    1,
                    n as isize,
                    false,
                    a,
                    a_column,
                    a_row,
                    b,
                    b_column,
                    b_row,
                    zero,
                    one,
                    false,
                    false,
                    false,
                    parallelism,
                );
            }
        };
        let (count, each) = (batch.iter().product::<usize>(), m * n * k);
        if each >= WORTH_SHARING && count < 8 {
            threads::in_pool(|| (0..count).for_each(|index| one_product(index, Parallelism::Rayon(0))));
        } else {
            threads::share(count, count * each / 8, |part| {
                part.for_each(|index| one_product(index, Parallelism::None))
            });
        }
    }
}

impl Executable for Product {
    fn run(&self, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        let (buffers, Matmul { m, n, dtype, batch, .. }) = (Address::of_all(buffers)?, &self.matmul);
        let bytes = batch.iter().product::<usize>() * m * n * dtype.width();
        let scratch = self.epilogue.as_ref().map(|_| Block::new(bytes)).transpose()?;
        let out = scratch.as_ref().map_or(buffers[buffers.len() - 1], |block| Address(block.start()));
        match dtype {
            DType::F64 => self.multiply::<f64>(&buffers, params, out),
            _ => self.multiply::<f32>(&buffers, params, out),
        }
        self.epilogue.as_ref().map_or(Ok(()), |epilogue| epilogue.run_at(&buffers, params, Some(out)))
    }
}

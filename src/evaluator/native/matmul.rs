//! Matrix products and their epilogues. `packed` takes plain matrices, `matvec` vectors, and `direct` the rest.

use pulp::Arch;

use super::float::Float;
use super::fused::Program;
use super::{Address, direct, matvec, packed};
use crate::array::{Buffer, DType};
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::plan::{Kernel, Layout, Matmul, Opcode};
use crate::threads::{self, Threads};

/// Multiply-adds that take as long as an addition of the fused kernels.
const ADVANTAGE: usize = 4;
/// Sides of a block are multiples of these, which every kernel's tile divides.
const ROW_UNIT: usize = 24;
const COLUMN_UNIT: usize = 64;

pub struct Product {
    matmul: Matmul,
    /// `None` if the product itself is all that is stored.
    epilogue: Option<Program>,
    /// An output that can hold the product until the epilogue replaces it.
    holder: Option<usize>,
    /// The rows and columns of one task.
    block: [usize; 2],
    is_direct: bool,
    arch: Arch,
}

fn work(matmul: &Matmul) -> usize {
    matmul.multiply_adds() / if matmul.is_matvec() { 1 } else { ADVANTAGE }
}

/// Cuts the longer side until there is a block for each thread. Each element's sum is the same in any block.
fn block_of(matmul: &Matmul, is_direct: bool, threads: &Threads) -> [usize; 2] {
    let most = if is_direct { [480, usize::MAX] } else { [usize::MAX; 2] };
    let worth = work(matmul) / threads::WORTH_A_THREAD;
    let wanted = if worth < 2 { 1 } else { threads.count().min(worth) };
    let (sides, units) = ([matmul.m, matmul.n], [ROW_UNIT, COLUMN_UNIT]);
    let mut counts = [0, 1].map(|side| sides[side].div_ceil(most[side]));
    let size =
        |counts: [usize; 2], side: usize| sides[side].div_ceil(counts[side]).next_multiple_of(units[side]);
    // Many blocks share out evenly enough, and few only in a multiple of the threads.
    let is_even = |tasks: usize| tasks >= 4 * wanted || tasks.is_multiple_of(wanted);
    while !is_even(matmul.products() * counts[0] * counts[1]) {
        let can_shrink = |side: &usize| size(counts, *side) > units[*side];
        let Some(side) = [1, 0].into_iter().filter(can_shrink).max_by_key(|&side| size(counts, side)) else {
            break;
        };
        counts[side] += 1;
    }
    [0, 1].map(|side| size(counts, side).min(sides[side]))
}

impl Product {
    pub fn new(matmul: &Matmul, epilogue: &Kernel, dtypes: Vec<DType>, threads: &Threads) -> Product {
        let in_order = Layout::contiguous(&epilogue.dims);
        let holder = epilogue
            .stores
            .iter()
            .find(|store| store.layout == in_order && dtypes[store.buffer] == matmul.dtype);
        let is_bare = epilogue.insts().iter().all(|line| line.opcode == Opcode::Accumulator)
            && epilogue.stores.len() == 1;
        let has_few_rows = matmul.m <= direct::FEW_ROWS && !matmul.is_matvec();
        let is_direct = matmul.operands.iter().any(|factor| factor.as_matrix().is_none())
            || (has_few_rows && !matmul.operands[1].is_k_major());
        Product {
            matmul: matmul.clone(),
            holder: holder.map(|store| store.buffer),
            epilogue: (!is_bare || holder.is_none()).then(|| Program::new(epilogue, dtypes)),
            block: block_of(matmul, is_direct, threads),
            is_direct,
            arch: Arch::new(),
        }
    }

    fn multiply<T: Float>(&self, threads: &Threads, buffers: &[Address], params: &[u64], out: Address) {
        let (matmul @ &Matmul { m, n, k, split_k, .. }, [height, width]) = (&self.matmul, self.block);
        let (down, across) = (m.div_ceil(height), n.div_ceil(width));
        let run = |task: usize| {
            let (product, top, left) =
                (task / across / down, task / across % down * height, task % across * width);
            let (batch, begin) = (product % matmul.batch, product / matmul.batch * split_k);
            let operands = matmul.operands.each_ref().map(|factor| {
                buffers[factor.buffer]
                    .at::<T>(factor.start.start(params) + factor.address.batch.offset_of(batch))
                    .cast_const()
            });
            let (rows, columns, inner) =
                (top..m.min(top + height), left..n.min(left + width), begin..k.min(begin + split_k));
            let out = Address(out.at::<T>((product * m * n) as isize).cast());
            let block = direct::Block { matmul, batch, rows, columns, inner, operands, out };
            match self.is_direct {
                _ if matmul.is_matvec() => matvec::run(&block, self.arch),
                true => block.run(self.arch),
                false => packed::run(&block, self.arch),
            }
        };
        threads.share(matmul.products() * down * across, work(matmul), |tasks| {
            tasks.take_while(|_| !threads.interrupt.is_raised()).for_each(run)
        });
    }
}

impl Executable for Product {
    fn run(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        let (buffers, Matmul { m, n, dtype, .. }) = (Address::of_all(buffers)?, &self.matmul);
        let scratch = host.pool.take(if self.holder.is_some() {
            0
        } else {
            self.matmul.products() * m * n * dtype.width()
        })?;
        let out = self.holder.map_or(Address(scratch.start()), |holder| buffers[holder]);
        match dtype {
            DType::F64 => self.multiply::<f64>(host.threads, &buffers, params, out),
            _ => self.multiply::<f32>(host.threads, &buffers, params, out),
        }
        host.threads.interrupt.check()?;
        self.epilogue.as_ref().map_or(Ok(()), |epilogue| epilogue.run_at(host, &buffers, params, Some(out)))
    }
}

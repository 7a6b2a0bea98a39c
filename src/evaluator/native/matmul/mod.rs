//! Matrix products. It takes a [`Matmul`] and its epilogue, cuts the result into blocks for the threads, and
//! then runs the epilogue as a fused kernel. Each block goes to `gemv` if an operand is a vector, to
//! `packed_gemm` if both are plain matrices, and else to `implicit_gemm`.

mod float;
mod gemv;
mod implicit_gemm;
mod packed_gemm;

use std::ops::Range;
use std::sync::Arc;

use float::Float;
use pulp::Arch;

use super::fused::{Program, RegisterPool};
use super::launch::{Address, HostTask};
use crate::array::DType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::plan::{BufferId, Kernel, Layout, Matmul, Opcode};
use crate::threads::{self, Threads};

/// Multiply-adds that take as long as an addition of the fused kernels.
const MULTIPLY_ADDS_PER_ADDITION: usize = 4;
/// A block's rows and columns are multiples of these, which every micro-kernel's tile divides.
const BLOCK_UNITS: [usize; 2] = [24, 64];
const MAX_IMPLICIT_GEMM_BLOCK_ROWS: usize = 480;
/// With this many blocks for each thread, any number of them shares out evenly enough.
const MIN_UNEVEN_BLOCKS_PER_THREAD: usize = 4;
/// Ctrl-C is seen between blocks, so one takes a fraction of a second at most.
const MAX_BLOCK_WORK: usize = 1 << 30;

pub struct MatmulTask {
    matmul: Matmul,
    /// `None` if the product itself is all that is stored.
    epilogue: Option<Program>,
    /// An output that can hold the product until the epilogue replaces it.
    accumulator_buffer: Option<BufferId>,
    /// The rows and columns of one task.
    block_shape: [usize; 2],
    is_implicit: bool,
    arch: Arch,
}

/// Some rows and columns of one product, summed over part of the inner dimension.
///
/// It is *valid* if its matmul is the planner's, its ranges and batch lie within that, the pointers are to
/// that matmul's buffers, and nothing else uses its part of `out`.
struct GemmBlock<'a, T> {
    matmul: &'a Matmul,
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    inner: Range<usize>,
    /// Where this product's operands start.
    operands: [*const T; 2],
    /// Where its row-major result starts.
    out: *mut T,
}

/// In additions.
fn work(matmul: &Matmul) -> usize {
    if matmul.is_matvec() {
        matmul.multiply_adds()
    } else {
        matmul.multiply_adds() / MULTIPLY_ADDS_PER_ADDITION
    }
}

/// Cuts the longer side until the blocks share out evenly. Each element's sum is the same in any block.
fn block_shape(matmul: &Matmul, is_implicit: bool, threads: &Threads) -> [usize; 2] {
    let useful_threads = work(matmul) / threads::WORTH_A_THREAD;
    let thread_count = if useful_threads < 2 { 1 } else { threads.count().min(useful_threads) };
    let is_balanced = |tasks: usize| {
        let shares_evenly =
            tasks >= MIN_UNEVEN_BLOCKS_PER_THREAD * thread_count || tasks.is_multiple_of(thread_count);
        shares_evenly && work(matmul) / tasks <= MAX_BLOCK_WORK
    };
    let extents = [matmul.m, matmul.n];
    let size = |counts: [usize; 2], side: usize| {
        extents[side].div_ceil(counts[side]).next_multiple_of(BLOCK_UNITS[side])
    };
    let row_blocks = if is_implicit { matmul.m.div_ceil(MAX_IMPLICIT_GEMM_BLOCK_ROWS) } else { 1 };
    let mut counts = [row_blocks, 1];
    while !is_balanced(matmul.products() * counts[0] * counts[1]) {
        // Of two equal sides, the rows are cut.
        let divisible = [1, 0].into_iter().filter(|&side| size(counts, side) > BLOCK_UNITS[side]);
        let Some(longer) = divisible.max_by_key(|&side| size(counts, side)) else { break };
        counts[longer] += 1;
    }
    [0, 1].map(|side| size(counts, side).min(extents[side]))
}

impl MatmulTask {
    pub fn new(
        matmul: &Matmul,
        epilogue: &Kernel,
        dtypes: Vec<DType>,
        pool: Arc<RegisterPool>,
        threads: &Threads,
    ) -> MatmulTask {
        let contiguous = Layout::contiguous(&epilogue.dims);
        let accumulator_buffer = epilogue
            .stores
            .iter()
            .find(|store| store.layout == contiguous && dtypes[store.buffer] == matmul.dtype)
            .map(|store| store.buffer);
        let only_stores_product = epilogue.insts().iter().all(|inst| inst.opcode == Opcode::Accumulator)
            && epilogue.stores.len() == 1;
        let needs_epilogue = !only_stores_product || accumulator_buffer.is_none();

        let are_matrices = matmul.operands.iter().all(|operand| operand.as_matrix().is_some());
        let is_skinny = matmul.m <= implicit_gemm::MAX_SKINNY_ROWS && !matmul.is_matvec();
        let is_implicit = !are_matrices || (is_skinny && !matmul.operands[1].is_k_major());
        MatmulTask {
            matmul: matmul.clone(),
            epilogue: needs_epilogue.then(|| Program::new(epilogue, dtypes, pool)),
            accumulator_buffer,
            block_shape: block_shape(matmul, is_implicit, threads),
            is_implicit,
            arch: Arch::new(),
        }
    }

    /// # Safety
    /// As for [`HostTask::run`]. `T` is the matmul's dtype, and `out` has room for all of its products.
    unsafe fn multiply<T: Float>(
        &self,
        threads: &Threads,
        buffers: &[Address],
        params: &[u64],
        out: Address,
    ) {
        let matmul @ &Matmul { m, n, k, split_k, .. } = &self.matmul;
        let [height, width] = self.block_shape;
        let row_blocks = m.div_ceil(height);
        let column_blocks = n.div_ceil(width);
        let block_of = |task: usize| {
            let product = task / column_blocks / row_blocks;
            let top = task / column_blocks % row_blocks * height;
            let left = task % column_blocks * width;
            let batch = product % matmul.batch;
            let k_start = product / matmul.batch * split_k;
            let operands = matmul.operands.each_ref().map(|operand| {
                let offset = operand.start.start(params) + operand.address.batch.offset_of(batch);
                buffers[operand.buffer].at::<T>(offset).cast_const()
            });
            GemmBlock {
                matmul,
                batch,
                rows: top..m.min(top + height),
                columns: left..n.min(left + width),
                inner: k_start..k.min(k_start + split_k),
                operands,
                out: out.at((product * m * n) as isize),
            }
        };
        threads.share(matmul.products() * row_blocks * column_blocks, work(matmul), |tasks| {
            for task in tasks.take_while(|_| !threads.interrupt.is_raised()) {
                let block = block_of(task);
                // SAFETY: the block is valid, since the tasks' blocks partition the products.
                unsafe {
                    if matmul.is_matvec() {
                        gemv::run(&block, self.arch);
                    } else if self.is_implicit {
                        implicit_gemm::run(&block, self.arch);
                    } else {
                        packed_gemm::run(&block, self.arch);
                    }
                }
            }
        });
    }
}

impl HostTask for MatmulTask {
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()> {
        let Matmul { m, n, dtype, .. } = self.matmul;
        let scratch;
        let accumulator = match self.accumulator_buffer {
            Some(buffer) => buffers[buffer],
            None => {
                scratch = host.pool.take(self.matmul.products() * m * n * dtype.width())?;
                Address(scratch.start())
            }
        };
        // SAFETY: the caller's promise. The accumulator is either made for the products, or an output of
        // their dtype with an element for each of theirs.
        unsafe {
            match dtype {
                DType::F64 => self.multiply::<f64>(host.threads, buffers, params, accumulator),
                _ => self.multiply::<f32>(host.threads, buffers, params, accumulator),
            }
        }
        host.threads.interrupt.check()?;
        match &self.epilogue {
            // SAFETY: as above, and such an output is stored contiguously.
            Some(epilogue) => unsafe { epilogue.launch(host, buffers, params, Some(accumulator)) },
            None => Ok(()),
        }
    }
}

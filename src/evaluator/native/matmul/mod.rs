//! Matrix products. It takes a [`Matmul`] and its epilogue, and shares out `blocks` of the result among the
//! threads. Each goes to `gemv` if an operand is a vector, and else to `gemm`, but `winograd` takes large
//! convolutions of 3 by 3 taps, and `narrow` a quantised or 16-bit matrix with a few vectors. The epilogue is a fused
//! kernel, which takes the sums a few rows at a time, while they are in the cache.

mod blocks;
mod float;
mod gemm;
mod gemv;
mod micro_kernel;
mod narrow;
mod pack;
mod prepacked;
mod sinks;
mod submatrix;
#[cfg(test)]
mod tests;
mod winograd;

use std::ops::Range;
use std::sync::Arc;

use blocks::Blocking;
use gemm::{GROUP_ROWS, Gemm, Sink};
use micro_kernel::MicroKernel;
use narrow::NarrowProduct;
pub use prepacked::Ledger;
use prepacked::{Panels, Prepacker};
use pulp::Arch;
use sinks::{ActivationSink, EpilogueSink, ProductSink, TransposingSink};
use winograd::{Context, Winograd};

use super::Native;
use super::activation::Activation;
use super::fused::{Arguments, MIN_NON_TEMPORAL_LEN, Program, RegisterPool};
use super::launch::{Address, Signature};
use super::packed::Blocks;
use super::spares::Spares;
use crate::array::{Buffer, DType};
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::plan::{BufferId, Kernel, Layout, Matmul, Opcode, Step};
use crate::threads::Threads;

/// A smaller block would not fill the tiles of an epilogue.
const MIN_BLOCK_SIZE_TO_FUSE: usize = 4096;
const MIN_BLOCK_WIDTH_TO_FUSE: usize = 16;

pub type WorkspacePool = Spares<Box<(gemm::Workspace, winograd::Workspace)>>;

pub struct CheckedMatmul {
    signature: Signature,
    task: MatmulTask,
    prepacker: Option<Prepacker>,
}

impl CheckedMatmul {
    pub(super) fn new(
        step: &Step,
        matmul: &Matmul,
        epilogue: &Kernel,
        native: &Native,
        threads: &Threads,
    ) -> CheckedMatmul {
        let dtypes = step.buffers.iter().map(|(_, spec)| spec.dtype).collect();
        let task = MatmulTask::new(matmul, epilogue, dtypes, native, threads);
        let uses_gemm = task.winograd.is_none() && task.narrow.is_none() && !task.uses_gemv();
        let prepacker = Prepacker::new(&task.matmul, task.operand_dtypes[1], task.kernel, &native.prepacked);
        CheckedMatmul { signature: Signature::of(step), prepacker: prepacker.filter(|_| uses_gemm), task }
    }
}

impl Executable for CheckedMatmul {
    fn run(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        let matmul = &self.task.matmul;
        let addresses = self.signature.addresses(buffers)?;
        let origins = self.task.origins(&addresses, params);
        let b = buffers[matmul.operands[1].buffer];
        // SAFETY: the buffers match the step, and outlive the call.
        unsafe {
            let prepacker = self.prepacker.as_ref();
            let panels =
                prepacker.and_then(|prepacker| prepacker.copy_of(matmul, b, origins[1], host.threads));
            self.task.run(host, Operands { origins, panels }, &addresses, params)
        }
    }
}

/// Where a launch finds its operands.
#[derive(Clone, Copy)]
struct Operands {
    origins: [Address; 2],
    /// A packed copy of the second.
    panels: Option<Panels>,
}

struct MatmulTask {
    matmul: Matmul,
    /// That gives the transposes of the products that are wanted.
    is_transposed: bool,
    operand_dtypes: [DType; 2],
    output: Output,
    blocking: Blocking,
    winograd: Option<Winograd>,
    narrow: Option<NarrowProduct>,
    kernel: MicroKernel,
    workspaces: Arc<WorkspacePool>,
}

enum Output {
    /// The sums go straight to an epilogue, and are never stored whole.
    Fused(Program),
    /// The same for an epilogue that needs no interpreter.
    Activated(Activation),
    Stored {
        /// An output that can hold the products, until the epilogue replaces them.
        buffer: Option<BufferId>,
        /// `None` if the products are all that is wanted.
        epilogue: Option<Program>,
    },
}

impl Output {
    /// `block_shape` is that of the sums that a GEMM would hand to the epilogue, if it can.
    fn new(
        matmul: &Matmul,
        block_shape: Option<[usize; 2]>,
        epilogue: &Kernel,
        dtypes: Vec<DType>,
        pool: Arc<RegisterPool>,
    ) -> Output {
        let contiguous = Layout::contiguous(&epilogue.dims);
        let buffer = epilogue
            .stores
            .iter()
            .find(|store| store.layout == contiguous && dtypes[store.buffer] == matmul.dtype)
            .map(|store| store.buffer);
        let only_stores_product = epilogue.insts().iter().all(|inst| inst.opcode == Opcode::Accumulator)
            && epilogue.stores.len() == 1;
        if only_stores_product && buffer.is_some() {
            return Output::Stored { buffer, epilogue: None };
        }
        let by_rows = block_shape.and_then(|_| epilogue.with_row_len(matmul.n));
        // The interpreter stores a larger result past the caches.
        if let Some(by_rows) = by_rows.as_ref().filter(|_| epilogue.size() < MIN_NON_TEMPORAL_LEN)
            && matmul.n >= MIN_BLOCK_WIDTH_TO_FUSE
            && let Some(sums) = by_rows.insts().iter().position(|inst| inst.opcode == Opcode::Accumulator)
            && let Some(activation) = Activation::recognise(by_rows, &dtypes, sums)
        {
            return Output::Activated(activation);
        }
        if let Some([height, width]) = block_shape
            && height * width >= MIN_BLOCK_SIZE_TO_FUSE
            && width >= MIN_BLOCK_WIDTH_TO_FUSE
            && let Some(by_rows) = by_rows
        {
            return Output::Fused(Program::for_blocks(by_rows, [GROUP_ROWS, width], dtypes, pool));
        }
        Output::Stored { buffer, epilogue: Some(Program::new(epilogue, dtypes, pool)) }
    }
}

/// The matmul with its operands swapped, if its rows fill vectors where its few columns would not.
fn quicker_transposed(matmul: &Matmul) -> Option<Matmul> {
    const MAX_COLUMNS: usize = 15;
    const MIN_SIDE: usize = 64;

    let Matmul { m, n, k, operands: [ref a, ref b], .. } = *matmul;
    let has_dense_columns = matches!(a.as_matrix(), Some([1, _])) && b.bounds.is_empty();
    let gains = has_dense_columns && (2..=MAX_COLUMNS).contains(&n) && m.min(k) >= MIN_SIDE;
    gains.then(|| Matmul { m: n, n: m, operands: [b.clone(), a.clone()], ..*matmul })
}

impl MatmulTask {
    fn new(
        matmul: &Matmul,
        epilogue: &Kernel,
        dtypes: Vec<DType>,
        native: &Native,
        threads: &Threads,
    ) -> MatmulTask {
        let transposed = quicker_transposed(matmul);
        let is_transposed = transposed.is_some();
        let matmul = transposed.as_ref().unwrap_or(matmul);
        let operand_dtypes = matmul.operands.each_ref().map(|operand| dtypes[operand.buffer]);
        // A quantised operand has the dtype of its bytes.
        let unpacked_dtypes = operand_dtypes.map(|dtype| if dtype.is_float() { dtype } else { DType::F32 });
        let kernel = MicroKernel::new(Arch::new(), unpacked_dtypes);
        let narrow = NarrowProduct::recognise(matmul, operand_dtypes).filter(|_| !is_transposed);
        let blocking = Blocking::new(matmul, kernel.element.width(), threads);
        let winograd = Winograd::recognise(matmul, kernel, threads);
        let block_shape = match winograd {
            Some(_) => Some([matmul.m, matmul.n.min(winograd::WIDTH)]),
            None if narrow.is_some() => None,
            None => (!is_transposed && !matmul.is_matvec()).then_some([blocking.height, blocking.width]),
        };
        let output = Output::new(matmul, block_shape, epilogue, dtypes, native.registers.clone());
        MatmulTask {
            matmul: matmul.clone(),
            is_transposed,
            operand_dtypes,
            output,
            blocking,
            winograd,
            narrow,
            kernel,
            workspaces: native.workspaces.clone(),
        }
    }

    fn uses_gemv(&self) -> bool {
        self.operand_dtypes == [self.matmul.dtype; 2]
            && (self.matmul.is_matvec() || gemv::is_few_dots(&self.matmul))
    }

    /// Where each operand starts.
    fn origins(&self, buffers: &[Address], params: &[u64]) -> [Address; 2] {
        [0, 1].map(|position| {
            let operand = &self.matmul.operands[position];
            let buffer = buffers[operand.buffer];
            let start = operand.start.start(params);
            match operand.block_type {
                Some(block_type) => Blocks::new(buffer, block_type).block_of(start as usize),
                None => buffer.byte_offset(start * self.operand_dtypes[position].width() as isize),
            }
        })
    }

    /// Calls `body` on ranges of the tasks' numbers.
    fn share(&self, threads: &Threads, body: impl Fn(Range<usize>) + Sync) {
        let count = match &self.winograd {
            Some(winograd) => winograd.task_count(&self.matmul),
            None => self.blocking.count(&self.matmul),
        };
        threads.share(count, blocks::work(&self.matmul), body);
    }

    /// # Safety
    /// The operands are the matmul's, and the sink may be given these tasks' blocks.
    unsafe fn multiply(
        &self,
        threads: &Threads,
        Operands { origins, panels }: Operands,
        numbers: Range<usize>,
        sink: &mut dyn Sink,
    ) {
        self.workspaces.lend(|workspaces| {
            let (workspace, winograd_workspace) = &mut **workspaces;
            let operands = [0, 1].map(|position| (origins[position], self.operand_dtypes[position]));
            let mut gemm = Gemm::new(&self.matmul, self.kernel, self.blocking, operands, panels, workspace);
            if let Some(winograd) = &self.winograd {
                let MatmulTask { ref matmul, kernel, .. } = *self;
                let mut context = Context {
                    matmul,
                    kernel,
                    operands,
                    workspace: winograd_workspace,
                    gemm: &mut gemm,
                    sink,
                };
                for task in numbers.take_while(|_| !threads.interrupt.is_raised()) {
                    // SAFETY: the caller's promise.
                    unsafe { winograd.run(task, &mut context) };
                }
                return;
            }
            // A thread's next range most likely starts where this one ends.
            let mut blocks = self.blocking.blocks(&self.matmul, numbers.start).peekable();
            for _ in numbers.take_while(|_| !threads.interrupt.is_raised()) {
                let block = blocks.next().expect("each number has one");
                // SAFETY: the caller's promise.
                unsafe { gemm.multiply(&block, blocks.peek(), sink) };
            }
        });
    }

    /// # Safety
    /// The operands are the matmul's, and `out` has room for all products, which nothing else uses.
    unsafe fn store_products(&self, threads: &Threads, operands: Operands, out: Address) {
        let matmul = &self.matmul;
        let origins = operands.origins;
        if let Some(narrow) = &self.narrow {
            // SAFETY: the caller's promise.
            return self.workspaces.lend(|workspaces| unsafe {
                narrow.run(matmul, origins, out, threads, &mut workspaces.0.staging)
            });
        }
        // SAFETY: the caller's promise, and each block goes to one thread.
        self.share(threads, |numbers| unsafe {
            if self.is_transposed {
                return self.multiply(threads, operands, numbers, &mut TransposingSink { matmul, out });
            }
            if !self.uses_gemv() {
                return self.multiply(threads, operands, numbers, &mut ProductSink { matmul, out });
            }
            let blocks = self.blocking.blocks(matmul, numbers.start).take(numbers.len());
            for block in blocks.take_while(|_| !threads.interrupt.is_raised()) {
                match matmul.dtype {
                    DType::F64 => gemv::run::<f64>(matmul, &block, origins, out, self.kernel.arch),
                    _ => gemv::run::<f32>(matmul, &block, origins, out, self.kernel.arch),
                }
            }
        });
    }

    /// # Safety
    /// As for [`HostTask::run`](super::launch::HostTask::run), and the operands are the matmul's.
    unsafe fn run(&self, host: Host, operands: Operands, buffers: &[Address], params: &[u64]) -> Result<()> {
        let Matmul { m, n, dtype, .. } = self.matmul;
        let threads = host.threads;
        match &self.output {
            Output::Fused(epilogue) => {
                let arguments = Arguments::new(buffers, params);
                // SAFETY: the caller's promise, and each block goes to one thread.
                self.share(threads, |numbers| unsafe {
                    epilogue.with_worker(&arguments, |worker| {
                        self.multiply(threads, operands, numbers, &mut EpilogueSink { worker, m });
                    });
                });
                arguments.outcome(host)
            }
            Output::Activated(activation) => {
                self.share(threads, |numbers| {
                    let mut sink = ActivationSink { activation, buffers, params, m, arch: self.kernel.arch };
                    // SAFETY: the caller's promise, and each block goes to one thread.
                    unsafe { self.multiply(threads, operands, numbers, &mut sink) };
                });
                threads.interrupt.check()
            }
            Output::Stored { buffer, epilogue } => {
                let scratch;
                let products = match *buffer {
                    Some(buffer) => buffers[buffer],
                    None => {
                        scratch = host.pool.take(self.matmul.products() * m * n * dtype.width())?;
                        Address(scratch.start())
                    }
                };
                // SAFETY: the caller's promise. That memory is either made for the products, or an output of
                // their dtype with an element for each of theirs.
                unsafe { self.store_products(threads, operands, products) };
                threads.interrupt.check()?;
                match epilogue {
                    // SAFETY: as above, and such an output is stored contiguously.
                    Some(epilogue) => unsafe { epilogue.launch(host, buffers, params, Some(products)) },
                    None => Ok(()),
                }
            }
        }
    }
}

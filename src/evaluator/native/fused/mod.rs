//! A vectorised interpreter for fused kernels. It takes a [`Kernel`], and runs each instruction over a tile
//! of about 1,024 points at a time, so that intermediate values never leave the cache.
//!
//! A [`Program`] is all that can be worked out beforehand: `tiling` picks the tile, and `regalloc` gives each
//! value a register that holds one. At a launch, each thread's `worker` goes through its share of the tiles.
//! The inner loops are in `strided`, `elementwise` and `reduce`.

mod elementwise;
mod reduce;
mod regalloc;
mod registers;
mod simd;
mod strided;
mod tiling;
mod worker;

use std::sync::{Arc, OnceLock};

use pulp::Arch;
use regalloc::Allocation;
pub use registers::RegisterPool;
use strided::TileStrides;
use tiling::Tiling;

use super::launch::{Address, HostTask};
use crate::array::DType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::graph::{Binary, Reduction};
use crate::plan::{Inst, Kernel, Layout, Level, Opcode, Pass, StridedAxes};

/// A result of this many elements, 24 MB of float32, would leave the cache before it is read again.
const MIN_NON_TEMPORAL_LEN: usize = 6 << 20;
const MIN_DOT_LEN: usize = 256;

/// A kernel, with all that can be worked out before its data is known.
pub struct Program {
    kernel: Kernel,
    dtypes: Vec<DType>,
    levels: Vec<Level>,
    passes: Vec<Pass>,
    /// One for each instruction, if it has a layout or gathers whole rows.
    loads: Vec<Option<Access>>,
    /// One for each of the kernel's stores.
    stores: Vec<Access>,
    rows: usize,
    row_len: usize,
    tiling: Tiling,
    allocation: Allocation,
    pool: Arc<RegisterPool>,
    /// In additions.
    work: usize,
    arch: Arch,
}

/// How the tiles of a load or a store lie in its buffer.
struct Access {
    layout: Layout,
    strides: TileStrides,
    /// Tiles this many positions apart are equal.
    period: Option<usize>,
    is_non_temporal: bool,
}

/// What one launch of a program works on.
struct Arguments<'a> {
    buffers: &'a [Address],
    params: &'a [u64],
    /// Where [`Opcode::Accumulator`] reads.
    accumulator: Option<Address>,
    /// The first guard to fail.
    fault: OnceLock<Fault>,
}

struct Fault {
    site: u32,
    value: i64,
}

impl Access {
    fn new(kernel: &Kernel, tiling: Tiling, layout: &Layout) -> Access {
        let across_rows = kernel.strided_axes(layout, false);
        let along_row = kernel.strided_axes(layout, true);
        let strides = match kernel.level_of(layout) {
            Level::Element if tiling.is_column_major => TileStrides::new(along_row, across_rows),
            Level::Element => TileStrides::new(across_rows, along_row),
            _ => TileStrides::new(StridedAxes::new([]), across_rows),
        };
        Access {
            layout: layout.clone(),
            period: strides.period(),
            strides,
            is_non_temporal: layout.footprint(&kernel.dims) >= MIN_NON_TEMPORAL_LEN,
        }
    }
}

/// Makes each gather of whole rows take where its rows start, and no address for each element. Gives the
/// layout of a row for those instructions.
fn rewrite_row_gathers(kernel: &mut Kernel, levels: &[Level]) -> Vec<Option<Layout>> {
    let mut layouts = vec![None; levels.len()];
    for (reg, layout) in layouts.iter_mut().enumerate() {
        if let Some(gather) = tiling::row_gather(kernel, levels, reg) {
            kernel.code.0[reg].args[0] = gather.start;
            *layout = Some(gather.layout);
        }
    }
    layouts
}

/// Gives each sum of products both operands of the product, which then needs no register.
fn rewrite_dot_products(kernel: &mut Kernel) {
    for reg in 0..kernel.insts().len() {
        let inst = &kernel.insts()[reg];
        if inst.opcode == Opcode::Reduce(Reduction::Sum)
            && inst.compute_type.is_float()
            && kernel.row_len() >= MIN_DOT_LEN
            && let Inst { opcode: Opcode::Binary(Binary::Mul), args, .. } = &kernel.insts()[inst.args[0]]
        {
            kernel.code.0[reg].args = args.clone();
        }
    }
}

/// Computes each value in the first pass that needs it alone. That is right if a tile holds whole rows.
fn remove_recomputation(passes: &mut [Pass], inst_count: usize) {
    let mut is_computed = vec![false; inst_count];
    for pass in passes {
        pass.elements.retain(|&reg| !is_computed[reg]);
        for &reg in &pass.elements {
            is_computed[reg] = true;
        }
    }
}

fn work(kernel: &Kernel) -> usize {
    let loads = kernel.insts().iter().filter(|inst| matches!(inst.opcode, Opcode::Load(..))).count();
    let arithmetic: usize = kernel.insts().iter().map(Inst::cost).sum();
    kernel.size().saturating_mul(loads + kernel.stores.len() + arithmetic)
}

impl Program {
    pub fn new(kernel: &Kernel, dtypes: Vec<DType>, pool: Arc<RegisterPool>) -> Program {
        let (mut kernel, tiling) = tiling::choose(kernel);
        let levels = kernel.levels();
        let mut row_gathers = vec![None; levels.len()];
        if !tiling.is_column_major {
            row_gathers = rewrite_row_gathers(&mut kernel, &levels);
            rewrite_dot_products(&mut kernel);
        }
        let mut passes = kernel.passes_given(&levels);
        if tiling.len >= kernel.segment.unwrap_or(kernel.row_len()) {
            remove_recomputation(&mut passes, levels.len());
        }

        let access = |layout: &Layout| Access::new(&kernel, tiling, layout);
        let mut loads = Vec::with_capacity(levels.len());
        for (inst, row_layout) in kernel.insts().iter().zip(&row_gathers) {
            loads.push(inst.layout().or(row_layout.as_ref()).map(access));
        }
        let stores = kernel.stores.iter().map(|store| access(&store.layout)).collect();

        let is_periodic = |reg: usize| loads[reg].as_ref().is_some_and(|load| load.period.is_some());
        let is_row_gather = |reg: usize| row_gathers[reg].is_some();
        let allocation = regalloc::allocate(&kernel, &levels, &passes, is_periodic, is_row_gather);
        Program {
            work: work(&kernel),
            rows: kernel.rows(),
            row_len: kernel.row_len(),
            arch: Arch::new(),
            kernel,
            dtypes,
            levels,
            passes,
            loads,
            stores,
            tiling,
            allocation,
            pool,
        }
    }

    /// Runs the kernel, as the epilogue of a matmul if there is an `accumulator`.
    ///
    /// # Safety
    /// As for [`HostTask::run`]. The accumulator has an element for each point, in order. It is memory of its
    /// own, or an output that the kernel stores in that same order.
    pub unsafe fn launch(
        &self,
        host: Host,
        buffers: &[Address],
        params: &[u64],
        accumulator: Option<Address>,
    ) -> Result<()> {
        let arguments = Arguments { buffers, params, accumulator, fault: OnceLock::new() };
        let interrupt = &host.threads.interrupt;
        let task_count = self.rows.div_ceil(self.tiling.rows) * self.kernel.segments();
        // SAFETY: the caller's promise, and `share` gives each task to one thread.
        host.threads
            .share(task_count, self.work, |tasks| unsafe { worker::run(self, &arguments, tasks, interrupt) });
        interrupt.check()?;
        match arguments.fault.get() {
            Some(&Fault { site, value }) => Err(host.checks.fault(site, value)),
            None => Ok(()),
        }
    }
}

impl HostTask for Program {
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(host, buffers, params, None) }
    }
}

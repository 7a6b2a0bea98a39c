//! A vectorised interpreter for fused kernels. It takes a [`Kernel`], and runs each instruction over a tile
//! of about 1,024 points at a time, so that intermediate values never leave the cache.
//!
//! A [`Program`] is all that can be worked out beforehand: `tiling` picks the tile, `passes` orders the work on
//! it, `chains` joins simple instructions, and `regalloc` gives each value a register that holds a tile. At a launch,
//! each thread's `worker` goes through its share of the tiles. The inner loops are in `strided`, `elementwise`,
//! `strips`, `reduce` and `windows`. `read_ahead` keeps memory busy meanwhile.

mod chains;
mod elementwise;
mod passes;
mod read_ahead;
mod reduce;
mod regalloc;
mod registers;
mod strided;
mod strips;
mod tiling;
mod windows;
mod worker;

use std::sync::{Arc, OnceLock};

use chains::InnerLoop;
pub use elementwise::Elementwise;
use passes::ConditionalPass;
use pulp::Arch;
use regalloc::Allocation;
pub use registers::RegisterPool;
use strided::TileStrides;
use tiling::Tiling;
pub use windows::MAX_PIECE_LEN;
pub use worker::Worker;

use super::launch::{Address, HostTask};
use crate::array::DType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::graph::Binary;
use crate::plan::{Args, Inst, Kernel, Layout, Level, Opcode, Reg, StridedAxes};

/// A result of this many elements, 24 MB of float32, would leave the cache before it is read again.
pub const MIN_NON_TEMPORAL_LEN: usize = 6 << 20;
const MIN_DOT_LEN: usize = 256;
/// A tile's rows must be this long for a loop over each to beat one loop with a broadcast operand.
const MIN_ROW_OPERAND_LEN: usize = 128;

/// A kernel, with all that can be worked out before its data is known.
pub struct Program {
    kernel: Kernel,
    dtypes: Vec<DType>,
    levels: Vec<Level>,
    passes: Vec<ConditionalPass>,
    /// For each instruction, whether it reads its last operand once for each row, with no broadcast.
    has_row_operand: Vec<bool>,
    /// For each instruction, whether it reads its last operand once, since that is the same at all points.
    has_scalar_operand: Vec<bool>,
    /// For each uniform value, whether something reads it for each point.
    needs_fill: Vec<bool>,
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
    /// A load is then prefetched, and a store goes past the cache.
    outgrows_cache: bool,
}

/// What one launch of a program works on.
pub struct Arguments<'a> {
    buffers: &'a [Address],
    params: &'a [u64],
    /// The first guard to fail.
    fault: OnceLock<Fault>,
}

struct Fault {
    site: u32,
    value: i64,
}

impl<'a> Arguments<'a> {
    pub fn new(buffers: &'a [Address], params: &'a [u64]) -> Arguments<'a> {
        Arguments { buffers, params, fault: OnceLock::new() }
    }

    /// How the launch ended.
    pub fn outcome(self, host: Host) -> Result<()> {
        host.threads.interrupt.check()?;
        match self.fault.into_inner() {
            Some(Fault { site, value }) => Err(host.checks.fault(site, value)),
            None => Ok(()),
        }
    }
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
            outgrows_cache: layout.footprint(&kernel.dims) >= MIN_NON_TEMPORAL_LEN,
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
        if let Some(factors) = kernel.factors(reg)
            && kernel.insts()[reg].compute_type.is_float()
            && kernel.row_len() >= MIN_DOT_LEN
        {
            kernel.code.0[reg].args = Args::new(&factors);
        }
    }
}

/// Marks the float arithmetic that has one repeated operand, such as one value for a whole row, which it puts last.
fn rewrite_repeated_operands(
    kernel: &mut Kernel,
    levels: &[Level],
    is_repeated: fn(Level) -> bool,
) -> Vec<bool> {
    let rewrite = |inst: &mut Inst| {
        let Opcode::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)) = inst.opcode else {
            return false;
        };
        let varies = |reg: Reg| !is_repeated(levels[reg]);
        if matches!(op, Binary::Add | Binary::Mul) && !varies(inst.args[0]) && varies(inst.args[1]) {
            inst.args.swap(0, 1);
        }
        inst.compute_type.is_float() && varies(inst.args[0]) && !varies(inst.args[1])
    };
    kernel.code.0.iter_mut().map(rewrite).collect()
}

fn uniforms_to_fill(kernel: &Kernel, levels: &[Level], has_scalar_operand: &[bool]) -> Vec<bool> {
    let mut needs_fill = vec![false; levels.len()];
    for (reg, inst) in kernel.insts().iter().enumerate() {
        if levels[reg] != Level::Uniform && !has_scalar_operand[reg] {
            inst.args.iter().for_each(|&arg| needs_fill[arg] = true);
        }
    }
    kernel.stores.iter().for_each(|store| needs_fill[store.value] = true);
    needs_fill
}

fn work(kernel: &Kernel) -> usize {
    let loads = kernel.insts().iter().filter(|inst| matches!(inst.opcode, Opcode::Load(..))).count();
    let arithmetic: usize = kernel.insts().iter().map(Inst::cost).sum();
    kernel.size().saturating_mul(loads + kernel.stores.len() + arithmetic)
}

impl Program {
    pub fn new(kernel: &Kernel, dtypes: Vec<DType>, pool: Arc<RegisterPool>) -> Program {
        let (kernel, tiling) = tiling::choose(kernel);
        Program::with_tiling(kernel, tiling, dtypes, pool)
    }

    /// An epilogue with the rows of its matmul, whose [workers](Worker::run_block) take blocks up to this shape.
    pub fn for_blocks(
        epilogue: Kernel,
        shape: [usize; 2],
        dtypes: Vec<DType>,
        pool: Arc<RegisterPool>,
    ) -> Program {
        Program::with_tiling(epilogue, tiling::of_block(shape), dtypes, pool)
    }

    fn with_tiling(
        mut kernel: Kernel,
        tiling: Tiling,
        dtypes: Vec<DType>,
        pool: Arc<RegisterPool>,
    ) -> Program {
        let levels = kernel.levels();
        let mut row_gathers = vec![None; levels.len()];
        if !tiling.is_column_major {
            row_gathers = rewrite_row_gathers(&mut kernel, &levels);
            rewrite_dot_products(&mut kernel);
        }
        let mut has_row_operand = vec![false; levels.len()];
        if !tiling.is_column_major && tiling.len >= MIN_ROW_OPERAND_LEN {
            has_row_operand =
                rewrite_repeated_operands(&mut kernel, &levels, |level| level != Level::Element);
        }
        let has_scalar_operand =
            rewrite_repeated_operands(&mut kernel, &levels, |level| level == Level::Uniform);
        let passes = passes::arrange(&kernel, &levels, &dtypes, tiling);

        let access = |layout: &Layout| Access::new(&kernel, tiling, layout);
        let mut loads = Vec::with_capacity(levels.len());
        for (inst, row_layout) in kernel.insts().iter().zip(&row_gathers) {
            loads.push(inst.layout().or(row_layout.as_ref()).map(access));
        }
        let stores = kernel.stores.iter().map(|store| access(&store.layout)).collect();

        let mut program = Program {
            work: work(&kernel),
            needs_fill: uniforms_to_fill(&kernel, &levels, &has_scalar_operand),
            rows: kernel.rows(),
            row_len: kernel.row_len(),
            arch: Arch::new(),
            kernel,
            dtypes,
            levels,
            passes,
            has_row_operand,
            has_scalar_operand,
            loads,
            stores,
            tiling,
            allocation: Allocation::default(),
            pool,
        };
        for number in 0..program.passes.len() {
            program.passes[number].inner_loop = InnerLoop::new(&program, number);
        }
        program.allocation = regalloc::allocate(&program);
        program
    }

    /// Whether an instruction is a load whose register serves several tiles.
    fn is_periodic(&self, reg: Reg) -> bool {
        self.loads[reg].as_ref().is_some_and(|load| load.period.is_some())
    }

    /// Whether an instruction reads a row's value once, and not for each element.
    fn reads_by_row(&self, reg: Reg) -> bool {
        let gathers_rows =
            matches!(self.kernel.insts()[reg].opcode, Opcode::Gather(_)) && self.loads[reg].is_some();
        gathers_rows || self.has_row_operand[reg]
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
        let arguments = Arguments::new(buffers, params);
        let interrupt = &host.threads.interrupt;
        let task_count = self.rows.div_ceil(self.tiling.rows) * self.kernel.segments();
        // SAFETY: the caller's promise, and `share` gives each task to one thread.
        host.threads.share(task_count, self.work, |tasks| unsafe {
            self.with_worker(&arguments, |worker| worker.run_tasks(tasks, accumulator, interrupt));
        });
        arguments.outcome(host)
    }
}

impl HostTask for Program {
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(host, buffers, params, None) }
    }
}

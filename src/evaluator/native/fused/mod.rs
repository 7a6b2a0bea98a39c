//! Runs a fused kernel tile by tile, so that its intermediate values never leave the cache.

mod slots;
mod tiling;
mod worker;

use std::sync::OnceLock;

use pulp::Arch;
use tiling::Tiling;

use super::Address;
use super::access::Route;
use crate::array::{Buffer, DType};
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::graph::{Binary, Reduction};
use crate::plan::{Inst, Kernel, Layout, Level, Opcode, Pass, StridedAxes};

/// A result this large would leave the cache before it is read again.
const FEWEST_BYTES_TO_STREAM: usize = 24 << 20;
const SHORTEST_DOT: usize = 256;

/// A kernel, with all that can be worked out before its data is known.
pub struct Program {
    kernel: Kernel,
    dtypes: Vec<DType>,
    levels: Vec<Level>,
    passes: Vec<Pass>,
    /// For each line with a layout, and then for each store.
    accesses: Vec<Option<Access>>,
    rows: usize,
    row_len: usize,
    tiling: Tiling,
    /// Each line's register.
    slots: Vec<usize>,
    /// For a row's value that elements use: a register in which it is repeated for each of them.
    spread_slots: Vec<Option<usize>>,
    slot_count: usize,
    work: usize,
    arch: Arch,
}

struct Access {
    layout: Layout,
    route: Route,
    /// Tiles this many positions apart are equal.
    period: Option<usize>,
    is_streamed: bool,
}

/// What one run of a program works on.
struct Arguments<'a> {
    buffers: &'a [Address],
    params: &'a [u64],
    /// Where [`Opcode::Accumulator`] reads.
    product: Option<Address>,
    fault: OnceLock<(u32, i64)>,
}

/// Gives each sum of products both factors, so that the products need no register.
fn sum_products_directly(kernel: &mut Kernel) {
    for reg in 0..kernel.insts().len() {
        let line = &kernel.insts()[reg];
        if line.opcode == Opcode::Reduce(Reduction::Sum)
            && line.compute_type.is_float()
            && kernel.row_len() >= SHORTEST_DOT
            && let Inst { opcode: Opcode::Binary(Binary::Mul), args, .. } = &kernel.insts()[line.args[0]]
        {
            kernel.code.0[reg].args = args.clone();
        }
    }
}

impl Program {
    pub fn new(kernel: &Kernel, dtypes: Vec<DType>) -> Program {
        let (mut kernel, tiling) =
            tiling::as_rows(kernel).unwrap_or_else(|| (kernel.clone(), tiling::tiling(kernel)));
        let levels = kernel.levels();
        let runs: Vec<_> = (0..levels.len())
            .map(|reg| tiling::gathered_run(&kernel, &levels, reg).filter(|_| !tiling.across))
            .collect();
        // Such a gather takes where its runs start, and no address for each element.
        for (line, run) in kernel.code.0.iter_mut().zip(&runs) {
            run.iter().for_each(|(_, start)| line.args[0] = *start);
        }
        if !tiling.across {
            sum_products_directly(&mut kernel);
        }
        let mut passes = kernel.passes_given(&levels);
        if tiling.len >= kernel.segment.unwrap_or(kernel.row_len()) {
            let mut computed = vec![false; levels.len()];
            for pass in &mut passes {
                pass.elements.retain(|&reg| !std::mem::replace(&mut computed[reg], true));
            }
        }
        let access = |layout: &Layout| {
            let route = match kernel.level_of(layout) {
                Level::Element => Route::new(
                    kernel.strided_axes(layout, tiling.across),
                    kernel.strided_axes(layout, !tiling.across),
                ),
                _ => Route::new(StridedAxes::new([]), kernel.strided_axes(layout, false)),
            };
            let is_streamed = 4 * layout.footprint(&kernel.dims) >= FEWEST_BYTES_TO_STREAM;
            Access { period: route.period(), route, is_streamed, layout: layout.clone() }
        };
        let layouts = kernel
            .insts()
            .iter()
            .zip(&runs)
            .map(|(line, run)| line.layout().or(run.as_ref().map(|run| &run.0)));
        let accesses: Vec<_> = layouts
            .chain(kernel.stores.iter().map(|store| Some(&store.layout)))
            .map(|layout| layout.map(access))
            .collect();
        let (slots, mut slot_count) = slots::assign(&kernel, &levels, &passes, |reg| {
            accesses[reg].as_ref().is_some_and(|access| access.period.is_some())
        });
        let spread_slots = (slots::needs_spreading(&kernel, &levels, &passes, |reg| runs[reg].is_some())
            .into_iter())
        .map(|needed| {
            slot_count += usize::from(needed);
            needed.then(|| slot_count - 1)
        })
        .collect();
        let moves = kernel.insts().iter().filter(|line| matches!(line.opcode, Opcode::Load(..))).count()
            + kernel.stores.len();
        Program {
            work: kernel.size().saturating_mul(moves + kernel.insts().iter().map(Inst::cost).sum::<usize>()),
            rows: kernel.rows(),
            row_len: kernel.row_len(),
            arch: Arch::new(),
            kernel,
            dtypes,
            levels,
            passes,
            accesses,
            tiling,
            slots,
            spread_slots,
            slot_count,
        }
    }

    pub(super) fn run_at(
        &self,
        host: Host,
        buffers: &[Address],
        params: &[u64],
        product: Option<Address>,
    ) -> Result<()> {
        let arguments = Arguments { buffers, params, product, fault: OnceLock::new() };
        let tasks = self.rows.div_ceil(self.tiling.rows) * self.kernel.segments();
        host.threads
            .share(tasks, self.work, |tasks| worker::run(self, &arguments, tasks, &host.threads.interrupt));
        host.threads.interrupt.check()?;
        arguments.fault.get().map_or(Ok(()), |&(site, value)| Err(host.checks.fault(site, value)))
    }
}

impl Executable for Program {
    fn run(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        self.run_at(host, &Address::of_all(buffers)?, params, None)
    }
}

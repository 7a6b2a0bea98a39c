//! Runs a fused kernel tile by tile, so that its intermediate values never leave the cache.

mod worker;

use std::sync::OnceLock;

use pulp::Arch;

use super::{Address, threads};
use crate::array::{Buffer, DType};
use crate::console;
use crate::error::Result;
use crate::evaluator::Executable;
use crate::graph::fault;
use crate::plan::{Instr, Kernel, Layout, Level, Line, Pass, Reg, Walk};

/// Elements in a tile: a few registers of this length fit in the first-level cache.
const TILE: usize = 1024;
/// A row up to this long stays in registers from sweep to sweep, rather than being computed again.
const LONGEST_KEPT_ROW: usize = 16 * TILE;

/// A kernel, with all that can be worked out before its data is known.
pub struct Program {
    kernel: Kernel,
    dtypes: Vec<DType>,
    levels: Vec<Level>,
    passes: Vec<Pass>,
    /// For each line with a layout, and for each store, how a tile walks through it.
    line_walks: Vec<Option<Walk>>,
    store_walks: Vec<Walk>,
    rows: usize,
    row_len: usize,
    across: bool,
    /// A tile is part of one row or some whole rows; if `across`, the same goes for columns.
    tile_rows: usize,
    tile_len: usize,
    /// Each line's register.
    slots: Vec<usize>,
    /// For a row's value that elements use: a register in which it is repeated for each of them.
    spread_slots: Vec<Option<usize>>,
    slot_count: usize,
    work: usize,
    arch: Arch,
}

/// What one run of a program works on.
struct Arguments<'a> {
    buffers: &'a [Address],
    params: &'a [u64],
    /// Where [`Instr::Product`] reads.
    product: Option<Address>,
    fault: OnceLock<(u32, i64)>,
}

impl Program {
    pub fn new(kernel: &Kernel, dtypes: Vec<DType>) -> Program {
        let (rows, row_len, across) = (kernel.rows(), kernel.row_len(), kernel.runs_across_rows());
        let (levels, mut passes) = (kernel.levels(), kernel.passes());
        let sweeps_again = passes.iter().filter(|pass| pass.sweeps()).count() > 1;
        let (tile_rows, tile_len) = match across {
            true => (rows.min(TILE), (TILE / rows).clamp(1, row_len)),
            false if sweeps_again && row_len <= LONGEST_KEPT_ROW => {
                ((TILE / row_len).clamp(1, rows), row_len)
            }
            false => ((TILE / row_len).clamp(1, rows), row_len.min(TILE)),
        };
        if tile_len == row_len {
            let mut computed = vec![false; levels.len()];
            for pass in &mut passes {
                pass.elements.retain(|&reg| !std::mem::replace(&mut computed[reg], true));
            }
        }
        let walk = |layout: &Layout| match kernel.level_of(layout) {
            Level::Element => {
                Walk::new(kernel.walk(layout, across).0.into_iter().chain(kernel.walk(layout, !across).0))
            }
            _ => kernel.walk(layout, false),
        };
        let (slots, mut slot_count) = assign_slots(kernel, &levels);
        let spread_slots = (needs_spreading(kernel, &levels).into_iter())
            .map(|needed| {
                slot_count += usize::from(needed);
                needed.then(|| slot_count - 1)
            })
            .collect();
        Program {
            line_walks: kernel.lines().iter().map(|line| line.layout().map(walk)).collect(),
            store_walks: kernel.stores.iter().map(|store| walk(&store.layout)).collect(),
            work: kernel.size().saturating_mul(2 + kernel.lines().iter().map(Line::cost).sum::<usize>()),
            kernel: kernel.clone(),
            arch: Arch::new(),
            dtypes,
            levels,
            passes,
            rows,
            row_len,
            across,
            tile_rows,
            tile_len,
            slots,
            spread_slots,
            slot_count,
        }
    }

    pub(super) fn run_at(&self, buffers: &[Address], params: &[u64], product: Option<Address>) -> Result<()> {
        let arguments = Arguments { buffers, params, product, fault: OnceLock::new() };
        let tasks = self.rows.div_ceil(self.tile_rows) * self.kernel.segments();
        threads::share(tasks, self.work, |tasks| worker::run(self, &arguments, tasks));
        console::check_interrupt()?;
        arguments.fault.get().map_or(Ok(()), |&(site, value)| Err(fault(site, value)))
    }
}

impl Executable for Program {
    fn run(&self, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        self.run_at(&Address::of_all(buffers)?, params, None)
    }
}

/// Gives each line a register, and their number. Without reductions, a dead value's register is used again.
fn assign_slots(kernel: &Kernel, levels: &[Level]) -> (Vec<usize>, usize) {
    let mut last_use: Vec<Reg> = vec![0; levels.len()];
    for (reg, line) in kernel.lines().iter().enumerate() {
        line.args.iter().for_each(|&arg| last_use[arg] = reg);
    }
    kernel.stores.iter().for_each(|store| last_use[store.value] = Reg::MAX);
    let is_transient = |reg: Reg| !kernel.reduces() && levels[reg] == Level::Row;
    let (mut slots, mut free, mut count) = (Vec::new(), Vec::new(), 0);
    for (reg, line) in kernel.lines().iter().enumerate() {
        let reused = if is_transient(reg) { free.pop() } else { None };
        slots.push(reused.unwrap_or(count));
        count += usize::from(reused.is_none());
        for &arg in line.args.iter().filter(|&&arg| is_transient(arg)) {
            if last_use[arg] == reg && !free.contains(&slots[arg]) {
                free.push(slots[arg]);
            }
        }
    }
    (slots, count)
}

fn needs_spreading(kernel: &Kernel, levels: &[Level]) -> Vec<bool> {
    let readers = kernel.lines().iter().zip(levels);
    let readers =
        readers.filter(|(line, level)| **level == Level::Element || matches!(line.instr, Instr::Reduce(_)));
    let stores = kernel.stores.iter().filter(|store| kernel.level_of(&store.layout) == Level::Element);
    let mut needed = vec![false; levels.len()];
    for reg in readers.flat_map(|(line, _)| line.args.iter().copied()).chain(stores.map(|store| store.value))
    {
        needed[reg] = levels[reg] == Level::Row;
    }
    needed
}

//! The shape of a kernel's tiles.

use crate::graph::Binary;
use crate::plan::{Inst, Kernel, Layout, Level, Opcode, Pass, Reg};

/// Elements in a tile: a few registers of this length fit in the first-level cache.
const TILE: usize = 1024;
/// A kernel of up to this many lines for each element is bound by memory, which prefers longer stretches.
const FEW_LINES: usize = 5;
/// A row up to this long stays in registers from sweep to sweep, rather than being computed again.
const LONGEST_KEPT_ROW: usize = 16 * TILE;
/// Rows shorter than this are laid side by side, so that vectors are full.
const SHORT_ROW: usize = 32;
/// The side of a tile that is transposed.
const SQUARE: usize = 64;

/// Some rows, and a stretch of each. The register is dense along the rows, or if `across` from row to row.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub len: usize,
    pub across: bool,
}

/// For a gather of whole runs: the layout of a run, and the value that says where it starts.
pub fn gathered_run(kernel: &Kernel, levels: &[Level], reg: Reg) -> Option<(Layout, Reg)> {
    let lines = kernel.insts();
    let Opcode::Gather(_) = lines[reg].opcode else { return None };
    let address = &lines[lines[reg].args[0]];
    let (Opcode::Binary(Binary::Add), &[index, start]) = (&address.opcode, &address.args[..]) else {
        return None;
    };
    let Opcode::Index(layout) = &lines[index].opcode else { return None };
    (levels[index] == Level::Element && levels[start] == Level::Row).then(|| (layout.clone(), start))
}

/// A kernel without reductions as rows, where tiles of two axes serve it better than flat ones.
pub fn as_rows(kernel: &Kernel) -> Option<(Kernel, Tiling)> {
    if kernel.reduces()
        || kernel.size() < 16 * TILE
        || kernel.insts().iter().any(|line| line.opcode == Opcode::Accumulator)
    {
        return None;
    }
    let after = |axis: usize| {
        let rows =
            Kernel { reduced: (0..kernel.dims.len()).map(|inner| inner > axis).collect(), ..kernel.clone() };
        // So that a few long rows are still many tasks.
        Kernel { segment: (rows.row_len() > 16 * TILE).then_some(16 * TILE), ..rows }
    };
    if let Some((axis, _)) = kernel.transposed_loads() {
        let rows = after(axis);
        let tiling =
            Tiling { rows: kernel.dims[axis].min(SQUARE), len: rows.row_len().min(SQUARE), across: false };
        return Some((rows, tiling));
    }
    let rows = after(kernel.dims.len().checked_sub(2)?);
    let levels = rows.levels();
    let gathers_runs = (0..levels.len()).any(|reg| gathered_run(&rows, &levels, reg).is_some());
    let tiling = along(&rows, TILE, TILE);
    (gathers_runs && rows.row_len() >= SHORT_ROW / 4).then_some((rows, tiling))
}

fn along(kernel: &Kernel, tile: usize, longest: usize) -> Tiling {
    // Even lengths, so that the last is no sliver.
    let len = if kernel.row_len() <= longest { kernel.row_len() } else { even(kernel.row_len(), tile) };
    Tiling { rows: (tile / len).clamp(1, kernel.rows()), len, across: false }
}

fn even(extent: usize, usual: usize) -> usize {
    extent.div_ceil((extent / usual).max(1)).next_multiple_of(64).min(extent)
}

/// The work that later sweeps would do again.
fn repeated_cost(kernel: &Kernel, passes: &[Pass]) -> usize {
    let mut is_done = vec![false; kernel.insts().len()];
    let again = passes
        .iter()
        .flat_map(|pass| &pass.elements)
        .filter(|&&reg| std::mem::replace(&mut is_done[reg], true));
    again.map(|&reg| kernel.insts()[reg].cost()).sum()
}

pub fn tiling(kernel: &Kernel) -> Tiling {
    let (rows, row_len) = (kernel.rows(), kernel.row_len());
    let layouts = || kernel.insts().iter().filter_map(Inst::layout);
    let finest = if kernel.reduces() { Level::Element } else { Level::Row };
    let busy_lines = kernel.levels().into_iter().filter(|level| *level == finest).count();
    let tile = if busy_lines <= FEW_LINES && kernel.size() >= 1 << 20 { 4 * TILE } else { TILE };
    if !kernel.reduces() {
        // In whole periods of what repeats, such as a bias, so that it is loaded once.
        let period =
            |layout: &Layout| (layout.strides.first() == Some(&0)).then(|| layout.footprint(&kernel.dims));
        let period = layouts().filter_map(period).filter(|period| *period <= TILE).max().unwrap_or(1);
        return Tiling { rows: (tile / period * period).min(rows), len: 1, across: false };
    }
    let passes = kernel.passes();
    let sweeps_again = passes.iter().filter(|pass| pass.sweeps()).count() > 1;
    if row_len < SHORT_ROW && rows >= SHORT_ROW {
        let len = if sweeps_again || !kernel.is_column_reduction() { row_len } else { 1 };
        return Tiling { rows: (TILE / len).next_multiple_of(SHORT_ROW).min(rows), len, across: true };
    }
    // Such a kernel uses no register, so that its tiles may be as large as lie dense in memory.
    let only_reduces = matches!(kernel.insts(), [Inst { opcode: Opcode::Load(..), .. }, _]);
    if only_reduces
        && kernel.is_column_reduction()
        && kernel.segment.is_some()
        && (256..=8 * TILE).contains(&rows)
    {
        return Tiling { rows, len: 4, across: true };
    }
    if kernel.is_column_reduction() {
        let width = even(rows, if kernel.segment.is_some() { tile } else { TILE / 2 });
        return Tiling { rows: width, len: (tile / width).clamp(1, row_len), across: true };
    }
    let is_common = |layout: &Layout| {
        kernel.level_of(layout) == Level::Element && kernel.axes(false).all(|axis| layout.strides[axis] == 0)
    };
    let longest = match kernel.segment {
        _ if only_reduces || repeated_cost(kernel, &passes) >= 4 => LONGEST_KEPT_ROW,
        // What all rows share is then loaded once.
        None if layouts()
            .any(|layout| is_common(layout) && kernel.strided_axes(layout, true).last_stride() != 1) =>
        {
            2 * TILE
        }
        _ => tile,
    };
    match kernel.segment {
        Some(segment) if segment <= longest => Tiling { rows: 1, len: segment, across: false },
        Some(_) if only_reduces => along(kernel, longest, longest),
        _ => along(kernel, tile, longest),
    }
}

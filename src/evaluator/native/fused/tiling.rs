//! Picks the shape of a kernel's tiles, from its extents and from how its loads lie in memory. The choice
//! fixes the order of the kernel's sums, so it does not depend on the processor or the number of threads.

use super::reduce::UNROLLED_LEN;
use crate::graph::Binary;
use crate::plan::{Inst, Kernel, Layout, Level, Opcode, Reg};

/// Elements in a tile: a few registers of this length fit in the first-level cache.
const TILE: usize = 1024;
/// A large kernel of few instructions for each element is bound by memory, which prefers longer tiles.
const MEMORY_BOUND_TILE: usize = 4 * TILE;
const MAX_MEMORY_BOUND_INSTS: usize = 5;
const MIN_MEMORY_BOUND_SIZE: usize = 1 << 20;
/// With more instructions than this for each row, a tile takes several rows, to dispatch them less often.
const MAX_ROW_INSTS_FOR_SMALL_TILES: usize = 12;
/// A window's taps take no registers and little time, so a longer tile spreads the cost of starting a task.
const WINDOW_TILE: usize = 4 * TILE;
/// A row up to this long can stay in registers from pass to pass, rather than being computed again.
const MAX_RESIDENT_ROW: usize = 16 * TILE;
/// It does so if computing it again would take this many additions for each element.
const MIN_RESIDENT_COST: usize = 4;
/// Rows shorter than this are laid side by side, so that vectors are full.
const SHORT_ROW: usize = 32;
/// The side of a tile that is transposed.
const TRANSPOSE_TILE: usize = 64;
/// An elementwise kernel that is smaller keeps its flat tiles.
const MIN_2D_SIZE: usize = 16 * TILE;
/// Its rows are cut into segments of this length, so that a few long ones are still many tasks.
const SEGMENT_2D: usize = 16 * TILE;
const MAX_PLANES: usize = 4;
const MIN_GATHERED_ROW: usize = SHORT_ROW / 4;
const MIN_SLICED_ROW: usize = TILE / 4;
/// How many columns a plain column reduction takes in one tile.
const WHOLE_WIDTH_COLUMNS: std::ops::RangeInclusive<usize> = 256..=8 * TILE;
/// With fewer matrices to reduce, threads need narrower tiles to share them.
const MIN_WHOLE_WIDTH_TASKS: usize = 16;
/// An axis is cut at multiples of this.
const SPLIT_ALIGNMENT: usize = 64;

/// A tile is `len` elements of each of `rows` rows.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub rows: usize,
    pub len: usize,
    /// A register is dense from row to row, rather than along a row.
    pub is_column_major: bool,
}

impl Tiling {
    fn row_major(rows: usize, len: usize) -> Tiling {
        Tiling { rows, len, is_column_major: false }
    }

    fn column_major(rows: usize, len: usize) -> Tiling {
        Tiling { rows, len, is_column_major: true }
    }
}

/// A gather of whole rows, such as an embedding lookup.
pub struct RowGather {
    /// The layout of one row.
    pub layout: Layout,
    /// The value that says where each row starts.
    pub start: Reg,
}

pub fn row_gather(kernel: &Kernel, levels: &[Level], reg: Reg) -> Option<RowGather> {
    let insts = kernel.insts();
    let Opcode::Gather(_) = insts[reg].opcode else { return None };
    let address = &insts[insts[reg].args[0]];
    let Opcode::Binary(Binary::Add) = address.opcode else { return None };
    let [index, start] = address.args[..] else { return None };
    let Opcode::Index(layout) = &insts[index].opcode else { return None };
    let is_by_row = levels[index] == Level::Element && levels[start] == Level::Row;
    is_by_row.then(|| RowGather { layout: layout.clone(), start })
}

/// The kernel as it is to be run, and its tiles.
pub fn choose(kernel: &Kernel) -> (Kernel, Tiling) {
    if kernel.reduces() {
        return (kernel.clone(), reduction_tiling(kernel));
    }
    let as_flat = |kernel: Kernel| {
        let tiling = flat_tiling(&kernel);
        (kernel, tiling)
    };
    as_planes(kernel).map(as_flat).or_else(|| as_2d(kernel)).unwrap_or_else(|| as_flat(kernel.clone()))
}

/// A copy that interleaves a few planes, such as an image's colours, with its last two axes swapped. Its runs are then long.
fn as_planes(kernel: &Kernel) -> Option<Kernel> {
    let last = kernel.dims.len().checked_sub(1).filter(|&last| last > 0)?;
    let [Inst { opcode: Opcode::Load(_, layout), .. }] = kernel.insts() else { return None };
    let interleaves =
        kernel.dims[last] <= MAX_PLANES && layout.strides[last - 1] == 1 && layout.strides[last] > 1;
    (interleaves && kernel.dims[last - 1] >= SHORT_ROW).then(|| {
        let mut swapped = kernel.clone();
        swapped.dims.swap(last - 1, last);
        swapped.layouts_mut().for_each(|layout| layout.strides.swap(last - 1, last));
        swapped
    })
}

/// Tiles that cut a block into equal parts of whole rows, so that a bias is loaded once.
pub fn of_block([height, width]: [usize; 2]) -> Tiling {
    let fits = |&rows: &usize| height.is_multiple_of(rows) && rows * width <= TILE + TILE / 2;
    Tiling::row_major((1..=height).rfind(fits).unwrap_or(1), width)
}

/// An elementwise kernel as rows, where tiles of two axes serve it better than flat ones.
fn as_2d(kernel: &Kernel) -> Option<(Kernel, Tiling)> {
    let is_epilogue = kernel.insts().iter().any(|inst| inst.opcode == Opcode::Accumulator);
    if kernel.size() < MIN_2D_SIZE || is_epilogue {
        return None;
    }
    if let Some((axis, _)) = kernel.transposed_loads() {
        let kernel = with_rows_after(kernel, axis);
        let rows = kernel.dims[axis].min(TRANSPOSE_TILE);
        let len = kernel.row_len().min(TRANSPOSE_TILE);
        return Some((kernel, Tiling::row_major(rows, len)));
    }
    if let Some(kernel) = as_gathered_rows(kernel) {
        let tiling = along_rows(&kernel, TILE, TILE);
        return Some((kernel, tiling));
    }
    let kernel = with_rows_after(kernel, kernel.dims.len().checked_sub(2)?);
    // A tile within one row of a slice, as in a stencil, is read where it lies.
    let is_slice = |layout: &Layout| matches!(layout.strided_axes(&kernel.dims).0[..], [.., (_, pitch), (len, 1)] if pitch != 0 && len == kernel.row_len());
    let reads_slices = kernel.row_len() >= MIN_SLICED_ROW && layouts(&kernel).any(is_slice);
    let tiling = Tiling::row_major(1, split_evenly(kernel.row_len(), TILE));
    reads_slices.then_some((kernel, tiling))
}

/// The kernel with rows that it gathers whole. They span several axes if the last is short, as an image's colours are.
fn as_gathered_rows(kernel: &Kernel) -> Option<Kernel> {
    let has_long_rows = |axis: &usize| kernel.dims[axis + 1..].iter().product::<usize>() >= MIN_GATHERED_ROW;
    let kernel = with_rows_after(kernel, (0..kernel.dims.len()).rfind(has_long_rows)?);
    let levels = kernel.levels();
    (0..levels.len()).any(|reg| row_gather(&kernel, &levels, reg).is_some()).then_some(kernel)
}

/// The same elementwise kernel, with the axes after `axis` running along a row.
fn with_rows_after(kernel: &Kernel, axis: usize) -> Kernel {
    let mut kernel = kernel.clone();
    kernel.reduced = (0..kernel.dims.len()).map(|inner| inner > axis).collect();
    kernel.segment = (kernel.row_len() > SEGMENT_2D).then_some(SEGMENT_2D);
    kernel
}

/// For an elementwise kernel, in which each point is a row.
fn flat_tiling(kernel: &Kernel) -> Tiling {
    // In whole periods of what repeats, such as a bias, so that it is loaded once.
    let repeating = layouts(kernel).filter(|layout| layout.strides.first() == Some(&0));
    let periods = repeating.map(|layout| layout.footprint(&kernel.dims));
    let period = periods.filter(|period| *period <= TILE).max().unwrap_or(1);
    let rows = tile_size(kernel, Level::Row) / period * period;
    Tiling::row_major(rows.min(kernel.rows()), 1)
}

fn reduction_tiling(kernel: &Kernel) -> Tiling {
    let rows = kernel.rows();
    let row_len = kernel.row_len();
    let tile = tile_size(kernel, Level::Element);
    if row_len < SHORT_ROW && rows >= SHORT_ROW {
        let is_multi_pass = kernel.passes().iter().filter(|pass| pass.sweeps()).count() > 1;
        let len = if is_multi_pass || !kernel.is_column_reduction() { row_len } else { 1 };
        let reads_windows = len == 1 && layouts(kernel).any(|layout| has_windows(kernel, layout));
        let width = if reads_windows { WINDOW_TILE } else { (TILE / len).next_multiple_of(SHORT_ROW) };
        // In whole runs of the last axis, such as the channels, so that what repeats with it is loaded once.
        let run_len = kernel.axes(false).last().map_or(1, |axis| kernel.dims[axis]);
        let width = if (SHORT_ROW..width).contains(&run_len) { width / run_len * run_len } else { width };
        return Tiling::column_major(width.min(rows), len);
    }
    // Such a kernel uses no register, so that its tiles may be as large as lie dense in memory.
    let only_reduces = matches!(kernel.insts(), [Inst { opcode: Opcode::Load(..), .. }, _]);
    if kernel.is_column_reduction() {
        if only_reduces && kernel.segment.is_some() && WHOLE_WIDTH_COLUMNS.contains(&rows) {
            return Tiling::column_major(rows, UNROLLED_LEN);
        }
        // Along a middle axis, a tile of whole lines is one piece of memory. Any other would be copied together.
        let max_width = if only_reduces { *WHOLE_WIDTH_COLUMNS.end() } else { 2 * TILE };
        if let Some(width) = width_of_matrices(kernel)
            && (*WHOLE_WIDTH_COLUMNS.start()..=max_width).contains(&width)
            && rows / width * kernel.segments() >= MIN_WHOLE_WIDTH_TASKS
        {
            return Tiling::column_major(width, UNROLLED_LEN);
        }
        // A tile that has several elements of each row visits the wide totals less often.
        if tile == TILE && rows > TILE / UNROLLED_LEN && row_len >= UNROLLED_LEN {
            return Tiling::column_major(split_evenly(rows, TILE / 2), UNROLLED_LEN);
        }
        let width = split_evenly(rows, if kernel.segment.is_some() { tile } else { TILE / 2 });
        return Tiling::column_major(width, (tile / width).clamp(1, row_len));
    }
    let max_whole_row = if only_reduces || recomputation_cost(kernel) >= MIN_RESIDENT_COST {
        MAX_RESIDENT_ROW
    } else if kernel.segment.is_none() && has_shared_strided_load(kernel) {
        // What all rows share is then loaded once.
        2 * TILE
    } else {
        tile
    };
    match kernel.segment {
        Some(segment) if segment <= max_whole_row => Tiling::row_major(1, segment),
        Some(_) if only_reduces => along_rows(kernel, max_whole_row, max_whole_row),
        None if inst_count(kernel, Level::Row) > MAX_ROW_INSTS_FOR_SMALL_TILES => {
            along_rows(kernel, MEMORY_BOUND_TILE, max_whole_row.max(MEMORY_BOUND_TILE))
        }
        _ => along_rows(kernel, tile, max_whole_row),
    }
}

/// Tiles of about `tile` elements, which cut a row only if it is longer than `max_whole_row`.
fn along_rows(kernel: &Kernel, tile: usize, max_whole_row: usize) -> Tiling {
    let row_len = kernel.row_len();
    let len = if row_len <= max_whole_row { row_len } else { split_evenly(row_len, tile) };
    Tiling::row_major((tile / len).clamp(1, kernel.rows()), len)
}

/// A length near `target` that cuts `extent` so that the last piece is no sliver.
fn split_evenly(extent: usize, target: usize) -> usize {
    let pieces = (extent / target).max(1);
    extent.div_ceil(pieces).next_multiple_of(SPLIT_ALIGNMENT).min(extent)
}

/// The elements in a tile, for a kernel whose inner loop runs the instructions of this level.
fn tile_size(kernel: &Kernel, inner_level: Level) -> usize {
    let inner_insts = inst_count(kernel, inner_level);
    let is_memory_bound = inner_insts <= MAX_MEMORY_BOUND_INSTS && kernel.size() >= MIN_MEMORY_BOUND_SIZE;
    if is_memory_bound { MEMORY_BOUND_TILE } else { TILE }
}

fn inst_count(kernel: &Kernel, level: Level) -> usize {
    kernel.levels().into_iter().filter(|&other| other == level).count()
}

fn layouts(kernel: &Kernel) -> impl Iterator<Item = &Layout> {
    kernel.insts().iter().filter_map(Inst::layout)
}

/// The width of the dense matrices whose columns a kernel reduces, if it loads a stack of those.
fn width_of_matrices(kernel: &Kernel) -> Option<usize> {
    layouts(kernel).find_map(|layout| {
        let [.., _, (width, 1)] = kernel.strided_axes(layout, false).0[..] else { return None };
        let [(_, pitch)] = kernel.strided_axes(layout, true).0[..] else { return None };
        (pitch == width as isize).then_some(width)
    })
}

/// Whether a row goes along two axes that cannot be merged, as the taps of a pool or a depthwise convolution do.
fn has_windows(kernel: &Kernel, layout: &Layout) -> bool {
    kernel.strided_axes(layout, true).0.len() > 1
}

/// Whether all rows load the same elements, which are not contiguous.
fn has_shared_strided_load(kernel: &Kernel) -> bool {
    layouts(kernel).any(|layout| {
        kernel.level_of(layout) == Level::Element
            && kernel.axes(false).all(|axis| layout.strides[axis] == 0)
            && kernel.strided_axes(layout, true).last_stride() != 1
    })
}

/// The work for each element that later passes would do again.
fn recomputation_cost(kernel: &Kernel) -> usize {
    let mut is_computed = vec![false; kernel.insts().len()];
    let mut cost = 0;
    for reg in kernel.passes().into_iter().flat_map(|pass| pass.elements) {
        if is_computed[reg] {
            cost += kernel.insts()[reg].cost();
        }
        is_computed[reg] = true;
    }
    cost
}

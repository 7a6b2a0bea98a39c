//! Writes the two kernels of a merge sort: one that sorts tiles in local memory, and one that merges pairs
//! of sorted runs. `opencl/sort.rs` launches them.

use super::entry::parameter_list;
use super::template::{Code, arguments, template};
use super::{DeviceFunction, buffer_dtype, c};
use crate::array::ComputeType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{AxisView, Step};

const MAX_RUN: usize = 4096;
const MIN_GROUP_SIZE: usize = 64;
/// The keys that an item sorts in its registers.
const SORTED_PER_ITEM: usize = 8;
/// Fewer, to keep a warp's loads from global memory close together.
const MERGED_PER_ITEM: usize = 4;
/// A key's position in its tile is a `ushort`.
const POSITION_BYTES: usize = 2;

arguments! {
    struct Sort {
        parameters: String,
        T: &'static str,
        Key: &'static str,
        PER_ITEM: usize,
        lines: usize,
        len: usize,
        inner: usize,
    }
}

template! {
    struct MergePath in "merge_path.cl" with Sort {
        Index: &'static str,
    }
}

template! {
    struct SortTiles in "sort_tiles.cl" with Sort {
        IS_FLOAT: bool,
        IS_SIGNED: bool,
        TILE: usize,
        RUN: usize,
        padded_len: usize,
        merge: Code,
    }
}

template! {
    struct MergePass in "sort_merge.cl" with Sort {
        merge: Code,
    }
}

impl Sort {
    fn new(step: &Step, lines: &AxisView, per_item: usize) -> Sort {
        Sort {
            parameters: parameter_list(step),
            T: c::value_type(key_type(step)),
            Key: if key_type(step).dtype().width() == 4 { "uint" } else { "ulong" },
            PER_ITEM: per_item,
            lines: lines.count(),
            len: lines.len,
            inner: lines.inner,
        }
    }
}

fn key_type(step: &Step) -> ComputeType {
    buffer_dtype(step, 0).compute_type()
}

/// The length of the runs that a sort's first launch leaves.
pub fn sorted_run(step: &Step, lines: &AxisView, limits: &Limits) -> usize {
    // The one byte more covers the padding.
    let fits_memory = limits.local_mem_size / (key_type(step).dtype().width() + POSITION_BYTES + 1);
    let fits_group = SORTED_PER_ITEM * limits.max_work_group_size;
    let max_run = 1 << fits_memory.min(fits_group).min(MAX_RUN).ilog2();
    lines.len.next_power_of_two().min(max_run).max(SORTED_PER_ITEM)
}

pub fn sort_tiles(step: &Step, lines: &AxisView, limits: &Limits) -> DeviceFunction {
    let sort = Sort::new(step, lines, SORTED_PER_ITEM);
    let key_type = key_type(step);
    let run = sorted_run(step, lines, limits);
    let min_group_size = MIN_GROUP_SIZE.min(limits.max_work_group_size);
    let group_size = (run / SORTED_PER_ITEM).max(min_group_size);
    let tile = group_size * SORTED_PER_ITEM;
    let padded_len = lines.len.next_multiple_of(run);
    let template = SortTiles {
        IS_FLOAT: key_type.is_float(),
        IS_SIGNED: key_type != ComputeType::U64,
        TILE: tile,
        RUN: run,
        padded_len,
        merge: MergePath { Index: "int" }.fill(&sort),
    };
    DeviceFunction {
        code: template.fill(&sort),
        geometry: Geometry::groups((lines.count() * padded_len).div_ceil(tile), group_size),
        local_bytes: (tile + tile / 32) * (key_type.dtype().width() + POSITION_BYTES),
    }
}

pub fn merge_pass(step: &Step, lines: &AxisView) -> DeviceFunction {
    let sort = Sort::new(step, lines, MERGED_PER_ITEM);
    let merge = MergePath { Index: "long" }.fill(&sort);
    let items = lines.count() * lines.len.div_ceil(MERGED_PER_ITEM);
    DeviceFunction { code: MergePass { merge }.fill(&sort), geometry: Geometry::Items(items), local_bytes: 0 }
}

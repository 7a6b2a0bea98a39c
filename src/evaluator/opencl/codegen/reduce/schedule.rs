//! Chooses the variants of a reduction: how wide its vectors are, and how work-items share its rows.

use super::register_cache::RegisterCache;
use super::{adjacent, matvec};
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::{Addressing, VECTOR};
use crate::evaluator::opencl::codegen::elementwise::MIN_SIZE_FOR_VECTORS;
use crate::evaluator::opencl::codegen::emit::is_costly_to_unroll;
use crate::evaluator::opencl::codegen::variant::{RowSchedule, Variant};
use crate::evaluator::opencl::geometry::MAX_GROUP_SIZE;
use crate::plan::{Inst, Kernel, Layout, Level, Step};

/// Rows up to this long take one item each, and so no barriers.
const MAX_SERIAL_ROW_LEN: usize = 16;
/// What an item may cache of its row, with room for its work in 128 registers.
const MAX_CACHED_BYTES: usize = 400;
const MAX_PERSISTENT_LANES: usize = 512;
/// With this many elements for each lane, the reduction across lanes is cheap beside the loads.
const USUAL_PER_LANE: usize = 16;
/// The most elements that a lane of an unrolled column reduction takes.
const MAX_UNROLLED_PER_LANE: usize = 64;
pub const ITEMS_TO_FILL_DEVICE: usize = 1 << 16;

/// Whether several items share each row.
pub fn is_cooperative(kernel: &Kernel) -> bool {
    kernel.row_len() > MAX_SERIAL_ROW_LEN
}

/// Whether neighbouring items take neighbouring rows, as suits a column reduction. It also suits many rows
/// that all read the same data, since a warp then shares each load.
pub fn has_lanes_along_y(kernel: &Kernel) -> bool {
    let loads = kernel.insts().iter().filter_map(Inst::layout);
    let stores = kernel.stores.iter().map(|store| &store.layout);
    let mut along_rows = loads.chain(stores).filter(|layout| kernel.level_of(layout) == Level::Element);
    let is_same_for_all_rows = |layout: &Layout| kernel.axes(false).all(|axis| layout.strides[axis] == 0);
    let has_many_rows = kernel.rows() >= ITEMS_TO_FILL_DEVICE / 16;
    kernel.is_column_reduction() || (has_many_rows && along_rows.all(is_same_for_all_rows))
}

pub fn variants(step: &Step, kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    let tilings = matvec::tilings(step, kernel, limits);
    let mut variants: Vec<Variant> = tilings.iter().copied().map(Variant::MatVec).collect();
    // The other schedules unpack one element at a time.
    if tilings.iter().any(|tiling| tiling.words.is_some()) {
        return variants;
    }
    let vectors = Vectors::of(step, kernel);
    let cached_bytes = RegisterCache::plan(kernel, &kernel.passes()).peak_bytes;
    variants.extend(adjacent::variants(step, kernel, limits));
    if cached_bytes == 0 {
        variants.extend(unrolled_columns(kernel, limits));
    } else if is_cooperative(kernel) && !has_lanes_along_y(kernel) && kernel.segment.is_none() {
        variants.extend(persistent(kernel, vectors, cached_bytes, limits));
    }
    variants.extend(looped(kernel, vectors));
    variants
}

/// What vectors would be like along a kernel's rows.
#[derive(Clone, Copy)]
struct Vectors {
    width: usize,
    are_useful: bool,
    are_peeled: bool,
}

impl Vectors {
    fn of(step: &Step, kernel: &Kernel) -> Vectors {
        let addressing = Addressing::new(step, kernel);
        let best_width = addressing.best_width();
        let width = if kernel.row_len().is_multiple_of(best_width) { best_width } else { VECTOR };
        let addressing = addressing.peeled(width);
        let are_peeled = addressing.is_peeled();
        let are_useful = !has_lanes_along_y(kernel)
            && (is_cooperative(kernel) || !are_peeled)
            && addressing.favours_vectors(width);
        Vectors { width, are_useful, are_peeled }
    }
}

fn looped(kernel: &Kernel, vectors: Vectors) -> Vec<Variant> {
    let is_too_short_to_peel = vectors.are_peeled && kernel.row_len() < MIN_SIZE_FOR_VECTORS;
    let unrolls = if is_costly_to_unroll(kernel) { [1, 2, 4] } else { [8, 4, 1] };
    let mut variants = Vec::new();
    for unroll in unrolls {
        let schedule = RowSchedule::Looped { unroll };
        if vectors.are_useful && !is_too_short_to_peel {
            variants.push(Variant::Reduce { width: vectors.width, schedule });
        }
        variants.push(Variant::Reduce { width: 1, schedule });
    }
    variants
}

/// The most elements that a lane can cache, if each takes so many bytes.
fn max_per_lane(kernel: &Kernel, cached_bytes: usize) -> usize {
    if is_costly_to_unroll(kernel) { USUAL_PER_LANE / 2 } else { MAX_CACHED_BYTES / cached_bytes }
}

/// How many it caches if there are lanes enough.
pub fn usual_per_lane(kernel: &Kernel, cached_bytes: usize) -> usize {
    max_per_lane(kernel, cached_bytes).clamp(1, USUAL_PER_LANE)
}

fn persistent(kernel: &Kernel, vectors: Vectors, cached_bytes: usize, limits: &Limits) -> Vec<Variant> {
    let row_len = kernel.row_len();
    let max_per_lane = max_per_lane(kernel, cached_bytes);
    let lanes_for_row = row_len / usual_per_lane(kernel, cached_bytes);
    let lanes_to_fill_device = (ITEMS_TO_FILL_DEVICE / kernel.rows()).min(row_len / vectors.width);
    let max_lanes = MAX_PERSISTENT_LANES.min(limits.max_work_group_size);
    let usual_lanes = lanes_for_row.max(lanes_to_fill_device).next_power_of_two().min(max_lanes);
    let has_scalars = vectors.are_peeled || !row_len.is_multiple_of(vectors.width);

    let mut variants = Vec::new();
    for lanes in [usual_lanes, usual_lanes / 2, usual_lanes * 2] {
        if !lanes.is_power_of_two()
            || lanes > max_lanes.min(row_len)
            || row_len.div_ceil(lanes) > max_per_lane
        {
            continue;
        }
        // Each scalar of a row's head and tail needs a lane of its own.
        let has_lanes_for_scalars = !has_scalars || lanes >= 2 * vectors.width;
        let width = if vectors.are_useful && has_lanes_for_scalars { vectors.width } else { 1 };
        variants.push(Variant::Reduce { width, schedule: RowSchedule::Persistent { lanes } });
    }
    variants
}

/// A reduction of few columns is bound by the latency of memory, not its bandwidth. With a fixed number of
/// iterations, an item can have all its loads in flight at once.
fn unrolled_columns(kernel: &Kernel, limits: &Limits) -> Option<Variant> {
    if !kernel.is_column_reduction() || kernel.segment.is_some() || is_costly_to_unroll(kernel) {
        return None;
    }
    // Eight floats are the least that memory delivers at once. With fewer rows, more items share each.
    let (rows_per_group, min_lanes) = if kernel.rows() >= 2048 { (16, 32) } else { (8, 64) };
    let max_lanes = MAX_GROUP_SIZE.min(limits.max_work_group_size) / rows_per_group;
    let wanted_lanes = kernel.row_len().div_ceil(MAX_UNROLLED_PER_LANE / 2).next_power_of_two();
    let lanes = wanted_lanes.max(min_lanes).min(max_lanes);
    let fits = (ITEMS_TO_FILL_DEVICE / 128..ITEMS_TO_FILL_DEVICE / 8).contains(&kernel.rows())
        && (128..=MAX_UNROLLED_PER_LANE * lanes).contains(&kernel.row_len())
        && lanes.is_power_of_two();
    fits.then_some(Variant::Reduce {
        width: 1,
        schedule: RowSchedule::UnrolledColumns { lanes, rows_per_group },
    })
}

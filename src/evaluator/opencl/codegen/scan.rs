//! Writes a scan: tiled if its lines are dense and long, and else with one item for each segment of a line.

use super::entry::parameter_list;
use super::template::{arguments, template};
use super::{DeviceFunction, GROUP_SIZE, buffer_dtype, c};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::Reduction;
use crate::plan::{AxisView, Step};

/// The most elements that an item scans alone, between barriers.
const MAX_PER_ITEM: usize = 11;
/// The tiled kernel scans its items' totals in blocks of this many.
const BLOCK: usize = 16;
/// A line up to this long is not worth a group.
const MAX_SERIAL_LEN: usize = 16;

arguments! {
    struct Scan {
        parameters: String,
        T: &'static str,
        combine: String,
        identity: &'static str,
        output: &'static str,
        lines: usize,
        len: usize,
        segments: usize,
        segment_len: usize,
    }
}

template! {
    struct Tiled in "scan_tiled.cl" with Scan {
        GROUP_SIZE: usize,
        PER_ITEM: usize,
    }
}

template! {
    struct Serial in "scan_serial.cl" with Scan {
        inner: usize,
    }
}

pub fn generate(
    step: &Step,
    op: Reduction,
    lines: &AxisView,
    segment_len: usize,
    limits: &Limits,
) -> DeviceFunction {
    let compute_type = buffer_dtype(step, 0).compute_type();
    let segments = lines.len.div_ceil(segment_len);
    let scan = Scan {
        parameters: parameter_list(step),
        T: c::value_type(compute_type),
        combine: c::combiner(op, compute_type),
        identity: c::identity(op, compute_type),
        output: if segments > 1 { "b2" } else { "b1" },
        lines: lines.count(),
        len: lines.len,
        segments,
        segment_len,
    };
    let all_segments = lines.count() * segments;
    let wanted_size = (segment_len / MAX_PER_ITEM).next_power_of_two().clamp(32, GROUP_SIZE);
    let fits_memory = limits.local_mem_size / ((MAX_PER_ITEM + 2) * compute_type.dtype().width());
    let group_size = 1 << wanted_size.min(limits.max_work_group_size).min(fits_memory).max(1).ilog2();
    if lines.inner != 1 || lines.len <= MAX_SERIAL_LEN || group_size < BLOCK {
        let code = Serial { inner: lines.inner }.fill(&scan);
        return DeviceFunction { code, geometry: Geometry::Items(all_segments), local_bytes: 0 };
    }
    // An odd number, against bank conflicts.
    let per_item = segment_len.div_ceil(group_size).min(MAX_PER_ITEM) | 1;
    DeviceFunction {
        code: Tiled { GROUP_SIZE: group_size, PER_ITEM: per_item }.fill(&scan),
        geometry: Geometry::groups(all_segments, group_size),
        // The tile, the items' totals and the blocks' totals.
        local_bytes: (per_item + 2) * group_size * compute_type.dtype().width(),
    }
}

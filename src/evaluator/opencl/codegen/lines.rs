//! Scans, sorts and scatters.

use super::text::{fill, lane_type, reduction, template};
use super::{GROUP, Work};
use crate::array::Lane;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::Reduction;
use crate::plan::Lines;

/// Items enough to fill a GPU. More would only read the indices more often.
const SCATTER_ITEMS: usize = 1 << 15;
/// The most elements that an item scans alone, between barriers.
const SCAN_RUN: usize = 11;

pub fn scan(op: Reduction, lines: &Lines, segment: usize, lane: Lane, limits: &Limits) -> Work {
    let ((combine, identity), segments) = (reduction(op, lane), lines.len.div_ceil(segment));
    let items = (segment / SCAN_RUN)
        .next_power_of_two()
        .clamp(32, GROUP)
        .min(1 << limits.max_work_group_size.ilog2());
    let is_tiled = lines.inner == 1 && lines.len > 16 && items >= 16;
    let run = segment.div_ceil(items).min(SCAN_RUN) | 1;
    let text = fill(
        if is_tiled { template!("scan.cl") } else { template!("scan_across.cl") },
        &[
            ("T", &lane_type(lane)),
            ("ITEMS", &items),
            ("RUN", &run),
            ("result", &if segments > 1 { "b2" } else { "b1" }),
            ("lines", &lines.count()),
            ("len", &lines.len),
            ("inner", &lines.inner),
            ("segments", &segments),
            ("segment_len", &segment),
            ("combine", &combine),
            ("identity", &identity),
        ],
    );
    let count = lines.count() * segments;
    match is_tiled {
        true => Work {
            text,
            geometry: Geometry::groups(count, items),
            local_bytes: (run + 2) * items * lane.dtype().width(),
        },
        false => Work { text, geometry: Geometry::Items(count), local_bytes: 0 },
    }
}

pub fn sort(lines: &Lines, lane: Lane) -> Work {
    let size = lines.count() * lines.len;
    let text = fill(
        template!("sort.cl"),
        &[("T", &lane_type(lane)), ("size", &size), ("len", &lines.len), ("inner", &lines.inner)],
    );
    Work { text, geometry: Geometry::Items(size), local_bytes: 0 }
}

pub fn scatter(target: &Lines, count: usize, per_element: bool, lane: Lane) -> Work {
    let owners = 1usize << (SCATTER_ITEMS / target.count()).min(target.len).min(count).clamp(1, 256).ilog2();
    let items = target.count() * owners;
    let text = fill(
        template!("scatter.cl"),
        &[
            ("T", &lane_type(lane)),
            ("items", &items),
            ("owners", &owners),
            ("len", &target.len),
            ("inner", &target.inner),
            ("count", &count),
            ("per_element", &per_element),
        ],
    );
    Work { text, geometry: Geometry::Items(items), local_bytes: 0 }
}

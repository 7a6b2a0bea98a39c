//! Scans, sorts and scatters.

use super::text::{fill, lane_type, reduction, template};
use super::{GROUP, Variant, Work};
use crate::array::ComputeType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::Reduction;
use crate::plan::{AxisView, Scatter};

/// Items enough to fill a GPU. More would only read the indices more often.
const SCATTER_ITEMS: usize = 1 << 15;
/// The most elements that an item scans alone, between barriers.
const SCAN_RUN: usize = 11;
const LONGEST_SORTED_RUN: usize = 4096;
const SORTED_EACH: usize = 8;

pub fn scan(
    op: Reduction,
    lines: &AxisView,
    segment: usize,
    compute_type: ComputeType,
    limits: &Limits,
) -> Work {
    let ((combine, identity), segments) = (reduction(op, compute_type), lines.len.div_ceil(segment));
    let items = (segment / SCAN_RUN)
        .next_power_of_two()
        .clamp(32, GROUP)
        .min(1 << limits.max_work_group_size.ilog2());
    let is_tiled = lines.inner == 1 && lines.len > 16 && items >= 16;
    let run = segment.div_ceil(items).min(SCAN_RUN) | 1;
    let text = fill(
        if is_tiled { template!("scan.cl") } else { template!("scan_across.cl") },
        &[
            ("T", &lane_type(compute_type)),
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
            local_bytes: (run + 2) * items * compute_type.dtype().width(),
        },
        false => Work { text, geometry: Geometry::Items(count), local_bytes: 0 },
    }
}

pub fn sort_variant(is_round: bool) -> Variant {
    Variant::new([("round", is_round.into())])
}

/// The length of the runs that a sort's first launch leaves.
pub fn sorted_run(lines: &AxisView, compute_type: ComputeType, limits: &Limits) -> usize {
    let fitting = (limits.local_mem_size / (compute_type.dtype().width() + 3))
        .min(SORTED_EACH * limits.max_work_group_size);
    lines.len.next_power_of_two().min(1 << fitting.min(LONGEST_SORTED_RUN).ilog2()).max(SORTED_EACH)
}

pub fn sort(lines: &AxisView, compute_type: ComputeType, variant: &Variant, limits: &Limits) -> Work {
    let (run, is_round) = (sorted_run(lines, compute_type, limits), variant.get("round") == 1);
    let items = (run / SORTED_EACH).max(64.min(1 << limits.max_work_group_size.ilog2()));
    let (tile, span, width) =
        (items * SORTED_EACH, lines.len.next_multiple_of(run), compute_type.dtype().width());
    // Short stretches keep a warp's loads from memory close together.
    let each = if is_round { SORTED_EACH / 2 } else { SORTED_EACH };
    let text = fill(
        template!("sort.cl"),
        &[
            ("T", &lane_type(compute_type)),
            ("U", &if width == 4 { "uint" } else { "ulong" }),
            ("is_float", &compute_type.is_float()),
            ("is_signed", &(compute_type != ComputeType::U64)),
            ("is_round", &u8::from(is_round)),
            ("lines", &lines.count()),
            ("len", &lines.len),
            ("span", &span),
            ("inner", &lines.inner),
            ("EACH", &each),
            ("RUN", &run),
            ("TILE", &tile),
        ],
    );
    if is_round {
        return Work {
            text,
            geometry: Geometry::Items(lines.count() * lines.len.div_ceil(each)),
            local_bytes: 0,
        };
    }
    let geometry = Geometry::groups((lines.count() * span).div_ceil(tile), items);
    Work { text, geometry, local_bytes: (tile + tile / 32) * (width + 2) }
}

pub fn scatter(scatter: &Scatter, compute_type: ComputeType) -> Work {
    let Scatter { target, count, per_element, chunk_len, is_sorted } = *scatter;
    let lines = count.div_ceil(chunk_len) * target.count();
    let owners = 1usize << (SCATTER_ITEMS / lines).min(target.len).min(chunk_len).clamp(1, 256).ilog2();
    let items = lines * if is_sorted { count } else { owners };
    let text = fill(
        if is_sorted { template!("scatter_sorted.cl") } else { template!("scatter.cl") },
        &[
            ("T", &lane_type(compute_type)),
            ("items", &items),
            ("owners", &owners),
            ("outer", &target.outer),
            ("len", &target.len),
            ("inner", &target.inner),
            ("count", &count),
            ("part_len", &chunk_len),
            ("per_element", &per_element),
        ],
    );
    Work { text, geometry: Geometry::Items(items), local_bytes: 0 }
}

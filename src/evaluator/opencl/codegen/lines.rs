//! Scans, sorts and scatters.

use super::body::reduction;
use super::{Generated, fill, lane_type, template};
use crate::array::Lane;
use crate::evaluator::opencl::geometry::{Geometry, MOST_ITEMS};
use crate::graph::Reduction;
use crate::plan::Lines;

/// Items enough to fill a GPU. More would only read the indices more often.
const SCATTER_ITEMS: usize = 1 << 15;

pub fn scan(op: Reduction, lines: &Lines, lane: Lane) -> Generated {
    let ((combine, identity), across) = (reduction(op, lane), lines.inner > 1);
    let text = fill(
        template!("scan.cl"),
        &[
            ("T", &lane_type(lane)),
            ("MOST_ITEMS", &MOST_ITEMS),
            ("along", &usize::from(across)),
            ("lines", &lines.count()),
            ("len", &lines.len),
            ("inner", &lines.inner),
            ("combine", &combine),
            ("identity", &identity),
        ],
    );
    (text, Geometry::Rows { rows: lines.count(), len: lines.len, segments: 1, across })
}

pub fn sort(lines: &Lines, lane: Lane) -> Generated {
    let size = lines.count() * lines.len;
    let text = fill(
        template!("sort.cl"),
        &[("T", &lane_type(lane)), ("size", &size), ("len", &lines.len), ("inner", &lines.inner)],
    );
    (text, Geometry::Items(size))
}

pub fn scatter(target: &Lines, count: usize, per_element: bool, lane: Lane) -> Generated {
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
    (text, Geometry::Items(items))
}

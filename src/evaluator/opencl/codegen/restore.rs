//! Writes the kernel that takes back a run's assignments if one of its checks failed.

use super::template::template;
use super::{Dialect, Source};
use crate::evaluator::opencl::geometry::Geometry;

/// Nearly every launch does nothing, so it is small rather than fast.
const ITEMS: usize = 1024;

template! {
    struct Restore in "restore.cl" {
        parameters: String,
        copies: String,
    }
}

/// The kernel for so many variables. Its launcher sets the arguments itself.
pub fn restore_kernel(variables: usize) -> Source {
    let declare = |n| format!("__global const uchar *old{n}, __global uchar *new{n}, ulong len{n}");
    let name = format!("restore_{variables}");
    let template = Restore {
        parameters: (0..variables).map(declare).collect::<Vec<_>>().join(", "),
        copies: (0..variables).map(|n| format!("{name}_copy(old{n}, new{n}, len{n});\n")).collect(),
    };
    Source {
        text: template.fill().with_name(&name),
        name,
        dialect: Dialect::Portable,
        arguments: Vec::new(),
        geometry: Geometry::Items(ITEMS),
        uses_float64: false,
        unpacks: false,
    }
}

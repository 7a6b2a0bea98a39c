//! Writes a scatter-add, which uses no atomics: each element of the target has one item that adds to it.

use super::entry::parameter_list;
use super::template::{arguments, template};
use super::{DeviceFunction, buffer_dtype, c};
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Scatter, Step};

/// Items enough to fill a GPU. More would only read the indices more often.
const WANTED_ITEMS: usize = 1 << 15;
const MAX_OWNERS: usize = 256;

arguments! {
    struct Shared {
        parameters: String,
        T: &'static str,
        len: usize,
        inner: usize,
        count: usize,
        is_held_back: &'static str,
    }
}

template! {
    struct Unsorted in "scatter.cl" with Shared {
        PER_ELEMENT: bool,
        items: usize,
        owners: usize,
        outer: usize,
        chunk_len: usize,
    }
}

template! {
    struct Sorted in "scatter_sorted.cl" with Shared {
        items: usize,
    }
}

pub fn generate(step: &Step, scatter: &Scatter) -> DeviceFunction {
    let Scatter { target, count, per_element, chunk_len, is_sorted } = *scatter;
    let shared = Shared {
        parameters: parameter_list(step),
        T: c::value_type(buffer_dtype(step, 1).compute_type()),
        len: target.len,
        inner: target.inner,
        count,
        is_held_back: if step.updates_in_place { "fault[0] != 0" } else { "false" },
    };
    let lines = count.div_ceil(chunk_len) * target.count();
    if is_sorted {
        let items = lines * count;
        let code = Sorted { items }.fill(&shared);
        return DeviceFunction { code, geometry: Geometry::Items(items), local_bytes: 0 };
    }
    let useful_owners = (WANTED_ITEMS / lines).min(target.len).min(chunk_len);
    let owners = 1 << useful_owners.clamp(1, MAX_OWNERS).ilog2();
    let items = lines * owners;
    let template = Unsorted { PER_ELEMENT: per_element, items, owners, outer: target.outer, chunk_len };
    DeviceFunction { code: template.fill(&shared), geometry: Geometry::Items(items), local_bytes: 0 }
}

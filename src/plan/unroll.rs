//! Unrolls a small axis that a reduction keeps, so that the rows along it share their common loads and
//! work. Compilers call this unroll-and-jam. It runs after fusion.

use super::code::Code;
use super::draft::Draft;
use super::{Inst, Kernel, Layout, Level, Store, Task};

pub const MAX_UNROLLED_EXTENT: usize = 4;
/// A smaller kernel needs all its rows to fill a device, and is soon over anyway.
const MIN_POINTS: usize = 1 << 18;

pub fn unroll_small_axes(drafts: &mut [Draft]) {
    for draft in drafts {
        let Task::Fused(kernel) = &mut draft.task else { continue };
        if !kernel.reduces() || kernel.size() < MIN_POINTS {
            continue;
        }
        let first_unrolled = kernel.axes(false).find_map(|axis| unrolled(kernel, axis));
        if let Some(unrolled) = first_unrolled {
            *kernel = unrolled;
        }
    }
}

fn unrolled(kernel: &Kernel, axis: usize) -> Option<Kernel> {
    let is_shared = |layout: &Layout| layout.strides[axis] == 0 && kernel.level_of(layout) == Level::Element;
    let packed = (0..kernel.insts().len()).filter_map(|reg| Some(kernel.code.packed_view(reg)?.2));
    let shares_loads = kernel.insts().iter().filter_map(Inst::load_layout).chain(packed).any(is_shared);
    if kernel.dims[axis] > MAX_UNROLLED_EXTENT || !shares_loads {
        return None;
    }
    Some(with_axis_unrolled(kernel, axis)).filter(|unrolled| unrolled.insts().len() <= Kernel::MAX_INSTS)
}

/// The kernel without an axis that it keeps. Each point does the work of all those along that.
pub(super) fn with_axis_unrolled(kernel: &Kernel, axis: usize) -> Kernel {
    let mut unrolled = Kernel { code: Code::default(), stores: Vec::new(), ..kernel.clone() };
    unrolled.dims.remove(axis);
    unrolled.reduced.remove(axis);
    for coordinate in 0..kernel.dims[axis] {
        let mut iteration = kernel.clone();
        for layout in iteration.layouts_mut() {
            let stride = layout.strides.remove(axis);
            layout.offset += coordinate as isize * stride;
        }
        let values = iteration.code.append_to(&mut unrolled.code, &iteration.stored_values());
        for (store, value) in iteration.stores.into_iter().zip(values) {
            unrolled.stores.push(Store { value, ..store });
        }
    }
    unrolled
}

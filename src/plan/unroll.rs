//! Writes out a reduction's rows along a small axis side by side, so that they share their common work.

use super::code::Code;
use super::draft::Draft;
use super::{Kernel, Layout, Level, Store, Task};

pub const LONGEST_UNROLLED: usize = 4;
const MOST_LINES: usize = 192;
/// A smaller kernel needs all its rows to fill a device, and is soon over anyway.
const FEWEST_POINTS: usize = 1 << 18;

pub fn unroll_small_axes(drafts: &mut [Draft]) {
    for draft in drafts {
        let Task::Fused(kernel) = &mut draft.task else { continue };
        if kernel.reduces() && kernel.size() >= FEWEST_POINTS {
            let found = kernel.axes(false).find_map(|axis| unrolled(kernel, axis));
            found.into_iter().for_each(|unrolled| *kernel = unrolled);
        }
    }
}

fn unrolled(kernel: &Kernel, axis: usize) -> Option<Kernel> {
    let is_shared = |layout: &Layout| layout.strides[axis] == 0 && kernel.level_of(layout) == Level::Element;
    let shares_loads =
        kernel.insts().iter().any(|line| line.buffer().and(line.layout()).is_some_and(is_shared));
    if kernel.dims[axis] > LONGEST_UNROLLED || !shares_loads {
        return None;
    }
    let mut all = Kernel { code: Code::default(), stores: Vec::new(), ..kernel.clone() };
    all.dims.remove(axis);
    all.reduced.remove(axis);
    for position in 0..kernel.dims[axis] {
        let one = kernel.clone().with_layouts(|layout| {
            let mut layout = layout.clone();
            layout.offset += position as isize * layout.strides.remove(axis);
            Some(layout)
        })?;
        let values = one.code.append_to(&mut all.code, &one.stored_values());
        all.stores.extend(one.stores.into_iter().zip(values).map(|(store, value)| Store { value, ..store }));
    }
    (all.insts().len() <= MOST_LINES).then_some(all)
}

//! Merges a kernel with the kernels that produce its inputs, so that those values stay in registers.
//!
//! One rule covers elementwise chains, softmax and matmul epilogues: two kernels merge if they can share
//! an index space in which the consumer reads each value at the very point where the producer made it.

use super::draft::{Draft, Role};
use super::split::may_sweep_again;
use super::{Kernel, Layout, Opcode, Store, Task};

const MOST_LINES: usize = 192;
/// OpenCL promises room for only 128 arguments of 8 bytes.
const MOST_ARGUMENTS: usize = 64;

pub fn fuse(drafts: Vec<Draft>, buffer_count: usize) -> Vec<Draft> {
    // In an order that can run. A draft that merges into a later one leaves a gap.
    let mut placed: Vec<Option<Draft>> = Vec::with_capacity(drafts.len());
    let mut is_read: Vec<bool> = Vec::with_capacity(drafts.len());
    let mut writer: Vec<Option<usize>> = vec![None; buffer_count];
    for mut draft in drafts {
        let mut position = placed.len();
        'absorb: while position == placed.len() {
            let mut producers: Vec<usize> =
                draft.reads().into_iter().filter_map(|buffer| writer[buffer]).collect();
            producers.sort_unstable_by(|a, b| b.cmp(a));
            producers.dedup();
            for (rank, &producer) in producers.iter().enumerate() {
                // An unread producer can move down to the consumer, and the consumer can move up to its last
                // producer. Any other merge might put a step before one that it needs.
                let Some(earlier) = placed[producer].as_ref().filter(|_| !is_read[producer] || rank == 0)
                else {
                    continue;
                };
                if let Some(merged) = merge(earlier, &draft) {
                    (draft, placed[producer]) = (merged, None);
                    if is_read[producer] {
                        position = producer;
                    }
                    continue 'absorb;
                }
            }
            placed.push(None);
            is_read.push(false);
        }
        draft
            .reads()
            .into_iter()
            .filter_map(|buffer| writer[buffer])
            .for_each(|producer| is_read[producer] = true);
        draft.writes().into_iter().for_each(|buffer| writer[buffer] = Some(position));
        placed[position] = Some(draft);
    }
    placed.into_iter().flatten().collect()
}

fn merge(producer: &Draft, consumer: &Draft) -> Option<Draft> {
    if producer.device != consumer.device || producer.role != Role::Whole || consumer.role != Role::Whole {
        return None;
    }
    let (task, node) = match (&producer.task, &consumer.task) {
        (Task::Fused(first), Task::Fused(second)) => {
            (Task::Fused(merge_kernels(first, second)?), consumer.node)
        }
        (Task::Matmul(matmul, first), Task::Fused(second)) if !second.reduces() => {
            (Task::Matmul(matmul.clone(), merge_kernels(first, second)?), producer.node)
        }
        _ => return None,
    };
    Some(Draft { device: consumer.device, task, role: Role::Whole, buffers: Vec::new(), node })
}

fn merge_kernels(first: &Kernel, second: &Kernel) -> Option<Kernel> {
    let (mut merged, second) = match in_space_of(second, first) {
        Some(second) => (first.clone(), second),
        None => (in_space_of(first, second)?, second.clone()),
    };
    let Kernel { code, stores, .. } = &mut merged;
    let values = second.code.copy_into(code, &second.stored_values(), |code, line| {
        match stores.iter().find(|store| Some(store.buffer) == line.buffer()) {
            Some(store) => (line.layout() == Some(&store.layout)).then_some(store.value),
            None => Some(code.push(line)),
        }
    })?;
    stores.extend(second.stores.into_iter().zip(values).map(|(store, value)| Store { value, ..store }));

    let is_bounded = code.0.len() <= MOST_LINES && code.argument_count() + stores.len() <= MOST_ARGUMENTS;
    let sweeps = merged.passes().iter().filter(|pass| pass.sweeps()).count();
    (is_bounded && (sweeps <= 1 || may_sweep_again(&merged))).then_some(merged)
}

/// The kernel restated over another's axes: over all of them, or over its rows.
fn in_space_of(kernel: &Kernel, space: &Kernel) -> Option<Kernel> {
    if kernel.insts().iter().any(|line| matches!(line.opcode, Opcode::Reduce(_))) {
        return (kernel.dims == space.dims && kernel.reduced == space.reduced).then(|| kernel.clone());
    }
    let mut dims = space.dims.clone();
    if kernel.size() != space.size() {
        space.axes(true).for_each(|axis| dims[axis] = 1);
    }
    if kernel.size() != dims.iter().product::<usize>() {
        return None;
    }
    let moved = Kernel { dims: space.dims.clone(), reduced: space.reduced.clone(), ..kernel.clone() };
    moved.with_layouts(|layout: &Layout| layout.reshaped(&kernel.dims, &dims))
}

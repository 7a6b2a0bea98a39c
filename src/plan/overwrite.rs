//! Lets a kernel write a huge result over an input that dies in it, as the gradient of a loss over a large
//! vocabulary replaces the logits. It runs after scheduling.

use super::{BufferId, Inst, Kernel, Opcode, Plan, Step, Targets, Task};

/// Such a kernel cannot move its loads ahead of its stores, which is worth it only if much memory is saved.
const MIN_BYTES: usize = 128 << 20;

pub fn mark_overwrites(plan: &mut Plan, input_count: usize, targets: Targets) {
    // Later, a dead buffer may be a variable's own memory, which a failed check must leave alone.
    let end = plan.first_in_place_update.unwrap_or(plan.steps.len());
    for step in &mut plan.steps[..end] {
        let is_huge = step.outputs().iter().any(|(_, spec)| spec.byte_len() >= MIN_BYTES);
        if is_huge && !step.can_donate && targets(step.device).overwrites_inputs {
            step.overwrites = find_pair(step, input_count);
        }
    }
}

/// The positions of an output and of the input whose memory it can take.
fn find_pair(step: &Step, input_count: usize) -> Option<(BufferId, BufferId)> {
    let Task::Fused(kernel) = &*step.task else { return None };
    stores_after_all_loads(kernel).into_iter().find_map(|store| {
        let store = &kernel.stores[store];
        let spec = step.buffers[store.buffer].1;
        let is_whole = spec.len == kernel.size() && store.layout.footprint(&kernel.dims) == spec.len;
        let can_give_way = |&input: &BufferId| {
            let (id, own_spec) = step.buffers[input];
            // Each element is then loaded only by the work-item that goes on to replace it.
            let is_in_step = |inst: &Inst| inst.opcode == Opcode::Load(input, store.layout.clone());
            let mut loads = kernel.insts().iter().filter(|inst| inst.buffer() == Some(input));
            id >= input_count && step.frees.contains(&id) && own_spec == spec && loads.all(is_in_step)
        };
        let input = (0..step.reads).find(can_give_way)?;
        (is_whole && spec.byte_len() >= MIN_BYTES).then_some((store.buffer, input))
    })
}

/// The positions of the stores that no later pass follows.
fn stores_after_all_loads(kernel: &Kernel) -> Vec<usize> {
    if !kernel.reduces() {
        return (0..kernel.stores.len()).collect();
    }
    kernel.passes().into_iter().rfind(|pass| pass.sweeps()).map_or(Vec::new(), |pass| pass.stores)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Binary;
    use crate::plan::draft::Draft;
    use crate::plan::fuse::fuse;
    use crate::plan::schedule::schedule;
    use crate::plan::testing::{float_buffers, gpu, load, map, plus_one, sum};

    const SQUARE: [usize; 2] = [1 << 13; 2];

    /// Whether the drafts, as one kernel that reads the buffer 0, write over that.
    fn overwrites(drafts: Vec<Draft>, results: &[BufferId], input_count: usize) -> bool {
        let specs = float_buffers(&[1 << 26, 1 << 26, 1 << 13, 1 << 13]);
        let [step] = &schedule(vec![fuse(drafts, 4, &gpu)], &specs, results)[..] else { unreachable!() };
        assert!(step.task.kernel().is_some());
        find_pair(step, input_count).is_some()
    }

    #[test]
    fn only_a_dead_intermediate_gives_way() {
        assert!(overwrites(vec![plus_one(&SQUARE, 0, 1)], &[1], 0));
        assert!(!overwrites(vec![plus_one(&SQUARE, 0, 1)], &[0, 1], 0));
        assert!(!overwrites(vec![plus_one(&SQUARE, 0, 1)], &[1], 1));
    }

    #[test]
    fn no_other_point_or_later_pass_may_read_an_element() {
        let x = load(&SQUARE, 0);
        assert!(!overwrites(vec![map(&x.clone().binary(Binary::Add, &x.clone().transposed()), 1)], &[1], 0));

        let total = load(&[SQUARE[0], 1], 2).broadcast(&SQUARE);
        let share = x.clone().binary(Binary::Div, &total);
        assert!(overwrites(vec![sum(&x, 1, 2), map(&share, 1)], &[1], 0));
        let stored_first = vec![plus_one(&SQUARE, 0, 1), sum(&load(&SQUARE, 1), 1, 2), sum(&share, 1, 3)];
        assert!(!overwrites(stored_first, &[1, 3], 0));
    }
}

//! Producer/consumer fusion: merges a draft with those that produce its inputs, so that the values between
//! them stay in registers.
//!
//! One rule covers elementwise chains, softmax and matmul epilogues: two kernels merge if they can share
//! an index space in which the consumer reads each value at the very point where the producer made it.
//!
//! Large reductions of one tensor along the same axes are *siblings*. They merge too, and so read it once.

use smallvec::SmallVec;

use super::code::{Code, PerReg};
use super::draft::{Draft, WriteMode};
use super::split::suits_several_passes;
use super::{BufferId, Inst, Kernel, Layout, Reg, Store, Target, Targets, Task};
use crate::array::Dims;

/// The drafts so far, in an order that can run.
struct Sequence {
    /// A draft that merges into a later one leaves a gap.
    slots: Vec<Option<Draft>>,
    /// For each slot, whether a later draft reads what it writes.
    has_readers: Vec<bool>,
    /// For each buffer, the slot of its last writer.
    writers: Vec<Option<usize>>,
    /// For each buffer, the slot of the last large reduction of it.
    reducers: Vec<Option<usize>>,
}

pub fn fuse(drafts: Vec<Draft>, buffer_count: usize, targets: Targets) -> Vec<Draft> {
    let mut sequence = Sequence {
        slots: Vec::with_capacity(drafts.len()),
        has_readers: Vec::with_capacity(drafts.len()),
        writers: vec![None; buffer_count],
        reducers: vec![None; buffer_count],
    };
    for draft in drafts {
        let target = targets(draft.device);
        sequence.add(draft, &target);
    }
    sequence.slots.into_iter().flatten().collect()
}

impl Sequence {
    /// Adds a draft, which absorbs as many of its producers and siblings as it can.
    fn add(&mut self, mut draft: Draft, target: &Target) {
        while let Some((slot, merged)) = self.merge_with_earlier(&draft, target) {
            if self.has_readers[slot] {
                // Those readers follow the earlier draft, so the merged one must take its slot.
                return self.place(merged, slot);
            }
            draft = merged;
        }
        self.slots.push(None);
        self.has_readers.push(false);
        self.place(draft, self.slots.len() - 1);
    }

    /// The slot of the latest producer that merges with a consumer, or else of a sibling, and what they merge into.
    /// The slot is left empty.
    fn merge_with_earlier(&mut self, consumer: &Draft, target: &Target) -> Option<(usize, Draft)> {
        let mut producers: SmallVec<[usize; 16]> = SmallVec::new();
        consumer.reads().filter_map(|buffer| self.writers[buffer]).for_each(|slot| producers.push(slot));
        producers.sort_unstable();
        producers.dedup();
        let last = producers.last().copied().unwrap_or(0);
        let mut siblings: SmallVec<[usize; 4]> =
            reduced_buffers(consumer).filter_map(|buffer| self.reducers[buffer]).collect();
        siblings.retain(|slot| !producers.contains(slot));
        // An unread draft can move down to the consumer, and the consumer can move up as far as its last
        // producer. Any other merge might put a step before one that it needs.
        let earlier = producers.iter().copied().rev().chain(siblings);
        let mut candidates = earlier.filter(|&slot| !self.has_readers[slot] || slot >= last);
        candidates.find_map(|slot| {
            Some((slot, self.slots[slot].take_if(|producer| merge(producer, consumer, target))?))
        })
    }

    fn place(&mut self, draft: Draft, slot: usize) {
        let producers = draft.reads().filter_map(|buffer| self.writers[buffer]);
        producers.for_each(|producer| self.has_readers[producer] = true);
        for buffer in draft.writes() {
            self.writers[buffer] = Some(slot);
        }
        for buffer in reduced_buffers(&draft) {
            self.reducers[buffer] = Some(slot);
        }
        self.slots[slot] = Some(draft);
    }
}

/// The buffers from which a large reduction loads another element at each point.
fn reduced_buffers(draft: &Draft) -> impl Iterator<Item = BufferId> {
    let is_large_reduction =
        |kernel: &&Kernel| kernel.size() >= Kernel::MIN_MEMORY_BOUND_SIZE && kernel.reduces();
    draft.task.kernel().filter(is_large_reduction).into_iter().flat_map(|kernel| {
        let is_whole = |layout: &Layout| layout.footprint(&kernel.dims) == kernel.size();
        let loads = kernel.insts().iter().filter(move |inst| inst.load_layout().is_some_and(is_whole));
        loads.filter_map(Inst::buffer)
    })
}

/// Adds the consumer's work to the producer, and says whether it could. If not, the producer is unchanged.
fn merge(producer: &mut Draft, consumer: &Draft, target: &Target) -> bool {
    let are_exclusive = [producer.write_mode, consumer.write_mode] == [WriteMode::Exclusive; 2];
    if producer.device != consumer.device || !are_exclusive {
        return false;
    }
    match (&mut producer.task, &consumer.task) {
        (Task::Fused(first), Task::Fused(second)) => {
            let is_merged = merge_kernels(first, second, target);
            if is_merged {
                producer.node = consumer.node;
            }
            is_merged
        }
        (Task::Matmul(_, epilogue), Task::Fused(second)) => {
            !second.reduces() && merge_kernels(epilogue, second, target)
        }
        _ => false,
    }
}

/// The result keeps the producer's stores. Dead code elimination removes those that nothing else reads.
pub(super) fn merge_kernels(producer: &mut Kernel, consumer: &Kernel, target: &Target) -> bool {
    if let Some(layouts) = layouts_in_space_of(consumer, producer) {
        return try_append(producer, consumer, layouts, target);
    }
    let Some(layouts) = layouts_in_space_of(producer, consumer) else { return false };
    let mut moved = Kernel {
        dims: Dims::from_slice(&consumer.dims),
        reduced: SmallVec::from_slice(&consumer.reduced),
        code: Code(Vec::with_capacity(producer.insts().len() + consumer.insts().len())),
        stores: Vec::with_capacity(producer.stores.len() + consumer.stores.len()),
        segment: None,
    };
    let is_merged = append(&mut moved, producer, layouts).is_some()
        && try_append(&mut moved, consumer, Vec::new(), target);
    if is_merged {
        *producer = moved;
    }
    is_merged
}

fn try_append(producer: &mut Kernel, consumer: &Kernel, layouts: Vec<Layout>, target: &Target) -> bool {
    let inst_count = producer.insts().len();
    let store_count = producer.stores.len();
    let is_merged = append(producer, consumer, layouts).is_some() && is_practical(producer, target);
    if !is_merged {
        producer.code.0.truncate(inst_count);
        producer.stores.truncate(store_count);
    }
    is_merged
}

/// `layouts` replace the consumer's own, if there are any. It gives up halfway if the consumer reads a value at
/// another point than where it was made.
fn append(producer: &mut Kernel, consumer: &Kernel, layouts: Vec<Layout>) -> Option<()> {
    let mut layouts = layouts.into_iter();
    let mut new_regs: PerReg<Reg> = PerReg::new();
    producer.code.0.reserve(consumer.insts().len());
    for inst in consumer.insts() {
        let mut inst = inst.renamed(&new_regs);
        if let Some(own) = inst.layout_mut()
            && let Some(layout) = layouts.next()
        {
            *own = layout;
        }
        // Store-to-load forwarding: a load of the producer's output becomes the register that was stored.
        let store =
            inst.buffer().and_then(|buffer| producer.stores.iter().find(|store| store.buffer == buffer));
        new_regs.push(match store {
            Some(store) => (inst.layout() == Some(&store.layout)).then_some(store.value)?,
            None => producer.code.push(inst),
        });
    }
    for store in &consumer.stores {
        let layout = layouts.next().unwrap_or_else(|| store.layout.clone());
        producer.stores.push(Store { buffer: store.buffer, layout, value: new_regs[store.value] });
    }
    Some(())
}

fn is_practical(kernel: &Kernel, target: &Target) -> bool {
    let has_one_pass = || kernel.passes().iter().filter(|pass| pass.sweeps()).count() <= 1;
    kernel.fits(target) && (suits_several_passes(kernel) || has_one_pass())
}

/// A kernel's layouts, restated over another's axes: over all of them, or over its rows. The list is empty if
/// they stay as they are.
fn layouts_in_space_of(kernel: &Kernel, space: &Kernel) -> Option<Vec<Layout>> {
    if kernel.reduces() && kernel.insts().iter().any(Inst::is_reduction) {
        return (kernel.dims == space.dims && kernel.reduced == space.reduced).then(Vec::new);
    }
    if kernel.dims == space.dims {
        return Some(Vec::new());
    }
    let dims = if kernel.size() == space.size() { Dims::from_slice(&space.dims) } else { space.row_dims() };
    if kernel.size() != dims.iter().product::<usize>() {
        return None;
    }
    let mut layouts = Vec::with_capacity(4);
    for layout in kernel.layouts() {
        layouts.push(layout.reshaped(&kernel.dims, &dims)?);
    }
    Some(layouts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::DeviceId;
    use crate::graph::Binary;
    use crate::plan::BufferId;
    use crate::plan::testing::{host, kernel, load, map, plus_one, sum};

    /// The outputs of each draft after fusion.
    fn outputs(drafts: Vec<Draft>) -> Vec<Vec<BufferId>> {
        fuse(drafts, 8, &host).iter().map(|draft| draft.writes().collect()).collect()
    }

    #[test]
    fn a_row_total_fuses_with_the_elements_that_use_it() {
        let x = load(&[4, 8], 0);
        let share = x.clone().binary(Binary::Div, &load(&[4, 1], 1).broadcast(&[4, 8]));
        let fused = fuse(vec![sum(&x, 1, 1), map(&share, 2)], 3, &host);
        assert_eq!(fused.len(), 1);
        assert!(fused[0].reads().eq([0]));
        assert_eq!(kernel(&fused[0]).passes().len(), 2);
    }

    #[test]
    fn a_value_that_is_read_at_another_point_does_not_fuse() {
        let transposed = load(&[4, 4], 1).restrided(&[4, 4], |layout| layout.permuted(&[1, 0]));
        assert_eq!(outputs(vec![plus_one(&[4, 4], 0, 1), map(&transposed, 2)]), [[1], [2]]);
    }

    #[test]
    fn a_merge_never_moves_a_draft_past_one_that_it_needs() {
        let elsewhere = Draft { device: DeviceId(1), ..plus_one(&[8], 1, 2) };
        let both = load(&[8], 1).binary(Binary::Add, &load(&[8], 2));
        assert_eq!(outputs(vec![plus_one(&[8], 0, 1), elsewhere, map(&both, 3)]), [[1], [2], [3]]);
    }

    #[test]
    fn a_consumer_moves_up_to_a_producer_that_others_read() {
        let elsewhere = Draft { device: DeviceId(1), ..plus_one(&[8], 1, 2) };
        let drafts = vec![plus_one(&[8], 0, 1), elsewhere, plus_one(&[8], 1, 3)];
        assert_eq!(outputs(drafts), [vec![1, 3], vec![2]]);
    }
}

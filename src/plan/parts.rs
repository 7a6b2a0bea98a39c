//! Has a kernel store its results straight into their places in a larger buffer: as parts of a concat, or as a row of
//! a loop's stack. It runs after fusion, which leaves a buffer with several writers alone.

use super::draft::{Draft, WriteMode};
use super::fuse::merge_kernels;
use super::{BufferId, BufferSpec, Kernel, Layout, Opcode, Store, Targets, Task};

/// A shorter row is as quickly copied, and a small loop keeps it in registers.
const MIN_ROW_LEN: usize = 1024;
/// A reduction of so few terms, as of a split matmul's slices, is as good as elementwise.
const MAX_TERMS: usize = 16;

/// Merges each draft that writes a part into the elementwise kernel or the epilogue that it follows from. It says
/// whether any merged, which leaves dead stores.
pub fn merge_parts(drafts: &mut Vec<Draft>, buffer_count: usize, targets: Targets) -> bool {
    if !drafts.iter().any(|draft| draft.write_mode == WriteMode::Disjoint) {
        return false;
    }
    // A part cannot move up past a writer that it must follow.
    let mut has_only_parts = vec![true; buffer_count];
    for draft in drafts.iter().filter(|draft| draft.write_mode != WriteMode::Disjoint) {
        draft.writes().for_each(|buffer| has_only_parts[buffer] = false);
    }
    let count = drafts.len();
    let mut last_writers: Vec<Option<usize>> = vec![None; buffer_count];
    let mut merged: Vec<Draft> = Vec::with_capacity(count);
    for draft in drafts.drain(..) {
        let is_free_part = draft.writes().all(|buffer| has_only_parts[buffer]);
        let producer = draft.reads().filter_map(|buffer| last_writers[buffer]).max().filter(|_| is_free_part);
        let host =
            producer.filter(|&producer| absorb(&mut merged[producer], &draft, &has_only_parts, targets));
        let position = host.unwrap_or(merged.len());
        draft.writes().for_each(|buffer| last_writers[buffer] = last_writers[buffer].max(Some(position)));
        if host.is_none() {
            merged.push(draft);
        }
    }
    *drafts = merged;
    drafts.len() < count
}

fn absorb(producer: &mut Draft, part: &Draft, has_only_parts: &[bool], targets: Targets) -> bool {
    // No kernel may read a buffer that it writes a part of.
    let are_entangled =
        producer.writes().any(|buffer| has_only_parts[buffer] && part.reads().any(|read| read == buffer));
    let is_movable = matches!(producer.write_mode, WriteMode::Exclusive | WriteMode::Disjoint)
        && producer.writes().any(|buffer| !has_only_parts[buffer]);
    let target = targets(part.device);
    let Task::Fused(second) = &part.task else { return false };
    let first = match &mut producer.task {
        Task::Fused(kernel) => kernel,
        // So one convolution writes straight into the padded images of the next.
        Task::Matmul(_, epilogue) if target.pads_convolutions && second.insts().len() == 1 => epilogue,
        _ => return false,
    };
    let are_alike = producer.device == part.device
        && first.row_len() <= MAX_TERMS
        && !second.reduces()
        && first.rows() == second.size();
    let is_merged = are_alike && is_movable && !are_entangled && merge_kernels(first, second, &target);
    if is_merged {
        producer.write_mode = WriteMode::Disjoint;
    }
    is_merged
}

/// Where a draft only copies a buffer into a row of one of `stacks`, has that buffer be the row.
pub fn elide_row_copies(
    drafts: &mut Vec<Draft>,
    stacks: &[BufferId],
    results: &[BufferId],
    specs: &[BufferSpec],
) {
    for &stack in stacks {
        let Some(position) = drafts.iter().position(|draft| draft.writes().any(|buffer| buffer == stack))
        else {
            continue;
        };
        let Some((source, row)) = as_row_copy(&drafts[position], specs) else { continue };
        let device = drafts[position].device;
        let uses_source = |draft: &&Draft| draft.reads().chain(draft.writes()).any(|buffer| buffer == source);
        let is_computed = drafts.iter().any(|draft| draft.writes().any(|buffer| buffer == source));
        let can_follow = |draft: &Draft| draft.device == device && has_only_layouts_on(source, draft);
        if is_computed && !results.contains(&source) && drafts.iter().filter(uses_source).all(can_follow) {
            drafts.remove(position);
            drafts.iter_mut().for_each(|draft| redirect(draft, source, &row));
        }
    }
}

/// The buffer that a draft copies whole, and its store.
fn as_row_copy(draft: &Draft, specs: &[BufferSpec]) -> Option<(BufferId, Store)> {
    let Task::Fused(kernel) = &draft.task else { return None };
    let ([inst], [store]) = (kernel.insts(), &kernel.stores[..]) else { return None };
    let Opcode::Load(source, layout) = &inst.opcode else { return None };
    let row = BufferSpec { dtype: specs[store.buffer].dtype, len: kernel.size() };
    let is_whole = specs[*source] == row && *layout == Layout::contiguous(&kernel.dims);
    (is_whole && row.len >= MIN_ROW_LEN).then(|| (*source, store.clone()))
}

/// Whether each access of a draft to a buffer can be moved by an offset.
fn has_only_layouts_on(buffer: BufferId, draft: &Draft) -> bool {
    let is_strided = |kernel: &Kernel| {
        kernel.insts().iter().all(|inst| inst.buffer() != Some(buffer) || inst.load_layout().is_some())
    };
    draft.write_mode != WriteMode::InitialCopy && draft.task.kernel().is_some_and(is_strided)
}

fn redirect(draft: &mut Draft, source: BufferId, row: &Store) {
    let move_access = |buffer: &mut BufferId, layout: &mut Layout| {
        if *buffer == source {
            *buffer = row.buffer;
            layout.dynamic_offsets.extend(&row.layout.dynamic_offsets);
        }
    };
    if let Task::Matmul(matmul, _) = &mut draft.task {
        matmul.operands.iter_mut().for_each(|operand| move_access(&mut operand.buffer, &mut operand.start));
    }
    let Some(kernel) = draft.task.kernel_mut() else { return };
    for inst in &mut kernel.code.0 {
        if let Opcode::Load(buffer, layout) = &mut inst.opcode {
            move_access(buffer, layout);
        }
    }
    kernel.stores.iter_mut().for_each(|store| move_access(&mut store.buffer, &mut store.layout));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{host, plus_one};

    fn part(input: BufferId, output: BufferId) -> Draft {
        Draft { write_mode: WriteMode::Disjoint, ..plus_one(&[8], input, output) }
    }

    fn outputs(mut drafts: Vec<Draft>) -> Vec<Vec<BufferId>> {
        merge_parts(&mut drafts, 8, &host);
        drafts.iter().map(|draft| draft.writes().collect()).collect()
    }

    #[test]
    fn parts_join_the_kernel_that_they_follow_from() {
        assert_eq!(outputs(vec![plus_one(&[8], 0, 1), part(1, 2), part(1, 2)]), [[1, 2, 2]]);
    }

    #[test]
    fn a_part_stays_behind_the_copy_that_it_changes() {
        let copy = Draft { write_mode: WriteMode::InitialCopy, ..plus_one(&[8], 3, 2) };
        assert_eq!(outputs(vec![plus_one(&[8], 0, 1), copy, part(1, 2)]), [[1], [2], [2]]);
    }

    #[test]
    fn a_part_does_not_join_a_writer_of_the_concat_that_it_reads() {
        assert_eq!(outputs(vec![plus_one(&[8], 0, 1), part(1, 2), part(2, 3)]), [vec![1, 2], vec![3]]);
    }
}

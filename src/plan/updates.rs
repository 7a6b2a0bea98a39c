//! Keeps a run that fails from changing variables. It orders the drafts before bundling, and marks the steps after
//! scheduling.
//!
//! An update in a variable's own memory, as `update_slice` and `scatter_add` can make, cannot be taken back. So the
//! checks are moved before it, and it stays in place only if the rest of the run is sure to finish, and soon.
//! Otherwise the variable is copied, which then costs little beside that rest.
//!
//! On a device that reports a failed check only later, a kernel that computes a variable's new value from its old
//! one is moved after the checks too, and stores the old value if one has failed. That spares the session a launch
//! to take the assignment back.

use rustc_hash::{FxHashMap, FxHashSet};

use super::draft::{Draft, WriteMode};
use super::{BufferId, Plan, Step, Store, Targets, Task};

/// The rest of a run gets all its memory up front. It may take this much more than the copies would have.
const MAX_EXTRA_BYTES: usize = 16 << 20;

/// For each buffer, whether it is the old value of a variable that the plan assigns to.
fn assigned_variables(plan: &Plan) -> Vec<bool> {
    let mut is_assigned = vec![false; plan.buffers.len()];
    for &(variable, _) in &plan.updates {
        is_assigned[variable] = true;
    }
    is_assigned
}

/// For each variable's new buffer, its old one. It is empty unless each new buffer is for one variable alone.
pub fn old_buffers(plan: &Plan, input_count: usize) -> FxHashMap<BufferId, BufferId> {
    let olds: FxHashMap<BufferId, BufferId> = plan.updates.iter().map(|&(old, new)| (new, old)).collect();
    let are_private = olds.len() == plan.updates.len() && olds.keys().all(|&new| new >= input_count);
    if are_private { olds } else { FxHashMap::default() }
}

/// Whether a draft computes a variable's new value from its old one, on a device that reports faults late.
pub fn can_keep_old_value(draft: &Draft, olds: &FxHashMap<BufferId, BufferId>, targets: Targets) -> bool {
    let reads_old = |new: BufferId| olds.get(&new).is_some_and(|old| draft.reads().any(|read| read == *old));
    !olds.is_empty() && draft.writes().any(reads_old) && targets(draft.device).has_late_faults
}

pub fn put_checks_first(
    drafts: Vec<Draft>,
    plan: &Plan,
    can_keep_old_value: &dyn Fn(&Draft) -> bool,
) -> Vec<Draft> {
    let is_assigned = assigned_variables(plan);
    let copies_variable = |draft: &Draft| {
        draft.write_mode == WriteMode::InitialCopy && draft.reads().any(|read| is_assigned[read])
    };
    // The copies go last, since a check that follows one costs the most.
    let drafts = delay(drafts, plan, can_keep_old_value);
    delay(drafts, plan, &copies_variable)
}

/// Moves some drafts, and all that follows from them, after the last check. The drafts between those go along unless a
/// check needs them, since their results would otherwise wait in memory.
fn delay(mut drafts: Vec<Draft>, plan: &Plan, is_chosen: &dyn Fn(&Draft) -> bool) -> Vec<Draft> {
    let Some(last_check) = drafts.iter().rposition(Draft::has_guard) else { return drafts };
    let Some(first_chosen) = drafts[..=last_check].iter().position(is_chosen) else { return drafts };
    let after_checks = drafts.split_off(last_check + 1);
    let between = drafts.split_off(first_chosen);

    let mut is_delayed = vec![false; plan.buffers.len()];
    let mut must_wait = Vec::with_capacity(between.len());
    for draft in &between {
        let waits = is_chosen(draft) || draft.reads().chain(draft.writes()).any(|buffer| is_delayed[buffer]);
        draft.writes().for_each(|buffer| is_delayed[buffer] |= waits);
        must_wait.push(waits);
    }

    let mut is_needed = vec![false; plan.buffers.len()];
    for (draft, waits) in between.iter().zip(&mut must_wait).rev() {
        let stays_early = draft.has_guard() || may_fail_unchecked(&draft.task);
        *waits |= !stays_early && !draft.writes().any(|buffer| is_needed[buffer]);
        draft.reads().chain(draft.writes()).for_each(|buffer| is_needed[buffer] |= !*waits);
    }

    let mut delayed = Vec::new();
    for (draft, waits) in between.into_iter().zip(must_wait) {
        if waits { delayed.push(draft) } else { drafts.push(draft) }
    }
    drafts.extend(delayed);
    drafts.extend(after_checks);
    drafts
}

/// Decides from which step on variables may be donated, and marks the steps that would then write to them.
pub fn mark_updates_in_place(plan: &mut Plan, targets: Targets) {
    let mut may_be_variable = assigned_variables(plan);
    let first = first_safe_donation(plan, &may_be_variable, targets);
    plan.first_in_place_update = first;
    for (position, step) in plan.steps.iter_mut().enumerate() {
        if !(step.can_donate && may_be_variable[source(step)]) {
            mark_writers(step, &may_be_variable);
        } else if first.is_some_and(|first| position >= first) {
            may_be_variable[step.outputs()[0].0] = true;
        } else {
            step.can_donate = false;
        }
    }
}

/// Marks the stores that keep a variable's old value after a fault, and lists the updates that have none.
pub fn mark_restoring_stores(plan: &mut Plan, olds: &FxHashMap<BufferId, BufferId>, targets: Targets) {
    let mut writers = vec![0; plan.buffers.len()];
    for &(buffer, _) in plan.steps.iter().flat_map(Step::outputs) {
        writers[buffer] += 1;
    }
    let mut restored = FxHashSet::default();
    let after_checks = plan.steps.iter().rposition(Step::has_guard).map_or(0, |last| last + 1);
    for step in plan.steps[after_checks..].iter_mut().filter(|step| targets(step.device).has_late_faults) {
        let members = match step.task_mut() {
            Task::Bundle(members) => &mut members[..],
            _ => std::slice::from_mut(step),
        };
        for member in members {
            member.restores = restorable(member, olds);
            member.restores.retain(|&(new, _)| writers[member.buffers[new].0] == 1);
            restored.extend(member.restores.iter().map(|&(new, _)| member.buffers[new].0));
        }
    }
    plan.restores_itself = plan.updates.iter().map(|(_, new)| restored.contains(new)).collect();
}

/// The positions of each new value that a step's kernel stores whole and computes from the old one, and of that.
fn restorable(step: &Step, olds: &FxHashMap<BufferId, BufferId>) -> Vec<(BufferId, BufferId)> {
    let Some(kernel) = step.task.kernel() else { return Vec::new() };
    let pair = |store: &Store| {
        let (new, spec) = step.buffers[store.buffer];
        let old = olds.get(&new)?;
        let old = step.inputs().iter().position(|(buffer, _)| buffer == old)?;
        // Any other value might be an index that later steps trust.
        let follows_from_old = kernel.code.depends_on(store.value, |inst| inst.buffer() == Some(old));
        let is_whole = store.layout.footprint(&kernel.dims) == spec.len;
        (follows_from_old && is_whole).then_some((store.buffer, old))
    };
    kernel.stores.iter().filter_map(pair).collect()
}

fn source(copy: &Step) -> BufferId {
    copy.inputs()[0].0
}

fn mark_writers(step: &mut Step, may_be_variable: &[bool]) {
    step.updates_in_place = step.outputs().iter().any(|&(buffer, _)| may_be_variable[buffer]);
    if let Task::Bundle(members) = step.task_mut() {
        for member in members {
            mark_writers(member, may_be_variable);
        }
    }
}

/// The earliest copy of a variable from which the rest of the run is safe and short.
fn first_safe_donation(plan: &Plan, is_assigned: &[bool], targets: Targets) -> Option<usize> {
    let device = plan.steps.last()?.device;
    let max_flops = targets(device).max_uninterrupted_flops;
    let mut is_counted = vec![false; plan.buffers.len()];
    let mut first = None;
    let mut flops: usize = 0;
    let mut output_bytes: usize = 0;
    let mut donated_bytes: usize = 0;
    for (position, step) in plan.steps.iter().enumerate().rev() {
        flops = flops.saturating_add(step.flops().unwrap_or(0));
        if step.device != device || may_fail(step) || flops > max_flops {
            break;
        }
        for &(buffer, spec) in step.outputs() {
            if !std::mem::replace(&mut is_counted[buffer], true) {
                output_bytes = output_bytes.saturating_add(spec.byte_len());
            }
        }
        if step.can_donate && is_assigned[source(step)] {
            donated_bytes += step.outputs()[0].1.byte_len();
            if output_bytes - donated_bytes <= donated_bytes + MAX_EXTRA_BYTES {
                first = Some(position);
            }
        }
    }
    first
}

/// Even once its buffers are allocated.
fn may_fail(step: &Step) -> bool {
    /// A longer sort takes scratch memory that counts.
    const MAX_SORT_BYTES: usize = 1 << 20;
    match &*step.task {
        Task::Sort(_) => step.bytes_moved() > MAX_SORT_BYTES,
        task => may_fail_unchecked(task) || step.has_guard(),
    }
}

fn may_fail_unchecked(task: &Task) -> bool {
    matches!(task, Task::Custom(_) | Task::SumOverRanks(_) | Task::Linalg(_))
}

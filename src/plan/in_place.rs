//! Makes it safe to update a variable in its own memory, as `update_slice` and `scatter_add` can.
//!
//! A run that fails must change no variable, and such an update cannot be taken back. So the checks are moved
//! before it, and it stays in place only if the rest of the run is sure to finish, and soon. Otherwise the
//! variable is copied, which then costs little beside that rest.

use super::draft::{Draft, WriteMode};
use super::{BufferId, Plan, Step, Targets, Task};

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

/// Moves the copies that an update in place would skip, and all that follows from them, after the last check.
pub fn put_checks_first(mut drafts: Vec<Draft>, plan: &Plan) -> Vec<Draft> {
    let has_guard = |draft: &Draft| draft.task.kernel().is_some_and(|kernel| kernel.has_guard());
    let Some(last_check) = drafts.iter().rposition(has_guard) else { return drafts };
    let after_checks = drafts.split_off(last_check + 1);
    let is_assigned = assigned_variables(plan);
    let mut is_delayed = vec![false; plan.buffers.len()];
    let (delayed, mut ordered): (Vec<Draft>, Vec<Draft>) = drafts.into_iter().partition(|draft| {
        let reads = draft.reads();
        let writes = draft.writes();
        let copies_variable = draft.write_mode == WriteMode::InitialCopy && is_assigned[reads[0]];
        let must_wait = copies_variable || reads.iter().chain(&writes).any(|&buffer| is_delayed[buffer]);
        if must_wait {
            for buffer in writes {
                is_delayed[buffer] = true;
            }
        }
        must_wait
    });
    ordered.extend(delayed);
    ordered.extend(after_checks);
    ordered
}

/// Decides from which step on variables may be donated, and marks the steps that would then write to them.
pub fn mark_updates(plan: &mut Plan, targets: Targets) {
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

fn source(copy: &Step) -> BufferId {
    copy.inputs()[0].0
}

fn mark_writers(step: &mut Step, may_be_variable: &[bool]) {
    step.updates_in_place = step.outputs().iter().any(|&(buffer, _)| may_be_variable[buffer]);
    if let Task::Bundle(members) = &mut step.task {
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
    match step.task {
        Task::Custom(_) | Task::SumOverRanks(_) => true,
        Task::ArgSort(_) => step.bytes_moved() > MAX_SORT_BYTES,
        _ => step.has_guard(),
    }
}

//! Joins small steps that follow one another into sequences, each of which takes one launch. It runs last.
//!
//! A driver takes longer to launch a small matrix-vector product than a GPU takes to compute it. In a sequence, a
//! product also loads its matrix while the step before it still runs. Such a kernel is slow to compile, so only steps
//! that a plan repeats are joined, as those of a decoder's layers are.

use std::ops::Range;

use super::schedule::step_of_members;
use super::work::find_equal_steps;
use super::{Attention, AttentionPass, Plan, Step, Targets, Task};
use crate::array::DType;

/// The most steps in a sequence.
pub const MAX_STAGES: usize = 8;
/// Of all its steps together, which leaves room for a general kernel's extents.
const MAX_ARGUMENTS: usize = 96;
/// What one step may move. A larger product hides its launch, and gains from having the registers to itself.
const MAX_BYTES: usize = 16 << 20;
/// Other work is better off in a launch that is tuned for it.
const MAX_OTHER_POINTS: usize = 1 << 16;

pub fn join_repeated_steps(plan: &mut Plan, targets: Targets) {
    let mut joined = runs_of_small_steps(&plan.steps, targets);
    joined.retain(|run| run.len() > 1 && plan.steps[run.clone()].iter().any(Step::has_matvec));
    if joined.is_empty() {
        return;
    }

    // That step is a donation, and so in no sequence.
    if let Some(first) = &mut plan.first_in_place_update {
        *first -= joined.iter().filter(|run| run.end <= *first).map(|run| run.len() - 1).sum::<usize>();
    }
    let mut rest = std::mem::take(&mut plan.steps).into_iter();
    let mut taken = 0;
    for run in joined {
        plan.steps.extend(rest.by_ref().take(run.start - taken));
        let stages: Vec<Step> = rest.by_ref().take(run.len()).collect();
        let frees = stages.iter().flat_map(|stage| &stage.frees).copied().collect();
        let updates_in_place = stages.iter().any(|stage| stage.updates_in_place);
        plan.steps.push(Step { frees, updates_in_place, ..step_of_members(stages, Task::Sequence) });
        taken = run.end;
    }
    plan.steps.extend(rest);
    plan.first_equal_steps = find_equal_steps(&mut plan.steps);
}

/// Each is as long as the limits allow.
fn runs_of_small_steps(steps: &[Step], targets: Targets) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut arguments = 0;
    for (position, step) in steps.iter().enumerate() {
        if step.repeats == 1 || !targets(step.device).has_sequences || !can_join(step) {
            continue;
        }
        let own_arguments = step.buffers.len() + step.params.len();
        arguments += own_arguments;
        let has_room = |run: &Range<usize>| run.len() < MAX_STAGES && arguments <= MAX_ARGUMENTS;
        match runs.last_mut() {
            Some(run) if run.end == position && steps[run.start].device == step.device && has_room(run) => {
                run.end += 1
            }
            _ => {
                runs.push(position..position + 1);
                arguments = own_arguments;
            }
        }
    }
    runs
}

fn can_join(step: &Step) -> bool {
    let is_small = |leaf: &Step| match &*leaf.task {
        Task::Fused(kernel) => kernel.size() <= MAX_OTHER_POINTS || leaf.has_matvec(),
        // Tensor cores take narrower operands, in kernels of their own.
        Task::Attention(attention) => {
            matches!(attention.pass, AttentionPass::Forward { .. })
                && attention.queries <= Attention::MAX_FEW_QUERIES
                && leaf.buffers[attention.q.buffer].1.dtype == DType::F32
        }
        _ => false,
    };
    !step.can_donate
        && step.overwrites.is_none()
        && !step.has_guard()
        && step.leaves().iter().all(is_small)
        && step.bytes_moved() <= MAX_BYTES
}

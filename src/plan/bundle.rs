//! Horizontal fusion: gathers small drafts that do not depend on each other into bundles, each of which
//! takes one launch. It runs after the drafts have their final kernels.

use super::draft::{Draft, WriteMode};
use super::target::BundleLimits;
use super::{Targets, Task};

/// How many launches a draft may move up, which keeps planning linear and buffers short-lived.
const MAX_HOIST: usize = 48;
/// The same for an initial copy, which may be large.
const MAX_COPY_HOIST: usize = 3;

#[derive(Default)]
struct Launch {
    /// Initial copies that come just before it. Each stays alone, so that a donation may replace it.
    copies: Vec<Draft>,
    members: Vec<Draft>,
    arguments: usize,
    accepts_members: bool,
}

/// Gives the drafts of each launch. A draft joins the first launch with room after its dependencies, among
/// which are the checks before it if it `follows_checks`.
pub fn bundle(
    drafts: Vec<Draft>,
    buffer_count: usize,
    targets: Targets,
    follows_checks: &dyn Fn(&Draft) -> bool,
) -> Vec<Vec<Draft>> {
    let mut launches: Vec<Launch> = Vec::new();
    // For each buffer, the first launch after its writers so far. All of those come before any reader.
    let mut ready_at = vec![0; buffer_count];
    // The same without its disjoint writers.
    let mut filled_at = vec![0; buffer_count];
    let mut checked_at = 0;
    for draft in drafts {
        if let Some(position) = launch_after_copy(&draft, &launches, &ready_at, checked_at) {
            for buffer in draft.writes() {
                ready_at[buffer] = position;
                filled_at[buffer] = position;
            }
            launches[position].copies.push(draft);
            continue;
        }
        let limits = targets(draft.device).bundle_limits.filter(|limits| can_share(&draft, limits));
        let arguments = if limits.is_some() { argument_count(&draft) } else { 0 };

        let shared = limits.and_then(|limits| {
            let writable_at = if draft.write_mode == WriteMode::Disjoint { &filled_at } else { &ready_at };
            let writable = draft.writes().map(|buffer| writable_at[buffer]);
            let ready = draft.reads().map(|buffer| ready_at[buffer]).chain(writable).max().unwrap_or(0);
            let ready = if follows_checks(&draft) { ready.max(checked_at) } else { ready };
            let earliest = ready.max(launches.len().saturating_sub(MAX_HOIST));
            (earliest..launches.len())
                .find(|&position| launches[position].has_room(&draft, arguments, &limits))
        });
        let position = shared.unwrap_or_else(|| {
            launches.push(Launch { accepts_members: limits.is_some(), ..Launch::default() });
            launches.len() - 1
        });

        for buffer in draft.writes() {
            ready_at[buffer] = ready_at[buffer].max(position + 1);
            if draft.write_mode != WriteMode::Disjoint {
                filled_at[buffer] = ready_at[buffer];
            }
        }
        if draft.has_guard() {
            checked_at = checked_at.max(position + 1);
        }
        launches[position].arguments += arguments;
        launches[position].members.push(draft);
    }
    in_order(launches)
}

/// Copies wait for the first launch that needs one, so that they part no steps that could form a sequence.
fn in_order(launches: Vec<Launch>) -> Vec<Vec<Draft>> {
    let mut ordered = Vec::with_capacity(launches.len());
    let mut waiting: Vec<Draft> = Vec::new();
    for Launch { copies, members, .. } in launches {
        waiting.extend(copies);
        let is_used =
            |copy| members.iter().any(|draft| draft.reads().chain(draft.writes()).any(|used| used == copy));
        if waiting.iter().flat_map(Draft::writes).any(is_used) {
            ordered.extend(waiting.drain(..).map(|copy| vec![copy]));
        }
        ordered.push(members);
    }
    ordered.extend(waiting.into_iter().map(|copy| vec![copy]));
    ordered
}

/// The launch that an initial copy moves in front of, so that the drafts that change the copy may join that. It
/// stays behind its source's other readers, and behind the checks.
fn launch_after_copy(
    draft: &Draft,
    launches: &[Launch],
    ready_at: &[usize],
    checked_at: usize,
) -> Option<usize> {
    let source = draft.reads().next().filter(|_| draft.write_mode == WriteMode::InitialCopy)?;
    let earliest = ready_at[source].max(checked_at).max(launches.len().saturating_sub(MAX_COPY_HOIST));
    let can_pass = |&position: &usize| {
        let Launch { copies, members, accepts_members, .. } = &launches[position];
        *accepts_members && !copies.iter().chain(members).flat_map(Draft::reads).any(|read| read == source)
    };
    (earliest..launches.len()).rev().take_while(can_pass).last()
}

impl Launch {
    fn has_room(&self, draft: &Draft, arguments: usize, limits: &BundleLimits) -> bool {
        self.accepts_members
            && self.members[0].device == draft.device
            && self.members.len() < limits.max_members
            && self.arguments + arguments <= limits.max_arguments
    }
}

fn can_share(draft: &Draft, limits: &BundleLimits) -> bool {
    let is_small = match &draft.task {
        Task::Fused(kernel) => {
            kernel.size() <= limits.max_points
                || (kernel.size() <= limits.max_multiply_adds && kernel.as_matvec().is_some())
        }
        Task::Matmul(matmul, epilogue) => {
            epilogue.size() <= limits.max_points && matmul.multiply_adds() <= limits.max_multiply_adds
        }
        _ => false,
    };
    // A copy that stays alone may yet be replaced by a donation.
    is_small && draft.write_mode != WriteMode::InitialCopy
}

/// An upper bound.
fn argument_count(draft: &Draft) -> usize {
    let Some(kernel) = draft.task.kernel() else { return 0 };
    let stores = kernel.stores.iter().map(|store| &store.layout);
    let operands = draft.task.matmul_operands().iter().map(|operand| &operand.start);
    let buffers_and_offsets: usize =
        stores.chain(operands).map(|layout| 1 + layout.dynamic_offsets.len()).sum();
    kernel.code.argument_count() + buffers_and_offsets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::BufferId;
    use crate::plan::testing::{gpu, host, load, map, plus_one};

    /// The outputs of each launch.
    fn outputs(drafts: Vec<Draft>, targets: Targets) -> Vec<Vec<BufferId>> {
        let launches = bundle(drafts, 64, targets, &|_| false);
        launches.iter().map(|members| members.iter().flat_map(Draft::writes).collect()).collect()
    }

    #[test]
    fn a_draft_moves_up_as_far_as_its_inputs_allow() {
        let drafts = || vec![plus_one(&[8], 0, 1), plus_one(&[8], 1, 2), plus_one(&[8], 0, 3)];
        assert_eq!(outputs(drafts(), &gpu), [vec![1, 3], vec![2]]);
        assert_eq!(outputs(drafts(), &host), [[1], [2], [3]]);
    }

    #[test]
    fn writers_of_one_buffer_share_a_launch_only_if_they_are_disjoint() {
        let writers =
            |write_mode| [0, 1].map(|input| Draft { write_mode, ..plus_one(&[8], input, 2) }).into();
        assert_eq!(outputs(writers(WriteMode::Disjoint), &gpu), [[2, 2]]);
        assert_eq!(outputs(writers(WriteMode::Ordered), &gpu), [[2], [2]]);
    }

    #[test]
    fn updates_of_two_copies_share_a_launch() {
        let update = |old, new| {
            let copy = Draft { write_mode: WriteMode::InitialCopy, ..map(&load(&[8], old), new) };
            [copy, Draft { write_mode: WriteMode::Disjoint, ..plus_one(&[4], 0, new) }]
        };
        let drafts = [update(1, 3), update(2, 4)].into_iter().flatten().collect();
        assert_eq!(outputs(drafts, &gpu), [vec![3], vec![4], vec![3, 4]]);
    }

    #[test]
    fn a_bundle_takes_neither_large_work_nor_too_many_members() {
        assert_eq!(outputs(vec![plus_one(&[1 << 21], 0, 1), plus_one(&[8], 2, 3)], &gpu), [[1], [3]]);
        let many = (1..=30).map(|output| plus_one(&[8], 0, output)).collect();
        assert_eq!(outputs(many, &gpu).iter().map(Vec::len).collect::<Vec<_>>(), [24, 6]);
    }
}

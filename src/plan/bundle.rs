//! Gathers small kernels that do not depend on each other, so that they share a launch.

use super::draft::{Draft, Role};
use super::{Targets, Task};

/// Larger work gains more from a launch that is tuned for it.
const MOST_POINTS: usize = 1 << 20;
const MOST_MULTIPLY_ADDS: usize = 1 << 25;
const MOST_MEMBERS: usize = 24;
/// OpenCL promises room for 128 arguments of 8 bytes.
const MOST_ARGUMENTS: usize = 120;
/// How far a draft may move up, which keeps planning linear and buffers short-lived.
const FURTHEST_MOVE: usize = 48;

struct Bundle {
    members: Vec<Draft>,
    arguments: usize,
    is_open: bool,
}

fn is_small(draft: &Draft) -> bool {
    let is_light = match &draft.task {
        Task::Fused(_) => true,
        Task::Matmul(matmul, _) => matmul.multiply_adds() <= MOST_MULTIPLY_ADDS,
        _ => false,
    };
    // A copy that stays alone may yet be skipped.
    is_light
        && draft.role != Role::Base
        && draft.task.kernel().is_some_and(|kernel| kernel.size() <= MOST_POINTS)
}

/// An upper bound.
fn argument_count(draft: &Draft) -> usize {
    let Some(kernel) = draft.task.kernel() else { return 0 };
    let factors = if let Task::Matmul(matmul, _) = &draft.task { &matmul.operands[..] } else { &[] };
    let layouts =
        kernel.stores.iter().map(|store| &store.layout).chain(factors.iter().map(|factor| &factor.start));
    kernel.code.argument_count() + layouts.map(|layout| 1 + layout.dynamic_offsets.len()).sum::<usize>()
}

/// Each draft joins the first bundle with room that follows all that it waits for.
pub fn bundle(drafts: Vec<Draft>, buffer_count: usize, targets: Targets) -> Vec<Vec<Draft>> {
    let mut bundles: Vec<Bundle> = Vec::new();
    // For each buffer, the first place after its writers so far. All of those come before any reader.
    let mut written = vec![0; buffer_count];
    for draft in drafts {
        let (reads, writes, arguments) = (draft.reads(), draft.writes(), argument_count(&draft));
        let is_open = targets(draft.device).shares_launches && is_small(&draft);
        let awaited = reads.iter().chain(writes.iter().filter(|_| draft.role != Role::Piece));
        let earliest = awaited.map(|&buffer| written[buffer]);
        let earliest = earliest.fold(bundles.len().saturating_sub(FURTHEST_MOVE), usize::max);
        let has_room = |bundle: &Bundle| {
            bundle.is_open
                && bundle.members[0].device == draft.device
                && bundle.members.len() < MOST_MEMBERS
                && bundle.arguments + arguments <= MOST_ARGUMENTS
        };
        let place = (earliest..bundles.len()).find(|&place| is_open && has_room(&bundles[place]));
        let place = place.unwrap_or_else(|| {
            bundles.push(Bundle { members: Vec::new(), arguments: 0, is_open });
            bundles.len() - 1
        });
        writes.into_iter().for_each(|buffer| written[buffer] = written[buffer].max(place + 1));
        bundles[place].arguments += arguments;
        bundles[place].members.push(draft);
    }
    bundles.into_iter().map(|bundle| bundle.members).collect()
}

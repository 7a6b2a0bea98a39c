//! Finds the steps of a plan that do the same work on other buffers, as equal layers of a network do. A device
//! prepares such work once.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{BufferId, BufferSpec, Step, Task};
use crate::array::DeviceId;

/// All that an evaluator may use of a step.
#[derive(PartialEq, Eq, Hash)]
struct Work<'a> {
    device: DeviceId,
    kind: &'static str,
    /// `None` for a bundle or a sequence, whose members name the plan's buffers and parameters.
    task: Option<&'a Task>,
    members: Vec<Member<'a>>,
    buffers: SmallVec<[BufferSpec; 8]>,
    reads: usize,
    params: usize,
    overwrites: bool,
    updates_in_place: bool,
    restores: &'a [(BufferId, BufferId)],
}

#[derive(PartialEq, Eq, Hash)]
struct Member<'a> {
    work: Work<'a>,
    /// The positions of its buffers and then of its parameters among the bundle's.
    arguments: Vec<Option<usize>>,
}

impl Work<'_> {
    fn of(step: &Step) -> Work<'_> {
        let (task, members) = match &*step.task {
            Task::Bundle(members) | Task::Sequence(members) => {
                (None, members.iter().map(|member| Member::of(member, step)).collect())
            }
            task => (Some(task), Vec::new()),
        };
        Work {
            device: step.device,
            kind: step.task.kind(),
            task,
            members,
            buffers: step.buffers.iter().map(|&(_, spec)| spec).collect(),
            reads: step.reads,
            params: step.params.len(),
            overwrites: step.overwrites.is_some(),
            updates_in_place: step.updates_in_place,
            restores: &step.restores,
        }
    }
}

impl Member<'_> {
    fn of<'a>(member: &'a Step, bundle: &Step) -> Member<'a> {
        let buffers = member.buffers.iter().map(|own| bundle.buffers.iter().position(|buffer| buffer == own));
        let params = member.params.iter().map(|own| bundle.params.iter().position(|param| param == own));
        Member { work: Work::of(member), arguments: buffers.chain(params).collect() }
    }
}

/// Counts each step's repeats, and gives the position of the first step that does the same work, whose task it now shares.
pub fn find_equal_steps(steps: &mut [Step]) -> Vec<usize> {
    let mut known = FxHashMap::default();
    let first_equal = |(position, step)| *known.entry(Work::of(step)).or_insert(position);
    let firsts: Vec<usize> = steps.iter().enumerate().map(first_equal).collect();
    drop(known);

    let mut counts = vec![0; steps.len()];
    for &first in &firsts {
        counts[first] += 1;
    }
    for (step, &first) in steps.iter_mut().zip(&firsts) {
        step.repeats = counts[first];
        if let Task::Bundle(members) | Task::Sequence(members) = step.task_mut() {
            members.iter_mut().for_each(|member| member.repeats = counts[first]);
        }
    }
    for (position, &first) in firsts.iter().enumerate() {
        if let Ok([step, first]) = steps.get_disjoint_mut([position, first]) {
            share_task(step, first);
        }
    }
    firsts
}

/// Tasks are most of a plan's memory, and the cache keeps many plans.
fn share_task(step: &mut Step, equal: &Step) {
    // Members name the plan's buffers, so only their own tasks are equal.
    if let Task::Bundle(equal_members) | Task::Sequence(equal_members) = &*equal.task
        && let Task::Bundle(members) | Task::Sequence(members) = step.task_mut()
    {
        members.iter_mut().zip(equal_members).for_each(|(member, equal)| share_task(member, equal));
    } else {
        step.task = equal.task.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::draft::Draft;
    use crate::plan::schedule::schedule;
    use crate::plan::testing::{float_buffers, plus_one};

    /// Each launch adds one to some buffers of 8 elements. The last of all buffers is longer.
    fn first_equal_steps(launches: &[&[[BufferId; 2]]]) -> Vec<usize> {
        let drafts = |pairs: &&[[BufferId; 2]]| -> Vec<Draft> {
            pairs.iter().map(|&[input, output]| plus_one(&[8], input, output)).collect()
        };
        let specs = float_buffers(&[8, 8, 8, 8, 8, 8, 8, 8, 9]);
        find_equal_steps(&mut schedule(launches.iter().map(drafts).collect(), &specs, &[]))
    }

    #[test]
    fn steps_are_equal_on_other_buffers_of_the_same_size() {
        assert_eq!(first_equal_steps(&[&[[0, 1]], &[[8, 2]], &[[2, 3]]]), [0, 1, 0]);
    }

    #[test]
    fn equal_steps_share_their_tasks_and_keep_their_buffers() {
        let bundle =
            |input: BufferId| vec![plus_one(&[8], input, input + 1), plus_one(&[8], input, input + 2)];
        let mut steps = schedule(vec![bundle(0), bundle(2)], &float_buffers(&[8; 5]), &[]);
        find_equal_steps(&mut steps);
        let [first, second] = [&steps[0].leaves()[1], &steps[1].leaves()[1]];
        assert!(std::rc::Rc::ptr_eq(&first.task, &second.task));
        assert_eq!([first.outputs()[0].0, second.outputs()[0].0], [2, 4]);
    }

    #[test]
    fn bundles_are_equal_only_if_their_members_share_arguments_alike() {
        assert_eq!(first_equal_steps(&[&[[0, 1], [0, 2]], &[[1, 3], [2, 4]], &[[4, 5], [4, 6]]]), [0, 1, 0]);
        let [second_shares, third_shares] = [[[0, 2], [0, 3], [1, 4]], [[0, 5], [1, 6], [0, 7]]];
        assert_eq!(first_equal_steps(&[&second_shares, &third_shares]), [0, 1]);
    }
}

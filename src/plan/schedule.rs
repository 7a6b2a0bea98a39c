//! Turns drafts into steps, as the last pass. It numbers each task's arguments, and finds by liveness
//! analysis when each buffer can be freed or donated.

use std::rc::Rc;

use smallvec::SmallVec;

use super::draft::{Draft, WriteMode};
use super::{BufferId, BufferSpec, Inst, Layout, Opcode, ParamId, Step, Task, distinct, position_or_push};

/// Makes one step of each launch's drafts.
pub fn schedule(launches: Vec<Vec<Draft>>, specs: &[BufferSpec], results: &[BufferId]) -> Vec<Step> {
    let mut is_live = vec![false; specs.len()];
    for &buffer in results {
        is_live[buffer] = true;
    }
    let mut steps = Vec::with_capacity(launches.len());
    for drafts in launches.into_iter().rev() {
        let is_copy = drafts[0].write_mode == WriteMode::InitialCopy;
        let mut members: Vec<Step> = drafts.into_iter().map(|draft| step_of(draft, specs)).collect();
        let mut step =
            if members.len() == 1 { members.remove(0) } else { step_of_members(members, Task::Bundle) };
        for &(buffer, _) in &step.buffers {
            if !is_live[buffer] {
                is_live[buffer] = true;
                step.frees.push(buffer);
            }
        }
        step.can_donate = is_copy && step.frees.contains(&step.buffers[0].0);
        steps.push(step);
    }
    steps.reverse();
    steps
}

/// The step frees nothing yet.
pub fn step_of(mut draft: Draft, specs: &[BufferSpec]) -> Step {
    let (buffers, reads) = arguments_of(&draft);
    renumber_buffers(&mut draft.task, &buffers);
    let params = renumber_params(&mut draft.task);
    if let Some(kernel) = draft.task.kernel_mut() {
        // The plan is kept, and fusion left room to grow.
        kernel.code.0.shrink_to_fit();
        kernel.stores.shrink_to_fit();
    }
    Step {
        device: draft.device,
        task: Rc::new(draft.task),
        buffers: buffers.into_iter().map(|buffer| (buffer, specs[buffer])).collect(),
        reads,
        params,
        frees: Vec::new(),
        can_donate: false,
        overwrites: None,
        updates_in_place: false,
        restores: Vec::new(),
        repeats: 1,
        node: draft.node,
    }
}

/// The inputs and then the outputs, and how many are inputs. A kernel takes each of its buffers once.
fn arguments_of(draft: &Draft) -> (SmallVec<[BufferId; 16]>, usize) {
    if !draft.buffers.is_empty() {
        return (draft.buffers[..].into(), draft.reads().count());
    }
    let mut buffers = SmallVec::new();
    for buffer in draft.reads() {
        if !buffers.contains(&buffer) {
            buffers.push(buffer);
        }
    }
    let reads = buffers.len();
    for buffer in draft.writes() {
        if !buffers[reads..].contains(&buffer) {
            buffers.push(buffer);
        }
    }
    (buffers, reads)
}

/// A bundle or a sequence, which frees nothing yet.
pub fn step_of_members(members: Vec<Step>, task: fn(Vec<Step>) -> Task) -> Step {
    let outputs = distinct(members.iter().flat_map(Step::outputs).copied());
    let inputs = members.iter().flat_map(Step::inputs).filter(|input| !outputs.contains(input));
    let mut buffers = distinct(inputs.copied());
    let reads = buffers.len();
    buffers.extend(outputs);
    let params = distinct(members.iter().flat_map(|member| &member.params).copied());
    let Step { device, node, .. } = members[0];
    let task = Rc::new(task(members));
    Step {
        device,
        task,
        buffers,
        reads,
        params,
        frees: Vec::new(),
        can_donate: false,
        overwrites: None,
        updates_in_place: false,
        restores: Vec::new(),
        repeats: 1,
        node,
    }
}

/// Names buffers by their positions among the step's own, so that equal work has equal source.
fn renumber_buffers(task: &mut Task, buffers: &[BufferId]) {
    let local = |buffer: BufferId| buffers.iter().position(|&own| own == buffer).expect("it is listed");
    if let Task::Matmul(matmul, _) = task {
        for operand in &mut matmul.operands {
            operand.buffer = local(operand.buffer);
        }
    }
    if let Task::Attention(attention) = task {
        let (all_rows, insts) = attention.parts_mut();
        all_rows.into_iter().for_each(|rows| rows.buffer = local(rows.buffer));
        insts.iter_mut().for_each(|inst| inst.rename_buffer(local));
    }
    if let Some(kernel) = task.kernel_mut() {
        kernel.rename_buffers(local);
    }
}

/// Does the same for parameters, and gives the plan's number for each.
fn renumber_params(task: &mut Task) -> Vec<ParamId> {
    let (operands, kernel) = match task {
        Task::Fused(kernel) => (&mut [][..], kernel),
        Task::Matmul(matmul, epilogue) => (&mut matmul.operands[..], epilogue),
        Task::Attention(attention) => {
            let (all_rows, insts) = attention.parts_mut();
            let mut params = renumber_scalars(insts);
            let layouts = all_rows.into_iter().map(|rows| &mut rows.layout);
            renumber_offsets(layouts.chain(insts.iter_mut().filter_map(Inst::layout_mut)), &mut params);
            return params;
        }
        Task::Custom(custom) => return custom.params.clone(),
        Task::Linalg(task) => return task.site.iter_mut().map(std::mem::take).collect(),
        Task::Bundle(_)
        | Task::Sequence(_)
        | Task::Scan { .. }
        | Task::Sort(_)
        | Task::TopK(_)
        | Task::Scatter(_)
        | Task::FftPass(_)
        | Task::Fourier(..)
        | Task::SumOverRanks(_) => return Vec::new(),
    };
    let mut params = renumber_scalars(&mut kernel.code.0);
    let starts = operands.iter_mut().map(|operand| &mut operand.start);
    renumber_offsets(starts.chain(kernel.layouts_mut()), &mut params);
    params
}

fn renumber_scalars(insts: &mut [Inst]) -> Vec<ParamId> {
    let mut params = Vec::new();
    for inst in insts {
        if let Opcode::Param(param) = &mut inst.opcode {
            *param = position_or_push(&mut params, *param);
        }
    }
    params
}

fn renumber_offsets<'a>(layouts: impl Iterator<Item = &'a mut Layout>, params: &mut Vec<ParamId>) {
    for (param, _) in layouts.flat_map(|layout| &mut layout.dynamic_offsets) {
        *param = position_or_push(params, *param);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{float_buffers, load, map, plus_one};

    fn steps(drafts: Vec<Draft>, results: &[BufferId]) -> Vec<Step> {
        schedule(drafts.into_iter().map(|draft| vec![draft]).collect(), &float_buffers(&[8; 4]), results)
    }

    #[test]
    fn a_buffer_is_freed_by_its_last_reader_unless_it_is_a_result() {
        let steps = steps(vec![plus_one(&[8], 0, 1), plus_one(&[8], 1, 2), plus_one(&[8], 1, 3)], &[2, 3]);
        let frees: Vec<&[BufferId]> = steps.iter().map(|step| &step.frees[..]).collect();
        assert_eq!(frees, [&[0][..], &[], &[1]]);
    }

    #[test]
    fn equal_work_on_other_buffers_gives_equal_tasks() {
        let steps = steps(vec![plus_one(&[8], 0, 1), plus_one(&[8], 1, 3)], &[3]);
        assert_eq!(format!("{:?}", steps[0].task), format!("{:?}", steps[1].task));
    }

    #[test]
    fn a_copy_can_be_donated_only_a_dead_input() {
        let copy = || Draft { write_mode: WriteMode::InitialCopy, ..map(&load(&[8], 0), 1) };
        assert!(steps(vec![copy()], &[1])[0].can_donate);
        assert!(!steps(vec![copy()], &[0, 1])[0].can_donate);
        assert!(!steps(vec![copy(), plus_one(&[8], 0, 2)], &[1, 2])[0].can_donate);
    }
}

//! From drafts to steps: drops unneeded work, numbers each task's arguments, and finds when buffers die.

use super::draft::{Draft, Role, distinct};
use super::{BufferId, BufferSpec, Layout, Opcode, Step, Task};

/// Removes the stores and drafts that `results` do not need.
pub fn prune(drafts: Vec<Draft>, results: &[BufferId], buffer_count: usize) -> Vec<Draft> {
    let mut needed = vec![false; buffer_count];
    results.iter().for_each(|&buffer| needed[buffer] = true);
    let mut kept = Vec::with_capacity(drafts.len());
    for mut draft in drafts.into_iter().rev() {
        if !draft.writes().into_iter().any(|buffer| needed[buffer]) {
            continue;
        }
        if let Some(kernel) = draft.task.kernel_mut() {
            kernel.stores.retain(|store| needed[store.buffer]);
            kernel.remove_dead_code();
        }
        draft.reads().into_iter().for_each(|buffer| needed[buffer] = true);
        kept.push(draft);
    }
    kept.reverse();
    kept
}

pub fn into_steps(bundles: Vec<Vec<Draft>>, specs: &[BufferSpec], results: &[BufferId]) -> Vec<Step> {
    let mut used_later = vec![false; specs.len()];
    results.iter().for_each(|&buffer| used_later[buffer] = true);
    let mut steps = Vec::with_capacity(bundles.len());
    for drafts in bundles.into_iter().rev() {
        let is_base = drafts[0].role == Role::Base;
        let mut step = joined(drafts.into_iter().map(|draft| step_of(draft, specs)).collect());
        let buffers = step.buffers.iter().map(|(buffer, _)| *buffer);
        step.frees = buffers.filter(|&buffer| !std::mem::replace(&mut used_later[buffer], true)).collect();
        step.can_donate = is_base && step.frees.contains(&step.buffers[0].0);
        steps.push(step);
    }
    steps.reverse();
    steps
}

pub fn step_of(mut draft: Draft, specs: &[BufferSpec]) -> Step {
    let mut buffers = draft.reads();
    let reads = buffers.len();
    buffers.extend(draft.writes());
    Step {
        device: draft.device,
        params: number_arguments(&mut draft.task, &buffers),
        task: draft.task,
        buffers: buffers.into_iter().map(|buffer| (buffer, specs[buffer])).collect(),
        reads,
        frees: Vec::new(),
        can_donate: false,
        node: draft.node,
    }
}

fn joined(mut members: Vec<Step>) -> Step {
    if members.len() == 1 {
        return members.remove(0);
    }
    let mut buffers = distinct(members.iter().flat_map(|member| &member.buffers[..member.reads]).copied());
    let reads = buffers.len();
    buffers.extend(distinct(members.iter().flat_map(|member| &member.buffers[member.reads..]).copied()));
    let params = distinct(members.iter().flat_map(|member| &member.params).copied());
    let (device, node) = (members[0].device, members[0].node);
    Step {
        device,
        task: Task::Bundle(members),
        buffers,
        reads,
        params,
        frees: Vec::new(),
        can_donate: false,
        node,
    }
}

/// Renames buffers and parameters by their places among the step's own, so that equal work has equal
/// source. Gives the parameters.
fn number_arguments(task: &mut Task, buffers: &[BufferId]) -> Vec<usize> {
    let local =
        |buffer: &mut BufferId| *buffer = buffers.iter().position(|own| own == buffer).expect("it is listed");
    let mut params = Vec::new();
    let mut local_param = |param: &mut usize| {
        *param = params.iter().position(|own| own == param).unwrap_or_else(|| {
            params.push(*param);
            params.len() - 1
        });
    };
    let mut layouts: Vec<&mut Layout> = Vec::new();
    let kernel = match task {
        Task::Fused(kernel) => kernel,
        Task::Matmul(matmul, kernel) => {
            for factor in &mut matmul.operands {
                local(&mut factor.buffer);
                layouts.push(&mut factor.start);
            }
            kernel
        }
        Task::Custom(custom) => return custom.params.clone(),
        Task::Bundle(_)
        | Task::Scan { .. }
        | Task::ArgSort(_)
        | Task::TopK(..)
        | Task::Scatter(_)
        | Task::SumOverRanks(_) => {
            return Vec::new();
        }
    };
    for line in &mut kernel.code.0 {
        match &mut line.opcode {
            Opcode::Load(buffer, _) | Opcode::Gather(buffer) => local(buffer),
            Opcode::Param(param) => local_param(param),
            _ => {}
        }
    }
    kernel.stores.iter_mut().for_each(|store| local(&mut store.buffer));
    layouts.extend(kernel.layouts_mut());
    layouts
        .into_iter()
        .flat_map(|layout| &mut layout.dynamic_offsets)
        .for_each(|(param, _)| local_param(param));
    params
}

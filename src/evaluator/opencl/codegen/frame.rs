//! What surrounds the work of an item: its arguments, and the kernel that calls it.

use super::text::storage_type;
use super::{Argument, GROUP, Work};
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Step, Task};

fn has_guard(step: &Step) -> bool {
    match &step.task {
        Task::Bundle(members) => members.iter().any(has_guard),
        task => task.kernel().is_some_and(|kernel| kernel.has_guard()),
    }
}

/// Each argument, with its type and its name.
pub fn arguments(step: &Step) -> impl Iterator<Item = (Argument, String, String)> {
    let mut buffers: Vec<_> =
        (0..).zip(&step.buffers).map(|(at, (_, spec))| (spec.dtype, at < step.reads)).collect();
    let mut params = step.params.len();
    // A sort takes keys and positions, gives both, and is told the length of the runs so far.
    if let (Task::ArgSort(_), &[(keys, _), (positions, _)]) = (&step.task, &buffers[..]) {
        buffers = vec![(keys, true), (positions, true), (keys, false), (positions, false)];
        params = 1;
    }
    let buffers = buffers.into_iter().enumerate().map(|(position, (dtype, is_read))| {
        let kind = format!("__global {}{} *", if is_read { "const " } else { "" }, storage_type(dtype));
        (Argument::Buffer(position), kind, format!("b{position}"))
    });
    let params = (0..params)
        .map(|position| (Argument::Param { position, bytes: 8 }, "ulong ".into(), format!("p{position}")));
    buffers
        .chain(params)
        .chain(has_guard(step).then(|| (Argument::FaultRecord, "__global uint *".into(), "fault".into())))
}

pub fn typed_list(step: &Step) -> String {
    arguments(step).map(|(_, kind, name)| kind + name.as_str()).collect::<Vec<_>>().join(", ")
}

pub fn name_list(step: &Step) -> String {
    arguments(step).map(|(.., name)| name).collect::<Vec<_>>().join(", ")
}

/// The work as the function `$kernel_work`.
pub fn function(step: &Step, work: &Work) -> String {
    let head =
        format!("INLINE void $kernel_work({}, const Item me, __local ulong4 *memory)", typed_list(step));
    work.text.replace("$work", &head)
}

pub fn kernel(step: &Step, work: &Work) -> String {
    // The cap is there to fit two usual groups on a compute unit.
    let attribute = match work.geometry {
        Geometry::Given { local: Some([items, ..]), .. } if items > GROUP || work.local_bytes > 64 << 10 => {
            format!("UNCAPPED_GROUP_OF({items}) ")
        }
        Geometry::Given { local: Some([items, ..]), .. } => format!("GROUP_OF({items}) "),
        _ => String::new(),
    };
    let (memory, pointer) = match work.local_bytes.div_ceil(32) {
        0 => (String::new(), "0"),
        len => (format!("    __local ulong4 memory[{len}];\n"), "memory"),
    };
    format!(
        "{}\n__kernel {attribute}void $kernel({}) {{\n{memory}    $kernel_work({}, launched_item(), {pointer});\n}}\n",
        function(step, work),
        // Only here, since Oclgrind cannot run what a compiler makes of it on an inlined function.
        typed_list(step).replace("*b", "*restrict b"),
        name_list(step)
    )
}

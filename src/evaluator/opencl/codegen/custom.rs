//! A user's own kernel, with its macros set.

use super::{Argument, Generated, Variant};
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::Parameter;
use crate::plan::CustomTask;

pub fn variants(task: &CustomTask) -> Vec<Variant> {
    let op = &task.call.op;
    op.settings[..if op.is_tunable { op.settings.len() } else { 1 }].iter().cloned().map(Variant).collect()
}

pub fn generate(task: &CustomTask, variant: &Variant) -> Generated {
    let op = &task.call.op;
    let setting =
        op.settings.iter().position(|setting| *setting == variant.0).expect("the variant is one of the op's");
    let mut text: String =
        variant.0.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
    // So that the driver's messages name the user's own file and line.
    let file: String = op
        .origin
        .file
        .chars()
        .map(|c| if c.is_alphanumeric() || "./-_<> ".contains(c) { c } else { '_' })
        .collect();
    text += &format!("#line {} \"{file}\"\n{}\n", op.origin.line, op.source);
    let (global, local) = task.ranges[setting];
    (text, Geometry::Given { global, local, is_padded: op.is_padded })
}

pub fn arguments(task: &CustomTask) -> Vec<Argument> {
    let (mut buffers, mut params) = (0.., 0..);
    let argument = |parameter: &Parameter| match parameter.dtype.filter(|_| !parameter.is_pointer) {
        Some(dtype) => params.next().map(|position| Argument::Param { position, bytes: dtype.width() }),
        None => buffers.next().map(Argument::Buffer),
    };
    task.call.op.parameters.iter().filter_map(argument).collect()
}

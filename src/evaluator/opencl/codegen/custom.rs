//! A user's own kernel, with its macros set.

use std::sync::Arc;

use super::{Argument, Dialect, Source, Variant};
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::Parameter;
use crate::plan::CustomTask;

pub fn variants(task: &CustomTask) -> Vec<Variant> {
    let op = &task.call.op;
    op.settings[..if op.is_tunable { op.settings.len() } else { 1 }].iter().cloned().map(Variant).collect()
}

pub fn generate(task: &CustomTask, variant: &Variant, name_of: impl Fn(&str) -> String) -> Source {
    let op = &task.call.op;
    let setting =
        op.settings.iter().position(|setting| *setting == variant.0).expect("the variant is one of the op's");
    let macros: String = variant.0.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
    let (global, local) = task.ranges[setting];
    let text = macros + op.source.as_str();
    Source {
        name: name_of(&text),
        dialect: Dialect::User(UserProgram::new(task, variant)),
        arguments: arguments(task),
        geometry: Geometry::Given { global, local, is_padded: op.is_padded },
        text,
    }
}

/// A user's kernel as a program of its own.
pub struct UserProgram {
    pub entry: String,
    /// Each line has the number that it has in the user's file. Some drivers ignore `#line`.
    pub text: String,
    pub options: String,
    file: Arc<str>,
}

impl UserProgram {
    fn new(task: &CustomTask, variant: &Variant) -> UserProgram {
        let op = &task.call.op;
        UserProgram {
            entry: op.entry.clone(),
            text: format!("{}{}\n", "\n".repeat(op.origin.line as usize - 1), op.source),
            options: variant.0.iter().map(|(name, value)| format!(" -D{name}={value}")).collect(),
            file: op.origin.file.clone(),
        }
    }

    /// The driver's log, with the user's file in place of whatever the driver calls the source.
    pub fn relabel(&self, log: &str) -> String {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let relabel = |word: &str| match word.split(':').collect::<Vec<_>>()[..] {
            [file, line, column, ..] if is_number(line) && is_number(column) && !file.ends_with(".h") => {
                format!("{}{}", self.file, &word[file.len()..])
            }
            _ => word.into(),
        };
        log.split_inclusive([' ', '\n']).map(relabel).collect()
    }
}

fn arguments(task: &CustomTask) -> Vec<Argument> {
    let (mut buffers, mut params) = (0.., 0..);
    let argument = |parameter: &Parameter| match parameter.dtype.filter(|_| !parameter.is_pointer) {
        Some(dtype) => params.next().map(|position| Argument::Param { position, bytes: dtype.width() }),
        None => buffers.next().map(Argument::Buffer),
    };
    task.call.op.parameters.iter().filter_map(argument).collect()
}

//! Prepares a user's own kernel. Its text is built as it was written, with one setting of its macros.

use std::sync::Arc;

use super::{Argument, Dialect, Source, Variant, kernel_name};
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::Setting;
use crate::plan::{CustomTask, Step};

pub fn variants(task: &CustomTask) -> Vec<Variant> {
    let op = &task.call.op;
    let settings = if op.is_tunable { &op.settings[..] } else { &op.settings[..1] };
    settings.iter().cloned().map(Variant::Custom).collect()
}

pub fn generate(step: &Step, task: &CustomTask, setting: &Setting) -> Source {
    let op = &task.call.op;
    let mut text: String = setting.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
    text.push_str(&op.source);
    Source {
        name: kernel_name(step, &text),
        text,
        dialect: Dialect::User(UserProgram::new(task, setting)),
        arguments: arguments(task),
        geometry: geometry(task, setting),
        // The program has no prelude, and so enables what it needs itself.
        uses_float64: false,
        unpacks: false,
    }
}

pub fn geometry(task: &CustomTask, setting: &Setting) -> Geometry {
    let op = &task.call.op;
    let position = op.settings.iter().position(|own| own == setting).expect("the setting is one of the op's");
    let (global, local) = task.ranges[position];
    Geometry::Explicit { global, local, is_padded: op.is_padded }
}

fn arguments(task: &CustomTask) -> Vec<Argument> {
    let mut arguments = Vec::new();
    let mut buffers = 0;
    let mut params = 0;
    for parameter in &task.call.op.parameters {
        match parameter.dtype {
            Some(dtype) if !parameter.is_pointer => {
                arguments.push(Argument::Param { position: params, bytes: dtype.width() });
                params += 1;
            }
            _ => {
                arguments.push(Argument::Buffer(buffers));
                buffers += 1;
            }
        }
    }
    arguments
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
    fn new(task: &CustomTask, setting: &Setting) -> UserProgram {
        let op = &task.call.op;
        UserProgram {
            entry: op.entry.clone(),
            text: format!("{}{}\n", "\n".repeat(op.origin.line as usize - 1), op.source),
            options: setting.iter().map(|(name, value)| format!(" -D{name}={value}")).collect(),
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

//! Prepares a user's own kernel. Its text is built as it was written, with one setting of its macros.

use std::sync::Arc;

use super::{Argument, Dialect, Source, Variant, kernel_name};
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::{KernelText, LineOrigin, Setting};
use crate::plan::{CustomTask, Step};

pub fn variants(task: &CustomTask) -> Vec<Variant> {
    let op = &task.call.op;
    let settings = if op.is_tunable { &op.settings[..] } else { &op.settings[..1] };
    settings.iter().cloned().map(Variant::Custom).collect()
}

pub fn generate(step: &Step, task: &CustomTask, setting: &Setting) -> Source {
    let op = &task.call.op;
    // This text is shown and names the kernel. The driver gets the `UserProgram`.
    let mut text = String::new();
    if !op.options.is_empty() {
        text = format!("// Built with {}\n", op.options);
    }
    text.extend(setting.iter().map(|(name, value)| format!("#define {name} {value}\n")));
    text.push_str(&op.source.code);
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
    for (index, parameter) in task.call.op.local_parameters.iter().enumerate() {
        arguments.insert(parameter.position, Argument::Local(index));
    }
    arguments
}

/// A user's kernel as a program of its own.
pub struct UserProgram {
    pub entry: String,
    pub source: Arc<KernelText>,
    /// The setting's macros, and then the user's options.
    pub options: String,
}

impl UserProgram {
    fn new(task: &CustomTask, setting: &Setting) -> UserProgram {
        let op = &task.call.op;
        let macros: String = setting.iter().map(|(name, value)| format!("-D{name}={value} ")).collect();
        let options = format!("{macros}{}", op.options).trim_end().into();
        UserProgram { entry: op.entry.clone(), source: op.source.clone(), options }
    }

    /// It starts at the line that it has in the user's file, for the sake of a debugger's messages.
    pub fn text(&self) -> String {
        format!("{}{}\n", "\n".repeat(self.blank_lines()), self.source.code)
    }

    fn blank_lines(&self) -> usize {
        self.source.lines[0].origin.line as usize - 1
    }

    /// The line of [`UserProgram::text`] with this number, or past its end the last, and where it was typed.
    pub fn line(&self, number: usize) -> Option<(&str, &LineOrigin)> {
        let count = number.checked_sub(self.blank_lines())?;
        self.source.code.lines().zip(&self.source.lines).take(count).last()
    }
}

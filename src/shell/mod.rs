//! The shell: typed or piped input, and its `:` commands.

mod commands;
mod completion;
mod device_check;
mod editor;
mod graph;
mod highlight;
mod history;
mod listings;
mod profile;
mod tables;
mod tune;

use std::io::BufRead;
use std::rc::Rc;

pub use device_check::check_device;

use crate::console::Stream;
use crate::error::invalid;
use crate::runtime::Runtime;
use crate::script::{Failure, Interpreter};

pub struct Shell {
    runtime: Rc<Runtime>,
    pub interpreter: Interpreter,
    has_quit: bool,
    /// At the prompt, a tensor's values are followed by its shape, dtype and device.
    describes_tensors: bool,
}

/// A final `;` hides the value of typed input.
fn hides_value(input: &str) -> bool {
    let ends_statement = |line: &str| line.split("//").any(|code| code.trim_end().ends_with(';'));
    input.trim_end().lines().last().is_some_and(ends_statement)
}

impl Shell {
    pub fn new(runtime: Rc<Runtime>, args: &[String]) -> Shell {
        Shell {
            interpreter: Interpreter::new(runtime.clone(), args),
            runtime,
            has_quit: false,
            describes_tensors: false,
        }
    }

    /// Runs code or a `:` command, and prints its value, unless `quiet`.
    pub fn execute(&mut self, input: &str, quiet: bool) -> Result<(), Failure> {
        if let Some(command) = input.trim().strip_prefix(':') {
            self.interpreter.skip_input(input);
            return commands::run(self, command);
        }
        let outcome = self.interpreter.run_input(input)?;
        if quiet {
            return Ok(());
        }
        if self.describes_tensors
            && let Some([values, line]) = self.interpreter.describe_tensor(&outcome)?
        {
            let is_dim = self.runtime.console.screen(Stream::Results).has_colour;
            self.runtime.console.print(format_args!(
                "{values}\n{}",
                if is_dim { highlight::painted(&line, highlight::DIM) } else { line }
            ));
        } else if let Some(text) = self.interpreter.show(outcome)? {
            self.runtime.console.print(text);
        }
        Ok(())
    }

    fn execute_typed(&mut self, input: &str) -> Result<(), Failure> {
        self.execute(input, hides_value(input))
    }

    fn needs_more(&self, input: &str) -> bool {
        !input.trim_start().starts_with(':') && self.interpreter.is_unfinished(input)
    }

    /// Runs lines as the prompt would, but stops at the first error.
    pub fn run_piped(&mut self, lines: impl BufRead) -> Result<(), Failure> {
        self.interpreter.input_name = "<stdin>";
        let mut pending: Vec<String> = Vec::new();
        for (number, line) in (1..).zip(lines.lines()) {
            let line =
                line.map_err(|error| invalid!("line {number} of the input cannot be read: {error}"))?;
            let line = line.trim_start_matches('\u{feff}');
            pending.push(if number == 1 && line.starts_with("#!") { String::new() } else { line.into() });
            if !self.needs_more(&pending.join("\n")) {
                self.execute_typed(&std::mem::take(&mut pending).join("\n"))?;
            }
            if self.has_quit {
                break;
            }
        }
        if pending.is_empty() { Ok(()) } else { self.execute_typed(&pending.join("\n")) }
    }
}

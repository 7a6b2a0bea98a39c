//! The shell: typed or piped input, and its `:` commands.

mod commands;
mod device_check;
mod editor;
mod graph;
mod listings;
mod profile;
mod tables;
mod tune;

use std::io::BufRead;

pub use device_check::check_device;

use crate::console;
use crate::error::invalid;
use crate::script::{Failure, Interpreter};

pub struct Shell {
    pub interpreter: Interpreter,
    has_quit: bool,
}

impl Shell {
    pub fn new(args: &[String]) -> Shell {
        Shell { interpreter: Interpreter::new(args), has_quit: false }
    }

    /// Runs code or a `:` command, and prints its value, unless `quiet`.
    pub fn execute(&mut self, input: &str, quiet: bool) -> Result<(), Failure> {
        if let Some(command) = input.trim().strip_prefix(':') {
            self.interpreter.skip_input(input);
            return commands::run(self, command);
        }
        let outcome = self.interpreter.run_input(input)?;
        if !quiet && let Some(text) = self.interpreter.show(outcome)? {
            console::print(text);
        }
        Ok(())
    }

    /// As at the prompt, where a final `;` hides the value.
    fn execute_typed(&mut self, input: &str) -> Result<(), Failure> {
        let ends_statement = |line: &str| line.split("//").any(|code| code.trim_end().ends_with(';'));
        self.execute(input, input.trim_end().lines().last().is_some_and(ends_statement))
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

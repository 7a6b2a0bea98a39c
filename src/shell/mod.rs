//! The shell takes typed or piped input. It hands code to the interpreter and prints the values, and runs the
//! `:` commands itself. `commands` lists those, and `editor` is the interactive prompt. `cells` is what
//! a notebook asks of it.

mod arguments;
mod cells;
mod commands;
mod completion;
mod device_check;
mod device_diagnosis;
mod editor;
pub mod examples;
mod graph;
mod highlight;
mod history;
mod listings;
mod profile;
mod profile_table;
mod relay;
mod system;
mod tables;
mod tune;

use std::fmt::Display;
use std::io;
use std::rc::Rc;

pub use cells::Completeness;
pub use device_check::check_device;

use crate::console::{Screen, Stream, Table};
use crate::error::invalid;
use crate::runtime::Runtime;
use crate::script::{Failure, Interpreter, Outcome, Transcript};

pub struct Shell {
    runtime: Rc<Runtime>,
    pub interpreter: Interpreter,
    has_quit: bool,
    /// At the prompt, a tensor's values are followed by its shape, dtype and device.
    describes_tensors: bool,
    /// What was last typed that is no command, for `:edit`.
    last_code: String,
    /// A notebook shows tables, but has no terminal for other programs to use.
    is_notebook: bool,
}

fn is_command(input: &str) -> bool {
    input.trim_start().starts_with(':')
}

/// A final `;` hides the value of typed input.
fn hides_value(input: &str) -> bool {
    let ends_statement = |line: &str| line.split("//").any(|code| code.trim_end().ends_with(';'));
    let has_code = |line: &&str| !line.trim_start().starts_with("//") && !line.trim().is_empty();
    input.lines().rfind(has_code).is_some_and(ends_statement)
}

impl Shell {
    pub fn new(runtime: Rc<Runtime>, args: &[String]) -> Shell {
        Shell {
            interpreter: Interpreter::new(runtime.clone(), args),
            runtime,
            has_quit: false,
            describes_tensors: false,
            last_code: String::new(),
            is_notebook: false,
        }
    }

    /// Says that a person will come to the prompt. From now on, what runs is kept for `:save`.
    pub fn expect_prompt(&mut self) {
        self.interpreter.transcript = Transcript::start(&self.runtime);
    }

    fn has_prompt(&self) -> bool {
        self.interpreter.transcript.is_started()
    }

    /// Runs code or a `:` command, and prints its value, unless `quiet`.
    pub fn execute(&mut self, input: &str, quiet: bool) -> Result<(), Failure> {
        if let Some(command) = input.trim().strip_prefix(':') {
            self.interpreter.skip_input(input);
            return commands::run(self, command);
        }
        let outcome = self.interpreter.run_input(input)?;
        if quiet {
            // `ans` holds the value, which would put this warning off until another takes its place.
            outcome.tensors().iter().for_each(|tensor| tensor.warn_if_never_run());
        }
        if quiet || outcome.is_nothing() || self.runtime.console.carries_data() && !self.has_prompt() {
            return Ok(());
        }
        self.show(outcome)?;
        self.interpreter.transcript.mark_as_shown();
        Ok(())
    }

    fn show(&mut self, outcome: Outcome) -> Result<(), Failure> {
        let console = &self.runtime.console;
        if self.describes_tensors
            && let Some(described) = self.interpreter.describe_tensor(&outcome)?
        {
            let mut summary = described.summary;
            if self.screen().has_colour {
                summary = highlight::styled(&summary, highlight::DIM);
            }
            console.show_value(&format!("{}\n{summary}", described.values), None);
        } else if self.is_notebook
            && let Some(table) = self.interpreter.tabulate(&outcome)?
        {
            console.show_value(&tables::lay_out(&table, self.screen()), Some(&table));
        } else if let Some(text) = self.interpreter.show(outcome)? {
            console.show_value(&text, None);
        }
        Ok(())
    }

    /// Runs the expression that a command was given.
    fn evaluate(&mut self, expression: &str) -> Result<Outcome, Failure> {
        self.interpreter.run_text("<command>", expression)
    }

    fn screen(&self) -> Screen {
        self.runtime.console.screen(Stream::Results)
    }

    fn print(&self, text: impl Display) {
        self.runtime.console.print(text);
    }

    fn print_table<const N: usize>(&self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let table = Table::new(header, rows);
        self.runtime.console.show_table(&tables::lay_out(&table, self.screen()), &table);
    }

    fn execute_typed(&mut self, input: &str) -> Result<(), Failure> {
        self.execute(input, hides_value(input))
    }

    fn needs_more(&self, input: &str) -> bool {
        !is_command(input) && self.interpreter.is_unfinished(input)
    }

    /// Runs lines as the prompt would, but stops at the first error.
    pub fn run_piped(&mut self, lines: impl Iterator<Item = io::Result<String>>) -> Result<(), Failure> {
        self.interpreter.start_input("<stdin>");
        self.runtime.console.reserve_input_for_script();
        let mut pending: Vec<String> = Vec::new();
        for (number, line) in (1..).zip(lines) {
            let line =
                line.map_err(|error| invalid!("line {number} of the input cannot be read: {error}"))?;
            let is_shebang = number == 1 && line.starts_with("#!");
            pending.push(if is_shebang { String::new() } else { line });
            let input = pending.join("\n");
            if !self.needs_more(&input) {
                pending.clear();
                self.execute_typed(&input)?;
            }
            if self.has_quit {
                break;
            }
        }
        if pending.is_empty() { Ok(()) } else { self.execute_typed(&pending.join("\n")) }
    }
}

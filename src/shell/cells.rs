//! What a notebook asks of the shell: to run a cell, and to complete, explain or judge one that is being typed.

use std::mem::take;
use std::rc::Rc;

use rustyline::completion::FilenameCompleter;

use super::completion::{self, Offer};
use super::{Shell, commands, is_command};
use crate::runtime::Runtime;
use crate::script::{self, Failure, first_word, last_word};

pub enum Completeness {
    Complete,
    /// More lines could complete it.
    Unfinished,
    Invalid,
}

impl Shell {
    pub fn for_notebook(runtime: Rc<Runtime>) -> Shell {
        let mut shell = Shell { describes_tensors: true, is_notebook: true, ..Shell::new(runtime, &[]) };
        shell.expect_prompt();
        shell
    }

    /// Runs code and `:` commands as the prompt runs a pasted block. Reports call it `name`.
    pub fn run_cell(&mut self, name: &str, cell: &str) -> Result<(), Failure> {
        self.interpreter.start_cell(name, cell);
        self.execute_block(cell)?;
        if take(&mut self.has_quit) { Err(Failure::Exit(0)) } else { Ok(()) }
    }

    /// An expression's value, as `print` would show it.
    pub fn text_of(&mut self, expression: &str) -> Result<String, Failure> {
        let outcome = self.evaluate(expression)?;
        Ok(self.interpreter.show(outcome)?.unwrap_or_default())
    }

    pub fn completeness(&self, cell: &str) -> Completeness {
        let pieces = self.split_at_commands(cell);
        if pieces.last().is_some_and(|last| self.needs_more(last)) {
            Completeness::Unfinished
        } else if pieces.iter().all(|piece| is_command(piece) || self.interpreter.parses(piece)) {
            Completeness::Complete
        } else {
            Completeness::Invalid
        }
    }

    /// Takes the text before the cursor. Gives the offset from which it may be replaced, and by what.
    pub fn complete(&self, before: &str) -> (usize, Vec<String>) {
        let piece = self.split_at_commands(before).pop().unwrap_or_default();
        let names = self.interpreter.defined_names();
        match completion::offer(&piece, &names, &self.runtime.devices) {
            Offer::Words(start, words) => (before.len() - piece.len() + start, words),
            Offer::Paths => {
                let line = last_line(before);
                let found = FilenameCompleter::new().complete_path(line, line.len());
                let (start, paths) = found.unwrap_or((line.len(), Vec::new()));
                (before.len() - line.len() + start, paths.into_iter().map(|path| path.replacement).collect())
            }
        }
    }

    /// The help for the word at the cursor, or else for the call that the cursor is in. It runs nothing.
    pub fn explain(&self, before: &str, after: &str) -> Option<String> {
        let start_of_word = last_word(before);
        let word = format!("{start_of_word}{}", first_word(after));
        let lead = last_line(&before[..before.len() - start_of_word.len()]).trim_start();
        if lead == ":" {
            return commands::help_on(&word);
        }
        // A variable may have a function's name.
        let is_function = lead.ends_with('.') || after[first_word(after).len()..].starts_with('(');
        let variable = if is_function { None } else { self.describe_variable(&word) };
        variable
            .or_else(|| help_on_function(&word))
            .or_else(|| help_on_function(completion::open_call(before)?))
    }

    fn describe_variable(&self, name: &str) -> Option<String> {
        let value = self.interpreter.variable(name)?;
        Some(match value.as_tensor().filter(|tensor| tensor.has_value) {
            Some(tensor) => format!("{name}: a tensor of shape {}, {}", tensor.shape, tensor.dtype),
            None => format!("{name}: {}", value.describe()),
        })
    }
}

fn last_line(text: &str) -> &str {
    text.rsplit_once('\n').map_or(text, |(_, line)| line)
}

/// Unlike `:help`, it does not search.
fn help_on_function(name: &str) -> Option<String> {
    script::vocabulary().methods.contains(&name).then(|| script::help_on(name).ok())?
}

//! The interactive prompt reads input through rustyline, with history, completion, hints and colours, and
//! hands each complete piece to the shell.

use std::borrow::Cow;
use std::rc::Rc;

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter, HistoryHinter};
use rustyline::history::DefaultHistory;
use rustyline::validate::Validator;
use rustyline::{ColorMode, CompletionType, Config, Context, Editor, Helper};

use super::completion::{self, Offer};
use super::highlight::{DIM, highlight, styled};
use super::history::{History, MAX_ENTRIES};
use super::{Shell, is_command};
use crate::error::invalid;
use crate::evaluator::Devices;
use crate::script::Failure;
use crate::{console, files};

struct EditorHelper {
    /// The user's variables and functions.
    names: Vec<String>,
    paths: FilenameCompleter,
    devices: Rc<Devices>,
}

/// Grey text after the cursor. The right arrow takes it if it comes from the history.
struct Suggestion {
    text: String,
    is_from_history: bool,
}

impl Hint for Suggestion {
    fn display(&self) -> &str {
        &self.text
    }

    fn completion(&self) -> Option<&str> {
        self.is_from_history.then_some(&self.text)
    }
}

impl Completer for EditorHelper {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let pair = |word: String| Pair { display: word.clone(), replacement: word };
        // At the start of a line, Tab indents.
        if line[..cursor].rsplit('\n').next().is_some_and(|current| current.trim().is_empty()) {
            return Ok((cursor, vec![pair("    ".into())]));
        }
        match completion::offer(&line[..cursor], &self.names, &self.devices) {
            Offer::Words(start, words) => Ok((start, words.into_iter().map(pair).collect())),
            Offer::Paths => self.paths.complete_path(line, cursor),
        }
    }
}

impl Hinter for EditorHelper {
    type Hint = Suggestion;

    fn hint(&self, line: &str, cursor: usize, context: &Context) -> Option<Suggestion> {
        // Without colour, a hint would look like typed text.
        if cursor < line.len() || !console::allows_colour() {
            return None;
        }
        if let Some(parameters) = completion::parameters(line) {
            return Some(Suggestion { text: parameters.into(), is_from_history: false });
        }
        let text = HistoryHinter::new().hint(line, cursor, context).filter(|rest| !rest.contains('\n'))?;
        Some(Suggestion { text, is_from_history: true })
    }
}

impl Highlighter for EditorHelper {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        highlight(line).into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        styled(hint, DIM).into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Validator for EditorHelper {}
impl Helper for EditorHelper {}

fn new_editor() -> rustyline::Result<Editor<EditorHelper, DefaultHistory>> {
    let colour = if console::allows_colour() { ColorMode::Enabled } else { ColorMode::Disabled };
    let config = Config::builder()
        .max_history_size(MAX_ENTRIES)?
        .completion_type(CompletionType::List)
        .color_mode(colour);
    Editor::with_config(config.build())
}

impl Shell {
    /// Reads and runs input until Ctrl-D, `:quit` or `exit`. An error is shown, and the shell lives on.
    pub fn run_prompt(&mut self) -> Result<(), Failure> {
        let terminal_failure = |error: ReadlineError| Failure::from(invalid!("the terminal failed: {error}"));
        let mut editor = new_editor().map_err(terminal_failure)?;
        let history = History::open();
        for entry in history.entries() {
            editor.add_history_entry(entry).map_err(terminal_failure)?;
        }
        self.print(format_args!(
            "tensorsh {}. Type :help for help, and :quit or Ctrl-D to leave.",
            env!("CARGO_PKG_VERSION")
        ));
        self.run_init_file()?;
        self.describes_tensors = true;
        let mut pending: Vec<String> = Vec::new();
        while !self.has_quit {
            editor.set_helper(Some(EditorHelper {
                names: self.interpreter.defined_names(),
                paths: FilenameCompleter::new(),
                devices: self.runtime.devices.clone(),
            }));
            match editor.readline(if pending.is_empty() { "ts> " } else { "... " }) {
                Ok(line) => pending.push(line),
                Err(ReadlineError::Interrupted) => {
                    pending.clear();
                    continue;
                }
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(terminal_failure(error)),
            }
            let input = pending.join("\n");
            if self.split_at_commands(&input).last().is_some_and(|last| self.needs_more(last)) {
                continue;
            }
            pending.clear();
            if editor.add_history_entry(&input).map_err(terminal_failure)? {
                history.add(&input);
            }
            let result = self.execute_block(&input);
            self.show_failure(result)?;
            self.runtime.console.interrupt.take();
            self.runtime.console.finish_line();
        }
        Ok(())
    }

    /// Runs what was typed, pasted or edited, up to the first error.
    pub(super) fn execute_block(&mut self, block: &str) -> Result<(), Failure> {
        for piece in self.split_at_commands(block) {
            if !is_command(&piece) && !piece.trim().is_empty() {
                self.last_code.clone_from(&piece);
            }
            self.execute_typed(&piece)?;
            if self.has_quit {
                break;
            }
        }
        Ok(())
    }

    fn run_init_file(&mut self) -> Result<(), Failure> {
        let Some(folder) = files::config_folder() else { return Ok(()) };
        let path = folder.join("init.rhai");
        let result = if path.exists() { self.interpreter.run_init_file(&path) } else { Ok(()) };
        self.show_failure(result)
    }

    /// Only `exit` is passed on, to end the shell.
    fn show_failure(&self, result: Result<(), Failure>) -> Result<(), Failure> {
        match result {
            Ok(()) | Err(Failure::Exit(_)) => return result,
            Err(failure) => self.runtime.console.note(failure),
        }
        Ok(())
    }

    /// A pasted block may hold `:` commands among its code.
    pub(super) fn split_at_commands(&self, block: &str) -> Vec<String> {
        let mut pieces: Vec<String> = Vec::new();
        for line in block.split('\n') {
            match pieces.last_mut() {
                Some(last) if !is_command(last) && (!is_command(line) || self.needs_more(last)) => {
                    last.extend(["\n", line])
                }
                _ => pieces.push(line.into()),
            }
        }
        pieces
    }
}

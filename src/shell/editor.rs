//! The prompt, with line editing and history.

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::Shell;
use crate::error::invalid;
use crate::script::Failure;
use crate::{console, files};

impl Shell {
    /// Reads and runs input until Ctrl-D or `:quit`. An error is shown, and the shell lives on.
    pub fn run_prompt(&mut self) -> Result<(), Failure> {
        let terminal_failure = |error: ReadlineError| Failure::from(invalid!("the terminal failed: {error}"));
        let config = rustyline::Config::builder().max_history_size(10_000).map_err(terminal_failure)?.build();
        let mut editor = DefaultEditor::with_config(config).map_err(terminal_failure)?;
        // History is a convenience, so a folder that cannot be written is no error.
        let history = files::data_file("history").filter(|path| files::create_parent(path).is_ok());
        if let Some(path) = &history {
            let _ = editor.load_history(path);
        }
        console::print(format_args!(
            "tensorsh {}. Type :help for help, and :quit or Ctrl-D to leave.",
            env!("CARGO_PKG_VERSION")
        ));
        let mut pending: Vec<String> = Vec::new();
        while !self.has_quit {
            match editor.readline(if pending.is_empty() { "ts> " } else { "... " }) {
                Ok(line) => pending.push(line),
                Err(ReadlineError::Interrupted) => {
                    pending.clear();
                    continue;
                }
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(terminal_failure(error)),
            }
            if self.needs_more(&pending.join("\n")) {
                continue;
            }
            let input = std::mem::take(&mut pending).join("\n");
            if let (Ok(true), Some(path)) = (editor.add_history_entry(&input), &history) {
                let _ = editor.append_history(path);
            }
            if let Err(failure) = self.execute_typed(&input) {
                console::note(failure);
            }
            console::take_interrupt();
        }
        Ok(())
    }
}

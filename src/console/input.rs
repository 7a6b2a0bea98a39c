//! Reads lines from standard input, with editing if that is a terminal.

use std::io::{self, stdin};

use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use crate::error::{Error, Result, invalid};

/// The next line without its ending. It holds no lock afterwards, so a piped script can read the lines below it.
pub fn piped_line() -> Option<io::Result<String>> {
    let line = stdin().lines().next()?;
    Some(line.map(|line| line.trim_start_matches('\u{feff}').into()))
}

/// Made at its first use. It remembers the lines that it has read.
#[derive(Default)]
pub struct LineEditor(Option<DefaultEditor>);

impl LineEditor {
    pub fn read(&mut self, prompt: &str) -> Result<Option<String>> {
        match self.edit(prompt) {
            Ok(line) => Ok(Some(line)),
            Err(ReadlineError::Eof) => Ok(None),
            Err(ReadlineError::Interrupted) => Err(Error::Interrupted),
            Err(error) => Err(invalid!("the terminal cannot be read: {error}")),
        }
    }

    fn edit(&mut self, prompt: &str) -> rustyline::Result<String> {
        let editor = match &mut self.0 {
            Some(editor) => editor,
            None => {
                // The prompt belongs on the terminal, even if the results go to a file.
                let config = Config::builder().behavior(Behavior::PreferTerm).auto_add_history(true);
                self.0.insert(DefaultEditor::with_config(config.build())?)
            }
        };
        editor.readline(prompt)
    }
}

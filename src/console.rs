//! The process's link to its terminal: results, warnings and Ctrl-C.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Writes to stdout. A reader that has gone away ends the process quietly.
pub fn write(text: &str) {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => {
            note(format_args!("error: cannot write to standard output: {error}"));
            std::process::exit(1)
        }
    }
}

pub fn print(line: impl Display) {
    write(&format!("{line}\n"));
}

/// Writes a line to stderr. Unlike `eprintln!`, it survives a closed stream.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Rewrites one line of progress, if stderr is a terminal. Empty text clears it.
pub fn status(text: &str) {
    if io::stderr().is_terminal() {
        // Wrapping is off while it is written, so that a long line can be erased again.
        let _ = write!(io::stderr(), "\r\x1b[K\x1b[?7l{text}\x1b[?7h");
    }
}

/// Whether the user allows colour, on a stream that is a terminal.
pub fn allows_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Makes Ctrl-C raise a flag. A second one, before the first was acted on, ends the process.
pub fn catch_interrupts() {
    let _ = ctrlc::set_handler(|| {
        if INTERRUPTED.swap(true, Ordering::Relaxed) {
            std::process::exit(130);
        }
    });
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub fn check_interrupt() -> Result<()> {
    if interrupted() { Err(Error::Interrupted) } else { Ok(()) }
}

/// Lowers the flag, and tells whether it was up.
pub fn take_interrupt() -> bool {
    INTERRUPTED.swap(false, Ordering::Relaxed)
}

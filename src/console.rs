//! The process's link to its terminal: results, warnings and Ctrl-C.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Result};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// The line of progress that stands below all other output.
static STATUS: Mutex<String> = Mutex::new(String::new());
/// Whether the terminal's last line holds output, which a line of progress would erase.
static IS_MID_LINE: AtomicBool = AtomicBool::new(false);

/// Writes to stdout. A reader that has gone away ends the process quietly.
pub fn write(text: &str) {
    let mut stdout = io::stdout().lock();
    let written = above_status(|| {
        if !text.is_empty() && stdout.is_terminal() {
            IS_MID_LINE.store(!text.ends_with('\n'), Ordering::Relaxed);
        }
        stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
    });
    match written {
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
    let line = format!("{line}\n");
    let _ = above_status(|| {
        IS_MID_LINE.store(false, Ordering::Relaxed);
        io::stderr().write_all(line.as_bytes())
    });
}

/// Rewrites one line of progress, if stderr is a terminal. Empty text clears it.
pub fn status(text: &str) {
    if let (true, Ok(mut status)) = (io::stderr().is_terminal(), STATUS.lock()) {
        text.clone_into(&mut status);
        draw_status(text);
    }
}

/// Whether the user allows colour, on a stream that is a terminal.
pub fn allows_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Moves to a fresh line of the terminal, if output has left one unfinished.
pub fn finish_line() {
    if IS_MID_LINE.load(Ordering::Relaxed) {
        note("");
    }
}

fn draw_status(text: &str) {
    if !IS_MID_LINE.load(Ordering::Relaxed) {
        // Wrapping is off while it is written, so that a long line can be erased again.
        let _ = io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{text}\x1b[?7h").as_bytes());
    }
}

/// Takes the line of progress away while `output` writes.
fn above_status<T>(output: impl FnOnce() -> T) -> T {
    let Some(status) = STATUS.lock().ok().filter(|status| !status.is_empty()) else { return output() };
    draw_status("");
    let result = output();
    draw_status(&status);
    result
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// Unless a warning on this subject was given before.
pub fn warn_once(subject: &str, message: impl Display) {
    static SUBJECTS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SUBJECTS.lock().is_ok_and(|mut known| !known.contains(subject) && known.insert(subject.into())) {
        warn(message);
    }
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

//! A runtime's link to its user: the one way out for text, warnings, progress and pictures, and the flag that
//! Ctrl-C raises.
//!
//! Every layer that has something to say is handed a [`Console`]. The front end chooses the [`Sink`] behind it,
//! so nothing else knows whether there is a terminal.

mod input;
mod interrupt;
mod pipes;
mod terminal;

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

pub use input::piped_line;
pub use interrupt::{Interrupt, Mask};
use rustc_hash::FxHashSet;
pub use terminal::{Terminal, allows_colour, catch_ctrl_c, raw_output, statistics};

use crate::error::{Result, bail};

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    /// What a script prints.
    Results,
    /// Errors and remarks, which stay apart from the results.
    Messages,
}

/// What a stream can show.
#[derive(Clone, Copy)]
pub struct Screen {
    /// Columns and rows, if the stream is a terminal.
    pub size: Option<[usize; 2]>,
    pub has_colour: bool,
}

/// A figure that a sink draws in the form that suits it.
pub trait Picture {
    fn to_text(&self, screen: Screen, interrupt: &Interrupt) -> Result<String>;

    fn to_png(&self, interrupt: &Interrupt) -> Result<Png>;
}

pub struct Png {
    pub bytes: Vec<u8>,
    /// The width and height to show it at, which are less than its pixels.
    pub size: [usize; 2],
}

/// Rows of text under a header.
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Table {
        Table { header: header.map(String::from).into(), rows: rows.into_iter().map(Vec::from).collect() }
    }
}

/// Text that stays text within an element of HTML or SVG.
pub fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The display of one running task. Dropping it ends the display.
pub trait Progress {
    fn update(&mut self, done: u64, message: &str);

    /// Whether its last state stays in view once the task has finished.
    fn stays(&self) -> bool;
}

/// Where a runtime's output goes. The provided methods suit one that takes only plain text.
pub trait Sink {
    fn write(&self, stream: Stream, text: &str);

    fn warn(&self, message: &str) {
        self.write(Stream::Messages, &format!("warning: {message}\n"));
    }

    /// Shows a table, which `text` lays out in characters.
    fn show_table(&self, text: &str, _table: &Table) {
        self.write(Stream::Results, &format!("{text}\n"));
    }

    /// Shows the value of typed input, which may be a table.
    fn show_value(&self, text: &str, _table: Option<&Table>) {
        self.write(Stream::Results, &format!("{text}\n"));
    }

    fn draw(&self, picture: &dyn Picture, interrupt: &Interrupt) -> Result<()> {
        let text = picture.to_text(self.screen(Stream::Results), interrupt)?;
        self.write(Stream::Results, &text);
        Ok(())
    }

    /// Starts to show a task of `total` steps, or one that has only messages. `None` if nobody would see it.
    fn start_progress(&self, _total: Option<u64>) -> Option<Box<dyn Progress>> {
        None
    }

    fn screen(&self, _stream: Stream) -> Screen {
        Screen { size: None, has_colour: false }
    }

    /// Moves to a fresh line, if output has left one unfinished where a prompt would follow it.
    fn finish_line(&self) {}

    /// Asks the user for a line. `None` if there is no more input.
    fn read_line(&self, _prompt: &str, _interrupt: &Interrupt) -> Result<Option<String>> {
        Ok(None)
    }

    /// All that is left of the data that is piped in.
    fn read_data(&self, _interrupt: &Interrupt) -> Result<Vec<u8>> {
        bail!("nothing can be piped in here; give a file's name")
    }

    /// Whether the results go to a pipe or a file, which takes any bytes through `write_piped`.
    fn is_output_piped(&self) -> bool {
        false
    }

    fn write_piped(&self, _bytes: &[u8]) {}
}

/// A shared handle to a runtime's sink and its interrupt flag.
#[derive(Clone)]
pub struct Console {
    pub interrupt: Interrupt,
    sink: Rc<dyn Sink>,
    warned_of: Rc<RefCell<FxHashSet<String>>>,
    pipes: Rc<pipes::Pipes>,
}

impl Console {
    pub fn new(sink: impl Sink + 'static) -> Console {
        Console {
            interrupt: Interrupt::default(),
            sink: Rc::new(sink),
            warned_of: Rc::default(),
            pipes: Rc::default(),
        }
    }

    /// Adds to the results, with no newline.
    pub fn write(&self, text: &str) {
        self.sink.write(Stream::Results, text);
    }

    pub fn print(&self, line: impl Display) {
        self.write(&format!("{line}\n"));
    }

    /// Writes a line apart from the results.
    pub fn note(&self, line: impl Display) {
        self.sink.write(Stream::Messages, &format!("{line}\n"));
    }

    pub fn warn(&self, message: impl Display) {
        self.sink.warn(&message.to_string());
    }

    /// Warns, unless a warning on this subject was given before.
    pub fn warn_once(&self, subject: &str, message: impl Display) {
        if !self.warned_of.borrow().contains(subject) {
            self.warned_of.borrow_mut().insert(subject.into());
            self.warn(message);
        }
    }

    pub fn show_table(&self, text: &str, table: &Table) {
        self.sink.show_table(text, table);
    }

    pub fn show_value(&self, text: &str, table: Option<&Table>) {
        self.sink.show_value(text, table);
    }

    pub fn draw(&self, picture: &dyn Picture) -> Result<()> {
        self.sink.draw(picture, &self.interrupt)
    }

    pub fn start_progress(&self, total: Option<u64>) -> Option<Box<dyn Progress>> {
        self.sink.start_progress(total)
    }

    pub fn screen(&self, stream: Stream) -> Screen {
        self.sink.screen(stream)
    }

    pub fn finish_line(&self) {
        self.sink.finish_line();
    }

    pub fn read_line(&self, prompt: &str) -> Result<Option<String>> {
        self.sink.read_line(prompt, &self.interrupt)
    }
}

/// A sink that drops everything.
pub struct Silence;

impl Sink for Silence {
    fn write(&self, _: Stream, _: &str) {}
}

/// A sink for tests, which keeps both streams in the order of writing.
#[cfg(test)]
#[derive(Clone, Default)]
pub struct Capture(Rc<RefCell<String>>);

#[cfg(test)]
impl Capture {
    pub fn take(&self) -> String {
        self.0.take()
    }
}

#[cfg(test)]
impl Sink for Capture {
    fn write(&self, _: Stream, text: &str) {
        self.0.borrow_mut().push_str(text);
    }
}

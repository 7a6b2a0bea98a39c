//! The sink of the command line: results go to stdout, and messages and progress bars to stderr.

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Read, Write};
use std::rc::Rc;
use std::time::Instant;

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use terminal_size::terminal_size_of;
use unicode_width::UnicodeWidthStr;

use super::input::{LineEditor, piped_line};
use super::{Interrupt, Progress, Screen, Sink, Stream};
use crate::error::{Result, bail, invalid};
use crate::machine::exit_now;

const MAX_BAR_COLUMNS: usize = 24;

/// Whether the user allows colour, on a stream that is a terminal.
pub fn allows_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// For a process that talks to another, and has no user.
pub fn raw_output() -> impl Write + Send {
    io::stdout()
}

/// Makes Ctrl-C raise the flag. If that has no effect, a second press offers to quit, and a third calls `quit`.
pub fn catch_ctrl_c(interrupt: Interrupt, quit: fn() -> !) {
    let say = |text: &str| drop(io::stderr().write_all(text.as_bytes()));
    let _ = ctrlc::set_handler(move || match interrupt.raise() {
        1 => {}
        2 => say("\nstill stopping; press Ctrl-C again to quit, which loses all variables\n"),
        _ => {
            say("\nquit, since the work did not stop\n");
            quit()
        }
    });
}

#[derive(Clone, Default)]
pub struct Terminal(Rc<State>);

#[derive(Default)]
struct State {
    bars: MultiProgress,
    /// Tasks that have started and not ended. Some may have no bar yet.
    tasks: Cell<usize>,
    /// The last line holds output, which a bar would erase.
    is_mid_line: Cell<bool>,
    editor: RefCell<LineEditor>,
}

impl Terminal {
    /// A reader that has gone away ends the process quietly.
    fn write_results(&self, bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => exit_now(0),
            Err(error) => {
                self.write_message(&format!("error: cannot write to standard output: {error}\n"));
                exit_now(1)
            }
        }
        if !bytes.is_empty() && stdout.is_terminal() {
            self.0.is_mid_line.set(!bytes.ends_with(b"\n"));
        }
    }

    /// Unlike `eprint!`, it survives a closed stream.
    fn write_message(&self, text: &str) {
        let _ = io::stderr().write_all(text.as_bytes());
        self.0.is_mid_line.set(false);
    }

    fn hide_bars(&self) {
        let _ = self.0.bars.clear();
        self.0.bars.set_draw_target(ProgressDrawTarget::hidden());
    }

    fn show_bars(&self) {
        if !self.0.is_mid_line.get() {
            self.0.bars.set_draw_target(ProgressDrawTarget::stderr());
            // An empty suspension is what makes indicatif draw them at once.
            self.0.bars.suspend(|| ());
            self.park_cursor();
        }
    }

    /// indicatif leaves the cursor in the last column. The echo of a key, such as `^C`, would wrap from
    /// there, and strand a bar on the line above.
    fn park_cursor(&self) {
        if !self.0.bars.is_hidden() {
            let _ = io::stderr().write_all(b"\r");
        }
    }
}

impl Sink for Terminal {
    fn write(&self, stream: Stream, text: &str) {
        let has_bars = self.0.tasks.get() > 0;
        if has_bars {
            self.hide_bars();
        }
        match stream {
            Stream::Results => self.write_results(text.as_bytes()),
            Stream::Messages => self.write_message(text),
        }
        if has_bars {
            self.show_bars();
        }
    }

    fn start_progress(&self, total: Option<u64>) -> Option<Box<dyn Progress>> {
        if ProgressDrawTarget::stderr().is_hidden() {
            return None;
        }
        self.finish_line();
        let is_outermost = self.0.tasks.replace(self.0.tasks.get() + 1) == 0;
        let mut task =
            Task { terminal: self.clone(), total, is_outermost, started: Instant::now(), bar: None };
        if is_outermost {
            self.show_bars();
            task.update(0, "");
        }
        Some(Box::new(task))
    }

    fn screen(&self, stream: Stream) -> Screen {
        let (is_terminal, size) = match stream {
            Stream::Results => (io::stdout().is_terminal(), terminal_size_of(io::stdout())),
            Stream::Messages => (io::stderr().is_terminal(), terminal_size_of(io::stderr())),
        };
        Screen {
            size: size.map(|(columns, rows)| [columns.0.into(), rows.0.into()]),
            has_colour: is_terminal && allows_colour(),
        }
    }

    fn finish_line(&self) {
        if self.0.is_mid_line.get() {
            self.write(Stream::Messages, "\n");
        }
    }

    fn read_line(&self, prompt: &str, interrupt: &Interrupt) -> Result<Option<String>> {
        if io::stdin().is_terminal() {
            // The editor would erase what is on its line.
            self.finish_line();
            return self.0.editor.borrow_mut().read(prompt);
        }
        if !prompt.is_empty() {
            self.write(Stream::Messages, &format!("{prompt}\n"));
        }
        let line = interrupt.wait_for(piped_line)?;
        line.transpose().map_err(|error| invalid!("the input cannot be read: {error}"))
    }

    fn read_data(&self, interrupt: &Interrupt) -> Result<Vec<u8>> {
        if io::stdin().is_terminal() {
            bail!("it is a terminal; pipe the data in, or give a file's name");
        }
        let read_all = || {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes).map(|_| bytes)
        };
        interrupt.wait_for(read_all)?.map_err(|error| invalid!("{error}"))
    }

    fn is_output_piped(&self) -> bool {
        !io::stdout().is_terminal()
    }

    fn write_piped(&self, bytes: &[u8]) {
        self.write_results(bytes);
    }
}

struct Task {
    terminal: Terminal,
    total: Option<u64>,
    is_outermost: bool,
    started: Instant,
    /// Made at the first update, so that an inner loop that ends at once is never drawn.
    bar: Option<ProgressBar>,
}

impl Progress for Task {
    fn update(&mut self, done: u64, message: &str) {
        let bar = self.bar.get_or_insert_with(|| {
            let bar = ProgressBar::with_draw_target(self.total, ProgressDrawTarget::hidden());
            self.terminal.0.bars.add(bar.with_style(style(0)).with_elapsed(self.started.elapsed()))
        });
        if let Some(total) = self.total {
            bar.set_position(done);
            let text = format!("{}  {message}", statistics(bar, total));
            let columns = self.terminal.screen(Stream::Messages).size.map_or(80, |[columns, _]| columns);
            bar.set_style(style(columns.saturating_sub(text.width() + 1)));
            bar.set_message(text);
        } else {
            bar.set_message(message.to_owned());
        }
        self.terminal.park_cursor();
    }

    fn stays(&self) -> bool {
        self.is_outermost
    }
}

/// An outermost loop that has finished leaves its bar behind.
impl Drop for Task {
    fn drop(&mut self) {
        if let Some(bar) = self.bar.take() {
            let is_finished = self.total.is_some_and(|total| total > 0 && bar.position() == total);
            bar.finish_and_clear();
            self.terminal.0.bars.remove(&bar);
            self.terminal.park_cursor();
            if self.stays() && is_finished {
                self.terminal.finish_line();
                ProgressBar::new(bar.position()).with_style(bar.style()).finish_with_message(bar.message());
                self.terminal.write_message("\n");
            }
        }
        self.terminal.0.tasks.update(|tasks| tasks - 1);
    }
}

/// The bar gets only the columns that its text leaves free, and the text is cut at the screen's edge.
fn style(free_columns: usize) -> ProgressStyle {
    let template = match free_columns.min(MAX_BAR_COLUMNS) {
        0 => "{wide_msg}".into(),
        columns => format!("{{bar:{columns}}} {{wide_msg}}"),
    };
    ProgressStyle::with_template(&template).expect("the templates are well formed")
}

/// The count and, after the first step, the pace and the time.
pub fn statistics(bar: &ProgressBar, total: u64) -> String {
    let done = bar.position();
    let count = format!("{done:>digits$}/{total}", digits = total.to_string().len());
    let pace = match done as f64 / bar.elapsed().as_secs_f64() {
        _ if done == 0 => return count,
        rate @ ..1.0 => format!("{:.1} s each", 1.0 / rate),
        rate @ ..100.0 => format!("{rate:.1}/s"),
        rate => format!("{rate:.0}/s"),
    };
    if done == total {
        format!("{count}  {pace}  in {:#}", HumanDuration(bar.elapsed()))
    } else {
        format!("{count}  {pace}  {:#} left", HumanDuration(bar.eta()))
    }
}

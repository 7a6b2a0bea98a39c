//! The line on stderr that tells how far a loop has come.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use unicode_width::UnicodeWidthStr;

use super::{Label, elide};
use crate::console;
use crate::error::Result;

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// The value is not asked for again until this many times its cost has passed.
const REST_PER_COST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(10);
const BAR_COLUMNS: usize = 24;

thread_local! {
    /// The count and value of each running loop, outermost first. The innermost draws for all.
    static LOOPS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub struct Meter {
    total: u64,
    done: u64,
    depth: usize,
    value: Label,
    started: Instant,
    next_drawing: Instant,
    next_value: Instant,
}

impl Meter {
    /// `None` where nobody would see it.
    pub fn start(total: u64) -> Option<Meter> {
        if !io::stderr().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
            return None;
        }
        console::finish_line();
        let depth = LOOPS.with_borrow_mut(|loops| {
            loops.push(String::new());
            loops.len() - 1
        });
        let (now, value) = (Instant::now(), Label::default());
        // An inner loop that ends at once is never drawn.
        let next = if depth == 0 { now } else { now + REDRAW_EVERY };
        let meter =
            Meter { total, done: 0, depth, value, started: now, next_drawing: next, next_value: next };
        if depth == 0 {
            console::status(&meter.line());
        }
        meter.tell_inner_loops();
        Some(meter)
    }

    /// Counts a finished step. `value` is called only now and then, and after the outermost loop's last step.
    pub fn advance(&mut self, value: impl FnOnce() -> Result<String>) -> Result<()> {
        self.done += 1;
        let now = Instant::now();
        if now >= self.next_value || (self.done == self.total && self.depth == 0) {
            self.value = Label::new(&value()?);
            self.next_value =
                Instant::now() + (now.elapsed() * REST_PER_COST).clamp(REDRAW_EVERY, LONGEST_REST);
        }
        if now >= self.next_drawing {
            self.next_drawing = now + REDRAW_EVERY;
            self.tell_inner_loops();
            console::status(&self.line());
        }
        Ok(())
    }

    fn tell_inner_loops(&self) {
        let summary = format!("{}/{} {}", self.done, self.total, self.value.0);
        LOOPS.with_borrow_mut(|loops| loops[self.depth] = format!("{} › ", summary.trim_end()));
    }

    fn line(&self) -> String {
        let seconds = self.started.elapsed().as_secs_f64();
        let rate = self.done as f64 / seconds;
        let pace = match rate {
            _ if self.done == 0 => String::new(),
            ..1.0 => format!("{:.1} s each", 1.0 / rate),
            ..100.0 => format!("{rate:.1}/s"),
            _ => format!("{rate:.0}/s"),
        };
        let time = match self.total - self.done {
            0 => format!("in {}", clock(seconds)),
            _ if self.done == 0 => String::new(),
            left => format!("{} left", clock(left as f64 / rate)),
        };
        let total = self.total.to_string();
        let count = format!("{:>1$}/{total}", self.done, total.len());
        let parts = [count.as_str(), &pace, &time, &self.value.0];
        let text = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ");

        let outer = LOOPS.with_borrow(|loops| loops[..self.depth].concat());
        let columns =
            terminal_size::terminal_size_of(io::stderr()).map_or(80, |(width, _)| usize::from(width.0));
        let bar = columns.saturating_sub(outer.width() + text.width() + 2).min(BAR_COLUMNS);
        let filled = (bar as f64 * self.done as f64 / self.total.max(1) as f64) as usize;
        let line = format!("{outer}{}{} {text}", "█".repeat(filled), "░".repeat(bar - filled));
        elide(&line, |line| line.width() < columns)
    }
}

/// An outermost loop that finished leaves its line behind.
impl Drop for Meter {
    fn drop(&mut self) {
        if self.depth == 0 {
            console::status("");
            if self.done == self.total && self.total > 0 {
                console::finish_line();
                console::note(self.line());
            }
        }
        LOOPS.with_borrow_mut(|loops| loops.truncate(self.depth));
    }
}

fn clock(seconds: f64) -> String {
    match seconds.round() as u64 {
        whole @ ..3600 => format!("{}:{:02}", whole / 60, whole % 60),
        whole => format!("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60),
    }
}

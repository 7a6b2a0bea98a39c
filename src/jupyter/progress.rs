//! Progress bars in a notebook. A task and those inside it share one output, which is updated in place, since
//! the protocol cannot remove an output.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use indicatif::{ProgressBar, ProgressDrawTarget};
use serde_json::json;
use uuid::Uuid;

use super::notebook::{NO_MATHS, Notebook};
use crate::console::{Progress, escape_markup, statistics};

/// The tasks of one cell.
#[derive(Default)]
pub struct Bars {
    /// The output that shows them, once there is one.
    display_id: Option<String>,
    started: usize,
    running: usize,
    /// In the order in which their tasks started. A task has none until its first update.
    lines: BTreeMap<usize, Line>,
}

#[derive(PartialEq)]
struct Line {
    text: String,
    /// The steps that are done, and their total.
    steps: Option<(u64, u64)>,
}

impl Line {
    fn html(&self) -> String {
        let bar = |(done, total)| format!(r#"<progress value="{done}" max="{total}"></progress> "#);
        let bar = self.steps.map_or(String::new(), bar);
        format!(r#"<div {NO_MATHS} style="white-space: pre-wrap">{bar}{}</div>"#, escape_markup(&self.text))
    }
}

impl Bars {
    fn draw(&mut self, notebook: &Notebook) {
        let text: Vec<&str> = self.lines.values().map(|line| line.text.as_str()).collect();
        let html: String = self.lines.values().map(Line::html).collect();
        let data = json!({"text/plain": text.join("\n"), "text/html": html});
        let kind = if self.display_id.is_some() { "update_display_data" } else { "display_data" };
        let id = self.display_id.get_or_insert_with(|| Uuid::new_v4().to_string());
        notebook.publish(kind, json!({"data": data, "metadata": {}, "transient": {"display_id": id}}));
    }
}

pub struct Task {
    notebook: Notebook,
    bars: Rc<RefCell<Bars>>,
    number: usize,
    is_outermost: bool,
    /// It is never drawn, and only reckons the pace. `None` for a task that has only messages.
    meter: Option<ProgressBar>,
}

impl Task {
    pub fn start(notebook: Notebook, shared: Rc<RefCell<Bars>>, total: Option<u64>) -> Task {
        let mut bars = shared.borrow_mut();
        let number = bars.started;
        let is_outermost = bars.running == 0;
        bars.started += 1;
        bars.running += 1;
        let will_stay = is_outermost && total.is_some();
        if will_stay {
            // It belongs below what has been printed so far.
            bars.display_id = None;
        }
        drop(bars);
        let meter =
            total.map(|total| ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden()));
        let mut task = Task { notebook, bars: shared, number, is_outermost, meter };
        if will_stay {
            task.update(0, "");
        }
        task
    }
}

impl Progress for Task {
    fn update(&mut self, done: u64, message: &str) {
        let mut line = Line { text: message.into(), steps: None };
        if let Some(meter) = &self.meter
            && let Some(total) = meter.length()
        {
            meter.set_position(done);
            line =
                Line { text: format!("{}  {message}", statistics(meter, total)), steps: Some((done, total)) };
        }
        let mut bars = self.bars.borrow_mut();
        if bars.lines.get(&self.number) != Some(&line) {
            bars.lines.insert(self.number, line);
            bars.draw(&self.notebook);
        }
    }

    fn stays(&self) -> bool {
        self.is_outermost
    }
}

/// An outermost loop that has finished leaves its bar behind.
impl Drop for Task {
    fn drop(&mut self) {
        let mut bars = self.bars.borrow_mut();
        bars.running -= 1;
        let Some(line) = bars.lines.remove(&self.number) else { return };
        if self.stays() && line.steps.is_some_and(|(done, total)| total > 0 && done == total) {
            bars.display_id = None;
        } else {
            bars.draw(&self.notebook);
        }
    }
}

//! The sink of a notebook. It publishes a runtime's output as that of the running cell: text as streams, tables
//! as HTML and pictures as PNG.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::message::{Message, Request};
use super::outbox::{Channel, Item, Outbox};
use super::progress::{Bars, Task};
use crate::console::{Interrupt, Picture, Png, Progress, Sink, Stream, Table, escape_markup};
use crate::error::{Result, bail};

const POLL_EVERY: Duration = Duration::from_millis(50);
/// What a front end answers for Ctrl-D.
const END_OF_INPUT: &str = "\u{4}";
/// A short cell of a table, such as a shape, stays on one line.
const MAX_UNWRAPPED_LEN: usize = 24;

#[derive(Clone)]
pub struct RunningCell {
    pub request: Arc<Request>,
    pub count: usize,
    /// It publishes nothing.
    pub is_silent: bool,
    pub allows_stdin: bool,
}

#[derive(Clone)]
pub struct Notebook(Rc<State>);

struct State {
    outbox: Outbox,
    answers: Receiver<Result<String>>,
    cell: RefCell<Option<RunningCell>>,
    bars: RefCell<Rc<RefCell<Bars>>>,
}

impl Notebook {
    pub fn new(outbox: Outbox, answers: Receiver<Result<String>>) -> Notebook {
        Notebook(Rc::new(State { outbox, answers, cell: RefCell::default(), bars: RefCell::default() }))
    }

    pub fn start_cell(&self, cell: RunningCell) {
        self.0.cell.replace(Some(cell));
        self.0.bars.take();
    }

    /// The latest cell, unless it is silent.
    fn visible_cell(&self) -> Option<RunningCell> {
        self.0.cell.borrow().clone().filter(|cell| !cell.is_silent)
    }

    pub fn publish(&self, kind: &str, content: Value) {
        if let Some(cell) = self.visible_cell() {
            self.0.outbox.publish(Message::new(&cell.request, kind, content));
        }
    }
}

impl Sink for Notebook {
    fn write(&self, stream: Stream, text: &str) {
        if let Some(cell) = self.visible_cell().filter(|_| !text.is_empty()) {
            self.0.outbox.post(Item::Text(cell.request, stream, text.into()));
        }
    }

    fn show_table(&self, text: &str, table: &Table) {
        self.publish("display_data", json!({"data": mime_bundle(text, Some(table)), "metadata": {}}));
    }

    fn show_value(&self, text: &str, table: Option<&Table>) {
        let count = self.visible_cell().map(|cell| cell.count);
        let content = json!({"execution_count": count, "data": mime_bundle(text, table), "metadata": {}});
        self.publish("execute_result", content);
    }

    fn draw(&self, picture: &dyn Picture, interrupt: &Interrupt) -> Result<()> {
        let Png { bytes, size: [width, height] } = picture.to_png(interrupt)?;
        // A console shows the text.
        let text = picture.to_text(self.screen(Stream::Results), interrupt)?;
        let data = json!({"image/png": BASE64_STANDARD.encode(bytes), "text/plain": text});
        let metadata = json!({"image/png": {"width": width, "height": height}});
        self.publish("display_data", json!({"data": data, "metadata": metadata}));
        Ok(())
    }

    fn start_progress(&self, total: Option<u64>) -> Option<Box<dyn Progress>> {
        self.visible_cell()?;
        Some(Box::new(Task::start(self.clone(), self.0.bars.borrow().clone(), total)))
    }

    fn read_line(&self, prompt: &str, interrupt: &Interrupt) -> Result<Option<String>> {
        let Some(cell) = self.0.cell.borrow().clone().filter(|cell| cell.allows_stdin) else {
            bail!("this front end takes no input, as when a notebook is run by a program")
        };
        // These are late answers to a question that was interrupted.
        self.0.answers.try_iter().for_each(drop);
        let question =
            Message::new(&cell.request, "input_request", json!({"prompt": prompt, "password": false}));
        self.0.outbox.post(Item::Message(Channel::Stdin, question));
        loop {
            interrupt.check()?;
            if let Ok(answer) = self.0.answers.recv_timeout(POLL_EVERY) {
                return Ok(Some(answer?).filter(|line| line != END_OF_INPUT));
            }
        }
    }
}

fn mime_bundle(text: &str, table: Option<&Table>) -> Value {
    match table {
        Some(table) => json!({"text/plain": text, "text/html": table_html(table)}),
        None => json!({"text/plain": text}),
    }
}

/// Front ends would otherwise typeset what stands between two dollar signs. The names are of MathJax 2 and 3.
pub const NO_MATHS: &str = r#"class="tex2jax_ignore mathjax_ignore""#;

fn table_html(table: &Table) -> String {
    // Numbers line up on the right, and words on the left.
    let side = |column: usize| {
        let is_figure = |cell: &str| cell.trim_start_matches('-').chars().take(1).all(|c| c.is_ascii_digit());
        let figures = table.rows.iter().filter(|row| is_figure(&row[column])).count();
        if 2 * figures > table.rows.len() { "right" } else { "left" }
    };
    let sides: Vec<&str> = (0..table.header.len()).map(side).collect();
    let row = |tag: &str, cells: &[String]| {
        let cell = |(text, side): (&String, &&str)| {
            let spaces = if text.len() <= MAX_UNWRAPPED_LEN { "pre" } else { "pre-wrap" };
            let style = format!("text-align: {side}; white-space: {spaces}");
            format!(r#"<{tag} style="{style}">{}</{tag}>"#, escape_markup(text))
        };
        format!("<tr>{}</tr>\n", cells.iter().zip(&sides).map(cell).collect::<String>())
    };
    let head = row("th", &table.header);
    let body: String = table.rows.iter().map(|cells| row("td", cells)).collect();
    format!("<table {NO_MATHS}>\n<thead>\n{head}</thead>\n<tbody>\n{body}</tbody>\n</table>")
}

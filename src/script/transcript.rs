//! Keeps the code that has run at the prompt, and joins it into one script that does the same.

use std::env::current_dir;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::engine::rewrite::quoted;
use super::engine::rewrite::statements::{Statement, anchored, split};
use crate::array::DefaultDTypes;
use crate::console::Console;
use crate::error::{Result, bail};
use crate::runtime::Runtime;

/// It keeps nothing until it is started.
#[derive(Default)]
pub struct Transcript {
    is_started: bool,
    pub(super) entries: Vec<Entry>,
    /// The working folder at the start.
    first_folder: PathBuf,
    has_changed_folder: bool,
}

/// One piece of typed input, or one file.
#[derive(Default)]
pub(super) struct Entry {
    code: String,
    /// Where its imports start from.
    folder: PathBuf,
    /// The offset of the error that stopped it. What stands before has had its effect.
    failed_at: Option<usize>,
    sets_answer: bool,
    is_shown: bool,
}

impl Transcript {
    /// An empty one, but for the settings that a fresh process would lack.
    pub fn start(runtime: &Runtime) -> Transcript {
        let first_folder = current_dir().unwrap_or_default();
        let mut transcript = Transcript { is_started: true, first_folder, ..Transcript::default() };
        let chosen = runtime.graph.defaults.get();
        let usual = DefaultDTypes::default();
        for dtype in
            [chosen.float, chosen.int].into_iter().filter(|dtype| ![usual.float, usual.int].contains(dtype))
        {
            transcript.add_line(format!("set_default_dtype(\"{dtype}\");"));
        }
        if runtime.is_eager.get() {
            transcript.add_line("enable_eager_execution();".into());
        }
        transcript
    }

    pub fn is_started(&self) -> bool {
        self.is_started
    }

    pub(super) fn add_code(&mut self, code: &str, folder: &Path, failed_at: Option<usize>) {
        // A `#!` line is a comment only at the top of a file.
        let code = code.strip_prefix("#!").map_or_else(|| code.into(), |rest| format!("//{rest}"));
        self.entries.push(Entry { code, folder: absolute(folder), failed_at, ..Entry::default() });
    }

    fn add_line(&mut self, code: String) {
        if self.is_started {
            self.entries.push(Entry { code, ..Entry::default() });
        }
    }

    pub fn add_comment(&mut self, text: &str) {
        self.add_line(format!("// {}", text.replace(char::is_control, " ")));
    }

    pub fn add_change_of_folder(&mut self, folder: &Path) {
        self.add_line(change_to(folder));
        self.has_changed_folder = true;
    }

    /// The latest code's value has become `ans`.
    pub(super) fn mark_as_answer(&mut self) {
        if let Some(entry) = self.entries.last_mut() {
            entry.sets_answer = true;
        }
    }

    /// The latest code's value was printed.
    pub fn mark_as_shown(&mut self) {
        if let Some(entry) = self.entries.last_mut() {
            entry.is_shown = true;
        }
    }

    /// The text for a file at `path`.
    pub fn to_script(&self, path: &Path, console: &Console) -> Result<String> {
        let script_folder = absolute(path.parent().unwrap_or(Path::new("")));
        // Going backward, a statement meets the uses of its value and the later definitions of its function first.
        let mut later =
            Later { console, needs_answer: false, functions: FxHashMap::default(), has_code: false };
        let mut pieces = Vec::new();
        for entry in self.entries.iter().rev() {
            let text = later.text_of(entry);
            pieces.push(if entry.folder == script_folder { text } else { anchored(&text, &entry.folder) });
        }
        if !later.has_code {
            bail!("no code has run yet, so there is nothing to save");
        }
        let starts_with_change = self.entries[0].code.starts_with("chdir(");
        if self.has_changed_folder && !starts_with_change {
            pieces.push(change_to(&self.first_folder));
        }
        let pieces = pieces.iter().rev().map(|piece| piece.trim()).filter(|piece| !piece.is_empty());
        Ok(pieces.flat_map(|piece| [piece, "\n"]).collect())
    }
}

fn change_to(folder: &Path) -> String {
    format!("chdir({});", quoted(&folder.to_string_lossy()))
}

/// The examples' folder is not on disk, and stays as it is.
fn absolute(folder: &Path) -> PathBuf {
    Path::new(".").join(folder).canonicalize().unwrap_or_else(|_| folder.into())
}

/// What the rest of the script asks of a statement.
struct Later<'a> {
    console: &'a Console,
    needs_answer: bool,
    /// The text of each function, by its name and its number of parameters.
    functions: FxHashMap<(String, usize), &'a str>,
    has_code: bool,
}

impl<'a> Later<'a> {
    fn text_of(&mut self, entry: &'a Entry) -> String {
        let code = entry.code.as_str();
        let statements = split(code);
        let gives_value = statements.iter().rposition(|statement| statement.function.is_none());
        let mut pieces = Vec::new();
        if entry.failed_at.is_none() {
            pieces.push(code[statements.last().map_or(0, |last| last.end)..].to_owned());
        }
        for (index, statement) in statements.iter().enumerate().rev() {
            let body = &code[statement.span.clone()];
            if !self.keeps(statement, body, entry.failed_at) {
                continue;
            }
            let is_last = Some(index) == gives_value;
            let is_answer = is_last && entry.sets_answer && std::mem::take(&mut self.needs_answer);
            let is_ended = statement.end == statement.span.end && body.ends_with('}') && !is_last;
            pieces.push(match (is_answer, is_last && entry.is_shown) {
                (true, true) => format!("let ans = {body}; print(ans);"),
                (true, false) => format!("let ans = {body};"),
                (false, true) => format!("print({body});"),
                (false, false) if is_ended => body.into(),
                (false, false) => format!("{body};"),
            });
            let comments_start = index.checked_sub(1).map_or(0, |before| statements[before].end);
            pieces.push(code[comments_start..statement.span.start].to_owned());
            self.needs_answer |= statement.reads_answer;
            self.has_code = true;
        }
        pieces.into_iter().rev().collect()
    }

    /// Functions are defined before any of their code runs, so they outlive an error above them.
    fn keeps(&mut self, statement: &Statement, body: &'a str, failed_at: Option<usize>) -> bool {
        let Some(function) = &statement.function else {
            return failed_at.is_none_or(|offset| statement.end <= offset);
        };
        let Some(last) = self.functions.get(function) else {
            self.functions.insert(function.clone(), body);
            return true;
        };
        if *last != body {
            let name = &function.0;
            self.console.warn(format_args!(
                "`{name}` was defined again, and the script has only the last definition"
            ));
        }
        false
    }
}

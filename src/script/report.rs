//! Turns Rhai's errors into messages that point at the source.

use std::cell::RefCell;
use std::fmt;
use std::io::IsTerminal;
use std::rc::Rc;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term::{self, termcolor::Buffer};
use rhai::{EvalAltResult, ParseErrorType, Position, Scope};
use rustc_hash::FxHashMap;

use super::habits::{assignment_hint, call_hint, hint_or, name_hint, operand_hint, syntax_hint};
use super::syntax::{EVAL_METHOD, is_in_word};
use super::{functions, limits, sites};
use crate::console;
use crate::error::{Error, Origin};

/// Starts each note that follows a message.
pub const NOTE: &str = "\n  = ";
const MOST_CALLERS: usize = 5;
/// A longer line is named but not quoted.
const LONGEST_QUOTED_LINE: usize = 400;

/// The text of every script so far, by name.
#[derive(Clone, Default)]
pub struct Sources(Rc<RefCell<FxHashMap<String, String>>>);

thread_local! {
    static SOURCES: Sources = Sources::default();
}

impl Sources {
    pub fn shared() -> Sources {
        SOURCES.with(Sources::clone)
    }

    /// The line on which some text starts in a script: the one nearest to `at`, if it occurs twice.
    pub fn line_of(&self, text: &str, at: &Origin) -> Option<u32> {
        let sources = self.0.borrow();
        let script = sources.get(&*at.file)?;
        let lines = || {
            script.match_indices(text).map(|(offset, _)| script[..offset].matches('\n').count() as u32 + 1)
        };
        lines().min_by_key(|line| line.abs_diff(at.line))
    }

    pub fn set(&self, name: &str, text: &str) {
        self.0.borrow_mut().insert(name.into(), text.into());
    }

    pub fn append(&self, name: &str, text: &str) {
        self.0.borrow_mut().entry(name.into()).or_default().push_str(text);
    }
}

/// Why some input did not run to its end.
pub enum Failure {
    /// The whole report, ready to print.
    Error(String),
    Interrupted,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        if matches!(error, Error::Interrupted) {
            Failure::Interrupted
        } else {
            Failure::Error(format!("error: {error}"))
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Failure::Error(report) = self { report } else { "interrupted" })
    }
}

/// `file` is where the code that failed began to run.
pub fn report(mut error: EvalAltResult, file: &str, sources: &Sources, scope: &Scope) -> Failure {
    let (mut file, mut callers) = (file.to_owned(), Vec::new());
    let mut position = error.position();
    loop {
        let (what, inner_file, inner) = match error {
            EvalAltResult::ErrorInFunctionCall(name, source, inner, _) if name.starts_with("anon$") => {
                ("a closure".to_owned(), source, inner)
            }
            EvalAltResult::ErrorInFunctionCall(name, source, inner, _) => {
                (format!("`{name}`"), source, inner)
            }
            EvalAltResult::ErrorInModule(name, inner, _) => ("an import".to_owned(), name, inner),
            _ => break,
        };
        error = *inner;
        if !error.position().is_none() {
            callers.extend(
                position
                    .line()
                    .map(|line| format!("in {what}, from {}:{line}", sites::file_at(position, &file))),
            );
            position = error.position();
            file = if inner_file.is_empty() { file } else { inner_file };
        }
    }
    if matches!(&error, EvalAltResult::ErrorTerminated(token, _) if token.is_unit()) {
        return Failure::Interrupted;
    }
    let (file, sources) = (sites::file_at(position, &file).to_string(), sources.0.borrow());
    let text = sources.get(&file).map_or("", String::as_str);
    let (line, offset) = locate(text, position);
    let mut notes = Vec::from_iter(match error {
        EvalAltResult::ErrorParsing(..) => syntax_hint(line, offset),
        EvalAltResult::ErrorVariableNotFound(..) => assignment_hint(&line[offset..]),
        _ => None,
    });
    notes.extend(callers.into_iter().rev().take(MOST_CALLERS));
    let message = message(error, scope);
    if position.is_none() || line.len() > LONGEST_QUOTED_LINE || line.is_empty() {
        let place = position.line().map_or(file.clone(), |line| format!("{file}:{line}"));
        return Failure::Error(format!("error: {message}\n  at {place}"));
    }
    let start = line.as_ptr().addr() - text.as_ptr().addr() + offset;
    let word = line[offset..].find(|c| !is_in_word(c)).unwrap_or(line.len() - offset);
    let mut parts = message.split(NOTE);
    let message = parts.next().unwrap_or("");
    notes.splice(0..0, parts.map(String::from));
    let diagnostic = Diagnostic::error()
        .with_message(message)
        .with_label(Label::primary((), start..start + word))
        .with_notes(notes);
    let has_colour = std::io::stderr().is_terminal() && console::allows_colour();
    let mut out = if has_colour { Buffer::ansi() } else { Buffer::no_color() };
    let _ = term::emit_to_write_style(
        &mut out,
        &term::Config::default(),
        &SimpleFile::new(&file, text),
        &diagnostic,
    );
    Failure::Error(String::from_utf8_lossy(out.as_slice()).trim_end().into())
}

/// The line at a position, and the byte offset within it. Past the text, that is the last line's end.
fn locate(text: &str, position: Position) -> (&str, usize) {
    let Some(line) = text.lines().nth(position.line().unwrap_or(1) - 1) else {
        let last = text.lines().rfind(|line| !line.is_empty()).unwrap_or("");
        return (last, last.len());
    };
    (
        line,
        line.char_indices()
            .nth(position.position().unwrap_or(1) - 1)
            .map_or(line.len(), |(offset, _)| offset),
    )
}

fn message(mut error: EvalAltResult, scope: &Scope) -> String {
    error.clear_position();
    match &error {
        EvalAltResult::ErrorRuntime(value, _) | EvalAltResult::ErrorTerminated(value, _) => value.to_string(),
        EvalAltResult::ErrorMismatchDataType(wanted, actual, _) if wanted == "bool" && actual.ends_with("Tensor") => {
            "a tensor is no condition: write `t.eval()` for one boolean, `any(t).eval()` or `all(t).eval()` for \
             several, or `where(t, a, b)` to choose by element"
                .into()
        }
        EvalAltResult::ErrorMismatchDataType(wanted, actual, _) if actual.ends_with("Tensor") => {
            format!("a plain {} is needed here, not a tensor; `eval`, `to_i` and `to_a` give plain values", without_rust_paths(wanted))
        }
        EvalAltResult::ErrorVariableNotFound(name, _) if ["exit", "quit", "help"].contains(&name.as_str()) => {
            format!("unknown variable `{name}`; the shell's command is `:{name}`")
        }
        EvalAltResult::ErrorVariableNotFound(name, _) => {
            let names: Vec<&str> = scope.iter_raw().map(|(name, ..)| name).collect();
            match names.contains(&name.as_str()) {
                true => format!("a function cannot see the outer variable `{name}`; pass it as an argument"),
                false => format!("unknown variable `{name}`{}", hint_or(name_hint(name), name, names)),
            }
        }
        EvalAltResult::ErrorFunctionNotFound(call, _) => missing_function(call),
        EvalAltResult::ErrorIndexingType(kind, _) if kind == "Tensor" => "a tensor's properties cannot be changed".into(),
        EvalAltResult::ErrorStackOverflow(_) => limits::too_deep(),
        EvalAltResult::ErrorParsing(ParseErrorType::ExprTooDeep, _) => {
            format!("this is nested more than {} levels deep; build it in steps", limits::DEEPEST_EXPRESSION)
        }
        EvalAltResult::ErrorParsing(ParseErrorType::BadInput(problem), _) => problem.to_string(),
        _ => without_rust_paths(&error.to_string()),
    }
}

/// Rhai names some types by their full paths.
pub fn without_rust_paths(text: &str) -> String {
    let is_in_path = |c: char| is_in_word(c) || c == ':';
    let is_rust = |word: &str| {
        ["tensorsh::", "alloc::", "core::", "std::", "rhai::"].iter().any(|root| word.starts_with(root))
    };
    text.split_inclusive(|c| !is_in_path(c))
        .map(|word| if is_rust(word) { word.rsplit("::").next().unwrap_or(word) } else { word })
        .collect()
}

fn missing_function(call: &str) -> String {
    let (name, types) = call.split_once(" (").unwrap_or((call, ")"));
    let (name, types) =
        (&*without_rust_paths(name), types.replace("&str | ImmutableString | String", "string"));
    if name.starts_with("anon$") {
        return format!("the closure has the wrong number of parameters: it is called with ({types}");
    }
    let named = functions::all().filter(|function| function.parse().names.contains(&name));
    let signatures: Vec<String> = named.map(super::manual::usage).collect();
    let shown = if name == EVAL_METHOD { "eval" } else { name };
    if !signatures.is_empty() {
        return format!("`{shown}` cannot be called with ({types}; it is {}", signatures.join(" or "));
    }
    match name.starts_with(char::is_alphabetic) {
        true => format!(
            "there is no function {name}({types}{}",
            hint_or(call_hint(name), name, functions::all().flat_map(|f| f.parse().names))
        ),
        false => format!("the operator `{name}` does not take ({types}{}", operand_hint(&types)),
    }
}

//! Turns Rhai's errors into messages that point at the source.

use std::fmt;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term::{self, termcolor::Buffer};
use rhai::{EvalAltResult, ParseErrorType, Position, Scope};

use super::convert::without_rust_paths;
use super::declaration::{Function, Library};
use super::env::Env;
use super::errors::NOTE;
use super::habits::{assignment_hint, call_hint, hint_or, name_hint, operand_hint, syntax_hint};
use super::limits;
use super::syntax::{EVAL_METHOD, is_in_word};
use crate::console::Stream;
use crate::error::Error;

const MOST_CALLERS: usize = 5;
/// A longer line is named but not quoted.
const LONGEST_QUOTED_LINE: usize = 400;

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
pub fn report(mut error: EvalAltResult, file: &str, env: &Env, library: Library, scope: &Scope) -> Failure {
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
                    .map(|line| format!("in {what}, from {}:{line}", env.sources.file_at(position, &file))),
            );
            position = error.position();
            file = if inner_file.is_empty() { file } else { inner_file };
        }
    }
    if matches!(&error, EvalAltResult::ErrorTerminated(token, _) if token.is_unit()) {
        return Failure::Interrupted;
    }
    let file = env.sources.file_at(position, &file).to_string();
    let text = env.sources.text(&file);
    let text = text.as_deref().map_or("", String::as_str);
    let (line, offset) = locate(text, position);
    let mut notes = Vec::from_iter(match error {
        EvalAltResult::ErrorParsing(..) => syntax_hint(line, offset),
        EvalAltResult::ErrorVariableNotFound(..) => assignment_hint(&line[offset..]),
        _ => None,
    });
    notes.extend(callers.into_iter().rev().take(MOST_CALLERS));
    let message = message(error, library, scope);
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
    let has_colour = env.runtime.console.screen(Stream::Messages).has_colour;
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

fn message(mut error: EvalAltResult, library: Library, scope: &Scope) -> String {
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
        EvalAltResult::ErrorFunctionNotFound(call, _) => missing_function(call, library),
        EvalAltResult::ErrorIndexingType(kind, _) if kind == "Tensor" => "a tensor's properties cannot be changed".into(),
        EvalAltResult::ErrorStackOverflow(_) => limits::too_deep(),
        EvalAltResult::ErrorParsing(ParseErrorType::ExprTooDeep, _) => {
            format!("this is nested more than {} levels deep; build it in steps", limits::DEEPEST_EXPRESSION)
        }
        EvalAltResult::ErrorParsing(ParseErrorType::BadInput(problem), _) => problem.to_string(),
        _ => without_rust_paths(&error.to_string()),
    }
}

fn missing_function(call: &str, library: Library) -> String {
    let (name, types) = call.split_once(" (").unwrap_or((call, ")"));
    let (name, types) =
        (&*without_rust_paths(name), types.replace("&str | ImmutableString | String", "string"));
    if name.starts_with("anon$") {
        return format!("the closure has the wrong number of parameters: it is called with ({types}");
    }
    let named = library.functions().filter(|function| function.parse().names.contains(&name));
    let signatures: Vec<String> = named.map(Function::usage).collect();
    let shown = if name == EVAL_METHOD { "eval" } else { name };
    if !signatures.is_empty() {
        return format!("`{shown}` cannot be called with ({types}; it is {}", signatures.join(" or "));
    }
    match name.starts_with(char::is_alphabetic) {
        true => {
            format!("there is no function {name}({types}{}", hint_or(call_hint(name), name, library.names()))
        }
        false => format!("the operator `{name}` does not take ({types}{}", operand_hint(&types)),
    }
}

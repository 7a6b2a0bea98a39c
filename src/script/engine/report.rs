//! Turns the error that ended a run into a `Failure`: a message in this language's terms, with the line of
//! source, any hints, and the calls that led there.

use std::fmt;

use codespan_reporting::diagnostic::{Diagnostic, Label};
use codespan_reporting::files::SimpleFile;
use codespan_reporting::term::{self, termcolor::Buffer};
use rhai::{EvalAltResult, LexError, ParseErrorType, Position, Scope};

use super::convert::without_rust_paths;
use super::declaration::{Function, Library};
use super::env::Env;
use super::errors::NOTE;
use super::exit::ExitStatus;
use super::habits::{
    assignment_hint, call_hint, comment_hint, hint_or, module_hint, name_hint, operand_hint, syntax_hint,
};
use super::limits;
use super::rewrite::Typed;
use super::rewrite::subscripts::{SUBSCRIPT_TYPE, ends_in_subscript, item_offset};
use super::sources::Script;
use super::syntax::{CLOSURE_PREFIX, EVAL_METHOD, first_word};
use crate::console::Stream;
use crate::error::Error;

/// What reports call the string that `eval` runs.
const EVAL_NAME: &str = "<eval>";
const MAX_CALLERS: usize = 5;
/// A longer line is named but not quoted.
const MAX_QUOTED_LINE_LEN: usize = 400;

/// Why some input did not run to its end.
pub enum Failure {
    /// The whole report, ready to print.
    Error(String),
    Interrupted,
    /// It called `exit` with this status.
    Exit(u8),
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
        match self {
            Failure::Error(report) => f.write_str(report),
            Failure::Interrupted => f.write_str("interrupted"),
            Failure::Exit(status) => write!(f, "the script exited with status {status}"),
        }
    }
}

/// The innermost error, and the way to it.
struct Backtrace {
    error: EvalAltResult,
    file: String,
    position: Position,
    /// If the position lies in a string that `eval` ran, where that stands.
    evaluated: Option<Position>,
    /// A line for each call or import, outermost first.
    callers: Vec<String>,
}

impl Backtrace {
    /// Rhai wraps an error once for each call or import that it leaves.
    fn new(mut error: EvalAltResult, file: &str, env: &Env) -> Backtrace {
        let mut file = file.to_owned();
        let mut position = error.position();
        let mut callers = Vec::new();
        let mut evaluated = None;
        loop {
            let is_eval = matches!(&error, EvalAltResult::ErrorInFunctionCall(name, ..) if name == "eval");
            let (callee, inner_file, inner) = match error {
                EvalAltResult::ErrorInFunctionCall(name, source, inner, _) => {
                    let is_closure = name.starts_with(CLOSURE_PREFIX);
                    let callee = if is_closure { "a closure".to_owned() } else { format!("`{name}`") };
                    (callee, source, inner)
                }
                EvalAltResult::ErrorInModule(name, inner, _) => ("an import".to_owned(), name, inner),
                _ => break,
            };
            error = *inner;
            if error.position().is_none() {
                continue;
            }
            // A line of a string would not say where in the script it stands.
            if let Some(line) = position.line().filter(|_| evaluated.is_none()) {
                let origin = env.sources.origin(env.sources.file_at(position, &file), line);
                callers.push(format!("in {callee}, from {origin}"));
            }
            evaluated = is_eval.then_some(position);
            position = error.position();
            if !inner_file.is_empty() {
                file = inner_file;
            }
        }
        let file = if evaluated.is_some() {
            EVAL_NAME.into()
        } else {
            env.sources.file_at(position, &file).to_string()
        };
        Backtrace { error, file, position, evaluated, callers }
    }
}

/// `file` is where the code that failed began to run.
pub fn report(error: EvalAltResult, file: &str, env: &Env, library: Library, scope: &Scope) -> Failure {
    let Backtrace { error, file, position, evaluated, callers } = Backtrace::new(error, file, env);
    if matches!(&error, EvalAltResult::ErrorTerminated(token, _) if token.is_unit()) {
        return Failure::Interrupted;
    }
    if let EvalAltResult::ErrorTerminated(token, _) = &error
        && let Some(ExitStatus(status)) = token.clone().try_cast()
    {
        return Failure::Exit(status);
    }
    let script =
        evaluated.map_or_else(|| env.sources.script(&file), |argument| env.sources.evaluated(argument));
    let unknown = Script::default();
    let Script { text, map, .. } = script.as_deref().unwrap_or(&unknown);
    let (line, mut offset) = locate(text, map.typed(position));
    let line_start = if line.is_empty() { 0 } else { line.as_ptr().addr() - text.as_ptr().addr() };
    let hint = match &error {
        EvalAltResult::ErrorParsing(..) => {
            syntax_hint(line, offset).or_else(|| comment_hint(&text[..line_start + offset]))
        }
        EvalAltResult::ErrorVariableNotFound(..) => assignment_hint(&line[offset..]),
        EvalAltResult::ErrorModuleNotFound(..) => module_hint(&line[..offset]),
        _ => None,
    };
    let message = match &error {
        EvalAltResult::ErrorParsing(problem, _) if ends_in_subscript(&text[..line_start + offset]) => {
            slip_in_subscript(problem, &line[offset..])
        }
        _ => None,
    };
    let message = message.unwrap_or_else(|| explain(error, library, scope));
    offset +=
        env.errors.blamed_item(&message).and_then(|item| item_offset(&line[offset..], item)).unwrap_or(0);
    // Typed input has no file to name, and showing its value has no line.
    if position.is_none() && evaluated.is_none() && file.starts_with('<') {
        return Failure::Error(format!("error: {message}"));
    }
    let origin = |line| env.sources.origin(file.as_str().into(), line);
    if position.is_none() || line.len() > MAX_QUOTED_LINE_LEN || line.is_empty() {
        let place = position.line().map_or(file.clone(), |line| origin(line).to_string());
        let caller =
            callers.last().filter(|_| evaluated.is_some()).map_or(String::new(), |call| format!(", {call}"));
        return Failure::Error(format!("error: {message}\n  at {place}{caller}"));
    }

    // In a notebook, the lines of earlier cells are cut off.
    let line_number = text[..line_start].matches('\n').count() + 1;
    let shown = origin(line_number);
    let cut: usize = text.split_inclusive('\n').take(line_number - shown.line as usize).map(str::len).sum();
    let start = line_start + offset - cut;
    let word_len = first_word(&line[offset..]).len();
    let mut parts = message.split(NOTE);
    let diagnostic = Diagnostic::error()
        .with_message(parts.next().unwrap_or(""))
        .with_label(Label::primary((), start..start + word_len))
        .with_notes_iter(parts.map(String::from).chain(hint))
        .with_notes_iter(callers.into_iter().rev().take(MAX_CALLERS));
    let has_colour = env.runtime.console.screen(Stream::Messages).has_colour;
    let mut out = if has_colour { Buffer::ansi() } else { Buffer::no_color() };
    let source = SimpleFile::new(&shown.file, &text[cut..]);
    let _ = term::emit_to_write_style(&mut out, &term::Config::default(), &source, &diagnostic);
    Failure::Error(String::from_utf8_lossy(out.as_slice()).trim_end().into())
}

/// How many bytes of a file's text follow a position, if the file has code there.
pub fn bytes_after(position: Position, file: &str, env: &Env) -> Option<usize> {
    let script = env.sources.script(file).filter(|_| *env.sources.file_at(position, file) == *file)?;
    let (line, offset) = locate(&script.text, script.map.typed(position));
    let end = script.text.as_bytes().as_ptr_range().end;
    (!position.is_none() && !line.is_empty()).then(|| end.addr() - line.as_ptr().addr() - offset)
}

/// The line at a position, and the byte offset within it. Past the text, that is the last line's end.
fn locate(text: &str, typed: Typed) -> (&str, usize) {
    let Some(line) = text.lines().nth(typed.line - 1) else {
        let last = text.lines().rfind(|line| !line.is_empty()).unwrap_or("");
        return (last, last.len());
    };
    let rest = line.get(typed.offset..).unwrap_or("");
    let further = rest.char_indices().nth(typed.further.unwrap_or(0));
    (line, further.map_or(line.len(), |(offset, _)| typed.offset + offset))
}

/// Rhai's own message would speak of the code that the subscript was rewritten as.
fn slip_in_subscript(problem: &ParseErrorType, rest: &str) -> Option<String> {
    match problem {
        ParseErrorType::MissingToken(..) => Some("this index needs `,`, `:` or `]` here".into()),
        ParseErrorType::BadInput(LexError::UnexpectedInput(_)) => {
            Some(format!("this index needs a value before `{}`", rest.chars().next()?))
        }
        _ => None,
    }
}

fn explain(mut error: EvalAltResult, library: Library, scope: &Scope) -> String {
    error.clear_position();
    match &error {
        EvalAltResult::ErrorRuntime(value, _) | EvalAltResult::ErrorTerminated(value, _) => value.to_string(),
        EvalAltResult::ErrorMismatchDataType(wanted, actual, _) if actual.ends_with("Tensor") => {
            misplaced_tensor(&without_rust_paths(wanted))
        }
        EvalAltResult::ErrorMismatchDataType(_, actual, _) if actual.ends_with(SUBSCRIPT_TYPE) => {
            "only a tensor takes such a subscript in an assignment; a plain array takes a[i][j] = v, and \
             `constant(a)` is a tensor"
                .into()
        }
        EvalAltResult::ErrorVariableNotFound(name, _) => missing_variable(name, scope),
        EvalAltResult::ErrorFunctionNotFound(call, _) => missing_function(call, library, scope),
        EvalAltResult::ErrorIndexingType(kind, _) if kind == "Tensor" => {
            "a tensor's properties cannot be changed".into()
        }
        EvalAltResult::ErrorArithmetic(message, _) if message.contains("negative power") => {
            format!("{message}; make the base a float, as in 10.0 ** -3")
        }
        EvalAltResult::ErrorStackOverflow(_) => limits::too_deep(),
        EvalAltResult::ErrorParsing(ParseErrorType::ExprTooDeep, _) => {
            format!(
                "this is nested more than {} levels deep; build it in steps",
                limits::MAX_EXPRESSION_DEPTH
            )
        }
        EvalAltResult::ErrorParsing(ParseErrorType::BadInput(problem), _) => problem.to_string(),
        _ => without_rust_paths(&error.to_string()),
    }
}

fn misplaced_tensor(wanted: &str) -> String {
    if wanted == "bool" {
        return "a tensor is no condition: write `t.item()` for one boolean, `any(t).item()` or \
                `all(t).item()` for several, `where(t, a, b)` to choose by element, or `cond` within a graph"
            .into();
    }
    format!("a plain {wanted} is needed here, not a tensor; `item`, `to_i` and `tolist` give plain values")
}

fn missing_variable(name: &str, scope: &Scope) -> String {
    if ["exit", "quit", "help"].contains(&name) {
        format!("unknown variable `{name}`; the shell's command is `:{name}`")
    } else if scope.contains(name) {
        format!("a function cannot see the outer variable `{name}`; pass it as an argument")
    } else {
        let known = scope.iter_raw().map(|(name, ..)| name);
        format!("unknown variable `{name}`{}", hint_or(name_hint(name), name, known))
    }
}

/// Rhai writes `call` as `name (type, type)`.
fn missing_function(call: &str, library: Library, scope: &Scope) -> String {
    // `types` keeps the closing bracket.
    let (name, types) = call.split_once(" (").unwrap_or((call, ")"));
    let name = &*without_rust_paths(name);
    let types = types.replace("&str | ImmutableString | String", "string");
    if name.starts_with(CLOSURE_PREFIX) {
        return format!("the closure has the wrong number of parameters: it is called with ({types}");
    }
    let named = library.functions().filter(|function| function.parse().names.contains(&name));
    let usages: Vec<String> = named.map(Function::usage).collect();
    if scope.get(name).is_some_and(|value| value.is_fnptr()) {
        format!("`{name}` is a closure, which is called as `{name}.call(…)`")
    } else if !usages.is_empty() {
        let shown = if name == EVAL_METHOD { "eval" } else { name };
        let hint = call_hint(name).map_or(String::new(), |hint| format!("{NOTE}{hint}"));
        format!("`{shown}` cannot be called with ({types}; it is {}{hint}", usages.join(" or "))
    } else if name.starts_with(char::is_alphabetic) {
        format!("there is no function {name}({types}{}", hint_or(call_hint(name), name, library.names()))
    } else {
        format!("the operator `{name}` does not take ({types}{}", operand_hint(name, &types))
    }
}

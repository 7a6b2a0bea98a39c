//! Renders a chat template with MiniJinja, set up as `transformers` sets up Jinja.

use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use crate::error::{Result, invalid};

/// A template comes with a download, so its work is bounded. A unit of fuel is an instruction or 64 bytes.
const BASE_FUEL: u64 = 1_000_000;
/// For each byte of the messages, so that no real conversation runs out.
const FUEL_PER_BYTE: u64 = 16;
const BYTES_PER_FUEL: usize = 64;
const MAX_JSON_DEPTH: usize = 128;

type Json = serde_json::Value;

pub fn render(source: &str, variables: serde_json::Map<String, Json>) -> Result<String> {
    let variables = Json::Object(variables);
    let fuel = BASE_FUEL + FUEL_PER_BYTE * variables.to_string().len() as u64;
    let source = in_plain_jinja(source);
    let text = environment(fuel).and_then(|jinja| jinja.render_str(&source, to_value(&variables)));
    text.map_err(|error| {
        let line = error.line().map_or(String::new(), |line| format!(" at its line {line}"));
        match error.kind() {
            ErrorKind::OutOfFuel => invalid!("the chat template passes its limit of {fuel} steps{line}"),
            kind => {
                invalid!("the chat template fails{line}: {}", error.detail().unwrap_or(&kind.to_string()))
            }
        }
    })
}

fn environment<'a>(fuel: u64) -> Result<Environment<'a>, Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_fuel(Some(fuel));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| Err::<Value, _>(failure(message)));
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_filter("tojson", tojson);
    Ok(jinja)
}

/// Jinja reads every line ending as `\n`. A `generation` block only marks an answer, for training.
fn in_plain_jinja(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tags = source.split("{%").map(|rest| {
        match rest.split_once("%}").map(|(tag, _)| tag.trim_matches([' ', '-', '+'])) {
            Some("generation") => rest.replacen("generation", "if true", 1),
            Some("endgeneration") => rest.replacen("endgeneration", "endif", 1),
            _ => rest.into(),
        }
    });
    tags.collect::<Vec<_>>().join("{%")
}

fn to_value(json: &Json) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => number.as_i64().map_or(number.as_f64().into(), Value::from),
        Json::String(text) => text.into(),
        Json::Array(items) => items.iter().map(to_value).collect(),
        Json::Object(entries) => Value::from_pairs(entries.iter().map(|(key, item)| (key, to_value(item)))),
    }
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    let outcome = write!(text, "{}", chrono::Local::now().format(format));
    outcome.map(|()| text).map_err(|_| failure(format!("{format:?} is no format of a time")))
}

/// Python's `json.dumps`. MiniJinja's own filter escapes HTML, which would change the prompt.
fn tojson(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<u8> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    let (comma, colon) = match separators.as_deref() {
        Some([comma, colon]) => (comma.as_str(), colon.as_str()),
        Some(_) => return Err(failure("`separators` must be two strings")),
        None => (if indent.is_some() { "," } else { ", " }, ": "),
    };
    let mut writer = JsonWriter {
        pay: &|fuel| state.consume_fuel(fuel),
        indent,
        comma,
        colon,
        sorts_keys: options.get::<Option<bool>>("sort_keys")? == Some(true),
        is_ascii: options.get::<Option<bool>>("ensure_ascii")? == Some(true),
        text: String::new(),
    };
    options.assert_all_used()?;
    writer.write(value, 0)?;
    Ok(writer.text)
}

struct JsonWriter<'a> {
    pay: &'a dyn Fn(u64) -> Result<(), Error>,
    indent: Option<u8>,
    comma: &'a str,
    colon: &'a str,
    sorts_keys: bool,
    is_ascii: bool,
    text: String,
}

impl JsonWriter<'_> {
    fn push(&mut self, piece: &str) -> Result<(), Error> {
        (self.pay)(piece.len().div_ceil(BYTES_PER_FUEL) as u64)?;
        self.text.push_str(piece);
        Ok(())
    }

    fn write(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => self.push("null"),
            ValueKind::Bool => self.push(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => self.push(&value.to_string()),
            ValueKind::String => self.write_string(&value.to_string()),
            _ if depth == MAX_JSON_DEPTH => Err(failure("the value is nested too deeply for JSON")),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.write_members(value, depth),
            kind => Err(failure(format!("JSON cannot hold a value that is {kind}"))),
        }
    }

    fn write_string(&mut self, text: &str) -> Result<(), Error> {
        let quoted = Json::from(text).to_string();
        if !self.is_ascii {
            return self.push(&quoted);
        }
        quoted.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => self.push(&char::from(byte).to_string()),
            _ => self.push(&format!("\\u{unit:04x}")),
        })
    }

    fn write_members(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut members = Vec::new();
        for member in value.try_iter()? {
            (self.pay)(1)?;
            members.push(member);
        }
        if is_map && self.sorts_keys {
            members.sort();
        }
        self.push(if is_map { "{" } else { "[" })?;
        for (place, member) in members.iter().enumerate() {
            self.push(if place > 0 { self.comma } else { "" })?;
            self.start_line(depth + 1)?;
            if is_map {
                self.write_string(&member.to_string())?;
                self.push(self.colon)?;
                self.write(&value.get_item(member)?, depth + 1)?;
            } else {
                self.write(member, depth + 1)?;
            }
        }
        if !members.is_empty() {
            self.start_line(depth)?;
        }
        self.push(if is_map { "}" } else { "]" })
    }

    fn start_line(&mut self, depth: usize) -> Result<(), Error> {
        let Some(indent) = self.indent else { return Ok(()) };
        self.push(&format!("\n{}", " ".repeat(usize::from(indent) * depth)))
    }
}

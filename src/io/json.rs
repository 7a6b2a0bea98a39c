//! Reads and writes JSON and JSON Lines as `serde_json` values, which `script::json` converts.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{DataFile, text_file};
use crate::error::{Result, bail, invalid};

/// JSON Lines give an array of their values.
pub fn read(file: &DataFile, encoding: Option<&'static Encoding>) -> Result<Value> {
    text_file::parse(file, encoding, |text| {
        if file.is_json_lines() {
            return read_lines(text);
        }
        let value = serde_json::from_str(text).map_err(|error| match read_lines(text) {
            Ok(Value::Array(values)) if values.len() > 1 => {
                invalid!("{error}; for a value on each line, pass #{{format: \"jsonl\"}}")
            }
            _ => invalid!("{error}"),
        })?;
        check_integers(value, text.trim(), text)
    })
}

fn read_lines(text: &str) -> Result<Value> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let mut values = Vec::new();
    let mut start = 0;
    while let Some(value) = stream.next() {
        let value = value.map_err(|error| invalid!("{error}"))?;
        values.push(check_integers(value, text[start..stream.byte_offset()].trim(), text)?);
        start = stream.byte_offset();
    }
    Ok(values.into())
}

/// The parser silently rounds an oversized integer, so only the value's `source`, a part of `text`, tells it from a
/// float.
fn check_integers(value: Value, source: &str, text: &str) -> Result<Value> {
    if has_huge_number(&value)
        && let Some(digits) = first_oversized_integer(source)
    {
        let line = text_file::line_at(text, digits.as_ptr().addr() - text.as_ptr().addr());
        bail!("line {line}: {digits} does not fit in int64; put it in quotes");
    }
    Ok(value)
}

pub fn write(file: &DataFile, value: &Value) -> Result<()> {
    let lines = match value {
        _ if !file.is_json_lines() => std::slice::from_ref(value),
        Value::Array(items) => items,
        _ => return Err(file.error("JSON Lines are saved from an array, with an item for each line")),
    };
    file.write(|file| {
        for line in lines {
            serde_json::to_writer(&mut *file, line)?;
            file.write_all(b"\n")?;
        }
        Ok(())
    })
}

fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_huge_number),
        Value::Object(entries) => entries.values().any(has_huge_number),
        _ => value.as_f64().is_some_and(|number| number.abs() >= i64::MAX as f64),
    }
}

/// `json` is one valid value, and the result is a slice of it.
fn first_oversized_integer(json: &str) -> Option<&str> {
    let members: Vec<&RawValue> = match json.as_bytes()[0] {
        b'[' => serde_json::from_str(json).ok()?,
        b'{' => serde_json::from_str::<BTreeMap<String, _>>(json).ok()?.into_values().collect(),
        b'-' | b'0'..=b'9' if !json.contains(['.', 'e', 'E']) && json.parse::<i64>().is_err() => {
            return Some(json);
        }
        _ => return None,
    };
    let oversized = members.into_iter().filter_map(|member| first_oversized_integer(member.get()));
    oversized.min_by_key(|digits| digits.as_ptr())
}

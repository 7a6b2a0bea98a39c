//! Reads and writes JSON files as `serde_json` values, which `script::json` converts.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{DataFile, text_file};
use crate::error::{Result, bail, invalid};

pub fn read(file: &DataFile, encoding: Option<&'static Encoding>) -> Result<Value> {
    text_file::parse(file, encoding, |text| {
        let value = serde_json::from_str(text).map_err(|error| invalid!("{error}"))?;
        // The parser silently rounds an oversized integer, so only the text tells it from a float.
        if has_huge_number(&value)
            && let Some(digits) = first_oversized_integer(text.trim())
        {
            let line = text_file::line_at(text, digits.as_ptr().addr() - text.as_ptr().addr());
            bail!("line {line}: {digits} does not fit in int64; put it in quotes");
        }
        Ok(value)
    })
}

pub fn write(file: &DataFile, value: &Value) -> Result<()> {
    file.write(|file| {
        serde_json::to_writer(&mut *file, value)?;
        file.write_all(b"\n")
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

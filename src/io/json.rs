//! JSON files.

use std::path::Path;

use serde_json::Value;

use super::{gzip, text_file};
use crate::error::{Error, Result};

pub fn read(path: &Path) -> Result<Value> {
    let text = text_file::read(path)?;
    let value = serde_json::from_str(&text).map_err(|error| Error::file(path, error))?;
    match oversized_integer(&text) {
        Some((offset, digits)) => {
            let line = text_file::line_at(&text, offset);
            Err(Error::file(path, format!("line {line}: {digits} does not fit in int64; put it in quotes")))
        }
        None => Ok(value),
    }
}

pub fn write(path: &Path, value: &Value) -> Result<()> {
    gzip::write_as_named(path, |file| {
        serde_json::to_writer(&mut *file, value)?;
        file.write_all(b"\n")
    })
}

/// The parser would round such an integer to a float without a word. `text` is valid JSON.
fn oversized_integer(text: &str) -> Option<(usize, &str)> {
    let (mut in_string, mut escaped, mut start) = (false, false, 0);
    for (at, byte) in text.bytes().chain([b' ']).enumerate() {
        if !in_string && matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E') {
            continue;
        }
        if at > start {
            let word = &text[start..at];
            if !word.contains(['.', 'e', 'E']) && word.parse::<i64>().is_err() {
                return Some((start, word));
            }
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        start = at + 1;
    }
    None
}

//! Takes one field off the front of a text, with the parser of `csv-core`.
//!
//! That parser accepts any input, so a stray quote would swallow the rows below it. Here it is an error.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

const UNCLOSED_QUOTE: &str = "the quote here is never closed";
const TEXT_AFTER_QUOTE: &str =
    "text follows the closing quote; double a quote inside quotes, or name the `delimiter`";

pub struct FieldParser {
    reader: Reader,
    delimiter: u8,
}

impl FieldParser {
    pub fn new(delimiter: u8) -> FieldParser {
        let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
        // The reader would drop a byte-order mark from its first input.
        reader.read_field(b"\n", &mut [0]);
        FieldParser { reader, delimiter }
    }

    /// The field that `text` starts with, as it is written, up to its delimiter or line end.
    pub fn first_field<'a>(&mut self, text: &'a str) -> &'a str {
        // The reader would skip this as an empty line.
        if text.starts_with(['\r', '\n']) {
            return "";
        }
        let mut len = 0;
        loop {
            let input = match &text.as_bytes()[len..] {
                // The reader knows one delimiter, so it sees a table of blanks bytewise, with tabs as spaces.
                [b'\t', ..] if self.delimiter == b' ' => b" ",
                rest @ [_, ..] if self.delimiter == b' ' => &rest[..1],
                rest => rest,
            };
            let (result, consumed, _) = self.reader.read_field(input, &mut [0; 64]);
            len += consumed;
            if matches!(result, ReadFieldResult::Field { .. } | ReadFieldResult::End) {
                let terminator_len = usize::from(!input.is_empty());
                return &text[..len - terminator_len];
            }
        }
    }
}

/// A field without its quotes or the blanks around it.
pub fn unquote(field: &str) -> Result<Cow<'_, str>, &'static str> {
    let Some(opened) = field.strip_prefix('"') else { return Ok(field.trim().into()) };
    let has_lone_quote = |text: &str| text.split("\"\"").any(|piece| piece.contains('"'));
    match opened.trim_end_matches([' ', '\t']).strip_suffix('"') {
        Some(inner) if !inner.contains('"') => Ok(inner.into()),
        Some(inner) if !has_lone_quote(inner) => Ok(inner.replace("\"\"", "\"").into()),
        _ if has_lone_quote(opened) => Err(TEXT_AFTER_QUOTE),
        _ => Err(UNCLOSED_QUOTE),
    }
}

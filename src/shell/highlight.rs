//! Colours for code as it is typed.

use super::completion::KEYWORDS;
use crate::script::is_in_word;

pub const DIM: &str = "2";
const STRING: &str = "32";
const NUMBER: &str = "36";
const KEYWORD: &str = "35";
const CALL: &str = "34";

pub fn painted(text: &str, style: &str) -> String {
    format!("\x1b[{style}m{text}\x1b[0m")
}

/// The length and style of the piece that some code starts with.
fn first_piece(code: &str, is_first: bool) -> (usize, Option<&'static str>) {
    let word_len = |from: usize| code[from..].find(|c| !is_in_word(c)).map_or(code.len(), |len| from + len);
    match code.chars().next().expect("it is not empty") {
        '/' if code.starts_with("//") => (code.find('\n').unwrap_or(code.len()), Some(DIM)),
        ':' if is_first => (word_len(1), Some(KEYWORD)),
        quote @ ('"' | '`') => {
            let mut is_escaped = false;
            let mut closes = |c: char| {
                !std::mem::replace(&mut is_escaped, false) && {
                    is_escaped = c == '\\';
                    c == quote
                }
            };
            (
                code.char_indices().skip(1).find(|(_, c)| closes(*c)).map_or(code.len(), |(at, _)| at + 1),
                Some(STRING),
            )
        }
        first if is_in_word(first) => {
            let (word, rest) = code.split_at(word_len(0));
            let style = match word {
                "true" | "false" | "inf" | "nan" => Some(NUMBER),
                _ if first.is_ascii_digit() => Some(NUMBER),
                _ if KEYWORDS.contains(&word) => Some(KEYWORD),
                _ => rest.starts_with('(').then_some(CALL),
            };
            (word.len(), style)
        }
        other => (other.len_utf8(), None),
    }
}

pub fn highlight(mut code: &str) -> String {
    let mut text = String::new();
    while !code.is_empty() {
        let (len, style) = first_piece(code, text.trim_start().is_empty());
        let (piece, rest) = code.split_at(len);
        text += &style.map_or(piece.into(), |style| painted(piece, style));
        code = rest;
    }
    text
}

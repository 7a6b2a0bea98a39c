//! Turns the forms that Rhai's grammar lacks, such as `u[1:-1, j]` and `let [q, r] = …`, into code that it
//! parses. A script keeps its lines, and a `SourceMap` leads back to the columns that were typed.
//!
//! The new code calls functions whose names start with `__`, which the bindings provide.

mod edits;
pub mod patterns;
pub mod pitfalls;
pub mod small_forms;
pub mod statements;
pub mod subscripts;
mod tokens;

pub use edits::{SourceMap, Typed};

/// A mistake that Rhai would not recognise. A marker stands in its place, which the parser's token hook turns
/// into an error, so that the first mistake in the script is still the one that is reported.
#[derive(Clone, Copy)]
enum Slip {
    TooManyColons,
    MissingIndex,
    EllipsisInSlice,
    BadPattern,
    RepeatedName,
    NothingToUnpack,
}

const SLIP_PREFIX: &str = "__slip";

/// In the order of [`Slip`].
const SLIP_MESSAGES: [&str; 6] = [
    "a slice is start:stop:step, with two colons at most",
    "an index is missing before this comma; `:` takes a whole axis",
    "`...` stands for whole axes, so it cannot be part of a slice",
    "only names, `_` and brackets can be unpacked into, with commas between them",
    "this name stands twice in the pattern; `_` leaves an item out",
    "a pattern needs something to unpack, as in `let [a, b] = pair` or `for [a, b] in pairs`",
];

impl Slip {
    fn marker(self) -> String {
        format!(" {SLIP_PREFIX}{} ", self as usize)
    }
}

/// The error that a word stands for, if it is a marker.
pub fn slip_message(word: &str) -> Option<&'static str> {
    SLIP_MESSAGES.get(word.strip_prefix(SLIP_PREFIX)?.parse::<usize>().ok()?).copied()
}

/// Text as a string literal of one line.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

pub fn rewrite(script: &str) -> (String, SourceMap) {
    let tokens = tokens::scan(script);
    let mut edits = edits::Edits::default();
    small_forms::rewrite(&tokens, &mut edits);
    pitfalls::rewrite(&tokens, &mut edits);
    subscripts::rewrite(script, &tokens, &mut edits);
    patterns::rewrite(&tokens, &mut edits);
    edits.apply(script)
}

#[cfg(test)]
mod tests {
    use super::rewrite;

    #[test]
    fn any_text_keeps_its_lines() {
        let pieces = [
            "u", "[", "[", "]", "]", ":", "::", ",", "...", "None", "1.", ".5", "(", ")", "{", "}", "let ",
            "for ", " in ", "=", ";", "`", "${", "\"", "//", "\n", "\n", "/*", "<<", "+", "eval", "help",
            "?[", "<", "^", "sort", "#", "é", "\\",
        ];
        let mut seed = 1u64;
        let mut piece = || {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            pieces[(seed >> 33) as usize % pieces.len()]
        };
        for count in (1..12).cycle().take(30_000) {
            let script: String = (0..count).map(|_| piece()).collect();
            assert_eq!(rewrite(&script).0.matches('\n').count(), script.matches('\n').count(), "{script}");
        }
    }
}

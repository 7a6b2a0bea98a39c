//! Finds a table's delimiter, by trying each candidate on the first rows.

use super::Content;
use super::cell::is_number;
use super::rows::{Cursor, Row};

/// Earlier ones win a tie: commas may be decimal marks, and spaces may be anywhere.
pub const CANDIDATES: [u8; 5] = *b"\t;,| ";

pub const SAMPLE_ROWS: usize = 50;

/// The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    /// Rows that split into nothing but numbers.
    numeric_rows: usize,
    /// Rows that split into the usual number of cells.
    regular_rows: usize,
}

pub fn detect(cursor: Cursor, content: Content) -> u8 {
    let scored = |delimiter| Some((score(Cursor { delimiter, ..cursor }, content)?, delimiter));
    let best = CANDIDATES.into_iter().rev().filter_map(scored).max_by_key(|&(score, _)| score);
    best.map_or(b',', |(_, delimiter)| delimiter)
}

/// The commonest number of cells, or the greater of two that tie.
pub fn usual_width<'a, 'text: 'a>(rows: impl IntoIterator<Item = &'a Row<'text>>) -> Option<usize> {
    let widths: Vec<usize> = rows.into_iter().map(|row| row.cells.len()).collect();
    let frequency = |width| widths.iter().filter(|&&other| other == width).count();
    widths.iter().copied().max_by_key(|&width| (frequency(width), width))
}

fn score(cursor: Cursor, content: Content) -> Option<Score> {
    let sample: Vec<Row> = cursor.rows().take(SAMPLE_ROWS).collect();
    let first = sample.first()?;
    let is_numeric = |row: &Row| row.cells.len() > 1 && !row.has_text();
    // A header may hold any delimiter as text, so it takes the rows below to show one.
    let is_only_line = sample.len() == 1 && Cursor { delimiter: b'\n', ..cursor }.rows().nth(1).is_none();
    let data = if is_numeric(first) || is_only_line { &sample[..] } else { &sample[1..] };
    let width = usual_width(data.iter().filter(|row| row.cells.len() > 1))?;
    let numeric_rows = sample.iter().filter(|row| is_numeric(row)).count();
    let regular_rows = sample.iter().filter(|row| row.cells.len() == width).count();

    // One column of phrases is not a table of words.
    if cursor.delimiter == b' ' && content == Content::Mixed && numeric_rows == 0 {
        let ends_in_numbers = |column: usize| {
            data.iter().rev().take(2).all(|row| row.cells.get(column).is_some_and(|cell| is_number(cell)))
        };
        if first.cells.len() == 1 || 2 * regular_rows <= sample.len() || !(0..width).any(ends_in_numbers) {
            return None;
        }
    }
    Some(Score { numeric_rows, regular_rows })
}

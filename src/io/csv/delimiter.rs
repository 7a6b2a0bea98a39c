//! Finds the delimiter, by trying each on the first rows.

use super::Content;
use super::cell::{is_number, is_text};
use super::rows::{Row, Rows};

/// Earlier ones win a tie: commas may be decimal marks, and spaces may be anywhere.
pub const CANDIDATES: [u8; 5] = *b"\t;,| ";

pub const SAMPLED_ROWS: usize = 50;

pub fn detect(rows: Rows, content: Content) -> u8 {
    let scored = |delimiter| Some((score(Rows { delimiter, ..rows }, content)?, delimiter));
    let best = CANDIDATES.into_iter().rev().filter_map(scored).max_by_key(|(score, _)| *score);
    best.map_or(b',', |(_, delimiter)| delimiter)
}

/// The commonest number of cells, or the greater of two that tie.
pub fn usual_width<'a, 'text: 'a>(rows: impl IntoIterator<Item = &'a Row<'text>>) -> Option<usize> {
    let widths: Vec<usize> = rows.into_iter().map(|row| row.cells.len()).collect();
    widths.iter().copied().max_by_key(|width| (widths.iter().filter(|other| *other == width).count(), *width))
}

/// How many rows split into nothing but numbers, then how many into the usual number of cells.
fn score(rows: Rows, content: Content) -> Option<(usize, usize)> {
    let sample: Vec<Row> = rows.preview().take(SAMPLED_ROWS).collect();
    let is_numeric = |row: &Row| row.cells.len() > 1 && !row.cells.iter().any(|cell| is_text(cell));
    // A header may hold any delimiter as text, so it takes the rows below to show one.
    let is_alone = || Rows { delimiter: b'\n', ..rows }.preview().nth(1).is_none();
    let first = sample.first()?;
    let below = if is_numeric(first) || sample.len() == 1 && is_alone() { &sample[..] } else { &sample[1..] };
    let width = usual_width(below.iter().filter(|row| row.cells.len() > 1))?;
    let numeric = sample.iter().filter(|row| is_numeric(row)).count();
    let regular = sample.iter().filter(|row| row.cells.len() == width).count();

    if rows.delimiter == b' ' && content == Content::Mixed && numeric == 0 {
        // One column of phrases is not a table of words.
        let has_numbers = |column: usize| {
            below.iter().rev().take(2).all(|row| row.cells.get(column).is_some_and(|cell| is_number(cell)))
        };
        if first.cells.len() == 1 || 2 * regular <= sample.len() || !(0..width).any(has_numbers) {
            return None;
        }
    }
    Some((numeric, regular))
}

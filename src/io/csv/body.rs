//! The loop over a table's rows of data, which hands each cell to a matrix or a column.
//!
//! Plain numbers are parsed where they stand. To split them off as fields first would take twice as long.

use super::cell::{Number, leading_number};
use super::field::FieldParser;
use super::layout::Layout;
use super::rows::{Cursor, Position};
use crate::error::Result;

/// Takes each row's cells, from left to right.
pub trait Sink {
    /// False leaves the cell to `push_text`. `mark` is the decimal mark, which means nothing for an integer.
    fn push_number(&mut self, column: usize, number: Number, mark: u8) -> bool;
    fn push_text(&mut self, position: Position, text: &str) -> Result<()>;
}

/// Gives `sink` up to `max_rows` rows, and returns the offsets of the comments among them.
pub fn read(
    layout: &Layout,
    mut cursor: Cursor,
    max_rows: usize,
    sink: &mut impl Sink,
) -> Result<Vec<usize>> {
    let mut parser = FieldParser::new(cursor.delimiter);
    let mut comments = Vec::new();
    let mut count = 0;
    while count < max_rows && cursor.find_row(&mut parser, &mut comments)? {
        let start = cursor.offset;
        let outcome = push_row(layout, &mut cursor, &mut parser, sink);
        if !matches!(outcome, Ok(true)) {
            // A row of the wrong width explains a cell that makes no sense.
            let mut row = cursor.at(start).read_row(&mut parser)?;
            if layout.has_trailing_delimiter {
                row.cells.pop();
            }
            return match outcome {
                Err(error) if row.cells.len() == layout.width => Err(error),
                _ => Err(layout.ragged_row_error(&row, count)),
            };
        }
        count += 1;
        layout.threads.interrupt.check()?;
    }
    Ok(comments)
}

/// False if the row has too few cells or too many.
#[inline(always)]
fn push_row(
    layout: &Layout,
    cursor: &mut Cursor,
    parser: &mut FieldParser,
    sink: &mut impl Sink,
) -> Result<bool> {
    let offset = cursor.offset;
    let delimiter_ends_numbers =
        !cursor.delimiter.is_ascii_alphanumeric() && !b".+-".contains(&cursor.delimiter);
    cursor.skip_blanks();
    for column in 0..layout.width {
        if column > 0 && !cursor.skip_delimiter() {
            return Ok(false);
        }
        if delimiter_ends_numbers
            && let Some((number, mark, len)) = number_in_place(cursor)
            && sink.push_number(column, number, mark)
        {
            cursor.offset += len;
        } else {
            let position = Position { offset, column };
            sink.push_text(position, &cursor.read_cell(parser, position)?)?;
        }
    }
    let has_trailing_delimiter = cursor.skip_delimiter();
    let is_complete = has_trailing_delimiter == layout.has_trailing_delimiter && cursor.is_at_line_end();
    cursor.skip_line_end();
    Ok(is_complete)
}

/// The number, the decimal mark and the length of a field that is nothing but a number.
#[inline(always)]
fn number_in_place(cursor: &Cursor) -> Option<(Number, u8, usize)> {
    const MAX_LEN_WITH_COMMA: usize = 32;
    let ends_after = |len| cursor.at(cursor.offset + len).is_at_cell_end();
    let (number, len) = leading_number(cursor.rest())?;
    if ends_after(len) {
        return Some((number, b'.', len));
    }
    // The parser stops at a decimal comma, so it gets a copy with a point.
    let mut copy: [u8; MAX_LEN_WITH_COMMA] = *cursor.rest().first_chunk()?;
    *copy.get_mut(len).filter(|byte| **byte == b',')? = b'.';
    let (number, len) = leading_number(&copy)?;
    ends_after(len).then_some((number, b',', len))
}

//! One pass over the rows of data, which reads plain numbers where they stand.

use super::cell::Number;
use super::layout::Layout;
use super::rows::{Row, Rows};
use super::scan::leading_number;
use crate::array::DType;
use crate::error::Result;

/// Takes each row's cells, from left to right.
pub trait Sink {
    fn dtype(&self, column: usize) -> DType;
    /// False leaves the cell to `take_text`.
    fn take_number(&mut self, column: usize, number: Number) -> bool;
    /// `offset` is the row's.
    fn take_text(&mut self, column: usize, text: &str, offset: usize) -> Result<()>;
    fn see_comment(&mut self, _: &Row) {}
}

/// Gives `sink` up to `most` rows.
pub fn sweep(layout: &Layout, mut rows: Rows, most: usize, sink: &mut impl Sink) -> Result<()> {
    let (mut row, mut count) = (Row::default(), 0);
    while count < most {
        if !rows.is_surely_at_data() {
            if !rows.read(&mut row)? {
                break;
            }
            if row.is_comment {
                sink.see_comment(&row);
                continue;
            }
            rows.at = row.offset;
        }
        let mut start = rows;
        let outcome = sweep_row(layout, &mut rows, sink);
        if !matches!(outcome, Ok(true)) {
            // A row of the wrong width explains a cell that makes no sense.
            start.read(&mut row)?;
            row.cells.truncate(row.cells.len() - usize::from(layout.has_spare_delimiter));
            let in_cell = outcome.err().filter(|_| row.cells.len() == layout.width);
            return Err(in_cell.unwrap_or_else(|| layout.ragged(&row, count)));
        }
        count += 1;
        layout.threads.interrupt.check()?;
    }
    Ok(())
}

/// False if the row has too few cells or too many.
#[inline(always)]
fn sweep_row(layout: &Layout, rows: &mut Rows, sink: &mut impl Sink) -> Result<bool> {
    let (bytes, offset, delimiter) = (rows.text.as_bytes(), rows.at, rows.delimiter);
    let can_scan = !(delimiter.is_ascii_alphanumeric() || b".+-".contains(&delimiter));
    rows.skip_blanks();
    for column in 0..layout.width {
        if column > 0 && !rows.pass_delimiter() {
            return Ok(false);
        }
        if can_scan
            && let Some((number, len)) = leading_number(&bytes[rows.at..], sink.dtype(column) == DType::F32)
            && bytes.get(rows.at + len).is_none_or(|&next| rows.ends_cell(next))
            && sink.take_number(column, number)
        {
            rows.at += len;
        } else {
            sink.take_text(column, &rows.cell(offset, column)?, offset)?;
        }
    }
    let is_whole = rows.pass_delimiter() == layout.has_spare_delimiter && rows.at_line_end();
    rows.skip_line_end();
    Ok(is_whole)
}

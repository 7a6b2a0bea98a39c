//! Splits text into rows of cells.
//!
//! The `csv` crate would not do: it lets a stray quote swallow the rows below it, and knows neither
//! runs of spaces as one delimiter nor a space before a quote.

use std::borrow::Cow;
use std::fmt::Display;

use crate::error::{Error, Result, invalid};
use crate::io::text_file::line_at;

#[derive(Clone, Default)]
pub struct Row<'a> {
    /// Without their quotes, or the blanks around those.
    pub cells: Vec<Cow<'a, str>>,
    /// Where it starts in the text.
    pub offset: usize,
    pub ends_with_delimiter: bool,
    /// It starts with `#`, and its one cell is the whole line.
    pub is_comment: bool,
}

/// A place in the text, from which rows are read. Empty rows are passed over.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub text: &'a str,
    pub at: usize,
    /// A space stands for any run of spaces and tabs.
    pub delimiter: u8,
    pub has_comments: bool,
}

impl<'a> Rows<'a> {
    /// Fills `row`, whose memory is used again. False at the end.
    pub fn read(&mut self, row: &mut Row<'a>) -> Result<bool> {
        while self.at < self.text.len() {
            row.cells.clear();
            row.offset = self.at;
            self.skip_blanks();
            row.is_comment = self.has_comments && self.peek() == Some(b'#') && is_comment(self.line());
            if row.is_comment {
                row.cells.push(self.take_line().into());
                return Ok(true);
            }
            self.read_cells(row)?;
            if row.cells.iter().any(|cell| !cell.trim().is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The rows up to the end or the first broken one, without comments.
    pub fn preview(mut self) -> impl Iterator<Item = Row<'a>> {
        let next = move || {
            let mut row = Row::default();
            self.read(&mut row).is_ok_and(|found| found).then_some(row)
        };
        std::iter::from_fn(next).filter(|row| !row.is_comment)
    }

    /// The rest of the current line.
    pub fn line(&self) -> &'a str {
        self.text[self.at..].split(['\r', '\n']).next().unwrap_or("")
    }

    pub fn take_line(&mut self) -> &'a str {
        let line = self.line();
        self.at += line.len();
        self.skip_line_end();
        line
    }

    pub fn line_number(&self, offset: usize) -> usize {
        line_at(self.text, offset)
    }

    /// `column` counts from 0.
    pub fn error(&self, offset: usize, column: usize, problem: impl Display) -> Error {
        invalid!("line {}, column {}: {problem}", self.line_number(offset), column + 1)
    }

    /// Whether the next row can be told at a glance to be neither empty nor a comment.
    #[inline(always)]
    pub fn is_surely_at_data(&self) -> bool {
        let (bytes, is_quoted) = (self.text.as_bytes(), self.peek() == Some(b'"'));
        let is_content =
            |&byte: &u8| byte != self.delimiter && (byte.is_ascii_alphanumeric() || byte == b'-');
        bytes.get(self.at + usize::from(is_quoted)).is_some_and(is_content)
    }

    fn read_cells(&mut self, row: &mut Row<'a>) -> Result<()> {
        row.ends_with_delimiter = false;
        loop {
            row.cells.push(self.cell(row.offset, row.cells.len())?);
            let end = self.at;
            if !self.pass_delimiter() {
                break;
            }
            row.ends_with_delimiter = self.at == end + 1 && self.at_line_end();
        }
        self.skip_line_end();
        Ok(())
    }

    /// The row's offset and the column are for an error.
    #[inline(always)]
    pub fn cell(&mut self, offset: usize, column: usize) -> Result<Cow<'a, str>> {
        match self.peek() {
            Some(b'"') => self.quoted_cell().map_err(|problem| self.error(offset, column, problem)),
            _ => Ok(self.bare_cell().into()),
        }
    }

    /// Moves from a cell's end to the next one's start. False if the row has no more.
    #[inline(always)]
    pub fn pass_delimiter(&mut self) -> bool {
        if self.at_line_end() {
            return false;
        }
        self.at += 1;
        self.skip_blanks();
        !(self.delimiter == b' ' && self.at_line_end())
    }

    #[inline(always)]
    fn bare_cell(&mut self) -> &'a str {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let mut end = start;
        while end < bytes.len() && !self.ends_cell(bytes[end]) {
            end += 1;
        }
        self.at = end;
        let cell = &self.text[start..end];
        let is_tight = end > start && bytes[start].is_ascii_graphic() && bytes[end - 1].is_ascii_graphic();
        if is_tight { cell } else { cell.trim() }
    }

    fn quoted_cell(&mut self) -> Result<Cow<'a, str>, &'static str> {
        let (start, mut has_quotes) = (self.at + 1, false);
        loop {
            self.at += 1;
            self.at += 1 + self.text.as_bytes()[self.at..]
                .iter()
                .position(|&byte| byte == b'"')
                .ok_or("the quote here is never closed")?;
            if self.peek() != Some(b'"') {
                break;
            }
            has_quotes = true;
        }
        let cell = &self.text[start..self.at - 1];
        if self.delimiter != b' ' {
            self.skip_blanks();
        }
        if self.peek().is_some_and(|byte| !self.ends_cell(byte)) {
            return Err(
                "text follows the closing quote; double a quote inside quotes, or name the `delimiter`",
            );
        }
        Ok(if has_quotes { cell.replace("\"\"", "\"").into() } else { cell.into() })
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    pub fn ends_cell(&self, byte: u8) -> bool {
        byte == self.delimiter
            || byte <= b'\r' && (matches!(byte, b'\n' | b'\r') || byte == b'\t' && self.delimiter == b' ')
    }

    #[inline(always)]
    pub fn at_line_end(&self) -> bool {
        matches!(self.peek(), None | Some(b'\n' | b'\r'))
    }

    #[inline(always)]
    pub fn skip_blanks(&mut self) {
        while self.peek() == Some(b' ') || self.peek() == Some(b'\t') && self.delimiter != b'\t' {
            self.at += 1;
        }
    }

    pub fn skip_line_end(&mut self) {
        self.at += usize::from(self.peek() == Some(b'\r'));
        self.at += usize::from(self.peek() == Some(b'\n'));
    }
}

/// A row that starts with `#7`, `#N/A` or a spreadsheet's `#DIV/0!` is data, and must not vanish.
fn is_comment(line: &str) -> bool {
    let first_cell = line[1..].split([',', ';', '\t', '|', ' ']).next().unwrap_or("");
    !(first_cell == "N/A"
        || first_cell.ends_with(['!', '?'])
        || first_cell.starts_with(|c: char| c.is_ascii_digit()))
}

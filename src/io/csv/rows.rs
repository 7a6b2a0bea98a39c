//! A cursor that moves through a table's text, and gives its rows and cells.
//!
//! It handles what lies between fields, which CSV itself does not know: blanks, comments and empty rows.

use std::borrow::Cow;
use std::fmt::Display;

use super::cell::{is_number, is_text};
use super::field::{FieldParser, unquote};
use crate::error::{Error, Result, invalid};
use crate::io::text_file::line_at;

#[derive(Default)]
pub struct Row<'a> {
    pub cells: Vec<Cow<'a, str>>,
    /// Where it starts in the text.
    pub offset: usize,
    pub ends_with_delimiter: bool,
}

/// Where a cell is: the offset of its row in the text, and its column from 0.
#[derive(Clone, Copy)]
pub struct Position {
    pub offset: usize,
    pub column: usize,
}

impl Row<'_> {
    pub fn position(&self, column: usize) -> Position {
        Position { offset: self.offset, column }
    }

    pub fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| is_number(cell))
    }

    pub fn has_text(&self) -> bool {
        self.cells.iter().any(|cell| is_text(cell))
    }

    /// Whether it has `width` cells, and then a delimiter that starts no further cell.
    pub fn has_trailing_delimiter(&self, width: usize) -> bool {
        self.ends_with_delimiter && self.cells.len() == width + 1
    }
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub text: &'a str,
    pub offset: usize,
    /// A space stands for any run of spaces and tabs.
    pub delimiter: u8,
    pub has_comments: bool,
}

impl<'a> Cursor<'a> {
    pub fn at(self, offset: usize) -> Cursor<'a> {
        Cursor { offset, ..self }
    }

    /// Moves past empty rows and comments, and adds the offsets of the comments. False at the end.
    #[inline]
    pub fn find_row(&mut self, parser: &mut FieldParser, comments: &mut Vec<usize>) -> Result<bool> {
        while self.offset < self.text.len() {
            let start = self.offset;
            self.skip_blanks();
            if self.has_comments && self.peek() == Some(b'#') && is_comment(self.line()) {
                comments.push(start);
                self.skip_line();
            } else if self.is_at_content() || !self.skip_empty_row(parser, start)? {
                self.offset = start;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the first byte of a cell shows that it is not empty, which spares parsing it twice.
    fn is_at_content(&self) -> bool {
        let unquoted = self.rest().strip_prefix(b"\"").unwrap_or(self.rest());
        unquoted
            .first()
            .is_some_and(|&byte| byte.is_ascii_graphic() && byte != b'"' && byte != self.delimiter)
    }

    /// False if the row is not empty, and then the cursor is somewhere inside it.
    fn skip_empty_row(&mut self, parser: &mut FieldParser, offset: usize) -> Result<bool> {
        let mut position = Position { offset, column: 0 };
        while self.read_cell(parser, position)?.trim().is_empty() {
            if !self.skip_delimiter() {
                self.skip_line_end();
                return Ok(true);
            }
            position.column += 1;
        }
        Ok(false)
    }

    /// Reads the row that starts here, even if it looks like a comment.
    pub fn read_row(&mut self, parser: &mut FieldParser) -> Result<Row<'a>> {
        let mut row = Row { offset: self.offset, ..Row::default() };
        self.skip_blanks();
        loop {
            row.cells.push(self.read_cell(parser, row.position(row.cells.len()))?);
            let cell_end = self.offset;
            if !self.skip_delimiter() {
                self.skip_line_end();
                return Ok(row);
            }
            row.ends_with_delimiter = self.offset == cell_end + 1 && self.is_at_line_end();
        }
    }

    /// The rows from here to the end, or to the first malformed one.
    pub fn rows(mut self) -> impl Iterator<Item = Row<'a>> {
        let mut parser = FieldParser::new(self.delimiter);
        std::iter::from_fn(move || match self.find_row(&mut parser, &mut Vec::new()) {
            Ok(true) => self.read_row(&mut parser).ok(),
            _ => None,
        })
    }

    #[inline(always)]
    pub fn read_cell(&mut self, parser: &mut FieldParser, position: Position) -> Result<Cow<'a, str>> {
        let field = parser.first_field(&self.text[self.offset..]);
        self.offset += field.len();
        unquote(field).map_err(|problem| self.error(position, problem))
    }

    /// Moves from a cell's end to the next one's start. False if the row has no more.
    #[inline(always)]
    pub fn skip_delimiter(&mut self) -> bool {
        if self.is_at_line_end() {
            return false;
        }
        self.offset += 1;
        self.skip_blanks();
        self.delimiter != b' ' || !self.is_at_line_end()
    }

    #[inline(always)]
    pub fn skip_blanks(&mut self) {
        while self.peek() == Some(b' ') || self.peek() == Some(b'\t') && self.delimiter != b'\t' {
            self.offset += 1;
        }
    }

    pub fn skip_line(&mut self) {
        self.offset += self.line().len();
        self.skip_line_end();
    }

    #[inline]
    pub fn skip_line_end(&mut self) {
        self.offset += usize::from(self.peek() == Some(b'\r'));
        self.offset += usize::from(self.peek() == Some(b'\n'));
    }

    #[inline(always)]
    pub fn is_at_line_end(&self) -> bool {
        matches!(self.peek(), None | Some(b'\n' | b'\r'))
    }

    #[inline(always)]
    pub fn is_at_cell_end(&self) -> bool {
        self.peek() == Some(self.delimiter)
            || self.is_at_line_end()
            || self.peek() == Some(b'\t') && self.delimiter == b' '
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    /// The rest of the current line.
    pub fn line(&self) -> &'a str {
        self.text[self.offset..].split(['\r', '\n']).next().unwrap_or("")
    }

    pub fn line_number(&self, offset: usize) -> usize {
        line_at(self.text, offset)
    }

    pub fn error(&self, position: Position, problem: impl Display) -> Error {
        invalid!("line {}, column {}: {problem}", self.line_number(position.offset), position.column + 1)
    }
}

/// A row that starts with `#7`, `#N/A` or a spreadsheet's `#DIV/0!` is data, and must not vanish.
fn is_comment(line: &str) -> bool {
    let word = line[1..].split([',', ';', '\t', '|', ' ']).next().unwrap_or("");
    let is_data =
        word == "N/A" || word.ends_with(['!', '?']) || word.starts_with(|c: char| c.is_ascii_digit());
    !is_data
}

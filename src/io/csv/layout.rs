//! Finds the table in a file: its delimiter, what stands above it, its header and its width.

use rustc_hash::FxHashSet;

use super::cell::{is_number, is_text, unmarked};
use super::delimiter::{self, SAMPLED_ROWS, usual_width};
use super::rows::{Row, Rows};
use super::{Content, Options};
use crate::error::{Error, Result, bail};
use crate::threads::Threads;

pub struct Layout<'a> {
    /// Placed at the first row of data.
    pub body: Rows<'a>,
    pub threads: &'a Threads,
    pub width: usize,
    /// The header, or else the first row of data.
    pub first: Row<'a>,
    pub has_header: bool,
    /// Every row ends with a delimiter that starts no cell.
    pub has_spare_delimiter: bool,
}

impl<'a> Layout<'a> {
    pub fn find(
        text: &'a str,
        options: &Options,
        content: Content,
        threads: &'a Threads,
    ) -> Result<Layout<'a>> {
        let mut rows = Rows { text, at: 0, delimiter: b',', has_comments: options.comments != Some(false) };
        for _ in 0..options.skip.unwrap_or(0).min(text.len()) {
            rows.take_line();
        }
        // Excel's way to name the delimiter.
        let declared = match rows.line().as_bytes() {
            [b's', b'e', b'p', b'=', delimiter] => Some(*delimiter),
            _ => None,
        };
        if declared.is_some() {
            rows.take_line();
        }
        rows.delimiter = options.delimiter.or(declared).unwrap_or_else(|| delimiter::detect(rows, content));
        if options.skip.is_none() {
            rows.at = below_titles(rows, options, content)?;
        }

        let first = first_row(&mut rows, options, content)?;
        let has_header = options.header.unwrap_or_else(|| is_header(&first));
        if !has_header {
            rows.at = first.offset;
            if options.header.is_none()
                && let Some(column) = first.cells.iter().position(|cell| is_text(cell))
            {
                return Err(rows.error(first.offset, column, mixed_first_row(&first.cells[column], content)));
            }
        }
        let width = first.cells.len() - usize::from(first.ends_with_delimiter);
        let has_spare_delimiter =
            rows.preview().all(|row| row.ends_with_delimiter && row.cells.len() == width + 1);
        let width = if has_spare_delimiter { width } else { first.cells.len() };
        Ok(Layout { body: rows, threads, width, first, has_header, has_spare_delimiter })
    }

    /// A column without a name is called by its place, and a repeated name gets a number.
    pub fn names(&self) -> Vec<String> {
        let given = |column: usize| if self.has_header { unmarked(&self.first.cells[column]) } else { "" };
        let reserved: FxHashSet<&str> = (0..self.width).map(given).collect();
        let mut taken = FxHashSet::default();
        let name = |column: usize| {
            let wish = match given(column) {
                "" => format!("column_{}", column + 1),
                name => name.into(),
            };
            let (mut name, mut copy) = (wish.clone(), 1);
            while taken.contains(&name) || name != given(column) && reserved.contains(name.as_str()) {
                copy += 1;
                name = format!("{wish}_{copy}");
            }
            taken.insert(name.clone());
            name
        };
        (0..self.width).map(name).collect()
    }

    /// How to start the table at a row near its top.
    pub fn skip_hint(&self, row: &Row) -> String {
        format!("if the table starts on this line, pass #{{skip: {}}}", self.body.line_number(row.offset) - 1)
    }

    pub fn ragged(&self, row: &Row, rows_above: usize) -> Error {
        let (cells, width, first_line) =
            (row.cells.len(), self.width, self.body.line_number(self.first.offset));
        let mut problem = format!("the row has {cells} cells, but line {first_line} has {width}; ");
        if rows_above + usize::from(self.has_header) <= 1 {
            problem += &(self.skip_hint(row) + "; ");
        }
        let (used, other) =
            (char::from(self.body.delimiter), if self.body.delimiter == b';' { ',' } else { ';' });
        problem += &format!(
            "if {used:?} does not part the cells, pass a delimiter, such as #{{delimiter: \"{other}\"}}"
        );
        self.body.error(row.offset, cells.min(width), problem)
    }
}

fn is_header(row: &Row) -> bool {
    row.cells.iter().any(|cell| is_text(cell)) && !has_number(row)
}

fn has_number(row: &Row) -> bool {
    row.cells.iter().any(|cell| is_number(cell))
}

fn may_be_damaged_data(row: &Row) -> bool {
    has_number(row) || row.cells[0].starts_with(|c: char| c.is_ascii_digit() || c == '-')
}

fn mixed_first_row(text: &str, content: Content) -> String {
    let otherwise = match content {
        Content::Numbers => "`load_table` reads columns of text",
        Content::Mixed => "if it is data, pass #{header: false}",
    };
    format!(
        "\"{text}\" is not a number, though others in its row are; if this row names the columns, pass #{{header: true}}; {otherwise}"
    )
}

fn first_row<'a>(rows: &mut Rows<'a>, options: &Options, content: Content) -> Result<Row<'a>> {
    let mut row = Row::default();
    while rows.read(&mut row)? {
        if !row.is_comment {
            return Ok(row);
        }
        // `#` is a common name for a column of row numbers.
        if content == Content::Mixed
            && options.comments.is_none()
            && rows.delimiter != b' '
            && let Some(header) = (Rows { at: row.offset, has_comments: false, ..*rows }).preview().next()
            && header.cells[0] == "#"
            && header.cells.get(1).is_some_and(|name| !name.is_empty())
        {
            return Ok(header);
        }
    }
    bail!("the file holds no rows")
}

/// Where the table starts. Lines above it are passed over only if they cannot be part of it.
fn below_titles(rows: Rows, options: &Options, content: Content) -> Result<usize> {
    let sample: Vec<Row> = rows.preview().take(SAMPLED_ROWS).collect();
    let Some(width) = usual_width(&sample[sample.len() / 2..]) else { return Ok(rows.at) };
    // A spreadsheet pads a title with empty cells.
    let is_padded = |row: &Row| width > 1 && row.cells[1..].iter().all(|cell| cell.is_empty());
    let is_title = |row: &Row| is_text(&row.cells[0]) && (row.cells.len() != width || is_padded(row));
    let count = sample.iter().take_while(|row| is_title(row)).count();
    let (titles @ [first, ..], [top, below @ ..]) = sample.split_at(count) else { return Ok(rows.at) };

    let is_certain = if is_header(top) {
        options.header != Some(false) && below.iter().any(has_number)
    } else if titles.iter().any(may_be_damaged_data) {
        false
    } else if rows.delimiter == b' ' {
        content == Content::Numbers || titles.iter().all(|row| row.cells.len() == 1)
    } else {
        // `price` above `1,5` may as well be a header above a decimal comma.
        let is_one_number = rows.delimiter == b','
            && options.delimiter.is_none()
            && width == 2
            && sample[count..].iter().all(|row| !is_text(Rows { at: row.offset, ..rows }.line()));
        !is_one_number && titles.iter().all(|row| row.cells.len() == 1)
    };
    if is_certain {
        return Ok(top.offset);
    }
    let may_be_header = count == 1 && !top.cells.iter().any(|cell| is_text(cell));
    if first.cells.len() == width && !may_be_header {
        let skip = rows.line_number(top.offset) - 1;
        let cure =
            format!("pass #{{skip: {skip}}} if it is a title, or #{{skip: 0}} if it is part of the table");
        return Err(rows.error(
            first.offset,
            0,
            format!("\"{}\" stands alone in its row; {cure}", first.cells[0]),
        ));
    }
    Ok(rows.at)
}

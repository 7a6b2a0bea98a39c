//! Finds the table in a file's text: its delimiter, the titles above it, its header and its width.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cell::{is_text, without_text_prefix};
use super::delimiter::{self, SAMPLE_ROWS, usual_width};
use super::field::FieldParser;
use super::header::{self, Verdict};
use super::rows::{Cursor, Row};
use super::{Content, Options};
use crate::error::{Error, Result, bail};
use crate::threads::Threads;

pub struct Layout<'a> {
    /// It stands at the first row of data.
    pub body: Cursor<'a>,
    pub threads: &'a Threads,
    pub width: usize,
    /// The header, or else the first row of data.
    first: Row<'a>,
    pub has_header: bool,
    /// The first row also has the look of what it was not taken for.
    is_header_in_doubt: bool,
    /// Every row ends with a delimiter that starts no cell.
    pub has_trailing_delimiter: bool,
}

impl<'a> Layout<'a> {
    pub fn find(
        text: &'a str,
        options: &Options,
        content: Content,
        threads: &'a Threads,
    ) -> Result<Layout<'a>> {
        let has_comments = options.comments != Some(false);
        let mut cursor = Cursor { text, offset: 0, delimiter: b',', has_comments };
        for _ in 0..options.skip.unwrap_or(0).min(text.len()) {
            cursor.skip_line();
        }
        let mut named_delimiter = options.delimiter;
        // Excel's way to name the delimiter.
        if let Some(&[declared]) = cursor.line().as_bytes().strip_prefix(b"sep=") {
            named_delimiter.get_or_insert(declared);
            cursor.skip_line();
        }
        cursor.delimiter = named_delimiter.unwrap_or_else(|| delimiter::detect(cursor, content));
        if options.skip.is_none() {
            cursor.offset = table_start(cursor, options, content)?;
        }

        let first = read_first_row(&mut cursor, options, content)?;
        let verdict = match options.header {
            Some(true) => Verdict::Header,
            Some(false) => Verdict::Data,
            None => header::judge(&first, cursor.rows().take(SAMPLE_ROWS)),
        };
        if let Verdict::Unclear(column) = verdict {
            let problem = format!(
                "\"{:.60}\" is unlike the cells below it; \
                 if this row names the columns, pass #{{header: true}}; \
                 if it is data, pass #{{header: false}}",
                first.cells[column]
            );
            return Err(cursor.error(first.position(column), problem));
        }
        let has_header = matches!(verdict, Verdict::Header | Verdict::LikelyHeader);
        let is_header_in_doubt = matches!(verdict, Verdict::LikelyHeader | Verdict::LikelyData);
        let body = if has_header { cursor } else { cursor.at(first.offset) };
        let trimmed_width = first.cells.len() - usize::from(first.ends_with_delimiter);
        let has_trailing_delimiter = body.rows().all(|row| row.has_trailing_delimiter(trimmed_width));
        let width = if has_trailing_delimiter { trimmed_width } else { first.cells.len() };
        Ok(Layout { body, threads, width, first, has_header, is_header_in_doubt, has_trailing_delimiter })
    }

    pub fn header_warning(&self) -> Option<String> {
        let advice = match self.has_header {
            true => "is taken to name the columns; if it is data, pass #{header: false}",
            false => "is taken for data; if it names the columns, pass #{header: true}",
        };
        self.is_header_in_doubt.then(|| format!("line {} {advice}", self.body.line_number(self.first.offset)))
    }

    /// A column without a name is called by its place, and a repeated name gets a number.
    pub fn names(&self) -> Vec<String> {
        let given =
            |column: usize| if self.has_header { without_text_prefix(&self.first.cells[column]) } else { "" };
        let reserved: FxHashSet<&str> = (0..self.width).map(given).collect();
        let mut taken = FxHashSet::default();
        let mut last_suffixes = FxHashMap::default();
        let mut names = Vec::new();
        for column in 0..self.width {
            let stem = match given(column) {
                "" => format!("column_{}", column + 1),
                name => name.into(),
            };
            let mut name = stem.clone();
            while taken.contains(&name) || name != given(column) && reserved.contains(name.as_str()) {
                let suffix = last_suffixes.entry(stem.clone()).or_insert(1usize);
                *suffix += 1;
                name = format!("{stem}_{suffix}");
            }
            taken.insert(name.clone());
            names.push(name);
        }
        names
    }

    /// How to start the table at a row near its top.
    pub fn skip_hint(&self, row: &Row) -> String {
        format!("if the table starts on this line, pass #{{skip: {}}}", self.body.line_number(row.offset) - 1)
    }

    pub fn ragged_row_error(&self, row: &Row, rows_above: usize) -> Error {
        let cells = row.cells.len();
        let first_line = self.body.line_number(self.first.offset);
        let mut problem = format!("the row has {cells} cells, but line {first_line} has {}; ", self.width);
        if rows_above + usize::from(self.has_header) <= 1 {
            problem += &format!("{}; ", self.skip_hint(row));
        }
        let used = char::from(self.body.delimiter);
        let other = if used == ';' { ',' } else { ';' };
        problem += &format!(
            "if {used:?} does not part the cells, pass a delimiter, such as #{{delimiter: \"{other}\"}}"
        );
        self.body.error(row.position(cells.min(self.width)), problem)
    }
}

fn read_first_row<'a>(cursor: &mut Cursor<'a>, options: &Options, content: Content) -> Result<Row<'a>> {
    let mut parser = FieldParser::new(cursor.delimiter);
    let mut comments = Vec::new();
    let has_row = cursor.find_row(&mut parser, &mut comments);
    // `#` is a common name for a column of row numbers, so such a comment is the header.
    if content == Content::Mixed && options.comments.is_none() && cursor.delimiter != b' ' {
        for offset in comments {
            if let Ok(header) = cursor.at(offset).read_row(&mut parser)
                && matches!(&header.cells[..], [first, second, ..] if first == "#" && !second.is_empty())
            {
                cursor.offset = offset;
                cursor.skip_line();
                return Ok(header);
            }
        }
    }
    if !has_row? {
        bail!("the file holds no rows");
    }
    cursor.read_row(&mut parser)
}

/// The offset of the table. Lines above it are skipped as titles only if they cannot be part of it.
fn table_start(cursor: Cursor, options: &Options, content: Content) -> Result<usize> {
    let sample: Vec<Row> = cursor.rows().take(SAMPLE_ROWS).collect();
    let Some(width) = usual_width(&sample[sample.len() / 2..]) else { return Ok(cursor.offset) };
    // A spreadsheet pads a title with empty cells.
    let is_padded = |row: &Row| width > 1 && row.cells[1..].iter().all(|cell| cell.is_empty());
    let may_be_title = |row: &Row| is_text(&row.cells[0]) && (row.cells.len() != width || is_padded(row));
    let (titles, table) = sample.split_at(sample.iter().take_while(|row| may_be_title(row)).count());
    let ([title, ..], [top, below @ ..]) = (titles, table) else { return Ok(cursor.offset) };

    let are_single_cells = titles.iter().all(|row| row.cells.len() == 1);
    let are_titles = if top.has_text() && !top.has_number() {
        options.header != Some(false) && below.iter().any(Row::has_number)
    } else if titles.iter().any(may_be_damaged_data) {
        false
    } else if options.header != Some(false) && has_header(cursor.at(top.offset)) {
        true
    } else if cursor.delimiter == b' ' {
        content == Content::Numbers || are_single_cells
    } else {
        // `price` above `1,5` may as well be a header above a decimal comma.
        let may_be_one_column = cursor.delimiter == b','
            && options.delimiter.is_none()
            && width == 2
            && table.iter().all(|row| !is_text(cursor.at(row.offset).line()));
        are_single_cells && !may_be_one_column
    };
    if are_titles {
        return Ok(top.offset);
    }
    let may_be_header = titles.len() == 1 && !top.has_text();
    if title.cells.len() == width && !may_be_header {
        let skip = cursor.line_number(top.offset) - 1;
        let problem = format!(
            "\"{}\" stands alone in its row; \
             pass #{{skip: {skip}}} if it is a title, or #{{skip: 0}} if it is part of the table",
            title.cells[0]
        );
        return Err(cursor.error(title.position(0), problem));
    }
    Ok(cursor.offset)
}

fn has_header(cursor: Cursor) -> bool {
    let mut rows = cursor.rows().take(SAMPLE_ROWS);
    rows.next().is_some_and(|first| matches!(header::judge(&first, rows), Verdict::Header))
}

fn may_be_damaged_data(row: &Row) -> bool {
    row.has_number() || row.cells[0].starts_with(|c: char| c.is_ascii_digit() || c == '-')
}

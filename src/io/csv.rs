//! Tables of numbers in CSV and TSV files. What could be read in two ways is an error, never a guess.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::array::{Array, DType, Kind, Scalar};
use crate::error::{Error, Result, bail, invalid};
use crate::files;

#[derive(Default, PartialEq)]
pub struct CsvOptions {
    /// Whether the first row names the columns. By default it does if none of its cells is a number.
    pub header: Option<bool>,
    /// By default, whichever of tab, `;`, `,` and space the rows hold.
    pub delimiter: Option<char>,
    /// Lines to pass over first.
    pub skip: usize,
}

const MISSING: [&str; 6] = ["", "NA", "N/A", "#N/A", "null", "NULL"];

pub fn read(path: &Path, dtype: DType, options: &CsvOptions) -> Result<Array> {
    parse(&files::read_text(path)?, dtype, options).map_err(|error| Error::file(path, error))
}

/// A row that starts with `#7`, `#N/A` or a spreadsheet's `#DIV/0!` is data, and must not vanish.
fn is_comment(line: &str) -> bool {
    let Some(rest) = line.strip_prefix('#') else { return false };
    let first_cell = rest.split([',', ';', '\t', ' ']).next().unwrap_or("");
    !(first_cell == "N/A"
        || first_cell.ends_with(['!', '?'])
        || first_cell.starts_with(|c: char| c.is_ascii_digit()))
}

fn detect_delimiter(lines: &[&str]) -> char {
    let mut rows = lines
        .iter()
        .map(|line| line.trim())
        .filter(|line| !line.is_empty() && !is_comment(line))
        .take(50)
        .peekable();
    let first = rows.peek().copied().unwrap_or("");
    // A header may hold any of them as text, so the rows below it decide.
    let below: Vec<&str> = rows.skip(1).collect();
    let sample = if below.is_empty() { &[first][..] } else { &below };
    ['\t', ';', ',', ' ']
        .into_iter()
        .find(|&delimiter| sample.iter().any(|row| row.contains(delimiter)))
        .unwrap_or(',')
}

fn parse(text: &str, dtype: DType, options: &CsvOptions) -> Result<Array> {
    if dtype == DType::Text {
        bail!("a CSV file loads as numbers, not as strings");
    }
    let text = if text.contains('\r') { &text.replace("\r\n", "\n").replace('\r', "\n") } else { text };
    let mut lines: Vec<&str> = text.lines().skip(options.skip).collect();
    // Excel's way to name the delimiter.
    let declared = lines.first().and_then(|line| line.strip_prefix("sep=")?.parse().ok());
    if declared.is_some() {
        lines[0] = "";
    }
    let delimiter = options.delimiter.or(declared).unwrap_or_else(|| detect_delimiter(&lines));
    let has_cells = |line: &str| !line.trim().is_empty() && !is_comment(line);
    if lines.iter().all(|line| !has_cells(line) || line.ends_with(delimiter)) {
        lines.iter_mut().for_each(|line| *line = line.strip_suffix(delimiter).unwrap_or(line));
    }
    if !delimiter.is_ascii() {
        bail!("the delimiter must be an ASCII character, not {delimiter:?}");
    }
    // Every line keeps its place, so that errors can name it.
    let body: String = lines
        .iter()
        .flat_map(|line| [if is_comment(line) || line.is_empty() { " " } else { line }, "\n"])
        .collect();
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(delimiter as u8);
    let mut reader = builder.from_reader(body.as_bytes());

    let mut table = Table {
        dtype,
        delimiter,
        header: options.header,
        columns: None,
        rows: 0,
        cells: Vec::new(),
        marks: Marks::default(),
    };
    let mut record = StringRecord::new();
    while reader.read_record(&mut record).map_err(|error| invalid!("{error}"))? {
        let line = record.position().map_or(0, |position| position.line() as usize) + options.skip;
        let cells: Vec<&str> = record.iter().filter(|cell| delimiter != ' ' || !cell.is_empty()).collect();
        if cells.iter().any(|cell| !cell.is_empty()) {
            table.add_row(&cells, line)?;
        }
    }
    let Some((columns, _)) = table.columns else { bail!("the file holds no rows") };
    table.marks.check()?;
    Array::from_scalars(dtype, &[table.rows, columns], table.cells)
}

/// The first cell of each spelling, with its line.
#[derive(Default)]
struct Marks {
    point: Option<(String, usize)>,
    comma: Option<(String, usize)>,
    /// Some comma cannot be a thousands separator.
    comma_is_decimal: bool,
}

impl Marks {
    fn note(&mut self, cell: &str, line: usize) {
        if cell.contains('.') {
            self.point.get_or_insert_with(|| (cell.into(), line));
        }
        if let Some((whole, fraction)) = cell.split_once(',') {
            self.comma.get_or_insert_with(|| (cell.into(), line));
            let whole = whole.trim_start_matches(['-', '+']);
            self.comma_is_decimal |= fraction.len() != 3 || whole.len() > 3 || whole.starts_with('0');
        }
    }

    fn check(&self) -> Result<()> {
        match (&self.point, &self.comma) {
            (Some((point, at)), Some((comma, line))) => {
                bail!(
                    "line {at} has \"{point}\" and line {line} has \"{comma}\"; use one decimal mark, and no thousands separator"
                )
            }
            (None, Some((comma, line))) if !self.comma_is_decimal => {
                bail!(
                    "line {line}: the comma in \"{comma}\" may mark decimals or thousands; write the numbers with a point"
                )
            }
            _ => Ok(()),
        }
    }
}

struct Table {
    dtype: DType,
    delimiter: char,
    header: Option<bool>,
    /// How many there are, and the line that showed it.
    columns: Option<(usize, usize)>,
    rows: usize,
    cells: Vec<Scalar>,
    marks: Marks,
}

impl Table {
    fn add_row(&mut self, cells: &[&str], line: usize) -> Result<()> {
        let is_first = self.columns.is_none();
        let (columns, first_line) = *self.columns.get_or_insert((cells.len(), line));
        if cells.len() != columns {
            let hint = if self.rows == 0 {
                "; lines above the table can be passed over with #{skip: N}"
            } else {
                ""
            };
            bail!("line {line} has {} cells, but line {first_line} has {columns}{hint}", cells.len());
        }
        let is_text = |cell: &&str| self.number(cell).is_none();
        let names_columns =
            || cells.iter().any(is_text) && cells.iter().all(|cell| is_text(cell) || MISSING.contains(cell));
        if is_first && self.header.unwrap_or_else(names_columns) {
            return Ok(());
        }
        for (column, cell) in (1..).zip(cells) {
            let hint = if is_first { "; if this row names the columns, pass #{header: true}" } else { "" };
            let scalar = self
                .number(cell)
                .ok_or_else(|| invalid!("\"{cell}\" is not a number{hint}"))
                .and_then(|number| self.exact(number));
            self.cells.push(scalar.map_err(|error| invalid!("line {line}, column {column}: {error}"))?);
            self.marks.note(cell, line);
        }
        self.rows += 1;
        Ok(())
    }

    fn number(&self, cell: &str) -> Option<Scalar> {
        if let Some(size) = cell.strip_prefix('\u{2212}') {
            return self.number(&format!("-{size}"));
        }
        if let Ok(integer) = cell.parse() {
            return Some(Scalar::Int(integer));
        }
        let with_point =
            || (self.delimiter != ',').then(|| cell.replacen(',', ".", 1).parse().ok()).flatten();
        cell.parse()
            .ok()
            .or_else(with_point)
            .or(MISSING.contains(&cell).then_some(f64::NAN))
            .map(Scalar::Float)
    }

    /// The number in the table's dtype, unless that would change an integer, drop a fraction or overflow.
    fn exact(&self, number: Scalar) -> Result<Scalar> {
        let converted = number.convert(self.dtype)?;
        let is_kept = match (&number, self.dtype.kind()) {
            (Scalar::Int(integer), _) => converted.as_int() == *integer,
            (_, Kind::Float) => converted.as_f64().is_finite() == number.as_f64().is_finite(),
            _ => converted.as_f64() == number.as_f64(),
        };
        if !is_kept {
            bail!("{} cannot hold {number}; pass a wider dtype, such as #{{dtype: \"float64\"}}", self.dtype);
        }
        Ok(converted)
    }
}

//! Writes tables that spreadsheets, pandas and our own reader all read alike.

use std::io::{self, Write};
use std::path::Path;

use super::cell::{TEXT_MARK, needs_text_mark};
use super::delimiter::CANDIDATES;
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::io::{gzip, text_format};

/// A vector is written as one column. Booleans become 0 and 1, so that the matrix loads again.
pub fn write_matrix(path: &Path, matrix: &Array, names: Option<&[String]>) -> Result<()> {
    let (height, width) = match *matrix.dims() {
        [] => (1, 1),
        [height] => (height, 1),
        [height, width] => (height, width),
        ref dims => {
            bail!("a table has two axes at most, but the shape is {dims:?}; reshape it, or save it as .npy")
        }
    };
    if let Some(names) = names.filter(|names| names.len() != width) {
        bail!("`columns` has {} names, but the matrix has {width} columns", names.len());
    }
    let matrix = if matrix.dtype() == DType::Bool { &matrix.convert(DType::U8)? } else { matrix };
    let has_accents = has_accents(matrix);
    write(path, names, [height, width], has_accents, |row, column| {
        (matrix.get(row * width + column), matrix.dtype())
    })
}

pub fn write_columns(path: &Path, names: &[String], columns: &[Array]) -> Result<()> {
    let height = columns.first().map_or(0, Array::len);
    for (name, column) in names.iter().zip(columns) {
        if column.dims().len() > 1 && column.dims()[1..] != [1] {
            bail!("the column `{name}` must be a vector, but its shape is {:?}", column.dims());
        }
        if column.len() != height {
            bail!("the column `{name}` has {} rows, but `{}` has {height}", column.len(), names[0]);
        }
    }
    let has_accents = columns.iter().any(has_accents);
    write(path, Some(names), [height, columns.len()], has_accents, |row, column| {
        (columns[column].get(row), columns[column].dtype())
    })
}

fn has_accents(array: &Array) -> bool {
    array.dtype() == DType::Text
        && array.scalars().any(|cell| matches!(cell, Scalar::Text(text) if !text.is_ascii()))
}

fn write(
    path: &Path,
    names: Option<&[String]>,
    [height, width]: [usize; 2],
    has_accents: bool,
    cell: impl Fn(usize, usize) -> (Scalar, DType),
) -> Result<()> {
    if width == 0 {
        bail!("a table needs at least one column");
    }
    let delimiter = if text_format(path) == "tsv" { b'\t' } else { b',' };
    gzip::write_as_named(path, |file| {
        // Without a byte-order mark, Excel reads UTF-8 as Windows-1252.
        if has_accents || names.is_some_and(|names| names.iter().any(|name| !name.is_ascii())) {
            file.write_all("\u{feff}".as_bytes())?;
        }
        if let Some(names) = names {
            write_row(
                file,
                delimiter,
                names.iter().map(|name| (Scalar::Text(name.as_str().into()), DType::Text)),
            )?;
        }
        (0..height).try_for_each(|row| write_row(file, delimiter, (0..width).map(|column| cell(row, column))))
    })
}

fn write_row(
    file: &mut dyn Write,
    delimiter: u8,
    cells: impl Iterator<Item = (Scalar, DType)> + Clone,
) -> io::Result<()> {
    // Readers pass over such a row, unless its cells are marked.
    let is_blank = cells.clone().all(|(cell, _)| matches!(cell, Scalar::Text(text) if text.is_empty()));
    for (column, (cell, dtype)) in cells.enumerate() {
        if column > 0 {
            file.write_all(&[delimiter])?;
        }
        match cell {
            Scalar::Text(text) if text.is_empty() && !is_blank => {}
            Scalar::Text(text) => write_text(file, &text)?,
            Scalar::Float(value) if dtype == DType::F64 => write!(file, "{value:?}")?,
            Scalar::Float(value) => write!(file, "{:?}", value as f32)?,
            other => write!(file, "{other}")?,
        }
    }
    file.write_all(b"\n")
}

fn write_text(file: &mut dyn Write, text: &str) -> io::Result<()> {
    let marked = if needs_text_mark(text) { &format!("{TEXT_MARK}{text}") } else { text };
    let is_special = |c: char| c == '"' || c.is_whitespace() || CANDIDATES.map(char::from).contains(&c);
    if marked.contains(is_special) || marked.starts_with(['#', '\u{feff}']) || marked.starts_with("sep=") {
        write!(file, "\"{}\"", marked.replace('"', "\"\""))
    } else {
        file.write_all(marked.as_bytes())
    }
}

//! Writes a matrix or named columns as a table that spreadsheets, pandas and our own reader all read alike.

use std::io::{self, Write};

use super::cell::{TEXT_PREFIX, needs_text_prefix};
use super::delimiter::CANDIDATES;
use super::numbers::{MIN_EVEN_FLOAT32, MIN_SCIENTIFIC};
use crate::array::{Array, DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::io::DataFile;

/// A vector is written as one column. Booleans become 0 and 1, so that the matrix loads again.
pub fn write_matrix(file: &DataFile, matrix: &Array, names: Option<&[String]>) -> Result<()> {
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
    write_table(file, names, [height, width], std::slice::from_ref(matrix), |row, column| {
        (matrix.get(row * width + column), matrix.dtype())
    })
}

pub fn write_columns(file: &DataFile, names: &[String], columns: &[Array]) -> Result<()> {
    let height = columns.first().map_or(0, Array::len);
    for (name, column) in names.iter().zip(columns) {
        if !matches!(column.dims(), [] | [_] | [_, 1]) {
            bail!("the column `{name}` must be a vector, but its shape is {:?}", column.dims());
        }
        if column.len() != height {
            bail!("the column `{name}` has {} rows, but `{}` has {height}", column.len(), names[0]);
        }
    }
    write_table(file, Some(names), [height, columns.len()], columns, |row, column| {
        (columns[column].get(row), columns[column].dtype())
    })
}

fn is_ascii(array: &Array) -> bool {
    array.dtype() != DType::Text
        || array.scalars().all(|cell| matches!(cell, Scalar::Text(text) if text.is_ascii()))
}

fn write_table(
    file: &DataFile,
    names: Option<&[String]>,
    [height, width]: [usize; 2],
    arrays: &[Array],
    cell: impl Fn(usize, usize) -> (Scalar, DType),
) -> Result<()> {
    if width == 0 {
        bail!("a table needs at least one column");
    }
    if arrays.iter().any(|array| array.dtype().is_complex()) {
        bail!("a table cannot hold complex numbers; save `real(t)` and `imag(t)`, or use .npy");
    }
    let is_numeric = |array: &Array| matches!(array.dtype().kind(), Kind::Int | Kind::Float);
    let delimiter = match file.text_format().as_str() {
        "csv" => b',',
        // Only numbers show a reader that spaces part cells and not words.
        "txt" | "dat" if height > 0 && arrays.iter().all(is_numeric) => b' ',
        _ => b'\t',
    };
    let cells_are_ascii = arrays.iter().all(is_ascii);
    let names_are_ascii = names.unwrap_or_default().iter().all(|name| name.is_ascii());
    // Without a byte-order mark, Excel reads UTF-8 as Windows-1252. The tools of a pipeline would take one for text.
    let needs_mark = !(file.is_stream() || cells_are_ascii && names_are_ascii);
    file.write(|file| {
        if needs_mark {
            file.write_all("\u{feff}".as_bytes())?;
        }
        if let Some(names) = names {
            let header = names.iter().map(|name| (Scalar::Text(name.as_str().into()), DType::Text));
            write_row(file, delimiter, header)?;
        }
        for row in 0..height {
            write_row(file, delimiter, (0..width).map(|column| cell(row, column)))?;
        }
        Ok(())
    })
}

fn write_row(
    file: &mut dyn Write,
    delimiter: u8,
    cells: impl Iterator<Item = (Scalar, DType)> + Clone,
) -> io::Result<()> {
    // Readers skip such a row, unless its cells have the text prefix.
    let is_blank = cells.clone().all(|(cell, _)| matches!(cell, Scalar::Text(text) if text.is_empty()));
    for (column, (cell, dtype)) in cells.enumerate() {
        if column > 0 {
            file.write_all(&[delimiter])?;
        }
        match cell {
            Scalar::Text(text) if text.is_empty() && !is_blank => {}
            Scalar::Text(text) => write_text(file, &text)?,
            // The shortest digits of a large float32 end in zeros, which would give it another whole part.
            Scalar::Float(value)
                if dtype == DType::F64 || (MIN_EVEN_FLOAT32..MIN_SCIENTIFIC).contains(&value.abs()) =>
            {
                write!(file, "{value:?}")?
            }
            Scalar::Float(value) => write!(file, "{:?}", value as f32)?,
            other => write!(file, "{other}")?,
        }
    }
    file.write_all(b"\n")
}

/// CSV's own rule quotes too little for a reader that has to find the delimiter, and that trims blanks.
fn write_text(file: &mut dyn Write, text: &str) -> io::Result<()> {
    let text = if needs_text_prefix(text) { &format!("{TEXT_PREFIX}{text}") } else { text };
    let is_special = |c: char| c == '"' || c.is_whitespace() || CANDIDATES.map(char::from).contains(&c);
    let needs_quotes =
        text.contains(is_special) || text.starts_with(['#', '\u{feff}']) || text.starts_with("sep=");
    if !needs_quotes {
        return file.write_all(text.as_bytes());
    }
    let mut quoted = vec![b'"'; 2 * text.len() + 2];
    let (_, _, len) = csv_core::quote(text.as_bytes(), &mut quoted[1..], b'"', b'"', true);
    file.write_all(&quoted[..len + 2])
}

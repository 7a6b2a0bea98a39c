//! Tables in CSV and TSV files. What could be read in two ways is an error, never a guess.

mod cell;
mod columns;
mod delimiter;
mod layout;
mod matrix;
mod numbers;
mod parts;
mod rows;
mod scan;
mod sweep;
mod write;

use std::path::Path;

pub use write::{write_columns, write_matrix};

use super::text_file;
use crate::array::{Array, DType};
use crate::error::{Error, Result};
use crate::threads::Threads;
use layout::Layout;

/// What is not given is found out from the file.
pub struct Options {
    pub dtype: Option<DType>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    /// `.` or `,`. The other one may then group thousands.
    pub decimal: Option<u8>,
    /// Lines to pass over first. If it is given, no title is looked for.
    pub skip: Option<usize>,
    /// Whether lines that start with `#` are comments.
    pub comments: Option<bool>,
}

/// What the cells may hold. With text allowed, fewer lines can safely be taken for titles or comments.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Numbers,
    Mixed,
}

pub fn read_matrix(path: &Path, options: &Options, threads: &Threads) -> Result<Array> {
    read(path, options, threads, Content::Numbers, |layout| matrix::read(layout, options))
}

/// The columns in the file's order, each with its name.
pub fn read_columns(path: &Path, options: &Options, threads: &Threads) -> Result<Vec<(String, Array)>> {
    read(path, options, threads, Content::Mixed, |layout| columns::read(layout, options))
}

pub fn read_names(path: &Path, options: &Options, threads: &Threads) -> Result<Vec<String>> {
    read(path, options, threads, Content::Mixed, |layout| Ok(layout.names()))
}

fn read<T>(
    path: &Path,
    options: &Options,
    threads: &Threads,
    content: Content,
    body: impl FnOnce(&Layout) -> Result<T>,
) -> Result<T> {
    let text = text_file::read(path)?;
    Layout::find(&text, options, content, threads).and_then(|layout| body(&layout)).map_err(|error| {
        match error {
            Error::Interrupted => error,
            _ => Error::file(path, error),
        }
    })
}

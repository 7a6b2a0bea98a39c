//! Reads and writes tables in CSV, TSV and other delimited text, for `load`, `load_table` and `save`.
//!
//! A read finds the file's `layout` from its first rows. Then each thread reads one of the `chunks` of the
//! `body`, into a `matrix` or into `columns`. What could be read in two ways is an error, never a guess.

mod body;
mod cell;
mod chunks;
mod columns;
mod delimiter;
mod field;
mod header;
mod layout;
mod matrix;
mod numbers;
mod rows;
mod write;

pub use cell::parse_number;
pub use columns::TableColumn;
use encoding_rs::Encoding;
pub use write::{write_columns, write_matrix};

use super::{DataFile, text_file};
use crate::array::{Array, DType, DefaultDTypes};
use crate::error::Result;
use crate::runtime::Runtime;
use layout::Layout;

const TEXT_HINT: &str = "`load_table` reads columns of text";

/// What is not given is found out from the file.
pub struct Options {
    pub dtype: Option<DType>,
    /// No column is narrower than these, unless `dtype` says so.
    pub defaults: DefaultDTypes,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    /// `.` or `,`. The other one may then group thousands.
    pub decimal: Option<u8>,
    /// Lines to skip first. If it is given, no title is looked for.
    pub skip: Option<usize>,
    /// Whether lines that start with `#` are comments.
    pub comments: Option<bool>,
    pub encoding: Option<&'static Encoding>,
}

/// What the cells may hold. With text allowed, fewer lines can safely be taken for titles or comments.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Numbers,
    Mixed,
}

pub fn read_matrix(file: &DataFile, options: &Options, runtime: &Runtime) -> Result<Array> {
    let (matrix, warning) =
        read(file, options, runtime, Content::Numbers, |layout| matrix::read(layout, options))?;
    if let Some(warning) = warning {
        runtime.console.warn(file.error(warning));
    }
    Ok(matrix)
}

/// The columns in the file's order.
pub fn read_columns(file: &DataFile, options: &Options, runtime: &Runtime) -> Result<Vec<TableColumn>> {
    read(file, options, runtime, Content::Mixed, |layout| columns::read(layout, options))
}

pub fn read_names(file: &DataFile, options: &Options, runtime: &Runtime) -> Result<Vec<String>> {
    read(file, options, runtime, Content::Mixed, |layout| Ok(layout.names()))
}

fn read<T>(
    file: &DataFile,
    options: &Options,
    runtime: &Runtime,
    content: Content,
    read_body: impl FnOnce(&Layout) -> Result<T>,
) -> Result<T> {
    text_file::parse(file, options.encoding, |text| {
        let layout = Layout::find(text, options, content, runtime.threads())?;
        let body = read_body(&layout)?;
        if let Some(warning) = layout.header_warning() {
            // `load_table` and `table_columns` often read the same file.
            let warning = file.error(warning).to_string();
            runtime.console.warn_once(&warning, &warning);
        }
        Ok(body)
    })
}

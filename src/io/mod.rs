//! Data files, one module for each format. The extension picks the format.

mod csv;
mod npy;

use std::path::Path;

pub use csv::CsvOptions;

use crate::array::{Array, DType};
use crate::error::{Error, Result};

fn extension(path: &Path) -> String {
    path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).unwrap_or_default()
}

pub fn load(path: &Path, dtype: Option<DType>, csv: &CsvOptions) -> Result<Array> {
    match extension(path).as_str() {
        "csv" | "tsv" => csv::read(path, dtype.unwrap_or(DType::F32), csv),
        "npy" if *csv != CsvOptions::default() => {
            Err(Error::file(path, "a .npy file takes no option but `dtype`"))
        }
        "npy" => {
            let array = npy::read(path)?;
            array.convert(dtype.unwrap_or(array.dtype())).map_err(|error| Error::file(path, error))
        }
        _ => Err(Error::file(path, "unknown kind of file; .csv, .tsv and .npy can be loaded")),
    }
}

pub fn save(path: &Path, array: &Array) -> Result<()> {
    match extension(path).as_str() {
        "npy" => npy::write(path, array),
        _ => Err(Error::file(path, "unknown kind of file; .npy can be saved")),
    }
}

//! Data files, one module for each format. The extension picks the format.

mod checkpoint;
mod csv;
mod format;
mod idx;
mod jpeg;
mod npy;
mod npz;
mod pixels;
mod png;
mod safetensors;
mod source;

use std::path::Path;

pub use checkpoint::Checkpoint;
pub use csv::CsvOptions;
pub use format::Format;

use crate::array::{Array, DType};
use crate::error::{Error, Result};

fn extension(path: &Path) -> String {
    path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).unwrap_or_default()
}

pub fn load(path: &Path, dtype: Option<DType>, csv: &CsvOptions) -> Result<Array> {
    match extension(path).as_str() {
        "csv" | "tsv" => csv::read(path, dtype.unwrap_or(DType::F32), csv),
        _ => Err(Error::file(
            path,
            "unknown kind of file; .csv, .tsv, .npy, .npz, .safetensors, .png, .jpg and .idx can be loaded",
        )),
    }
}

//! Tells the binary formats apart by a file's name, and hands a read or a write to the format's module.

use std::path::Path;

use super::source::Source;
use super::{extension, gzip, idx, jpeg, npy, npz, png, safetensors};
use crate::array::{Array, DType};
use crate::error::{Error, Result, invalid};
use crate::files::write_atomically;

#[derive(Clone, Copy)]
pub enum Format {
    Single(ArrayFormat),
    Archive(ArchiveFormat),
}

/// A file of one array.
#[derive(Clone, Copy)]
pub enum ArrayFormat {
    Npy,
    Png,
    Jpeg,
    Idx,
}

/// A file of named arrays.
#[derive(Clone, Copy)]
pub enum ArchiveFormat {
    Npz,
    Safetensors,
}

impl Format {
    pub fn of(path: &Path) -> Option<Format> {
        Some(match extension(path).as_str() {
            "npy" => Format::Single(ArrayFormat::Npy),
            "png" => Format::Single(ArrayFormat::Png),
            "jpg" | "jpeg" => Format::Single(ArrayFormat::Jpeg),
            "npz" => Format::Archive(ArchiveFormat::Npz),
            "safetensors" => Format::Archive(ArchiveFormat::Safetensors),
            _ if idx::has_idx_name(path) => Format::Single(ArrayFormat::Idx),
            _ => return None,
        })
    }
}

impl ArrayFormat {
    pub fn read(self, path: &Path, dtype: Option<DType>) -> Result<Array> {
        let array = Source::open(path).and_then(|mut source| match self {
            ArrayFormat::Npy => npy::decode(source.bytes, source.len),
            // Pictures from the web often bear the other's extension.
            ArrayFormat::Png if source.starts_with(b"\xff\xd8") => jpeg::decode(source),
            ArrayFormat::Jpeg if source.starts_with(b"\x89PNG") => png::decode(source),
            ArrayFormat::Png => png::decode(source),
            ArrayFormat::Jpeg => jpeg::decode(source),
            ArrayFormat::Idx => idx::decode(source),
        });
        let converted = array.and_then(|array| array.convert(dtype.unwrap_or(array.dtype())));
        converted.map_err(|error| Error::file(path, error))
    }

    pub fn write(self, path: &Path, array: &Array) -> Result<()> {
        gzip::write_as_named(path, |file| match self {
            ArrayFormat::Npy => npy::encode(file, array),
            ArrayFormat::Png => png::encode(file, array),
            ArrayFormat::Jpeg => jpeg::encode(file, array),
            ArrayFormat::Idx => idx::encode(file, array),
        })
    }
}

impl ArchiveFormat {
    pub fn read(self, path: &Path, dtype: Option<DType>) -> Result<Vec<(String, Array)>> {
        self.decode(path, dtype).map_err(|error| Error::file(path, error))
    }

    fn decode(self, path: &Path, dtype: Option<DType>) -> Result<Vec<(String, Array)>> {
        let source = Source::open(path)?;
        let mut arrays = match self {
            ArchiveFormat::Npz => npz::decode(source)?,
            ArchiveFormat::Safetensors => safetensors::Reader::new(source)?.read_all()?,
        };
        if let Some(dtype) = dtype {
            for (name, array) in &mut arrays {
                *array = array.convert(dtype).map_err(|error| invalid!("`{name}`: {error}"))?;
            }
        }
        Ok(arrays)
    }

    pub fn write(self, path: &Path, arrays: &[(String, Array)]) -> Result<()> {
        write_atomically(path, |file| match self {
            ArchiveFormat::Npz => npz::encode(file, arrays),
            ArchiveFormat::Safetensors => safetensors::encode(file, arrays, None),
        })
    }
}

//! Tells the binary formats apart by a file's name, and hands a read or a write to the format's module.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::{Value, json};

use super::source::Member;
use super::{DataFile, extension, idx, jpeg, json, npy, npz, png, safetensors, shards};
use crate::array::Array;
use crate::console::Console;
use crate::error::{Error, Result, invalid};

#[derive(Clone, Copy)]
pub enum Format {
    Single(ArrayFormat),
    Archive(ArchiveFormat),
    /// An archive that is mapped, and whose tensors may be quantised. It is only read.
    Gguf,
    /// Samples of sound, and their rate.
    Wav,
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
    /// An index of safetensors files.
    Shards,
}

impl Format {
    pub fn of(path: &Path) -> Option<Format> {
        Some(match extension(path).as_str() {
            "npy" => Format::Single(ArrayFormat::Npy),
            "png" => Format::Single(ArrayFormat::Png),
            "jpg" | "jpeg" => Format::Single(ArrayFormat::Jpeg),
            "npz" => Format::Archive(ArchiveFormat::Npz),
            "safetensors" => Format::Archive(ArchiveFormat::Safetensors),
            "gguf" => Format::Gguf,
            "wav" => Format::Wav,
            _ if shards::has_index_name(path) => Format::Archive(ArchiveFormat::Shards),
            _ if idx::has_idx_name(path) => Format::Single(ArrayFormat::Idx),
            _ => return None,
        })
    }
}

impl ArrayFormat {
    pub fn read(self, file: &DataFile, convert: impl Fn(Array) -> Result<Array>) -> Result<Array> {
        let mut source = file.open()?;
        let array = match self {
            ArrayFormat::Npy => {
                npy::decode(source.bytes, source.len).and_then(|member| member.map_err(Error::Invalid))
            }
            // Pictures from the web often bear the other's extension.
            ArrayFormat::Png if source.starts_with(b"\xff\xd8") => jpeg::decode(source),
            ArrayFormat::Jpeg if source.starts_with(b"\x89PNG") => png::decode(source),
            ArrayFormat::Png => png::decode(source),
            ArrayFormat::Jpeg => jpeg::decode(source),
            ArrayFormat::Idx => idx::decode(source),
        };
        array.and_then(convert).map_err(|error| file.error(error))
    }

    pub fn write(self, file: &DataFile, array: &Array) -> Result<()> {
        file.write(|file| match self {
            ArrayFormat::Npy => npy::encode(file, array),
            ArrayFormat::Png => png::encode(file, array),
            ArrayFormat::Jpeg => jpeg::encode(file, array),
            ArrayFormat::Idx => idx::encode(file, array),
        })
    }
}

impl ArchiveFormat {
    /// Converts each array as soon as it is read, so that only one is ever held twice. Those that have no
    /// dtype here are left out, with a warning for each cause.
    pub fn read(
        self,
        file: &DataFile,
        console: &Console,
        convert: impl Fn(Array) -> Result<Array>,
    ) -> Result<Vec<(String, Array)>> {
        let mut arrays = Vec::new();
        let mut left_out: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let take = |name: String, member: Member| {
            match member {
                Ok(array) => {
                    let array = convert(array).map_err(|error| invalid!("`{name}`: {error}"))?;
                    arrays.push((name, array));
                }
                Err(cause) => left_out.entry(cause).or_default().push(name),
            }
            Ok(())
        };
        let in_file = |error| file.error(error);
        match self {
            ArchiveFormat::Npz => npz::decode(file.open()?, take).map_err(in_file)?,
            ArchiveFormat::Safetensors => safetensors::Reader::new(file.open()?)
                .and_then(|reader| reader.read_all(take))
                .map_err(in_file)?,
            ArchiveFormat::Shards => shards::decode(file.path_on_disk()?, take)?,
        }
        for (cause, names) in left_out {
            console.warn(file.error(format!("left out `{}`: {cause}", names.join("`, `"))));
        }
        Ok(arrays)
    }

    pub fn write(self, file: &DataFile, arrays: &[(String, Array)]) -> Result<()> {
        file.write(|file| match self {
            ArchiveFormat::Npz => npz::encode(file, arrays),
            ArchiveFormat::Safetensors => safetensors::encode(file, arrays, None),
            ArchiveFormat::Shards => {
                Err(io::Error::other("shards are only read; save one .safetensors file"))
            }
        })
    }

    /// What the file says of itself, as an object. It reads no tensor.
    pub fn metadata(self, file: &DataFile) -> Result<Value> {
        match self {
            ArchiveFormat::Npz => Ok(json!({})),
            ArchiveFormat::Safetensors => {
                let reader = safetensors::Reader::new(file.open()?);
                Ok(reader.map_err(|error| file.error(error))?.all_metadata())
            }
            ArchiveFormat::Shards => {
                Ok(json::read(file, None)?.get("metadata").cloned().unwrap_or(json!({})))
            }
        }
    }
}

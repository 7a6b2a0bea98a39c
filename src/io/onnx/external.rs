//! Finds the tensors that a model keeps in other files, which must lie in the model's folder.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use super::proto::StringStringEntryProto;
use crate::error::{Result, bail, invalid};
use crate::io::source::{map_file, read_error};

pub struct ExternalData {
    /// The folder of the path as it was given, from which locations count.
    folder: PathBuf,
    /// Where the model really lies. A snapshot of the Hugging Face cache holds only links into a folder of blobs.
    real_folder: PathBuf,
    mapped: HashMap<String, Bytes>,
}

impl ExternalData {
    pub fn beside(model: &Path) -> Result<ExternalData> {
        let parent = |path: PathBuf| path.parent().expect("a file has a folder").to_owned();
        let folder = parent(std::path::absolute(model).map_err(read_error)?);
        Ok(ExternalData {
            folder: folder.canonicalize().map_err(read_error)?,
            real_folder: parent(model.canonicalize().map_err(read_error)?),
            mapped: HashMap::new(),
        })
    }

    /// The bytes that a tensor's entries point to. Without a length, they are the `expected` many.
    pub fn bytes(&mut self, entries: &[StringStringEntryProto], expected: usize) -> Result<Bytes> {
        let entry = |key| entries.iter().find(|entry| entry.key() == key).map(|entry| entry.value());
        let number = |key, default: usize| match entry(key) {
            Some(text) => text.parse().map_err(|_| invalid!("its external data has the {key} \"{text}\"")),
            None => Ok(default),
        };
        let Some(location) = entry("location") else { bail!("its external data has no location") };
        let offset = number("offset", 0)?;
        let len = number("length", expected)?;
        if !self.mapped.contains_key(location) {
            let file =
                self.open(location).map_err(|error| invalid!("its data is in `{location}`: {error}"))?;
            self.mapped.insert(location.into(), file);
        }
        let file = &self.mapped[location];
        if offset.saturating_add(len) > file.len() {
            bail!(
                "it takes {len} bytes from offset {offset} of `{location}`, which has {}; it may be only partly copied",
                file.len()
            );
        }
        Ok(file.slice(offset..offset + len))
    }

    fn open(&self, location: &str) -> Result<Bytes> {
        let goes_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(goes_down) {
            bail!("that is outside the model's folder, so it is not read");
        }
        let path = self.folder.join(location).canonicalize().map_err(read_error)?;
        if !path.starts_with(&self.folder) && path.parent() != Some(&self.real_folder) {
            bail!("that is a link to a file outside the model's folder, so it is not read");
        }
        map_file(&path)
    }
}

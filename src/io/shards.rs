//! Reads a model that is saved as several safetensors files, through the index that names each tensor's file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::json;
use super::safetensors::{Header, Reader};
use super::source::{Member, Source};
use crate::error::{Error, Result, bail};
use crate::files::stays_in_folder;

pub fn has_index_name(path: &Path) -> bool {
    path.to_string_lossy().to_lowercase().ends_with(".safetensors.index.json")
}

/// The file of each tensor, relative to the index's folder.
pub struct Index(BTreeMap<String, String>);

impl Index {
    pub fn read(path: &Path) -> Result<Index> {
        let weight_map =
            json::read(&super::DataFile::at(path), None)?.get_mut("weight_map").map(serde_json::Value::take);
        let Ok(files) = serde_json::from_value::<BTreeMap<String, String>>(weight_map.unwrap_or_default())
        else {
            return Err(Error::file(
                path,
                "an index needs a `weight_map` from tensors' names to files' names",
            ));
        };
        if let Some(file) = files.values().find(|file| !stays_in_folder(file)) {
            return Err(Error::file(path, format!("the shard {file:?} is not within the index's folder")));
        }
        Ok(Index(files))
    }

    pub fn files(&self) -> BTreeSet<&str> {
        self.0.values().map(String::as_str).collect()
    }

    fn read_header(&self, path: &Path, file: &str) -> Result<Header> {
        let reader = Reader::new(Source::open(path)?)?;
        if let Some((name, _)) = self.0.iter().find(|(name, home)| *home == file && !reader.contains(name)) {
            bail!("it lacks `{name}`, which the index puts there");
        }
        Ok(reader.into_header())
    }
}

/// Hands each tensor to `take`, with its name. Every shard's header is checked before any data is read.
pub fn decode(path: &Path, mut take: impl FnMut(String, Member) -> Result<()>) -> Result<()> {
    let index = Index::read(path)?;
    let mut shards = Vec::new();
    for file in index.files() {
        let shard = path.with_file_name(file);
        let header = index.read_header(&shard, file).map_err(|error| Error::file(&shard, error))?;
        shards.push((shard, file, header));
    }
    for (shard, file, header) in shards {
        // The index decides between two copies of a tensor.
        let take_own = |name: String, member| match index.0.get(&name) {
            Some(home) if home != file => Ok(()),
            _ => take(name, member),
        };
        // A model may have more shards than a process may keep open.
        let outcome =
            Source::open(&shard).and_then(|source| Reader::with_header(source, header).read_all(take_own));
        outcome.map_err(|error| Error::file(&shard, error))?;
    }
    Ok(())
}

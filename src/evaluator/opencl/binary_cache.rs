//! Program binaries on disk. A damaged binary can abort a driver, so each file starts with a checksum.

use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_128;

use crate::files;

pub struct Entry(Option<PathBuf>);

impl Entry {
    /// The entry for everything that decides a binary.
    pub fn of(parts: &[&str]) -> Entry {
        Entry(files::cache_file(&format!("{:032x}.bin", xxh3_128(parts.join("\0").as_bytes()))))
    }

    pub fn load(&self) -> Option<Vec<u8>> {
        let bytes = std::fs::read(self.0.as_ref()?).ok()?;
        let (checksum, binary) = bytes.split_first_chunk()?;
        (u128::from_le_bytes(*checksum) == xxh3_128(binary)).then(|| binary.to_vec())
    }

    /// A cache that cannot be written costs only time, so failure is silent.
    pub fn store(&self, binary: &[u8]) {
        let Some(path) = &self.0 else { return };
        let _ = files::create_parent(path).and_then(|()| {
            files::write_atomically(path, |file| {
                file.write_all(&xxh3_128(binary).to_le_bytes())?;
                file.write_all(binary)
            })
        });
    }
}

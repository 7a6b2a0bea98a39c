//! Program binaries on disk, which a build looks for first and stores afterwards. A damaged binary can abort a
//! driver, so each file starts with a checksum.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128;

use crate::files;

const MAX_BYTES: u64 = 256 << 20;

/// It has no path if there is no cache folder.
pub struct Entry(Option<PathBuf>);

impl Entry {
    /// The entry for everything that decides a binary.
    pub fn of(parts: &[&str]) -> Entry {
        Entry(files::cache_file(&format!("{:032x}.bin", xxh3_128(parts.join("\0").as_bytes()))))
    }

    pub fn load(&self) -> Option<Vec<u8>> {
        let path = self.0.as_ref()?;
        let bytes = fs::read(path).ok()?;
        // The time of its last use, by which the cache is pruned.
        let _ = File::options().append(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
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
        let _ = path.parent().map(prune);
    }
}

/// Deletes the binaries that were used longest ago, until the rest fit.
fn prune(folder: &Path) -> io::Result<()> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let metadata = entry.metadata()?;
        if path.extension().is_some_and(|extension| extension == "bin") {
            found.push((metadata.modified()?, metadata.len(), path));
        }
    }
    found.sort_unstable();
    let mut total = 0;
    for (_, len, path) in found.into_iter().rev() {
        total += len;
        if total > MAX_BYTES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

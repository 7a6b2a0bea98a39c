//! One model's part of the hub's cache. Below `models--OWNER--NAME` it holds:
//!
//! - `blobs/ETAG`, a file's bytes, and `blobs/ETAG.incomplete` while they arrive;
//! - `snapshots/COMMIT/FILE`, a link to a blob;
//! - `refs/REVISION`, the commit of a branch or tag;
//! - `.no_exist/COMMIT/FILE`, which records that there is no such file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, bail};
use crate::files::{create_parent, write_atomically};

/// The hub's own limit, for each of an owner's and a model's name.
const MAX_NAME_LEN: usize = 96;
const MAX_ID_LEN: usize = 128;

pub struct Repository {
    folder: PathBuf,
    locks: PathBuf,
}

/// Whether a commit or an entity tag, which a server chooses, is safe as a file's name.
pub fn is_id(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=MAX_ID_LEN).contains(&text.len()) && text.bytes().all(is_allowed)
}

fn is_model_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let is_part = |part: &str| {
        let has_plain_ends = part.trim_matches(['-', '.']) == part;
        (1..=MAX_NAME_LEN).contains(&part.len()) && has_plain_ends && part.bytes().all(is_allowed)
    };
    name.splitn(2, '/').all(is_part) && !name.contains("--") && !name.contains("..")
}

impl Repository {
    pub fn named(cache: &Path, name: &str) -> Result<Repository> {
        if !is_model_name(name) {
            bail!("{name:?} is neither a folder, nor a model's name such as \"openai-community/gpt2\"");
        }
        let folder = format!("models--{}", name.replace('/', "--"));
        Ok(Repository { folder: cache.join(&folder), locks: cache.join(".locks").join(folder) })
    }

    /// The commit that a revision is, or that it stood for at its first download.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        if revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Some(revision.into());
        }
        let text = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_id(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit_of(revision).is_some_and(|known| known == commit) {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        create_parent(&path)?;
        write_atomically(&path, |file| file.write_all(commit.as_bytes()))
    }

    pub fn snapshot_file(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    fn absence_marker(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    pub fn is_known_to_lack(&self, commit: &str, file: &str) -> bool {
        self.absence_marker(commit, file).is_file()
    }

    /// It only spares a later request, so a cache that cannot be written does without.
    pub fn note_lack(&self, commit: &str, file: &str) {
        let marker = self.absence_marker(commit, file);
        if create_parent(&marker).is_ok() {
            let _ = File::create(marker);
        }
    }

    /// Waits until no other process is downloading this blob. The lock lasts as long as the file.
    pub fn lock(&self, etag: &str) -> Result<File> {
        let path = self.locks.join(format!("{etag}.lock"));
        create_parent(&path)?;
        let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
        locked.map_err(|error| Error::file(&path, error))
    }

    /// Gives a whole blob its name in a snapshot.
    pub fn link(&self, etag: &str, commit: &str, file: &str) -> Result<()> {
        let path = self.snapshot_file(commit, file);
        create_parent(&path)?;
        // A link may be left from a blob that was deleted.
        let _ = fs::remove_file(&path);
        let target = format!("{}blobs/{etag}", "../".repeat(1 + file.split('/').count()));
        // Where there are no links, Python's client too moves the blob.
        let linked = symlink(&target, &path).or_else(|_| fs::rename(self.blob(etag), &path));
        linked.map_err(|error| Error::file(&path, error))
    }
}

#[cfg(unix)]
fn symlink(target: &str, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_: &str, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

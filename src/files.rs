//! Finds tensorsh's own files, reads scripts and other UTF-8 text, and replaces a file in one step.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

pub fn config_folder() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("tensorsh"))
}

pub fn cache_file(name: &str) -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("tensorsh").join(name))
}

pub fn data_file(name: &str) -> Option<PathBuf> {
    Some(dirs::data_dir()?.join("tensorsh").join(name))
}

/// A typed path, in which `~` alone or before a separator stands for the home folder.
pub fn expand_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::file(path, error))
}

/// Reads UTF-8 text, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::from_utf8(read(path)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
        Error::file(path, format!("line {line} is not UTF-8 text; save the file as UTF-8"))
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

pub fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| Error::file(path, error))
}

/// Replaces a file in one step, so that a crash or a full disk leaves the old one whole.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    // Renaming onto a link would replace the link and leave its target stale.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(Error::file(path, format!("the folder {} does not exist", folder.display())));
    }
    replace(&target, folder, write).map_err(|error| Error::file(path, error))
}

fn replace(
    target: &Path,
    folder: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    // Made as any new file is: a temporary file's own permissions would be owner-only.
    let file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    if let Ok(old) = fs::metadata(target) {
        if old.permissions().readonly() {
            return Err(io::Error::other("the file is read-only"));
        }
        file.as_file().set_permissions(old.permissions())?;
    }
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    let file = writer.into_inner()?;
    file.as_file().sync_all()?;
    file.persist(target)?;
    Ok(())
}

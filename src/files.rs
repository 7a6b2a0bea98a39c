//! Finds tensorsh's own files, reads scripts and other UTF-8 text, and replaces a file in one step.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::error::{Error, Result};
use crate::examples;

/// Temporary files are numbered from 0, so that leftovers can be found without listing a folder, which may
/// be huge. The search ends after this many numbers in a row are not in use.
const MAX_TEMPORARY_GAP: usize = 64;

pub fn config_folder() -> Option<PathBuf> {
    Some(dirs::config_dir()?.join("tensorsh"))
}

pub fn cache_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("tensorsh"))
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

/// Whether a name that came from elsewhere, with `/` between its parts, leads only downward on every system.
pub fn stays_in_folder(name: &str) -> bool {
    let is_special = |c: char| c == '\\' || c == ':' || c.is_control();
    name.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(is_special))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Error::file(path, error))
}

/// Reads UTF-8 text, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    examples::contents(path).map_or_else(|| text_of(path, read(path)?), |text| Ok(text.into()))
}

/// The same for bytes that were read from `path`.
pub fn text_of(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let mut text = String::from_utf8(bytes).map_err(|error| {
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
    // A named pipe or a device has nothing to lose, and a rename would put a plain file in its place.
    if fs::metadata(path).is_ok_and(|old| !old.is_file() && !old.is_dir()) {
        let written = File::options().write(true).open(path).and_then(|file| write_buffered(&file, write));
        return written.map_err(|error| Error::file(path, error));
    }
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
    remove_leftovers(folder);
    let (path, file) = create_temporary(folder)?;
    let outcome = fill(&file, target, write);
    // A network file system may keep its locks from other machines.
    if !is_named(&file, &path)? {
        return Err(io::Error::other("another process removed the temporary file; save again"));
    }
    outcome.and_then(|()| fs::rename(&path, target)).inspect_err(|_| {
        let _ = fs::remove_file(&path);
    })
}

fn fill(file: &File, target: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    if let Ok(old) = fs::metadata(target) {
        if old.permissions().readonly() {
            return Err(io::Error::other("the file is read-only"));
        }
        file.set_permissions(old.permissions())?;
    }
    write_buffered(file, write)?;
    file.sync_all()
}

fn write_buffered(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    writer.flush()
}

fn temporary_path(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!(".tmp-tensorsh-{number}"))
}

/// A new file, locked until it is closed. Only the holder of that lock may rename or remove it.
fn create_temporary(folder: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 0;
    loop {
        let path = temporary_path(folder, number);
        number += 1;
        let file = match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            other => other?,
        };
        // Until it is locked, another save may take it for a leftover. Where locks fail, none does.
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && is_named(&file, &path)? {
            return Ok((path, file));
        }
    }
}

/// Removes the temporary files of saves that were killed, which are those that nobody has locked.
fn remove_leftovers(folder: &Path) {
    let mut number = 0;
    let mut end = MAX_TEMPORARY_GAP;
    while number < end {
        let path = temporary_path(folder, number);
        number += 1;
        let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
        end = number + MAX_TEMPORARY_GAP;
        if metadata.is_file()
            && let Ok(file) = File::options().write(true).open(&path)
            && file.try_lock().is_ok()
            && matches!(is_named(&file, &path), Ok(true))
        {
            let _ = fs::remove_file(&path);
        }
    }
}

/// Whether the path still leads to the open file.
fn is_named(file: &File, path: &Path) -> io::Result<bool> {
    match Handle::from_path(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        named => Ok(named? == Handle::from_file(file.try_clone()?)?),
    }
}

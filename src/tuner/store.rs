//! Keeps the table in step with its file, which other processes change too.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::table::{self, Table};
use crate::error::{Error, Result};
use crate::{console, files};

pub struct Store {
    path: Option<PathBuf>,
    /// `None` until it is first needed.
    table: Option<Table>,
    /// The file cannot be written, so changes last only as long as the process.
    is_detached: bool,
    has_warned: bool,
}

impl Store {
    pub fn new(path: Option<PathBuf>) -> Store {
        Store { is_detached: path.is_none(), path, table: None, has_warned: false }
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn table(&mut self) -> &mut Table {
        if self.table.is_none() {
            let (table, damage) = self.path().map(read_leniently).unwrap_or_default();
            if let Some(damage) = damage {
                self.warn(format!("{damage}; the tuner uses the rest"));
            }
            self.table = Some(table);
        }
        self.table.get_or_insert_default()
    }

    /// Applies an edit to the file as it is now, so that no other process's rows are lost or brought back.
    pub fn change(&mut self, keeps_backup: bool, edit: impl Fn(&mut Table)) {
        edit(self.table());
        let Some(path) = self.path().filter(|_| !self.is_detached) else { return };
        match edit_file(path, keeps_backup, edit) {
            Ok(table) => self.table = Some(table),
            Err(error) => {
                self.is_detached = true;
                self.warn(format!("the tuner's table cannot be saved: {error}"));
            }
        }
    }

    fn warn(&mut self, message: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            console::warn(message);
        }
    }
}

fn read_leniently(path: &Path) -> (Table, Option<Error>) {
    match fs::read(path) {
        Ok(bytes) => table::parse(path, String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')),
        Err(error) => (Table::new(), path.exists().then(|| Error::file(path, error))),
    }
}

fn edit_file(path: &Path, keeps_backup: bool, edit: impl Fn(&mut Table)) -> Result<Table> {
    files::create_parent(path)?;
    // The table itself is replaced on each save, so it cannot carry the lock.
    let lock = File::create(path.with_extension("lock")).and_then(|file| file.lock().map(|()| file));
    let _lock = lock.map_err(|error| Error::file(path, error))?;
    let (old, damage) = read_leniently(path);
    let mut table = old.clone();
    edit(&mut table);
    if table == old {
        return Ok(table);
    }
    if damage.is_some() || (keeps_backup && !old.is_empty()) {
        let bytes = files::read(path)?;
        let backup = path.with_extension(if damage.is_some() { "csv.damaged" } else { "csv.bak" });
        files::write_atomically(&backup, |file| file.write_all(&bytes))?;
    }
    table::write(path, &table).map(|()| table)
}

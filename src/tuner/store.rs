//! Keeps one of the tuner's tables in step with its file, which other processes change too. The file is read
//! when a row is first needed, and each change is made to it under a lock.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::console::Console;
use crate::error::{Error, Result};
use crate::files;

/// A file of rows that each start with a kernel's id and a `;`.
pub trait RowFormat {
    type Row: Clone + PartialEq;
    /// A row's form, for errors.
    const FORM: &str;
    /// The words and the number of the first line, if the format has versions.
    const VERSION_LINE: Option<(&str, u32)>;

    fn parse(row: &str) -> Option<(&str, Self::Row)>;
    /// The row after its id.
    fn show(row: &Self::Row) -> String;

    fn is_header(_line: &str) -> bool {
        false
    }
}

type Rows<F> = BTreeMap<String, <F as RowFormat>::Row>;

/// Whether a change keeps the old file beside the new one. A damaged file is always kept.
#[derive(PartialEq)]
pub enum Backup {
    Keep,
    Skip,
}

enum Flaw {
    Damaged(Error),
    /// A later release wrote it, so it must be left as it is.
    Newer(Error),
}

/// The rows that are well formed, and the first flaw.
fn parse<F: RowFormat>(path: &Path, text: &str) -> (Rows<F>, Option<Flaw>) {
    let mut rows = Rows::<F>::new();
    let mut flaw = None;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || F::is_header(line) {
            continue;
        }
        if let Some((words, ours)) = F::VERSION_LINE
            && let Some(rest) = line.strip_prefix(words)
            && let Ok(theirs) = rest.trim().parse::<u32>()
        {
            if theirs > ours {
                let problem = format!("it has version {theirs}, and this tensorsh reads up to {ours}");
                return (Rows::<F>::new(), Some(Flaw::Newer(Error::file(path, problem))));
            }
        } else if let Some((id, row)) = F::parse(line) {
            rows.entry(id.into()).or_insert(row);
        } else if flaw.is_none() {
            let problem = format!("line {number} is {line:?}, but a row has the form {}", F::FORM);
            flaw = Some(Flaw::Damaged(Error::file(path, problem)));
        }
    }
    (rows, flaw)
}

pub fn read<F: RowFormat>(path: &Path) -> Result<Rows<F>> {
    match parse::<F>(path, &files::read_text(path)?) {
        (rows, None) => Ok(rows),
        (_, Some(Flaw::Damaged(error) | Flaw::Newer(error))) => Err(error),
    }
}

fn read_leniently<F: RowFormat>(path: &Path) -> (Rows<F>, Option<Flaw>) {
    match fs::read(path) {
        Ok(bytes) => parse::<F>(path, String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')),
        Err(error) => (Rows::<F>::new(), path.exists().then(|| Flaw::Damaged(Error::file(path, error)))),
    }
}

pub fn write<F: RowFormat>(path: &Path, rows: &Rows<F>) -> Result<()> {
    files::write_atomically(path, |file| {
        if let Some((words, version)) = F::VERSION_LINE {
            writeln!(file, "{words} {version}")?;
        }
        rows.iter().try_for_each(|(id, row)| writeln!(file, "{id};{}", F::show(row)))
    })
}

pub struct Store<F: RowFormat> {
    path: Option<PathBuf>,
    /// `None` until they are first needed.
    rows: Option<Rows<F>>,
    /// The file cannot be written, so changes last only as long as the process.
    is_detached: bool,
    console: Console,
}

/// Once for both files, since one cause, such as a read-only folder, tends to strike both.
fn warn_once(console: &Console, message: String) {
    console.warn_once("the tuner's files", message);
}

impl<F: RowFormat> Store<F> {
    pub fn new(path: Option<PathBuf>, console: Console) -> Store<F> {
        Store { is_detached: path.is_none(), path, rows: None, console }
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub fn table(&mut self) -> &mut Rows<F> {
        self.rows.get_or_insert_with(|| {
            let (rows, flaw) = self.path.as_deref().map(read_leniently::<F>).unwrap_or_default();
            if let Some(Flaw::Damaged(error) | Flaw::Newer(error)) = flaw {
                warn_once(&self.console, format!("{error}; the tuner uses what it can read"));
            }
            rows
        })
    }

    /// Applies an edit to the file as it is now, so that no other process's rows are lost or brought back.
    pub fn change(&mut self, backup: Backup, edit: impl Fn(&mut Rows<F>)) {
        edit(self.table());
        let Some(path) = self.path().filter(|_| !self.is_detached) else { return };
        match edit_file::<F>(path, backup, edit) {
            Ok(rows) => self.rows = Some(rows),
            Err(error) => {
                self.is_detached = true;
                warn_once(&self.console, format!("the tuner's table cannot be saved: {error}"));
            }
        }
    }
}

fn edit_file<F: RowFormat>(path: &Path, backup: Backup, edit: impl Fn(&mut Rows<F>)) -> Result<Rows<F>> {
    files::create_parent(path)?;
    // The table itself is replaced on each save, so it cannot carry the lock.
    let to_error = |error| Error::file(path, error);
    let lock = File::create(path.with_file_name("tuner.lock")).map_err(to_error)?;
    lock.lock().map_err(to_error)?;
    let (old, flaw) = read_leniently::<F>(path);
    let mut rows = old.clone();
    edit(&mut rows);
    let backup_extension = match flaw {
        Some(Flaw::Newer(error)) => return Err(error),
        _ if rows == old => return Ok(rows),
        Some(Flaw::Damaged(_)) => Some("csv.damaged"),
        None => (backup == Backup::Keep && !old.is_empty()).then_some("csv.bak"),
    };
    if let Some(extension) = backup_extension {
        let bytes = files::read(path)?;
        files::write_atomically(&path.with_extension(extension), |file| file.write_all(&bytes))?;
    }
    write::<F>(path, &rows)?;
    Ok(rows)
}

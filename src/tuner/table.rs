//! The table's file format, which is that of Arm Compute Library's CLTuner: rows of `kernel_id;x;y;z`.

use std::collections::BTreeMap;
use std::path::Path;

use super::{DRIVER_CHOICE, Lws};
use crate::error::{Error, Result, bail};
use crate::files;

pub type Table = BTreeMap<String, Lws>;

pub fn check_row(id: &str, lws: Lws) -> Result<()> {
    if id.is_empty() || id.contains(|c: char| c == ';' || c.is_whitespace() || c.is_control()) {
        bail!("{id:?} is no kernel id: it must be text without spaces or `;`");
    }
    if lws != DRIVER_CHOICE && lws.contains(&0) {
        bail!("the local size {lws:?} must be all positive, or all 0 to leave the choice to the driver");
    }
    Ok(())
}

/// The rows that are well formed, and an error for the first that is not.
pub fn parse(path: &Path, text: &str) -> (Table, Option<Error>) {
    let (mut table, mut error) = (Table::new(), None);
    for (line, row) in (1..).zip(text.lines().map(str::trim)) {
        // Newer versions of that library write a header, and a fifth column that has no meaning here.
        if row.is_empty()
            || matches!(row.split_whitespace().collect::<Vec<_>>()[..], ["lws"] | ["lws", "wbsm"])
        {
            continue;
        }
        match parse_row(row) {
            Some((id, lws)) => drop(table.entry(id.into()).or_insert(lws)),
            None => {
                let problem = format!("line {line} is {row:?}, but a row has the form kernel_id;x;y;z");
                error.get_or_insert_with(|| Error::file(path, problem));
            }
        }
    }
    (table, error)
}

fn parse_row(row: &str) -> Option<(&str, Lws)> {
    let fields: Vec<&str> = row.split(';').map(str::trim).collect();
    let [id, x, y, z, ref extra @ ..] = fields[..] else { return None };
    let is_known = matches!(extra, [] | [""]) || matches!(extra, [batch] if batch.parse::<i64>().is_ok());
    let lws = [x.parse().ok()?, y.parse().ok()?, z.parse().ok()?];
    (is_known && check_row(id, DRIVER_CHOICE).is_ok()).then_some((id, lws))
}

pub fn read(path: &Path) -> Result<Table> {
    let (table, error) = parse(path, &files::read_text(path)?);
    error.map_or(Ok(table), Err)
}

pub fn write(path: &Path, table: &Table) -> Result<()> {
    files::write_atomically(path, |file| {
        table.iter().try_for_each(|(id, [x, y, z])| writeln!(file, "{id};{x};{y};{z}"))
    })
}

//! The file of local work sizes. It has the format of Arm Compute Library's CLTuner: rows of
//! `kernel_id;x;y;z`.

use std::collections::BTreeMap;

use super::store::RowFormat;
use super::{DRIVER_CHOICE, Lws};
use crate::error::{Result, bail};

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

pub struct Format;

/// Newer versions of that library write a header, and a fifth column, `wbsm`, that has no meaning here.
impl RowFormat for Format {
    type Row = Lws;
    const FORM: &str = "kernel_id;x;y;z, with no space in the id";
    const VERSION_LINE: Option<(&str, u32)> = None;

    fn parse(row: &str) -> Option<(&str, Lws)> {
        let fields: Vec<&str> = row.split(';').map(str::trim).collect();
        let [id, x, y, z, ref extra @ ..] = fields[..] else { return None };
        let is_known = match extra {
            [] | [""] => true,
            [wbsm] => wbsm.parse::<i64>().is_ok(),
            _ => false,
        };
        let lws = [x.parse().ok()?, y.parse().ok()?, z.parse().ok()?];
        (is_known && check_row(id, DRIVER_CHOICE).is_ok()).then_some((id, lws))
    }

    fn show([x, y, z]: &Lws) -> String {
        format!("{x};{y};{z}")
    }

    fn is_header(line: &str) -> bool {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..], ["lws"] | ["lws", "wbsm"])
    }
}

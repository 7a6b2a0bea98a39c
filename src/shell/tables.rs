//! Lays out the commands' tables to fit the terminal, and formats the sizes and times in them.

use std::time::Duration;

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{Cell, ContentArrangement, Table};

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    width: Option<u16>,
) -> Table {
    let mut table = Table::new();
    table.load_style(UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
    table.force_no_tty();
    if let Some(width) = width {
        table.set_width(width);
    }
    // Names and ids have no spaces, so they wrap between their parts.
    let cell = |text: String| {
        let delimiter =
            [' ', '_', ':'].into_iter().find(|&delimiter| text.contains(delimiter)).unwrap_or(' ');
        Cell::new(text).set_delimiter(delimiter)
    };
    table.set_header(header).add_rows(rows.into_iter().map(|row| row.map(cell)));
    table
}

pub fn bytes(count: usize) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (count.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
    if power == 0 {
        return format!("{count} B");
    }
    format!("{:.1} {}", count as f64 / 1024f64.powi(power as i32), UNITS[power])
}

pub fn duration(time: Duration) -> String {
    format!("{time:.1?}")
}

/// An empty cell for `None`.
pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}

//! Lays out the commands' tables to fit the terminal, and formats the sizes and times in them.

use std::time::Duration;

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{Cell, ContentArrangement};

use crate::console::{Screen, Table};

pub fn lay_out(table: &Table, screen: Screen) -> String {
    let mut layout = comfy_table::Table::new();
    layout.load_style(UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
    layout.force_no_tty();
    if let Some([columns, _]) = screen.size {
        layout.set_width(columns as u16);
    }
    // Names and ids have no spaces, so they wrap between their parts.
    let cell = |text: &String| {
        let delimiter =
            [' ', '_', ':'].into_iter().find(|&delimiter| text.contains(delimiter)).unwrap_or(' ');
        Cell::new(text).set_delimiter(delimiter)
    };
    layout.set_header(&table.header).add_rows(table.rows.iter().map(|row| row.iter().map(cell)));
    layout.to_string()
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

//! Tables that fit the terminal, and the units in them.

use std::time::Duration;

use comfy_table::presets::UTF8_FULL_CONDENSED;
use comfy_table::{Cell, ContentArrangement, Table};

use crate::console::{Console, Stream};

pub fn print_table<const N: usize>(
    console: &Console,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let mut table = Table::new();
    table.load_style(UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
    table.force_no_tty();
    if let Some([columns, _]) = console.screen(Stream::Results).size {
        table.set_width(columns as u16);
    }
    // Names and ids have no spaces, so they wrap between their parts.
    let cell = |text: String| {
        let delimiter =
            [' ', '_', ':'].into_iter().find(|&delimiter| text.contains(delimiter)).unwrap_or(' ');
        Cell::new(text).set_delimiter(delimiter)
    };
    table.set_header(header).add_rows(rows.into_iter().map(|row| row.map(cell)));
    console.print(table);
}

pub fn bytes(count: usize) -> String {
    match count.max(1).ilog2() / 10 {
        0 => format!("{count} B"),
        power => {
            let power = power.min(4);
            format!(
                "{:.1} {}iB",
                count as f64 / 1024f64.powi(power as i32),
                ["K", "M", "G", "T"][power as usize - 1]
            )
        }
    }
}

pub fn duration(time: Duration) -> String {
    format!("{time:.1?}")
}

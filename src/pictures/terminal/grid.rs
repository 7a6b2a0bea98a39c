//! Puts a figure's panels side by side, in as many of its columns as the screen has room for.

use unicode_width::UnicodeWidthStr;

use super::screen::{MIN_COLUMNS, Screen, width_of};
use super::{Lines, OTHER_ROWS, draw_panel};
use crate::console::Interrupt;
use crate::error::Result;
use crate::pictures::{Figure, elide};

const GAP: usize = 2;
/// Rather than flatten its plots further, a tall figure scrolls.
const MIN_PLOT_ROWS: usize = 6;

pub fn draw(figure: &Figure, screen: Screen, interrupt: &Interrupt) -> Result<String> {
    let abreast = figure.columns.min((screen.columns + GAP) / (MIN_COLUMNS + GAP));
    let mut share = screen;
    share.columns = (screen.columns + GAP) / abreast - GAP;
    share.rows = (screen.rows / figure.rows).max(screen.rows.min(MIN_PLOT_ROWS + OTHER_ROWS));

    let mut blocks = Vec::new();
    for panels in figure.panels.chunks(figure.columns).flat_map(|row| row.chunks(abreast)) {
        let drawn = panels.iter().map(|panel| draw_panel(panel, share, interrupt));
        blocks.push(side_by_side(&drawn.collect::<Result<Vec<_>>>()?, share.columns + GAP));
    }
    let title = elide(figure.title.text(), |text| text.width() <= screen.columns);
    if !title.is_empty() {
        blocks.insert(0, format!("{}{title}\n", " ".repeat((screen.columns - title.width()) / 2)));
    }
    Ok(blocks.join("\n"))
}

/// The frames start on one line, whatever stands above each. A line that is empty in all panels is left out.
fn side_by_side(panels: &[Lines], pitch: usize) -> String {
    let mut text = String::new();
    for index in 0..panels.iter().map(Vec::len).max().unwrap_or(0) {
        let padded = |lines: &Lines| {
            let part = lines.get(index).map_or("", |line| line.trim_end());
            part.to_owned() + " ".repeat(pitch.saturating_sub(width_of(part))).as_str()
        };
        let line: String = panels.iter().map(padded).collect();
        if !line.trim_end().is_empty() {
            text.extend([line.trim_end(), "\n"]);
        }
    }
    text
}

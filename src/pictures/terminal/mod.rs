//! Takes a figure and a screen, and gives the lines of text that the console prints. `cells` draws a panel's
//! data, this module puts the axes, the labels and the legend around it, and `grid` joins the panels.

mod cells;
mod grid;
mod screen;

use cells::Grid;
pub use grid::draw;
use screen::Cell;
pub use screen::Screen;
use unicode_width::UnicodeWidthStr;

use super::axis::{Axis, Tick};
use super::image::{Aspect, Raster};
use super::{Content, Image, Panel, Plot, brief, colours, elide};
use crate::console::Interrupt;
use crate::error::Result;

const MAX_PLOT_ROWS: usize = 16;
const MAX_IMAGE_ROWS: usize = 32;
/// For the labels, the axis, the legend and the next prompt.
const OTHER_ROWS: usize = 8;
/// A small matrix is not blown up to fill the screen.
const MAX_ZOOM: usize = 4;
const COLOUR_BAR_COLUMNS: usize = 20;

/// The title and the y axis's label, which may be empty, and then the rest.
type Lines = Vec<String>;

fn draw_panel(panel: &Panel, screen: Screen, interrupt: &Interrupt) -> Result<Lines> {
    let [x_axis, y_axis] = panel.axes();
    let grid = data_cells(panel, y_axis, screen, interrupt)?;
    let rows = grid.len();
    let columns = grid[0].len();
    let margin = left_margin(y_axis, rows);
    let fitted = |text: &str| elide(text, |text| text.width() <= screen.columns);
    let centred = |text: &str| {
        let text = fitted(text);
        let indent = (margin + columns / 2).saturating_sub(text.width() / 2);
        " ".repeat(indent.min(screen.columns - text.width())) + text.as_str()
    };
    let mut lines = vec![centred(&panel.title.0), fitted(&panel.y_label.0)];
    let y_ticks = vertical_ticks(y_axis, rows);
    for (row, cells) in grid.iter().enumerate() {
        let tick = y_ticks.iter().find(|tick| cell_at(1.0 - tick.fraction, rows) == row);
        let edge = tick.map_or("│".into(), |tick| format!("{} ┤", tick.text));
        lines.push(format!("{edge:>margin$}{}", screen.text_of(cells)));
    }
    let mut x_ticks = x_axis.ticks_that_fit(10, columns as f64, |text| text.len() as f64 + 2.0);
    x_ticks.sort_by(|a, b| a.fraction.total_cmp(&b.fraction));
    lines.extend(bottom_edge(&x_ticks, margin, columns, screen));
    lines.push(centred(&panel.x_label.0));
    match &panel.content {
        Content::Plot(plot) => lines.extend(legend(panel.legend(), plot, margin, screen)),
        Content::Image(image @ Image { scale: Some((scale, _)), .. }) => {
            lines.push(colour_bar(image, *scale, screen))
        }
        _ => {}
    }
    Ok(lines)
}

/// The data, in the room that the axes and labels leave.
fn data_cells(panel: &Panel, y_axis: Axis, screen: Screen, interrupt: &Interrupt) -> Result<Grid> {
    let free_rows = screen.rows.saturating_sub(OTHER_ROWS).max(4);
    let is_image = matches!(panel.content, Content::Image(_));
    let rows = free_rows.min(if is_image { MAX_IMAGE_ROWS } else { MAX_PLOT_ROWS });
    let columns = screen.columns.saturating_sub(left_margin(y_axis, rows)).max(4);
    match &panel.content {
        Content::Plot(plot) => cells::of_plot(plot, [columns, rows], screen, interrupt),
        Content::Histogram(histogram) => {
            let bins = histogram.counts.len();
            let columns = if bins < columns { columns - columns % bins } else { columns };
            Ok(cells::of_histogram(histogram, y_axis, [columns, rows]))
        }
        Content::Image(image) => {
            let room = [columns, 2 * rows];
            let max_side = match image.aspect {
                Aspect::SquarePixels => MAX_ZOOM * image.raster.width.max(image.raster.height),
                _ => usize::MAX,
            };
            let [width, height] = image.size_within(room.map(|side| side.min(max_side)));
            Ok(cells::of_image(image, &image.raster, [width, height.div_ceil(2)], screen))
        }
    }
}

fn vertical_ticks(axis: Axis, rows: usize) -> Vec<Tick> {
    axis.ticks_that_fit(7, rows as f64, |_| 1.9)
}

/// The columns for the y axis and its numbers.
fn left_margin(axis: Axis, rows: usize) -> usize {
    vertical_ticks(axis, rows).iter().map(|tick| tick.text.len()).max().unwrap_or(0) + 2
}

fn cell_at(fraction: f64, cells: usize) -> usize {
    ((fraction * cells as f64) as usize).min(cells - 1)
}

/// The axis, and the numbers below it.
fn bottom_edge(ticks: &[Tick], margin: usize, columns: usize, screen: Screen) -> [String; 2] {
    let mut edge = vec!['─'; columns];
    let mut numbers = String::new();
    for tick in ticks {
        let column = cell_at(tick.fraction, columns);
        let last_start = screen.columns.saturating_sub(tick.text.len());
        let start = (margin + column).saturating_sub(tick.text.len() / 2).min(last_start);
        if numbers.is_empty() || start > numbers.len() {
            edge[column] = '┬';
            numbers = format!("{numbers:start$}{}", tick.text);
        }
    }
    [format!("{:>margin$}{}", '└', String::from_iter(edge)), numbers]
}

fn legend(entries: Vec<(&str, usize)>, plot: &Plot, margin: usize, screen: Screen) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    let mut free = 0;
    let room = screen.columns.saturating_sub(margin);
    for (name, index) in entries {
        let glyph = cells::marker(plot, index, screen).unwrap_or(if plot.series[index].is_points {
            '•'
        } else {
            '─'
        });
        let name = elide(name, |name| name.width() + 2 <= room);
        let sample = screen.text_of(&[Cell::coloured(glyph, colours::of_series(index))]);
        let entry = format!("{sample} {name}   ");
        match lines.last_mut() {
            Some(line) if name.width() + 2 <= free => *line += &entry,
            _ => {
                lines.push(" ".repeat(margin) + entry.as_str());
                free = room;
            }
        }
        free = free.saturating_sub(name.width() + 5);
    }
    lines
}

fn colour_bar(image: &Image, scale: Axis, screen: Screen) -> String {
    let [low, high] = [scale.low, scale.high].map(brief);
    let columns = screen.columns.saturating_sub(low.len() + high.len() + 2).clamp(2, COLOUR_BAR_COLUMNS);
    let bar = cells::of_image(image, &Raster::of_levels(columns), [columns, 1], screen);
    format!("{low} {} {high}", screen.text_of(&bar[0]))
}

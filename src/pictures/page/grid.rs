//! Puts a figure's panels on one page, with their frames in line along each row and each column.

use super::layout::{self, FRAME, Layout, MARGIN};
use super::{DENSITY, Page};
use crate::error::{Result, bail};
use crate::pictures::Figure;

/// The frames of a grid share this room, until they are as small as they get.
const ROOM: [usize; 2] = [960, 720];
const MIN_FRAME: [usize; 2] = [120, 90];
const MAX_PIXELS: f64 = 1e8;

pub fn lay_out(figure: &Figure) -> Result<Page> {
    let width = (ROOM[0] / figure.columns).clamp(MIN_FRAME[0], FRAME[0]);
    let height = (ROOM[1] / figure.rows).clamp(MIN_FRAME[1], FRAME[1]).min(width * 3 / 4);
    let panels: Vec<Layout> =
        figure.panels.iter().map(|panel| layout::of_panel(panel, [width, height])).collect();
    let column_of = |index: usize| index % figure.columns;
    let row_of = |index: usize| index / figure.columns;

    let (lefts, page_width) = starts(&panels, 0, column_of, MARGIN);
    let (mut shapes, title_size) = layout::of_title(&figure.title, page_width);
    let (tops, page_height) = starts(&panels, 1, row_of, MARGIN + title_size[1]);
    let size = [page_width.max(title_size[0]), page_height];
    if size[0] * size[1] * (DENSITY * DENSITY) as f64 > MAX_PIXELS {
        bail!("the picture would be too large; draw fewer panels, or shorter legends");
    }
    for (index, panel) in panels.into_iter().enumerate() {
        let corner = [lefts[column_of(index)], tops[row_of(index)]];
        shapes.extend(panel.shapes.into_iter().map(|shape| shape.moved(corner)));
    }
    Ok(Page { size, shapes })
}

/// Along one side of the page, where the frames of each column or row start, and where the page ends.
fn starts(panels: &[Layout], side: usize, line_of: impl Fn(usize) -> usize, first: f64) -> (Vec<f64>, f64) {
    let mut starts = Vec::new();
    let mut end = first;
    for line in 0..=(0..panels.len()).map(&line_of).max().unwrap_or(0) {
        let members = panels.iter().enumerate().filter(|(index, _)| line_of(*index) == line);
        let most = |room: fn(&Layout) -> [f64; 2]| {
            members.clone().map(|(_, panel)| room(panel)[side]).fold(0.0, f64::max)
        };
        let start = (end + most(|panel| panel.before)).ceil();
        starts.push(start);
        end = (start + most(|panel| panel.after) + MARGIN).ceil();
    }
    (starts, end)
}

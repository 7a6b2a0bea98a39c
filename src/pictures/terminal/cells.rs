//! Takes a panel's data and a size, and gives the grid of characters within the frame: Braille dots for a
//! plot, block elements for a histogram, and half blocks or shades for an image.

use super::screen::{Cell, Screen};
use crate::console::Interrupt;
use crate::error::Result;
use crate::pictures::colours::{self, PALETTE_LEN, Rgb};
use crate::pictures::image::{Raster, Rgba, bucket};
use crate::pictures::plot::Point;
use crate::pictures::{Axis, Histogram, Image, Plot};

/// Rows of cells, from the top.
pub type Grid = Vec<Vec<Cell>>;

const MARKERS: [char; PALETTE_LEN] =
    ['•', '×', '+', 'o', '*', '#', '^', 'v', '=', '@', 'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'k', 'm'];
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SHADES: [char; 10] = [' ', '.', ':', '-', '=', '+', '*', '#', '%', '@'];
const EMPTY_BRAILLE: u32 = 0x2800;
/// The bit of each dot of a Braille character, by row and column.
const BRAILLE_BITS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// The character that draws a series, unless it is drawn in the finer dots of Braille.
pub fn marker(plot: &Plot, index: usize, screen: Screen) -> Option<char> {
    let needs_one = plot.series.len() > 1 && (plot.series[index].is_points || !screen.has_colour());
    needs_one.then(|| MARKERS[index % PALETTE_LEN])
}

pub fn of_plot(
    plot: &Plot,
    [columns, rows]: [usize; 2],
    screen: Screen,
    interrupt: &Interrupt,
) -> Result<Grid> {
    let mut grid = vec![vec![Cell::BLANK; columns]; rows];
    let width = 2 * columns;
    let height = 4 * rows;
    for (index, series) in plot.series.iter().enumerate() {
        let marks = plot.marks(series, [width as f64, height as f64]);
        let colour = colours::of_series(index);
        let mut put = |[x, y]: Point, marker: Option<char>| {
            let x = (x as usize).min(width - 1);
            let y = (y as usize).min(height - 1);
            let cell = &mut grid[y / 4][x / 2];
            *cell = Cell::coloured(marker.unwrap_or_else(|| with_dot(cell.glyph, x % 2, y % 4)), colour);
        };
        let marker = marker(plot, index, screen);
        for pair in marks.lines.iter().flat_map(|line| line.windows(2)) {
            interrupt.check()?;
            for point in segment(pair[0], pair[1]) {
                put(point, marker);
            }
        }
        // A few dots of Braille are easily missed.
        let is_sparse = marks.dots.len() <= 2 * columns;
        for dot in marks.dots {
            put(dot, marker.or(is_sparse.then_some(MARKERS[0])));
        }
    }
    Ok(grid)
}

/// Points along a straight line, a dot apart at most.
fn segment([x0, y0]: Point, [x1, y1]: Point) -> impl Iterator<Item = Point> {
    let steps = (x1 - x0).abs().max((y1 - y0).abs()).ceil().max(1.0);
    (0..=steps as usize).map(move |step| {
        let along = step as f64 / steps;
        [x0 + along * (x1 - x0), y0 + along * (y1 - y0)]
    })
}

fn with_dot(glyph: char, column: usize, row: usize) -> char {
    let is_braille = u32::from(glyph) & !0xff == EMPTY_BRAILLE;
    let old = if is_braille { u32::from(glyph) } else { EMPTY_BRAILLE };
    char::from_u32(old | BRAILLE_BITS[row][column]).unwrap_or(glyph)
}

pub fn of_histogram(histogram: &Histogram, y_axis: Axis, [columns, rows]: [usize; 2]) -> Grid {
    let eighths_high = |column| {
        let bins = bucket(column, columns, histogram.counts.len());
        let count = histogram.counts[bins].iter().copied().fold(0, usize::max);
        let eighths = (y_axis.fraction(count as f64) * (8 * rows) as f64).round() as usize;
        // A lone outlier stays in sight.
        eighths.max(count.min(1))
    };
    let cell = |column, level: usize| match eighths_high(column).saturating_sub(8 * level).min(8) {
        0 => Cell::BLANK,
        eighths => Cell::coloured(EIGHTHS[eighths], colours::of_series(0)),
    };
    (0..rows).rev().map(|level| (0..columns).map(|column| cell(column, level)).collect()).collect()
}

/// A cell is twice as tall as it is wide. With colour, its halves show a pixel each.
/// `raster` is the image's own, or its colour bar.
pub fn of_image(image: &Image, raster: &Raster, [columns, rows]: [usize; 2], screen: Screen) -> Grid {
    if !screen.has_colour() {
        let shade = |&pixel: &Rgba| Cell { glyph: shade(pixel, image.scale.is_some()), ..Cell::BLANK };
        let row = |pixels: &[Rgba]| pixels.iter().map(shade).collect();
        return raster.resized([columns, rows]).pixels.chunks(columns).map(row).collect();
    }
    let cell = |(&upper, &lower): (&Rgba, &Rgba)| match (visible(upper), visible(lower)) {
        (None, None) => Cell::BLANK,
        (None, Some(lower)) => Cell::coloured('▄', lower),
        (foreground, background) => Cell { glyph: '▀', foreground, background },
    };
    let row = |pair: &[Rgba]| pair.iter().zip(&pair[columns..]).map(cell).collect();
    image.coloured(raster.resized([columns, 2 * rows])).pixels.chunks(2 * columns).map(row).collect()
}

/// The colour as it looks on white paper, unless it is wholly transparent.
fn visible([red, green, blue, alpha]: Rgba) -> Option<Rgb> {
    let on_white = |channel: u8| 255 - (u16::from(255 - channel) * u16::from(alpha) / 255) as u8;
    (alpha > 0).then(|| [red, green, blue].map(on_white))
}

fn shade(pixel: Rgba, is_colour_mapped: bool) -> char {
    let Some(colour) = visible(pixel) else { return if is_colour_mapped { '?' } else { ' ' } };
    let fraction = colours::luma(colour);
    SHADES[((fraction * SHADES.len() as f64) as usize).min(SHADES.len() - 1)]
}

//! The data within the frame, as characters.

use super::screen::{Cell, Screen};
use crate::console::Interrupt;
use crate::error::Result;
use crate::pictures::colours::{self, DISTINCT, Rgb, WHITE};
use crate::pictures::image::{Rgba, share};
use crate::pictures::plot::Point;
use crate::pictures::{Axis, Histogram, Image, Plot};

/// Rows of cells, from the top.
pub type Grid = Vec<Vec<Cell>>;

const MARKERS: [char; DISTINCT] =
    ['•', '×', '+', 'o', '*', '#', '^', 'v', '=', '@', 'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'k', 'm'];
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SHADES: [char; 10] = [' ', '.', ':', '-', '=', '+', '*', '#', '%', '@'];
const EMPTY_BRAILLE: u32 = 0x2800;
/// The bit of each dot of a Braille character, by row and column.
const BRAILLE_BITS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// The character that draws a series, unless it is drawn in the finer dots of Braille.
pub fn marker(plot: &Plot, number: usize, screen: Screen) -> Option<char> {
    let needs_one = plot.series.len() > 1 && (plot.is_points || !screen.has_colour());
    needs_one.then(|| MARKERS[number % DISTINCT])
}

pub fn of_plot(
    plot: &Plot,
    [columns, rows]: [usize; 2],
    screen: Screen,
    interrupt: &Interrupt,
) -> Result<Grid> {
    let mut grid = vec![vec![Cell::BLANK; columns]; rows];
    let (width, height) = (2 * columns, 4 * rows);
    for (number, series) in plot.series.iter().enumerate() {
        let (marks, ink) = (plot.marks(series, [width as f64, height as f64]), colours::of_series(number));
        let mut put = |[x, y]: Point, marker: Option<char>| {
            let (x, y) = ((x as usize).min(width - 1), (y as usize).min(height - 1));
            let cell = &mut grid[y / 4][x / 2];
            *cell = Cell::inked(marker.unwrap_or_else(|| with_dot(cell.glyph, x % 2, y % 4)), ink);
        };
        let marker = marker(plot, number, screen);
        for pair in marks.lines.iter().flat_map(|line| line.windows(2)) {
            interrupt.check()?;
            let ([x, y], across, down) = (pair[0], pair[1][0] - pair[0][0], pair[1][1] - pair[0][1]);
            let steps = across.abs().max(down.abs()).ceil().max(1.0);
            for along in (0..=steps as usize).map(|step| step as f64 / steps) {
                put([x + along * across, y + along * down], marker);
            }
        }
        // A few dots of Braille are easily missed.
        let dot_marker = marker.or((marks.dots.len() <= 2 * columns).then_some(MARKERS[0]));
        marks.dots.into_iter().for_each(|dot| put(dot, dot_marker));
    }
    Ok(grid)
}

fn with_dot(glyph: char, column: usize, row: usize) -> char {
    let old = Some(u32::from(glyph)).filter(|code| code & !0xff == EMPTY_BRAILLE).unwrap_or(EMPTY_BRAILLE);
    char::from_u32(old | BRAILLE_BITS[row][column]).unwrap_or(glyph)
}

pub fn of_histogram(histogram: &Histogram, y_axis: Axis, [columns, rows]: [usize; 2]) -> Grid {
    let eighths_high = |column| {
        let count =
            histogram.counts[share(column, columns, histogram.counts.len())].iter().fold(0, |a, b| a.max(*b));
        // A lone outlier stays in sight.
        ((y_axis.fraction(count as f64) * (8 * rows) as f64).round() as usize).max(count.min(1))
    };
    let cell = |column, level: usize| match eighths_high(column).saturating_sub(8 * level).min(8) {
        0 => Cell::BLANK,
        eighths => Cell::inked(EIGHTHS[eighths], colours::of_series(0)),
    };
    (0..rows).rev().map(|level| (0..columns).map(|column| cell(column, level)).collect()).collect()
}

/// A cell is twice as tall as it is wide. With colour, its halves show a pixel each.
pub fn of_image(image: &Image, [columns, rows]: [usize; 2], screen: Screen) -> Grid {
    if !screen.has_colour() {
        let shade = |&pixel: &Rgba| Cell { glyph: shade(pixel, image.scale.is_some()), ..Cell::BLANK };
        return image
            .resized([columns, rows])
            .pixels
            .chunks(columns)
            .map(|row| row.iter().map(shade).collect())
            .collect();
    }
    let cell = |(&upper, &lower): (&Rgba, &Rgba)| match (visible(upper), visible(lower)) {
        (None, None) => Cell::BLANK,
        (None, Some(lower)) => Cell::inked('▄', lower),
        (ink, paper) => Cell { glyph: '▀', ink, paper },
    };
    let row = |pair: &[Rgba]| pair.iter().zip(&pair[columns..]).map(cell).collect();
    image.resized([columns, 2 * rows]).pixels.chunks(2 * columns).map(row).collect()
}

/// The colour as it looks on white paper, unless it is wholly transparent.
fn visible([red, green, blue, alpha]: Rgba) -> Option<Rgb> {
    let on_white = |channel: u8| 255 - (u16::from(255 - channel) * u16::from(alpha) / 255) as u8;
    (alpha > 0).then(|| [red, green, blue].map(on_white))
}

fn shade(pixel: Rgba, is_of_scale: bool) -> char {
    let Some(colour) = visible(pixel) else { return if is_of_scale { '?' } else { ' ' } };
    let ends = if is_of_scale { [0.0, 1.0].map(colours::of_scale) } else { [[0; 3], WHITE] };
    let [darkest, brightest] = ends.map(colours::brightness);
    let fraction = (colours::brightness(colour) - darkest) / (brightest - darkest);
    SHADES[((fraction * SHADES.len() as f64) as usize).min(SHADES.len() - 1)]
}

//! Plots, histograms and images. A script's `plot`, `hist` or `imshow` hands over host arrays, and gets a
//! [`Panel`]. One or more of those are a [`Figure`], which `terminal` draws as text and `page` as a PNG or
//! SVG file.

mod axis;
mod colour_map;
mod colours;
mod histogram;
mod image;
mod page;
mod plot;
mod terminal;

use std::path::Path;

use axis::Axis;
pub use axis::AxisOptions;
pub use colour_map::ColourMap;
pub use histogram::Histogram;
pub use image::{Image, ImageOptions};
pub use plot::{Plot, PlotOptions};

use crate::array::{Array, Kind};
use crate::console::{self, Console, Interrupt, Picture};
use crate::error::{Result, bail};

/// Panels in a grid, row by row. The last places may be empty.
pub struct Figure {
    pub title: Label,
    pub rows: usize,
    pub columns: usize,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: Label,
    pub x_label: Label,
    pub y_label: Label,
    pub content: Content,
}

pub enum Content {
    Plot(Plot),
    Histogram(Histogram),
    Image(Image),
}

impl Picture for Figure {
    fn to_text(&self, screen: console::Screen, interrupt: &Interrupt) -> Result<String> {
        terminal::draw(self, terminal::Screen::new(screen), interrupt)
    }

    fn to_png(&self, interrupt: &Interrupt) -> Result<console::Png> {
        page::to_png(self, interrupt)
    }
}

impl Figure {
    pub fn save(&self, path: &Path, interrupt: &Interrupt) -> Result<()> {
        page::save(self, path, interrupt)
    }
}

impl Panel {
    pub fn alone(self) -> Figure {
        Figure { title: Label::default(), rows: 1, columns: 1, panels: vec![self] }
    }

    /// The x axis and the y axis.
    fn axes(&self) -> [Axis; 2] {
        match &self.content {
            Content::Plot(plot) => plot.axes,
            Content::Histogram(histogram) => histogram.axes(),
            Content::Image(image) => image.axes,
        }
    }

    /// The name and the index of each series that has a name.
    fn legend(&self) -> Vec<(&str, usize)> {
        let Content::Plot(plot) = &self.content else { return Vec::new() };
        let entries = plot.series.iter().map(|series| series.name.0.as_str()).zip(0..);
        entries.filter(|(name, _)| !name.is_empty()).collect()
    }
}

/// One line of a user's text, free of what a terminal would obey or XML would refuse.
#[derive(Default)]
pub struct Label(String);

impl Label {
    /// No picture has room for more.
    const MAX_CHARACTERS: usize = 300;

    pub fn new(text: &str) -> Label {
        let printable =
            |c: char| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c };
        Label(text.chars().take(Label::MAX_CHARACTERS).map(printable).collect())
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

/// Cuts text short with an ellipsis, until it fits.
fn elide(text: &str, fits: impl Fn(&str) -> bool) -> String {
    let shorter = text.char_indices().rev().map(|(at, _)| format!("{}…", &text[..at]));
    std::iter::once(text.to_owned()).chain(shorter).find(|text| fits(text)).unwrap_or_default()
}

/// A number to four significant digits.
pub fn brief(value: f64) -> String {
    let rounded = format!("{value:.3e}");
    match rounded.parse::<f64>() {
        Ok(short) if short == 0.0 || (1e-4..1e4).contains(&short.abs()) => short.to_string(),
        _ => rounded.to_lowercase(),
    }
}

fn numbers(array: &Array) -> Result<Vec<f64>> {
    if array.dtype().kind() == Kind::Text {
        bail!("strings cannot be drawn, only numbers");
    }
    if array.dtype().is_complex() {
        bail!("complex numbers cannot be drawn; take `abs`, `angle`, `real` or `imag`");
    }
    if array.len() == 0 {
        bail!("there are no values to draw: the shape is {:?}", array.dims());
    }
    Ok(array.scalars().map(|scalar| scalar.as_f64()).collect())
}

/// The least and the greatest of the finite values.
fn finite_range(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let finite = values.into_iter().filter(|value| value.is_finite());
    finite.map(|value| (value, value)).reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
}

fn warn_of_non_finite(console: &Console, count: usize, total: usize) {
    if count > 0 {
        console.warn(format_args!("NaN and infinities are not drawn: {count} of {total} values"));
    }
}

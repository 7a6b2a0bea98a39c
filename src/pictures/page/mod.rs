//! Saves a figure as a file. `layout` turns it into a [`Page`] of simple shapes, which `png` rasterises and
//! `svg` writes out, so that both formats show the same picture.

mod font;
mod layout;
mod png;
mod svg;

use std::path::Path;

use super::colours::Rgb;
use super::plot::Point;
use super::{Figure, Image};
use crate::console::Interrupt;
use crate::error::{Error, Result};
use crate::files;

/// Pixels to each unit of the layout, so that a PNG is sharp on a dense screen.
const DENSITY: usize = 2;

struct Page {
    size: [f64; 2],
    shapes: Vec<Shape>,
}

enum Shape {
    Line {
        points: Vec<Point>,
        colour: Rgb,
        width: f64,
    },
    Dots {
        centres: Vec<Point>,
        colour: Rgb,
        radius: f64,
    },
    Rectangle {
        corner: Point,
        size: [f64; 2],
        colour: Rgb,
    },
    /// Its pixels are already at the page's density.
    Image {
        corner: Point,
        image: Image,
    },
    Text(Text),
}

struct Text {
    text: String,
    /// A point on the baseline.
    at: Point,
    anchor: Anchor,
    size: f64,
    /// It reads from the bottom up.
    is_rotated: bool,
}

#[derive(Clone, Copy)]
enum Anchor {
    Start,
    Middle,
    End,
}

pub fn save(figure: &Figure, path: &Path, interrupt: &Interrupt) -> Result<()> {
    let encode = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "png" => png::encode,
        Some(extension) if extension == "svg" => svg::encode,
        _ => return Err(Error::file(path, "the name of a picture's file must end in .png or .svg")),
    };
    let bytes = encode(&layout::lay_out(figure), interrupt)?;
    files::write_atomically(path, |file| file.write_all(&bytes))
}

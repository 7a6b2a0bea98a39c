//! Saves a figure as a file. `layout` and `grid` turn it into a [`Page`] of simple shapes, which `png`
//! rasterises and `svg` writes out, so that both formats show the same picture.

mod font;
mod grid;
mod layout;
mod png;
mod svg;

use std::path::Path;

use super::Figure;
use super::colours::Rgb;
use super::image::Raster;
use super::plot::Point;
use crate::console::{Interrupt, Png};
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
        image: Raster,
    },
    Text(Text),
}

impl Shape {
    fn moved(mut self, [right, down]: Point) -> Shape {
        let points = match &mut self {
            Shape::Line { points, .. } | Shape::Dots { centres: points, .. } => points.as_mut_slice(),
            Shape::Rectangle { corner, .. } | Shape::Image { corner, .. } => std::slice::from_mut(corner),
            Shape::Text(text) => std::slice::from_mut(&mut text.at),
        };
        for [x, y] in points {
            *x += right;
            *y += down;
        }
        self
    }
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

pub fn to_png(figure: &Figure, interrupt: &Interrupt) -> Result<Png> {
    let page = grid::lay_out(figure)?;
    Ok(Png { bytes: png::encode(&page, interrupt)?, size: page.size.map(|side| side as usize) })
}

pub fn save(figure: &Figure, path: &Path, interrupt: &Interrupt) -> Result<()> {
    let encode = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "png" => png::encode,
        Some(extension) if extension == "svg" => svg::encode,
        _ => return Err(Error::file(path, "the name of a picture's file must end in .png or .svg")),
    };
    let bytes = encode(&grid::lay_out(figure)?, interrupt)?;
    files::write_atomically(path, |file| file.write_all(&bytes))
}

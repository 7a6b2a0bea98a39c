//! Measures text for the layout, and outlines it for a PNG. The font is DejaVu Sans, which is embedded so
//! that pictures need no fonts on the machine.

use std::sync::LazyLock;

use tiny_skia::{Path, PathBuilder};
use ttf_parser::{Face, GlyphId, OutlineBuilder};

static FACE: LazyLock<Face> =
    LazyLock::new(|| Face::parse(dejavu::sans::regular(), 0).expect("the embedded font is sound"));

/// Each glyph and its advance, in a font of size 1. A character that the font lacks is a box.
fn glyphs(text: &str) -> impl Iterator<Item = (GlyphId, f32)> {
    text.chars().map(|character| {
        let glyph = FACE.glyph_index(character).unwrap_or_default();
        let advance = FACE.glyph_hor_advance(glyph).unwrap_or(0);
        (glyph, f32::from(advance) / f32::from(FACE.units_per_em()))
    })
}

pub fn width(text: &str, size: f64) -> f64 {
    glyphs(text).map(|(_, advance)| f64::from(advance) * size).sum()
}

/// The text's shape, with its baseline starting at the origin.
pub fn outline(text: &str, size: f32) -> Option<Path> {
    let mut pen = Pen { path: PathBuilder::new(), left: 0.0, scale: size / f32::from(FACE.units_per_em()) };
    for (glyph, advance) in glyphs(text) {
        FACE.outline_glyph(glyph, &mut pen);
        pen.left += advance * size;
    }
    pen.path.finish()
}

struct Pen {
    path: PathBuilder,
    left: f32,
    scale: f32,
}

impl Pen {
    /// A font's y points up.
    fn place(&self, x: f32, y: f32) -> (f32, f32) {
        (self.left + x * self.scale, -y * self.scale)
    }
}

impl OutlineBuilder for Pen {
    fn move_to(&mut self, x: f32, y: f32) {
        let (x, y) = self.place(x, y);
        self.path.move_to(x, y);
    }

    fn line_to(&mut self, x: f32, y: f32) {
        let (x, y) = self.place(x, y);
        self.path.line_to(x, y);
    }

    fn quad_to(&mut self, x1: f32, y1: f32, x: f32, y: f32) {
        let (x1, y1) = self.place(x1, y1);
        let (x, y) = self.place(x, y);
        self.path.quad_to(x1, y1, x, y);
    }

    fn curve_to(&mut self, x1: f32, y1: f32, x2: f32, y2: f32, x: f32, y: f32) {
        let (x1, y1) = self.place(x1, y1);
        let (x2, y2) = self.place(x2, y2);
        let (x, y) = self.place(x, y);
        self.path.cubic_to(x1, y1, x2, y2, x, y);
    }

    fn close(&mut self) {
        self.path.close();
    }
}

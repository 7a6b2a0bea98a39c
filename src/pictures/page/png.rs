//! Rasterises a page with tiny-skia, and gives the bytes of a PNG file.

use tiny_skia::{
    Color, ColorU8, FillRule, LineCap, LineJoin, Paint, PathBuilder, Pixmap, PixmapPaint, Rect, Stroke,
    Transform,
};

use super::{Anchor, DENSITY, Page, Shape, Text, font};
use crate::console::Interrupt;
use crate::error::{Result, invalid};
use crate::pictures::colours::{BLACK, Rgb};
use crate::pictures::image::Raster;
use crate::pictures::plot::Point;

/// A path that crosses itself often is slow to fill, so a long line is drawn in pieces.
const MAX_SEGMENTS: usize = 16;

pub fn encode(page: &Page, interrupt: &Interrupt) -> Result<Vec<u8>> {
    let mut pixmap = blank(page.size.map(|side| side as usize * DENSITY));
    pixmap.fill(Color::WHITE);
    for shape in &page.shapes {
        draw(&mut pixmap, shape, interrupt)?;
    }
    bytes_of(&pixmap)
}

pub fn encode_image(image: &Raster) -> Result<Vec<u8>> {
    bytes_of(&pixmap_of(image))
}

fn bytes_of(pixmap: &Pixmap) -> Result<Vec<u8>> {
    pixmap.encode_png().map_err(|error| invalid!("the PNG cannot be made: {error}"))
}

fn blank([width, height]: [usize; 2]) -> Pixmap {
    Pixmap::new(width as u32, height as u32).expect("the layout makes nothing empty or huge")
}

fn pixmap_of(image: &Raster) -> Pixmap {
    let mut pixmap = blank([image.width, image.height]);
    for (pixel, &[red, green, blue, alpha]) in pixmap.pixels_mut().iter_mut().zip(&image.pixels) {
        *pixel = ColorU8::from_rgba(red, green, blue, alpha).premultiply();
    }
    pixmap
}

fn paint([red, green, blue]: Rgb) -> Paint<'static> {
    let mut paint = Paint::default();
    paint.set_color_rgba8(red, green, blue, 255);
    paint
}

fn to_pixels() -> Transform {
    Transform::from_scale(DENSITY as f32, DENSITY as f32)
}

fn draw(pixmap: &mut Pixmap, shape: &Shape, interrupt: &Interrupt) -> Result<()> {
    match shape {
        Shape::Line { points, colour, width } => {
            for start in (0..points.len()).step_by(MAX_SEGMENTS) {
                interrupt.check()?;
                let piece = &points[start..points.len().min(start + MAX_SEGMENTS + 1)];
                draw_line(pixmap, piece, *colour, *width as f32);
            }
        }
        Shape::Dots { centres, colour, radius } => {
            let paint = paint(*colour);
            for &[x, y] in centres {
                interrupt.check()?;
                if let Some(dot) = PathBuilder::from_circle(x as f32, y as f32, *radius as f32) {
                    pixmap.fill_path(&dot, &paint, FillRule::Winding, to_pixels(), None);
                }
            }
        }
        &Shape::Rectangle { corner: [x, y], size: [width, height], colour } => {
            if let Some(rectangle) = Rect::from_xywh(x as f32, y as f32, width as f32, height as f32) {
                // Smoothed edges would leave seams between bars that touch.
                let paint = Paint { anti_alias: false, ..paint(colour) };
                pixmap.fill_rect(rectangle, &paint, to_pixels(), None);
            }
        }
        Shape::Image { corner, image } => {
            let [x, y] = corner.map(|at| at as i32 * DENSITY as i32);
            let pixels = pixmap_of(image);
            pixmap.draw_pixmap(x, y, pixels.as_ref(), &PixmapPaint::default(), Transform::identity(), None);
        }
        Shape::Text(text) => draw_text(pixmap, text),
    }
    Ok(())
}

fn draw_line(pixmap: &mut Pixmap, points: &[Point], colour: Rgb, width: f32) {
    let mut path = PathBuilder::new();
    path.move_to(points[0][0] as f32, points[0][1] as f32);
    for &[x, y] in &points[1..] {
        path.line_to(x as f32, y as f32);
    }
    let stroke = Stroke { width, line_cap: LineCap::Round, line_join: LineJoin::Round, ..Stroke::default() };
    if let Some(path) = path.finish() {
        pixmap.stroke_path(&path, &paint(colour), &stroke, to_pixels(), None);
    }
}

fn draw_text(pixmap: &mut Pixmap, Text { text, at: [x, y], anchor, size, is_rotated }: &Text) {
    let share_before = match anchor {
        Anchor::Start => 0.0,
        Anchor::Middle => 0.5,
        Anchor::End => 1.0,
    };
    let transform = to_pixels()
        .pre_translate(*x as f32, *y as f32)
        .pre_rotate(if *is_rotated { -90.0 } else { 0.0 })
        .pre_translate((-share_before * font::width(text, *size)) as f32, 0.0);
    if let Some(outline) = font::outline(text, *size as f32) {
        pixmap.fill_path(&outline, &paint(BLACK), FillRule::Winding, transform, None);
    }
}

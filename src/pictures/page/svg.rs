//! Writes a page as an SVG document, whose text can be searched and edited.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Anchor, DENSITY, Page, Shape, Text, png};
use crate::console::{Interrupt, escape_markup};
use crate::error::Result;
use crate::pictures::colours::{BLACK, Rgb};

pub fn encode(page: &Page, _: &Interrupt) -> Result<Vec<u8>> {
    let [width, height] = page.size;
    let namespaces = r#"xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink""#;
    let text_style = format!(r#"font-family="DejaVu Sans, Verdana, sans-serif" fill="{}""#, hex(BLACK));
    let elements = page.shapes.iter().map(element).collect::<Result<Vec<_>>>()?.join("\n");
    let document = format!(
        r#"<svg {namespaces} width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<rect width="100%" height="100%" fill="white"/>
<g {text_style} stroke-linecap="round" stroke-linejoin="round">
{elements}
</g>
</svg>
"#
    );
    Ok(document.into_bytes())
}

fn hex([red, green, blue]: Rgb) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn element(shape: &Shape) -> Result<String> {
    Ok(match shape {
        Shape::Line { points, colour, width } => {
            let points = points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ");
            let colour = hex(*colour);
            format!(r#"<polyline fill="none" stroke="{colour}" stroke-width="{width}" points="{points}"/>"#)
        }
        Shape::Dots { centres, colour, radius } => {
            let circle = |[x, y]: &[f64; 2]| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}"/>"#);
            format!(r#"<g fill="{}">{}</g>"#, hex(*colour), centres.iter().map(circle).collect::<String>())
        }
        Shape::Rectangle { corner: [x, y], size: [width, height], colour } => format!(
            r#"<rect x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}" fill="{}"/>"#,
            hex(*colour)
        ),
        Shape::Image { corner: [x, y], image } => {
            let [width, height] = [image.width, image.height].map(|side| side / DENSITY);
            let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png::encode_image(image)?));
            format!(r#"<image x="{x}" y="{y}" width="{width}" height="{height}" xlink:href="{url}"/>"#)
        }
        Shape::Text(text) => text_element(text),
    })
}

fn text_element(Text { text, at: [x, y], anchor, size, is_rotated }: &Text) -> String {
    let anchor = match anchor {
        Anchor::Start => "start",
        Anchor::Middle => "middle",
        Anchor::End => "end",
    };
    let mut attributes = format!(r#"x="{x:.1}" y="{y:.1}" font-size="{size}" text-anchor="{anchor}""#);
    if *is_rotated {
        attributes += &format!(r#" transform="rotate(-90 {x:.1} {y:.1})""#);
    }
    let text = escape_markup(text);
    format!("<text {attributes}>{text}</text>")
}

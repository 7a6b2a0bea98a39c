//! Reads and writes JPEG images as uint8 arrays, grey or RGB.

use std::io::{self, Write};

use jpeg_encoder::{ColorType, Encoder};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::pixels::{ImageShape, as_uint8};
use super::source::{Source, check_unpacked_size};
use crate::array::{Array, DType};
use crate::error::{Error, Result, invalid};

const QUALITY: u8 = 95;

fn damaged(error: DecodeErrors) -> Error {
    invalid!("not a valid JPEG file: {}", error.to_string().trim().trim_matches('"'))
}

pub fn decode(source: Source) -> Result<Array> {
    let max_side = u16::MAX.into();
    let options =
        DecoderOptions::default().set_strict_mode(false).set_max_width(max_side).set_max_height(max_side);
    let mut decoder = JpegDecoder::new_with_options(source.bytes, options);
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    // Each block of 64 pixels takes a bit at least, which is within the bound for deflate.
    check_unpacked_size(height as u64 * width as u64, source.len)?;

    let is_grey = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let colors = if is_grey { ColorSpace::Luma } else { ColorSpace::RGB };
    // Stray bytes between headers do no harm, but leniency from here would paint a cut-off file's rest grey.
    decoder.set_options(options.set_strict_mode(true).jpeg_set_out_colorspace(colors));
    let dims = ImageShape { height, width, channels: colors.num_components() }.dims();
    Array::filled_by(DType::U8, &dims, |data| decoder.decode_into(data).map_err(damaged))
}

pub fn encode(file: &mut dyn Write, array: &Array) -> io::Result<()> {
    let shape = ImageShape::of(array)?;
    let colors = match shape.channels {
        1 => ColorType::Luma,
        3 => ColorType::Rgb,
        _ => return Err(io::Error::other("JPEG has no alpha channel; drop it, or save a .png file")),
    };
    let (width, height) = shape.size()?;
    Encoder::new(file, QUALITY)
        .encode(as_uint8(array)?.bytes(), width, height, colors)
        .map_err(io::Error::other)
}

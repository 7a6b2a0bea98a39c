//! Reads and writes PNG images as uint8 or uint16 arrays.

use std::io::{self, Write};

use png::{BitDepth, ColorType, Decoder, DecodingError, Encoder, Transformations};

use super::pixels::{ImageShape, as_uint8};
use super::source::{Endian, Source, check_fits_in_memory, check_unpacked_size, read_error};
use crate::array::{Array, DType, element_count};
use crate::error::{Error, Result, invalid};

fn damaged(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(error) => read_error(error),
        other => invalid!("not a valid PNG file: {other}"),
    }
}

pub fn decode(source: Source) -> Result<Array> {
    let mut decoder = Decoder::new(source.bytes);
    // Palettes become colours, and depths under 8 bits fill a byte.
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    let header = decoder.read_header_info().map_err(damaged)?;
    let height = header.height as usize;
    let width = header.width as usize;
    let bits = (height as u64 * width as u64).saturating_mul(header.bits_per_pixel() as u64);
    check_unpacked_size(bits / 8, source.len)?;

    let mut reader = decoder.read_info().map_err(damaged)?;
    let (color, depth) = reader.output_color_type();
    let dtype = if depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
    let dims = ImageShape { height, width, channels: color.samples() }.dims();
    check_fits_in_memory((element_count(&dims)? * dtype.width()) as u64)?;
    Array::filled_by(dtype, &dims, |data| {
        reader.next_frame(data).map_err(damaged)?;
        Endian::Big.swap(data, dtype.width());
        Ok(())
    })
}

pub fn encode(file: &mut dyn Write, array: &Array) -> io::Result<()> {
    let shape = ImageShape::of(array)?;
    let (pixels, depth) = match array.dtype() {
        DType::U16 => (array.clone(), BitDepth::Sixteen),
        _ => (as_uint8(array)?, BitDepth::Eight),
    };
    let (width, height) = shape.size()?;
    let mut encoder = Encoder::new(file, width, height);
    encoder.set_depth(depth);
    encoder.set_color(match shape.channels {
        1 => ColorType::Grayscale,
        2 => ColorType::GrayscaleAlpha,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    });
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&Endian::Big.bytes_of(&pixels))?;
    Ok(writer.finish()?)
}

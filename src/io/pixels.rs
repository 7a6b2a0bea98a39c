//! Maps an array to an image, for PNG and JPEG.
//!
//! An image is `[height, width]` if it is grey, and `[height, width, channels]` otherwise.

use std::io;

use crate::array::{Array, DType, Dims, Kind};

pub struct ImageShape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl ImageShape {
    pub fn of(array: &Array) -> io::Result<ImageShape> {
        match *array.dims() {
            [height @ (1..), width @ (1..)] => Ok(ImageShape { height, width, channels: 1 }),
            [height @ (1..), width @ (1..), channels @ 1..=4] => Ok(ImageShape { height, width, channels }),
            ref dims => Err(io::Error::other(format!(
                "an image is [height, width] or [height, width, 1 to 4 channels] and not empty, \
                 but the shape is {dims:?}"
            ))),
        }
    }

    pub fn dims(&self) -> Dims {
        let dims = [self.height, self.width, self.channels];
        let rank = if self.channels > 1 { 3 } else { 2 };
        dims[..rank].into()
    }

    /// Width and height in a codec's own type.
    pub fn size<T: TryFrom<usize>>(&self) -> io::Result<(T, T)> {
        if let (Ok(width), Ok(height)) = (self.width.try_into(), self.height.try_into()) {
            return Ok((width, height));
        }
        Err(io::Error::other(format!(
            "{} by {} pixels is too large for this format",
            self.height, self.width
        )))
    }
}

/// Floats are refused, since they may run up to 1 or up to 255.
pub fn as_uint8(array: &Array) -> io::Result<Array> {
    if array.dtype().kind() != Kind::Int {
        return Err(io::Error::other(format!(
            "an image holds integers from 0 to 255, not {}; \
             for values from 0 to 1, save `round(t * 255.0).cast(\"uint8\")`",
            array.dtype()
        )));
    }
    array.convert(DType::U8).map_err(|error| io::Error::other(error.to_string()))
}

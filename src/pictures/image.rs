//! An image takes a matrix, which it colour-maps, or an array with channels last. It gives RGBA pixels at
//! whatever size the terminal or the page has room for.

use std::ops::Range;

use super::{Axis, colours, finite_range, numbers, warn_of_non_finite};
use crate::array::{Array, Kind};
use crate::console::Console;
use crate::error::{Result, bail};

pub type Rgba = [u8; 4];

/// A very long image is stretched until its short side takes this share of the room.
const MIN_SIDE_SHARE: f64 = 0.125;

pub struct Image {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) pixels: Vec<Rgba>,
    /// What the colours of a matrix stand for.
    pub(super) scale: Option<Axis>,
}

impl Image {
    pub fn new(array: &Array, console: &Console) -> Result<Image> {
        let (height, width, channels) = match *array.dims() {
            [height, width] => (height, width, None),
            [height, width, channels @ (1 | 3 | 4)] => (height, width, Some(channels)),
            [1 | 3 | 4, _, _] => {
                bail!(
                    "channels come last, and the shape is {:?}; use `transpose(t, [1, 2, 0])`",
                    array.dims()
                )
            }
            _ => bail!(
                "the shape must be [height, width] or [height, width, 1, 3 or 4], not {:?}",
                array.dims()
            ),
        };
        let values = numbers(array)?;
        warn_of_non_finite(console, values.iter().filter(|value| !value.is_finite()).count(), values.len());
        let Some(channels) = channels else {
            let scale = Axis::new(finite_range(values.iter().copied()));
            let pixels = values.iter().map(|&value| colour_map_pixel(scale.fraction(value))).collect();
            return Ok(Image { width, height, pixels, scale: Some(scale) });
        };
        let full = if array.dtype().kind() == Kind::Int { 255.0 } else { 1.0 };
        let colours = values.chunks(channels).flat_map(|pixel| pixel.iter().take(3).copied());
        let levels = Axis::new(finite_range(colours.chain([0.0, full])));
        let byte = |fraction: f64| (fraction * 255.0).round() as u8;
        let pixel = |pixel: &[f64]| {
            let [red, green, blue] = [0, 1, 2].map(|at| byte(levels.fraction(pixel[at % channels])));
            let alpha = pixel.get(3).map_or(255, |alpha| byte(alpha / full));
            [red, green, blue, if pixel.iter().all(|value| value.is_finite()) { alpha } else { 0 }]
        };
        Ok(Image { width, height, pixels: values.chunks(channels).map(pixel).collect(), scale: None })
    }

    /// The whole colour map as one column, with the greatest value at the top.
    pub(super) fn colour_bar(height: usize) -> Image {
        let pixels =
            (0..height).map(|row| colour_map_pixel(1.0 - (row as f64 + 0.5) / height as f64)).collect();
        Image { width: 1, height, pixels, scale: None }
    }

    /// The largest size within `room` that keeps pixels square, and all equally large.
    pub(super) fn size_within(&self, room: [usize; 2]) -> [usize; 2] {
        let size = [self.width as f64, self.height as f64];
        let room = room.map(|side| side as f64);
        let zoom = (room[0] / size[0]).min(room[1] / size[1]);
        let zoom = if zoom > 1.0 { zoom.floor() } else { zoom };
        [0, 1].map(|side| (size[side] * zoom).max(room[side] * MIN_SIDE_SHARE).round().max(1.0) as usize)
    }

    /// Repeats pixels to enlarge, and averages them to shrink.
    pub(super) fn resized(&self, [width, height]: [usize; 2]) -> Image {
        let mut pixels = Vec::with_capacity(width * height);
        for row in 0..height {
            for column in 0..width {
                pixels.push(self.mean(bucket(row, height, self.height), bucket(column, width, self.width)));
            }
        }
        Image { width, height, pixels, scale: self.scale }
    }

    /// Colours are weighted by their alpha.
    fn mean(&self, rows: Range<usize>, columns: Range<usize>) -> Rgba {
        if rows.len() == 1 && columns.len() == 1 {
            return self.pixels[rows.start * self.width + columns.start];
        }
        let count = (rows.len() * columns.len()) as u64;
        let mut sums = [0; 3];
        let mut opacity = 0;
        for pixel in rows.flat_map(|row| &self.pixels[row * self.width..][columns.clone()]) {
            let alpha = u64::from(pixel[3]);
            for (sum, &channel) in sums.iter_mut().zip(pixel) {
                *sum += u64::from(channel) * alpha;
            }
            opacity += alpha;
        }
        let [red, green, blue] = sums.map(|sum: u64| (sum / opacity.max(1)) as u8);
        [red, green, blue, (opacity / count) as u8]
    }
}

/// The items that fall in one of `buckets` equal buckets: at least one.
pub fn bucket(index: usize, buckets: usize, items: usize) -> Range<usize> {
    let start = index * items / buckets;
    let end = (index + 1) * items / buckets;
    start..end.max(start + 1)
}

fn colour_map_pixel(fraction: f64) -> Rgba {
    if !fraction.is_finite() {
        return [0; 4];
    }
    let [red, green, blue] = colours::colour_map(fraction);
    [red, green, blue, 255]
}

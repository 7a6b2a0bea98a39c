//! An image takes a matrix, which it colour-maps, or an array with channels last. It gives RGBA pixels at
//! whatever size the terminal or the page has room for.

use std::ops::Range;

use super::{Axis, AxisOptions, ColourMap, finite_range, numbers, warn_of_non_finite};
use crate::array::{Array, Kind};
use crate::console::Console;
use crate::error::{Result, bail};

pub type Rgba = [u8; 4];

/// A very long image is stretched until its short side takes this share of the room.
const MIN_SIDE_SHARE: f64 = 0.125;

pub struct Image {
    pub(super) raster: Raster,
    /// For a matrix, whose raster holds levels of grey: the values that those stand for, and their colours.
    pub(super) scale: Option<(Axis, ColourMap)>,
    pub(super) axes: [Axis; 2],
    pub(super) aspect: Aspect,
}

pub struct Raster {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<Rgba>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aspect {
    SquarePixels,
    /// The whole image's width over its height.
    Ratio(f64),
    Stretched,
}

pub struct ImageOptions {
    pub colour_map: Option<ColourMap>,
    /// The values of the colour map's two ends.
    pub limits: [Option<f64>; 2],
    /// The coordinates of the left, right, bottom and top edges.
    pub extent: Option<[f64; 4]>,
    pub has_first_row_below: bool,
    pub is_stretched: bool,
}

impl Image {
    pub fn new(array: &Array, options: ImageOptions, console: &Console) -> Result<Image> {
        let asks_for_map = options.colour_map.is_some() || options.limits != [None; 2];
        let (height, width, channels) = match *array.dims() {
            [height, width] => (height, width, None),
            [height, width, 1] if asks_for_map => (height, width, None),
            [_, _, 3 | 4] if asks_for_map => {
                bail!("`cmap`, `vmin` and `vmax` are for a matrix; this image has colours of its own")
            }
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
        let (axes, aspect) = options.geometry(width, height)?;
        let mut values = numbers(array)?;
        if options.has_first_row_below {
            values = values.rchunks(values.len() / height).flatten().copied().collect();
        }
        let (pixels, scale) = match channels {
            Some(channels) => (colour_pixels(&values, channels, array.dtype().kind()), None),
            None => {
                let range = options.range_of(&values)?;
                let pixel =
                    |&value: &f64| if value.is_finite() { level(range.fraction(value)) } else { [0; 4] };
                (values.iter().map(pixel).collect(), Some((range, options.colour_map.unwrap_or_default())))
            }
        };
        warn_of_non_finite(console, values.iter().filter(|value| !value.is_finite()).count(), values.len());
        Ok(Image { raster: Raster { width, height, pixels }, scale, axes, aspect })
    }

    /// Gives a matrix's levels their colours.
    pub(super) fn coloured(&self, mut raster: Raster) -> Raster {
        if let Some((_, colour_map)) = self.scale {
            let table = colour_map.table();
            for pixel in &mut raster.pixels {
                let colour = table[usize::from(pixel[0])];
                pixel[..3].copy_from_slice(&colour);
            }
        }
        raster
    }

    /// The largest size within `room` that keeps the aspect. Square pixels are all equally large.
    pub(super) fn size_within(&self, room: [usize; 2]) -> [usize; 2] {
        let size = match self.aspect {
            Aspect::SquarePixels => [self.raster.width as f64, self.raster.height as f64],
            Aspect::Ratio(ratio) => [ratio, 1.0],
            Aspect::Stretched => return room,
        };
        let room = room.map(|side| side as f64);
        let zoom = (room[0] / size[0]).min(room[1] / size[1]);
        let zoom = if zoom > 1.0 && self.aspect == Aspect::SquarePixels { zoom.floor() } else { zoom };
        [0, 1].map(|side| (size[side] * zoom).max(room[side] * MIN_SIDE_SHARE).round().max(1.0) as usize)
    }
}

impl ImageOptions {
    fn geometry(&self, width: usize, height: usize) -> Result<([Axis; 2], Aspect)> {
        let (axes, aspect) = match self.extent {
            None if self.has_first_row_below => ([width, height].map(Axis::of_pixels), Aspect::SquarePixels),
            None => ([Axis::of_pixels(width), Axis::of_pixels(height).reversed()], Aspect::SquarePixels),
            Some([left, right, bottom, top]) => {
                let between = |ends: [f64; 2]| {
                    AxisOptions::new("`extent`", false, ends.map(Some))
                        .map(|ends| Axis::new(None).limited(ends))
                };
                let axes = [between([left, right])?, between([bottom, top])?];
                (axes, Aspect::Ratio((axes[0].half_span() / axes[1].half_span()).clamp(1e-6, 1e6)))
            }
        };
        Ok((axes, if self.is_stretched { Aspect::Stretched } else { aspect }))
    }

    fn range_of(&self, values: &[f64]) -> Result<Axis> {
        if let [Some(low), Some(high)] = self.limits
            && low > high
        {
            bail!("`vmin` is above `vmax`; to reverse the colours, add `_r` to the name of the `cmap`");
        }
        // Limits that are taken from constant data are equal, which is no mistake.
        let [low, high] = self.limits;
        let limits = AxisOptions::new("`vmin` and `vmax`", false, [low, high.filter(|_| high != low)])?;
        Ok(Axis::new(finite_range(values.iter().copied())).limited(limits))
    }
}

fn colour_pixels(values: &[f64], channels: usize, kind: Kind) -> Vec<Rgba> {
    let full = if kind == Kind::Int { 255.0 } else { 1.0 };
    let colours = values.chunks(channels).flat_map(|pixel| pixel.iter().take(3).copied());
    let levels = Axis::new(finite_range(colours.chain([0.0, full])));
    let byte = |fraction: f64| (fraction * 255.0).round() as u8;
    let pixel = |pixel: &[f64]| {
        let [red, green, blue] = [0, 1, 2].map(|at| byte(levels.fraction(pixel[at % channels])));
        let alpha = pixel.get(3).map_or(255, |alpha| byte(alpha / full));
        [red, green, blue, if pixel.iter().all(|value| value.is_finite()) { alpha } else { 0 }]
    };
    values.chunks(channels).map(pixel).collect()
}

/// A fraction of a colour map as grey. The cast takes those outside to its ends.
fn level(fraction: f64) -> Rgba {
    let grey = (fraction * 256.0) as u8;
    [grey, grey, grey, 255]
}

impl Raster {
    /// All levels as one row, from the least.
    pub fn of_levels(width: usize) -> Raster {
        let pixels = (0..width).map(|column| level((column as f64 + 0.5) / width as f64)).collect();
        Raster { width, height: 1, pixels }
    }

    /// Repeats pixels to enlarge, and averages them to shrink.
    pub fn resized(&self, [width, height]: [usize; 2]) -> Raster {
        let mut pixels = Vec::with_capacity(width * height);
        for row in 0..height {
            for column in 0..width {
                pixels.push(self.mean(bucket(row, height, self.height), bucket(column, width, self.width)));
            }
        }
        Raster { width, height, pixels }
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

//! Resizes and crops images. Each new pixel is a weighted sum of a few old ones, which are its taps.

use super::elementwise::is_finite;
use super::images::as_images;
use super::in_full_precision;
use super::reduce::Reducer;
use super::slicing::pick;
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor, TensorLike, Unary};

/// So few taps are terms of one formula, which reads whole rows of pixels. A reduction gathers each element apart.
const MAX_UNROLLED_TAPS: usize = 32;

/// The weighted sum of some gathers along `axis`. The first axis of `indices` and of `weights` counts those.
fn sum_of_taps(x: &Tensor, axis: isize, indices: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let reduced = Reducer::along(&[axis]).sum(&x.gather(indices, axis, false)?.mul(weights)?)?;
    let count = indices.extent(0)?;
    if count > MAX_UNROLLED_TAPS {
        return Ok(reduced);
    }
    let term = |tap| x.gather(&pick(indices, 0, tap)?, axis, false)?.mul(pick(weights, 0, tap)?);
    let mut sum = term(0)?;
    for tap in 1..count as isize {
        sum = sum.add(term(tap)?)?;
    }
    // The gradient of a single gather is a single scatter.
    sum.with_gradient_of(&reduced)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Nearest,
    NearestExact,
    Bilinear,
    Bicubic,
}

/// The settings of `torch.nn.functional.interpolate`.
#[derive(Clone, Copy)]
pub struct Interpolation {
    pub method: Method,
    pub align_corners: bool,
    pub antialias: bool,
}

impl Interpolation {
    pub fn resize(self, x: &Tensor, [height, width]: [usize; 2]) -> Result<Tensor> {
        let x = &as_images(x)?;
        let rows = Resampling { settings: self, axis: 1, old: x.extent(1)?, new: height };
        let columns = Resampling { settings: self, axis: 2, old: x.extent(2)?, new: width };
        match self.method {
            Method::Bilinear | Method::Bicubic => {
                in_full_precision(x, |x| columns.interpolate(&rows.interpolate(x)?))
            }
            _ if self.antialias => bail!("`antialias` is only for the methods bilinear and bicubic"),
            _ => columns.pick_nearest(&rows.pick_nearest(x)?),
        }
    }

    /// The weight of a pixel at this distance.
    fn kernel(self, distance: f64) -> f64 {
        // The parameter of Keys' cubic is OpenCV's, or with antialiasing Pillow's.
        let a = if self.antialias { -0.5 } else { -0.75 };
        match (self.method, distance.abs()) {
            (Method::Bilinear, d) => (1.0 - d).max(0.0),
            (_, d) => keys_cubic(d, a),
        }
    }
}

/// The weight of a pixel at a distance that is not negative, by Keys' cubic with the parameter `a`.
pub fn keys_cubic(distance: f64, a: f64) -> f64 {
    match distance {
        d @ ..1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        d @ ..2.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
        _ => 0.0,
    }
}

/// One axis, whose extent goes from `old` to `new`.
struct Resampling {
    settings: Interpolation,
    axis: isize,
    old: usize,
    new: usize,
}

impl Resampling {
    /// The distance between new pixels, in old ones.
    fn spacing(&self) -> f64 {
        match self.new {
            _ if !self.settings.align_corners => self.old as f64 / self.new.max(1) as f64,
            0 | 1 => 0.0,
            _ => self.old.saturating_sub(1) as f64 / (self.new - 1) as f64,
        }
    }

    fn last(&self) -> i128 {
        self.old.saturating_sub(1) as i128
    }

    fn pick_nearest(&self, x: &Tensor) -> Result<Tensor> {
        // PyTorch rounds both the spacing and the product to float32, which moves some pixels.
        let spacing = self.old as f32 / self.new as f32;
        let nearest = |index: usize| match self.settings.method {
            _ if self.settings.align_corners => {
                let gaps = self.new.saturating_sub(1).max(1) as i128;
                (2 * index as i128 * self.last() + gaps) / (2 * gaps)
            }
            Method::NearestExact => ((index as f32 + 0.5) * spacing) as i128,
            _ => (index as f32 * spacing) as i128,
        };
        let indices = (0..self.new).map(|index| Scalar::Int(nearest(index).min(self.last())));
        x.gather(&x.graph.constant(Array::from_scalars(DType::I64, &[self.new], indices)?), self.axis, false)
    }

    /// Against aliasing, the kernel is stretched to the spacing.
    fn stretch(&self) -> f64 {
        if self.settings.antialias { self.spacing().max(1.0) } else { 1.0 }
    }

    /// How far the kernel reaches to each side.
    fn radius(&self) -> f64 {
        self.stretch() * if self.settings.method == Method::Bicubic { 2.0 } else { 1.0 }
    }

    fn tap_count(&self) -> usize {
        (2.0 * self.radius()).ceil() as usize
    }

    /// Where a new pixel lies among the old ones.
    fn centre(&self, index: usize) -> f64 {
        let Interpolation { method, align_corners, antialias } = self.settings;
        // With antialiasing, PyTorch aligns only the spacing.
        if align_corners && !antialias {
            return index as f64 * self.spacing();
        }
        let centre = (index as f64 + 0.5) * self.spacing() - 0.5;
        if method == Method::Bilinear && !antialias { centre.max(0.0) } else { centre }
    }

    /// The old index and the weight of each of a new pixel's taps. Past an edge, the edge's pixel is repeated, or
    /// with antialiasing the other taps share the weight.
    fn taps(&self, index: usize) -> impl Iterator<Item = (i128, f64)> {
        let centre = self.centre(index);
        let first = (centre - self.radius()).floor() as i128 + 1;
        let taps = (first..first + self.tap_count() as i128).map(move |position| {
            let inside = position.clamp(0, self.last());
            let weight = self.settings.kernel((position as f64 - centre) / self.stretch());
            (inside, if self.settings.antialias && inside != position { 0.0 } else { weight })
        });
        let total: f64 = taps.clone().map(|(_, weight)| weight).sum();
        taps.map(move |(position, weight)| (position, weight / total))
    }

    fn interpolate(&self, x: &Tensor) -> Result<Tensor> {
        let taps = || (0..self.new).flat_map(|index| self.taps(index));
        let dims = [self.new, self.tap_count(), 1, 1];
        let indices =
            Array::from_scalars(DType::I64, &dims[..2], taps().map(|(index, _)| Scalar::Int(index)))?;
        let weight_dims = if self.axis == 1 { &dims[..] } else { &dims[..3] };
        let weights =
            Array::from_scalars(x.dtype, weight_dims, taps().map(|(_, weight)| Scalar::Float(weight)))?;
        let by_tap = |table| x.graph.constant(table).swap_axes(0, 1);
        sum_of_taps(x, self.axis, &by_tap(indices)?, &by_tap(weights)?)
    }
}

/// Where the pixels of some crops lie along one axis of their images. Each tensor is `[boxes, size]`.
struct Samples {
    positions: Tensor,
    is_inside: Tensor,
}

impl Samples {
    /// Along the height (`dim` 0) or the width (1). A crop of one pixel takes its box's middle.
    fn new(x: &Tensor, boxes: &Tensor, dim: isize, size: usize) -> Result<Samples> {
        let start = pick(boxes, 1, dim)?.expand_dims(1)?;
        let end = pick(boxes, 1, dim + 2)?.expand_dims(1)?;
        let steps = x.graph.iota(&[Extent::Fixed(size)])?.cast(boxes.dtype)?;
        let (steps, gaps) = if size == 1 { (steps.add(1)?, 2.0) } else { (steps, size as f64 - 1.0) };
        let last = x.count(Some(&[dim + 1]))?.sub(1)?.cast(boxes.dtype)?;
        // The division comes last, so that its rounding cannot put the image's edge outside.
        let scaled = start.mul(steps.rsub(gaps)?)?.add(end.mul(steps)?)?.mul(&last)?;
        let is_inside = scaled.greater_equal(0)?.and(scaled.less_equal(last.mul(gaps)?)?)?;
        let positions = is_inside.select(&scaled.div(gaps)?, 0)?;
        Ok(Samples { positions: positions.greater(&last)?.select(&last, positions)?, is_inside })
    }

    /// The indices and weights of the taps, each `[taps, boxes, size]`.
    fn taps(&self, is_bilinear: bool) -> Result<[Tensor; 2]> {
        let positions = self.positions.expand_dims(0)?;
        if !is_bilinear {
            return Ok([positions.add(0.5)?.cast(DType::I64)?, positions.full_like(1)?]);
        }
        let is_upper = positions.graph.iota(&Extent::fixed(&[2, 1, 1]))?;
        let lower = positions.unary(Unary::Floor)?;
        let fraction = positions.sub(&lower)?;
        let indices = is_upper.select(&positions.unary(Unary::Ceil)?, lower)?.cast(DType::I64)?;
        Ok([indices, is_upper.select(&fraction, fraction.rsub(1)?)?])
    }
}

/// The settings of TensorFlow's `crop_and_resize`.
pub struct Crops {
    pub size: [usize; 2],
    pub is_bilinear: bool,
    /// The value of a pixel that lies outside its image.
    pub outside: f64,
}

impl Crops {
    pub fn take(&self, x: &Tensor, boxes: &Tensor, image_indices: &Tensor) -> Result<Tensor> {
        let x = &as_images(x)?;
        let boxes = &boxes.assuming_rank(2)?;
        if boxes.rank()? != 2 || boxes.extent(1)? != 4 {
            bail!("each row of `boxes` is [top, left, bottom, right], but its shape is {}", boxes.shape);
        }
        let tops = pick(boxes, 1, 0)?;
        if !image_indices.shape.may_equal(&tops.shape) {
            bail!("boxes of shape {} need an index each, not the shape {}", boxes.shape, image_indices.shape);
        }
        if self.size.contains(&0) {
            bail!("`crop_size` must be at least 1");
        }
        let image_indices = x.checked_indices(image_indices, 0)?.reshape(&tops.extents())?;
        in_full_precision(x, |x| {
            let boxes = boxes.cast(x.dtype)?;
            let boxes = boxes.guard(&is_finite(&boxes)?, "crop_and_resize: a box is not finite".into())?;
            let rows = Samples::new(x, &boxes, 0, self.size[0])?;
            let columns = Samples::new(x, &boxes, 1, self.size[1])?;
            let crops = self.interpolate(x, &image_indices, &rows, &columns)?;
            let is_inside = rows.is_inside.expand_dims(2)?.and(columns.is_inside.expand_dims(1)?)?;
            is_inside.expand_dims(3)?.select(&crops, self.outside.typed_like(x)?)
        })
    }

    /// It takes the taps from one list of all the images' pixels.
    fn interpolate(&self, x: &Tensor, images: &Tensor, rows: &Samples, columns: &Samples) -> Result<Tensor> {
        // These give the shape [row taps, column taps, boxes, height, width].
        let of_rows = |taps: &Tensor| taps.expand_dims(1)?.expand_dims(4);
        let of_columns = |taps: &Tensor| taps.expand_dims(2);
        let [row_indices, row_weights] = rows.taps(self.is_bilinear)?;
        let [column_indices, column_weights] = columns.taps(self.is_bilinear)?;

        let first_rows = images.mul(x.count(Some(&[1]))?)?.expand_dims(1)?;
        let first_pixels = first_rows.add(row_indices)?.mul(x.count(Some(&[2]))?)?;
        let indices = of_rows(&first_pixels)?.add(of_columns(&column_indices)?)?;
        let weights = of_rows(&row_weights)?.mul(of_columns(&column_weights)?)?;

        let mut by_tap = indices.extents();
        by_tap.splice(..2, [Extent::Fixed(indices.extent(0)? * indices.extent(1)?)]);
        let pixels = x.reshape(&[Extent::Rest, x.extent_along(3, 0)])?;
        sum_of_taps(&pixels, 0, &indices.reshape(&by_tap)?, &weights.reshape(&by_tap)?.expand_dims(-1)?)
    }
}

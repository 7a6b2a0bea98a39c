//! The inner loops of loads and stores. They move a tile between a strided buffer and a dense register, and
//! convert between the buffer's dtype and its compute type on the way.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::evaluator::native::cache_hints::{prefetch, prefetch_lines};
use crate::evaluator::native::scalar_ops::Stored;
use crate::plan::StridedAxes;

/// From this stride on, each of a tile's neighbours is in a cache line and a page of its own.
const MIN_TRANSPOSED_STRIDE: usize = 128;

/// How a layout steps along the two axes of a tile. The register is dense along the inner one.
pub struct TileStrides {
    outer: StridedAxes,
    inner: StridedAxes,
    /// Both as one, for a tile that spans the inner axis.
    flattened: StridedAxes,
    inner_len: usize,
    /// If its runs have only two elements: the axes before them, and the stride within one.
    pairs: Option<(StridedAxes, isize)>,
}

/// A tile's positions along those axes.
#[derive(Clone, Default, PartialEq)]
pub struct Region {
    pub outer: Range<usize>,
    pub inner: Range<usize>,
}

/// A region that two strides describe.
struct Matrix {
    offset: isize,
    outer_stride: isize,
    inner_stride: isize,
}

/// Evenly spaced runs of contiguous elements.
#[derive(Clone, Copy)]
pub struct Runs {
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Region {
    pub fn len(&self) -> usize {
        self.outer.len() * self.inner.len()
    }
}

fn has_one_stride(axes: &StridedAxes, positions: &Range<usize>) -> bool {
    match axes.0[..] {
        [] | [_] => true,
        [.., (extent, _)] => positions.start % extent + positions.len() <= extent,
    }
}

impl TileStrides {
    pub fn new(outer: StridedAxes, inner: StridedAxes) -> TileStrides {
        let flattened = StridedAxes::new(outer.0.iter().chain(&inner.0).copied());
        let pairs = match flattened.0[..] {
            [ref before @ .., (2, stride)] if !before.is_empty() => {
                Some((StridedAxes(before.into()), stride))
            }
            _ => None,
        };
        TileStrides { inner_len: inner.len(), outer, inner, flattened, pairs }
    }

    /// After how many positions it repeats itself, if it does.
    pub fn period(&self) -> Option<usize> {
        let &(extent, stride) = self.flattened.0.first()?;
        (stride == 0).then(|| self.flattened.len() / extent)
    }

    /// The region that reads the same elements in the first period.
    pub fn phase(&self, region: &Region, period: usize) -> Region {
        let first = (region.outer.start * self.inner_len + region.inner.start) % period;
        Region { outer: 0..region.outer.len(), inner: first..first + region.inner.len() }
    }

    fn as_matrix(&self, region: &Region) -> Option<Matrix> {
        if !has_one_stride(&self.outer, &region.outer) || !has_one_stride(&self.inner, &region.inner) {
            return None;
        }
        Some(Matrix {
            offset: self.outer.offset_of(region.outer.start) + self.inner.offset_of(region.inner.start),
            outer_stride: self.outer.last_stride(),
            inner_stride: self.inner.last_stride(),
        })
    }

    /// The region as contiguous runs, in the register's order, if they are evenly spaced.
    pub fn as_runs(&self, region: &Region) -> Option<Runs> {
        let Some(Matrix { offset, outer_stride: stride, inner_stride: 1 }) = self.as_matrix(region) else {
            return None;
        };
        if stride == region.inner.len() as isize {
            Some(Runs { offset, len: region.len(), count: 1, stride })
        } else {
            Some(Runs { offset, len: region.inner.len(), count: region.outer.len(), stride })
        }
    }

    /// Visits each run along the inner axis, with its indices in the tile, its first offset and its stride.
    #[inline(always)]
    fn for_each_run(&self, region: &Region, mut visit: impl FnMut(Range<usize>, isize, isize)) {
        let width = region.inner.len();
        let (axes, rows, positions) = if width == self.inner_len {
            (&self.flattened, 0..1, region.outer.start * width..region.outer.end * width)
        } else {
            (&self.inner, region.outer.clone(), region.inner.clone())
        };
        for (done, row) in (0..).step_by(width).zip(rows) {
            let start = self.outer.offset_of(row);
            axes.for_each_run(
                positions.clone(),
                #[inline(always)]
                |indices, offset, stride| {
                    visit(done + indices.start..done + indices.end, start + offset, stride)
                },
            );
        }
    }

    /// Fills a tile of whole pairs with a function of each offset, and says whether it is one. A loop for each pair
    /// would take many times as long, as in a rotation of neighbours.
    #[inline(always)]
    fn fill_pairs<T>(&self, region: &Region, tile: &mut [T], value_at: impl Fn(isize) -> T) -> bool {
        let Some((axes, within)) = &self.pairs else { return false };
        let first = region.outer.start * self.inner_len;
        if region.inner.len() != self.inner_len || !first.is_multiple_of(2) || !region.len().is_multiple_of(2)
        {
            return false;
        }
        let (pairs, _) = tile[..region.len()].as_chunks_mut::<2>();
        axes.for_each_run(
            first / 2..first / 2 + pairs.len(),
            #[inline(always)]
            |indices, offset, stride| {
                let run = &mut pairs[indices];
                // With constant strides, swapped and repeated neighbours become shuffles.
                match [stride, *within] {
                    [2, -1] => fill_run_of_pairs(run, offset, [2, -1], &value_at),
                    [1, 0] => fill_run_of_pairs(run, offset, [1, 0], &value_at),
                    strides => fill_run_of_pairs(run, offset, strides, &value_at),
                }
            },
        );
        true
    }

    /// # Safety
    /// Each offset of the region, counted from `from`, is an element that nothing writes during the call.
    #[inline(always)]
    pub unsafe fn load<T: Stored>(&self, region: &Region, from: *const T, tile: &mut [T::Compute]) {
        // SAFETY: it is given only offsets of the region.
        if self.fill_pairs(region, tile, |offset| unsafe { from.wrapping_offset(offset).read() }.load()) {
            return;
        }
        if let Some(Matrix { offset, outer_stride: 1, inner_stride }) = self.as_matrix(region)
            && inner_stride.unsigned_abs() >= MIN_TRANSPOSED_STRIDE
        {
            let tile = &mut tile[..region.len()];
            // SAFETY: the tile's rows and columns are the region's.
            unsafe { load_transposed(from.wrapping_offset(offset), inner_stride, region.inner.len(), tile) };
            return;
        }
        self.for_each_run(
            region,
            #[inline(always)]
            |indices, offset, stride| {
                let run = &mut tile[indices];
                let first = from.wrapping_offset(offset);
                // SAFETY: the run is part of the region.
                unsafe {
                    match stride {
                        0 => run.fill(first.read().load()),
                        1 => {
                            let source = from_raw_parts(first, run.len());
                            for (value, element) in run.iter_mut().zip(source) {
                                *value = element.load();
                            }
                        }
                        _ => {
                            for (at, value) in run.iter_mut().enumerate() {
                                *value = first.offset(at as isize * stride).read().load();
                            }
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// Each offset of the region, counted from `to`, is an element that nothing else uses during the call.
    #[inline(always)]
    pub unsafe fn store<T: Stored>(&self, region: &Region, to: *mut T, tile: &[T::Compute]) {
        self.for_each_run(
            region,
            #[inline(always)]
            |indices, offset, stride| {
                let run = &tile[indices];
                let first = to.wrapping_offset(offset);
                // SAFETY: the run is part of the region.
                unsafe {
                    if stride == 1 {
                        for (element, value) in from_raw_parts_mut(first, run.len()).iter_mut().zip(run) {
                            *element = T::store(*value);
                        }
                    } else {
                        for (at, value) in run.iter().enumerate() {
                            first.offset(at as isize * stride).write(T::store(*value));
                        }
                    }
                }
            },
        );
    }

    /// Fills the tile with the offsets themselves.
    #[inline(always)]
    pub fn iota<T>(&self, region: &Region, start: isize, tile: &mut [T], convert: impl Fn(isize) -> T) {
        if self.fill_pairs(region, tile, |offset| convert(start + offset)) {
            return;
        }
        self.for_each_run(
            region,
            #[inline(always)]
            |indices, offset, stride| {
                let mut next = start + offset;
                for value in &mut tile[indices] {
                    *value = convert(next);
                    next += stride;
                }
            },
        );
    }
}

/// The strides lead from one pair to the next, and from a pair's first element to its second.
#[inline(always)]
fn fill_run_of_pairs<T>(
    run: &mut [[T; 2]],
    offset: isize,
    strides: [isize; 2],
    value_at: impl Fn(isize) -> T,
) {
    for (number, pair) in run.iter_mut().enumerate() {
        let first = offset + number as isize * strides[0];
        *pair = [value_at(first), value_at(first + strides[1])];
    }
}

/// Reads down the tile's columns, a few at a time, so that each cache line is used up at once. It moves square blocks,
/// since the compiler would read a single row with a gather, which is slower than scalar loads.
///
/// # Safety
/// Each of the `width` columns, `stride` apart, has a readable element for each row of the tile.
#[inline(always)]
unsafe fn load_transposed<T: Stored>(from: *const T, stride: isize, width: usize, tile: &mut [T::Compute]) {
    const SIDE: usize = 4;
    const PREFETCH_DISTANCE: usize = 2 * SIDE;
    let height = tile.len() / width;
    let start_of = |column: usize| from.wrapping_offset(column as isize * stride);
    let [block_height, block_width] = [height - height % SIDE, width - width % SIDE];
    for left in (0..block_width).step_by(SIDE) {
        let ahead = left + PREFETCH_DISTANCE;
        for column in ahead..ahead + SIDE {
            prefetch_lines(prefetch, start_of(column), height);
        }
        for (top, rows) in (0..).step_by(SIDE).zip(tile.chunks_exact_mut(SIDE * width)) {
            // SAFETY: the block lies within the caller's rows and columns.
            let read = |column: usize| unsafe { start_of(left + column).add(top).cast::<[T; SIDE]>().read() };
            let [a, b, c, d] = [read(0), read(1), read(2), read(3)];
            for row in 0..SIDE {
                let values = [a[row].load(), b[row].load(), c[row].load(), d[row].load()];
                rows[row * width + left..][..SIDE].copy_from_slice(&values);
            }
        }
    }
    for column in 0..width {
        let first_row = if column < block_width { block_height } else { 0 };
        for row in first_row..height {
            // SAFETY: it is one of the caller's rows and columns.
            tile[row * width + column] = unsafe { start_of(column).add(row).read() }.load();
        }
    }
}

/// # Safety
/// Each of the offsets, counted from `from`, is an element that nothing writes during the call.
#[inline(always)]
pub unsafe fn gather<T: Stored>(from: *const T, offsets: &[i64], tile: &mut [T::Compute]) {
    for (value, &offset) in tile.iter_mut().zip(offsets) {
        // SAFETY: the caller's promise.
        *value = unsafe { from.wrapping_offset(offset as isize).read() }.load();
    }
}

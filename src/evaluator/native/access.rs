//! Moves tiles between strided buffers and dense registers.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::Address;
use super::cache::{LINE, prefetch};
use super::number::Stored;
use crate::plan::StridedAxes;

/// Elements between a tile's neighbours from which each is in a cache line and a page of its own.
const FAR: usize = 128;

/// How a layout steps along the two axes of a tile. The register is dense along the inner one.
pub struct Route {
    outer: StridedAxes,
    inner: StridedAxes,
    joined: StridedAxes,
    inner_len: usize,
}

/// A tile's positions along those axes.
#[derive(Clone, Default, PartialEq)]
pub struct Area {
    pub outer: Range<usize>,
    pub inner: Range<usize>,
}

/// Evenly spaced runs of dense elements.
#[derive(Clone, Copy)]
pub struct Runs {
    pub offset: isize,
    pub run: usize,
    pub count: usize,
    pub stride: isize,
}

impl Area {
    pub fn len(&self) -> usize {
        self.outer.len() * self.inner.len()
    }
}

fn is_in_one_run(walk: &StridedAxes, positions: &Range<usize>) -> bool {
    match walk.0[..] {
        [] | [_] => true,
        [.., (extent, _)] => positions.start % extent + positions.len() <= extent,
    }
}

impl Route {
    pub fn new(outer: StridedAxes, inner: StridedAxes) -> Route {
        let joined = StridedAxes::new(outer.0.iter().chain(&inner.0).copied());
        Route { inner_len: inner.len(), outer, inner, joined }
    }

    /// After how many positions it repeats itself, if it does.
    pub fn period(&self) -> Option<usize> {
        self.joined.0.first().filter(|(_, stride)| *stride == 0).map(|(extent, _)| self.joined.len() / extent)
    }

    /// The area that reads the same elements in the first period.
    pub fn phase(&self, area: &Area, period: usize) -> Area {
        let first = (area.outer.start * self.inner_len + area.inner.start) % period;
        Area { outer: 0..area.outer.len(), inner: first..first + area.inner.len() }
    }

    /// The offset of the area's first element, and its two strides, if they describe all of it.
    fn plane(&self, area: &Area) -> Option<[isize; 3]> {
        (is_in_one_run(&self.outer, &area.outer) && is_in_one_run(&self.inner, &area.inner)).then(|| {
            let offset = self.outer.offset_of(area.outer.start) + self.inner.offset_of(area.inner.start);
            [offset, self.outer.last_stride(), self.inner.last_stride()]
        })
    }

    /// The area as dense runs, in the register's order, if they are evenly spaced.
    pub fn runs(&self, area: &Area) -> Option<Runs> {
        let Some([offset, stride, 1]) = self.plane(area) else { return None };
        let (count, run) = (area.outer.len(), area.inner.len());
        Some(if stride == run as isize {
            Runs { offset, run: count * run, count: 1, stride }
        } else {
            Runs { offset, run, count, stride }
        })
    }

    /// Visits each run along the inner axis: its places in the tile, first offset and stride.
    #[inline(always)]
    fn for_each_run(&self, area: &Area, mut visit: impl FnMut(Range<usize>, isize, isize)) {
        let width = area.inner.len();
        let (walk, lines, positions) = match width == self.inner_len {
            true => (&self.joined, 0..1, area.outer.start * width..area.outer.end * width),
            false => (&self.inner, area.outer.clone(), area.inner.clone()),
        };
        for (done, line) in (0..).step_by(width).zip(lines) {
            let start = self.outer.offset_of(line);
            walk.for_each_run(
                positions.clone(),
                #[inline(always)]
                |places, offset, stride| {
                    visit(done + places.start..done + places.end, start + offset, stride)
                },
            );
        }
    }

    #[inline(always)]
    pub fn load<T: Stored>(&self, area: &Area, from: *const T, tile: &mut [T::Compute]) {
        if let Some([offset, 1, across]) =
            self.plane(area).filter(|[.., across]| across.unsigned_abs() >= FAR)
        {
            // SAFETY: see `Address`.
            return unsafe { load_crossing(from.wrapping_offset(offset), across, area.inner.len(), tile) };
        }
        self.for_each_run(
            area,
            #[inline(always)]
            |places, offset, stride| {
                let (run, first) = (&mut tile[places], from.wrapping_offset(offset));
                // SAFETY: see `Address`.
                unsafe {
                    match stride {
                        0 => run.fill(first.read().load()),
                        1 => {
                            let source = from_raw_parts(first, run.len());
                            for (slot, element) in run.iter_mut().zip(source) {
                                *slot = element.load();
                            }
                        }
                        _ => {
                            for (at, slot) in run.iter_mut().enumerate() {
                                *slot = first.offset(at as isize * stride).read().load();
                            }
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    pub fn store<T: Stored>(&self, area: &Area, to: *mut T, tile: &[T::Compute]) {
        self.for_each_run(
            area,
            #[inline(always)]
            |places, offset, stride| {
                let (run, first) = (&tile[places], to.wrapping_offset(offset));
                // SAFETY: see `Address`.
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

    /// Writes the offsets themselves.
    #[inline(always)]
    pub fn offsets<T>(&self, area: &Area, start: isize, tile: &mut [T], narrow: impl Fn(isize) -> T) {
        self.for_each_run(
            area,
            #[inline(always)]
            |places, offset, stride| {
                let mut next = start + offset;
                for slot in &mut tile[places] {
                    (*slot, next) = (narrow(next), next + stride);
                }
            },
        );
    }
}

/// Reads down the tile's columns, so that each cache line is used up at once.
///
/// # Safety
/// Each of the `width` columns, `stride` apart, must have an element for each row of the tile.
#[inline(always)]
unsafe fn load_crossing<T: Stored>(from: *const T, stride: isize, width: usize, tile: &mut [T::Compute]) {
    // SAFETY: the caller's promise.
    let read =
        |row: usize, column: usize| unsafe { from.offset(column as isize * stride).add(row).read().load() };
    for left in (0..width - width % 4).step_by(4) {
        for column in left + 8..left + 12 {
            let start = from.wrapping_offset(column as isize * stride).cast::<u8>();
            (0..tile.len() / width * size_of::<T>())
                .step_by(LINE)
                .for_each(|at| prefetch(start.wrapping_add(at)));
        }
        for (row, line) in tile.chunks_exact_mut(width).enumerate() {
            line[left..left + 4].copy_from_slice(&[0, 1, 2, 3].map(|by| read(row, left + by)));
        }
    }
    for column in width - width % 4..width {
        tile.chunks_exact_mut(width).enumerate().for_each(|(row, line)| line[column] = read(row, column));
    }
}

#[inline(always)]
pub fn gather<T: Stored>(buffer: Address, offsets: &[i64], tile: &mut [T::Compute]) {
    for (slot, &offset) in tile.iter_mut().zip(offsets) {
        // SAFETY: see `Address`.
        *slot = unsafe { buffer.at::<T>(offset as isize).read() }.load();
    }
}

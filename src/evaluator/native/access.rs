//! Moves tiles between strided buffers and dense registers.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use smallvec::SmallVec;

use super::Address;
use super::number::Stored;
use crate::plan::Walk;

/// A stretch of row-major positions in a walk that begins at `start`.
pub struct Stretch<'a> {
    pub walk: &'a Walk,
    pub start: isize,
    pub positions: Range<usize>,
}

impl Stretch<'_> {
    /// The offset of its first element, if the others follow it in memory.
    pub fn contiguous_offset(&self) -> Option<isize> {
        let (extent, stride) = self.walk.0.last().copied().unwrap_or((1, 1));
        let is_one_run = stride == 1 && self.positions.start % extent + self.positions.len() <= extent;
        is_one_run.then(|| self.start + self.walk.offset_of(self.positions.start))
    }

    /// Visits each run along the innermost axis: its places in the tile, first offset and stride.
    #[inline(always)]
    fn for_each_run(&self, mut visit: impl FnMut(Range<usize>, isize, isize)) {
        let Some((&(extent, stride), outer)) = self.walk.0.split_last() else {
            return visit(0..self.positions.len(), self.start, 0);
        };
        let (mut within, mut run) = (self.positions.start % extent, self.positions.start / extent);
        let mut offset = self.start + self.walk.offset_of(run * extent);
        let mut coordinates: SmallVec<[usize; 4]> = outer.iter().map(|_| 0).collect();
        for (coordinate, (extent, _)) in coordinates.iter_mut().zip(outer).rev() {
            (*coordinate, run) = (run % extent, run / extent);
        }
        let mut done = 0;
        while done < self.positions.len() {
            let len = (extent - within).min(self.positions.len() - done);
            visit(done..done + len, offset + within as isize * stride, stride);
            (done, within) = (done + len, 0);
            for (coordinate, &(extent, stride)) in coordinates.iter_mut().zip(outer).rev() {
                (*coordinate, offset) = (*coordinate + 1, offset + stride);
                if *coordinate < extent {
                    break;
                }
                (*coordinate, offset) = (0, offset - extent as isize * stride);
            }
        }
    }

    pub fn load<T: Stored>(&self, buffer: Address, tile: &mut [T::Lane]) {
        self.for_each_run(|places, offset, stride| {
            let (run, first) = (&mut tile[places], buffer.at::<T>(offset));
            // SAFETY: see `Address`.
            unsafe {
                match stride {
                    0 => run.fill(first.read().load()),
                    1 => {
                        let source = from_raw_parts(first, run.len());
                        run.iter_mut().zip(source).for_each(|(slot, element)| *slot = element.load());
                    }
                    _ => {
                        (0..).zip(run).for_each(|(at, slot)| *slot = first.offset(at * stride).read().load())
                    }
                }
            }
        });
    }

    pub fn store<T: Stored>(&self, buffer: Address, tile: &[T::Lane]) {
        self.for_each_run(|places, offset, stride| {
            let (run, first) = (&tile[places], buffer.at::<T>(offset));
            // SAFETY: see `Address`.
            unsafe {
                if stride == 1 {
                    let target = from_raw_parts_mut(first, run.len());
                    target.iter_mut().zip(run).for_each(|(element, value)| *element = T::store(*value));
                } else {
                    (0..).zip(run).for_each(|(at, value)| first.offset(at * stride).write(T::store(*value)));
                }
            }
        });
    }

    /// Writes the offsets themselves.
    pub fn offsets(&self, tile: &mut [i64]) {
        self.for_each_run(|places, offset, stride| {
            (0..).zip(&mut tile[places]).for_each(|(at, slot)| *slot = (offset + at * stride) as i64);
        });
    }
}

pub fn gather<T: Stored>(buffer: Address, offsets: &[i64], tile: &mut [T::Lane]) {
    for (slot, &offset) in tile.iter_mut().zip(offsets) {
        // SAFETY: see `Address`.
        *slot = unsafe { buffer.at::<T>(offset as isize).read() }.load();
    }
}

//! Tasks that work along whole lines: scans, sorts and scatters.

use std::cmp::Ordering;

use super::number::{Number, with_lane};
use super::{Address, threads};
use crate::array::{Buffer, Lane};
use crate::error::Result;
use crate::evaluator::Executable;
use crate::graph::{Binary, Reduction};
use crate::plan::Lines;

fn element<T>(buffer: Address, lines: &Lines, start: usize, position: usize) -> *mut T {
    buffer.at((start + position * lines.inner) as isize)
}

pub struct Scan {
    pub op: Reduction,
    pub lines: Lines,
    pub lane: Lane,
}

impl Scan {
    fn line<T: Number>(&self, source: Address, result: Address, start: usize) {
        let mut total = T::identity(self.op).widen();
        for position in 0..self.lines.len {
            // SAFETY: see `Address`.
            unsafe {
                total =
                    total.combine(self.op, element::<T>(source, &self.lines, start, position).read().widen());
                element::<T>(result, &self.lines, start, position).write(T::from_wide(total));
            }
        }
    }
}

impl Executable for Scan {
    fn run(&self, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (buffers, lines) = (Address::of_all(buffers)?, self.lines);
        threads::share(lines.count(), 8 * lines.count() * lines.len, |part| {
            part.for_each(
                |line| with_lane!(self.lane, T => self.line::<T>(buffers[0], buffers[1], lines.start(line))),
            );
        });
        Ok(())
    }
}

pub struct ArgSort {
    pub lines: Lines,
    pub lane: Lane,
}

impl ArgSort {
    fn line<T: Number>(&self, keys: Address, result: Address, start: usize) {
        // SAFETY: see `Address`.
        let key = |position: usize| unsafe { element::<T>(keys, &self.lines, start, position).read() };
        let mut pairs: Vec<(T, usize)> =
            (0..self.lines.len).map(|position| (key(position), position)).collect();
        let is_nan = |key: &T| key.partial_cmp(key) != Some(Ordering::Equal);
        pairs.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))));
        for (rank, (_, position)) in pairs.into_iter().enumerate() {
            // SAFETY: see `Address`.
            unsafe { element::<i64>(result, &self.lines, start, rank).write(position as i64) };
        }
    }
}

impl Executable for ArgSort {
    fn run(&self, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (buffers, lines) = (Address::of_all(buffers)?, self.lines);
        threads::share(lines.count(), 64 * lines.count() * lines.len, |part| {
            part.for_each(
                |line| with_lane!(self.lane, T => self.line::<T>(buffers[0], buffers[1], lines.start(line))),
            );
        });
        Ok(())
    }
}

pub struct Scatter {
    pub target: Lines,
    pub count: usize,
    pub per_element: bool,
    pub lane: Lane,
}

impl Scatter {
    /// Adds the updates of one position along the outer axis, in order.
    fn slab<T: Number>(&self, [indices, updates, target]: [Address; 3], outer: usize) {
        let Lines { len, inner, .. } = self.target;
        for position in 0..self.count {
            for column in 0..inner {
                let from = ((outer * self.count + position) * inner + column) as isize;
                // SAFETY: see `Address`.
                unsafe {
                    let index =
                        indices.at::<i64>(if self.per_element { from } else { position as isize }).read();
                    let sum =
                        element::<T>(target, &self.target, outer * len * inner + column, index as usize);
                    sum.write(sum.read().binary(Binary::Add, updates.at::<T>(from).read()));
                }
            }
        }
    }
}

impl Executable for Scatter {
    fn run(&self, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let buffers = Address::of_all(buffers)?;
        let buffers = [buffers[0], buffers[1], buffers[2]];
        threads::share(self.target.outer, 4 * self.target.count() * self.count, |part| {
            part.for_each(|outer| with_lane!(self.lane, T => self.slab::<T>(buffers, outer)));
        });
        Ok(())
    }
}

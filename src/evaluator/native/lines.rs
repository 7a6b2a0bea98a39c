//! Tasks that work along whole lines: scans and scatters.

use super::Address;
use super::number::{Number, with_compute_type};
use crate::array::{Buffer, ComputeType};
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::graph::{Binary, Reduction};
use crate::plan::AxisView;

pub fn element<T>(buffer: Address, lines: &AxisView, start: usize, position: usize) -> *mut T {
    buffer.at((start + position * lines.inner) as isize)
}

pub struct Scan {
    pub op: Reduction,
    pub lines: AxisView,
    pub compute_type: ComputeType,
}

/// Lines that lie side by side are scanned this many at a time.
const SCANNED_TOGETHER: usize = 512;

impl Scan {
    fn block<T: Number>(&self, [source, result]: [Address; 2], start: usize, width: usize, op: Reduction) {
        let (lines, first) = (&self.lines, T::identity(op).widen());
        let step = |total: &mut T::Wide, start: usize, position: usize| {
            // SAFETY: see `Address`.
            unsafe {
                *total = total.combine(op, element::<T>(source, lines, start, position).read().widen());
                element::<T>(result, lines, start, position).write(T::from_wide(*total));
            }
        };
        if width == 1 {
            let mut total = first;
            return (0..lines.len).for_each(|position| step(&mut total, start, position));
        }
        let mut totals = vec![first; width];
        for position in 0..lines.len {
            totals.iter_mut().enumerate().for_each(|(column, total)| step(total, start + column, position));
        }
    }
}

impl Executable for Scan {
    fn run(&self, host: Host, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (buffers, AxisView { outer, len, inner }) = (Address::of_all(buffers)?, self.lines);
        let blocks = inner.div_ceil(SCANNED_TOGETHER);
        host.threads.share(outer * blocks, 8 * outer * len * inner, |tasks| {
            for task in tasks {
                let left = task % blocks * SCANNED_TOGETHER;
                let (start, width) = (task / blocks * len * inner + left, SCANNED_TOGETHER.min(inner - left));
                with_compute_type!(self.compute_type, T => self.block::<T>([buffers[0], buffers[1]], start, width, self.op));
            }
        });
        Ok(())
    }
}

pub struct Scatter {
    pub target: AxisView,
    pub count: usize,
    pub per_element: bool,
    pub compute_type: ComputeType,
}

impl Scatter {
    /// Adds the updates of one position along the outer axis, in order.
    fn slab<T: Number>(&self, [indices, updates, target]: [Address; 3], outer: usize) {
        let AxisView { len, inner, .. } = self.target;
        for position in 0..self.count {
            let first = (outer * self.count + position) * inner;
            // SAFETY: see `Address`.
            unsafe {
                let add = |column: usize, index: i64| {
                    let sum =
                        element::<T>(target, &self.target, outer * len * inner + column, index as usize);
                    sum.write(
                        sum.read().binary(Binary::Add, updates.at::<T>((first + column) as isize).read()),
                    );
                };
                if self.per_element {
                    (0..inner)
                        .for_each(|column| add(column, indices.at::<i64>((first + column) as isize).read()));
                } else {
                    let index = indices.at::<i64>(position as isize).read();
                    (0..inner).for_each(|column| add(column, index));
                }
            }
        }
    }
}

impl Executable for Scatter {
    fn run(&self, host: Host, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let buffers = Address::of_all(buffers)?;
        let buffers = [buffers[0], buffers[1], buffers[2]];
        host.threads.share(self.target.outer, 4 * self.target.count() * self.count, |part| {
            part.for_each(|outer| with_compute_type!(self.compute_type, T => self.slab::<T>(buffers, outer)));
        });
        Ok(())
    }
}

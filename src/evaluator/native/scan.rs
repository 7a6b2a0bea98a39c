//! Inclusive scans, such as `cumsum`. It takes a buffer, and gives the running totals along one of its axes,
//! each summed in order and in the wide type.

use super::launch::{Address, HostTask};
use super::scalar_ops::{Number, with_compute_type};
use super::simd::specialised;
use crate::array::ComputeType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::graph::Reduction;
use crate::plan::AxisView;

/// Lines that lie side by side are scanned this many at a time.
const BLOCK_WIDTH: usize = 512;
/// The work for one element, in additions.
const ELEMENT_COST: usize = 8;

pub struct Scan {
    pub op: Reduction,
    pub lines: AxisView,
    pub compute_type: ComputeType,
}

impl Scan {
    /// Scans `width` neighbouring lines, of which the first begins at `start`.
    ///
    /// # Safety
    /// Those lines lie in both buffers, and no other thread uses them in `result`.
    #[inline(always)]
    unsafe fn scan_block<T: Number>(&self, op: Reduction, buffers: &[Address], start: usize, width: usize) {
        let AxisView { len, inner, .. } = self.lines;
        let [source, result] = [buffers[0], buffers[1]];
        let advance = |total: &mut T::Wide, column: usize, position: usize| {
            let offset = (start + column + position * inner) as isize;
            // SAFETY: the loops below keep to the caller's lines.
            unsafe {
                *total = total.combine(op, source.at::<T>(offset).read().widen());
                result.at::<T>(offset).write(T::from_wide(*total));
            }
        };
        let identity = T::identity(op).widen();
        if width == 1 {
            let mut total = identity;
            for position in 0..len {
                advance(&mut total, 0, position);
            }
            return;
        }
        let mut totals = vec![identity; width];
        for position in 0..len {
            for (column, total) in totals.iter_mut().enumerate() {
                advance(total, column, position);
            }
        }
    }
}

impl HostTask for Scan {
    unsafe fn run(&self, host: Host, buffers: &[Address], _: &[u64]) -> Result<()> {
        let AxisView { outer, len, inner } = self.lines;
        let blocks = inner.div_ceil(BLOCK_WIDTH);
        host.threads.share(outer * blocks, ELEMENT_COST * outer * len * inner, |tasks| {
            for task in tasks {
                let left = task % blocks * BLOCK_WIDTH;
                let start = task / blocks * len * inner + left;
                let width = BLOCK_WIDTH.min(inner - left);
                // SAFETY: both buffers have the shape of `lines`, and each task has lines of its own.
                with_compute_type!(self.compute_type, T => specialised!(self.op, OP: Reduction => unsafe {
                    self.scan_block::<T>(OP, buffers, start, width)
                }; Sum Prod Max Min));
            }
        });
        Ok(())
    }
}

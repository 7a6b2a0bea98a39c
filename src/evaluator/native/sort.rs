//! Stable argsort and top-k. Each takes keys, and gives int64 positions along their lines, with which a
//! later gather finds the values. One thread handles a whole line.

use super::launch::{Address, HostTask};
use super::scalar_ops::{Number, with_compute_type};
use crate::array::ComputeType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::plan::AxisView;

const MIN_RADIX_SORT_LEN: usize = 256;
/// The work for one key, in additions.
const SORT_COST: usize = 64;
const TOP_K_COST: usize = 2;

pub struct ArgSort {
    pub lines: AxisView,
    pub compute_type: ComputeType,
}

impl ArgSort {
    /// # Safety
    /// The line that begins at `start` lies in both buffers, and no other thread uses it in `result`.
    unsafe fn sort_line<T: Number>(&self, keys: Address, result: Address, start: usize) {
        let AxisView { len, inner, .. } = self.lines;
        let offset = |position: usize| (start + position * inner) as isize;
        let pairs = (0..len).map(|position| {
            // SAFETY: the position is within the caller's line.
            let key = unsafe { keys.at::<T>(offset(position)).read() };
            (key.radix_key(), position as u64)
        });
        // SAFETY: there are as many ranks as the line has positions.
        let write = |rank, position: u64| unsafe { result.at::<i64>(offset(rank)).write(position as i64) };

        // A key and its position fit one word, which halves the bytes that are moved.
        if size_of::<T>() == 4 && u32::try_from(len).is_ok() {
            let mut words: Vec<u64> = pairs.map(|(key, position)| key << 32 | position).collect();
            if len < MIN_RADIX_SORT_LEN {
                words.sort_unstable();
            } else {
                radsort::sort_by_key(&mut words, |word| (word >> 32) as u32);
            }
            for (rank, word) in words.into_iter().enumerate() {
                write(rank, word & u64::from(u32::MAX));
            }
        } else {
            let mut pairs: Vec<(u64, u64)> = pairs.collect();
            if len < MIN_RADIX_SORT_LEN {
                pairs.sort_unstable();
            } else {
                radsort::sort_by_key(&mut pairs, |(key, _)| *key);
            }
            for (rank, (_, position)) in pairs.into_iter().enumerate() {
                write(rank, position);
            }
        }
    }
}

impl HostTask for ArgSort {
    unsafe fn run(&self, host: Host, buffers: &[Address], _: &[u64]) -> Result<()> {
        let lines = self.lines;
        host.threads.share(lines.count(), SORT_COST * lines.count() * lines.len, |tasks| {
            for line in tasks {
                // SAFETY: both buffers have the shape of `lines`, and each line goes to one thread.
                with_compute_type!(self.compute_type, T => unsafe {
                    self.sort_line::<T>(buffers[0], buffers[1], lines.start(line))
                });
            }
        });
        Ok(())
    }
}

pub struct TopK {
    pub lines: AxisView,
    pub count: usize,
    pub compute_type: ComputeType,
}

impl TopK {
    /// In descending order, with the first of equal keys first.
    fn positions<T: Number>(&self, keys: &[T]) -> Vec<usize> {
        const CHUNK: usize = 32;
        let mut best: Vec<usize> = Vec::with_capacity(self.count + 1);
        // What a key must exceed, once there are enough.
        let threshold = |best: &[usize]| best.get(self.count - 1).map(|&last| keys[last]);
        for (chunk, first) in keys.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
            // Nearly every chunk holds nothing above it. The fold has no early exit, so that it vectorises.
            if let Some(threshold) = threshold(&best)
                && chunk.iter().fold(true, |all, key| all & (*key <= threshold))
            {
                continue;
            }
            for (key, position) in chunk.iter().zip(first..) {
                if threshold(&best).is_some_and(|threshold| *key <= threshold) {
                    continue;
                }
                let previous = best.iter().rposition(|&other| keys[other].radix_key() >= key.radix_key());
                best.insert(previous.map_or(0, |rank| rank + 1), position);
                best.truncate(self.count);
            }
        }
        best
    }
}

impl HostTask for TopK {
    unsafe fn run(&self, host: Host, buffers: &[Address], _: &[u64]) -> Result<()> {
        let AxisView { outer, len, .. } = self.lines;
        host.threads.share(outer, TOP_K_COST * outer * len, |lines| {
            for line in lines {
                let best = with_compute_type!(self.compute_type, T => {
                    // SAFETY: the keys are `outer` dense lines of `len`.
                    self.positions::<T>(unsafe { buffers[0].slice(line * len, len) })
                });
                // SAFETY: the output has `count` positions for each line, and each line goes to one thread.
                let result: &mut [i64] = unsafe { buffers[1].slice_mut(line * self.count, self.count) };
                for (element, position) in result.iter_mut().zip(best) {
                    *element = position as i64;
                }
            }
        });
        Ok(())
    }
}

//! Sorting, and finding the few largest.

use super::Address;
use super::lines::element;
use super::number::{Number, with_compute_type};
use crate::array::{Buffer, ComputeType};
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::plan::AxisView;

const SHORTEST_FOR_RADIX: usize = 256;

pub struct ArgSort {
    pub lines: AxisView,
    pub compute_type: ComputeType,
}

impl ArgSort {
    fn line<T: Number>(&self, keys: Address, result: Address, start: usize) {
        // SAFETY: see `Address`.
        let key = |position: usize| unsafe { element::<T>(keys, &self.lines, start, position).read() };
        // SAFETY: see `Address`.
        let put = |rank, position: u64| unsafe {
            element::<i64>(result, &self.lines, start, rank).write(position as i64)
        };
        let pairs = (0..self.lines.len).map(|position| (key(position).ordinal(), position as u64));
        // A key and its position fit one word, which halves the bytes that are moved.
        if size_of::<T>() == 4 && u32::try_from(self.lines.len).is_ok() {
            let mut words: Vec<u64> = pairs.map(|(key, position)| key << 32 | position).collect();
            match words.len() {
                ..SHORTEST_FOR_RADIX => words.sort_unstable(),
                _ => radsort::sort_by_key(&mut words, |word| (word >> 32) as u32),
            }
            words.into_iter().enumerate().for_each(|(rank, word)| put(rank, word & u64::from(u32::MAX)));
        } else {
            let mut pairs: Vec<(u64, u64)> = pairs.collect();
            match pairs.len() {
                ..SHORTEST_FOR_RADIX => pairs.sort_unstable(),
                _ => radsort::sort_by_key(&mut pairs, |(key, _)| *key),
            }
            pairs.into_iter().enumerate().for_each(|(rank, (_, position))| put(rank, position));
        }
    }
}

impl Executable for ArgSort {
    fn run(&self, host: Host, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (buffers, lines) = (Address::of_all(buffers)?, self.lines);
        host.threads.share(lines.count(), 64 * lines.count() * lines.len, |part| {
            part.for_each(
                |line| with_compute_type!(self.compute_type, T => self.line::<T>(buffers[0], buffers[1], lines.start(line))),
            );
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
        for (chunk, first) in keys.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
            // Nearly every chunk holds nothing above the last of the best so far.
            let bar = best.get(self.count - 1).map(|&last| keys[last]);
            if bar.is_some_and(|bar| chunk.iter().fold(true, |all, key| all & (*key <= bar))) {
                continue;
            }
            for (key, position) in chunk.iter().zip(first..) {
                if best.get(self.count - 1).is_some_and(|&last| *key <= keys[last]) {
                    continue;
                }
                let rank = best.iter().rposition(|&other| keys[other].ordinal() >= key.ordinal());
                best.insert(rank.map_or(0, |rank| rank + 1), position);
                best.truncate(self.count);
            }
        }
        best
    }
}

impl Executable for TopK {
    fn run(&self, host: Host, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (buffers, AxisView { outer, len, .. }) = (Address::of_all(buffers)?, self.lines);
        host.threads.share(outer, 2 * outer * len, |lines| {
            for line in lines {
                // SAFETY: see `Address`.
                unsafe {
                    let best = with_compute_type!(self.compute_type, T => {
                        self.positions::<T>(std::slice::from_raw_parts(buffers[0].at((line * len) as isize), len))
                    });
                    for (at, position) in (line * self.count..).zip(best) {
                        buffers[1].at::<i64>(at as isize).write(position as i64);
                    }
                }
            }
        });
        Ok(())
    }
}

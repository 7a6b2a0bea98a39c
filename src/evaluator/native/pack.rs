//! Gives `gemm` a block of a matmul's operand: in place if two strides describe it, or else copied.

use std::ops::Range;

use super::Address;
use crate::plan::{Factor, Walk};

/// A start, with the strides along the side and along the inner dimension.
pub type Matrix<T> = (*const T, [isize; 2]);

/// One product's operand.
pub struct Operand<'a> {
    pub factor: &'a Factor,
    pub buffer: Address,
    pub start: isize,
    pub batch: usize,
}

impl Operand<'_> {
    pub fn block<T: Copy + Default>(
        &self,
        side: Range<usize>,
        inner: Range<usize>,
        copy: &mut Vec<T>,
    ) -> Matrix<T> {
        let (factor, start) = (self.factor, self.start + self.factor.place.batch.offset_of(self.batch));
        if let Some(strides) = factor.as_matrix() {
            let corner = start + side.start as isize * strides[0] + inner.start as isize * strides[1];
            return (self.buffer.at(corner), strides);
        }
        let along_inner = factor.runs_along_inner();
        let (along, lines) = if along_inner { (inner, side) } else { (side, inner) };
        let [own, other] = factor.place.along(along_inner);
        // Within a run, the place and every bound's index step evenly.
        let extent = |walk: &Walk| walk.0.last().map_or(1, |(extent, _)| *extent);
        let bound_walks = || factor.bounds.iter().map(|bound| bound.walks.along(along_inner));
        let run_len = bound_walks().map(|[own, _]| extent(own)).fold(extent(own), usize::min);
        let starts = std::iter::successors(Some(along.start), |at| Some((at / run_len + 1) * run_len));
        let starts: Vec<usize> = starts.take_while(|at| *at < along.end).chain([along.end]).collect();
        let places: Vec<isize> = starts.iter().map(|&at| own.offset_of(at)).collect();
        let indices: Vec<isize> =
            starts.iter().flat_map(|&at| bound_walks().map(move |[own, _]| own.offset_of(at))).collect();

        copy.resize(along.len() * lines.len(), T::default());
        let mut limits: Vec<[isize; 3]> = Vec::new();
        for (line, out) in lines.zip(copy.chunks_exact_mut(along.len())) {
            limits.clear();
            limits.extend(factor.bounds.iter().map(|bound| {
                let [own, other] = bound.walks.along(along_inner);
                let first = bound.offset + bound.walks.batch.offset_of(self.batch) + other.offset_of(line);
                [first, own.last_stride(), bound.limit as isize]
            }));
            let first = start + other.offset_of(line);
            for (run, ends) in starts.windows(2).enumerate() {
                let out = &mut out[ends[0] - along.start..ends[1] - along.start];
                let inside = inside(out.len(), &limits, &indices[run * limits.len()..]);
                if inside.len() < out.len() {
                    out.fill(T::default());
                }
                let (from, step) = (first + places[run], own.last_stride());
                // SAFETY: see `Address`. These elements are within the operand's bounds.
                unsafe {
                    if step == 1 {
                        let source = self.buffer.at::<T>(from + inside.start as isize);
                        source.copy_to_nonoverlapping(out[inside.clone()].as_mut_ptr(), inside.len());
                    } else {
                        inside.for_each(|at| out[at] = self.buffer.at::<T>(from + at as isize * step).read());
                    }
                }
            }
        }
        (copy.as_ptr(), if along_inner { [along.len() as isize, 1] } else { [1, along.len() as isize] })
    }
}

/// The part of a run that is within all bounds, each given as its line's index, its step and its limit.
fn inside(len: usize, limits: &[[isize; 3]], indices: &[isize]) -> Range<usize> {
    let mut inside = 0..len;
    for (&[first, step, limit], index) in limits.iter().zip(indices) {
        let holds = |at: usize| (0..limit).contains(&(first + index + at as isize * step));
        while !inside.is_empty() && !holds(inside.start) {
            inside.start = if step == 0 { inside.end } else { inside.start + 1 };
        }
        while !inside.is_empty() && !holds(inside.end - 1) {
            inside.end -= 1;
        }
    }
    inside
}

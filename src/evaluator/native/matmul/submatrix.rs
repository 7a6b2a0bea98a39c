//! The part of an operand that some work needs, as tables of offsets. Any strided view fits that form, so the
//! windows of a convolution need no im2col copy.

use std::ops::Range;

use super::blocks::Block;
use crate::array::DType;
use crate::evaluator::native::cache_hints::list_cache_lines;
use crate::evaluator::native::launch::Address;
use crate::evaluator::native::packed::Blocks;
use crate::plan::{Bound, Matmul, StridedAxes};

/// Neighbours in memory.
#[derive(Clone, Copy)]
pub struct Run {
    pub offset: isize,
    pub len: usize,
}

/// Where some positions along one dimension lie, in bytes.
#[derive(Default)]
pub struct Offsets {
    pub each: Vec<isize>,
    /// The same, grouped. The rows of a k-major operand may lack them.
    pub runs: Vec<Run>,
    /// The positions that it was made for.
    positions: Option<Range<usize>>,
}

impl Offsets {
    pub fn len(&self) -> usize {
        self.each.len()
    }

    fn clear(&mut self) {
        self.each.clear();
        self.runs.clear();
        self.positions = None;
    }

    fn select(&mut self, axes: &StridedAxes, positions: &Range<usize>, width: isize, needs_runs: bool) {
        if self.positions.as_ref() == Some(positions) {
            return;
        }
        self.clear();
        self.positions = Some(positions.clone());
        axes.for_each_run(positions.clone(), |places, first, stride| {
            self.each.extend((0..places.len() as isize).map(|place| (first + place * stride) * width));
            if stride == 1 {
                self.runs.push(Run { offset: first * width, len: places.len() });
            }
        });
        if needs_runs && self.runs.is_empty() {
            self.runs.extend(self.each.iter().map(|&offset| Run { offset, len: 1 }));
        }
    }

    /// Drops the positions that `keeps` refuses, which it sees in order.
    fn retain(&mut self, mut keeps: impl FnMut() -> bool, width: isize) {
        self.each.retain(|_| keeps());
        self.runs.clear();
        let runs = self.each.chunk_by(|offset, next| offset + width == *next);
        self.runs.extend(runs.map(|run| Run { offset: run[0], len: run.len() }));
    }
}

/// It has an element at `start` plus any of `outer` plus any of `inner`.
pub struct Submatrix {
    pub start: Address,
    pub dtype: DType,
    /// If it is quantised. An element then counts as a byte, and its address less `origin` is its number.
    pub blocks: Option<Blocks>,
    pub is_k_major: bool,
    pub outer: Offsets,
    pub inner: Offsets,
    /// Which of the two operands it is part of, and where that starts.
    operand: usize,
    origin: Address,
    batch: usize,
}

impl Default for Submatrix {
    fn default() -> Submatrix {
        let nowhere = Address(std::ptr::null_mut());
        Submatrix {
            start: nowhere,
            dtype: DType::F32,
            blocks: None,
            is_k_major: false,
            outer: Offsets::default(),
            inner: Offsets::default(),
            operand: 0,
            origin: nowhere,
            batch: 0,
        }
    }
}

impl Submatrix {
    /// Turns to another operand, and keeps the memory of the tables.
    pub fn reset(&mut self, matmul: &Matmul, operand: usize, origin: Address, dtype: DType) {
        self.operand = operand;
        self.origin = origin;
        self.dtype = dtype;
        self.blocks = matmul.operands[operand].block_type.map(|block_type| Blocks::new(origin, block_type));
        self.is_k_major = matmul.operands[operand].is_k_major();
        self.outer.clear();
        self.inner.clear();
    }

    /// Becomes the part that a block needs. It leaves out each `k` at which the second operand is out of its
    /// bounds, as are the taps that a strided convolution's gradient lacks. No other bounds reach the host,
    /// whose images are padded beforehand.
    pub fn select(&mut self, matmul: &Matmul, block: &Block) {
        let address = &matmul.operands[self.operand].address;
        let width = self.dtype.width() as isize;
        self.start = self.origin.byte_offset(address.batch.offset_of(block.batch) * width);
        self.outer.select(
            &address.outer,
            [&block.rows, &block.columns][self.operand],
            width,
            !self.is_k_major,
        );
        let bounds = &matmul.operands[1].bounds;
        if !bounds.is_empty() && self.batch != block.batch {
            self.inner.clear();
        }
        self.batch = block.batch;
        let is_new = self.inner.positions.as_ref() != Some(&block.inner);
        self.inner.select(&address.inner, &block.inner, width, true);
        if is_new && !bounds.is_empty() {
            let mut holds = vec![true; block.inner.len()];
            bounds.iter().for_each(|bound| mark_outside(bound, block, &mut holds));
            let mut holds = holds.into_iter();
            self.inner.retain(|| holds.next() == Some(true), width);
        }
    }

    /// The offset of each line, and the runs that make up one. Lines go along the denser dimension.
    pub fn lines(&self) -> (&[isize], &[Run]) {
        if self.is_k_major {
            (&self.outer.each, &self.inner.runs)
        } else {
            (&self.inner.each, &self.outer.runs)
        }
    }

    /// Whether its runs are so short that to list their cache lines would take longer than to wait for them.
    pub fn has_short_runs(&self) -> bool {
        const MIN_RUN_BYTES: usize = 192;

        self.lines().1.iter().take(2).all(|run| run.len * self.dtype.width() < MIN_RUN_BYTES)
    }

    pub fn list_cache_lines(&self, list: &mut Vec<Address>) {
        let (lines, runs) = self.lines();
        let width = self.dtype.width();
        for &line in lines {
            for run in runs {
                let Some(blocks) = self.blocks else {
                    list_cache_lines(self.start.byte_offset(line + run.offset), run.len * width, list);
                    continue;
                };
                let first = self.element_number(line + run.offset);
                let [start, end] = [first, first + run.len].map(|element| blocks.block_of(element));
                list_cache_lines(start, end.0.addr() - start.0.addr(), list);
            }
        }
    }

    /// Of the element of a quantised operand that lies this far from `start`.
    pub fn element_number(&self, offset: isize) -> usize {
        self.start.byte_offset(offset).0.addr() - self.origin.0.addr()
    }
}

/// Clears the flag of each of the block's `k` that is outside the bound.
fn mark_outside(bound: &Bound, block: &Block, holds: &mut [bool]) {
    let start = bound.offset + bound.index.batch.offset_of(block.batch);
    bound.index.inner.for_each_run(block.inner.clone(), |places, first, stride| {
        for (place, holds) in (0..).zip(&mut holds[places]) {
            *holds &= (0..bound.limit as isize).contains(&(start + first + place * stride));
        }
    });
}

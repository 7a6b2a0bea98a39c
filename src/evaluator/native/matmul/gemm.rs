//! Multiplies a block of any two strided operands. As in BLIS, it goes through the inner dimension in slices,
//! and packs each slice of the second operand so that it stays in the second-level cache. The first passes over
//! it in groups of rows, which the micro-kernel reads in place where it can.
//!
//! While one group is multiplied, the cache lines of what comes next are fetched.

use std::ops::Range;

use super::blocks::{Block, Blocking, is_narrow};
use super::micro_kernel::{Group, MicroKernel, even_pieces};
use super::pack::{Packer, Scratch};
use super::prepacked::Panels;
use super::submatrix::Submatrix;
use crate::array::DType;
use crate::evaluator::native::launch::{Address, Matrix};
use crate::plan::Matmul;

/// Whole tiles, and whole cache lines of a transposed first operand.
pub const GROUP_ROWS: usize = 48;
/// With its steps further apart, a tile of the first operand takes more of the cache than is left for it.
const MAX_STEP_BYTES: usize = 64;
/// A second operand with rows this close is as good as packed, if few groups pass over it.
const MAX_UNPACKED_PITCH: usize = 256;

/// Takes the rows of a block as their sums are finished.
pub trait Sink {
    /// Where it would only copy them to. Sums that are made there are not handed to it.
    fn place(&self, _: &Block) -> Option<Matrix> {
        None
    }

    /// Lists the cache lines that it will touch for these rows.
    fn list_cache_lines(&self, _: &Block, _: &mut Vec<Address>) {}

    /// # Safety
    /// The sums are the block's, which no other thread has.
    unsafe fn take(&mut self, block: &Block, sums: Matrix);
}

/// One thread's tables and packed operands. It keeps their memory from one matmul to the next.
#[derive(Default)]
pub struct Workspace {
    current: [Submatrix; 2],
    upcoming: [Submatrix; 2],
    packed: [Scratch; 2],
    pub staging: Scratch,
    a_panels: Scratch,
    sums: Scratch,
    a_rows: Vec<Address>,
    a_steps: Vec<isize>,
    /// The cache lines of the second operand's next slice.
    upcoming_b: Vec<Address>,
    lines_per_group: usize,
    /// How many of them earlier groups have fetched.
    fetched_lines: usize,
    /// Those to fetch during this group.
    lookahead: Vec<Address>,
}

pub struct Gemm<'a> {
    matmul: &'a Matmul,
    packer: Packer,
    blocking: Blocking,
    /// A packed copy of all of the second operand.
    panels: Option<Panels>,
    looks_ahead: bool,
    workspace: &'a mut Workspace,
}

impl<'a> Gemm<'a> {
    /// Each operand is given by where it starts and the dtype of its buffer.
    pub fn new(
        matmul: &'a Matmul,
        kernel: MicroKernel,
        blocking: Blocking,
        operands: [(Address, DType); 2],
        panels: Option<Panels>,
        workspace: &'a mut Workspace,
    ) -> Gemm<'a> {
        for (operand, (origin, dtype)) in operands.into_iter().enumerate() {
            workspace.current[operand].reset(matmul, operand, origin, dtype);
            workspace.upcoming[operand].reset(matmul, operand, origin, dtype);
        }
        let Matmul { batch, m, n, k, .. } = *matmul;
        let is_large = batch * (m * k + k * n + m * n) >= 1 << 18 && m * n * k >= 1 << 20;
        // A model's weights together outgrow the caches, however small each is.
        let looks_ahead = is_large || panels.is_some();
        Gemm { matmul, packer: Packer { kernel }, blocking, panels, looks_ahead, workspace }
    }

    /// Gives a block's sums to the sink. The block that is likely to follow is `next`.
    ///
    /// # Safety
    /// The operands are the matmul's, and the blocks lie within it. The sink may be given the first.
    pub unsafe fn multiply(&mut self, block: &Block, next: Option<&Block>, sink: &mut dyn Sink) {
        let kernel = self.packer.kernel;
        let row_bytes = block.columns.len() * kernel.word_bytes();
        let place = sink.place(block).filter(|_| row_bytes.is_multiple_of(kernel.vector_bytes));
        let mut slices = self.blocking.slices(block).peekable();
        while let Some(slice) = slices.next() {
            let is_first = slice.inner.start == block.inner.start;
            let is_last = slice.inner.end == block.inner.end;
            let next_slice = slices.peek().cloned().or_else(|| self.blocking.slices(next?).next());
            // SAFETY: the caller's promise.
            let b = self.panels.map_or_else(|| Slice::Rows(unsafe { self.prepare_b(&slice) }), Slice::Panels);
            let mut groups = groups(&slice).peekable();
            self.list_upcoming_b(next_slice.as_ref(), slice.rows.len().div_ceil(GROUP_ROWS));
            while let Some(group) = groups.next() {
                let top = group.rows.start - block.rows.start;
                let sums = match place {
                    Some(place) => place.from(top, 0),
                    // The sink takes them at once, so all groups can use the same memory.
                    None if is_first && is_last => self.workspace.sums.matrix(GROUP_ROWS, row_bytes),
                    None => self.workspace.sums.matrix(block.rows.len(), row_bytes).from(top, 0),
                };
                let feeds_sink = is_last && place.is_none();
                // SAFETY: the caller's promise.
                unsafe { self.prepare_a(&group) };
                self.workspace.lookahead.clear();
                if self.looks_ahead {
                    self.list_operands(
                        groups.peek().cloned().or_else(|| self::groups(next_slice.as_ref()?).next()),
                    );
                    if feeds_sink {
                        sink.list_cache_lines(&group, &mut self.workspace.lookahead);
                    }
                }
                // SAFETY: the caller's promise, and `sums` has room for the group in whole vectors.
                unsafe {
                    self.multiply_group(&group, b, sums, !is_first);
                    if feeds_sink {
                        sink.take(&group, sums);
                    }
                }
            }
        }
    }

    /// Notes the cache lines of the second operand's next slice, for that many groups to fetch.
    fn list_upcoming_b(&mut self, next_slice: Option<&Block>, group_count: usize) {
        let Workspace { current: [_, current], upcoming: [_, b], upcoming_b, lines_per_group, .. } =
            &mut *self.workspace;
        upcoming_b.clear();
        match (next_slice.filter(|_| self.looks_ahead), self.panels) {
            (Some(next_slice), Some(panels)) if !panels.are_cached => {
                panels.list_cache_lines(next_slice, upcoming_b)
            }
            (Some(next_slice), None) if !current.has_short_runs() => {
                b.select(self.matmul, next_slice);
                b.list_cache_lines(upcoming_b);
            }
            _ => {}
        }
        *lines_per_group = upcoming_b.len().div_ceil(group_count);
        self.workspace.fetched_lines = 0;
    }

    /// Adds to the lookahead the first operand's next group, and a share of the second's next slice.
    fn list_operands(&mut self, next_group: Option<Block>) {
        let Workspace {
            current: [current, _],
            upcoming: [a, _],
            upcoming_b,
            lines_per_group,
            fetched_lines,
            lookahead,
            ..
        } = &mut *self.workspace;
        // Most of a convolution's next windows are in the cache already.
        let is_matrix = self.matmul.operands[0].as_matrix().is_some();
        if let Some(next_group) = next_group.filter(|_| is_matrix && !current.has_short_runs()) {
            a.select(self.matmul, &next_group);
            a.list_cache_lines(lookahead);
        }
        let end = upcoming_b.len().min(*fetched_lines + *lines_per_group);
        lookahead.extend_from_slice(&upcoming_b[*fetched_lines..end]);
        *fetched_lines = end;
    }

    /// A slice of the second operand, with a row for each word along the inner dimension.
    ///
    /// # Safety
    /// As for [`Self::multiply`].
    unsafe fn prepare_b(&mut self, slice: &Block) -> Matrix {
        let Workspace { current: [_, b], packed: [_, packed], staging, .. } = &mut *self.workspace;
        let kernel = self.packer.kernel;
        b.select(self.matmul, slice);
        if let Some([1, stride]) = self.matmul.operands[1].as_matrix()
            && b.dtype == kernel.element
            && kernel.elements_per_word() == 1
            && (b.outer.len() * kernel.word_bytes()).is_multiple_of(kernel.vector_bytes)
            && stride.unsigned_abs() * kernel.word_bytes() <= MAX_UNPACKED_PITCH
            && self.matmul.m <= 2 * GROUP_ROWS
        {
            let start = b.start.byte_offset(b.outer.each[0] + b.inner.each[0]);
            return Matrix { start, pitch: stride * kernel.word_bytes() as isize };
        }
        // SAFETY: the caller's promise.
        unsafe { self.packer.by_steps(b, packed, staging) }
    }

    /// Fills the tables through which the micro-kernel reads a group of the first operand.
    ///
    /// # Safety
    /// As for [`Self::multiply`].
    unsafe fn prepare_a(&mut self, group: &Block) {
        let Workspace { current: [a, _], packed: [packed, _], a_panels, a_rows, a_steps, .. } =
            &mut *self.workspace;
        let kernel = self.packer.kernel;
        let per_word = kernel.elements_per_word();
        a.select(self.matmul, group);
        a_rows.clear();
        a_steps.clear();
        let has_whole_words =
            per_word == 1 || a.inner.runs.iter().all(|run| run.len.is_multiple_of(per_word));
        let step;
        if a.dtype == kernel.element && has_whole_words {
            a_rows.extend(a.outer.each.iter().map(|&offset| a.start.byte_offset(offset)));
            match per_word {
                1 => a_steps.extend(&a.inner.each),
                _ => a_steps.extend(a.inner.each.chunks_exact(2).map(|pair| pair[0])),
            }
            step = self.matmul.operands[0].address.inner.last_stride() * a.dtype.width() as isize;
        } else {
            // SAFETY: the caller's promise.
            let Matrix { start, pitch } = unsafe { self.packer.pack(a, packed) };
            let word = kernel.word_bytes() as isize;
            let row_stride;
            [row_stride, step] = if a.is_k_major { [pitch, word] } else { [word, pitch] };
            a_rows.extend((0..a.outer.len() as isize).map(|row| start.byte_offset(row * row_stride)));
            a_steps.extend((0..self.packer.depth(a) as isize).map(|word| word * step));
        }
        if step.unsigned_abs() > MAX_STEP_BYTES && !is_narrow(self.matmul) {
            // SAFETY: the tables are of the group, or of its copy.
            unsafe { self.packer.gather_panels(a_rows, a_steps, a_panels) };
        }
    }

    /// # Safety
    /// Both operands are prepared, and `out` is as [`Self::multiply`] requires.
    unsafe fn multiply_group(&self, group: &Block, b: Slice, out: Matrix, accumulates: bool) {
        let Workspace { a_rows, a_steps, lookahead, .. } = &*self.workspace;
        let kernel = self.packer.kernel;
        let run = |columns: Range<usize>, b: Matrix, lookahead: &[Address]| {
            let out = out.from(0, (columns.start - group.columns.start) * kernel.word_bytes());
            let vectors = (columns.len() * kernel.word_bytes()).div_ceil(kernel.vector_bytes);
            // SAFETY: the caller's promise.
            unsafe { kernel.run(&Group { a_rows, a_steps, b, out, vectors, accumulates, lookahead }) };
        };
        match b {
            Slice::Rows(b) => run(group.columns.clone(), b, lookahead),
            Slice::Panels(panels) => {
                let panels = panels.of_slice(group);
                let mut shares = lookahead.chunks(lookahead.len().div_ceil(panels.len()).max(1));
                panels.for_each(|(columns, b)| run(columns, b, shares.next().unwrap_or_default()));
            }
        }
    }
}

/// A slice of the second operand, as the micro-kernel reads it.
#[derive(Clone, Copy)]
enum Slice {
    Rows(Matrix),
    Panels(Panels),
}

fn groups(slice: &Block) -> impl Iterator<Item = Block> {
    let top = slice.rows.start;
    even_pieces(slice.rows.len(), GROUP_ROWS)
        .map(move |rows| Block { rows: top + rows.start..top + rows.end, ..slice.clone() })
}

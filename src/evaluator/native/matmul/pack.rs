//! Copies a submatrix into a small, dense matrix of the micro-kernel's words. On the way it converts the
//! elements, so a 16-bit or quantised operand needs no pass of its own.

use bytemuck::{Pod, Zeroable};
use half::bf16;
use smallvec::SmallVec;

use super::micro_kernel::{MAX_ROWS, MicroKernel, even_pieces};
use super::submatrix::{Run, Submatrix};
use crate::array::DType;
use crate::evaluator::native::cache_hints::CACHE_LINE;
use crate::evaluator::native::launch::{Address, Matrix};
use crate::evaluator::native::math::float16::{from_bf16, from_f16};
use crate::evaluator::native::simd::vectorised;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; CACHE_LINE]);

/// Memory for a matrix, which grows as needed.
#[derive(Default)]
pub struct Scratch(Vec<CacheLine>);

impl Scratch {
    /// Rows of whole cache lines, whose contents are arbitrary.
    pub fn matrix(&mut self, rows: usize, row_bytes: usize) -> Matrix {
        let lines_per_row = row_bytes.div_ceil(CACHE_LINE);
        if self.0.len() < rows * lines_per_row {
            self.0 = bytemuck::zeroed_vec(rows * lines_per_row);
        }
        Matrix { start: Address(self.0.as_mut_ptr().cast()), pitch: (lines_per_row * CACHE_LINE) as isize }
    }

    /// The same with an odd number of cache lines in each row, so that a column falls into all cache sets.
    pub fn staggered(&mut self, rows: usize, row_bytes: usize) -> Matrix {
        self.matrix(rows, (row_bytes.div_ceil(CACHE_LINE) | 1) * CACHE_LINE)
    }
}

#[derive(Clone, Copy)]
pub struct Packer {
    pub kernel: MicroKernel,
}

impl Packer {
    /// The words along the inner dimension.
    pub fn depth(&self, source: &Submatrix) -> usize {
        source.inner.len().div_ceil(self.kernel.elements_per_word())
    }

    /// A copy with a row for each of its lines, or for each two that form pairs. Zeros fill up the rows.
    ///
    /// # Safety
    /// The submatrix is readable.
    pub unsafe fn pack(&self, source: &Submatrix, scratch: &mut Scratch) -> Matrix {
        let depth = self.depth(source);
        let [rows, words] =
            if source.is_k_major { [source.outer.len(), depth] } else { [depth, source.outer.len()] };
        let packed = scratch.staggered(rows, words * self.kernel.word_bytes());
        // SAFETY: the caller's promise, and `packed` has room.
        unsafe { self.copy(source, source.lines().0, packed) };
        packed
    }

    /// A copy with a row for each word along the inner dimension.
    ///
    /// # Safety
    /// The submatrix is readable.
    pub unsafe fn by_steps(
        &self,
        source: &Submatrix,
        scratch: &mut Scratch,
        staging: &mut Scratch,
    ) -> Matrix {
        // SAFETY: the caller's promise.
        unsafe {
            if source.is_k_major {
                self.transpose(source, scratch, staging)
            } else {
                self.pack(source, scratch)
            }
        }
    }

    /// A copy of a k-major submatrix that has a row for each word along the inner dimension.
    ///
    /// # Safety
    /// The submatrix is readable.
    unsafe fn transpose(&self, source: &Submatrix, scratch: &mut Scratch, staging: &mut Scratch) -> Matrix {
        let word_bytes = self.kernel.word_bytes();
        let words_per_line = CACHE_LINE / word_bytes;
        let depth = self.depth(source);
        let packed = scratch.staggered(depth.next_multiple_of(SQUARE), source.outer.len() * word_bytes);
        let staged = staging.staggered(words_per_line, depth * word_bytes);
        for (number, lines) in source.outer.each.chunks(words_per_line).enumerate() {
            let to = packed.from(0, number * CACHE_LINE);
            let unused_bytes = (words_per_line - lines.len()) * staged.pitch as usize;
            // SAFETY: the caller's promise. Both matrices have room for a depth of whole squares.
            unsafe {
                self.copy(source, lines, staged);
                staged.from(lines.len(), 0).start.slice_mut::<u8>(0, unused_bytes).fill(0);
                if word_bytes == size_of::<f64>() {
                    transpose_strip::<f64>(staged, to, depth);
                } else {
                    transpose_strip::<f32>(staged, to, depth);
                }
            }
        }
        packed
    }

    /// Copies the rows of each of the micro-kernel's tiles into a dense *panel*, and turns the tables to those.
    ///
    /// # Safety
    /// Each of the rows plus each of the steps is a readable word.
    pub unsafe fn gather_panels(&self, rows: &mut [Address], steps: &mut [isize], scratch: &mut Scratch) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.kernel.element {
                DType::F64 => gather_panels::<f64>(rows, steps, scratch),
                _ => gather_panels::<f32>(rows, steps, scratch),
            }
        }
    }

    /// # Safety
    /// The lines are the submatrix's, which is readable, and `to` has room for them.
    unsafe fn copy(&self, source: &Submatrix, lines: &[isize], to: Matrix) {
        let words = if source.is_k_major { self.depth(source) } else { source.outer.len() };
        let row_bytes = (words * self.kernel.word_bytes()).next_multiple_of(CACHE_LINE);
        if let Some(blocks) = source.blocks {
            for (row, line) in lines.iter().enumerate() {
                // SAFETY: the caller's promise.
                let mut rest = unsafe { to.from(row, 0).start.slice_mut(0, row_bytes / size_of::<f32>()) };
                for run in source.lines().1 {
                    let out = rest.split_off_mut(..run.len).expect("the runs make up a line");
                    // SAFETY: as above.
                    unsafe { blocks.unpack(source.element_number(line + run.offset), out) };
                }
                rest.fill(0.0);
            }
            return;
        }
        let copy = LineCopy { start: source.start, lines, runs: source.lines().1, to, row_bytes };
        let is_paired = self.kernel.element == DType::BF16;
        // SAFETY: the caller's promise, and each arm reads the submatrix's dtype.
        vectorised!(self.kernel.arch, unsafe {
            match source.dtype {
                DType::BF16 if is_paired && source.is_k_major => copy.elements(|x: bf16| x),
                DType::BF16 if is_paired => copy.interleave(),
                DType::BF16 => copy.elements(from_bf16),
                DType::F16 => copy.elements(from_f16),
                DType::F32 => copy.elements(|x: f32| x),
                _ => copy.elements(|x: f64| x),
            }
        });
    }
}

/// Its methods share one condition: each run of each line is readable as `S`, and `to` has room for them.
struct LineCopy<'a> {
    start: Address,
    lines: &'a [isize],
    runs: &'a [Run],
    to: Matrix,
    /// How much of each row to fill.
    row_bytes: usize,
}

impl LineCopy<'_> {
    /// Fills a row of `to` from the elements that lie at the same place in two lines.
    #[inline(always)]
    unsafe fn fill_row<S: Copy, T: Pod>(&self, row: usize, lines: [isize; 2], combine: impl Fn(S, S) -> T) {
        let len = self.row_bytes / size_of::<T>();
        // SAFETY: the caller's promise.
        let mut rest = unsafe { self.to.from(row, 0).start.slice_mut::<T>(0, len) };
        // The padding is less than a cache line, and to clear a whole one takes no call.
        if let Some(last_line) = bytemuck::cast_slice_mut(rest).last_chunk_mut() {
            *last_line = [0u8; CACHE_LINE];
        }
        for run in self.runs {
            let out;
            (out, rest) = rest.split_at_mut(run.len);
            // SAFETY: as above.
            let read = |line: isize| unsafe { self.start.byte_offset(line + run.offset).slice(0, run.len) };
            zip_into(out, read(lines[0]), read(lines[1]), &combine);
        }
    }

    #[inline(always)]
    unsafe fn elements<S: Copy, T: Pod>(&self, convert: impl Fn(S) -> T) {
        for (row, &line) in self.lines.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { self.fill_row(row, [line; 2], |element, _| convert(element)) };
        }
    }

    /// Makes a row of pairs from each two lines.
    #[inline(always)]
    unsafe fn interleave(&self) {
        let bits = |element: bf16| u32::from(element.to_bits());
        for (row, lines) in self.lines.chunks(2).enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                match *lines {
                    [low, high] => self.fill_row(row, [low, high], |low, high| bits(low) | bits(high) << 16),
                    _ => self.fill_row(row, [lines[0]; 2], |low, _| bits(low)),
                }
            }
        }
    }
}

/// Runs are short, so it goes in whole vectors and lets the last overlap, where a plain loop has a slow tail.
#[inline(always)]
fn zip_into<S: Copy, T: Pod>(out: &mut [T], first: &[S], second: &[S], combine: impl Fn(S, S) -> T) {
    const LANES: usize = 16;

    let Some(last) = out.len().checked_sub(LANES) else {
        for ((out, &a), &b) in out.iter_mut().zip(first).zip(second) {
            *out = combine(a, b);
        }
        return;
    };
    for start in (0..out.len()).step_by(LANES) {
        let start = start.min(last);
        let a: [S; LANES] = *first[start..].first_chunk().expect("it is as long as `out`");
        let b: [S; LANES] = *second[start..].first_chunk().expect("it is as long as `out`");
        let mut vector = [T::zeroed(); LANES];
        for lane in 0..LANES {
            vector[lane] = combine(a[lane], b[lane]);
        }
        out[start..][..LANES].copy_from_slice(&vector);
    }
}

/// # Safety
/// As for [`Packer::gather_panels`], with words of the size of `T`.
unsafe fn gather_panels<T: Pod>(rows: &mut [Address], steps: &mut [isize], scratch: &mut Scratch) {
    /// The steps that all panels take in turn. Their lines stay in the cache meanwhile, whatever their stride.
    const BATCH: usize = 8;

    let step_bytes = size_of::<[T; MAX_ROWS]>();
    let panels = scratch.staggered(rows.len().div_ceil(MAX_ROWS), steps.len() * step_bytes);
    let is_dense = |tile: &[Address]| {
        tile.len() == MAX_ROWS && tile.windows(2).all(|pair| pair[0].at::<T>(1) == pair[1].at(0))
    };
    let tiles = even_pieces(rows.len(), MAX_ROWS).map(|tile| &rows[tile]);
    let tiles: SmallVec<[_; 16]> = tiles.map(|tile| (tile, is_dense(tile))).collect();
    for (number, batch) in steps.chunks(BATCH).enumerate() {
        for (panel, &(tile, is_dense)) in tiles.iter().enumerate() {
            // SAFETY: a panel has room for all steps.
            let out = unsafe {
                panels.from(panel, 0).start.slice_mut::<[T; MAX_ROWS]>(number * BATCH, batch.len())
            };
            for (out, &step) in out.iter_mut().zip(batch) {
                if is_dense {
                    // SAFETY: the caller's promise.
                    *out = unsafe { tile[0].byte_offset(step).at::<[T; MAX_ROWS]>(0).read_unaligned() };
                    continue;
                }
                for (out, row) in out.iter_mut().zip(tile) {
                    // SAFETY: as above.
                    *out = unsafe { row.byte_offset(step).at::<T>(0).read_unaligned() };
                }
            }
        }
    }
    drop(tiles);

    for (panel, tile) in even_pieces(rows.len(), MAX_ROWS).enumerate() {
        for (place, row) in rows[tile].iter_mut().enumerate() {
            *row = panels.from(panel, place * size_of::<T>()).start;
        }
    }
    for (number, step) in steps.iter_mut().enumerate() {
        *step = (number * step_bytes) as isize;
    }
}

/// The side of the squares that are transposed in registers.
const SQUARE: usize = 4;

/// Makes `depth` rows of one cache line each from the columns of `from`.
///
/// # Safety
/// Both matrices have room for that, with `depth` rounded up to whole squares.
#[inline(always)]
unsafe fn transpose_strip<T: Pod>(from: Matrix, to: Matrix, depth: usize) {
    for top in (0..depth).step_by(SQUARE) {
        for left in (0..CACHE_LINE / size_of::<T>()).step_by(SQUARE) {
            let source = |row: usize| from.from(left + row, top * size_of::<T>()).start.at::<[T; SQUARE]>(0);
            let target = |row: usize| to.from(top + row, left * size_of::<T>()).start.at::<[T; SQUARE]>(0);
            // SAFETY: the caller's promise.
            unsafe {
                let square = transposed([*source(0), *source(1), *source(2), *source(3)]);
                [*target(0), *target(1), *target(2), *target(3)] = square;
            }
        }
    }
}

#[inline(always)]
fn transposed<T: Pod>([a, b, c, d]: [[T; SQUARE]; SQUARE]) -> [[T; SQUARE]; SQUARE] {
    #[cfg(target_arch = "x86_64")]
    if size_of::<T>() == size_of::<f32>() {
        let [mut a, mut b, mut c, mut d] = bytemuck::cast([a, b, c, d]);
        // SAFETY: every x86-64 has the instructions.
        unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
        return bytemuck::cast([a, b, c, d]);
    }
    [0, 1, 2, 3].map(|at| [a[at], b[at], c[at], d[at]])
}

//! Small float32 matrices that stay in the cache, and the products of attention on them.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use pulp::{Arch, Simd, WithSimd};

pub const LANES: usize = 16;
/// With no more queries than this, dot products beat vectors that are mostly padding.
pub const MAX_DOT_QUERIES: usize = 4;

/// One cache line, and a whole number of vectors on every processor.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

// SAFETY: it is an array of floats, with no padding.
unsafe impl Zeroable for Line {}
// SAFETY: as above.
unsafe impl Pod for Line {}

impl Line {
    #[inline(always)]
    pub fn map(self, function: impl Fn(f32) -> f32) -> Line {
        self.zip(
            self,
            #[inline(always)]
            |lane, _| function(lane),
        )
    }

    #[inline(always)]
    pub fn zip(mut self, other: Line, function: impl Fn(f32, f32) -> f32) -> Line {
        for lane in 0..LANES {
            self.0[lane] = function(self.0[lane], other.0[lane]);
        }
        self
    }
}

/// Row-major, with each row padded to whole lines.
pub struct Matrix {
    lines: Vec<Line>,
    pub rows: usize,
    pub columns: usize,
}

/// The left factor of a product, whose elements are broadcast one by one.
#[derive(Clone, Copy)]
pub struct View<'a> {
    elements: &'a [f32],
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Matrix {
        Matrix { lines: vec![Line::zeroed(); rows * columns.div_ceil(LANES)], rows, columns }
    }

    /// Its elements are arbitrary afterwards, unless the columns are as before.
    pub fn resize(&mut self, rows: usize, columns: usize) {
        self.rows = rows;
        self.columns = columns;
        let len = rows * self.lines_per_row();
        if self.lines.len() < len {
            self.lines.resize(len, Line::zeroed());
        }
    }

    pub fn lines_per_row(&self) -> usize {
        self.columns.div_ceil(LANES)
    }

    pub fn lines(&self) -> &[Line] {
        &self.lines[..self.rows * self.lines_per_row()]
    }

    pub fn lines_mut(&mut self) -> &mut [Line] {
        let len = self.rows * self.lines_per_row();
        &mut self.lines[..len]
    }

    pub fn rows_from(&mut self, first: usize) -> &mut [Line] {
        let start = first * self.lines_per_row();
        &mut self.lines_mut()[start..]
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &bytemuck::cast_slice(&self.lines[row * self.lines_per_row()..])[..self.columns]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let start = row * self.lines_per_row();
        &mut bytemuck::cast_slice_mut(&mut self.lines[start..])[..self.columns]
    }

    pub fn clear(&mut self) {
        self.lines_mut().fill(Line::zeroed());
    }

    pub fn view(&self) -> View<'_> {
        let elements = bytemuck::cast_slice(self.lines());
        let row_stride = self.lines_per_row() * LANES;
        View { elements, rows: self.rows, columns: self.columns, row_stride, column_stride: 1 }
    }

    pub fn transposed(&self) -> View<'_> {
        let View { elements, rows, columns, row_stride, .. } = self.view();
        View { elements, rows: columns, columns: rows, row_stride: 1, column_stride: row_stride }
    }
}

/// A block of queries, or of the output's gradient.
pub struct QueryBlock {
    pub rows: Matrix,
    transposed: Matrix,
}

impl QueryBlock {
    pub fn new(depth: usize) -> QueryBlock {
        QueryBlock { rows: Matrix::zeros(0, depth), transposed: Matrix::zeros(0, 0) }
    }

    /// Call it once the rows are loaded.
    pub fn prepare(&mut self) {
        if self.rows.rows <= MAX_DOT_QUERIES {
            return;
        }
        self.transposed.resize(self.rows.columns, self.rows.rows);
        self.transposed.clear();
        let pitch = self.transposed.lines_per_row() * LANES;
        let transposed: &mut [f32] = bytemuck::cast_slice_mut(self.transposed.lines_mut());
        for query in 0..self.rows.rows {
            for (row, &element) in transposed.chunks_exact_mut(pitch).zip(self.rows.row(query)) {
                row[query] = element;
            }
        }
    }

    /// Fills a tile that has a row for each key, and in that a column for each query.
    pub fn products_with(&self, arch: Arch, keys: &Matrix, tile: &mut [Line]) {
        if self.rows.rows > MAX_DOT_QUERIES {
            return multiply(arch, keys.view(), &self.transposed, tile, Earlier::Overwritten);
        }
        let len = keys.lines_per_row();
        let key_lines = keys.lines();
        tile[..keys.rows].fill(Line::zeroed());
        for (number, query) in self.rows.lines().chunks_exact(len).enumerate() {
            let line_of = |key: usize, line: usize| key_lines[key * len + line];
            dots(arch, query, 0..keys.rows, line_of, |key, product| tile[key].0[number] = product);
        }
    }
}

/// The dot products of a query with some keys. Both passes make them here, and so agree to the last bit.
///
/// `line_of` gives a line of a key, by the numbers of both. `take` gets each key's number and product.
pub fn dots(
    arch: Arch,
    query: &[Line],
    keys: Range<usize>,
    line_of: impl Fn(usize, usize) -> Line,
    take: impl FnMut(usize, f32),
) {
    arch.dispatch(Dots { query, keys, line_of, take });
}

struct Dots<'a, L, T> {
    query: &'a [Line],
    keys: Range<usize>,
    line_of: L,
    take: T,
}

impl<L: Fn(usize, usize) -> Line, T: FnMut(usize, f32)> WithSimd for Dots<'_, L, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        for key in self.keys {
            let mut sums = simd.splat_f32s(0.0);
            for (line, own) in self.query.iter().enumerate() {
                let other = (self.line_of)(key, line);
                for (&own, &other) in S::as_simd_f32s(&own.0).0.iter().zip(S::as_simd_f32s(&other.0).0) {
                    sums = simd.mul_add_e_f32s(own, other, sums);
                }
            }
            (self.take)(key, simd.reduce_sum_f32s(sums));
        }
    }
}

/// What becomes of the elements that a product is stored over.
#[derive(Clone, Copy)]
pub enum Earlier<'a> {
    Overwritten,
    Added,
    /// Each row is multiplied by its factor, and then added.
    Scaled(&'a [f32]),
}

/// `a @ b`, into rows as long as those of `b`.
pub fn multiply(arch: Arch, a: View, b: &Matrix, out: &mut [Line], earlier: Earlier) {
    assert!(a.columns == b.rows && out.len() >= a.rows * b.lines_per_row(), "the matrices do not fit");
    arch.dispatch(Product { a, b, out, earlier });
}

struct Product<'a> {
    a: View<'a>,
    b: &'a Matrix,
    out: &'a mut [Line],
    earlier: Earlier<'a>,
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let width = self.width::<S>();
        let mut left = 0;
        while left < width {
            left += match width - left {
                4.. if S::REGISTER_COUNT >= 32 => self.panel::<S, 4>(simd, left),
                2.. => self.panel::<S, 2>(simd, left),
                _ => self.panel::<S, 1>(simd, left),
            };
        }
    }
}

impl Product<'_> {
    /// The vectors in a row of the result.
    #[inline(always)]
    fn width<S: Simd>(&self) -> usize {
        self.b.lines_per_row() * size_of::<Line>() / size_of::<S::f32s>()
    }

    /// Computes `NV` vectors of every row, and gives that number.
    #[inline(always)]
    fn panel<S: Simd, const NV: usize>(&mut self, simd: S, left: usize) -> usize {
        let mut top = 0;
        while top < self.a.rows {
            top += match self.a.rows - top {
                6 | 7 | 9.. => self.micro_kernel::<S, 6, NV>(simd, top, left),
                4.. => self.micro_kernel::<S, 4, NV>(simd, top, left),
                _ => self.micro_kernel::<S, 1, NV>(simd, top, left),
            };
        }
        NV
    }

    /// Computes `MR` rows of a panel in registers, and gives that number.
    #[inline(always)]
    fn micro_kernel<S: Simd, const MR: usize, const NV: usize>(
        &mut self,
        simd: S,
        top: usize,
        left: usize,
    ) -> usize {
        let width = self.width::<S>();
        let a = self.a;
        let b: &[S::f32s] = bytemuck::cast_slice(self.b.lines());
        assert!(top + MR <= a.rows && left + NV <= width);

        let mut sums = [[simd.splat_f32s(0.0); NV]; MR];
        for inner in 0..a.columns {
            // SAFETY: `b` has a row for each column of `a`, and the panel lies within it.
            let b_row: [S::f32s; NV] =
                unsafe { b.as_ptr().add(inner * width + left).cast::<[S::f32s; NV]>().read() };
            for (row, sums) in (top..).zip(&mut sums) {
                // SAFETY: a view's rows and columns lie within its elements.
                let element =
                    unsafe { *a.elements.get_unchecked(row * a.row_stride + inner * a.column_stride) };
                for (sum, b) in sums.iter_mut().zip(b_row) {
                    *sum = simd.mul_add_e_f32s(simd.splat_f32s(element), b, *sum);
                }
            }
        }

        let out: &mut [S::f32s] = bytemuck::cast_slice_mut(self.out);
        for (row, sums) in (top..).zip(sums) {
            let out = &mut out[row * width + left..][..NV];
            let factor = match self.earlier {
                Earlier::Overwritten => {
                    out.copy_from_slice(&sums);
                    continue;
                }
                Earlier::Added => 1.0,
                Earlier::Scaled(factors) => factors[row],
            };
            for (out, sum) in out.iter_mut().zip(sums) {
                *out = simd.mul_add_e_f32s(*out, simd.splat_f32s(factor), sum);
            }
        }
        MR
    }
}

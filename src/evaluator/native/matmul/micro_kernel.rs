//! The innermost loop of a GEMM. It keeps a tile of the result in registers, up to [`MAX_ROWS`] rows of a few
//! vectors each, and adds an outer product to it for each step along the inner dimension.
//!
//! It multiplies *words*: a float32, a float64, or a pair of bfloat16 that are neighbours along that dimension.

use std::ops::Range;

use bytemuck::Pod;
use pulp::{Arch, Simd, WithSimd};

use super::float::Float;
use crate::array::DType;
use crate::evaluator::native::cache_hints::{CACHE_LINE, prefetch};
use crate::evaluator::native::launch::{Address, Matrix};

pub const MAX_ROWS: usize = 6;
const UNROLLED_STEPS: usize = 4;

/// The work of one call, or the part of it that is one tile.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    /// The first operand has a word at each of these addresses plus each of `a_steps`, in bytes.
    pub a_rows: &'a [Address],
    pub a_steps: &'a [isize],
    /// It has a row for each of `a_steps`.
    pub b: Matrix,
    pub out: Matrix,
    /// The width of `b` and of `out`.
    pub vectors: usize,
    /// It adds to `out`, rather than replacing it.
    pub accumulates: bool,
    /// Cache lines that later work needs. Some are asked for every few steps, so that arithmetic hides the wait.
    pub lookahead: &'a [Address],
}

#[derive(Clone, Copy)]
pub struct MicroKernel {
    pub arch: Arch,
    /// The dtype of the elements in a word.
    pub element: DType,
    pub vector_bytes: usize,
    /// Of a row of the widest tile.
    pub tile_bytes: usize,
}

impl MicroKernel {
    /// The fastest one for operands of these dtypes.
    pub fn new(arch: Arch, operands: [DType; 2]) -> MicroKernel {
        struct Widths(DType);

        impl WithSimd for Widths {
            type Output = [usize; 2];

            fn with_simd<S: Simd>(self, _: S) -> [usize; 2] {
                let vector = if self.0 == DType::F64 { size_of::<S::f64s>() } else { size_of::<S::f32s>() };
                [vector, vector * <Fused<S> as Multiplier<f32>>::MAX_VECTORS]
            }
        }

        let has_pairs = operands == [DType::BF16; 2] && pairs::are_fast(arch);
        let element = if has_pairs { DType::BF16 } else { operands[0].compute_type().dtype() };
        let [vector_bytes, tile_bytes] = arch.dispatch(Widths(element));
        MicroKernel { arch, element, vector_bytes, tile_bytes }
    }

    /// A sum is as wide as a word.
    pub fn word_bytes(&self) -> usize {
        self.element.width().max(size_of::<f32>())
    }

    pub fn elements_per_word(&self) -> usize {
        self.word_bytes() / self.element.width()
    }

    /// # Safety
    /// The group's operands are readable, and nothing else uses its `out`.
    #[inline(never)]
    pub unsafe fn run(&self, group: &Group) {
        // Local to this function, so that it holds no group but the caller's.
        struct Dispatch<'a>(&'a Group<'a>, DType);

        impl WithSimd for Dispatch<'_> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, simd: S) {
                // SAFETY: the promise of `run`'s caller.
                unsafe {
                    match self.1 {
                        DType::F64 => multiply::<f64, _>(Fused(simd), self.0),
                        _ => multiply::<f32, _>(Fused(simd), self.0),
                    }
                }
            }
        }

        match self.element {
            // SAFETY: the caller's promise.
            #[cfg(test)]
            DType::BF16 if !pairs::are_fast(self.arch) => unsafe { super::tests::emulate_pairs(group) },
            // SAFETY: the caller's promise, and `new` found the instruction.
            #[cfg(target_arch = "x86_64")]
            DType::BF16 => unsafe { pairs::run(group) },
            element => self.arch.dispatch(Dispatch(group, element)),
        }
    }
}

/// The vector instructions for words of the size of `T`.
pub trait Multiplier<T>: Copy {
    type Vector: Pod;
    /// The widest tile that leaves registers for the operands.
    const MAX_VECTORS: usize;

    fn splat(self, word: T) -> Self::Vector;
    fn mul_add(self, a: Self::Vector, b: Self::Vector, sums: Self::Vector) -> Self::Vector;
    fn add(self, sums: Self::Vector, others: Self::Vector) -> Self::Vector;
}

/// Fused multiply-adds.
#[derive(Clone, Copy)]
struct Fused<S>(S);

impl<T: Float, S: Simd> Multiplier<T> for Fused<S> {
    type Vector = T::Vector<S>;
    const MAX_VECTORS: usize = if S::REGISTER_COUNT >= 32 { 4 } else { 2 };

    #[inline(always)]
    fn splat(self, word: T) -> Self::Vector {
        word.splat(self.0)
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, sums: Self::Vector) -> Self::Vector {
        T::mul_add(self.0, a, b, sums)
    }

    #[inline(always)]
    fn add(self, sums: Self::Vector, others: Self::Vector) -> Self::Vector {
        T::mul_add(self.0, T::from(1).splat(self.0), others, sums)
    }
}

/// # Safety
/// As for [`MicroKernel::run`].
#[inline(always)]
pub unsafe fn multiply<T: Float, M: Multiplier<T>>(multiplier: M, group: &Group) {
    let tile_count = group.a_rows.len().div_ceil(MAX_ROWS) * group.vectors.div_ceil(M::MAX_VECTORS);
    let lines_per_tile = group.lookahead.len().div_ceil(tile_count);
    let mut lookahead = group.lookahead.chunks(lines_per_tile.max(1));
    for columns in even_pieces(group.vectors, M::MAX_VECTORS) {
        let left = columns.start * size_of::<M::Vector>();
        for rows in even_pieces(group.a_rows.len(), MAX_ROWS) {
            let tile = Group {
                out: group.out.from(rows.start, left),
                a_rows: &group.a_rows[rows],
                b: group.b.from(0, left),
                vectors: columns.len(),
                lookahead: lookahead.next().unwrap_or_default(),
                ..*group
            };
            // SAFETY: the caller's promise.
            unsafe { multiply_tile(multiplier, &tile) };
        }
    }
}

/// Cuts `0..len` into pieces of `max`. The last two share what is left, since a small tile is slow.
#[inline(always)]
pub fn even_pieces(len: usize, max: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let left = len - start;
        let piece = if left > max && left < 2 * max { left.div_ceil(2) } else { left.min(max) };
        start += piece;
        (piece > 0).then_some(start - piece..start)
    })
}

/// # Safety
/// As for [`MicroKernel::run`], and the group is one tile.
#[inline(always)]
unsafe fn multiply_tile<T: Float, M: Multiplier<T>>(multiplier: M, tile: &Group) {
    macro_rules! with_vectors {
        ($rows:literal) => {
            match tile.vectors {
                4 if M::MAX_VECTORS >= 4 => multiply_sized::<T, M, $rows, 4>(multiplier, tile),
                3 if M::MAX_VECTORS >= 3 => multiply_sized::<T, M, $rows, 3>(multiplier, tile),
                2 => multiply_sized::<T, M, $rows, 2>(multiplier, tile),
                _ => multiply_sized::<T, M, $rows, 1>(multiplier, tile),
            }
        };
    }
    // SAFETY: the caller's promise, and the sizes are the tile's.
    unsafe {
        match tile.a_rows.len() {
            1 => with_vectors!(1),
            2 => with_vectors!(2),
            3 => with_vectors!(3),
            4 => with_vectors!(4),
            5 => with_vectors!(5),
            _ => with_vectors!(6),
        }
    }
}

/// # Safety
/// As for [`MicroKernel::run`], and the sizes are the tile's.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "with constant indices, the sums stay in registers")]
unsafe fn multiply_sized<T: Float, M: Multiplier<T>, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    tile: &Group,
) {
    let a_rows: [Address; ROWS] = *tile.a_rows.first_chunk().expect("the tile has that many");
    for row in 0..ROWS {
        for bytes in (0..VECTORS * size_of::<M::Vector>()).step_by(CACHE_LINE) {
            prefetch(tile.out.from(row, bytes).start.0);
        }
    }

    let mut sums = [[multiplier.splat(T::default()); VECTORS]; ROWS];
    let mut b = tile.b;
    macro_rules! add_outer_product {
        ($step:expr) => {
            // SAFETY: the caller's promise.
            let b_row = unsafe { b.start.at::<[M::Vector; VECTORS]>(0).read_unaligned() };
            // In a debug build, each step of a range is a call, which would take most of the tests' time.
            let mut row = 0;
            while row < ROWS {
                // SAFETY: as above.
                let a =
                    multiplier.splat(unsafe { a_rows[row].byte_offset($step).at::<T>(0).read_unaligned() });
                let mut vector = 0;
                while vector < VECTORS {
                    sums[row][vector] = multiplier.mul_add(a, b_row[vector], sums[row][vector]);
                    vector += 1;
                }
                row += 1;
            }
            b = b.from(1, 0);
        };
    }
    let mut lookahead = tile.lookahead.iter();
    let (unrolled_steps, last_steps) = tile.a_steps.as_chunks::<UNROLLED_STEPS>();
    // With many lines to fetch, each step takes two. Otherwise one in four steps disturbs the arithmetic least.
    let dense_rounds = tile.lookahead.len().saturating_sub(unrolled_steps.len()) / (2 * UNROLLED_STEPS - 1);
    let (dense_steps, sparse_steps) = unrolled_steps.split_at(dense_rounds.min(unrolled_steps.len()));
    for &step in dense_steps.as_flattened() {
        for line in lookahead.by_ref().take(2) {
            prefetch(line.0);
        }
        add_outer_product!(step);
    }
    for steps in sparse_steps {
        if let Some(line) = lookahead.next() {
            prefetch(line.0);
        }
        add_outer_product!(steps[0]);
        add_outer_product!(steps[1]);
        add_outer_product!(steps[2]);
        add_outer_product!(steps[3]);
    }
    for &step in last_steps {
        add_outer_product!(step);
    }

    for row in 0..ROWS {
        for vector in 0..VECTORS {
            let out = tile.out.from(row, 0).start.at::<M::Vector>(vector as isize);
            let mut sum = sums[row][vector];
            // SAFETY: the caller's promise.
            unsafe {
                if tile.accumulates {
                    sum = multiplier.add(sum, out.read_unaligned());
                }
                out.write_unaligned(sum);
            }
        }
    }
}

/// AVX512-BF16, whose dot product of pairs takes subnormal numbers as zero.
#[cfg(target_arch = "x86_64")]
mod pairs {
    use std::arch::x86_64::{__m512, __m512bh, _mm512_add_ps, _mm512_dpbf16_ps, _mm512_set1_ps};
    use std::mem::transmute;

    use pulp::Arch;

    use super::{Group, Multiplier, multiply};

    /// AMD's cores, which alone have SSE4a, take a pair in the time of one float32. Intel's gain nothing.
    pub fn are_fast(arch: Arch) -> bool {
        matches!(arch, Arch::V4(_))
            && is_x86_feature_detected!("avx512bf16")
            && is_x86_feature_detected!("sse4a")
    }

    /// # Safety
    /// As for [`super::MicroKernel::run`], and the processor has the instructions.
    #[target_feature(enable = "avx512f,avx512bf16")]
    pub unsafe fn run(group: &Group) {
        // SAFETY: the caller's promise.
        unsafe { multiply::<f32, _>(DotProducts, group) }
    }

    /// Only [`run`] makes one.
    #[derive(Clone, Copy)]
    struct DotProducts;

    impl Multiplier<f32> for DotProducts {
        type Vector = __m512;
        const MAX_VECTORS: usize = 4;

        #[inline(always)]
        fn splat(self, word: f32) -> __m512 {
            // SAFETY: the processor has the instruction.
            unsafe { _mm512_set1_ps(word) }
        }

        #[inline(always)]
        fn mul_add(self, a: __m512, b: __m512, sums: __m512) -> __m512 {
            // SAFETY: as above, and any bits are valid in either type of vector.
            unsafe {
                _mm512_dpbf16_ps(sums, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b))
            }
        }

        #[inline(always)]
        fn add(self, sums: __m512, others: __m512) -> __m512 {
            // SAFETY: as above.
            unsafe { _mm512_add_ps(sums, others) }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod pairs {
    pub fn are_fast(_: pulp::Arch) -> bool {
        false
    }
}

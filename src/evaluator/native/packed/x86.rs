//! [`Lanes`] in AVX-512 and in AVX2.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::lanes::{LANES, Lanes, WithLanes};

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

pub fn has_avx512() -> bool {
    has_avx2()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
}

/// # Safety
/// As for [`WithLanes::run`], and the processor [has the instructions](has_avx2).
#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn with_avx2(work: impl WithLanes) {
    // SAFETY: the caller's promise.
    unsafe { work.run(Avx2) }
}

/// # Safety
/// As for [`WithLanes::run`], and the processor [has the instructions](has_avx512).
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl")]
pub unsafe fn with_avx512(work: impl WithLanes) {
    // SAFETY: the caller's promise.
    unsafe { work.run(Avx512) }
}

/// Defines methods whose bodies call intrinsics.
macro_rules! instructions {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($parameter: $type),*) -> $result {
            // SAFETY: `self` shows that the processor has the instructions, and none takes a pointer.
            unsafe { $body }
        }
    )*};
}

/// Only [`with_avx512`] makes one.
#[derive(Clone, Copy)]
struct Avx512;

const FIRST_16: [f32; LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

impl Lanes for Avx512 {
    type Floats = __m512;
    type Ints = __m512i;
    const REGISTERS: usize = 32;

    instructions! {
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn total(floats: __m512) -> f32 { _mm512_reduce_add_ps(floats) }
        fn widen_f16(bits: [u16; LANES]) -> __m512 { _mm512_cvtph_ps(cast(bits)) }
        fn widen_bf16(bits: [u16; LANES]) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(cast(bits))))
        }
        fn widen_i8(bytes: [u8; LANES]) -> __m512i { _mm512_cvtepi8_epi32(cast(bytes)) }
        fn to_floats(ints: __m512i) -> __m512 { _mm512_cvtepi32_ps(ints) }
        fn shift_right(ints: __m512i, count: u32) -> __m512i {
            _mm512_srl_epi32(ints, _mm_cvtsi32_si128(count as i32))
        }
        fn low_nibbles(ints: __m512i) -> __m512i { _mm512_and_si512(ints, _mm512_set1_epi32(15)) }
        fn with_fifth_bits(ints: __m512i, lanes: u16) -> __m512i {
            _mm512_mask_or_epi32(ints, lanes, ints, _mm512_set1_epi32(16))
        }
        fn bit_of_each(bytes: [u8; LANES], bit: u32) -> u16 {
            _mm_test_epi8_mask(cast(bytes), _mm_set1_epi8(1 << bit))
        }

        // The function makes a table of all its values, which the lanes that have one scale share.
        fn map_4_bits(ints: __m512i, function: impl Fn(__m512) -> __m512) -> __m512 {
            _mm512_permutexvar_ps(ints, function(cast(FIRST_16)))
        }
        fn map_5_bits(ints: __m512i, fifth_bits: u16, function: impl Fn(__m512) -> __m512) -> __m512 {
            let lower = _mm512_permutexvar_ps(ints, function(cast(FIRST_16)));
            let upper_table = function(_mm512_add_ps(cast(FIRST_16), _mm512_set1_ps(16.0)));
            _mm512_mask_permutexvar_ps(lower, fifth_bits, ints, upper_table)
        }
    }
}

/// Only [`with_avx2`] makes one.
#[derive(Clone, Copy)]
struct Avx2;

/// Evaluates `$body` for the lower and for the upper eight lanes.
macro_rules! halves {
    ($half:ident => $body:expr) => {
        [
            {
                let $half = 0;
                $body
            },
            {
                let $half = 1;
                $body
            },
        ]
    };
}

impl Lanes for Avx2 {
    type Floats = [__m256; 2];
    type Ints = [__m256i; 2];
    const REGISTERS: usize = 8;

    instructions! {
        fn splat(value: f32) -> Self::Floats { [_mm256_set1_ps(value); 2] }
        fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats {
            halves!(half => _mm256_add_ps(a[half], b[half]))
        }
        fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats {
            halves!(half => _mm256_mul_ps(a[half], b[half]))
        }
        fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
            halves!(half => _mm256_fmadd_ps(a[half], b[half], c[half]))
        }
        fn total(floats: Self::Floats) -> f32 {
            let [low, high] = cast(_mm256_add_ps(floats[0], floats[1]));
            let [a, b, c, d]: [f32; 4] = cast(_mm_add_ps(low, high));
            (a + c) + (b + d)
        }
        fn widen_f16(bits: [u16; LANES]) -> Self::Floats {
            let bits: [__m128i; 2] = cast(bits);
            halves!(half => _mm256_cvtph_ps(bits[half]))
        }
        fn widen_bf16(bits: [u16; LANES]) -> Self::Floats {
            let bits: [__m128i; 2] = cast(bits);
            halves!(half => _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits[half]))))
        }
        fn widen_i8(bytes: [u8; LANES]) -> Self::Ints {
            let bytes: [i64; 2] = cast(bytes);
            halves!(half => _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(bytes[half])))
        }
        fn to_floats(ints: Self::Ints) -> Self::Floats { halves!(half => _mm256_cvtepi32_ps(ints[half])) }
        fn shift_right(ints: Self::Ints, count: u32) -> Self::Ints {
            halves!(half => _mm256_srl_epi32(ints[half], _mm_cvtsi32_si128(count as i32)))
        }
        fn low_nibbles(ints: Self::Ints) -> Self::Ints {
            halves!(half => _mm256_and_si256(ints[half], _mm256_set1_epi32(15)))
        }
        fn with_fifth_bits(ints: Self::Ints, lanes: u16) -> Self::Ints {
            let counts: [__m256i; 2] = cast([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
            let bits = _mm256_set1_epi32(i32::from(lanes) << 4);
            halves!(half => {
                let fifth_bits = _mm256_and_si256(_mm256_srlv_epi32(bits, counts[half]), _mm256_set1_epi32(16));
                _mm256_or_si256(ints[half], fifth_bits)
            })
        }
        fn bit_of_each(bytes: [u8; LANES], bit: u32) -> u16 {
            _mm_movemask_epi8(_mm_sll_epi16(cast(bytes), _mm_cvtsi32_si128(7 - bit as i32))) as u16
        }
    }
}

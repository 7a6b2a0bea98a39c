//! Elementary functions, float conversions and random bits, for `scalar_ops`. They are written without
//! branches or calls, so that loops over them vectorise. The tests bound their errors.

pub mod float16;
pub mod float32;
pub mod float64;

use crate::graph::{THREEFRY_PARITY, THREEFRY_ROTATIONS};

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011). `kernels/prelude.cl` has the same.
#[inline(always)]
pub fn threefry(key: u64, counter: u64) -> u64 {
    join(threefry_words(split(key), split(counter)))
}

/// [`threefry`] of each pair. The words lie apart on the way, so that a vector holds twice as many.
#[inline(always)]
pub fn threefry_all(keys: &[u64], counters: &[u64], out: &mut [u64]) {
    const CHUNK: usize = 128;
    let [key_low, key_high, low, high] = &mut [[0; CHUNK]; 4];
    for ((keys, counters), out) in keys.chunks(CHUNK).zip(counters.chunks(CHUNK)).zip(out.chunks_mut(CHUNK)) {
        let len = out.len();
        for at in 0..len {
            [key_low[at], key_high[at]] = split(keys[at]);
            [low[at], high[at]] = split(counters[at]);
        }
        for at in 0..len.next_multiple_of(16).min(CHUNK) {
            [low[at], high[at]] = threefry_words([key_low[at], key_high[at]], [low[at], high[at]]);
        }
        for at in 0..len {
            out[at] = join([low[at], high[at]]);
        }
    }
}

#[inline(always)]
fn split(number: u64) -> [u32; 2] {
    [number as u32, (number >> 32) as u32]
}

#[inline(always)]
fn join([low, high]: [u32; 2]) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
fn threefry_words(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    let keys = [key[0], key[1], THREEFRY_PARITY ^ key[0] ^ key[1]];
    let mut words = [counter[0].wrapping_add(keys[0]), counter[1].wrapping_add(keys[1])];
    // Written out, since a loop that is left rolled stops the one around it from vectorising.
    macro_rules! rounds {
        ($($group:literal: $($round:literal)*;)*) => {$(
            $(
                words[0] = words[0].wrapping_add(words[1]);
                words[1] = words[1].rotate_left(const { THREEFRY_ROTATIONS[($group - 1) % 2][$round] }) ^ words[0];
            )*
            words[0] = words[0].wrapping_add(keys[$group % 3]);
            words[1] = words[1].wrapping_add(keys[($group + 1) % 3]).wrapping_add($group);
        )*};
    }
    rounds!(1: 0 1 2 3; 2: 0 1 2 3; 3: 0 1 2 3; 4: 0 1 2 3; 5: 0 1 2 3;);
    words
}

/// By Horner's rule, with the coefficients from the constant one up.
macro_rules! polynomial {
    ($x:expr; $last:expr) => { $last };
    ($x:expr; $first:expr, $($rest:expr),+) => { $x.mul_add(polynomial!($x; $($rest),+), $first) };
}
use polynomial;

#[cfg(test)]
mod tests {
    use super::{float16, float32, float64};

    const SPECIALS: [f32; 12] =
        [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 1e-45];

    fn singles(step: usize) -> impl Iterator<Item = f32> + Clone {
        (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(SPECIALS)
    }

    fn ulps(got: f32, exact: f64) -> u32 {
        if got.is_nan() && exact.is_nan() { 0 } else { got.to_bits().abs_diff((exact as f32).to_bits()) }
    }

    #[test]
    fn float32_functions_keep_their_bounds_over_the_whole_range() {
        type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64, u32);
        let cases: [Case; 12] = [
            ("exp", float32::exp, f64::exp, 1),
            ("expm1", float32::expm1, f64::exp_m1, 2),
            ("log", float32::log, f64::ln, 1),
            ("log1p", float32::log1p, f64::ln_1p, 2),
            ("tanh", float32::tanh, f64::tanh, 2),
            ("sigmoid", float32::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 3),
            ("erf", float32::erf, libm::erf, 3),
            ("erfc", float32::erfc, libm::erfc, 6),
            ("sin", |x| if float32::is_huge_angle(x) { x.sin() } else { float32::sin(x) }, f64::sin, 2),
            ("cos", |x| if float32::is_huge_angle(x) { x.cos() } else { float32::cos(x) }, f64::cos, 2),
            ("log2", float32::log2, f64::log2, 1),
            ("log10", float32::log10, f64::log10, 1),
        ];
        for (name, ours, exact, bound) in cases {
            let worst = singles(1021).map(|x| (ulps(ours(x), exact(x.into())), x.to_bits())).max().unwrap();
            assert!(worst.0 <= bound, "{name}({:e}) is off by {} ulp", f32::from_bits(worst.1), worst.0);
        }
    }

    #[test]
    fn a_power_is_within_one_ulp() {
        let exponents = singles(9_999_991).chain((-40..40).map(|quarters| quarters as f32 / 4.0));
        for (x, y) in singles(999_983).flat_map(|x| exponents.clone().map(move |y| (x, y))) {
            assert!(ulps(float32::pow(x, y), f64::from(x).powf(y.into())) <= 1, "{x:e} ** {y:e}");
        }
    }

    #[test]
    fn float64_functions_stay_near_the_system_library() {
        type Case = (fn(f64) -> f64, fn(f64) -> f64, u64);
        let cases: [Case; 5] = [
            (float64::exp, f64::exp, 1),
            (float64::log, f64::ln, 1),
            (float64::tanh, f64::tanh, 4),
            (|x| if float64::is_huge_angle(x) { x.sin() } else { float64::sin(x) }, f64::sin, 2),
            (|x| if float64::is_huge_angle(x) { x.cos() } else { float64::cos(x) }, f64::cos, 2),
        ];
        let near_zeros = (0..600_000_000).step_by(9973).map(|n| f64::from(n) * std::f64::consts::FRAC_PI_2);
        let doubles = (0..=u64::MAX).step_by((1 << 44) + 12345).map(f64::from_bits);
        for x in doubles.chain(near_zeros).chain(singles(4099).map(f64::from)) {
            for (ours, exact, bound) in cases {
                let got = ours(x);
                let want = exact(x);
                assert!(
                    (got.is_nan() && want.is_nan()) || got.to_bits().abs_diff(want.to_bits()) <= bound,
                    "at {x:e}"
                );
            }
        }
    }

    #[test]
    fn narrow_floats_convert_as_the_half_crate_does() {
        use half::{bf16, f16};
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        assert!((0..=u16::MAX).map(f16::from_bits).all(|x| same(float16::from_f16(x), x.to_f32())));
        for x in singles(1024).chain(singles(4099)) {
            assert!(same(float16::to_f16(x).to_f32(), f16::from_f32(x).to_f32()), "{x:e}");
            assert!(same(float16::from_bf16(float16::to_bf16(x)), bf16::from_f32(x).to_f32()), "{x:e}");
        }
    }

    #[test]
    fn threefry_gives_the_published_answers() {
        assert_eq!(super::threefry(0, 0), 0x99ba_4efe_6b20_0159);
        assert_eq!(super::threefry(u64::MAX, u64::MAX), 0xbb00_2be7_1cb9_96fc);
    }
}

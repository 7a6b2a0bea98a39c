//! Float32 functions written without branches or calls, so that loops over them vectorise.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// ln 2 in two parts. The first has so few bits that its multiples are exact.
const LN_2_HIGH: f32 = 0.693_359_4;
const LN_2_LOW: f32 = -2.121_944_4e-4;
/// Adding this leaves the nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum * x + coefficients[power];
    }
    sum
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let x = x.clamp(-105.0, 89.0);
    let shifted = x * LOG2_E + ROUNDER;
    let (whole, exponent) = (shifted - ROUNDER, shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32);
    let rest = x - whole * LN_2_HIGH - whole * LN_2_LOW;
    let series =
        polynomial(rest, [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    // Scaled in two steps, since either end of the range lies outside the normal exponents.
    series * power_of_two(exponent >> 1) * power_of_two(exponent.wrapping_sub(exponent >> 1))
}

#[inline(always)]
pub fn log(x: f32) -> f32 {
    let is_subnormal = x < f32::MIN_POSITIVE;
    let bits = (if is_subnormal { x * 8_388_608.0 } else { x }).to_bits() as i32;
    let exponent = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let fraction = f32::from_bits(bits.wrapping_sub(exponent << 23) as u32);
    let whole = (exponent - if is_subnormal { 23 } else { 0 }) as f32;
    let s = (fraction - 1.0) / (fraction + 1.0);
    let series = s * polynomial(s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        f32::NAN
    } else {
        x
    };
    if x > 0.0 && x < f32::INFINITY { whole * LN_2_HIGH + (series + whole * LN_2_LOW) } else { special }
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let terms = [
        1.0,
        -1.0 / 3.0,
        2.0 / 15.0,
        -17.0 / 315.0,
        62.0 / 2835.0,
        -1382.0 / 155_925.0,
        21844.0 / 6_081_075.0,
    ];
    let near_zero = x * polynomial(x * x, terms);
    let elsewhere = (1.0 - 2.0 / (exp(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.4 { near_zero } else { elsewhere }
}

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011). `kernels/prelude.cl` has its twin.
#[inline(always)]
pub fn threefry(key: u64, counter: u64) -> u64 {
    let keys = [key as u32, (key >> 32) as u32, 0x1BD1_1BDA ^ key as u32 ^ (key >> 32) as u32];
    let (mut low, mut high) =
        ((counter as u32).wrapping_add(keys[0]), ((counter >> 32) as u32).wrapping_add(keys[1]));
    for group in 1..=5 {
        for rotation in if group % 2 == 1 { [13, 15, 26, 6] } else { [17, 29, 16, 24] } {
            low = low.wrapping_add(high);
            high = high.rotate_left(rotation) ^ low;
        }
        low = low.wrapping_add(keys[group % 3]);
        high = high.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    u64::from(high) << 32 | u64::from(low)
}

#[cfg(test)]
mod tests {
    fn worst_ulps(ours: fn(f32) -> f32, exact: fn(f64) -> f64) -> u32 {
        let specials = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 1.0];
        let inputs = (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(specials);
        let distance = |x: f32| match (ours(x), exact(x.into()) as f32) {
            (got, want) if got.is_nan() && want.is_nan() => 0,
            (got, want) => got.to_bits().abs_diff(want.to_bits()),
        };
        inputs.map(distance).max().unwrap()
    }

    #[test]
    fn within_a_few_ulp_of_float64_over_the_whole_range() {
        assert!(worst_ulps(super::exp, f64::exp) <= 2);
        assert!(worst_ulps(super::log, f64::ln) <= 3);
        assert!(worst_ulps(super::tanh, f64::tanh) <= 4);
    }

    #[test]
    fn threefry_gives_the_published_answers() {
        assert_eq!(super::threefry(0, 0), 0x99ba_4efe_6b20_0159);
        assert_eq!(super::threefry(u64::MAX, u64::MAX), 0xbb00_2be7_1cb9_96fc);
    }
}

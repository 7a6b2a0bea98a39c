//! Conversions between float32 and the 16-bit floats, rounding to the nearest and ties to even.

use half::{bf16, f16};

const EXPONENT_MASK: u32 = 0x7F80_0000;
/// 2^112, the ratio of the two formats' smallest normal numbers.
const RESCALE: f32 = f32::from_bits(239 << 23);
/// Of float16.
const MIN_NORMAL: f32 = 1.0 / 16384.0;
const F16_NAN: u32 = 0x7E00;
const BF16_NAN: u32 = 0x7FC0;

#[inline(always)]
pub fn from_bf16(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

#[inline(always)]
pub fn to_bf16(x: f32) -> bf16 {
    let rounded = x.to_bits().wrapping_add(0x7FFF + (x.to_bits() >> 16 & 1)) >> 16;
    bf16::from_bits((if x.is_nan() { BF16_NAN } else { rounded }) as u16)
}

#[inline(always)]
pub fn from_f16(x: f16) -> f32 {
    let sign = u32::from(x.to_bits() & 0x8000) << 16;
    let shifted = u32::from(x.to_bits() & 0x7FFF) << 13;
    let magnitude = if shifted >= 0x7C00 << 13 {
        shifted | EXPONENT_MASK
    } else {
        (f32::from_bits(shifted) * RESCALE).to_bits()
    };
    f32::from_bits(sign | magnitude)
}

#[inline(always)]
pub fn to_f16(x: f32) -> f16 {
    // Adding a power of two 13 places up pushes out the bits that float16 lacks, and leaves the rest lowest.
    let magnitude = if x.abs() < 65536.0 { x.abs() } else { 65536.0 };
    let exponent = (if magnitude > MIN_NORMAL { magnitude } else { MIN_NORMAL }).to_bits() & EXPONENT_MASK;
    let rounder = exponent + (13 << 23);
    let significand = (magnitude + f32::from_bits(rounder)).to_bits() - rounder;
    let bits = ((exponent - MIN_NORMAL.to_bits()) >> 13) + significand;
    let sign = x.to_bits() >> 16 & 0x8000;
    f16::from_bits((sign | if x.is_nan() { F16_NAN } else { bits }) as u16)
}

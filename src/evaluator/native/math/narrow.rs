//! Conversions between float32 and the 16-bit floats, rounding to the nearest and ties to even.

use half::{bf16, f16};

const EXPONENT: u32 = 0x7F80_0000;
/// 2^112, the ratio of the two formats' smallest normal numbers.
const RESCALE: f32 = f32::from_bits(239 << 23);
const SMALLEST_NORMAL: f32 = 1.0 / 16384.0;

#[inline(always)]
pub fn from_bf16(x: bf16) -> f32 {
    f32::from_bits(u32::from(x.to_bits()) << 16)
}

#[inline(always)]
pub fn to_bf16(x: f32) -> bf16 {
    let rounded = x.to_bits().wrapping_add(0x7FFF + (x.to_bits() >> 16 & 1)) >> 16;
    bf16::from_bits((if x.is_nan() { 0x7FC0 } else { rounded }) as u16)
}

#[inline(always)]
pub fn from_f16(x: f16) -> f32 {
    let (sign, shifted) = (u32::from(x.to_bits() & 0x8000) << 16, u32::from(x.to_bits() & 0x7FFF) << 13);
    let size = if shifted >= 0x7C00 << 13 {
        shifted | EXPONENT
    } else {
        (f32::from_bits(shifted) * RESCALE).to_bits()
    };
    f32::from_bits(sign | size)
}

#[inline(always)]
pub fn to_f16(x: f32) -> f16 {
    // Adding a power of two 13 places up pushes out the bits that float16 lacks, and leaves the rest lowest.
    let size = if x.abs() < 65536.0 { x.abs() } else { 65536.0 };
    let exponent = (if size > SMALLEST_NORMAL { size } else { SMALLEST_NORMAL }).to_bits() & EXPONENT;
    let pusher = exponent + (13 << 23);
    let bits =
        ((exponent - SMALLEST_NORMAL.to_bits()) >> 13) + ((size + f32::from_bits(pusher)).to_bits() - pusher);
    f16::from_bits((x.to_bits() >> 16 & 0x8000 | if x.is_nan() { 0x7E00 } else { bits }) as u16)
}

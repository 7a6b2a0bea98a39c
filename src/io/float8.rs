//! Widens the 8-bit float formats to bfloat16, which holds every value of each exactly.

use half::bf16;

use crate::array::{Array, DType};
use crate::error::Result;

/// Named by their bits of exponent and of mantissa. `Fnuz` is finite, with NaN in place of -0.
#[derive(Clone, Copy)]
pub enum Float8 {
    E4M3,
    E5M2,
    E4M3Fnuz,
    E5M2Fnuz,
    /// A power of two, which scales a block of a microscaling format.
    E8M0,
}

impl Float8 {
    /// `codes` is a uint8 array.
    pub fn widen(self, codes: &Array) -> Result<Array> {
        let table: [bf16; 256] = std::array::from_fn(|code| bf16::from_f64(self.value(code as u8)));
        Array::filled_by(DType::BF16, codes.dims(), |bytes| {
            let elements: &mut [bf16] = bytemuck::cast_slice_mut(bytes);
            for (element, &code) in elements.iter_mut().zip(codes.bytes()) {
                *element = table[usize::from(code)];
            }
            Ok(())
        })
    }

    fn value(self, code: u8) -> f64 {
        let sign = if code & 0x80 == 0 { 1.0 } else { -1.0 };
        let finite = |mantissa_bits: i32, bias: i32| {
            let exponent = i32::from(code & 0x7f) >> mantissa_bits;
            let mantissa = i32::from(code) & ((1 << mantissa_bits) - 1);
            let leading_bit = i32::from(exponent > 0) << mantissa_bits;
            sign * libm::ldexp(f64::from(leading_bit + mantissa), exponent.max(1) - bias - mantissa_bits)
        };
        match (self, code) {
            (Float8::E4M3, 0x7f | 0xff) => f64::NAN,
            (Float8::E4M3, _) => finite(3, 7),
            (Float8::E5M2, 0x7c | 0xfc) => sign * f64::INFINITY,
            (Float8::E5M2, 0x7d..=0x7f | 0xfd..) => f64::NAN,
            (Float8::E5M2, _) => finite(2, 15),
            (Float8::E4M3Fnuz | Float8::E5M2Fnuz, 0x80) => f64::NAN,
            (Float8::E4M3Fnuz, _) => finite(3, 8),
            (Float8::E5M2Fnuz, _) => finite(2, 16),
            (Float8::E8M0, 0xff) => f64::NAN,
            (Float8::E8M0, _) => libm::ldexp(1.0, i32::from(code) - 127),
        }
    }
}

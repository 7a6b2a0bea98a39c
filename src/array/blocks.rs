//! The block types of quantised tensors, as GGUF files hold them, and the quantisers of the two simplest.
//!
//! A block holds 32 or 256 neighbours of a row as small integers, with the scales that make floats of them. Each
//! evaluator has its own code to unpack them.

use half::f16;

use super::{Array, DType, Dims};
use crate::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "they are spelled as in GGUF")]
pub enum BlockType {
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q4_K,
    Q5_K,
    Q6_K,
}

/// The elements in a block of a type that [`quantize`] makes.
const SHORT_BLOCK: usize = BlockType::Q8_0.len();

impl BlockType {
    pub fn name(self) -> &'static str {
        match self {
            BlockType::Q8_0 => "q8_0",
            BlockType::Q4_0 => "q4_0",
            BlockType::Q4_1 => "q4_1",
            BlockType::Q5_0 => "q5_0",
            BlockType::Q5_1 => "q5_1",
            BlockType::Q4_K => "q4_k",
            BlockType::Q5_K => "q5_k",
            BlockType::Q6_K => "q6_k",
        }
    }

    /// The elements in a block.
    pub const fn len(self) -> usize {
        match self {
            BlockType::Q8_0 | BlockType::Q4_0 | BlockType::Q4_1 | BlockType::Q5_0 | BlockType::Q5_1 => 32,
            BlockType::Q4_K | BlockType::Q5_K | BlockType::Q6_K => 256,
        }
    }

    /// The size of a block.
    pub const fn bytes(self) -> usize {
        match self {
            BlockType::Q8_0 => 34,
            BlockType::Q4_0 => 18,
            BlockType::Q4_1 => 20,
            BlockType::Q5_0 => 22,
            BlockType::Q5_1 => 24,
            BlockType::Q4_K => 144,
            BlockType::Q5_K => 176,
            BlockType::Q6_K => 210,
        }
    }

    /// How many elements some whole blocks hold.
    pub fn elements_in(self, bytes: usize) -> usize {
        bytes / self.bytes() * self.len()
    }

    /// The shape of the bytes that hold a tensor of these dims.
    pub fn packed_dims(self, dims: &[usize]) -> Result<Dims> {
        let mut packed = Dims::from_slice(dims);
        match packed.last_mut() {
            Some(last) if last.is_multiple_of(self.len()) => *last = *last / self.len() * self.bytes(),
            _ => bail!(
                "{} needs a last axis that is a multiple of {}, not the shape {dims:?}",
                self.name(),
                self.len()
            ),
        }
        Ok(packed)
    }
}

/// The blocks for a float32 array, with the rounding of ggml's reference quantisers. The type is `Q8_0` or `Q4_0`.
pub fn quantize(array: &Array, block_type: BlockType) -> Result<Array> {
    let fill_block = if block_type == BlockType::Q8_0 { fill_q8_0 } else { fill_q4_0 };
    Array::filled_by(DType::U8, &block_type.packed_dims(array.dims())?, |bytes| {
        let (groups, _) = array.elements::<f32>().as_chunks::<SHORT_BLOCK>();
        for (values, block) in groups.iter().zip(bytes.chunks_exact_mut(block_type.bytes())) {
            let (scale_bytes, quants) = block.split_at_mut(size_of::<f16>());
            // The bits of magnitudes are in their order, with NaN last.
            let largest = values.iter().map(|value| value.abs().to_bits()).max();
            let extreme = values.iter().find(|value| Some(value.abs().to_bits()) == largest);
            let extreme = *extreme.expect("one is the largest");
            let scale = f16::from_f32(fill_block(values, extreme, quants));
            if !scale.is_finite() {
                bail!("{} cannot hold the value {extreme}", block_type.name());
            }
            scale_bytes.copy_from_slice(&scale.to_le_bytes());
        }
        Ok(())
    })
}

fn reciprocal_or_zero(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}

/// `extreme` is the first value of the largest magnitude. It gives the scale.
fn fill_q8_0(values: &[f32; SHORT_BLOCK], extreme: f32, quants: &mut [u8]) -> f32 {
    let scale = extreme.abs() / 127.0;
    let factor = reciprocal_or_zero(scale);
    for (quant, value) in quants.iter_mut().zip(values) {
        *quant = (value * factor).round() as i8 as u8;
    }
    scale
}

/// The same. The first half of the values go into the low nibbles, and the second into the high ones.
fn fill_q4_0(values: &[f32; SHORT_BLOCK], extreme: f32, quants: &mut [u8]) -> f32 {
    let scale = extreme / -8.0;
    let factor = reciprocal_or_zero(scale);
    let nibble = |value: &f32| ((value * factor + 8.5) as u8).min(15);
    let (low, high) = values.split_at(SHORT_BLOCK / 2);
    for (quant, (low, high)) in quants.iter_mut().zip(low.iter().zip(high)) {
        *quant = nibble(low) | nibble(high) << 4;
    }
    scale
}

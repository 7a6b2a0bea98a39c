//! How each block type turns into vectors of float32. The 16-bit floats count as blocks too, with no scale.
//!
//! Every product of a scale and an integer here is exact, so all kinds of [`Lanes`] give the same bits.

use std::array::from_fn;

use bytemuck::Pod;
use half::f16;

use super::lanes::{LANES, Lanes};
use crate::array::BlockType;

/// Takes the vectors of a block.
pub trait Consumer<L: Lanes> {
    /// The two vectors that hold the block's elements from `first` on.
    fn take(&mut self, first: usize, vectors: [L::Floats; 2]);
}

pub trait Format {
    /// The elements in a block.
    const LEN: usize;
    const BYTES: usize;

    /// # Safety
    /// The block is readable.
    unsafe fn unpack<L: Lanes>(lanes: L, block: *const u8, consumer: &mut impl Consumer<L>);
}

/// # Safety
/// It lies within the block.
#[inline(always)]
unsafe fn field<T: Pod>(block: *const u8, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { block.add(offset).cast::<T>().read_unaligned() }
}

/// Declares a format by the fields of its blocks, which lie one after another, and by what unpacks those.
macro_rules! format {
    (
        $(#[$doc:meta])*
        $name:ident: $len:expr, $bytes:expr, { $($field:ident: $type:ty),* }, |$lanes:ident, $consumer:ident| $body:block
    ) => {
        $(#[$doc])*
        #[allow(non_camel_case_types, reason = "it is spelled as in GGUF")]
        pub struct $name;

        const _: () = assert!(0 $(+ size_of::<$type>())* == $bytes);

        impl Format for $name {
            const LEN: usize = $len;
            const BYTES: usize = $bytes;

            #[inline(always)]
            #[allow(unused_assignments, reason = "no field follows the last")]
            unsafe fn unpack<L: Lanes>($lanes: L, block: *const u8, $consumer: &mut impl Consumer<L>) {
                let mut offset = 0;
                $(
                    // SAFETY: the caller's promise, and the fields fill a block.
                    let $field: $type = unsafe { field(block, offset) };
                    offset += size_of::<$type>();
                )*
                $body
            }
        }
    };
}

/// A byte for each lane.
type Bytes = [u8; LANES];

format! {
    F16: 32, 64, { halves: [[u16; LANES]; 2] }, |lanes, consumer| {
        consumer.take(0, [lanes.widen_f16(halves[0]), lanes.widen_f16(halves[1])]);
    }
}

format! {
    BF16: 32, 64, { halves: [[u16; LANES]; 2] }, |lanes, consumer| {
        consumer.take(0, [lanes.widen_bf16(halves[0]), lanes.widen_bf16(halves[1])]);
    }
}

format! {
    /// `scale * quant`, with signed bytes.
    Q8_0: BlockType::Q8_0.len(), BlockType::Q8_0.bytes(), { scale: u16, quants: [Bytes; 2] }, |lanes, consumer| {
        let scale = splat_half(lanes, scale);
        consumer.take(0, [scaled(lanes, quants[0], scale), scaled(lanes, quants[1], scale)]);
    }
}

format! {
    /// `scale * (quant - 8)`. The low nibbles are the first half of the block.
    Q4_0: BlockType::Q4_0.len(), BlockType::Q4_0.bytes(), { scale: u16, nibbles: Bytes }, |lanes, consumer| {
        consumer.take(0, of_4_bits(lanes, nibbles, centred(lanes, splat_half(lanes, scale), 8.0)));
    }
}

format! {
    /// `scale * quant + minimum`.
    Q4_1: BlockType::Q4_1.len(), BlockType::Q4_1.bytes(), { scale: u16, minimum: u16, nibbles: Bytes }, |lanes, consumer| {
        let value = affine(lanes, splat_half(lanes, scale), splat_half(lanes, minimum));
        consumer.take(0, of_4_bits(lanes, nibbles, value));
    }
}

format! {
    /// `scale * (quant - 16)`.
    Q5_0: BlockType::Q5_0.len(), BlockType::Q5_0.bytes(),
    { scale: u16, fifth_bits: [u16; 2], nibbles: Bytes }, |lanes, consumer| {
        let value = centred(lanes, splat_half(lanes, scale), 16.0);
        consumer.take(0, of_5_bits(lanes, nibbles, fifth_bits, value));
    }
}

format! {
    /// `scale * quant + minimum`.
    Q5_1: BlockType::Q5_1.len(), BlockType::Q5_1.bytes(),
    { scale: u16, minimum: u16, fifth_bits: [u16; 2], nibbles: Bytes }, |lanes, consumer| {
        let value = affine(lanes, splat_half(lanes, scale), splat_half(lanes, minimum));
        consumer.take(0, of_5_bits(lanes, nibbles, fifth_bits, value));
    }
}

format! {
    /// Eight groups of 32, each `scale * quant - minimum`. Two groups share 32 bytes, the first in the low nibbles.
    Q4_K: BlockType::Q4_K.len(), BlockType::Q4_K.bytes(),
    { factors: [u16; 2], scales: [u32; 3], nibbles: [[Bytes; 2]; 4] }, |lanes, consumer| {
        let scales = GroupScales::new(lanes, factors, scales);
        for (pair, bytes) in nibbles.into_iter().enumerate() {
            let low = [lanes.widen_i8(bytes[0]), lanes.widen_i8(bytes[1])];
            let high = [lanes.shift_right(low[0], 4), lanes.shift_right(low[1], 4)];
            for (group, ints) in [(2 * pair, low), (2 * pair + 1, high)] {
                let value = scales.value_in(lanes, group);
                consumer.take(32 * group, [lanes.map_4_bits(ints[0], value), lanes.map_4_bits(ints[1], value)]);
            }
        }
    }
}

format! {
    /// The same with fifth bits, of which each group has one in each of 32 bytes.
    Q5_K: BlockType::Q5_K.len(), BlockType::Q5_K.bytes(),
    { factors: [u16; 2], scales: [u32; 3], fifth_bits: [Bytes; 2], nibbles: [[Bytes; 2]; 4] }, |lanes, consumer| {
        let scales = GroupScales::new(lanes, factors, scales);
        for (pair, bytes) in nibbles.into_iter().enumerate() {
            let low = [lanes.widen_i8(bytes[0]), lanes.widen_i8(bytes[1])];
            let high = [lanes.shift_right(low[0], 4), lanes.shift_right(low[1], 4)];
            for (group, ints) in [(2 * pair, low), (2 * pair + 1, high)] {
                let value = scales.value_in(lanes, group);
                let first = lanes.map_5_bits(ints[0], lanes.bit_of_each(fifth_bits[0], group as u32), value);
                let second = lanes.map_5_bits(ints[1], lanes.bit_of_each(fifth_bits[1], group as u32), value);
                consumer.take(32 * group, [first, second]);
            }
        }
    }
}

format! {
    /// Sixteen groups of 16, each `factor * scale * (quant - 32)`. Each half of the block has 64 bytes of nibbles, and
    /// 32 bytes with the two upper bits of four elements each.
    Q6_K: BlockType::Q6_K.len(), BlockType::Q6_K.bytes(),
    { nibbles: [[[u8; 32]; 2]; 2], upper_bits: [[u8; 32]; 2], scales: Bytes, factor: u16 }, |lanes, consumer| {
        let scales: [f32; LANES] = bytemuck::cast(scaled(lanes, scales, splat_half(lanes, factor)));
        for half in 0..2 {
            for quarter in 0..4 {
                let mut quants = [0u8; 32];
                for (at, quant) in quants.iter_mut().enumerate() {
                    let low = nibbles[half][quarter % 2][at] >> (quarter / 2 * 4) & 15;
                    let high = upper_bits[half][at] >> (2 * quarter) & 3;
                    *quant = (low | high << 4).wrapping_sub(32);
                }
                let quants: [Bytes; 2] = bytemuck::cast(quants);
                let group = 8 * half + 2 * quarter;
                let first = scaled(lanes, quants[0], lanes.splat(scales[group]));
                let second = scaled(lanes, quants[1], lanes.splat(scales[group + 1]));
                consumer.take(16 * group, [first, second]);
            }
        }
    }
}

/// From the bits of a float16. A load from a table leaves the vector units to the elements, and a tensor's scales
/// fall into few of its cache lines.
#[inline(always)]
fn splat_half<L: Lanes>(lanes: L, bits: u16) -> L::Floats {
    static VALUES: [f32; 1 << 16] = {
        let mut values = [0.0; 1 << 16];
        let mut bits = 0;
        while bits < values.len() {
            values[bits] = f16::from_bits(bits as u16).to_f32_const();
            bits += 1;
        }
        values
    };
    lanes.splat(VALUES[usize::from(bits)])
}

#[inline(always)]
fn scaled<L: Lanes>(lanes: L, signed_bytes: Bytes, scale: L::Floats) -> L::Floats {
    lanes.mul(lanes.to_floats(lanes.widen_i8(signed_bytes)), scale)
}

/// It subtracts before it multiplies, so that a zero has the sign of the scale.
#[inline(always)]
fn centred<L: Lanes>(lanes: L, scale: L::Floats, centre: f32) -> impl Fn(L::Floats) -> L::Floats + Copy {
    #[inline(always)]
    move |quants| lanes.mul(lanes.add(quants, lanes.splat(-centre)), scale)
}

#[inline(always)]
fn affine<L: Lanes>(lanes: L, scale: L::Floats, offset: L::Floats) -> impl Fn(L::Floats) -> L::Floats + Copy {
    #[inline(always)]
    move |quants| lanes.mul_add(quants, scale, offset)
}

/// The values of the low nibbles, and of the high ones.
#[inline(always)]
fn of_4_bits<L: Lanes>(
    lanes: L,
    nibbles: Bytes,
    value: impl Fn(L::Floats) -> L::Floats + Copy,
) -> [L::Floats; 2] {
    let low = lanes.widen_i8(nibbles);
    let high = lanes.shift_right(low, 4);
    [lanes.map_4_bits(low, value), lanes.map_4_bits(high, value)]
}

#[inline(always)]
fn of_5_bits<L: Lanes>(
    lanes: L,
    nibbles: Bytes,
    fifth_bits: [u16; 2],
    value: impl Fn(L::Floats) -> L::Floats + Copy,
) -> [L::Floats; 2] {
    let low = lanes.widen_i8(nibbles);
    let high = lanes.shift_right(low, 4);
    [lanes.map_5_bits(low, fifth_bits[0], value), lanes.map_5_bits(high, fifth_bits[1], value)]
}

/// The scales of a block's eight groups, and then their negated minimums.
struct GroupScales([f32; LANES]);

impl GroupScales {
    /// Each is a factor times six bits. Those of the first four groups lie in the low bits of the first two words.
    /// The others have their low bits in the third word, and their high bits in what is left of the first two.
    #[inline(always)]
    fn new<L: Lanes>(lanes: L, [scale, minimum]: [u16; 2], [first, second, third]: [u32; 3]) -> GroupScales {
        let early = |word: u32| word & 0x3F3F_3F3F;
        let late = |nibbles: u32, word: u32| nibbles & 0x0F0F_0F0F | word >> 2 & 0x3030_3030;
        let bytes =
            bytemuck::cast([early(first), late(third, first), early(second), late(third >> 4, second)]);
        let factors =
            lanes.widen_f16(from_fn(|lane| if lane < LANES / 2 { scale } else { minimum ^ 0x8000 }));
        GroupScales(bytemuck::cast(scaled(lanes, bytes, factors)))
    }

    #[inline(always)]
    fn value_in<L: Lanes>(&self, lanes: L, group: usize) -> impl Fn(L::Floats) -> L::Floats + Copy {
        affine(lanes, lanes.splat(self.0[group]), lanes.splat(self.0[LANES / 2 + group]))
    }
}

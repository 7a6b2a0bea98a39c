//! Each kind of lanes against the best one. Scripts reach only that, and `tests/cli/gguf.rs` checks it against the
//! `gguf` package.

use half::{bf16, f16};

use super::{Blocks, Dots, Level, Narrow};
use crate::array::BlockType::{self, *};
use crate::evaluator::native::launch::{Address, Matrix};

const ROWS: usize = 5;
const LEN: usize = 512;

fn noise(count: usize) -> impl Iterator<Item = u8> {
    (0..count as u64).map(|at| (at.pow(2).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8)
}

/// Each odd byte lacks the top bit of a float16's exponent, so every scale is finite.
fn random_blocks(block_type: BlockType) -> Vec<u8> {
    let bytes = noise(ROWS * LEN / block_type.len() * block_type.bytes());
    bytes.enumerate().map(|(at, byte)| if at % 2 == 1 { byte & 0xBF } else { byte }).collect()
}

fn unpacked(bytes: &[u8], block_type: BlockType, level: Level, elements: std::ops::Range<usize>) -> Vec<f32> {
    let mut out = vec![0.0; elements.len()];
    let blocks = Blocks { start: Address(bytes.as_ptr().cast_mut()), block_type, level };
    // SAFETY: the tests ask only for elements that the bytes hold.
    unsafe { blocks.unpack(elements.start, &mut out) };
    out
}

/// `weights` are the values of `bytes`. Only the first `len` of each row take part.
fn check_dots(bytes: &[u8], weights: &[f32], narrow: Narrow, len: usize) {
    for (level, vector_count) in Level::all().flat_map(|level| [1, 3, 6].map(|count| (level, count))) {
        let value =
            |(at, byte): (usize, u8)| if at % LEN < len { f32::from(byte) / 128.0 - 1.0 } else { 0.0 };
        let mut x: Vec<f32> = noise(vector_count * LEN).enumerate().map(value).collect();
        let mut out = vec![f32::NAN; vector_count * ROWS];
        let dots = Dots {
            rows: Matrix { start: Address(bytes.as_ptr().cast_mut()), pitch: (bytes.len() / ROWS) as isize },
            row_count: ROWS,
            vectors: Matrix {
                start: Address(x.as_mut_ptr().cast()),
                pitch: size_of::<[f32; LEN]>() as isize,
            },
            vector_count,
            len,
            out: out.as_mut_ptr(),
            out_strides: [1, ROWS],
        };
        // SAFETY: each of the three has that size.
        unsafe { dots.run(narrow, level) };
        for (at, &got) in out.iter().enumerate() {
            let factors = weights[at % ROWS * LEN..][..len].iter().zip(&x[at / ROWS * LEN..]);
            let terms = factors.map(|(&weight, &x)| f64::from(weight) * f64::from(x));
            let error = (f64::from(got) - terms.clone().sum::<f64>()).abs();
            assert!(error <= 1e-6 * terms.map(f64::abs).sum::<f64>(), "{level:?}, {vector_count} vectors");
        }
    }
}

#[test]
fn all_kinds_of_lanes_unpack_and_multiply_blocks_alike() {
    for block_type in [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K] {
        let bytes = random_blocks(block_type);
        let weights = unpacked(&bytes, block_type, Level::best(), 0..ROWS * LEN);
        for level in Level::all() {
            for elements in [0..ROWS * LEN, 7..9, 250..1031] {
                let got = unpacked(&bytes, block_type, level, elements.clone());
                let bits = bytemuck::cast_slice::<f32, u32>;
                assert!(bits(&got) == bits(&weights[elements]), "{block_type:?} with {level:?}");
            }
        }
        check_dots(&bytes, &weights, Narrow::Blocks(block_type), LEN);
    }
}

#[test]
fn rows_of_16_bit_floats_may_end_within_a_block() {
    let weights: Vec<f32> = noise(ROWS * LEN).map(|byte| f32::from(byte) - 100.0).collect();
    let halves: Vec<f16> = weights.iter().copied().map(f16::from_f32).collect();
    let brain_floats: Vec<bf16> = weights.iter().copied().map(bf16::from_f32).collect();
    for len in [LEN, 77, 5] {
        check_dots(bytemuck::cast_slice(&halves), &weights, Narrow::F16, len);
        check_dots(bytemuck::cast_slice(&brain_floats), &weights, Narrow::BF16, len);
    }
}

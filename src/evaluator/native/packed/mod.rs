//! Quantised tensors on the host. It unpacks runs of their elements for the fused kernels and for the GEMM's panels,
//! and multiplies their rows by a few vectors in place. The latter serves 16-bit floats too.

mod dots;
mod formats;
mod lanes;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::marker::PhantomData;

pub use dots::Dots;
use dots::DotsOf;
use formats::{Consumer, Format};
pub use lanes::Level;
use lanes::{Lanes, WithLanes};

use super::launch::Address;
use crate::array::BlockType;

/// The elements in the longest block.
const MAX_BLOCK_LEN: usize = 256;

/// Evaluates `$body` with `$F` naming the [`Format`] of a block type.
macro_rules! with_format {
    ($block_type:expr, $F:ident => $body:expr) => {
        with_format!($block_type, $F => $body; Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K)
    };
    ($block_type:expr, $F:ident => $body:expr; $($name:ident)*) => {
        match $block_type {
            $(BlockType::$name => {
                type $F = formats::$name;
                $body
            })*
        }
    };
}

/// What the rows of [`Dots`] hold.
#[derive(Clone, Copy)]
pub enum Narrow {
    F16,
    BF16,
    Blocks(BlockType),
}

impl Dots {
    /// # Safety
    /// The condition of [`Dots`] holds for rows of this kind. Rows of a block type have whole blocks.
    pub unsafe fn run(self, narrow: Narrow, level: Level) {
        // SAFETY: the caller's promise.
        unsafe {
            match narrow {
                Narrow::F16 => level.dispatch(DotsOf::<formats::F16>(self, PhantomData)),
                Narrow::BF16 => level.dispatch(DotsOf::<formats::BF16>(self, PhantomData)),
                Narrow::Blocks(kind) => {
                    with_format!(kind, F => level.dispatch(DotsOf::<F>(self, PhantomData)))
                }
            }
        }
    }
}

/// A buffer of blocks, whose elements are numbered from its start.
#[derive(Clone, Copy)]
pub struct Blocks {
    start: Address,
    block_type: BlockType,
    level: Level,
}

impl Blocks {
    pub fn new(start: Address, block_type: BlockType) -> Blocks {
        Blocks { start, block_type, level: Level::best() }
    }

    /// The block that holds an element.
    pub fn block_of(self, element: usize) -> Address {
        self.start.byte_offset((element / self.block_type.len() * self.block_type.bytes()) as isize)
    }

    /// Fills `out` with the elements from `first` on.
    ///
    /// # Safety
    /// Their blocks are readable.
    pub unsafe fn unpack(self, mut first: usize, mut out: &mut [f32]) {
        let block_len = self.block_type.len();
        while !out.is_empty() {
            let skipped = first % block_len;
            let has_whole_blocks = skipped == 0 && out.len() >= block_len;
            let len = if has_whole_blocks { out.len() / block_len * block_len } else { block_len - skipped };
            let part = out.split_off_mut(..len.min(out.len())).expect("it is no longer than `out`");
            if has_whole_blocks {
                // SAFETY: the caller's promise.
                unsafe { self.unpack_whole(first, part) };
            } else {
                let block = &mut [0.0; MAX_BLOCK_LEN][..block_len];
                // SAFETY: the caller's promise.
                unsafe { self.unpack_whole(first, block) };
                part.copy_from_slice(&block[skipped..][..part.len()]);
            }
            first += part.len();
        }
    }

    /// Fills `out` with the elements of these numbers, which mostly come in runs.
    ///
    /// # Safety
    /// Their blocks are readable.
    pub unsafe fn gather(self, elements: &[i64], mut out: &mut [f32]) {
        for run in elements.chunk_by(|element, next| element + 1 == *next) {
            let part = out.split_off_mut(..run.len()).expect("it has room for all");
            // SAFETY: the caller's promise.
            unsafe { self.unpack(run[0] as usize, part) };
        }
    }

    /// # Safety
    /// From the block of `element` on, as many as fill `out` are readable.
    unsafe fn unpack_whole(self, element: usize, out: &mut [f32]) {
        let from = self.block_of(element).0;
        // SAFETY: the caller's promise.
        with_format!(self.block_type, F => unsafe { self.level.dispatch(Unpack::<F>(from, out, PhantomData)) });
    }
}

/// Fills a slice from as many readable blocks as that takes.
struct Unpack<'a, F>(*const u8, &'a mut [f32], PhantomData<F>);

impl<F: Format> WithLanes for Unpack<'_, F> {
    #[inline(always)]
    unsafe fn run<L: Lanes>(self, lanes: L) {
        for (number, mut out) in self.1.chunks_exact_mut(F::LEN).enumerate() {
            // SAFETY: the condition of `Unpack`.
            unsafe { F::unpack(lanes, self.0.add(number * F::BYTES), &mut out) };
        }
    }
}

impl<L: Lanes> Consumer<L> for &mut [f32] {
    #[inline(always)]
    fn take(&mut self, first: usize, vectors: [L::Floats; 2]) {
        let floats: &[f32] = bytemuck::cast_slice(&vectors);
        self[first..][..floats.len()].copy_from_slice(floats);
    }
}

//! Vectors of 16 lanes, with the few instructions that unpacking needs: in AVX-512, in AVX2, and in plain Rust.
//!
//! `pulp`'s portable vectors can neither widen bytes nor look values up in a register.

use std::array::from_fn;
use std::sync::LazyLock;

use half::f16;

use crate::evaluator::native::math::float16::from_f16;

pub const LANES: usize = 16;

/// Only a processor that has the instructions makes a value of such a type.
pub trait Lanes: Copy {
    type Floats: bytemuck::Pod;
    type Ints: Copy;
    /// How many `Floats` the registers hold.
    const REGISTERS: usize;

    fn splat(self, value: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// The sum of the lanes.
    fn total(self, floats: Self::Floats) -> f32;

    fn widen_f16(self, bits: [u16; LANES]) -> Self::Floats;
    fn widen_bf16(self, bits: [u16; LANES]) -> Self::Floats;
    /// Extends the sign of each byte.
    fn widen_i8(self, bytes: [u8; LANES]) -> Self::Ints;
    fn to_floats(self, ints: Self::Ints) -> Self::Floats;
    fn shift_right(self, ints: Self::Ints, count: u32) -> Self::Ints;
    fn low_nibbles(self, ints: Self::Ints) -> Self::Ints;
    /// Sets the bit for 16 in each lane whose own bit of `lanes` is set.
    fn with_fifth_bits(self, ints: Self::Ints, lanes: u16) -> Self::Ints;

    /// A function of each lane's low four bits.
    #[inline(always)]
    fn map_4_bits(self, ints: Self::Ints, function: impl Fn(Self::Floats) -> Self::Floats) -> Self::Floats {
        function(self.to_floats(self.low_nibbles(ints)))
    }

    /// The same, with a fifth bit for each lane.
    #[inline(always)]
    fn map_5_bits(
        self,
        ints: Self::Ints,
        fifth_bits: u16,
        function: impl Fn(Self::Floats) -> Self::Floats,
    ) -> Self::Floats {
        function(self.to_floats(self.with_fifth_bits(self.low_nibbles(ints), fifth_bits)))
    }

    /// One bit of each byte.
    #[inline(always)]
    fn bit_of_each(self, bytes: [u8; LANES], bit: u32) -> u16 {
        (0..LANES).fold(0, |bits, lane| bits | u16::from(bytes[lane] >> bit & 1) << lane)
    }
}

/// Work that is compiled once for each kind of [`Lanes`]. All that it calls must be inlined.
pub trait WithLanes {
    /// # Safety
    /// Each type of work states its own condition.
    unsafe fn run<L: Lanes>(self, lanes: L);
}

/// The kinds of [`Lanes`], of which only [`Level::all`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Level(Kind);

#[derive(Clone, Copy, Debug)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

impl Level {
    /// Those that this processor has, the fastest first.
    pub fn all() -> impl Iterator<Item = Level> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            super::x86::has_avx512().then_some(Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            super::x86::has_avx2().then_some(Kind::Avx2),
            Some(Kind::Portable),
        ];
        kinds.into_iter().flatten().map(Level)
    }

    pub fn best() -> Level {
        static BEST: LazyLock<Level> = LazyLock::new(|| Level::all().next().expect("one is portable"));
        *BEST
    }

    /// # Safety
    /// As for the work's [`WithLanes::run`].
    pub unsafe fn dispatch(self, work: impl WithLanes) {
        // SAFETY: the caller's promise, and `all` found the instructions.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => super::x86::with_avx512(work),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2 => super::x86::with_avx2(work),
                Kind::Portable => work.run(Portable),
            }
        }
    }
}

/// Loops that the compiler vectorises for any processor.
#[derive(Clone, Copy)]
struct Portable;

impl Lanes for Portable {
    type Floats = [f32; LANES];
    type Ints = [i32; LANES];
    const REGISTERS: usize = 8;

    #[inline]
    fn splat(self, value: f32) -> Self::Floats {
        [value; LANES]
    }

    #[inline]
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        from_fn(|lane| a[lane] + b[lane])
    }

    #[inline]
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        from_fn(|lane| a[lane] * b[lane])
    }

    #[inline]
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats {
        self.add(self.mul(a, b), c)
    }

    #[inline]
    fn total(self, floats: Self::Floats) -> f32 {
        floats.iter().sum()
    }

    #[inline]
    fn widen_f16(self, bits: [u16; LANES]) -> Self::Floats {
        from_fn(|lane| from_f16(f16::from_bits(bits[lane])))
    }

    #[inline]
    fn widen_bf16(self, bits: [u16; LANES]) -> Self::Floats {
        from_fn(|lane| f32::from_bits(u32::from(bits[lane]) << 16))
    }

    #[inline]
    fn widen_i8(self, bytes: [u8; LANES]) -> Self::Ints {
        from_fn(|lane| (bytes[lane] as i8).into())
    }

    #[inline]
    fn to_floats(self, ints: Self::Ints) -> Self::Floats {
        from_fn(|lane| ints[lane] as f32)
    }

    #[inline]
    fn shift_right(self, ints: Self::Ints, count: u32) -> Self::Ints {
        from_fn(|lane| ints[lane] >> count)
    }

    #[inline]
    fn low_nibbles(self, ints: Self::Ints) -> Self::Ints {
        from_fn(|lane| ints[lane] & 15)
    }

    #[inline]
    fn with_fifth_bits(self, ints: Self::Ints, lanes: u16) -> Self::Ints {
        from_fn(|lane| ints[lane] | if lanes & 1 << lane == 0 { 0 } else { 16 })
    }
}

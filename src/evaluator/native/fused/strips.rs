//! The inner loop of a chain. It is an accumulator machine, whose accumulator is a *strip* of 64 float32 that
//! stays in vector registers. One loop for each instruction would load and store each value on the way.

use bytemuck::cast;
use pulp::{Arch, Simd, WithSimd};

use crate::evaluator::native::launch::{Address, Matrix};

/// Enough to hide the dispatch of an op, and half of AVX2's registers.
pub const STRIP_LEN: usize = 64;

/// Where a value lies.
#[derive(Clone, Copy)]
pub struct Place {
    rows: Matrix,
    /// All ones, or else 0 if the same memory serves each strip of a row.
    column_mask: usize,
}

impl Place {
    pub fn of_tile(rows: Matrix) -> Place {
        Place { rows, column_mask: usize::MAX }
    }

    /// One strip or one number for each row.
    pub fn repeated(rows: Matrix) -> Place {
        Place { rows, column_mask: 0 }
    }

    /// That of the strip which starts this many bytes along a row.
    #[inline(always)]
    fn address(self, row: usize, bytes: usize) -> Address {
        self.rows.from(row, bytes & self.column_mask).start
    }
}

/// A position in a list of places.
pub type PlaceId = u16;

/// The accumulator is the first operand, or the second where the name says so. Booleans are int32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Load(PlaceId),
    Store(PlaceId),
    Add(PlaceId),
    Sub(PlaceId),
    SubFrom(PlaceId),
    Mul(PlaceId),
    Div(PlaceId),
    DivInto(PlaceId),
    Maximum(PlaceId),
    Minimum(PlaceId),
    AddNumber(PlaceId),
    SubNumber(PlaceId),
    MulNumber(PlaceId),
    Less(PlaceId),
    LessEqual(PlaceId),
    Greater(PlaceId),
    GreaterEqual(PlaceId),
    Select(PlaceId, PlaceId),
    Square,
    Negate,
    Relu,
    Sqrt,
    RoundToBfloat16,
}

/// Runs the ops on each strip of some rows. A row's last strip may overlap the one before.
///
/// # Safety
/// The rows are at least a strip long, and each place has room for them. Nothing else uses the places that the
/// ops store to, and those are stored before they are read.
pub unsafe fn run(arch: Arch, ops: &[Op], places: &[Place], rows: usize, row_len: usize) {
    // Local to this function, so that it holds no arguments but the caller's.
    struct Dispatch<'a>(&'a [Op], &'a [Place], usize, usize);

    impl WithSimd for Dispatch<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Dispatch(ops, places, rows, row_len) = self;
            // SAFETY: the promise of `run`'s caller.
            unsafe {
                match size_of::<S::f32s>() / size_of::<f32>() {
                    16 => run_rows::<S, 4>(simd, ops, places, rows, row_len),
                    8 => run_rows::<S, 8>(simd, ops, places, rows, row_len),
                    4 => run_rows::<S, 16>(simd, ops, places, rows, row_len),
                    _ => unreachable!("chains are made only for vectors"),
                }
            }
        }
    }

    arch.dispatch(Dispatch(ops, places, rows, row_len));
}

/// Its ops name their vector instructions, since the compiler does not always find them in so large a loop.
#[derive(Clone, Copy)]
struct Strip<V, const COUNT: usize>([V; COUNT]);

impl<V: Copy, const COUNT: usize> Strip<V, COUNT> {
    #[inline(always)]
    fn map(mut self, change: impl Fn(usize, V) -> V) -> Self {
        for at in 0..COUNT {
            self.0[at] = change(at, self.0[at]);
        }
        self
    }
}

/// As [`to_bf16`](crate::evaluator::native::math::float16::to_bf16) does.
#[inline(always)]
fn round_to_bfloat16<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let bits: S::u32s = cast(x);
    let last_kept_bit = simd.and_u32s(bits, simd.splat_u32s(0x1_0000));
    let is_even = simd.equal_u32s(last_kept_bit, simd.splat_u32s(0));
    let half = simd.select_u32s(is_even, simd.splat_u32s(0x7FFF), simd.splat_u32s(0x8000));
    let rounded = simd.and_u32s(simd.add_u32s(bits, half), simd.splat_u32s(0xFFFF_0000));
    simd.select_f32s(simd.equal_f32s(x, x), cast(rounded), simd.splat_f32s(f32::NAN))
}

/// The maximum or minimum, given where the first operand wins. A NaN in either gives NaN.
#[inline(always)]
fn extreme<S: Simd>(simd: S, wins: S::m32s, a: S::f32s, b: S::f32s) -> S::f32s {
    simd.select_f32s(simd.equal_f32s(a, a), simd.select_f32s(wins, a, b), a)
}

/// 1 or 0.
#[inline(always)]
fn boolean<S: Simd>(simd: S, holds: S::m32s) -> S::f32s {
    cast(simd.select_u32s(holds, simd.splat_u32s(1), simd.splat_u32s(0)))
}

/// # Safety
/// As for [`run`], and that many vectors make a strip.
#[inline(always)]
unsafe fn run_rows<S: Simd, const COUNT: usize>(
    simd: S,
    ops: &[Op],
    places: &[Place],
    rows: usize,
    row_len: usize,
) {
    let zero = simd.splat_f32s(0.0);
    for row in 0..rows {
        for column in (0..row_len).step_by(STRIP_LEN) {
            let bytes = column.min(row_len - STRIP_LEN) * size_of::<f32>();
            let mut x = Strip([zero; COUNT]);
            macro_rules! address {
                ($place:expr) => {
                    places[usize::from($place)].address(row, bytes)
                };
            }
            macro_rules! strip {
                ($place:expr) => {
                    // SAFETY: the caller's promise.
                    unsafe { address!($place).at::<Strip<S::f32s, COUNT>>(0).read_unaligned() }
                };
            }
            macro_rules! with_strip {
                ($place:expr, |$a:ident, $b:ident| $result:expr) => {{
                    let other = strip!($place);
                    x.map(
                        #[inline(always)]
                        |at, $a| {
                            let $b = other.0[at];
                            $result
                        },
                    )
                }};
            }
            macro_rules! with_number {
                ($place:expr, $op:ident) => {{
                    // SAFETY: the caller's promise.
                    let number = simd.splat_f32s(unsafe { address!($place).at::<f32>(0).read() });
                    x.map(
                        #[inline(always)]
                        |_, a| simd.$op(a, number),
                    )
                }};
            }
            macro_rules! alone {
                (|$a:ident| $result:expr) => {
                    x.map(
                        #[inline(always)]
                        |_, $a| $result,
                    )
                };
            }
            for &op in ops {
                x = match op {
                    Op::Load(place) => strip!(place),
                    Op::Store(place) => {
                        // SAFETY: the caller's promise.
                        unsafe { address!(place).at::<Strip<S::f32s, COUNT>>(0).write_unaligned(x) };
                        x
                    }
                    Op::Add(place) => with_strip!(place, |a, b| simd.add_f32s(a, b)),
                    Op::Sub(place) => with_strip!(place, |a, b| simd.sub_f32s(a, b)),
                    Op::SubFrom(place) => with_strip!(place, |a, b| simd.sub_f32s(b, a)),
                    Op::Mul(place) => with_strip!(place, |a, b| simd.mul_f32s(a, b)),
                    Op::Div(place) => with_strip!(place, |a, b| simd.div_f32s(a, b)),
                    Op::DivInto(place) => with_strip!(place, |a, b| simd.div_f32s(b, a)),
                    Op::Maximum(place) => {
                        with_strip!(place, |a, b| extreme(simd, simd.less_than_f32s(b, a), a, b))
                    }
                    Op::Minimum(place) => {
                        with_strip!(place, |a, b| extreme(simd, simd.less_than_f32s(a, b), a, b))
                    }
                    Op::AddNumber(place) => with_number!(place, add_f32s),
                    Op::SubNumber(place) => with_number!(place, sub_f32s),
                    Op::MulNumber(place) => with_number!(place, mul_f32s),
                    Op::Less(place) => with_strip!(place, |a, b| boolean(simd, simd.less_than_f32s(a, b))),
                    Op::Greater(place) => with_strip!(place, |a, b| boolean(simd, simd.less_than_f32s(b, a))),
                    Op::LessEqual(place) => {
                        with_strip!(place, |a, b| boolean(simd, simd.less_than_or_equal_f32s(a, b)))
                    }
                    Op::GreaterEqual(place) => {
                        with_strip!(place, |a, b| boolean(simd, simd.less_than_or_equal_f32s(b, a)))
                    }
                    Op::Select(if_true, if_false) => {
                        let if_true = strip!(if_true);
                        let if_false = strip!(if_false);
                        x.map(
                            #[inline(always)]
                            |at, condition| {
                                let is_false = simd.equal_u32s(cast(condition), simd.splat_u32s(0));
                                simd.select_f32s(is_false, if_false.0[at], if_true.0[at])
                            },
                        )
                    }
                    Op::Square => alone!(|a| simd.mul_f32s(a, a)),
                    Op::Negate => alone!(|a| simd.neg_f32s(a)),
                    Op::Relu => alone!(|a| simd.select_f32s(simd.less_than_f32s(a, zero), zero, a)),
                    Op::Sqrt => alone!(|a| simd.sqrt_f32s(a)),
                    Op::RoundToBfloat16 => alone!(|a| round_to_bfloat16(simd, a)),
                };
            }
        }
    }
}

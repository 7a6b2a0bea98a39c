//! The inner loops of fused kernels. Each runs one instruction over a tile, and is compiled once for every
//! SIMD level that the processor may turn out to have.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use pulp::{Arch, Simd, WithSimd};

use super::Address;
use super::number::{Number, Stored, with_compute_type};
use crate::array::{ComputeType, with_element};
use crate::graph::{Binary, Unary};
use crate::plan::Opcode;

/// Expands `$body` for each listed variant with `$name` as a constant, so that every loop is specialised.
macro_rules! specialised {
    ($value:expr, $name:ident: $enum:ident => $body:expr; $($variant:ident)*) => {
        match $value {
            $($enum::$variant => {
                const $name: $enum = $enum::$variant;
                $body
            })*
        }
    };
}

pub(super) use specialised;

/// Evaluates `$body` in code that is compiled for the processor's SIMD level.
macro_rules! vectorised {
    ($arch:expr, $body:expr) => {
        $arch.dispatch($crate::evaluator::native::loops::Vectorised(
            #[inline(always)]
            || $body,
        ))
    };
}
pub(super) use vectorised;

/// Calls its closure by reference, since a call by value goes through a function that is not inlined.
pub struct Vectorised<F>(pub F);

impl<F: Fn()> WithSimd for Vectorised<F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        self.0()
    }
}

/// One elementwise instruction. Its addresses hold `len` elements of the right compute types, and `out` overlaps no
/// operand.
pub struct Apply<'a> {
    pub opcode: &'a Opcode,
    pub compute_type: ComputeType,
    /// The compute type of the first operand.
    pub from: ComputeType,
    pub out: Address,
    pub args: [Address; 3],
    pub len: usize,
}

impl Apply<'_> {
    pub fn run(self, arch: Arch) {
        arch.dispatch(self);
    }

    #[inline(always)]
    fn arg<T>(&self, position: usize) -> &[T] {
        // SAFETY: see the type's comment.
        unsafe { from_raw_parts(self.args[position].at(0), self.len) }
    }

    #[inline(always)]
    fn each<T>(&self, element: impl Fn(usize) -> T) {
        // SAFETY: see the type's comment.
        let out: &mut [T] = unsafe { from_raw_parts_mut(self.out.at(0), self.len) };
        for (at, slot) in out.iter_mut().enumerate() {
            *slot = element(at);
        }
    }

    #[inline(always)]
    fn unary<T: Number>(&self, op: Unary) {
        let x = self.arg::<T>(0);
        specialised!(op, OP: Unary => self.each(#[inline(always)] |at| x[at].unary(OP));
            Negate Abs Sign Relu Floor Ceil Round Sqrt Rsqrt Exp Expm1 Log Log1p Log2 Log10 Sin Cos Tan Asin Acos
            Atan Sinh Cosh Tanh Erf Erfc Sigmoid Softplus);
        if matches!(op, Unary::Sin | Unary::Cos) && x.iter().fold(false, |any, x| any | x.is_far()) {
            self.each(|at| x[at].far_angle(op));
        }
    }

    #[inline(always)]
    fn binary<T: Number>(&self, op: Binary) {
        let (a, b) = (self.arg::<T>(0), self.arg::<T>(1));
        specialised!(op, OP: Binary => match OP {
            Binary::Equal => self.each(|at| i32::from(a[at] == b[at])),
            Binary::NotEqual => self.each(|at| i32::from(a[at] != b[at])),
            Binary::Less => self.each(|at| i32::from(a[at] < b[at])),
            Binary::LessEqual => self.each(|at| i32::from(a[at] <= b[at])),
            _ => self.each(#[inline(always)] |at| a[at].binary(OP, b[at])),
        }; Add Sub Mul Div FloorDiv Mod Pow Atan2 Maximum Minimum Equal NotEqual Less LessEqual And Or Xor Threefry);
    }

    #[inline(always)]
    fn select<T: Number>(&self) {
        let (holds, a, b) = (self.arg::<i32>(0), self.arg::<T>(1), self.arg::<T>(2));
        self.each(|at| std::hint::select_unpredictable(holds[at] != 0, a[at], b[at]));
    }
}

impl WithSimd for Apply<'_> {
    type Output = ();

    #[inline(always)]
    #[allow(clippy::unnecessary_cast, reason = "the macros also pair each compute_type with itself")]
    fn with_simd<S: Simd>(self, _: S) {
        match *self.opcode {
            Opcode::Unary(op) => with_compute_type!(self.compute_type, T => self.unary::<T>(op)),
            Opcode::Binary(op) => with_compute_type!(self.from, T => self.binary::<T>(op)),
            Opcode::Select => with_compute_type!(self.compute_type, T => self.select::<T>()),
            Opcode::Convert => with_compute_type!(self.from, From => {
                let x = self.arg::<From>(0);
                with_compute_type!(self.compute_type, T => self.each(|at| x[at] as T))
            }),
            Opcode::Narrow(dtype) => with_element!(dtype, T => {
                let x = self.arg::<<T as Stored>::Compute>(0);
                self.each(|at| T::store(x[at]).load());
            }),
            _ => unreachable!("it is no elementwise instruction"),
        }
    }
}

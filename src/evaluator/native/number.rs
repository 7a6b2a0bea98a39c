//! What each op means for one element of each compute type. `kernels/float.cl` and `kernels/integer.cl` say
//! the same in OpenCL C.

use super::math::{self, double, narrow, single};
use crate::graph::{Binary, Reduction, Unary};

/// Evaluates `$body` with `$T` naming a compute type's Rust type.
macro_rules! with_compute_type {
    ($compute_type:expr, $T:ident => $body:expr) => {
        with_compute_type!($compute_type, $T => $body; I32 i32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    ($compute_type:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $compute_type {
            $($crate::array::ComputeType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}
pub(super) use with_compute_type;

/// Callers pass the op as a constant, so that each `match` here folds away.
pub trait Number: Copy + PartialOrd + Send + Sync + 'static {
    /// What long sums accumulate in. It is at most 8 bytes.
    type Wide: Number;

    fn unary(self, op: Unary) -> Self;
    fn binary(self, op: Binary, other: Self) -> Self;
    fn identity(op: Reduction) -> Self;
    fn of_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
    fn widen(self) -> Self::Wide;
    fn from_wide(wide: Self::Wide) -> Self;
    fn as_i64(self) -> i64;

    /// An unsigned integer in the same order, with NaN last and the two zeros equal.
    fn ordinal(self) -> u64;

    /// Whether it is an angle too large for [`Number::unary`].
    #[inline(always)]
    fn is_far(self) -> bool {
        false
    }

    /// The sine or cosine of any angle.
    fn far_angle(self, op: Unary) -> Self {
        self.unary(op)
    }

    #[inline(always)]
    fn combine(self, op: Reduction, other: Self) -> Self {
        self.binary(op.binary(), other)
    }
}

macro_rules! float {
    ($T:ty, $bits:ty, $own:ident, $is_far:expr, [$expm1:path, $log1p:path, $log2:path, $log10:path, $sin:path, $cos:path, $erf:path, $erfc:path, $pow:path]) => {
        impl Number for $T {
            type Wide = f64;

            #[inline(always)]
            fn unary(self, op: Unary) -> $T {
                match op {
                    Unary::Negate => -self,
                    Unary::Abs => self.abs(),
                    Unary::Sign => {
                        if self == 0.0 {
                            0.0
                        } else {
                            self.signum()
                        }
                    }
                    Unary::Relu => {
                        if self < 0.0 {
                            0.0
                        } else {
                            self
                        }
                    }
                    Unary::Floor => self.floor(),
                    Unary::Ceil => self.ceil(),
                    Unary::Round => self.round_ties_even(),
                    Unary::Sqrt => self.sqrt(),
                    Unary::Rsqrt => 1.0 / self.sqrt(),
                    Unary::Exp => $own::exp(self),
                    Unary::Expm1 => $expm1(self),
                    Unary::Log => $own::log(self),
                    Unary::Log1p => $log1p(self),
                    Unary::Log2 => $log2(self),
                    Unary::Log10 => $log10(self),
                    Unary::Sin => $sin(self),
                    Unary::Cos => $cos(self),
                    Unary::Tan => self.tan(),
                    Unary::Asin => self.asin(),
                    Unary::Acos => self.acos(),
                    Unary::Atan => self.atan(),
                    Unary::Sinh => self.sinh(),
                    Unary::Cosh => self.cosh(),
                    Unary::Tanh => $own::tanh(self),
                    Unary::Erf => $erf(self),
                    Unary::Erfc => $erfc(self),
                    Unary::Sigmoid => $own::sigmoid(self),
                    Unary::Softplus => (if self < 0.0 { 0.0 } else { self }) + $log1p($own::exp(-self.abs())),
                }
            }

            #[inline(always)]
            fn binary(self, op: Binary, other: $T) -> $T {
                let overshoots = |rest: $T| rest != 0.0 && (rest < 0.0) != (other < 0.0);
                // In bits, since a choice would become a masked store, which is very slow on AMD's cores.
                let keeping_nan =
                    |x: $T| <$T>::from_bits(x.to_bits() | <$bits>::from(self.is_nan()).wrapping_neg() >> 1);
                match op {
                    Binary::Add => self + other,
                    Binary::Sub => self - other,
                    Binary::Mul => self * other,
                    Binary::Div => self / other,
                    Binary::FloorDiv if other == 0.0 => self / other,
                    // From the exact remainder, since a rounded quotient may land on the next integer.
                    Binary::FloorDiv => {
                        let rest = self % other;
                        ((self - rest) / other).round_ties_even() - if overshoots(rest) { 1.0 } else { 0.0 }
                    }
                    Binary::Mod => {
                        let rest = self % other;
                        if overshoots(rest) { rest + other } else { rest.copysign(other) }
                    }
                    Binary::Pow => $pow(self, other),
                    Binary::Atan2 => self.atan2(other),
                    Binary::Maximum => keeping_nan(if self > other { self } else { other }),
                    Binary::Minimum => keeping_nan(if self < other { self } else { other }),
                    _ => unreachable!("no float results from it"),
                }
            }

            #[inline(always)]
            fn identity(op: Reduction) -> $T {
                match op {
                    Reduction::Sum => 0.0,
                    Reduction::Prod => 1.0,
                    Reduction::Max => <$T>::NEG_INFINITY,
                    Reduction::Min => <$T>::INFINITY,
                }
            }

            fn of_bits(bits: u64) -> $T {
                <$T>::from_bits(bits as $bits)
            }

            fn bits(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn ordinal(self) -> u64 {
                let (bits, sign) = ((self + 0.0).to_bits(), (-0.0 as $T).to_bits());
                let ordered = if bits & sign == 0 { bits | sign } else { !bits };
                (if self.is_nan() { <$bits>::MAX } else { ordered }).into()
            }

            #[inline(always)]
            fn is_far(self) -> bool {
                $is_far(self)
            }

            fn far_angle(self, op: Unary) -> $T {
                match op {
                    _ if !self.is_far() => self.unary(op),
                    Unary::Sin => self.sin(),
                    _ => self.cos(),
                }
            }

            conversions!($T, f64);
        }
    };
}

macro_rules! integer {
    ($T:ty) => {
        impl Number for $T {
            type Wide = $T;

            #[inline(always)]
            fn unary(self, op: Unary) -> $T {
                let zero: $T = 0;
                match op {
                    Unary::Negate => self.wrapping_neg(),
                    Unary::Abs => self.abs_diff(zero) as $T,
                    Unary::Sign => <$T>::from(self > zero) - <$T>::from(self < zero),
                    Unary::Relu => self.max(zero),
                    _ => unreachable!("no integer results from it"),
                }
            }

            #[inline(always)]
            fn binary(self, op: Binary, other: $T) -> $T {
                let zero: $T = 0;
                let overshoots = || self.wrapping_rem(other) != 0 && (self < zero) != (other < zero);
                match op {
                    Binary::Add => self.wrapping_add(other),
                    Binary::Sub => self.wrapping_sub(other),
                    Binary::Mul => self.wrapping_mul(other),
                    Binary::FloorDiv | Binary::Mod if other == 0 => 0,
                    Binary::FloorDiv => self.wrapping_div(other) - <$T>::from(overshoots()),
                    Binary::Mod => self.wrapping_rem(other) + if overshoots() { other } else { 0 },
                    // A negative power is a fraction, and so 0, unless the base is 1 or -1.
                    Binary::Pow if other < zero && self.abs_diff(zero) != 1 => 0,
                    Binary::Pow => {
                        let (mut result, mut base, mut exponent): ($T, $T, _) =
                            (1, self, other.abs_diff(zero));
                        while exponent != 0 {
                            result = if exponent & 1 == 1 { result.wrapping_mul(base) } else { result };
                            (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
                        }
                        result
                    }
                    Binary::Maximum => self.max(other),
                    Binary::Minimum => self.min(other),
                    Binary::And => self & other,
                    Binary::Or => self | other,
                    Binary::Xor => self ^ other,
                    Binary::Threefry => math::threefry(self as u64, other as u64) as $T,
                    _ => unreachable!("no integer of this compute_type results from it"),
                }
            }

            #[inline(always)]
            fn identity(op: Reduction) -> $T {
                match op {
                    Reduction::Sum => 0,
                    Reduction::Prod => 1,
                    Reduction::Max => <$T>::MIN,
                    Reduction::Min => <$T>::MAX,
                }
            }

            fn of_bits(bits: u64) -> $T {
                bits as $T
            }

            fn bits(self) -> u64 {
                self as u64
            }

            #[inline(always)]
            fn ordinal(self) -> u64 {
                self.abs_diff(<$T>::MIN).into()
            }

            conversions!($T, $T);
        }
    };
}

macro_rules! conversions {
    ($T:ty, $Wide:ty) => {
        #[inline(always)]
        fn widen(self) -> $Wide {
            self as $Wide
        }

        #[inline(always)]
        fn from_wide(wide: $Wide) -> $T {
            wide as $T
        }

        fn as_i64(self) -> i64 {
            self as i64
        }
    };
}

#[rustfmt::skip]
float!(f32, u32, single, single::is_far, [single::expm1, single::log1p, single::log2, single::log10, single::sin,
    single::cos, single::erf, single::erfc, single::pow]);
#[rustfmt::skip]
float!(f64, u64, double, |_| false, [f64::exp_m1, f64::ln_1p, f64::log2, f64::log10, f64::sin, f64::cos, libm::erf,
    libm::erfc, f64::powf]);
integer!(i32);
integer!(i64);
integer!(u64);

/// A dtype's storage type, and the compute type that it computes in.
pub trait Stored: Copy {
    type Compute: Number;

    fn load(self) -> Self::Compute;
    fn store(compute_type: Self::Compute) -> Self;
}

macro_rules! stored {
    ($widen:path; $($T:ty: $Compute:ty = $narrow:expr),*) => {$(
        impl Stored for $T {
            type Compute = $Compute;

            #[inline(always)]
            fn load(self) -> $Compute {
                $widen(self)
            }

            #[inline(always)]
            fn store(compute_type: $Compute) -> $T {
                $narrow(compute_type)
            }
        }
    )*};
}

stored!(From::from; i8: i32 = |n| n as i8, i16: i32 = |n| n as i16, u8: i32 = |n| n as u8, u16: i32 = |n| n as u16);
stored!(From::from; u32: i64 = |n| n as u32, i32: i32 = |n| n, i64: i64 = |n| n, u64: u64 = |n| n);
stored!(From::from; f32: f32 = |x| x, f64: f64 = |x| x);
stored!(narrow::from_f16; half::f16: f32 = narrow::to_f16);
stored!(narrow::from_bf16; half::bf16: f32 = narrow::to_bf16);

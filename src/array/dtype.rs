//! Element types, and how they promote.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::{Error, Result, bail, near_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    /// Pairs of floats, the real part first. Kernels see only the floats.
    C64,
    C128,
    /// Stored as 32-bit handles to interned text.
    Text,
}

/// Families of dtypes, in the order of promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Bool,
    Int,
    Float,
    Complex,
    Text,
}

/// The types that kernels compute in. Narrower dtypes widen to one of these as they are loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ComputeType {
    I32,
    I64,
    U64,
    F32,
    F64,
}

use DType::*;

#[derive(Clone, Copy)]
pub struct FloatLimits {
    /// The distance from 1 to the next float.
    pub epsilon: f64,
    pub max: f64,
    pub smallest_normal: f64,
}

/// What plain numbers, makers and tables become when no dtype is named.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DefaultDTypes {
    pub float: DType,
    pub int: DType,
}

impl Default for DefaultDTypes {
    fn default() -> DefaultDTypes {
        DefaultDTypes { float: F32, int: I32 }
    }
}

impl DefaultDTypes {
    /// Replaces the default of the same kind.
    pub fn with(self, dtype: DType) -> Result<DefaultDTypes> {
        match dtype {
            F32 | F64 => Ok(DefaultDTypes { float: dtype, ..self }),
            I32 | I64 => Ok(DefaultDTypes { int: dtype, ..self }),
            _ => bail!("the default dtype is float32, float64, int32 or int64, not {dtype}"),
        }
    }

    /// The dtype that `sqrt`, `mean` and their like give for this one.
    pub fn floating(self, dtype: DType) -> DType {
        if dtype.kind() < Kind::Float { self.float } else { dtype }
    }
}

impl DType {
    pub const ALL: [DType; 16] =
        [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, C64, C128, Text];

    pub fn name(self) -> &'static str {
        match self {
            Bool => "boolean",
            I8 => "int8",
            I16 => "int16",
            I32 => "int32",
            I64 => "int64",
            U8 => "uint8",
            U16 => "uint16",
            U32 => "uint32",
            U64 => "uint64",
            F16 => "float16",
            BF16 => "bfloat16",
            F32 => "float32",
            F64 => "float64",
            C64 => "complex64",
            C128 => "complex128",
            Text => "string",
        }
    }

    /// Bytes for one element.
    pub fn width(self) -> usize {
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 | Text => 4,
            I64 | U64 | F64 | C64 => 8,
            C128 => 16,
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Bool => Kind::Bool,
            I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 => Kind::Int,
            F16 | BF16 | F32 | F64 => Kind::Float,
            C64 | C128 => Kind::Complex,
            Text => Kind::Text,
        }
    }

    pub fn compute_type(self) -> ComputeType {
        match self {
            Bool | I8 | I16 | I32 | U8 | U16 | Text => ComputeType::I32,
            I64 | U32 => ComputeType::I64,
            U64 => ComputeType::U64,
            F16 | BF16 | F32 | C64 => ComputeType::F32,
            F64 | C128 => ComputeType::F64,
        }
    }

    /// Whether both are integer dtypes, and the other is a wider one that holds all values of this.
    pub fn widens_to(self, other: DType) -> bool {
        let are_distinct_integers = self != other && self.kind() == Kind::Int && other.kind() == Kind::Int;
        are_distinct_integers && self.promote(other).is_ok_and(|wider| wider == other)
    }

    pub fn is_float(self) -> bool {
        self.kind() == Kind::Float
    }

    pub fn is_complex(self) -> bool {
        matches!(self, C64 | C128)
    }

    /// Floats and complex numbers, which are those that have gradients.
    pub fn is_inexact(self) -> bool {
        matches!(self.kind(), Kind::Float | Kind::Complex)
    }

    /// The dtype of a complex number's parts. Any other dtype is its own.
    pub fn real(self) -> DType {
        match self {
            C64 => F32,
            C128 => F64,
            _ => self,
        }
    }

    /// The narrowest complex dtype that holds this float or complex one.
    pub fn complex(self) -> DType {
        if self.real() == F64 { C128 } else { C64 }
    }

    /// How many numbers an element is stored as.
    pub fn parts(self) -> usize {
        if self.is_complex() { 2 } else { 1 }
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    /// The values of an integer dtype.
    pub fn range(self) -> RangeInclusive<i128> {
        let count = 1i128 << (8 * self.width());
        if self.is_unsigned() { 0..=count - 1 } else { -count / 2..=count / 2 - 1 }
    }

    /// The relative difference that rounding alone may leave between the results of two kernels.
    pub fn tolerance(self) -> f64 {
        match self.real() {
            F16 => 4e-3,
            BF16 => 2e-2,
            F32 => 1e-4,
            F64 => 1e-11,
            _ => 0.0,
        }
    }

    pub fn float_limits(self) -> Option<FloatLimits> {
        macro_rules! limits_of {
            ($type:ty) => {
                FloatLimits {
                    epsilon: <$type>::EPSILON.into(),
                    max: <$type>::MAX.into(),
                    smallest_normal: <$type>::MIN_POSITIVE.into(),
                }
            };
        }
        match self {
            F16 => Some(limits_of!(half::f16)),
            BF16 => Some(limits_of!(half::bf16)),
            F32 => Some(limits_of!(f32)),
            F64 => {
                Some(FloatLimits { epsilon: f64::EPSILON, max: f64::MAX, smallest_normal: f64::MIN_POSITIVE })
            }
            _ => None,
        }
    }

    /// The dtype of a binary op's operands, as in PyTorch.
    pub fn promote(self, other: DType) -> Result<DType> {
        let wider = if self.width() >= other.width() { self } else { other };
        Ok(match (self.kind(), other.kind()) {
            _ if self == other => self,
            (Kind::Text, _) | (_, Kind::Text) => bail!("{self} and {other} values cannot be mixed"),
            (Kind::Complex, _) | (_, Kind::Complex) => self.real().promote(other.real())?.complex(),
            (left, right) if left > right => self,
            (left, right) if left < right => other,
            (Kind::Float, _) if self.width() == other.width() => F32,
            _ if self.is_unsigned() == other.is_unsigned() => wider,
            _ => {
                let max = i128::max(*self.range().end(), *other.range().end());
                match [I16, I32, I64].into_iter().find(|signed| signed.range().contains(&max)) {
                    Some(dtype) => dtype,
                    None => bail!("no dtype holds both {self} and {other}; cast one of them"),
                }
            }
        })
    }
}

impl ComputeType {
    pub fn dtype(self) -> DType {
        match self {
            ComputeType::I32 => I32,
            ComputeType::I64 => I64,
            ComputeType::U64 => U64,
            ComputeType::F32 => F32,
            ComputeType::F64 => F64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, ComputeType::F32 | ComputeType::F64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<DType> {
        let aliases = [("float", F32), ("int", I32), ("bool", Bool), ("complex", C64)];
        let mut known = DType::ALL.into_iter().map(|dtype| (dtype.name(), dtype)).chain(aliases);
        match known.find(|(known, _)| *known == name) {
            Some((_, dtype)) => Ok(dtype),
            None => {
                let names = DType::ALL.map(DType::name);
                bail!("unknown dtype \"{name}\" (there are {}){}", names.join(", "), near_name(name, names))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promotion_follows_torch_promote_types() {
        let cases = [
            (U8, I8, I16),
            (I64, F16, F16),
            (F16, BF16, F32),
            (Bool, U8, U8),
            (U8, I32, I32),
            (F32, F64, F64),
            (I64, C64, C64),
            (F64, C64, C128),
        ];
        for (left, right, promoted) in cases {
            assert_eq!(left.promote(right).unwrap(), promoted);
            assert_eq!(right.promote(left).unwrap(), promoted);
        }
        assert!(U64.promote(I8).is_err());
    }
}

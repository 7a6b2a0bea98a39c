//! How the operands of an op come to share one dtype.

use super::Tensor;
use crate::array::{DType, Kind, Scalar};
use crate::error::Result;

/// A tensor, or a number that takes the dtype of the tensor beside it.
pub trait Operand {
    fn beside(self, other: &Tensor) -> Result<Tensor>;
}

impl Operand for &Tensor {
    fn beside(self, _: &Tensor) -> Result<Tensor> {
        Ok(self.clone())
    }
}

impl Operand for Tensor {
    fn beside(self, _: &Tensor) -> Result<Tensor> {
        Ok(self)
    }
}

impl Operand for f64 {
    fn beside(self, other: &Tensor) -> Result<Tensor> {
        other.graph.literal(other.dtype.floating(), Scalar::Float(self))
    }
}

impl Operand for i64 {
    fn beside(self, other: &Tensor) -> Result<Tensor> {
        other.graph.literal(other.dtype, Scalar::Int(self.into()))
    }
}

/// The dtype that operands share. Plain values count only if they are of a higher kind than the tensors.
pub(super) fn common_dtype(operands: &[&Tensor]) -> Result<DType> {
    let of = |plain: bool| {
        let mut dtypes = operands.iter().filter(|t| t.plain().is_some() == plain).map(|t| t.dtype);
        dtypes.next().map(|first| dtypes.try_fold(first, DType::promote)).transpose()
    };
    match (of(false)?, of(true)?) {
        (Some(firm), Some(plain)) if plain.kind() <= firm.kind() && firm.kind() != Kind::Text => Ok(firm),
        (Some(firm), Some(plain)) => firm.promote(plain),
        (firm, plain) => Ok(firm.or(plain).unwrap_or(DType::F32)),
    }
}

/// The operands, each cast to the dtype that they share.
pub fn promote(operands: &[&Tensor]) -> Result<Vec<Tensor>> {
    let dtype = common_dtype(operands)?;
    operands.iter().map(|operand| operand.cast(dtype)).collect()
}

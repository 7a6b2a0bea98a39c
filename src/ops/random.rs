//! Random tensors. Each element is a function of a key and its position, so all devices draw alike.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_4, SQRT_2, TAU};

use super::maths::clip;
use crate::array::{DType, Kind};
use crate::error::{Result, bail};
use crate::graph::{Binary, Extent, Graph, Operand, Tensor, Unary};

pub struct Draw {
    pub graph: Graph,
    pub shape: Vec<Extent<Tensor>>,
    pub dtype: DType,
    pub seed: Option<u64>,
}

impl Draw {
    pub fn bits(&self) -> Result<Tensor> {
        let key = self.graph.random_key(self.seed);
        key.binary(Binary::Threefry, &self.graph.iota(&self.shape)?.cast(DType::U64)?)
    }

    /// The dtype to compute in.
    fn working_dtype(&self) -> Result<DType> {
        if !self.dtype.is_float() {
            bail!("it draws floats, not {}", self.dtype);
        }
        Ok(self.dtype.compute_type().dtype())
    }

    /// From 0 up to 1, in as many steps as the dtype can tell apart there.
    fn unit_from(&self, bits: &Tensor, dtype: DType) -> Result<Tensor> {
        let digits = match dtype {
            DType::BF16 => 8,
            DType::F16 => 11,
            DType::F64 => 53,
            _ => 24,
        };
        let whole =
            bits.and((1i64 << digits) - 1)?.cast(if digits < 32 { DType::I32 } else { DType::I64 })?;
        whole.cast(self.working_dtype()?)?.mul(0.5f64.powi(digits))
    }

    pub fn unit(&self) -> Result<Tensor> {
        self.unit_from(&self.bits()?, self.dtype)
    }

    pub fn uniform(&self, low: &Tensor, high: &Tensor) -> Result<Tensor> {
        if self.dtype.kind() == Kind::Int {
            let low = low.cast(DType::I64)?;
            let span = high.cast(DType::I64)?.sub(&low)?.cast(DType::U64)?;
            return self.bits()?.binary(Binary::Mod, &span)?.cast(DType::I64)?.add(low)?.cast(self.dtype);
        }
        let (low, high) = (low.cast(self.working_dtype()?)?, high.cast(self.working_dtype()?)?);
        self.unit()?.mul(high.sub(&low)?)?.add(low)?.cast(self.dtype)
    }

    fn scaled(&self, standard: &Tensor, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        standard.mul(stddev.cast(standard.dtype)?)?.add(mean.cast(standard.dtype)?)?.cast(self.dtype)
    }

    /// By Box and Muller's method: the high bits give the radius, and the low ones the angle.
    pub fn normal(&self, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        let bits = self.bits()?;
        let radius = bits.or(1)?.cast(self.working_dtype()?)?.mul(0.5f64.powi(64))?.log()?.mul(-2)?.sqrt()?;
        let angle = self.unit_from(&bits, DType::F32)?.mul(TAU)?;
        self.scaled(&radius.mul(angle.unary(Unary::Cos)?)?, mean, stddev)
    }

    /// Within two deviations, by inverting `erf` with Newton's method from Pólya's approximation.
    pub fn truncated_normal(&self, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        let target =
            self.unit_from(&self.bits()?, self.working_dtype()?)?.mul(2)?.sub(1)?.mul(libm::erf(SQRT_2))?;
        let size = target.square()?.neg()?.unary(Unary::Log1p)?.mul(-FRAC_PI_4)?.sqrt()?;
        let mut x = size.mul(target.unary(Unary::Sign)?)?;
        for _ in 0..3 {
            x = x.sub(
                x.unary(Unary::Erf)?.sub(&target)?.mul(x.square()?.exp()?)?.mul(1.0 / FRAC_2_SQRT_PI)?,
            )?;
        }
        self.scaled(&clip(&x.mul(SQRT_2)?, Some(&(-2).beside(&x)?), Some(&2.beside(&x)?))?, mean, stddev)
    }

    /// The last two axes are the inputs and the outputs; any before them are a filter's window.
    pub fn glorot_uniform(&self, dims: &[usize]) -> Result<Tensor> {
        let fans: f64 = match dims {
            [] => 2.0,
            [only] => 2.0 * *only as f64,
            [window @ .., inputs, outputs] => {
                window.iter().map(|&extent| extent as f64).product::<f64>()
                    * (*inputs as f64 + *outputs as f64)
            }
        };
        let limit = self
            .graph
            .argument(self.working_dtype()?, crate::array::Scalar::Float((6.0 / fans.max(1.0)).sqrt()))?;
        self.uniform(&limit.neg()?, &limit)
    }
}

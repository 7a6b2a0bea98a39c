//! Random tensors, from a counter-based PRNG. Each element is a function of a key and its index, so all
//! devices draw alike.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_4, SQRT_2, TAU};

use super::elementwise::clip;
use crate::array::{DType, Kind, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Binary, Extent, Graph, Tensor, TensorLike, Unary};

/// How often [`erfinv`] refines its first guess.
const NEWTON_STEPS: usize = 3;

/// What every distribution needs to know. Without a `seed`, one is derived from the global seed.
pub struct Sampler {
    pub graph: Graph,
    pub shape: Vec<Extent<Tensor>>,
    pub dtype: DType,
    pub seed: Option<u64>,
}

impl Sampler {
    pub fn bits(&self) -> Result<Tensor> {
        let key = self.graph.random_key(self.seed);
        let counters = self.graph.iota(&self.shape)?.cast(DType::U64)?;
        key.binary(Binary::Threefry, &counters)
    }

    fn compute_dtype(&self) -> Result<DType> {
        if !self.dtype.is_float() {
            bail!("it draws floats, not {}", self.dtype);
        }
        Ok(self.dtype.compute_type().dtype())
    }

    /// From 0 up to 1, in as many steps as the dtype can tell apart there.
    fn bits_to_unit(&self, bits: &Tensor, dtype: DType) -> Result<Tensor> {
        let digits = match dtype {
            DType::BF16 => 8,
            DType::F16 => 11,
            DType::F64 => 53,
            _ => 24,
        };
        let integer = if digits < 32 { DType::I32 } else { DType::I64 };
        let mantissa = bits.and((1i64 << digits) - 1)?.cast(integer)?;
        mantissa.cast(self.compute_dtype()?)?.mul(0.5f64.powi(digits))
    }

    pub fn standard_uniform(&self) -> Result<Tensor> {
        self.bits_to_unit(&self.bits()?, self.dtype)
    }

    pub fn uniform(&self, low: &Tensor, high: &Tensor) -> Result<Tensor> {
        if self.dtype.kind() == Kind::Int {
            let low = low.cast(DType::I64)?;
            let span = high.cast(DType::I64)?.sub(&low)?.cast(DType::U64)?;
            let offset = self.bits()?.binary(Binary::Mod, &span)?.cast(DType::I64)?;
            return offset.add(low)?.cast(self.dtype);
        }
        let low = low.cast(self.compute_dtype()?)?;
        let high = high.cast(self.compute_dtype()?)?;
        self.standard_uniform()?.mul(high.sub(&low)?)?.add(low)?.cast(self.dtype)
    }

    fn scale_and_shift(&self, standard: &Tensor, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        let scaled = standard.mul(stddev.cast(standard.dtype)?)?;
        scaled.add(mean.cast(standard.dtype)?)?.cast(self.dtype)
    }

    /// By Box and Muller's method: the high bits give the radius, and the low ones the angle.
    pub fn normal(&self, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        let bits = self.bits()?;
        // The lowest bit is set, so that the logarithm never meets 0.
        let uniform = bits.or(1)?.cast(self.compute_dtype()?)?.mul(0.5f64.powi(64))?;
        let radius = uniform.log()?.mul(-2)?.sqrt()?;
        let angle = self.bits_to_unit(&bits, DType::F32)?.mul(TAU)?;
        let standard = radius.mul(angle.unary(Unary::Cos)?)?;
        self.scale_and_shift(&standard, mean, stddev)
    }

    /// Within two standard deviations, by inverse transform sampling.
    pub fn truncated_normal(&self, mean: &Tensor, stddev: &Tensor) -> Result<Tensor> {
        let uniform = self.bits_to_unit(&self.bits()?, self.compute_dtype()?)?;
        let within_bounds = uniform.mul(2)?.sub(1)?.mul(libm::erf(SQRT_2))?;
        let standard = erfinv(&within_bounds)?.mul(SQRT_2)?;
        let low = (-2).typed_like(&standard)?;
        let high = 2.typed_like(&standard)?;
        self.scale_and_shift(&clip(&standard, Some(&low), Some(&high))?, mean, stddev)
    }

    /// The last two axes are the inputs and the outputs; any before them are a filter's window.
    pub fn glorot_uniform(&self, dims: &[usize]) -> Result<Tensor> {
        let fan_in_plus_out = match dims {
            [] => 2.0,
            [only] => 2.0 * *only as f64,
            [window @ .., inputs, outputs] => {
                let receptive_field: f64 = window.iter().map(|&extent| extent as f64).product();
                receptive_field * (*inputs as f64 + *outputs as f64)
            }
        };
        let limit = (6.0 / fan_in_plus_out.max(1.0)).sqrt();
        let limit = self.graph.argument(self.compute_dtype()?, Scalar::Float(limit))?;
        self.uniform(&limit.neg()?, &limit)
    }
}

/// Inverts `erf` by Newton's method, from Pólya's approximation.
fn erfinv(y: &Tensor) -> Result<Tensor> {
    let magnitude = y.square()?.neg()?.unary(Unary::Log1p)?.mul(-FRAC_PI_4)?.sqrt()?;
    let mut x = magnitude.mul(y.unary(Unary::Sign)?)?;
    for _ in 0..NEWTON_STEPS {
        let residual = x.unary(Unary::Erf)?.sub(y)?;
        // The slope of `erf` is 2 / sqrt(pi) * exp(-x^2).
        let correction = residual.mul(x.square()?.exp()?)?.mul(1.0 / FRAC_2_SQRT_PI)?;
        x = x.sub(correction)?;
    }
    Ok(x)
}

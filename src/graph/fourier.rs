//! The discrete Fourier transform along one axis, as a primitive.

use super::{Op, Span, Tensor};
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fourier {
    pub kind: FourierKind,
    pub axis: isize,
    pub scaling: Scaling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FourierKind {
    Forward,
    Inverse,
    /// Forward, with no complex copy of the real values.
    WholeFromReal,
    /// Forward, from `n` real values to the `n / 2 + 1` frequencies that are not negative.
    FromReal,
    /// Its inverse, to this many real values.
    ToReal(usize),
}

/// What the sums over `n` points are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scaling {
    None,
    RootOfCount,
    Count,
}

impl Fourier {
    /// The number of points in time or space.
    pub fn points(&self, input_len: usize) -> usize {
        if let FourierKind::ToReal(points) = self.kind { points } else { input_len }
    }

    pub fn output_len(&self, input_len: usize) -> Result<usize> {
        let points = self.points(input_len);
        if points == 0 {
            bail!("a Fourier transform needs at least one point");
        }
        Ok(if self.kind == FourierKind::FromReal { points / 2 + 1 } else { points })
    }

    pub fn factor(&self, input_len: usize) -> f64 {
        let points = self.points(input_len) as f64;
        match self.scaling {
            Scaling::None => 1.0,
            Scaling::RootOfCount => points.sqrt().recip(),
            Scaling::Count => points.recip(),
        }
    }

    /// For `ToReal(n)`, the axis must have extent `n / 2 + 1`.
    pub fn apply(mut self, x: &Tensor) -> Result<Tensor> {
        if self.kind == FourierKind::Forward && !x.dtype.is_complex() {
            self.kind = FourierKind::WholeFromReal;
        }
        let complex = x.float_dtype().complex();
        let (from, to) = match self.kind {
            FourierKind::Forward | FourierKind::Inverse => (complex, complex),
            FourierKind::FromReal | FourierKind::WholeFromReal => (complex.real(), complex),
            FourierKind::ToReal(_) => (complex, complex.real()),
        };
        x.graph.build(Op::Fourier(self), to, [x.cast(from)?])
    }

    /// A linear map's gradient is its adjoint, which is the transform the other way with the same scaling.
    pub(super) fn vjp(self, x: &Tensor, g: &Tensor) -> Result<Tensor> {
        let transform = |kind, x: &Tensor| Fourier { kind, ..self }.apply(x);
        match self.kind {
            FourierKind::Forward => transform(FourierKind::Inverse, g),
            FourierKind::Inverse => transform(FourierKind::Forward, g),
            FourierKind::WholeFromReal => transform(FourierKind::Inverse, g)?.real(),
            FourierKind::FromReal => {
                let begin = x.graph.argument(DType::I64, Scalar::Int(0))?;
                let front = Span::Counted { begin, len: g.extent_along(self.axis, 0), step: 1 };
                let padded =
                    g.zero_scalar()?.broadcast_to(&x.extents())?.update_slice(&[(self.axis, front)], g)?;
                transform(FourierKind::Inverse, &padded)?.real()
            }
            FourierKind::ToReal(points) => {
                // A frequency stands for its negative too, unless it is that itself.
                let frequency = x.iota_along(self.axis)?;
                let is_paired = frequency.not_equal(0)?.and(frequency.mul(2)?.not_equal(points as i64)?)?;
                let spectrum = transform(FourierKind::FromReal, g)?;
                is_paired.select(&spectrum.mul(2)?, spectrum)
            }
        }
    }
}

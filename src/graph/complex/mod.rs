//! Complex tensors, as pairs of real ones.
//!
//! An op on a complex tensor is built as real ops on its parts, which `Op::Complex` joins again. So it fuses and
//! has a gradient with no rules of its own, and tracing removes the joints. Only the nodes that pass a value on
//! whole, and those of linear algebra and Fourier transforms, take complex inputs themselves.

mod arithmetic;
mod functions;

pub(super) use arithmetic::{bilinear, binary, product, running_product};
pub(super) use functions::unary;

use super::{Binary, Graph, Op, Reduction, Tensor, common_dtype};
use crate::array::{DType, Scalar};
use crate::error::{Error, Result, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Real,
    Imaginary,
}

impl Part {
    /// In the order in which they are stored.
    pub const BOTH: [Part; 2] = [Part::Real, Part::Imaginary];
}

impl Tensor {
    /// From two real tensors, which are broadcast together.
    pub fn complex(real: &Tensor, imaginary: &Tensor) -> Result<Tensor> {
        let given = real.graph.defaults.get().floating(common_dtype(&[real, imaginary])?);
        let dtype = given.complex();
        let mut parts = [real.cast(dtype.real())?, imaginary.cast(dtype.real())?];
        if real.shape != imaginary.shape || real.shape.size().is_none() {
            // Only this sum's shape is used.
            let extents = parts[0].add(&parts[1])?.extents();
            parts = [parts[0].broadcast_to(&extents)?, parts[1].broadcast_to(&extents)?];
        }
        real.graph.build(Op::Complex, dtype, parts)
    }

    /// A real tensor is its own real part.
    pub fn part(&self, part: Part) -> Result<Tensor> {
        match part {
            _ if self.dtype.is_complex() => {
                self.graph.build(Op::Part(part), self.dtype.real(), [self.clone()])
            }
            Part::Real => Ok(self.clone()),
            Part::Imaginary => self.full_like(0),
        }
    }

    pub fn real(&self) -> Result<Tensor> {
        self.part(Part::Real)
    }

    pub fn imag(&self) -> Result<Tensor> {
        self.part(Part::Imaginary)
    }

    pub fn parts(&self) -> Result<[Tensor; 2]> {
        Ok([self.real()?, self.imag()?])
    }

    /// Applies a real function to each part of a complex tensor, or to a real one as it is.
    pub fn map_parts(&self, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        if !self.dtype.is_complex() {
            return function(self);
        }
        Tensor::complex(&function(&self.real()?)?, &function(&self.imag()?)?)
    }

    pub fn conj(&self) -> Result<Tensor> {
        if self.dtype.is_complex() {
            Tensor::complex(&self.real()?, &self.imag()?.neg()?)
        } else {
            Ok(self.clone())
        }
    }

    /// The conjugate transpose of each matrix.
    pub fn adjoint(&self) -> Result<Tensor> {
        self.swap_axes(-1, -2)?.conj()
    }

    pub fn angle(&self) -> Result<Tensor> {
        self.imag()?.binary(Binary::Atan2, &self.real()?)
    }

    pub fn times_i(&self) -> Result<Tensor> {
        Tensor::complex(&self.imag()?.neg()?, &self.real()?)
    }

    pub fn over_i(&self) -> Result<Tensor> {
        Tensor::complex(&self.imag()?, &self.real()?.neg()?)
    }
}

/// `leaf` makes a node of each part.
pub(super) fn from_scalar(scalar: &Scalar, leaf: impl Fn(Scalar) -> Result<Tensor>) -> Result<Tensor> {
    let value = scalar.as_complex();
    Tensor::complex(&leaf(Scalar::Float(value.re))?, &leaf(Scalar::Float(value.im))?)
}

pub(super) fn is_taken_whole_by(op: &Op) -> bool {
    matches!(op, Op::Part(_) | Op::Linalg(_) | Op::Factor(..) | Op::Fourier(_))
        || matches!(op, Op::Identity | Op::StopGradient | Op::Surrogate | Op::Transfer)
        || matches!(op, Op::CustomGradient | Op::Cotangent)
        || matches!(op, Op::Print(_) | Op::Fence | Op::StackRow(_))
        || matches!(op, Op::Assign(None) | Op::After | Op::Group | Op::Cond)
}

/// Whether an op only moves, chooses or adds up its inputs' elements.
fn keeps_parts_apart(op: &Op) -> bool {
    matches!(op, Op::Select | Op::Guard | Op::Cast | Op::SumOverRanks(_))
        || matches!(
            op,
            Op::Reshape(_) | Op::Broadcast(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Permute(_)
        )
        || matches!(op, Op::Slice(_) | Op::UpdateSlice(_) | Op::Concat(_) | Op::Unfold(_) | Op::Fold(_))
        || matches!(op, Op::Gather { .. } | Op::ScatterAdd { .. })
        || matches!(op, Op::SumTo(_) | Op::Reduce(Reduction::Sum, _) | Op::Scan(Reduction::Sum, _))
}

/// Builds a node that has a complex input.
pub(super) fn build_by_parts(graph: &Graph, op: Op, dtype: DType, inputs: &[Tensor]) -> Result<Tensor> {
    let on_part = |part: Part| {
        let own_part =
            |input: &Tensor| if input.dtype.is_complex() { input.part(part) } else { Ok(input.clone()) };
        let inputs: Vec<Tensor> = inputs.iter().map(own_part).collect::<Result<_>>()?;
        graph.build(op.clone(), dtype.real(), inputs)
    };
    match inputs[..op.data_inputs(inputs.len())].iter().find(|input| input.dtype.is_complex()) {
        // The complex inputs give only their shapes.
        None => on_part(Part::Real),
        Some(_) if keeps_parts_apart(&op) => {
            graph.build(Op::Complex, dtype, [on_part(Part::Real)?, on_part(Part::Imaginary)?])
        }
        Some(_) if matches!(op, Op::Reduce(..) | Op::ArgSort { .. } | Op::TopK(_)) => Err(unordered()),
        Some(input) => Err(Error::DType { op: op.name(), dtype: input.dtype }),
    }
}

fn unordered() -> Error {
    invalid!("complex numbers have no order; compare their `abs` or `real`")
}

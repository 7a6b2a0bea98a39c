//! Layer norm and RMS norm as one primitive: `x / sqrt(mean(x²) + epsilon)`, with or without subtracting the mean first.
//!
//! The formula takes some forty nodes, which would be most of a transformer's graph. So it is written out only where it
//! is needed, and the planner lowers it once for all layers.

use std::rc::Rc;

use super::norm::direction_vjp;
use super::{Along, Deviations, Op, SumOfSquares, Tensor};
use crate::array::DType;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Normalisation {
    pub along: Rc<Along>,
    /// What the operand was cast from, which bounds its magnitude.
    source: DType,
    epsilon_bits: u64,
}

/// The nodes of one normalisation and one operand share their work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PolarPart {
    /// The normalised values.
    Direction,
    /// What they were divided by, with the reduced axes kept. The gradient needs it.
    Length,
}

impl Tensor {
    /// This tensor is float32 or float64, and was cast from `source`.
    pub fn normalise(&self, source: DType, along: Rc<Along>, epsilon: f64) -> Result<Tensor> {
        let normalisation = Rc::new(Normalisation { along, source, epsilon_bits: epsilon.to_bits() });
        normalisation.part_of(self, PolarPart::Direction)
    }
}

impl Normalisation {
    fn part_of(self: &Rc<Self>, x: &Tensor, part: PolarPart) -> Result<Tensor> {
        x.graph.build(Op::Normalise(self.clone(), part), x.dtype, [x.clone()])
    }

    /// Each [`PolarPart`] in order, written in other primitives. They are right in value, but have no gradient.
    pub fn decompose(&self, x: &Tensor) -> Result<[Tensor; 2]> {
        let axes = self.along.axes.as_deref();
        let epsilon = f64::from_bits(self.epsilon_bits);
        let count = x.count(axes)?.cast(x.dtype)?;
        let mean_square =
            |squares: &Tensor, scale: &Tensor| squares.div(&count)?.add(scale.mul(epsilon)?.mul(scale)?);
        if self.along.is_centred {
            let Deviations { values, squares, scale, .. } = Deviations::new(x, self.source, axes, epsilon)?;
            // In a constant row `epsilon` is all that there is, so it must not be scaled away.
            let scale = squares.not_equal(0)?.select(&scale, 1)?;
            let variance = mean_square(&squares, &scale)?;
            Ok([values.mul(variance.rsqrt()?)?, variance.sqrt()?.div(scale)?])
        } else {
            let SumOfSquares { total, scale } = SumOfSquares::in_one_pass(x, self.source, axes, epsilon)?;
            let mean_square = mean_square(&total, &scale)?;
            Ok([x.mul(mean_square.rsqrt()?.mul(&scale)?)?, mean_square.sqrt()?.div(scale)?])
        }
    }

    /// The cotangent of the operand of `y`, which is this part.
    pub(super) fn vjp(self: &Rc<Self>, part: PolarPart, y: &Tensor, g: &Tensor) -> Result<Tensor> {
        let x = &y.inputs[0];
        let weight = x.count(self.along.axes.as_deref())?.cast(x.dtype)?.reciprocal()?;
        match part {
            PolarPart::Direction => {
                let length = self.part_of(x, PolarPart::Length)?;
                direction_vjp(&self.along, [y, &length, &weight], g)
            }
            PolarPart::Length => g.mul(weight)?.mul(self.part_of(x, PolarPart::Direction)?),
        }
    }
}

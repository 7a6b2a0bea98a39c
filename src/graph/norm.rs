//! Gives norms and normalisations their gradients in closed form.
//!
//! The chain rule would pass through powers of the norm, which leave the dtype's range long before the
//! gradient does. The rules here use only the results, and so hold to any order.

use std::rc::Rc;

use super::{Op, Reduction, Tensor, TensorLike, Unary};
use crate::error::Result;

/// Past this order, a power of `x / norm` would magnify the norm's rounding.
const MAX_WELL_CONDITIONED_ORD: f64 = 32.0;

/// Which result an [`Op::Norm`] stands for. Its first inputs are that result's value, and `x`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NormRule {
    /// The further inputs are the direction and the weight.
    Length(Rc<Along>),
    /// The further inputs are the length and the weight.
    Direction(Rc<Along>),
    /// The norm whose order has these bits.
    Power(Rc<Along>, u64),
    /// `weight * Σ(x - mean)²`. The further inputs are the deviations and the weight.
    Variance(Rc<Along>),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Along {
    /// `None` for all.
    pub axes: Option<Vec<isize>>,
    /// Whether the mean is subtracted first.
    pub is_centred: bool,
}

/// The values of `length = sqrt(weight * Σx² + constant)`, with the reduced axes kept, and of
/// `direction = x / length`. Its methods give them with their gradients.
pub struct Polar {
    pub x: Tensor,
    pub along: Rc<Along>,
    pub length: Tensor,
    pub direction: Tensor,
    pub weight: Tensor,
}

impl Polar {
    pub fn length(&self) -> Result<Tensor> {
        let rule = NormRule::Length(self.along.clone());
        with_rule(rule, [&self.length, &self.x, &self.direction, &self.weight])
    }

    pub fn direction(&self) -> Result<Tensor> {
        let rule = NormRule::Direction(self.along.clone());
        with_rule(rule, [&self.direction, &self.x, &self.length, &self.weight])
    }
}

/// Gives the value of a norm, with the reduced axes kept, its gradient for `x`.
pub fn with_norm_gradient(norm: &Tensor, x: &Tensor, along: Rc<Along>, ord: f64) -> Result<Tensor> {
    with_rule(NormRule::Power(along, ord.to_bits()), [norm, x])
}

/// Gives the value of a variance, with the reduced axes kept, its gradient for `x`.
pub fn with_variance_gradient(
    variance: &Tensor,
    x: &Tensor,
    along: Rc<Along>,
    [deviations, weight]: [&Tensor; 2],
) -> Result<Tensor> {
    with_rule(NormRule::Variance(along), [variance, x, deviations, weight])
}

/// Of the inputs, only `x` may depend on anything that has a gradient.
fn with_rule<const N: usize>(rule: NormRule, inputs: [&Tensor; N]) -> Result<Tensor> {
    let value = inputs[0];
    value.with_gradient_of(&value.graph.build(Op::Norm(rule), value.dtype, inputs.map(Tensor::clone))?)
}

/// The cotangent of `x`. It is 0 where the norm is, as in PyTorch.
pub(super) fn vjp(rule: &NormRule, y: &Tensor, g: &Tensor) -> Result<Tensor> {
    let polar = |along: &Rc<Along>, length: usize, direction: usize| Polar {
        x: y.inputs[1].clone(),
        along: along.clone(),
        length: y.inputs[length].clone(),
        direction: y.inputs[direction].clone(),
        weight: y.inputs[3].clone(),
    };
    match rule {
        NormRule::Length(along) => {
            let polar = polar(along, 0, 2);
            g.mul(&polar.weight)?.mul(polar.direction()?)
        }
        NormRule::Direction(along) => {
            let polar = polar(along, 2, 0);
            direction_vjp(along, [&polar.direction()?, &polar.length()?, &polar.weight], g)
        }
        NormRule::Power(along, ord) => g.mul(power_slope(y, along, f64::from_bits(*ord))?),
        NormRule::Variance(along) => variance_vjp(y, along, g),
    }
}

/// The deviations sum to zero, so nothing flows through the mean, and no pass has to find that out.
fn variance_vjp(y: &Tensor, along: &Along, g: &Tensor) -> Result<Tensor> {
    let [_, x, deviations, weight] = &y.inputs[..] else { unreachable!("a variance has these inputs") };
    let axes = along.axes.as_deref();
    let mean = x.reduce(Reduction::Sum, axes)?.div(x.count(axes)?)?;
    let deviations = deviations.with_gradient_of(&x.sub(mean)?)?;
    deviations.mul(g.mul(weight.mul(2)?)?)
}

/// The part of `g` that is across the direction, divided by the length.
pub(super) fn direction_vjp(
    along: &Along,
    [direction, length, weight]: [&Tensor; 3],
    g: &Tensor,
) -> Result<Tensor> {
    let axes = along.axes.as_deref();
    let projection = g.mul(direction)?.reduce(Reduction::Sum, axes)?.mul(weight)?;
    let mut across = g.sub(direction.mul(projection)?)?;
    if along.is_centred {
        across = across.sub(g.reduce(Reduction::Sum, axes)?.div(g.count(axes)?)?)?;
    }
    across.mul(length.not_equal(0)?.select(length, f64::INFINITY)?.reciprocal()?)
}

/// `sign(x) * (|x| / norm) ** (ord - 1)`.
fn power_slope(y: &Tensor, along: &Rc<Along>, ord: f64) -> Result<Tensor> {
    let x = &y.inputs[1];
    let norm = with_norm_gradient(&y.inputs[0], x, along.clone(), ord)?;
    let is_flat = x.equal(0)?.or(norm.equal(0)?)?;
    // The operands are replaced too, not only the result, so that higher orders meet no 0 * inf.
    let ratio = x.abs()?.div(norm.not_equal(0)?.select(&norm, 1)?)?;
    let ratio = is_flat.select(&1.typed_like(x)?, ratio)?;
    let mut slope = is_flat.select(&0.typed_like(x)?, ratio.pow(ord - 1.0)?)?;
    if ord.abs() > MAX_WELL_CONDITIONED_ORD {
        // This sum would be 1 if the norm were exact.
        let total = slope.mul(&ratio)?.reduce(Reduction::Sum, along.axes.as_deref())?;
        slope = slope.mul(total.not_equal(0)?.select(&total, 1)?.pow(1.0 / ord - 1.0)?)?;
    }
    slope.mul(x.unary(Unary::Sign)?)
}

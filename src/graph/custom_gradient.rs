//! A value with a gradient of the user's own.
//!
//! The user's rule is built once, on an [`Op::Cotangent`], and hangs from the node as inputs that no run computes. So
//! a transform of the graph transforms the rule too. A backward pass copies it, with the true cotangent put in.

use super::substitution::substitute;
use super::{Op, Tensor};
use crate::error::Result;

/// The inputs of an [`Op::CustomGradient`], or what they have become.
pub struct RuleParts<'a, T> {
    pub value: &'a T,
    pub inputs: &'a [T],
    pub cotangent: &'a T,
    /// One for each of `inputs`.
    pub gradients: &'a [T],
}

impl<'a, T> RuleParts<'a, T> {
    pub fn of(all: &'a [T]) -> RuleParts<'a, T> {
        let (forward, backward) = all.split_at(all.len() / 2);
        RuleParts {
            value: &forward[0],
            inputs: &forward[1..],
            cotangent: &backward[0],
            gradients: &backward[1..],
        }
    }
}

impl Tensor {
    /// What a rule for this value's gradient toward `inputs` is built on.
    pub fn cotangent_toward(&self, inputs: &[Tensor]) -> Result<Tensor> {
        self.graph.build(Op::Cotangent, self.dtype, std::iter::once(self).chain(inputs).cloned())
    }

    /// This value, whose only gradients are those that are paired with their inputs here, in their shapes and dtypes.
    pub fn with_custom_gradient(&self, cotangent: &Tensor, pairs: &[(Tensor, Tensor)]) -> Result<Tensor> {
        let mut inputs = vec![self.stop_gradient()?];
        inputs.extend(pairs.iter().map(|(input, _)| input.clone()));
        inputs.push(cotangent.clone());
        inputs.extend(pairs.iter().map(|(_, gradient)| gradient.clone()));
        self.with_gradient_of(&self.graph.build(Op::CustomGradient, self.dtype, inputs)?)
    }
}

/// The cotangents of the inputs of `y`, each with its index.
pub(super) fn vjp(y: &Tensor, g: &Tensor) -> Result<Vec<(usize, Tensor)>> {
    let rule = RuleParts::of(&y.inputs);
    let gradients = substitute(rule.gradients, [(rule.cotangent, g.clone())]);
    Ok((1..).zip(gradients).collect())
}

//! Each algorithm's rule for one variable.

use super::step::Step;
use super::{Algorithm, as_floats};
use crate::error::Result;
use crate::graph::{Binary, Tensor, TensorLike, Unary};
use crate::ops::slicing::pick;

/// Builds the assignments for one variable.
pub struct Update<'a, 'b> {
    pub step: &'a mut Step<'b>,
    pub variable: &'a Tensor,
}

impl Update<'_, '_> {
    /// Assigns a slot its next value, and gives that value.
    fn update_slot(
        &mut self,
        name: &'static str,
        initial: f64,
        next: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let slot = self.step.slot(self.variable, name, initial)?;
        let value = next(&slot)?;
        self.step.assign(&slot, None, &self.step.if_taken(&value, &slot)?)?;
        Ok(value)
    }

    fn moving_average(&mut self, name: &'static str, decay: f64, sample: &Tensor) -> Result<Tensor> {
        self.update_slot(name, 0.0, |mean| mean.mul(decay)?.add(sample.mul(1.0 - decay)?))
    }

    fn velocity(&mut self, momentum: f64, g: &Tensor) -> Result<Tensor> {
        self.update_slot("velocity", 0.0, |velocity| velocity.mul(momentum)?.add(g))
    }

    /// `g` is as [`as_floats`] gives it, and `step` counts from 1.
    pub fn apply(&mut self, mut g: Tensor, step: &Tensor) -> Result<()> {
        let optimizer = self.step.optimizer;
        let weights = as_floats(self.variable, self.variable)?.upcast()?;
        let mut rate = optimizer.rate.cast(weights.dtype)?;
        let step = step.cast(weights.dtype)?;
        let mut shrinkage = None;
        match optimizer.algorithm {
            _ if optimizer.weight_decay == 0.0 => {}
            Algorithm::Adam { is_decoupled: true, .. } => {
                shrinkage = Some(weights.mul(rate.mul(optimizer.weight_decay)?)?);
            }
            _ => g = g.add(weights.mul(optimizer.weight_decay)?)?,
        }
        let direction = match optimizer.algorithm {
            Algorithm::Sgd { momentum: 0.0, .. } => g,
            Algorithm::Sgd { momentum, dampening, nesterov } => {
                // The first step is not dampened.
                let scale = step.equal(1)?.select(&1.typed_like(&g)?, 1.0 - dampening)?;
                let dampened = if dampening == 0.0 { g.clone() } else { g.mul(scale)? };
                let velocity = self.velocity(momentum, &dampened)?;
                if nesterov { g.add(velocity.mul(momentum)?)? } else { velocity }
            }
            Algorithm::Adam { beta1, beta2, epsilon, amsgrad, .. } => {
                let m = self.moving_average("m", beta1, &g)?;
                let mut v = self.moving_average("v", beta2, &g.square()?)?;
                if amsgrad {
                    v = self.update_slot("v_max", 0.0, |v_max| v_max.maximum(&v))?;
                }
                rate = rate.div(bias_correction(beta1, &step)?)?;
                let sqrt_v_hat = v.sqrt()?.mul(bias_correction(beta2, &step)?.rsqrt()?)?;
                m.div(sqrt_v_hat.add(epsilon)?)?
            }
            Algorithm::Adagrad { initial, lr_decay, epsilon } => {
                let decay = step.sub(1)?.mul(lr_decay)?.add(1)?;
                rate = rate.div(decay)?;
                let sum_of_squares = self.update_slot("sum", initial, |sum| sum.add(g.square()?))?;
                g.div(sum_of_squares.sqrt()?.add(epsilon)?)?
            }
            Algorithm::Adadelta { rho, epsilon } => {
                let mean_square = self.moving_average("square", rho, &g.square()?)?;
                let rms_gradient = mean_square.add(epsilon)?.sqrt()?;
                let rms_delta = self.step.slot(self.variable, "delta", 0.0)?.add(epsilon)?.sqrt()?;
                let delta = rms_delta.div(rms_gradient)?.mul(&g)?;
                self.moving_average("delta", rho, &delta.square()?)?;
                delta
            }
            Algorithm::RmsProp { decay, momentum, epsilon, centered } => {
                let mut v = self.moving_average("square", decay, &g.square()?)?;
                if centered {
                    let mean = self.moving_average("mean", decay, &g)?;
                    v = v.sub(mean.square()?)?;
                }
                let normalised = g.div(v.sqrt()?.add(epsilon)?)?;
                if momentum == 0.0 { normalised } else { self.velocity(momentum, &normalised)? }
            }
        };
        let mut change = direction.mul(rate)?;
        if let Some(shrinkage) = shrinkage {
            change = change.add(shrinkage)?;
        }
        change = self.step.if_taken(&change, 0)?;
        if self.variable.dtype.is_complex() {
            change = Tensor::complex(&pick(&change, -1, 0)?, &pick(&change, -1, 1)?)?;
        }
        self.step.assign(self.variable, Some(Binary::Sub), &change).map(drop)
    }
}

/// Adam's `1 - beta ** step`, without the cancellation that float32 would suffer in the first steps.
fn bias_correction(beta: f64, step: &Tensor) -> Result<Tensor> {
    step.mul(beta.ln())?.unary(Unary::Expm1)?.neg()
}

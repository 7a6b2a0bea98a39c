//! What a step does for all its variables together: it unscales, accumulates and clips their gradients.
//!
//! A step that is skipped or not yet due still runs, and selects the old values. So every run has the same plan, and
//! none waits for the device.

use super::{Optimizer, SavedSlots};
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Binary, Tensor, TensorLike};
use crate::ops::elementwise::is_finite;
use crate::ops::norms::clip_by_global_norm;
use crate::ops::reduce::Reducer;
use crate::ops::state::{assign, on_device_of};

/// As in `torch.amp.GradScaler`, a dynamic scale starts here, and doubles after so many steps with no overflow.
pub const FIRST_LOSS_SCALE: f64 = 65536.0;
const GROWTH_INTERVAL: i64 = 2000;
/// Bad data must not halve the scale to 0, which it would never leave.
const MIN_LOSS_SCALE: f64 = f32::MIN_POSITIVE as f64;

/// What the loss was multiplied by, as a float32 scalar.
pub enum LossScale {
    Fixed(Tensor),
    /// A slot.
    Dynamic(Tensor),
}

impl LossScale {
    pub fn factor(&self) -> &Tensor {
        let (LossScale::Fixed(factor) | LossScale::Dynamic(factor)) = self;
        factor
    }
}

#[derive(Default)]
pub struct StepOptions {
    /// It counts the steps that are taken.
    pub global_step: Option<Tensor>,
    pub clip_norm: Option<Tensor>,
    /// How many runs make one step.
    pub accumulate: Option<i64>,
    pub loss_scale: Option<LossScale>,
}

impl StepOptions {
    pub fn check(&self) -> Result<()> {
        if let Some(runs @ ..1) = self.accumulate {
            bail!("`accumulate` must be 1 or more, not {runs}");
        }
        let Some(limit) = &self.clip_norm else { return Ok(()) };
        if limit.shape.size().is_some_and(|size| size != 1) {
            bail!("`clip_norm` must be one number, not a tensor of shape {}", limit.shape);
        }
        let is_positive = |limit: &Scalar| limit.as_f64() > 0.0;
        if let Some(limit) = limit.plain().map(|limit| limit.get(0)).filter(|limit| !is_positive(limit)) {
            bail!("`clip_norm` must be above 0, not {limit}");
        }
        Ok(())
    }
}

/// The assignments of one step, as they are built.
pub struct Step<'a> {
    pub optimizer: &'a Optimizer,
    /// Of the variables that it trains, in order.
    pub ids: Vec<u64>,
    pub saved: &'a mut Option<SavedSlots>,
    /// Whether a run takes the step, unless each does.
    pub is_taken: Option<Tensor>,
    pub assignments: Vec<Tensor>,
}

impl Step<'_> {
    /// A slot with a value for each of a variable's floats.
    pub fn slot(&mut self, variable: &Tensor, name: &'static str, initial: f64) -> Result<Tensor> {
        let mut dims = variable.shape.dims().expect("a variable's shape is known");
        if variable.dtype.is_complex() {
            dims.push(2);
        }
        let initial = Array::full(variable.dtype.compute_type().dtype(), &dims, Scalar::Float(initial))?;
        let owner = format!("{}/{}", variable.name(), self.optimizer.name);
        self.optimizer.slot(name, vec![variable.id], &owner, initial, self.saved)
    }

    /// A slot that the variables share.
    pub fn counter(&mut self, name: &'static str) -> Result<Tensor> {
        let zero = Array::scalar(DType::I64, Scalar::Int(0))?;
        self.optimizer.slot(name, self.ids.clone(), self.optimizer.name, zero, self.saved)
    }

    pub fn assign(&mut self, variable: &Tensor, op: Option<Binary>, value: &Tensor) -> Result<Tensor> {
        let assignment = assign(variable, op, value)?;
        self.assignments.push(assignment.clone());
        Ok(assignment)
    }

    pub fn if_taken(&self, value: &Tensor, otherwise: impl TensorLike) -> Result<Tensor> {
        match &self.is_taken {
            Some(is_taken) => is_taken.select(value, otherwise),
            None => Ok(value.clone()),
        }
    }

    /// Counts the step if it is taken, and gives the new count.
    pub fn increment(&mut self, counter: &Tensor) -> Result<Tensor> {
        self.assign(counter, Some(Binary::Add), &self.if_taken(&1.typed_like(counter)?, 0)?)
    }

    /// Turns this run's gradients into those to step by, and settles whether the step is taken.
    pub fn prepare(
        &mut self,
        gradients: &mut Vec<Tensor>,
        variables: &[Tensor],
        options: &StepOptions,
    ) -> Result<()> {
        if let Some(scale) = &options.loss_scale {
            for (gradient, variable) in gradients.iter_mut().zip(variables) {
                *gradient = on_device_of(variable, || gradient.div(scale.factor()))?;
            }
        }
        if let Some(runs @ 2..) = options.accumulate {
            self.accumulate(gradients, variables, runs)?;
        }
        if let Some(LossScale::Dynamic(scale)) = &options.loss_scale {
            self.skip_on_overflow(gradients, scale)?;
        }
        if let Some(limit) = &options.clip_norm {
            (*gradients, _) = clip_by_global_norm(gradients, &limit.reshape(&[])?)?;
        }
        Ok(())
    }

    fn accumulate(&mut self, gradients: &mut [Tensor], variables: &[Tensor], runs: i64) -> Result<()> {
        let counter = self.counter("runs")?;
        let count = counter.add(1)?;
        let is_due = count.greater_equal(runs)?;
        self.assign(&counter, None, &is_due.select(&0.typed_like(&count)?, &count)?)?;
        for (gradient, variable) in gradients.iter_mut().zip(variables) {
            *gradient = on_device_of(variable, || {
                let slot = self.slot(variable, "accumulated", 0.0)?;
                let sum = slot.add(&*gradient)?;
                self.assign(&slot, None, &is_due.select(&0.typed_like(&sum)?, &sum)?)?;
                sum.div(count.cast(sum.dtype)?)
            })?;
        }
        self.is_taken = Some(is_due);
        Ok(())
    }

    fn skip_on_overflow(&mut self, gradients: &[Tensor], scale: &Tensor) -> Result<()> {
        // Only infinity and NaN survive a product with zero.
        let mut probe = 0.typed_like(scale)?;
        for gradient in gradients {
            probe = probe.add(Reducer::default().sum(&gradient.mul(0)?)?)?;
        }
        let are_finite = probe.equal(0)?;

        let counter = self.counter("finite_steps")?;
        let streak = are_finite.select(&counter.add(1)?, 0)?;
        let grows = streak.greater_equal(GROWTH_INTERVAL)?;
        let doubled = scale.mul(2)?;
        let grown = grows.and(is_finite(&doubled)?)?.select(&doubled, scale)?;
        let next_scale = are_finite.select(&grown, scale.mul(0.5)?.maximum(MIN_LOSS_SCALE)?)?;
        let next_streak = grows.select(&0.typed_like(&streak)?, streak)?;
        self.assign(scale, None, &self.if_taken(&next_scale, scale)?)?;
        self.assign(&counter, None, &self.if_taken(&next_streak, &counter)?)?;
        self.is_taken = Some(self.if_taken(&are_finite, 0)?);
        Ok(())
    }
}

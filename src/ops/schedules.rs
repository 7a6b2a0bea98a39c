//! Learning rates as formulas of the step, so that one plan serves a whole schedule.

use std::f64::consts::PI;

use crate::array::Scalar;
use crate::error::{Result, bail};
use crate::graph::{Tensor, TensorLike, Unary};

pub fn exponential_decay(
    rate: &Tensor,
    step: &Tensor,
    period: &Tensor,
    decay_rate: &Tensor,
    staircase: bool,
) -> Result<Tensor> {
    let dtype = rate.float_dtype();
    if period.plain().is_some_and(|periods| periods.scalars().any(|period| period.as_f64() == 0.0)) {
        bail!("`decay_steps` cannot be 0");
    }
    let periods = if staircase { step.floor_div(period)? } else { step.div(period)? };
    let wide = dtype.compute_type().dtype();
    let decay = decay_rate.cast(wide)?.pow(periods.cast(wide)?)?;
    rate.cast(wide)?.mul(decay)?.cast(dtype)
}

/// A rate that rises in a line from 0 for `warmup` steps, and then falls along a cosine to `floor` at `steps`.
pub struct CosineDecay {
    pub rate: Tensor,
    pub steps: Tensor,
    pub warmup: Tensor,
    pub floor: Tensor,
}

impl CosineDecay {
    pub fn at(&self, step: &Tensor) -> Result<Tensor> {
        self.check()?;
        let dtype = self.rate.float_dtype();
        let widen = |x: &Tensor| x.cast(dtype.compute_type().dtype());
        let rate = widen(&self.rate)?;
        let floor = widen(&self.floor)?;
        let step = widen(step)?;
        let steps = widen(&self.steps)?;
        let warmup = widen(&self.warmup)?;

        // Neither phase may divide by zero where it is not in use, or a gradient would be NaN.
        let is_warming = step.less(&warmup)?;
        let is_over = step.greater_equal(&steps)?;
        let rising = rate.mul(step.div(warmup.greater(0)?.select(&warmup, 1)?)?)?;
        let decay_steps = steps.greater(&warmup)?.select(&steps.sub(&warmup)?, 1)?;
        let progress = is_over.select(&1.typed_like(&step)?, step.sub(warmup)?.div(decay_steps)?)?;
        let share = progress.mul(PI)?.unary(Unary::Cos)?.add(1)?.mul(0.5)?;
        let falling = rate.sub(&floor)?.mul(share)?.add(floor)?;
        is_warming.select(&rising, falling)?.cast(dtype)
    }

    /// Of the settings that are plain numbers.
    fn check(&self) -> Result<()> {
        let number = |x: &Tensor| x.plain()?.scalars().next().as_ref().map(Scalar::as_f64);
        let steps = number(&self.steps).unwrap_or(f64::INFINITY);
        if steps <= 0.0 || steps.is_nan() {
            bail!("`steps` must be above 0, not {steps}");
        }
        if let Some(warmup) = number(&self.warmup).filter(|warmup| !(0.0..=steps).contains(warmup)) {
            bail!("`warmup` counts toward `steps`, so it must be from 0 to that, not {warmup}");
        }
        Ok(())
    }
}

//! The layers that normalise. Each computes in at least float32, and has its channels last.

use std::rc::Rc;

use super::in_full_precision;
use super::moments::ScaledMoments;
use super::reduce::Reducer;
use super::state::{assign, group};
use crate::error::{Result, bail};
use crate::graph::{Along, Binary, Extent, Op, Reduction, Tensor, TensorLike, promote_pair};

fn affine(mut x: Tensor, scale: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
    if let Some(scale) = scale {
        x = x.mul(scale)?;
    }
    if let Some(bias) = bias {
        x = x.add(bias)?;
    }
    Ok(x)
}

fn check_epsilon(epsilon: f64) -> Result<()> {
    if !(0.0..f64::INFINITY).contains(&epsilon) {
        bail!("`epsilon` must be finite, and 0 or more, not {epsilon}");
    }
    Ok(())
}

pub fn layer_norm(
    x: &Tensor,
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    reducer: &Reducer,
    epsilon: f64,
) -> Result<Tensor> {
    affine(reducer.standardise(x, epsilon)?, scale, bias)?.cast(x.float_dtype())
}

pub fn rms_norm(x: &Tensor, scale: Option<&Tensor>, epsilon: f64) -> Result<Tensor> {
    check_epsilon(epsilon)?;
    let source = x.dtype;
    let rows = Rc::new(Along { axes: Some(vec![-1]), is_centred: false });
    in_full_precision(x, |x| affine(x.normalise(source, rows, epsilon)?, scale, None))
}

/// By the given statistics.
pub fn batch_norm(
    x: &Tensor,
    [mean, variance]: [&Tensor; 2],
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    in_full_precision(x, |x| {
        let inv_std = variance.cast(x.dtype)?.add(epsilon)?.rsqrt()?;
        // In halves, since the difference may overflow.
        let [x, mean] = promote_pair(x, mean)?;
        let half_deviation = x.mul(0.5)?.sub(mean.mul(0.5)?)?;
        // The scale joins the other small factor, which spares the gradient a sum over the batch.
        let factor = affine(inv_std.mul(2)?, scale, None)?;
        affine(half_deviation, Some(&factor), bias)
    })
}

/// `1 / sqrt(variance + epsilon)`, for the variance of values that were multiplied by `unit`.
fn inverse_std(variance: &Tensor, unit: &Tensor, epsilon: f64) -> Result<Tensor> {
    // For constant values `epsilon` is all that there is, so it must not be scaled away.
    let own_unit = variance.not_equal(0)?.select(unit, 1)?;
    let total = variance.add(own_unit.mul(epsilon)?.mul(&own_unit)?)?;
    total.rsqrt()?.mul(own_unit.div(unit)?)
}

/// `(deviations * factor + shift) * scale + bias`. The small tensors are joined first, so that the gradient takes only
/// two sums over the large one.
fn rescale(
    deviations: &Tensor,
    [factor, shift]: [Tensor; 2],
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    deviations.mul(affine(factor, scale, None)?)?.add(affine(shift, scale, bias)?)
}

/// The rank of a tensor that has a batch and channels.
fn rank_of_batch(x: &Tensor) -> Result<isize> {
    match x.rank()? {
        ..2 => bail!("it takes the shape [batch, …, channels], not {}", x.shape),
        rank => Ok(rank as isize),
    }
}

/// It reduces each channel first, whose neighbours lie beside it in memory, and then pools those moments.
pub fn group_norm(
    x: &Tensor,
    groups: usize,
    scale: Option<&Tensor>,
    bias: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    check_epsilon(epsilon)?;
    let pixel_axes: Vec<isize> = (1..rank_of_batch(x)? - 1).collect();
    let channels = x.extent(-1)?;
    if groups == 0 || channels == 0 || channels % groups != 0 {
        bail!("{channels} channels cannot be split into {groups} equal groups; channels come last");
    }
    let group_size = channels / groups;
    let grouped_shape = [x.extent_along(0, 0), Extent::Fixed(groups), Extent::Fixed(group_size)];
    let grouped = |per_channel: &Tensor| per_channel.reshape(&grouped_shape);
    let over_group = |op, per_channel: &Tensor| per_channel.reduce(op, Some(&[-1]));
    let group_mean = |per_channel: &Tensor| over_group(Reduction::Sum, per_channel)?.div(group_size as f64);

    in_full_precision(x, |x| {
        let moments = Reducer::along(&pixel_axes).scaled_moments(x, epsilon)?;
        // Each channel has a scale of its own, and `ratio` takes it to the group's.
        let scales = grouped(&moments.scale)?;
        let unit = over_group(Reduction::Min, &scales)?;
        let ratio = unit.div(scales)?;
        let in_unit = |per_channel: &Tensor| grouped(per_channel)?.mul(&ratio);

        // The means are taken from a pivot among them, so that a large offset rounds nothing away.
        let centre = in_unit(&moments.mean[0])?;
        let error = in_unit(&moments.mean[1])?;
        let pivot = over_group(Reduction::Max, &centre.add(&error)?)?;
        let drift = in_unit(&moments.drift)?;
        let means = centre.sub(pivot)?.add(error)?.add(&drift)?;
        let gaps = means.sub(group_mean(&means)?)?;
        let variance = group_mean(&in_unit(&moments.variance)?.mul(&ratio)?.add(gaps.square()?)?)?;

        let inv_std = inverse_std(&variance, &unit, epsilon)?;
        let channel_shape = moments.variance.extents();
        let factor = ratio.mul(&inv_std)?.reshape(&channel_shape)?;
        let shift = gaps.sub(drift)?.mul(inv_std)?.reshape(&channel_shape)?;
        rescale(&moments.deviations, [factor, shift], scale, bias)
    })
}

/// A batch norm in training, which uses the moments of its own batch.
pub struct Batch {
    x: Tensor,
    moments: ScaledMoments,
    /// How many values each channel has.
    count: Tensor,
    epsilon: f64,
}

impl Batch {
    pub fn new(x: &Tensor, epsilon: f64) -> Result<Batch> {
        check_epsilon(epsilon)?;
        let axes: Vec<isize> = (0..rank_of_batch(x)? - 1).collect();
        let moments = Reducer::along(&axes).scaled_moments(&x.upcast()?, epsilon)?;
        Ok(Batch { x: x.clone(), moments, count: x.count(Some(&axes))?, epsilon })
    }

    /// A run that computes the result, or any gradient through it, also runs `update`.
    pub fn normalise(
        &self,
        scale: Option<&Tensor>,
        bias: Option<&Tensor>,
        update: Option<Tensor>,
    ) -> Result<Tensor> {
        let ScaledMoments { scale: unit, drift, deviations, variance, .. } = &self.moments;
        let factor = inverse_std(variance, unit, self.epsilon)?;
        let shift = drift.neg()?.mul(&factor)?;
        // The gradient of a product needs its other factor.
        let one = 1.typed_like(&factor)?.after(update.as_slice())?;
        let scale = affine(one.clone(), scale, None)?;
        let bias = bias.map(|bias| bias.mul(one)).transpose()?;
        rescale(deviations, [factor, shift], Some(&scale), bias.as_ref())?.cast(self.x.float_dtype())
    }

    /// The node that moves the running mean and variance toward this batch's, in runs where `is_training` holds.
    pub fn update(
        &self,
        running: [&Tensor; 2],
        momentum: f64,
        is_training: Option<&Tensor>,
    ) -> Result<Tensor> {
        if !(0.0..=1.0).contains(&momentum) {
            bail!("`momentum` must be from 0 to 1, not {momentum}");
        }
        let ScaledMoments { scale: unit, mean: [centre, error], variance, .. } = &self.moments;
        let count = self.checked_count(is_training)?.cast(variance.dtype)?;
        let mean = centre.add(error)?.div(unit)?;
        let unbiased = variance.div(unit)?.div(unit)?.mul(count.div(count.sub(1)?)?)?;

        let mut assignments = Vec::new();
        for (name, variable, observed) in [("mean", running[0], mean), ("variance", running[1], unbiased)] {
            self.check_running(name, variable)?;
            let mut kept = (1.0 - momentum).typed_like(&observed)?;
            let mut added = observed.reshape(&variable.extents())?.mul(momentum)?;
            if let Some(is_training) = is_training {
                kept = is_training.select(&kept, 1)?;
                added = is_training.select(&added, 0)?;
            }
            // Each starts from the variable's latest value, so a layer that a run uses twice updates it twice.
            let decay = assign(variable, Some(Binary::Mul), &kept)?;
            assignments.push(assign(variable, Some(Binary::Add), &added.after(&[decay])?)?);
        }
        group(&self.x.graph, assignments)
    }

    /// The unbiased variance needs two values.
    fn checked_count(&self, is_training: Option<&Tensor>) -> Result<Tensor> {
        let message = "training needs more than one value for each channel, not";
        match (&self.count.op, is_training) {
            (Op::Size(2..), _) => return Ok(self.count.clone()),
            (Op::Size(count), None) => bail!("{message} {count}"),
            _ => {}
        }
        let mut holds = self.count.greater(1)?;
        if let Some(is_training) = is_training {
            holds = holds.or(is_training.not()?)?;
        }
        self.count.guard(&holds, format!("batch_norm: {message} {{}}"))
    }

    fn check_running(&self, name: &str, running: &Tensor) -> Result<()> {
        if running.op != Op::Variable || !running.dtype.is_float() {
            bail!("training updates `{name}`, so it must be a variable of floats, or () if none is kept");
        }
        let channels = self.x.shape.extent(-1)?;
        if channels.is_some() && running.shape.size() != channels {
            bail!(
                "`{name}` has the shape {}, but needs a value for each channel of the shape {}; channels come last",
                running.shape,
                self.x.shape
            );
        }
        Ok(())
    }
}

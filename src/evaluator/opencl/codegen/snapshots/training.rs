//! Bounds what each layer of a training step holds in memory, and how often it passes over its activations.

use super::Device;
use super::formulas::{float_input, input, variable};
use crate::array::DType;
use crate::error::Result;
use crate::graph::{Graph, Tensor, Unary};
use crate::ops::optimizer::{Algorithm, Optimizer, StepOptions, compute_gradients};
use crate::ops::reduce::Reducer;
use crate::ops::{nn, normalisation};
use crate::plan::{Plan, Step, Task};

const ROWS: usize = 1 << 18;
const WIDTH: usize = 64;
/// The bytes of one activation in bfloat16.
const UNIT: f64 = (ROWS * WIDTH * 2) as f64;

/// What follows a layer's matmul, in float32.
type Activation = fn(&Tensor) -> Result<Tensor>;

fn training_step(activation: Activation, layers: usize) -> Result<Plan> {
    let graph = &Graph::scratch();
    let mut x = input(graph, DType::BF16, &[ROWS, WIDTH]);
    for _ in 0..layers {
        let product = x.matmul(&variable(graph, &[WIDTH, WIDTH])?.cast(DType::BF16)?)?;
        x = activation(&product.cast(DType::F32)?)?.cast(DType::BF16)?;
    }
    let loss = Reducer::default().sum(&x.cast(DType::F32)?.square()?)?;
    let rule = Algorithm::Sgd { momentum: 0.0, dampening: 0.0, nesterov: false };
    let sgd = Optimizer::new("sgd", float_input(graph, &[]), 0.0, rule);
    Ok(Device::Hopper.plan(&sgd.apply_gradients(
        &compute_gradients(&loss, None, None)?,
        &StepOptions::default(),
        &mut None,
    )?))
}

fn peak_bytes(plan: &Plan) -> usize {
    let mut live = vec![0; plan.buffers.len()];
    let mut peak = 0;
    for step in &plan.steps {
        step.buffers.iter().for_each(|&(buffer, spec)| live[buffer] = spec.byte_len());
        peak = peak.max(live.iter().sum());
        step.frees.iter().for_each(|&buffer| live[buffer] = 0);
    }
    peak
}

fn bytes_moved_outside_matmuls(plan: &Plan) -> usize {
    plan.steps.iter().filter(|step| !matches!(*step.task, Task::Matmul(..))).map(Step::bytes_moved).sum()
}

/// The activations that one more layer holds, and its passes over them outside matmuls.
fn cost_of_a_layer(activation: Activation) -> [f64; 2] {
    let [shallow, deep] = [3, 4].map(|layers| training_step(activation, layers).unwrap());
    let measures: [fn(&Plan) -> usize; 2] = [peak_bytes, bytes_moved_outside_matmuls];
    measures.map(|bytes| ((bytes(&deep) - bytes(&shallow)) as f64 / UNIT).round())
}

#[test]
fn gelu_takes_no_pass_and_stores_only_its_narrow_operand() {
    assert_eq!(cost_of_a_layer(|x| nn::gelu(x, true)), [2.0, 0.0]);
}

#[test]
fn batch_norm_reads_once_for_its_moments_and_twice_for_its_gradient() {
    let batch_norm = |x: &Tensor| {
        let batch = Reducer::along(&[0]);
        let [scale, bias] = [variable(&x.graph, &[WIDTH])?, variable(&x.graph, &[WIDTH])?];
        let moments = [&batch.mean(x)?, &batch.variance(x, 0.0)?];
        normalisation::batch_norm(x, moments, Some(&scale), Some(&bias), 1e-5)?.unary(Unary::Relu)
    };
    // One read for the moments, a read and a write to apply them, two reads for the gradient's sums, and two reads
    // and a write for the gradient.
    assert_eq!(cost_of_a_layer(batch_norm), [2.0, 8.0]);
}

#[test]
fn a_batch_norm_that_updates_its_statistics_costs_the_same() {
    let batch_norm = |x: &Tensor| {
        let [mean, variance, scale, bias] = [(); 4].map(|()| variable(&x.graph, &[WIDTH]).unwrap());
        let batch = normalisation::Batch::new(x, 1e-5)?;
        let update = batch.update([&mean, &variance], 0.1, None)?;
        batch.normalise(Some(&scale), Some(&bias), Some(update))?.unary(Unary::Relu)
    };
    assert_eq!(cost_of_a_layer(batch_norm), [2.0, 8.0]);
}

#[test]
fn a_batch_norm_that_is_written_out_stores_no_more() {
    let batch_norm = |x: &Tensor| {
        let batch = Reducer::along(&[0]);
        let centred = x.sub(batch.mean(x)?)?;
        let normalised = centred.mul(batch.mean(&centred.square()?)?.add(1e-5)?.rsqrt()?)?;
        normalised.mul(variable(&x.graph, &[WIDTH])?)?.unary(Unary::Relu)
    };
    // By the chain rule, the sum for the mean's gradient needs that for the variance's, and so two more reads.
    assert_eq!(cost_of_a_layer(batch_norm), [2.0, 10.0]);
}

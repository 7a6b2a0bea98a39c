//! Holds an op's gradient against finite differences, at some elements of each input.
//!
//! The function that is differentiated is a sum of the outputs with scattered weights, so a gradient that ignores its
//! `g` is wrong. Each difference comes with a bound on its own error, so a kink or a coarse dtype raises no alarm.

use super::reference::underflow;
use super::{OpCheck, Oracle, epsilon, least_precise, place_in, scattered, typical_size, values_of};
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Tensor, pull_back_all};

/// Of each input, so many elements are tried that about this many values are computed for one step size.
const VALUES_PER_STEP: usize = 1 << 20;
const MIN_ELEMENTS: usize = 4;
const MAX_ELEMENTS: usize = 32;
/// From one step size to the next.
const GROWTH: f64 = 4.0;
const STEP_SIZES: i32 = 6;
/// A gradient takes more operations than its function, and its bound is only an estimate.
const MIN_RTOL: f64 = 1e-3;

/// A float output.
struct Term {
    output: usize,
    weights: Array,
    typical: f64,
}

struct WeightedSum<'a> {
    oracle: &'a Oracle<'a>,
    terms: Vec<Term>,
}

/// The differences for one step size.
struct Difference {
    step: f64,
    central: f64,
    /// Between the forward and the backward one. At a kink, any slope between them is right.
    spread: f64,
    /// The size of the values that were subtracted, and that of the terms of the central difference.
    values_size: f64,
    terms_size: f64,
}

struct Slope {
    position: usize,
    value: f64,
    error: f64,
    /// The size of what any way to compute it adds up.
    terms_size: f64,
    /// How far it moves with a relative change of the input, or of the outputs, which a formula such as
    /// `1 - y * y` reads.
    sensitivity: f64,
}

/// Gives the number of elements that were checked.
pub fn check(check: &OpCheck, oracle: &Oracle, inputs: &[Tensor], nodes: &[Tensor]) -> Result<usize> {
    let sum = WeightedSum::new(oracle, nodes)?;
    let is_varied = |&index: &usize| inputs[index].dtype.is_float();
    let varied: Vec<usize> = (0..inputs.len()).filter(is_varied).collect();
    let precision = least_precise(nodes.iter().chain(inputs).map(|node| node.dtype));
    let rtol = check.rtol.unwrap_or(precision.tolerance()).max(MIN_RTOL);
    let mut checked = 0;
    for (&index, gradient) in varied.iter().zip(sum.gradients(check, nodes, inputs, &varied)?) {
        let Some(gradient) = gradient else { continue };
        let gradient = values_of(&check.device, &[gradient])?.remove(0);
        let mut slopes = Vec::new();
        let scale = typical_size(oracle.inputs[index].scalars().map(|value| value.as_f64()));
        for position in sum.positions_to_try(check, index, &gradient) {
            slopes.extend(sum.slope(index, position, scale)?);
        }
        // An output that is not finite has no weight, but 0 times its slope may be NaN.
        slopes.retain(|slope| sum.is_finite() || gradient.get(slope.position).as_f64().is_finite());
        let typical = typical_size(slopes.iter().map(|slope| slope.value));
        let atol = check.atol + underflow(precision);
        let is_right = |slope: &Slope| {
            let rounding = rounding_of(precision) * slope.sensitivity + rtol * (slope.terms_size + typical);
            let allowed = slope.error + rounding + atol;
            (gradient.get(slope.position).as_f64() - slope.value).abs() <= allowed
        };
        let mut wrong = slopes.iter().filter(|slope| !is_right(slope));
        if let Some(&Slope { position, value, .. }) = wrong.next() {
            bail!(
                "the gradient for input {index} (`{}`) is {}{}, but finite differences give {}; {} of the {} elements \
                 that were tried differ\nthe input is {} there, and the outputs were summed with random weights as `g`",
                check.op.parameters[index].name(),
                gradient.get(position).show(gradient.dtype()),
                place_in(&gradient, position),
                Scalar::Float(value).convert(gradient.dtype())?.show(gradient.dtype()),
                1 + wrong.count(),
                slopes.len(),
                oracle.inputs[index].get(position).show(gradient.dtype())
            );
        }
        checked += slopes.len();
    }
    Ok(checked)
}

impl<'a> WeightedSum<'a> {
    fn new(oracle: &'a Oracle, nodes: &[Tensor]) -> Result<WeightedSum<'a>> {
        let mut terms = Vec::new();
        for (output, node) in nodes.iter().enumerate().filter(|(_, node)| node.dtype.is_float()) {
            let values = &oracle.outputs[output];
            // From -1.5 to -0.5, or from 0.5 to 1.5.
            let weight = |(at, value): (usize, Scalar)| {
                let draw = 2.0 * scattered(usize::MAX - output, at) - 1.0;
                Scalar::Float(if value.as_f64().is_finite() { draw + 0.5f64.copysign(draw) } else { 0.0 })
            };
            let weights =
                Array::from_scalars(node.dtype, values.dims(), values.scalars().enumerate().map(weight))?;
            terms.push(Term {
                output,
                weights,
                typical: typical_size(values.scalars().map(|value| value.as_f64())),
            });
        }
        Ok(WeightedSum { oracle, terms })
    }

    fn is_finite(&self) -> bool {
        self.terms.iter().all(|term| term.weights.scalars().all(|weight| weight.as_f64() != 0.0))
    }

    /// Its gradients for the inputs at some indices, given the outputs that were built from them.
    fn gradients(
        &self,
        check: &OpCheck,
        outputs: &[Tensor],
        inputs: &[Tensor],
        indices: &[usize],
    ) -> Result<Vec<Option<Tensor>>> {
        let ys: Vec<Tensor> = self.terms.iter().map(|term| outputs[term.output].clone()).collect();
        let seed =
            |(term, y): (&Term, &Tensor)| check.host.graph.constant(term.weights.clone()).cast(y.dtype);
        let seeds = self.terms.iter().zip(&ys).map(seed).collect::<Result<_>>()?;
        let xs: Vec<Tensor> = indices.iter().map(|&index| inputs[index].clone()).collect();
        pull_back_all(&ys, seeds, &xs, &[])
    }

    /// All of a small input. Of a large one, the likeliest to be wrong, both ends, and some between.
    fn positions_to_try(&self, check: &OpCheck, index: usize, gradient: &Array) -> Vec<usize> {
        let len = gradient.len();
        let values: usize = self.oracle.inputs.iter().chain(&self.oracle.outputs).map(Array::len).sum();
        let count = (VALUES_PER_STEP / values).clamp(MIN_ELEMENTS, MAX_ELEMENTS);
        if len <= count {
            return (0..len).collect();
        }
        let expected = self.fallbacks_gradient(check, index);
        let suspicion = |at: usize| {
            let difference = gradient.get(at).as_f64()
                - expected.as_ref().map_or(0.0, |expected| expected.get(at).as_f64());
            if difference.is_nan() { f64::INFINITY } else { difference.abs() }
        };
        let suspect = (0..len).max_by(|&a, &b| suspicion(a).total_cmp(&suspicion(b)));
        let between = (3..count).map(|draw| (scattered(index, draw) * (len - 1) as f64) as usize);
        let mut positions: Vec<usize> = [0, len - 1].into_iter().chain(suspect).chain(between).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    /// It only says where to look, so it may be missing.
    fn fallbacks_gradient(&self, check: &OpCheck, index: usize) -> Option<Array> {
        let inputs = check.constants(&self.oracle.inputs);
        let outputs = check.fallback?(&inputs).ok()?;
        let gradient = self.gradients(check, &outputs, &inputs, &[index]).ok()?.pop()??;
        values_of(&check.host, &[gradient]).ok()?.pop()
    }

    /// Tries ever larger steps, for as long as that shrinks the error. `None` at the edge of the op's domain.
    fn slope(&self, index: usize, position: usize, typical: f64) -> Result<Option<Slope>> {
        let input = &self.oracle.inputs[index];
        let scale =
            Some(input.get(position).as_f64().abs().max(typical)).filter(|&scale| scale > 0.0).unwrap_or(1.0);
        let rounding = rounding_of(self.oracle.precision);
        let steps = (-2..STEP_SIZES - 2).map(|power| rounding.sqrt() * GROWTH.powi(power));
        let mut best: Option<Slope> = None;
        let mut smaller: Option<Difference> = None;
        let mut scatter: f64 = 0.0;
        for step in steps.filter(|step| (rounding..=1.0).contains(step)) {
            let Some(larger) = self.difference(index, position, step * scale)? else { break };
            if let Some(Difference { step, central, spread, values_size, terms_size }) = smaller {
                // Noise that showed at a smaller step is still there.
                scatter = (scatter / GROWTH).max(spread + 2.0 * (central - larger.central).abs());
                let drift = best.as_ref().map_or(0.0, |best| (central - best.value).abs());
                let error = scatter + drift + values_size * rounding / step;
                if best.as_ref().is_some_and(|best| best.error <= error) {
                    break;
                }
                let curvature = larger.spread / larger.step;
                // The distance over which the outputs change. For an exponential it is 1, however large the input is.
                let reach = (terms_size / curvature).min(scale).max(scale.min(1.0));
                let sensitivity = values_size / reach + curvature * scale;
                best = Some(Slope { position, value: central, error, terms_size, sensitivity });
            }
            smaller = Some(larger);
        }
        Ok(best)
    }

    /// `None` if an output is not finite on both sides.
    fn difference(&self, index: usize, position: usize, step: f64) -> Result<Option<Difference>> {
        let Some((step_up, above)) = self.moved(index, position, step)? else { return Ok(None) };
        let Some((step_down, below)) = self.moved(index, position, -step)? else { return Ok(None) };
        let mut rise = 0.0;
        let mut fall = 0.0;
        let mut values_size: f64 = 0.0;
        let mut terms_size: f64 = 0.0;
        for Term { output, weights, typical } in &self.terms {
            let mut largest: f64 = 0.0;
            for (at, weight) in weights
                .scalars()
                .map(|weight| weight.as_f64())
                .enumerate()
                .filter(|(_, weight)| *weight != 0.0)
            {
                let [low, middle, high] =
                    [&below, &self.oracle.outputs, &above].map(|outputs| outputs[*output].get(at).as_f64());
                let size = weight * (middle.abs() + typical);
                largest = largest.max(size.abs());
                if low != middle || high != middle {
                    rise += weight * (high - middle);
                    fall += weight * (low - middle);
                    values_size = values_size.hypot(size);
                    terms_size = terms_size.hypot(weight * (high - low));
                }
            }
            // An element may move by too little to show.
            values_size = values_size.hypot(largest);
        }
        let width = step_up - step_down;
        let spread = (rise / step_up - fall / step_down).abs();
        let central = (rise - fall) / width;
        Ok(spread.is_finite().then_some(Difference {
            step,
            central,
            spread,
            values_size,
            terms_size: terms_size / width,
        }))
    }

    /// The step as it was rounded, and the outputs there.
    fn moved(&self, index: usize, position: usize, step: f64) -> Result<Option<(f64, Vec<Array>)>> {
        let input = &self.oracle.inputs[index];
        let value = input.get(position).as_f64();
        let element = Array::scalar(input.dtype(), Scalar::Float(value + step))?;
        let mut inputs = self.oracle.inputs.clone();
        inputs[index] = Array::filled_by(input.dtype(), input.dims(), |bytes| {
            bytes.copy_from_slice(input.bytes());
            bytes[position * element.bytes().len()..][..element.bytes().len()]
                .copy_from_slice(element.bytes());
            Ok(())
        })?;
        Ok(self.oracle.at(&inputs)?.map(|outputs| (element.get(0).as_f64() - value, outputs)))
    }
}

/// The relative error of a result. A 16-bit one is rounded once, and a wider one at each operation.
fn rounding_of(precision: DType) -> f64 {
    epsilon(precision) * if precision.width() == 2 { 1.0 } else { 8.0 }
}

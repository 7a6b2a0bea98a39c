//! What a kernel's results should be, and how far rounding may take each element from that.

use super::{OpCheck, Oracle, least_precise, place_in, scattered, typical_size};
use crate::array::{Array, DType, Scalar};
use crate::error::Result;
use crate::graph::Tensor;

/// Each is made in both directions, so that an input at a jump is moved across it.
const PERTURBATIONS: usize = 3;

pub struct Reference {
    outputs: Vec<Expected>,
    /// Where the values come from, for messages.
    source: &'static str,
}

struct Expected {
    exact: Array,
    /// What the fallback gives in the op's own dtypes. It may round as the kernel does.
    as_typed: Option<Array>,
    /// For each element.
    allowed: Vec<f64>,
}

pub struct Mismatch {
    pub output: usize,
    pub position: usize,
    pub description: String,
}

impl Reference {
    pub fn new(
        check: &OpCheck,
        oracle: &Oracle,
        as_typed: Option<Vec<Array>>,
        nodes: &[Tensor],
    ) -> Result<Reference> {
        let inputs_precision = least_precise(nodes[0].inputs.iter().map(|input| input.dtype));
        // Kernels compute 16-bit floats in float32.
        let working = if inputs_precision == DType::F64 { DType::F64 } else { DType::F32 };
        let sensitivities = sensitivities(oracle, working.tolerance() / 10.0)?;
        let mut outputs = Vec::new();
        for (output, (node, mut allowed)) in nodes.iter().zip(sensitivities).enumerate() {
            let as_typed = as_typed.as_ref().map(|outputs| outputs[output].clone());
            let exact = match &as_typed {
                Some(as_typed) if oracle.is_kernel || !node.dtype.is_inexact() => as_typed.clone(),
                _ => oracle.outputs[output].clone(),
            };
            if node.dtype.is_inexact() {
                let rtol = check.rtol.unwrap_or(node.dtype.tolerance().max(working.tolerance()));
                let typical = typical_size(exact.scalars().map(|value| magnitude(&value)));
                let atol = check.atol + underflow(node.dtype);
                for (allowed, value) in allowed.iter_mut().zip(exact.scalars()) {
                    *allowed += atol + rtol * (magnitude(&value) + typical);
                }
            }
            // A tolerance that the user has chosen holds against float64 alone.
            let as_typed = as_typed.filter(|_| check.rtol.is_none());
            outputs.push(Expected { exact, as_typed, allowed });
        }
        Ok(Reference {
            outputs,
            source: if as_typed.is_some() { "the fallback gives" } else { "its first launch gave" },
        })
    }

    pub fn first_mismatch(&self, results: &[Array]) -> Option<Mismatch> {
        self.outputs.iter().zip(results).enumerate().find_map(|(output, (expected, result))| {
            let is_wrong = |&at: &usize| !expected.accepts(at, result);
            let mut wrong = (0..result.len()).filter(is_wrong);
            let position = wrong.next()?;
            let description = format!(
                "is {}{}, but {} {}; {} of its {} elements differ",
                result.get(position).show(result.dtype()),
                place_in(result, position),
                self.source,
                expected.rounded(position, result.dtype()).show(result.dtype()),
                1 + wrong.count(),
                result.len()
            );
            Some(Mismatch { output, position, description })
        })
    }

    pub fn largest_error(&self, results: &[Array]) -> f64 {
        let pairs = self.outputs.iter().zip(results);
        pairs
            .flat_map(|(expected, result)| (0..result.len()).map(|at| expected.error_at(at, result)))
            .fold(0.0, f64::max)
    }
}

impl Expected {
    fn rounded(&self, position: usize, dtype: DType) -> Scalar {
        let exact = self.exact.get(position);
        exact.convert(dtype).unwrap_or(exact)
    }

    fn error_at(&self, position: usize, result: &Array) -> f64 {
        distance(&result.get(position), &self.rounded(position, result.dtype()))
    }

    /// An overflow is a fault even if the fallback shares it.
    fn accepts(&self, position: usize, result: &Array) -> bool {
        let error = self.error_at(position, result);
        let from_typed = |as_typed: &Array| distance(&result.get(position), &as_typed.get(position));
        let least = self.as_typed.as_ref().map_or(error, |as_typed| from_typed(as_typed).min(error));
        error.is_finite() && least <= self.allowed[position]
    }
}

/// How far each element of each output moves when every float input changes by a share. A long sum that cancels, or
/// a comparison that is nearly a tie, can be no more exact than that.
fn sensitivities(oracle: &Oracle, share: f64) -> Result<Vec<Vec<f64>>> {
    let mut sensitivities: Vec<Vec<f64>> =
        oracle.outputs.iter().map(|output| vec![0.0; output.len()]).collect();
    for (draw, direction) in (0..PERTURBATIONS).flat_map(|draw| [(draw, share), (draw, -share)]) {
        let perturb = |(index, input): (usize, &Array)| {
            let factor = |at| 1.0 + direction * (scattered(index * PERTURBATIONS + draw, at) - 0.5).signum();
            let moved =
                input.scalars().enumerate().map(|(at, value)| Scalar::Float(value.as_f64() * factor(at)));
            if input.dtype().is_float() {
                Array::from_scalars(input.dtype(), input.dims(), moved)
            } else {
                Ok(input.clone())
            }
        };
        let inputs: Vec<Array> = oracle.inputs.iter().enumerate().map(perturb).collect::<Result<_>>()?;
        let Some(moved) = oracle.at(&inputs)? else { continue };
        for ((sensitivities, moved), usual) in sensitivities.iter_mut().zip(moved).zip(&oracle.outputs) {
            for (at, sensitivity) in sensitivities.iter_mut().enumerate() {
                let change = distance(&moved.get(at), &usual.get(at));
                if change.is_finite() {
                    *sensitivity = sensitivity.max(2.0 * change);
                }
            }
        }
    }
    Ok(sensitivities)
}

/// The size of the numbers that a device may flush or round to 0.
pub fn underflow(dtype: DType) -> f64 {
    let limits = dtype.real().float_limits().expect("it is a float");
    if dtype == DType::F16 { limits.smallest_normal * limits.epsilon } else { limits.smallest_normal }
}

fn magnitude(value: &Scalar) -> f64 {
    value.as_complex().norm()
}

/// NaN matches only NaN, and an infinity only itself.
fn distance(a: &Scalar, b: &Scalar) -> f64 {
    if let (Scalar::Int(a), Scalar::Int(b)) = (a, b) {
        return a.abs_diff(*b) as f64;
    }
    let [a, b] = [a, b].map(Scalar::as_complex);
    match (a - b).norm() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    }
}

//! Tests a user's op on some inputs, for `check_op`. It gives a summary, or the first fault as an error.
//!
//! The `kernel` is launched in several ways, between guard zones. Each result is held against a `reference`. The op's
//! `gradient` is then held against finite differences.

mod gradient;
mod kernel;
mod reference;

use std::rc::Rc;

use super::{Feed, Session};
use crate::array::{Array, DType};
use crate::error::{Cause, Error, Result, Unfit, bail, invalid};
use crate::graph::{CustomOp, Op, Tensor, Unary, post_order};
use kernel::{Fill, GuardedKernel};
use reference::Reference;

pub type Fallback<'a> = &'a dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>;

pub struct OpCheck<'a> {
    pub op: &'a Rc<CustomOp>,
    pub fallback: Option<Fallback<'a>>,
    pub has_gradient: bool,
    /// It is set to an OpenCL device.
    pub device: Session,
    /// It is set to the host.
    pub host: Session,
    /// In place of the tolerance that each dtype has.
    pub rtol: Option<f64>,
    pub atol: f64,
}

#[derive(Default)]
pub struct Summary {
    pub launches: usize,
    /// From the fallback's results, if there is one.
    pub largest_error: Option<f64>,
    pub gradient_elements: usize,
}

type Evaluate<'a> = dyn Fn(&[Array]) -> Result<Vec<Array>> + 'a;

/// The most exact way at hand to compute the op: its fallback in float64, or else its kernel.
struct Oracle<'a> {
    evaluate: Box<Evaluate<'a>>,
    /// In the dtypes that it takes.
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    /// The least precise float that it computes in.
    precision: DType,
    is_kernel: bool,
}

impl Oracle<'_> {
    /// The outputs for other inputs. `None` if the fallback refuses those, as it may at the edge of its domain.
    fn at(&self, inputs: &[Array]) -> Result<Option<Vec<Array>>> {
        match (self.evaluate)(inputs) {
            Err(error) if self.is_kernel || matches!(error, Error::Interrupted) => Err(error),
            outcome => Ok(outcome.ok()),
        }
    }
}

impl OpCheck<'_> {
    /// The inputs must be constants or plain values.
    pub fn run(&self, given: &[Tensor]) -> Result<Summary> {
        let graph = &self.host.graph;
        let inputs = values_of(&self.host, &self.op.call(graph, given, None)?[0].inputs)?;
        // The op's closures see a plain integer as it is.
        let is_integer = |given: &Tensor| given.plain_integer().is_some();
        let tensor = |(given, input): (&Tensor, &Array)| {
            if is_integer(given) { given.clone() } else { graph.constant(input.clone()) }
        };
        let tensors: Vec<Tensor> = given.iter().zip(&inputs).map(tensor).collect();
        let nodes = self.op.call(graph, &tensors, None)?;
        if nodes.iter().all(|node| node.shape.size() == Some(0)) {
            bail!("these inputs give empty outputs, which leave nothing to check");
        }

        let kernel = GuardedKernel::new(&self.device, self.op, &nodes, &inputs)?;
        let as_typed =
            self.fallback.map(|fallback| self.fallback_as_typed(fallback, &tensors)).transpose()?;
        let in_float64 =
            self.fallback.and_then(|fallback| self.fallback_in_float64(fallback, &inputs, &nodes));
        let oracle = in_float64.map_or_else(|| kernel_as_oracle(&kernel, &inputs), Ok)?;
        let reference = Reference::new(self, &oracle, as_typed, &nodes)?;
        let mut summary = self.check_launches(&kernel, &inputs, &reference)?;
        if self.has_gradient {
            summary.gradient_elements = gradient::check(self, &oracle, &tensors, &nodes)?;
        }
        Ok(summary)
    }

    fn fallback_as_typed(&self, fallback: Fallback, inputs: &[Tensor]) -> Result<Vec<Array>> {
        // The call checks the results' shapes, and casts them.
        let nodes = self.op.call(&self.host.graph, inputs, Some(fallback(inputs)?))?;
        values_of(&self.host, &nodes)
    }

    /// `None` if the fallback is written for its own dtypes, as one with a `bitcast` is.
    fn fallback_in_float64<'a>(
        &'a self,
        fallback: Fallback<'a>,
        inputs: &[Array],
        nodes: &[Tensor],
    ) -> Option<Oracle<'a>> {
        let widen =
            |input: &Array| input.convert(if input.dtype().is_float() { DType::F64 } else { input.dtype() });
        let inputs: Vec<Array> = inputs.iter().map(widen).collect::<Result<_>>().ok()?;
        let results = fallback(&self.constants(&inputs)).ok()?;
        let outputs = values_of(&self.host, &results).ok()?;
        let has_shape =
            |(output, node): (&Array, &Tensor)| node.shape.dims().is_some_and(|dims| *dims == *output.dims());
        if outputs.len() != nodes.len() || !outputs.iter().zip(nodes).all(has_shape) {
            return None;
        }
        let all = post_order(&results, |node| &node.inputs[..]);
        if all.iter().any(|node| node.op == Op::Unary(Unary::Bitcast)) {
            return None;
        }
        let precision =
            least_precise(all.iter().filter(|node| !node.inputs.is_empty()).map(|node| node.dtype));
        let evaluate = move |inputs: &[Array]| values_of(&self.host, &fallback(&self.constants(inputs))?);
        Some(Oracle { evaluate: Box::new(evaluate), inputs, outputs, precision, is_kernel: false })
    }

    fn constants(&self, arrays: &[Array]) -> Vec<Tensor> {
        arrays.iter().map(|array| self.host.graph.constant(array.clone())).collect()
    }

    fn check_launches(
        &self,
        kernel: &GuardedKernel,
        inputs: &[Array],
        reference: &Reference,
    ) -> Result<Summary> {
        let mut summary = Summary::default();
        for launch in 0..kernel.launches() {
            let error = match self.check_launch(kernel, launch, inputs, reference) {
                // The tuner too leaves out a size that the driver refuses.
                Err(Error::Unfit(Unfit { cause: Cause::Launch, .. })) if launch > 0 => continue,
                outcome => outcome?,
            };
            summary.launches += 1;
            summary.largest_error = self.fallback.map(|_| error.max(summary.largest_error.unwrap_or(0.0)));
        }
        Ok(summary)
    }

    /// Gives the largest error.
    fn check_launch(
        &self,
        kernel: &GuardedKernel,
        launch: usize,
        inputs: &[Array],
        reference: &Reference,
    ) -> Result<f64> {
        let with_nans = kernel.run(launch, inputs, Fill::Nans)?;
        let with_numbers = kernel.run(launch, inputs, Fill::Numbers)?;
        kernel.check_written(launch, &with_nans, &with_numbers)?;
        for results in [&with_numbers, &with_nans] {
            let Some(mismatch) = reference.first_mismatch(results) else { continue };
            let cause = kernel.cause_of(launch, inputs, mismatch.output, mismatch.position)?;
            let problem = format!("{} {}{cause}", kernel.output_name(mismatch.output), mismatch.description);
            return Err(kernel.fault(launch, &problem));
        }
        Ok(reference.largest_error(&with_nans))
    }
}

fn kernel_as_oracle<'a>(kernel: &'a GuardedKernel, inputs: &[Array]) -> Result<Oracle<'a>> {
    let evaluate = |inputs: &[Array]| kernel.run(0, inputs, Fill::Nans);
    let outputs = evaluate(inputs)?;
    let precision = least_precise(inputs.iter().chain(&outputs).map(Array::dtype));
    Ok(Oracle { evaluate: Box::new(evaluate), inputs: inputs.into(), outputs, precision, is_kernel: true })
}

/// Of the floats among them.
fn least_precise(dtypes: impl Iterator<Item = DType>) -> DType {
    let floats = dtypes.map(DType::real).filter(|dtype| dtype.is_float());
    floats.max_by(|&a, &b| epsilon(a).total_cmp(&epsilon(b))).unwrap_or(DType::F64)
}

fn epsilon(float: DType) -> f64 {
    float.float_limits().expect("it is a float").epsilon
}

fn values_of(session: &Session, tensors: &[Tensor]) -> Result<Vec<Array>> {
    let values = session.dry_run(tensors, &Feed::new())?.into_iter().zip(tensors);
    values
        .map(|(value, tensor)| value.ok_or_else(|| invalid!("`{}` has no value", tensor.name()))?.to_host())
        .collect()
}

/// The median size of those that are finite and not 0. Rounding in a sum is of the size of its terms, for which this
/// stands in.
fn typical_size(values: impl Iterator<Item = f64>) -> f64 {
    let mut sizes: Vec<f64> = values.map(f64::abs).filter(|size| size.is_finite() && *size > 0.0).collect();
    let middle = sizes.len() / 2;
    if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

/// A number from 0 to 1 that looks random, and is the same in every check.
fn scattered(stream: usize, position: usize) -> f64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&position.to_le_bytes(), stream as u64) as f64 / u64::MAX as f64
}

/// ` at [1, 2]`, or nothing in a scalar.
fn place_in(array: &Array, position: usize) -> String {
    if array.dims().is_empty() { String::new() } else { format!(" at {:?}", array.index_of(position)) }
}

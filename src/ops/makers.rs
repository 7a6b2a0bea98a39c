//! Tensors made from a few numbers.

use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Graph, Tensor, promote};

pub fn eye(graph: &Graph, rows: usize, columns: usize, dtype: DType) -> Result<Tensor> {
    graph.iota(&Extent::fixed(&[rows, 1]))?.equal(graph.iota(&Extent::fixed(&[columns]))?)?.cast(dtype)
}

pub fn arange(
    graph: &Graph,
    start: &Scalar,
    stop: &Scalar,
    step: &Scalar,
    dtype: Option<DType>,
) -> Result<Tensor> {
    if step.as_f64() == 0.0 || [start, stop, step].iter().any(|bound| !bound.as_f64().is_finite()) {
        bail!("the bounds and the step must be finite, and the step cannot be 0");
    }
    let (&Scalar::Int(first), &Scalar::Int(end), &Scalar::Int(stride)) = (start, stop, step) else {
        let count = ((stop.as_f64() - start.as_f64()) / step.as_f64()).ceil() as usize;
        return on_host(graph, count, dtype, |at| start.as_f64() + at * step.as_f64());
    };
    let count = ((end - first + stride - stride.signum()) / stride).max(0);
    let ends = [first, first + (count - 1).max(0) * stride];
    let fits_int32 = ends.iter().all(|end| DType::I32.range().contains(end));
    let dtype = dtype.unwrap_or(if fits_int32 { DType::I32 } else { DType::I64 });
    ends.into_iter().try_for_each(|end| Scalar::Int(end).convert(dtype).map(drop))?;
    let positions = graph.iota(&Extent::fixed(&[count as usize]))?;
    positions
        .mul(graph.argument(DType::I64, step.clone())?)?
        .add(graph.argument(DType::I64, start.clone())?)?
        .cast(dtype)
}

/// `arange` for bounds that are tensors. Without a `stop`, `first` is the stop.
pub fn arange_at_run_time(first: &Tensor, stop: Option<&Tensor>, step: &Tensor) -> Result<Tensor> {
    let (start, stop) = match stop {
        Some(stop) => (first.clone(), stop),
        None => (first.blank()?, first),
    };
    let [start, stop, step] = &promote(&[&start, stop, step])?[..] else {
        unreachable!("three operands give three")
    };
    let count = start.sub(stop)?.floor_div(step)?.neg()?.cast(DType::I64)?.maximum(0)?;
    first.graph.iota(&[Extent::Value(count)])?.cast(step.dtype)?.mul(step)?.add(start)
}

pub fn linspace(graph: &Graph, start: f64, stop: f64, count: usize, dtype: Option<DType>) -> Result<Tensor> {
    let last = count.saturating_sub(1).max(1) as f64;
    on_host(graph, count, dtype, |at| if at == last { stop } else { start + at * ((stop - start) / last) })
}

/// Computed in float64 and rounded once, which a device may be unable to do.
fn on_host(
    graph: &Graph,
    count: usize,
    dtype: Option<DType>,
    element: impl Fn(f64) -> f64,
) -> Result<Tensor> {
    let elements = (0..count).map(|at| Scalar::Float(element(at as f64)));
    Array::from_scalars(dtype.unwrap_or(DType::F32), &[count], elements).map(|array| graph.constant(array))
}

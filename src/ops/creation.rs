//! Creates tensors from a few numbers, as NumPy's `eye`, `arange` and `linspace` do.

use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Graph, Tensor, promote};

pub fn eye(graph: &Graph, rows: usize, columns: usize, dtype: DType) -> Result<Tensor> {
    let row = graph.iota(&Extent::fixed(&[rows, 1]))?;
    let column = graph.iota(&Extent::fixed(&[columns]))?;
    row.equal(column)?.cast(dtype)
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
        return tabulate(graph, count, dtype, |index| start.as_f64() + index * step.as_f64());
    };
    let count = ((end - first + stride - stride.signum()) / stride).max(0);
    let ends = [first, first + (count - 1).max(0) * stride];
    let fits_int32 = ends.iter().all(|end| DType::I32.range().contains(end));
    let dtype = dtype.unwrap_or(if fits_int32 { DType::I32 } else { DType::I64 });
    for end in ends {
        Scalar::Int(end).convert(dtype)?;
    }
    let indices = graph.iota(&Extent::fixed(&[count as usize]))?;
    let offsets = indices.mul(graph.argument(DType::I64, step.clone())?)?;
    offsets.add(graph.argument(DType::I64, start.clone())?)?.cast(dtype)
}

/// `arange` for bounds that are tensors. Without a `stop`, `first` is the stop.
pub fn arange_at_run_time(first: &Tensor, stop: Option<&Tensor>, step: &Tensor) -> Result<Tensor> {
    let (start, stop) = match stop {
        Some(stop) => (first.clone(), stop),
        None => (first.zero_scalar()?, first),
    };
    let [start, stop, step] = &promote(&[&start, stop, step])?[..] else {
        unreachable!("three operands give three")
    };
    // The ceiling of `(stop - start) / step`.
    let count = start.sub(stop)?.floor_div(step)?.neg()?.cast(DType::I64)?.maximum(0)?;
    let indices = first.graph.iota(&[Extent::Value(count)])?.cast(step.dtype)?;
    indices.mul(step)?.add(start)
}

pub fn linspace(graph: &Graph, start: f64, stop: f64, count: usize, dtype: Option<DType>) -> Result<Tensor> {
    let last = count.saturating_sub(1).max(1) as f64;
    let step = (stop - start) / last;
    tabulate(graph, count, dtype, |index| if index == last { stop } else { start + index * step })
}

/// A constant that the host computes in float64 and rounds once, which a device may be unable to do.
fn tabulate(
    graph: &Graph,
    count: usize,
    dtype: Option<DType>,
    element: impl Fn(f64) -> f64,
) -> Result<Tensor> {
    let elements = (0..count).map(|index| Scalar::Float(element(index as f64)));
    Ok(graph.constant(Array::from_scalars(dtype.unwrap_or(DType::F32), &[count], elements)?))
}

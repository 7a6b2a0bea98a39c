//! Reductions, running totals, orderings and contractions.

use super::elementwise::divide;
use super::{Node, Operator, op, ops};
use crate::array::{Kind, Scalar, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{Extent, Linalg, Reduction, Tensor};
use crate::ops::einsum::einsum;
use crate::ops::norms::norm;
use crate::ops::reduce::{self, Reducer, Scan};
use crate::ops::slicing::gather;
use crate::ops::solvers::decompose;
use crate::ops::special::{logaddexp, of_real_or_complex};

const REDUCING: &str = "axes keepdims noop_with_empty_axes";
const CHOOSING: &str = "axis keepdims select_last_index";

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    op("ReduceSum", REDUCING, |n| reduce(n, Reducer::sum)),
    op("ReduceProd", REDUCING, |n| reduce(n, |reducer, x| reducer.reduce(Reduction::Prod, x))),
    op("ReduceMax", REDUCING, |n| reduce(n, |reducer, x| extreme(reducer, Reduction::Max, x))),
    op("ReduceMin", REDUCING, |n| reduce(n, |reducer, x| extreme(reducer, Reduction::Min, x))),
    op("ReduceMean", REDUCING, |n| reduce(n, mean)),
    op("ReduceL1", REDUCING, |n| reduce(n, |reducer, x| reducer.sum(&x.abs()?))),
    op("ReduceL2", REDUCING, |n| reduce(n, |reducer, x| norm(x, 2.0, reducer))),
    op("ReduceSumSquare", REDUCING, |n| reduce(n, |reducer, x| reducer.sum(&widened(x)?.square()?))),
    op("ReduceLogSum", REDUCING, |n| reduce(n, |reducer, x| reducer.sum(&widened(x)?)?.log())),
    op("ReduceLogSumExp", REDUCING, |n| reduce(n, Reducer::logsumexp)),
    op("ArgMax", CHOOSING, |n| arg_reduce(n, Reduction::Max)),
    op("ArgMin", CHOOSING, |n| arg_reduce(n, Reduction::Min)),
    op("CumSum", "exclusive reverse", |n| scan(n, Reduction::Sum)),
    op("CumProd", "exclusive reverse", |n| scan(n, Reduction::Prod)),
    op("LogCumSumExp", "axis", |n| {
        let axis = n.get_or("axis", 0)?;
        of_real_or_complex(&n.input(0)?, |x| running(x, axis, |earlier, later, _| logaddexp(earlier, later)))
    }),
    // Sorted results also serve where any order is allowed.
    ops("TopK", "axis k largest sorted", top_k),
    op("Einsum", "equation", |n| einsum(n.get("equation")?, &n.all_inputs()?)),
    op("Det", "", |n| decompose(Linalg::Determinant, &n.input(0)?)?[0].cast(n.input(0)?.dtype)),
];

/// The result has the input's dtype.
fn reduce(n: &Node, function: impl FnOnce(&Reducer, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = n.input(0)?;
    let axes = n.integers_or_attribute(1, "axes")?.filter(|axes| !axes.is_empty());
    let result = if axes.is_none() && n.get_or("noop_with_empty_axes", false)? {
        // The steps around the reduction, such as a square, still apply.
        function(&Reducer::along(&[-1]), &x.expand_dims(-1)?)
    } else {
        function(&Reducer { axes, keepdims: n.get_or("keepdims", true)? }, &x)
    };
    result?.cast(x.dtype)
}

/// 16-bit floats as float32.
fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype.is_float() { x.upcast() } else { Ok(x.clone()) }
}

fn mean(reducer: &Reducer, x: &Tensor) -> Result<Tensor> {
    if x.dtype.is_float() {
        reducer.mean(x)
    } else {
        divide(&reducer.sum(x)?, &x.count(reducer.axes.as_deref())?)
    }
}

/// That of no elements is the far end of the dtype's range.
fn extreme(reducer: &Reducer, op: Reduction, x: &Tensor) -> Result<Tensor> {
    if x.shape.size() != Some(0) {
        return reducer.reduce(op, x);
    }
    let is_max = op == Reduction::Max;
    let identity = match x.dtype.kind() {
        Kind::Bool => Scalar::Bool(!is_max),
        Kind::Int => Scalar::Int(if is_max { *x.dtype.range().start() } else { *x.dtype.range().end() }),
        _ => Scalar::Float(if is_max { f64::NEG_INFINITY } else { f64::INFINITY }),
    };
    x.graph.literal(x.dtype, identity)?.broadcast_to(&reducer.sum(x)?.extents())
}

fn arg_reduce(n: &Node, op: Reduction) -> Result<Tensor> {
    let x = n.input(0)?;
    let axis = n.get_or("axis", 0)?;
    let reducer = Reducer { axes: Some(vec![axis]), keepdims: n.get_or("keepdims", true)? };
    if !n.get_or("select_last_index", false)? {
        return reducer.arg_reduce(op, &x);
    }
    x.count(Some(&[axis]))?.sub(1)?.sub(reducer.arg_reduce(op, &x.flip(axis)?)?)
}

fn scan(n: &Node, op: Reduction) -> Result<Tensor> {
    let x = n.input(0)?;
    let scan = Scan {
        op,
        is_reversed: n.get_or("reverse", false)?,
        is_exclusive: n.get_or("exclusive", false)?,
        has_initial: false,
    };
    scan.along(&x, n.integer(1)?)?.cast(x.dtype)
}

/// The running totals of any associative op, by Hillis and Steele's method. `combine` takes the totals so far, those
/// that lie a distance further on, and that distance.
pub fn running(
    x: &Tensor,
    axis: isize,
    combine: impl Fn(&Tensor, &Tensor, isize) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut totals = x.clone();
    let mut distance = 1;
    while distance < x.extent(axis)? as isize {
        let earlier = totals.narrow(axis, None, Some(-distance))?;
        let later = totals.narrow(axis, Some(distance), None)?;
        let done = totals.narrow(axis, None, Some(distance))?;
        totals = Tensor::concat(&[done, combine(&earlier, &later, distance)?], axis)?;
        distance *= 2;
    }
    Ok(totals)
}

fn top_k(n: &Node) -> Result<Vec<Tensor>> {
    let x = n.input(0)?;
    let axis = n.get_or("axis", -1)?;
    let is_largest = n.get_or("largest", true)?;
    let k = match n.attribute("k")? {
        Some(k) => Extent::Fixed(k),
        None => n.single(1).and_then(|_| n.extents(1))?.swap_remove(0),
    };
    match k {
        Extent::Rest => bail!("k cannot be -1"),
        Extent::Fixed(k) if is_largest && resolve_axis(axis, x.rank()?)? + 1 == x.rank()? => {
            reduce::top_k(&x, k)
        }
        len => {
            let indices = gather(&x.argsort(axis, is_largest)?, &n.graph().iota(&[len])?, axis)?;
            Ok(vec![x.gather(&indices, axis, true)?, indices])
        }
    }
}

//! Reductions, scans and sorts.

use super::builder::{Attribute, Operator};
use super::layout::on_axis;
use super::translate::Translated;
use super::wire::{Operand, Wire};
use crate::array::{DType, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::Reduction;

/// Each counted from the first. `None` is all.
pub fn resolved_axes(axes: Option<&[isize]>, rank: usize) -> Result<Vec<i64>> {
    match axes {
        None => Ok((0..rank as i64).collect()),
        Some(axes) => axes.iter().map(|&axis| Ok(resolve_axis(axis, rank)? as i64)).collect(),
    }
}

/// Signed integers in the order of these uint64 values, or the other way. Any other dtype is only widened.
fn in_order(x: Wire, dtype: DType) -> Wire {
    if dtype == DType::U64 { x.signed().binary("BitwiseXor", i64::MIN) } else { x.widened() }
}

/// The reduced axes stay, with extent 1.
pub fn reduce<'a>(op: Reduction, x: Wire<'a>, axes: &[i64]) -> Wire<'a> {
    if axes.is_empty() {
        return x;
    }
    let along = |name, x: Wire<'a>| x.binary(name, x.builder.ints(axes));
    let extreme = |name| {
        let values = in_order(x, x.dtype);
        let result = in_order(along(name, values), x.dtype);
        if x.dtype.is_float() { keeping_nan(result, along("ReduceL1", values)) } else { result }
    };
    let result = match op {
        Reduction::Sum | Reduction::Prod if !x.dtype.is_float() => reduce_integers(op, x.signed(), axes),
        Reduction::Sum => along("ReduceSum", x.signed()),
        Reduction::Prod => along("ReduceProd", x.signed()),
        Reduction::Max => extreme("ReduceMax"),
        Reduction::Min => extreme("ReduceMin"),
    };
    result.cast(x.dtype)
}

/// ONNX Runtime reduces integers in float64, which rounds large ones and does not wrap. Its scans are exact.
fn reduce_integers<'a>(op: Reduction, x: Wire<'a>, axes: &[i64]) -> Wire<'a> {
    let builder = x.builder;
    let (name, identity) = if op == Reduction::Sum { ("CumSum", 0) } else { ("CumProd", 1) };
    axes.iter().fold(x, |x, &axis| {
        // One more element gives an empty axis a result too.
        let padded = x.apply("Pad", &[builder.ints(&[1, 0]), identity.beside(x), builder.ints(&[axis])], &[]);
        padded.binary(name, builder.int(axis)).slice_range(axis as usize, Some(-1), None, 1)
    })
}

/// ONNX Runtime's maxima may pass over a NaN. A sum of magnitudes is NaN just where one of them is.
pub fn keeping_nan<'a>(extremes: Wire<'a>, magnitudes: Wire<'a>) -> Wire<'a> {
    extremes.unless(magnitudes.is_nan(), magnitudes)
}

/// Sums over the axes along which a tensor of the extents `target` was broadcast.
pub fn sum_to<'a>(x: &Translated<'a>, target: &[Wire<'a>]) -> Wire<'a> {
    let added = x.dims.len() - target.len();
    let mut axes = Vec::from_iter(0..added as i64);
    let mut dims = x.dims[..added].to_vec();
    for (&extent, &wanted) in x.dims[added..].iter().zip(target) {
        match wanted.known() {
            _ if extent == wanted => {}
            Some(1) => axes.push(dims.len() as i64),
            Some(_) => {}
            // Only a run can tell, so the axis is split into the part to sum and the part to keep.
            None => {
                axes.push(dims.len() as i64);
                dims.push(extent.unless(wanted.not_equal(1), 1));
                dims.push(wanted);
                continue;
            }
        }
        dims.push(extent);
    }
    if axes.is_empty() {
        return x.wire;
    }
    let split = if dims.len() == x.dims.len() { x.wire } else { x.wire.reshape(&dims) };
    reduce(Reduction::Sum, split, &axes).reshape(target)
}

pub fn scan(op: Reduction, x: Wire, axis: usize) -> Result<Wire> {
    let name = match op {
        Reduction::Sum => "CumSum",
        Reduction::Prod => "CumProd",
        Reduction::Max | Reduction::Min => bail!("ONNX has no running maximum or minimum"),
    };
    Ok(x.signed().binary(name, x.builder.int(axis as i64)).cast(x.dtype))
}

/// The first `count` indices of a stable sort, in which NaN is the largest value.
pub fn argsort<'a>(x: &Translated<'a>, axis: usize, descending: bool, count: Wire<'a>) -> Wire<'a> {
    let top = |keys: Wire<'a>, count: Wire<'a>| {
        let inputs = vec![keys.id, keys.builder.list(&[count]).id];
        let attributes = vec![on_axis(axis), ("largest", Attribute::Int(descending.into()))];
        let operator = Operator { name: "TopK", inputs, attributes, output_count: 2 };
        keys.builder.shared(operator, keys.dtype).output(1, DType::I64)
    };
    let keys = in_order(x.wire, x.wire.dtype);
    match keys.dtype {
        // In float64 there is room for NaN above float32's infinity.
        DType::F32 => {
            let finite = keys.cast(DType::F64).binary("Min", f64::MAX);
            top(finite.unless(keys.is_nan(), f64::INFINITY), count)
        }
        DType::F64 => {
            let take = |x: Wire<'a>, order| x.apply("GatherElements", &[order], &[on_axis(axis)]);
            let by_value = top(keys.unless(keys.is_nan(), 0), x.dims[axis]);
            take(by_value, top(take(keys.is_nan().widened(), by_value), count))
        }
        _ => top(keys, count),
    }
}

/// The flat indices of the true elements.
pub fn flat_nonzero<'a>(mask: &Translated<'a>) -> Wire<'a> {
    mask.wire.reshape(&[mask.count()]).unary("NonZero").giving(DType::I64).squeeze(&[0])
}

/// The indices in the vector `x` of the values that the vector `y` lacks.
pub fn missing_positions<'a>(x: &Translated<'a>, y: &Translated<'a>) -> Wire<'a> {
    let matches = x.wire.widened().unsqueeze(&[1]).equal(y.wire.widened());
    let counts = reduce(Reduction::Sum, matches.cast(DType::I64), &[1]);
    flat_nonzero(&Translated { wire: counts.equal(0), dims: x.dims.clone() })
}

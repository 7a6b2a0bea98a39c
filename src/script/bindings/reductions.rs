//! Reductions, scans and sorting, with the readers of `axis` and `keepdims` that other groups share.

use super::strings::sort_keys;
use crate::array::DType;
use crate::error::{Result, bail};
use crate::graph::{Reduction, Tensor, common_dtype};
use crate::ops::rearrange;
use crate::ops::reduce::{self, Reducer, Scan};
use crate::ops::shape::flatten;
use crate::script::engine::call::Call;
use crate::script::engine::convert::OneOrMore;
use crate::script::engine::declaration::{Function, op, ops};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("sum|reduce_sum(t, axis?, #{keepdims, dtype})",
        "The sum along an axis, a list of axes, or all. Integers sum as int64, unless a `dtype` is given.",
        "sum([[1, 2], [3, 4]], 0) => [4, 6]",
        |c| in_dtype(c, c.tensor("t")?, |t| over(c)?.sum(t))),
    op("mean|reduce_mean(t, axis?, #{keepdims})",
        "The mean.",
        "mean([[1, 2], [3, 4]]) => 2.5",
        |c| over(c)?.mean(&c.tensor("t")?)),
    op("prod|reduce_prod(t, axis?, #{keepdims, dtype})",
        "The product.",
        "prod([2, 3, 4]) => 24",
        |c| in_dtype(c, c.tensor("t")?, |t| over(c)?.reduce(Reduction::Prod, t))),
    op("variance(t, axis?, #{keepdims, ddof, correction})",
        "The variance, divided by the count less `ddof` (0), which is also called `correction`.",
        "variance([1, 3]) => 1.0",
        |c| over(c)?.variance(&c.tensor("t")?, c.get_or(c.either("ddof", "correction")?, 0.0)?)),
    op("std(t, axis?, #{keepdims, ddof, correction})",
        "The standard deviation.",
        "std([1, 5]) => 2.0",
        |c| over(c)?.std(&c.tensor("t")?, c.get_or(c.either("ddof", "correction")?, 0.0)?)),
    op("logsumexp(t, axis?, #{keepdims})",
        "`log(sum(exp(t)))`, without overflow.",
        "logsumexp([1000, 1000]) => 1000.693147",
        |c| over(c)?.logsumexp(&c.tensor("t")?)),
    op("any|reduce_any(t, axis?, #{keepdims})",
        "Whether some element is true.",
        "any([false, true]) => true",
        |c| over(c)?.any(&c.tensor("t")?)),
    op("all|reduce_all(t, axis?, #{keepdims})",
        "Whether every element is true.",
        "all([false, true]) => false",
        |c| over(c)?.all(&c.tensor("t")?)),
    op("count_nonzero(t, axis?, #{keepdims})",
        "How many elements are true or not zero.",
        "count_nonzero([0, 5, 7]) => 2",
        |c| over(c)?.sum(&c.tensor("t")?.cast(DType::Bool)?)),
    op("reduce_max(t, axis?, #{keepdims})",
        "The largest element; NaN if there is one.",
        "reduce_max([[1, 5], [7, 2]], 1) => [5, 7]",
        |c| over(c)?.reduce(Reduction::Max, &c.tensor("t")?)),
    op("reduce_min(t, axis?, #{keepdims})",
        "The smallest element; NaN if there is one.",
        "reduce_min([[1, 5], [7, 2]], 1) => [1, 2]",
        |c| over(c)?.reduce(Reduction::Min, &c.tensor("t")?)),
    op("max(t, other?, #{axis, keepdims})",
        "`reduce_max` of one tensor, or `maximum` of two. An integer could mean either, and is an error.",
        "max(constant([1, 5])) => 5",
        |c| max_or_min(c, Reduction::Max)),
    op("min(t, other?, #{axis, keepdims})",
        "`reduce_min` of one tensor, or `minimum` of two. An integer could mean either, and is an error.",
        "min(constant([1, 5]), [3, 3]) => [1, 3]",
        |c| max_or_min(c, Reduction::Min)),
    op("argmax(t, axis?, #{keepdims})",
        "The position of the first largest element, or of the first NaN.",
        "argmax([[1, 5], [7, 2]], -1) => [1, 0]",
        |c| over(c)?.arg_reduce(Reduction::Max, &c.tensor("t")?)),
    op("argmin(t, axis?, #{keepdims})",
        "The position of the first smallest element, or of the first NaN.",
        "argmin([4, 1, 1]) => 1",
        |c| over(c)?.arg_reduce(Reduction::Min, &c.tensor("t")?)),
    op("cumsum|cumulative_sum(t, axis?, #{reverse, exclusive, include_initial, dtype})",
        "Running sums; without an axis, of the flattened tensor. `reverse` starts from the end, `exclusive` \
         leaves each element out of its own sum, and `include_initial` adds a first sum of none.",
        "cumsum([1, 2, 3], 0) => [1, 3, 6]",
        |c| scan(c, Reduction::Sum)),
    op("cumprod|cumulative_prod(t, axis?, #{reverse, exclusive, include_initial, dtype})",
        "Running products, with the same options.",
        "cumprod([1, 2, 3], 0) => [1, 2, 6]",
        |c| scan(c, Reduction::Prod)),
    op("diff(t, n?, axis?, #{prepend, append})",
        "The differences of neighbours along an axis (the last), taken `n` times (1), once `prepend` and \
         `append` are joined on.",
        "diff([1, 4, 9]) => [3, 5]",
        diff),
    op("sort(t, axis?, #{descending, stable})",
        "Sorts along an axis (the last), with NaN as the largest value.",
        "sort(constant([3, 1, 2])) => [1, 2, 3]",
        |c| along_axis(c, -1, |t, axis| t.gather(&argsort(c, t, axis)?, axis, true))),
    op("argsort(t, axis?, #{descending, stable})",
        "The positions that would sort it. Equal elements keep their order, whatever `stable` is.",
        "argsort([3, 1, 2]) => [1, 2, 0]",
        |c| along_axis(c, -1, |t, axis| argsort(c, t, axis))),
    ops("top_k(t, k)",
        "`[values, indices]` of the `k` largest elements along the last axis.",
        "top_k([1, 9, 5], 2) => [[9, 5], [1, 2]]",
        |c| reduce::top_k(&c.tensor("t")?, c.get("k")?)),
];

fn argsort(c: &Call, t: &Tensor, axis: isize) -> Result<Tensor> {
    let [keys] = sort_keys(c.runtime(), [t])?;
    keys.argsort(axis, c.get_or("descending", false)?)
}

pub fn axes(c: &Call) -> Result<Option<Vec<isize>>> {
    Ok(c.optional::<OneOrMore<isize>>("axis")?.map(|axes| axes.0))
}

pub fn over(c: &Call) -> Result<Reducer> {
    Ok(Reducer { axes: axes(c)?, keepdims: c.get_or("keepdims", false)? })
}

/// Applies a function that keeps the shape along one axis. A scalar counts as a vector of one element.
pub fn along_axis(
    c: &Call,
    default: isize,
    apply: impl FnOnce(&Tensor, isize) -> Result<Tensor>,
) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let axis = c.get_or("axis", default)?;
    if t.shape.rank() == Some(0) { apply(&t.expand_dims(0)?, axis)?.reshape(&[]) } else { apply(&t, axis) }
}

fn scan(c: &Call, op: Reduction) -> Result<Tensor> {
    let scan = Scan {
        op,
        is_reversed: c.get_or("reverse", false)?,
        is_exclusive: c.get_or("exclusive", false)?,
        has_initial: c.get_or("include_initial", false)?,
    };
    let along = |t: &Tensor, axis| in_dtype(c, t.clone(), |t| scan.along(t, axis));
    match c.raw("axis") {
        Some(_) => along_axis(c, 0, along),
        None => along(&flatten(&c.tensor("t")?, 0)?, 0),
    }
}

/// Gives both a function's operand and its result the option `dtype`, if there is one.
pub fn in_dtype(c: &Call, t: Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    match c.optional("dtype")? {
        Some(dtype) => function(&t.cast(dtype)?)?.cast(dtype),
        None => function(&t),
    }
}

fn diff(c: &Call) -> Result<Tensor> {
    const MAX_ORDER: usize = 1000;
    let order = c.get_or("n", 1)?;
    if order > MAX_ORDER {
        bail!("`n` may be {MAX_ORDER} at most, not {order}");
    }
    let axis = c.get_or("axis", -1)?;
    let t = c.tensor("t")?;
    let as_end = |end: Tensor| match end.rank()? {
        0 => end.cast(common_dtype(&[&t, &end])?)?.broadcast_to(&t.narrow(axis, None, Some(1))?.extents()),
        _ => Ok(end),
    };
    let before = c.optional_tensor("prepend")?.map(as_end).transpose()?;
    let after = c.optional_tensor("append")?.map(as_end).transpose()?;
    let parts = Vec::from_iter([before, Some(t.clone()), after].into_iter().flatten());
    let joined = if parts.len() > 1 { Tensor::concat(&parts, axis)? } else { t };
    (0..order).try_fold(joined, |t, _| rearrange::diff(&t, axis))
}

fn max_or_min(c: &Call, op: Reduction) -> Result<Tensor> {
    let Some(other) = c.raw("other") else { return over(c)?.reduce(op, &c.tensor("t")?) };
    if let Ok(number) = other.as_int() {
        let reduction = op.name();
        let elementwise = op.binary().name();
        bail!(
            "{number} could be an axis or a value: write {reduction}(t, {number}) \
             or {elementwise}(t, {number})"
        );
    }
    if c.raw("axis").or(c.raw("keepdims")).is_some() {
        bail!("two tensors are compared by element, so there is no axis to reduce");
    }
    c.tensor("t")?.binary(op.binary(), &c.tensor("other")?)
}

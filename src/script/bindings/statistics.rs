//! Statistics beyond means and variances, searches, and sets.

use super::reductions::over;
use super::strings::sort_keys;
use crate::array::{Array, DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Reduction, Tensor};
use crate::ops::rearrange::diff;
use crate::ops::reduce::Reducer;
use crate::ops::search::{self, Runs};
use crate::ops::{slicing, statistics};
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, op, ops};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("median(t, axis?, #{keepdims})",
        "The middle value, or the mean of the two middle ones; NaN if there is one.",
        "median([4, 1, 2, 9]) => 3.0",
        |c| over(c)?.quantile(&c.tensor("t")?, &Array::scalar(DType::F64, Scalar::Float(0.5))?)),
    op("quantile(t, q, axis?, #{keepdims})",
        "The values below which the shares `q` lie, interpolated linearly. The axes of `q` come first.",
        "quantile([1, 2, 3, 4, 5], [0.25, 0.6]) => [2.0, 3.4]",
        quantile),
    op("nansum(t, axis?, #{keepdims})",
        "The sum of all that is not NaN.",
        "nansum([1, nan, 2]) => 3.0",
        |c| over(c)?.nan_sum(&c.tensor("t")?)),
    op("nanmean(t, axis?, #{keepdims})",
        "The mean of all that is not NaN.",
        "nanmean([1, nan, 2]) => 1.5",
        |c| over(c)?.nan_mean(&c.tensor("t")?)),
    op("nanmax(t, axis?, #{keepdims})",
        "The largest of all that is not NaN.",
        "nanmax([1, nan, 2]) => 2.0",
        |c| over(c)?.nan_extreme(Reduction::Max, &c.tensor("t")?)),
    op("nanmin(t, axis?, #{keepdims})",
        "The smallest of all that is not NaN.",
        "nanmin([1, nan, 2]) => 1.0",
        |c| over(c)?.nan_extreme(Reduction::Min, &c.tensor("t")?)),
    op("cov(t, y?, #{rowvar, ddof})",
        "The covariances of variables, which are the rows of `t` and `y`, or the columns if `rowvar` is \
         false. `ddof` is 1.",
        "cov([1, 2, 3], [6, 4, 2]) => [[1.0, -2.0], [-2.0, 4.0]]",
        |c| between_variables(c, |variables| statistics::covariance(variables, c.get_or("ddof", 1)?))),
    op("corrcoef(t, y?, #{rowvar})",
        "Pearson's correlations of the same.",
        "corrcoef([1, 2, 3], [6, 4, 2])[0, 1] => -1.0",
        |c| between_variables(c, statistics::correlation)),
    op("bincount(t, weights?, #{minlength})",
        "How often each integer from 0 up occurs in a vector, or the sum of its weights.",
        "bincount([0, 2, 2]) => [1, 0, 2]",
        bincount),
    ops("histogram(t, bins?, #{range, weights, density})",
        "`[counts, edges]`. `bins` is a count (10) of equal bins over `range` or over all values, or else \
         the edges. The last bin has both of its edges.",
        "histogram([1, 2, 2, 5], 2) => [[3, 1], [1.0, 3.0, 5.0]]",
        histogram),
    op("searchsorted(sorted, values, #{side, sorter})",
        "Where each value would go in an ascending vector: before its equals, or with `side: \"right\"` \
         after them. `sorter` has the positions that would sort the vector.",
        "searchsorted([1, 3, 5], [0, 3, 9]) => [0, 1, 3]",
        searchsorted),
    op("isin(t, members)",
        "Whether each element is among `members`.",
        "isin([1, 2, 3], [3, 1]) => [true, false, true]",
        |c| search::isin(&c.tensor("t")?, &c.tensor("members")?)),
    op("unique(t)",
        "The distinct values in ascending order, with one NaN at most.",
        "unique([3, 1, 3]) => [1, 3]",
        |c| runs(c, true)?.values()),
    op("unique_values(t)",
        "The same, but each NaN is a value of its own, as it is in the next three.",
        "unique_values([3, 1, 3]) => [1, 3]",
        |c| runs(c, false)?.values()),
    ops("unique_counts(t)",
        "`[values, counts]`.",
        "unique_counts([3, 1, 3]) => [[1, 3], [1, 2]]",
        |c| of_runs(c, &[Runs::values, Runs::counts])),
    ops("unique_inverse(t)",
        "`[values, inverse]`, where `values[inverse]` is `t`.",
        "unique_inverse([3, 1, 3]) => [[1, 3], [1, 0, 1]]",
        |c| of_runs(c, &[Runs::values, Runs::inverse])),
    ops("unique_all(t)",
        "`[values, first positions, inverse, counts]`.",
        "unique_all([3, 1, 3]) => [[1, 3], [1, 0], [1, 0, 1], [1, 2]]",
        |c| of_runs(c, &[Runs::values, Runs::first_positions, Runs::inverse, Runs::counts])),
];

fn runs(c: &Call, merges_nan: bool) -> Result<Runs> {
    let t = c.tensor("t")?;
    let [keys] = sort_keys(c.runtime(), [&t])?;
    Runs::by_keys(&t, &keys, merges_nan)
}

fn of_runs(c: &Call, results: &[fn(&Runs) -> Result<Tensor>]) -> Result<Vec<Tensor>> {
    let runs = runs(c, false)?;
    results.iter().map(|result| result(&runs)).collect()
}

fn bincount(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    statistics::bincount(&t, c.optional_tensor("weights")?.as_ref(), c.get_or("minlength", 0)?)
}

fn quantile(c: &Call) -> Result<Tensor> {
    let shares: Tensor = c.get("q")?;
    let shares = shares.plain().cloned().map_or_else(|| c.evaluate("q"), Ok)?;
    over(c)?.quantile(&c.tensor("t")?, &shares)
}

/// Gives `measure` a row for each variable. One variable alone gives a scalar.
fn between_variables(c: &Call, measure: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let are_rows = c.get_or("rowvar", true)?;
    let as_rows = |t: Tensor| match t.rank()? {
        1 => t.expand_dims(0),
        2 if are_rows => Ok(t),
        2 => t.swap_axes(0, 1),
        _ => bail!("it takes vectors and matrices, not the shape {}", t.shape),
    };
    let given = [Some(c.tensor("t")?), c.optional_tensor("y")?];
    let rows: Vec<Tensor> = given.into_iter().flatten().map(as_rows).collect::<Result<_>>()?;
    let matrix = measure(&if let [only] = &rows[..] { only.clone() } else { Tensor::concat(&rows, 0)? })?;
    if matrix.shape.size() == Some(1) { matrix.reshape(&[]) } else { Ok(matrix) }
}

fn histogram(c: &Call) -> Result<Vec<Tensor>> {
    let t = c.tensor("t")?;
    let edges = if c.raw("bins").is_none_or(|bins| bins.is_int()) {
        statistics::even_edges(&t, c.get_or("bins", 10)?, c.optional("range")?)?
    } else {
        let edges = c.tensor("bins")?;
        edges.cast(edges.dtype.promote(t.dtype)?)?
    };
    let mut counts = statistics::histogram(&t, &edges, c.optional_tensor("weights")?.as_ref())?;
    if c.get_or("density", false)? {
        counts = counts.div(diff(&edges, 0)?)?.div(Reducer::default().sum(&counts)?)?;
    }
    Ok(vec![counts, edges])
}

fn searchsorted(c: &Call) -> Result<Tensor> {
    let mut sorted = c.tensor("sorted")?;
    if sorted.rank()? != 1 {
        bail!("the sorted values must be a vector, not of shape {}", sorted.shape);
    }
    if let Some(order) = c.optional_tensor("sorter")? {
        sorted = slicing::gather(&sorted, &order, 0)?;
    }
    match c.get_or("side", String::from("left"))?.as_str() {
        side @ ("left" | "right") => search::searchsorted(&sorted, &c.tensor("values")?, side == "right"),
        other => bail!("`side` is \"left\" or \"right\", not \"{other}\""),
    }
}

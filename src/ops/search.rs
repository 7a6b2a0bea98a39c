//! Searches in sorted values, and the sets that follow from sorting.

use super::reduce::{self, Reducer};
use super::shape::flatten;
use super::slicing::flatnonzero;
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Reduction, Tensor, promote_pair};

/// In the order of `sort`, which has NaN last.
fn precedes(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_less = a.less(b)?;
    if a.dtype.is_float() { is_less.or(b.is_nan()?.and(a.equal(a)?)?) } else { Ok(is_less) }
}

/// How many of `sorted` come before each value, or with `counts_equal`, do not come after it. `sorted` is one
/// vector for all values, or has a row for each of their rows.
pub fn searchsorted(sorted: &Tensor, values: &Tensor, counts_equal: bool) -> Result<Tensor> {
    let [sorted, values] = promote_pair(sorted, values)?;
    if sorted.rank()? == 0 {
        bail!("the sorted values must be a vector, not a scalar");
    }
    let is_by_row = sorted.rank()? > 1;
    let is_before = |position: &Tensor| {
        let element = sorted.gather(position, -1, is_by_row)?;
        if counts_equal { precedes(&values, &element)?.not() } else { precedes(&element, &values) }
    };
    // The answer lies from `low` to `low + len`, and each round halves that with no branch.
    let mut low = values.graph.literal(DType::I64, Scalar::Int(0))?.broadcast_to(&values.extents())?;
    let mut len = sorted.extent(-1)? as i64;
    if len == 0 {
        return Ok(low);
    }
    while len > 1 {
        let middle = low.add(len / 2)?;
        low = is_before(&middle)?.select(&middle, low)?;
        len -= len / 2;
    }
    low.add(is_before(&low)?)
}

/// Whether each element of `x` is among `members`.
pub fn isin(x: &Tensor, members: &Tensor) -> Result<Tensor> {
    /// Up to this many, comparing with each takes less than sorting them.
    const MAX_COMPARED: usize = 16;

    let [x, members] = promote_pair(x, members)?;
    let members = flatten(&members, 0)?;
    let count = members.extent(0)?;
    if count <= MAX_COMPARED || x.dtype == DType::Text || x.dtype.is_complex() {
        return Reducer::along(&[-1]).any(&x.expand_dims(-1)?.equal(members)?);
    }
    let sorted = reduce::sort(&members, 0, false)?;
    let place = searchsorted(&sorted, &x, false)?.minimum(count as i64 - 1)?;
    sorted.gather(&place, 0, false)?.equal(x)
}

/// The distinct values of a tensor, as runs in its sorted elements.
pub struct Runs {
    x: Tensor,
    flat: Tensor,
    sorted: Tensor,
    is_first: Tensor,
    starts: Tensor,
}

impl Runs {
    /// Without `merges_nan`, each NaN is a value of its own.
    pub fn of(x: &Tensor, merges_nan: bool) -> Result<Runs> {
        Runs::by_keys(x, x, merges_nan)
    }

    /// The keys of strings are integers in the same order, and any other tensor is its own.
    pub fn by_keys(x: &Tensor, keys: &Tensor, merges_nan: bool) -> Result<Runs> {
        let flat = flatten(&keys.cast(keys.dtype)?, 0)?;
        let sorted = reduce::sort(&flat, 0, false)?;
        let previous = sorted.shift(0, 1, 0)?;
        let differs = if merges_nan { precedes(&previous, &sorted)? } else { sorted.not_equal(previous)? };
        let is_first = differs.or(sorted.iota_along(0)?.equal(0)?)?;
        Ok(Runs { x: x.clone(), flat, sorted, starts: flatnonzero(&is_first)?, is_first })
    }

    pub fn values(&self) -> Result<Tensor> {
        if self.x.dtype == DType::Text {
            return flatten(&self.x, 0)?.gather(&self.first_positions()?, 0, false);
        }
        self.sorted.gather(&self.starts, 0, false)
    }

    /// Where each value first occurs in the flattened tensor.
    pub fn first_positions(&self) -> Result<Tensor> {
        self.flat.argsort(0, false)?.gather(&self.starts, 0, false)
    }

    /// Which value each element is.
    pub fn inverse(&self) -> Result<Tensor> {
        let runs = self.is_first.scan(Reduction::Sum, 0)?.sub(1)?;
        runs.full_like(0)?
            .scatter_add(&self.flat.argsort(0, false)?, &runs, 0, false)?
            .reshape(&self.x.extents())
    }

    pub fn counts(&self) -> Result<Tensor> {
        let end = self.flat.count(None)?.reshape(&[Extent::Fixed(1)])?;
        Tensor::concat(&[self.starts.clone(), end], 0)?.narrow(0, Some(1), None)?.sub(&self.starts)
    }
}

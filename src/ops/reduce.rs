//! Reductions and orderings: sums, `logsumexp`, `argmax`, sorting and `top_k`.

use super::elementwise::{is_finite, lowest};
use super::in_full_precision;
use crate::array::{DType, resolve_axes};
use crate::error::{Result, bail};
use crate::graph::{Extent, Op, Reduction, Span, Tensor};

/// From this extent on, `argmax` along the last axis may run as a `TopK`.
const MIN_TOP_K_EXTENT: usize = 256;

/// The axes to reduce, `None` for all, and whether they stay with extent 1.
#[derive(Clone, Default)]
pub struct Reducer {
    pub axes: Option<Vec<isize>>,
    pub keepdims: bool,
}

impl Reducer {
    pub fn along(axes: &[isize]) -> Reducer {
        Reducer { axes: Some(axes.to_vec()), keepdims: false }
    }

    pub fn keepdims(&self) -> Reducer {
        Reducer { keepdims: true, ..self.clone() }
    }

    /// Drops the reduced axes from a result that still has them, unless they are to stay.
    pub fn squeeze(&self, reduced: Tensor) -> Result<Tensor> {
        match &self.axes {
            _ if self.keepdims => Ok(reduced),
            Some(axes) => reduced.squeeze(Some(axes)),
            None => reduced.reshape(&[]),
        }
    }

    pub fn reduce(&self, op: Reduction, x: &Tensor) -> Result<Tensor> {
        self.squeeze(x.reduce(op, self.axes.as_deref())?)
    }

    pub fn sum(&self, x: &Tensor) -> Result<Tensor> {
        self.reduce(Reduction::Sum, x)
    }

    /// The largest element, to subtract before `exp`. No gradient flows through it, since it cancels.
    pub fn detached_max(&self, x: &Tensor) -> Result<Tensor> {
        let is_empty = |axis: &isize| x.shape.extent(*axis).is_ok_and(|extent| extent == Some(0));
        if x.shape.size() == Some(0) || self.axes.iter().flatten().any(is_empty) {
            return self.keepdims().sum(x)?.stop_gradient();
        }
        x.stop_gradient()?.reduce(Reduction::Max, self.axes.as_deref())
    }

    pub fn logsumexp(&self, x: &Tensor) -> Result<Tensor> {
        in_full_precision(x, |x| {
            let max = self.detached_max(x)?;
            let shift = is_finite(&max)?.select(&max, 0)?;
            let sum_exp = self.keepdims().sum(&x.sub(&shift)?.exp()?)?;
            self.squeeze(sum_exp.log()?.add(&shift)?)
        })
    }

    pub fn any(&self, x: &Tensor) -> Result<Tensor> {
        self.sum(&x.cast(DType::Bool)?)?.not_equal(0)
    }

    pub fn all(&self, x: &Tensor) -> Result<Tensor> {
        self.sum(&x.not()?)?.equal(0)
    }

    /// Each element's row-major index among those that it is reduced with, in 32 bits if they suffice.
    pub fn indices(&self, x: &Tensor) -> Result<Tensor> {
        let indices = self.indices_i64(x)?;
        if indices.shape.size().is_some_and(|count| count < i32::MAX as usize) {
            indices.cast(DType::I32)
        } else {
            Ok(indices)
        }
    }

    fn indices_i64(&self, x: &Tensor) -> Result<Tensor> {
        match self.axes.as_deref() {
            None => x.graph.iota(&x.extents()),
            Some(&[axis]) => x.iota_along(axis),
            Some(axes) => {
                let mut extents = x.extents();
                for (extent, is_reduced) in extents.iter_mut().zip(resolve_axes(axes, x.rank()?)?) {
                    if !is_reduced {
                        *extent = Extent::Fixed(1);
                    }
                }
                x.graph.iota(&extents)
            }
        }
    }

    /// [`Reducer::arg_reduce`] with the reduced axes kept, in the dtype of [`Reducer::indices`].
    pub fn first_extreme(&self, op: Reduction, x: &Tensor) -> Result<Tensor> {
        let extreme = self.keepdims().reduce(op, x)?;
        let is_extreme = x.equal(extreme)?.or(x.is_nan()?)?;
        self.keepdims().first_index(&is_extreme, &self.indices(x)?)
    }

    /// The index of the first largest or smallest element. NaN counts as both, as in NumPy.
    pub fn arg_reduce(&self, op: Reduction, x: &Tensor) -> Result<Tensor> {
        let mut index = self.first_extreme(op, x)?.cast(DType::I64)?;

        let is_last = |axis: isize| axis == -1 || x.shape.rank() == Some((axis as usize).wrapping_add(1));
        let is_long_row = matches!(self.axes.as_deref(), Some(&[axis]) if is_last(axis))
            && x.shape.extent(-1)? >= Some(MIN_TOP_K_EXTENT);
        // What is stored already gains nothing from fusion, so the host may take its one pass.
        let is_stored = x.op.is_input() || x.op == Op::Matmul;
        let is_compute_type = x.dtype == x.dtype.compute_type().dtype();
        if op == Reduction::Max && is_long_row && is_stored && is_compute_type {
            index = x.graph.build(Op::TopK(1), DType::I64, [x.clone(), index])?;
        }
        self.squeeze(index)
    }

    /// The least of the indices where `mask` holds.
    fn first_index(&self, mask: &Tensor, indices: &Tensor) -> Result<Tensor> {
        let past_all = *indices.dtype.range().end() as i64;
        self.reduce(Reduction::Min, &mask.select(indices, past_all)?)
    }
}

/// Running sums or products.
pub struct Scan {
    pub op: Reduction,
    pub is_reversed: bool,
    /// An element does not count toward its own result.
    pub is_exclusive: bool,
    /// The result of no elements comes first, which makes the axis longer by one.
    pub has_initial: bool,
}

impl Scan {
    pub fn along(&self, x: &Tensor, axis: isize) -> Result<Tensor> {
        let in_order = |x: &Tensor| if self.is_reversed { x.flip(axis) } else { Ok(x.clone()) };
        let mut running = in_order(x)?.scan(self.op, axis)?;
        if self.has_initial || self.is_exclusive {
            let initial = running.narrow(axis, None, Some(0))?.reduce(Reduction::Sum, Some(&[axis]))?;
            let initial = initial.full_like((self.op == Reduction::Prod).into())?;
            running = Tensor::concat(&[initial, running], axis)?;
        }
        if self.is_exclusive {
            running = running.narrow(axis, None, Some(-1))?;
        }
        in_order(&running)
    }
}

pub fn sort(x: &Tensor, axis: isize, descending: bool) -> Result<Tensor> {
    x.gather(&x.argsort(axis, descending)?, axis, true)
}

/// The indices of the `k` largest along the last axis, each found among those that are left.
fn top_k_one_by_one(x: &Tensor, k: usize) -> Result<Tensor> {
    let reducer = Reducer::along(&[-1]).keepdims();
    let indices = reducer.indices(x)?;
    let mut found = vec![reducer.arg_reduce(Reduction::Max, x)?.cast(indices.dtype)?];
    let mut is_left = indices.not_equal(&found[0])?;
    for _ in 1..k {
        let max = reducer.reduce(Reduction::Max, &is_left.select(x, lowest(x)?)?)?;
        let is_max = x.equal(max)?.or(x.is_nan()?)?.and(&is_left)?;
        let next = reducer.first_index(&is_max, &indices)?;
        is_left = is_left.and(indices.not_equal(&next)?)?;
        found.push(next);
    }
    Tensor::concat(&found, -1)?.cast(DType::I64)
}

pub fn top_k(x: &Tensor, k: usize) -> Result<Vec<Tensor>> {
    if let Some(extent) = x.shape.extent(-1)?.filter(|&extent| extent < k) {
        bail!("k is {k}, but the last axis has only {extent} elements");
    }
    // Each of them takes two passes, which for a few is less than a sort.
    let is_few = k > 0 && x.shape.extent(-1)?.is_some_and(|extent| k <= extent.ilog2() as usize / 2);
    let fallback = if is_few {
        top_k_one_by_one(x, k)?
    } else {
        x.argsort(-1, true)?.slice(&[(-1, Span::at(&x.graph, 0, k)?)])?
    };
    let indices = x.graph.build(Op::TopK(k), DType::I64, [x.clone(), fallback])?;
    Ok(vec![x.gather(&indices, -1, true)?, indices])
}

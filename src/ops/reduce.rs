//! Reductions and orderings.

use super::in_full_precision;
use super::maths::{is_finite, lowest, sqrt_of_sum};
use crate::array::DType;
use crate::error::{Result, bail};
use crate::graph::{Extent, Op, Operand, Reduction, Span, Tensor};

/// The axes to reduce, `None` for all, and whether they stay with extent 1.
#[derive(Clone, Default)]
pub struct Over {
    pub axes: Option<Vec<isize>>,
    pub keepdims: bool,
}

impl Over {
    pub fn axes(axes: &[isize]) -> Over {
        Over { axes: Some(axes.to_vec()), keepdims: false }
    }

    pub fn kept(&self) -> Over {
        Over { keepdims: true, ..self.clone() }
    }

    /// Drops the reduced axes from a result that still has them, unless they are to stay.
    pub fn finish(&self, reduced: Tensor) -> Result<Tensor> {
        match &self.axes {
            _ if self.keepdims => Ok(reduced),
            Some(axes) => reduced.squeeze(Some(axes)),
            None => reduced.reshape(&[]),
        }
    }

    pub fn reduce(&self, op: Reduction, x: &Tensor) -> Result<Tensor> {
        self.finish(x.reduce(op, self.axes.as_deref())?)
    }

    pub fn sum(&self, x: &Tensor) -> Result<Tensor> {
        self.reduce(Reduction::Sum, x)
    }

    pub fn mean(&self, x: &Tensor) -> Result<Tensor> {
        in_full_precision(x, |x| self.sum(x)?.div(x.count(self.axes.as_deref())?))
    }

    /// In two passes, since the mean of squares less the squared mean would cancel.
    pub fn variance(&self, x: &Tensor, ddof: i64) -> Result<Tensor> {
        in_full_precision(x, |x| {
            let freedom = x.count(self.axes.as_deref())?.sub(ddof)?.maximum(0)?;
            self.sum(&self.centred(x)?.square()?)?.div(freedom)
        })
    }

    pub fn std(&self, x: &Tensor, ddof: i64) -> Result<Tensor> {
        in_full_precision(x, |x| sqrt_of_sum(&self.variance(x, ddof)?))
    }

    pub fn centred(&self, x: &Tensor) -> Result<Tensor> {
        x.sub(self.kept().mean(x)?)
    }

    /// The largest element, to subtract before `exp`. No gradient flows through it, since it cancels.
    pub fn peak(&self, x: &Tensor) -> Result<Tensor> {
        let is_empty = |axis: &isize| x.shape.extent(*axis).is_ok_and(|extent| extent == Some(0));
        if x.shape.size() == Some(0) || self.axes.iter().flatten().any(is_empty) {
            return self.kept().sum(x)?.stop_gradient();
        }
        x.stop_gradient()?.reduce(Reduction::Max, self.axes.as_deref())
    }

    pub fn logsumexp(&self, x: &Tensor) -> Result<Tensor> {
        in_full_precision(x, |x| {
            let peak = self.peak(x)?;
            let peak = is_finite(&peak)?.select(&peak, 0)?;
            self.finish(self.kept().sum(&x.sub(&peak)?.exp()?)?.log()?.add(&peak)?)
        })
    }

    pub fn any(&self, x: &Tensor) -> Result<Tensor> {
        self.sum(&x.cast(DType::Bool)?)?.not_equal(0)
    }

    pub fn all(&self, x: &Tensor) -> Result<Tensor> {
        self.sum(&x.not()?)?.equal(0)
    }

    /// Each element's row-major position among those that it is reduced with, in 32 bits if they suffice.
    pub fn positions(&self, x: &Tensor) -> Result<Tensor> {
        let positions = self.wide_positions(x)?;
        if positions.shape.size().is_some_and(|count| count < i32::MAX as usize) {
            positions.cast(DType::I32)
        } else {
            Ok(positions)
        }
    }

    fn wide_positions(&self, x: &Tensor) -> Result<Tensor> {
        match self.axes.as_deref() {
            None => x.graph.iota(&x.extents()),
            Some(&[axis]) => x.positions(axis),
            Some(axes) => {
                let marked = crate::array::resolve_axes(axes, x.rank()?)?;
                let extent = |(extent, marked)| if marked { extent } else { Extent::Fixed(1) };
                x.graph.iota(&x.extents().into_iter().zip(marked).map(extent).collect::<Vec<_>>())
            }
        }
    }

    /// The position of the first largest or smallest element. NaN counts as both, as in NumPy.
    pub fn arg(&self, op: Reduction, x: &Tensor) -> Result<Tensor> {
        let wins = x.equal(self.kept().reduce(op, x)?)?.or(x.is_nan()?)?;
        let kept = self.kept().first(&wins, &self.positions(x)?)?.cast(DType::I64)?;
        let is_last = |axis: isize| axis == -1 || x.shape.rank() == Some((axis as usize).wrapping_add(1));
        let is_long_row = matches!(self.axes.as_deref(), Some(&[axis]) if is_last(axis))
            && x.shape.extent(-1)? >= Some(256);
        // What is stored already gains nothing from fusion, so the host may take its one sweep.
        if op == Reduction::Max
            && is_long_row
            && (x.op.is_input() || x.op == Op::Matmul)
            && x.dtype == x.dtype.compute_type().dtype()
        {
            return self.finish(x.graph.build(Op::TopK(1), DType::I64, [x.clone(), kept])?);
        }
        self.finish(kept)
    }

    /// The least of the positions that win.
    fn first(&self, wins: &Tensor, positions: &Tensor) -> Result<Tensor> {
        self.reduce(Reduction::Min, &wins.select(positions, *positions.dtype.range().end() as i64)?)
    }
}

/// Stable in both directions. NaN counts as the largest value.
pub fn argsort(x: &Tensor, axis: isize, descending: bool) -> Result<Tensor> {
    if !descending {
        return x.argsort(axis);
    }
    x.flip(axis)?.argsort(axis)?.flip(axis)?.sub_from(x.count(Some(&[axis]))?.sub(1)?)
}

pub fn sort(x: &Tensor, axis: isize, descending: bool) -> Result<Tensor> {
    x.gather(&argsort(x, axis, descending)?, axis, true)
}

/// The positions of the `k` largest along the last axis, each found among those that are left.
fn largest_in_turn(x: &Tensor, k: usize) -> Result<Tensor> {
    let over = Over::axes(&[-1]).kept();
    let positions = over.positions(x)?;
    let mut found = vec![over.arg(Reduction::Max, x)?.cast(positions.dtype)?];
    let mut is_left = positions.not_equal(&found[0])?;
    for _ in 1..k {
        let peak = over.reduce(Reduction::Max, &is_left.select(x, lowest(x)?)?)?;
        let wins = x.equal(peak)?.or(x.is_nan()?)?.and(&is_left)?;
        let next = over.first(&wins, &positions)?;
        is_left = is_left.and(positions.not_equal(&next)?)?;
        found.push(next);
    }
    x.graph.build(Op::TopK(k), DType::I64, [x.clone(), Tensor::concat(&found, -1)?.cast(DType::I64)?])
}

pub fn top_k(x: &Tensor, k: usize) -> Result<Vec<Tensor>> {
    if let Some(extent) = x.shape.extent(-1)?.filter(|&extent| extent < k) {
        bail!("k is {k}, but the last axis has only {extent} elements");
    }
    // Each of them takes two sweeps, which for a few is less than a sort.
    let is_few = k > 0 && x.shape.extent(-1)?.is_some_and(|extent| k <= extent.ilog2() as usize / 2);
    let indices = if is_few {
        largest_in_turn(x, k)?
    } else {
        argsort(x, -1, true)?.slice(&[(-1, Span::at(&x.graph, 0, k)?)])?
    };
    Ok(vec![x.gather(&indices, -1, true)?, indices])
}

/// The vector norm of order `ord` along the reduced axes.
pub fn norm(x: &Tensor, ord: f64, over: &Over) -> Result<Tensor> {
    in_full_precision(x, |x| match ord {
        1.0 => over.sum(&x.abs()?),
        2.0 => sqrt_of_sum(&over.sum(&x.square()?)?),
        f64::INFINITY => over.reduce(Reduction::Max, &x.abs()?),
        _ if ord > 0.0 => over.sum(&x.abs()?.pow(ord)?)?.pow(1.0 / ord),
        _ => bail!("`ord` must be positive, not {ord}"),
    })
}

pub fn l2_normalize(x: &Tensor, over: &Over, epsilon: f64) -> Result<Tensor> {
    in_full_precision(x, |x| x.mul(over.kept().sum(&x.square()?)?.maximum(epsilon.beside(x)?)?.rsqrt()?))
}

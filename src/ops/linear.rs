//! Matrix products and triangles.

use crate::array::{DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Extent, Tensor};

/// NumPy's `matmul`: a vector counts as a row on the left and as a column on the right.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let inner =
        |t: &Tensor, axis| t.shape.extent(if t.shape.rank() == Some(1) { 0 } else { axis }).ok().flatten();
    if let Some((columns, rows)) = inner(a, -1).zip(inner(b, -2)).filter(|(columns, rows)| columns != rows) {
        bail!(
            "shapes {} and {} cannot be multiplied: {columns} columns against {rows} rows",
            a.shape,
            b.shape
        );
    }
    let shared = crate::graph::promote(&[a, b])?;
    let (a, b) = (&shared[0], &shared[1]);
    match (a.shape.rank(), b.shape.rank(), inner(b, -2)) {
        (Some(0), ..) | (_, Some(0), _) => {
            bail!("shapes {} and {} cannot be multiplied; use `*` for a scalar", a.shape, b.shape)
        }
        (Some(1), Some(1), _) => a.expand_dims(0)?.matmul(&b.expand_dims(1)?)?.reshape(&[]),
        (Some(1), ..) => a.expand_dims(0)?.matmul(b)?.squeeze(Some(&[-2])),
        (_, Some(1), _) => a.matmul(&b.expand_dims(1)?)?.squeeze(Some(&[-1])),
        // One large product is faster than a batch, and its gradient for `b` needs no sum afterwards.
        (Some(3..), Some(2), Some(k @ 1..)) if a.shape.extent(-1)?.is_some() => {
            let mut extents = a.extents();
            extents.pop();
            extents.push(b.extent_along(1, 0));
            a.reshape(&[Extent::Rest, Extent::Fixed(k)])?.matmul(b)?.reshape(&extents)
        }
        _ => a.matmul(b),
    }
}

/// Keeps the elements on and below the `k`th diagonal, or on and above it.
pub fn triangle(x: &Tensor, k: i64, lower: bool) -> Result<Tensor> {
    if x.shape.rank().is_some_and(|rank| rank < 2) {
        bail!("it takes a matrix or a stack of them, not the shape {}", x.shape);
    }
    let (diagonal, k) =
        (x.positions(-1)?.sub(x.positions(-2)?)?, x.graph.argument(DType::I64, Scalar::Int(k.into()))?);
    (if lower { diagonal.less_equal(k) } else { diagonal.greater_equal(k) })?.select(x, 0)
}

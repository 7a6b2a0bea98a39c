//! NumPy's `matmul`, for operands of any rank.

use super::attention::fused_if_attention;
use crate::error::{Result, bail};
use crate::graph::{Tensor, common_dtype};

/// NumPy's `matmul`: a vector counts as a row on the left and as a column on the right.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if let (Some(columns), Some(rows)) = (inner_extent(a, -1), inner_extent(b, -2))
        && columns != rows
    {
        bail!(
            "shapes {} and {} cannot be multiplied: {columns} columns against {rows} rows",
            a.shape,
            b.shape
        );
    }
    // Beside a complex operand, a real one takes half as many products.
    let dtype = common_dtype(&[a, b])?;
    let promoted = |x: &Tensor| x.cast(if x.dtype.is_complex() { dtype } else { dtype.real() });
    let [a, b] = &[promoted(a)?, promoted(b)?];
    match (a.shape.rank(), b.shape.rank()) {
        (Some(0), _) | (_, Some(0)) => {
            bail!("shapes {} and {} cannot be multiplied; use `*` for a scalar", a.shape, b.shape)
        }
        (Some(1), Some(1)) => a.expand_dims(0)?.matmul(&b.expand_dims(1)?)?.reshape(&[]),
        (Some(1), _) => a.expand_dims(0)?.matmul(b)?.squeeze(Some(&[-2])),
        (_, Some(1)) => a.matmul(&b.expand_dims(1)?)?.squeeze(Some(&[-1])),
        (Some(3..), Some(2)) => fused_if_attention(a, b, a.stack_times_matrix(b)?),
        _ => fused_if_attention(a, b, a.matmul(b)?),
    }
}

/// The extent that a product contracts, which is a vector's only one.
fn inner_extent(x: &Tensor, axis: isize) -> Option<usize> {
    let axis = if x.shape.rank() == Some(1) { 0 } else { axis };
    x.shape.extent(axis).ok().flatten()
}

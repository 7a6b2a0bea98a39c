//! `MatMul`, `Gemm` and `GroupedMatMul`.

use super::Node;
use crate::error::{Result, bail};
use crate::graph::Tensor;
use crate::ops::attention::fused_if_safe_attention;
use crate::ops::linalg::matmul;
use crate::ops::slicing::gather;

pub fn mat_mul(node: &Node) -> Result<Tensor> {
    let a = node.input(0)?;
    let b = node.precomputed(&node.input(1)?)?;
    fused_if_safe_attention(&a, &b, matmul(&a, &b)?)
}

pub fn gemm(node: &Node) -> Result<Tensor> {
    // From opset 29 on, the first operand may have any rank.
    let mut a = node.input(0)?;
    if node.get_or("transA", false)? && a.rank()? > 1 {
        a = a.swap_axes(-1, -2)?;
    }
    let mut b = node.precomputed(&node.input(1)?)?.assuming_rank(2)?;
    if b.rank()? != 2 {
        bail!("its second operand must be a matrix, not of shape {}", b.shape);
    }
    if node.get_or("transB", false)? {
        b = b.swap_axes(0, 1)?;
    }
    let scaled = |x: Tensor, name: &str| match node.get_or(name, 1.0)? {
        1.0 => Ok(x),
        factor => x.mul(factor),
    };
    let product = matmul(&a, &b)?;
    let dtype = product.dtype;
    let mut y = scaled(product, "alpha")?;
    if let Some(addend) = node.optional(2)?
        && node.get_or("beta", 1.0)? != 0.0
    {
        y = y.add(scaled(addend, "beta")?)?;
    }
    y.cast(dtype)
}

/// Each row times the matrices that it selects. The gather fuses with the product, so no matrix is copied.
pub fn grouped_mat_mul(node: &Node) -> Result<Tensor> {
    let rows = node.input(0)?;
    let weights = node.input(1)?;
    let groups = node.input(2)?;
    if [rows.rank()?, weights.rank()?, groups.rank()?] != [2, 3, 2] {
        bail!("the shapes {}, {} and {} must have 2, 3 and 2 axes", rows.shape, weights.shape, groups.shape);
    }
    let mut matrices = gather(&weights, &groups, 0)?;
    if node.get_or::<i64>("transB", 0)? != 0 {
        matrices = matrices.swap_axes(2, 3)?;
    }
    let products = matmul(&rows.expand_dims(1)?.expand_dims(2)?, &matrices)?.squeeze(Some(&[2]))?;
    match node.optional(3)? {
        Some(biases) => products.add(gather(&biases, &groups, 0)?),
        None => Ok(products),
    }
}

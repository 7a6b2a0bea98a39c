//! Linear algebra: products, triangles and norms.

use super::reductions::{axes, over};
use crate::error::Result;
use crate::graph::Tensor;
use crate::ops::einsum::einsum;
use crate::ops::linalg::{self, triangle};
use crate::ops::norms;
use crate::ops::reduce::Reducer;
use crate::script::engine::call::Call;
use crate::script::engine::declaration::{Function, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("matmul(a, b, #{transpose_a, transpose_b})",
        "The same as `a @ b`: the product of matrices, stacks of them, or vectors.",
        "matmul([[1, 2], [3, 4]], [1, 1]) => [3, 7]",
        matmul),
    op("einsum(spec, list)",
        "A sum of products in Einstein's notation, as in NumPy. Operands are contracted from left to right.",
        r#"einsum("ij,j->i", [[[1, 2], [3, 4]], [1, 1]]) => [3, 7]"#,
        |c| einsum(&c.get::<String>("spec")?, &c.tensors("list")?)),
    op("tril(t, k?)",
        "Zeros the elements above the `k`th diagonal.",
        "tril([[1, 2], [3, 4]]) => [[1, 0], [3, 4]]",
        |c| triangle(&c.tensor("t")?, c.get_or("k", 0)?, true)),
    op("triu(t, k?)",
        "Zeros the elements below the `k`th diagonal.",
        "triu([[1, 2], [3, 4]], 1) => [[0, 2], [0, 0]]",
        |c| triangle(&c.tensor("t")?, c.get_or("k", 0)?, false)),
    op("norm(t, axis?, #{keepdims, ord})",
        "The length of the elements as one vector, of order `ord` (2; it may be 0, negative or infinite).",
        "norm([3, 4]) => 5.0",
        |c| norms::norm(&c.tensor("t")?, c.get_or("ord", 2.0)?, &over(c)?)),
    op("l2_normalize(t, axis?, #{epsilon})",
        "Scales to length 1, along an axis or as a whole. Zero stays zero. An `epsilon` is a floor for the \
         squared length.",
        "l2_normalize([3, 4]) => [0.6, 0.8]",
        l2_normalize),
];

fn matmul(c: &Call) -> Result<Tensor> {
    let operand = |name, transpose_option| {
        let is_transposed = c.get_or(transpose_option, false)?;
        let matrix = c.tensor(name)?;
        if is_transposed { matrix.swap_axes(-1, -2) } else { Ok(matrix) }
    };
    linalg::matmul(&operand("a", "transpose_a")?, &operand("b", "transpose_b")?)
}

fn l2_normalize(c: &Call) -> Result<Tensor> {
    let t = c.tensor("t")?;
    let over = Reducer { axes: axes(c)?, keepdims: true };
    norms::l2_normalize(&t, &over, c.optional("epsilon")?)
}

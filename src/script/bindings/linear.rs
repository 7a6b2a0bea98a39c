//! Products, triangles and norms.

use super::reductions::{axes, over};
use crate::ops::einsum::einsum;
use crate::ops::linear::{matmul, triangle};
use crate::ops::reduce::{self, Over};
use crate::script::engine::declaration::{Function, op};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("matmul(a, b, #{transpose_a, transpose_b})", "The same as `a @ b`: the product of matrices, stacks of them, or vectors.",
        "matmul([[1, 2], [3, 4]], [1, 1]) => [3, 7]", |c| {
        let operand = |name, option| if c.get_or(option, false)? { c.tensor(name)?.swap_axes(-1, -2) } else { c.tensor(name) };
        matmul(&operand("a", "transpose_a")?, &operand("b", "transpose_b")?)
    }),
    op("einsum(spec, list)", "A sum of products in Einstein's notation, as in NumPy. Operands are contracted from left to right.",
        r#"einsum("ij,j->i", [[[1, 2], [3, 4]], [1, 1]]) => [3, 7]"#, |c| einsum(&c.get::<String>("spec")?, &c.tensors("list")?)),
    op("tril(t, k?)", "Zeros the elements above the `k`th diagonal.", "tril([[1, 2], [3, 4]]) => [[1, 0], [3, 4]]",
        |c| triangle(&c.tensor("t")?, c.get_or("k", 0)?, true)),
    op("triu(t, k?)", "Zeros the elements below the `k`th diagonal.", "triu([[1, 2], [3, 4]], 1) => [[0, 2], [0, 0]]",
        |c| triangle(&c.tensor("t")?, c.get_or("k", 0)?, false)),
    op("norm(t, axis?, #{keepdims, ord})", "The length of the elements as one vector, of order `ord` (2; it may be `inf`).", "norm([3, 4]) => 5.0",
        |c| reduce::norm(&c.tensor("t")?, c.get_or("ord", 2.0)?, &over(c)?)),
    op("l2_normalize(t, axis?, #{epsilon})", "Scales to length 1, along an axis or as a whole.", "l2_normalize([3, 4]) => [0.6, 0.8]",
        |c| reduce::l2_normalize(&c.tensor("t")?, &Over { axes: axes(c)?, keepdims: true }, c.get_or("epsilon", 1e-12)?)),
];

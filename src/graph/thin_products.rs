//! A weight that is used in many steps gets a thin product from each as its cotangent. Adding those up passes over
//! the weight each time. Their sum is also one product of the joined factors, which is many times quicker.

use super::{Extent, Op, Permutation, Tensor};
use crate::error::Result;

/// `leftᵀ @ right`, summed over any batch axes.
pub struct ThinProduct {
    pub term: Tensor,
    /// These have their columns along the last axis.
    pub factors: [Tensor; 2],
}

fn swaps_last_axes(node: &Tensor) -> bool {
    let (Op::Permute(permutation), Some(rank @ 2..)) = (&node.op, node.shape.rank()) else { return false };
    permutation.order(rank).ok() == Permutation::Swap(-1, -2).order(rank).ok()
}

impl ThinProduct {
    /// Gives `None` unless the term is a product whose factors are together no larger than itself.
    pub fn of(term: &Tensor) -> Result<Option<ThinProduct>> {
        let Some(&[Some(rows), Some(columns)]) = term.shape.extents() else { return Ok(None) };
        let mut product = term;
        let mut is_transposed = false;
        while swaps_last_axes(product) || matches!(product.op, Op::Cast | Op::SumTo(_)) {
            is_transposed ^= swaps_last_axes(product);
            product = &product.inputs[0];
        }
        let (Op::Matmul, [first, second]) = (&product.op, &product.inputs[..]) else { return Ok(None) };
        let (Some([first_batch @ .., own_rows, _]), Some([second_batch @ .., _, own_columns])) =
            (first.shape.extents(), second.shape.extents())
        else {
            return Ok(None);
        };
        let sides = if is_transposed { [own_columns, own_rows] } else { [own_rows, own_columns] };
        let factor_size = first.shape.size().zip(second.shape.size()).map(|(first, second)| first + second);
        // Unknown batch extents might broadcast.
        let is_plain_sum = sides == [&Some(rows), &Some(columns)]
            && first_batch == second_batch
            && !first_batch.contains(&None);
        if !is_plain_sum || rows * columns == 0 || factor_size.is_some_and(|size| size > rows * columns) {
            return Ok(None);
        }
        let left = if swaps_last_axes(first) { first.inputs[0].clone() } else { first.swap_axes(-1, -2)? };
        let factors = if is_transposed { [second.clone(), left] } else { [left, second.clone()] };
        Ok(Some(ThinProduct { term: term.clone(), factors }))
    }

    /// The sum of terms like this one, given the elements of their factors, one after the other.
    pub fn sum_from(&self, joined: [Tensor; 2]) -> Result<Tensor> {
        let as_rows =
            |side: usize| joined[side].reshape(&[Extent::Rest, self.term.extent_along(side as isize, 0)]);
        as_rows(0)?.swap_axes(-1, -2)?.matmul(&as_rows(1)?)?.cast(self.term.dtype)
    }

    /// The terms come in the order of a backward pass.
    pub fn sum(products: &[ThinProduct]) -> Result<Tensor> {
        let join = |side: usize| {
            let factors = || products.iter().rev().map(|product| &product.factors[side]);
            let first = &products[0].factors[side];
            // As the cotangent of `unstack` is joined, which is often the same tensor.
            let can_stack =
                first.shape.size().is_some() && factors().all(|factor| factor.shape == first.shape);
            let extents = match can_stack {
                true => [vec![Extent::Fixed(1)], first.extents()].concat(),
                false => vec![Extent::Rest, first.extent_along(-1, 0)],
            };
            Tensor::concat(&factors().map(|factor| factor.reshape(&extents)).collect::<Result<Vec<_>>>()?, 0)
        };
        products[0].sum_from([join(0)?, join(1)?])
    }
}

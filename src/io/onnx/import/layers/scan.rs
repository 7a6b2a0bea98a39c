//! The loop of a recurrent layer.

use super::Node;
use crate::array::{DType, Shape};
use crate::error::{Result, bail};
use crate::graph::{Carry, LoopResults, OpenLoop, Tensor};

/// Goes along the first axis of `sequences`. `step` takes the state, a row of each and its position. It gives the next
/// state, and what is to be stacked.
pub fn scan(
    node: &Node,
    initial: Vec<Tensor>,
    sequences: Vec<Tensor>,
    is_reversed: bool,
    step: impl FnOnce(&[Tensor], &[Tensor], &Tensor) -> Result<[Vec<Tensor>; 2]>,
) -> Result<LoopResults> {
    let graph = node.graph();
    let count = match sequences[0].shape.extent(0)? {
        Some(steps) => node.integer_tensor(steps as isize)?,
        None => sequences[0].count(Some(&[0]))?,
    };
    let first_id = graph.next_id();
    let position = graph.stand_in(DType::I64, Shape::known(&[]));
    let row_of = |all: &Tensor| {
        let shape =
            all.shape.extents().map_or(Shape::UNKNOWN, |extents| extents[1..].iter().copied().collect());
        graph.stand_in(all.dtype, shape)
    };
    let rows = Vec::from_iter(sequences.iter().map(row_of));
    let state = Vec::from_iter(initial.iter().map(|part| graph.stand_in(part.dtype, (*part.shape).clone())));
    let [next, outputs] = step(&state, &rows, &position)?;

    let mut carries = Vec::new();
    for ((stand_in, initial), next) in state.into_iter().zip(initial).zip(next) {
        if !next.shape.may_equal(&initial.shape) {
            bail!("its inputs would change its state from the shape {} to {}", initial.shape, next.shape);
        }
        carries.push(Carry { stand_in, next: next.cast(initial.dtype)?, initial });
    }
    let slices = rows.into_iter().zip(sequences).collect();
    OpenLoop { count, position, carries, slices, outputs, test: None, is_reversed, first_id }.build()
}

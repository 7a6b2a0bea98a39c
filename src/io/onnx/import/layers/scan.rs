//! The loop of a recurrent layer.

use super::Node;
use crate::error::Result;
use crate::graph::{LoopResults, OpenLoop, Tensor};
use crate::io::onnx::import::control_flow::{Round, open_loop};

/// Goes along the first axis of `sequences`. `step` takes the state, a row of each and its position. It gives the next
/// state, and what is to be stacked.
pub fn scan(
    node: &Node,
    initial: Vec<Tensor>,
    sequences: Vec<Tensor>,
    is_reversed: bool,
    step: impl FnOnce(&[Tensor], &[Tensor], &Tensor) -> Result<[Vec<Tensor>; 2]>,
) -> Result<LoopResults> {
    let count = match sequences[0].shape.extent(0)? {
        Some(steps) => node.integer_tensor(steps as isize)?,
        None => sequences[0].count(Some(&[0]))?,
    };
    let open = open_loop(count, &initial, &sequences, |position, state, rows| {
        let [next, outputs] = step(state, rows, position)?;
        let next =
            next.iter().zip(state).map(|(next, state)| next.cast(state.dtype)).collect::<Result<_>>()?;
        Ok(Round { next, outputs, test: None })
    })?;
    OpenLoop { is_reversed, ..open }.build()
}

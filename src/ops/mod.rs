//! The functions that users call, composed from primitives. Their gradients follow from the primitives'.

pub mod einsum;
pub mod images;
pub mod index;
pub mod linear;
pub mod makers;
pub mod maths;
pub mod nn;
pub mod optimizer;
pub mod pieces;
pub mod random;
pub mod ranks;
pub mod reduce;
pub mod shape;
pub mod state;

use crate::error::Result;
use crate::graph::Tensor;

/// Applies a function of several steps in at least float32, and gives the result the input's float dtype.
fn in_full_precision(x: &Tensor, steps: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    steps(&x.widened()?)?.cast(x.dtype.floating())
}

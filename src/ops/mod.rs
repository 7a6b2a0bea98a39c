//! The functions that users call, composed from the graph's primitives. Each takes tensors and builds nodes,
//! and its gradient follows from the primitives'. `script/` converts the arguments and names the results.

pub mod advanced_index;
pub mod attention;
pub mod bits;
pub mod collectives;
pub mod convolutions;
pub mod creation;
pub mod einsum;
pub mod elementwise;
pub mod embedding;
pub mod fourier;
pub mod images;
pub mod index;
pub mod linalg;
mod masked;
mod moments;
pub mod nn;
pub mod normalisation;
pub mod norms;
pub mod optimizer;
pub mod products;
pub mod random;
pub mod rearrange;
pub mod reduce;
pub mod resampling;
pub mod rotary;
pub mod sampling;
pub mod schedules;
pub mod search;
pub mod shape;
pub mod signals;
pub mod slicing;
pub mod solvers;
pub mod special;
pub mod state;
pub mod statistics;

use crate::array::{DType, Kind};
use crate::error::Result;
use crate::graph::Tensor;

/// As floats that tell its values apart: float64 for wide integers, such as timestamps. Complex numbers stay.
fn without_rounding(x: &Tensor) -> Result<Tensor> {
    match x.dtype.kind() {
        Kind::Complex => x.cast(x.dtype),
        Kind::Int if x.dtype.width() >= 4 => x.cast(DType::F64),
        _ => x.upcast(),
    }
}

/// Applies a function of several steps in at least float32, and gives the result the input's float dtype.
fn in_full_precision(x: &Tensor, steps: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    steps(&x.upcast()?)?.cast(x.float_dtype())
}

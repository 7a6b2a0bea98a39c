//! The data that tensors hold: dtypes, shapes, host arrays, values that may live on a device, and their
//! printing. It is the lowest layer, and knows nothing of graphs.

mod blocks;
mod dtype;
mod format;
mod format_spec;
mod host;
mod memory;
mod scalar;
mod shape;
mod text;
mod value;

pub use blocks::{BlockType, quantize};
pub use dtype::{ComputeType, DType, DefaultDTypes, Kind};
pub use format::PrintOptions;
pub use format_spec::FormatSpec;
pub use host::Array;
pub(crate) use host::with_element;
pub use memory::{Block, HostPool};
pub use scalar::Scalar;
pub use shape::{Dims, MAX_RANK, Shape, element_count, resolve_axes, resolve_axis};
pub use value::{Buffer, DeviceId, DeviceMemory, Value};

//! The lazy graph: tensors, the primitive ops with their shape rules, names, and gradients.

mod arithmetic;
mod checks;
mod context;
mod convolution;
mod custom;
mod exchange;
mod formula;
mod gradient;
mod gradient_table;
mod indexing;
mod leaves;
mod names;
mod op;
mod operand;
mod shape_rule;
mod store;
mod streams;
mod strips;
mod tensor;
mod views;

pub use checks::Checks;
pub use context::Context;
pub use convolution::{Convolution, Padding, Sought};
pub use custom::{Argument, CustomCall, CustomOp, Parameter, Range, Rules, Setting};
pub use exchange::Exchange;
pub use gradient::gradients;
pub use op::{Binary, Extent, HostOp, Op, Permutation, Reduction, Span, Unary, Window};
pub use operand::{Operand, promote};
pub use shape_rule::{infer_shape, resolve_range};
pub use store::Graph;
pub use streams::{RandomState, Stream, StreamKind};
pub use tensor::{Hook, Label, State, Tensor, WeakTensor, post_order};

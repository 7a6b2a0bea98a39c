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
mod streams;
mod strips;
mod tensor;
mod views;

pub use checks::fault;
pub use context::{Context, with_context};
pub use convolution::{Convolution, Padding, Sought};
pub use custom::{Argument, CustomCall, CustomOp, Parameter, Range, Rules, Setting};
pub use exchange::Exchange;
pub use gradient::gradients;
pub use leaves::{live_values, live_variables};
pub use names::reset_counters;
pub use op::{Binary, Extent, HostOp, Op, Permutation, Reduction, Span, Unary, Window};
pub use operand::{Operand, promote};
pub use shape_rule::{infer_shape, resolve_range};
pub use streams::{RandomState, Stream, StreamKind, set_random_seed};
pub use tensor::{Hook, Label, State, Tensor, WeakTensor, hooks_set, post_order};

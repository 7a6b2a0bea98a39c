//! The lazy graph: tensors, the primitive ops with their shape rules, names, and gradients.
//!
//! `ops/` builds its functions from these nodes, and the planner turns them into kernels. Nothing is
//! computed here.

mod arithmetic;
mod attention;
mod batching;
mod branches;
mod checks;
mod complex;
mod context;
mod convolution;
mod cotangents;
mod custom;
mod custom_gradient;
mod cut;
mod exchange;
mod formula;
mod fourier;
mod gradient;
mod indexing;
mod iteration;
mod jacobian;
mod kept;
mod kernel_text;
mod label;
mod leaves;
mod linalg;
mod links;
mod local_memory;
mod loops;
mod names;
mod norm;
mod normalisation;
mod op;
mod op_traits;
mod promotion;
mod real_functions;
mod recompute;
mod shape_rule;
mod softmax;
mod speculation;
mod split_vjp;
mod squares;
mod store;
mod streams;
mod substitution;
mod tensor;
mod thin_products;
mod variable;
mod views;
mod vjp;
mod volatility;
mod walk;

pub use attention::{
    AttentionPart, AttentionRule, PlainAttention, ScoreFormula, Term, suits_fused_attention, uniform_value,
};
pub use batching::{Batch, Mapped};
pub use checks::Checks;
pub use complex::Part;
pub use context::Context;
pub use convolution::{ConvKind, Convolution, Padding, dilated_size};
pub use custom::{Argument, CustomCall, CustomOp, Parameter, Range, Rules, Setting};
pub use cut::Site;
pub use exchange::Exchange;
pub use fourier::{Fourier, FourierKind, Scaling};
pub use gradient::{check_differentiable, gradients, pull_back_all};
pub use iteration::{Carry, Loop, LoopResult, LoopResults, OpenLoop, Round};
pub use jacobian::jacobians;
pub use kept::{Kept, Past, Reason, Status, VariableSet};
pub use kernel_text::{KernelText, LineOrigin};
pub use label::Label;
pub use leaves::remarks_behind;
pub use linalg::{Linalg, SingularVectors};
pub use local_memory::{LocalMemory, LocalParameter};
pub use loops::{MIN_DEPTH, NEVER};
pub use norm::{Along, NormRule, Polar, with_norm_gradient, with_variance_gradient};
pub use normalisation::{Normalisation, PolarPart};
pub use op::{
    Binary, Extent, HostOp, Op, Permutation, Reduction, Span, THREEFRY_PARITY, THREEFRY_ROTATIONS, Unary,
    Window,
};
pub use promotion::{TensorLike, common_dtype, promote, promote_pair};
pub use shape_rule::{infer_shape, resolve_range};
pub use softmax::{Partition, Softmax};
pub use squares::{Deviations, SquareScales, SumOfSquares, has_wide_range, scale_for, shrink_for};
pub use store::Graph;
pub use streams::{Distribution, RandomState, RandomStream, Stream, StreamKind};
pub use tensor::{Hook, State, Tensor, WeakTensor};
pub use variable::Variable;
pub use volatility::Volatility;
pub use walk::post_order;

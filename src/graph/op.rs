//! The primitive ops. Every function that users call is composed from these.

use std::rc::Rc;

use super::{
    AttentionPart, AttentionRule, ConvKind, Convolution, CustomCall, Exchange, Fourier, Linalg, Loop,
    LoopResult, NormRule, Normalisation, Part, PolarPart,
};
use crate::array::{BlockType, resolve_axis};
use crate::error::{Result, bail};

/// Declares a fieldless enum whose variants have names.
macro_rules! named_enum {
    ($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident $name:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum { $($(#[$doc])* $variant),* }

        impl $enum {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }
    };
}

named_enum!(Unary {
    Negate "negate", Abs "abs", Sign "sign", Relu "relu", Floor "floor", Ceil "ceil", Round "round",
    Sqrt "sqrt", Rsqrt "rsqrt", Exp "exp", Expm1 "expm1", Log "log", Log1p "log1p", Log2 "log2",
    Log10 "log10", Sin "sin", Cos "cos", Tan "tan", Asin "asin", Acos "acos", Atan "atan", Sinh "sinh",
    Cosh "cosh", Tanh "tanh", Erf "erf", Erfc "erfc", Lgamma "lgamma", Sigmoid "sigmoid", Softplus "softplus",
    /// The same bits as the node's dtype, between float32 and int32 or between float64 and int64.
    Bitcast "bitcast",
});

/// The constants of [`Binary::Threefry`]. Its five groups of four rounds take the two lists of rotations in turn.
pub const THREEFRY_PARITY: u32 = 0x1BD1_1BDA;
pub const THREEFRY_ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];

named_enum!(Binary {
    Add "add", Sub "sub", Mul "mul", Div "div", FloorDiv "floor_div", Mod "mod", Pow "pow", Atan2 "atan2",
    Maximum "maximum", Minimum "minimum", Equal "equal", NotEqual "not_equal", Less "less",
    LessEqual "less_equal", And "bit_and", Or "bit_or", Xor "bit_xor",
    /// Only the low bits of the count matter, as many as the compute type needs.
    ShiftLeft "bitwise_left_shift", ShiftRight "bitwise_right_shift",
    /// 64 random bits for a key and a counter, by Threefry-2x32 with 20 rounds.
    Threefry "threefry",
});

named_enum!(Reduction { Sum "sum", Prod "prod", Max "reduce_max", Min "reduce_min" });

named_enum!(
    /// Ops that the session runs between plans, since the next plan depends on their results' shapes or values.
    HostOp {
        /// The same value, for a scalar that kernels take as an argument. Only traces have it.
        Download "download",
        /// The flat indices of the true elements, as from NumPy's `flatnonzero`.
        FlatNonzero "true_positions",
        /// The indices in the first input of the values that the second lacks.
        SetDiff "missing_positions",
    }
);

impl Unary {
    /// Whether integers give integers.
    pub fn keeps_integers(self) -> bool {
        use Unary::*;
        matches!(self, Negate | Abs | Sign | Relu | Floor | Ceil | Round)
    }
}

impl Reduction {
    /// The op that it folds with.
    #[inline(always)]
    pub fn binary(self) -> Binary {
        match self {
            Reduction::Sum => Binary::Add,
            Reduction::Prod => Binary::Mul,
            Reduction::Max => Binary::Maximum,
            Reduction::Min => Binary::Minimum,
        }
    }
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Binary::Equal | Binary::NotEqual | Binary::Less | Binary::LessEqual)
    }
}

/// Part of a shape that may be known only at run time. `T` names a tensor: itself while a node is being
/// built, then its position among the node's inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Extent<T> {
    Fixed(usize),
    /// Whatever a reshape leaves over: NumPy's -1.
    Rest,
    /// A tensor's extent along an axis, plus this much padding.
    Along(T, isize, usize),
    /// All of a tensor's extents.
    All(T),
    /// The value of an integer scalar; -1 means `Rest`.
    Value(T),
}

/// The positions taken along one axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Span<T> {
    /// `len` positions from `begin`, a scalar that is read at run time so that loops share one plan.
    Counted { begin: T, len: Extent<T>, step: isize },
    /// Python's `start:stop:step`, for an axis whose extent is not known yet.
    Range { start: Option<isize>, stop: Option<isize>, step: isize },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Permutation {
    Reverse,
    Swap(isize, isize),
    Order(Vec<usize>),
}

/// Sliding windows along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub axis: usize,
    pub size: usize,
    pub stride: usize,
}

/// The data inputs come first; any that an [`Extent`] or a [`Span`] names follow them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant,
    Variable,
    Placeholder,
    /// A uint64 scalar that is new on every run.
    RandomKey,
    /// A scalar that is part of a formula, and so of its kernel's source.
    Literal(u64),
    /// A literal that follows from a shape, such as the count of a mean.
    Size(u64),
    /// Each element's row-major index, as int64.
    Iota(Vec<Extent<usize>>),
    /// The product of the input's extents along some axes (`None` for all), as int64.
    Count(Option<Vec<isize>>),
    ShapeOf,

    Unary(Unary),
    Binary(Binary),
    /// `[condition, if_true, if_false]`.
    Select,
    /// `[value, holds, site]`: the value, or zero and a fault where the condition fails.
    Guard,
    Cast,
    /// The float32 elements of a quantised tensor, from the bytes of each row's blocks. It counts as a view of those.
    Unpack(BlockType),
    /// `[real, imaginary]`, of one shape. `complex/` says which other nodes may be complex.
    Complex,
    Part(Part),
    Identity,
    StopGradient,
    /// `[value, surrogate]`: the first is computed, and the second gets the gradient.
    Surrogate,
    /// A surrogate that has the gradient of a norm or a normalisation. It is never computed.
    Norm(NormRule),
    /// `[value, inputs…, cotangent, gradients…]`: a surrogate with a user's rule for its gradients.
    CustomGradient,
    /// What such a rule is built on. Its inputs are the value and the rule's inputs, with which it is batched.
    Cotangent,
    /// A copy on the node's device.
    Transfer,
    /// Each element's sum over the ranks of an MPI job, in a dtype that kernels compute in.
    SumOverRanks(Exchange),

    Reshape(Vec<Extent<usize>>),
    Broadcast(Vec<Extent<usize>>),
    /// Unbroadcasts: the adjoint of `Broadcast`, which sums over the axes that it would add or stretch.
    SumTo(Vec<Extent<usize>>),
    ExpandDims(isize),
    /// `None` drops every axis of extent 1.
    Squeeze(Option<Vec<isize>>),
    Permute(Permutation),
    Slice(Vec<(isize, Span<usize>)>),
    /// `[base, update]`: the base with a slice replaced.
    UpdateSlice(Vec<(isize, Span<usize>)>),
    Concat(isize),
    /// Turns an axis into window positions, and puts the place within the window right after it.
    Unfold(Window),
    /// `[windows, like]`: the adjoint of `Unfold`, which sums overlaps.
    Fold(Window),

    /// Keeps the reduced axes, with extent 1. `None` reduces all.
    Reduce(Reduction, Option<Vec<isize>>),
    Scan(Reduction, isize),
    /// One result of a layer norm or an RMS norm, before its scale and bias.
    Normalise(Rc<Normalisation>, PolarPart),
    /// Stable in both directions. NaN counts as the largest value.
    ArgSort {
        axis: isize,
        descending: bool,
    },
    /// `[keys, fallback]`: the indices of this many largest keys along the last axis, in descending order.
    /// A device selects them where that pays, and else computes the fallback.
    TopK(usize),
    /// Both inputs have rank 2 or more.
    Matmul,
    Convolve(Rc<Convolution>, ConvKind),
    /// One result of fused attention, or of its gradient.
    Attention(Rc<AttentionRule>, AttentionPart),
    /// A routine on each matrix of a stack. Several results come packed in one vector.
    Linalg(Linalg),
    /// `[matrices, packed]`: one of those results.
    Factor(Linalg, usize),
    Fourier(Fourier),
    /// `[source, indices]`, with indices in range: NumPy's `take`, or `take_along_axis`.
    Gather {
        axis: isize,
        along: bool,
    },
    /// `[base, indices, updates]`: the adjoint of `Gather`, added to the base.
    ScatterAdd {
        axis: isize,
        along: bool,
    },
    Host(HostOp),
    /// One output of a user's op.
    Custom(Rc<CustomCall>, usize),

    /// `[variable, value]`. With an op, the value is combined with the variable's latest one.
    Assign(Option<Binary>),
    /// `[value, dependencies…]`. A variable is read as those dependencies left it.
    After,
    /// Runs its inputs, and has no value.
    Group,
    /// `[predicate, if_true, if_false]`; only the branch taken runs.
    Cond,
    /// The same value, which is printed after this message.
    Print(Rc<str>),
    /// `[value, others…]`: the value, as one that nothing before the others can share work with.
    Fence,

    /// `[count, state…, sliced…, captured…]`. Only its results have values: see `iteration`.
    Loop(Rc<Loop>),
    /// `[loop]`.
    LoopResult(LoopResult),
    /// `[row, position, capacity]`: a loop's stack, of which this node writes one row. The number tells stacks apart.
    StackRow(usize),
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Op::Constant | Op::Literal(_) | Op::Size(_) => "constant",
            Op::Variable => "variable",
            Op::Placeholder => "placeholder",
            Op::RandomKey => "random_key",
            Op::Iota(_) => "iota",
            Op::Count(_) => "count",
            Op::ShapeOf => "shape_of",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Select => "where",
            Op::Guard => "guard",
            Op::Cast => "cast",
            Op::Unpack(_) => "unpack",
            Op::Complex => "complex",
            Op::Part(Part::Real) => "real",
            Op::Part(Part::Imaginary) => "imag",
            Op::Identity | Op::Surrogate | Op::After => "identity",
            Op::Norm(_) => "norm",
            Op::CustomGradient => "custom_gradient",
            Op::Cotangent => "cotangent",
            Op::StopGradient => "stop_gradient",
            Op::Transfer => "to_device",
            Op::SumOverRanks(Exchange::Broadcast(_)) => "broadcast",
            Op::SumOverRanks(_) => "all_reduce",
            Op::Reshape(_) => "reshape",
            Op::Broadcast(_) => "broadcast_to",
            Op::SumTo(_) => "sum_to",
            Op::ExpandDims(_) => "expand_dims",
            Op::Squeeze(_) => "squeeze",
            Op::Permute(_) => "transpose",
            Op::Slice(_) => "slice",
            Op::UpdateSlice(_) => "update_slice",
            Op::Concat(_) => "concat",
            Op::Unfold(_) => "unfold",
            Op::Fold(_) => "fold",
            Op::Reduce(op, _) => op.name(),
            Op::Scan(Reduction::Prod, _) => "cumprod",
            Op::Scan(..) => "cumsum",
            Op::Normalise(..) => "normalise",
            Op::ArgSort { .. } => "argsort",
            Op::TopK(_) => "top_k",
            Op::Matmul => "matmul",
            Op::Convolve(..) => "conv2d",
            Op::Attention(..) => "attention",
            Op::Linalg(routine) | Op::Factor(routine, _) => routine.name(),
            Op::Fourier(_) => "fft",
            Op::Gather { .. } => "gather",
            Op::ScatterAdd { .. } => "scatter_add",
            Op::Host(op) => op.name(),
            Op::Custom(call, _) => call.op.name,
            Op::Assign(_) => "assign",
            Op::Group => "group",
            Op::Cond => "cond",
            Op::Print(_) => "print_op",
            Op::Fence => "recompute",
            Op::Loop(body) => body.name(),
            Op::LoopResult(_) => "loop_result",
            Op::StackRow(_) => "stack",
        }
    }
}

impl<T> Extent<T> {
    pub fn value(&self) -> Option<&T> {
        if let Extent::Value(tensor) = self { Some(tensor) } else { None }
    }

    pub fn map<U>(&self, mut rename: impl FnMut(&T) -> U) -> Extent<U> {
        match self {
            Extent::Fixed(extent) => Extent::Fixed(*extent),
            Extent::Rest => Extent::Rest,
            Extent::Along(tensor, axis, padding) => Extent::Along(rename(tensor), *axis, *padding),
            Extent::All(tensor) => Extent::All(rename(tensor)),
            Extent::Value(tensor) => Extent::Value(rename(tensor)),
        }
    }
}

impl<T> Span<T> {
    pub fn map<U>(&self, mut rename: impl FnMut(&T) -> U) -> Span<U> {
        match *self {
            Span::Counted { ref begin, ref len, step } => {
                Span::Counted { begin: rename(begin), len: len.map(rename), step }
            }
            Span::Range { start, stop, step } => Span::Range { start, stop, step },
        }
    }
}

impl Permutation {
    /// For each axis of the result, the input axis that it is.
    pub fn order(&self, rank: usize) -> Result<Vec<usize>> {
        let mut order: Vec<_> = (0..rank).collect();
        match self {
            Permutation::Reverse => order.reverse(),
            Permutation::Swap(a, b) => order.swap(resolve_axis(*a, rank)?, resolve_axis(*b, rank)?),
            Permutation::Order(given) if given.len() == rank => order.clone_from(given),
            Permutation::Order(given) => {
                bail!("a tensor of rank {} is needed, not one of rank {rank}", given.len())
            }
        }
        Ok(order)
    }

    pub fn inverse(&self) -> Permutation {
        let Permutation::Order(order) = self else { return self.clone() };
        let mut inverse = order.clone();
        for (position, &axis) in order.iter().enumerate() {
            inverse[axis] = position;
        }
        Permutation::Order(inverse)
    }
}

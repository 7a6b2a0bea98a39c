//! What the passes over a graph ask of a primitive: its kind, and the roles of its inputs.

use smallvec::SmallVec;

use super::{AttentionPart, Extent, Op, Span};

impl Op {
    /// Whether the node's value comes from outside a plan.
    pub fn is_input(&self) -> bool {
        matches!(self, Op::Constant | Op::Variable | Op::Placeholder | Op::RandomKey)
    }

    /// Whether it computes each element from its inputs' elements alone.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast | Op::Identity)
    }

    /// Whether it takes no work of its own: it rearranges its input, or follows from shapes alone.
    pub fn is_view(&self) -> bool {
        matches!(
            self,
            Op::Reshape(_) | Op::Broadcast(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Permute(_)
        ) || matches!(self, Op::Slice(_) | Op::Unfold(_) | Op::Unpack(_) | Op::Factor(..) | Op::Part(_))
            || matches!(self, Op::Complex | Op::Identity | Op::StopGradient)
            || matches!(self, Op::Literal(_) | Op::Size(_) | Op::Iota(_) | Op::Count(_) | Op::ShapeOf)
    }

    /// Whether it takes a step of its own, which fusion cannot hide.
    pub fn is_costly(&self) -> bool {
        matches!(
            self,
            Op::Reduce(..) | Op::SumTo(_) | Op::Fold(_) | Op::Scan(..) | Op::ArgSort { .. } | Op::TopK(_)
        ) || matches!(
            self,
            Op::Normalise(..)
                | Op::Matmul
                | Op::Convolve(..)
                | Op::Attention(..)
                | Op::Linalg(_)
                | Op::Fourier(_)
        ) || matches!(
            self,
            Op::ScatterAdd { .. } | Op::Transfer | Op::Host(_) | Op::Custom(..) | Op::LoopResult(_)
        )
    }

    /// Whether it matters how often it runs.
    pub fn has_effects(&self) -> bool {
        match self {
            Op::Loop(body) => body.has_effects,
            _ => matches!(self, Op::Assign(_) | Op::Print(_) | Op::SumOverRanks(_)),
        }
    }

    /// Whether other ranks must run it too.
    pub fn exchanges(&self) -> bool {
        match self {
            Op::Loop(body) => body.exchanges,
            _ => matches!(self, Op::SumOverRanks(_)),
        }
    }

    /// How many of a node's `inputs` give it data. The others give a shape, an offset or an order.
    pub fn data_inputs(&self, inputs: usize) -> usize {
        match self {
            Op::Iota(_) | Op::Count(_) | Op::ShapeOf | Op::Cotangent => 0,
            Op::CustomGradient => inputs / 2,
            Op::Reshape(_) | Op::Broadcast(_) | Op::SumTo(_) | Op::Slice(_) | Op::Fold(_) | Op::After => 1,
            Op::Fence | Op::StackRow(_) => 1,
            Op::UpdateSlice(_) | Op::Convolve(..) => 2,
            _ => inputs,
        }
    }

    /// How many of a node's `inputs` a run may compute.
    pub fn computed_inputs(&self, inputs: usize) -> usize {
        match self {
            Op::Cotangent => 0,
            Op::Surrogate | Op::CustomGradient => 1,
            Op::Attention(rule, AttentionPart::Output) => rule.shared_inputs(),
            _ => inputs,
        }
    }

    pub fn extents(&self) -> &[Extent<usize>] {
        match self {
            Op::Iota(extents) | Op::Reshape(extents) | Op::Broadcast(extents) | Op::SumTo(extents) => extents,
            _ => &[],
        }
    }

    pub fn extents_mut(&mut self) -> &mut [Extent<usize>] {
        match self {
            Op::Iota(extents) | Op::Reshape(extents) | Op::Broadcast(extents) | Op::SumTo(extents) => extents,
            _ => &mut [],
        }
    }

    /// The inputs whose values the host reads, to pass them to kernels as arguments.
    #[inline]
    pub fn host_scalars(&self) -> SmallVec<[usize; 4]> {
        let begin = |(_, span): &(isize, Span<usize>)| match span {
            Span::Counted { begin, .. } => Some(*begin),
            Span::Range { .. } => None,
        };
        match self {
            Op::Custom(call, _) => call.scalar_inputs().collect(),
            Op::StackRow(_) => SmallVec::from_slice(&[1]),
            Op::Slice(spans) | Op::UpdateSlice(spans) => spans.iter().filter_map(begin).collect(),
            _ => SmallVec::new(),
        }
    }

    pub fn spans(&self) -> &[(isize, Span<usize>)] {
        match self {
            Op::Slice(spans) | Op::UpdateSlice(spans) => spans,
            _ => &[],
        }
    }
}

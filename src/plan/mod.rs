//! From a graph to fused kernels.
//!
//! `trace` flattens a graph into a structure that is free of node identity, `lower` turns that into one
//! draft for each value that must be stored, `fuse` merges drafts, `unroll` and `split` reshape reductions,
//! `bundle` lets small drafts share a launch, and `schedule` makes steps of them.

mod bundle;
mod code;
mod cost;
mod draft;
mod expr;
mod fuse;
mod kernel;
mod layout;
mod listing;
mod lower;
mod matmul;
mod schedule;
mod split;
mod spread;
mod target;
mod trace;
mod unroll;

use std::rc::Rc;

pub use code::{Inst, Opcode, Reg};
pub use kernel::{Kernel, Level, Pass, Store};
pub use layout::{Layout, StridedAxes};
pub use matmul::{Bound, IndexMap, Matmul, Operand};
pub use target::{OpenClDevice, Target, Targets};
pub use trace::{Staged, Trace, TraceNode, Traced, Tracing, trace};

use crate::array::{DType, DeviceId, Dims};
use crate::error::Error;
use crate::graph::{CustomCall, Range, Reduction};

/// A position in [`Plan::buffers`], or within a [`Task`], in its step's buffers.
pub type BufferId = usize;
/// A position in [`Plan::params`], or within a [`Task`], in its step's parameters.
pub type ParamId = usize;
/// A position in [`Trace::nodes`].
pub type NodeId = usize;

/// What a plan needs to know of an input.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Input {
    pub dims: Dims,
    /// A scalar that is passed to kernels as an argument, with no buffer.
    pub by_value: bool,
}

pub struct Plan {
    /// The inputs' buffers come first, in order.
    pub buffers: Vec<BufferSpec>,
    pub params: Vec<Param>,
    pub steps: Vec<Step>,
    /// One for each of the trace's outputs that has a value.
    pub outputs: Vec<Option<(BufferId, Dims)>>,
    /// Each assigned variable's input position, with its new value.
    pub updates: Vec<(usize, BufferId)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BufferSpec {
    pub dtype: DType,
    pub len: usize,
}

/// A scalar argument of kernels.
#[derive(Clone, Debug)]
pub enum Param {
    /// An input's value.
    Input(usize),
    /// An input's value as the start of a slice, whose last element lies `reach` further along the axis.
    Begin { input: usize, extent: usize, reach: isize, node: NodeId },
    /// A number kept out of the source, so that kernels that differ only in it are one kernel.
    Fixed(i64),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub device: DeviceId,
    pub task: Task,
    /// The task's buffers: first those that it reads, then those that it writes.
    pub buffers: Vec<(BufferId, BufferSpec)>,
    pub reads: usize,
    pub params: Vec<ParamId>,
    /// Buffers that no later step or result needs.
    pub frees: Vec<BufferId>,
    /// The step only copies its one input, and is that input's last reader. It may be skipped if the
    /// output can take over the input's memory.
    pub can_donate: bool,
    /// A node that the step computes, to name it by.
    pub node: NodeId,
}

/// The work of one step. Both evaluators run the same descriptions.
#[derive(Clone, Debug)]
pub enum Task {
    Fused(Kernel),
    /// Buffers: the inputs that it takes by pointer, then its outputs.
    Custom(Box<CustomTask>),
    /// The kernel is an elementwise epilogue, in which [`Opcode::Accumulator`] is the matmul's result.
    Matmul(Box<Matmul>, Kernel),
    /// Independent steps in one launch. This step's buffers and parameters are all of theirs.
    Bundle(Vec<Step>),
    /// Buffers: source, the total of each `segment` elements of a line if it has more than those, result.
    /// The totals of one line lie `lines.count()` apart.
    Scan {
        op: Reduction,
        lines: AxisView,
        segment: usize,
    },
    /// Buffers: keys, int64 positions.
    ArgSort(AxisView),
    /// Buffers: keys in dense lines, this many int64 positions for each. Only the host has it.
    TopK(AxisView, usize),
    /// Buffers: int64 indices, updates, the order of the indices if it `is_sorted`, target.
    Scatter(Scatter),
    /// Buffers: this rank's values, the sums. Only the host has it. The text says what it is for.
    SumOverRanks(String),
}

/// Adds `count` updates to each of the target's lines.
#[derive(Clone, Copy, Debug)]
pub struct Scatter {
    pub target: AxisView,
    pub count: usize,
    /// There is an index for each update, rather than `count` that all lines share.
    pub per_element: bool,
    /// Each stretch of this many updates goes to a copy of the target of its own.
    pub chunk_len: usize,
    pub is_sorted: bool,
}

/// A row-major buffer of shape `[outer, len, inner]`, seen as lines along its middle axis.
#[derive(Clone, Copy, Debug)]
pub struct AxisView {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

#[derive(Clone, Debug)]
pub struct CustomTask {
    pub call: Rc<CustomCall>,
    /// One for each of the op's settings.
    pub ranges: Vec<Range>,
    pub outputs: usize,
    pub params: Vec<ParamId>,
}

/// An error, with the node at fault.
pub type NodeError = (NodeId, Error);

impl BufferSpec {
    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.width()
    }
}

impl AxisView {
    fn of(dims: &[usize], axis: usize) -> AxisView {
        AxisView {
            outer: dims[..axis].iter().product(),
            len: dims[axis],
            inner: dims[axis + 1..].iter().product(),
        }
    }

    pub fn count(&self) -> usize {
        self.outer * self.inner
    }

    /// Where a line's first element lies.
    pub fn start(&self, line: usize) -> usize {
        line / self.inner * self.len * self.inner + line % self.inner
    }
}

impl Task {
    pub fn kernel(&self) -> Option<&Kernel> {
        match self {
            Task::Fused(kernel) | Task::Matmul(_, kernel) => Some(kernel),
            _ => None,
        }
    }

    fn kernel_mut(&mut self) -> Option<&mut Kernel> {
        match self {
            Task::Fused(kernel) | Task::Matmul(_, kernel) => Some(kernel),
            _ => None,
        }
    }
}

impl Plan {
    /// `dims` and `devices` give each node's shape and place. With `fuse` off, every op is stored.
    pub fn build(
        trace: &Trace,
        inputs: &[Input],
        dims: &[Dims],
        devices: &[DeviceId],
        targets: Targets,
        fuse: bool,
    ) -> Result<Plan, NodeError> {
        let (mut plan, mut drafts) = lower::lower(trace, inputs, dims, devices, targets, fuse)?;
        let results = plan.results(&drafts.kept);
        let mut list = schedule::prune(std::mem::take(&mut drafts.list), &results, plan.buffers.len());
        if fuse {
            list = schedule::prune(fuse::fuse(list, plan.buffers.len()), &results, plan.buffers.len());
            unroll::unroll_small_axes(&mut list);
        }
        let list = split::split_long_reductions(list, &mut plan.buffers);
        let bundles = match fuse {
            true => bundle::bundle(list, plan.buffers.len(), targets),
            false => list.into_iter().map(|draft| vec![draft]).collect(),
        };
        plan.steps = schedule::into_steps(bundles, &plan.buffers, &results);
        Ok(plan)
    }

    /// The buffers that must be computed.
    fn results(&self, kept: &[BufferId]) -> Vec<BufferId> {
        let outputs = self.outputs.iter().flatten().map(|(buffer, _)| *buffer);
        outputs.chain(self.updates.iter().map(|(_, buffer)| *buffer)).chain(kept.iter().copied()).collect()
    }
}

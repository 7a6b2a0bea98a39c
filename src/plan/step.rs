//! A step of a plan: one task, with the buffers and parameters that it is launched with.
//!
//! Steps are what the planner hands to the evaluators, and both of those run the same descriptions.

use std::fmt::Display;
use std::rc::Rc;

use super::{Attention, BufferId, FftPass, Kernel, Matmul, NodeId, Operand, ParamId, Scatter, Sort, TopK};
use crate::array::{ComputeType, DType, DeviceId, Shape};
use crate::graph::{CustomCall, Fourier, Linalg, LocalMemory, Range, Reduction};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub device: DeviceId,
    /// Steps that do the same work share it.
    pub task: Rc<Task>,
    /// The task's buffers: first its inputs, then its outputs.
    pub buffers: Vec<(BufferId, BufferSpec)>,
    /// How many of the buffers are inputs.
    pub reads: usize,
    pub params: Vec<ParamId>,
    /// Buffers that no later step or result needs.
    pub frees: Vec<BufferId>,
    /// The step only copies its one input, and is that input's last reader. It may be skipped if the
    /// input's memory can be donated to the output.
    pub can_donate: bool,
    /// An output and an input that may be one piece of memory.
    pub overwrites: Option<(BufferId, BufferId)>,
    /// Its output may be a variable's own memory, which it must leave alone if an earlier check has failed.
    pub updates_in_place: bool,
    /// Pairs of an output and an input. If an earlier check has failed, the one gets the other's elements.
    pub restores: Vec<(BufferId, BufferId)>,
    /// How many of the plan's steps do this same work, itself included. They share one executable.
    pub repeats: usize,
    /// A node that the step computes, to name it by.
    pub node: NodeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferSpec {
    pub dtype: DType,
    pub len: usize,
}

/// The work of one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    Fused(Kernel),
    /// Buffers: the inputs that it takes by pointer, then its outputs.
    Custom(Box<CustomTask>),
    /// The kernel is an elementwise epilogue, in which `Opcode::Accumulator` is the matmul's result.
    Matmul(Box<Matmul>, Kernel),
    Attention(Box<Attention>),
    /// Independent steps in one launch. This step's buffers and parameters are all of theirs.
    Bundle(Vec<Step>),
    /// Steps in one launch that run one after another. What any of them writes is among this step's outputs.
    Sequence(Vec<Step>),
    /// Buffers: source, the total of each `segment` elements of a line if it has more than those, result.
    /// The totals of one line lie `lines.count()` apart.
    Scan {
        op: Reduction,
        lines: AxisView,
        segment: usize,
    },
    Sort(Sort),
    TopK(TopK),
    Scatter(Scatter),
    /// Buffers: this rank's values, the sums. Only the host has it. The text says what it is for.
    SumOverRanks(String),
    /// Buffers: each operand's matrices, the results.
    Linalg(LinalgTask),
    /// Buffers: the lines, their transforms. Only the host has it. The view counts a complex number as one element.
    Fourier(Fourier, AxisView),
    FftPass(FftPass),
}

/// A routine on each of `count` sets of row-major matrices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LinalgTask {
    pub routine: Linalg,
    pub count: usize,
    /// The rows and columns of each operand.
    pub sides: Vec<[usize; 2]>,
    pub is_complex: bool,
    pub working_type: ComputeType,
    /// The site of the check that fails on a bad matrix, on a device that reports faults late.
    pub site: Option<ParamId>,
}

impl LinalgTask {
    /// The floats of each result for one matrix. The buffer has each result for all matrices, and then the next.
    pub fn result_lens(&self) -> Vec<usize> {
        let shapes: Vec<Shape> = self.sides.iter().map(|sides| Shape::known(sides)).collect();
        let shapes = self.routine.result_shapes(&Vec::from_iter(&shapes)).expect("they were checked");
        let len = |(position, shape): (usize, &Shape)| {
            let parts = if self.routine.is_complex_at(position, self.is_complex) { 2 } else { 1 };
            shape.size().expect("it is known") * parts
        };
        shapes.iter().enumerate().map(len).collect()
    }

    /// Says which matrix is at fault, and what is wrong with it.
    pub fn fault_message(&self, position: impl Display, fault: &str) -> String {
        match self.count {
            1 => format!("the matrix {fault}"),
            _ => format!("matrix {position} of the stack {fault}"),
        }
    }

    /// Where a result starts in the buffer.
    pub fn offset_of(&self, position: usize) -> usize {
        self.count * self.result_lens()[..position].iter().sum::<usize>()
    }
}

/// A row-major buffer of shape `[outer, len, inner]`, seen as lines along its middle axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AxisView {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

/// A launch of a kernel that a user wrote.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomTask {
    pub call: Rc<CustomCall>,
    /// One for each of the op's settings.
    pub ranges: Vec<Range>,
    /// Likewise.
    pub local_memory: Vec<LocalMemory>,
    pub outputs: usize,
    pub params: Vec<ParamId>,
}

impl Step {
    /// Whether it reads or writes its device's record of failed checks.
    pub fn uses_fault_record(&self) -> bool {
        match &*self.task {
            Task::Bundle(members) => members.iter().any(Step::uses_fault_record),
            // It counts its work-groups there.
            Task::Sequence(_) => true,
            _ => self.has_guard() || self.updates_in_place || !self.restores.is_empty(),
        }
    }

    pub(super) fn task_mut(&mut self) -> &mut Task {
        Rc::make_mut(&mut self.task)
    }

    pub fn has_guard(&self) -> bool {
        match &*self.task {
            Task::Bundle(members) => members.iter().any(Step::has_guard),
            task => task.has_guard(),
        }
    }

    /// A bundle's members, or else the step itself.
    pub fn leaves(&self) -> &[Step] {
        if let Task::Bundle(members) = &*self.task { members } else { std::slice::from_ref(self) }
    }

    /// A sequence's members, or else the step itself.
    pub fn stages(&self) -> &[Step] {
        if let Task::Sequence(stages) = &*self.task { stages } else { std::slice::from_ref(self) }
    }

    /// Whether it or one of its members is a matrix-vector product.
    pub fn has_matvec(&self) -> bool {
        let is_matvec =
            |leaf: &Step| matches!(&*leaf.task, Task::Fused(kernel) if kernel.as_matvec().is_some());
        self.stages().iter().flat_map(Step::leaves).any(is_matvec)
    }

    pub(super) fn inputs(&self) -> &[(BufferId, BufferSpec)] {
        &self.buffers[..self.reads]
    }

    pub fn output_bytes(&self) -> usize {
        self.outputs().iter().map(|(_, spec)| spec.byte_len()).sum()
    }

    pub(super) fn outputs(&self) -> &[(BufferId, BufferSpec)] {
        &self.buffers[self.reads..]
    }
}

impl BufferSpec {
    pub fn byte_len(&self) -> usize {
        self.len * self.dtype.width()
    }
}

impl Task {
    pub fn kernel(&self) -> Option<&Kernel> {
        match self {
            Task::Fused(kernel) | Task::Matmul(_, kernel) => Some(kernel),
            _ => None,
        }
    }

    pub(super) fn has_guard(&self) -> bool {
        match self {
            Task::Linalg(task) => task.site.is_some(),
            task => task.kernel().is_some_and(Kernel::has_guard),
        }
    }

    pub(super) fn kernel_mut(&mut self) -> Option<&mut Kernel> {
        match self {
            Task::Fused(kernel) | Task::Matmul(_, kernel) => Some(kernel),
            _ => None,
        }
    }

    pub(super) fn attention(&self) -> Option<&Attention> {
        if let Task::Attention(attention) = self { Some(attention) } else { None }
    }

    /// Empty unless it is a matmul.
    pub(super) fn matmul_operands(&self) -> &[Operand] {
        match self {
            Task::Matmul(matmul, _) => &matmul.operands,
            _ => &[],
        }
    }
}

impl AxisView {
    pub(super) fn of(dims: &[usize], axis: usize) -> AxisView {
        AxisView {
            outer: dims[..axis].iter().product(),
            len: dims[axis],
            inner: dims[axis + 1..].iter().product(),
        }
    }

    /// How many lines there are.
    pub fn count(&self) -> usize {
        self.outer * self.inner
    }

    /// How many elements there are.
    pub fn size(&self) -> usize {
        self.count() * self.len
    }
}

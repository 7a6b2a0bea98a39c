//! A draft is a step in the making, whose task still names the plan's buffers and parameters.
//!
//! Lowering makes drafts, each pass rewrites a list of them, and scheduling turns them into steps.

use super::{Attention, BufferId, Inst, Kernel, NodeId, Task};
use crate::array::DeviceId;

pub struct Draft {
    pub device: DeviceId,
    pub task: Task,
    pub write_mode: WriteMode,
    /// For a task that does not name them itself: its buffers, the outputs last.
    pub buffers: Vec<BufferId>,
    pub node: NodeId,
}

/// How a draft shares its outputs with other writers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// It is the only writer, and so is free to fuse and move.
    Exclusive,
    /// It is one of several writers, which keep their order.
    Ordered,
    /// It is one of several writers that do not overlap, so their order is free. They follow any `InitialCopy`.
    Disjoint,
    /// It copies all of another buffer, for later writers to change. Buffer donation may replace it.
    InitialCopy,
}

impl Draft {
    /// A draft of a fused kernel or a matmul that is the only writer of its outputs.
    pub fn exclusive(device: DeviceId, task: Task, node: NodeId) -> Draft {
        Draft { device, task, write_mode: WriteMode::Exclusive, buffers: Vec::new(), node }
    }

    /// Its inputs, in the order of use. A kernel may read one several times.
    pub fn reads(&self) -> impl Iterator<Item = BufferId> {
        let insts = self.task.kernel().map_or(&[][..], Kernel::insts);
        let operands = self.task.matmul_operands().iter().map(|operand| operand.buffer);
        let listed = self.buffers[..self.first_output()].iter().copied();
        let attended = self.task.attention().map(Attention::reads).unwrap_or_default();
        listed.chain(operands).chain(attended).chain(insts.iter().filter_map(Inst::buffer))
    }

    /// A kernel may store to one several times.
    pub fn writes(&self) -> impl Iterator<Item = BufferId> {
        let stores = self.task.kernel().map_or(&[][..], |kernel| &kernel.stores);
        let listed = self.buffers[self.first_output()..].iter().copied();
        let attended = self.task.attention().map(Attention::writes).unwrap_or_default();
        listed.chain(attended).chain(stores.iter().map(|store| store.buffer))
    }

    pub fn has_guard(&self) -> bool {
        self.task.has_guard()
    }

    fn first_output(&self) -> usize {
        let outputs = if let Task::Custom(custom) = &self.task { custom.outputs } else { 1 };
        self.buffers.len().saturating_sub(outputs)
    }
}

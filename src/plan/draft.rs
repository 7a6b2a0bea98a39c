//! A step in the making, whose task still names the plan's buffers and parameters.

use super::{BufferId, Inst, NodeId, Task};
use crate::array::DeviceId;

pub struct Draft {
    pub device: DeviceId,
    pub task: Task,
    pub role: Role,
    /// For a task without a kernel: its buffers, the outputs last.
    pub buffers: Vec<BufferId>,
    pub node: NodeId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The only writer of its buffers, and so free to merge and move.
    Whole,
    /// One of several writers of a buffer, which keep their order.
    Part,
    /// A `Part` that no other overlaps, so that their order is free.
    Piece,
    /// A `Part` that copies all of another buffer, for later parts to change.
    Base,
}

#[derive(Default)]
pub struct Drafts {
    pub list: Vec<Draft>,
    /// Buffers that are computed for the checks in their kernels.
    pub kept: Vec<BufferId>,
}

/// Each once, in the order of first use. The lists are short.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut list = Vec::new();
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
    list
}

impl Draft {
    fn first_output(&self) -> usize {
        self.buffers.len() - if let Task::Custom(custom) = &self.task { custom.outputs } else { 1 }
    }

    /// Each buffer once, in the order of first use.
    pub fn reads(&self) -> Vec<BufferId> {
        let Some(kernel) = self.task.kernel() else { return self.buffers[..self.first_output()].to_vec() };
        let factors = if let Task::Matmul(matmul, _) = &self.task { &matmul.operands[..] } else { &[] };
        distinct(
            factors.iter().map(|factor| factor.buffer).chain(kernel.insts().iter().filter_map(Inst::buffer)),
        )
    }

    pub fn writes(&self) -> Vec<BufferId> {
        match self.task.kernel() {
            Some(kernel) => distinct(kernel.stores.iter().map(|store| store.buffer)),
            None => self.buffers[self.first_output()..].to_vec(),
        }
    }
}

//! The planner, which compiles a graph into a [`Plan`]: a list of steps for the evaluators to run.
//!
//! `trace` flattens a graph into a structure that can be cached. For each set of input shapes, `pipeline`
//! then runs these passes over it:
//!
//! | Pass | Its job |
//! |---|---|
//! | `lower` | makes a draft of a step for each value that must be materialised |
//! | `dead_code` | removes what no result needs |
//! | `fuse` | merges producers with their consumers, and reductions of one tensor with each other |
//! | `matvec` | moves a norm before a matrix-vector product, or a rotation or an update after it, into that |
//! | `copies` | has attention write its results straight into a concat |
//! | `parts` | has kernels store straight into a concat or a loop's stack |
//! | `order` | puts the drafts in an order that keeps few buffers live |
//! | `unroll` | unrolls a small axis of a reduction |
//! | `split` | splits a reduction of few, long rows into two kernels |
//! | `updates` | moves checks before the updates of variables, so that a failed run changes none |
//! | `bundle` | lets small, independent drafts share a launch |
//! | `schedule` | numbers each step's arguments, and finds when buffers die |
//! | `overwrite` | lets a huge result take the memory of an input that dies |
//! | `work` | finds the steps that do the same work |
//! | `sequence` | lets small, dependent steps that repeat share a launch |
//! | `verify` | checks every access, in tests and debug builds |
//!
//! All that the passes know of a device is in its [`Target`].

mod args;
mod attention;
mod bundle;
mod code;
mod copies;
mod cost;
mod dead_code;
mod dims;
mod draft;
mod expr;
mod fallback;
mod fft;
mod first_extreme;
mod footprint;
mod fuse;
mod kernel;
mod layout;
mod listing;
mod lower;
mod matmul;
mod matvec;
mod order;
mod overwrite;
mod parts;
mod pipeline;
mod plain_attention;
mod scatter;
mod schedule;
mod sequence;
mod sort;
mod split;
mod step;
mod target;
#[cfg(test)]
mod testing;
mod trace;
mod unroll;
mod updates;
mod variance;
#[cfg(any(test, debug_assertions))]
mod verify;
mod work;

pub use args::Args;
pub use attention::{Attention, AttentionPass, Rows, Scores, VisibleRanges};
pub use code::{Code, Inst, Opcode, Reg};
pub use fallback::Condition;
pub use fft::{FftInput, FftPass, Samples, even_factors};
pub use first_extreme::FirstExtreme;
pub use kernel::{Kernel, Level, Pass, Store};
pub use layout::{Layout, StridedAxes};
pub use matmul::{Bound, IndexMap, Matmul, Operand};
pub use matvec::MatVec;
pub use pipeline::{Input, Param, Plan};
pub use scatter::{Scatter, ScatterPass};
pub use sequence::MAX_STAGES;
pub use sort::{Keys, Sort, TopK};
pub use step::{AxisView, BufferSpec, CustomTask, LinalgTask, Step, Task};
pub use target::{OpenClDevice, Target, Targets};
pub use trace::{Staged, Trace, TraceNode, Traced, Tracing, Work, partition, trace, trace_meeting_needs};

/// A position in [`Plan::buffers`], or within a [`Task`], in its step's buffers.
pub type BufferId = usize;
/// A position in [`Plan::params`], or within a [`Task`], in its step's parameters.
pub type ParamId = usize;
/// A position in [`Trace::nodes`].
pub type NodeId = usize;

/// An error, with the node at fault.
pub type NodeError = (NodeId, crate::error::Error);

/// Each item once, in the order of first use. It takes quadratic time, since the lists are short.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut list = Vec::new();
    for item in items {
        position_or_push(&mut list, item);
    }
    list
}

/// The position of an item in a list, to which it is added if it is new.
pub fn position_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|listed| *listed == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

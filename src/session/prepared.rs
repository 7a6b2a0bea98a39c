//! `Prepared`: a run's graph after tracing, in the form that plans are looked up by. It also leads from a node of
//! the trace back to the user's call, for errors and reports.

use std::cell::OnceCell;
use std::rc::Rc;

use super::cache::Structure;
use super::program::{Program, Stage};
use crate::array::Value;
use crate::error::Error;
use crate::graph::{AttentionPart, Op, Tensor};
use crate::plan::{NodeId, Staged, Trace, Traced, Tracing, trace};

/// Where a trace came from.
pub enum Source<'a> {
    Fetches(&'a [Tensor]),
    Stage(&'a Program, &'a Stage),
}

pub struct Prepared<'a> {
    pub source: Source<'a>,
    pub structure: Rc<Structure>,
    /// One for each of the trace's inputs.
    pub inputs: Vec<Tensor>,
    /// Empty at first if the cache knew the fetches, so that they were not traced.
    pub traced: OnceCell<Traced>,
    /// About how often the loops around it run it.
    pub repeats: usize,
    /// The memory for its last outputs, of which it writes one row each.
    pub stacks: &'a [Value],
}

impl<'a> Prepared<'a> {
    pub fn new(fetches: &'a [Tensor], structure: Rc<Structure>, inputs: Vec<Tensor>) -> Prepared<'a> {
        let source = Source::Fetches(fetches);
        Prepared { source, structure, inputs, traced: OnceCell::new(), repeats: 1, stacks: &[] }
    }

    pub fn trace(&self) -> &Trace {
        &self.structure.trace
    }

    /// Looks at the graph's tensors, which only errors and reports need.
    pub fn with_traced<R>(&self, look: impl FnOnce(&Traced) -> R) -> R {
        look(self.traced.get_or_init(|| match self.source {
            Source::Fetches(fetches) => self.trace_again(fetches),
            Source::Stage(program, stage) => program.traced(stage),
        }))
    }

    fn trace_again(&self, fetches: &[Tensor]) -> Traced {
        let kept = self.inputs.iter().filter(|input| !input.op.is_input()).map(|input| input.id).collect();
        let nodes = &self.trace().nodes;
        let mut staged = Staged::stopping_at(kept, nodes.len());
        staged.is_plain =
            !nodes.iter().any(|node| matches!(node.op, Op::Attention(_, AttentionPart::Output)));
        match trace(fetches, &staged) {
            Ok(Tracing::Done(traced)) => traced,
            _ => unreachable!("fetches with decisions are cached as programs"),
        }
    }

    /// The user-level node that a node of the trace is part of: the next one that its line built.
    pub fn call_of(&self, node: NodeId) -> Tensor {
        self.with_traced(|traced| {
            let source = &traced.sources[node];
            let calls = traced.calls.get_or_init(|| calls_by_line(traced));
            let first_later = calls.partition_point(|call| line_and_id(call) < line_and_id(source));
            calls.get(first_later).filter(|call| call.origin == source.origin).unwrap_or(source).clone()
        })
    }

    /// Adds the name and line of the node at fault.
    pub fn blame(&self, node: NodeId, error: Error) -> Error {
        let call = self.call_of(node);
        Error::Call { function: call.function(), error: Box::new(error) }.built_at(call.origin.as_ref())
    }
}

fn line_and_id(tensor: &Tensor) -> (Option<(u32, &str)>, u64) {
    (tensor.origin.as_ref().map(|origin| (origin.line, &*origin.file)), tensor.id)
}

fn calls_by_line(traced: &Traced) -> Vec<Tensor> {
    let members = traced.members.iter().map(|(member, _)| member);
    let mut calls: Vec<Tensor> = members.filter(|member| member.label().is_some()).cloned().collect();
    calls.sort_unstable_by(|a, b| line_and_id(a).cmp(&line_and_id(b)));
    calls
}

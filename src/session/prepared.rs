//! `Prepared`: a run's graph after tracing, in the form that plans are looked up by. It also leads from a node of
//! the trace back to the user's call, for errors and reports.

use std::rc::Rc;

use super::cache::Structure;
use crate::error::Error;
use crate::graph::Tensor;
use crate::plan::{NodeId, Staged, Trace, Traced, Tracing, trace};

pub struct Prepared<'a> {
    pub fetches: &'a [Tensor],
    pub structure: Rc<Structure>,
    /// One for each of the trace's inputs.
    pub inputs: Vec<Tensor>,
    /// `None` if the cache knew the fetches, so that they were not traced.
    pub traced: Option<Traced>,
}

impl Prepared<'_> {
    pub fn trace(&self) -> &Trace {
        &self.structure.trace
    }

    /// Looks at the graph's tensors, which only errors and reports need.
    pub fn with_traced<R>(&self, look: impl FnOnce(&Traced) -> R) -> R {
        if let Some(traced) = &self.traced {
            return look(traced);
        }
        match trace(self.fetches, &Staged::default()) {
            Ok(Tracing::Done(traced)) => look(&traced),
            _ => unreachable!("the cache knows only fetches that were traced with no stages"),
        }
    }

    /// The user-level node that a node of the trace is part of: the next one that its line built.
    pub fn call_of(&self, node: NodeId) -> Tensor {
        self.with_traced(|traced| {
            let source = &traced.sources[node];
            let calls =
                traced.members.iter().map(|(member, _)| member).filter(|member| member.label().is_some());
            let later = calls.filter(|call| call.id >= source.id && call.origin == source.origin);
            later.min_by_key(|call| call.id).unwrap_or(source).clone()
        })
    }

    /// Adds the name and line of the node at fault.
    pub fn blame(&self, node: NodeId, error: Error) -> Error {
        let call = self.call_of(node);
        Error::Call { function: call.function(), error: Box::new(error) }.built_at(call.origin.as_ref())
    }
}

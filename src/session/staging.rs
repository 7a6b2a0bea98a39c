//! Traces a run's graph, and first computes the values that its structure depends on: the predicates of
//! `cond`, and shapes that are data. These stages change nothing, so the run sees the same state as they did.

use super::feed::FedValues;
use super::stages::Stages;
use super::{Effects, Session};
use crate::array::Value;
use crate::error::Result;
use crate::graph::Tensor;
use crate::plan::{Staged, Traced, Tracing, trace, trace_meeting_needs};

/// A wave meets all the needs that are ready in one run, but traces and computes from the start.
const MAX_WAVES: usize = 4;

impl Session {
    pub(super) fn trace_in_stages(
        &self,
        fetches: &[Tensor],
        fed: &FedValues,
        staged: &mut Staged,
    ) -> Result<Traced> {
        for _ in 0..MAX_WAVES {
            let needs = match trace(fetches, staged)? {
                Tracing::Done(traced) => return Ok(traced),
                Tracing::Needs(needs) => needs,
            };
            if !self.run_wave(&needs, fed, staged)? {
                break;
            }
        }
        let mut stages = Stages::default();
        trace_meeting_needs(fetches, staged, |traced, node| {
            let run = |stage| self.run_stage(stage, fed);
            Ok(stages.compute(traced, &[node], run)?.remove(0))
        })
    }

    /// Declines if a need rests on an assignment, whose value may depend on those that the run makes before
    /// it.
    fn run_wave(&self, needs: &[Tensor], fed: &FedValues, staged: &mut Staged) -> Result<bool> {
        let Tracing::Done(traced) = trace(needs, staged)? else { unreachable!("a need can be met at once") };
        if !traced.trace.updates.is_empty() || traced.trace.outputs.contains(&None) {
            return Ok(false);
        }
        staged.values.extend(needs.iter().map(|need| need.id).zip(self.run_stage(traced, fed)?));
        Ok(true)
    }

    fn run_stage(&self, stage: Traced, fed: &FedValues) -> Result<Vec<Value>> {
        let values = self.run_once(&[], stage, fed, Effects::Discard)?;
        Ok(values.into_iter().flatten().collect())
    }
}

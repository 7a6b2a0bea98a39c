//! Tunes, times or lists the steps of runs, for `:tune`, `:profile` and `:kernels`. It takes the place of a plain
//! launch, and gives a report for each step.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;

use super::Session;
use super::prepared::Prepared;
use crate::array::{Buffer, DeviceId};
use crate::error::{Origin, Result};
use crate::evaluator::Executable;
use crate::graph::Tensor;
use crate::plan::{Step, Task};
use crate::tuner::Tuning;

#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Tune,
    Time,
    Source,
}

#[derive(Clone)]
pub struct StepReport {
    /// The user-level node that the step is named after, and its line.
    pub name: String,
    pub origin: Option<Origin>,
    pub device: DeviceId,
    pub time: Duration,
    pub ended: Instant,
    pub kind: &'static str,
    /// Equal for steps that do the same work at the same shape.
    pub fingerprint: u64,
    pub bytes: usize,
    pub flops: Option<usize>,
    pub source: Option<String>,
    pub tuning: Option<Tuning>,
}

impl Session {
    /// Probes every step that runs during `body`.
    pub fn probe_during<R>(&self, probe: Probe, body: impl FnOnce() -> R) -> (R, Vec<StepReport>) {
        self.probe.set(Some(probe));
        let result = body();
        self.probe.set(None);
        (result, self.reports.take())
    }

    /// The steps of the last run, if the session `profiles`.
    pub fn profile(&self) -> Vec<StepReport> {
        self.reports.borrow().clone()
    }

    pub(super) fn current_probe(&self) -> Option<Probe> {
        self.probe.get().or(self.profiles.then_some(Probe::Time)).filter(|_| !self.is_probe_paused.get())
    }

    pub(super) fn without_probe<R>(&self, body: impl FnOnce() -> R) -> R {
        let was_paused = self.is_probe_paused.replace(true);
        let result = body();
        self.is_probe_paused.set(was_paused);
        result
    }

    /// Reports the rounds of a loop that ran without a probe, as one step.
    pub(super) fn report_rounds(
        &self,
        node: &Tensor,
        rounds: usize,
        device: DeviceId,
        started: Instant,
    ) -> Result<()> {
        if self.current_probe() != Some(Probe::Time) {
            return Ok(());
        }
        self.devices.get(device).evaluator()?.synchronize()?;
        self.reports.borrow_mut().push(StepReport {
            name: format!("{} ({rounds} more rounds)", node.op.name()),
            origin: node.origin.clone(),
            device,
            kind: "loop",
            fingerprint: node.id,
            bytes: 0,
            flops: None,
            source: None,
            time: started.elapsed(),
            ended: Instant::now(),
            tuning: None,
        });
        Ok(())
    }

    pub(super) fn run_probed(
        &self,
        probe: Probe,
        prepared: &Prepared,
        step: &Step,
        executable: &dyn Executable,
        buffers: &[&Buffer],
        params: &[u64],
    ) -> Result<()> {
        let tuning = if probe == Probe::Tune { executable.tune(buffers, params)? } else { None };
        let time = executable.time(self.host(), buffers, params)?;
        let ended = Instant::now();
        let call = prepared.call_of(step.node);
        self.reports.borrow_mut().push(StepReport {
            name: call.name().into(),
            origin: call.origin.clone(),
            device: step.device,
            kind: step.task.kind(),
            fingerprint: fingerprint(step),
            bytes: step.bytes_moved(),
            flops: step.flops(),
            source: (probe == Probe::Source).then(|| executable.source().unwrap_or_else(|| step.to_string())),
            time,
            ended,
            tuning,
        });
        Ok(())
    }
}

fn fingerprint(step: &Step) -> u64 {
    match &*step.task {
        Task::Bundle(members) | Task::Sequence(members) => {
            FxBuildHasher.hash_one(members.iter().map(fingerprint).collect::<Vec<_>>())
        }
        Task::Matmul(matmul, _) => {
            let layouts = matmul.operands.each_ref().map(|operand| operand.is_k_major());
            FxBuildHasher.hash_one((step.to_string(), step.flops(), layouts))
        }
        Task::Scan { op, lines, .. } => {
            FxBuildHasher.hash_one((step.to_string(), op, lines.len, lines.inner))
        }
        Task::Sort(sort) => FxBuildHasher.hash_one((step.to_string(), sort)),
        _ => FxBuildHasher.hash_one(step.to_string()),
    }
}

//! Tunes or times the steps of runs, one by one.

use std::time::Duration;

use super::{Prepared, Session};
use crate::array::{Buffer, DeviceId};
use crate::error::{Origin, Result};
use crate::evaluator::Executable;
use crate::plan::Step;
use crate::tuner::Tuning;

#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Tune,
    Time,
}

#[derive(Clone)]
pub struct StepReport {
    /// The user-level node that the step is named after, and its line.
    pub name: String,
    pub origin: Option<Origin>,
    pub device: DeviceId,
    pub time: Duration,
    /// The size of the buffers that it reads and writes.
    pub bytes: usize,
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
        self.probe.get().or(self.profiles.then_some(Probe::Time))
    }

    pub(super) fn run_probed(
        &self,
        probe: Probe,
        prepared: &Prepared,
        step: &Step,
        executable: &dyn Executable,
        (buffers, params): (&[&Buffer], &[u64]),
    ) -> Result<()> {
        let tuning = if probe == Probe::Tune { executable.tune(buffers, params)? } else { None };
        let (time, call) = (executable.time(buffers, params)?, prepared.call_of(step.node));
        let (name, origin, bytes) =
            (call.name().into(), call.origin.clone(), buffers.iter().map(|buffer| buffer.byte_len()).sum());
        self.reports.borrow_mut().push(StepReport { name, origin, device: step.device, time, bytes, tuning });
        Ok(())
    }
}

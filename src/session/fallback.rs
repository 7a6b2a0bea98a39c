//! Makes a run again on other devices, when one that automatic placement chose turns out unfit for it. It
//! takes the failure, rules the device out for this graph with these shapes, and gives the outcome of the new
//! plan.
//!
//! A failed run has changed no variable (see `commit`), so repeating it is safe.

use super::prepared::Prepared;
use super::{Effects, Session};
use crate::array::{DeviceId, Value};
use crate::error::{Cause, Error, Result, Unfit};

/// Why an attempt at a run stopped.
pub(super) struct Failure {
    pub error: Error,
    /// False once it has exchanged values with other ranks, or may have changed an input in place.
    pub can_repeat: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure { error, can_repeat: true }
    }
}

impl Session {
    #[cold]
    pub(super) fn fall_back(
        &self,
        prepared: &Prepared,
        values: &dyn Fn() -> Result<Vec<Value>>,
        effects: Effects,
        first: Failure,
    ) -> Result<Vec<Option<Value>>> {
        let mut outcome = Err(first);
        let mut moves = Vec::new();
        while let Err(Failure { error, can_repeat: true }) = &outcome
            && let Some(unfit) = error.unfit().cloned()
        {
            let values = values()?;
            let key = self.plan_key(prepared, &values);
            let Some(next) = self.next_device(prepared, &key, unfit.device)? else { break };
            self.vacate(unfit.device, &values)?;
            prepared.structure.rule_out(&key.inputs, unfit.device);
            moves.push((unfit, next, key));
            outcome = self.attempt(prepared, values, effects);
        }
        let outcome = outcome.map_err(|failure| failure.error);
        let is_stuck = outcome.as_ref().is_err_and(|error| error.unfit().is_some());
        for (unfit, next, key) in &moves {
            if is_stuck {
                // Moving did not help, so the next run starts from the best device again.
                prepared.structure.allow_all(&key.inputs);
            } else {
                self.warn_of_move(unfit, *next);
            }
        }
        if let Some(&Unfit { device, cause: Cause::Memory, .. }) =
            outcome.as_ref().err().and_then(Error::unfit)
        {
            // The pool now holds all that the driver would give, so even a small run would fail.
            self.release_free_memory(device)?;
        }
        outcome
    }

    /// Frees what the failed attempt took on a device. It raises any check that failed in the work queued
    /// there.
    fn vacate(&self, device: DeviceId, inputs: &[Value]) -> Result<()> {
        for input in inputs {
            input.buffer.drop_upload(device);
        }
        self.release_free_memory(device)
    }

    fn release_free_memory(&self, device: DeviceId) -> Result<()> {
        self.devices.get(device).started().map_or(Ok(()), |evaluator| evaluator.release_free_memory())
    }

    /// Once for each device and cause.
    pub(super) fn warn_of_move(&self, unfit: &Unfit, next: DeviceId) {
        let subject = format!("{:?} {:?}", unfit.device, unfit.cause);
        let next = &self.devices.get(next).name;
        // A compiler's log follows the first line.
        let mut lines = unfit.message.lines();
        let problem = lines.next().unwrap_or("");
        let detail = lines.find(|line| line.contains("error")).map(|line| format!(" ({line})"));
        let detail = detail.unwrap_or_default();
        let message = format_args!("{problem}{detail}; {next} runs such work instead");
        self.devices.resources.console.warn_once(&subject, message);
    }
}

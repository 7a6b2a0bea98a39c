//! Applies a run's assignments, all of them or none.
//!
//! Most assignments fill a new buffer, which the variable gets once every step has been launched. Some change the
//! variable's own memory, and before the first of those the run must be sure to reach its end. A device may also
//! find that a check failed only after the run has returned, and it must then take the assignments back itself.

use std::rc::Rc;

use super::execute::Run;
use crate::array::{DeviceId, Value};
use crate::console::Mask;
use crate::error::Result;
use crate::evaluator::Assignment;
use crate::graph::{RandomStream, Tensor};
use crate::plan::Step;

impl Run<'_> {
    /// Does all that could fail in the run's last `steps`, which may update variables in place. The plan has put
    /// the checks before them. What it gives holds off Ctrl-C.
    pub fn pass_point_of_no_return(&mut self, steps: &[Step]) -> Result<Mask> {
        let devices = &self.session.devices;
        let device = steps[0].device;
        // Only a device's own checks can hold its updates back.
        for (_, other) in devices.with_unverified_checks().filter(|(id, _)| *id != device) {
            other.synchronize()?;
        }
        self.reserve(devices.get(device).evaluator()?, steps)?;
        Ok(devices.resources.console.interrupt.mask())
    }

    /// Gives variables their new values, and moves random streams on.
    pub fn commit(&self) -> Result<()> {
        let inputs = &self.prepared.inputs;
        let updates = &self.compiled.plan.updates;
        let mut new_values = Vec::with_capacity(updates.len());
        for &(input, buffer) in updates {
            let dims = inputs[input].shape.dims().expect("a variable's shape is known");
            new_values.push(self.value(buffer, inputs[input].dtype, &dims)?);
        }
        if !updates.is_empty() {
            self.guard_against_late_faults(&new_values)?;
        }
        for (&(input, _), new) in updates.iter().zip(new_values) {
            inputs[input].set_value(new);
        }
        inputs.iter().filter_map(Tensor::stream).for_each(RandomStream::advance);
        Ok(())
    }

    /// A check of this run, or of an earlier one, may be yet to fail. Its device is told how to take the
    /// assignments back if it can, and else is waited for.
    fn guard_against_late_faults(&self, new_values: &[Value]) -> Result<()> {
        for (device, evaluator) in self.session.devices.with_unverified_checks() {
            match self.assignments_on(device, new_values) {
                Some(assignments) => evaluator.restore_on_fault(&assignments)?,
                None => evaluator.synchronize()?,
            }
        }
        Ok(())
    }

    /// `None` unless the device holds each old value, and each new one lies there alone in a buffer of its own.
    fn assignments_on(&self, device: DeviceId, new_values: &[Value]) -> Option<Vec<Assignment>> {
        let plan = &self.compiled.plan;
        if !plan.has_private_updates {
            return None;
        }
        let mut assignments = Vec::new();
        for (position, new) in new_values.iter().enumerate().filter(|(_, new)| new.len() > 0) {
            if new.buffer.home() != device || new.buffer.is_on(DeviceId::HOST) {
                return None;
            }
            if !plan.restores_itself[position] {
                let old = self.prepared.inputs[plan.updates[position].0].stored()?.buffer;
                if !old.is_on(device) {
                    return None;
                }
                assignments.push(Assignment { old, new: Rc::clone(&new.buffer) });
            }
        }
        Some(assignments)
    }
}

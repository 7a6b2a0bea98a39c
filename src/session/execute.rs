//! Runs a compiled plan. It gives the plan its inputs, launches the steps in order, and frees each buffer after
//! its last reader. `commit` then gives variables their new values.

use std::rc::Rc;

use smallvec::SmallVec;

use super::cache::Compiled;
use super::fallback::Failure;
use super::feed::FedValues;
use super::prepared::Prepared;
use super::{Effects, Session};
use crate::array::{Buffer, DType, DeviceId, Dims, Value};
use crate::console::Mask;
use crate::error::{Cause, Error, Result, Unfit, bail, invalid};
use crate::evaluator::{Evaluator, Executable};
use crate::graph::{Op, Status, Tensor};
use crate::plan::{BufferId, BufferSpec, NodeId, Param, Plan, Step, Task};

impl Session {
    pub(super) fn execute(
        &self,
        prepared: &Prepared,
        fed: &FedValues,
        effects: Effects,
    ) -> Result<Vec<Option<Value>>> {
        prepared.inputs.iter().try_for_each(|input| self.make_draw(input))?;
        let values = || fed.values_of(&prepared.inputs, &self.devices.resources.console);
        self.attempt(prepared, values()?, effects)
            .or_else(|failure| self.fall_back(prepared, &values, effects, failure))
    }

    pub(super) fn attempt(
        &self,
        prepared: &Prepared,
        values: Vec<Value>,
        effects: Effects,
    ) -> Result<Vec<Option<Value>>, Failure> {
        let compiled = self.compiled(prepared, &values)?;
        let mut run = Run::new(self, prepared, &compiled, values, effects)?;
        let earlier_reports = self.reports.borrow().len();
        run.complete().map_err(|error| {
            let started = compiled.devices.iter().filter_map(|&id| self.devices.get(id).started());
            started.for_each(|evaluator| evaluator.abandon_run());
            if error.unfit().is_some() {
                self.reports.borrow_mut().truncate(earlier_reports);
            }
            Failure { error, can_repeat: run.mask.is_none() && !run.has_exchanged && !run.has_overwritten }
        })
    }

    /// A buffer with the same elements that lies on this device alone, so that no copy goes stale as it is written.
    fn writable_on(&self, device: DeviceId, buffer: &Rc<Buffer>) -> Result<Rc<Buffer>> {
        if buffer.home() == device || buffer.len() == 0 {
            return Ok(buffer.clone());
        }
        self.devices.get(device).evaluator()?.upload(buffer)?;
        Ok(Rc::new(match buffer.copy_on(device) {
            Some(memory) => Buffer::on_device(buffer.dtype(), buffer.len(), memory.clone()),
            None => Buffer::on_host(buffer.dtype(), buffer.len(), buffer.host()?.clone()),
        }))
    }
}

/// The state of one run.
pub(super) struct Run<'a> {
    pub session: &'a Session,
    pub prepared: &'a Prepared<'a>,
    pub compiled: &'a Compiled,
    /// One for each of the plan's, while it is live.
    buffers: Vec<Option<Rc<Buffer>>>,
    params: SmallVec<[u64; 16]>,
    effects: Effects,
    /// Holds off Ctrl-C once a variable may have changed in place.
    mask: Option<Mask>,
    /// It has summed values with other ranks, which will not do so a second time.
    has_exchanged: bool,
    /// It has written over a kept value.
    has_overwritten: bool,
}

impl<'a> Run<'a> {
    fn new(
        session: &'a Session,
        prepared: &'a Prepared<'a>,
        compiled: &'a Compiled,
        inputs: Vec<Value>,
        effects: Effects,
    ) -> Result<Run<'a>> {
        let plan = &compiled.plan;
        let params = params_of(plan, &inputs, prepared)?;
        let mut buffers = Vec::with_capacity(plan.buffers.len());
        buffers.extend(inputs.into_iter().map(|value| Some(value.buffer)));
        buffers.resize(plan.buffers.len(), None);
        let outputs =
            plan.outputs.iter().flatten().rev().zip(prepared.trace().outputs.iter().flatten().rev());
        for (((buffer, dims), &node), stack) in outputs.zip(prepared.stacks.iter().rev()) {
            if *dims != stack.dims {
                let [before, after] = [&stack.dims[1..], &dims[1..]];
                bail!(
                    "an output must keep its shape, but it is {before:?} in one round and {after:?} in another"
                );
            }
            buffers[*buffer] = Some(session.writable_on(compiled.places[node].device, &stack.buffer)?);
        }
        Ok(Run {
            session,
            prepared,
            compiled,
            buffers,
            params,
            effects,
            mask: None,
            has_exchanged: false,
            has_overwritten: false,
        })
    }

    fn complete(&mut self) -> Result<Vec<Option<Value>>> {
        self.launch_all()?;
        let outputs = self.outputs()?;
        if self.effects == Effects::Apply {
            self.commit()?;
        }
        Ok(outputs)
    }

    fn launch_all(&mut self) -> Result<()> {
        let devices = &self.session.devices;
        let plan = &self.compiled.plan;
        for (position, (step, executable)) in plan.steps.iter().zip(&self.compiled.executables).enumerate() {
            devices.resources.console.interrupt.check()?;
            if matches!(*step.task, Task::SumOverRanks(_)) && !self.has_exchanged {
                self.prepare_steps(position)?;
            }
            if plan.first_in_place_update == Some(position) && self.effects == Effects::Apply {
                self.prepare_steps(position)?;
                self.mask = Some(self.pass_point_of_no_return(&plan.steps[position..])?);
            }
            match step.can_donate.then(|| self.donation(step)).flatten() {
                Some(buffer) => self.donate(step, buffer),
                None => self.launch(step, executable.as_ref()).map_err(|error| self.blame(step, error))?,
            }
            self.has_exchanged |= matches!(*step.task, Task::SumOverRanks(_));
            for &id in &step.frees {
                self.buffers[id] = None;
            }
        }
        self.compiled.devices.iter().try_for_each(|&id| devices.get(id).evaluator()?.flush())
    }

    /// Waits for the kernels of the steps from `first` on, while a failed build still lets the run be repeated.
    fn prepare_steps(&self, first: usize) -> Result<()> {
        let mut steps = self.compiled.plan.steps.iter().zip(&self.compiled.executables).skip(first);
        steps.try_for_each(|(step, executable)| executable.prepare().map_err(|error| self.blame(step, error)))
    }

    fn launch(&mut self, step: &Step, executable: &dyn Executable) -> Result<()> {
        let session = self.session;
        let evaluator = session.devices.get(step.device).evaluator()?;
        // A probe may launch a step more than once.
        if let Some((output, input)) = step.overwrites.filter(|_| session.current_probe().is_none()) {
            self.take_over(step.buffers[output].0, step.buffers[input].0, step.device);
        }
        for &(id, spec) in &step.buffers {
            // Past the point of no return, each buffer is on its device already.
            if self.mask.is_none() || self.buffers[id].is_none() {
                self.provide(evaluator, id, spec)?;
            }
        }
        let buffers: SmallVec<[&Buffer; 32]> =
            step.buffers.iter().filter_map(|(id, _)| self.buffers[*id].as_deref()).collect();
        let params: SmallVec<[u64; 32]> = step.params.iter().map(|&param| self.params[param]).collect();
        match session.current_probe() {
            None => executable.run(session.host(), &buffers, &params),
            Some(probe) => session.run_probed(probe, self.prepared, step, executable, &buffers, &params),
        }
    }

    /// Gives an output that has no memory yet that of an input which dies in its step.
    fn take_over(&mut self, output: BufferId, input: BufferId, device: DeviceId) {
        if self.buffers[output].is_none() {
            let input = self.buffers[input].as_ref().filter(|input| input.home() == device);
            self.buffers[output] = input.and_then(|input| input.successor()).map(Rc::new);
        }
    }

    /// Gives some steps of one device all their memory now. An output takes that of a like one which has died by then.
    pub fn reserve(&mut self, evaluator: &dyn Evaluator, steps: &[Step]) -> Result<()> {
        let specs = &self.compiled.plan.buffers;
        let mut is_donated = vec![false; specs.len()];
        let mut is_reserved = vec![false; specs.len()];
        let mut dead: Vec<BufferId> = Vec::new();
        for step in steps {
            if step.can_donate && self.donation(step).is_some() {
                is_donated[step.buffers[1].0] = true;
                continue;
            }
            for &(id, spec) in step.buffers.iter().filter(|(id, _)| !is_donated[*id]) {
                if self.buffers[id].is_none() {
                    is_reserved[id] = true;
                    let like = dead.iter().rposition(|&other| specs[other] == spec);
                    self.buffers[id] = like.and_then(|position| self.buffers[dead.remove(position)].clone());
                }
                self.provide(evaluator, id, spec).map_err(|error| self.blame(step, error))?;
            }
            dead.extend(step.frees.iter().filter(|&&id| is_reserved[id]));
        }
        Ok(())
    }

    /// Makes sure that a buffer has memory on an evaluator's device.
    fn provide(&mut self, evaluator: &dyn Evaluator, id: BufferId, spec: BufferSpec) -> Result<()> {
        match &self.buffers[id] {
            Some(buffer) => evaluator.upload(buffer)?,
            None => self.buffers[id] = Some(Rc::new(evaluator.allocate(spec)?)),
        }
        Ok(())
    }

    fn blame(&self, step: &Step, mut error: Error) -> Error {
        if let Error::OutOfMemory(message) | Error::Unfit(Unfit { cause: Cause::Memory, message, .. }) =
            &mut error
        {
            *message += &format!("; {}", self.demand_of(step));
        }
        match error {
            Error::Invalid(_) | Error::OutOfMemory(_) | Error::OpenCl { .. } | Error::Unfit(_) => {
                self.prepared.blame(step.node, error)
            }
            has_its_line => has_its_line,
        }
    }

    /// Says where in the run a step is, and how much memory it needs.
    fn demand_of(&self, step: &Step) -> String {
        let steps = &self.compiled.plan.steps;
        let number = 1 + steps.iter().take_while(|earlier| !std::ptr::eq(*earlier, step)).count();
        let bytes = step.output_bytes();
        format!("step {number} of {} ({}) writes {bytes} bytes", steps.len(), step.task.kind())
    }

    /// A copy's result in the memory of its source, if nothing will read the source again.
    fn donation(&self, step: &Step) -> Option<Buffer> {
        let source = step.buffers[0].0;
        let buffer = self.buffers[source].as_ref()?;
        let updates = &self.compiled.plan.updates;
        // A variable holds its buffer too, but gives it up if this run assigns to it.
        let is_replaced = self.effects == Effects::Apply
            && updates.binary_search_by_key(&source, |update| update.0).is_ok();
        let is_given_up = is_replaced || self.spare_input(source).is_some();
        if buffer.home() != step.device || Rc::strong_count(buffer) != 1 + usize::from(is_given_up) {
            return None;
        }
        buffer.successor()
    }

    /// The tensor that keeps a buffer, if only this run needs it.
    fn spare_input(&self, id: BufferId) -> Option<&'a Tensor> {
        let is_lasting = self.effects == Effects::Discard;
        self.prepared.inputs.get(id).filter(|input| !is_lasting && input.status() == Some(Status::Spare))
    }

    fn donate(&mut self, step: &Step, successor: Buffer) {
        if let Some(input) = self.spare_input(step.buffers[0].0) {
            input.discard_value();
            self.has_overwritten = true;
        }
        self.buffers[step.buffers[1].0] = Some(Rc::new(successor));
    }

    fn outputs(&self) -> Result<Vec<Option<Value>>> {
        let nodes = &self.prepared.trace().outputs;
        let mut values = Vec::with_capacity(nodes.len());
        for (output, node) in self.compiled.plan.outputs.iter().zip(nodes) {
            let (Some((buffer, dims)), Some(node)) = (output, *node) else {
                values.push(None);
                continue;
            };
            let value = self.value(*buffer, self.prepared.trace().nodes[node].dtype, dims)?;
            self.move_constant(node, &value)?;
            values.push(Some(value));
        }
        Ok(values)
    }

    /// A constant that is fetched on a named device goes there, as the result of any op would.
    fn move_constant(&self, id: NodeId, value: &Value) -> Result<()> {
        let node = &self.prepared.trace().nodes[id];
        let device = self.compiled.places[id].device;
        let is_named = node.device.or(self.session.device.get()).is_some();
        if device != DeviceId::HOST && is_named && node.op == Op::Constant && !value.dims.is_empty() {
            self.session.devices.get(device).evaluator()?.upload(&value.buffer)?;
        }
        Ok(())
    }

    pub fn value(&self, id: BufferId, dtype: DType, dims: &Dims) -> Result<Value> {
        let buffer = match &self.buffers[id] {
            Some(buffer) => buffer.clone(),
            // No step writes an empty buffer.
            None => {
                let host = self.session.devices.get(DeviceId::HOST).evaluator()?;
                Rc::new(host.allocate(self.compiled.plan.buffers[id])?)
            }
        };
        Ok(Value::new(dtype, dims.clone(), buffer))
    }
}

pub(super) fn params_of(plan: &Plan, inputs: &[Value], prepared: &Prepared) -> Result<SmallVec<[u64; 16]>> {
    // Collecting results would grow the vector in steps.
    let mut params = SmallVec::with_capacity(plan.params.len());
    for param in &plan.params {
        params.push(param_bits(param, inputs, prepared)?);
    }
    Ok(params)
}

/// A scalar argument as kernels get it. The start of a slice is checked here, so that no kernel has to.
fn param_bits(param: &Param, inputs: &[Value], prepared: &Prepared) -> Result<u64> {
    let scalar = |input: usize| inputs[input].to_host().map(|array| array.get(0));
    match *param {
        Param::Fixed(value) => Ok(value as u64),
        Param::Input(input) => Ok(scalar(input)?.bits(inputs[input].dtype().compute_type())),
        Param::Site { node, ref message } => {
            let call = prepared.call_of(node);
            Ok(call.graph.checks.site(format!("{}: {message}", call.function()), call.origin.clone()) as u64)
        }
        Param::Begin { input, extent, reach, node } => {
            let given = scalar(input)?.as_int();
            let first = if given < 0 { given + extent as i128 } else { given };
            let axis = 0..extent as i128;
            if axis.contains(&first) && axis.contains(&(first + reach as i128)) {
                return Ok(first as u64);
            }
            let what = match reach {
                0 => format!("index {given}"),
                _ => format!("a slice of {} from {given}", reach.abs() + 1),
            };
            Err(prepared.blame(node, invalid!("{what} is out of range for an axis of extent {extent}")))
        }
    }
}

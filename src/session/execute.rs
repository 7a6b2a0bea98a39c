//! Finds or builds the plan for a run, and runs its steps.

use std::rc::Rc;
use std::time::Instant;

use smallvec::SmallVec;

use super::cache::PlanKey;
use super::feed::FedValues;
use super::placement::{Place, report};
use super::{Prepared, Session, commit};
use crate::array::{Buffer, DeviceId, Dims, Value};
use crate::error::{Error, Result, invalid};
use crate::evaluator::{Executable, Host};
use crate::graph::{Op, Tensor};
use crate::plan::{BufferId, Input, NodeError, NodeId, Param, Plan, Step};

/// A plan whose steps are ready to run.
pub struct Compiled {
    plan: Plan,
    places: Vec<Place>,
    /// One for each step.
    executables: Vec<Box<dyn Executable>>,
    /// Those that have a step.
    devices: Vec<DeviceId>,
}

impl Compiled {
    fn new(plan: Plan, places: Vec<Place>, session: &Session) -> Result<Compiled> {
        let mut devices: Vec<DeviceId> = plan.steps.iter().map(|step| step.device).collect();
        devices.sort_by_key(|device| device.0);
        devices.dedup();
        let mut numbered = Vec::new();
        for &id in &devices {
            let (positions, steps): (Vec<usize>, Vec<&Step>) =
                plan.steps.iter().enumerate().filter(|(_, step)| step.device == id).unzip();
            let executables = session.devices.get(id).evaluator()?.compile(session.host(), &steps)?;
            numbered.extend(positions.into_iter().zip(executables));
        }
        numbered.sort_by_key(|(position, _)| *position);
        let executables = numbered.into_iter().map(|(_, executable)| executable).collect();
        Ok(Compiled { plan, places, executables, devices })
    }
}

impl Prepared<'_> {
    /// The user-level node that a node of the trace is part of.
    pub(super) fn call_of(&self, node: NodeId) -> Tensor {
        self.with_traced(|traced| {
            let source = &traced.sources[node];
            let calls =
                traced.members.iter().map(|(member, _)| member).filter(|member| member.label().is_some());
            let later = calls.filter(|call| call.id >= source.id && call.origin == source.origin);
            later.min_by_key(|call| call.id).unwrap_or(source).clone()
        })
    }

    /// Adds the name and line of the node at fault.
    fn blame(&self, (node, error): NodeError) -> Error {
        let call = self.call_of(node);
        invalid!("{}: {error}", call.function()).built_at(call.origin.as_ref())
    }
}

impl Session {
    pub(super) fn host(&self) -> Host<'_> {
        let resources = &self.devices.resources;
        Host {
            threads: self.threads.as_ref().unwrap_or(&resources.threads),
            pool: &resources.host_pool,
            checks: &resources.checks,
        }
    }

    pub(super) fn plan_key(&self, prepared: &Prepared, values: &[Value]) -> PlanKey {
        let input = |(tensor, value): (&Tensor, &Value)| Input {
            dims: value.dims.clone(),
            // A variable would change sides after its first assignment, and so need a second plan.
            by_value: tensor.op != Op::Variable && value.len() == 1 && value.buffer.is_on(DeviceId::HOST),
        };
        let homes = values.iter().filter(|value| value.len() > 1).map(|value| value.buffer.home());
        PlanKey {
            inputs: prepared.inputs.iter().zip(values).map(input).collect(),
            session_device: self.device.get(),
            resident: homes.into_iter().find(|&home| home != DeviceId::HOST && self.device.get().is_none()),
        }
    }

    pub(super) fn plan(&self, prepared: &Prepared, key: &PlanKey) -> Result<(Plan, Vec<Place>)> {
        let trace = &prepared.structure.trace;
        let dims = trace.infer_dims(&key.inputs).map_err(|error| prepared.blame(error))?;
        let places = self.place(trace, &dims, key);
        let devices: Vec<DeviceId> = places.iter().map(|place| place.device).collect();
        let plan = Plan::build(
            trace,
            &key.inputs,
            &dims,
            &devices,
            &|id| self.devices.get(id).target(),
            !self.is_unfused,
        );
        Ok((plan.map_err(|error| prepared.blame(error))?, places))
    }

    fn compiled(&self, prepared: &Prepared, values: &[Value]) -> Result<Rc<Compiled>> {
        let key = self.plan_key(prepared, values);
        if let Some(compiled) = prepared.structure.plan(&key) {
            return Ok(compiled);
        }
        let started = Instant::now();
        let (plan, places) = self.plan(prepared, &key)?;
        if self.logs_placement.get() {
            for (tensor, place) in report(prepared, &plan, &places, values).nodes {
                self.devices.resources.console.note(format_args!(
                    "{} ({}): {}",
                    tensor.name(),
                    tensor.function(),
                    self.devices.get(place.device).name
                ));
            }
        }
        let compiled = Rc::new(Compiled::new(plan, places, self)?);
        let mut stats = self.devices.resources.stats.borrow_mut();
        stats.plans_built += 1;
        stats.compile_time += started.elapsed();
        drop(stats);
        self.cache.borrow_mut().add_plan(&prepared.structure, key, compiled.clone());
        Ok(compiled)
    }

    pub(super) fn execute(
        &self,
        prepared: &Prepared,
        fed: &FedValues,
        commits: bool,
    ) -> Result<Vec<Option<Value>>> {
        let console = &self.devices.resources.console;
        let values = fed.values_of(&prepared.inputs, console)?;
        let compiled = self.compiled(prepared, &values)?;
        let plan = &compiled.plan;
        let params =
            plan.params.iter().map(|param| param_bits(param, &values, prepared)).collect::<Result<_>>()?;
        let mut buffers: Vec<Option<Rc<Buffer>>> = Vec::with_capacity(plan.buffers.len());
        buffers.extend(values.into_iter().map(|value| Some(value.buffer)));
        buffers.resize(plan.buffers.len(), None);

        let mut run = Run { session: self, prepared, plan, buffers, params, commits };
        for (step, executable) in plan.steps.iter().zip(&compiled.executables) {
            console.interrupt.check()?;
            run.step(step, executable.as_ref()).map_err(|error| match error {
                Error::Invalid(_) | Error::OutOfMemory(_) | Error::OpenCl { .. } => {
                    prepared.blame((step.node, error))
                }
                has_its_line => has_its_line,
            })?;
        }
        for &id in &compiled.devices {
            self.devices.get(id).evaluator()?.flush()?;
        }

        let mut outputs = Vec::with_capacity(plan.outputs.len());
        for (output, node) in plan.outputs.iter().zip(&prepared.structure.trace.outputs) {
            let value = output.as_ref().map(|(buffer, dims)| run.value(*buffer, dims)).transpose()?;
            // A constant that is fetched on a named device goes there, as the result of any op would.
            if let (Some(value), Some(node)) = (&value, *node)
                && prepared.structure.trace.nodes[node].op == Op::Constant
                && !value.dims.is_empty()
                && prepared.structure.trace.nodes[node].device.or(self.device.get()).is_some()
                && compiled.places[node].device != DeviceId::HOST
            {
                self.devices.get(compiled.places[node].device).evaluator()?.admit(&value.buffer)?;
            }
            outputs.push(value);
        }
        if commits {
            let mut updates = Vec::with_capacity(plan.updates.len());
            for &(input, buffer) in &plan.updates {
                updates.push((
                    input,
                    run.value(
                        buffer,
                        &prepared.inputs[input].shape.dims().expect("a variable's shape is known"),
                    )?,
                ));
            }
            commit(&prepared.inputs, updates.into_iter());
        }
        Ok(outputs)
    }
}

fn param_bits(param: &Param, inputs: &[Value], prepared: &Prepared) -> Result<u64> {
    match *param {
        Param::Fixed(value) => Ok(value as u64),
        Param::Input(input) => Ok(inputs[input].to_host()?.get(0).bits(inputs[input].dtype().compute_type())),
        Param::Begin { input, extent, reach, node } => {
            let given = inputs[input].to_host()?.get(0).as_int();
            let begin = if given < 0 { given + extent as i128 } else { given };
            if [begin, begin + reach as i128].iter().all(|position| (0..extent as i128).contains(position)) {
                return Ok(begin as u64);
            }
            let what = if reach == 0 {
                format!("index {given}")
            } else {
                format!("a slice of {} from {given}", reach.abs() + 1)
            };
            Err(prepared.blame((node, invalid!("{what} is out of range for an axis of extent {extent}"))))
        }
    }
}

/// The state of one run.
struct Run<'a> {
    session: &'a Session,
    prepared: &'a Prepared<'a>,
    plan: &'a Plan,
    buffers: Vec<Option<Rc<Buffer>>>,
    params: SmallVec<[u64; 16]>,
    commits: bool,
}

impl Run<'_> {
    fn step(&mut self, step: &Step, executable: &dyn Executable) -> Result<()> {
        if !(step.can_donate && self.take_over(step)) {
            let evaluator = self.session.devices.get(step.device).evaluator()?;
            for &(id, spec) in &step.buffers {
                match &self.buffers[id] {
                    Some(buffer) => evaluator.admit(buffer)?,
                    None => self.buffers[id] = Some(Rc::new(evaluator.allocate(spec)?)),
                }
            }
            let buffers: SmallVec<[&Buffer; 16]> =
                step.buffers.iter().filter_map(|(id, _)| self.buffers[*id].as_deref()).collect();
            let params: SmallVec<[u64; 8]> = step.params.iter().map(|&param| self.params[param]).collect();
            match self.session.current_probe() {
                None => executable.run(self.session.host(), &buffers, &params)?,
                Some(probe) => {
                    self.session.run_probed(probe, self.prepared, step, executable, (&buffers, &params))?
                }
            }
        }
        step.frees.iter().for_each(|&id| self.buffers[id] = None);
        Ok(())
    }

    /// Replaces a copy by a change of owner, if nothing will read the original again.
    fn take_over(&mut self, step: &Step) -> bool {
        let (from, to) = (step.buffers[0].0, step.buffers[1].0);
        let is_replaced = self.commits && self.plan.updates.iter().any(|(variable, _)| *variable == from);
        let original = self.buffers[from].as_ref().filter(|buffer| buffer.home() == step.device);
        let unshared = original.filter(|buffer| Rc::strong_count(buffer) == 1 + usize::from(is_replaced));
        self.buffers[to] = unshared.and_then(|buffer| buffer.successor()).map(Rc::new);
        self.buffers[to].is_some()
    }

    fn value(&self, id: BufferId, dims: &Dims) -> Result<Value> {
        let buffer = match &self.buffers[id] {
            Some(buffer) => buffer.clone(),
            // No step writes an empty buffer.
            None => Rc::new(
                self.session.devices.get(DeviceId::HOST).evaluator()?.allocate(self.plan.buffers[id])?,
            ),
        };
        Ok(Value { dims: dims.clone(), buffer })
    }
}

//! From a traced graph and its inputs' values to steps that are ready to run. It finds the plan in the cache, or
//! else places the nodes, has the planner fuse them, and has each device's evaluator compile its steps.

use std::rc::Rc;
use std::time::Instant;

use super::Session;
use super::cache::{Compiled, PlanKey};
use super::placement::{Place, Placement};
use super::prepared::Prepared;
use crate::array::{DeviceId, Value};
use crate::error::Result;
use crate::evaluator::Executable;
use crate::graph::{Op, Tensor};
use crate::plan::{Input, Plan, Step};

/// An input that changed sides from run to run would need a second plan.
fn is_passed_by_value(input: &Tensor, value: &Value) -> bool {
    value.buffer.len() == 1
        && match input.op {
            Op::Variable => false,
            // A result that is fed back has a copy on the host only in the rounds that read it.
            Op::Placeholder => value.buffer.home() == DeviceId::HOST,
            _ => value.buffer.is_on(DeviceId::HOST),
        }
}

impl Session {
    pub(super) fn compiled(&self, prepared: &Prepared, values: &[Value]) -> Result<Rc<Compiled>> {
        let key = self.plan_key(prepared, values);
        if let Some(compiled) = prepared.structure.plan(&key) {
            return Ok(compiled);
        }
        let started = Instant::now();
        let (plan, places) = self.plan(prepared, &key)?;
        if self.logs_placement.get() {
            self.log(&Placement::new(prepared, &plan, &places, values));
        }
        let compiled = Rc::new(self.compile(plan, places)?);
        self.warn_of_float64(&compiled.places);
        self.cache.borrow_mut().add_plan(&prepared.structure, key, compiled.clone());

        let mut stats = self.devices.resources.stats.borrow_mut();
        stats.plans_built += 1;
        stats.compile_time += started.elapsed();
        Ok(compiled)
    }

    pub(super) fn plan_key(&self, prepared: &Prepared, values: &[Value]) -> PlanKey {
        let input = |(tensor, value): (&Tensor, &Value)| Input {
            dims: value.dims.clone(),
            by_value: is_passed_by_value(tensor, value),
        };
        let session_device = self.device.get();
        let mut homes = values.iter().filter(|value| value.len() > 1).map(|value| value.buffer.home());
        PlanKey {
            inputs: prepared.inputs.iter().zip(values).map(input).collect(),
            session_device,
            repeats: if session_device.is_some() { 1 } else { prepared.repeats },
            resident: if session_device.is_some() {
                None
            } else {
                homes.find(|&home| home != DeviceId::HOST)
            },
        }
    }

    /// The plan, and the place of each node.
    pub(super) fn plan(&self, prepared: &Prepared, key: &PlanKey) -> Result<(Plan, Vec<Place>)> {
        let blame = |(node, error)| prepared.blame(node, error);
        let trace = prepared.trace();
        let dims = trace.infer_dims(&key.inputs).map_err(blame)?;
        let places = self.place(prepared, &dims, key, &prepared.structure.ruled_out(&key.inputs));
        let devices: Vec<DeviceId> = places.iter().map(|place| place.device).collect();
        let targets = |id| self.devices.get(id).target();
        let plan =
            Plan::build(trace, &key.inputs, &dims, &devices, &targets, !self.is_unfused).map_err(blame)?;
        Ok((plan, places))
    }

    /// Each device gets all its distinct steps at once, so that it calls its compiler as seldom as it can.
    fn compile(&self, plan: Plan, places: Vec<Place>) -> Result<Compiled> {
        let mut devices: Vec<DeviceId> = plan.steps.iter().map(|step| step.device).collect();
        devices.sort_by_key(|device| device.0);
        devices.dedup();
        let firsts = &plan.first_equal_steps;
        let mut distinct: Vec<Option<Rc<dyn Executable>>> = vec![None; firsts.len()];
        for &id in &devices {
            let is_wanted =
                |&(position, step): &(usize, &Step)| step.device == id && firsts[position] == position;
            let (positions, steps): (Vec<usize>, Vec<&Step>) =
                plan.steps.iter().enumerate().filter(is_wanted).unzip();
            let executables = self.devices.get(id).evaluator()?.compile(self.host(), &steps)?;
            for (position, executable) in positions.into_iter().zip(executables) {
                distinct[position] = Some(executable.into());
            }
        }
        let executables =
            firsts.iter().map(|&first| distinct[first].clone().expect("it is compiled")).collect();
        Ok(Compiled { plan, places, executables, devices })
    }

    fn log(&self, placement: &Placement) {
        let console = &self.devices.resources.console;
        for (tensor, place) in &placement.nodes {
            let device = &self.devices.get(place.device).name;
            console.note(format_args!("{} ({}): {device}", tensor.name(), tensor.function()));
        }
    }
}

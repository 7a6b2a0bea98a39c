//! From a traced graph and its inputs' values to steps that are ready to run. It finds the plan in the cache, or
//! else places the nodes, has the planner fuse them, and has each device's evaluator compile its steps.

use std::rc::Rc;
use std::time::Instant;

use super::Session;
use super::cache::{Compiled, PlanKey, Structure};
use super::placement::{Place, Placement};
use super::prepared::Prepared;
use crate::array::{DeviceId, Dims, Value};
use crate::error::Result;
use crate::evaluator::Executable;
use crate::graph::{Op, Tensor};
use crate::plan::{Input, Plan, Step};

/// All that the choice of a plan takes from a value.
#[derive(Clone)]
pub struct Outline {
    pub dims: Dims,
    pub home: DeviceId,
    pub is_on_host: bool,
}

impl Outline {
    pub fn of(value: &Value) -> Outline {
        let buffer = &value.buffer;
        Outline { dims: value.dims.clone(), home: buffer.home(), is_on_host: buffer.is_on(DeviceId::HOST) }
    }

    fn len(&self) -> usize {
        self.dims.iter().product()
    }

    /// An input that changed sides from run to run would need a second plan.
    fn is_passed_by_value(&self, input: &Tensor) -> bool {
        self.len() * input.dtype.parts() == 1
            && match input.op {
                Op::Variable => false,
                // A result that is fed back has a copy on the host only in the rounds that read it.
                Op::Placeholder => self.home == DeviceId::HOST,
                _ => self.is_on_host,
            }
    }
}

/// A plan that is not compiled yet, and where it is to be cached.
pub struct NewPlan {
    pub plan: Plan,
    pub places: Vec<Place>,
    structure: Rc<Structure>,
    key: PlanKey,
}

impl NewPlan {
    /// The positions of a device's steps, apart from those that repeat the work of another.
    fn distinct_steps(&self, device: DeviceId) -> impl Iterator<Item = usize> {
        let Plan { steps, first_equal_steps, .. } = &self.plan;
        (0..steps.len()).filter(move |&at| steps[at].device == device && first_equal_steps[at] == at)
    }
}

fn devices_of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Vec<DeviceId> {
    let mut devices: Vec<DeviceId> = steps.into_iter().map(|step| step.device).collect();
    devices.sort_by_key(|device| device.0);
    devices.dedup();
    devices
}

impl Session {
    pub(super) fn compiled(&self, prepared: &Prepared, values: &[Value]) -> Result<Rc<Compiled>> {
        let key = self.plan_key(prepared, values);
        if let Some(compiled) = prepared.structure.plan(&key) {
            return Ok(compiled);
        }
        let new = self.new_plan(prepared, key)?;
        if self.logs_placement.get() {
            self.log(&Placement::new(prepared, &new.plan, &new.places, values));
        }
        Ok(self.compile_all(vec![new])?.remove(0))
    }

    pub(super) fn plan_key(&self, prepared: &Prepared, values: &[Value]) -> PlanKey {
        self.key_for(prepared, values.iter().map(Outline::of))
    }

    pub(super) fn key_for(&self, prepared: &Prepared, outlines: impl Iterator<Item = Outline>) -> PlanKey {
        let session_device = self.device.get();
        let mut inputs = Vec::with_capacity(prepared.inputs.len());
        let mut resident = None;
        for (tensor, outline) in prepared.inputs.iter().zip(outlines) {
            if resident.is_none() && outline.home != DeviceId::HOST && outline.len() > 1 {
                resident = Some(outline.home);
            }
            inputs.push(Input { by_value: outline.is_passed_by_value(tensor), dims: outline.dims });
        }
        match session_device {
            Some(_) => PlanKey { inputs, session_device, resident: None, repeats: 1 },
            None => PlanKey { inputs, session_device, resident, repeats: prepared.repeats },
        }
    }

    pub(super) fn new_plan(&self, prepared: &Prepared, key: PlanKey) -> Result<NewPlan> {
        let started = Instant::now();
        let (plan, places) = self.plan(prepared, &key)?;
        self.devices.resources.stats.borrow_mut().compile_time += started.elapsed();
        Ok(NewPlan { plan, places, structure: prepared.structure.clone(), key })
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

    /// Compiles plans, and caches them. Each device gets all its distinct steps at once, so that it calls its compiler
    /// as seldom as it can.
    pub(super) fn compile_all(&self, plans: Vec<NewPlan>) -> Result<Vec<Rc<Compiled>>> {
        let started = Instant::now();
        let mut distinct: Vec<Vec<Option<Rc<dyn Executable>>>> =
            plans.iter().map(|new| vec![None; new.plan.steps.len()]).collect();
        for id in devices_of(plans.iter().flat_map(|new| &new.plan.steps)) {
            let mut positions = Vec::new();
            for (index, new) in plans.iter().enumerate() {
                positions.extend(new.distinct_steps(id).map(|position| (index, position)));
            }
            let steps: Vec<&Step> =
                positions.iter().map(|&(index, at)| &plans[index].plan.steps[at]).collect();
            let executables = self.devices.get(id).evaluator()?.compile(self.host(), &steps)?;
            for ((index, position), executable) in positions.into_iter().zip(executables) {
                distinct[index][position] = Some(executable.into());
            }
        }

        let mut all = Vec::with_capacity(plans.len());
        for (NewPlan { plan, places, structure, key }, distinct) in plans.into_iter().zip(distinct) {
            let executable = |&first: &usize| distinct[first].clone().expect("it is compiled");
            let executables = plan.first_equal_steps.iter().map(executable).collect();
            let devices = devices_of(&plan.steps);
            let compiled = Rc::new(Compiled { plan, places, executables, devices });
            self.warn_of_float64(&compiled.places);
            self.cache.borrow_mut().add_plan(&structure, key, compiled.clone());
            all.push(compiled);
        }
        let mut stats = self.devices.resources.stats.borrow_mut();
        stats.plans_built += all.len();
        stats.compile_time += started.elapsed();
        Ok(all)
    }

    fn log(&self, placement: &Placement) {
        let console = &self.devices.resources.console;
        for (tensor, place) in &placement.nodes {
            let device = &self.devices.get(place.device).name;
            console.note(format_args!("{} ({}): {device}", tensor.name(), tensor.function()));
        }
    }
}

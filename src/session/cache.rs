//! The plan cache, which a run asks before it traces, and again before it plans.
//!
//! Fetches that ran before are found by identity, with no traversal of their graph. New ones are found by
//! structure, so that a loop that rebuilds its expression plans it once.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::placement::Place;
use crate::array::DeviceId;
use crate::evaluator::Executable;
use crate::graph::{Tensor, WeakTensor};
use crate::plan::{Input, Plan, Trace};

/// A full cache is emptied, and what is still in use comes back at its next run.
const MAX_BINDINGS: usize = 1024;
/// Each structure and each plan weighs as much as its graph has nodes.
const MAX_WEIGHT: usize = 1 << 19;
const MIN_ENTRY_WEIGHT: usize = 256;
/// However large a graph is, there is room for this many of its plans.
const MIN_PLANS: usize = 8;

/// All that a plan depends on, besides its trace.
#[derive(PartialEq, Eq, Hash)]
pub struct PlanKey {
    pub inputs: Vec<Input>,
    pub session_device: Option<DeviceId>,
    /// The device that holds some of the data already, where that decides the placement.
    pub resident: Option<DeviceId>,
}

/// A plan whose steps are ready to run.
pub struct Compiled {
    pub plan: Plan,
    /// One for each node of the trace.
    pub places: Vec<Place>,
    /// One for each step.
    pub executables: Vec<Box<dyn Executable>>,
    /// Those that have a step.
    pub devices: Vec<DeviceId>,
}

/// A trace, and its plans so far.
pub struct Structure {
    pub trace: Rc<Trace>,
    plans: RefCell<FxHashMap<PlanKey, Rc<Compiled>>>,
    /// For inputs of some shapes, the devices that failed to run it.
    ruled_out: RefCell<FxHashMap<Vec<Input>, Vec<DeviceId>>>,
}

/// What some fetches were traced to. It holds its inputs weakly, so as not to keep their memory alive.
struct Binding {
    structure: Rc<Structure>,
    inputs: Vec<WeakTensor>,
    /// A hook that is set later must be seen, which takes a new trace.
    hooks_set: u64,
}

#[derive(Default)]
pub struct Cache {
    bindings: FxHashMap<SmallVec<[u64; 4]>, Binding>,
    structures: FxHashMap<Rc<Trace>, Rc<Structure>>,
    weight: usize,
    heaviest: usize,
}

fn identity(fetches: &[Tensor]) -> SmallVec<[u64; 4]> {
    fetches.iter().map(|fetch| fetch.id).collect()
}

impl Cache {
    /// The structure and inputs of fetches that ran before.
    pub fn recall(&self, fetches: &[Tensor], hooks_set: u64) -> Option<(Rc<Structure>, Vec<Tensor>)> {
        let binding =
            self.bindings.get(&identity(fetches)).filter(|binding| binding.hooks_set == hooks_set)?;
        let inputs = binding.inputs.iter().map(WeakTensor::upgrade).collect::<Option<_>>()?;
        Some((binding.structure.clone(), inputs))
    }

    pub fn remember(
        &mut self,
        fetches: &[Tensor],
        structure: &Rc<Structure>,
        inputs: &[Tensor],
        hooks_set: u64,
    ) {
        if self.bindings.len() >= MAX_BINDINGS {
            self.bindings.clear();
        }
        let inputs = inputs.iter().map(Tensor::downgrade).collect();
        self.bindings.insert(identity(fetches), Binding { structure: structure.clone(), inputs, hooks_set });
    }

    pub fn structure(&mut self, trace: Trace) -> Rc<Structure> {
        if let Some(structure) = self.structures.get(&trace) {
            return structure.clone();
        }
        self.make_room(&trace);
        let structure = Rc::new(Structure {
            trace: Rc::new(trace),
            plans: RefCell::default(),
            ruled_out: RefCell::default(),
        });
        self.structures.insert(structure.trace.clone(), structure.clone());
        structure
    }

    pub fn add_plan(&mut self, structure: &Structure, key: PlanKey, plan: Rc<Compiled>) {
        self.make_room(&structure.trace);
        structure.plans.borrow_mut().insert(key, plan);
    }

    fn make_room(&mut self, trace: &Trace) {
        if self.weight > MAX_WEIGHT.max(MIN_PLANS * self.heaviest) {
            *self = Cache::default();
        }
        let weight = trace.nodes.len().max(MIN_ENTRY_WEIGHT);
        self.weight += weight;
        self.heaviest = self.heaviest.max(weight);
    }
}

impl Structure {
    pub fn plan(&self, key: &PlanKey) -> Option<Rc<Compiled>> {
        self.plans.borrow().get(key).cloned()
    }

    pub fn ruled_out(&self, inputs: &[Input]) -> Vec<DeviceId> {
        self.ruled_out.borrow().get(inputs).cloned().unwrap_or_default()
    }

    pub fn rule_out(&self, inputs: &[Input], device: DeviceId) {
        self.ruled_out.borrow_mut().entry(inputs.to_vec()).or_default().push(device);
        self.plans.borrow_mut().retain(|key, _| key.inputs != inputs);
    }

    pub fn allow_all(&self, inputs: &[Input]) {
        self.ruled_out.borrow_mut().remove(inputs);
        self.plans.borrow_mut().retain(|key, _| key.inputs != inputs);
    }
}

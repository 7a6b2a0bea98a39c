//! The plan cache. Fetches that ran before are found by identity, with no walk over their graph; new ones
//! by structure, so that a loop that rebuilds its expression plans it once.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::execute::Compiled;
use crate::array::DeviceId;
use crate::graph::{Tensor, WeakTensor};
use crate::plan::{Input, Trace};

/// A full cache is emptied, and what is still in use comes back at its next run.
const MOST_BINDINGS: usize = 1024;
/// Each structure and each plan counts its graph's nodes, or for a small graph the least.
const MOST_NODES: usize = 1 << 19;
const LEAST_NODES: usize = 256;
/// However large a graph is, there is room for this many of its plans.
const FEWEST_PLANS: usize = 8;

/// All else that a plan depends on.
#[derive(PartialEq, Eq, Hash)]
pub struct PlanKey {
    pub inputs: Vec<Input>,
    pub session_device: Option<DeviceId>,
    /// The device that holds some of the data already, where that decides the placement.
    pub resident: Option<DeviceId>,
}

pub struct Structure {
    pub trace: Rc<Trace>,
    plans: RefCell<FxHashMap<PlanKey, Rc<Compiled>>>,
}

/// It holds its inputs weakly, so as not to keep their memory alive.
struct Binding {
    structure: Rc<Structure>,
    inputs: Vec<WeakTensor>,
    hooks_set: u64,
}

#[derive(Default)]
pub struct Cache {
    bindings: FxHashMap<SmallVec<[u64; 4]>, Binding>,
    structures: FxHashMap<Rc<Trace>, Rc<Structure>>,
    nodes: usize,
    largest: usize,
}

fn identity(fetches: &[Tensor]) -> SmallVec<[u64; 4]> {
    fetches.iter().map(|fetch| fetch.id).collect()
}

impl Cache {
    pub fn recall(&self, fetches: &[Tensor], hooks_set: u64) -> Option<(Rc<Structure>, Vec<Tensor>)> {
        let binding =
            self.bindings.get(&identity(fetches)).filter(|binding| binding.hooks_set == hooks_set)?;
        Some((
            binding.structure.clone(),
            binding.inputs.iter().map(WeakTensor::upgrade).collect::<Option<_>>()?,
        ))
    }

    pub fn remember(
        &mut self,
        fetches: &[Tensor],
        structure: &Rc<Structure>,
        inputs: &[Tensor],
        hooks_set: u64,
    ) {
        let inputs = inputs.iter().map(Tensor::downgrade).collect();
        let binding = Binding { structure: structure.clone(), inputs, hooks_set };
        if self.bindings.len() >= MOST_BINDINGS {
            self.bindings.clear();
        }
        self.bindings.insert(identity(fetches), binding);
    }

    pub fn structure(&mut self, trace: Trace) -> Rc<Structure> {
        if let Some(structure) = self.structures.get(&trace) {
            return structure.clone();
        }
        let structure = Rc::new(Structure { trace: Rc::new(trace), plans: RefCell::default() });
        self.make_room(&structure.trace);
        self.structures.insert(structure.trace.clone(), structure.clone());
        structure
    }

    pub fn add_plan(&mut self, structure: &Structure, key: PlanKey, plan: Rc<Compiled>) {
        self.make_room(&structure.trace);
        structure.plans.borrow_mut().insert(key, plan);
    }

    fn make_room(&mut self, trace: &Trace) {
        let nodes = trace.nodes.len().max(LEAST_NODES);
        if self.nodes > MOST_NODES.max(FEWEST_PLANS * self.largest) {
            *self = Cache::default();
        }
        (self.nodes, self.largest) = (self.nodes + nodes, self.largest.max(nodes));
    }
}

impl Structure {
    pub fn plan(&self, key: &PlanKey) -> Option<Rc<Compiled>> {
        self.plans.borrow().get(key).cloned()
    }
}

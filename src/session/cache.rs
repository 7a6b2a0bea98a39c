//! The plan cache, which a run asks before it traces, and again before it plans.
//!
//! Fetches that ran before are found by identity, with no traversal of their graph. New ones are found by
//! structure, so that a loop that rebuilds its expression plans it once.
//!
//! It is a segmented LRU cache: part of it is set aside for plans that ran more than once, so that a flood of
//! new shapes does not drive those out.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::{Rc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::placement::Place;
use super::program::Paths;
use crate::array::DeviceId;
use crate::evaluator::Executable;
use crate::graph::{Tensor, WeakTensor};
use crate::plan::{Input, Plan, Trace};

/// Past either, all bindings are forgotten, which costs each one that is still in use a new trace.
const MAX_BINDINGS: usize = 1024;
const MAX_BOUND_INPUTS: usize = 1 << 16;
/// The same for programs.
const MAX_PATH_NODES: usize = 1 << 15;
/// A plan weighs as much as its graph has nodes, and so does a structure that has no plan.
const MAX_WEIGHT: usize = 1 << 18;
const MIN_ENTRY_WEIGHT: usize = 128;
/// However large a graph is, there is room for this many of its plans.
const MIN_PLANS: usize = 8;

/// All that a plan depends on, besides its trace.
#[derive(PartialEq, Eq, Hash)]
pub struct PlanKey {
    pub inputs: Vec<Input>,
    pub session_device: Option<DeviceId>,
    /// The device that holds some of the data already, where that decides the placement.
    pub resident: Option<DeviceId>,
    /// How often its work counts, where that decides the placement.
    pub repeats: usize,
}

/// A plan whose steps are ready to run.
pub struct Compiled {
    pub plan: Plan,
    /// One for each node of the trace.
    pub places: Vec<Place>,
    /// One for each step. Steps that do the same work share one.
    pub executables: Vec<Rc<dyn Executable>>,
    /// Those that have a step.
    pub devices: Vec<DeviceId>,
}

/// A trace, and its plans so far.
pub struct Structure {
    pub trace: Rc<Trace>,
    plans: RefCell<FxHashMap<PlanKey, Entry>>,
    clock: Clock,
    /// For inputs of some shapes, the devices that failed to run it.
    ruled_out: RefCell<FxHashMap<Vec<Input>, Vec<DeviceId>>>,
}

/// A trace with its hash, which takes a pass over all its nodes.
#[derive(PartialEq, Eq)]
struct TraceKey {
    hash: u64,
    trace: Rc<Trace>,
}

impl Hash for TraceKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

struct Entry {
    compiled: Rc<Compiled>,
    last_use: u64,
    is_reused: bool,
}

/// Counts the uses of all of a cache's plans.
#[derive(Clone, Default)]
struct Clock(Rc<Cell<u64>>);

impl Clock {
    fn tick(&self) -> u64 {
        self.0.replace(self.0.get() + 1)
    }
}

/// What some fetches were traced to. It holds its inputs weakly, so as not to keep their memory alive.
struct Binding {
    structure: Weak<Structure>,
    inputs: Vec<WeakTensor>,
    /// A hook that is set later must be seen, which takes a new trace.
    hooks_set: u64,
}

#[derive(Default)]
pub struct Cache {
    bindings: FxHashMap<SmallVec<[u64; 4]>, Binding>,
    bound_inputs: usize,
    /// For fetches that take several plans.
    paths: FxHashMap<SmallVec<[u64; 4]>, Rc<Paths>>,
    /// The nodes of their first traces.
    path_nodes: usize,
    structures: FxHashMap<TraceKey, Rc<Structure>>,
    weight: usize,
    heaviest: usize,
    clock: Clock,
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
        Some((binding.structure.upgrade()?, inputs))
    }

    pub fn remember(
        &mut self,
        fetches: &[Tensor],
        structure: &Rc<Structure>,
        inputs: &[Tensor],
        hooks_set: u64,
    ) {
        if self.bindings.len() >= MAX_BINDINGS
            || self.bound_inputs > MAX_BOUND_INPUTS.max(MIN_PLANS * inputs.len())
        {
            self.bindings.clear();
            self.bound_inputs = 0;
        }
        self.bound_inputs += inputs.len();
        let inputs = inputs.iter().map(Tensor::downgrade).collect();
        self.bindings
            .insert(identity(fetches), Binding { structure: Rc::downgrade(structure), inputs, hooks_set });
    }

    pub fn recall_paths(&self, fetches: &[Tensor]) -> Option<Rc<Paths>> {
        self.paths.get(&identity(fetches)).cloned()
    }

    pub fn remember_paths(&mut self, fetches: &[Tensor], paths: Rc<Paths>, nodes: usize) {
        if self.paths.len() >= MAX_BINDINGS || self.path_nodes > MAX_PATH_NODES.max(MIN_PLANS * nodes) {
            self.paths.clear();
            self.path_nodes = 0;
        }
        self.path_nodes += nodes;
        self.paths.insert(identity(fetches), paths);
    }

    pub fn structure(&mut self, trace: Rc<Trace>) -> Rc<Structure> {
        let key = TraceKey { hash: FxBuildHasher.hash_one(&trace), trace: trace.clone() };
        if let Some(structure) = self.structures.get(&key) {
            return structure.clone();
        }
        self.make_room(weight_of(&trace));
        let structure = Rc::new(Structure {
            trace,
            plans: RefCell::default(),
            clock: self.clock.clone(),
            ruled_out: RefCell::default(),
        });
        self.structures.insert(key, structure.clone());
        structure
    }

    pub fn add_plan(&mut self, structure: &Structure, key: PlanKey, compiled: Rc<Compiled>) {
        let entry = Entry { compiled, last_use: self.clock.tick(), is_reused: false };
        structure.plans.borrow_mut().insert(key, entry);
        // The structure's own weight covers its first plan.
        if structure.plans.borrow().len() > 1 {
            self.make_room(weight_of(&structure.trace));
        }
    }

    fn make_room(&mut self, weight: usize) {
        self.heaviest = self.heaviest.max(weight);
        let capacity = MAX_WEIGHT.max(MIN_PLANS * self.heaviest);
        if self.weight + weight > capacity {
            self.evict(capacity);
        }
        self.weight += weight;
    }

    /// Frees an eighth of the capacity at once, so that the sort costs each plan little.
    fn evict(&mut self, capacity: usize) {
        let mut uses = Vec::new();
        for structure in self.structures.values() {
            let weight = weight_of(&structure.trace);
            let plans = structure.plans.borrow();
            uses.extend(plans.values().map(|&Entry { last_use, is_reused, .. }| Use {
                last_use,
                is_reused,
                weight,
            }));
        }
        let kept = survivors(uses, capacity - capacity / 8);
        self.weight = kept.iter().map(|kept| kept.weight).sum();
        self.heaviest = kept.iter().map(|kept| kept.weight).max().unwrap_or(0);

        let last_uses: FxHashSet<u64> = kept.iter().map(|kept| kept.last_use).collect();
        self.structures.retain(|_, structure| {
            let mut plans = structure.plans.borrow_mut();
            for (key, _) in plans.extract_if(|_, entry| !last_uses.contains(&entry.last_use)) {
                structure.ruled_out.borrow_mut().remove(&key.inputs);
            }
            !plans.is_empty()
        });
    }
}

fn weight_of(trace: &Trace) -> usize {
    trace.nodes.len().max(MIN_ENTRY_WEIGHT)
}

/// What decides whether a plan stays.
struct Use {
    last_use: u64,
    is_reused: bool,
    weight: usize,
}

/// The latest of the reused plans, in up to half of the room, and then the latest of all others.
fn survivors(mut uses: Vec<Use>, room: usize) -> Vec<Use> {
    uses.sort_unstable_by_key(|plan| Reverse(plan.last_use));
    let mut taken = 0;
    let mut take = |plan: &Use, limit: usize| {
        let fits = taken + plan.weight <= limit;
        if fits {
            taken += plan.weight;
        }
        fits
    };
    let (mut kept, others): (Vec<Use>, Vec<Use>) =
        uses.into_iter().partition(|plan| plan.is_reused && take(plan, room / 2));
    kept.extend(others.into_iter().filter(|plan| take(plan, room)));
    kept
}

impl Structure {
    pub fn plan(&self, key: &PlanKey) -> Option<Rc<Compiled>> {
        let mut plans = self.plans.borrow_mut();
        let entry = plans.get_mut(key)?;
        entry.last_use = self.clock.tick();
        entry.is_reused = true;
        Some(entry.compiled.clone())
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

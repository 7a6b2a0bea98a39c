//! A session runs graphs: it takes feeds, places nodes, caches plans and applies assignments.

mod cache;
mod execute;
mod feed;
mod observe;
mod placement;
mod probe;
mod staging;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub use feed::{Feed, FeedKey};
pub use observe::Record;
pub use probe::{Probe, StepReport};

use crate::array::{DeviceId, Value};
use crate::error::{Result, bail, invalid};
use crate::evaluator::Devices;
use crate::graph::{Graph, Op, State, Tensor, post_order};
use crate::plan::{Staged, Traced};
use crate::threads::Threads;
use cache::{Cache, Structure};
use feed::FedValues;

pub struct Session {
    pub graph: Graph,
    pub devices: Rc<Devices>,
    /// The device for ops that name none. Without one, the amount of work decides.
    pub device: Cell<Option<DeviceId>>,
    /// Keeps all work on the host, whatever the nodes ask for.
    pub is_native_only: bool,
    pub threads: Option<Threads>,
    pub logs_placement: Cell<bool>,
    pub logs_intermediates: bool,
    /// Times each step of every run, and keeps the last run's times.
    pub profiles: bool,
    /// Stores the result of every op. It is slow, and serves to check fusion.
    pub is_unfused: bool,
    cache: RefCell<Cache>,
    history: RefCell<Vec<Record>>,
    /// What is asked of each step that runs, and the answers so far.
    probe: Cell<Option<Probe>>,
    reports: RefCell<Vec<StepReport>>,
    is_closed: Cell<bool>,
}

/// A graph in the form that plans are looked up by.
struct Prepared<'a> {
    fetches: &'a [Tensor],
    structure: Rc<Structure>,
    inputs: Vec<Tensor>,
    /// `None` if the graph was remembered, and so was not walked.
    traced: Option<Traced>,
}

impl Prepared<'_> {
    /// Looks at the graph's tensors, which only errors and reports need.
    fn with_traced<R>(&self, look: impl FnOnce(&Traced) -> R) -> R {
        match &self.traced {
            Some(traced) => look(traced),
            None => look(&staging::trace_again(self.fetches)),
        }
    }
}

impl Session {
    /// A session with the usual settings, and no plans yet.
    pub fn new(graph: Graph, devices: Rc<Devices>) -> Session {
        Session {
            graph,
            devices,
            device: Cell::new(None),
            is_native_only: false,
            threads: None,
            logs_placement: Cell::new(false),
            logs_intermediates: false,
            profiles: false,
            is_unfused: false,
            cache: RefCell::default(),
            history: RefCell::default(),
            probe: Cell::new(None),
            reports: RefCell::default(),
            is_closed: Cell::new(false),
        }
    }

    pub fn native_only(self) -> Session {
        Session { is_native_only: true, ..self }
    }

    /// Computes the fetches, then applies the run's assignments. A node without a value gives `None`.
    pub fn run(&self, fetches: &[Tensor], feed: &Feed) -> Result<Vec<Option<Value>>> {
        self.run_with(fetches, feed, true)
    }

    /// Like [`Session::run`], but no variable or random stream moves.
    pub fn rehearse(&self, fetches: &[Tensor], feed: &Feed) -> Result<Vec<Option<Value>>> {
        self.run_with(fetches, feed, false)
    }

    pub fn value_of(&self, tensor: &Tensor) -> Result<Value> {
        let value = self.run(std::slice::from_ref(tensor), &Feed::new())?.pop().flatten();
        value.ok_or_else(|| invalid!("`{}` has no value; it can only be run", tensor.name()))
    }

    fn run_with(&self, fetches: &[Tensor], feed: &Feed, commits: bool) -> Result<Vec<Option<Value>>> {
        if self.is_closed.get() {
            bail!("the session is closed");
        }
        if self.profiles {
            self.reports.take();
        }
        self.run_fed(fetches, &self.evaluate_feed(feed)?, commits)
    }

    fn run_fed(&self, fetches: &[Tensor], fed: &FedValues, commits: bool) -> Result<Vec<Option<Value>>> {
        let remembered = self.cache.borrow().recall(fetches, self.graph.hooks_set());
        if let Some((structure, inputs)) = remembered {
            return self.execute(&Prepared { fetches, structure, inputs, traced: None }, fed, commits);
        }
        let mut staged = Staged::default();
        let traced = self.trace_in_stages(fetches, fed, &mut staged)?;
        if commits {
            mark_as_run(fetches, &traced, &staged);
        }
        let observed = self.observed(&traced);
        if commits && !observed.is_empty() && !self.graph.is_in_hook.get() {
            return self.run_observed(fetches, &observed, &traced, fed, &mut staged);
        }
        let prepared = self.prepare(fetches, traced);
        if staged.is_empty() && observed.is_empty() && commits {
            self.cache.borrow_mut().remember(
                fetches,
                &prepared.structure,
                &prepared.inputs,
                self.graph.hooks_set(),
            );
        }
        self.execute(&prepared, fed, commits)
    }

    fn prepare<'a>(&self, fetches: &'a [Tensor], mut traced: Traced) -> Prepared<'a> {
        let inputs = traced.trace.inputs.iter().map(|&node| traced.sources[node].clone()).collect();
        let structure = self.cache.borrow_mut().structure(std::mem::take(&mut traced.trace));
        Prepared { fetches, structure, inputs, traced: Some(traced) }
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.cache.take();
    }
}

/// An assignment in a branch that was not taken counts too: its author did run it.
fn mark_as_run(fetches: &[Tensor], traced: &Traced, staged: &Staged) {
    if staged.is_empty() && traced.members.iter().all(|(member, _)| member.op != Op::Cond) {
        traced.members.iter().for_each(|(member, _)| member.has_run.set(true));
    } else {
        post_order(fetches, |tensor| &tensor.inputs[..])
            .into_iter()
            .for_each(|tensor| tensor.has_run.set(true));
    }
}

/// Gives variables their new values, and moves random streams on.
fn commit(inputs: &[Tensor], updates: impl Iterator<Item = (usize, Value)>) {
    for (input, new) in updates {
        if let State::Variable { value, .. } = &inputs[input].state {
            value.replace(new);
        }
    }
    for input in inputs {
        if let State::Random { draws, .. } = &input.state {
            draws.update(|draws| draws.wrapping_add(1));
        }
    }
}

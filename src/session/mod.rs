//! A session runs graphs. It takes the tensors to fetch and a feed, and gives their values.
//!
//! A run goes through `feed`, `keeping`, `staging` (which traces the graph), `compile` (which asks `cache`, `placement`
//! and the planner), `execute` and `commit`; `fallback` repeats it if a device proves unfit. A graph with loops or
//! decisions takes several plans, which a `program` runs in turn. `observe` and `probe` let users look at the nodes and the steps on the way.

mod cache;
mod commit;
mod compile;
mod execute;
mod fallback;
mod feed;
mod keeping;
mod observe;
mod op_check;
mod placement;
mod prepared;
mod probe;
mod program;
mod stages;
mod staging;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashSet;

pub use feed::{Feed, FeedKey};
pub use observe::Record;
pub use op_check::{OpCheck, Summary};
pub use probe::{Probe, StepReport};

use crate::array::{DeviceId, Value};
use crate::error::{Result, bail, invalid};
use crate::evaluator::{Devices, Host};
use crate::graph::{Graph, Op, Tensor, Volatility, post_order};
use crate::plan::{Staged, Traced};
use crate::threads::Threads;
use cache::Cache;
use feed::FedValues;
use keeping::{Patterns, Purpose};
use prepared::Prepared;
use program::{Paths, Program};

/// A trace with more is a script's unrolled loop, which seldom runs twice, and takes longer to run in stages.
const MAX_DECISIONS_TO_REMEMBER_AT_ONCE: usize = 8;

pub struct Session {
    pub graph: Graph,
    pub devices: Rc<Devices>,
    /// The device for ops that name none. Without one, the amount of work decides.
    pub device: Cell<Option<DeviceId>>,
    /// Keeps all work on the host, whatever the nodes ask for.
    pub is_native_only: bool,
    /// If it is set, only the tensors with these ids leave the host. It serves to find an op that a device
    /// gets wrong.
    pub offloaded: Option<FxHashSet<u64>>,
    /// Its own, in place of the runtime's.
    pub threads: Option<Threads>,
    pub logs_placement: Cell<bool>,
    pub logs_intermediates: bool,
    /// Times each step of every run, and keeps the last run's times.
    pub profiles: bool,
    /// Stores the result of every op. It is slow, and serves to check fusion.
    pub is_unfused: bool,
    cache: RefCell<Cache>,
    patterns: RefCell<Patterns>,
    history: RefCell<Vec<Record>>,
    /// What is asked of each step that runs, and the answers so far.
    probe: Cell<Option<Probe>>,
    is_probe_paused: Cell<bool>,
    reports: RefCell<Vec<StepReport>>,
    is_closed: Cell<bool>,
}

/// Whether a run's assignments, and its draws from random streams, outlast it.
#[derive(Clone, Copy, PartialEq)]
enum Effects {
    Apply,
    Discard,
}

impl Session {
    /// A session with the usual settings, and no plans yet.
    pub fn new(graph: Graph, devices: Rc<Devices>) -> Session {
        Session {
            graph,
            devices,
            device: Cell::new(None),
            is_native_only: false,
            offloaded: None,
            threads: None,
            logs_placement: Cell::new(false),
            logs_intermediates: false,
            profiles: false,
            is_unfused: false,
            cache: RefCell::default(),
            patterns: RefCell::default(),
            history: RefCell::default(),
            probe: Cell::new(None),
            is_probe_paused: Cell::new(false),
            reports: RefCell::default(),
            is_closed: Cell::new(false),
        }
    }

    pub fn native_only(self) -> Session {
        Session { is_native_only: true, ..self }
    }

    /// Computes the fetches, then applies the run's assignments. A node without a value gives `None`.
    pub fn run(&self, fetches: &[Tensor], feed: &Feed) -> Result<Vec<Option<Value>>> {
        self.run_with(fetches, feed, Volatility::is_settled, Effects::Apply)
    }

    /// Like [`Session::run`], but a fetch that reads variables is computed each time, as a step of a model is.
    pub fn run_step(&self, fetches: &[Tensor], feed: &Feed) -> Result<Vec<Option<Value>>> {
        self.run_with(fetches, feed, Volatility::is_fixed, Effects::Apply)
    }

    /// Like [`Session::run`], but it takes no kept value, and no variable or random stream moves.
    pub fn dry_run(&self, fetches: &[Tensor], feed: &Feed) -> Result<Vec<Option<Value>>> {
        self.run_with(fetches, feed, |_| false, Effects::Discard)
    }

    pub fn value_of(&self, tensor: &Tensor) -> Result<Value> {
        let value = self.run(std::slice::from_ref(tensor), &Feed::new())?.pop().flatten();
        value.ok_or_else(|| invalid!("`{}` has no value; it can only be run", tensor.name()))
    }

    fn run_with(
        &self,
        fetches: &[Tensor],
        feed: &Feed,
        is_read: fn(Volatility) -> bool,
        effects: Effects,
    ) -> Result<Vec<Option<Value>>> {
        if self.is_closed.get() {
            bail!("the session is closed");
        }
        if self.profiles {
            self.reports.take();
        }
        self.run_fed(fetches, &self.evaluate_feed(feed)?, Purpose::of(fetches, is_read), effects)
    }

    /// What the fetches were traced to before, if they were.
    fn recall<'a>(&self, fetches: &'a [Tensor]) -> Option<Prepared<'a>> {
        let (structure, inputs) = self.cache.borrow().recall(fetches, self.graph.hooks_set())?;
        Some(Prepared::new(fetches, structure, inputs))
    }

    fn remember(&self, fetches: &[Tensor], Prepared { structure, inputs, .. }: &Prepared) {
        self.cache.borrow_mut().remember(fetches, structure, inputs, self.graph.hooks_set());
    }

    fn trace(&self, fetches: &[Tensor], fed: &FedValues, staged: &mut Staged) -> Result<Traced> {
        staged.is_observed = self.logs_intermediates || self.graph.has_hooks();
        staged.is_plain = staged.is_observed || self.is_unfused;
        self.trace_in_stages(fetches, fed, staged)
    }

    /// Takes note of a trace that is about to run with its effects.
    fn announce(&self, fetches: &[Tensor], traced: &Traced) {
        mark_as_run(fetches, traced);
        self.warn_of_overwritten(traced);
    }

    fn trace_and_run(
        &self,
        fetches: &[Tensor],
        fed: &FedValues,
        mut staged: Staged,
        effects: Effects,
        may_remember: bool,
    ) -> Result<Vec<Option<Value>>> {
        let traced = self.trace(fetches, fed, &mut staged)?;
        if effects == Effects::Discard {
            return self.run_once(fetches, traced, fed, effects);
        }
        let has_run_before = fetches.iter().all(|fetch| fetch.has_run.get());
        self.announce(fetches, &traced);
        let observed = self.observed(&traced);
        if !observed.is_empty() && !self.graph.is_in_hook.get() {
            return self.run_observed(fetches, &observed, &traced, fed, &mut staged);
        }
        let is_worth_remembering =
            has_run_before || traced.decisions.len() <= MAX_DECISIONS_TO_REMEMBER_AT_ONCE;
        if may_remember && is_worth_remembering && observed.is_empty() {
            self.run_and_remember(fetches, traced, fed)
        } else {
            self.run_once(fetches, traced, fed, effects)
        }
    }

    /// Runs a trace that was just made, so that its decisions are known to hold.
    fn run_once(
        &self,
        fetches: &[Tensor],
        traced: Traced,
        fed: &FedValues,
        effects: Effects,
    ) -> Result<Vec<Option<Value>>> {
        if traced.trace.has_barriers() {
            Program::run_once(self, &traced, self.invocation(fed, effects))
        } else {
            self.execute(&self.prepare(fetches, traced), fed, effects)
        }
    }

    /// The same, and the next run of these fetches needs no trace.
    fn run_and_remember(
        &self,
        fetches: &[Tensor],
        traced: Traced,
        fed: &FedValues,
    ) -> Result<Vec<Option<Value>>> {
        if !traced.trace.has_barriers() && traced.decisions.is_empty() {
            let prepared = self.prepare(fetches, traced);
            self.remember(fetches, &prepared);
            return self.execute(&prepared, fed, Effects::Apply);
        }
        // Another path may reach a breakpoint.
        if self.graph.has_hooks() || self.logs_intermediates {
            return self.run_once(fetches, traced, fed, Effects::Apply);
        }
        let paths = Rc::new(Paths::default());
        self.cache.borrow_mut().remember_paths(fetches, paths.clone(), traced.trace.nodes.len());
        paths.run_traced(self, &traced, self.invocation(fed, Effects::Apply))
    }

    fn prepare<'a>(&self, fetches: &'a [Tensor], mut traced: Traced) -> Prepared<'a> {
        let inputs = traced.trace.inputs.iter().map(|&node| traced.sources[node].clone()).collect();
        let structure = self.cache.borrow_mut().structure(Rc::new(std::mem::take(&mut traced.trace)));
        Prepared { traced: traced.into(), ..Prepared::new(fetches, structure, inputs) }
    }

    fn host(&self) -> Host<'_> {
        let resources = &self.devices.resources;
        Host {
            threads: self.threads.as_ref().unwrap_or(&resources.threads),
            pool: &resources.host_pool,
            checks: &resources.checks,
        }
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.cache.take();
    }
}

/// An assignment in a branch that was not taken counts too: its author did run it.
fn mark_as_run(fetches: &[Tensor], traced: &Traced) {
    let members = || traced.members.iter().map(|(member, _)| member);
    let mark = |tensor: &Tensor| tensor.has_run.set(true);
    members().for_each(mark);
    if members().any(|member| member.op == Op::Cond) {
        let with_effects =
            post_order(
                fetches,
                |tensor| if tensor.volatility.is_settled() { &[] } else { &tensor.inputs[..] },
            );
        with_effects.into_iter().for_each(mark);
    }
}

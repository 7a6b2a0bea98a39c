//! A `Program` runs a trace that is more than one plan: stages, with loops, prints and checks between them.
//!
//! A trace follows one *path* through its graph's decisions, such as which branch each `cond` takes. `paths` finds
//! the program whose checks hold, and `looping` runs a loop's rounds, which are programs in their turn.

mod ahead;
mod host_ops;
mod looping;
mod paths;
mod small_loop;

use std::cell::{OnceCell, RefCell};
use std::rc::{Rc, Weak};

use looping::LoopRunner;
pub use paths::Paths;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cache::Structure;
use super::fallback::Failure;
use super::feed::FedValues;
use super::prepared::{Prepared, Source};
use super::{Effects, Session};
use crate::array::Value;
use crate::error::{Error, Result};
use crate::graph::{HostOp, Tensor, WeakTensor};
use crate::plan::{NodeId, Trace, Traced, Work, partition};

type Values = Vec<Option<Value>>;

/// It holds its graph weakly, so as not to keep that memory alive. The fetches of each run hold the graph.
pub struct Program {
    steps: Vec<Step>,
    /// For each node of the whole trace, its tensor.
    sources: Vec<WeakTensor>,
    /// The user-level tensors, with their nodes.
    calls: Vec<(WeakTensor, Option<NodeId>)>,
    inputs: Vec<NodeId>,
}

struct Step {
    task: Task,
    reads: Vec<NodeId>,
    writes: Vec<NodeId>,
    frees: Vec<NodeId>,
}

enum Task {
    Stage(Stage),
    Check(i128),
    Host(HostOp),
    Print(Rc<str>),
    Loop(Box<LoopRunner>),
}

pub struct Stage {
    trace: Rc<Trace>,
    /// It lasts while the session's cache has room for its plans.
    structure: RefCell<Weak<Structure>>,
    /// The node of the whole trace for each of its own.
    nodes: Vec<NodeId>,
}

/// What a program is run with.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub fed: &'a FedValues<'a>,
    pub effects: Effects,
    pub prints: bool,
    /// About how often the loops around it run it.
    pub repeats: usize,
    /// The memory for its last outputs, of which it writes one row each.
    pub stacks: &'a [Value],
    /// A stage holds on to its inputs, so that another device can take over if it fails.
    pub may_fall_back: bool,
    /// Nothing later needs the stand-ins' values, so each is let go after its last read.
    pub unbinds: bool,
}

impl Session {
    pub(super) fn invocation<'a>(&self, fed: &'a FedValues<'a>, effects: Effects) -> Invocation<'a> {
        let may_fall_back = self.device.get().is_none() && !self.is_native_only;
        Invocation {
            fed,
            effects,
            prints: effects == Effects::Apply,
            repeats: 1,
            stacks: &[],
            may_fall_back,
            unbinds: true,
        }
    }
}

/// What a program had done when one of its checks failed, by tensor id. The next one goes on from there.
#[derive(Default)]
struct Progress {
    values: FxHashMap<u64, Value>,
    printed: FxHashSet<u64>,
    decisions: FxHashMap<u64, i128>,
}

impl Program {
    /// It checks these of the trace's decisions.
    fn new(traced: &Traced, decisions: &[(NodeId, i128)]) -> Result<Program> {
        let built_at = |(node, error): (NodeId, Error)| error.built_at(traced.sources[node].origin.as_ref());
        let mut steps = Vec::new();
        for action in partition(traced, decisions).map_err(built_at)? {
            let task = match action.work {
                Work::Stage { trace, nodes } => {
                    Task::Stage(Stage { trace: Rc::new(trace), structure: RefCell::default(), nodes })
                }
                Work::Check(value) => Task::Check(value),
                Work::Host(op) => Task::Host(op),
                Work::Print(message) => Task::Print(message),
                Work::Loop { round, results } => Task::Loop(Box::new(LoopRunner::new(*round, results))),
            };
            steps.push(Step { task, reads: action.reads, writes: action.writes, frees: action.frees });
        }
        let calls = traced.members.iter().filter(|(member, _)| member.label().is_some());
        Ok(Program {
            steps,
            sources: traced.sources.iter().map(Tensor::downgrade).collect(),
            calls: calls.map(|(member, node)| (member.downgrade(), *node)).collect(),
            inputs: traced.trace.inputs.clone(),
        })
    }

    fn source(&self, node: NodeId) -> Tensor {
        self.sources[node].upgrade().expect("the fetches hold their graph")
    }

    pub fn inputs(&self) -> Vec<Tensor> {
        self.inputs.iter().map(|&input| self.source(input)).collect()
    }

    /// The tensors behind a stage, for errors and reports.
    pub fn traced(&self, stage: &Stage) -> Traced {
        let in_stage = |node: &Option<NodeId>| stage.nodes.binary_search(&(*node)?).ok();
        let members = self.calls.iter().filter_map(|(call, node)| Some((call.upgrade()?, in_stage(node))));
        let sources = stage.nodes.iter().map(|&node| self.source(node)).collect();
        Traced { sources, members: members.collect(), ..Traced::default() }
    }

    /// Whether no check is known to fail.
    fn agrees_with(&self, progress: &Progress) -> bool {
        self.steps.iter().all(|step| match step.task {
            Task::Check(expected) => {
                progress.decisions.get(&self.source(step.reads[0]).id).is_none_or(|&found| found == expected)
            }
            _ => true,
        })
    }

    fn prepare<'a>(
        &'a self,
        session: &Session,
        step: &Step,
        stage: &'a Stage,
        invocation: Invocation<'a>,
    ) -> Prepared<'a> {
        let cached = stage.structure.borrow().upgrade();
        let structure = cached.unwrap_or_else(|| {
            let structure = session.cache.borrow_mut().structure(stage.trace.clone());
            stage.structure.replace(Rc::downgrade(&structure));
            structure
        });
        Prepared {
            source: Source::Stage(self, stage),
            structure,
            inputs: step.reads.iter().map(|&read| self.source(read)).collect(),
            traced: OnceCell::new(),
            repeats: invocation.repeats,
            stacks: invocation.stacks,
        }
    }

    fn last_stage(&self) -> (&Step, &Stage) {
        match self.steps.last() {
            Some(step @ Step { task: Task::Stage(stage), .. }) => (step, stage),
            _ => unreachable!("a program ends with a stage"),
        }
    }
}

/// One run of a program.
struct Execution<'a> {
    session: &'a Session,
    program: &'a Program,
    invocation: Invocation<'a>,
    /// What the steps so far have given, while a later one needs it.
    values: FxHashMap<NodeId, Value>,
    progress: &'a mut Progress,
}

impl Execution<'_> {
    /// Gives `None` if a check fails. With `trusts_path`, none is made.
    fn run(mut self, trusts_path: bool) -> Result<Option<Values>> {
        let (_, earlier) = self.program.steps.split_last().expect("a program has steps");
        for step in earlier {
            match step.task {
                Task::Check(expected) if !trusts_path && !self.holds(step, expected)? => return Ok(None),
                _ => self.run_step(step)?,
            }
        }
        let (step, stage) = self.program.last_stage();
        self.run_stage(step, stage, self.invocation).map(Some)
    }

    fn holds(&mut self, check: &Step, expected: i128) -> Result<bool> {
        let found = self.read(check.reads[0])?.to_host()?;
        // A tensor of another size is an error, which tracing raises.
        let found = if found.len() == 1 { found.get(0).as_int() } else { i128::MIN };
        if found != expected {
            self.progress.decisions.insert(self.program.source(check.reads[0]).id, found);
            let values = self.values.drain().map(|(node, value)| (self.program.source(node), value));
            // What an assignment starts from may depend on the path.
            let reusable = values.filter(|(source, _)| !source.volatility.assigns());
            self.progress.values.extend(reusable.map(|(source, value)| (source.id, value)));
        }
        Ok(found == expected)
    }

    fn run_step(&mut self, step: &Step) -> Result<()> {
        let written = match &step.task {
            Task::Check(_) => Vec::new(),
            _ if let Some(values) = self.done_before(step) => values,
            Task::Stage(stage) => {
                let invocation = Invocation { effects: Effects::Discard, stacks: &[], ..self.invocation };
                self.run_stage(step, stage, invocation)?.into_iter().flatten().collect()
            }
            Task::Host(op) => vec![host_ops::run(*op, self.read_all(step)?)?],
            Task::Print(message) => {
                let value = self.read(step.reads[0])?;
                if self.invocation.prints
                    && self.progress.printed.insert(self.program.source(step.writes[0]).id)
                {
                    host_ops::print(self.session, message, &value)?;
                }
                vec![value]
            }
            Task::Loop(runner) => {
                let inputs = self.read_all(step)?;
                self.free(step);
                let node = &self.program.source(step.writes[0]).inputs[0];
                runner.run(self.session, node, inputs, self.invocation)?
            }
        };
        self.free(step);
        self.values.extend(step.writes.iter().copied().zip(written));
        Ok(())
    }

    /// What a step would write, if a program with another path has computed all of that.
    fn done_before(&self, step: &Step) -> Option<Vec<Value>> {
        if self.progress.values.is_empty() {
            return None;
        }
        let earlier = |&node: &NodeId| self.progress.values.get(&self.program.source(node).id).cloned();
        step.writes.iter().map(earlier).collect()
    }

    fn run_stage(&mut self, step: &Step, stage: &Stage, invocation: Invocation) -> Result<Values> {
        let session = self.session;
        let prepared = self.program.prepare(session, step, stage, invocation);
        let values = self.read_all(step)?;
        if !invocation.may_fall_back {
            // The stage can then update them in place, and free each as soon as it is done with it.
            self.free(step);
        }
        session.attempt(&prepared, values, invocation.effects).or_else(|failure| {
            let failure = Failure { can_repeat: failure.can_repeat && invocation.may_fall_back, ..failure };
            session.fall_back(&prepared, &|| self.read_all(step), invocation.effects, failure)
        })
    }

    fn read(&self, node: NodeId) -> Result<Value> {
        if let Some(value) = self.values.get(&node) {
            return Ok(value.clone());
        }
        let input = self.program.source(node);
        self.session.make_draw(&input)?;
        self.invocation.fed.value_of(&input)
    }

    fn read_all(&self, step: &Step) -> Result<Vec<Value>> {
        let mut values = Vec::with_capacity(step.reads.len());
        for &node in &step.reads {
            values.push(self.read(node)?);
        }
        Ok(values)
    }

    fn free(&mut self, step: &Step) {
        for node in &step.frees {
            if self.values.remove(node).is_none() && self.invocation.unbinds {
                self.invocation.fed.unbind(&self.program.source(*node));
            }
        }
    }
}

impl Session {
    /// Runs all but the last stage of a trace, without effects. `look` gets each stage before it would run, and a
    /// way to read those of its inputs that earlier stages gave.
    pub(super) fn visit_stages(
        &self,
        traced: &Traced,
        fed: &FedValues,
        mut look: impl FnMut(&Prepared, &[Option<Value>]) -> Result<()>,
    ) -> Result<()> {
        let program = &Program::new(traced, &[])?;
        let invocation = self.invocation(fed, Effects::Discard);
        let progress = &mut Progress::default();
        let mut execution =
            Execution { session: self, program, invocation, values: FxHashMap::default(), progress };
        for (position, step) in program.steps.iter().enumerate() {
            if let Task::Stage(stage) = &step.task {
                let given: Values =
                    step.reads.iter().map(|read| execution.values.get(read).cloned()).collect();
                look(&program.prepare(self, step, stage, invocation), &given)?;
            }
            if position + 1 < program.steps.len() {
                execution.run_step(step)?;
            }
        }
        Ok(())
    }
}

/// Ranks must make their exchanges in step, so none may run a stage that it then has to take back.
pub fn can_speculate_on(traced: &Traced) -> bool {
    traced.decisions.is_empty() || !traced.trace.nodes.iter().any(|node| node.op.exchanges())
}

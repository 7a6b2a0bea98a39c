//! Runs a loop's rounds. The body and the test are programs, which are traced and planned once.
//!
//! Each round gives its state up to the next, which may update it in place. It writes one row of each stack.

use std::time::Instant;

use super::{Invocation, Paths, Values};
use crate::array::{Array, DType, DeviceId, Dims, Scalar, Value};
use crate::error::{Error, Result, bail};
use crate::graph::{LoopResult, Round, Tensor};
use crate::plan::Staged;
use crate::session::feed::FedValues;
use crate::session::{Effects, Session};

/// The rows that a stack has at first, if the number of rounds is not known. They double when they are full.
const FIRST_CAPACITY: usize = 64;
/// Placement counts a body's work this often at most, so that one plan serves all longer loops.
const MAX_REPEATS: usize = 64;

/// For the body of a loop that itself runs `outer_repeats` times.
pub fn repeats_within(outer_repeats: usize, count: usize) -> usize {
    outer_repeats.saturating_mul(count).min(MAX_REPEATS).next_power_of_two()
}

pub struct LoopRunner {
    pub(super) round: Round,
    pub(super) results: Vec<LoopResult>,
    pub(super) body: Paths,
    pub(super) test: Paths,
}

/// A loop that is running.
pub(super) struct Looping<'a> {
    pub session: &'a Session,
    pub runner: &'a LoopRunner,
    outer: Invocation<'a>,
    /// The most rounds that it may run.
    pub count: usize,
    pub done: usize,
    /// Its test has failed.
    pub is_over: bool,
    pub state: Vec<Value>,
    /// The values of the sliced and the captured tensors.
    invariants: Vec<Value>,
    /// Empty until the first round has made them.
    pub stacks: Vec<Value>,
    pub capacity: usize,
    pub fed: FedValues<'a>,
}

impl LoopRunner {
    pub fn new(round: Round, results: Vec<LoopResult>) -> LoopRunner {
        LoopRunner { round, results, body: Paths::default(), test: Paths::default() }
    }

    /// `inputs` are the values for [`Round::inputs`]. It gives one for each result.
    pub fn run(
        &self,
        session: &Session,
        node: &Tensor,
        inputs: Vec<Value>,
        outer: Invocation,
    ) -> Result<Vec<Value>> {
        let run = || {
            let mut looping = Looping::new(session, self, inputs, outer)?;
            looping.run_rounds(node)?;
            looping.results()
        };
        run().map_err(|error| match error {
            Error::Invalid(_) | Error::OutOfMemory(_) => {
                Error::Call { function: node.op.name(), error: Box::new(error) }
                    .built_at(node.origin.as_ref())
            }
            has_its_line => has_its_line,
        })
    }

    /// The rows that its stacks have at first, in a loop of at most `count` rounds.
    pub(super) fn first_capacity(&self, count: usize) -> usize {
        if self.round.test.is_some() { FIRST_CAPACITY } else { count }
    }

    pub(super) fn has_stacks(&self) -> bool {
        self.round.outputs.len() > self.round.carried.len()
    }
}

impl<'a> Looping<'a> {
    fn new(
        session: &'a Session,
        runner: &'a LoopRunner,
        mut inputs: Vec<Value>,
        outer: Invocation<'a>,
    ) -> Result<Looping<'a>> {
        let round = &runner.round;
        let invariants = inputs.split_off(1 + round.carried.len());
        let state = inputs.split_off(1);
        let given_count = inputs[0].to_host()?.get(0).as_int();
        let Ok(count) = usize::try_from(given_count) else {
            bail!("the count of rounds cannot be {given_count}")
        };
        if let Some(odd) =
            invariants[..round.sliced.len()].iter().find(|whole| whole.dims.first() != Some(&count))
        {
            bail!("all of `xs` must have {count} rows, but one has the shape {}", odd.shape());
        }
        let capacity = runner.first_capacity(count);
        let fed = FedValues::default();
        Ok(Looping {
            session,
            runner,
            outer,
            count,
            done: 0,
            is_over: false,
            state,
            invariants,
            stacks: Vec::new(),
            capacity,
            fed,
        })
    }

    fn run_rounds(&mut self, node: &Tensor) -> Result<()> {
        let session = self.session;
        self.step()?;
        if session.current_probe().is_none() {
            return self.run_rest();
        }
        // A probe sees the steps of the first round, and the other rounds as one.
        let started = Instant::now();
        session.without_probe(|| self.run_rest())?;
        if self.done > 1 {
            let device = self.state.iter().chain(&self.stacks).map(|value| value.buffer.home()).next();
            session.report_rounds(node, self.done - 1, device.unwrap_or(DeviceId::HOST), started)?;
        }
        Ok(())
    }

    fn run_rest(&mut self) -> Result<()> {
        let mut may_be_small = true;
        while self.has_rounds_left() {
            self.step()?;
            may_be_small = may_be_small && self.run_as_small_loop()?;
        }
        Ok(())
    }

    pub fn has_rounds_left(&self) -> bool {
        self.done < self.count && !self.is_over
    }

    /// Runs the test, and one round if that holds.
    fn step(&mut self) -> Result<()> {
        let LoopRunner { round, body, test, .. } = self.runner;
        self.session.devices.resources.console.interrupt.check()?;
        if !self.has_rounds_left() {
            return Ok(());
        }
        self.make_room()?;
        self.bind()?;
        if let Some(predicate) = &round.test {
            let invocation = Invocation { unbinds: false, ..self.invocation(&[]) };
            let holds = self.invoke(test, std::slice::from_ref(predicate), invocation)?.remove(0);
            self.is_over = holds.expect("a test has a value").to_host()?.get(0) == Scalar::Bool(false);
            if self.is_over {
                return Ok(());
            }
        }
        let shapes: Vec<Dims> = self.state.drain(..).map(|value| value.dims).collect();
        let outputs = self.invoke(body, &round.outputs, self.invocation(&self.stacks))?;
        self.state = outputs.into_iter().flatten().collect();
        self.stacks = self.state.split_off(shapes.len());
        if let Some((before, after)) =
            shapes.iter().zip(&self.state).find(|(before, after)| **before != after.dims)
        {
            bail!("the state must keep its shape, but a round turned {before:?} into {:?}", after.dims);
        }
        self.done += 1;
        Ok(())
    }

    /// The position of the next round along the sliced tensors and the stacks.
    pub fn position(&self) -> usize {
        if self.runner.round.is_reversed { self.count - 1 - self.done } else { self.done }
    }

    /// Gives each stand-in its value for the next round.
    pub fn bind(&self) -> Result<()> {
        let round = &self.runner.round;
        // A loop without end only wraps around.
        let position = self.position() % (1 << (8 * round.position.dtype.width() - 1));
        self.fed.bind(
            &round.position,
            Array::scalar(round.position.dtype, Scalar::Int(position as i128))?.into(),
        );
        if self.runner.has_stacks() {
            self.fed.bind(
                &round.capacity,
                Array::full(DType::Bool, &[self.capacity, 0], Scalar::Bool(false))?.into(),
            );
        }
        let stand_ins = round.carried.iter().chain(&round.sliced).chain(&round.captured);
        for ((_, stand_in), value) in stand_ins.zip(self.state.iter().chain(&self.invariants)) {
            self.fed.bind(stand_in, value.clone());
        }
        Ok(())
    }

    pub fn invocation<'b>(&'b self, stacks: &'b [Value]) -> Invocation<'b> {
        Invocation {
            fed: &self.fed,
            effects: Effects::Discard,
            prints: self.outer.prints,
            repeats: repeats_within(self.outer.repeats, self.count),
            stacks,
            may_fall_back: self.outer.may_fall_back && self.done == 0,
            unbinds: true,
        }
    }

    fn invoke(&self, paths: &Paths, fetches: &[Tensor], invocation: Invocation) -> Result<Values> {
        let trace = || {
            let mut staged = Staged::default();
            staged.is_plain = self.session.is_unfused;
            let mut traced = self.session.trace_in_stages(fetches, &self.fed, &mut staged)?;
            // A variable's new value is one of the outputs.
            traced.trace.updates.clear();
            Ok(traced)
        };
        paths.run(self.session, invocation, |_| true, trace)
    }

    fn make_room(&mut self) -> Result<()> {
        if self.done == self.capacity {
            self.change_stacks(|stack| Tensor::concat(&[stack.clone(), stack], 0))?;
            self.capacity *= 2;
        }
        Ok(())
    }

    fn change_stacks(&mut self, change: impl Fn(Tensor) -> Result<Tensor>) -> Result<()> {
        let graph = &self.session.graph;
        for stack in &mut self.stacks {
            let changed = graph.detached(|| change(graph.constant(stack.clone())))?;
            *stack = self.session.dry_run(&[changed], &Vec::new())?.remove(0).expect("it has a value");
        }
        Ok(())
    }

    fn results(mut self) -> Result<Vec<Value>> {
        let round = &self.runner.round;
        let rounds = self.done;
        if rounds == 0 {
            self.stacks =
                round.outputs[round.carried.len()..].iter().map(empty_stack).collect::<Result<_>>()?;
        } else if rounds < self.capacity {
            self.change_stacks(|stack| stack.narrow(0, None, Some(rounds as isize)))?;
        }
        let mut stacks = self.stacks.into_iter();
        let value_of = |result: &LoopResult| match result {
            LoopResult::Last(position) => Ok(self.state[round.carried_at(*position)].clone()),
            LoopResult::Stacked(_) => Ok(stacks.next().expect("each has a stack")),
            LoopResult::Rounds => Ok(Array::scalar(DType::I64, Scalar::Int(rounds as i128))?.into()),
        };
        self.runner.results.iter().map(value_of).collect()
    }
}

/// With no round to tell them, the extents that are not known count as 0.
fn empty_stack(stack: &Tensor) -> Result<Value> {
    let extents = stack.shape.extents().unwrap_or(&[None]);
    let dims: Dims = extents.iter().map(|extent| extent.unwrap_or(0)).collect();
    Ok(Array::from_scalars(stack.dtype, &dims, [])?.into())
}

//! Hands the rest of a loop to the host's scalar interpreter, if its body and its test are each one small plan there.

use std::rc::Rc;

use super::Paths;
use super::looping::Looping;
use crate::array::{DeviceId, Value};
use crate::error::Result;
use crate::evaluator::native::{Role, RoundPlan, SmallLoop};
use crate::graph::Tensor;
use crate::session::cache::Compiled;
use crate::session::execute::params_of;

/// Fewer do not repay the unrolling.
const MIN_ROUNDS: usize = 8;

/// A plan, with its arguments for the next round.
struct Arguments {
    compiled: Rc<Compiled>,
    inputs: Vec<(Role, Value)>,
    params: Vec<u64>,
}

impl Arguments {
    fn round_plan(&self) -> RoundPlan<'_> {
        RoundPlan { plan: &self.compiled.plan, inputs: &self.inputs, params: &self.params }
    }
}

impl Looping<'_> {
    /// Runs the rounds that the stacks have room for. It says whether it may be worth asking again.
    pub(super) fn run_as_small_loop(&mut self) -> Result<bool> {
        let round = &self.runner.round;
        let end = if self.runner.has_stacks() { self.count.min(self.capacity) } else { self.count };
        let is_on_host = |value: &Value| value.buffer.home() == DeviceId::HOST;
        if self.is_over || self.session.is_unfused || !self.stacks.iter().all(is_on_host) {
            return Ok(false);
        }
        if end - self.done < MIN_ROUNDS {
            return Ok(true);
        }
        self.bind()?;
        let Some(body) = self.arguments(&self.runner.body)? else { return Ok(false) };
        let test = self.arguments(&self.runner.test)?;
        if test.is_some() != round.test.is_some() {
            return Ok(false);
        }
        let small = SmallLoop {
            body: body.round_plan(),
            test: test.as_ref().map(Arguments::round_plan),
            state: &self.state,
            stacks: &self.stacks,
            positions: if round.is_reversed { 0..end - self.done } else { self.done..end },
            is_reversed: round.is_reversed,
        };
        let resources = &self.session.devices.resources;
        let Some((rounds, state)) = small.run(&resources.checks, &resources.console.interrupt)? else {
            return Ok(false);
        };
        self.done += rounds;
        self.is_over = self.done < end;
        self.state = state;
        Ok(true)
    }

    /// `None` unless the latest program is a single stage on the host.
    fn arguments(&self, paths: &Paths) -> Result<Option<Arguments>> {
        let Some(program) = paths.latest().filter(|program| program.steps.len() == 1) else {
            return Ok(None);
        };
        let (step, stage) = program.last_stage();
        let prepared = program.prepare(self.session, step, stage, self.invocation(&[]));
        let values = self.fed.values_of(&prepared.inputs, &self.session.devices.resources.console)?;
        let compiled = self.session.compiled(&prepared, &values)?;
        // An offset that is out of range is an error only if the next round runs.
        let params = params_of(&compiled.plan, &values, &prepared).ok();
        let Some(params) = params.filter(|_| compiled.devices.iter().all(|&device| device == DeviceId::HOST))
        else {
            return Ok(None);
        };
        let inputs = prepared.inputs.iter().map(|input| self.role_of(input)).zip(values).collect();
        Ok(Some(Arguments { compiled, inputs, params: params.into_vec() }))
    }

    fn role_of(&self, input: &Tensor) -> Role {
        let round = &self.runner.round;
        match round.carried.iter().position(|(_, stand_in)| stand_in.id == input.id) {
            Some(position) => Role::Carried(position),
            None if input.id == round.position.id => Role::Position,
            None => Role::Invariant,
        }
    }
}

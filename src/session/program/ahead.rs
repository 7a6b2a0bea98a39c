//! Plans the stages and the loop bodies of a new program before the first of them runs, as far as their shapes follow
//! from its inputs'. A device then builds all their kernels side by side, and not one stage's after another's.

use rustc_hash::FxHashMap;

use super::looping::{LoopRunner, repeats_within};
use super::{Invocation, Program, Stage, Step, Task};
use crate::array::{DeviceId, Dims};
use crate::error::Result;
use crate::graph::{HostOp, LoopResult, Tensor};
use crate::plan::{NodeId, Plan, Staged, Tracing, trace};
use crate::session::Session;
use crate::session::compile::{NewPlan, Outline};
use crate::session::placement::Place;

impl Program {
    pub(super) fn compile_ahead(&self, session: &Session, invocation: Invocation) -> Result<()> {
        let has_loop = self.steps.iter().any(|step| matches!(step.task, Task::Loop(_)));
        let is_for_host = session.is_native_only || session.device.get() == Some(DeviceId::HOST);
        if !has_loop || is_for_host || session.logs_placement.get() {
            return Ok(());
        }
        let mut planner = Planner { session, invocation, plans: Vec::new() };
        let value_of =
            |input: &Tensor| session.make_draw(input).and_then(|()| invocation.fed.value_of(input));
        planner.program(self, &|input| value_of(input).ok().as_ref().map(Outline::of));
        match session.compile_all(planner.plans) {
            // The stage that the device is unfit for can fall back when it runs.
            Err(error) if error.unfit().is_some() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

/// Its methods give `None` where it can see no further. An error is left for the run to meet.
struct Planner<'a> {
    session: &'a Session,
    invocation: Invocation<'a>,
    plans: Vec<NewPlan>,
}

fn on_host(dims: &[usize]) -> Outline {
    Outline { dims: dims.into(), home: DeviceId::HOST, is_on_host: true }
}

impl Planner<'_> {
    fn program(
        &mut self,
        program: &Program,
        input: &dyn Fn(&Tensor) -> Option<Outline>,
    ) -> Option<Vec<Outline>> {
        let mut outlines: FxHashMap<NodeId, Outline> = FxHashMap::default();
        let mut written = Vec::new();
        for step in &program.steps {
            let outline =
                |node: &NodeId| outlines.get(node).cloned().or_else(|| input(&program.source(*node)));
            let reads: Vec<Outline> = step.reads.iter().map(outline).collect::<Option<_>>()?;
            written = match &step.task {
                Task::Stage(stage) => self.stage(program, step, stage, &reads)?,
                Task::Loop(runner) => {
                    let node = program.source(step.writes[0]);
                    self.rounds(runner, node.inputs[0].known_rounds(), &reads)?
                }
                Task::Check(_) | Task::Print(_) | Task::Host(HostOp::Download) => {
                    vec![Outline { is_on_host: true, ..reads[0].clone() }]
                }
                Task::Host(_) => return None,
            };
            outlines.extend(step.writes.iter().copied().zip(written.iter().cloned()));
        }
        Some(written)
    }

    fn stage(
        &mut self,
        program: &Program,
        step: &Step,
        stage: &Stage,
        reads: &[Outline],
    ) -> Option<Vec<Outline>> {
        let prepared = program.prepare(self.session, step, stage, self.invocation);
        let key = self.session.key_for(&prepared, reads.iter().cloned());
        let outputs = |plan: &Plan, places: &[Place]| {
            let outputs = plan.outputs.iter().flatten().zip(stage.trace.outputs.iter().flatten());
            let outline = |((buffer, dims), &node): (&(usize, Dims), &NodeId)| {
                let home = places[node].device;
                let computed = Outline { dims: dims.clone(), home, is_on_host: home == DeviceId::HOST };
                reads.get(*buffer).map_or(computed, |input| Outline { dims: dims.clone(), ..*input })
            };
            outputs.map(outline).collect()
        };
        if let Some(compiled) = prepared.structure.plan(&key) {
            return Some(outputs(&compiled.plan, &compiled.places));
        }
        let new = self.session.new_plan(&prepared, key).ok()?;
        let outlines = outputs(&new.plan, &new.places);
        self.plans.push(new);
        Some(outlines)
    }

    /// `reads` are for [`Round::inputs`](crate::graph::Round::inputs).
    fn rounds(
        &mut self,
        runner: &LoopRunner,
        known_rounds: Option<usize>,
        reads: &[Outline],
    ) -> Option<Vec<Outline>> {
        let round = &runner.round;
        let rows = round.sliced.first().and_then(|_| reads[1 + round.carried.len()].dims.first().copied());
        let count =
            known_rounds.or(rows).or(round.test.as_ref().map(|_| usize::MAX)).filter(|&count| count > 0)?;
        let capacity = runner.first_capacity(count);
        let stand_ins = round.carried.iter().chain(&round.sliced).chain(&round.captured);
        let mut bound: FxHashMap<u64, Outline> =
            stand_ins.map(|(_, stand_in)| stand_in.id).zip(reads[1..].iter().cloned()).collect();
        bound.extend([(round.position.id, on_host(&[])), (round.capacity.id, on_host(&[capacity, 0]))]);

        if runner.body.latest().is_none() {
            let Tracing::Done(mut traced) = trace(&round.outputs, &Staged::default()).ok()? else {
                return None;
            };
            traced.trace.updates.clear();
            runner.body.add(&traced).ok()?;
        }
        let outer_repeats = self.invocation.repeats;
        self.invocation.repeats = repeats_within(outer_repeats, count);
        let input =
            |tensor: &Tensor| bound.get(&tensor.id).cloned().or_else(|| Some(Outline::of(&tensor.stored()?)));
        let outputs = self.program(&*runner.body.latest()?, &input);
        self.invocation.repeats = outer_repeats;

        let mut state = outputs.filter(|_| round.test.is_none())?;
        let mut stacks = state.split_off(round.carried.len()).into_iter();
        let outline = |result: &LoopResult| match result {
            LoopResult::Last(position) => Some(state[round.carried_at(*position)].clone()),
            LoopResult::Stacked(_) => stacks.next(),
            LoopResult::Rounds => Some(on_host(&[])),
        };
        runner.results.iter().map(outline).collect()
    }
}

//! Runs that start from kept values, and keep more. A loop that rebinds its tensors then computes each round once.
//!
//! `cone` finds what a run would compute, `choice` what is worth keeping, and `outcome` what follows from that.
//! `view` says which values a run may take, and `pattern` spares the rounds of a loop their tracing.
//!
//! Keeping is never more than an attempt: if it fails, the run is made without it, and so has only its own errors.

mod choice;
mod cone;
mod outcome;
mod pattern;
mod random;
mod view;

use std::cell::{Cell, OnceCell};

use smallvec::SmallVec;

use super::feed::FedValues;
use super::program::Paths;
use super::{Effects, Session};
use crate::array::Value;
use crate::error::{Error, Result};
use crate::graph::{Kept, NEVER, Reason, Status, Tensor, VariableSet};
use crate::plan::Staged;
use choice::Choice;
use cone::Cone;
use outcome::Keep;
pub use pattern::Patterns;
pub use view::Purpose;
use view::View;

/// A fetch beyond these that is also kept is listed twice, which costs less than finding it.
const MAX_SEARCHED_FETCHES: usize = 16;

type Values = Vec<Option<Value>>;

/// How far keeping got with a run.
enum Attempt {
    Done(Values),
    /// The fetches have yet to run. `staged` is `None` if there are new values to start from.
    Remains {
        staged: Option<Staged>,
        may_remember: bool,
    },
}

impl Session {
    pub(super) fn run_fed(
        &self,
        fetches: &[Tensor],
        fed: &FedValues,
        purpose: Purpose,
        effects: Effects,
    ) -> Result<Values> {
        let view = self.view(fetches, purpose, effects);
        if !fetches.is_empty() && fetches.iter().all(|fetch| view.sees(fetch)) {
            return Ok(fetches.iter().map(|fetch| fetch.kept().map(|kept| kept.value.clone())).collect());
        }
        if let Some(prepared) = self.recall(fetches).filter(|prepared| view.has_all(&prepared.inputs)) {
            let values = self.execute(&prepared, fed, effects)?;
            if purpose == Purpose::Read {
                self.keep_fetches(fetches, &values, &prepared.inputs, view);
            }
            return Ok(values);
        }
        let paths = self.cache.borrow().recall_paths(fetches).filter(|_| !self.graph.has_hooks());
        if let Some(paths) = paths {
            return self.run_paths(&paths, fetches, fed, purpose, view, effects);
        }
        if view.is_blind() {
            return self.trace_and_run(fetches, fed, Staged::default(), effects, true);
        }
        match self.run_and_keep(fetches, purpose, view)? {
            Attempt::Done(values) => Ok(values),
            Attempt::Remains { staged, may_remember } => {
                let staged = staged.unwrap_or_else(|| outcome::staged(&Cone::new(fetches.iter(), view)));
                self.trace_and_run(fetches, fed, staged, effects, may_remember)
            }
        }
    }

    /// For fetches that took several plans when they ran before.
    fn run_paths(
        &self,
        paths: &Paths,
        fetches: &[Tensor],
        fed: &FedValues,
        purpose: Purpose,
        view: View,
        effects: Effects,
    ) -> Result<Values> {
        let trace = || {
            let traced = self.trace(fetches, fed, &mut outcome::staged(&Cone::new(fetches.iter(), view)))?;
            if effects == Effects::Apply {
                self.announce(fetches, &traced);
            }
            Ok(traced)
        };
        let values = paths.run(
            self,
            self.invocation(fed, effects),
            |program| view.has_all(&program.inputs()),
            trace,
        )?;
        if let Some(program) = paths.latest().filter(|_| purpose == Purpose::Read) {
            self.keep_fetches(fetches, &values, &program.inputs(), view);
        }
        Ok(values)
    }

    /// Computes and keeps what is worth it, along with the fetches if they are only read.
    fn run_and_keep(&self, fetches: &[Tensor], purpose: Purpose, view: View) -> Result<Attempt> {
        // A loop's unread tensors are computed along with a read, or they would hold on to its old values.
        let loops = &self.graph.loops;
        let is_in_loop = purpose.is_flush() || loops.has_orphans();
        let unread = OnceCell::new();
        let survey = |with_unread: bool| {
            let unread: &[Tensor] = if with_unread { unread.get_or_init(|| loops.unread()) } else { &[] };
            let cone = Cone::new(fetches.iter().chain(unread), view);
            let choice = Choice::new(&cone, fetches.len(), purpose, view);
            (cone, choice)
        };
        let (mut cone, mut choice) = survey(is_in_loop);
        // So are the other results of a loop in the graph.
        if (choice.has_history || cone.has_loop()) && !is_in_loop {
            (cone, choice) = survey(true);
        }
        let may_remember = !choice.is_provisional;
        outcome::record_run(&cone, &choice, fetches.len());
        let keeps = outcome::keeps(&cone, &choice);
        let is_read = purpose == Purpose::Read;
        if !is_read {
            self.warn_of_redrawn_past(&cone);
            if keeps.is_empty() {
                return Ok(Attempt::Remains { staged: Some(outcome::staged(&cone)), may_remember });
            }
        } else if keeps.iter().any(|keep| keep.reason == Reason::Carried) {
            loops.note_read();
        }

        let fetched = if is_read { &cone.roots[..fetches.len()] } else { &[] };
        let spare = outcome::mark_spare_values(&cone, &choice);
        let result = self.compute_keeps(&cone, fetched, keeps);
        for tensor in spare.into_iter().filter(|tensor| tensor.status() == Some(Status::Spare)) {
            tensor.set_status(Status::Orphaned);
        }
        Ok(match result? {
            Some(values) if is_read => Attempt::Done(values),
            _ => Attempt::Remains { staged: None, may_remember },
        })
    }

    /// Gives the values of the members at `fetched`, or `None` after an error that may be none of their concern.
    fn compute_keeps(&self, cone: &Cone, fetched: &[usize], keeps: Vec<Keep>) -> Result<Option<Values>> {
        let mut outputs = fetched.to_vec();
        let mut output_of = |keep: &Keep| {
            let searched = &fetched[..fetched.len().min(MAX_SEARCHED_FETCHES)];
            searched.iter().position(|&fetch| fetch == keep.position).unwrap_or_else(|| {
                outputs.push(keep.position);
                outputs.len() - 1
            })
        };
        let kept_outputs: SmallVec<[usize; 8]> = keeps.iter().map(&mut output_of).collect();
        let tensors: Vec<Tensor> =
            outputs.iter().map(|&output| cone.members[output].tensor.clone()).collect();
        let extras = &tensors[fetched.len()..];
        let will_repeat = extras.is_empty() && tensors.iter().any(|fetch| fetch.volatility.reads_variables());

        let had_unverified_checks = self.has_unverified_checks();
        let faults = self.graph.checks.faults();
        match self.run_settled(cone, &outputs, &tensors, will_repeat) {
            Ok(mut values) => {
                for (keep, output) in keeps.into_iter().zip(kept_outputs) {
                    let value = values[output].clone().expect("a settled tensor has a value");
                    self.keep(&tensors[output], value, keep.reason, keep.variables);
                }
                values.truncate(fetched.len());
                Ok(Some(values))
            }
            Err(Error::Interrupted) => Err(Error::Interrupted),
            // The fault may be an earlier run's, which is reported only once.
            Err(error) if had_unverified_checks && self.graph.checks.faults() > faults => Err(error),
            Err(_) => {
                extras.iter().for_each(|extra| extra.depth.set(NEVER));
                Ok(None)
            }
        }
    }

    fn has_unverified_checks(&self) -> bool {
        self.devices.with_unverified_checks().next().is_some()
    }

    fn keep(&self, tensor: &Tensor, value: Value, reason: Reason, variables: Option<VariableSet>) {
        tensor.keep(Kept {
            value,
            reason,
            session_device: self.device.get(),
            variables,
            faults: self.has_unverified_checks().then(|| self.graph.checks.faults()),
            status: Cell::new(Status::Held),
        });
    }

    /// For fetches that are read again after an assignment.
    fn keep_fetches(&self, fetches: &[Tensor], values: &Values, inputs: &[Tensor], view: View) {
        let variables = outcome::variables_behind(inputs.iter());
        for (fetch, value) in fetches.iter().zip(values) {
            let is_computed = fetch.volatility.reads_variables() && !fetch.op.is_input();
            if let Some(value) = value.clone().filter(|_| is_computed && view.admits(fetch, Reason::Read)) {
                self.keep(fetch, value, Reason::Read, variables.clone());
            }
        }
    }

    /// Computes the work that a loop has piled up unread. An error in it waits for whoever reads the result.
    pub fn flush(&self) -> Result<()> {
        let loops = &self.graph.loops;
        loops.start_flush();
        let purpose = Purpose::Flush { variables: loops.flushes_variables() };
        let view = self.view(&[], purpose, Effects::Apply);
        if !view.is_blind() {
            let plans_built = || self.devices.resources.stats.borrow().plans_built;
            let earlier_plans = plans_built();
            let is_idle =
                matches!(self.run_and_keep(&[], purpose, view)?, Attempt::Remains { staged: Some(_), .. });
            loops.end_flush(!is_idle && plans_built() == earlier_plans);
        }
        Ok(())
    }
}

//! Shows user-level nodes to breakpoints and to the history. It fetches them along with a run's own fetches,
//! which keeps fusion from hiding them, and calls the hooks once the run is over. It also warns of lost
//! assignments.

use rustc_hash::{FxHashMap, FxHashSet};

use super::feed::FedValues;
use super::{Effects, Session};
use crate::array::Value;
use crate::error::Result;
use crate::graph::Tensor;
use crate::plan::{Staged, Traced};

/// What one node computed.
#[derive(Clone)]
pub struct Record {
    pub tensor: Tensor,
    /// The values of its operands. One that did not run, such as an untaken branch, is `None`.
    pub inputs: Vec<Option<Value>>,
    pub value: Option<Value>,
}

impl Session {
    /// The user-level nodes of the last run, under `logs_intermediates`.
    pub fn history(&self) -> Vec<Record> {
        self.history.borrow().clone()
    }

    /// Once for each pair of lines, since a loop may build its assignments anew.
    pub(super) fn warn_of_overwritten(&self, traced: &Traced) {
        let place = |tensor: &Tensor| tensor.origin.as_ref().map_or("?".into(), ToString::to_string);
        for [lost, later] in &traced.overwritten {
            let variable = lost.inputs[0].name();
            let [first, second] = [lost, later].map(place);
            self.devices.resources.console.warn_once(
                &format!("{first} overwritten at {second}"),
                format_args!(
                    "{first}: this assignment to `{variable}` is lost, since the one at {second} overwrites \
                     it in the same run; run them apart, or read `{variable}` under `control_dependencies`"
                ),
            );
        }
    }

    pub(super) fn observed(&self, traced: &Traced) -> Vec<Tensor> {
        if !self.logs_intermediates && !self.graph.has_hooks() {
            return Vec::new();
        }
        let is_observed = |tensor: &&Tensor| {
            tensor.hook().is_some() || (self.logs_intermediates && tensor.label().is_some())
        };
        traced.members.iter().map(|(tensor, _)| tensor).filter(is_observed).cloned().collect()
    }

    pub(super) fn run_observed(
        &self,
        fetches: &[Tensor],
        observed: &[Tensor],
        traced: &Traced,
        fed: &FedValues,
        staged: &mut Staged,
    ) -> Result<Vec<Option<Value>>> {
        let members: FxHashSet<u64> = traced.members.iter().map(|(member, _)| member.id).collect();
        let operands = observed
            .iter()
            .flat_map(|tensor| tensor.operands())
            .filter(|operand| members.contains(&operand.id));
        let all: Vec<Tensor> = fetches.iter().chain(observed).chain(operands).cloned().collect();
        let traced = self.trace_in_stages(&all, fed, staged)?;
        let mut values = self.run_once(&all, traced, fed, Effects::Apply)?;

        let by_id: FxHashMap<u64, &Option<Value>> = all.iter().map(|tensor| tensor.id).zip(&values).collect();
        let value =
            |tensor: &Tensor| by_id.get(&tensor.id).map_or_else(|| tensor.stored(), |value| (*value).clone());
        let record = |tensor: &Tensor| Record {
            tensor: tensor.clone(),
            inputs: tensor.operands().iter().map(value).collect(),
            value: value(tensor),
        };
        let records: Vec<Record> = observed.iter().map(record).collect();
        if self.logs_intermediates {
            self.history.replace(records.clone());
        }
        self.call_hooks(records)?;
        values.truncate(fetches.len());
        Ok(values)
    }

    fn call_hooks(&self, records: Vec<Record>) -> Result<()> {
        self.graph.is_in_hook.set(true);
        let result = records.into_iter().try_for_each(|Record { tensor, inputs, value }| {
            tensor.hook().map_or(Ok(()), |hook| hook(&tensor, inputs, value))
        });
        self.graph.is_in_hook.set(false);
        result
    }
}

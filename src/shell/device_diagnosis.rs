//! Finds the ops that a device gets wrong. It takes the cases of `--check-device`, and gives a finding for
//! each, and for any op that feeds them and is at fault.
//!
//! The cases first run together, fused and bundled as a script's ops are. One wrong op can then spoil many:
//! those that read its result, or share its kernel or its program. So each op behind a failure runs again by
//! itself, on inputs from the host.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::array::{Array, DType, DeviceId, Scalar};
use crate::error::{Error, Result};
use crate::graph::{Op, Tensor, post_order};
use crate::runtime::Runtime;
use crate::session::{Feed, Session};

#[derive(Clone)]
pub enum Outcome {
    /// With its largest error.
    Right(f64),
    Wrong(f64),
    Failed(String),
}

/// What a failure comes from.
pub enum Blame {
    Itself,
    /// A simpler op that this one is composed from.
    Part(Tensor),
    /// It is right by itself, but not in one run with other ops.
    Neighbours,
}

pub struct Finding {
    pub tensor: Tensor,
    pub outcome: Outcome,
    pub blame: Blame,
}

pub struct Diagnosis<'a> {
    runtime: &'a Runtime,
    device: DeviceId,
    /// The host's results, by tensor id.
    expected: FxHashMap<u64, Option<Array>>,
    /// The error of a run whose two halves each gave none.
    pub joint_failure: Option<String>,
}

impl Outcome {
    fn is_right(&self) -> bool {
        matches!(self, Outcome::Right(_))
    }
}

impl<'a> Diagnosis<'a> {
    pub fn new(runtime: &'a Runtime, device: DeviceId) -> Diagnosis<'a> {
        Diagnosis { runtime, device, expected: FxHashMap::default(), joint_failure: None }
    }

    pub fn findings(&mut self, cases: &[Tensor]) -> Result<Vec<Finding>> {
        let mut outcomes = self.run_together(cases)?;
        let failed: Vec<Tensor> =
            cases.iter().filter(|case| !outcomes[&case.id].is_right()).cloned().collect();
        let mut culprits = Vec::new();
        let mut isolated = FxHashMap::default();
        for suspect in ancestors(&failed).into_iter().filter(|tensor| is_call(tensor)) {
            let outcome = self.run_isolated(suspect)?;
            if !outcome.is_right() {
                culprits.push(suspect.clone());
            }
            isolated.insert(suspect.id, outcome);
        }

        let tainted = descendants(&culprits, cases);
        let others: Vec<Tensor> = cases.iter().filter(|case| !tainted.contains(&case.id)).cloned().collect();
        if !culprits.is_empty() && failed.iter().any(|case| !tainted.contains(&case.id)) {
            outcomes.extend(self.run_together(&others)?);
        }
        outcomes.extend(isolated.into_iter().filter(|(id, _)| tainted.contains(id)));

        let case_ids: FxHashSet<u64> = cases.iter().map(|case| case.id).collect();
        let feeders = culprits.iter().filter(|culprit| !case_ids.contains(&culprit.id));
        let finding = |tensor: &Tensor| {
            let outcome = outcomes[&tensor.id].clone();
            let blame = match outcome {
                Outcome::Right(_) => Blame::Itself,
                _ if tainted.contains(&tensor.id) => {
                    wrong_part(tensor, &culprits).map_or(Blame::Itself, Blame::Part)
                }
                _ => Blame::Neighbours,
            };
            Finding { tensor: tensor.clone(), outcome, blame }
        };
        Ok(cases.iter().chain(feeders).map(finding).collect())
    }

    fn session(&self) -> Session {
        let session = self.runtime.new_session();
        session.device.set(Some(self.device));
        session.logs_placement.set(self.runtime.session.logs_placement.get());
        session
    }

    /// In one compilation, unless that fails: then the halves run apart, down to the cases that fail.
    fn run_together(&mut self, cases: &[Tensor]) -> Result<FxHashMap<u64, Outcome>> {
        let error = match self.compare(&self.session(), cases)? {
            Ok(outcomes) => return Ok(cases.iter().map(|case| case.id).zip(outcomes).collect()),
            Err(error) => error,
        };
        if cases.len() <= 1 {
            return Ok(cases.iter().map(|case| (case.id, Outcome::Failed(error.clone()))).collect());
        }
        let (first, second) = cases.split_at(cases.len() / 2);
        let mut outcomes = self.run_together(first)?;
        outcomes.extend(self.run_together(second)?);
        if outcomes.values().all(Outcome::is_right) {
            self.joint_failure.get_or_insert(error);
        }
        Ok(outcomes)
    }

    fn run_isolated(&mut self, call: &Tensor) -> Result<Outcome> {
        let mut session = self.session();
        session.offloaded = Some(own_nodes(call).iter().map(|node| node.id).collect());
        let outcomes = self.compare(&session, std::slice::from_ref(call))?;
        Ok(outcomes.map_or_else(Outcome::Failed, |mut outcomes| outcomes.remove(0)))
    }

    /// The inner error is that of the run on the device.
    fn compare(&mut self, session: &Session, tensors: &[Tensor]) -> Result<Result<Vec<Outcome>, String>> {
        self.compute_expected(tensors)?;
        let results = arrays_of(session, tensors);
        // A check that failed on the device belongs to this run, and must not be raised in the next.
        let settled = self.runtime.devices.synchronize();
        let results = match results.and_then(|results| settled.map(|()| results)) {
            Ok(results) => results,
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => return Ok(Err(error.to_string())),
        };
        let outcome = |(tensor, got): (&Tensor, Option<Array>)| {
            let both = got.as_ref().zip(self.expected[&tensor.id].as_ref());
            let error = both.map_or(0.0, |(got, expected)| max_error(got, expected));
            if error <= tolerance(tensor.dtype) { Outcome::Right(error) } else { Outcome::Wrong(error) }
        };
        Ok(Ok(tensors.iter().zip(results).map(outcome).collect()))
    }

    /// In the slowest and plainest way.
    fn compute_expected(&mut self, tensors: &[Tensor]) -> Result<()> {
        let is_new = |tensor: &&Tensor| !self.expected.contains_key(&tensor.id);
        let new: Vec<Tensor> = tensors.iter().filter(is_new).cloned().collect();
        let mut reference = self.runtime.new_session().native_only();
        reference.is_unfused = true;
        self.expected.extend(new.iter().map(|tensor| tensor.id).zip(arrays_of(&reference, &new)?));
        Ok(())
    }
}

fn arrays_of(session: &Session, tensors: &[Tensor]) -> Result<Vec<Option<Array>>> {
    let values = session.dry_run(tensors, &Feed::new())?;
    values.into_iter().map(|value| value.map(|value| value.to_host()).transpose()).collect()
}

/// Whether it is the result of a script's call that computes something.
fn is_call(tensor: &Tensor) -> bool {
    tensor.label().is_some() && !tensor.op.is_input()
}

/// With the tensors themselves, each after its inputs.
pub fn ancestors(tensors: &[Tensor]) -> Vec<&Tensor> {
    post_order(tensors, |tensor| &tensor.inputs[..])
}

/// The ids of the sources, and of all that reads them on the way to `results`.
fn descendants(sources: &[Tensor], results: &[Tensor]) -> FxHashSet<u64> {
    let mut found: FxHashSet<u64> = sources.iter().map(|source| source.id).collect();
    for tensor in ancestors(results) {
        if tensor.inputs.iter().any(|input| found.contains(&input.id)) {
            found.insert(tensor.id);
        }
    }
    found
}

/// The primitives that a call added to its operands.
fn own_nodes(call: &Tensor) -> Vec<&Tensor> {
    let earlier: FxHashSet<u64> = ancestors(call.operands()).iter().map(|tensor| tensor.id).collect();
    let mut nodes = ancestors(std::slice::from_ref(call));
    nodes.retain(|node| !earlier.contains(&node.id) && !node.op.is_input());
    nodes
}

/// The simplest of the wrong ops whose primitives are all among this one's.
#[allow(clippy::mutable_key_type, reason = "an op is hashed by what never changes")]
fn wrong_part(call: &Tensor, culprits: &[Tensor]) -> Option<Tensor> {
    let primitives = |call: &Tensor| -> FxHashSet<(Op, DType)> {
        own_nodes(call).iter().map(|node| (node.op.clone(), node.dtype)).collect()
    };
    let whole = primitives(call);
    let others = culprits.iter().filter(|culprit| culprit.function() != call.function());
    let parts = others.map(|culprit| (culprit, primitives(culprit)));
    let parts = parts.filter(|(_, part)| part.len() < whole.len() && part.is_subset(&whole));
    parts.min_by_key(|(_, part)| part.len()).map(|(culprit, _)| culprit.clone())
}

/// The largest difference, relative to the expected value where that is above 1.
fn max_error(got: &Array, expected: &Array) -> f64 {
    let difference = |(got, expected): (Scalar, Scalar)| match (got.as_complex(), expected.as_complex()) {
        (a, b) if got == expected || (a.is_nan() && b.is_nan()) => 0.0,
        (a, b) if a.is_finite() && b.is_finite() && a != b => (a - b).norm() / b.norm().max(1.0),
        _ => f64::INFINITY,
    };
    if got.dims() == expected.dims() {
        got.scalars().zip(expected.scalars()).map(difference).fold(0.0, f64::max)
    } else {
        f64::INFINITY
    }
}

/// Room for sums in another order, and for the error that OpenCL allows its maths functions.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 | DType::C64 => 1e-4,
        DType::F64 | DType::C128 => 1e-12,
        _ => 0.0,
    }
}

//! Traces a run's graph, and first computes the values that its structure depends on: the predicates of `cond`,
//! shapes that are data, and host ops. These stages change nothing, so the run sees the same state as they did.

use rustc_hash::FxHashSet;

use super::feed::FedValues;
use super::{Effects, Session};
use crate::array::{Array, DType, Scalar, Value};
use crate::error::Result;
use crate::graph::{HostOp, Op, Tensor};
use crate::plan::{Staged, Traced, Tracing, trace};

impl Session {
    pub(super) fn trace_in_stages(
        &self,
        fetches: &[Tensor],
        fed: &FedValues,
        staged: &mut Staged,
    ) -> Result<Traced> {
        loop {
            match trace(fetches, staged)? {
                Tracing::Done(traced) => return Ok(traced),
                Tracing::Needs(needs) => self.run_stage(&needs, fed, staged)?,
            }
        }
    }

    fn run_stage(&self, needs: &[Tensor], fed: &FedValues, staged: &mut Staged) -> Result<()> {
        let fetches: Vec<Tensor> = needs.iter().flat_map(sources).cloned().collect();
        let Tracing::Done(traced) = trace(&fetches, staged)? else {
            unreachable!("a need can be met at once")
        };
        let values = self.execute(&self.prepare(&fetches, traced), fed, Effects::Discard)?;
        let mut arrays = values.into_iter().flatten().map(|value| value.to_host());
        for need in needs {
            let own: Vec<Array> = arrays.by_ref().take(sources(need).len()).collect::<Result<_>>()?;
            let array = match need.op {
                Op::Host(op) => run_on_host(op, &own)?,
                _ => own[0].clone(),
            };
            staged.insert(need.id, Value::from(array));
        }
        Ok(())
    }
}

/// What must be computed to meet a need.
fn sources(need: &Tensor) -> &[Tensor] {
    if matches!(need.op, Op::Host(_)) { &need.inputs } else { std::slice::from_ref(need) }
}

fn run_on_host(op: HostOp, inputs: &[Array]) -> Result<Array> {
    let keeps: Vec<bool> = match op {
        HostOp::FlatNonzero => inputs[0].bytes().iter().map(|&byte| byte != 0).collect(),
        HostOp::SetDiff => {
            // NaN equals nothing, and the two zeros are one value.
            let key = |scalar: Scalar| match scalar {
                Scalar::Float(value) => (!value.is_nan()).then(|| (value + 0.0).to_bits().into()),
                other => Some(other.as_int()),
            };
            let present: FxHashSet<i128> = inputs[1].scalars().filter_map(key).collect();
            inputs[0].scalars().map(|scalar| key(scalar).is_none_or(|key| !present.contains(&key))).collect()
        }
    };
    let positions: Vec<i64> =
        (0..).zip(keeps).filter(|(_, keep)| *keep).map(|(position, _)| position).collect();
    Array::from_slice(DType::I64, &[positions.len()], &positions)
}

//! Each round of a loop builds new nodes in the same pattern. A fingerprint of the cone finds the trace that an
//! earlier round gave, so that the round is not traced again.

use std::hash::{Hash, Hasher};
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::cone::Cone;
use super::{Values, outcome};
use crate::error::Result;
use crate::graph::{Op, Tensor};
use crate::session::cache::Structure;
use crate::session::feed::FedValues;
use crate::session::prepared::Prepared;
use crate::session::{Effects, MAX_DECISIONS_TO_REMEMBER_AT_ONCE, Session};

/// A full table is emptied.
const MAX_PATTERNS: usize = 256;
/// The pattern of a larger cone is not worth its memory: its run takes far longer than its trace.
const MAX_MEMBERS: usize = 1 << 14;

/// By fingerprint, a structure and the positions of its inputs in the cone.
#[derive(Default)]
pub struct Patterns(FxHashMap<u128, (Weak<Structure>, Vec<usize>)>);

/// Gathers all that is hashed, for a hash that is wide enough to stand for it.
struct Recorder(Vec<u8>);

impl Hasher for Recorder {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxh3_128(&self.0) as u64
    }
}

/// `None` if the trace depends on more than the pattern, such as on the value of a predicate.
fn fingerprint(cone: &Cone, outputs: &[usize]) -> Option<u128> {
    if cone.members.len() > MAX_MEMBERS {
        return None;
    }
    let mut recorder = Recorder(Vec::with_capacity(64 * cone.members.len()));
    outputs.hash(&mut recorder);
    for (position, member) in cone.members.iter().enumerate() {
        let tensor = member.tensor;
        (member.is_kept, tensor.dtype).hash(&mut recorder);
        if member.is_kept {
            continue;
        }
        let has_computed_extent = tensor.op.extents().iter().any(|extent| extent.value().is_some());
        let is_decision = tensor.op == Op::Cond && !tensor.is_speculative();
        if has_computed_extent || is_decision || matches!(tensor.op, Op::Custom(..)) {
            return None;
        }
        (&tensor.op, tensor.device).hash(&mut recorder);
        recorder.write_usize(tensor.computed_inputs().len());
        cone.inputs(position).iter().for_each(|&input| recorder.write_usize(input));
    }
    Some(xxh3_128(&recorder.0))
}

impl Session {
    /// Runs settled fetches, which are the cone's members at `outputs`.
    pub(super) fn run_settled(
        &self,
        cone: &Cone,
        outputs: &[usize],
        fetches: &[Tensor],
        will_repeat: bool,
    ) -> Result<Values> {
        let fed = &FedValues::default();
        let fingerprint = fingerprint(cone, outputs);
        let prepared = match fingerprint
            .and_then(|fingerprint| self.patterns.borrow().find(fingerprint, cone, fetches))
        {
            Some(prepared) => prepared,
            None => {
                let traced = self.trace_in_stages(fetches, fed, &mut outcome::staged(cone))?;
                if traced.trace.has_barriers() || !traced.decisions.is_empty() {
                    return match will_repeat && traced.decisions.len() <= MAX_DECISIONS_TO_REMEMBER_AT_ONCE {
                        true => self.run_and_remember(fetches, traced, fed),
                        false => self.run_once(fetches, traced, fed, Effects::Apply),
                    };
                }
                let prepared = self.prepare(fetches, traced);
                if let Some(fingerprint) = fingerprint {
                    self.patterns.borrow_mut().add(fingerprint, cone, &prepared);
                }
                prepared
            }
        };
        if will_repeat {
            self.remember(fetches, &prepared);
        }
        self.execute(&prepared, fed, Effects::Apply)
    }
}

impl Patterns {
    fn find<'a>(&self, fingerprint: u128, cone: &Cone, fetches: &'a [Tensor]) -> Option<Prepared<'a>> {
        let (structure, positions) = self.0.get(&fingerprint)?;
        let inputs = positions.iter().map(|&position| cone.members[position].tensor.clone());
        Some(Prepared::new(fetches, structure.upgrade()?, inputs.collect()))
    }

    fn add(&mut self, fingerprint: u128, cone: &Cone, prepared: &Prepared) {
        if self.0.len() >= MAX_PATTERNS {
            self.0.clear();
        }
        let positions = prepared.inputs.iter().map(|input| cone.position_of(input)).collect();
        self.0.insert(fingerprint, (Rc::downgrade(&prepared.structure), positions));
    }
}

//! Scatter-add. It takes indices and updates, and adds the updates into a target that an earlier step filled.
//! One thread adds all the updates of a line, in order, so the sums are the same in every run.

use super::launch::{Address, HostTask};
use super::scalar_ops::{Number, with_compute_type};
use crate::array::ComputeType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::graph::Binary;
use crate::plan::Scatter;

/// The work for one update, in additions.
const UPDATE_COST: usize = 4;

pub struct ScatterAdd {
    pub scatter: Scatter,
    pub compute_type: ComputeType,
}

impl ScatterAdd {
    /// Adds the `[count, inner]` updates of one outer position to its `[len, inner]` part of the target.
    fn add<T: Number>(&self, indices: &[i64], updates: &[T], target: &mut [T]) {
        let inner = self.scatter.target.inner;
        if inner == 1 {
            for (&index, &update) in indices.iter().zip(updates) {
                let sum = &mut target[index as usize];
                *sum = sum.binary(Binary::Add, update);
            }
        } else if self.scatter.per_element {
            for (indices, updates) in indices.chunks_exact(inner).zip(updates.chunks_exact(inner)) {
                for (column, (&index, &update)) in indices.iter().zip(updates).enumerate() {
                    let sum = &mut target[index as usize * inner + column];
                    *sum = sum.binary(Binary::Add, update);
                }
            }
        } else {
            for (&index, updates) in indices.iter().zip(updates.chunks_exact(inner)) {
                let sums = &mut target[index as usize * inner..][..inner];
                for (sum, &update) in sums.iter_mut().zip(updates) {
                    *sum = sum.binary(Binary::Add, update);
                }
            }
        }
    }
}

impl HostTask for ScatterAdd {
    unsafe fn run(&self, host: Host, buffers: &[Address], _: &[u64]) -> Result<()> {
        let Scatter { target, count, per_element, .. } = self.scatter;
        let updates_len = count * target.inner;
        let target_len = target.len * target.inner;
        host.threads.share(target.outer, UPDATE_COST * target.count() * count, |positions| {
            for outer in positions {
                // SAFETY: the buffers have the shapes that `Scatter` describes, and of the one that is
                // written, each position along the outer axis goes to one thread.
                with_compute_type!(self.compute_type, T => unsafe {
                    let indices = if per_element {
                        buffers[0].slice(outer * updates_len, updates_len)
                    } else {
                        buffers[0].slice(0, count)
                    };
                    let updates = buffers[1].slice(outer * updates_len, updates_len);
                    self.add::<T>(indices, updates, buffers[2].slice_mut(outer * target_len, target_len));
                });
            }
        });
        Ok(())
    }
}

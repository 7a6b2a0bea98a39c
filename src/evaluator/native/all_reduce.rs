//! Sums a buffer over the ranks of an MPI job. It takes this rank's values, and gives every rank the sums.

use super::launch::{Address, HostTask};
use crate::array::ComputeType;
use crate::error::Result;
use crate::evaluator::Host;
use crate::world;

pub struct AllReduce {
    pub purpose: String,
    pub compute_type: ComputeType,
    pub byte_len: usize,
}

impl HostTask for AllReduce {
    unsafe fn run(&self, host: Host, buffers: &[Address], _: &[u64]) -> Result<()> {
        // SAFETY: this is all of the step's input.
        let values = unsafe { buffers[0].slice(0, self.byte_len) };
        // SAFETY: this is the step's output, which is as long as its input.
        let sums = unsafe { buffers[1].slice_mut(0, self.byte_len) };
        host.threads.copy(values, sums);
        world::sum(&self.purpose, self.compute_type, sums, &host.threads.interrupt)
    }
}

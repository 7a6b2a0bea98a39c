//! The step that sums a buffer over the ranks of an MPI job.

use crate::array::{Buffer, ComputeType};
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::world;

pub struct Sum {
    pub purpose: String,
    pub compute_type: ComputeType,
}

impl Executable for Sum {
    fn run(&self, host: Host, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (own, start) = (buffers[0].host()?.bytes(), buffers[1].host()?.start());
        // SAFETY: this step produces the second buffer, which is as long as the first.
        let total = unsafe { std::slice::from_raw_parts_mut(start, own.len()) };
        host.threads.copy(own, total);
        world::sum(&self.purpose, self.compute_type, total, &host.threads.interrupt)
    }
}

//! Evaluators run a plan's steps. There are two kinds, `native` and `opencl`, behind one trait.

mod device;
pub mod native;
pub mod opencl;
mod query;
mod stats;

pub use device::{
    Device, DeviceKind, Limits, best_opencl_device, default_device, device, opencl_absence, ranked_devices,
};
pub use query::query_device;
pub use stats::{Stats, count};

use std::time::{Duration, Instant};

use crate::array::{Buffer, DType};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::{BufferSpec, Step};
use crate::tuner::Tuning;

/// One device's way to hold data and run steps.
pub trait Evaluator {
    /// Prepares steps together, so that a device that needs a compiler calls it once.
    fn compile(&'static self, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>>;

    /// A buffer for a step to fill.
    fn allocate(&'static self, spec: BufferSpec) -> Result<Buffer>;

    /// Gives a buffer a copy on this device, unless it has one.
    fn admit(&'static self, buffer: &Buffer) -> Result<()>;

    /// Starts the queued work.
    fn flush(&self) -> Result<()>;

    /// Waits for the queued work, and raises any error that it met.
    fn synchronize(&self) -> Result<()>;
}

/// A step, ready to run. Its arguments follow [`Step::buffers`] and [`Step::params`], and every buffer has
/// been admitted.
pub trait Executable {
    fn run(&self, buffers: &[&Buffer], params: &[u64]) -> Result<()>;

    /// Runs, and gives the time that the work itself took.
    fn time(&self, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        let start = Instant::now();
        self.run(buffers, params).map(|()| start.elapsed())
    }

    /// The code that was generated for it, if any was.
    fn source(&self) -> Option<String> {
        None
    }

    /// Searches for a better way to launch, if there is a choice. The step's outputs are left alone.
    fn tune(&self, _buffers: &[&Buffer], _params: &[u64]) -> Result<Option<Tuning>> {
        Ok(None)
    }
}

/// The ops and dtypes that a kind of evaluator can run.
pub struct Registry {
    pub name: &'static str,
    pub runs_op: fn(&Op) -> bool,
    pub runs_dtype: fn(DType) -> bool,
}

pub const REGISTRIES: [&Registry; 2] = [&native::REGISTRY, &opencl::REGISTRY];

//! Evaluators run a plan's steps. There are two kinds, `native` for the host's cores and `opencl`, behind one trait.
//!
//! A session gives an evaluator the steps that were placed on its device, and gets an executable for each. At every
//! run it then has the evaluator upload or allocate each step's buffers, and runs the executables in order.

mod device;
mod devices;
pub mod native;
pub mod opencl;
mod query;
mod stats;

pub use device::{Device, DeviceKind, Limits};
pub use devices::{Devices, KernelForm, Resources};
pub use stats::Stats;

use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::array::{Block, Buffer, DType, HostPool};
use crate::error::{Result, bail};
use crate::graph::{Checks, Op};
use crate::plan::{BufferSpec, Step};
use crate::threads::Threads;
use crate::tuner::Tuning;

/// One device's way to hold data and run steps.
pub trait Evaluator {
    /// Prepares steps together, so that a device that needs a compiler calls it once. An executable also serves
    /// the plan's other steps that do the same work.
    fn compile(&self, host: Host, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>>;

    /// A buffer for a step to fill.
    fn allocate(&self, spec: BufferSpec) -> Result<Buffer>;

    /// Gives a buffer a copy on this device, unless it has one.
    fn upload(&self, buffer: &Buffer) -> Result<()>;

    /// Ends a run, and starts the queued work.
    fn flush(&self) -> Result<()>;

    /// Ends a run that has failed.
    fn abandon_run(&self) {}

    /// Waits for the queued work, and raises any error that it met.
    fn synchronize(&self) -> Result<()>;

    /// Synchronizes, and gives the buffers that no value holds back to the system.
    fn release_free_memory(&self) -> Result<()> {
        self.synchronize()
    }

    /// Whether the device's own clock can time its steps.
    fn has_working_timer(&self) -> bool {
        true
    }

    /// Whether the queued work holds a check whose outcome the host has not seen.
    fn has_unverified_checks(&self) -> bool {
        false
    }

    /// Has each new buffer get the old one's contents, if such a check fails.
    fn restore_on_fault(&self, _: &[Assignment]) -> Result<()> {
        self.synchronize()
    }

    /// Builds the kernel of a user's op in all its settings, to test it.
    fn test_bench(&self, _: &Step) -> Result<Box<dyn TestBench>> {
        bail!("only an OpenCL device runs a kernel")
    }
}

/// A user's kernel, with some ways to launch it that must all give the same results. The first is the usual one.
pub trait TestBench {
    fn launches(&self) -> usize;

    fn describe(&self, launch: usize) -> String;

    /// Each block holds one of the step's buffers, with `margin` bytes before and after it. It gives them as the
    /// kernel left them.
    fn run(&self, launch: usize, blocks: Vec<Block>, margin: usize, params: &[u64]) -> Result<Vec<Block>>;
}

/// A variable's buffers before and after a run.
pub struct Assignment {
    pub old: Rc<Buffer>,
    pub new: Rc<Buffer>,
}

/// What a step that runs on the host works with.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub threads: &'a Threads,
    pub pool: &'a HostPool,
    pub checks: &'a Checks,
}

/// A step, ready to run. Its arguments follow [`Step::buffers`] and [`Step::params`], and every buffer has
/// been uploaded.
pub trait Executable {
    /// Waits until its code is built, which its first run would otherwise do.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    fn run(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()>;

    /// Runs, and gives the time that the work itself took.
    fn time(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        let start = Instant::now();
        self.run(host, buffers, params).map(|()| start.elapsed())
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

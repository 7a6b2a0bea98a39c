//! Builds one device's kernels, off the runtime's thread. It takes a [`Job`] for each kernel, and gives each job a
//! program that holds its kernel.
//!
//! One thread calls the compiler in this process. Helpers, which are processes, join it when many kernels are needed,
//! and do all the background work. The `backlog` says who builds what, and the `workers` do it.

mod backlog;
mod binary_cache;
mod compiler;
mod helper;
mod workers;

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

pub use backlog::Priority;
use backlog::{Backlog, Capacity};
use binary_cache::{BinaryCache, Key};
pub use compiler::BuildError;
use compiler::{Compiler, Unit};
pub use helper::{HELPER_FLAG, HelperCommand, serve};
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::program::Program;

use super::codegen::Source;
use crate::evaluator::{Device, DeviceKind};
use crate::{files, machine};

/// Enough for a driver's compiler. Only the pages that are touched take memory.
const STACK_BYTES: usize = 32 << 20;
/// A helper takes some 300 MB of the host's memory, and holds a context on the GPU. These leave most of both free.
const GPU_BYTES_PER_HELPER: usize = 4 << 30;
const HOST_BYTES_PER_HELPER: usize = 1 << 30;
const MAX_HELPERS: usize = 24;

/// One kernel to build.
pub struct Job {
    pub source: Source,
    key: Key,
    /// The checksum of the binary that the disk had for it when the job was made.
    cached: Option<u128>,
    is_submitted: AtomicBool,
    outcome: OnceLock<Result<Arc<Program>, BuildError>>,
}

impl Job {
    pub fn is_cached(&self) -> bool {
        self.cached.is_some()
    }

    pub fn is_submitted(&self) -> bool {
        self.is_submitted.load(Relaxed)
    }

    /// `None` until it is done.
    pub fn outcome(&self) -> Option<&Result<Arc<Program>, BuildError>> {
        self.outcome.get()
    }
}

pub struct Builder(Arc<Shared>);

struct Shared {
    compiler: Compiler,
    options: String,
    identity: String,
    cache: BinaryCache,
    helper_command: Option<HelperCommand>,
    /// The device's, among those with its identity.
    position: usize,
    state: Mutex<State>,
    /// Signalled when there is more work, and when a job is done.
    changed: Condvar,
    /// NVIDIA's driver makes one context at a time, but interleaves them. In turns, the first is ready sooner.
    creating_context: Mutex<()>,
}

struct State {
    backlog: Backlog,
    /// Binaries for the local thread to load, which it does before all else.
    loads: VecDeque<Load>,
    has_local_thread: bool,
    /// Those that were started and have not ended, and those of them that have a context.
    helpers: usize,
    working_helpers: usize,
    has_had_helper: bool,
    /// Why no helper could start, until the user is told.
    helper_failure: Option<String>,
}

/// The jobs whose kernels are in one binary.
struct Load {
    jobs: Vec<Arc<Job>>,
    /// `None` if it is on disk.
    binary: Option<Vec<u8>>,
}

impl Builder {
    /// Without a `helper_command`, one thread builds everything.
    pub fn new(
        context: Arc<Context>,
        handle: opencl3::device::Device,
        device: &Device,
        helper_command: Option<HelperCommand>,
    ) -> Result<Builder, ClError> {
        let is_nvidia = device.limits.as_ref().is_some_and(|limits| limits.is_nvidia);
        let identity = compiler::identity(handle)?;
        let helpers = if helper_command.is_some() { max_helpers(device) } else { 0 };
        let capacity = Capacity {
            helpers,
            // A CPU device needs the cores for its kernels.
            background_helpers: if device.kind == DeviceKind::Cpu { 1 } else { helpers.div_ceil(2) },
            // An empty program takes a fifth of a kernel's time on NVIDIA's driver, and several times it on PoCL.
            min_kernels_per_program: if is_nvidia { 1 } else { 12 },
        };
        let state = State {
            backlog: Backlog::new(capacity),
            loads: VecDeque::new(),
            has_local_thread: false,
            helpers: 0,
            working_helpers: 0,
            has_had_helper: false,
            helper_failure: None,
        };
        Ok(Builder(Arc::new(Shared {
            compiler: Compiler { context, device: handle },
            options: compiler::common_options(handle, device.limits.as_ref())?,
            position: helper::position_of(handle, &identity),
            identity,
            cache: BinaryCache::new(files::cache_folder()),
            helper_command,
            state: Mutex::new(state),
            changed: Condvar::new(),
            creating_context: Mutex::new(()),
        })))
    }

    /// A job that is not yet submitted.
    pub fn job(&self, source: Source) -> Arc<Job> {
        let unit = Unit::of(&[&source], &self.0.options);
        let key = Key::of(&[&self.0.identity, &unit.options, &unit.text]);
        let cached = self.0.cache.load(key).map(|binary| binary.checksum);
        Arc::new(Job { source, key, cached, is_submitted: AtomicBool::new(false), outcome: OnceLock::new() })
    }

    /// A job that was submitted before is not built twice, but may move up.
    pub fn submit<'a>(&self, jobs: impl Iterator<Item = &'a Arc<Job>>, priority: Priority) {
        let mut state = self.0.lock();
        let mut to_compile = Vec::new();
        for job in jobs.filter(|job| job.outcome().is_none()) {
            if job.is_submitted.swap(true, Relaxed) {
                if priority == Priority::Needed {
                    state.backlog.promote(job);
                }
            } else if !job.is_cached() {
                to_compile.push(job.clone());
            } else if let Some(load) = state.loads.iter_mut().find(|load| load.jobs[0].cached == job.cached) {
                load.jobs.push(job.clone());
            } else {
                state.loads.push_back(Load { jobs: vec![job.clone()], binary: None });
            }
        }
        state.backlog.add(to_compile, priority);
        self.0.dispatch(state);
    }

    /// Tells whether the job is done.
    pub fn wait(&self, job: &Job, timeout: Duration) -> bool {
        drop(self.0.changed.wait_timeout_while(self.0.lock(), timeout, |_| job.outcome().is_none()));
        job.outcome().is_some()
    }

    /// Drops the needed jobs that have not begun.
    pub fn cancel_needed(&self) {
        self.0.lock().backlog.cancel_needed();
    }

    pub fn take_helper_failure(&self) -> Option<String> {
        self.0.lock().helper_failure.take()
    }

    pub fn background_len(&self) -> usize {
        self.0.lock().backlog.background_len()
    }

    /// How many programs can be built at once.
    pub fn workers(&self) -> usize {
        1 + self.0.lock().backlog.capacity.helpers
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One for each core but the local thread's. Background work needs one even on a single core.
fn max_helpers(device: &Device) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let by_host = machine::free_memory().map_or(usize::MAX, |bytes| bytes / HOST_BYTES_PER_HELPER);
    let by_device = match &device.limits {
        Some(limits) if device.kind != DeviceKind::Cpu => limits.global_mem_size / GPU_BYTES_PER_HELPER,
        _ => usize::MAX,
    };
    (cores - 1).min(by_host).min(by_device).clamp(1, MAX_HELPERS)
}

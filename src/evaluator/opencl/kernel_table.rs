//! The kernels of one device, which all its plans share. It hands the `build`er those that are asked for, and waits
//! for one when a launch cannot go on without it.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Display;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opencl3::error_codes::ClError;
use opencl3::program::Program;
use rustc_hash::FxHashMap;

use super::build::{BuildError, Builder, Job, Priority};
use super::codegen::{Argument, Dialect, Source};
use super::{OpenCl, build_log};
use crate::console::Progress;
use crate::error::{Cause, Error, Result, Unfit};

/// Of each form. Past this many, those that no plan uses are released.
const MAX_KERNELS: usize = 1024;
const POINTER_BYTES: usize = 8;
const POLL_EVERY: Duration = Duration::from_millis(50);
const PROGRESS_AFTER: Duration = Duration::from_secs(1);

/// A kernel at any stage: written, being built, or built.
pub struct Kernel {
    job: Arc<Job>,
    built: OnceCell<Result<Built, Unfit>>,
    /// Whether `stats` has it.
    is_counted: Cell<bool>,
    /// About how long other kernels have stood in for it.
    pub missed: Cell<Duration>,
}

pub struct Built {
    pub handle: opencl3::kernel::Kernel,
    /// The largest work-group that the driver promises to run it with.
    pub max_items: usize,
    /// The local memory that a user's kernel takes apart from its arguments. A driver adds those once they are set.
    pub declared_local_bytes: usize,
}

pub struct KernelTable {
    pub builder: Builder,
    general: RefCell<Shelf<u128, Kernel>>,
    /// By name.
    specialised: RefCell<Shelf<String, Kernel>>,
    wait: RefCell<Wait>,
}

struct Shelf<K, V> {
    kernels: FxHashMap<K, Rc<V>>,
    /// How many were in use when it was last cleared out.
    in_use: usize,
}

/// The present run's wait for its kernels.
#[derive(Default)]
struct Wait {
    jobs: Vec<Arc<Job>>,
    since: Option<Instant>,
    progress: Option<Box<dyn Progress>>,
}

impl Kernel {
    pub fn source(&self) -> &Source {
        &self.job.source
    }

    /// Whether it is built, on disk, or being built.
    pub fn is_at_hand(&self) -> bool {
        !self.has_failed() && (self.job.is_submitted() || self.job.is_cached())
    }

    /// Whether its build has been asked for, or cannot be.
    pub fn is_requested(&self) -> bool {
        self.job.is_submitted() || self.built.get().is_some()
    }

    pub fn is_cached(&self) -> bool {
        self.job.is_cached()
    }

    pub fn is_done(&self) -> bool {
        self.job.outcome().is_some() || self.built.get().is_some()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.job.outcome(), Some(Err(_))) || matches!(self.built.get(), Some(Err(_)))
    }
}

impl<K: Hash + Eq, V> Shelf<K, V> {
    fn new() -> RefCell<Shelf<K, V>> {
        RefCell::new(Shelf { kernels: FxHashMap::default(), in_use: 0 })
    }

    fn get_or_add(&mut self, key: K, make: impl FnOnce() -> Rc<V>) -> Rc<V> {
        if let Some(kernel) = self.kernels.get(&key) {
            return kernel.clone();
        }
        if self.kernels.len() >= self.in_use + MAX_KERNELS {
            self.kernels.retain(|_, kernel| Rc::strong_count(kernel) > 1);
            self.in_use = self.kernels.len();
        }
        self.kernels.entry(key).or_insert(make()).clone()
    }
}

impl KernelTable {
    pub fn new(builder: Builder) -> KernelTable {
        KernelTable { builder, general: Shelf::new(), specialised: Shelf::new(), wait: RefCell::default() }
    }

    pub fn end_wait(&self) {
        let mut wait = self.wait.borrow_mut();
        if wait.since.is_some() || !wait.jobs.is_empty() {
            *wait = Wait::default();
        }
    }

    /// Stops building for a run that has failed.
    pub fn abandon_wait(&self) {
        self.builder.cancel_needed();
        self.end_wait();
    }

    /// So that they are built anew when they are next wanted. The cause may have passed.
    pub fn forget_failures(&self) {
        self.general.borrow_mut().kernels.retain(|_, kernel| !kernel.has_failed());
        self.specialised.borrow_mut().kernels.retain(|_, kernel| !kernel.has_failed());
    }
}

impl OpenCl {
    pub(super) fn general_kernel(&self, key: u128, source: impl FnOnce() -> Source) -> Rc<Kernel> {
        self.kernels.general.borrow_mut().get_or_add(key, || self.new_kernel(source()))
    }

    pub(super) fn specialised_kernel(&self, source: Source) -> Rc<Kernel> {
        self.kernels.specialised.borrow_mut().get_or_add(source.name.clone(), || self.new_kernel(source))
    }

    fn new_kernel(&self, source: Source) -> Rc<Kernel> {
        let built = self.check_arguments(&source).err().map_or_else(OnceCell::new, |unfit| Err(unfit).into());
        let job = self.kernels.builder.job(source);
        Rc::new(Kernel { job, built, is_counted: Cell::new(false), missed: Cell::default() })
    }

    fn check_arguments(&self, source: &Source) -> Result<(), Unfit> {
        let size = |argument: &Argument| match argument {
            Argument::Param { bytes, .. } | Argument::Extents { bytes } => *bytes,
            _ => POINTER_BYTES,
        };
        let bytes: usize = source.arguments.iter().map(size).sum();
        let allowed = self.handle.max_parameter_size().map_err(|code| self.cannot_build(code))?;
        if bytes > allowed {
            return Err(self
                .cannot_build(format!("its arguments take {bytes} bytes, and the device allows {allowed}")));
        }
        Ok(())
    }

    /// Starts to build those that are not built, and does not wait.
    pub(super) fn request(&self, kernels: &[Rc<Kernel>], priority: Priority) {
        let mut jobs = Vec::new();
        let mut stats = self.resources.stats.borrow_mut();
        for kernel in kernels.iter().filter(|kernel| !kernel.is_done()) {
            if !kernel.is_counted.replace(true) {
                match priority {
                    Priority::Background => stats.kernels_in_background += 1,
                    Priority::Needed if kernel.is_cached() => stats.kernels_loaded += 1,
                    Priority::Needed => stats.kernels_compiled += 1,
                }
            }
            jobs.push(&kernel.job);
        }
        if jobs.is_empty() {
            return;
        }
        if priority == Priority::Needed {
            let awaited = &mut self.kernels.wait.borrow_mut().jobs;
            awaited.extend(jobs.iter().copied().cloned());
            awaited.sort_unstable_by_key(Arc::as_ptr);
            awaited.dedup_by_key(|job| Arc::as_ptr(job));
        }
        let builder = &self.kernels.builder;
        if let Some(why) = builder.take_helper_failure() {
            let message = format_args!(
                "kernels for {} are built on one core, since a helper cannot start: {why}",
                self.name
            );
            self.resources.console.warn_once("build helpers", message);
        }
        builder.submit(jobs.iter().copied(), priority);
        if self.is_single_threaded {
            jobs.iter().for_each(|job| while !builder.wait(job, POLL_EVERY) {});
        }
    }

    /// `None` until its build has ended.
    pub(super) fn poll<'a>(&self, kernel: &'a Kernel) -> Option<Result<&'a Built, &'a Unfit>> {
        if let Some(built) = kernel.built.get() {
            return Some(built.as_ref());
        }
        let outcome = kernel.job.outcome()?;
        Some(kernel.built.get_or_init(|| self.create(kernel.source(), outcome)).as_ref())
    }

    /// Has it built, and waits for that. Only Ctrl-C is an error here.
    pub(super) fn wait_until_done(&self, kernel: &Rc<Kernel>) -> Result<()> {
        self.request(std::slice::from_ref(kernel), Priority::Needed);
        while !kernel.is_done() {
            self.show_progress();
            if !self.kernels.builder.wait(&kernel.job, POLL_EVERY) {
                self.resources.console.interrupt.check().inspect_err(|_| self.kernels.abandon_wait())?;
            }
        }
        Ok(())
    }

    pub(super) fn wait_for<'a>(&self, kernel: &'a Rc<Kernel>) -> Result<&'a Built> {
        if !kernel.is_done() {
            self.wait_until_done(kernel)?;
        }
        self.poll(kernel).expect("it is done").map_err(|unfit| Error::Unfit(unfit.clone()))
    }

    fn show_progress(&self) {
        let Wait { jobs, since, progress } = &mut *self.kernels.wait.borrow_mut();
        if since.get_or_insert_with(Instant::now).elapsed() < PROGRESS_AFTER {
            return;
        }
        if progress.is_none() {
            *progress = self.resources.console.start_progress(None);
        }
        if let Some(progress) = progress {
            let done = jobs.iter().filter(|job| job.outcome().is_some()).count();
            let seconds = since.map_or(0, |since| since.elapsed().as_secs());
            progress.update(0, &format!("compiling kernels: {done} of {} in {seconds} s", jobs.len()));
        }
    }

    fn create(&self, source: &Source, outcome: &Result<Arc<Program>, BuildError>) -> Result<Built, Unfit> {
        let user = if let Dialect::User(user) = &source.dialect { Some(user) } else { None };
        let program = outcome.as_ref().map_err(|BuildError { code, log }| {
            let log = user.map_or_else(|| log.clone(), |user| build_log::explain(user, log));
            self.cannot_build(format!("{}\n{log}", ClError(*code)).trim_end())
        })?;
        let entry = user.map_or(&source.name, |user| &user.entry);
        let handle =
            opencl3::kernel::Kernel::create(program, entry).map_err(|code| self.cannot_build(code))?;
        let max_items =
            handle.get_work_group_size(self.handle.id()).map_err(|code| self.cannot_build(code))?;
        let declared = if user.is_some() { handle.get_local_mem_size(self.handle.id()) } else { Ok(0) };
        let declared_local_bytes = declared.map_err(|code| self.cannot_build(code))? as usize;
        Ok(Built { handle, max_items, declared_local_bytes })
    }

    fn cannot_build(&self, detail: impl Display) -> Unfit {
        Unfit::new(self.id, &self.name, Cause::Build, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_kernels_evicts_only_those_that_no_plan_holds() {
        let mut shelf = Shelf::new().into_inner();
        let held = shelf.get_or_add(0, || Rc::new(0));
        for key in 1..10_000 {
            shelf.get_or_add(key, || Rc::new(key));
            assert!(shelf.kernels.len() <= MAX_KERNELS + 1);
        }
        assert!(Rc::ptr_eq(&held, &shelf.get_or_add(0, || Rc::new(0))));
    }
}

//! Takes a plan's steps, and gives an executable for each at once. Their kernels are built meanwhile, and each waits
//! for its own when it first runs.
//!
//! A kernel may be allowed a smaller work-group than its device, as when it needs many registers, and the
//! driver tells that only once it is built. Such a step is written again for groups within that limit.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::OpenCl;
use super::build::Priority;
use super::codegen::GROUP_SIZE;
use super::first_run::{self, Specialise};
use super::kernel_table::Kernel;
use super::launch::Launch;
use super::sort::SortLaunches;
use super::unbundled::{Unbundled, with_stand_ins};
use crate::array::Buffer;
use crate::error::{Cause, Error, Result};
use crate::evaluator::{Executable, Host, Limits};
use crate::plan::{Step, Task};
use crate::tuner::Tuning;

/// A step, as one or more launches.
pub trait Compiled: Executable {
    fn launches(&self) -> Vec<&Launch>;
}

/// A step, as written for some limits.
struct Attempt {
    limits: Rc<Limits>,
    compiled: Box<dyn Compiled>,
}

/// What the steps of one plan share.
struct PlanBuilds {
    device: Rc<OpenCl>,
    when: Specialise,
    needed: Vec<Rc<Kernel>>,
}

/// A step whose kernels may not be built yet.
struct Deferred {
    plan: Rc<PlanBuilds>,
    step: Rc<Step>,
    attempt: RefCell<Attempt>,
    is_ready: Cell<bool>,
}

pub fn compile(device: &Rc<OpenCl>, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>> {
    let limits = narrowed(&device.known_limits(), device.limits.max_work_group_size);
    let shared: Vec<Rc<Step>> = steps.iter().map(|&step| Rc::new(step.clone())).collect();
    let attempts: Vec<_> =
        shared.iter().map(|step| Attempt::new(device, step, limits.clone())).collect::<Result<_>>()?;
    let launches: Vec<&Launch> = attempts.iter().flat_map(|attempt| attempt.compiled.launches()).collect();
    Launch::count_duplicates(&launches);
    let when = first_run::when_to_specialise(device, &launches)?;
    let spares = device.spare_matmuls(&launches);
    let with_spares: Vec<&Launch> = launches.into_iter().chain(&spares).collect();
    let needed = first_run::request(device, &with_spares, when)?;
    // The check takes builds too, so it runs beside the plan's.
    if !device.check_assumed_tensor_cores()? {
        device.kernels.abandon_wait();
        return compile(device, steps);
    }
    for spare in &spares {
        spare.wait_until_ready()?;
    }

    let plan = Rc::new(PlanBuilds { device: device.clone(), when, needed });
    let defer = |(step, attempt): (_, Attempt)| -> Box<dyn Executable> {
        Box::new(Deferred { plan: plan.clone(), step, attempt: attempt.into(), is_ready: Cell::new(false) })
    };
    Ok(shared.into_iter().zip(attempts).map(defer).collect())
}

/// The limits with groups of at most `items`. Our kernels' groups are a power of two, and lie along x.
fn narrowed(limits: &Limits, items: usize) -> Rc<Limits> {
    let items = items.min(limits.max_work_item_sizes[0]).max(1);
    Rc::new(Limits { max_work_group_size: 1 << items.ilog2(), ..limits.clone() })
}

impl Attempt {
    fn new(device: &Rc<OpenCl>, step: &Rc<Step>, limits: Rc<Limits>) -> Result<Attempt> {
        let compiled: Box<dyn Compiled> = match &*step.task {
            &Task::Sort(sort) => Box::new(SortLaunches::new(device, step, sort, &limits)),
            Task::Bundle(members) | Task::Sequence(members) if limits.max_work_group_size < GROUP_SIZE => {
                Box::new(Unbundled::new(device, step, members, &limits))
            }
            Task::Bundle(members) | Task::Sequence(members) => {
                with_stand_ins(Launch::new(device, step, &limits), members)?
            }
            _ => Box::new(Launch::new(device, step, &limits)),
        };
        Ok(Attempt { limits, compiled })
    }

    /// Waits for its kernels. `None` if each may have the group that it was written for.
    fn narrower_limits(&self) -> Result<Option<Rc<Limits>>> {
        for launch in self.compiled.launches() {
            let Some(items) = launch.wait_until_ready()? else { continue };
            let limits = narrowed(&self.limits, items);
            if limits.max_work_group_size >= self.limits.max_work_group_size {
                return Err(group_too_small(launch, items));
            }
            return Ok(Some(limits));
        }
        Ok(None)
    }
}

impl Deferred {
    fn ready(&self) -> Result<Ref<'_, dyn Compiled>> {
        if !self.is_ready.get() {
            let started = Instant::now();
            let outcome = self.settle();
            self.plan.device.resources.stats.borrow_mut().compile_time += started.elapsed();
            outcome?;
            self.is_ready.set(true);
        }
        Ok(Ref::map(self.attempt.borrow(), |attempt| &*attempt.compiled))
    }

    fn settle(&self) -> Result<()> {
        let PlanBuilds { device, when, needed } = &*self.plan;
        // A run that was interrupted has cancelled them.
        if needed.iter().any(|kernel| !kernel.is_requested()) {
            device.request(needed, Priority::Needed);
        }
        let mut attempt = self.attempt.borrow_mut();
        loop {
            match attempt.narrower_limits() {
                Ok(None) => return Ok(()),
                Ok(Some(limits)) => {
                    *attempt = Attempt::new(device, &self.step, limits)?;
                    first_run::request(device, &attempt.compiled.launches(), *when)?;
                }
                Err(Error::Interrupted) => return Err(Error::Interrupted),
                Err(error) => {
                    device.kernels.forget_failures();
                    *attempt = Attempt::new(device, &self.step, attempt.limits.clone())?;
                    return Err(error);
                }
            }
        }
    }
}

impl Executable for Deferred {
    fn prepare(&self) -> Result<()> {
        self.ready().map(drop)
    }

    fn run(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        self.ready()?.run(host, buffers, params)
    }

    fn time(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        self.ready()?.time(host, buffers, params)
    }

    fn source(&self) -> Option<String> {
        self.ready().ok()?.source()
    }

    fn tune(&self, buffers: &[&Buffer], params: &[u64]) -> Result<Option<Tuning>> {
        self.ready()?.tune(buffers, params)
    }
}

pub fn group_too_small(launch: &Launch, items: usize) -> Error {
    let kind = launch.step.task.kind();
    launch
        .device
        .unfit(Cause::Launch, format_args!("run this {kind}: work-groups of {items} items are too small"))
}

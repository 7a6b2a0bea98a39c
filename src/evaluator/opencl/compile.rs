//! Takes a plan's steps, and gives an executable for each, with kernels that are built and fit the device.
//!
//! A kernel may be allowed a smaller work-group than its device, as when it needs many registers, and the
//! driver tells that only once it is built. Such a step is written again for groups within that limit.

use std::rc::Rc;

use super::OpenCl;
use super::codegen::GROUP_SIZE;
use super::launch::Launch;
use super::sort::Sort;
use super::unbundled::Unbundled;
use crate::error::{Cause, Error, Result};
use crate::evaluator::{Executable, Limits};
use crate::plan::{Step, Task};

/// A step, with the kernels that it needs built.
pub trait Compiled: Executable {
    fn launches(&self) -> Vec<&Launch>;
}

/// A step, as written for some limits.
struct Attempt<'a> {
    step: &'a Step,
    limits: Rc<Limits>,
    compiled: Box<dyn Compiled>,
}

pub fn compile(device: &Rc<OpenCl>, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>> {
    let limits = narrowed(&device.limits, device.limits.max_work_group_size);
    let mut attempts: Vec<_> = steps.iter().map(|step| Attempt::new(device, step, limits.clone())).collect();
    let mut is_settled = false;
    while !is_settled {
        let launches: Vec<&Launch> = attempts.iter().flat_map(|step| step.compiled.launches()).collect();
        Launch::count_duplicates(&launches);
        device.build_missing(&launches.into_iter().map(Launch::chosen_source).collect::<Vec<_>>())?;
        is_settled = true;
        for attempt in &mut attempts {
            if let Some(limits) = attempt.narrower_limits()? {
                *attempt = Attempt::new(device, attempt.step, limits);
                is_settled = false;
            }
        }
    }
    Ok(attempts.into_iter().map(|attempt| attempt.compiled as Box<dyn Executable>).collect())
}

/// The limits with groups of at most `items`. Our kernels' groups are a power of two, and lie along x.
fn narrowed(limits: &Limits, items: usize) -> Rc<Limits> {
    let items = items.min(limits.max_work_item_sizes[0]).max(1);
    Rc::new(Limits { max_work_group_size: 1 << items.ilog2(), ..limits.clone() })
}

impl<'a> Attempt<'a> {
    fn new(device: &Rc<OpenCl>, step: &'a Step, limits: Rc<Limits>) -> Attempt<'a> {
        let compiled: Box<dyn Compiled> = match &step.task {
            Task::ArgSort(lines) => Box::new(Sort::new(device, step, lines, &limits)),
            Task::Bundle(members) if limits.max_work_group_size < GROUP_SIZE => {
                Box::new(Unbundled::new(device, step, members, &limits))
            }
            _ => Box::new(Launch::new(device, step, &limits)),
        };
        Attempt { step, limits, compiled }
    }

    /// `None` if each of its kernels may have the group that it was written for.
    fn narrower_limits(&self) -> Result<Option<Rc<Limits>>> {
        // A user's kernel has the size that its author gave it.
        if let Task::Custom(_) = self.step.task {
            return Ok(None);
        }
        for launch in self.compiled.launches() {
            let Some(items) = launch.built(launch.chosen_variant())?.exceeded_limit else { continue };
            let limits = narrowed(&self.limits, items);
            if limits.max_work_group_size >= self.limits.max_work_group_size {
                return Err(group_too_small(launch, items));
            }
            return Ok(Some(limits));
        }
        Ok(None)
    }
}

pub fn group_too_small(launch: &Launch, items: usize) -> Error {
    let kind = launch.step.task.kind();
    launch
        .device
        .unfit(Cause::Launch, format_args!("run this {kind}: work-groups of {items} items are too small"))
}

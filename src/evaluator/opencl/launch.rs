//! Launches a step's kernel, with the local size that the tuner gives.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use opencl3::types::cl_mem;
use smallvec::SmallVec;

use super::codegen::Source;
use super::geometry::Geometry;
use super::program::Built;
use super::{OpenCl, failed};
use crate::array::Buffer;
use crate::error::Result;
use crate::evaluator::{Device, Executable, count};
use crate::plan::{Step, Task};
use crate::tuner::{self, DRIVER_CHOICE, Lws, Space, Tuning};

/// What a kernel remembers of the tuner's table, so that a launch need not look there.
pub struct Choice {
    id: String,
    space: Space,
    /// The table's edition when it was last consulted, and the row that it had.
    seen: Cell<Option<(u64, Option<Lws>)>>,
    untuned_launches: Cell<usize>,
}

impl Choice {
    pub fn new(device: &Device, configuration: &str, space: Space) -> Choice {
        let model: String = device
            .model
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
            .collect();
        let units = device.limits.as_ref().map_or(0, |limits| limits.compute_units);
        Choice {
            id: format!("{configuration}_{model}_MP{units}"),
            space,
            seen: Cell::new(None),
            untuned_launches: Cell::new(0),
        }
    }

    fn row(&self) -> Option<Lws> {
        tuner::with(|tuner| match self.seen.get() {
            Some((edition, row)) if edition == tuner.edition() => row,
            _ => {
                let row = tuner.usable_row(&self.id, &self.space);
                self.seen.set(Some((tuner.edition(), row)));
                row
            }
        })
    }
}

struct Launch {
    owner: &'static OpenCl,
    built: Rc<Built>,
    geometry: Geometry,
    checks: bool,
    /// Running it twice gives what running it once does, so the tuner may try it.
    repeatable: bool,
}

pub fn executable(owner: &'static OpenCl, step: &Step, source: &Source) -> Box<dyn Executable> {
    let built = owner.kernels.borrow()[&source.name].clone();
    let repeatable = !matches!(step.task, Task::Scatter { .. });
    let launch = Launch { owner, built, geometry: source.geometry, checks: source.checks, repeatable };
    match step.task {
        Task::ArgSort(lines) => Box::new(MergeSort { round: launch, len: lines.len }),
        _ => Box::new(launch),
    }
}

impl Launch {
    fn handles(&self, buffers: &[&Buffer]) -> SmallVec<[cl_mem; 16]> {
        buffers.iter().map(|buffer| self.owner.handle_of(buffer)).collect()
    }

    fn set_arguments(&self, buffers: &[cl_mem], params: &[u64]) -> Result<()> {
        let kernel = &self.built.kernel;
        let fault = self.checks.then(|| self.owner.queue.fault_record());
        let (first_param, last) = (buffers.len() as u32, (buffers.len() + params.len()) as u32);
        // SAFETY: the kernel was generated with these arguments, in this order.
        let set = unsafe {
            (0..)
                .zip(buffers)
                .try_for_each(|(position, buffer)| kernel.set_arg(position, buffer))
                .and_then(|()| {
                    (first_param..)
                        .zip(params)
                        .try_for_each(|(position, param)| kernel.set_arg(position, param))
                })
                .and_then(|()| fault.map_or(Ok(()), |fault| kernel.set_arg(last, &fault)))
        };
        set.map_err(failed("set a kernel's argument"))
    }

    fn tunable(&self) -> Option<&Choice> {
        self.built.choice.as_ref().filter(|_| self.repeatable)
    }

    fn search(&self, choice: &Choice, is_requested: bool) -> Result<Tuning> {
        let mut time = |lws| self.owner.queue.time(&self.built.kernel, self.geometry.range(lws));
        let tuning = tuner::with(|tuner| tuner.tune(&choice.id, &choice.space, is_requested, &mut time))?;
        count(|stats| stats.kernels_tuned += 1);
        Ok(tuning)
    }

    fn local_size(&self) -> Result<Lws> {
        let Some(choice) = &self.built.choice else { return Ok(DRIVER_CHOICE) };
        if let Some(row) = choice.row() {
            return Ok(row);
        }
        choice.untuned_launches.update(|launches| launches + 1);
        if self.repeatable && tuner::with(|tuner| tuner.is_due(choice.untuned_launches.get())) {
            return self.search(choice, false).map(|tuning| tuning.after.lws);
        }
        Ok(choice.space.first_guess())
    }

    fn enqueue(&self, buffers: &[cl_mem], params: &[u64]) -> Result<()> {
        self.set_arguments(buffers, params)?;
        self.owner.queue.launch(&self.built.kernel, self.geometry.range(self.local_size()?))
    }
}

impl Executable for Launch {
    fn run(&self, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        self.enqueue(&self.handles(buffers), params)
    }

    fn time(&self, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        self.set_arguments(&self.handles(buffers), params)?;
        count(|stats| stats.opencl_launches += 1);
        self.owner.queue.time(&self.built.kernel, self.geometry.range(self.local_size()?))
    }

    fn tune(&self, buffers: &[&Buffer], params: &[u64]) -> Result<Option<Tuning>> {
        self.set_arguments(&self.handles(buffers), params)?;
        self.tunable().map(|choice| self.search(choice, true)).transpose()
    }
}

/// Rounds of merging, between the result and a spare buffer in turn.
struct MergeSort {
    round: Launch,
    len: usize,
}

impl Executable for MergeSort {
    fn time(&self, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        let queue = &self.round.owner.queue;
        let start = queue.finish().map(|()| Instant::now())?;
        self.run(buffers, params).and_then(|()| queue.finish()).map(|()| start.elapsed())
    }

    fn run(&self, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (handles, spare) =
            (self.round.handles(buffers), self.round.owner.take_memory(buffers[1].byte_len())?);
        let rounds = self.len.next_power_of_two().ilog2().max(1);
        (0..rounds).try_for_each(|round| {
            let (from, to) = if (rounds - round) % 2 == 1 {
                (spare.handle(), handles[1])
            } else {
                (handles[1], spare.handle())
            };
            self.round.enqueue(&[handles[0], from, to], &[1 << round])
        })
    }
}

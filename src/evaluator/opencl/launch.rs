//! Launches a step's kernel, in the variant and with the local size that the tuner gives.

use std::cell::{Cell, OnceCell, RefMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use opencl3::kernel::Kernel;
use opencl3::types::cl_mem;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::codegen::{self, Argument, Machine, Source, Variant};
use super::trial::Rehearsal;
use super::{Compiled, OpenCl, failed};
use crate::array::Buffer;
use crate::error::{Result, bail};
use crate::evaluator::{Executable, Host};
use crate::plan::{Step, Task};
use crate::tuner::{Config, Effort, Freedom, Space, Tuner, Tuning, Usage};

/// The launch at which a kernel is timed, to know when tuning it would pay. The first few are cold.
const TIMED_LAUNCH: usize = 4;
/// Timing waits for the device, so a kernel that has its size is spared that until it has been in use this long.
const TIMED_AFTER: Duration = Duration::from_secs(2);

/// One variant, built.
pub struct Ready {
    pub source: Rc<Source>,
    pub kernel: Rc<Kernel>,
    pub space: Space,
}

pub struct Launch {
    pub owner: Rc<OpenCl>,
    pub step: Step,
    /// What the tuner knows the kernel by.
    id: String,
    variants: Vec<Variant>,
    pub variant_names: Vec<String>,
    sources: Vec<OnceCell<Rc<Source>>>,
    ready: Vec<OnceCell<Ready>>,
    /// The edition of the tuner's tables that was last consulted, and what it gave.
    choice: Cell<Option<(u64, Config)>>,
    usage: Cell<Usage>,
    time_each: Cell<Duration>,
    made: Instant,
}

impl Launch {
    pub fn new(owner: &Rc<OpenCl>, step: &Step) -> Launch {
        let has_tensor_cores = &|dtype| owner.has_tensor_cores(dtype);
        Launch::of_variants(
            owner,
            step,
            codegen::variants(step, Machine { limits: &owner.limits, has_tensor_cores }),
        )
    }

    pub fn of_variants(owner: &Rc<OpenCl>, step: &Step, variants: Vec<Variant>) -> Launch {
        let variant_names: Vec<String> = variants.iter().map(Variant::to_string).collect();
        let model: String = owner
            .model
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
            .collect();
        Launch {
            id: format!(
                "{}_{model}_MP{}",
                codegen::tuning_key(step, &variant_names),
                owner.limits.compute_units
            ),
            variant_names,
            sources: variants.iter().map(|_| OnceCell::new()).collect(),
            ready: variants.iter().map(|_| OnceCell::new()).collect(),
            step: step.clone(),
            choice: Cell::new(None),
            usage: Cell::default(),
            time_each: Cell::default(),
            made: Instant::now(),
            owner: owner.clone(),
            variants,
        }
    }

    fn tuner(&self) -> RefMut<'_, Tuner> {
        self.owner.resources.tuner.borrow_mut()
    }

    /// The variant that the tuner's table names, if this kernel has it.
    fn chosen_variant(&self) -> Option<usize> {
        self.tuner().usable_variant(&self.id, &self.variant_names)
    }

    fn source_of(&self, variant: usize) -> &Rc<Source> {
        let generate = || Rc::new(codegen::generate(&self.step, &self.variants[variant], &self.owner.limits));
        self.sources[variant].get_or_init(generate)
    }

    pub fn chosen_source(&self) -> &Source {
        self.source_of(self.chosen_variant().unwrap_or(0))
    }

    pub fn ready(&self, variant: usize) -> Result<&Ready> {
        if let Some(ready) = self.ready[variant].get() {
            return Ok(ready);
        }
        let source = self.source_of(variant).clone();
        let kernel = self.owner.kernel(&source)?;
        let most_items =
            kernel.get_work_group_size(self.owner.handle.id()).map_err(failed("query a kernel"))?;
        let mut space = source.geometry.space(most_items, &self.owner.limits.max_work_item_sizes);
        let required = kernel.get_compile_work_group_size(self.owner.handle.id());
        if let [x @ (1..), y, z] = required.map_err(failed("query a kernel"))?[..] {
            space.freedom = Freedom::Only([x, y, z]);
        }
        if let (Task::Custom(_), Freedom::Only(local)) = (&self.step.task, space.freedom)
            && local.iter().fold(1, |items: usize, size| items.saturating_mul(*size)) > most_items
        {
            bail!(
                "the local size {local:?} is past the {most_items} items that {} allows this kernel",
                self.owner.name
            );
        }
        Ok(self.ready[variant].get_or_init(|| Ready { source, kernel, space }))
    }

    /// Tells each of a plan's launches how many others share its row in the tuner's table.
    pub fn count_twins(launches: &[&Launch]) {
        let mut counts: FxHashMap<&str, usize> = FxHashMap::default();
        launches.iter().for_each(|launch| *counts.entry(&launch.id).or_default() += 1);
        for launch in launches {
            launch.usage.update(|usage| Usage { duplicates: counts[launch.id.as_str()] - 1, ..usage });
        }
    }

    /// Whether running it again on other outputs gives the same results, and its author allows that.
    fn is_tunable(&self) -> bool {
        match &self.step.task {
            Task::Scatter(_) | Task::ArgSort(_) => false,
            Task::Custom(custom) => custom.call.op.is_tunable,
            _ => true,
        }
    }

    fn config(&self) -> Result<Config> {
        let edition = self.tuner().edition();
        if let Some((_, config)) = self.choice.get().filter(|(seen, _)| *seen == edition) {
            return Ok(config);
        }
        let variant = self.chosen_variant().unwrap_or(0);
        let space = &self.ready(variant)?.space;
        let row = self.tuner().usable_row(&self.id, space);
        let has_variant = self.tuner().variant(&self.id).is_some();
        let (lacks_size, lacks_variant) = (row.is_none(), !has_variant && self.variants.len() > 1);
        self.usage.update(|usage| Usage { lacks_size, lacks_variant, ..usage });
        let config = Config { variant, lws: row.unwrap_or_else(|| space.first_guess()) };
        self.choice.set(Some((edition, config)));
        Ok(config)
    }

    fn handles(&self, buffers: &[&Buffer]) -> SmallVec<[cl_mem; 16]> {
        buffers.iter().map(|buffer| self.owner.handle_of(buffer)).collect()
    }

    /// Readies a variant's kernel to be enqueued with these arguments.
    pub fn bind(&self, variant: usize, buffers: &[cl_mem], params: &[u64]) -> Result<&Ready> {
        let ready = self.ready(variant)?;
        for (index, argument) in (0..).zip(&ready.source.arguments) {
            // SAFETY: the list of arguments was made from the kernel's source, and the driver checks sizes.
            let set = unsafe {
                match *argument {
                    Argument::Buffer(position) => ready.kernel.set_arg(index, &buffers[position]),
                    Argument::Param { position, bytes: 1 } => {
                        ready.kernel.set_arg(index, &(params[position] as u8))
                    }
                    Argument::Param { position, bytes: 2 } => {
                        ready.kernel.set_arg(index, &(params[position] as u16))
                    }
                    Argument::Param { position, bytes: 4 } => {
                        ready.kernel.set_arg(index, &(params[position] as u32))
                    }
                    Argument::Param { position, .. } => ready.kernel.set_arg(index, &params[position]),
                    Argument::FaultRecord => ready.kernel.set_arg(index, &self.owner.queue.fault_record()),
                }
            };
            set.map_err(failed("set a kernel's argument"))?;
        }
        if matches!(&self.step.task, Task::Custom(custom) if custom.call.op.is_zeroed) {
            self.fill_outputs(buffers, 0)?;
        }
        Ok(ready)
    }

    pub fn fill_outputs(&self, buffers: &[cl_mem], byte: u8) -> Result<()> {
        let mut outputs = buffers.iter().zip(&self.step.buffers).skip(self.step.reads);
        outputs.try_for_each(|(&handle, (_, spec))| self.owner.queue.fill(handle, byte, spec.byte_len()))
    }

    fn search(&self, effort: Effort, buffers: &[cl_mem], params: &[u64]) -> Result<Tuning> {
        let (incumbent, mut rehearsal) = (self.config()?, Rehearsal::new(self, buffers, params)?);
        let tuning = self.tuner().tune(&self.id, incumbent, effort, &mut rehearsal)?;
        let mut stats = self.owner.resources.stats.borrow_mut();
        stats.kernels_tuned += 1;
        stats.tuning_time += tuning.took;
        Ok(tuning)
    }

    /// Gives the device's time if `is_timed`, which waits for it.
    pub fn enqueue(&self, buffers: &[cl_mem], params: &[u64], is_timed: bool) -> Result<Duration> {
        let config = self.config()?;
        self.owner.resources.stats.borrow_mut().opencl_launches += 1;
        let refusal = match self.enqueue_as(config, buffers, params, is_timed) {
            Ok(time) => return Ok(time),
            Err(refusal) => refusal,
        };
        // A driver may refuse a size that its limits allow, or a variant that takes too many registers for its size.
        let others = if matches!(self.step.task, Task::Custom(_)) { 0 } else { self.variants.len() };
        for variant in std::iter::once(config.variant).chain(0..others) {
            let Ok(ready) = self.ready(variant) else { continue };
            let usual = Config { variant, lws: ready.space.first_guess() };
            let Ok(time) = self.enqueue_as(usual, buffers, params, is_timed) else { continue };
            if variant == config.variant {
                self.tuner().warn_of_row(&self.id, config.lws);
            }
            self.choice.update(|choice| choice.map(|(edition, _)| (edition, usual)));
            return Ok(time);
        }
        Err(refusal)
    }

    fn enqueue_as(
        &self,
        config: Config,
        buffers: &[cl_mem],
        params: &[u64],
        is_timed: bool,
    ) -> Result<Duration> {
        let (ready, queue) = (self.bind(config.variant, buffers, params)?, &self.owner.queue);
        match ready.source.geometry.range(config.lws) {
            (global, _) if global.contains(&0) => Ok(Duration::ZERO),
            range if is_timed => queue.time(&ready.kernel, range),
            range => queue.launch(&ready.kernel, range).map(|()| Duration::ZERO),
        }
    }
}

impl Executable for Launch {
    fn run(&self, _: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        let handles = self.handles(buffers);
        self.config()?;
        let mut usage = self.usage.get();
        if !(usage.lacks_size || usage.lacks_variant) || !self.is_tunable() {
            return self.enqueue(&handles, params, false).map(drop);
        }
        usage.launches += 1;
        usage.time = self.time_each.get().mul_f64(usage.launches as f64);
        self.usage.set(usage);
        let due = self.tuner().due(usage);
        let is_on = self.tuner().tunes_new_kernels;
        if let Some(effort) = due {
            self.search(effort, &handles, params)?;
        }
        let is_timed = is_on
            && usage.launches >= TIMED_LAUNCH
            && self.time_each.get().is_zero()
            && (usage.lacks_size || self.made.elapsed() > TIMED_AFTER);
        let time = self.enqueue(&handles, params, is_timed)?;
        if is_timed {
            self.time_each.set(time.max(Duration::from_nanos(1)));
        }
        Ok(())
    }

    fn time(&self, _: Host, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        self.enqueue(&self.handles(buffers), params, true)
    }

    fn tune(&self, buffers: &[&Buffer], params: &[u64]) -> Result<Option<Tuning>> {
        let effort = self.tuner().full_effort();
        self.is_tunable().then(|| self.search(effort, &self.handles(buffers), params)).transpose()
    }

    fn source(&self) -> Option<String> {
        Some(self.chosen_source().text.clone())
    }
}

impl Compiled for Launch {
    fn launches(&self) -> Vec<&Launch> {
        vec![self]
    }
}

//! `Launch`: one step's kernel on one device. It sets the arguments, and enqueues the variant and local size that
//! `autotune` chooses, in the best of its `forms` that is built.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use cl3::kernel::set_kernel_arg;
use opencl3::error_codes::ClError;
use opencl3::types::cl_mem;
use smallvec::SmallVec;

use super::autotune::TuningState;
use super::codegen::{self, Argument, Machine, Variant};
use super::compile::{Compiled, group_too_small};
use super::forms::{Form, Forms};
use super::hot_shapes::Activity;
use super::kernel_table::{Built, Kernel};
use super::queue::UNKNOWN_WORK;
use super::{OpenCl, failed};
use crate::array::Buffer;
use crate::error::{Cause, Error, Result, Unfit};
use crate::evaluator::{DeviceKind, Executable, Host, KernelForm, Limits};
use crate::plan::{Step, Task};
use crate::tuner::{Config, Freedom, Lws, Space, Tuning};

pub struct Launch {
    pub device: Rc<OpenCl>,
    pub step: Rc<Step>,
    /// What its kernels are written for, which may be less than the device allows.
    pub limits: Rc<Limits>,
    pub variants: Vec<Variant>,
    pub tuning: TuningState,
    pub forms: Forms,
    pub activity: Cell<Activity>,
    /// About how many operations a launch takes.
    pub work: usize,
    /// This shape does not launch it, but others of the formula will.
    pub is_spare: bool,
    pub specialises_on_repeat: Cell<bool>,
    has_guard: bool,
    /// The forms that its first run waits for.
    awaited: RefCell<Vec<Rc<Form>>>,
    /// The last launch's configuration, and whether its kernel was general.
    last_launch: Cell<Option<(Config, bool)>>,
}

impl Launch {
    pub fn new(device: &Rc<OpenCl>, step: &Rc<Step>, limits: &Rc<Limits>) -> Launch {
        let has_tensor_cores = &|core_use| device.assume_tensor_cores(core_use);
        let variants = codegen::variants(step, Machine { limits, has_tensor_cores });
        Launch::of_variants(device, step, variants, limits)
    }

    pub fn of_variants(
        device: &Rc<OpenCl>,
        step: &Rc<Step>,
        variants: Vec<Variant>,
        limits: &Rc<Limits>,
    ) -> Launch {
        Launch {
            device: device.clone(),
            step: step.clone(),
            limits: limits.clone(),
            tuning: TuningState::new(device, step, &variants),
            forms: Forms::new(variants.len(), device.resources.kernel_form.get()),
            variants,
            activity: Cell::default(),
            work: work_of(step),
            is_spare: false,
            specialises_on_repeat: Cell::new(false),
            has_guard: step.has_guard(),
            awaited: RefCell::default(),
            last_launch: Cell::new(None),
        }
    }

    /// Has the first run wait for a form, and gives its kernel.
    pub fn awaits(&self, form: &Rc<Form>) -> Rc<Kernel> {
        self.awaited.borrow_mut().push(form.clone());
        form.kernel.clone()
    }

    /// Gives the items that a kernel is allowed in a work-group, if we wrote it for more.
    pub fn wait_until_ready(&self) -> Result<Option<usize>> {
        for form in self.awaited.borrow().iter() {
            self.device.wait_until_done(&form.kernel)?;
        }
        let config = self.config()?;
        let mut forms = self.awaited.take();
        if !self.is_spare {
            forms.push(self.form(config)?);
        }
        Ok(forms.iter().find_map(|form| self.exceeded_limit(form, config.lws)))
    }

    /// The local sizes that a variant can have. Only for a user's kernel does that take a build.
    pub fn space(&self, variant: usize) -> Result<Space> {
        if let Task::Custom(_) = *self.step.task {
            return self.space_as_built(variant);
        }
        let geometry = codegen::geometry(&self.step, &self.variants[variant], &self.limits);
        Ok(geometry.space(self.limits.max_work_group_size, &self.limits.max_work_item_sizes))
    }

    /// Builds a variant's specialised kernel, and gives the local sizes that the driver promises to run it with.
    pub fn space_as_built(&self, variant: usize) -> Result<Space> {
        let OpenCl { limits, handle: device, .. } = &*self.device;
        let form = self.specialised(variant);
        let Built { handle, max_items, declared_local_bytes } = self.device.wait_for(&form.kernel)?;
        let required = handle.get_compile_work_group_size(device.id()).map_err(failed("query a kernel"))?;
        let max_items = match *self.step.task {
            Task::Custom(_) => *max_items,
            _ => self.limits.max_work_group_size.min(*max_items),
        };
        let mut space = form.geometry.space(max_items, &limits.max_work_item_sizes);
        if let [x @ (1..), y, z] = required[..] {
            space.freedom = Freedom::Only([x, y, z]);
        }
        // Up to the device's own limits, the driver judges the size of a user's kernel.
        if let (Task::Custom(_), Freedom::Only(local)) = (&*self.step.task, space.freedom) {
            let Limits { max_work_group_size, max_work_item_sizes, .. } = limits;
            if item_count(local) > *max_work_group_size {
                return Err(self.too_large(local, format!("{max_work_group_size} items")));
            }
            if local.iter().zip(max_work_item_sizes).any(|(size, max_size)| size > max_size) {
                return Err(self.too_large(local, format!("extents {max_work_item_sizes:?}")));
            }
        }
        self.fit_local_memory(variant, *declared_local_bytes, space)
    }

    /// Names the cause, if the driver refused a user's kernel whose local size is past the kernel's own limit.
    pub fn explain(&self, refusal: Error, Config { variant, lws }: Config) -> Error {
        let Error::Unfit(Unfit { cause: Cause::Launch, .. }) = &refusal else { return refusal };
        let Task::Custom(_) = *self.step.task else { return refusal };
        match self.device.poll(&self.specialised(variant).kernel) {
            Some(Ok(Built { max_items, .. })) if item_count(lws) > *max_items => {
                self.too_large(lws, format!("{max_items} items"))
            }
            _ => refusal,
        }
    }

    fn too_large(&self, local: Lws, limit: String) -> Error {
        let OpenCl { id, name, .. } = &*self.device;
        let message = format!("the local size {local:?} is past the {limit} that {name} allows this kernel");
        Error::Unfit(Unfit { device: *id, cause: Cause::Launch, message })
    }

    fn handles(&self, buffers: &[&Buffer]) -> SmallVec<[cl_mem; 32]> {
        buffers.iter().map(|buffer| self.device.handle_of(buffer)).collect()
    }

    /// Readies a form's kernel to be enqueued with these arguments.
    fn bind<'a>(
        &self,
        form: &'a Form,
        config: Config,
        buffers: &[cl_mem],
        params: &[u64],
    ) -> Result<&'a Built> {
        let built = self.device.wait_for(&form.kernel)?;
        let set_all = || -> Result<(), ClError> {
            let kernel = &built.handle;
            for (index, argument) in (0..).zip(&form.kernel.source().arguments) {
                // SAFETY: the list of arguments was made with the kernel's source, and the driver checks sizes.
                unsafe {
                    match *argument {
                        Argument::Buffer(position) => kernel.set_arg(index, &buffers[position])?,
                        Argument::FaultRecord => kernel.set_arg(index, &self.device.queue.fault_record())?,
                        Argument::Local(position) => {
                            kernel.set_arg_local_buffer(index, self.local_argument_bytes(config)[position])?
                        }
                        Argument::Extents { .. } => {
                            let extents = form.extents.as_deref().unwrap_or_default();
                            set_kernel_arg(kernel.get(), index, extents.len(), extents.as_ptr().cast())?
                        }
                        Argument::Param { position, bytes } => match bytes {
                            1 => kernel.set_arg(index, &(params[position] as u8))?,
                            2 => kernel.set_arg(index, &(params[position] as u16))?,
                            4 => kernel.set_arg(index, &(params[position] as u32))?,
                            _ => kernel.set_arg(index, &params[position])?,
                        },
                    }
                }
            }
            Ok(())
        };
        set_all().map_err(failed("set a kernel's argument"))?;
        if self.has_guard {
            self.device.queue.expect_fault();
        }
        if matches!(&*self.step.task, Task::Custom(custom) if custom.call.op.is_zeroed) {
            self.fill_outputs(buffers, 0)?;
        }
        Ok(built)
    }

    pub fn fill_outputs(&self, buffers: &[cl_mem], byte: u8) -> Result<()> {
        let mut outputs = buffers.iter().zip(&self.step.buffers).skip(self.step.reads);
        outputs.try_for_each(|(&handle, (_, spec))| self.device.queue.fill(handle, byte, spec.byte_len()))
    }

    /// Gives the device's time if `is_timed`, which waits for it.
    pub fn enqueue(&self, buffers: &[cl_mem], params: &[u64], is_timed: bool) -> Result<Duration> {
        let chosen = self.config()?;
        self.device.resources.stats.borrow_mut().opencl_launches += 1;
        if self.specialises_on_repeat.get() {
            self.specialise_if_repeated(chosen)?;
        }
        let form = self.form(chosen)?;
        self.note_launch(Some(&form), chosen);
        match self.enqueue_as(&form, chosen, buffers, params, is_timed) {
            // No other kernel would fare better.
            Err(error @ (Error::Interrupted | Error::Unfit(Unfit { cause: Cause::Memory, .. }))) => {
                Err(error)
            }
            Err(refusal) => {
                let enqueue =
                    |config| self.enqueue_as(&*self.form(config)?, config, buffers, params, is_timed);
                self.try_others(&form, chosen, enqueue).ok_or_else(|| self.explain(refusal, chosen))
            }
            time => time,
        }
    }

    /// A driver may refuse a size that its limits allow, or a kernel that takes too many registers.
    #[cold]
    fn try_others(
        &self,
        refused: &Form,
        chosen: Config,
        enqueue: impl Fn(Config) -> Result<Duration>,
    ) -> Option<Duration> {
        let is_custom = matches!(*self.step.task, Task::Custom(_));
        // The other form comes first, since it gives the same bits.
        if self.forms.only.get().is_none() && !is_custom {
            let other = if refused.is_general() { KernelForm::Specialised } else { KernelForm::General };
            self.forms.only.set(Some(other));
            if let Ok(time) = enqueue(chosen) {
                return Some(time);
            }
        }
        let others = if is_custom { 0 } else { self.variants.len() };
        std::iter::once(chosen.variant).chain(0..others).find_map(|variant| {
            let untuned = Config { variant, lws: self.space(variant).ok()?.first_guess() };
            enqueue(untuned).ok().inspect(|_| self.fall_back(chosen, untuned))
        })
    }

    pub fn enqueue_as(
        &self,
        form: &Form,
        config: Config,
        buffers: &[cl_mem],
        params: &[u64],
        is_timed: bool,
    ) -> Result<Duration> {
        let kernel = &self.bind(form, config, buffers, params)?.handle;
        if let Some(items) = self.exceeded_limit(form, config.lws) {
            return Err(group_too_small(self, items));
        }
        // Drivers for CPUs compile a kernel again at its first launch with each local size.
        let launch = Some((config, form.is_general()));
        let is_new = self.last_launch.replace(launch) != launch;
        let work = if is_new && self.device.kind != DeviceKind::Gpu { UNKNOWN_WORK } else { self.work };
        let queue = &self.device.queue;
        match form.range(config.lws) {
            (global, _) if global.contains(&0) => Ok(Duration::ZERO),
            range if is_timed => queue.time(kernel, range, work),
            range => queue.launch(kernel, range, work).map(|()| Duration::ZERO),
        }
    }
}

fn item_count(local: Lws) -> usize {
    local.into_iter().fold(1, usize::saturating_mul)
}

fn work_of(step: &Step) -> usize {
    /// Operations that take as long as moving one byte.
    const PER_BYTE: usize = 8;
    if let Task::Custom(_) = *step.task {
        return UNKNOWN_WORK;
    }
    step.flops().unwrap_or(0).saturating_add(step.bytes_moved().saturating_mul(PER_BYTE))
}

impl Executable for Launch {
    fn run(&self, _: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        self.enqueue_and_learn(&self.handles(buffers), params)
    }

    fn time(&self, _: Host, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        self.enqueue(&self.handles(buffers), params, true)
    }

    fn tune(&self, buffers: &[&Buffer], params: &[u64]) -> Result<Option<Tuning>> {
        self.tune_fully(&self.handles(buffers), params)
    }

    fn source(&self) -> Option<String> {
        Some(self.form(self.config().ok()?).ok()?.kernel.source().text.clone())
    }
}

impl Compiled for Launch {
    fn launches(&self) -> Vec<&Launch> {
        vec![self]
    }
}

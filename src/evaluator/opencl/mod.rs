//! The evaluator for OpenCL devices. It takes a plan's steps (`compile`), writes kernels for them (`codegen`), has
//! those built (`kernel_table`, `build`), and enqueues them (`launch`, `queue`) on buffers from a pool (`memory`).
//!
//! The OpenCL library is loaded at run time, and nothing outside this folder knows of it.

mod attention_check;
mod autotune;
mod build;
mod build_log;
mod codegen;
mod compile;
mod discover;
mod drivers;
mod first_run;
mod forms;
mod geometry;
mod hot_shapes;
mod kernel_table;
mod launch;
mod local_memory;
mod memory;
mod pinned;
mod queue;
mod restore;
mod sort;
mod tensor_cores;
mod test_bench;
mod timer;
mod trial;
mod unbundled;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

pub use build::{HELPER_FLAG, HelperCommand, serve as serve_builds};
pub(super) use discover::{Discovery, discover};
pub(super) use drivers::broken_drivers;
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use rustc_hash::FxHashMap;

use super::{
    Assignment, Device, DeviceKind, Evaluator, Executable, Host, Limits, Registry, Resources, TestBench,
};
use crate::array::{Buffer, DType, DeviceId};
use crate::error::{Cause, Error, Result, Unfit};
use crate::graph::Linalg::{Cholesky, Determinant, Solve, SolveTriangular};
use crate::graph::Op;
use crate::plan::{BufferSpec, OpenClDevice, Step, Target};

pub const REGISTRY: Registry = Registry {
    name: "opencl",
    runs_op: |op| match op {
        Op::Linalg(routine) => matches!(routine, Solve | SolveTriangular { .. } | Cholesky | Determinant),
        _ => !matches!(op, Op::Host(_) | Op::SumOverRanks(_)),
    },
    runs_dtype: |dtype| dtype != DType::Text,
};

pub(super) fn target(kind: DeviceKind, limits: &Limits) -> Target {
    let fits_bundles = limits.max_work_group_size >= codegen::GROUP_SIZE && limits.local_mem_size >= 32 << 10;
    Target::opencl(OpenClDevice {
        compute_units: limits.compute_units,
        // PoCL's CPU driver miscompiles barriers in branches, and its launches are cheap.
        shares_launches: kind == DeviceKind::Gpu && fits_bundles,
        // NVIDIA's GPUs with those tensor cores also have the loads and stores of kernels/sequence.cl.
        orders_groups: limits.is_nvidia && limits.has_mma,
        has_tensor_cores: limits.has_mma,
        has_local_atomics: limits.has_local_atomics(),
        has_float64: limits.has_float64,
        local_bytes: limits.trusted_local_size(),
        // A CPU gains nothing from the large groups that it allows.
        max_group_size: if kind == DeviceKind::Gpu {
            limits.max_work_group_size
        } else {
            limits.max_work_group_size.min(codegen::GROUP_SIZE)
        },
    })
}

/// One device that has been started.
struct OpenCl {
    id: DeviceId,
    name: String,
    tuning_name: String,
    /// Its driver cannot build a kernel while it runs another.
    is_single_threaded: bool,
    kind: DeviceKind,
    limits: Limits,
    resources: Rc<Resources>,
    handle: opencl3::device::Device,
    context: Arc<Context>,
    queue: queue::Queue,
    pool: memory::Pool,
    kernels: kernel_table::KernelTable,
    economy: hot_shapes::Economy,
    /// Rises at the end of each run.
    run_number: Cell<u64>,
    restore_kernels: restore::RestoreKernels,
    /// For each use that a plan has asked about, whether the tensor cores passed. `None` until they are checked.
    tensor_cores: RefCell<FxHashMap<codegen::CoreUse, Option<bool>>>,
    /// Its driver refused a kernel with more local memory than it reports.
    keeps_to_reported_memory: Cell<bool>,
}

impl OpenCl {
    fn start(
        device: &Device,
        handle: opencl3::device::Device,
        resources: Rc<Resources>,
    ) -> Result<Rc<OpenCl>> {
        // Each device has its own, so that one that fails takes no other with it.
        let context = Arc::new(Context::from_device(&handle).map_err(failed("create a context"))?);
        let limits = device.limits.clone().expect("an OpenCL device has limits");
        let is_single_threaded = device.model.contains("Oclgrind");
        let helper_command = resources.helper_command.clone().filter(|_| !is_single_threaded);
        let builder = build::Builder::new(context.clone(), handle, device, helper_command);
        Ok(Rc::new(OpenCl {
            id: device.id,
            name: device.name.clone(),
            tuning_name: autotune::tuning_name(&device.model, limits.compute_units),
            is_single_threaded,
            kind: device.kind,
            limits,
            queue: queue::Queue::new(context.clone(), handle, device, resources.clone())?,
            resources,
            handle,
            context,
            pool: memory::Pool::default(),
            kernels: kernel_table::KernelTable::new(builder.map_err(failed("query a device"))?),
            economy: hot_shapes::Economy::of(device),
            run_number: Cell::new(1),
            restore_kernels: Default::default(),
            tensor_cores: RefCell::default(),
            keeps_to_reported_memory: Cell::new(false),
        }))
    }

    fn unfit(&self, cause: Cause, detail: impl Display) -> Error {
        Error::Unfit(Unfit::new(self.id, &self.name, cause, detail))
    }
}

/// Buffers and launches keep their device alive.
impl Evaluator for Rc<OpenCl> {
    fn compile(&self, _: Host, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>> {
        compile::compile(self, steps)
    }

    fn allocate(&self, BufferSpec { dtype, len }: BufferSpec) -> Result<Buffer> {
        Ok(Buffer::on_device(dtype, len, Rc::new(self.take_memory(len * dtype.width())?)))
    }

    fn upload(&self, buffer: &Buffer) -> Result<()> {
        if buffer.byte_len() > 0 && buffer.copy_on(self.id).is_none() {
            buffer.add_copy(Rc::new(self.memory_with(buffer.host()?)?));
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.run_number.update(|number| number + 1);
        self.kernels.end_wait();
        self.queue.flush()
    }

    fn abandon_run(&self) {
        self.kernels.abandon_wait();
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.finish()
    }

    fn release_free_memory(&self) -> Result<()> {
        self.empty_pool()
    }

    fn has_working_timer(&self) -> bool {
        self.queue.has_working_timer()
    }

    fn has_unverified_checks(&self) -> bool {
        self.queue.may_have_fault()
    }

    fn restore_on_fault(&self, assignments: &[Assignment]) -> Result<()> {
        self.enqueue_restore(assignments)
    }

    fn test_bench(&self, step: &Step) -> Result<Box<dyn TestBench>> {
        Ok(Box::new(test_bench::Bench::new(self, step)?))
    }
}

/// Names the call that failed, and its error code.
fn failed<Code: Into<ClError>>(action: &'static str) -> impl Fn(Code) -> Error {
    move |code| Error::OpenCl { action, problem: code.into().to_string() }
}

//! The evaluator for OpenCL devices. The library is loaded at run time, and nothing outside knows of it.

mod binary_cache;
mod codegen;
mod discover;
mod geometry;
mod launch;
mod memory;
mod program;
mod queue;
mod trial;

use std::cell::RefCell;
use std::rc::Rc;

pub(super) use discover::discover;
use launch::Launch;
use opencl3::context::Context;
use opencl3::error_codes::ClError;
use opencl3::kernel::Kernel;
use rustc_hash::FxHashMap;

use super::{Device, Evaluator, Executable, Limits, Registry};
use crate::array::{Buffer, DType};
use crate::error::{Error, Result};
use crate::graph::Op;
use crate::plan::{BufferSpec, Step};

pub const REGISTRY: Registry = Registry {
    name: "opencl",
    runs_op: |op| !matches!(op, Op::Host(_)),
    runs_dtype: |dtype| dtype != DType::Text,
};

/// One device that has been started.
struct OpenCl {
    device: &'static Device,
    limits: &'static Limits,
    handle: opencl3::device::Device,
    context: &'static Context,
    queue: queue::Queue,
    pool: memory::Pool,
    /// Every kernel built so far, by name.
    kernels: RefCell<FxHashMap<String, Rc<Kernel>>>,
}

impl OpenCl {
    fn start(
        device: &'static Device,
        handle: opencl3::device::Device,
        context: &'static Context,
    ) -> Result<&'static OpenCl> {
        let limits = device.limits.as_ref().expect("an OpenCL device has limits");
        let queue = queue::Queue::new(context, handle)?;
        let (pool, kernels) = Default::default();
        Ok(Box::leak(Box::new(OpenCl { device, limits, handle, context, queue, pool, kernels })))
    }
}

impl Evaluator for OpenCl {
    fn compile(&'static self, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>> {
        let launches: Vec<Launch> = steps.iter().map(|step| Launch::new(self, step)).collect();
        self.build_missing(&launches.iter().map(Launch::chosen_source).collect::<Vec<_>>())?;
        Ok(launches.into_iter().map(Launch::into_executable).collect())
    }

    fn allocate(&'static self, BufferSpec { dtype, len }: BufferSpec) -> Result<Buffer> {
        Ok(Buffer::on_device(dtype, len, Rc::new(self.take_memory(len * dtype.width())?)))
    }

    fn admit(&'static self, buffer: &Buffer) -> Result<()> {
        if buffer.byte_len() > 0 && buffer.copy_on(self.device.id).is_none() {
            let memory = self.take_memory(buffer.byte_len())?;
            self.queue.upload(memory.handle(), buffer.host()?)?;
            buffer.add_copy(Rc::new(memory));
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.queue.flush()
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.finish()
    }
}

/// Names the call that failed, and its error code.
fn failed<Code: Into<ClError>>(action: &'static str) -> impl Fn(Code) -> Error {
    move |code| Error::OpenCl { action, problem: code.into().to_string() }
}

//! The evaluator for the host's own cores.

mod access;
mod accumulate;
mod cache;
mod direct;
mod float;
mod fused;
mod lines;
mod loops;
mod math;
mod matmul;
mod matvec;
mod number;
mod order;
mod packed;
mod ranks;
mod scalar;

use std::cell::OnceCell;
use std::rc::Rc;

use smallvec::SmallVec;

use super::{Device, DeviceKind, Evaluator, Executable, Host, Registry};
use crate::array::{Buffer, DType, DeviceId, HostPool};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::{BufferSpec, Scatter, Step, Task};

pub const REGISTRY: Registry = Registry {
    name: "native",
    runs_op: |op| !matches!(op, Op::Custom(call, _) if !call.has_fallback),
    runs_dtype: |_| true,
};

pub(super) fn device(pool: HostPool) -> Device {
    Device {
        id: DeviceId::HOST,
        name: "ts:native:cpu".into(),
        model: format!("host CPU ({})", std::env::consts::ARCH),
        kind: DeviceKind::Cpu,
        score: 0,
        registry: &REGISTRY,
        limits: None,
        start: Box::new(move |_| Ok(Box::new(Native { pool: pool.clone() }))),
        evaluator: OnceCell::new(),
    }
}

struct Native {
    pool: HostPool,
}

impl Evaluator for Native {
    fn compile(&self, host: Host, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>> {
        Ok(steps.iter().map(|step| prepare(host, step)).collect())
    }

    fn allocate(&self, BufferSpec { dtype, len }: BufferSpec) -> Result<Buffer> {
        Ok(Buffer::on_host(dtype, len, Rc::new(self.pool.take(len * dtype.width())?)))
    }

    fn upload(&self, buffer: &Buffer) -> Result<()> {
        buffer.host().map(drop)
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

fn prepare(host: Host, step: &Step) -> Box<dyn Executable> {
    let dtypes: Vec<DType> = step.buffers.iter().map(|(_, spec)| spec.dtype).collect();
    match &step.task {
        Task::Fused(kernel) if kernel.size() == 1 => {
            Box::new(scalar::Point { kernel: kernel.clone(), dtypes })
        }
        Task::Fused(kernel) => Box::new(fused::Program::new(kernel, dtypes)),
        Task::Matmul(matmul, epilogue) => {
            Box::new(matmul::Product::new(matmul, epilogue, dtypes, host.threads))
        }
        Task::Custom(_) => unreachable!("on the host, a user's op is lowered to its fallback"),
        Task::SumOverRanks(purpose) => {
            Box::new(ranks::Sum { purpose: purpose.clone(), compute_type: dtypes[0].compute_type() })
        }
        Task::Bundle(_) => unreachable!("the host has no launches to share"),
        &Task::Scan { op, lines, .. } => {
            Box::new(lines::Scan { op, lines, compute_type: dtypes[0].compute_type() })
        }
        &Task::ArgSort(lines) => Box::new(order::ArgSort { lines, compute_type: dtypes[0].compute_type() }),
        &Task::TopK(lines, count) => {
            Box::new(order::TopK { lines, count, compute_type: dtypes[0].compute_type() })
        }
        &Task::Scatter(Scatter { target, count, per_element, .. }) => Box::new(lines::Scatter {
            target,
            count,
            per_element,
            compute_type: dtypes[dtypes.len() - 1].compute_type(),
        }),
    }
}

/// The start of a buffer's host memory.
///
/// Every access through one rests on what the planner guarantees: layouts and checked indices stay inside
/// their buffers, a step never reads what it writes at another point, and no two points write one element.
#[derive(Clone, Copy)]
struct Address(*mut u8);

// SAFETY: threads write disjoint elements, and the buffers outlive the step.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    fn of_all(buffers: &[&Buffer]) -> Result<SmallVec<[Address; 8]>> {
        buffers.iter().map(|buffer| Ok(Address(buffer.host()?.start()))).collect()
    }

    fn at<T>(self, offset: isize) -> *mut T {
        self.0.cast::<T>().wrapping_offset(offset)
    }
}

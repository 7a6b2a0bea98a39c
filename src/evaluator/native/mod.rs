//! The evaluator for the host's own cores. It takes a plan's steps and gives executables that run them at
//! once, with no compiler: `fused` interprets kernels tile by tile, and `matmul` multiplies matrices.
//!
//! `launch` says what all the unsafe code in this folder rests on.

mod activation;
mod all_reduce;
mod attention;
mod cache_hints;
mod depthwise;
mod fourier;
mod fused;
mod launch;
mod linalg;
mod math;
mod matmul;
mod packed;
mod scalar_kernel;
mod scalar_ops;
mod scan;
mod scatter;
mod simd;
mod small_loop;
mod sort;
mod spares;
mod top_k;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use all_reduce::AllReduce;
use attention::AttentionTask;
use depthwise::Depthwise;
use fourier::FourierTask;
use fused::{Program, RegisterPool};
use launch::checked;
use linalg::LinalgBatch;
use matmul::{CheckedMatmul, Ledger, WorkspacePool};
use scalar_kernel::ScalarKernel;
use scan::Scan;
use scatter::ScatterAdd;
pub use small_loop::{Role, RoundPlan, SmallLoop};
use sort::SortTask;
use top_k::TopKTask;

use super::{Device, DeviceKind, Evaluator, Executable, Host, Registry};
use crate::array::{Buffer, DType, DeviceId, HostPool};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::{BufferSpec, Step, Task};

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
        start: Box::new(move |_| {
            Ok(Box::new(Native {
                pool: pool.clone(),
                registers: Arc::default(),
                workspaces: Arc::default(),
                prepacked: Rc::default(),
            }))
        }),
        evaluator: OnceCell::new(),
    }
}

struct Native {
    pool: HostPool,
    /// One pool for all steps, so that a launch finds its registers still in the cache.
    registers: Arc<RegisterPool>,
    workspaces: Arc<WorkspacePool>,
    prepacked: Rc<Ledger>,
}

impl Evaluator for Native {
    fn compile(&self, host: Host, steps: &[&Step]) -> Result<Vec<Box<dyn Executable>>> {
        Ok(steps.iter().map(|step| prepare(host, step, self)).collect())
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

fn prepare(host: Host, step: &Step, native: &Native) -> Box<dyn Executable> {
    let dtypes: Vec<DType> = step.buffers.iter().map(|(_, spec)| spec.dtype).collect();
    let compute_type = dtypes[0].compute_type();
    match &*step.task {
        Task::Fused(kernel) if kernel.size() == 1 => {
            checked(step, ScalarKernel { kernel: kernel.clone(), dtypes })
        }
        Task::Fused(kernel) => match Depthwise::recognise(kernel, &dtypes) {
            Some(depthwise) => checked(step, depthwise),
            None => checked(step, Program::new(kernel, dtypes, native.registers.clone())),
        },
        Task::Matmul(matmul, epilogue) => {
            Box::new(CheckedMatmul::new(step, matmul, epilogue, native, host.threads))
        }
        Task::Attention(attention) => checked(step, AttentionTask::new(step, attention)),
        &Task::Scan { op, lines, .. } => checked(step, Scan { op, lines, compute_type }),
        &Task::Sort(sort) => checked(step, SortTask { sort, compute_type }),
        &Task::TopK(top_k) => checked(step, TopKTask { top_k, compute_type }),
        &Task::Scatter(scatter) => checked(
            step,
            ScatterAdd { scatter, index_dtype: dtypes[0], compute_type: dtypes[1].compute_type() },
        ),
        Task::SumOverRanks(purpose) => {
            let byte_len = step.buffers[0].1.byte_len();
            checked(step, AllReduce { purpose: purpose.clone(), compute_type, byte_len })
        }
        Task::Linalg(task) => checked(step, LinalgBatch::new(task, dtypes[0])),
        Task::FftPass(_) => unreachable!("the host makes whole transforms"),
        &Task::Fourier(transform, lines) => checked(step, FourierTask::new(transform, lines, dtypes[0])),
        Task::Custom(_) => unreachable!("on the host, a user's op is lowered to its fallback"),
        Task::Bundle(_) | Task::Sequence(_) => unreachable!("the host has no launches to share"),
    }
}

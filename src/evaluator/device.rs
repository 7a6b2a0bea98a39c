//! One device: what it reports of itself, and its evaluator, which starts when a plan first needs it.

use std::cell::OnceCell;

use super::{Evaluator, Registry, opencl};
use crate::array::{DType, DeviceId};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Cpu,
    Gpu,
    Other,
}

/// What an OpenCL device reports of itself.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub compute_units: usize,
    pub max_work_group_size: usize,
    pub max_work_item_sizes: Vec<usize>,
    pub local_mem_size: usize,
    pub global_mem_size: usize,
    pub max_buffer_size: usize,
    pub has_float64: bool,
    /// It has NVIDIA's compiler.
    pub is_nvidia: bool,
    /// It says that it is one of NVIDIA's Hopper GPUs, and the user allows kernels made for those.
    pub is_hopper: bool,
}

type StartEvaluator = dyn Fn(&Device) -> Result<Box<dyn Evaluator>>;

pub struct Device {
    pub id: DeviceId,
    pub name: String,
    /// The maker's name for it.
    pub model: String,
    pub kind: DeviceKind,
    pub score: u64,
    pub registry: &'static Registry,
    pub limits: Option<Limits>,
    pub(super) start: Box<StartEvaluator>,
    pub(super) evaluator: OnceCell<Box<dyn Evaluator>>,
}

impl Device {
    pub fn evaluator(&self) -> Result<&dyn Evaluator> {
        if let Some(evaluator) = self.evaluator.get() {
            return Ok(evaluator.as_ref());
        }
        let evaluator = (self.start)(self)?;
        Ok(self.evaluator.get_or_init(|| evaluator).as_ref())
    }

    /// Whether it can run an op whose inputs and result have these dtypes.
    pub fn runs(&self, op: &Op, mut dtypes: impl Iterator<Item = DType>) -> bool {
        let has_float64 = self.limits.as_ref().is_none_or(|limits| limits.has_float64);
        (self.registry.runs_op)(op)
            && dtypes.all(|dtype| (self.registry.runs_dtype)(dtype) && (has_float64 || dtype != DType::F64))
    }

    pub fn target(&self) -> Target {
        self.limits.as_ref().map_or(Target::host(), |limits| opencl::target(self.kind, limits))
    }
}

impl DeviceKind {
    pub fn name(self) -> &'static str {
        match self {
            DeviceKind::Cpu => "cpu",
            DeviceKind::Gpu => "gpu",
            DeviceKind::Other => "accelerator",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_without_float64_declines_just_the_ops_that_touch_it() {
        let limited = Device {
            limits: Some(Limits::default()),
            registry: &opencl::REGISTRY,
            ..crate::evaluator::native::device(Default::default())
        };
        let casts = |from, to| limited.runs(&Op::Cast, [from, to].into_iter());
        assert!(casts(DType::I64, DType::F32));
        assert!(
            !casts(DType::F64, DType::F32)
                && !casts(DType::F32, DType::F64)
                && !casts(DType::Text, DType::Text)
        );
    }
}

//! One device: what it reports of itself, and its evaluator, which starts when a plan first needs it.

use std::cell::OnceCell;
use std::fmt::Display;

use super::{Evaluator, Registry, opencl};
use crate::array::{DType, DeviceId};
use crate::error::{Cause, Error, Result, Unfit};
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
    /// The local memory that a kernel may declare. NVIDIA's GPUs have more than they report.
    pub max_static_local_size: usize,
    pub global_mem_size: usize,
    pub max_buffer_size: usize,
    /// In bytes.
    pub buffer_alignment: usize,
    /// As a CPU or an integrated GPU does.
    pub shares_host_memory: bool,
    pub has_float64: bool,
    pub has_int64_atomics: bool,
    /// It has OpenCL's embedded profile, which allows less exact maths.
    pub is_embedded: bool,
    /// Something that every kernel needs.
    pub missing_feature: Option<&'static str>,
    /// It has NVIDIA's compiler.
    pub is_nvidia: bool,
    /// It says that it is one of NVIDIA's GPUs from Ampere on, and the user allows kernels for their tensor cores.
    pub has_mma: bool,
    /// It says that it is one of NVIDIA's Hopper GPUs, and the user allows kernels made for those.
    pub is_hopper: bool,
}

impl Limits {
    /// The local memory that a kernel with no fallback may count on. Only Hopper is known to allow more than it reports.
    pub fn trusted_local_size(&self) -> usize {
        if self.is_hopper { self.max_static_local_size } else { self.local_mem_size }
    }

    /// Whether it has atomics on local memory, and as much of that as OpenCL's full profile promises.
    pub fn has_local_atomics(&self) -> bool {
        !self.is_embedded && self.local_mem_size >= 32 << 10
    }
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
    pub(super) evaluator: OnceCell<Result<Box<dyn Evaluator>, Unfit>>,
}

impl Device {
    /// A device that fails to start is not tried again.
    pub fn evaluator(&self) -> Result<&dyn Evaluator> {
        self.evaluator
            .get_or_init(|| self.try_start())
            .as_deref()
            .map_err(|unfit| Error::Unfit(unfit.clone()))
    }

    /// Its evaluator, if it has been given work.
    pub fn started(&self) -> Option<&dyn Evaluator> {
        self.evaluator.get()?.as_deref().ok()
    }

    fn try_start(&self) -> Result<Box<dyn Evaluator>, Unfit> {
        if let Some(feature) = self.missing_feature() {
            let detail = format_args!("{feature}, as the embedded profile allows, and so can run no kernel");
            return Err(self.unfit(Cause::Feature, detail));
        }
        (self.start)(self).map_err(|error| self.unfit(Cause::Start, error))
    }

    pub fn unfit(&self, cause: Cause, detail: impl Display) -> Unfit {
        Unfit::new(self.id, &self.name, cause, detail)
    }

    pub fn missing_feature(&self) -> Option<&'static str> {
        self.limits.as_ref()?.missing_feature
    }

    pub fn is_integrated_gpu(&self) -> bool {
        self.kind == DeviceKind::Gpu && self.limits.as_ref().is_some_and(|limits| limits.shares_host_memory)
    }

    /// A line for each oddity that a user should know of. To find them, an idle device is started for a
    /// moment.
    pub fn remarks(&self) -> Vec<String> {
        let Some(limits) = &self.limits else { return Vec::new() };
        let has_working_timer = match self.started() {
            Some(evaluator) => evaluator.has_working_timer(),
            None => match self.try_start() {
                Ok(evaluator) => evaluator.has_working_timer(),
                Err(unfit) => return vec![unfit.message],
            },
        };
        let remarks = [
            (self.is_integrated_gpu(), "is integrated: it shares the host's memory"),
            (limits.is_embedded, "has the embedded profile, so its maths may be less exact"),
            (!limits.has_float64, "lacks float64, so such ops run on the host"),
            (!has_working_timer, "has a timer that gives nonsense, so the host's clock times its kernels"),
        ];
        remarks.iter().filter(|(holds, _)| *holds).map(|(_, text)| format!("{} {text}", self.name)).collect()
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

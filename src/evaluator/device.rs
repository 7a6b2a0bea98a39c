//! The devices of this machine. OpenCL is loaded only when one of its devices may be needed.
//!
//! Devices and evaluators are never freed: drivers are known to crash when they are torn down at exit.

use std::cell::OnceCell;

use super::{Evaluator, Registry, native, opencl};
use crate::array::{DType, DeviceId};
use crate::error::Result;
use crate::graph::Op;
use crate::plan::Target;
use crate::world;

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
    /// It says that it is one of NVIDIA's Hopper GPUs.
    pub is_hopper: bool,
}

pub struct Device {
    pub id: DeviceId,
    pub name: String,
    /// The maker's name for it.
    pub model: String,
    pub kind: DeviceKind,
    pub score: u64,
    pub registry: &'static Registry,
    pub limits: Option<Limits>,
    pub(super) start: Box<dyn Fn(&'static Device) -> Result<&'static dyn Evaluator>>,
    pub(super) evaluator: OnceCell<&'static dyn Evaluator>,
}

/// The OpenCL devices, or why there are none.
type Found = Result<&'static [Device], String>;

thread_local! {
    static NATIVE: &'static Device = Box::leak(Box::new(native::device()));
    static OPENCL: OnceCell<Found> = const { OnceCell::new() };
}

fn opencl_devices() -> Found {
    OPENCL.with(|found| found.get_or_init(|| opencl::discover().map(|devices| &*devices.leak())).clone())
}

pub fn opencl_absence() -> Option<String> {
    opencl_devices().err()
}

pub fn device(id: DeviceId) -> &'static Device {
    match id.0.checked_sub(1) {
        None => NATIVE.with(|native| *native),
        Some(position) => &opencl_devices().expect("the id came from a device")[usize::from(position)],
    }
}

/// Best first: GPUs by score, then native, then the other OpenCL devices by score.
pub fn ranked_devices() -> Vec<&'static Device> {
    let mut devices: Vec<_> =
        std::iter::once(device(DeviceId::HOST)).chain(opencl_devices().unwrap_or(&[])).collect();
    devices.sort_by_key(|device| {
        (device.kind != DeviceKind::Gpu, device.id != DeviceId::HOST, u64::MAX - device.score)
    });
    devices
}

/// The best device. The ranks on one machine take its GPUs in turn.
pub fn default_device() -> &'static Device {
    dealt(&ranked_devices(), world::local_rank())
}

fn dealt<'a>(ranked: &[&'a Device], local_rank: usize) -> &'a Device {
    ranked[local_rank % ranked.iter().filter(|device| device.kind == DeviceKind::Gpu).count().max(1)]
}

pub fn best_opencl_device() -> Option<DeviceId> {
    let all = std::iter::once(default_device()).chain(ranked_devices());
    all.map(|device| device.id).find(|&id| id != DeviceId::HOST)
}

impl Device {
    pub fn evaluator(&'static self) -> Result<&'static dyn Evaluator> {
        if let Some(evaluator) = self.evaluator.get() {
            return Ok(*evaluator);
        }
        let evaluator = (self.start)(self)?;
        Ok(*self.evaluator.get_or_init(|| evaluator))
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

    /// Waits for every device that has been given work.
    pub fn synchronize_all() -> Result<()> {
        let devices = OPENCL.with(|found| found.get().and_then(|found| found.clone().ok())).unwrap_or(&[]);
        devices
            .iter()
            .filter_map(|device| device.evaluator.get())
            .try_for_each(|evaluator| evaluator.synchronize())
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
    fn ranks_take_the_gpus_in_turn_and_else_the_host() {
        let gpu = |id| Device { id: DeviceId(id), kind: DeviceKind::Gpu, ..native::device() };
        let (first, second, host) = (gpu(1), gpu(2), native::device());
        assert_eq!([0, 1, 2].map(|rank| dealt(&[&first, &second, &host], rank).id.0), [1, 2, 1]);
        assert_eq!(dealt(&[&host], 3).id, DeviceId::HOST);
    }

    #[test]
    fn a_device_without_float64_declines_just_the_ops_that_touch_it() {
        let limited =
            Device { limits: Some(Limits::default()), registry: &opencl::REGISTRY, ..native::device() };
        let casts = |from, to| limited.runs(&Op::Cast, [from, to].into_iter());
        assert!(casts(DType::I64, DType::F32));
        assert!(
            !casts(DType::F64, DType::F32)
                && !casts(DType::F32, DType::F64)
                && !casts(DType::Text, DType::Text)
        );
    }
}

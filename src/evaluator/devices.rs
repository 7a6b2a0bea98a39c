//! The devices of one runtime, and what their evaluators share. A session asks here where a node can run.
//!
//! OpenCL is loaded only when one of its devices may be needed, since that takes longer than small work does.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use super::{Device, DeviceKind, Evaluator, Stats, native, opencl};
use crate::array::{DeviceId, HostPool};
use crate::console::Console;
use crate::error::{Error, Result};
use crate::graph::Checks;
use crate::threads::Threads;
use crate::tuner::Tuner;
use crate::world;

/// What all the evaluators of a runtime use.
pub struct Resources {
    pub console: Console,
    pub checks: Checks,
    pub threads: Threads,
    pub host_pool: HostPool,
    pub tuner: RefCell<Tuner>,
    pub stats: RefCell<Stats>,
    /// Keeps every device to the kernels that any vendor's would run.
    pub is_portable: bool,
}

impl Resources {
    /// For a failure that costs only speed.
    pub(super) fn warn_once(&self, error: &Error) {
        let error = error.to_string();
        self.console.warn_once(&error, format_args!("{error}; tensorsh goes on without that"));
    }
}

pub struct Devices {
    pub resources: Rc<Resources>,
    native: Device,
    /// The OpenCL devices, or why there are none.
    opencl: OnceCell<Result<Vec<Device>, String>>,
}

impl Devices {
    pub fn new(resources: Resources) -> Devices {
        let native = native::device(resources.host_pool.clone());
        Devices { resources: Rc::new(resources), native, opencl: OnceCell::new() }
    }

    fn opencl(&self) -> Result<&[Device], &String> {
        self.opencl.get_or_init(|| opencl::discover(&self.resources)).as_deref()
    }

    /// Why there is no OpenCL device, if there is none.
    pub fn opencl_absence(&self) -> Option<&String> {
        self.opencl().err()
    }

    pub fn get(&self, id: DeviceId) -> &Device {
        match id.0.checked_sub(1) {
            None => &self.native,
            Some(position) => &self.opencl().expect("the id came from a device")[usize::from(position)],
        }
    }

    /// Best first: GPUs by score, then native, then the other OpenCL devices by score.
    pub fn ranked(&self) -> Vec<&Device> {
        let mut devices = vec![&self.native];
        devices.extend(self.opencl().unwrap_or_default());
        devices.sort_by_key(|device| {
            (device.kind != DeviceKind::Gpu, device.id != DeviceId::HOST, u64::MAX - device.score)
        });
        devices
    }

    /// The best device. The ranks on one machine take its GPUs in turn.
    pub fn best(&self) -> &Device {
        round_robin(&self.ranked(), world::local_rank())
    }

    pub fn best_opencl(&self) -> Option<DeviceId> {
        let all = std::iter::once(self.best()).chain(self.ranked());
        all.map(|device| device.id).find(|&id| id != DeviceId::HOST)
    }

    /// The OpenCL devices that have been given work, with their evaluators.
    fn started(&self) -> impl Iterator<Item = (DeviceId, &dyn Evaluator)> {
        let devices = self.opencl.get().and_then(|found| found.as_deref().ok()).unwrap_or_default();
        devices.iter().filter_map(|device| Some((device.id, device.evaluator.get()?.as_ref())))
    }

    pub fn with_unverified_checks(&self) -> impl Iterator<Item = (DeviceId, &dyn Evaluator)> {
        self.started().filter(|(_, evaluator)| evaluator.has_unverified_checks())
    }

    /// Waits for every device that has been given work.
    pub fn synchronize(&self) -> Result<()> {
        self.started().try_for_each(|(_, evaluator)| evaluator.synchronize())
    }
}

fn round_robin<'a>(ranked: &[&'a Device], local_rank: usize) -> &'a Device {
    let gpus = ranked.iter().filter(|device| device.kind == DeviceKind::Gpu).count();
    ranked[local_rank % gpus.max(1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_take_the_gpus_in_turn_and_else_the_host() {
        let native = || native::device(HostPool::default());
        let [first, second] = [1, 2].map(|id| Device { id: DeviceId(id), kind: DeviceKind::Gpu, ..native() });
        let host = native();
        assert_eq!([0, 1, 2].map(|rank| round_robin(&[&first, &second, &host], rank).id.0), [1, 2, 1]);
        assert_eq!(round_robin(&[&host], 3).id, DeviceId::HOST);
    }
}

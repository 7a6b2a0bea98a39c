//! What the planner knows of a device.

use crate::array::DeviceId;

/// Gives the target of each device that a plan uses.
pub type Targets<'a> = &'a dyn Fn(DeviceId) -> Target;

/// What differs from one OpenCL device to the next.
#[derive(Clone, Copy, Debug)]
pub struct OpenClDevice {
    pub compute_units: usize,
    /// Small kernels should be bundled into one launch.
    pub shares_launches: bool,
    pub has_tensor_cores: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub(super) compute_units: usize,
    pub(super) shares_launches: bool,
    pub(super) has_tensor_cores: bool,
}

impl Target {
    pub fn host() -> Target {
        Target { compute_units: 0, shares_launches: false, has_tensor_cores: false }
    }

    pub fn opencl(device: OpenClDevice) -> Target {
        let OpenClDevice { compute_units, shares_launches, has_tensor_cores } = device;
        Target { compute_units: compute_units.max(1), shares_launches, has_tensor_cores }
    }

    pub(super) fn is_host(&self) -> bool {
        self.compute_units == 0
    }
}

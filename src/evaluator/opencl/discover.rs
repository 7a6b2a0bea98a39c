//! Finds the devices of every platform, and scores them.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Mutex;

use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device as Handle};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::{Platform, get_platforms};

use super::{OpenCl, REGISTRY, failed};
use crate::array::DeviceId;
use crate::error::Result;
use crate::evaluator::{Device, DeviceKind, Limits, Resources};

/// The devices of one platform, and the context that they share once one of them is used.
struct SharedContext {
    handles: Vec<Handle>,
    context: OnceCell<Rc<Context>>,
}

impl SharedContext {
    fn get(&self) -> Result<Rc<Context>> {
        if let Some(context) = self.context.get() {
            return Ok(context.clone());
        }
        let ids: Vec<_> = self.handles.iter().map(Handle::id).collect();
        let context = Context::from_devices(&ids, &[], None, std::ptr::null_mut())
            .map_err(failed("create a context"))?;
        Ok(self.context.get_or_init(|| Rc::new(context)).clone())
    }
}

/// The usable devices, or why there are none.
pub fn discover(resources: &Rc<Resources>) -> Result<Vec<Device>, String> {
    // Some drivers cannot be started from two threads at once.
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    let platforms = match get_platforms() {
        Ok(platforms) if !platforms.is_empty() => platforms,
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => {
            return Err("its library could not be loaded; install your GPU's driver, or PoCL".into());
        }
        Ok(_) | Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => {
            return Err("its library lists no platform; install your GPU's driver, or PoCL".into());
        }
        Err(error) => return Err(format!("listing its platforms gave {error}")),
    };
    let mut devices = Vec::new();
    for platform in &platforms {
        add_devices(platform, resources, &mut devices)
            .unwrap_or_else(|code| resources.warn_once(&failed("list a platform's devices")(code)));
    }
    if devices.is_empty() {
        let names: Vec<String> = platforms.iter().filter_map(|platform| platform.name().ok()).collect();
        return Err(format!("no platform has an available device (there is {})", names.join(", ")));
    }
    Ok(devices)
}

fn add_devices(
    platform: &Platform,
    resources: &Rc<Resources>,
    devices: &mut Vec<Device>,
) -> Result<(), ClError> {
    let platform_name = platform.name()?;
    let prefix = format!("ts:opencl:{}:", platform_name.trim().to_lowercase().replace([' ', ':', '/'], "_"));
    let mut usable = Vec::new();
    for handle in platform.get_devices(CL_DEVICE_TYPE_ALL)?.into_iter().map(Handle::new) {
        let described = describe(handle)
            .map_err(failed("query a device"))
            .inspect_err(|error| resources.warn_once(error));
        usable.extend(described.ok().flatten().map(|description| (handle, description)));
    }
    let handles = usable.iter().map(|(handle, _)| *handle).collect();
    let shared = Rc::new(SharedContext { handles, context: OnceCell::new() });
    for (handle, (kind, megahertz, mut limits)) in usable {
        limits.is_hopper &= !resources.is_portable;
        let resources = resources.clone();
        let kind_bonus = match kind {
            DeviceKind::Gpu => 4,
            DeviceKind::Cpu => 1,
            DeviceKind::Other => 0,
        };
        let platform_bonus = if platform_name == "NVIDIA CUDA" { 1000 } else { 0 };
        let shared = shared.clone();
        devices.push(Device {
            id: DeviceId(devices.len() as u16 + 1),
            name: format!(
                "{prefix}{}",
                devices.iter().filter(|device| device.name.starts_with(&prefix)).count()
            ),
            model: handle.name()?.trim().into(),
            kind,
            score: limits.compute_units as u64 * megahertz + kind_bonus + platform_bonus,
            registry: &REGISTRY,
            limits: Some(limits),
            start: Box::new(move |device| {
                Ok(Box::new(OpenCl::start(device, handle, shared.get()?, resources.clone())?))
            }),
            evaluator: OnceCell::new(),
        });
    }
    Ok(())
}

/// Its kind, clock and limits, or `None` if it cannot run our kernels.
fn describe(handle: Handle) -> Result<Option<(DeviceKind, u64, Limits)>, ClError> {
    if !handle.available()?
        || !handle.compiler_available()?
        || handle.endian_little()? != cfg!(target_endian = "little")
    {
        return Ok(None);
    }
    let kind = match handle.dev_type()? {
        bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        _ => DeviceKind::Other,
    };
    let limits = Limits {
        compute_units: handle.max_compute_units()? as usize,
        max_work_group_size: handle.max_work_group_size()?,
        max_work_item_sizes: handle.max_work_item_sizes()?,
        local_mem_size: handle.local_mem_size()? as usize,
        global_mem_size: handle.global_mem_size()? as usize,
        max_buffer_size: handle.max_mem_alloc_size()? as usize,
        has_float64: handle.extensions()?.contains("cl_khr_fp64"),
        is_nvidia: handle.extensions()?.contains("cl_nv_compiler_options"),
        is_hopper: handle.extensions()?.contains("cl_nv_device_attribute_query")
            && handle.compute_capability_major_nv()? == 9,
    };
    Ok(Some((kind, handle.max_clock_frequency()?.into(), limits)))
}

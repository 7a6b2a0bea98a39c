//! Finds the devices of every OpenCL platform, when a runtime first asks for one. It gives each a name, its limits
//! and a score, and starts none of them.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device as Handle};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::{Platform, get_platforms};

use super::{OpenCl, REGISTRY, failed};
use crate::array::DeviceId;
use crate::error::Result;
use crate::evaluator::{Device, DeviceKind, Limits, Resources};

/// The compute capability of NVIDIA's H100 and H200.
const HOPPER: u32 = 9;

/// The devices of one platform, and the context that they share once one of them is used.
struct SharedContext {
    handles: Vec<Handle>,
    context: OnceCell<Arc<Context>>,
}

impl SharedContext {
    fn get(&self) -> Result<Arc<Context>> {
        if let Some(context) = self.context.get() {
            return Ok(context.clone());
        }
        let ids: Vec<_> = self.handles.iter().map(Handle::id).collect();
        let context = Context::from_devices(&ids, &[], None, std::ptr::null_mut());
        let context = Arc::new(context.map_err(failed("create a context"))?);
        Ok(self.context.get_or_init(|| context).clone())
    }
}

/// The usable devices, or why there are none.
pub fn discover(resources: &Rc<Resources>) -> Result<Vec<Device>, String> {
    // Some drivers cannot be started from two threads at once.
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    let platforms = platforms()?;
    let mut devices = Vec::new();
    for platform in &platforms {
        if let Err(code) = add_devices(platform, resources, &mut devices) {
            resources.warn_once(&failed("list a platform's devices")(code));
        }
    }
    if devices.is_empty() {
        let names: Vec<String> = platforms.iter().filter_map(|platform| platform.name().ok()).collect();
        return Err(format!("no platform has an available device (there is {})", names.join(", ")));
    }
    Ok(devices)
}

fn platforms() -> Result<Vec<Platform>, String> {
    match get_platforms() {
        Ok(platforms) if !platforms.is_empty() => Ok(platforms),
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => {
            Err("its library could not be loaded; install your GPU's driver, or PoCL".into())
        }
        Ok(_) | Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => {
            Err("its library lists no platform; install your GPU's driver, or PoCL".into())
        }
        Err(error) => Err(format!("listing its platforms gave {error}")),
    }
}

fn add_devices(
    platform: &Platform,
    resources: &Rc<Resources>,
    devices: &mut Vec<Device>,
) -> Result<(), ClError> {
    let platform_name = platform.name()?;
    let prefix = format!("ts:opencl:{}:", platform_name.trim().to_lowercase().replace([' ', ':', '/'], "_"));
    let mut usable = Vec::new();
    for id in platform.get_devices(CL_DEVICE_TYPE_ALL)? {
        match Description::of(Handle::new(id), resources.is_portable) {
            Ok(description) => usable.extend(description),
            Err(code) => resources.warn_once(&failed("query a device")(code)),
        }
    }
    let handles = usable.iter().map(|description| description.handle).collect();
    let context = Rc::new(SharedContext { handles, context: OnceCell::new() });
    for description in usable {
        let handle = description.handle;
        // Two platforms may have one name.
        let index = devices.iter().filter(|device| device.name.starts_with(&prefix)).count();
        let context = context.clone();
        let resources = resources.clone();
        devices.push(Device {
            id: DeviceId(devices.len() as u16 + 1),
            name: format!("{prefix}{index}"),
            model: handle.name()?.trim().into(),
            kind: description.kind,
            score: description.score(&platform_name),
            registry: &REGISTRY,
            limits: Some(description.limits),
            start: Box::new(move |device| {
                Ok(Box::new(OpenCl::start(device, handle, context.get()?, resources.clone())?))
            }),
            evaluator: OnceCell::new(),
        });
    }
    Ok(())
}

/// What a device says of itself.
struct Description {
    handle: Handle,
    kind: DeviceKind,
    megahertz: u64,
    limits: Limits,
}

impl Description {
    /// `None` if it cannot run our kernels.
    fn of(handle: Handle, is_portable: bool) -> Result<Option<Description>, ClError> {
        let has_our_byte_order = handle.endian_little()? == cfg!(target_endian = "little");
        if !handle.available()? || !handle.compiler_available()? || !has_our_byte_order {
            return Ok(None);
        }
        let kind = match handle.dev_type()? {
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
            _ => DeviceKind::Other,
        };
        let extensions = handle.extensions()?;
        let is_hopper = extensions.contains("cl_nv_device_attribute_query")
            && handle.compute_capability_major_nv()? == HOPPER;
        let limits = Limits {
            compute_units: handle.max_compute_units()? as usize,
            max_work_group_size: handle.max_work_group_size()?,
            max_work_item_sizes: handle.max_work_item_sizes()?,
            local_mem_size: handle.local_mem_size()? as usize,
            global_mem_size: handle.global_mem_size()? as usize,
            max_buffer_size: handle.max_mem_alloc_size()? as usize,
            has_float64: extensions.contains("cl_khr_fp64"),
            is_nvidia: extensions.contains("cl_nv_compiler_options"),
            is_hopper: is_hopper && !is_portable,
        };
        Ok(Some(Description { handle, kind, megahertz: handle.max_clock_frequency()?.into(), limits }))
    }

    /// As TensorStream scores devices.
    fn score(&self, platform_name: &str) -> u64 {
        let kind_bonus = match self.kind {
            DeviceKind::Gpu => 4,
            DeviceKind::Cpu => 1,
            DeviceKind::Other => 0,
        };
        let platform_bonus = if platform_name == "NVIDIA CUDA" { 1000 } else { 0 };
        self.limits.compute_units as u64 * self.megahertz + kind_bonus + platform_bonus
    }
}

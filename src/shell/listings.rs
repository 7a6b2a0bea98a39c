//! The commands that list what there is: devices, buffers, variables and ops.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Shell;
use super::tables::{bytes, print_table};
use crate::array::DeviceId;
use crate::evaluator::REGISTRIES;
use crate::graph::Op;
use crate::script::Failure;

pub fn devices(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    let (devices, named) = (shell.runtime.devices.ranked(), shell.runtime.session.device.get());
    let default = named.unwrap_or(devices[0].id);
    let rows = devices.iter().map(|device| {
        let limits = device.limits.as_ref();
        [
            format!("{}{}", device.name, if device.id == default { " (default)" } else { "" }),
            device.kind.name().into(),
            device.model.clone(),
            device.score.to_string(),
            limits.map_or(String::new(), |limits| bytes(limits.global_mem_size)),
            limits.map_or(String::new(), |limits| limits.max_work_group_size.to_string()),
        ]
    });
    print_table(
        &shell.runtime.console,
        ["device", "type", "model", "score", "memory", "largest group"],
        rows,
    );
    if let Some(why) = shell.runtime.devices.opencl_absence() {
        shell.runtime.console.print(format_args!("OpenCL is absent: {why}"));
    }
    Ok(())
}

pub fn buffers(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    let (mut seen, mut rows) = (FxHashSet::default(), Vec::new());
    let mut holders = shell.runtime.graph.live_values();
    // A buffer that several tensors share goes by a variable's name, or else by one that the user saw.
    holders.sort_by_key(|tensor| (tensor.op != Op::Variable, tensor.label().is_none()));
    for tensor in holders {
        let Some(value) = tensor.stored().filter(|value| seen.insert(Rc::as_ptr(&value.buffer))) else {
            continue;
        };
        let place = shell.runtime.device_name(value.buffer.device().unwrap_or(DeviceId::HOST));
        let host = if value.buffer.is_on(DeviceId::HOST) { "current" } else { "none" };
        rows.push([
            tensor.name().into(),
            tensor.shape.to_string(),
            tensor.dtype.to_string(),
            bytes(value.buffer.byte_len()),
            place,
            host.into(),
        ]);
    }
    print_table(&shell.runtime.console, ["buffer", "shape", "dtype", "size", "device", "host copy"], rows);
    shell
        .runtime
        .console
        .print(format_args!("{} in use on OpenCL devices", bytes(shell.runtime.stats().device_bytes)));
    Ok(())
}

pub fn variables(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    let rows = shell.interpreter.variables().into_iter().map(|(name, value)| match value.as_tensor() {
        Some(t) if !t.has_value => [name, t.function().into(), String::new(), String::new(), String::new()],
        Some(t) => [
            name,
            t.function().into(),
            t.shape.to_string(),
            t.dtype.to_string(),
            shell.runtime.device_name(shell.runtime.device_of(&t)),
        ],
        None => {
            [name, value.describe().chars().take(40).collect(), String::new(), String::new(), String::new()]
        }
    });
    print_table(&shell.runtime.console, ["name", "holds", "shape", "dtype", "device"], rows);
    Ok(())
}

pub fn ops(shell: &mut Shell, _: &str) -> Result<(), Failure> {
    let [native, opencl] = REGISTRIES.map(|registry| shell.interpreter.op_names(registry));
    let mut names = [&native[..], &opencl].concat();
    names.sort_unstable();
    names.dedup();
    let mark = |runs: bool| if runs { "yes" } else { "no" }.into();
    print_table(
        &shell.runtime.console,
        ["op", "native", "opencl"],
        names.iter().map(|name| [name.to_string(), mark(native.contains(name)), mark(opencl.contains(name))]),
    );
    Ok(())
}

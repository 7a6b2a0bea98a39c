//! Devices and placement.

use rhai::Dynamic;

use super::LIBRARY;
use crate::error::{Result, bail};
use crate::evaluator::{Device, REGISTRIES, Registry};
use crate::graph::{Exchange, HostOp, Op};
use crate::ops::state::to_device;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{integer, map_of};
use crate::script::engine::declaration::{Body, Function, op, plain};
use crate::script::engine::env::Env;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("devices()", "A map for each device, best first: `name`, `model`, `type`, `evaluator`, `score` and, for OpenCL, its limits.",
        r#"devices().some(|device| device.name == "ts:native:cpu") => true"#, |c| Ok(c.runtime().devices.ranked().into_iter().map(describe).collect())),
    plain("query_device(query)", "The map for the device that a query picks.", r#"query_device("/cpu:0").evaluator => "native""#, |c| queried(c).map(describe)),
    plain("with_device(query, body)", "Runs a closure, and places the nodes that it builds on a device.",
        r#"with_device("/cpu:0", || ones([2]) * 2).device => "ts:native:cpu""#, |c| {
        let device = queried(c)?.id;
        c.graph().with_context(|context| context.device = Some(device), || c.invoke("body", ()))
    }),
    op("to_device(t, query)", "A copy of the value on a device.", r#"ones([2]).to_device("/cpu:0") => [1.0, 1.0]"#, |c| to_device(&c.tensor("t")?, queried(c)?.id)),
    plain("supported_ops(evaluator)", "The names of the ops that \"native\" or \"opencl\" can run.", r#""matmul" in supported_ops("opencl") => true"#, supported_ops),
];

/// The functions that are built on an op which not every evaluator has.
const PARTLY_SUPPORTED: [(&str, Op); 4] = [
    ("all_reduce", Op::SumOverRanks(Exchange::Sum)),
    ("broadcast", Op::SumOverRanks(Exchange::Broadcast(0))),
    ("dynamic_partition", Op::Host(HostOp::TruePositions)),
    ("setdiff1d", Op::Host(HostOp::MissingPositions)),
];

fn queried<'a>(c: &'a Call) -> Result<&'a Device> {
    c.runtime().devices.query(&c.get::<String>("query")?)
}

fn describe(device: &Device) -> Dynamic {
    let mut map = map_of([
        ("name", device.name.clone().into()),
        ("model", device.model.clone().into()),
        ("type", device.kind.name().into()),
        ("evaluator", device.registry.name.into()),
        ("score", integer(device.score as usize)),
    ]);
    if let Some(limits) = &device.limits {
        map.extend(map_of([
            ("compute_units", integer(limits.compute_units)),
            ("max_work_group_size", integer(limits.max_work_group_size)),
            ("max_work_item_sizes", limits.max_work_item_sizes.iter().copied().map(integer).collect()),
            ("max_work_item_dimensions", integer(limits.max_work_item_sizes.len())),
            ("local_mem_size", integer(limits.local_mem_size)),
            ("global_mem_size", integer(limits.global_mem_size)),
            ("max_mem_alloc_size", integer(limits.max_buffer_size)),
            ("float64", limits.has_float64.into()),
        ]));
    }
    map.into()
}

fn supported_ops(c: &Call) -> Result<Dynamic> {
    let name: String = c.get("evaluator")?;
    let Some(registry) = REGISTRIES.iter().find(|registry| registry.name == name) else {
        bail!("unknown evaluator \"{name}\"; it is native or opencl");
    };
    Ok(op_names(c.env, registry).into_iter().map(Dynamic::from).collect())
}

/// The ops that an evaluator can run, users' own included.
pub fn op_names(env: &Env, registry: &Registry) -> Vec<&'static str> {
    let ops = LIBRARY
        .functions()
        .filter(|function| !matches!(function.body, Body::Plain(_)))
        .map(|function| function.parse().names[0]);
    let is_supported = |name: &&str| {
        PARTLY_SUPPORTED.iter().all(|(function, op)| function != name || (registry.runs_op)(op))
    };
    let mut names: Vec<&str> =
        ops.filter(is_supported).chain(super::extending::registered_for(env, registry)).collect();
    names.sort_unstable();
    names.dedup();
    names
}

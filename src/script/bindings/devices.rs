//! Lists the runtime's devices, finds one by a query, and places nodes on it.

use rhai::Dynamic;

use super::{LIBRARY, custom_ops};
use crate::error::{Result, bail};
use crate::evaluator::{Device, REGISTRIES, Registry};
use crate::graph::{Exchange, HostOp, Linalg, Op};
use crate::ops::state::to_device;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{integer, map_of};
use crate::script::engine::declaration::{Body, Function, op, plain};
use crate::script::engine::env::Env;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("devices()",
        "A map for each device, best first: `name`, `model`, `type`, `evaluator`, `score` and, for OpenCL, \
         its limits.",
        r#"devices().some(|device| device.name == "ts:native:cpu") => true"#,
        |c| Ok(c.runtime().devices.ranked().into_iter().map(device_info).collect())),
    plain("query_device(query)",
        "The map for the device that a query picks.",
        r#"query_device("/cpu:0").evaluator => "native""#,
        |c| query(c).map(device_info)),
    plain("with_device(query, body)",
        "Runs a closure, and places the nodes that it builds on a device.",
        r#"with_device("/cpu:0", || ones([2]) * 2).device => "ts:native:cpu""#,
        with_device),
    op("to_device(t, query)",
        "A copy of the value on a device.",
        r#"ones([2]).to_device("/cpu:0") => [1.0, 1.0]"#,
        |c| to_device(&c.tensor("t")?, query(c)?.id)),
    plain("supported_ops(evaluator)",
        "The names of the ops that \"native\" or \"opencl\" can run.",
        r#""matmul" in supported_ops("opencl") => true"#,
        supported_ops),
];

/// The functions that are built on an op which not every evaluator has.
const PARTLY_SUPPORTED: [(&str, Op); 5] = [
    ("all_reduce", Op::SumOverRanks(Exchange::Sum)),
    ("broadcast", Op::SumOverRanks(Exchange::Broadcast(0))),
    (
        "dynamic_partition unique unique_values unique_counts unique_inverse unique_all",
        Op::Host(HostOp::FlatNonzero),
    ),
    ("setdiff1d", Op::Host(HostOp::SetDiff)),
    (
        "lstsq pinv qr eigh eigvalsh eig eigvals svd svdvals matrix_rank expm polyfit",
        Op::Linalg(Linalg::Exponential),
    ),
];

fn query<'a>(c: &'a Call) -> Result<&'a Device> {
    c.runtime().devices.query(&c.get::<String>("query")?)
}

fn with_device(c: &Call) -> Result<Dynamic> {
    let device = query(c)?.id;
    c.graph().with_context(|context| context.device = Some(device), || c.invoke("body", ()))
}

fn device_info(device: &Device) -> Dynamic {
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

pub fn registry_named(evaluator: &str) -> Result<&'static Registry> {
    let Some(registry) = REGISTRIES.iter().find(|registry| registry.name == evaluator) else {
        bail!("unknown evaluator \"{evaluator}\"; it is native or opencl");
    };
    Ok(registry)
}

fn supported_ops(c: &Call) -> Result<Dynamic> {
    let registry = registry_named(&c.get::<String>("evaluator")?)?;
    Ok(op_names(c.env, registry).into_iter().map(Dynamic::from).collect())
}

/// The ops that an evaluator can run, users' own included.
pub fn op_names(env: &Env, registry: &Registry) -> Vec<&'static str> {
    let builds_nodes = |function: &&Function| !matches!(function.body, Body::Plain(_));
    let mut names: Vec<&str> =
        LIBRARY.functions().filter(builds_nodes).map(|function| function.parse().names[0]).collect();
    for (functions, op) in &PARTLY_SUPPORTED {
        if !(registry.runs_op)(op) {
            names.retain(|name| !functions.split(' ').any(|function| function == *name));
        }
    }
    names.extend(custom_ops::supported_by(env, registry));
    names.sort_unstable();
    names.dedup();
    names
}

//! Writes a plan's steps as OpenCL C.
//!
//! [`variants`] lists the forms that a step's kernel can take, for the tuner to choose among. [`generate`]
//! writes one of them, by filling templates under `kernels/` with the statements that `emit` makes of the
//! step's instructions. [`program_text`] puts kernels together for the driver. None of it needs a device.

mod addressing;
mod bundle;
mod c;
mod custom;
mod elementwise;
mod emit;
mod entry;
mod matmul;
mod reduce;
mod restore;
mod scan;
mod scatter;
#[cfg(test)]
mod snapshots;
mod sort;
mod template;
mod tuning_key;
mod variant;

pub use bundle::position_in;
pub use matmul::simplest_matmul;
pub use restore::restore_kernel;
pub use sort::sorted_run;
use template::{Code, kernel_file, template};
pub use tuning_key::tuning_key;
pub use variant::Variant;
use xxhash_rust::xxh3::xxh3_64;

use super::geometry::Geometry;
use crate::array::{ComputeType, DType};
use crate::evaluator::Limits;
use crate::plan::{Step, Task};

/// The size of a work-group whose kernel fixes it, unless that has a reason for another.
pub const GROUP_SIZE: usize = 256;

/// [`GROUP_SIZE`], or as much of it as the limits allow.
fn usual_group_size(limits: &Limits) -> usize {
    GROUP_SIZE.min(limits.max_work_group_size)
}

/// One kernel's text, with all that is needed to build and launch it.
pub struct Source {
    /// It ends in a hash of the text, so that equal kernels are built once.
    pub name: String,
    pub text: String,
    pub dialect: Dialect,
    pub arguments: Vec<Argument>,
    pub geometry: Geometry,
    uses_float64: bool,
}

/// Only kernels of one dialect can share a program.
pub enum Dialect {
    Portable,
    Hopper,
    User(custom::UserProgram),
}

/// What a launch passes for one of the kernel's parameters. Positions are among the step's own.
#[derive(Clone, Copy)]
pub enum Argument {
    Buffer(usize),
    Param { position: usize, bytes: usize },
    FaultRecord,
}

/// What the choice of variants depends on.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub limits: &'a Limits,
    /// Whether the tensor cores pass their check for a dtype. The first call may take a while.
    pub has_tensor_cores: &'a dyn Fn(DType) -> bool,
}

/// The function `${kernel}_work`, which does one work-item's share of a step. An entry point calls it, or a
/// bundle does.
struct DeviceFunction {
    code: Code,
    geometry: Geometry,
    local_bytes: usize,
}

/// The forms that a step's kernel can take, with the one that is likely to be fastest first.
pub fn variants(step: &Step, machine: Machine) -> Vec<Variant> {
    match &step.task {
        Task::Fused(kernel) if kernel.reduces() => reduce::variants(step, kernel, machine.limits),
        Task::Fused(kernel) => elementwise::variants(step, kernel, machine.limits),
        Task::Matmul(matmul, _) => matmul::variants(step, matmul, machine),
        Task::Custom(task) => custom::variants(task),
        _ => vec![Variant::Only],
    }
}

pub fn generate(step: &Step, variant: &Variant, limits: &Limits) -> Source {
    if let (Task::Custom(task), Variant::Custom(setting)) = (&step.task, variant) {
        return custom::generate(step, task, setting);
    }
    let function = device_function(step, variant, limits);
    let geometry = function.geometry;
    let signature = entry::Signature::of(step);
    let code = entry::entry_point(&signature, function);
    let name = kernel_name(step, &code.with_name(step.task.kind()));
    Source {
        text: code.with_name(&name),
        name,
        dialect: if matches!(variant, Variant::HopperMatmul(_)) {
            Dialect::Hopper
        } else {
            Dialect::Portable
        },
        arguments: signature.arguments().collect(),
        geometry,
        uses_float64: uses_float64(step),
    }
}

fn device_function(step: &Step, variant: &Variant, limits: &Limits) -> DeviceFunction {
    match (&step.task, variant) {
        (Task::Fused(kernel), &Variant::Elementwise { width, unroll }) => {
            elementwise::generate(step, kernel, width, unroll)
        }
        (Task::Fused(kernel), &Variant::Transpose { tile }) => {
            elementwise::transpose(step, kernel, tile, limits)
        }
        (Task::Fused(kernel), &Variant::Reduce { width, schedule }) => {
            reduce::generate(step, kernel, width, schedule, limits)
        }
        (Task::Matmul(matmul, epilogue), Variant::Matmul(tiling)) => {
            matmul::portable::generate(step, matmul, epilogue, tiling)
        }
        (Task::Matmul(matmul, epilogue), Variant::HopperMatmul(tiling)) => {
            matmul::hopper::generate(step, matmul, epilogue, tiling)
        }
        (Task::Bundle(members), _) => bundle::generate(step, members, limits),
        (Task::Scan { op, lines, segment }, _) => scan::generate(step, *op, lines, *segment, limits),
        (Task::ArgSort(lines), Variant::SortTiles) => sort::sort_tiles(step, lines, limits),
        (Task::ArgSort(lines), Variant::SortMerge) => sort::merge_pass(step, lines),
        (Task::Scatter(scatter), _) => scatter::generate(step, scatter),
        _ => unreachable!("no kernel is generated for a {} as `{variant}`", step.task.kind()),
    }
}

fn kernel_name(step: &Step, text: &str) -> String {
    format!("{}_{:016x}", step.task.kind(), xxh3_64(text.as_bytes()))
}

fn buffer_dtype(step: &Step, position: usize) -> DType {
    step.buffers[position].1.dtype
}

fn uses_float64(step: &Step) -> bool {
    if let Task::Bundle(members) = &step.task {
        return members.iter().any(uses_float64);
    }
    let mut insts = step.task.kernel().into_iter().flat_map(|kernel| kernel.insts());
    insts.any(|inst| inst.compute_type == ComputeType::F64)
        || step.buffers.iter().any(|(_, spec)| spec.dtype == DType::F64)
}

template! {
    struct IntegerOps in "integer.cl" {
        T: &'static str,
        U: &'static str,
        IS_SIGNED: bool,
    }
}

template! {
    struct FloatOps in "float.cl" {
        T: &'static str,
    }
}

/// The whole text of a program of one dialect. Many devices lack `double`, so the program uses that type
/// only if one of its kernels does.
pub fn program_text(sources: &[&Source]) -> String {
    let mut prelude = Code::default();
    prelude.push_str(kernel_file!("prelude.cl"));
    prelude.push_code(&IntegerOps { T: "int", U: "uint", IS_SIGNED: true }.fill());
    prelude.push_code(&IntegerOps { T: "long", U: "ulong", IS_SIGNED: true }.fill());
    prelude.push_code(&IntegerOps { T: "ulong", U: "ulong", IS_SIGNED: false }.fill());
    prelude.push_code(&FloatOps { T: "float" }.fill());
    if sources.iter().any(|source| source.uses_float64) {
        prelude.push_str("#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n");
        prelude.push_code(&FloatOps { T: "double" }.fill());
    }
    if sources.iter().any(|source| matches!(source.dialect, Dialect::Hopper)) {
        prelude.push_str(kernel_file!("hopper.cl"));
    }
    let mut text = prelude.with_name("");
    for source in sources {
        text.push('\n');
        text.push_str(&source.text);
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_template_names_a_double() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap() {
            let path = file.unwrap().path();
            let text = std::fs::read_to_string(&path).unwrap();
            let mut code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            assert!(!code.any(|line| line.contains("double")), "{path:?}");
        }
    }
}

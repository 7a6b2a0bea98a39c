//! Writes a step as OpenCL C, by filling in the templates under `kernels/`.

mod body;
mod bundle;
mod custom;
mod elementwise;
mod frame;
mod identity;
mod kept;
mod lines;
mod matmul;
mod rows;
#[cfg(test)]
mod snapshots;
mod text;
mod variant;

pub use identity::configuration;
pub use lines::{sort_variant, sorted_run};
use matmul::is_on_tensor_cores;
pub use matmul::simplest_matmul;
use text::{fill, template};
pub use variant::Variant;
use xxhash_rust::xxh3::xxh3_64;

use super::geometry::Geometry;
use crate::array::DType;
use crate::evaluator::Limits;
use crate::plan::{Step, Task};

/// The size of a group whose kernel fixes it, unless that has a reason for another.
pub const GROUP: usize = 256;

pub struct Source {
    /// A hash of the text, so that equal kernels are built once.
    pub name: String,
    pub text: String,
    pub dialect: Dialect,
    pub arguments: Vec<Argument>,
    pub geometry: Geometry,
}

pub enum Dialect {
    Portable,
    Hopper,
    User(custom::UserProgram),
}

#[derive(Clone, Copy)]
pub enum Argument {
    Buffer(usize),
    Param { position: usize, bytes: usize },
    FaultRecord,
}

/// What a kernel's choices depend on.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub limits: &'a Limits,
    /// Whether the tensor cores pass their check for a dtype. The first call may take a while.
    pub has_tensor_cores: &'a dyn Fn(DType) -> bool,
}

/// A function that does one item's work, which a kernel or a bundle calls.
struct Work {
    /// `$work` stands for the function's head, and `$kernel` for the start of any name.
    text: String,
    geometry: Geometry,
    local_bytes: usize,
}

/// The likeliest first.
pub fn variants(step: &Step, machine: Machine) -> Vec<Variant> {
    match &step.task {
        Task::Fused(kernel) if kernel.reduces() => rows::variants(step, kernel, machine.limits),
        Task::Fused(kernel) => elementwise::variants(step, kernel, machine.limits),
        Task::Matmul(matmul, _) => matmul::variants(step, matmul, machine),
        Task::Custom(task) => custom::variants(task),
        _ => vec![Variant::default()],
    }
}

fn work(step: &Step, variant: &Variant, limits: &Limits) -> Work {
    let compute_type = |position: usize| step.buffers[position].1.dtype.compute_type();
    match &step.task {
        Task::Fused(kernel) if kernel.reduces() => rows::work(step, kernel, variant, limits),
        Task::Fused(kernel) => elementwise::work(step, kernel, variant),
        Task::Matmul(matmul, epilogue) => matmul::work(step, matmul, epilogue, variant),
        Task::Bundle(members) => bundle::work(step, members, limits),
        Task::Scan { op, lines, segment } => lines::scan(*op, lines, *segment, compute_type(0), limits),
        Task::ArgSort(lines) => lines::sort(lines, compute_type(0), variant, limits),
        Task::Scatter(scatter) => lines::scatter(scatter, compute_type(1)),
        Task::TopK(..) | Task::SumOverRanks(_) => unreachable!("only the host has it"),
        Task::Custom(_) => unreachable!("a user's kernel is whole"),
    }
}

pub fn generate(step: &Step, variant: &Variant, limits: &Limits) -> Source {
    if let Task::Custom(task) = &step.task {
        return custom::generate(task, variant, |text| name_of(step, text));
    }
    let work = work(step, variant, limits);
    let text = frame::kernel(step, &work);
    let name = name_of(step, &text);
    Source {
        text: text.replace("$kernel", &name),
        dialect: if is_on_tensor_cores(variant) { Dialect::Hopper } else { Dialect::Portable },
        arguments: frame::arguments(step).map(|(argument, ..)| argument).collect(),
        geometry: work.geometry,
        name,
    }
}

fn name_of(step: &Step, text: &str) -> String {
    format!("{}_{:016x}", step.task.kind(), xxh3_64(text.as_bytes()))
}

/// The whole text of a program of one dialect. It names `double` only if one of its kernels does.
pub fn program_text(sources: &[&Source]) -> String {
    let mut text = String::from(template!("prelude.cl"));
    for (name, unsigned) in [("int", "uint"), ("long", "ulong"), ("ulong", "ulong")] {
        text += &fill(
            template!("integer.cl"),
            &[("T", &name), ("U", &unsigned), ("signed", &(name != unsigned))],
        );
    }
    text += &fill(template!("float.cl"), &[("T", &"float")]);
    if sources.iter().any(|source| source.text.contains("double")) {
        text += "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
        text += &fill(template!("float.cl"), &[("T", &"double")]);
    }
    if sources.iter().any(|source| matches!(source.dialect, Dialect::Hopper)) {
        text += template!("hopper.cl");
    }
    text.extend(sources.iter().flat_map(|source| ["\n", &source.text]));
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_template_names_a_double() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap() {
            let path = file.unwrap().path();
            assert!(!std::fs::read_to_string(&path).unwrap().contains("double"), "{path:?}");
        }
    }
}

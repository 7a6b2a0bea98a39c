//! Writes a step as OpenCL C, by filling in the templates under `kernels/`.

mod body;
mod fused;
mod lines;
mod matmul;

use std::fmt::Display;

use xxhash_rust::xxh3::xxh3_64;

use super::geometry::Geometry;
use crate::array::Lane;
use crate::evaluator::Limits;
use crate::plan::{Step, Task};

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))
    };
}
use template;

/// One kernel. Its arguments are the step's buffers, its parameters, then the fault record if it `checks`.
pub struct Source {
    /// A hash of the text, so that equal kernels are built once.
    pub name: String,
    pub text: String,
    /// What the tuner knows it by: its formula, and its sizes to the nearest power of two.
    pub configuration: String,
    pub geometry: Geometry,
    pub checks: bool,
}

pub fn generate(step: &Step, limits: &Limits) -> Source {
    let lane = step.buffers[0].1.dtype.lane();
    let (family, text, geometry) = match &step.task {
        Task::Fused(kernel) if kernel.reduces() => fused::rows(step, kernel),
        Task::Fused(kernel) => fused::elementwise(step, kernel),
        Task::Matmul(matmul, epilogue) => matmul::tiled(step, matmul, epilogue, limits),
        Task::Scan(op, lines) => lines::scan(*op, lines, lane),
        Task::ArgSort(lines) => lines::sort(lines, lane),
        Task::Scatter { target, count, per_element } => {
            lines::scatter(target, *count, *per_element, step.buffers[1].1.dtype.lane())
        }
    };
    let name = format!("{family}_{:016x}", xxh3_64(text.as_bytes()));
    Source {
        text: text.replace("$kernel", &name),
        name,
        configuration: format!("{family}_{:08x}_{}", formula_hash(step) as u32, geometry.size_class()),
        geometry,
        checks: step.task.kernel().is_some_and(|kernel| kernel.has_guard()),
    }
}

/// A hash of what a step computes, whatever its sizes.
fn formula_hash(step: &Step) -> u64 {
    let mut formula: String = step.buffers.iter().map(|(_, spec)| spec.dtype.name()).collect();
    for line in step.task.kernel().map_or(&[][..], |kernel| kernel.lines()) {
        let steps: Vec<isize> =
            line.layout().iter().flat_map(|layout| &layout.strides).map(|s| s.abs().min(2)).collect();
        formula += &format!("{}{:?}{steps:?}", line.instr.name(), &line.args[..]);
    }
    xxh3_64(formula.as_bytes())
}

/// The whole text of a program. It names `double` only if one of its kernels does.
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
    text.extend(sources.iter().flat_map(|source| ["\n", &source.text]));
    text
}

/// Replaces each `$name` by the longest name that fits. A value of several lines keeps the indentation.
fn fill(template: &str, values: &[(&str, &dyn Display)]) -> String {
    let mut pieces = template.split('$');
    let mut text = String::from(pieces.next().unwrap_or(""));
    for piece in pieces {
        let Some((name, value)) =
            values.iter().filter(|(name, _)| piece.starts_with(name)).max_by_key(|(name, _)| name.len())
        else {
            text.extend(["$", piece]);
            continue;
        };
        let line = &text[text.rfind('\n').map_or(0, |newline| newline + 1)..];
        let indent = format!("\n{}", " ".repeat(line.len() - line.trim_start().len()));
        text += &value.to_string().trim_end().replace('\n', &indent);
        text += &piece[name.len()..];
    }
    text
}

fn lane_type(lane: Lane) -> &'static str {
    match lane {
        Lane::I32 => "int",
        Lane::I64 => "long",
        Lane::U64 => "ulong",
        Lane::F32 => "float",
        Lane::F64 => "double",
    }
}

/// A kernel's family, text and geometry.
type Generated = (&'static str, String, Geometry);

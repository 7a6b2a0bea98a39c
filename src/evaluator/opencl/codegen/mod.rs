//! Writes a step as OpenCL C, by filling in the templates under `kernels/`.

mod body;
mod custom;
mod fused;
mod lines;
mod matmul;

use std::collections::BTreeSet;
use std::fmt::Display;

use xxhash_rust::xxh3::xxh3_64;

use super::geometry::Geometry;
use crate::array::Lane;
use crate::evaluator::Limits;
use crate::plan::{Layout, Step, Task};

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))
    };
}
use template;

pub struct Source {
    /// A hash of the text, so that equal kernels are built once.
    pub name: String,
    pub text: String,
    pub user: Option<custom::UserProgram>,
    pub arguments: Vec<Argument>,
    pub geometry: Geometry,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Buffer(usize),
    Param { position: usize, bytes: usize },
    FaultRecord,
}

/// The choices in a kernel's text that the tuner may make.
#[derive(Clone, Default, PartialEq)]
pub struct Variant(Vec<(String, i64)>);

impl Variant {
    fn new<const N: usize>(choices: [(&str, usize); N]) -> Variant {
        Variant(choices.into_iter().map(|(name, value)| (name.into(), value as i64)).collect())
    }

    fn get(&self, wanted: &str) -> usize {
        self.0.iter().find(|(name, _)| name == wanted).expect("a variant is read by the code that made it").1
            as usize
    }
}

impl Display for Variant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            &self.0.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","),
        )
    }
}

/// The likeliest first.
pub fn variants(step: &Step, limits: &Limits) -> Vec<Variant> {
    match &step.task {
        Task::Fused(kernel) if kernel.reduces() => fused::row_variants(kernel),
        Task::Fused(kernel) => fused::elementwise_variants(kernel),
        Task::Matmul(matmul, _) => matmul::variants(matmul, limits),
        Task::Custom(task) => custom::variants(task),
        Task::Scan(..) | Task::ArgSort(_) | Task::Scatter { .. } => vec![Variant::default()],
    }
}

pub fn generate(step: &Step, variant: &Variant) -> Source {
    let lane = |position: usize| step.buffers[position].1.dtype.lane();
    let (text, geometry) = match &step.task {
        Task::Fused(kernel) if kernel.reduces() => fused::rows(step, kernel, variant),
        Task::Fused(kernel) => fused::elementwise(step, kernel, variant),
        Task::Matmul(matmul, epilogue) => matmul::tiled(step, matmul, epilogue, variant),
        Task::Scan(op, lines) => lines::scan(*op, lines, lane(0)),
        Task::ArgSort(lines) => lines::sort(lines, lane(0)),
        Task::Scatter { target, count, per_element } => lines::scatter(target, *count, *per_element, lane(1)),
        Task::Custom(task) => custom::generate(task, variant),
    };
    let name = format!("{}_{:016x}", step.task.kind(), xxh3_64(text.as_bytes()));
    if let Task::Custom(task) = &step.task {
        return Source {
            name,
            text,
            user: Some(custom::UserProgram::new(task, variant)),
            arguments: custom::arguments(task),
            geometry,
        };
    }
    let (buffers, params) =
        if let Task::ArgSort(_) = step.task { (3, 1) } else { (step.buffers.len(), step.params.len()) };
    let params = (0..params).map(|position| Argument::Param { position, bytes: 8 });
    let fault = step.task.kernel().is_some_and(|kernel| kernel.has_guard()).then_some(Argument::FaultRecord);
    let arguments = (0..buffers).map(Argument::Buffer).chain(params).chain(fault).collect();
    Source { text: text.replace("$kernel", &name), name, user: None, arguments, geometry }
}

/// What the tuner knows a step by: its formula, and its sizes rounded up to powers of two, so that the table
/// does not grow with each new length.
pub fn configuration(step: &Step, variants: &[String]) -> String {
    let mut formula: String = step.buffers.iter().map(|(_, spec)| spec.dtype.name()).collect();
    // Shapes that have other variants to choose from get another row.
    formula.extend(variants.iter().collect::<BTreeSet<_>>().into_iter().map(String::as_str));
    let density = |layout: &Layout| {
        layout.strides.iter().map(|stride| stride.abs().min(2).to_string()).collect::<String>()
    };
    for line in step.task.kernel().map_or(&[][..], |kernel| kernel.lines()) {
        formula += &format!(
            "{}{:?}{}",
            line.instr.name(),
            &line.args[..],
            line.layout().map(density).unwrap_or_default()
        );
    }
    let sizes = match &step.task {
        Task::Fused(kernel) if kernel.reduces() => {
            formula += &format!("{:?}", kernel.reduced);
            vec![kernel.rows(), kernel.row_len()]
        }
        Task::Fused(kernel) => vec![kernel.size()],
        Task::Matmul(matmul, _) => {
            formula.extend(matmul.operands.iter().map(|(_, layout)| density(layout)));
            vec![matmul.batch.iter().product(), matmul.m, matmul.n, matmul.k]
        }
        Task::Scan(_, lines) | Task::ArgSort(lines) | Task::Scatter { target: lines, .. } => {
            vec![lines.outer, lines.len, lines.inner]
        }
        Task::Custom(task) => {
            formula += &task.call.op.source;
            task.ranges[0].0.to_vec()
        }
    };
    let sizes: Vec<String> = sizes.into_iter().map(|size| size.next_power_of_two().to_string()).collect();
    format!("{}_{:08x}_{}", step.task.kind(), xxh3_64(formula.as_bytes()) as u32, sizes.join("x"))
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

/// A kernel's text and geometry.
type Generated = (String, Geometry);

#[cfg(test)]
mod tests {
    #[test]
    fn no_template_or_prelude_names_a_double() {
        let templates = [
            template!("elementwise.cl"),
            template!("rows.cl"),
            template!("sweep.cl"),
            template!("matmul.cl"),
        ];
        assert!(!(super::program_text(&[]) + templates.concat().as_str()).contains("double"));
    }
}

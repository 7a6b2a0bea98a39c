//! Small pieces of C: templates, types and addresses.

use std::fmt::Display;

use crate::array::{ComputeType, DType};
use crate::graph::Reduction;
use crate::plan::{Layout, StridedAxes};

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))
    };
}
pub(super) use template;

/// Replaces each `$name` by the longest name that fits. A value of several lines keeps the indentation.
pub fn fill(template: &str, values: &[(&str, &dyn Display)]) -> String {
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

pub fn lane_type(compute_type: ComputeType) -> &'static str {
    match compute_type {
        ComputeType::I32 => "int",
        ComputeType::I64 => "long",
        ComputeType::U64 => "ulong",
        ComputeType::F32 => "float",
        ComputeType::F64 => "double",
    }
}

pub fn sum(terms: Vec<String>) -> String {
    if terms.is_empty() { "0".into() } else { format!("({})", terms.join(" + ")) }
}

pub fn start_terms(layout: &Layout, signed: &str) -> Vec<String> {
    let dynamic_offsets =
        layout.dynamic_offsets.iter().map(|(param, step)| format!("({signed})p{param} * {step}"));
    (layout.offset != 0).then(|| layout.offset.to_string()).into_iter().chain(dynamic_offsets).collect()
}

/// The terms of the offset at a row-major position.
pub fn walk_terms(walk: &StridedAxes, position: &str, signed: &str) -> Vec<String> {
    let (mut terms, mut divisor) = (Vec::new(), 1);
    for (axis, &(extent, stride)) in walk.0.iter().enumerate().rev() {
        if stride != 0 {
            let divided = if divisor == 1 { String::new() } else { format!(" / {divisor}") };
            let wrapped = if axis == 0 { String::new() } else { format!(" % {extent}") };
            let scaled = if stride == 1 { String::new() } else { format!(" * {stride}") };
            terms.push(format!("({signed})({position}{divided}{wrapped}){scaled}"));
        }
        divisor *= extent;
    }
    terms
}

/// The 16-bit floats are kept as their bits, since many devices lack `half`.
pub fn storage_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => "uchar",
        DType::I8 => "char",
        DType::I16 => "short",
        DType::U16 | DType::F16 | DType::BF16 => "ushort",
        DType::U32 => "uint",
        DType::I32 | DType::I64 | DType::U64 | DType::F32 | DType::F64 | DType::Text => {
            lane_type(dtype.compute_type())
        }
    }
}

/// The function that a reduction folds with, and the value that it starts from.
pub fn reduction(op: Reduction, compute_type: ComputeType) -> (String, &'static str) {
    let identity = match (op, compute_type) {
        (Reduction::Sum, _) | (Reduction::Max, ComputeType::U64) => "0",
        (Reduction::Prod, _) => "1",
        (Reduction::Max, ComputeType::F32 | ComputeType::F64) => "-INFINITY",
        (Reduction::Max, ComputeType::I32) => "INT_MIN",
        (Reduction::Max, ComputeType::I64) => "LONG_MIN",
        (Reduction::Min, ComputeType::F32 | ComputeType::F64) => "INFINITY",
        (Reduction::Min, ComputeType::I32) => "INT_MAX",
        (Reduction::Min, ComputeType::I64) => "LONG_MAX",
        (Reduction::Min, ComputeType::U64) => "ULONG_MAX",
    };
    (format!("{}_{}", op.binary().name(), lane_type(compute_type)), identity)
}

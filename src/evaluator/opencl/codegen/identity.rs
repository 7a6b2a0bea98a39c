//! Names a step for the tuner's tables.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use crate::plan::{Layout, Scatter, Step, Task};

/// What the tuner knows a step by: its formula, and its sizes rounded up to powers of two, so that the table
/// does not grow with each new length.
pub fn configuration(step: &Step, variants: &[String]) -> String {
    let mut formula: String = step.buffers.iter().map(|(_, spec)| spec.dtype.name()).collect();
    // Shapes that have other variants to choose from get another row.
    formula.extend(variants.iter().collect::<BTreeSet<_>>().into_iter().map(String::as_str));
    let density = |layout: &Layout| {
        layout.strides.iter().map(|stride| stride.abs().min(2).to_string()).collect::<String>()
    };
    for line in step.task.kernel().map_or(&[][..], |kernel| kernel.insts()) {
        formula += &format!(
            "{}{:?}{}",
            line.opcode.name(),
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
            for factor in &matmul.operands {
                formula +=
                    &format!("{}{}{}", factor.is_k_major(), factor.is_vectorizable(4), factor.bounds.len());
            }
            vec![matmul.products(), matmul.m, matmul.n, matmul.split_k]
        }
        Task::Bundle(members) => {
            formula.extend(members.iter().map(|member| configuration(member, &[])));
            vec![members.len()]
        }
        Task::Scan { lines, .. }
        | Task::ArgSort(lines)
        | Task::TopK(lines, _)
        | Task::Scatter(Scatter { target: lines, .. }) => {
            vec![lines.outer, lines.len, lines.inner]
        }
        Task::SumOverRanks(_) => unreachable!("only the host has it"),
        Task::Custom(task) => {
            formula += &task.call.op.source;
            task.ranges[0].0.to_vec()
        }
    };
    let sizes: Vec<String> = sizes.into_iter().map(|size| size.next_power_of_two().to_string()).collect();
    format!("{}_{:08x}_{}", step.task.kind(), xxh3_64(formula.as_bytes()) as u32, sizes.join("x"))
}

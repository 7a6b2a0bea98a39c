//! Names a step for the tuner's tables.
//!
//! Users' stored rows are found by these keys. So nothing that goes into one may change: neither its order
//! nor its spelling.

use std::collections::BTreeSet;
use std::fmt::Write;

use xxhash_rust::xxh3::xxh3_64;

use super::insts_of;
use crate::plan::{Inst, Scatter, Sort, Step, Task, TopK};

/// The step's kind, a hash of its formula, and its sizes. Those are rounded up to powers of two, so that the
/// table does not grow with each new length.
pub fn tuning_key(step: &Step, variant_names: &[String]) -> String {
    let hash = xxh3_64(formula(step, variant_names).as_bytes()) as u32;
    let sizes: Vec<_> = sizes(&step.task).iter().map(|size| size.next_power_of_two().to_string()).collect();
    format!("{}_{hash:08x}_{}", step.task.kind(), sizes.join("x"))
}

fn formula(step: &Step, variant_names: &[String]) -> String {
    let mut formula: String = step.buffers.iter().map(|(_, spec)| spec.dtype.name()).collect();
    // Shapes that have other variants to choose from get another row.
    let sorted_names: BTreeSet<&str> = variant_names.iter().map(String::as_str).collect();
    formula.extend(sorted_names);
    insts_of(&step.task).iter().for_each(|inst| describe(inst, &mut formula));
    match &*step.task {
        Task::Fused(kernel) if kernel.reduces() => formula += &format!("{:?}", kernel.reduced),
        Task::Matmul(matmul, _) => {
            for operand in &matmul.operands {
                formula += &operand.is_k_major().to_string();
                formula += &operand.is_vectorizable(4).to_string();
                formula += &operand.bounds.len().to_string();
            }
        }
        Task::Attention(attention) => formula += &format!("{}x{}", attention.depth, attention.value_depth),
        Task::Bundle(members) | Task::Sequence(members) => {
            formula.extend(members.iter().map(|member| tuning_key(member, &[])))
        }
        Task::Custom(task) => formula.extend([&*task.call.op.source.code, &task.call.op.options]),
        _ => {}
    }
    formula
}

/// Of each stride, it tells only whether that is broadcast (0), dense (1) or neither (2).
fn describe(inst: &Inst, text: &mut String) {
    text.push_str(inst.opcode.name());
    write!(text, "{:?}", &inst.args[..]).expect("a string takes any text");
    if let Some(layout) = inst.layout() {
        text.extend(layout.strides.iter().map(|stride| ['0', '1', '2'][stride.unsigned_abs().min(2)]));
    }
}

fn sizes(task: &Task) -> Vec<usize> {
    match task {
        Task::Fused(kernel) if kernel.reduces() => vec![kernel.rows(), kernel.row_len()],
        Task::Fused(kernel) => vec![kernel.size()],
        Task::Matmul(matmul, _) => vec![matmul.products(), matmul.m, matmul.n, matmul.split_k],
        Task::Attention(attention) => vec![attention.batch_size(), attention.queries, attention.keys],
        Task::Bundle(members) | Task::Sequence(members) => vec![members.len()],
        Task::Scan { lines, .. } | Task::Scatter(Scatter { target: lines, .. }) => {
            vec![lines.outer, lines.len, lines.inner]
        }
        &Task::Sort(Sort { lines, len, .. }) | &Task::TopK(TopK { lines, len, .. }) => vec![lines, len, 1],
        Task::FftPass(pass) => vec![pass.short_lines(), pass.radix],
        Task::Linalg(task) => vec![task.count, task.sides[0][0]],
        Task::SumOverRanks(_) | Task::Fourier(..) => unreachable!("only the host has it"),
        Task::Custom(task) => task.ranges[0].0.to_vec(),
    }
}

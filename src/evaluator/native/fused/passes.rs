//! Arranges a kernel's passes for the interpreter. It takes the planner's passes, moves each reduction that only
//! one arm of a select needs into a pass that can be skipped, and drops the work that passes would repeat.
//!
//! Means and norms have such a reduction: they sum again at another scale, in case the plain sum overflows.

use crate::plan::{Kernel, Level, Opcode, Pass, Reg};

/// A pass, which may be skipped for rows that do not need it.
pub struct ConditionalPass {
    pub pass: Pass,
    pub condition: Option<Condition>,
}

/// A row needs the pass if the truth of `flag` is `arm`.
#[derive(Clone, Copy)]
pub struct Condition {
    pub flag: Reg,
    pub arm: bool,
}

/// A reduction whose one use is as an arm of `select`.
struct Fallback {
    reduction: Reg,
    select: Reg,
    condition: Condition,
}

pub fn arrange(kernel: &Kernel, levels: &[Level], tiles_hold_rows: bool) -> Vec<ConditionalPass> {
    let fallbacks = find_fallbacks(kernel, levels);
    let mut passes = Vec::new();
    for mut pass in kernel.passes_given(levels) {
        let mut before = Vec::new();
        for &reg in &pass.before {
            for fallback in fallbacks.iter().filter(|fallback| fallback.select == reg) {
                let before = std::mem::take(&mut before);
                let pass = Pass { before, reductions: vec![fallback.reduction], ..Pass::default() };
                passes.push(ConditionalPass { pass, condition: Some(fallback.condition) });
            }
            before.push(reg);
        }
        pass.before = before;
        pass.reductions.retain(|&reg| fallbacks.iter().all(|fallback| fallback.reduction != reg));
        passes.push(ConditionalPass { pass, condition: None });
    }
    for ConditionalPass { pass, .. } in &mut passes {
        pass.elements = kernel.element_work(pass, levels);
    }
    if tiles_hold_rows {
        remove_recomputation(&mut passes, levels.len());
    }
    passes
}

fn find_fallbacks(kernel: &Kernel, levels: &[Level]) -> Vec<Fallback> {
    let insts = kernel.insts();
    let mut uses = vec![0; insts.len()];
    for reg in insts.iter().flat_map(|inst| inst.args.iter().copied()).chain(kernel.stored_values()) {
        uses[reg] += 1;
    }
    // A check must run whether or not its result is chosen.
    let has_guard = kernel.has_guard();
    let is_unchecked = |reg: Reg| {
        !has_guard || {
            let needed = kernel.code.needed_by([reg]);
            !insts.iter().zip(needed).any(|(inst, is_needed)| is_needed && inst.opcode == Opcode::Guard)
        }
    };
    let mut fallbacks = Vec::new();
    for (select, inst) in insts.iter().enumerate() {
        if inst.opcode != Opcode::Select || levels[select] != Level::Row {
            continue;
        }
        for (reduction, arm) in [(inst.args[1], true), (inst.args[2], false)] {
            if insts[reduction].is_reduction() && uses[reduction] == 1 && is_unchecked(reduction) {
                fallbacks.push(Fallback {
                    reduction,
                    select,
                    condition: Condition { flag: inst.args[0], arm },
                });
            }
        }
    }
    fallbacks
}

/// Computes each value in the first pass that needs it and is sure to run. That is right if a tile holds whole rows.
fn remove_recomputation(passes: &mut [ConditionalPass], inst_count: usize) {
    let mut is_computed = vec![false; inst_count];
    for ConditionalPass { pass, condition } in passes {
        pass.elements.retain(|&reg| !is_computed[reg]);
        if condition.is_none() {
            for &reg in &pass.elements {
                is_computed[reg] = true;
            }
        }
    }
}

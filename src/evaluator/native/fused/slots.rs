//! Gives each line a register. A dead value's is used again, so that the live ones stay in the cache.

use crate::plan::{Kernel, Level, Opcode, Pass, Reg};

/// Each line's register, and their number. `is_lasting` marks the lines whose tiles are used for several.
pub fn assign(
    kernel: &Kernel,
    levels: &[Level],
    passes: &[Pass],
    is_lasting: impl Fn(Reg) -> bool,
) -> (Vec<usize>, usize) {
    let lines = kernel.insts();
    // The lists of lines that run one after another on a tile.
    let lists: Vec<&[Reg]> =
        passes.iter().map(|pass| if kernel.reduces() { &pass.elements[..] } else { &pass.before }).collect();
    let mut homes: Vec<Vec<usize>> = vec![Vec::new(); lines.len()];
    for (number, list) in lists.iter().enumerate() {
        list.iter().for_each(|&reg| homes[reg].push(number));
    }
    let mut last_use: Vec<Reg> = vec![0; lines.len()];
    for (reg, line) in lines.iter().enumerate() {
        for &arg in &line.args {
            let outlives_list = matches!(line.opcode, Opcode::Reduce(_)) || homes[reg] != homes[arg];
            last_use[arg] = last_use[arg].max(if outlives_list { Reg::MAX } else { reg });
        }
    }
    kernel.stores.iter().for_each(|store| last_use[store.value] = Reg::MAX);
    let is_transient = |reg: Reg| {
        homes[reg].len() == 1
            && last_use[reg] != Reg::MAX
            && !is_lasting(reg)
            && levels[reg] != Level::Uniform
    };

    let (mut slots, mut count) = (vec![0; lines.len()], 0);
    let mut fresh = || {
        count += 1;
        count - 1
    };
    (0..lines.len()).filter(|&reg| !is_transient(reg)).for_each(|reg| slots[reg] = fresh());
    let mut free = Vec::new();
    for &reg in lists.iter().copied().flatten() {
        if is_transient(reg) {
            slots[reg] = free.pop().unwrap_or_else(&mut fresh);
        }
        for &arg in lines[reg].args.iter().filter(|&&arg| is_transient(arg) && last_use[arg] == reg) {
            if !free.contains(&slots[arg]) {
                free.push(slots[arg]);
            }
        }
    }
    (slots, count)
}

/// Marks the values of a row that its elements use.
pub fn needs_spreading(
    kernel: &Kernel,
    levels: &[Level],
    passes: &[Pass],
    is_direct: impl Fn(Reg) -> bool,
) -> Vec<bool> {
    let readers = passes
        .iter()
        .flat_map(|pass| pass.elements.iter().chain(&pass.reductions))
        .filter(|&&reg| !is_direct(reg));
    let stored = passes.iter().flat_map(|pass| &pass.stores).map(|&store| kernel.stores[store].value);
    let mut needed = vec![false; levels.len()];
    for reg in readers.flat_map(|&reg| kernel.insts()[reg].args.iter().copied()).chain(stored) {
        needed[reg] = levels[reg] == Level::Row;
    }
    needed
}

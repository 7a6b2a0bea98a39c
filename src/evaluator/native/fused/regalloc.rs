//! Register allocation, by a linear scan. It takes a kernel's passes, and gives each value a slot in the
//! register file. A dead value's slot is used again, so that the live ones stay in the cache.

use crate::plan::{Kernel, Level, Opcode, Pass, Reg};

/// The last use of a value that outlives its basic block.
const LIVE_OUT: Reg = Reg::MAX;

pub struct Allocation {
    /// Each instruction's slot.
    pub slots: Vec<usize>,
    /// For a row's value that elements use: a second slot, in which it is repeated for each of them.
    pub broadcast_slots: Vec<Option<usize>>,
    pub slot_count: usize,
}

/// `is_periodic` marks the loads whose register serves several tiles, and `reads_by_row` the instructions that
/// read a row's value once, and not for each element.
pub fn allocate(
    kernel: &Kernel,
    levels: &[Level],
    passes: &[&Pass],
    is_periodic: impl Fn(Reg) -> bool,
    reads_by_row: impl Fn(Reg) -> bool,
) -> Allocation {
    let insts = kernel.insts();
    // A basic block is the instructions that run one after another on a tile.
    let blocks: Vec<&[Reg]> =
        passes.iter().map(|pass| if kernel.reduces() { &pass.elements[..] } else { &pass.before }).collect();
    let mut blocks_of: Vec<Vec<usize>> = vec![Vec::new(); insts.len()];
    for (number, block) in blocks.iter().enumerate() {
        for &reg in *block {
            blocks_of[reg].push(number);
        }
    }
    let last_use = last_uses(kernel, &blocks_of);
    let is_temporary = |reg: Reg| {
        let is_local = blocks_of[reg].len() == 1 && last_use[reg] != LIVE_OUT;
        is_local && !is_periodic(reg) && levels[reg] != Level::Uniform
    };

    let mut slot_count = 0;
    let mut new_slot = || {
        slot_count += 1;
        slot_count - 1
    };
    let mut slots = vec![0; insts.len()];
    for reg in (0..insts.len()).filter(|&reg| !is_temporary(reg)) {
        slots[reg] = new_slot();
    }
    let mut free = Vec::new();
    for &reg in blocks.iter().copied().flatten() {
        // Before its operands are freed, so that a result never shares a slot with one.
        if is_temporary(reg) {
            slots[reg] = free.pop().unwrap_or_else(&mut new_slot);
        }
        for &arg in &insts[reg].args {
            if is_temporary(arg) && last_use[arg] == reg && !free.contains(&slots[arg]) {
                free.push(slots[arg]);
            }
        }
    }
    let needs_broadcast = broadcast_values(kernel, levels, passes, reads_by_row);
    let broadcast_slots = needs_broadcast.into_iter().map(|needed| needed.then(&mut new_slot)).collect();
    Allocation { slots, broadcast_slots, slot_count }
}

fn last_uses(kernel: &Kernel, blocks_of: &[Vec<usize>]) -> Vec<Reg> {
    let mut last_use = vec![0; kernel.insts().len()];
    for (reg, inst) in kernel.insts().iter().enumerate() {
        for &arg in &inst.args {
            let is_live_out = matches!(inst.opcode, Opcode::Reduce(_)) || blocks_of[reg] != blocks_of[arg];
            last_use[arg] = last_use[arg].max(if is_live_out { LIVE_OUT } else { reg });
        }
    }
    for store in &kernel.stores {
        last_use[store.value] = LIVE_OUT;
    }
    last_use
}

/// Marks the values of a row that its elements use.
fn broadcast_values(
    kernel: &Kernel,
    levels: &[Level],
    passes: &[&Pass],
    reads_by_row: impl Fn(Reg) -> bool,
) -> Vec<bool> {
    let mut needed = vec![false; levels.len()];
    for pass in passes {
        let readers = pass.elements.iter().chain(&pass.reductions).filter(|&&reg| !reads_by_row(reg));
        let operands = readers.flat_map(|&reg| kernel.insts()[reg].args.iter().copied());
        let stored = pass.stores.iter().map(|&store| kernel.stores[store].value);
        for reg in operands.chain(stored) {
            needed[reg] = levels[reg] == Level::Row;
        }
    }
    needed
}

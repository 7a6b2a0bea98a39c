//! The last pass over a round's code. It drops what nothing needs, and has the state take its next values.

use super::interpret::{Instruction, Machine, Operation, Register};
use crate::array::ComputeType;

/// A register of the state, and that of its next value.
pub struct Update {
    pub state: Register,
    pub next: Register,
    pub compute_type: ComputeType,
}

pub fn finish_round(machine: &mut Machine, mut updates: Vec<Update>) {
    remove_dead_code(machine, &updates);
    updates.retain(|update| update.state != update.next);
    coalesce(machine, &mut updates);

    // The updates happen at once, so one that reads the state first copies that.
    let is_state =
        |register: Register| updates.binary_search_by_key(&register, |update| update.state).is_ok();
    let mut moves = Vec::new();
    for &Update { state, mut next, compute_type } in &updates {
        let operation = Operation::Move(compute_type);
        if is_state(next) {
            let copy = machine.registers.len() as Register;
            machine.registers.push(0);
            machine.code.push(Instruction { operation, result: copy, operands: [next, 0, 0] });
            next = copy;
        }
        moves.push(Instruction { operation, result: state, operands: [next, 0, 0] });
    }
    machine.code.extend(moves);
}

fn remove_dead_code(machine: &mut Machine, updates: &[Update]) {
    let mut is_needed = vec![false; machine.registers.len()];
    let roots = updates.iter().map(|update| &update.next).chain(&machine.tables);
    roots.for_each(|&root| is_needed[root as usize] = true);
    for Instruction { operation, result, operands } in machine.code.iter().rev() {
        let has_effect =
            matches!(operation, Operation::Store(..) | Operation::Guard(_) | Operation::Continue);
        if has_effect || is_needed[*result as usize] {
            operands[..operation.arity()]
                .iter()
                .chain([result])
                .for_each(|&register| is_needed[register as usize] = true);
        }
    }
    machine.code.retain(|instruction| is_needed[instruction.result as usize]);
}

/// Computes a next value straight into the state's register, if nothing reads the old one later. That takes a
/// store and a load out of the chain from round to round.
fn coalesce(machine: &mut Machine, updates: &mut Vec<Update>) {
    let mut defined_at = vec![None; machine.registers.len()];
    let mut last_read_at = vec![0; machine.registers.len()];
    let mut body_start = 0;
    for (position, Instruction { operation, result, operands }) in machine.code.iter().enumerate() {
        defined_at[*result as usize] = Some(position);
        operands[..operation.arity()].iter().for_each(|&operand| last_read_at[operand as usize] = position);
        if *operation == Operation::Continue {
            body_start = position;
        }
    }
    let read_last = updates.iter().map(|update| &update.next).chain(&machine.tables);
    read_last.for_each(|&register| last_read_at[register as usize] = usize::MAX);

    let mut renamed: Vec<Register> = (0..machine.registers.len() as Register).collect();
    for &Update { state, next, .. } in updates.iter() {
        let is_free = |position: usize| position >= last_read_at[state as usize].max(body_start);
        if defined_at[next as usize].take_if(|position| is_free(*position)).is_some() {
            renamed[next as usize] = state;
        }
    }
    let in_code = machine.code.iter_mut().flat_map(|inst| inst.operands.iter_mut().chain([&mut inst.result]));
    let in_updates = updates.iter_mut().map(|update| &mut update.next);
    for register in in_code.chain(in_updates).chain(&mut machine.tables) {
        *register = renamed[*register as usize];
    }
    updates.retain(|update| update.state != update.next);
}

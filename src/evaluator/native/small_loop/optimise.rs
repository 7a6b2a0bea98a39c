//! The last passes over a round's code. They drop what nothing needs, have the state take its next values, and choose
//! the quickest form of each instruction.

use super::interpret::{Arithmetic, Instruction, MAX_LANES, Machine, Operation, Register};
use crate::array::{ComputeType, DType};
use crate::graph::{Binary, Unary};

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

/// Whether it takes as long as many simple instructions.
pub fn is_costly(op: Unary) -> bool {
    !op.keeps_integers() && !matches!(op, Unary::Sqrt | Unary::Bitcast)
}

/// Joins neighbours that apply one costly function to the elements of a vector.
pub fn vectorise(machine: &mut Machine) {
    /// Fewer are as quick one by one.
    const MIN_LANES: usize = 4;

    let code = std::mem::take(&mut machine.code);
    let mut start = 0;
    while let Some(&first) = code.get(start) {
        let can_join = |&end: &usize| {
            let reads_lane = code[start..end].iter().any(|lane| lane.result == code[end].operands[0]);
            code[end].operation == first.operation && !reads_lane
        };
        let len = (start..code.len()).take(MAX_LANES).take_while(can_join).count();
        match first.operation {
            Operation::Unary(op, compute_type) if is_costly(op) && len >= MIN_LANES => {
                let operation = Operation::Lanes(op, compute_type, machine.lanes.len() as u32);
                machine.code.push(Instruction { operation, ..first });
                machine.lanes.push(code[start..start + len].to_vec());
            }
            _ => machine.code.extend(&code[start..start + len]),
        }
        start += len;
    }
}

/// Gathers each stretch of plain arithmetic on one type of floats into a run. Most instructions there go on from the
/// result of the one before, which then need not wait for a store and a load.
pub fn gather_runs(machine: &mut Machine) {
    let code = std::mem::take(&mut machine.code);
    let type_of = |instruction: &Instruction| {
        as_arithmetic(instruction.operation).map(|(_, compute_type)| compute_type)
    };
    for stretch in code.chunk_by(|a, b| type_of(a) == type_of(b)) {
        let Some(compute_type) = type_of(&stretch[0]) else {
            machine.code.extend(stretch);
            continue;
        };
        let mut run = Vec::new();
        let mut last = None;
        for &Instruction { operation, result, mut operands } in stretch {
            let (arithmetic, _) = as_arithmetic(operation).expect("it has a type");
            run.push(Instruction { operation: chained(arithmetic, &mut operands, last), result, operands });
            if !matches!(arithmetic, Arithmetic::Store(_)) {
                last = Some(result);
            }
        }
        machine.code.push(Instruction {
            operation: Operation::Run(compute_type, machine.runs.len() as u32),
            ..stretch[0]
        });
        machine.runs.push(run);
    }
}

fn as_arithmetic(operation: Operation) -> Option<(Arithmetic, ComputeType)> {
    let found = match operation {
        Operation::Binary(Binary::Add, compute_type) => (Arithmetic::Add, compute_type),
        Operation::Binary(Binary::Sub, compute_type) => (Arithmetic::Sub, compute_type),
        Operation::Binary(Binary::Mul, compute_type) => (Arithmetic::Mul, compute_type),
        Operation::Binary(Binary::Div, compute_type) => (Arithmetic::Div, compute_type),
        Operation::Unary(Unary::Negate, compute_type) => (Arithmetic::Negate, compute_type),
        Operation::Load(dtype @ (DType::F32 | DType::F64), access) => {
            (Arithmetic::Load(access), dtype.compute_type())
        }
        Operation::Store(dtype @ (DType::F32 | DType::F64), access) => {
            (Arithmetic::Store(access), dtype.compute_type())
        }
        _ => return None,
    };
    found.1.is_float().then_some(found)
}

/// If an operand is the last result, that becomes the first.
fn chained(arithmetic: Arithmetic, operands: &mut [Register; 3], last: Option<Register>) -> Arithmetic {
    let Some(position) = operands[..2].iter().position(|&operand| Some(operand) == last) else {
        return arithmetic;
    };
    let chained = match (arithmetic, position) {
        (Arithmetic::Add, _) => Arithmetic::LastPlus,
        (Arithmetic::Mul, _) => Arithmetic::LastTimes,
        (Arithmetic::Sub, 0) => Arithmetic::LastMinus,
        (Arithmetic::Sub, _) => Arithmetic::MinusLast,
        _ => return arithmetic,
    };
    operands.swap(0, position);
    chained
}

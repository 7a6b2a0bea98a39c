//! Adds instructions to a round's code. Each gets a register of its own, and one that is there already is not added again.

use rustc_hash::FxHashMap;

use super::interpret::{Access, Instruction, Machine, Operation, Register, set_bits};
use crate::array::{ComputeType, DType};
use crate::evaluator::native::launch::Address;
use crate::graph::Binary;

/// `start + step × position`, in elements.
#[derive(Clone, Copy)]
pub struct Offset {
    pub start: isize,
    pub step: isize,
}

#[derive(Default)]
pub struct Assembler {
    pub machine: Machine,
    known: FxHashMap<(Operation, [Register; 3]), Register>,
    constants: FxHashMap<(u64, ComputeType), Register>,
    /// By the address of the first element and the step.
    accesses: FxHashMap<(usize, isize), u32>,
}

impl Assembler {
    pub fn emit(&mut self, operation: Operation, given: &[Register]) -> Register {
        let mut operands = [0; 3];
        operands[..given.len()].copy_from_slice(given);
        if let Some(&known) = self.known.get(&(operation, operands)) {
            return known;
        }
        let result = self.new_register(0, ComputeType::I64);
        self.machine.code.push(Instruction { operation, result, operands });
        self.known.insert((operation, operands), result);
        result
    }

    pub fn new_register(&mut self, bits: u64, compute_type: ComputeType) -> Register {
        let mut register = 0;
        set_bits(&mut register, bits, compute_type);
        self.machine.registers.push(register);
        self.machine.registers.len() as Register - 1
    }

    pub fn constant(&mut self, bits: u64, compute_type: ComputeType) -> Register {
        if let Some(&known) = self.constants.get(&(bits, compute_type)) {
            return known;
        }
        let register = self.new_register(bits, compute_type);
        self.constants.insert((bits, compute_type), register);
        register
    }

    pub fn access(&mut self, buffer: Address, dtype: DType, at: Offset) -> u32 {
        let width = dtype.width() as isize;
        let access = Access { start: buffer.byte_offset(at.start * width), step_bytes: at.step * width };
        *self.accesses.entry((access.start.0.addr(), access.step_bytes)).or_insert_with(|| {
            self.machine.accesses.push(access);
            self.machine.accesses.len() as u32 - 1
        })
    }

    pub fn index(&mut self, at: Offset, compute_type: ComputeType) -> Register {
        let start = self.constant(at.start as u64, compute_type);
        if at.step == 0 {
            return start;
        }
        let factors =
            [self.emit(Operation::Position(compute_type), &[]), self.constant(at.step as u64, compute_type)];
        let distance = self.emit(Operation::Binary(Binary::Mul, compute_type), &factors);
        self.emit(Operation::Binary(Binary::Add, compute_type), &[start, distance])
    }

    /// In pairs, which keeps the chain of dependent instructions short.
    pub fn fold(&mut self, operation: Operation, terms: &[Register]) -> Register {
        if let [term] = terms {
            return *term;
        }
        let (first, second) = terms.split_at(terms.len() / 2);
        let halves = [self.fold(operation, first), self.fold(operation, second)];
        self.emit(operation, &halves)
    }
}

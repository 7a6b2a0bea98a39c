//! Interprets a round's straight-line code. Each register is read and written at the width of its compute type, so
//! that the processor forwards a store to the load that follows.

use pulp::Arch;

use crate::array::{ComputeType, DType, with_element};
use crate::error::Result;
use crate::evaluator::native::fused::Elementwise;
use crate::evaluator::native::launch::Address;
use crate::evaluator::native::scalar_kernel::{binary, unary};
use crate::evaluator::native::scalar_ops::{Number, Stored, with_compute_type};
use crate::evaluator::native::simd::vectorised;
use crate::graph::{Binary, Checks, Unary};
use crate::plan::Opcode;

pub type Register = u32;

pub const MAX_LANES: usize = 16;

/// Most of a formula is plain arithmetic on floats, which has a loop of its own, with one jump for each instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Negate,
    /// From the [`Access`] of this number.
    Load(u32),
    Store(u32),
    /// These take the last result from the processor's own register, in place of the first operand.
    LastPlus,
    LastMinus,
    LastTimes,
    MinusLast,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    /// The [`Machine::runs`] of this number, in floats of this type.
    Run(ComputeType, u32),
    Unary(Unary, ComputeType),
    /// The same function of floats for each of the [`Machine::lanes`] of this number, in one vector.
    Lanes(Unary, ComputeType, u32),
    /// With the type of its operands.
    Binary(Binary, ComputeType),
    Select(ComputeType),
    Guard(ComputeType),
    Convert(ComputeType, ComputeType),
    Narrow(DType),
    Move(ComputeType),
    /// The round's position.
    Position(ComputeType),
    /// From the [`Access`] of this number.
    Load(DType, u32),
    /// The same, as many elements further on as its operand says.
    Gather(DType, u32),
    Store(DType, u32),
    /// The register that lies as far past this entry of [`Machine::tables`] as its operand says.
    Pick(ComputeType, u32),
    /// Ends the loop unless its operand holds.
    Continue,
}

#[derive(Clone, Copy)]
pub struct Instruction<O = Operation> {
    pub operation: O,
    pub result: Register,
    /// Those that the operation lacks are 0.
    pub operands: [Register; 3],
}

/// An element that moves with the round's position.
#[derive(Clone, Copy)]
pub struct Access {
    pub start: Address,
    pub step_bytes: isize,
}

impl Access {
    #[inline(always)]
    fn at(self, position: isize) -> Address {
        self.start.byte_offset(position * self.step_bytes)
    }
}

#[derive(Default)]
pub struct Machine {
    pub code: Vec<Instruction>,
    pub registers: Vec<u64>,
    pub accesses: Vec<Access>,
    pub tables: Vec<Register>,
    pub runs: Vec<Vec<Instruction<Arithmetic>>>,
    /// Each has up to [`MAX_LANES`] instructions.
    pub lanes: Vec<Vec<Instruction>>,
}

impl Operation {
    pub fn arity(self) -> usize {
        use Operation::*;
        match self {
            Position(_) | Load(..) => 0,
            Unary(..) | Convert(..) | Narrow(_) | Move(_) | Gather(..) | Store(..) | Pick(..) | Continue => 1,
            Select(_) | Guard(_) => 3,
            Binary(..) => 2,
            Run(..) | Lanes(..) => unreachable!("the last passes make these"),
        }
    }
}

/// Sets a register to a value, from its bits.
pub fn set_bits(register: &mut u64, bits: u64, compute_type: ComputeType) {
    with_compute_type!(compute_type, T => bytemuck::cast_slice_mut(std::slice::from_mut(register))[0] = T::of_bits(bits));
}

#[derive(Clone, Copy)]
struct Registers(*mut u64);

impl Registers {
    /// # Safety
    /// The machine has this register.
    #[inline(always)]
    unsafe fn get<T: Number>(self, register: Register) -> T {
        // SAFETY: the caller's promise. Any bits are a number.
        unsafe { self.0.add(register as usize).cast::<T>().read() }
    }

    /// # Safety
    /// As for `get`.
    #[inline(always)]
    unsafe fn set<T: Number>(self, register: Register, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(register as usize).cast::<T>().write(value) }
    }

    /// # Safety
    /// As for `get`, and the address of each access lies within a live buffer.
    #[inline(always)]
    unsafe fn compute<T: Number>(self, run: &[Instruction<Arithmetic>], address: impl Fn(u32) -> Address) {
        let mut last = T::zeroed();
        for &Instruction { operation, result, operands: [a, b, _] } in run {
            // SAFETY: the caller's promise.
            unsafe {
                match operation {
                    Arithmetic::Add => last = self.get::<T>(a).binary(Binary::Add, self.get(b)),
                    Arithmetic::Sub => last = self.get::<T>(a).binary(Binary::Sub, self.get(b)),
                    Arithmetic::Mul => last = self.get::<T>(a).binary(Binary::Mul, self.get(b)),
                    Arithmetic::Div => last = self.get::<T>(a).binary(Binary::Div, self.get(b)),
                    Arithmetic::Negate => last = self.get::<T>(a).unary(Unary::Negate),
                    Arithmetic::Load(access) => last = address(access).at::<T>(0).read(),
                    Arithmetic::Store(access) => address(access).at::<T>(0).write(self.get(a)),
                    Arithmetic::LastPlus => last = last.binary(Binary::Add, self.get(b)),
                    Arithmetic::LastMinus => last = last.binary(Binary::Sub, self.get(b)),
                    Arithmetic::LastTimes => last = last.binary(Binary::Mul, self.get(b)),
                    Arithmetic::MinusLast => last = self.get::<T>(b).binary(Binary::Sub, last),
                }
                // A store has a register for its result too, which nothing reads.
                self.set(result, last);
            }
        }
    }

    /// # Safety
    /// As for `get`.
    #[inline(never)]
    unsafe fn apply_to_lanes<T: Number>(self, op: Unary, compute_type: ComputeType, lanes: &[Instruction]) {
        let mut operands = [T::zeroed(); MAX_LANES];
        let mut results = operands;
        for (operand, lane) in operands.iter_mut().zip(lanes) {
            // SAFETY: the caller's promise.
            *operand = unsafe { self.get(lane.operands[0]) };
        }
        Arch::new().dispatch(Elementwise {
            opcode: &Opcode::Unary(op),
            compute_type,
            operand_type: compute_type,
            out: bytemuck::cast_slice_mut(&mut results),
            args: [bytemuck::cast_slice(&operands), &[], &[]],
            len: MAX_LANES,
        });
        for (result, lane) in results.into_iter().zip(lanes) {
            // SAFETY: the caller's promise.
            unsafe { self.set(lane.result, result) };
        }
    }
}

impl Machine {
    /// Copies the registers from `first` on into elements of a dtype.
    pub fn read_into(&self, first: usize, dtype: DType, bytes: &mut [u8]) {
        with_element!(dtype, T => {
            for (element, register) in bytemuck::cast_slice_mut::<u8, T>(bytes).iter_mut().zip(&self.registers[first..]) {
                *element = T::store(bytemuck::cast_slice(std::slice::from_ref(register))[0]);
            }
        });
    }

    /// Runs up to `count` rounds, at the positions from `first` on, and gives how many it completed.
    ///
    /// # Safety
    /// At each of those positions, each access lies within a live buffer, and no other thread uses those.
    pub unsafe fn run(&mut self, first: isize, step: isize, count: usize, checks: &Checks) -> Result<usize> {
        let mut outcome = Ok(0);
        // SAFETY: the caller's promise.
        vectorised!(Arch::new(), outcome = unsafe { self.run_rounds(first, step, count, checks) });
        outcome
    }

    /// It is compiled for the processor's SIMD level, since the elementary functions use its fused multiply-add.
    #[inline(always)]
    #[allow(clippy::unnecessary_cast, reason = "the macros also pair each compute type with itself")]
    unsafe fn run_rounds(
        &mut self,
        first: isize,
        step: isize,
        count: usize,
        checks: &Checks,
    ) -> Result<usize> {
        let registers = Registers(self.registers.as_mut_ptr());
        for round in 0..count {
            let position = first + step * round as isize;
            let address = |access: u32| self.accesses[access as usize].at(position);
            for instruction in &self.code {
                let Instruction { ref operation, result, operands: [a, b, ref c] } = *instruction;
                // SAFETY: the code names only the machine's registers. Its addresses are the caller's promise, and
                // those of a gather or a pick have passed the plan's guards.
                unsafe {
                    match *operation {
                        Operation::Run(ComputeType::F32, run) => {
                            registers.compute::<f32>(&self.runs[run as usize], address)
                        }
                        Operation::Run(_, run) => registers.compute::<f64>(&self.runs[run as usize], address),
                        Operation::Unary(op, compute_type) => with_compute_type!(compute_type, T => {
                            registers.set(result, T::of_bits(unary(op, registers.get::<T>(a))))
                        }),
                        Operation::Lanes(op, compute_type, lanes) => with_compute_type!(compute_type, T => {
                            registers.apply_to_lanes::<T>(op, compute_type, &self.lanes[lanes as usize])
                        }),
                        Operation::Binary(op, compute_type) => with_compute_type!(compute_type, T => {
                            let bits = binary(op, registers.get::<T>(a), registers.get(b));
                            if op.compares() { registers.set(result, bits as i32) } else { registers.set(result, T::of_bits(bits)) }
                        }),
                        Operation::Select(compute_type) => with_compute_type!(compute_type, T => {
                            registers.set(result, registers.get::<T>(if registers.get::<i32>(a) != 0 { b } else { *c }))
                        }),
                        Operation::Guard(compute_type) => with_compute_type!(compute_type, T => {
                            let value = registers.get::<T>(a);
                            if registers.get::<i32>(b) == 0 {
                                return Err(checks.fault(registers.get::<i32>(*c) as u32, value.as_i64()));
                            }
                            registers.set(result, value)
                        }),
                        Operation::Convert(from, to) => with_compute_type!(from, From => {
                            with_compute_type!(to, T => registers.set(result, registers.get::<From>(a) as T))
                        }),
                        Operation::Narrow(dtype) => {
                            with_element!(dtype, T => registers.set(result, T::store(registers.get(a)).load()))
                        }
                        Operation::Move(compute_type) => {
                            with_compute_type!(compute_type, T => registers.set(result, registers.get::<T>(a)))
                        }
                        Operation::Position(compute_type) => {
                            with_compute_type!(compute_type, T => registers.set(result, position as T))
                        }
                        Operation::Load(dtype, access) => {
                            with_element!(dtype, T => registers.set(result, address(access).at::<T>(0).read().load()))
                        }
                        Operation::Gather(dtype, access) => with_element!(dtype, T => {
                            registers.set(result, address(access).at::<T>(registers.get::<i64>(a) as isize).read().load())
                        }),
                        Operation::Store(dtype, access) => {
                            with_element!(dtype, T => address(access).at::<T>(0).write(T::store(registers.get(a))))
                        }
                        Operation::Pick(compute_type, first) => with_compute_type!(compute_type, T => {
                            let picked = self.tables[first as usize + registers.get::<i64>(a) as usize];
                            registers.set(result, registers.get::<T>(picked))
                        }),
                        Operation::Continue if registers.get::<i32>(a) == 0 => return Ok(round),
                        Operation::Continue => {}
                    }
                }
            }
        }
        Ok(count)
    }
}

//! Interprets a fused kernel of one point, for which setting up tiles would be most of the work. Each value
//! is held as the bits of its compute type.

use smallvec::SmallVec;

use super::launch::{Address, HostTask};
use super::packed::Blocks;
use super::scalar_ops::{Number, Stored, with_compute_type};
use crate::array::{DType, with_element};
use crate::error::Result;
use crate::evaluator::Host;
use crate::graph::{Binary, Unary};
use crate::plan::{Kernel, Opcode};

pub struct ScalarKernel {
    pub kernel: Kernel,
    pub dtypes: Vec<DType>,
}

#[inline(always)]
pub fn unary<T: Number>(op: Unary, x: T) -> u64 {
    match op {
        Unary::Sin | Unary::Cos => x.sin_or_cos(op).bits(),
        _ => x.unary(op).bits(),
    }
}

#[inline(always)]
pub fn binary<T: Number>(op: Binary, a: T, b: T) -> u64 {
    match op {
        Binary::Equal => (a == b).into(),
        Binary::NotEqual => (a != b).into(),
        Binary::Less => (a < b).into(),
        Binary::LessEqual => (a <= b).into(),
        _ => a.binary(op, b).bits(),
    }
}

impl HostTask for ScalarKernel {
    #[allow(clippy::unnecessary_cast, reason = "the macros also pair each compute type with itself")]
    unsafe fn run(&self, host: Host, buffers: &[Address], params: &[u64]) -> Result<()> {
        let insts = self.kernel.insts();
        // SAFETY: the offsets below are the step's layouts and guarded indices.
        let load = |buffer: usize, offset: isize| unsafe {
            with_element!(self.dtypes[buffer], T => buffers[buffer].at::<T>(offset).read().load().bits())
        };
        let mut values: SmallVec<[u64; 192]> = SmallVec::new();
        for inst in insts {
            let arg = |position: usize| values[inst.args[position]];
            let is_true = |position: usize| arg(position) as i32 != 0;
            let operand_type = || insts[inst.args[0]].compute_type;
            let value = match &inst.opcode {
                Opcode::Load(buffer, layout) => load(*buffer, layout.start(params)),
                Opcode::Index(layout) => layout.start(params) as u64,
                Opcode::Gather(buffer) => load(*buffer, arg(0) as isize),
                &Opcode::Unpack(buffer, block_type) => {
                    let mut element = [0.0];
                    // SAFETY: as for `load`.
                    unsafe { Blocks::new(buffers[buffer], block_type).unpack(arg(0) as usize, &mut element) };
                    element[0].bits()
                }
                Opcode::Param(param) => params[*param],
                Opcode::Literal(bits) | Opcode::Size(bits) => *bits,
                Opcode::Unary(op) => {
                    with_compute_type!(inst.compute_type, T => unary(*op, T::of_bits(arg(0))))
                }
                Opcode::Binary(op) => with_compute_type!(operand_type(), T => {
                    binary(*op, T::of_bits(arg(0)), T::of_bits(arg(1)))
                }),
                Opcode::Select => arg(if is_true(0) { 1 } else { 2 }),
                Opcode::Guard if is_true(1) => arg(0),
                Opcode::Guard => {
                    let value = with_compute_type!(inst.compute_type, T => T::of_bits(arg(0)).as_i64());
                    return Err(host.checks.fault(arg(2) as u32, value));
                }
                Opcode::Convert => with_compute_type!(operand_type(), From => {
                    with_compute_type!(inst.compute_type, T => (From::of_bits(arg(0)) as T).bits())
                }),
                Opcode::Narrow(dtype) => {
                    with_element!(*dtype, T => T::store(Number::of_bits(arg(0))).load().bits())
                }
                Opcode::Accumulator | Opcode::Reduce(_) => unreachable!("one point has no sums"),
            };
            values.push(value);
        }
        for store in &self.kernel.stores {
            let offset = store.layout.start(params);
            with_element!(self.dtypes[store.buffer], T => {
                let element = T::store(Number::of_bits(values[store.value]));
                // SAFETY: the store's layout stays inside its buffer, which is an output of the step.
                unsafe { buffers[store.buffer].at::<T>(offset).write(element) }
            });
        }
        Ok(())
    }
}

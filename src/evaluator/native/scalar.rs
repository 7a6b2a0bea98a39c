//! Runs a kernel of one point, for which setting up tiles would be most of the work.

use smallvec::SmallVec;

use super::Address;
use super::number::{Number, Stored, with_compute_type};
use crate::array::{Buffer, DType, with_element};
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::graph::{Binary, Unary};
use crate::plan::{Kernel, Opcode};

pub struct Point {
    pub kernel: Kernel,
    pub dtypes: Vec<DType>,
}

fn binary<T: Number>(op: Binary, a: T, b: T) -> u64 {
    match op {
        Binary::Equal => (a == b).into(),
        Binary::NotEqual => (a != b).into(),
        Binary::Less => (a < b).into(),
        Binary::LessEqual => (a <= b).into(),
        _ => a.binary(op, b).bits(),
    }
}

impl Executable for Point {
    #[allow(clippy::unnecessary_cast, reason = "the macros also pair each compute_type with itself")]
    fn run(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<()> {
        let (buffers, lines) = (Address::of_all(buffers)?, self.kernel.insts());
        // SAFETY: see `Address`.
        let load = |buffer: usize, at: isize| unsafe {
            with_element!(self.dtypes[buffer], T => buffers[buffer].at::<T>(at).read().load().bits())
        };
        let mut values: SmallVec<[u64; 192]> = SmallVec::new();
        for line in lines {
            let (arg, from) =
                (|position: usize| values[line.args[position]], || lines[line.args[0]].compute_type);
            let value = match &line.opcode {
                Opcode::Load(buffer, layout) => load(*buffer, layout.start(params)),
                Opcode::Index(layout) => layout.start(params) as u64,
                Opcode::Gather(buffer) => load(*buffer, arg(0) as isize),
                Opcode::Param(param) => params[*param],
                Opcode::Literal(bits) => *bits,
                Opcode::Unary(op @ (Unary::Sin | Unary::Cos)) => {
                    with_compute_type!(line.compute_type, T => T::of_bits(arg(0)).far_angle(*op).bits())
                }
                Opcode::Unary(op) => {
                    with_compute_type!(line.compute_type, T => T::of_bits(arg(0)).unary(*op).bits())
                }
                Opcode::Binary(op) => {
                    with_compute_type!(from(), T => binary(*op, T::of_bits(arg(0)), T::of_bits(arg(1))))
                }
                Opcode::Select => arg(if arg(0) as i32 != 0 { 1 } else { 2 }),
                Opcode::Guard if arg(1) as i32 != 0 => arg(0),
                Opcode::Guard => {
                    return Err(host.checks.fault(
                        arg(2) as u32,
                        with_compute_type!(line.compute_type, T => T::of_bits(arg(0)).as_i64()),
                    ));
                }
                Opcode::Convert => {
                    with_compute_type!(from(), From => with_compute_type!(line.compute_type, T => (From::of_bits(arg(0)) as T).bits()))
                }
                Opcode::Narrow(dtype) => {
                    with_element!(*dtype, T => T::store(Number::of_bits(arg(0))).load().bits())
                }
                Opcode::Accumulator | Opcode::Reduce(_) => unreachable!("one point has no sums"),
            };
            values.push(value);
        }
        for store in &self.kernel.stores {
            let (buffer, at) = (buffers[store.buffer], store.layout.start(params));
            // SAFETY: see `Address`.
            unsafe {
                with_element!(self.dtypes[store.buffer], T => buffer.at::<T>(at).write(T::store(Number::of_bits(values[store.value]))))
            };
        }
        Ok(())
    }
}

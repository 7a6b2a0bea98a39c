//! What a driver's compiler makes of a kernel's instructions.

use crate::array::ComputeType;
use crate::graph::{Binary, Unary};
use crate::plan::{Code, Inst, Kernel, Opcode};

/// A kernel with more instructions is slow to compile once it is unrolled.
const MAX_INSTS_TO_UNROLL: usize = 48;

/// With more sines, cosines and tangents than this, a kernel calls one copy of each.
const MAX_INLINED_TRIGONOMETRY: usize = 4;

pub fn is_trigonometric(inst: &Inst) -> bool {
    matches!(inst.opcode, Opcode::Unary(Unary::Sin | Unary::Cos | Unary::Tan))
}

/// Each holds a range reduction, and the dozens in a piece of a loop would take seconds to compile.
pub fn outlines_trigonometry(kernel: &Kernel) -> bool {
    kernel.insts().iter().filter(|inst| is_trigonometric(inst)).count() > MAX_INLINED_TRIGONOMETRY
}

/// Whether many copies of the kernel's body would be slow to compile.
pub fn is_costly_to_unroll(kernel: &Kernel) -> bool {
    kernel.insts().len() > MAX_INSTS_TO_UNROLL || has_long_routines(kernel)
}

/// A driver expands some of our instructions into hundreds of its own.
pub fn has_long_routines(kernel: &Kernel) -> bool {
    let is_long_routine = |inst: &Inst| match inst.opcode {
        _ if is_trigonometric(inst) => true,
        Opcode::Unary(op) => inst.compute_type == ComputeType::F64 && !op.keeps_integers(),
        Opcode::Binary(op) => {
            matches!(op, Binary::Pow | Binary::Atan2 | Binary::FloorDiv | Binary::Mod | Binary::Threefry)
        }
        _ => false,
    };
    kernel.insts().iter().any(is_long_routine)
}

/// Marks the constants that the compiler must see in both forms of a kernel. It works out a function of constants,
/// or a power with one, in another way than the device does, and so with other rounding.
pub fn folded_constants(code: &Code) -> Vec<bool> {
    let insts = &code.0;
    let mut is_constant: Vec<bool> = Vec::with_capacity(insts.len());
    let mut folded = Vec::new();
    for inst in insts {
        let has_constant_args = !inst.args.is_empty() && inst.args.iter().all(|&arg| is_constant[arg]);
        let may_round_otherwise = match inst.opcode {
            Opcode::Unary(op) => !op.keeps_integers() && !matches!(op, Unary::Sqrt | Unary::Bitcast),
            Opcode::Binary(op) => matches!(op, Binary::Pow | Binary::Atan2) && inst.compute_type.is_float(),
            _ => false,
        };
        if may_round_otherwise {
            folded.extend(inst.args.iter().filter(|&&arg| is_constant[arg]));
        }
        is_constant.push(has_constant_args || matches!(inst.opcode, Opcode::Literal(_) | Opcode::Size(_)));
    }
    code.needed_by(folded).to_vec()
}

//! Recognises an argmax or argmin, which `ops` writes as `min(where(x == extreme(x) | x != x, index, MAX))`.
//!
//! The same formula, over the extremes of a row's segments and the indices of those, gives the row's index. So it can
//! be split, and reads its data from memory once.

use super::code::Code;
use super::{Inst, Kernel, Opcode, Reg};
use crate::array::ComputeType;
use crate::graph::{Binary, Reduction};

pub struct FirstExtreme {
    pub x: Reg,
    /// The largest or smallest of `x`.
    pub reduction: Reg,
    /// What `x` is compared with: that, which may have been rounded.
    pub extreme: Reg,
    pub index: Reg,
    /// A literal, which stands for the other elements.
    pub otherwise: Reg,
}

impl FirstExtreme {
    pub fn recognise(kernel: &Kernel, reg: Reg) -> Option<FirstExtreme> {
        let insts = kernel.insts();
        let operands =
            |reg: Reg, opcode: Opcode| (insts[reg].opcode == opcode).then_some(&insts[reg].args[..]);
        let &[candidate] = operands(reg, Opcode::Reduce(Reduction::Min))? else { return None };
        let &[matches, index, otherwise] = operands(candidate, Opcode::Select)? else { return None };
        let &[is_equal, is_nan] = operands(matches, Opcode::Binary(Binary::Or))? else { return None };
        let &[x, extreme] = operands(is_equal, Opcode::Binary(Binary::Equal))? else { return None };
        let is_rounded = matches!(insts[extreme].opcode, Opcode::Narrow(_));
        let reduction = if is_rounded { insts[extreme].args[0] } else { extreme };

        let reduces_x = |op| operands(reduction, Opcode::Reduce(op)) == Some(&[x]);
        let is_first_extreme = (reduces_x(Reduction::Max) || reduces_x(Reduction::Min))
            && operands(is_nan, Opcode::Binary(Binary::NotEqual))? == [x, x]
            && matches!(insts[otherwise].opcode, Opcode::Literal(_))
            && ![x, index].into_iter().any(|reg| kernel.code.depends_on(reg, Inst::is_reduction));
        is_first_extreme.then_some(FirstExtreme { x, reduction, extreme, index, otherwise })
    }

    /// Emits a segment's term of the row's index, from its own extreme and index. `renamed` gives the kernel's registers
    /// in `code`.
    pub fn segment_term(&self, code: &mut Code, [extreme, index]: [Reg; 2], renamed: &[Reg]) -> Reg {
        let mut flag = |op, args: [Reg; 2]| code.push(Inst::new(Opcode::Binary(op), ComputeType::I32, &args));
        let is_equal = flag(Binary::Equal, [extreme, renamed[self.extreme]]);
        let is_nan = flag(Binary::NotEqual, [extreme, extreme]);
        let matches = flag(Binary::Or, [is_equal, is_nan]);
        let compute_type = code.0[index].compute_type;
        code.push(Inst::new(Opcode::Select, compute_type, &[matches, index, renamed[self.otherwise]]))
    }
}

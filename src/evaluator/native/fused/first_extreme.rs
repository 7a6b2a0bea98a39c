//! Recognises an argmax or argmin, which `ops` writes as `min(where(x == extreme(x) | x != x, index, MAX))`.

use crate::array::{ComputeType, DType};
use crate::graph::{Binary, Reduction};
use crate::plan::{Kernel, Opcode, Reg, StridedAxes};

pub struct FirstExtreme {
    /// The reduction of a load that finds the extreme.
    pub extreme: Reg,
    /// The index of each of a row's elements.
    pub indices: StridedAxes,
}

impl FirstExtreme {
    pub fn recognise(kernel: &Kernel, dtypes: &[DType], reg: Reg) -> Option<FirstExtreme> {
        let insts = kernel.insts();
        let operands =
            |reg: Reg, opcode: Opcode| (insts[reg].opcode == opcode).then_some(&insts[reg].args[..]);
        let &[candidate] = operands(reg, Opcode::Reduce(Reduction::Min))? else { return None };
        let &[matches, index, otherwise] = operands(candidate, Opcode::Select)? else { return None };
        let &[is_equal, is_nan] = operands(matches, Opcode::Binary(Binary::Or))? else { return None };
        let &[x, extreme] = operands(is_equal, Opcode::Binary(Binary::Equal))? else { return None };
        let Opcode::Load(buffer, _) = insts[x].opcode else { return None };
        let Opcode::Index(layout) = &insts[index].opcode else { return None };
        // Rounding one of the buffer's own values changes nothing.
        let extreme = operands(extreme, Opcode::Narrow(dtypes[buffer])).map_or(extreme, |wide| wide[0]);

        let reduces_x = |op| operands(extreme, Opcode::Reduce(op)) == Some(&[x]);
        let is_same_in_all_rows = kernel.axes(false).all(|axis| layout.strides[axis] == 0);
        let is_first_extreme = (reduces_x(Reduction::Max) || reduces_x(Reduction::Min))
            && operands(is_nan, Opcode::Binary(Binary::NotEqual))? == [x, x]
            && is_same_in_all_rows
            && layout.offset == 0
            && layout.dynamic_offsets.is_empty()
            && insts[otherwise].opcode == Opcode::Literal(i32::MAX as u64)
            && insts[reg].compute_type == ComputeType::I32
            && kernel.segment.is_none();
        is_first_extreme.then(|| FirstExtreme { extreme, indices: kernel.strided_axes(layout, true) })
    }
}

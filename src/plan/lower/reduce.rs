//! Lowers reductions.

use super::Lowering;
use crate::array::{ComputeType, DType, Dims};
use crate::graph::Reduction;
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{Kernel, Layout, Opcode, Task};

/// Terms that may be written out one by one.
const MOST_INLINE_TERMS: usize = 32;
const MOST_LINES: usize = 144;

/// A short reduction of a large broadcast as one expression, which then needs no large buffer.
fn written_out(op: Reduction, operand: &Expr, reduced: &[bool], dims: &[usize]) -> Option<Expr> {
    let count = operand.size() / dims.iter().product::<usize>();
    if count > MOST_INLINE_TERMS
        || count * operand.code.0.len() > MOST_LINES
        || !operand.is_mostly_broadcast()
    {
        return None;
    }
    let within: Dims =
        operand.dims.iter().zip(reduced).map(|(&len, &gone)| if gone { len } else { 1 }).collect();
    let term = |position| {
        operand.restrided(dims, |layout| Layout {
            offset: layout.offset + layout.strided_axes(&within).offset_of(position),
            ..layout.clone()
        })
    };
    // Every sum starts from zero, and so is never -0.
    let zero = (op == Reduction::Sum).then(|| Expr::number(dims, 0, operand.compute_type()));
    zero.into_iter().chain((0..count).map(term)).reduce(|total, term| total.binary(op.binary(), &term))
}

impl Lowering<'_> {
    /// Reduces the marked axes to extent 1.
    pub(super) fn reduce(&mut self, op: Reduction, operand: &Expr, reduced: &[bool], dtype: DType) -> Expr {
        let dims: Dims =
            operand.dims.iter().zip(reduced).map(|(&extent, &gone)| if gone { 1 } else { extent }).collect();
        let compute_type: ComputeType = operand.compute_type();
        if operand.size() == 0 {
            return Expr::number(&dims, i64::from(op == Reduction::Prod), compute_type);
        }
        if dims == operand.dims {
            return operand.clone().narrowed(dtype);
        }
        if let Some(total) = written_out(op, operand, reduced, &dims) {
            return total.narrowed(dtype);
        }
        let buffer = self.new_buffer(dtype, &dims);
        let total = Expr::apply(Opcode::Reduce(op), compute_type, &[operand]).narrowed(dtype);
        self.add_draft(
            Task::Fused(Kernel::new(&total, reduced, buffer, Layout::contiguous(&dims))),
            Role::Whole,
            &[],
        );
        Expr::load(&dims, buffer, dtype)
    }

    pub(super) fn sum_along(&mut self, operand: &Expr, reduced: &[bool]) -> Expr {
        self.reduce(Reduction::Sum, operand, reduced, self.dtype())
    }

    /// A sum along the marked axes, in the shape of the node being lowered.
    pub(super) fn sum_into_result(&mut self, operand: &Expr, reduced: &[bool]) -> Expr {
        let total = self.sum_along(operand, reduced);
        self.reshape_expr(&total, &self.dims[self.node])
    }

    pub(super) fn sum_to(&mut self) -> Expr {
        let (operand, dims) = (self.operand(0), &self.dims[self.node]);
        let added = operand.dims.len() - dims.len();
        let reduced: Vec<bool> =
            (0..operand.dims.len()).map(|axis| axis < added || dims[axis - added] == 1).collect();
        self.sum_into_result(&operand, &reduced)
    }
}

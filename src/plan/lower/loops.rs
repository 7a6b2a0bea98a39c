//! Lowers the nodes that loops and `recompute` leave in a stage.

use super::Lowering;
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{Layout, Param};

impl Lowering<'_> {
    /// The session gives each round the same buffer, which has no other writer. So the write is free to fuse with
    /// the kernel that computes the row.
    pub(super) fn stack_row(&mut self) -> Expr {
        let dims = self.result_dims();
        let (&capacity, row_dims) = dims.split_first().expect("a stack has rows");
        let row = self.operand(0);
        let input = self.host_scalar(1);
        let position = self.new_param(Param::Begin { input, extent: capacity, reach: 0, node: self.node });
        let mut layout = Layout::contiguous(row_dims);
        layout.dynamic_offsets.push((position, row.size() as isize));
        let stack = self.new_buffer(self.dtype(), dims);
        self.write(row, stack, layout, WriteMode::Exclusive);
        Expr::load(dims, stack, self.dtype())
    }

    /// Fusion would move the fence's consumers up to the kernel that stores the value, so they read a copy. That
    /// is free if nothing else needs the value any more.
    pub(super) fn fence(&mut self) -> Expr {
        let value = self.operand(0);
        if !self.reads_computed(&value) {
            return value;
        }
        let copy = self.mutable_copy(value, self.dtype());
        Expr::load(self.result_dims(), copy, self.dtype())
    }
}

//! Lowers scans and gathers. A gather is an instruction, and fuses. A scan is a task of its own, with a materialised
//! operand.

use std::iter::repeat_n;

use super::Lowering;
use super::reduce::only_axis;
use crate::error::{Result, bail};
use crate::graph::{Binary, Reduction};
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{AxisView, BufferId, Kernel, Layout, Opcode, Task};

impl Lowering<'_> {
    /// An input in a buffer of its compute type's own dtype.
    pub(super) fn materialise_wide(&mut self, position: usize) -> BufferId {
        let operand = self.operand(position);
        let wide = operand.compute_type().dtype();
        self.materialise(operand, wide)
    }

    pub(super) fn scan(&mut self, op: Reduction, axis: usize) -> Expr {
        let dims = self.result_dims();
        let wide = self.dtype().compute_type().dtype();
        let lines = AxisView::of(dims, axis);
        let segment = self.target().scan_segment_len(&lines);
        let source = self.materialise_wide(0);
        let mut buffers = vec![source];
        if segment < lines.len {
            buffers.push(self.segment_totals(op, source, lines, segment));
        }
        let result = self.new_buffer(wide, dims);
        buffers.push(result);
        self.add_draft(Task::Scan { op, lines, segment }, WriteMode::Exclusive, &buffers);
        Expr::load(dims, result, wide).narrowed(self.dtype())
    }

    /// The first half of a reduce-then-scan.
    fn segment_totals(
        &mut self,
        op: Reduction,
        source: BufferId,
        lines: AxisView,
        segment: usize,
    ) -> BufferId {
        let dtype = self.buffer_dtype(source);
        let totals = self.new_buffer(dtype, &[lines.len.div_ceil(segment), lines.count()]);
        let total = Expr::load(&[lines.outer, lines.len, lines.inner], source, dtype).reduced(op);
        let layout = Layout::contiguous(&[lines.outer, 1, lines.inner]);
        let mut kernel = Kernel::new(total, &only_axis(1, 3), totals, layout);
        kernel.segment = Some(segment);
        // Not exclusive, so that nothing fuses with it.
        self.add_draft(Task::Fused(kernel), WriteMode::Ordered, &[]);
        totals
    }

    /// A failed index check gives index 0, which an empty axis lacks too.
    pub(super) fn check_not_empty(&self, axis: usize) -> Result<()> {
        if self.input_dims(0)[axis] == 0 {
            bail!("every index is out of range for axis {axis} of extent 0");
        }
        Ok(())
    }

    pub(super) fn gather(&mut self, axis: usize, along: bool) -> Result<Expr> {
        self.check_not_empty(axis)?;
        if along && let Some(sorted) = self.sorted_source(axis) {
            return Ok(sorted);
        }
        let dims = self.result_dims();
        let source =
            self.operand_materialised_if(0, |expr| expr.as_load().is_none() && expr.as_packed().is_none());
        let mut indices = self.reused_operand(1, dims.iter().product());
        let index_axes = if along { 1 } else { indices.dims.len() };
        if !along {
            let mut aligned = indices.dims.clone();
            aligned.extend(repeat_n(1, source.dims.len() - axis - 1));
            indices = indices.with_unit_axes(&aligned);
        }
        Ok(gathered(&source, indices.broadcast(dims), axis, index_axes))
    }
}

/// `source` is a load or a view of a quantised tensor. `indices` have the result's shape, of which `index_axes` stand
/// for `axis`.
pub(super) fn gathered(source: &Expr, indices: Expr, axis: usize, index_axes: usize) -> Expr {
    let (opcode, layout) = match source.as_packed() {
        Some((buffer, block_type, layout)) => (Opcode::Unpack(buffer, block_type), layout),
        None => {
            let (buffer, layout) = source.as_load().expect("a gather's source is materialised");
            (Opcode::Gather(buffer), layout)
        }
    };
    let before = &layout.strides[..axis];
    let after = &layout.strides[axis + 1..];
    let line_strides = before.iter().chain(repeat_n(&0, index_axes)).chain(after).copied();
    let line_start = Expr::index(&indices.dims, layout.with_strides(line_strides));
    let distance = indices.with_size(Binary::Mul, layout.strides[axis] as i64);
    line_start.binary(Binary::Add, &distance).apply(opcode, source.compute_type(), &[])
}

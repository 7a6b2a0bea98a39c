//! Lowers the ops that work along whole lines or through indices.

use super::Lowering;
use crate::array::{ComputeType, DType};
use crate::error::{Result, bail};
use crate::graph::{Binary, Reduction};
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{AxisView, BufferId, Kernel, Layout, Opcode, Scatter, Task};

/// Cuts few, long lines into segments, which fill a device and keep its sums accurate.
fn scan_segment(lines: &AxisView) -> usize {
    let count = match lines.inner {
        1 if lines.outer < 256 => (lines.len / 16384).min(2048 / lines.outer),
        1 => 1,
        _ => (lines.len / 256).min((1 << 16) / lines.count()).min(lines.len.isqrt()),
    };
    if count < 2 { lines.len } else { lines.len.div_ceil(count).next_multiple_of(32) }
}

/// One item adds to an element, so many updates need copies of a small target, or else sorting.
fn spread_over_device(scatter: &mut Scatter) {
    let (target, count) = (scatter.target, scatter.count);
    let parts =
        (count / 64).min((1 << 23) / (target.count() * target.len)).min((1 << 17) / target.count()).max(1);
    let is_shared = !scatter.per_element || target.count() == 1;
    if count / parts > 1024 && is_shared {
        scatter.is_sorted = true;
    } else if count > 256 {
        scatter.chunk_len = count.div_ceil(parts);
    }
}

impl Lowering<'_> {
    /// An input in a buffer of its compute type's own dtype.
    fn stored_wide(&mut self, position: usize) -> BufferId {
        let operand = self.operand(position);
        self.store(&operand, operand.compute_type().dtype())
    }

    pub(super) fn scan(&mut self, op: Reduction, axis: usize) -> Expr {
        let (dims, wide) = (&self.dims[self.node], self.dtype().compute_type().dtype());
        let (lines, source) = (AxisView::of(dims, axis), self.stored_wide(0));
        let segment = if self.target().is_host() { lines.len } else { scan_segment(&lines) };
        let mut buffers = vec![source];
        if segment < lines.len {
            let totals = self.new_buffer(wide, &[lines.len.div_ceil(segment), lines.count()]);
            let elements = Expr::load(&[lines.outer, lines.len, lines.inner], source, wide);
            let total = Expr::apply(Opcode::Reduce(op), wide.compute_type(), &[&elements]);
            let layout = Layout::contiguous(&[lines.outer, 1, lines.inner]);
            let kernel =
                Kernel { segment: Some(segment), ..Kernel::new(&total, &[false, true], totals, layout) };
            // As a part, so that nothing merges with it.
            self.add_draft(Task::Fused(kernel), Role::Part, &[]);
            buffers.push(totals);
        }
        let result = self.new_buffer(wide, dims);
        buffers.push(result);
        self.add_draft(Task::Scan { op, lines, segment }, Role::Whole, &buffers);
        Expr::load(dims, result, wide).narrowed(self.dtype())
    }

    pub(super) fn argsort(&mut self, axis: usize) -> Expr {
        let dims = &self.dims[self.node];
        let buffers = [self.stored_wide(0), self.new_buffer(DType::I64, dims)];
        self.add_draft(Task::ArgSort(AxisView::of(dims, axis)), Role::Whole, &buffers);
        Expr::load(dims, buffers[1], DType::I64)
    }

    pub(super) fn largest(&mut self, count: usize) -> Expr {
        if !self.target().is_host() {
            return self.operand(1);
        }
        let dims = &self.dims[self.node];
        let (lines, keys) = (AxisView::of(self.input_dims(0), dims.len() - 1), self.stored_wide(0));
        let positions = self.new_buffer(DType::I64, dims);
        self.add_draft(Task::TopK(lines, count), Role::Whole, &[keys, positions]);
        Expr::load(dims, positions, DType::I64)
    }

    /// A failed index check gives index 0, which an empty axis lacks too.
    fn check_not_empty(&self, axis: usize) -> Result<()> {
        if self.input_dims(0)[axis] == 0 {
            bail!("every index is out of range for axis {axis} of extent 0");
        }
        Ok(())
    }

    pub(super) fn gather(&mut self, axis: usize, along: bool) -> Result<Expr> {
        self.check_not_empty(axis)?;
        let dims = &self.dims[self.node];
        let source = self.operand_unless(0, |expr| !matches!(expr.root().opcode, Opcode::Load(..)));
        let Opcode::Load(buffer, layout) = &source.root().opcode else { unreachable!("it was just stored") };
        let mut indices = self.repeated(1, dims.iter().product());
        let picked_axes = if along { 1 } else { indices.dims.len() };
        if !along {
            let trailing = source.dims.len() - axis - 1;
            let aligned: Vec<usize> = indices.dims.iter().copied().chain((0..trailing).map(|_| 1)).collect();
            indices = indices.reshaped(&aligned).expect("axes of extent 1 can always be added");
        }
        let (before, after) = (&layout.strides[..axis], &layout.strides[axis + 1..]);
        let line =
            layout.with_strides(before.iter().chain((0..picked_axes).map(|_| &0)).chain(after).copied());
        let distance = indices.broadcast(dims).with_number(Binary::Mul, layout.strides[axis] as i64);
        let address = Expr::leaf(dims, Opcode::Index(line), ComputeType::I64).binary(Binary::Add, &distance);
        Ok(Expr::apply(Opcode::Gather(*buffer), source.compute_type(), &[&address]))
    }

    pub(super) fn scatter_add(&mut self, axis: usize, along: bool) -> Result<Expr> {
        let (dims, wide) = (&self.dims[self.node], self.dtype().compute_type().dtype());
        let (base, mut indices) = (self.operand(0), self.operand(1));
        if indices.size() == 0 {
            return Ok(base);
        }
        self.check_not_empty(axis)?;
        let picked = if along { &indices.dims[axis..=axis] } else { &indices.dims[..] };
        let (count, update_dims) =
            (picked.iter().product(), [&dims[..axis], picked, &dims[axis + 1..]].concat());
        if along {
            indices = indices.broadcast(&update_dims);
        }
        let updates = self.spread(2, &update_dims);
        let mut scatter = Scatter {
            target: AxisView::of(dims, axis),
            count,
            per_element: along,
            chunk_len: count,
            is_sorted: false,
        };
        if !self.target().is_host() {
            spread_over_device(&mut scatter);
        }
        let mut buffers = vec![self.store(&indices, DType::I64), self.store(&updates, wide)];
        if scatter.is_sorted {
            buffers.push(self.new_buffer(DType::I64, &[count]));
            self.add_draft(Task::ArgSort(AxisView::of(&[count], 0)), Role::Whole, &[buffers[0], buffers[2]]);
        }
        let parts = count.div_ceil(scatter.chunk_len);
        let start = if parts > 1 {
            Expr::number(&[&[parts], &dims[..]].concat(), 0, wide.compute_type())
        } else {
            base.clone()
        };
        let target = self.copy_to_change(&start, wide);
        buffers.push(target);
        self.add_draft(Task::Scatter(scatter), Role::Part, &buffers);
        let mut sums = Expr::load(&start.dims, target, wide);
        if parts > 1 {
            let total = self.reduce(
                Reduction::Sum,
                &sums,
                &Vec::from_iter((0..=dims.len()).map(|axis| axis == 0)),
                wide,
            );
            sums =
                base.binary(Binary::Add, &total.reshaped(dims).expect("an axis of extent 1 can always go"));
        }
        Ok(if self.dtype() == DType::Bool {
            sums.with_number(Binary::NotEqual, 0)
        } else {
            sums.narrowed(self.dtype())
        })
    }
}

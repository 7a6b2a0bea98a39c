//! Lowers the ops that rearrange elements. Most only change strides, and cost nothing.

use super::Lowering;
use crate::array::{ComputeType, DType, resolve_axis};
use crate::error::Result;
use crate::graph::{Binary, Extent, Span, Window, resolve_range};
use crate::plan::draft::Role;
use crate::plan::expr::Expr;
use crate::plan::{AxisView, BufferId, Layout, Opcode, Param, ParamId};

/// A slice along one axis, in real numbers.
struct Cut {
    axis: usize,
    begin: isize,
    shift: Option<ParamId>,
    len: usize,
    step: isize,
}

fn apply_cuts(cuts: &[Cut], layout: &Layout) -> Layout {
    let mut layout = layout.clone();
    for cut in cuts {
        let stride = layout.strides[cut.axis];
        layout.offset += cut.begin * stride;
        layout.dynamic_offsets.extend(cut.shift.filter(|_| stride != 0).map(|param| (param, stride)));
        layout.strides[cut.axis] = if cut.len > 1 { stride * cut.step } else { 0 };
    }
    layout
}

impl Lowering<'_> {
    pub(super) fn reshape(&mut self) -> Expr {
        let dims = &self.dims[self.node];
        self.operand_unless(0, |expr| expr.reshaped(dims).is_none())
            .reshaped(dims)
            .expect("a stored value takes any shape")
    }

    pub(super) fn reshape_expr(&mut self, expr: &Expr, dims: &[usize]) -> Expr {
        expr.reshaped(dims).unwrap_or_else(|| Expr::load(dims, self.store(expr, self.dtype()), self.dtype()))
    }

    pub(super) fn permute(&mut self, order: &[usize]) -> Expr {
        let permuted = |layout: &Layout| layout.with_strides(order.iter().map(|&axis| layout.strides[axis]));
        // In its own order, work on a matmul's result joins that matmul's epilogue, and costs no launch.
        let is_epilogue = self.follows_matmul(self.input(0));
        self.operand_unless(0, |_| is_epilogue).restrided(&self.dims[self.node], permuted)
    }

    fn cuts(&mut self, spans: &[(isize, Span<usize>)]) -> Result<Vec<Cut>> {
        let whole = self.input_dims(0).clone();
        let mut cuts = Vec::new();
        for (axis, span) in spans {
            let axis = resolve_axis(*axis, whole.len())?;
            cuts.push(match *span {
                Span::Range { start, stop, step } => {
                    let (begin, len) = resolve_range(start, stop, step, whole[axis]);
                    Cut { axis, begin: begin as isize, shift: None, len, step }
                }
                Span::Counted { begin, ref len, step } => {
                    let len = match *len {
                        Extent::Along(input, axis, margin) => {
                            self.input_dims(input)[resolve_axis(axis, self.input_dims(input).len())?] + margin
                        }
                        Extent::Fixed(len) => len,
                        _ => unreachable!("a span's length is fixed, or another tensor's"),
                    };
                    let input = self.host_scalar(begin);
                    let reach = (len as isize - 1) * step;
                    let param = Param::Begin { input, extent: whole[axis], reach, node: self.node };
                    Cut { axis, begin: 0, shift: (len > 0).then(|| self.new_param(param)), len, step }
                }
            });
        }
        Ok(cuts)
    }

    pub(super) fn slice(&mut self, spans: &[(isize, Span<usize>)]) -> Result<Expr> {
        let cuts = self.cuts(spans)?;
        // A check covers all of its tensor, and a slice of a slice adds arguments.
        let must_store = |expr: &Expr| {
            expr.code.0.iter().any(|line| line.opcode == Opcode::Guard)
                || expr.code.argument_count() > super::MOST_ARGUMENTS
        };
        Ok(self
            .operand_unless(0, must_store)
            .restrided(&self.dims[self.node], |layout| apply_cuts(&cuts, layout)))
    }

    /// A new buffer that starts as a copy of `base`, for later drafts to change.
    pub(super) fn copy_to_change(&mut self, base: &Expr, dtype: DType) -> BufferId {
        let role = if self.already_stored(base, dtype).is_some() { Role::Base } else { Role::Part };
        let buffer = self.new_buffer(dtype, &base.dims);
        self.write(base, buffer, Layout::contiguous(&base.dims), role);
        buffer
    }

    pub(super) fn splice(&mut self, spans: &[(isize, Span<usize>)]) -> Result<Expr> {
        let (cuts, base) = (self.cuts(spans)?, self.operand(0));
        let mut region = base.dims.clone();
        cuts.iter().for_each(|cut| region[cut.axis] = cut.len);
        // An update that reads the base is computed first, so that the base can then change in place.
        let own = base.root().buffer();
        self.operand_unless(1, |update| {
            own.is_some() && update.code.0.iter().any(|line| line.buffer() == own)
        });
        let update = self.spread(1, &region);
        let is_plain = |cut: &Cut| cut.shift.is_none() && cut.step == 1;
        let is_worth_parts = self.target().shares_launches || base.size() >= 1 << 20;
        if base.is_leaf() && base.root().buffer().is_none() && cuts.iter().all(is_plain) && is_worth_parts {
            return Ok(self.surround(&update, base, &cuts));
        }
        let buffer = self.copy_to_change(&base, self.dtype());
        self.write(&update, buffer, apply_cuts(&cuts, &Layout::contiguous(&base.dims)), Role::Part);
        Ok(Expr::load(&base.dims, buffer, self.dtype()))
    }

    /// Writes each element once: the update in the middle, and the margins of `base` around it.
    fn surround(&mut self, update: &Expr, mut base: Expr, cuts: &[Cut]) -> Expr {
        let (dims, dtype) = (base.dims.clone(), self.dtype());
        let (buffer, mut layout) = (self.new_buffer(dtype, &dims), Layout::contiguous(&dims));
        for &Cut { axis, begin, len, .. } in cuts {
            let part = |begin: isize, len: usize| {
                let (cut, mut dims) = ([Cut { axis, begin, shift: None, len, step: 1 }], base.dims.clone());
                dims[axis] = len;
                (base.restrided(&dims, |own| apply_cuts(&cut, own)), apply_cuts(&cut, &layout))
            };
            let end = begin as usize + len;
            for (margin, place) in [part(0, begin as usize), part(end as isize, dims[axis] - end)] {
                self.write(&margin, buffer, place, Role::Piece);
            }
            (base, layout) = part(begin, len);
        }
        self.write(update, buffer, layout, Role::Piece);
        Expr::load(&dims, buffer, dtype)
    }

    pub(super) fn concat(&mut self, axis: usize) -> Expr {
        let dims = &self.dims[self.node];
        let parts: Vec<Expr> =
            (0..self.trace.nodes[self.node].inputs.len()).map(|position| self.operand(position)).collect();
        let (buffer, inner) = (self.new_buffer(self.dtype(), dims), AxisView::of(dims, axis).inner);
        let mut offset = 0;
        for part in parts {
            // The step tells code generation how the part is aligned.
            let step = if offset % 4 == 0 { 4 } else { 1 };
            let mut layout = Layout::contiguous(dims);
            layout.dynamic_offsets.push((self.new_param(Param::Fixed(offset / step)), step as isize));
            self.write(&part, buffer, layout, Role::Piece);
            offset += (part.dims[axis] * inner) as i64;
        }
        Expr::load(dims, buffer, self.dtype())
    }

    pub(super) fn unfold(&mut self, window: &Window) -> Expr {
        let dims = &self.dims[self.node];
        self.repeated(0, dims.iter().product()).restrided(dims, |layout| {
            let mut layout = layout.clone();
            let stride = layout.strides[window.axis];
            layout.strides[window.axis] = stride.wrapping_mul(window.stride as isize);
            layout.strides.insert(window.axis + 1, stride);
            layout
        })
    }

    /// Each element sums the window slots that cover it. A small table says which those are.
    pub(super) fn fold(&mut self, window: &Window) -> Expr {
        let (dims, windows) = (&self.dims[self.node], self.operand(0));
        let (AxisView { outer, len, inner }, count) =
            (AxisView::of(dims, window.axis), windows.dims[window.axis]);
        if window.stride == window.size && count * window.size == len {
            return self.reshape_expr(&windows, dims);
        }
        let index = |dims: &[usize], strides: &[isize]| {
            let scalar = Expr::leaf(&[], Opcode::Index(Layout::contiguous(&[])), ComputeType::I64);
            scalar.restrided(dims, |layout| layout.with_strides(strides.iter().copied()))
        };
        let table_dims = [len, window.size];
        let start = index(&table_dims, &[1, -1]);
        let position = start.with_number(Binary::FloorDiv, window.stride as i64);
        let exists = (start.with_number(Binary::Mod, window.stride as i64).with_number(Binary::Equal, 0))
            .binary(Binary::And, &position.with_number(Binary::Less, count as i64));
        let slot = position
            .with_number(Binary::Mul, window.size as i64)
            .binary(Binary::Add, &index(&table_dims, &[0, 1]));
        let slot = exists.select(
            &slot.with_number(Binary::Mul, inner as i64),
            &Expr::number(&table_dims, -1, ComputeType::I64),
        );
        let table = Expr::load(&[len, window.size, 1], self.store(&slot, DType::I64), DType::I64);

        let space = [outer, len, window.size, inner];
        let slot = table.broadcast(&space);
        let line = index(&space, &[(count * window.size * inner) as isize, 0, 0, 1]);
        let address = line.binary(Binary::Add, &slot.with_number(Binary::Maximum, 0));
        let term = Expr::apply(
            Opcode::Gather(self.store(&windows, self.dtype())),
            windows.compute_type(),
            &[&address],
        );
        let term =
            slot.with_number(Binary::Less, 0).select(&Expr::number(&space, 0, term.compute_type()), &term);
        self.sum_into_result(&term, &[false, false, true, false])
    }
}

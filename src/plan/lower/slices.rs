//! Lowers the ops that read or write part of a tensor. A slice is a view, while `update_slice` and `concat`
//! have several drafts write one buffer.

use super::Lowering;
use super::chains::ConcatBuffer;
use super::materialise::MAX_INLINE_ARGUMENTS;
use crate::array::resolve_axis;
use crate::error::Result;
use crate::graph::{Extent, Span, resolve_range};
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::{BufferId, Layout, NodeId, Param, ParamId};

/// The elements of the vectors that kernels load and store, or half those of narrow ones.
const VECTOR_WIDTH: usize = 4;
/// Copying a border is quicker than copying the update, if that is this many times wider.
const MIN_BORDER_RATIO: usize = 32;

/// A slice along one axis, with its shape resolved.
struct AxisSlice {
    axis: usize,
    begin: isize,
    /// It is added to `begin` at run time.
    dynamic_begin: Option<ParamId>,
    len: usize,
    step: isize,
}

fn sliced(layout: &Layout, slices: &[AxisSlice]) -> Layout {
    let mut layout = layout.clone();
    for slice in slices {
        let stride = layout.strides[slice.axis];
        layout.offset += slice.begin * stride;
        if let Some(param) = slice.dynamic_begin
            && stride != 0
        {
            layout.dynamic_offsets.push((param, stride));
        }
        layout.strides[slice.axis] = if slice.len > 1 { stride * slice.step } else { 0 };
    }
    layout
}

/// Some positions along one axis of an expression, and of the layout that it is written to.
fn sub_block(expr: &Expr, layout: &Layout, axis: usize, begin: usize, end: usize) -> (Expr, Layout) {
    let len = end - begin;
    let slice = [AxisSlice { axis, begin: begin as isize, dynamic_begin: None, len, step: 1 }];
    let mut dims = expr.dims.clone();
    dims[axis] = len;
    (expr.clone().restrided(&dims, |own| sliced(own, &slice)), sliced(layout, &slice))
}

/// Whether slices of a stored tensor cover nearly all of it.
fn has_thin_border(base: &Expr, slices: &[AxisSlice]) -> bool {
    let is_thin = |slice: &AxisSlice| {
        slice.step == 1 && (base.dims[slice.axis] - slice.len) * MIN_BORDER_RATIO <= slice.len
    };
    base.as_load().is_some() && slices.iter().all(is_thin)
}

impl Lowering<'_> {
    fn resolve_spans(&mut self, spans: &[(isize, Span<usize>)]) -> Result<Vec<AxisSlice>> {
        spans.iter().map(|(axis, span)| self.resolve_span(*axis, span)).collect()
    }

    fn resolve_span(&mut self, axis: isize, span: &Span<usize>) -> Result<AxisSlice> {
        let dims = self.input_dims(0);
        let axis = resolve_axis(axis, dims.len())?;
        Ok(match *span {
            Span::Range { start, stop, step } => {
                let (begin, len) = resolve_range(start, stop, step, dims[axis]);
                AxisSlice { axis, begin: begin as isize, dynamic_begin: None, len, step }
            }
            Span::Counted { begin, ref len, step } => {
                let len = self.span_len(len)?;
                let input = self.host_scalar(begin);
                let reach = (len as isize - 1) * step;
                let param = Param::Begin { input, extent: dims[axis], reach, node: self.node };
                let dynamic_begin = (len > 0).then(|| self.new_param(param));
                AxisSlice { axis, begin: 0, dynamic_begin, len, step }
            }
        })
    }

    fn span_len(&self, len: &Extent<usize>) -> Result<usize> {
        match *len {
            Extent::Fixed(len) => Ok(len),
            Extent::Along(input, axis, margin) => {
                let dims = self.input_dims(input);
                Ok(dims[resolve_axis(axis, dims.len())?] + margin)
            }
            _ => unreachable!("a span's length is fixed, or another tensor's"),
        }
    }

    pub(super) fn slice(&mut self, spans: &[(isize, Span<usize>)]) -> Result<Expr> {
        let slices = self.resolve_spans(spans)?;
        // A guard must see all of its tensor, and a slice of a slice adds arguments.
        let operand = self.operand_materialised_if(0, |expr| {
            expr.code.has_guard() || !expr.code.has_arguments_within(MAX_INLINE_ARGUMENTS)
        });
        let view = operand.restrided(self.result_dims(), |layout| sliced(layout, &slices));
        if !self.chains.copied_slices.contains(&self.node) {
            return Ok(view);
        }
        // Fusion would move an exclusive draft down to its consumer.
        let buffer = self.mutable_copy(view, self.dtype());
        Ok(Expr::load(self.result_dims(), buffer, self.dtype()))
    }

    pub(super) fn update_slice(&mut self, spans: &[(isize, Span<usize>)]) -> Result<Expr> {
        let slices = self.resolve_spans(spans)?;
        let base = self.operand(0);
        let base_buffer = base.root().buffer();
        // An update that reads the base, or holds a check, is computed first, so that the base can then
        // change in place. A stencil over nearly all of it goes straight to a new buffer.
        let reads_base = self.peek(1).insts().iter().any(|inst| inst.buffer() == base_buffer);
        let has_guard = self.peek(1).code.has_guard();
        let is_large = base.size() >= self.target().min_size_to_split_update;
        let is_stencil = reads_base && !has_guard && is_large && has_thin_border(&base, &slices);
        if base_buffer.is_some() && (reads_base || has_guard) && !is_stencil {
            self.materialise_input(1);
        }
        let mut region = base.dims.clone();
        for slice in &slices {
            region[slice.axis] = slice.len;
        }
        let update = self.broadcast_operand(1, &region);

        let is_static_block = slices.iter().all(|slice| slice.dynamic_begin.is_none() && slice.step == 1);
        let is_pad = base.is_leaf() && base_buffer.is_none() && is_static_block;
        if is_pad && base.size() >= self.target().min_size_to_split_pad {
            let mut corner = vec![0; region.len()];
            slices.iter().for_each(|slice| corner[slice.axis] = slice.begin);
            let buffer = self.pad(update, base, &corner);
            return Ok(Expr::load(self.result_dims(), buffer, self.dtype()));
        }
        let buffer =
            if is_stencil { self.copy_border(base, &slices) } else { self.mutable_copy(base, self.dtype()) };
        let layout = sliced(&Layout::contiguous(self.result_dims()), &slices);
        match self.parts_of_update(&region, base_buffer) {
            Some((axis, parts)) => {
                let mut part_layout = layout.clone();
                for part in parts {
                    let next = part_layout.shifted(part.dims[axis] as isize * layout.strides[axis]);
                    self.write(part, buffer, part_layout, WriteMode::Disjoint);
                    part_layout = next;
                }
            }
            None => self.write(update, buffer, layout, WriteMode::Ordered),
        }
        Ok(Expr::load(self.result_dims(), buffer, self.dtype()))
    }

    /// The axis and the parts of an update that is a concat, if they can go straight to their places in a copy of
    /// the base. The concat's own drafts are then dead.
    fn parts_of_update(&mut self, region: &[usize], base: Option<BufferId>) -> Option<(usize, Vec<Expr>)> {
        let parts = self.chains.update_parts.remove(&self.input(1))?;
        let reads_base = |part: &Expr| part.insts().iter().any(|inst| inst.buffer() == base);
        let are_free = base.is_some() && !parts.iter().any(|part| reads_base(part) || part.code.has_guard());
        let axis = self.concat_axis(self.input(1))?;
        (are_free && !parts.is_empty() && self.input_dims(1)[..] == *region).then_some((axis, parts))
    }

    /// A new buffer with all of `base` that the slices may leave out, wherever they begin.
    fn copy_border(&mut self, mut base: Expr, slices: &[AxisSlice]) -> BufferId {
        let dims = self.result_dims();
        let buffer = self.new_buffer(self.dtype(), dims);
        let mut layout = Layout::contiguous(dims);
        for &AxisSlice { axis, len, .. } in slices {
            let width = dims[axis] - len;
            for side in [0..width, len..dims[axis]] {
                let (values, place) = sub_block(&base, &layout, axis, side.start, side.end);
                self.write(values, buffer, place, WriteMode::Disjoint);
            }
            (base, layout) = sub_block(&base, &layout, axis, width, len);
        }
        buffer
    }

    /// Writes each element of a new buffer once: the interior from its corner on, and margins of `fill` around it.
    pub(super) fn pad(&mut self, interior: Expr, mut fill: Expr, corner: &[isize]) -> BufferId {
        let dims = fill.dims.clone();
        let buffer = self.new_buffer(self.dtype(), &dims);
        let mut layout = Layout::contiguous(&dims);
        for (axis, (&begin, &len)) in corner.iter().zip(&interior.dims).enumerate() {
            let begin = begin as usize;
            let end = begin + len;
            for margin in [0..begin, end..dims[axis]] {
                let (values, place) = sub_block(&fill, &layout, axis, margin.start, margin.end);
                self.write(values, buffer, place, WriteMode::Disjoint);
            }
            (fill, layout) = sub_block(&fill, &layout, axis, begin, end);
        }
        self.write(interior, buffer, layout, WriteMode::Disjoint);
        buffer
    }

    /// A concat that is only a part of another writes straight into the outermost one's buffer.
    pub(super) fn concat(&mut self, axis: usize) -> Expr {
        let node = self.node;
        let (outermost, begin) = self.chains.nested_concats.get(&node).copied().unwrap_or((node, 0));
        let dims = &self.dims[outermost];
        let inputs = &self.trace.nodes[node].inputs;
        let parts: Vec<Expr> = (0..inputs.len()).map(|position| self.operand(position)).collect();
        let has_nested_parts = || inputs.iter().any(|input| self.chains.nested_concats.contains_key(input));
        if self.chains.update_parts.contains_key(&node) && !has_nested_parts() {
            self.chains.update_parts.insert(node, parts.clone());
        }
        let mut target = self.concat_buffer(outermost);
        let whole_layout = match self.chains.concat_orders.get(&outermost) {
            Some(order) => Layout::in_order(dims, order),
            None => Layout::contiguous(dims),
        };
        let stride = whole_layout.strides[axis] as usize;
        let mut offset = begin * stride;
        for (part, input) in parts.into_iter().zip(inputs) {
            let len = part.dims[axis];
            if !self.chains.nested_concats.contains_key(input) {
                let layout = self.offset_layout(&whole_layout, offset);
                self.write(part, target.buffer, layout, target.write_mode);
            }
            offset += len * stride;
        }
        let whole = Expr::load(dims, target.buffer, self.dtype()).restrided(dims, |_| whole_layout.clone());
        if node == outermost {
            return whole;
        }
        target.is_read = self.chains.concat_slices.contains_key(&node);
        self.chains.concat_buffers.insert(outermost, target);
        let layout = self.offset_layout(&whole_layout, begin * stride);
        whole.restrided(self.result_dims(), |_| layout.clone())
    }

    /// Where the next parts of a concat go.
    fn concat_buffer(&mut self, outermost: NodeId) -> ConcatBuffer {
        let dims = &self.dims[outermost];
        let dtype = self.dtype();
        let (buffer, write_mode) = match self.chains.concat_buffers.remove(&outermost) {
            None => (self.new_buffer(dtype, dims), WriteMode::Disjoint),
            Some(started) if started.is_read => {
                (self.mutable_copy(Expr::load(dims, started.buffer, dtype), dtype), WriteMode::Ordered)
            }
            Some(started) => return started,
        };
        ConcatBuffer { buffer, write_mode, is_read: false }
    }

    /// The offset is a parameter, so that parts of one shape share a kernel.
    fn offset_layout(&mut self, whole: &Layout, offset: usize) -> Layout {
        // The step tells code generation how the part is aligned.
        let width = if self.dtype().width() <= 2 { 2 * VECTOR_WIDTH } else { VECTOR_WIDTH };
        let step = if offset.is_multiple_of(width) { width } else { 1 };
        let param = self.new_param(Param::Fixed((offset / step) as i64));
        let mut layout = whole.clone();
        layout.dynamic_offsets.push((param, step as isize));
        layout
    }
}

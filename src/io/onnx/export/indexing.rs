//! Slices, windows, gathers and scatters. All that writes to a tensor is a `Pad` or a `ScatterElements`.

use super::builder::Attribute;
use super::layout::{broadcast, on_axis, replaced};
use super::reductions::sum_to;
use super::translate::{Translated, Translator};
use super::wire::{Operand, Wire};
use crate::array::{DType, resolve_axis};
use crate::error::Result;
use crate::graph::{Op, Span, Tensor};

impl<'a> Translator<'a> {
    pub fn slice(&self, node: &Tensor, spans: &[(isize, Span<usize>)]) -> Result<Wire<'a>> {
        let mut x = self.wire(&node.inputs[0]);
        for (axis, span) in spans {
            x = self.slice_along(x, resolve_axis(*axis, node.rank()?)?, span, node)?;
        }
        Ok(x)
    }

    fn slice_along(&self, x: Wire<'a>, axis: usize, span: &Span<usize>, node: &Tensor) -> Result<Wire<'a>> {
        Ok(match *span {
            Span::Range { start, stop, step } => x.slice_range(axis, start, stop, step),
            Span::Counted { begin, ref len, step } => {
                let begin = self.scalar(&node.inputs[begin]).cast(DType::I64);
                let len = self.extents(node, std::slice::from_ref(len))?[0];
                match (begin.known(), len.known().map(|len| len * step as i64)) {
                    (Some(first), Some(distance)) => {
                        // A stop on the other side of 0 would count from the other end.
                        let stop = Some(first + distance).filter(|&stop| (stop < 0) == (first < 0));
                        x.slice_range(axis, Some(first as isize), stop.map(|stop| stop as isize), step)
                    }
                    (Some(0..), None) if step > 0 => {
                        x.slice(axis, [begin, begin + len * step as i64], step as i64)
                    }
                    // A `Slice` from a computed start would hide its length from shape inference.
                    _ => x.gather(len.range() * step as i64 + begin, axis),
                }
            }
        })
    }

    pub fn update_slice(&self, node: &Tensor, spans: &[(isize, Span<usize>)]) -> Result<Wire<'a>> {
        if let Some(padded) = self.as_padding(node, spans)? {
            return Ok(padded);
        }
        // Take the slice one axis at a time, and then put each part back into the one before it.
        let mut part = self.get(&node.inputs[0]).clone();
        let mut wholes = Vec::new();
        for (axis, span) in spans {
            let axis = resolve_axis(*axis, node.rank()?)?;
            let positions = self.slice_along(part.dims[axis].range(), 0, span, node)?;
            let wire = self.slice_along(part.wire, axis, span, node)?;
            let dims = replaced(&part.dims, axis, &[self.span_len(node, span, positions)?]);
            wholes.push((std::mem::replace(&mut part, Translated { wire, dims }), axis, positions));
        }
        part.wire = self.get(&node.inputs[1]).expanded(&part.dims);
        for (whole, axis, positions) in wholes.into_iter().rev() {
            let indices = spread(positions, axis, &part.dims);
            let wire = whole.wire.apply("ScatterElements", &[indices, part.wire], &[on_axis(axis)]);
            part = Translated { wire, ..whole };
        }
        Ok(part.wire)
    }

    fn span_len(&self, node: &Tensor, span: &Span<usize>, positions: Wire<'a>) -> Result<Wire<'a>> {
        Ok(match span {
            Span::Counted { len, .. } => self.extents(node, std::slice::from_ref(len))?[0],
            Span::Range { .. } => positions.extent(0),
        })
    }

    /// For a block that is written into a tensor of one value, at a place that is known.
    fn as_padding(&self, node: &Tensor, spans: &[(isize, Span<usize>)]) -> Result<Option<Wire<'a>>> {
        let Some(fill) = self.uniform_fill(&node.inputs[0]) else { return Ok(None) };
        let mut dims = self.get(&node.inputs[0]).dims.clone();
        let mut widths = vec![[self.builder.int(0); 2]; dims.len()];
        for (axis, span) in spans {
            let axis = resolve_axis(*axis, dims.len())?;
            let extent = dims[axis];
            let (before, len) = match *span {
                Span::Counted { begin, ref len, step: 1 } => {
                    let Some(begin @ 0..) = self.wire(&node.inputs[begin]).known() else { return Ok(None) };
                    (self.builder.int(begin), self.extents(node, std::slice::from_ref(len))?[0])
                }
                Span::Range {
                    start: start @ (None | Some(0..)),
                    stop: stop @ (None | Some(..0)),
                    step: 1,
                } => {
                    let remaining = (extent - start.unwrap_or(0) as i64).at_least(0);
                    (extent - remaining, (remaining + stop.unwrap_or(0) as i64).at_least(0))
                }
                _ => return Ok(None),
            };
            widths[axis] = [before, extent - before - len];
            dims[axis] = len;
        }
        Ok(Some(self.get(&node.inputs[1]).expanded(&dims).pad(&widths, fill)))
    }

    /// The number that a tensor is a broadcast of.
    fn uniform_fill(&self, tensor: &Tensor) -> Option<Wire<'a>> {
        let source = tensor.inputs.first().filter(|_| matches!(tensor.op, Op::Broadcast(_)))?;
        if source.shape.rank() != Some(0) || source.dtype == DType::Text {
            return None;
        }
        if source.volatility.is_settled() { self.frozen(source).ok() } else { Some(self.wire(source)) }
    }

    pub fn gather(&self, node: &Tensor, axis: isize, along: bool) -> Result<Wire<'a>> {
        let [source, indices] = self.operands(node);
        let axis = resolve_axis(axis, source.dims.len())?;
        if !along {
            return Ok(source.wire.gather(indices.wire.cast(DType::I64), axis));
        }
        let dims = gathered_along(source, indices, axis);
        let source = source.expanded(&replaced(&dims, axis, &[source.dims[axis]]));
        Ok(source.apply("GatherElements", &[indices.expanded(&dims).cast(DType::I64)], &[on_axis(axis)]))
    }

    pub fn scatter_add(&self, node: &Tensor, axis: isize, along: bool) -> Result<Wire<'a>> {
        let [base, indices, updates] = self.operands(node);
        let axis = resolve_axis(axis, base.dims.len())?;
        if !along {
            let updates = updates.expanded(&replaced(&base.dims, axis, &indices.dims));
            return Ok(add_at(base, axis, indices, updates));
        }
        let dims = gathered_along(base, indices, axis);
        let scatter = |onto| scatter_sum(onto, axis, indices.expanded(&dims), updates.expanded(&dims));
        let stretched = replaced(&dims, axis, &[base.dims[axis]]);
        if stretched == base.dims {
            return Ok(scatter(base.wire));
        }
        // The gather would have broadcast its source.
        let sums = Translated { wire: scatter(0.beside(base.wire).expand(&[], &stretched)), dims: stretched };
        Ok((base.wire.signed() + sum_to(&sums, &base.dims).signed()).cast(node.dtype))
    }
}

/// The extents of `take_along_axis`.
fn gathered_along<'a>(source: &Translated<'a>, indices: &Translated<'a>, axis: usize) -> Vec<Wire<'a>> {
    broadcast(&replaced(&source.dims, axis, &[indices.dims[axis]]), &indices.dims)
}

/// A vector along `axis`, repeated along the other axes.
fn spread<'a>(vector: Wire<'a>, axis: usize, dims: &[Wire<'a>]) -> Wire<'a> {
    let others = Vec::from_iter((0..dims.len() as i64).filter(|&other| other != axis as i64));
    let ones = vec![vector.builder.int(1); dims.len()];
    vector.unsqueeze(&others).expand(&replaced(&ones, axis, &[dims[axis]]), dims)
}

fn scatter_sum<'a>(base: Wire<'a>, axis: usize, indices: Wire<'a>, updates: Wire<'a>) -> Wire<'a> {
    let attributes = [on_axis(axis), ("reduction", Attribute::Text("add"))];
    let others = [indices.cast(DType::I64), updates.signed()];
    base.signed().apply("ScatterElements", &others, &attributes).cast(base.dtype)
}

/// The adjoint of NumPy's `take`, added to the base.
fn add_at<'a>(base: &Translated<'a>, axis: usize, indices: &Translated<'a>, updates: Wire<'a>) -> Wire<'a> {
    let count = indices.count();
    let dims = replaced(&base.dims, axis, &[count]);
    scatter_sum(base.wire, axis, spread(indices.wire.reshape(&[count]), axis, &dims), updates.reshape(&dims))
}

/// Sliding windows along one axis, whose elements lie `dilation` apart.
#[derive(Clone, Copy)]
pub struct Windows<'a> {
    pub size: Wire<'a>,
    pub stride: usize,
    pub dilation: usize,
}

impl<'a> Windows<'a> {
    /// The extent of one, with its gaps.
    pub fn reach(self) -> Wire<'a> {
        (self.size - 1) * self.dilation as i64 + 1
    }

    pub fn count_in(self, extent: Wire<'a>) -> Wire<'a> {
        (extent - self.reach()) / self.stride as i64 + 1
    }

    /// A row for each window.
    fn positions(self, extent: Wire<'a>) -> Translated<'a> {
        let count = self.count_in(extent);
        let starts = (count.range() * self.stride as i64).unsqueeze(&[1]);
        Translated { wire: starts + self.size.range() * self.dilation as i64, dims: vec![count, self.size] }
    }

    pub fn unfold(self, x: &Translated<'a>, axis: usize) -> Translated<'a> {
        let positions = self.positions(x.dims[axis]);
        Translated {
            wire: x.wire.gather(positions.wire, axis),
            dims: replaced(&x.dims, axis, &positions.dims),
        }
    }

    /// Sums the windows into a tensor of these extents.
    pub fn fold(self, windows: Wire<'a>, axis: usize, dims: &[Wire<'a>]) -> Wire<'a> {
        let zeros = Translated { wire: 0.beside(windows).expand(&[], dims), dims: dims.to_vec() };
        add_at(&zeros, axis, &self.positions(dims[axis]), windows)
    }
}

//! Batches slices, gathers and scatters. Where each example has its own indices or offsets, they become a gather or
//! a scatter *along* an axis, in which each line has its own.

use super::Mapped;
use super::rewrite::{Rewrite, merged, move_axis, shifted};
use crate::array::{DType, Scalar, resolve_axis};
use crate::error::Result;
use crate::graph::{Extent, Op, Span, Tensor};

/// A span that begins elsewhere in each example.
struct MovingSpan {
    /// Of one example.
    axis: usize,
    /// For each example, in range and counted from the start.
    begin: Tensor,
    len: Extent<Tensor>,
    step: i64,
}

/// The spans that all examples share, with an example's axes, and the others.
type Spans = (Vec<(isize, Span<Tensor>)>, Vec<MovingSpan>);

fn in_batch(spans: Vec<(isize, Span<Tensor>)>) -> Vec<(isize, Span<Tensor>)> {
    spans.into_iter().map(|(axis, span)| (shifted(axis), span)).collect()
}

impl Rewrite<'_> {
    pub fn slice(&self, spans: &[(isize, Span<usize>)]) -> Result<Mapped> {
        let (shared, moving) = self.split_spans(spans)?;
        let mut part = self.inputs[0].clone();
        if !shared.is_empty() {
            part.tensor = part.tensor.slice(&if part.is_batched { in_batch(shared) } else { shared })?;
        }
        for span in moving {
            let distances = self.node.graph.iota(&[span.len])?.mul(span.step)?;
            let indices = span.begin.expand_dims(1)?.add(distances)?;
            part = Mapped::batched(self.take(&part, &indices, span.axis)?);
        }
        Ok(part)
    }

    pub fn update_slice(&self, spans: &[(isize, Span<usize>)]) -> Result<Mapped> {
        let (shared, moving) = self.split_spans(spans)?;
        if moving.is_empty() && !self.is_batched(0) && !self.is_batched(1) {
            return self.input(0).update_slice(&shared, self.input(1)).map(Mapped::shared);
        }
        let shared = in_batch(shared);
        let base = self.stacked(0)?;
        let update = self.inputs[1].aligned(self.node.rank()?)?;
        if moving.is_empty() {
            return base.update_slice(&shared, &update).map(Mapped::batched);
        }
        if shared.is_empty() {
            return self.overwrite(&base, update, &moving).map(Mapped::batched);
        }
        let region = self.overwrite(&base.slice(&shared)?, update, &moving)?;
        base.update_slice(&shared, &region).map(Mapped::batched)
    }

    /// Each element of `base` looks up the element of `update` that covers it, if one does.
    fn overwrite(&self, base: &Tensor, mut update: Tensor, spans: &[MovingSpan]) -> Result<Tensor> {
        if spans.iter().any(|span| matches!(span.len, Extent::Fixed(0))) {
            return Ok(base.clone());
        }
        let rank = self.node.rank()?;
        while update.rank()? <= rank {
            update = update.expand_dims(0)?;
        }
        let mut is_covered = base.graph.literal(DType::Bool, Scalar::Bool(true))?;
        for span in spans {
            let axis = span.axis as isize + 1;
            let begin = Mapped::batched(span.begin.clone()).aligned(rank)?;
            let distance = base.iota_along(axis)?.sub(begin)?;
            let mut place = distance.clone();
            if span.step != 1 {
                place = distance.floor_div(span.step)?;
                is_covered = is_covered.and(place.mul(span.step)?.equal(distance)?)?;
            }
            is_covered =
                is_covered.and(place.greater_equal(0)?)?.and(place.less(self.value_of(&span.len)?)?)?;
            // An update of extent 1 is broadcast as it is.
            if update.shape.extent(axis)? != Some(1) {
                let last = update.count(Some(&[axis]))?.sub(1)?;
                update = update.gather(&place.maximum(0)?.minimum(last)?, axis, true)?;
            }
        }
        is_covered.select(&update, base)
    }

    fn value_of(&self, extent: &Extent<Tensor>) -> Result<Tensor> {
        self.node.graph.iota(std::slice::from_ref(extent))?.count(None)
    }

    fn split_spans(&self, spans: &[(isize, Span<usize>)]) -> Result<Spans> {
        let mut shared = Vec::new();
        let mut moving = Vec::new();
        for (axis, span) in spans {
            match *span {
                Span::Counted { begin, ref len, step } if self.is_batched(begin) => {
                    let len = self.extent(len)?;
                    let begin = self.checked_begin(self.input(begin), *axis, &len, step as i64)?;
                    let axis = resolve_axis(*axis, self.rank_of(0)?)?;
                    moving.push(MovingSpan { axis, begin, len, step: step as i64 });
                }
                Span::Counted { begin, ref len, step } => {
                    let begin = self.input(begin).clone();
                    shared.push((*axis, Span::Counted { begin, len: self.extent(len)?, step }));
                }
                Span::Range { start, stop, step } => shared.push((*axis, Span::Range { start, stop, step })),
            }
        }
        Ok((shared, moving))
    }

    /// Makes the check that the host makes of a single offset. One that fails gives a span that fits.
    fn checked_begin(&self, given: &Tensor, axis: isize, len: &Extent<Tensor>, step: i64) -> Result<Tensor> {
        let given = given.reshape(&self.batch.before([]))?.saturate_to_i64()?;
        let extent = self.input(0).count(Some(&[self.inputs[0].axis(axis)]))?;
        let count = self.value_of(len)?;
        let reach = count.sub(1)?.mul(step)?;
        let from_start = |index: &Tensor| index.less(0)?.select(&index.add(&extent)?, index);
        let first = from_start(&given)?;
        let is_within = |index: &Tensor| index.greater_equal(0)?.and(index.less(&extent)?);
        let fits = is_within(&first)?.and(is_within(&first.add(&reach)?)?)?.or(count.equal(0)?)?;

        let what = match len {
            Extent::Fixed(1) => "index {}".into(),
            Extent::Fixed(len) => format!("a slice of {len} from {{}}"),
            _ => "a slice from {}".into(),
        };
        let place = match self.node.inputs[0].shape.extent(axis)? {
            Some(extent) => format!("an axis of extent {extent}"),
            None => format!("axis {axis}"),
        };
        let given = given.guard(&self.or_inactive(&fits)?, format!("{what} is out of range for {place}"))?;
        fits.select(&from_start(&given)?, reach.neg()?.maximum(0)?)
    }

    pub fn gather(&self, axis: isize, along: bool) -> Result<Tensor> {
        if along {
            let inputs = [self.with_batch_axis(0)?, self.with_batch_axis(1)?];
            self.build(Op::Gather { axis: shifted(axis), along }, inputs)
        } else if self.is_batched(1) {
            self.take(&self.inputs[0], self.input(1), resolve_axis(axis, self.rank_of(0)?)?)
        } else {
            self.input(0).gather(self.input(1), shifted(axis), false)
        }
    }

    /// NumPy's `take` for each example, with its own indices.
    fn take(&self, source: &Mapped, indices: &Tensor, axis: usize) -> Result<Tensor> {
        if !source.is_batched {
            return move_axis(&source.tensor.gather(indices, axis as isize, false)?, axis, 0);
        }
        let lines = self.as_lines(indices, axis, source.tensor.rank()? - 1)?;
        let taken = source.tensor.gather(&lines, axis as isize + 1, true)?;
        taken.reshape(&self.taken_extents(source, indices, axis))
    }

    pub fn scatter_add(&self, axis: isize, along: bool) -> Result<Tensor> {
        let rank = self.node.rank()?;
        let base = self.stacked(0)?;
        let scatter = |indices, updates, along| {
            self.build(Op::ScatterAdd { axis: shifted(axis), along }, [base.clone(), indices, updates])
        };
        if along {
            return scatter(self.with_batch_axis(1)?, self.inputs[2].aligned(rank)?, true);
        }
        let indices = self.input(1);
        let updates = self.inputs[2].aligned(rank - 1 + self.rank_of(1)?)?;
        if !self.is_batched(1) {
            return scatter(indices.clone(), updates, false);
        }
        let axis = resolve_axis(axis, rank)?;
        let lines = self.as_lines(indices, axis, rank)?;
        let updates = updates.broadcast_to(&self.taken_extents(&self.inputs[0], indices, axis))?;
        let mut extents = base.extents();
        extents[axis + 1] = lines.extent_along(axis as isize + 1, 0);
        scatter(lines, updates.reshape(&extents)?, true)
    }

    /// Of extent 1, if the input is shared.
    fn with_batch_axis(&self, position: usize) -> Result<Tensor> {
        let input = self.input(position);
        if self.is_batched(position) { Ok(input.clone()) } else { input.expand_dims(0) }
    }

    /// Each example's indices as one line, along `axis` of an example of this rank.
    fn as_lines(&self, indices: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
        let mut extents = vec![Extent::Fixed(1); rank];
        extents[axis] = merged(&indices.extents()[1..]);
        indices.reshape(&self.batch.before(extents))
    }

    /// The shape of what [`Rewrite::take`] gives.
    fn taken_extents(&self, source: &Mapped, indices: &Tensor, axis: usize) -> Vec<Extent<Tensor>> {
        let mut extents = source.extents();
        extents.splice(axis..=axis, indices.extents().split_off(1));
        self.batch.before(extents)
    }
}

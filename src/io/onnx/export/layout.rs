//! The methods of a wire that rearrange its elements. Extents are int64 scalars, which may be constants.

use super::builder::{Attribute, Node, all_known};
use super::wire::{Operand, Wire};
use crate::array::DType;
use crate::error::Result;
use crate::graph::Permutation;

/// ONNX's layers have their channels first, and ours last.
pub const TO_CHANNELS_FIRST: [i64; 4] = [0, 3, 1, 2];
pub const TO_CHANNELS_LAST: [i64; 4] = [0, 2, 3, 1];

pub fn on_axis(axis: usize) -> (&'static str, Attribute) {
    ("axis", Attribute::Int(axis as i64))
}

/// The extents with others in place of the one along `axis`.
pub fn replaced<'a>(dims: &[Wire<'a>], axis: usize, others: &[Wire<'a>]) -> Vec<Wire<'a>> {
    [&dims[..axis], others, &dims[axis + 1..]].concat()
}

/// The extents that two tensors broadcast to.
pub fn broadcast<'a>(a: &[Wire<'a>], b: &[Wire<'a>]) -> Vec<Wire<'a>> {
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let (leading, aligned) = longer.split_at(longer.len() - shorter.len());
    let joint = |(&a, &b): (&Wire<'a>, &Wire<'a>)| match (a.known(), b.known()) {
        _ if a == b => a,
        (_, Some(1)) => a,
        (Some(1), _) | (None, Some(_)) => b,
        (Some(_), _) => a,
        (None, None) => a.unless(a.equal(1), b),
    };
    leading.iter().copied().chain(aligned.iter().zip(shorter).map(joint)).collect()
}

impl<'a> Wire<'a> {
    pub fn extent(self, axis: usize) -> Wire<'a> {
        self.unary("Shape").giving(DType::I64).gather(self.builder.int(axis as i64), 0)
    }

    /// The numbers from 0 up to this one.
    pub fn range(self) -> Wire<'a> {
        self.builder.int(0).apply("Range", &[self, self.builder.int(1)], &[])
    }

    pub fn reshape(self, dims: &[Wire<'a>]) -> Wire<'a> {
        // Otherwise a 0 would stand for the input's extent.
        let may_have_zero = all_known(dims).is_none_or(|dims| dims.contains(&0));
        let attributes = Vec::from_iter(may_have_zero.then_some(("allowzero", Attribute::Int(1))));
        self.apply("Reshape", &[self.builder.list(dims)], &attributes)
    }

    /// Broadcasts a tensor of the extents `from`.
    pub fn expand(self, from: &[Wire<'a>], to: &[Wire<'a>]) -> Wire<'a> {
        if from == to {
            return self;
        }
        let movable = if self.dtype == DType::BF16 { self.widened() } else { self };
        movable.binary("Expand", self.builder.list(to)).cast(self.dtype)
    }

    pub fn unsqueeze(self, axes: &[i64]) -> Wire<'a> {
        if axes.is_empty() { self } else { self.binary("Unsqueeze", self.builder.ints(axes)) }
    }

    pub fn squeeze(self, axes: &[i64]) -> Wire<'a> {
        if axes.is_empty() { self } else { self.binary("Squeeze", self.builder.ints(axes)) }
    }

    pub fn concat(parts: &[Wire<'a>], axis: usize) -> Wire<'a> {
        if parts.len() == 1 { parts[0] } else { parts[0].apply("Concat", &parts[1..], &[on_axis(axis)]) }
    }

    pub fn gather(self, indices: Wire<'a>, axis: usize) -> Wire<'a> {
        self.apply("Gather", &[indices], &[on_axis(axis)])
    }

    pub fn slice(self, axis: usize, [start, stop]: [Wire<'a>; 2], step: i64) -> Wire<'a> {
        let builder = self.builder;
        let bounds = [start, stop, builder.int(axis as i64), builder.int(step)];
        self.apply("Slice", &bounds.map(|bound| builder.list(&[bound])), &[])
    }

    /// Python's `start:stop:step`.
    pub fn slice_range(
        self,
        axis: usize,
        start: Option<isize>,
        stop: Option<isize>,
        step: isize,
    ) -> Wire<'a> {
        let (first, last) = if step > 0 { (0, i64::MAX) } else { (-1, i64::MIN) };
        let bound = |given: Option<isize>, end| self.builder.int(given.map_or(end, |given| given as i64));
        let mut bounds = [bound(start, first), bound(stop, last)];
        if step < 0 && start.is_some_and(|start| start < -1) {
            // ONNX moves a start before the first element onto it, where Python takes nothing.
            bounds[1] = bounds[1].unless((self.extent(axis) + bounds[0]).less(0), 0);
        }
        self.slice(axis, bounds, step as i64)
    }

    /// `widths` has what goes before and after each axis.
    pub fn pad(self, widths: &[[Wire<'a>; 2]], fill: impl Operand<'a>) -> Wire<'a> {
        if widths.as_flattened().iter().all(|width| width.known() == Some(0)) {
            return self;
        }
        if let Some(source) = self.channels_first_source() {
            let widths = TO_CHANNELS_FIRST.map(|axis| widths[axis as usize]);
            return source.pad(&widths, fill).transpose(&TO_CHANNELS_LAST);
        }
        let sides: Vec<Wire> =
            [0, 1].iter().flat_map(|&side| widths.iter().map(move |pair| pair[side])).collect();
        let others = [self.builder.list(&sides), fill.beside(self).signed()];
        self.signed().apply("Pad", &others, &[]).cast(self.dtype)
    }

    fn transposed_from(self) -> Option<(Wire<'a>, Vec<i64>)> {
        let mut operator = self.made_by("Transpose")?;
        let (_, Attribute::Ints(order)) = operator.attributes.pop()? else { return None };
        Some((Wire { id: operator.inputs[0], ..self }, order))
    }

    /// Transposes in a row become one, or none.
    pub fn transpose(self, order: &[i64]) -> Wire<'a> {
        if let Some((source, first)) = self.transposed_from() {
            return source.transpose(&Vec::from_iter(order.iter().map(|&axis| first[axis as usize])));
        }
        if order.is_sorted() {
            self
        } else {
            self.apply("Transpose", &[], &[("perm", Attribute::Ints(order.into()))])
        }
    }

    /// The same, but a weight is stored in the new order.
    pub fn transpose_weight(self, order: &[i64]) -> Result<Wire<'a>> {
        let transposed = self.transpose(order);
        let Some((source, order)) = transposed.transposed_from() else { return Ok(transposed) };
        let weight = match &self.builder.nodes.borrow()[source.id.node] {
            Node::Frozen(weight) => weight.clone(),
            _ => return Ok(transposed),
        };
        let order = Permutation::Order(order.iter().map(|&axis| axis as usize).collect());
        Ok(self.builder.add(Node::Frozen(weight.permute(order)?), self.dtype))
    }

    /// What a layer gave, if this is that with its channels moved last. Work that is done on it instead leaves no
    /// transposes between one layer and the next.
    pub fn channels_first_source(self) -> Option<Wire<'a>> {
        self.transposed_from().filter(|(_, order)| *order == TO_CHANNELS_LAST).map(|(source, _)| source)
    }

    /// An operand of this rank, to broadcast against images whose channels are first.
    pub fn with_channels_first(self, rank: usize) -> Wire<'a> {
        match rank {
            0 => self,
            1 => self.unsqueeze(&[1, 2]),
            _ => self.unsqueeze(&Vec::from_iter(0..4 - rank as i64)).transpose(&TO_CHANNELS_FIRST),
        }
    }

    /// A complex tensor is a real one with a last axis of extent 2, as ONNX's `DFT` takes it.
    pub fn complex(real: Wire<'a>, imaginary: Wire<'a>, rank: usize) -> Wire<'a> {
        Wire::concat(&[real, imaginary].map(|part| part.unsqueeze(&[rank as i64])), rank)
    }

    pub fn part(self, position: usize, rank: usize) -> Wire<'a> {
        self.gather(self.builder.int(position as i64), rank)
    }
}

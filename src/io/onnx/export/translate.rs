//! Walks a graph, and gives each tensor a wire for its value and one for each extent.
//!
//! Extents are followed through the common ops. So a tensor that gives only its shape is seldom computed, and two
//! unknown extents are seen to be equal.

use rustc_hash::FxHashMap;

use super::builder::{Builder, Node};
use super::freeze::is_frozen;
use super::layout::{broadcast, replaced};
use super::reductions::resolved_axes;
use super::wire::Wire;
use crate::array::{Array, DType, Scalar, resolve_axis};
use crate::error::{Error, Result, bail};
use crate::graph::{AttentionPart, Extent, Op, Tensor, post_order};

#[derive(Clone)]
pub struct Translated<'a> {
    pub wire: Wire<'a>,
    pub dims: Vec<Wire<'a>>,
}

impl<'a> Translated<'a> {
    pub fn expanded(&self, dims: &[Wire<'a>]) -> Wire<'a> {
        self.wire.expand(&self.dims, dims)
    }

    pub fn count(&self) -> Wire<'a> {
        self.wire.builder.product(&self.dims)
    }
}

pub struct Translator<'a> {
    pub builder: &'a Builder,
    /// By the tensor's id.
    translated: FxHashMap<u64, Translated<'a>>,
    /// Oldest first.
    pub placeholders: Vec<Tensor>,
}

/// `vmap` puts views around it.
fn is_attention_gradient(mut node: &Tensor) -> bool {
    while matches!(node.op, Op::StopGradient | Op::Reshape(_) | Op::Broadcast(_) | Op::ExpandDims(_)) {
        node = &node.inputs[0];
    }
    matches!(node.op, Op::Attention(_, part) if part != AttentionPart::Output)
}

/// The input that has the node's value, if there is one.
pub fn stands_for(node: &Tensor) -> Option<&Tensor> {
    match &node.op {
        // Fused attention keeps its plain nodes.
        Op::Attention(_, AttentionPart::Output) => node.inputs.last(),
        Op::Surrogate if is_attention_gradient(&node.inputs[0]) => node.inputs.last(),
        Op::Custom(call, _) if call.has_fallback => node.inputs.last(),
        Op::After if node.inputs[1..].iter().any(|input| input.volatility.assigns()) => None,
        Op::Identity | Op::StopGradient | Op::Surrogate | Op::Norm(_) | Op::CustomGradient => {
            node.inputs.first()
        }
        Op::Transfer | Op::After | Op::Print(_) | Op::Fence => node.inputs.first(),
        _ => None,
    }
}

fn needed_inputs(node: &Tensor) -> &[Tensor] {
    match (stands_for(node), &node.op) {
        _ if is_frozen(node) => &[],
        (Some(input), _) => std::slice::from_ref(input),
        (None, Op::After | Op::Assign(_) | Op::Cotangent | Op::Group) => &[],
        (None, Op::StackRow(_) | Op::TopK(_)) => &node.inputs[..1],
        (None, _) => &node.inputs,
    }
}

impl<'a> Translator<'a> {
    pub fn new(builder: &'a Builder) -> Translator<'a> {
        Translator { builder, translated: FxHashMap::default(), placeholders: Vec::new() }
    }

    pub fn bind(&mut self, tensor: &Tensor, translated: Translated<'a>) {
        self.translated.insert(tensor.id, translated);
    }

    pub fn get(&self, tensor: &Tensor) -> &Translated<'a> {
        &self.translated[&tensor.id]
    }

    pub fn wire(&self, tensor: &Tensor) -> Wire<'a> {
        self.get(tensor).wire
    }

    /// The first inputs.
    pub fn operands<const N: usize>(&self, node: &Tensor) -> [&Translated<'a>; N] {
        std::array::from_fn(|input| self.get(&node.inputs[input]))
    }

    /// For a tensor of one element.
    pub fn scalar(&self, tensor: &Tensor) -> Wire<'a> {
        let Translated { wire, dims } = self.get(tensor);
        if dims.is_empty() { *wire } else { wire.reshape(&[]) }
    }

    pub fn translate(&mut self, roots: &[Tensor]) -> Result<()> {
        let mut order = post_order(roots, needed_inputs);
        // In the order of building, the `cond`s of one call are neighbours.
        order.sort_by_key(|node| node.id);
        let mut loop_readers: FxHashMap<u64, Vec<&Tensor>> = FxHashMap::default();
        for &node in order.iter().filter(|node| matches!(node.op, Op::LoopResult(_)) && !is_frozen(node)) {
            loop_readers.entry(node.inputs[0].id).or_default().push(node);
        }
        for (position, &node) in order.iter().enumerate() {
            if self.translated.contains_key(&node.id) {
                continue;
            }
            let (nodes, wires) = match &node.op {
                Op::Loop(body) => {
                    let readers = loop_readers.remove(&node.id).unwrap_or_default();
                    let wires = self.loop_results(node, body, &readers)?;
                    (readers, wires)
                }
                Op::Cond if !is_frozen(node) => {
                    let is_sibling = |other: &&Tensor| {
                        other.op == Op::Cond
                            && other.inputs[0].id == node.inputs[0].id
                            && other.inputs.iter().all(|input| self.translated.contains_key(&input.id))
                    };
                    let conds = Vec::from_iter(order[position..].iter().copied().take_while(is_sibling));
                    let wires = self.branches(&conds);
                    (conds, wires)
                }
                _ => (vec![node], vec![self.value(node)]),
            };
            for (node, wire) in nodes.into_iter().zip(wires) {
                let dims = self.dims(node, wire).map_err(|error| error.built_at(node.origin.as_ref()))?;
                self.bind(node, Translated { wire, dims });
            }
            if node.op == Op::Placeholder && !node.is_stand_in() {
                self.placeholders.push(node.clone());
            }
        }
        Ok(())
    }

    fn value(&self, node: &Tensor) -> Wire<'a> {
        let refuse = |error: Error| Node::Refused(error.built_at(node.origin.as_ref()));
        let translated = match stands_for(node) {
            _ if is_frozen(node) => self.frozen(node),
            Some(input) => Ok(self.wire(input)),
            None if node.shape.size() == Some(0) && !matches!(node.op, Op::Placeholder | Op::StackRow(_)) => {
                self.empty(node)
            }
            None => self.layer(node).map_or_else(|| self.rule(node), Ok),
        };
        translated.unwrap_or_else(|error| self.builder.add(refuse(error), node.dtype.real()))
    }

    /// Several operators refuse to give an empty tensor.
    fn empty(&self, node: &Tensor) -> Result<Wire<'a>> {
        let mut dims = node.shape.dims().expect("its size is known");
        dims.extend(node.dtype.is_complex().then_some(2));
        Ok(self.builder.data(Array::from_scalars(node.dtype.real(), &dims, [])?))
    }

    /// Rules can read the value of a scalar that needs no run.
    pub fn frozen(&self, node: &Tensor) -> Result<Wire<'a>> {
        if let Op::Literal(bits) | Op::Size(bits) = node.op
            && node.dtype != DType::Text
        {
            return Ok(self.builder.scalar(node.dtype, Scalar::from_bits(bits, node.dtype.compute_type())));
        }
        let is_number = node.op == Op::Constant && node.shape.rank() == Some(0) && !node.dtype.is_complex();
        Ok(match node.stored().filter(|_| is_number) {
            Some(value) => self.builder.data(value.to_host()?),
            None => self.builder.add(Node::Frozen(node.clone()), node.dtype.real()),
        })
    }

    /// What a reshape leaves over is -1.
    pub fn extents(&self, node: &Tensor, extents: &[Extent<usize>]) -> Result<Vec<Wire<'a>>> {
        let mut dims = Vec::new();
        for extent in extents {
            match *extent {
                Extent::Fixed(extent) => dims.push(self.builder.int(extent as i64)),
                Extent::Rest => dims.push(self.builder.int(-1)),
                Extent::Along(input, axis, padding) => {
                    let all = &self.get(&node.inputs[input]).dims;
                    dims.push(all[resolve_axis(axis, all.len())?] + padding as i64);
                }
                Extent::All(input) => dims.extend(&self.get(&node.inputs[input]).dims),
                Extent::Value(input) => dims.push(self.scalar(&node.inputs[input]).cast(DType::I64)),
            }
        }
        Ok(dims)
    }

    fn dims(&self, node: &Tensor, wire: Wire<'a>) -> Result<Vec<Wire<'a>>> {
        let Some(extents) = node.shape.extents() else {
            match node.op {
                Op::Placeholder => {
                    bail!("ONNX needs the rank of `{}`; give the placeholder a shape", node.name())
                }
                _ => bail!("ONNX needs the rank of `{}`, which only a run can tell", node.name()),
            }
        };
        let is_followed = extents.contains(&None) && !needed_inputs(node).is_empty();
        let followed = if is_followed { self.followed_dims(node)? } else { Vec::new() };
        let extent = |(axis, extent): (usize, &Option<usize>)| match (extent, followed.get(axis)) {
            (Some(extent), _) => self.builder.int(*extent as i64),
            (None, Some(followed)) if followed.known() != Some(-1) => *followed,
            (None, _) => wire.extent(axis),
        };
        Ok(extents.iter().enumerate().map(extent).collect())
    }

    /// The extents as far as they follow from the inputs'. The others are -1, or missing at the end.
    fn followed_dims(&self, node: &Tensor) -> Result<Vec<Wire<'a>>> {
        if let Some(input) = stands_for(node) {
            return Ok(self.get(input).dims.clone());
        }
        if matches!(node.op, Op::LoopResult(_) | Op::StackRow(_)) {
            return Ok(Vec::new());
        }
        let dims = |input: usize| &self.get(&node.inputs[input]).dims[..];
        let first = dims(0);
        let unknown = self.builder.int(-1);
        let one = self.builder.int(1);
        let axis_of = |axis: isize| resolve_axis(axis, first.len());
        Ok(match &node.op {
            Op::Unary(_) | Op::Cast | Op::Complex | Op::Part(_) | Op::Scan(..) | Op::ArgSort { .. } => {
                first.to_vec()
            }
            Op::UpdateSlice(_) | Op::ScatterAdd { .. } => first.to_vec(),
            Op::Binary(_) | Op::Select | Op::Guard => {
                (1..node.inputs.len()).fold(first.to_vec(), |joint, input| broadcast(&joint, dims(input)))
            }
            // A computed extent of a reshape may be -1.
            Op::Reshape(extents) if extents.iter().any(|extent| extent.value().is_some()) => Vec::new(),
            Op::Reshape(extents) | Op::Broadcast(extents) | Op::SumTo(extents) | Op::Iota(extents) => {
                self.extents(node, extents)?
            }
            Op::ExpandDims(axis) => {
                let (before, after) = first.split_at(resolve_axis(*axis, first.len() + 1)?);
                [before, &[one], after].concat()
            }
            Op::Squeeze(Some(axes)) => {
                let dropped = resolved_axes(Some(axes), first.len())?;
                (0..)
                    .zip(first)
                    .filter(|(axis, _)| !dropped.contains(axis))
                    .map(|(_, &extent)| extent)
                    .collect()
            }
            Op::Permute(permutation) => {
                permutation.order(first.len())?.iter().map(|&axis| first[axis]).collect()
            }
            // The reduced extents are known.
            Op::Reduce(..) | Op::Normalise(..) => first.to_vec(),
            Op::Slice(spans) => {
                let mut dims = first.to_vec();
                for (axis, _) in spans {
                    dims[axis_of(*axis)?] = unknown;
                }
                dims
            }
            Op::Concat(axis) => replaced(first, axis_of(*axis)?, &[unknown]),
            Op::Unfold(window) => replaced(first, window.axis, &[unknown, unknown]),
            Op::Fold(_) => dims(1).to_vec(),
            Op::Gather { axis, along: false } => replaced(first, axis_of(*axis)?, dims(1)),
            Op::Matmul => {
                let (left_batch, left) = first.split_at(first.len() - 2);
                let (right_batch, right) = dims(1).split_at(dims(1).len() - 2);
                [broadcast(left_batch, right_batch), vec![left[0], right[1]]].concat()
            }
            Op::Convolve(..) if node.inputs.len() == 3 => dims(2).to_vec(),
            Op::Convolve(..) => vec![first[0]],
            _ => Vec::new(),
        })
    }
}

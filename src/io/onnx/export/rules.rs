//! One rule for each primitive.

use super::builder::{Attribute, Node, Operator};
use super::convolution::as_factor;
use super::elementwise::{self, shift};
use super::fourier;
use super::indexing::Windows;
use super::layout::{TO_CHANNELS_LAST, broadcast};
use super::reductions::{self, resolved_axes};
use super::translate::Translator;
use super::wire::Wire;
use crate::array::{DType, resolve_axis};
use crate::error::{Result, bail};
use crate::graph::{HostOp, Linalg, Normalisation, Op, PolarPart, Tensor, Window};

impl<'a> Translator<'a> {
    pub fn rule(&self, node: &Tensor) -> Result<Wire<'a>> {
        let builder = self.builder;
        let dtype = node.dtype;
        let rank = node.rank()?;
        let input = |position: usize| self.get(&node.inputs[position]);
        let wire = |position: usize| input(position).wire;
        let windows = |window: &Window| Windows {
            size: builder.int(window.size as i64),
            stride: window.stride,
            dilation: 1,
        };
        Ok(match &node.op {
            Op::Constant | Op::Variable | Op::Literal(_) | Op::Size(_) | Op::Unpack(_) => {
                self.frozen(node)?
            }
            Op::Placeholder | Op::Cotangent => {
                node.refuse_stand_in()?;
                builder.add(Node::Input, dtype.real())
            }
            Op::RandomKey => self.random_key(),
            Op::Iota(extents) => {
                let dims = self.extents(node, extents)?;
                let flat = builder.product(&dims).range();
                if rank == 1 { flat } else { flat.reshape(&dims) }.cast(dtype)
            }
            Op::Count(axes) => {
                let axes = resolved_axes(axes.as_deref(), input(0).dims.len())?;
                builder
                    .product(&Vec::from_iter(axes.iter().map(|&axis| input(0).dims[axis as usize])))
                    .cast(dtype)
            }
            Op::ShapeOf => builder.list(&input(0).dims).cast(dtype),

            Op::Unary(op) => self.elementwise(node, |x| elementwise::unary(*op, x[0], dtype)),
            Op::Binary(op) => self.elementwise(node, |x| elementwise::binary(*op, x[0], x[1], dtype)),
            Op::Select => self.elementwise(node, |x| x[2].unless(x[0], x[1])),
            Op::Cast => self.elementwise(node, |x| elementwise::cast(x[0], dtype)),
            // ONNX has no way to fail, so the check is left out.
            Op::Guard => input(0).expanded(&broadcast(&input(0).dims, &input(1).dims)),
            Op::Complex => Wire::complex(wire(0), wire(1), rank),
            Op::Part(part) => match &node.inputs[0] {
                joined if joined.op == Op::Complex && !joined.volatility.is_settled() => {
                    self.wire(&joined.inputs[*part as usize])
                }
                _ => wire(0).part(*part as usize, rank),
            },

            Op::Reshape(extents) => wire(0).reshape(&self.extents(node, extents)?),
            Op::Broadcast(extents) => input(0).expanded(&self.extents(node, extents)?),
            Op::SumTo(extents) => reductions::sum_to(input(0), &self.extents(node, extents)?),
            Op::ExpandDims(axis) => wire(0).unsqueeze(&[resolve_axis(*axis, rank)? as i64]),
            Op::Squeeze(Some(axes)) => wire(0).squeeze(&resolved_axes(Some(axes), input(0).dims.len())?),
            Op::Squeeze(None) => wire(0).reshape(&self.known_dims(node)),
            Op::Permute(permutation) => {
                wire(0).transpose(&Vec::from_iter(permutation.order(rank)?.iter().map(|&axis| axis as i64)))
            }
            Op::Slice(spans) => self.slice(node, spans)?,
            Op::UpdateSlice(spans) => self.update_slice(node, spans)?,
            Op::Concat(axis) => self.concat(node, resolve_axis(*axis, rank)?),
            Op::Unfold(window) => windows(window).unfold(input(0), window.axis).wire,
            Op::Fold(window) => windows(window).fold(wire(0), window.axis, &input(1).dims),
            Op::Gather { axis, along } => self.gather(node, *axis, *along)?,
            Op::ScatterAdd { axis, along } => self.scatter_add(node, *axis, *along)?,

            Op::Normalise(normalisation, part) => self.normalise(node, normalisation, *part)?,
            Op::Reduce(op, axes) => reductions::reduce(*op, wire(0), &resolved_axes(axes.as_deref(), rank)?),
            Op::Scan(op, axis) => reductions::scan(*op, wire(0), resolve_axis(*axis, rank)?)?,
            Op::ArgSort { axis, descending } => {
                let axis = resolve_axis(*axis, rank)?;
                reductions::argsort(input(0), axis, *descending, input(0).dims[axis])
            }
            Op::TopK(count) => reductions::argsort(input(0), rank - 1, true, builder.int(*count as i64)),
            Op::Host(HostOp::FlatNonzero) => reductions::flat_nonzero(input(0)),
            Op::Host(HostOp::SetDiff) => reductions::missing_positions(input(0), input(1)),
            Op::Matmul => as_factor(wire(0)).binary("MatMul", as_factor(wire(1))).cast(dtype),
            Op::Convolve(conv, kind) => self.convolution(node, conv, *kind)?,
            Op::Fourier(transform) => fourier::transform(*transform, input(0))?,
            Op::Factor(Linalg::Determinant, 0) if dtype == DType::F32 => wire(0).unary("Det"),
            Op::Factor(Linalg::Determinant, 0) => {
                bail!("ONNX Runtime has `det` only for float32, not for {dtype}")
            }
            // The loop stacks the rows.
            Op::StackRow(_) => wire(0),

            Op::Factor(Linalg::Determinant, _) => bail!("ONNX has no operator for `slogdet`"),
            Op::Linalg(_) | Op::Factor(..) => bail!("ONNX has no operator for `{}`", node.op.name()),
            Op::SumOverRanks(_) => {
                bail!("ONNX cannot exchange values between ranks, as `{}` does", node.op.name())
            }
            Op::Custom(call, _) => {
                bail!("ONNX cannot run the kernel of `{}`; register it with a `fallback`", call.op.name)
            }
            Op::Assign(_) | Op::After | Op::Group => {
                bail!("`{}` updates a variable, and an ONNX model has no state", node.function())
            }

            Op::Identity | Op::StopGradient | Op::Surrogate | Op::Norm(_) | Op::CustomGradient => {
                unreachable!("it stands for an input")
            }
            Op::Transfer | Op::Print(_) | Op::Fence => unreachable!("it stands for an input"),
            Op::Attention(..) => bail!("ONNX has no operator for this part of fused attention"),
            Op::Cond | Op::Loop(_) | Op::LoopResult(_) => {
                unreachable!("`control` translates several at once")
            }
            Op::Host(HostOp::Download) => unreachable!("only traces have it"),
        })
    }

    /// ONNX's own normalisations overflow where ours do not, so it is written out.
    fn normalise(&self, node: &Tensor, normalisation: &Normalisation, part: PolarPart) -> Result<Wire<'a>> {
        let x = node.inputs[0].stand_in();
        let parts = node.graph.detached(|| normalisation.decompose(&x))?;
        let result = &parts[part as usize];
        let mut inner = Translator::new(self.builder);
        inner.bind(&x, self.get(&node.inputs[0]).clone());
        inner.translate(std::slice::from_ref(result))?;
        Ok(inner.wire(result))
    }

    fn known_dims(&self, node: &Tensor) -> Vec<Wire<'a>> {
        node.shape.dims().iter().flatten().map(|&extent| self.builder.int(extent as i64)).collect()
    }

    /// The inputs with their channels first, if a layer gave one of them so.
    fn inputs_between_layers(&self, node: &Tensor) -> Option<Vec<Wire<'a>>> {
        let inputs = || node.inputs.iter().map(|input| self.get(input));
        let follows_layer = inputs().any(|input| input.wire.channels_first_source().is_some());
        let moved = || inputs().map(|input| input.wire.with_channels_first(input.dims.len())).collect();
        (follows_layer && node.shape.rank() == Some(4)).then(moved)
    }

    fn input_wires(&self, node: &Tensor) -> Vec<Wire<'a>> {
        node.inputs.iter().map(|input| self.wire(input)).collect()
    }

    fn elementwise(&self, node: &Tensor, formula: impl Fn(&[Wire<'a>]) -> Wire<'a>) -> Wire<'a> {
        match self.inputs_between_layers(node) {
            Some(inputs) => formula(&inputs).transpose(&TO_CHANNELS_LAST),
            None => formula(&self.input_wires(node)),
        }
    }

    fn concat(&self, node: &Tensor, axis: usize) -> Wire<'a> {
        match self.inputs_between_layers(node) {
            Some(inputs) => {
                Wire::concat(&inputs, TO_CHANNELS_LAST[axis] as usize).transpose(&TO_CHANNELS_LAST)
            }
            None => Wire::concat(&self.input_wires(node), axis),
        }
    }

    /// 48 fresh bits at each run, from the runtime's own generator.
    fn random_key(&self) -> Wire<'a> {
        const BITS_IN_A_FLOAT: i64 = 24;

        let attributes = vec![("shape", Attribute::Ints(vec![2]))];
        let operator = Operator { name: "RandomUniform", inputs: Vec::new(), attributes, output_count: 1 };
        let uniform = self.builder.add(Node::Operator(operator, Vec::new()), DType::F32);
        let words = (uniform * (1 << BITS_IN_A_FLOAT)).cast(DType::I64).cast(DType::U64);
        words.part(0, 0) + shift(words.part(1, 0), BITS_IN_A_FLOAT, "LEFT")
    }
}

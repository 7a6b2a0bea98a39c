//! Finds attention in code that is written plainly, as `softmax(f(q @ kᵀ)) @ v`, when its last product is built.

use rustc_hash::FxHashSet;

use crate::array::{DType, Scalar, resolve_axis};
use crate::error::Result;
use crate::graph::{
    Binary, Extent, Op, PlainAttention, Reduction, Tensor, Unary, suits_fused_attention, uniform_value,
};

/// Casts and products between the softmax and the last matmul. Dropout makes four.
const MAX_GAIN_DEPTH: usize = 6;
/// Nodes that are searched for `q @ kᵀ`.
const MAX_SEARCHED_NODES: usize = 128;

/// `result` is `weights @ v`. Gives fused attention in its place if that is what it is.
pub fn fused_if_attention(weights: &Tensor, v: &Tensor, result: Tensor) -> Result<Tensor> {
    fuse(weights, v, result, false)
}

/// The same for weights that are `where(is_empty, 0, softmax(scores))`, which give zeros to a row that sees no key.
/// A score that is NaN itself then gives NaN, as it does in PyTorch.
pub fn fused_if_safe_attention(weights: &Tensor, v: &Tensor, result: Tensor) -> Result<Tensor> {
    if let Some([is_empty, zero, softmax]) = operands_of(weights, &Op::Select)
        && marks_empty_rows(is_empty, softmax)
        && uniform_value(zero) == Some(0.0)
        && softmax.shape == weights.shape
        && v.shape.rank() > Some(1)
    {
        return fuse(softmax, v, result, true);
    }
    Ok(result)
}

/// PyTorch's exporters write `isnan(softmax)`, and `save_onnx` writes `max(scores) == -inf`.
fn marks_empty_rows(condition: &Tensor, softmax: &Tensor) -> bool {
    if let Some([left, right]) = operands_of(condition, &Op::Binary(Binary::NotEqual)) {
        return [left.id, right.id] == [softmax.id; 2];
    }
    let Some([maxima, lowest]) = operands_of(condition, &Op::Binary(Binary::Equal)) else { return false };
    uniform_value(lowest) == Some(f64::NEG_INFINITY)
        && match_softmax(softmax).is_some_and(|scores| reduces_rows(maxima, Reduction::Max, scores))
}

fn fuse(weights: &Tensor, v: &Tensor, result: Tensor, zeroes_empty_rows: bool) -> Result<Tensor> {
    if !suits_fused_attention(v) {
        return Ok(result);
    }
    let Some((scores, factors)) = match_weights(weights, MAX_GAIN_DEPTH) else { return Ok(result) };
    let Some(product) = find_product(scores) else { return Ok(result) };

    let matmul = matmul_of(product).expect("it was found as one");
    let mut q = matmul.inputs[0].clone();
    if product.id != matmul.id {
        let mut extents: Vec<Extent<Tensor>> = product.extents();
        extents.pop();
        extents.push(q.extent_along(-1, 0));
        q = q.reshape(&extents)?;
    }
    let attention = PlainAttention {
        q,
        k: matmul.inputs[1].swap_axes(-1, -2)?,
        v: v.clone(),
        product: product.clone(),
        scores: scores.clone(),
        gain: gain_of(&factors)?,
        weights: weights.clone(),
        result,
        zeroes_empty_rows,
    };
    attention.fused()
}

/// One step from a softmax toward the weights.
enum Factor<'a> {
    Times(&'a Tensor),
    Over(&'a Tensor),
    /// Zero, except where a condition is this.
    Where(&'a Tensor, bool),
}

/// The scores of a softmax that is only cast, scaled and zeroed, and the factors that do so.
fn match_weights(node: &Tensor, depth: usize) -> Option<(&Tensor, Vec<Factor<'_>>)> {
    if let Some(scores) = match_softmax(node) {
        return Some((scores, Vec::new()));
    }
    let depth = depth.checked_sub(1)?;
    let with_factor = |input, factor| {
        let (scores, mut factors) = match_weights(input, depth)?;
        factors.push(factor);
        Some((scores, factors))
    };
    let is_zero = |node: &Tensor| uniform_value(node) == Some(0.0) && node.shape.rank() == Some(0);
    match (&node.op, &node.inputs[..]) {
        _ if !node.dtype.is_float() => None,
        (Op::Identity | Op::Cast, [input]) => match_weights(input, depth),
        (Op::Binary(Binary::Mul), [left, right]) => {
            with_factor(left, Factor::Times(right)).or_else(|| with_factor(right, Factor::Times(left)))
        }
        (Op::Binary(Binary::Div), [left, right]) => with_factor(left, Factor::Over(right)),
        (Op::Select, [condition, kept, other]) if is_zero(other) => {
            with_factor(kept, Factor::Where(condition, true))
        }
        (Op::Select, [condition, other, kept]) if is_zero(other) => {
            with_factor(kept, Factor::Where(condition, false))
        }
        _ => None,
    }
}

/// The product of the factors, in at least float32.
fn gain_of(factors: &[Factor]) -> Result<Option<Tensor>> {
    let Some(Factor::Times(first) | Factor::Over(first) | Factor::Where(first, _)) = factors.first() else {
        return Ok(None);
    };
    let number = |value| first.graph.literal(DType::F32, Scalar::Int(value));
    let mut gain = number(1)?;
    for factor in factors {
        gain = match *factor {
            Factor::Times(factor) => gain.mul(factor.cast(DType::F32)?)?,
            Factor::Over(divisor) => gain.div(divisor.cast(DType::F32)?)?,
            Factor::Where(condition, true) => condition.select(&gain, number(0)?)?,
            Factor::Where(condition, false) => condition.select(&number(0)?, gain)?,
        };
    }
    Ok(Some(gain))
}

/// The `x` of `e / sum(e)`, where `e = exp(x - max(x))` along the last axis. NumPy's users write that out, too.
fn match_softmax(node: &Tensor) -> Option<&Tensor> {
    let [exps, sums] = operands_of(node, &Op::Binary(Binary::Div))?;
    let [shifted] = operands_of(exps, &Op::Unary(Unary::Exp))?;
    let [scores, maxima] = operands_of(shifted, &Op::Binary(Binary::Sub))?;
    let is_softmax = reduces_rows(sums, Reduction::Sum, exps) && reduces_rows(maxima, Reduction::Max, scores);
    is_softmax.then_some(scores)
}

fn operands_of<'a, const N: usize>(node: &'a Tensor, op: &Op) -> Option<&'a [Tensor; N]> {
    let node = skip(node, |op| *op == Op::Identity);
    if node.op == *op { node.inputs[..].try_into().ok() } else { None }
}

/// Whether a node is this reduction of `x` along its last axis.
fn reduces_rows(node: &Tensor, reduction: Reduction, x: &Tensor) -> bool {
    // The maximum's gradient cancels, so it is the same whether that is stopped.
    let is_transparent =
        |op: &Op| *op == Op::Identity || (*op == Op::StopGradient && reduction == Reduction::Max);
    let node = skip(node, is_transparent);
    let (Op::Reduce(own, Some(axes)), Some(rank)) = (&node.op, x.shape.rank()) else { return false };
    *own == reduction
        && matches!(axes[..], [axis] if resolve_axis(axis, rank).is_ok_and(|axis| axis + 1 == rank))
        && skip(&node.inputs[0], is_transparent).id == skip(x, is_transparent).id
}

fn skip(mut node: &Tensor, is_transparent: impl Fn(&Op) -> bool) -> &Tensor {
    while is_transparent(&node.op) {
        node = &node.inputs[0];
    }
    node
}

/// The first matmul that the scores follow from elementwise, and that has their rows and columns.
fn find_product(scores: &Tensor) -> Option<&Tensor> {
    let last_extents = |node: &Tensor| node.shape.extents()?.last_chunk::<2>().copied();
    let wanted = last_extents(scores)?;
    let mut seen = FxHashSet::default();
    let mut stack = vec![scores];
    while let Some(node) = stack.pop().filter(|_| seen.len() < MAX_SEARCHED_NODES) {
        if matmul_of(node).is_some() && last_extents(node) == Some(wanted) {
            return Some(node);
        }
        if node.op.is_elementwise() && seen.insert(node.id) {
            stack.extend(node.inputs.iter().rev());
        }
    }
    None
}

/// A stack of matrices times one matrix is built as one matmul, whose rows a reshape then stacks again.
fn matmul_of(node: &Tensor) -> Option<&Tensor> {
    match node.op {
        Op::Matmul => Some(node),
        Op::Reshape(_) => {
            let matmul = &node.inputs[0];
            let &[_, Some(columns)] = matmul.shape.extents()? else { return None };
            (matmul.op == Op::Matmul && node.shape.extent(-1).ok()? == Some(columns)).then_some(matmul)
        }
        _ => None,
    }
}

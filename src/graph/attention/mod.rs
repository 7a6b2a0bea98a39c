//! Fused attention as a primitive: `softmax(f(q @ kᵀ)) @ v` for an elementwise `f`, with no stored scores.
//!
//! Its node stands in for a plainly written product, which it keeps as an input that no run computes. So a
//! gradient can still be taken toward the weights or a bias, and a breakpoint can still see them.
//!
//! | Part | Its inputs |
//! |---|---|
//! | `Maxima`, `Sums` | `q`, `k`, `v`, and the formula's operands |
//! | `Output` | those, and three that are not computed: the plain product, weights and result |
//! | a gradient | those, the output's cotangent, and each row's shift, scale and delta |

mod formula;
mod gradient;
mod mask;

use std::rc::Rc;

use formula::ScoreNodes;
pub use formula::{ScoreFormula, Term};
pub(super) use gradient::{needs_plain_gradient, vjp};
pub use mask::uniform_value;
use rustc_hash::FxHashSet;

use super::{Op, Tensor, post_order};
use crate::array::{DType, Shape};
use crate::error::{Result, bail};

/// A kernel holds a tile of queries and their sums in registers.
const MAX_DEPTH: usize = 256;
/// With a smaller depth or fewer keys, most of each tile would be padding.
const MIN_SIDE: usize = 16;
/// From this many keys, the scores cost more to store than that padding does.
const MANY_KEYS: usize = 256;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct AttentionRule {
    pub formula: ScoreFormula,
    /// A row that sees no key gives zeros, and not NaN.
    pub zeroes_empty_rows: bool,
}

/// The nodes of one rule and the same inputs come from one launch. The planner's `Attention` defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttentionPart {
    Output,
    Maxima,
    Sums,
    QueryGradient,
    KeyGradient,
    ValueGradient,
}

/// Attention as ordinary nodes. `k` and `v` are `[…, keys, depth]`.
pub struct PlainAttention {
    pub q: Tensor,
    pub k: Tensor,
    pub v: Tensor,
    /// `q @ kᵀ`: a matmul, or a reshape of one.
    pub product: Tensor,
    /// What the softmax is taken of.
    pub scores: Tensor,
    /// What multiplies the softmax, as dropout does.
    pub gain: Option<Tensor>,
    /// The product of those two.
    pub weights: Tensor,
    /// `weights @ v`.
    pub result: Tensor,
    pub zeroes_empty_rows: bool,
}

/// Whether fusing is possible and pays for values of this shape and dtype.
pub fn suits_fused_attention(v: &Tensor) -> bool {
    let Some(&[.., keys, Some(depth)]) = v.shape.extents() else { return false };
    let has_keys = |count: usize| keys.is_none_or(|keys| keys >= count);
    let fills_tiles = has_keys(MANY_KEYS) || (depth >= MIN_SIDE && has_keys(MIN_SIDE));
    matches!(v.dtype, DType::F32 | DType::F16 | DType::BF16)
        && (1..=MAX_DEPTH).contains(&depth)
        && fills_tiles
}

impl PlainAttention {
    /// The result, from one fused node if possible.
    pub fn fused(self) -> Result<Tensor> {
        let dependents = dependents_of(&self.product, std::slice::from_ref(&self.weights));
        if !self.can_fuse(&dependents) {
            return Ok(self.result);
        }
        let masked = mask::split_mask(&self.scores, &ids(&dependents))?;
        let roots: Vec<Tensor> =
            [Some(&masked.value), self.gain.as_ref()].into_iter().flatten().cloned().collect();
        let dependents = ids(&dependents_of(&self.product, &roots));
        let nodes = ScoreNodes {
            product: self.product.clone(),
            score: masked.value,
            visible: masked.visible,
            gain: self.gain,
        };
        let Some((formula, operands)) = ScoreFormula::capture(&nodes, &self.weights.shape, &dependents)
        else {
            return Ok(self.result);
        };

        let op = Op::Attention(
            Rc::new(AttentionRule { formula, zeroes_empty_rows: self.zeroes_empty_rows }),
            AttentionPart::Output,
        );
        let graph = self.v.graph.clone();
        let dtype = self.v.dtype;
        let plain = [self.product, self.weights, self.result];
        let inputs = [self.q, self.k, self.v].into_iter().chain(operands).chain(plain);
        graph.build(op, dtype, inputs)
    }

    fn can_fuse(&self, dependents: &[&Tensor]) -> bool {
        let context = self.v.graph.context();
        // What was computed already, or is to be on another device, stays as it is.
        let can_move = |node: &&Tensor| node.status().is_none() && node.device == context.device;
        let depth = self.q.shape.extent(-1).ok().flatten();
        suits_fused_attention(&self.v)
            && depth.is_some_and(|depth| (1..=MAX_DEPTH).contains(&depth))
            && [self.q.dtype, self.k.dtype] == [self.v.dtype; 2]
            && self.result.shape.rank().is_some()
            && context.dependencies.is_none()
            && dependents.iter().all(can_move)
    }
}

/// The nodes on the paths from a product to `roots`.
fn dependents_of<'a>(product: &Tensor, roots: &'a [Tensor]) -> Vec<&'a Tensor> {
    let matmul = if product.op == Op::Matmul { product } else { &product.inputs[0] };
    let data_inputs = |node: &'a Tensor| &node.inputs[..node.op.data_inputs(node.inputs.len())];
    let mut order = post_order(roots, |node| if node.id > matmul.id { data_inputs(node) } else { &[] });
    let mut reached = FxHashSet::default();
    order.retain(|node| {
        let depends =
            node.id == matmul.id || data_inputs(node).iter().any(|input| reached.contains(&input.id));
        depends && reached.insert(node.id)
    });
    order
}

fn ids(nodes: &[&Tensor]) -> FxHashSet<u64> {
    nodes.iter().map(|node| node.id).collect()
}

impl AttentionRule {
    /// How many inputs every part has: `q`, `k`, `v` and the operands.
    pub fn shared_inputs(&self) -> usize {
        3 + self.formula.operand_count
    }

    /// `[…, queries, keys]`, with the batch axes of all inputs broadcast together.
    pub fn scores_shape(&self, inputs: &[&Shape]) -> Result<Shape> {
        let [q, k, v] = [inputs[0], inputs[1], inputs[2]];
        let keys = k.extent(-2)?;
        let value_count = v.extent(-2)?;
        let mut shape = with_last(q, [q.extent(-2)?, keys]);
        shape = shape.broadcast(&with_last(k, [Some(1), keys]))?;
        for operand in &inputs[3..self.shared_inputs()] {
            shape = shape.broadcast(operand)?;
        }
        if shape.extent(-1)?.zip(value_count).is_some_and(|(keys, values)| keys != values) {
            bail!("scores of shape {shape} do not fit values of shape {v}");
        }
        if q.extent(-1)?.zip(k.extent(-1)?).is_some_and(|(own, other)| own != other) {
            bail!("queries of shape {q} and keys of shape {k} differ in depth");
        }
        shape.broadcast(&with_last(v, [Some(1), value_count]))
    }

    pub(super) fn shape_of(&self, part: AttentionPart, inputs: &[&Shape]) -> Result<Shape> {
        let row_of = |len: Option<usize>| -> Result<Shape> {
            let scores = self.scores_shape(inputs)?;
            Ok(with_last(&scores, [scores.extent(-2)?, len]))
        };
        match part {
            AttentionPart::Output => row_of(inputs[2].extent(-1)?),
            AttentionPart::Maxima | AttentionPart::Sums => row_of(Some(1)),
            AttentionPart::QueryGradient => Ok(inputs[0].clone()),
            AttentionPart::KeyGradient => Ok(inputs[1].clone()),
            AttentionPart::ValueGradient => Ok(inputs[2].clone()),
        }
    }
}

/// A stack of matrices, with other extents for the last two axes.
fn with_last(shape: &Shape, last: [Option<usize>; 2]) -> Shape {
    let extents = shape.extents().expect("attention is fused only at a known rank");
    extents[..extents.len() - 2].iter().copied().chain(last).collect()
}

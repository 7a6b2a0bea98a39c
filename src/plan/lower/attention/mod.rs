//! Lowers fused attention. All results of a pass come from one task, whichever of them is lowered first.

mod scores;
mod space;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use scores::RangesKey;
use space::Space;

use super::Lowering;
use super::reduce::{only_axis, unroll};
use crate::array::{DType, Dims, Shape};
use crate::error::Result;
use crate::graph::{AttentionPart, AttentionRule, Binary, Reduction, Unary};
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::kernel::reduced_dims;
use crate::plan::{Attention, AttentionPass, BufferId, Layout, NodeId, Opcode, Rows, Task};

const MAX_UNROLLED_SLICES: usize = 8;

/// What the nodes so far have made, for later ones to use.
#[derive(Default)]
pub(super) struct Shared {
    /// The three results of each pass, by its rule and inputs.
    results: FxHashMap<(Rc<AttentionRule>, Vec<NodeId>), [Expr; 3]>,
    ranges: FxHashMap<RangesKey, [BufferId; 3]>,
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, rule: &Rc<AttentionRule>, part: AttentionPart) -> Result<Expr> {
        let (is_forward, position) = match part {
            AttentionPart::Output => (true, 0),
            AttentionPart::Maxima => (true, 1),
            AttentionPart::Sums => (true, 2),
            AttentionPart::QueryGradient => (false, 0),
            AttentionPart::KeyGradient => (false, 1),
            AttentionPart::ValueGradient => (false, 2),
        };
        let inputs = &self.trace.nodes[self.node].inputs;
        let key = (rule.clone(), inputs.to_vec());
        if !self.attention.results.contains_key(&key) {
            let shapes: Vec<Shape> = inputs.iter().map(|&input| Shape::known(&self.dims[input])).collect();
            let shapes: Vec<&Shape> = shapes.iter().collect();
            let dims = rule.scores_shape(&shapes)?.dims().expect("known inputs give known shapes");
            if dims.contains(&0) {
                return Ok(self.zeros());
            }
            let results = if is_forward { self.forward(rule, &dims) } else { self.backward(rule, &dims) };
            self.attention.results.insert(key.clone(), results);
        }
        Ok(self.attention.results[&key][position].clone())
    }

    /// The output, the maxima and the sums.
    fn forward(&mut self, rule: &AttentionRule, dims: &[usize]) -> [Expr; 3] {
        let dtype = self.trace.nodes[self.input(0)].dtype;
        let space = self.attention_space(rule, dims, 0);
        let slice_len = self.target().attention_slice_len(space.batch_size(), space.queries(), space.keys());
        let slices = space.keys().div_ceil(slice_len);

        let output_dtype = if slices > 1 { DType::F32 } else { dtype };
        let (output, outputs) = self.new_rows(&space.q, space.value_depth(), slices, output_dtype);
        let (maxima, all_maxima) = self.new_numbers(&space.q, slices);
        let (sums, all_sums) = self.new_numbers(&space.q, slices);
        // A slice may well see no key when the whole row sees some.
        let zeroes_empty_rows = rule.zeroes_empty_rows || slices > 1;
        self.add_attention(
            &space,
            slice_len,
            AttentionPass::Forward { output, maxima, sums, zeroes_empty_rows },
        );

        let mut results = [outputs, all_maxima, all_sums];
        if slices > 1 {
            results = self.merge_slices(results, rule.zeroes_empty_rows, dtype);
        }
        results.map(|result| unfold_queries(result, dims))
    }

    /// Joins the softmaxes of the slices along the first axis.
    fn merge_slices(&mut self, slices: [Expr; 3], zeroes_empty_rows: bool, dtype: DType) -> [Expr; 3] {
        let [outputs, maxima, sums] = slices;
        let across = only_axis(0, outputs.dims.len());
        let mut over_slices = |op, terms: Expr, dtype| match terms.dims[0] {
            // Unrolled, the three reductions are one kernel.
            ..=MAX_UNROLLED_SLICES => {
                unroll(op, &terms, &across, &reduced_dims(&terms.dims, &across)).narrowed(dtype)
            }
            _ => self.reduce(op, terms, &across, dtype),
        };
        let max = over_slices(Reduction::Max, maxima.clone(), DType::F32);
        let lowest = Expr::leaf(&max.dims, Opcode::Literal(f32::MIN.to_bits().into()), max.compute_type());
        let shift = max.clone().binary(Binary::Maximum, &lowest);
        let factors =
            maxima.binary(Binary::Sub, &shift).apply(Opcode::Unary(Unary::Exp), max.compute_type(), &[]);
        let weights = sums.binary(Binary::Mul, &factors);
        let sum = over_slices(Reduction::Sum, weights.clone(), DType::F32);

        let mut divisor = sum.clone();
        if zeroes_empty_rows {
            let one = Expr::number(&sum.dims, 1, sum.compute_type());
            divisor = sum.clone().with_number(Binary::Equal, 0).select(&one, &sum);
        }
        let shares = outputs.binary(Binary::Mul, &weights.binary(Binary::Div, &divisor));
        [over_slices(Reduction::Sum, shares, dtype), max, sum]
    }

    /// The gradients of `q`, `k` and `v`.
    fn backward(&mut self, rule: &AttentionRule, dims: &[usize]) -> [Expr; 3] {
        let dtype = self.dtype();
        let space = self.attention_space(rule, dims, 4);
        let target = self.target();
        let [g, shifts, scales, deltas] = std::array::from_fn(|term| space::rows_of(&space.row_terms[term]));
        let pass = |dq, dk_dv| {
            let [g, shifts, scales, deltas] = [&g, &shifts, &scales, &deltas].map(Rows::clone);
            AttentionPass::Backward { g, shifts, scales, deltas, dq, dk_dv }
        };

        let slice_len = match target.joins_attention_gradients {
            true => space.queries(),
            false => target.attention_slice_len(space.batch_size(), space.keys(), space.queries()),
        };
        let slices = space.queries().div_ceil(slice_len);
        let sliced_dtype = if slices > 1 { DType::F32 } else { dtype };
        let (dq, of_q) = self.new_rows(&space.q, space.depth(), 1, dtype);
        let (dk, of_k) = self.new_rows(&space.k, space.depth(), slices, sliced_dtype);
        let (dv, of_v) = self.new_rows(&space.v, space.value_depth(), slices, sliced_dtype);
        if target.joins_attention_gradients {
            self.add_attention(&space, slice_len, pass(Some(dq), Some([dk, dv])));
        } else {
            self.add_attention(&space, space.keys(), pass(Some(dq), None));
            self.add_attention(&space, slice_len, pass(None, Some([dk, dv])));
        }

        let of_q = unfold_queries(of_q, dims);
        let [of_k, of_v] = [of_k, of_v].map(|slices| {
            let across = only_axis(0, slices.dims.len());
            let total =
                if slices.dims[0] > 1 { self.reduce(Reduction::Sum, slices, &across, dtype) } else { slices };
            let mut unfolded = Dims::from_slice(&space.key_batch);
            unfolded.extend_from_slice(&total.dims[total.dims.len() - 2..]);
            total.with_unit_axes(&unfolded)
        });
        [(of_q, 0), (of_k, 1), (of_v, 2)]
            .map(|(gradient, input)| self.unbroadcast(gradient, self.input_dims(input)))
    }

    fn add_attention(&mut self, space: &Space, slice_len: usize, pass: AttentionPass) {
        let is_by_key = matches!(pass, AttentionPass::Backward { dq: None, .. });
        let searched_axis = space.batch().len() + usize::from(!is_by_key);
        let visible = space.scores.visible.as_ref();
        let attention = Attention {
            batch: Dims::from_slice(space.batch()),
            queries: space.queries(),
            keys: space.keys(),
            depth: space.depth(),
            value_depth: space.value_depth(),
            q: space::rows_of(&space.q),
            k: space::rows_of(&space.k),
            v: space::rows_of(&space.v),
            scores: space.scores.to_scores(),
            visible_ranges: visible.and_then(|visible| self.visible_ranges(visible, searched_axis)),
            slice_len,
            pass,
        };
        self.add_draft(Task::Attention(Box::new(attention)), WriteMode::Exclusive, &[]);
    }

    /// A vector of `len` for each row of `like`, in each slice, and a view of them all. The rows lie in the order of
    /// `like`'s, so that heads which were split from one matrix can be joined again with no copy.
    fn new_rows(&mut self, like: &Expr, len: usize, slices: usize, dtype: DType) -> (Rows, Expr) {
        let strides = space::rows_of(like).layout.strides;
        let mut order: Vec<usize> = (0..strides.len()).collect();
        if !strides.contains(&0) {
            order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis].abs()));
        }
        self.new_rows_in_order(like, &order, len, slices, dtype)
    }

    /// One float32 for each row of `like`.
    fn new_numbers(&mut self, like: &Expr, slices: usize) -> (Rows, Expr) {
        let order: Vec<usize> = (0..like.dims.len() - 1).collect();
        self.new_rows_in_order(like, &order, 1, slices, DType::F32)
    }

    fn new_rows_in_order(
        &mut self,
        like: &Expr,
        order: &[usize],
        len: usize,
        slices: usize,
        dtype: DType,
    ) -> (Rows, Expr) {
        let row_dims = &like.dims[..order.len()];
        let dims = [&[slices], row_dims, &[len]].concat();
        let mut layout = Layout::contiguous(&dims);
        let mut stride = len;
        for &axis in order.iter().rev() {
            layout.strides[1 + axis] = stride as isize;
            stride *= row_dims[axis];
        }
        layout.clear_unit_strides(&dims);

        let buffer = self.new_buffer(dtype, &dims);
        let rows =
            Rows { buffer, layout: layout.with_strides(layout.strides[1..=order.len()].iter().copied()) };
        (rows, Expr::leaf(&dims, Opcode::Load(buffer, layout), dtype.compute_type()))
    }
}

/// A vector for each query, back in the batch axes of scores of this shape.
fn unfold_queries(mut rows: Expr, scores_dims: &[usize]) -> Expr {
    let mut dims = Dims::from_slice(scores_dims);
    dims[scores_dims.len() - 1] = rows.dims[rows.dims.len() - 1];
    assert!(rows.try_reshape(&dims), "an axis can always be split");
    rows
}

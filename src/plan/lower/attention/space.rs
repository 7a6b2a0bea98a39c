//! Brings the inputs of attention to common batch axes, as views that a kernel can read.

use super::super::Lowering;
use super::scores::ScoreExprs;
use crate::array::Dims;
use crate::graph::AttentionRule;
use crate::plan::expr::Expr;
use crate::plan::{Layout, Rows};

/// Each member is `[batch…, rows, columns]`, and no batch axis has extent 1.
#[derive(Clone)]
pub struct Space {
    pub q: Expr,
    pub k: Expr,
    pub v: Expr,
    pub scores: ScoreExprs,
    /// The backward pass's further inputs, each with a row for each query.
    pub row_terms: Vec<Expr>,
    /// The node's own batch axes, with 1 for any that was folded into the queries.
    pub key_batch: Dims,
}

/// The rows of a load.
pub fn rows_of(matrices: &Expr) -> Rows {
    let (buffer, layout) = matrices.as_load().expect("it is a view of a buffer");
    let row_strides = &layout.strides[..layout.strides.len() - 1];
    Rows { buffer, layout: layout.with_strides(row_strides.iter().copied()) }
}

impl Space {
    pub fn batch(&self) -> &[usize] {
        &self.q.dims[..self.q.dims.len() - 2]
    }

    pub fn batch_size(&self) -> usize {
        self.batch().iter().product()
    }

    pub fn queries(&self) -> usize {
        self.q.dims[self.batch().len()]
    }

    pub fn keys(&self) -> usize {
        self.k.dims[self.batch().len()]
    }

    pub fn depth(&self) -> usize {
        self.q.dims[self.batch().len() + 1]
    }

    pub fn value_depth(&self) -> usize {
        self.v.dims[self.batch().len() + 1]
    }

    /// Gives it other batch axes and this many queries, if strides can express that.
    fn reshaped(mut self, batch: &[usize], queries: usize) -> Option<Space> {
        let reshape = |expr: &mut Expr, rows: usize| {
            let dims = [batch, &[rows, expr.dims[expr.dims.len() - 1]]].concat();
            expr.try_reshape(&dims)
        };
        let keys = self.keys();
        let mut by_query = self.scores.all_mut().chain([&mut self.q]).chain(&mut self.row_terms);
        let fits = by_query.all(|expr| reshape(expr, queries));
        drop(by_query);
        (fits && reshape(&mut self.k, keys) && reshape(&mut self.v, keys)).then_some(self)
    }

    /// With the last batch axis as more queries, if that shares its keys and values, as a group of heads does. Few
    /// queries then fill more of a tile, and the keys are read once.
    fn folded(&self) -> Option<Space> {
        let (&heads, outer) = self.batch().split_last()?;
        let axis = outer.len();
        if [&self.k, &self.v].iter().any(|shared| rows_of(shared).layout.strides[axis] != 0) {
            return None;
        }
        let mut space = self.clone();
        space.k.dims[axis] = 1;
        space.v.dims[axis] = 1;
        *space.key_batch.iter_mut().rfind(|extent| **extent != 1)? = 1;
        space.reshaped(outer, heads * self.queries())
    }
}

impl Lowering<'_> {
    /// `dims` are those of the scores. The node's last inputs are this many row terms.
    pub(super) fn attention_space(
        &mut self,
        rule: &AttentionRule,
        dims: &[usize],
        row_terms: usize,
    ) -> Space {
        let &[ref batch @ .., queries, keys] = dims else { unreachable!("the scores are matrices") };
        let first_term = rule.shared_inputs();
        let space = Space {
            q: self.matrices(0, batch, queries),
            k: self.matrices(1, batch, keys),
            v: self.matrices(2, batch, keys),
            scores: self.score_exprs(&rule.formula, dims),
            row_terms: (0..row_terms).map(|term| self.matrices(first_term + term, batch, queries)).collect(),
            key_batch: Dims::from_slice(batch),
        };
        let batch: Dims = batch.iter().copied().filter(|&extent| extent != 1).collect();
        let mut space = space.reshaped(&batch, queries).expect("axes of extent 1 can always go");
        let max_folds = if row_terms == 0 { usize::MAX } else { self.axes_that_share_keys(dims) };
        for _ in 0..max_folds {
            let Some(folded) = space.folded() else { break };
            space = folded;
        }
        space
    }

    /// How many of the last batch axes `k` and `v` lack. Along one that they were broadcast to, their gradients
    /// stay apart, although their strides are 0.
    fn axes_that_share_keys(&self, dims: &[usize]) -> usize {
        let extent = |dims: &[usize], from_end: usize| dims.iter().nth_back(from_end).copied().unwrap_or(1);
        let is_shared =
            |&from_end: &usize| [1, 2].iter().all(|&input| extent(self.input_dims(input), from_end) == 1);
        (2..dims.len()).filter(|&from_end| extent(dims, from_end) != 1).take_while(is_shared).count()
    }

    /// An input as a view with contiguous rows, in a buffer of its own dtype.
    fn matrices(&mut self, position: usize, batch: &[usize], rows: usize) -> Expr {
        let dtype = self.trace.nodes[self.input(position)].dtype;
        let columns = *self.input_dims(position).last().expect("it is a matrix");
        let has_contiguous_rows = |layout: &Layout| columns == 1 || layout.strides.last() == Some(&1);
        let is_view = (self.peek(position).as_load()).is_some_and(|(buffer, layout)| {
            self.buffer_dtype(buffer) == dtype && has_contiguous_rows(layout)
        });
        let matrices = self.operand_materialised_if(position, |_| !is_view);
        matrices.broadcast(&[batch, &[rows, columns]].concat())
    }
}

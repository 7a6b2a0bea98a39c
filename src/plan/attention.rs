//! The description of fused attention and of its gradient, which both evaluators run tile by tile, as
//! FlashAttention does. No matrix of scores is ever stored.
//!
//! For each point of the batch, with `i` a query and `j` a key, and all in float32:
//!
//! ```text
//! s[i, j]   = score(q[i] · k[j]), or -inf where the key is not visible
//! max[i]    = max of s[i, j] over j                  shift[i] = max[i], or 0 if that is -inf
//! sum[i]    = Σj exp(s[i, j] - shift[i])
//! p[i, j]   = exp(s[i, j] - shift[i]) / sum[i]
//! output[i] = Σj p[i, j] gain[i, j] v[j]
//! ```
//!
//! A score of NaN or +inf makes its row's sum and output NaN. With `g` the output's gradient:
//!
//! ```text
//! p[i, j]  = exp(min(s[i, j] - shift[i], 0)) scale[i]
//! ds[i, j] = p[i, j] (gain[i, j] g[i] · v[j] - delta[i]) slope[i, j], or 0 where the key is not visible
//! dq[i] = Σj ds[i, j] k[j]      dk[j] = Σi ds[i, j] q[i]      dv[j] = Σi p[i, j] gain[i, j] g[i]
//! ```
//!
//! The backward pass should sum `q · k` in the forward one's order, since the last bit of a huge score decides
//! its weight. The `min`, which keeps NaN, is for when it cannot.

use std::ops::Range;

use super::code::Code;
use super::{BufferId, Inst, Layout, Reg};
use crate::array::Dims;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// The extents of the batch axes. None is 0 or 1.
    pub batch: Dims,
    /// None of these four is 0, and no depth is above 256.
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub value_depth: usize,
    /// These three have one dtype: float32, float16 or bfloat16.
    pub q: Rows,
    pub k: Rows,
    pub v: Rows,
    pub scores: Scores,
    /// `None` if any query may see any key.
    pub visible_ranges: Option<VisibleRanges>,
    /// The pass is done apart for each slice of this many keys, or in a backward pass that gives `dk` and `dv`,
    /// of this many queries. It is all of them, or a multiple of [`Attention::SLICE_ALIGNMENT`].
    ///
    /// With several slices, each has its own `output`, `maxima` and `sums`, or `dk` and `dv`. Those are float32
    /// then, and each slice has an equal part of their buffers. Later steps combine them.
    pub slice_len: usize,
    pub pass: AttentionPass,
}

/// A vector, or one number, for each query or for each key. A vector's elements are contiguous.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    pub buffer: BufferId,
    /// A stride for each batch axis, and then the one between rows. Those of an input may be 0 or negative.
    pub layout: Layout,
}

/// Elementwise code, in which `Opcode::Accumulator` is `q · k`. It has no gather, guard or reduction. Its layouts
/// have a stride for each batch axis, then one for the query and one for the key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scores {
    pub code: Code,
    pub score: Reg,
    /// A boolean that does not depend on the product. `None` is true.
    pub visible: Option<Reg>,
    /// It does not depend on the product either. `None` is 1.
    pub gain: Option<Reg>,
    /// The derivative of the score by the product. Only a backward pass has it.
    pub slope: Option<Reg>,
}

/// For each query, int32 numbers that tell which keys it sees. A tile outside all of its rows' ranges is skipped,
/// and one within ranges that have no gaps needs no mask.
///
/// A backward pass that gives no `dq` has them for each key instead, and they tell which queries see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VisibleRanges {
    /// The first that is visible, or with none, how many there are in all.
    pub starts: Rows,
    /// One past the last that is visible, or with none, 0.
    pub ends: Rows,
    /// How many are visible. The range has no gaps if this is its length.
    pub counts: Rows,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "the whole description is boxed")]
pub enum AttentionPass {
    Forward {
        /// In the dtype of `q`, unless there are several slices.
        output: Rows,
        maxima: Rows,
        sums: Rows,
        /// A row whose sum is 0 gives zeros. Without this it gives NaN, as a softmax does.
        zeroes_empty_rows: bool,
    },
    /// Every element of each gradient that it gives is written. They have the dtype of `q`.
    Backward {
        /// In the dtype of `q`.
        g: Rows,
        /// These three are float32, one for each query. A scale is `1 / sum`, or 0 if the sum is 0.
        shifts: Rows,
        scales: Rows,
        deltas: Rows,
        /// The host gives all three in one step. A device has a step for `dq`, and one for `dk` and `dv`.
        dq: Option<Rows>,
        dk_dv: Option<[Rows; 2]>,
    },
}

impl Attention {
    /// Up to this many queries, reading the keys again for each four takes less time than a tile of mostly padding.
    pub const MAX_FEW_QUERIES: usize = 8;
    /// The side of every tile on tensor cores divides this.
    pub const SLICE_ALIGNMENT: usize = 128;

    pub fn batch_size(&self) -> usize {
        self.batch.iter().product()
    }

    /// How many keys or queries are cut into slices.
    fn sliced_len(&self) -> usize {
        match self.pass {
            AttentionPass::Backward { dk_dv: Some(_), .. } => self.queries,
            _ => self.keys,
        }
    }

    pub fn slices(&self) -> usize {
        self.sliced_len().div_ceil(self.slice_len)
    }

    /// The keys or queries of one slice.
    pub fn slice(&self, slice: usize) -> Range<usize> {
        slice * self.slice_len..self.sliced_len().min((slice + 1) * self.slice_len)
    }

    /// As if every key were visible.
    pub fn multiply_adds(&self) -> usize {
        let per_score = match &self.pass {
            AttentionPass::Forward { .. } => self.depth + self.value_depth,
            AttentionPass::Backward { dq, dk_dv, .. } => {
                let for_dq = if dq.is_some() { self.depth } else { 0 };
                let for_dk_dv = if dk_dv.is_some() { self.depth + self.value_depth } else { 0 };
                self.depth + self.value_depth + for_dq + for_dk_dv
            }
        };
        (self.batch_size() * self.queries).saturating_mul(self.keys).saturating_mul(per_score)
    }

    pub(super) fn reads(&self) -> Vec<BufferId> {
        let mut inputs = vec![&self.q, &self.k, &self.v];
        if let Some(VisibleRanges { starts, ends, counts }) = &self.visible_ranges {
            inputs.extend([starts, ends, counts]);
        }
        if let AttentionPass::Backward { g, shifts, scales, deltas, .. } = &self.pass {
            inputs.extend([g, shifts, scales, deltas]);
        }
        let loads = self.scores.code.0.iter().filter_map(Inst::buffer);
        inputs.into_iter().map(|rows| rows.buffer).chain(loads).collect()
    }

    pub(super) fn writes(&self) -> Vec<BufferId> {
        match &self.pass {
            AttentionPass::Forward { output, maxima, sums, .. } => {
                vec![output.buffer, maxima.buffer, sums.buffer]
            }
            AttentionPass::Backward { dq, dk_dv, .. } => {
                dq.iter().chain(dk_dv.iter().flatten()).map(|rows| rows.buffer).collect()
            }
        }
    }

    /// The results that have a vector for each row, each with the number of its rows and their length.
    pub(super) fn vector_results(&mut self) -> Vec<(&mut Rows, [usize; 2])> {
        let Attention { queries, keys, depth, value_depth, .. } = *self;
        match &mut self.pass {
            AttentionPass::Forward { output, .. } => vec![(output, [queries, value_depth])],
            AttentionPass::Backward { dq, dk_dv, .. } => {
                let of_keys = dk_dv.iter_mut().flatten().zip([[keys, depth], [keys, value_depth]]);
                dq.iter_mut().zip([[queries, depth]]).chain(of_keys).collect()
            }
        }
    }

    /// Its inputs and outputs, and the instructions of its scores.
    pub(super) fn parts_mut(&mut self) -> (Vec<&mut Rows>, &mut [Inst]) {
        let mut rows = vec![&mut self.q, &mut self.k, &mut self.v];
        if let Some(VisibleRanges { starts, ends, counts }) = &mut self.visible_ranges {
            rows.extend([starts, ends, counts]);
        }
        match &mut self.pass {
            AttentionPass::Forward { output, maxima, sums, .. } => rows.extend([output, maxima, sums]),
            AttentionPass::Backward { g, shifts, scales, deltas, dq, dk_dv } => {
                rows.extend([g, shifts, scales, deltas]);
                rows.extend(dq.iter_mut().chain(dk_dv.iter_mut().flatten()));
            }
        }
        (rows, &mut self.scores.code.0)
    }
}

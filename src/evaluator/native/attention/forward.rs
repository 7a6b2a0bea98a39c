//! The forward pass for a block of queries: an online softmax over tiles of keys.

use std::ops::Range;

use super::matrix::{Earlier, LANES, Line, Matrix, QueryBlock, multiply};
use super::rows::Item;
use super::scores::{Formula, Interpreter, Results};
use super::{ByQuery, KEY_TILE, QUERY_TILE, few, max_tile_len};
use crate::evaluator::native::math::float32::softmax_exp;
use crate::evaluator::native::simd::vectorised;
use crate::plan::{AttentionPass, BufferId};

/// One thread's working memory.
pub struct Forward<'a> {
    interpreter: Interpreter<'a>,
    q: QueryBlock,
    k: Matrix,
    v: Matrix,
    weights: Matrix,
    /// Not yet divided by the sums.
    outputs: Matrix,
}

/// For each query, over the keys so far.
pub struct Statistics {
    pub maxima: ByQuery,
    pub sums: ByQuery,
    /// What the last tile's new maximum multiplied the earlier weights by.
    corrections: ByQuery,
}

impl<'a> Forward<'a> {
    pub fn new(formula: &'a Formula, item: &Item) -> Forward<'a> {
        let attention = item.attention;
        let tile_len =
            if few::suits(attention) { attention.queries * KEY_TILE } else { max_tile_len(attention) };
        Forward {
            interpreter: Interpreter::new(formula, item, tile_len),
            q: QueryBlock::new(attention.depth),
            k: Matrix::zeros(0, attention.depth),
            v: Matrix::zeros(0, attention.value_depth),
            weights: Matrix::zeros(0, 0),
            outputs: Matrix::zeros(0, attention.value_depth),
        }
    }

    /// `slice_offset` gives where the slice's part of an output buffer starts.
    ///
    /// # Safety
    /// The queries and the slice are the task's, and no other thread has them at this item.
    pub unsafe fn run(
        &mut self,
        item: &Item,
        queries: Range<usize>,
        keys: Range<usize>,
        slice_offset: impl Fn(BufferId) -> usize,
    ) {
        let attention = item.attention;
        let AttentionPass::Forward { output, maxima, sums, zeroes_empty_rows } = &attention.pass else {
            unreachable!("the task is a forward pass")
        };
        // SAFETY: the caller's promise.
        let statistics = unsafe { self.accumulate(item, queries.clone(), keys) };
        let all_maxima: &[f32] = bytemuck::cast_slice(&statistics.maxima);
        let all_sums: &[f32] = bytemuck::cast_slice(&statistics.sums);
        for (at, query) in queries.enumerate() {
            let sum = all_sums[at];
            let row = self.outputs.row_mut(at);
            if sum == 0.0 && *zeroes_empty_rows {
                row.fill(0.0);
            } else {
                vectorised!(item.arch, row.iter_mut().for_each(|element| *element /= sum));
            }
            for (rows, values) in [(output, &row[..]), (maxima, &[all_maxima[at]]), (sums, &[sum])] {
                // SAFETY: the caller's promise.
                unsafe { item.store(rows, slice_offset(rows.buffer), query, values) };
            }
        }
    }

    /// # Safety
    /// The queries and the keys are the task's.
    unsafe fn accumulate(&mut self, item: &Item, queries: Range<usize>, keys: Range<usize>) -> Statistics {
        let attention = item.attention;
        // SAFETY: the caller's promise.
        unsafe { item.load(&attention.q, queries.clone(), &mut self.q.rows) };
        self.q.prepare();
        self.outputs.resize(queries.len(), attention.value_depth);
        self.outputs.clear();

        let filled = |value| [Line([value; LANES]); QUERY_TILE / LANES];
        let mut statistics =
            Statistics { maxima: filled(f32::NEG_INFINITY), sums: filled(0.0), corrections: filled(0.0) };
        for tile in item.tiles(queries.clone(), keys) {
            if few::suits(attention) {
                let Forward { q, interpreter, outputs, .. } = self;
                // SAFETY: a tile's keys are among the caller's.
                unsafe { few::accumulate(item, tile, &q.rows, interpreter, &mut statistics, outputs) };
                continue;
            }
            // SAFETY: a tile's keys are among the caller's.
            unsafe {
                item.load(&attention.k, tile.keys.clone(), &mut self.k);
                item.load(&attention.v, tile.keys.clone(), &mut self.v);
            }
            self.q.products_with(item.arch, &self.k, self.interpreter.products());
            let results = self.interpreter.run(item, &tile);
            self.weights.resize(tile.keys.len(), queries.len());
            vectorised!(item.arch, statistics.advance(&results, &mut self.weights));

            let earlier = Earlier::Scaled(bytemuck::cast_slice(&statistics.corrections));
            multiply(item.arch, self.weights.transposed(), &self.v, self.outputs.lines_mut(), earlier);
        }
        statistics
    }
}

impl Statistics {
    /// Takes in a tile's scores, and gives their weights relative to the new maxima.
    #[inline(always)]
    fn advance(&mut self, results: &Results, weights: &mut Matrix) {
        let width = weights.lines_per_row();
        let weights = weights.lines_mut();
        for group in 0..width {
            let column = || results.scores.chunks_exact(width).map(|row| row[group]);
            let earlier_maxima = self.maxima[group];
            // A NaN is passed over here, and spoils the sum below.
            let maxima = column().fold(earlier_maxima, |maxima, scores| {
                maxima.zip(scores, |max, score| if score > max { score } else { max })
            });
            let shifts = maxima.map(|max| if max == f32::NEG_INFINITY { 0.0 } else { max });

            let mut sums = Line([0.0; LANES]);
            for (scores, row) in column().zip(weights.chunks_exact_mut(width)) {
                row[group] = scores.zip(
                    shifts,
                    #[inline(always)]
                    |score, shift| softmax_exp(score - shift),
                );
                sums = sums.zip(row[group], |sum, weight| sum + weight);
            }

            let corrections = earlier_maxima.zip(
                shifts,
                #[inline(always)]
                |max, shift| softmax_exp(max - shift),
            );
            let earlier_sums = self.sums[group].zip(corrections, |sum, correction| sum * correction);
            self.sums[group] = earlier_sums.zip(sums, |earlier, sum| earlier + sum);
            self.maxima[group] = maxima;
            self.corrections[group] = corrections;
        }
        for (weights, gains) in weights.iter_mut().zip(results.gains.unwrap_or_default()) {
            *weights = weights.zip(*gains, |weight, gain| weight * gain);
        }
    }
}

//! The forward pass for a few queries, as when one token attends to a cache. Here a tile has the keys along its
//! vectors, which the queries would leave mostly empty, and keys and values are read where they lie.

use std::ops::Range;

use super::KEY_TILE;
use super::forward::Statistics;
use super::matrix::{LANES, Line, MAX_DOT_QUERIES, Matrix, dots};
use super::rows::{Item, with_float};
use super::scores::{Interpreter, Tile};
use crate::array::DType;
use crate::evaluator::native::cache_hints::{prefetch, prefetch_lines};
use crate::evaluator::native::math::float32::softmax_exp;
use crate::evaluator::native::scalar_ops::Stored;
use crate::evaluator::native::simd::vectorised;
use crate::plan::Attention;

/// The lines of an output that stay in registers while a tile's values pass.
const LINES_IN_REGISTERS: usize = 4;
/// How far ahead keys are asked for. They come from memory, since a model's weights pass between two tokens.
const PREFETCHED_KEYS: usize = 16;

/// A number for each key of a tile.
type ByKey = [Line; KEY_TILE / LANES];

pub fn suits(attention: &Attention) -> bool {
    attention.queries <= MAX_DOT_QUERIES
        && attention.depth.is_multiple_of(LANES)
        && attention.value_depth.is_multiple_of(LANES)
}

/// Adds a tile of keys to the statistics and the outputs of the queries `q`.
///
/// # Safety
/// The tile's queries and keys are the task's, which [`suits`] this module.
pub unsafe fn accumulate(
    item: &Item,
    tile: Tile,
    q: &Matrix,
    interpreter: &mut Interpreter,
    statistics: &mut Statistics,
    outputs: &mut Matrix,
) {
    let attention = item.attention;
    let tile = Tile { has_keys_in_rows: true, ..tile };
    let keys = &tile.keys;
    let products: &mut [f32] = bytemuck::cast_slice_mut(interpreter.products());
    // SAFETY: the caller's promise.
    with_float!(item.dtypes[attention.k.buffer], T => unsafe { multiply_by_keys::<T>(item, &tile, q, products) });

    let results = interpreter.run(item, &tile);
    let lines_per_query = tile.width() / LANES;
    for query in 0..q.rows {
        let mut weights: ByKey = [Line([f32::NEG_INFINITY; LANES]); _];
        let scores: &[f32] = bytemuck::cast_slice(&results.scores[query * lines_per_query..]);
        bytemuck::cast_slice_mut(&mut weights)[..keys.len()].copy_from_slice(&scores[..keys.len()]);
        let mut correction = 0.0;
        vectorised!(item.arch, correction = advance(statistics, query, &mut weights));
        let gains = results.gains.map_or(&[][..], |gains| &gains[query * lines_per_query..]);
        for (weights, gains) in weights.iter_mut().zip(gains) {
            *weights = weights.zip(*gains, |weight, gain| weight * gain);
        }
        let weights = bytemuck::cast_slice(&weights);
        let output = bytemuck::cast_slice_mut(outputs.row_mut(query));
        // SAFETY: the caller's promise.
        with_float!(item.dtypes[attention.v.buffer], T => unsafe {
            add_values::<T>(item, keys, weights, correction, output)
        });
    }
}

/// # Safety
/// The row has that line.
#[inline(always)]
unsafe fn widened_line<T: Stored<Compute = f32>>(row: *const T, line: usize) -> Line {
    // SAFETY: the caller's promise.
    let elements = unsafe { &*row.add(line * LANES).cast::<[T; LANES]>() };
    let mut widened = Line([0.0; LANES]);
    for (lane, element) in widened.0.iter_mut().zip(elements) {
        *lane = element.load();
    }
    widened
}

/// Fills a row of `products` for each query. Meanwhile it asks for the next keys and for the tile's values.
///
/// # Safety
/// As for [`accumulate`], and the keys are of `T`.
unsafe fn multiply_by_keys<T: Stored<Compute = f32>>(
    item: &Item,
    tile: &Tile,
    q: &Matrix,
    products: &mut [f32],
) {
    let attention = item.attention;
    let key_row = item.locate::<T>(&attention.k, 0);
    let value_row = item.locate::<T>(&attention.v, 0);
    let queries = q.lines().chunks_exact(q.lines_per_row());
    for (number, (query, products)) in queries.zip(products.chunks_mut(tile.width())).enumerate() {
        dots(
            item.arch,
            query,
            tile.keys.clone(),
            // SAFETY: the caller's promise, and a key is as long as a query.
            #[inline(always)]
            |key, line| unsafe { widened_line(key_row(key), line) },
            #[inline(always)]
            |key: usize, product| {
                products[key - tile.keys.start] = product;
                if number == 0 {
                    prefetch_lines(prefetch, key_row(key + PREFETCHED_KEYS), attention.depth);
                }
                if number == q.rows - 1 {
                    prefetch_lines(prefetch, value_row(key), attention.value_depth);
                }
            },
        );
    }
}

/// Turns a query's scores into weights relative to its new maximum, and gives the factor for its earlier weights.
#[inline(always)]
fn advance(statistics: &mut Statistics, query: usize, scores: &mut ByKey) -> f32 {
    // A NaN is passed over here, and spoils the sum below.
    let larger = |max: f32, score: f32| if score > max { score } else { max };
    let earlier_max = statistics.maxima[0].0[query];
    let maxima = scores.iter().fold(Line([earlier_max; LANES]), |maxima, &line| maxima.zip(line, larger));
    let max = maxima.0.into_iter().fold(earlier_max, larger);
    let shift = if max == f32::NEG_INFINITY { 0.0 } else { max };

    let mut sums = Line([0.0; LANES]);
    for line in scores {
        *line = line.map(
            #[inline(always)]
            |score| softmax_exp(score - shift),
        );
        sums = sums.zip(*line, |sum, weight| sum + weight);
    }
    let correction = softmax_exp(earlier_max - shift);
    let sum = &mut statistics.sums[0].0[query];
    *sum = *sum * correction + sums.0.iter().sum::<f32>();
    statistics.maxima[0].0[query] = max;
    correction
}

/// Scales an output, and adds the values of these keys to it by their weights.
///
/// # Safety
/// As for [`accumulate`], and the values are of `T`.
unsafe fn add_values<T: Stored<Compute = f32>>(
    item: &Item,
    keys: &Range<usize>,
    weights: &[f32],
    correction: f32,
    output: &mut [Line],
) {
    let value_row = item.locate::<T>(&item.attention.v, 0);
    let terms = |first_line: usize| {
        keys.clone().map(&value_row).map(move |row| row.wrapping_add(first_line * LANES)).zip(weights)
    };
    vectorised!(item.arch, {
        let (groups, rest) = output.as_chunks_mut::<LINES_IN_REGISTERS>();
        let grouped_lines = groups.len() * LINES_IN_REGISTERS;
        for (number, group) in groups.iter_mut().enumerate() {
            // SAFETY: the caller's promise, and a value is as long as an output.
            unsafe { add_lines(terms(number * LINES_IN_REGISTERS), correction, group) };
        }
        for (number, line) in rest.iter_mut().enumerate() {
            // SAFETY: as above.
            unsafe { add_lines(terms(grouped_lines + number), correction, std::array::from_mut(line)) };
        }
    });
}

/// # Safety
/// Each term points to as many lines as the output has.
#[inline(always)]
unsafe fn add_lines<'a, T: Stored<Compute = f32>, const COUNT: usize>(
    terms: impl Iterator<Item = (*mut T, &'a f32)>,
    correction: f32,
    output: &mut [Line; COUNT],
) {
    let mut sums = [Line([0.0; LANES]); COUNT];
    for (row, &weight) in terms {
        for (line, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            let values = unsafe { widened_line(row, line) };
            *sum = sum.zip(
                values,
                #[inline(always)]
                |sum, value| weight.mul_add(value, sum),
            );
        }
    }
    for (output, sum) in output.iter_mut().zip(sums) {
        *output = output.zip(sum, |earlier, sum| earlier * correction + sum);
    }
}

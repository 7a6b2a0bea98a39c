//! Writes the forward or the backward pass of attention, around any method of multiplying.

use super::formula::is_linear;
use super::operands::Operands;
use super::{Method, Shared, Tiling};
use crate::evaluator::opencl::codegen::entry::SMEM_UNIT_BYTES;
use crate::evaluator::opencl::codegen::extents::{Extent, Extents};
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::plan::AttentionPass;

/// A query's shift, scale and delta.
const STATISTICS_BYTES: usize = 3 * size_of::<f32>();

template! {
    struct Forward in "attention_forward.cl" with Shared {
        IS_LINEAR: bool,
        STARTS_EARLY: bool,
        ZEROES_EMPTY_ROWS: bool,
        maxima: String,
        sums: String,
    }
}

template! {
    struct Backward in "attention_backward.cl" with Shared {
        IS_LINEAR: bool,
        FOLDS_SCALE: bool,
        STATISTICS_START: usize,
        queries: Extent,
        shifts: String,
        scales: String,
        deltas: String,
    }
}

#[derive(Hash)]
pub struct Pass(Template);

#[derive(Hash)]
enum Template {
    Forward(Forward),
    Backward(Backward),
}

/// What a pass needs after its method's local memory: the statistics of two tiles, if the columns are queries.
pub fn local_bytes(operands: &Operands, tiling: &Tiling) -> usize {
    if operands.rows_are_keys { 2 * tiling.columns * STATISTICS_BYTES } else { 0 }
}

impl Pass {
    pub fn new(operands: &Operands, tiling: &Tiling, extents: &mut Extents) -> Pass {
        let attention = operands.attention;
        Pass(match &attention.pass {
            AttentionPass::Forward { maxima, sums, zeroes_empty_rows, .. } => Template::Forward(Forward {
                IS_LINEAR: is_linear(attention),
                STARTS_EARLY: tiling.starts_early(),
                ZEROES_EMPTY_ROWS: *zeroes_empty_rows,
                maxima: operands.address(maxima, extents),
                sums: operands.address(sums, extents),
            }),
            AttentionPass::Backward { shifts, scales, deltas, .. } => Template::Backward(Backward {
                IS_LINEAR: is_linear(attention),
                FOLDS_SCALE: matches!(tiling.method, Method::Mma | Method::Wgmma),
                STATISTICS_START: tiling.method_bytes(operands) / SMEM_UNIT_BYTES,
                queries: extents.integer("queries", attention.queries as isize, false),
                shifts: operands.address(shifts, extents),
                scales: operands.address(scales, extents),
                deltas: operands.address(deltas, extents),
            }),
        })
    }

    pub fn code(&self, shared: &Shared) -> Code {
        match &self.0 {
            Template::Forward(template) => template.fill(shared),
            Template::Backward(template) => template.fill(shared),
        }
    }
}

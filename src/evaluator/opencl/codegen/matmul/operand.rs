//! Writes the functions that load one operand of a matmul, for any main loop.
//!
//! An operand is a strided view with bounds. So a convolution needs no kernel of its own: it is an implicit
//! GEMM, whose loader reads the windows of the image in place.

use super::{Gemm, Tile};
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::c;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::plan::{IndexMap, Matmul, Operand, StridedAxes};

template! {
    struct Loader in "matmul_operand.cl" with Gemm {
        name: &'static str,
        TILE_MN: usize,
        LOADERS: usize,
        WIDTH: usize,
        IS_K_MAJOR: bool,
        mn: usize,
        is_aligned: bool,
        offset: String,
        bounds: String,
    }
}

/// An operand with its shape and its tile. `mn` is `m` for the first operand, and `n` for the second.
pub struct TiledOperand<'a> {
    name: &'static str,
    operand: &'a Operand,
    mn: usize,
    k: usize,
    tile_mn: usize,
    tile: Tile,
}

pub(super) fn both(matmul: &Matmul, tile: Tile) -> [TiledOperand<'_>; 2] {
    let [a, b] = &matmul.operands;
    [
        TiledOperand { name: "a", operand: a, mn: matmul.m, k: matmul.k, tile_mn: tile.m, tile },
        TiledOperand { name: "b", operand: b, mn: matmul.n, k: matmul.k, tile_mn: tile.n, tile },
    ]
}

impl TiledOperand<'_> {
    /// Whether its last vector of `width` reaches past its edge.
    pub fn is_ragged(&self, width: usize) -> bool {
        let dense_extent = if self.operand.is_k_major() { self.k } else { self.mn };
        !dense_extent.is_multiple_of(width)
    }

    pub(super) fn loader(&self, gemm: &Gemm) -> Code {
        let mut bounds = String::new();
        for bound in &self.operand.bounds {
            // As an unsigned number, a negative index is past the limit too.
            let index = index_expression(&bound.index, gemm, gemm.Signed);
            bounds += &format!("\n    & (({})({} + {index}) < {})", gemm.Index, bound.offset, bound.limit);
        }
        let template = Loader {
            name: self.name,
            TILE_MN: self.tile_mn,
            LOADERS: self.tile.loaders,
            WIDTH: self.tile.load_width,
            IS_K_MAJOR: self.operand.is_k_major(),
            mn: self.mn,
            is_aligned: self.operand.is_vectorizable(VECTOR) && !self.is_ragged(VECTOR),
            offset: index_expression(&self.operand.address, gemm, "long"),
            bounds,
        };
        template.fill(gemm)
    }
}

/// The map at `batch`, `mn` and `k0 + dk`, as the terms that are invariant in the main loop plus the others.
fn index_expression(map: &IndexMap, gemm: &Gemm, result_type: &str) -> String {
    // With a single axis the position is left signed, so that the compiler may fold constant steps into
    // addresses.
    let terms = |axes: &StridedAxes, position: &str| match axes.0[..] {
        [(_, stride)] if stride != 0 => vec![format!("({result_type}){position} * {stride}")],
        _ => c::offset_terms(axes, &format!("({}){position}", gemm.Index), gemm.Signed),
    };
    let mut invariant = c::offset_terms(&map.batch, "batch", gemm.Signed);
    invariant.extend(terms(&map.outer, "mn"));
    let varying = if map.inner.0.len() > 1 {
        terms(&map.inner, "(k0 + dk)")
    } else {
        invariant.extend(terms(&map.inner, "dk"));
        terms(&map.inner, "k0")
    };
    format!("{} + {}", c::sum(&invariant), c::sum(&varying))
}

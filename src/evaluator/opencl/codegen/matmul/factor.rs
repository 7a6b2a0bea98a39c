//! The functions that fetch one operand of a matmul.

use super::Tile;
use crate::evaluator::opencl::codegen::body::{Body, VECTOR};
use crate::evaluator::opencl::codegen::text::{fill, sum, template, walk_terms};
use crate::plan::{IndexMap, Matmul, StridedAxes};

/// Whether the operand's last vector of `width` reaches past its edge.
pub fn is_ragged(matmul: &Matmul, position: usize, width: usize) -> bool {
    let extent =
        if matmul.operands[position].is_k_major() { matmul.k } else { [matmul.m, matmul.n][position] };
    !extent.is_multiple_of(width)
}

/// The terms that do not change along the inner dimension, and those that do.
fn terms(walks: &IndexMap, body: &Body, wide: &str) -> [String; 2] {
    let (index, signed) = (body.index_type(), body.signed_type());
    // An even walk is left signed, so that the compiler may fold constant steps into addresses.
    let along = |walk: &StridedAxes, position: &str| match walk.0[..] {
        [(_, stride)] if stride != 0 => vec![format!("({wide}){position} * {stride}")],
        _ => walk_terms(walk, &format!("({index}){position}"), signed),
    };
    let mut fixed = [walk_terms(&walks.batch, "batch", signed), along(&walks.outer, "side")].concat();
    if walks.inner.0.len() > 1 {
        return [sum(fixed), sum(along(&walks.inner, "(k + depth)"))];
    }
    fixed.extend(along(&walks.inner, "depth"));
    [sum(fixed), sum(along(&walks.inner, "k"))]
}

pub fn functions(matmul: &Matmul, position: usize, tile: Tile, body: &Body) -> String {
    let factor = &matmul.operands[position];
    let bounds = factor.bounds.iter().map(|bound| {
        let [fixed, moving] = terms(&bound.index, body, body.signed_type());
        format!("\n    & (({})({} + {fixed} + {moving}) < {})", body.index_type(), bound.offset, bound.limit)
    });
    fill(
        template!("factor.cl"),
        &[
            ("name", &["$kernel_a", "$kernel_b"][position]),
            ("TILE", &[tile.rows, tile.columns][position]),
            ("SIDE", &[matmul.m, matmul.n][position]),
            ("WIDTH", &tile.width),
            ("ITEMS", &tile.feeders),
            ("along_k", &factor.is_k_major()),
            ("is_aligned", &(factor.is_vectorizable(VECTOR) && !is_ragged(matmul, position, VECTOR))),
            ("place", &terms(&factor.address, body, "long").join(" + ")),
            ("bounds", &bounds.collect::<String>()),
        ],
    )
}

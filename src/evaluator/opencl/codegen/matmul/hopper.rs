//! The matmul on the tensor cores of NVIDIA's Hopper GPUs. Float32 goes as three pieces of bfloat16.

use super::factor::is_ragged;
use super::{Draft, Tile};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::body::VECTOR;
use crate::evaluator::opencl::codegen::text::{fill, template};
use crate::evaluator::opencl::codegen::{GROUP, Variant};
use crate::plan::Matmul;

const ITEMS: usize = 384;
/// A static array may be this large, though the device reports 48 KB.
const MOST_LOCAL_BYTES: usize = 200 << 10;
const MOST_STAGES: usize = 6;

fn tile(dtype: DType, rows: usize, columns: usize) -> Tile {
    let (depth, width, feeders) = match dtype {
        DType::F64 => (16, VECTOR, GROUP),
        DType::F32 => (32, VECTOR, ITEMS - 2 * rows),
        _ => (64, 2 * VECTOR, ITEMS - 2 * rows),
    };
    Tile { rows, columns, depth, feeders, width }
}

fn pieces(dtype: DType) -> usize {
    if dtype == DType::F32 { 3 } else { 1 }
}

fn stage_bytes(dtype: DType, tile: Tile) -> usize {
    2 * pieces(dtype) * (tile.rows + tile.columns) * tile.depth
}

/// The tiles that can serve, with the cycles that each is expected to take.
pub fn estimates(matmul: &Matmul, dtype: DType, limits: &Limits) -> Vec<(usize, Variant)> {
    // Rows, columns, and the cycles of a turn.
    let tiles: &[[usize; 3]] = match dtype {
        DType::F64 => &[[128, 128, 2500], [64, 128, 1450], [64, 64, 900]],
        DType::F32 => &[[128, 128, 2150], [128, 64, 1500], [64, 128, 1350], [64, 64, 1000]],
        DType::F16 | DType::BF16
            if matmul.operands.iter().all(|factor| factor.is_vectorizable(2 * VECTOR)) =>
        {
            &[[128, 256, 1250], [128, 128, 780], [128, 64, 570], [64, 128, 470], [64, 64, 370]]
        }
        _ => &[],
    };
    let estimate = |&[rows, columns, turn]: &[usize; 3]| {
        let tile = tile(dtype, rows, columns);
        let waves = tile.count(matmul).div_ceil(limits.compute_units.max(1));
        let stages = if dtype == DType::F64 {
            2
        } else {
            (MOST_LOCAL_BYTES / stage_bytes(dtype, tile)).min(MOST_STAGES)
        };
        let variant = Variant::new([("rows", rows), ("columns", columns), ("stages", stages)]);
        (waves * (tile.turns(matmul) * turn + 3500 + rows * columns / 8), variant)
    };
    tiles.iter().map(estimate).collect()
}

pub fn draft(matmul: &Matmul, dtype: DType, variant: &Variant) -> Draft {
    let (tile, stages) = (tile(dtype, variant.get("rows"), variant.get("columns")), variant.get("stages"));
    if dtype == DType::F64 {
        let local_bytes = stages * (tile.rows + tile.columns + 8) * (tile.depth + 4) * dtype.width();
        return Draft { text: template!("hopper_float64.cl").into(), tile, items: tile.feeders, local_bytes };
    }
    let count = tile.columns / 2;
    let list = |item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let [a, b] = matmul.operands.each_ref().map(|factor| u8::from(!factor.is_k_major()));
    let text = fill(
        template!("hopper_matmul.cl"),
        &[
            ("FEEDERS", &tile.feeders),
            ("STAGES", &stages),
            ("PIECES", &pieces(dtype)),
            ("type", &if dtype == DType::F16 { "f16" } else { "bf16" }),
            ("sums", &list(|at| format!("\"+f\"(sums[{at}])"))),
            ("sum_count", &count),
            ("registers", &format!("{{{}}}, %{count}, %{}", list(|at| format!("%{at}")), count + 1)),
            ("transposes", &format!("{a}, {b}")),
            ("a_is_ragged", &is_ragged(matmul, 0, tile.width)),
            ("b_is_ragged", &is_ragged(matmul, 1, tile.width)),
        ],
    );
    // The ring starts at a multiple of 1,024 bytes, after the signals.
    let local_bytes = (stages * stage_bytes(dtype, tile)).max(4 * tile.rows * (tile.columns + 8)) + 2048;
    Draft { text, tile, items: ITEMS, local_bytes }
}

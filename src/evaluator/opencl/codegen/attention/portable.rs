//! The two methods of multiplying that every device has: register tiles, and one for a few rows.

use super::operands::Space;
use super::{Shared, Tiling, joined};
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::c;
use crate::evaluator::opencl::codegen::entry::SMEM_UNIT_BYTES;
use crate::evaluator::opencl::codegen::extents::Extent;
use crate::evaluator::opencl::codegen::template::{Code, template};

/// How much of each vector is staged at a time, and how many whole vectors at most.
const CHUNK: usize = 16;
/// The elements after every fourth line of a local tile. Each four neighbouring items then store to all banks.
const PAD: usize = 8;
const VECTOR_BYTES: usize = VECTOR * size_of::<f32>();

template! {
    struct Tiles in "attention_tiles.cl" with Shared {
        ITEMS_DOWN: usize,
        ITEMS_ACROSS: usize,
        PAD: usize,
        spaces: Code,
    }
}

template! {
    struct TilesSpace in "attention_tiles_space.cl" with Shared {
        SPACE: &'static str,
        DEPTH: usize,
        SUMS: usize,
        R: &'static str,
        ITEMS_ACROSS: usize,
        DEPTH_CHUNK: usize,
        COLUMN_CHUNK: usize,
    }
}

template! {
    struct Few in "attention_few.cl" with Shared {
        spaces: Code,
    }
}

template! {
    struct FewSpace in "attention_few_space.cl" with Shared {
        SPACE: &'static str,
        DEPTH: usize,
        SHARERS: usize,
        ROWS_START: usize,
        STORED_ROWS: usize,
    }
}

/// The sums that an item has for each of its rows, in register tiles.
pub fn tile_sums(tiling: &Tiling, depth: usize) -> usize {
    depth.div_ceil(tiling.items_across()).next_multiple_of(VECTOR)
}

/// The elements of a local tile.
fn padded_len(lines: usize, line_len: usize) -> usize {
    lines * line_len + lines / 4 * PAD
}

/// How many whole vectors are staged at a time, and the elements of each. They keep to the room that the chunks
/// of dot products take, if they can.
fn staged_vectors(tiling: &Tiling, depth: usize) -> [usize; 2] {
    let width = tile_sums(tiling, depth) * tiling.items_across();
    let count = (CHUNK * (tiling.rows + tiling.columns) / width).clamp(VECTOR, CHUNK);
    [1 << count.ilog2(), width]
}

pub fn tiles_bytes(tiling: &Tiling, depths: [usize; 2]) -> usize {
    let for_dots = padded_len(CHUNK, tiling.rows) + padded_len(CHUNK, tiling.columns);
    let for_sums =
        depths.map(|depth| staged_vectors(tiling, depth)).map(|[count, width]| padded_len(count, width));
    let stage = for_sums.into_iter().fold(for_dots, usize::max);
    (padded_len(tiling.columns, tiling.rows) + stage) * size_of::<f32>()
}

pub fn tiles(shared: &Shared, tiling: &Tiling, spaces: &[Space; 2]) -> Code {
    let products = |space: &Space| TilesSpace {
        SPACE: space.name,
        DEPTH: space.depth,
        SUMS: tile_sums(tiling, space.depth),
        R: c::storage_type(space.result_dtype),
        ITEMS_ACROSS: tiling.items_across(),
        DEPTH_CHUNK: CHUNK,
        COLUMN_CHUNK: staged_vectors(tiling, space.depth)[0],
    };
    let template = Tiles {
        ITEMS_DOWN: tiling.rows / tiling.item_rows,
        ITEMS_ACROSS: tiling.items_across(),
        PAD,
        spaces: joined(spaces.iter().map(|space| products(space).fill(shared))),
    };
    template.fill(shared)
}

/// The items that share a vector of a few rows' sums.
pub fn sharers(depth: usize) -> usize {
    depth.div_ceil(VECTOR).next_power_of_two()
}

/// For a few rows. At the end, each item passes on a vector of sums for each of those.
pub fn few_bytes(tiling: &Tiling, depths: &[usize]) -> usize {
    end_of_rows(tiling, depths).max(tiling.rows * tiling.group_size() * VECTOR_BYTES)
}

/// A vector of each item for reductions and one for weights come first, and then the rows of these spaces.
fn end_of_rows(tiling: &Tiling, depths: &[usize]) -> usize {
    let rows: usize = depths.iter().map(|depth| depth.next_multiple_of(VECTOR)).sum();
    (2 * tiling.group_size() + rows) * VECTOR_BYTES
}

pub fn few(shared: &Shared, tiling: &Tiling, spaces: &[Space; 2]) -> Code {
    let stored_rows = match shared.rows {
        Extent::Constant(rows) => tiling.rows.min(rows as usize),
        Extent::Passed(_) => tiling.rows,
    };
    let depths = spaces.each_ref().map(|space| space.depth);
    let products = |(position, space): (usize, &Space)| FewSpace {
        SPACE: space.name,
        DEPTH: space.depth,
        SHARERS: sharers(space.depth),
        STORED_ROWS: stored_rows,
        ROWS_START: end_of_rows(tiling, &depths[..position]) / SMEM_UNIT_BYTES,
    };
    Few { spaces: joined(spaces.iter().enumerate().map(|space| products(space).fill(shared))) }.fill(shared)
}

//! Chooses and writes fused kernels without reductions: a grid-stride loop, or a tiled transpose.

use super::addressing::Addressing;
use super::emit::{Emitter, is_costly_to_unroll};
use super::entry::{SMEM_UNIT_BYTES, parameter_list};
use super::template::template;
use super::{DeviceFunction, Variant, usual_group_size};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, Reg, Step};

/// Below this many elements an item for each is quicker than vectors, since the device is not full.
pub const MIN_SIZE_FOR_VECTORS: usize = 256;
/// Below this many, the same goes for unrolling, and for tiles.
const MIN_SIZE_FOR_UNROLLING: usize = 1 << 16;
const MAX_UNROLL: usize = 4;

pub fn variants(step: &Step, kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    if kernel.size() < MIN_SIZE_FOR_VECTORS {
        return vec![Variant::Elementwise { width: 1, unroll: 1 }];
    }
    let is_large = kernel.size() >= MIN_SIZE_FOR_UNROLLING;
    let addressing = Addressing::new(step, kernel);
    let best_width = addressing.best_width();
    let likeliest = if addressing.favours_vectors(best_width) {
        Variant::Elementwise { width: best_width, unroll: 1 }
    } else if is_large && !is_costly_to_unroll(kernel) {
        Variant::Elementwise { width: 1, unroll: MAX_UNROLL }
    } else {
        Variant::Elementwise { width: 1, unroll: 1 }
    };

    let mut variants = if is_large { transpose_variants(kernel, limits) } else { Vec::new() };
    variants.push(likeliest.clone());
    for unroll in [1, 2, MAX_UNROLL] {
        let both = [best_width, 1].map(|width| Variant::Elementwise { width, unroll });
        variants.extend(both.into_iter().filter(|variant| *variant != likeliest));
    }
    variants
}

fn transpose_variants(kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    let Some((axis, loads)) = kernel.transposed_loads() else { return Vec::new() };
    let fits = |&tile: &usize| {
        let local_bytes: usize = loads.iter().map(|&reg| tile_bytes(kernel, reg, tile)).sum();
        local_bytes <= limits.local_mem_size && tile <= usual_group_size(limits)
    };
    let cols: usize = kernel.dims[axis + 1..].iter().product();
    let tiles = if kernel.dims[axis].min(cols) > 32 { [64, 32] } else { [32, 64] };
    tiles.into_iter().filter(fits).map(|tile| Variant::Transpose { tile }).collect()
}

fn tile_bytes(kernel: &Kernel, reg: Reg, tile: usize) -> usize {
    tile * (tile + 1) * kernel.insts()[reg].compute_type.dtype().width()
}

template! {
    struct Elementwise in "elementwise.cl" {
        parameters: String,
        Index: &'static str,
        WIDTH: usize,
        UNROLL: usize,
        size: usize,
        items: usize,
        uniforms: String,
        vector_body: String,
        scalar_body: String,
    }
}

pub fn generate(step: &Step, kernel: &Kernel, width: usize, unroll: usize) -> DeviceFunction {
    let emitter = Emitter::new(Addressing::new(step, kernel));
    let size = kernel.size();
    let items = size.div_ceil(width * unroll);
    let template = Elementwise {
        parameters: parameter_list(step),
        Index: emitter.addressing.index_type(),
        WIDTH: width,
        UNROLL: unroll,
        size,
        items,
        uniforms: emitter.uniforms(),
        vector_body: emitter.elementwise(width),
        scalar_body: if size.is_multiple_of(width) { String::new() } else { emitter.elementwise(1) },
    };
    DeviceFunction { code: template.fill(), geometry: Geometry::Items(items), local_bytes: 0 }
}

template! {
    struct Transpose in "transpose.cl" {
        parameters: String,
        Index: &'static str,
        TILE: usize,
        GROUP_SIZE: usize,
        UNROLL: usize,
        rows: usize,
        cols: usize,
        tiles_per_row: usize,
        tiles: String,
        fill_tiles: String,
        uniforms: String,
        body: String,
        stores: String,
    }
}

pub fn transpose(step: &Step, kernel: &Kernel, tile: usize, limits: &Limits) -> DeviceFunction {
    let (axis, loads) = kernel.transposed_loads().expect("only a kernel that has them is tiled");
    // With its inner axes marked as reduced, its addresses take the two coordinates of a matrix.
    let reduced = (0..kernel.dims.len()).map(|inner| inner > axis).collect();
    let matrix = Kernel { reduced, ..kernel.clone() };
    let emitter = Emitter::new(Addressing::new(step, &matrix));
    let in_tile = |reg: Reg| format!("tile{reg}[tile_col * PITCH + tile_row]");

    let mut tiles = String::new();
    let mut fill_tiles = String::new();
    let mut local_bytes = 0;
    for &reg in &loads {
        let c_type = emitter.type_of(reg);
        let start = local_bytes / SMEM_UNIT_BYTES;
        tiles += &format!("__local {c_type} *const tile{reg} = (__local {c_type} *)(smem + {start});\n");
        fill_tiles += &format!("{} = {};\n", in_tile(reg), emitter.expression(reg, 0, 1));
        local_bytes += tile_bytes(kernel, reg, tile);
    }
    let statement = |reg: Reg| {
        if loads.contains(&reg) { emitter.define(reg, 1, |_| in_tile(reg)) } else { emitter.inst(reg, 1) }
    };

    let tiles_per_row = matrix.row_len().div_ceil(tile);
    let group_size = usual_group_size(limits);
    let template = Transpose {
        parameters: parameter_list(step),
        Index: emitter.addressing.index_type(),
        TILE: tile,
        GROUP_SIZE: group_size,
        UNROLL: if is_costly_to_unroll(kernel) { 1 } else { 16 },
        rows: matrix.rows(),
        cols: matrix.row_len(),
        tiles_per_row,
        tiles,
        fill_tiles,
        uniforms: emitter.uniforms(),
        body: emitter.varying().map(statement).collect(),
        stores: emitter.stores(1),
    };
    let geometry = Geometry::groups(matrix.rows().div_ceil(tile) * tiles_per_row, group_size);
    DeviceFunction { code: template.fill(), geometry, local_bytes }
}

//! Fused kernels without reductions.

use super::body::Body;
use super::text::{fill, lane_type, template};
use super::{GROUP, Variant, Work};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, Level, Reg, Step};

/// Below this many elements an item for each is quicker than vectors, since the device is not full.
pub const FEWEST_FOR_VECTORS: usize = 256;
/// Below this many, the same goes for several turns, and for tiles.
const FEWEST_FOR_TURNS: usize = 1 << 16;

fn tile_bytes(kernel: &Kernel, reg: Reg, tile: usize) -> usize {
    tile * (tile + 1) * kernel.insts()[reg].compute_type.dtype().width()
}

pub fn variants(step: &Step, kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    if kernel.size() < FEWEST_FOR_VECTORS {
        return Variant::pairs(("width", &[1]), ("turns", &[1]));
    }
    let (body, is_large) = (Body::new(step, kernel), kernel.size() >= FEWEST_FOR_TURNS);
    let mut variants = Variant::pairs(("width", &[body.best_width(), 1]), ("turns", &[1, 2, 4]));
    if !body.favours_vectors(body.best_width()) {
        let usual = if is_large && !body.is_long() { variants.len() - 1 } else { 1 };
        variants[..=usual].rotate_right(1);
    }
    if let Some((axis, loads)) =
        kernel.transposed_loads().filter(|_| is_large && limits.max_work_group_size >= GROUP)
    {
        let fits = |tile: &usize| {
            loads.iter().map(|&reg| tile_bytes(kernel, reg, *tile)).sum::<usize>() <= limits.local_mem_size
        };
        let across: usize = kernel.dims[axis + 1..].iter().product();
        let tiles = if kernel.dims[axis].min(across) > 32 { [64, 32] } else { [32, 64] };
        variants.splice(0..0, tiles.into_iter().filter(fits).map(|tile| Variant::new([("tile", tile)])));
    }
    variants
}

pub fn work(step: &Step, kernel: &Kernel, variant: &Variant) -> Work {
    if let Some(tile) = variant.find("tile") {
        return tiled(step, kernel, tile);
    }
    let (body, size, width, turns) =
        (Body::new(step, kernel), kernel.size(), variant.get("width"), variant.get("turns"));
    let items = size.div_ceil(width * turns);
    let single = if size % width == 0 { String::new() } else { body.elementwise(1) };
    let text = fill(
        template!("elementwise.cl"),
        &[
            ("Index", &body.index_type()),
            ("width", &width),
            ("size", &size),
            ("turns", &turns),
            ("items", &items),
            ("uniforms", &body.uniforms()),
            ("whole", &body.elementwise(width)),
            ("single", &single),
        ],
    );
    Work { text, geometry: Geometry::Items(items), local_bytes: 0 }
}

fn tiled(step: &Step, kernel: &Kernel, tile: usize) -> Work {
    let (axis, loads) = kernel.transposed_loads().expect("only a kernel that has them is tiled");
    // Seen as rows, its addresses take the two coordinates of a tile.
    let rows =
        Kernel { reduced: (0..kernel.dims.len()).map(|inner| inner > axis).collect(), ..kernel.clone() };
    let body = Body::new(step, &rows);
    let (mut tiles, mut stage, mut local_bytes) = (String::new(), String::new(), 0);
    for &reg in &loads {
        let kind = lane_type(kernel.insts()[reg].compute_type);
        tiles += &format!(
            "__local {kind} *const tile{reg} = (__local {kind} *)(memory + {});\n",
            local_bytes / 32
        );
        stage += &format!("tile{reg}[across * PITCH + down] = {};\n", body.expression(reg, 0, 1));
        local_bytes += tile_bytes(kernel, reg, tile);
    }
    let line = |reg: Reg| match loads.contains(&reg) {
        true => body.declare(reg, 1, |_| format!("tile{reg}[across * PITCH + down]")),
        false => body.line(reg, 1),
    };
    let lines: String =
        (0..body.levels.len()).filter(|&reg| body.levels[reg] != Level::Uniform).map(line).collect();
    let stores: String = rows.stores.iter().map(|store| body.store(store, 1, "")).collect();
    let tiles_across = rows.row_len().div_ceil(tile);
    let text = fill(
        template!("transpose.cl"),
        &[
            ("Index", &body.index_type()),
            ("TILE", &tile),
            ("ITEMS", &GROUP),
            ("TILES_ACROSS", &tiles_across),
            ("rows", &rows.rows()),
            ("row_len", &rows.row_len()),
            ("unroll", &if body.is_long() { 1 } else { 16 }),
            ("tiles", &tiles),
            ("stage", &stage),
            ("uniforms", &body.uniforms()),
            ("lines", &lines),
            ("stores", &stores),
        ],
    );
    Work { text, geometry: Geometry::groups(rows.rows().div_ceil(tile) * tiles_across, GROUP), local_bytes }
}

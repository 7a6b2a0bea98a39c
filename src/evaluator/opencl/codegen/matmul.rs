//! The register-tiled matmul, with a tiling chosen for the shape and the device.

use super::body::{Body, VECTOR, start_terms, sum, walk_terms};
use super::{Generated, Variant, fill, lane_type, template};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, Matmul, Step};

struct Tiling {
    /// The side of a group's tile, and of an item's part of it.
    tile: usize,
    part: usize,
    /// The stretch of the inner dimension that is in local memory at once.
    depth: usize,
    slices: usize,
}

/// An item's sums may take half of the 128 registers that it can count on.
const MOST_BYTES_OF_SUMS: usize = 256;

/// Largest first. The last suits any device.
const TILINGS: [Tiling; 5] = [
    Tiling { tile: 128, part: 8, depth: 8, slices: 1 },
    Tiling { tile: 64, part: 4, depth: 16, slices: 1 },
    Tiling { tile: 32, part: 4, depth: 32, slices: 4 },
    Tiling { tile: 16, part: 4, depth: 64, slices: 16 },
    Tiling { tile: 16, part: 4, depth: 16, slices: 1 },
];

impl Tiling {
    fn items(&self) -> usize {
        (self.tile / self.part).pow(2) * self.slices
    }

    fn groups(&self, matmul: &Matmul) -> usize {
        matmul.batch.iter().product::<usize>() * matmul.m.div_ceil(self.tile) * matmul.n.div_ceil(self.tile)
    }

    fn variant(&self) -> Variant {
        Variant::new([("tile", self.tile), ("depth", self.depth)])
    }
}

/// The tilings that fit the device. First is the largest that keeps it busy and is not mostly padding.
pub fn variants(matmul: &Matmul, limits: &Limits) -> Vec<Variant> {
    let width = matmul.dtype.width();
    let fits = |tiling: &&Tiling| {
        tiling.items() <= limits.max_work_group_size
            && tiling.part.pow(2) * width <= MOST_BYTES_OF_SUMS
            && 4 * tiling.depth * (tiling.tile + 4) * width <= limits.local_mem_size
    };
    let suits = |tiling: &&Tiling| match tiling.tile {
        16 => 2 * matmul.k > tiling.depth,
        tile => 2 * matmul.m.min(matmul.n) > tile && tiling.groups(matmul) >= limits.compute_units,
    };
    let (smallest, others) = TILINGS.split_last().expect("there are tilings");
    let mut tilings: Vec<&Tiling> = others.iter().filter(fits).chain([smallest]).collect();
    let usual = tilings.iter().position(suits).unwrap_or(tilings.len() - 1);
    let usual_tile = tilings[usual].tile.ilog2();
    tilings[..=usual].rotate_right(1);
    tilings.sort_by_key(|tiling| tiling.tile.ilog2().abs_diff(usual_tile));
    tilings.into_iter().map(Tiling::variant).collect()
}

/// How one operand is fetched.
struct Operand {
    start: String,
    /// The strides along the result's side and along the inner dimension.
    side: isize,
    k: isize,
    along_k: bool,
    aligned: bool,
}

impl Operand {
    fn new(matmul: &Matmul, position: usize) -> Operand {
        let (buffer, layout) = &matmul.operands[position];
        let (batch_strides, matrix) = layout.strides.split_at(matmul.batch.len());
        let (side, k) = (matrix[position], matrix[1 - position]);
        let along_k = k.abs() == 1 && side != 1;
        let (dense, extent, other) =
            if along_k { (k, matmul.k, side) } else { (side, [matmul.m, matmul.n][position], k) };
        let vector = VECTOR as isize;
        let mut terms = start_terms(layout, "long");
        terms.extend(walk_terms(&layout.walk(&matmul.batch), "batch", "long"));
        let aligned = dense == 1
            && extent.is_multiple_of(VECTOR)
            && layout.starts_aligned(vector)
            && batch_strides.iter().chain([&other]).all(|stride| stride % vector == 0);
        Operand { start: format!("b{buffer} + {}", sum(terms)), side, k, along_k, aligned }
    }
}

pub fn tiled(step: &Step, matmul: &Matmul, epilogue: &Kernel, variant: &Variant) -> Generated {
    let tiling = TILINGS.iter().find(|tiling| tiling.variant() == *variant).expect("the variant is a tiling");
    let body = Body::new(step, epilogue);
    let (a, b) = (Operand::new(matmul, 0), Operand::new(matmul, 1));
    let (whole, single) = match matmul.n % VECTOR {
        0 => (body.elementwise(VECTOR), String::new()),
        _ => (String::new(), body.elementwise(1)),
    };
    let text = fill(
        template!("matmul.cl"),
        &[
            ("arguments", &body.arguments(true)),
            ("names", &body.arguments(false)),
            ("Index", &body.index_type()),
            ("uniforms", &body.uniforms()),
            ("whole", &whole),
            ("single", &single),
            ("T", &lane_type(matmul.dtype.lane())),
            ("M", &matmul.m),
            ("N", &matmul.n),
            ("K", &matmul.k),
            ("TILE", &tiling.tile),
            ("PART", &tiling.part),
            ("DEPTH", &tiling.depth),
            ("SLICES", &tiling.slices),
            ("ITEMS", &tiling.items()),
            ("TILES_DOWN", &matmul.m.div_ceil(tiling.tile)),
            ("TILES_ACROSS", &matmul.n.div_ceil(tiling.tile)),
            ("a_start", &a.start),
            ("a_side", &a.side),
            ("a_k", &a.k),
            ("a_along_k", &a.along_k),
            ("a_aligned", &a.aligned),
            ("b_start", &b.start),
            ("b_side", &b.side),
            ("b_k", &b.k),
            ("b_along_k", &b.along_k),
            ("b_aligned", &b.aligned),
        ],
    );
    let (global, local) = ([tiling.groups(matmul) * tiling.items(), 1, 1], [tiling.items(), 1, 1]);
    (text, Geometry::Given { global, local: Some(local), is_padded: false })
}

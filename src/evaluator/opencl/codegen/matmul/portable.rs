//! The register-tiled matmul that every device can run.

use super::{Draft, Tile};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::Variant;
use crate::evaluator::opencl::codegen::body::VECTOR;
use crate::evaluator::opencl::codegen::text::{fill, template};
use crate::plan::Matmul;

/// An item's sums may take half of the 128 registers that it can count on.
const MOST_BYTES_OF_SUMS: usize = 256;

struct Tiling {
    rows: usize,
    columns: usize,
    depth: usize,
    /// An item's part of the tile.
    part: [usize; 2],
    /// Teams of items that share the depth.
    slices: usize,
}

/// The first suits any device.
const TILINGS: &[Tiling] = &[
    Tiling { rows: 16, columns: 16, depth: 16, part: [4, 4], slices: 1 },
    Tiling { rows: 16, columns: 16, depth: 64, part: [4, 4], slices: 16 },
    Tiling { rows: 32, columns: 32, depth: 32, part: [4, 4], slices: 4 },
    Tiling { rows: 64, columns: 16, depth: 32, part: [4, 4], slices: 4 },
    Tiling { rows: 16, columns: 64, depth: 32, part: [4, 4], slices: 4 },
    Tiling { rows: 256, columns: 16, depth: 8, part: [4, 4], slices: 1 },
    Tiling { rows: 256, columns: 32, depth: 8, part: [8, 4], slices: 1 },
    Tiling { rows: 64, columns: 64, depth: 8, part: [4, 4], slices: 1 },
    Tiling { rows: 64, columns: 64, depth: 16, part: [4, 4], slices: 1 },
    Tiling { rows: 64, columns: 64, depth: 32, part: [8, 8], slices: 4 },
    Tiling { rows: 128, columns: 64, depth: 8, part: [8, 4], slices: 1 },
    Tiling { rows: 128, columns: 64, depth: 16, part: [8, 4], slices: 1 },
    Tiling { rows: 128, columns: 128, depth: 8, part: [8, 8], slices: 1 },
];

impl Tiling {
    fn items(&self) -> usize {
        self.rows * self.columns / (self.part[0] * self.part[1]) * self.slices
    }

    fn tile(&self) -> Tile {
        Tile {
            rows: self.rows,
            columns: self.columns,
            depth: self.depth,
            feeders: self.items(),
            width: VECTOR,
        }
    }

    fn gap(&self) -> usize {
        (128 / self.depth).max(VECTOR)
    }

    fn local_bytes(&self, dtype: DType) -> usize {
        let stage = self.depth * (self.rows + self.columns) + self.depth / 2 * self.gap();
        (2 * stage).max(if self.slices > 1 { 16 * self.items() } else { 0 }) * dtype.width()
    }

    fn variant(&self) -> Variant {
        Variant::new([
            ("rows", self.rows),
            ("columns", self.columns),
            ("depth", self.depth),
            ("slices", self.slices),
        ])
    }

    /// For a compute unit of 128 lanes. A turn waits for its fetch unless other groups fill the time.
    fn cycles(&self, matmul: &Matmul, limits: &Limits) -> usize {
        let (tile, sums) = (self.tile(), self.part[0] * self.part[1]);
        let each_unit = tile.count(matmul).div_ceil(limits.compute_units.max(1));
        let at_once = ((if sums >= 32 { 512 } else { 1024 }) / self.items()).clamp(1, each_unit.min(32));
        let step = (sums + 2 * (self.part[0] + self.part[1])) * (matmul.dtype.width() / 4).pow(2);
        let instructions = self.depth / self.slices * step + 30;
        let warps = at_once * self.items().div_ceil(32);
        let turn = (instructions * warps.div_ceil(4)).max(500 + instructions);
        each_unit * (tile.turns(matmul) * turn + 1000 + 4 * sums * warps) / at_once
    }
}

/// The tilings that fit the device, with the cycles that each is expected to take.
pub fn estimates(matmul: &Matmul, limits: &Limits) -> Vec<(usize, Variant)> {
    let fits = |tiling: &&Tiling| {
        tiling.items() <= limits.max_work_group_size
            && tiling.part[0] * tiling.part[1] * matmul.dtype.width() <= MOST_BYTES_OF_SUMS
            && tiling.local_bytes(matmul.dtype) <= limits.local_mem_size
    };
    let fitting = TILINGS[..1].iter().chain(TILINGS[1..].iter().filter(fits));
    fitting.map(|tiling| (tiling.cycles(matmul, limits), tiling.variant())).collect()
}

pub fn draft(matmul: &Matmul, dtype: DType, variant: &Variant) -> Draft {
    let tiling = TILINGS.iter().find(|tiling| tiling.variant() == *variant).expect("the variant is a tiling");
    let text = fill(
        template!("matmul.cl"),
        &[
            ("PART_DOWN", &tiling.part[0]),
            ("PART_ACROSS", &tiling.part[1]),
            ("SLICES", &tiling.slices),
            ("GAP", &tiling.gap()),
            ("UNROLL", &if tiling.part[0] > VECTOR { 2 } else { 1 }),
            ("widen", &if dtype == matmul.dtype { String::new() } else { format!("four_from_{dtype}") }),
        ],
    );
    Draft { text, tile: tiling.tile(), items: tiling.items(), local_bytes: tiling.local_bytes(matmul.dtype) }
}

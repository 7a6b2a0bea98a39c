//! The register-tiled matmul that every device can run: its tilings, their cost model, and its main loop.

use super::{Builder, Estimate, Gemm, Tile, operand_dtype};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::codegen::{DeviceFunction, GROUP_SIZE, Variant};
use crate::plan::{Kernel, Matmul, Step};

/// An item's accumulators may take half of the 128 registers that it can count on.
const MAX_ACCUMULATOR_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub struct Tiling {
    /// A group's tile.
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// An item's part of the tile.
    item_m: usize,
    item_n: usize,
    /// Sliced-k: this many sets of items each take a part of every k-tile.
    pub slices: usize,
}

/// It suits any device.
const FALLBACK: Tiling = Tiling { m: 16, n: 16, k: 16, item_m: 4, item_n: 4, slices: 1 };

const TILINGS: &[Tiling] = &[
    Tiling { m: 16, n: 16, k: 64, item_m: 4, item_n: 4, slices: 16 },
    Tiling { m: 32, n: 32, k: 32, item_m: 4, item_n: 4, slices: 4 },
    Tiling { m: 64, n: 16, k: 32, item_m: 4, item_n: 4, slices: 4 },
    Tiling { m: 16, n: 64, k: 32, item_m: 4, item_n: 4, slices: 4 },
    Tiling { m: 256, n: 16, k: 8, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 256, n: 32, k: 8, item_m: 8, item_n: 4, slices: 1 },
    Tiling { m: 64, n: 64, k: 8, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 64, n: 64, k: 16, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 64, n: 64, k: 32, item_m: 8, item_n: 8, slices: 4 },
    Tiling { m: 128, n: 64, k: 8, item_m: 8, item_n: 4, slices: 1 },
    Tiling { m: 128, n: 64, k: 16, item_m: 8, item_n: 4, slices: 1 },
    Tiling { m: 128, n: 128, k: 8, item_m: 8, item_n: 8, slices: 1 },
];

/// They take the place of the others where groups must be smaller than usual. The tuner's tables tell tilings
/// apart by their tiles alone.
const SMALL_TILINGS: &[Tiling] = &[
    Tiling { m: 32, n: 16, k: 8, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 32, n: 32, k: 8, item_m: 8, item_n: 4, slices: 1 },
    Tiling { m: 32, n: 32, k: 16, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 64, n: 32, k: 8, item_m: 8, item_n: 4, slices: 1 },
    Tiling { m: 64, n: 32, k: 16, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 64, n: 64, k: 8, item_m: 8, item_n: 4, slices: 1 },
];

impl Tiling {
    fn accumulators(&self) -> usize {
        self.item_m * self.item_n
    }

    fn group_size(&self) -> usize {
        self.m * self.n / self.accumulators() * self.slices
    }

    fn tile(&self) -> Tile {
        Tile { m: self.m, n: self.n, k: self.k, loaders: self.group_size(), load_width: VECTOR }
    }

    /// The elements that follow every fourth line of a local tile, against bank conflicts.
    fn padding(&self) -> usize {
        (128 / self.k).max(VECTOR)
    }

    fn local_bytes(&self, dtype: DType) -> usize {
        let stage_len = self.k * (self.m + self.n) + 2 * (self.k / 4) * self.padding();
        // Slices add up their sums through the same memory, a block of 4 x 4 for each item at a time.
        let partials_len = if self.slices > 1 { 16 * self.group_size() } else { 0 };
        (2 * stage_len).max(partials_len) * dtype.width()
    }

    fn fits(&self, dtype: DType, limits: &Limits) -> bool {
        self.group_size() <= limits.max_work_group_size
            && self.accumulators() * dtype.width() <= MAX_ACCUMULATOR_BYTES
            && self.local_bytes(dtype) <= limits.local_mem_size
    }

    /// For a compute unit that issues for four warps of 32 at once. An iteration waits for its loads unless
    /// other groups fill the time.
    fn cycles(&self, matmul: &Matmul, limits: &Limits) -> usize {
        const LOAD_LATENCY: usize = 500;
        const LOOP_INSTRUCTIONS: usize = 30;
        const CYCLES_PER_GROUP: usize = 1000;

        let tiles_per_unit = self.tile().tiles_per_unit(matmul, limits);
        let max_resident_items = if self.accumulators() >= 32 { 512 } else { 1024 };
        let resident_groups = (max_resident_items / self.group_size()).clamp(1, tiles_per_unit.min(32));
        let resident_warps = resident_groups * self.group_size().div_ceil(32);

        let float64_penalty = (matmul.dtype.width() / 4).pow(2);
        let instructions_per_k = (self.accumulators() + 2 * (self.item_m + self.item_n)) * float64_penalty;
        let instructions = self.k / self.slices * instructions_per_k + LOOP_INSTRUCTIONS;
        let per_iteration = (instructions * resident_warps.div_ceil(4)).max(LOAD_LATENCY + instructions);
        let epilogue = 4 * self.accumulators() * resident_warps;
        let per_wave = self.tile().k_iters(matmul) * per_iteration + CYCLES_PER_GROUP + epilogue;
        tiles_per_unit * per_wave / resident_groups
    }
}

/// The tilings that fit the device.
pub(super) fn estimates(matmul: &Matmul, limits: &Limits) -> Vec<Estimate> {
    let tilings = if limits.max_work_group_size < GROUP_SIZE { SMALL_TILINGS } else { TILINGS };
    let fitting = tilings.iter().filter(|tiling| tiling.fits(matmul.dtype, limits));
    let estimate = |tiling: &Tiling| Estimate {
        variant: Variant::Matmul(*tiling),
        cycles: tiling.cycles(matmul, limits),
    };
    std::iter::once(&FALLBACK).chain(fitting).map(estimate).collect()
}

template! {
    struct MainLoop in "matmul.cl" with Gemm {
        ITEM_M: usize,
        ITEM_N: usize,
        SLICES: usize,
        PAD: usize,
        UNROLL: usize,
        widen: String,
        locate_tile: Code,
    }
}

pub fn generate(step: &Step, matmul: &Matmul, epilogue: &Kernel, tiling: &Tiling) -> DeviceFunction {
    let builder = Builder::new(step, matmul, epilogue, tiling.tile());
    let dtype = operand_dtype(step, matmul);
    let main_loop = MainLoop {
        ITEM_M: tiling.item_m,
        ITEM_N: tiling.item_n,
        SLICES: tiling.slices,
        PAD: tiling.padding(),
        UNROLL: if tiling.item_m > VECTOR { 2 } else { 1 },
        widen: if dtype == matmul.dtype { String::new() } else { format!("from_{dtype}x4") },
        locate_tile: builder.locate_tile(),
    };
    builder.finish(main_loop.fill(&builder.gemm), tiling.group_size(), tiling.local_bytes(matmul.dtype))
}

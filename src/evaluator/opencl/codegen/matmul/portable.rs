//! The register-tiled matmul that every device can run: its tilings, their cost model, and its main loop.

use super::{Builder, Estimate, Gemm, MainLoop, Tile, any_tiling, operand_dtype};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::c;
use crate::evaluator::opencl::codegen::extents::Form;
use crate::evaluator::opencl::codegen::function::DeviceFunction;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::codegen::{GROUP_SIZE, Variant};
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Matmul, Step};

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

/// A square tiling for each order of sums that the others have: with 1, 4 and 16 slices.
pub(super) const SQUARE_TILINGS: [Tiling; 3] = [
    Tiling { m: 64, n: 64, k: 16, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 32, n: 32, k: 32, item_m: 4, item_n: 4, slices: 4 },
    Tiling { m: 16, n: 16, k: 64, item_m: 4, item_n: 4, slices: 16 },
];

/// From this many multiply-adds on, a product is worth a general kernel of its own tiling.
const MIN_WORK_FOR_OWN_TILING: usize = 1 << 30;

const TILINGS: &[Tiling] = &[
    SQUARE_TILINGS[2],
    SQUARE_TILINGS[1],
    Tiling { m: 64, n: 16, k: 32, item_m: 4, item_n: 4, slices: 4 },
    Tiling { m: 16, n: 64, k: 32, item_m: 4, item_n: 4, slices: 4 },
    Tiling { m: 256, n: 16, k: 8, item_m: 4, item_n: 4, slices: 1 },
    Tiling { m: 256, n: 32, k: 8, item_m: 8, item_n: 4, slices: 1 },
    Tiling { m: 64, n: 64, k: 8, item_m: 4, item_n: 4, slices: 1 },
    SQUARE_TILINGS[0],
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

    pub(super) fn tile(&self) -> Tile {
        Tile { m: self.m, n: self.n, k: self.k, loaders: self.group_size(), load_width: VECTOR, panel: None }
    }

    pub fn geometry(&self, matmul: &Matmul) -> Geometry {
        self.tile().geometry(matmul, self.group_size())
    }

    /// The elements that follow every fourth line of a local tile, against bank conflicts.
    pub(super) fn padding(&self) -> usize {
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

/// The tilings that fit the device, for sums in `dtype`.
pub fn fitting(dtype: DType, limits: &Limits) -> impl Iterator<Item = Tiling> {
    let tilings = if limits.max_work_group_size < GROUP_SIZE { SMALL_TILINGS } else { TILINGS };
    let others = tilings.iter().copied().filter(move |tiling| tiling.fits(dtype, limits));
    std::iter::once(FALLBACK).chain(others)
}

pub(super) fn estimates(matmul: &Matmul, limits: &Limits) -> Vec<Estimate> {
    let estimate =
        |tiling: Tiling| Estimate { variant: Variant::Matmul(tiling), cycles: tiling.cycles(matmul, limits) };
    fitting(matmul.dtype, limits).map(estimate).collect()
}

template! {
    struct OwnTiling in "matmul.cl" with Gemm {
        ITEM_M: usize,
        ITEM_N: usize,
        SLICES: usize,
        PAD: usize,
        UNROLL: usize,
        widen: &'static str,
    }
}

impl MainLoop for OwnTiling {
    fn code(&self, gemm: &Gemm) -> Code {
        self.fill(gemm)
    }
}

/// The function that turns a vector of an operand into one of the type of the sums.
pub(super) fn widen(step: &Step, matmul: &Matmul) -> &'static str {
    c::widen_vector(operand_dtype(step, matmul))
}

pub fn generate<'a>(step: &'a Step, matmul: &Matmul, tiling: &Tiling, form: Form) -> DeviceFunction<'a> {
    let main_loop = OwnTiling {
        ITEM_M: tiling.item_m,
        ITEM_N: tiling.item_n,
        SLICES: tiling.slices,
        PAD: tiling.padding(),
        UNROLL: if tiling.item_m > VECTOR { 2 } else { 1 },
        widen: widen(step, matmul),
    };
    let builder = Builder::new(step, matmul, tiling.tile(), form);
    builder.finish(main_loop, tiling.geometry(matmul), tiling.local_bytes(matmul.dtype))
}

/// Each result is one sum along k for each slice, whatever the tile's sides. So a square tiling with as many
/// slices gives the same bits, and one kernel runs all of those.
pub fn general<'a>(
    step: &'a Step,
    matmul: &Matmul,
    tiling: &Tiling,
    limits: &Limits,
    choice: usize,
) -> Option<DeviceFunction<'a>> {
    let has_same_order =
        |square: &&Tiling| square.slices == tiling.slices && (square.slices == 1 || square.k == tiling.k);
    let square =
        SQUARE_TILINGS.iter().find(has_same_order).filter(|_| any_tiling::fits(matmul.dtype, limits));
    let work =
        |tiling: &Tiling| (tiling.tile().count(matmul) * tiling.m * tiling.n).saturating_mul(matmul.split_k);
    let is_small = |square: &Tiling| {
        let is_mostly_padding = work(square) / 3 >= work(tiling);
        work(square) < MIN_WORK_FOR_OWN_TILING / if is_mostly_padding { 16 } else { 1 }
    };
    match (square, choice + usize::from(square.is_some_and(is_small))) {
        (_, 0) => Some(generate(step, matmul, tiling, Form::General)),
        (Some(square), 1) => Some(any_tiling::generate(step, matmul, square)),
        _ => None,
    }
}

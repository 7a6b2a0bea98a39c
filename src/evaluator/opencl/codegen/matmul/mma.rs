//! The matmul of 16-bit operands on the tensor cores of NVIDIA's GPUs from Ampere on: its tilings, their cost
//! model, and its main loop of `cp.async`, `ldmatrix` and `mma.sync`.

use super::operand::{CP_ASYNC_WIDTH, suits_cp_async};
use super::{ACC_PAD, Builder, Estimate, Gemm, MainLoop, Tile, operand_dtype};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::c::ptx_type;
use crate::evaluator::opencl::codegen::entry::MAX_LOCAL_BYTES_FOR_TWO_GROUPS;
use crate::evaluator::opencl::codegen::extents::Form;
use crate::evaluator::opencl::codegen::function::DeviceFunction;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::codegen::{GROUP_SIZE, Variant};
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Matmul, Step};

const WARPS: usize = GROUP_SIZE / 32;
/// The part of the inner dimension that one `mma.sync` takes.
const MMA_K: usize = 16;
const MIN_STAGES: usize = 2;
/// With fewer, shallower k-tiles are faster.
const MIN_DEEP_STAGES: usize = 3;
const MAX_STAGES: usize = 4;
/// The accumulators of a larger tile leave no registers for a second group on its compute unit.
const MAX_RESULTS_FOR_TWO_GROUPS: usize = 128 * 128;

/// A group's tile, and the depth of its pipeline.
#[derive(Clone, Copy, PartialEq)]
pub struct Tiling {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub stages: usize,
}

/// The shape of a tile, with the clock cycles that it is expected to take for each [`MMA_K`]. They follow from an
/// A100's 1,024 multiply-adds a cycle, and the loads that smaller tiles repeat.
struct Shape {
    m: usize,
    n: usize,
    cycles: usize,
}

const SHAPES: [Shape; 5] = [
    Shape { m: 128, n: 256, cycles: 600 },
    Shape { m: 128, n: 128, cycles: 330 },
    Shape { m: 128, n: 64, cycles: 210 },
    Shape { m: 64, n: 128, cycles: 210 },
    Shape { m: 64, n: 64, cycles: 130 },
];

/// What a tile takes besides its main loop and its results.
const CYCLES_PER_TILE: usize = 2000;
const RESULTS_PER_CYCLE: usize = 8;

impl Tiling {
    /// The deepest pipeline that the device has room for, if any.
    fn of(&Shape { m, n, .. }: &Shape, limits: &Limits) -> Option<Tiling> {
        let all = limits.max_static_local_size;
        let is_reported = all <= limits.local_mem_size;
        let room = if is_reported || m * n > MAX_RESULTS_FOR_TWO_GROUPS {
            all
        } else {
            (all / 2).min(MAX_LOCAL_BYTES_FOR_TWO_GROUPS)
        };
        let with_depth = |k| {
            let stages = room / Tiling { m, n, k, stages: 1 }.pipeline_bytes();
            Tiling { m, n, k, stages: stages.min(MAX_STAGES) }
        };
        let deep = with_depth(64);
        let tiling = if deep.stages >= MIN_DEEP_STAGES { deep } else { with_depth(32) };
        (tiling.stages >= MIN_STAGES).then_some(tiling)
    }

    fn tile(&self) -> Tile {
        Tile { m: self.m, n: self.n, k: self.k, loaders: GROUP_SIZE, load_width: CP_ASYNC_WIDTH, panel: None }
    }

    pub fn geometry(&self, matmul: &Matmul) -> Geometry {
        self.tile().geometry(matmul, GROUP_SIZE)
    }

    fn pipeline_bytes(&self) -> usize {
        self.stages * (self.m + self.n) * self.k * size_of::<u16>()
    }
}

/// The tilings that can serve, from the largest down.
pub(super) fn estimates(matmul: &Matmul, dtype: DType, limits: &Limits) -> Vec<Estimate> {
    if !matches!(dtype, DType::F16 | DType::BF16) || !suits_cp_async(matmul) {
        return Vec::new();
    }
    let estimate = |shape: &Shape| {
        let tiling = Tiling::of(shape, limits)?;
        let tile = tiling.tile();
        let main_loop = tile.k_iters(matmul) * tile.k / MMA_K * shape.cycles;
        let per_tile = main_loop + CYCLES_PER_TILE + tile.m * tile.n / RESULTS_PER_CYCLE;
        let cycles = tile.tiles_per_unit(matmul, limits) * per_tile;
        Some(Estimate { variant: Variant::MmaMatmul(tiling), cycles })
    };
    SHAPES.iter().filter_map(estimate).collect()
}

template! {
    struct MmaMainLoop in "mma_matmul.cl" with Gemm {
        WARPS_M: usize,
        WARPS_N: usize,
        STAGES: usize,
        MMA_TYPE: &'static str,
        ACC_PAD: usize,
    }
}

impl MainLoop for MmaMainLoop {
    fn code(&self, gemm: &Gemm) -> Code {
        self.fill(gemm)
    }
}

pub fn generate<'a>(step: &'a Step, matmul: &Matmul, tiling: &Tiling, form: Form) -> DeviceFunction<'a> {
    // The squarer a warp's part is, the fewer fragments it loads.
    let warps_m = if tiling.m > tiling.n { 4 } else { 2 };
    let main_loop = MmaMainLoop {
        WARPS_M: warps_m,
        WARPS_N: WARPS / warps_m,
        STAGES: tiling.stages,
        MMA_TYPE: ptx_type(operand_dtype(step, matmul)),
        ACC_PAD,
    };
    let results_bytes = tiling.m / warps_m * (tiling.n + ACC_PAD) * size_of::<f32>();
    let local_bytes = tiling.pipeline_bytes().max(results_bytes);
    Builder::new(step, matmul, tiling.tile(), form).finish(main_loop, tiling.geometry(matmul), local_bytes)
}

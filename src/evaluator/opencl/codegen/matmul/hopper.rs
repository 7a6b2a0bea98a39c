//! The matmuls on the tensor cores of NVIDIA's Hopper GPUs: their tilings, cost model and main loops.
//!
//! 16-bit and float32 operands take a warp-specialised `wgmma` kernel, in which producer warpgroups fill a
//! pipeline of shared-memory stages for consumer warpgroups. Float32 is split into three bfloat16 terms on
//! the way. `wgmma` has no float64, so that takes a double-buffered `mma.sync` kernel.

use super::operand::{CP_ASYNC_WIDTH, suits_cp_async};
use super::{ACC_PAD, Builder, Estimate, Gemm, MainLoop, Tile, operand_dtype};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::Variant;
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::c::ptx_type;
use crate::evaluator::opencl::codegen::extents::Form;
use crate::evaluator::opencl::codegen::function::DeviceFunction;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Matmul, Step};

pub(super) const WARPGROUP: usize = 128;
/// The rows of the result that one `wgmma`, and so one consumer warpgroup, computes.
const WGMMA_M: usize = 64;
const WGMMA_GROUP_SIZE: usize = 3 * WARPGROUP;
/// A static array may be this large, though the device reports 48 KB.
const MAX_PIPELINE_BYTES: usize = 200 << 10;
const MAX_STAGES: usize = 6;
/// Room for the mbarriers, and for the stages after them to start at a multiple of 1,024 bytes.
pub(super) const BARRIER_BYTES: usize = 2048;

const FLOAT64_GROUP_SIZE: usize = 256;
const FLOAT64_STAGES: usize = 2;
/// The elements that follow each line of an operand's tile, against bank conflicts.
const FLOAT64_PAD: usize = 4;

/// A group's tile, and the depth of its pipeline. The tile's `k` follows from the dtype.
#[derive(Clone, Copy, PartialEq)]
pub struct Tiling {
    pub m: usize,
    pub n: usize,
    pub stages: usize,
}

/// The shape of a tile, with the clock cycles that one iteration of its main loop takes.
struct Shape {
    m: usize,
    n: usize,
    cycles_per_k_iter: usize,
}

const FLOAT64_SHAPES: &[Shape] = &[
    Shape { m: 128, n: 128, cycles_per_k_iter: 2500 },
    Shape { m: 64, n: 128, cycles_per_k_iter: 1450 },
    Shape { m: 64, n: 64, cycles_per_k_iter: 900 },
];

const FLOAT32_SHAPES: &[Shape] = &[
    Shape { m: 128, n: 128, cycles_per_k_iter: 2150 },
    Shape { m: 128, n: 64, cycles_per_k_iter: 1500 },
    Shape { m: 64, n: 128, cycles_per_k_iter: 1350 },
    Shape { m: 64, n: 64, cycles_per_k_iter: 1000 },
];

const HALF_SHAPES: &[Shape] = &[
    Shape { m: 128, n: 256, cycles_per_k_iter: 1250 },
    Shape { m: 128, n: 128, cycles_per_k_iter: 780 },
    Shape { m: 128, n: 64, cycles_per_k_iter: 570 },
    Shape { m: 64, n: 128, cycles_per_k_iter: 470 },
    Shape { m: 64, n: 64, cycles_per_k_iter: 370 },
];

/// What a tile takes besides its main loop and its results.
const CYCLES_PER_TILE: usize = 3500;
pub(super) const RESULTS_PER_CYCLE: usize = 8;

fn tile(dtype: DType, m: usize, n: usize) -> Tile {
    let producers = WGMMA_GROUP_SIZE - m / WGMMA_M * WARPGROUP;
    match dtype {
        DType::F64 => Tile { m, n, k: 16, loaders: FLOAT64_GROUP_SIZE, load_width: VECTOR, panel: None },
        DType::F32 => Tile { m, n, k: 32, loaders: producers, load_width: VECTOR, panel: None },
        _ => Tile { m, n, k: 64, loaders: producers, load_width: CP_ASYNC_WIDTH, panel: None },
    }
}

impl Tiling {
    pub fn geometry(&self, step: &Step, matmul: &Matmul) -> Geometry {
        let dtype = operand_dtype(step, matmul);
        let group_size = if dtype == DType::F64 { FLOAT64_GROUP_SIZE } else { WGMMA_GROUP_SIZE };
        tile(dtype, self.m, self.n).geometry(matmul, group_size)
    }
}

/// How many 16-bit numbers stand for one element.
fn terms(dtype: DType) -> usize {
    if dtype == DType::F32 { 3 } else { 1 }
}

fn stage_bytes(dtype: DType, tile: Tile) -> usize {
    terms(dtype) * (tile.m + tile.n) * tile.k * size_of::<u16>()
}

/// The tilings that can serve.
pub(super) fn estimates(matmul: &Matmul, dtype: DType, limits: &Limits) -> Vec<Estimate> {
    let shapes = match dtype {
        DType::F64 => FLOAT64_SHAPES,
        DType::F32 => FLOAT32_SHAPES,
        DType::F16 | DType::BF16 if suits_cp_async(matmul) => HALF_SHAPES,
        _ => &[],
    };
    let estimate = |&Shape { m, n, cycles_per_k_iter }: &Shape| {
        let tile = tile(dtype, m, n);
        let stages = match dtype {
            DType::F64 => FLOAT64_STAGES,
            _ => (MAX_PIPELINE_BYTES / stage_bytes(dtype, tile)).min(MAX_STAGES),
        };
        let waves = tile.tiles_per_unit(matmul, limits);
        let per_wave = tile.k_iters(matmul) * cycles_per_k_iter + CYCLES_PER_TILE + m * n / RESULTS_PER_CYCLE;
        Estimate { variant: Variant::HopperMatmul(Tiling { m, n, stages }), cycles: waves * per_wave }
    };
    shapes.iter().map(estimate).collect()
}

pub fn generate<'a>(step: &'a Step, matmul: &Matmul, tiling: &Tiling, form: Form) -> DeviceFunction<'a> {
    let dtype = operand_dtype(step, matmul);
    let tile = tile(dtype, tiling.m, tiling.n);
    let builder = Builder::new(step, matmul, tile, form);
    let geometry = tiling.geometry(step, matmul);
    if dtype == DType::F64 {
        builder.finish(Float64MainLoop { PAD: FLOAT64_PAD }, geometry, float64_local_bytes(tile))
    } else {
        let main_loop = Wgmma { dtype, producers: tile.loaders, stages: tiling.stages };
        builder.finish(main_loop, geometry, wgmma_local_bytes(dtype, tile, tiling.stages))
    }
}

template! {
    struct Float64MainLoop in "hopper_float64.cl" with Gemm {
        PAD: usize,
    }
}

impl MainLoop for Float64MainLoop {
    fn code(&self, gemm: &Gemm) -> Code {
        self.fill(gemm)
    }
}

fn float64_local_bytes(Tile { m, n, k, .. }: Tile) -> usize {
    let stage_len = (m + n + 2 * FLOAT64_PAD) * (k + FLOAT64_PAD);
    FLOAT64_STAGES * stage_len * size_of::<f64>()
}

template! {
    struct WgmmaMainLoop in "hopper_matmul.cl" with Gemm {
        PRODUCERS: usize,
        STAGES: usize,
        TERMS: usize,
        ACC_LEN: usize,
        ACC_PAD: usize,
        WGMMA_TYPE: &'static str,
        acc_operands: String,
        wgmma_operands: String,
        wgmma_transposes: String,
    }
}

#[derive(Hash)]
struct Wgmma {
    dtype: DType,
    producers: usize,
    stages: usize,
}

/// The parts of the `asm` of a `wgmma` that depend on its tile.
pub(super) struct WgmmaOperands {
    /// The array `acc`, as operands.
    pub accumulators: String,
    /// The numbers of those operands, and of the two descriptors that follow them.
    pub numbers: String,
    /// The instruction's flags for operands that are not k-major.
    pub transposes: String,
}

fn accumulators_per_item(gemm: &Gemm) -> usize {
    WGMMA_M * gemm.TILE_N / WARPGROUP
}

impl WgmmaOperands {
    pub fn of(gemm: &Gemm) -> WgmmaOperands {
        let len = accumulators_per_item(gemm);
        let accumulators: Vec<String> = (0..len).map(|i| format!("\"+f\"(acc[{i}])")).collect();
        let numbers: Vec<String> = (0..len).map(|i| format!("%{i}")).collect();
        WgmmaOperands {
            accumulators: accumulators.join(", "),
            numbers: format!("{{{}}}, %{len}, %{}", numbers.join(", "), len + 1),
            transposes: format!("{}, {}", u8::from(!gemm.A_IS_K_MAJOR), u8::from(!gemm.B_IS_K_MAJOR)),
        }
    }
}

impl MainLoop for Wgmma {
    fn code(&self, gemm: &Gemm) -> Code {
        let operands = WgmmaOperands::of(gemm);
        let template = WgmmaMainLoop {
            PRODUCERS: self.producers,
            STAGES: self.stages,
            TERMS: terms(self.dtype),
            ACC_LEN: accumulators_per_item(gemm),
            ACC_PAD,
            WGMMA_TYPE: ptx_type(self.dtype),
            acc_operands: operands.accumulators,
            wgmma_operands: operands.numbers,
            wgmma_transposes: operands.transposes,
        };
        template.fill(gemm)
    }
}

fn wgmma_local_bytes(dtype: DType, tile: Tile, stages: usize) -> usize {
    let pipeline_bytes = stages * stage_bytes(dtype, tile);
    let results_bytes = tile.m * (tile.n + ACC_PAD) * size_of::<f32>();
    BARRIER_BYTES + pipeline_bytes.max(results_bytes)
}

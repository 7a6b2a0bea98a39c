//! The matmuls on the tensor cores of NVIDIA's Hopper GPUs: their tilings, cost model and main loops.
//!
//! 16-bit and float32 operands take a warp-specialised `wgmma` kernel, in which producer warpgroups fill a
//! pipeline of shared-memory stages for consumer warpgroups. Float32 is split into three bfloat16 terms on
//! the way. `wgmma` has no float64, so that takes a double-buffered `mma.sync` kernel.

use super::{Builder, Estimate, Gemm, Tile, operand, operand_dtype};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::codegen::{DeviceFunction, Variant};
use crate::plan::{Kernel, Matmul, Step};

const WARPGROUP: usize = 128;
/// The rows of the result that one `wgmma`, and so one consumer warpgroup, computes.
const WGMMA_M: usize = 64;
const WGMMA_GROUP_SIZE: usize = 3 * WARPGROUP;
/// The 16-bit elements that one `cp.async` copies.
const CP_ASYNC_WIDTH: usize = 8;
/// A static array may be this large, though the device reports 48 KB.
const MAX_PIPELINE_BYTES: usize = 200 << 10;
const MAX_STAGES: usize = 6;
/// Room for the mbarriers, and for the stages after them to start at a multiple of 1,024 bytes.
const BARRIER_BYTES: usize = 2048;
/// The elements that follow each row of results in shared memory, against bank conflicts.
const ACC_PAD: usize = 8;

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
const RESULTS_PER_CYCLE: usize = 8;

fn tile(dtype: DType, m: usize, n: usize) -> Tile {
    let producers = WGMMA_GROUP_SIZE - m / WGMMA_M * WARPGROUP;
    match dtype {
        DType::F64 => Tile { m, n, k: 16, loaders: FLOAT64_GROUP_SIZE, load_width: VECTOR },
        DType::F32 => Tile { m, n, k: 32, loaders: producers, load_width: VECTOR },
        _ => Tile { m, n, k: 64, loaders: producers, load_width: CP_ASYNC_WIDTH },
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
    let suits_cp_async = || matmul.operands.iter().all(|operand| operand.is_vectorizable(CP_ASYNC_WIDTH));
    let shapes = match dtype {
        DType::F64 => FLOAT64_SHAPES,
        DType::F32 => FLOAT32_SHAPES,
        DType::F16 | DType::BF16 if suits_cp_async() => HALF_SHAPES,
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

pub fn generate(step: &Step, matmul: &Matmul, epilogue: &Kernel, tiling: &Tiling) -> DeviceFunction {
    let dtype = operand_dtype(step, matmul);
    let builder = Builder::new(step, matmul, epilogue, tile(dtype, tiling.m, tiling.n));
    if dtype == DType::F64 { float64(&builder) } else { wgmma(&builder, dtype, tiling.stages) }
}

template! {
    struct Float64MainLoop in "hopper_float64.cl" with Gemm {
        PAD: usize,
        locate_tile: Code,
    }
}

fn float64(builder: &Builder) -> DeviceFunction {
    let Tile { m, n, k, .. } = builder.tile;
    let main_loop = Float64MainLoop { PAD: FLOAT64_PAD, locate_tile: builder.locate_tile() };
    let stage_len = (m + n + 2 * FLOAT64_PAD) * (k + FLOAT64_PAD);
    let local_bytes = FLOAT64_STAGES * stage_len * size_of::<f64>();
    builder.finish(main_loop.fill(&builder.gemm), FLOAT64_GROUP_SIZE, local_bytes)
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
        a_is_ragged: bool,
        b_is_ragged: bool,
        locate_tile: Code,
    }
}

fn wgmma(builder: &Builder, dtype: DType, stages: usize) -> DeviceFunction {
    let tile = builder.tile;
    let acc_len = WGMMA_M * tile.n / WARPGROUP;
    let acc_operands: Vec<String> = (0..acc_len).map(|i| format!("\"+f\"(acc[{i}])")).collect();
    let acc_numbers: Vec<String> = (0..acc_len).map(|i| format!("%{i}")).collect();
    let [transpose_a, transpose_b] = builder.matmul.operands.each_ref().map(|operand| !operand.is_k_major());
    let [a, b] = operand::both(builder.matmul, tile);
    let main_loop = WgmmaMainLoop {
        PRODUCERS: tile.loaders,
        STAGES: stages,
        TERMS: terms(dtype),
        ACC_LEN: acc_len,
        ACC_PAD,
        WGMMA_TYPE: if dtype == DType::F16 { "f16" } else { "bf16" },
        acc_operands: acc_operands.join(", "),
        wgmma_operands: format!("{{{}}}, %{acc_len}, %{}", acc_numbers.join(", "), acc_len + 1),
        wgmma_transposes: format!("{}, {}", u8::from(transpose_a), u8::from(transpose_b)),
        a_is_ragged: a.is_ragged(tile.load_width),
        b_is_ragged: b.is_ragged(tile.load_width),
        locate_tile: builder.locate_tile(),
    };
    let pipeline_bytes = stages * stage_bytes(dtype, tile);
    let results_bytes = tile.m * (tile.n + ACC_PAD) * size_of::<f32>();
    let local_bytes = BARRIER_BYTES + pipeline_bytes.max(results_bytes);
    builder.finish(main_loop.fill(&builder.gemm), WGMMA_GROUP_SIZE, local_bytes)
}

//! The persistent matmul of 16-bit operands on Hopper: its tilings, their cost model, and its main loop.
//!
//! A group takes one tile after another, and runs each one's epilogue during the next one's products. That pays
//! where the inner dimension is short or the epilogue long, as in most layers of a network.

use super::hopper::{BARRIER_BYTES, RESULTS_PER_CYCLE, WARPGROUP, WgmmaOperands};
use super::operand::CP_ASYNC_WIDTH;
use super::{ACC_PAD, Builder, Estimate, Gemm, MainLoop, Tile, operand_dtype};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::addressing::VECTOR;
use crate::evaluator::opencl::codegen::extents::Form;
use crate::evaluator::opencl::codegen::function::DeviceFunction;
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::codegen::{CoreUse, Machine, Variant, c};
use crate::evaluator::opencl::geometry::Geometry;
use crate::graph::{Binary, Unary};
use crate::plan::{Inst, Kernel, Level, Matmul, Opcode, Step};

const TILE_M: usize = 128;
const TILE_K: usize = 64;
/// The columns whose 16-bit elements fill a line of shared memory's swizzle.
const PANEL: usize = 64;
/// Each takes a compilation to try.
const MAX_VARIANTS: usize = 2;
const MIN_STAGES: usize = 3;
const MAX_STAGES: usize = 6;
const WARP_SIZE: usize = 32;
const CONSUMER_WARPS: usize = TILE_M / 16;

#[derive(Clone, Copy, PartialEq)]
pub struct Tiling {
    pub n: usize,
    pub stages: usize,
    /// Whether the bulk tensor copy engine loads the operands.
    pub uses_tma: bool,
}

/// The width of a tile, with the clock cycles that one iteration of its main loop takes with each kind of copy.
struct Shape {
    n: usize,
    with_tma: usize,
    /// `None` if such a producer would leave no warps for the epilogue.
    with_cp_async: Option<usize>,
}

const SHAPES: [Shape; 4] = [
    Shape { n: 256, with_tma: 1190, with_cp_async: None },
    Shape { n: 192, with_tma: 880, with_cp_async: Some(1000) },
    Shape { n: 128, with_tma: 700, with_cp_async: Some(800) },
    Shape { n: 64, with_tma: 570, with_cp_async: Some(650) },
];

/// What a group takes besides its tiles.
const CYCLES_PER_GROUP: usize = 5000;
/// What a tile takes besides its main loop and its results.
const CYCLES_PER_TILE: usize = 300;
/// From the accumulators to shared memory, while the tensor cores wait.
const STORED_RESULTS_PER_CYCLE: usize = 32;

/// The clock cycles that an item takes for one result. Too few warps run an epilogue to hide each other's latencies,
/// so its time falls in proportion to their number.
fn latency(epilogue: &Kernel) -> usize {
    const TO_READ_AND_STORE: usize = 25;

    let of_inst = |inst: &Inst| match inst.opcode {
        Opcode::Load(..) => 15,
        Opcode::Unary(Unary::Sigmoid | Unary::Exp) => 40,
        // These branch, which keeps an item's results from overlapping.
        Opcode::Binary(Binary::Div) => 110,
        _ if inst.cost() > 1 => 110,
        _ => 3 * inst.cost(),
    };
    let levels = epilogue.levels();
    let varying = epilogue.insts().iter().zip(levels).filter(|(_, level)| *level != Level::Uniform);
    TO_READ_AND_STORE + varying.map(|(inst, _)| of_inst(inst)).sum::<usize>()
}

/// The clock cycles of an epilogue that a whole group runs, with nothing to overlap it.
fn exposed_cycles(epilogue: &Kernel, results: usize) -> usize {
    const RESULTS_IN_FLIGHT: usize = 300;

    results * latency(epilogue) / RESULTS_IN_FLIGHT
}

impl Tiling {
    fn tile(&self) -> Tile {
        let load_width = CP_ASYNC_WIDTH;
        Tile { m: TILE_M, n: self.n, k: TILE_K, loaders: WARPGROUP, load_width, panel: Some(PANEL) }
    }

    /// As many as can each have the registers that a consumer needs: 168, 128 or 96. `setmaxnreg` would allow no
    /// more, since the assembler holds each `wgmma` to the registers that a kernel starts with.
    fn warps(&self) -> usize {
        match self.n {
            256 => 12,
            192 => 16,
            _ => 20,
        }
    }

    fn producer_warps(&self) -> usize {
        if self.uses_tma { 1 } else { WARPGROUP / WARP_SIZE }
    }

    fn epilogue_warps(&self) -> usize {
        self.warps() - CONSUMER_WARPS - self.producer_warps()
    }

    fn local_bytes(&self, results: DType) -> usize {
        let stage_bytes = (TILE_M + self.n) * TILE_K * size_of::<u16>();
        BARRIER_BYTES + self.stages * stage_bytes + TILE_M * (self.n + ACC_PAD) * results.width()
    }

    /// How many vectors of the epilogue an item has in flight: one or more in each panel.
    fn unroll(&self, epilogue: &Kernel) -> usize {
        /// A longer epilogue takes long to compile.
        const MAX_SHORT_LEN: usize = 16;

        let wanted = if epilogue.insts().len() <= MAX_SHORT_LEN { 8 } else { 4 };
        let panels = self.n / PANEL;
        wanted / panels * panels
    }

    fn cycles(&self, cycles_per_k_iter: usize, matmul: &Matmul, epilogue: &Kernel, limits: &Limits) -> usize {
        let results = TILE_M * self.n;
        let results_at_once = self.unroll(epilogue) * VECTOR;
        let rounds = results.div_ceil(self.epilogue_warps() * WARP_SIZE * results_at_once);
        let own_epilogue = rounds * results_at_once * latency(epilogue);
        let main_loop = self.tile().k_iters(matmul) * cycles_per_k_iter;
        let tiles = self.tile().tiles_per_unit(matmul, limits);
        let overlapped = (tiles - 1) * main_loop.max(own_epilogue);
        let handovers = tiles * (CYCLES_PER_TILE + results / STORED_RESULTS_PER_CYCLE);
        CYCLES_PER_GROUP + main_loop + overlapped + handovers + exposed_cycles(epilogue, results)
    }
}

/// The dtype in which results wait for the epilogue: the operands', if that is all that it does with them.
fn results_dtype(epilogue: &Kernel, operands: DType) -> DType {
    let insts = epilogue.insts();
    let is_result = |reg: usize| insts[reg].opcode == Opcode::Accumulator;
    let mut readers = insts.iter().filter(|inst| inst.args.iter().any(|&arg| is_result(arg)));
    let is_rounded = readers.all(|inst| inst.opcode == Opcode::Narrow(operands));
    let is_stored = epilogue.stores.iter().any(|store| is_result(store.value));
    if is_rounded && !is_stored { operands } else { DType::F32 }
}

/// Whether each operand is one matrix whose lines follow each other.
fn suits_tma(matmul: &Matmul) -> bool {
    let has_lines = |position: usize| {
        let operand = &matmul.operands[position];
        let outer_extent = [matmul.m, matmul.n][position];
        match operand.as_matrix() {
            Some([pitch, 1]) => pitch >= matmul.k as isize,
            Some([1, pitch]) => pitch >= outer_extent as isize,
            _ => false,
        }
    };
    let has_int_coordinates = matmul.m.max(matmul.n).max(matmul.k) < 1 << 30;
    matmul.batch == 1 && has_int_coordinates && has_lines(0) && has_lines(1)
}

/// The tilings that can serve, from the widest down.
pub(super) fn estimates(step: &Step, matmul: &Matmul, limits: &Limits, uses_tma: bool) -> Vec<Estimate> {
    let epilogue = step.task.kernel().expect("a matmul has an epilogue");
    let results = results_dtype(epilogue, operand_dtype(step, matmul));
    let estimate = |shape: &Shape| {
        let cycles_per_k_iter = if uses_tma { shape.with_tma } else { shape.with_cp_async? };
        let with_stages = |stages| Tiling { n: shape.n, stages, uses_tma };
        let fits = |tiling: &Tiling| tiling.local_bytes(results) <= limits.max_static_local_size;
        let tiling = (MIN_STAGES..=MAX_STAGES).rev().map(with_stages).find(fits)?;
        let cycles = tiling.cycles(cycles_per_k_iter, matmul, epilogue, limits);
        Some(Estimate { variant: Variant::PersistentMatmul(tiling), cycles })
    };
    SHAPES.iter().filter_map(estimate).collect()
}

/// The fastest few that are expected to beat the best of `hopper`'s kernels, which takes `rival_cycles`.
pub(super) fn variants(step: &Step, matmul: &Matmul, machine: Machine, rival_cycles: usize) -> Vec<Variant> {
    let dtype = operand_dtype(step, matmul);
    if dtype.width() != size_of::<u16>() {
        return Vec::new();
    }
    // That estimate takes every epilogue to be a short one.
    let epilogue = step.task.kernel().expect("a matmul has an epilogue");
    let results = matmul.products() * matmul.m * matmul.n / machine.limits.compute_units.max(1);
    let cycles_to_beat = rival_cycles + exposed_cycles(epilogue, results) - results / RESULTS_PER_CYCLE;
    let gaining = |uses_tma: bool| {
        let mut estimates = estimates(step, matmul, machine.limits, uses_tma);
        estimates.retain(|estimate| estimate.cycles < cycles_to_beat);
        estimates.sort_by_key(|estimate| estimate.cycles);
        let may_run = !estimates.is_empty()
            && (machine.has_tensor_cores)(CoreUse::PersistentMatmul { dtype, uses_tma });
        may_run.then_some(estimates)
    };
    let with_tma = if suits_tma(matmul) { gaining(true) } else { None };
    let estimates = with_tma.or_else(|| gaining(false)).unwrap_or_default();
    estimates.into_iter().take(MAX_VARIANTS).map(|estimate| estimate.variant).collect()
}

template! {
    struct PersistentMainLoop in "hopper_persistent.cl" with Gemm {
        STAGES: usize,
        PRODUCER_WARPS: usize,
        EPILOGUE_WARPS: usize,
        USES_TMA: usize,
        tile_count: usize,
        groups: usize,
        Result: &'static str,
        Pair: &'static str,
        pack: String,
        widen: &'static str,
        ACC_PAD: usize,
        UNROLL: usize,
        WGMMA_TYPE: &'static str,
        acc_operands: String,
        wgmma_operands: String,
        wgmma_transposes: String,
    }
}

impl MainLoop for PersistentMainLoop {
    fn code(&self, gemm: &Gemm) -> Code {
        self.fill(gemm)
    }
}

pub fn generate<'a>(step: &'a Step, matmul: &Matmul, tiling: &Tiling, limits: &Limits) -> DeviceFunction<'a> {
    let dtype = operand_dtype(step, matmul);
    let epilogue = step.task.kernel().expect("a matmul has an epilogue");
    let results = results_dtype(epilogue, dtype);
    let is_packed = results != DType::F32;
    let builder = Builder::new(step, matmul, tiling.tile(), Form::Specialised);
    let tile_count = tiling.tile().count(matmul);
    let groups = tile_count.min(limits.compute_units);
    let wgmma = WgmmaOperands::of(&builder.parts.gemm);
    let main_loop = PersistentMainLoop {
        STAGES: tiling.stages,
        PRODUCER_WARPS: tiling.producer_warps(),
        EPILOGUE_WARPS: tiling.epilogue_warps(),
        USES_TMA: tiling.uses_tma.into(),
        tile_count,
        groups,
        Result: c::storage_type(results),
        Pair: if is_packed { "uint" } else { "float2" },
        pack: if is_packed { format!("pack_{}", c::ptx_type(dtype)) } else { "(float2)".into() },
        widen: c::widen_vector(results),
        ACC_PAD,
        UNROLL: tiling.unroll(epilogue),
        WGMMA_TYPE: c::ptx_type(dtype),
        acc_operands: wgmma.accumulators,
        wgmma_operands: wgmma.numbers,
        wgmma_transposes: wgmma.transposes,
    };
    builder.finish(
        main_loop,
        Geometry::groups(groups, tiling.warps() * WARP_SIZE),
        tiling.local_bytes(results),
    )
}

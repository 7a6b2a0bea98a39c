//! Chooses a matmul's kernel for its shape and the device, and writes the parts that all such kernels share.
//!
//! A kernel is put together from four templates: a loader for each operand (`matmul_operand.cl`), the fused
//! epilogue (`matmul_epilogue.cl`), the map from groups to tiles (`matmul_tile.cl`), and a main loop. Each
//! family of kernels, `portable` and `hopper`, brings its main loop, its tilings and a cost model for them.

pub mod hopper;
mod operand;
pub mod portable;

use super::addressing::{Addressing, VECTOR};
use super::emit::Emitter;
use super::entry::Signature;
use super::template::{Code, arguments, template};
use super::{DeviceFunction, Machine, Variant, buffer_dtype, c};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, Matmul, Operand, Step, Task};

/// Each variant takes a compilation to try.
const MAX_VARIANTS: usize = 6;

/// The part of a product that a group computes, and how its operands are loaded.
#[derive(Clone, Copy)]
struct Tile {
    m: usize,
    n: usize,
    /// How much of the inner dimension one iteration of the main loop takes.
    k: usize,
    /// The number of items that load the operands.
    loaders: usize,
    /// The elements that one of them loads at a time.
    load_width: usize,
}

impl Tile {
    fn count(&self, matmul: &Matmul) -> usize {
        matmul.products() * matmul.m.div_ceil(self.m) * matmul.n.div_ceil(self.n)
    }

    fn tiles_per_unit(&self, matmul: &Matmul, limits: &Limits) -> usize {
        self.count(matmul).div_ceil(limits.compute_units.max(1))
    }

    fn k_iters(&self, matmul: &Matmul) -> usize {
        matmul.split_k.div_ceil(self.k)
    }
}

/// A variant, with the clock cycles that it is expected to take.
struct Estimate {
    variant: Variant,
    cycles: usize,
}

fn operand_dtype(step: &Step, matmul: &Matmul) -> DType {
    buffer_dtype(step, matmul.operands[0].buffer)
}

pub fn variants(step: &Step, matmul: &Matmul, machine: Machine) -> Vec<Variant> {
    let dtype = operand_dtype(step, matmul);
    let mut estimates = portable::estimates(matmul, machine.limits);
    let min_cycles = estimates.iter().map(|estimate| estimate.cycles).min().expect("one suits any device");
    let on_tensor_cores = hopper::estimates(matmul, dtype, machine.limits);
    let may_gain = on_tensor_cores.iter().any(|estimate| estimate.cycles < min_cycles);
    if may_gain && (machine.has_tensor_cores)(dtype) {
        estimates.extend(on_tensor_cores);
    }
    estimates.sort_by_key(|estimate| estimate.cycles);
    estimates.into_iter().take(MAX_VARIANTS).map(|estimate| estimate.variant).collect()
}

/// The likeliest variant on tensor cores, or off them.
pub fn simplest_matmul(step: &Step, limits: &Limits, on_tensor_cores: bool) -> Variant {
    let Task::Matmul(matmul, _) = &step.task else { unreachable!("it is asked of a matmul") };
    let estimates = if on_tensor_cores {
        hopper::estimates(matmul, operand_dtype(step, matmul), limits)
    } else {
        portable::estimates(matmul, limits)
    };
    let fastest = estimates.into_iter().min_by_key(|estimate| estimate.cycles);
    fastest.expect("each family has a tiling for plain matrices").variant
}

arguments! {
    /// What every template of a matmul may use.
    struct Gemm {
        parameters: String,
        arguments: String,
        Index: &'static str,
        Signed: &'static str,
        S: &'static str,
        T: &'static str,
        TILE_M: usize,
        TILE_N: usize,
        TILE_K: usize,
        A_IS_K_MAJOR: bool,
        B_IS_K_MAJOR: bool,
        m: usize,
        n: usize,
        k: usize,
        a_base: String,
        b_base: String,
    }
}

template! {
    struct LocateTile in "matmul_tile.cl" with Gemm {
        tiles_m: usize,
        tiles_n: usize,
        batch: usize,
        split_k: usize,
        k_per_split: usize,
    }
}

template! {
    struct Epilogue in "matmul_epilogue.cl" with Gemm {
        uniforms: String,
        vector_body: String,
        scalar_body: String,
    }
}

/// Writes all of a matmul's kernel but the main loop.
struct Builder<'a> {
    matmul: &'a Matmul,
    tile: Tile,
    gemm: Gemm,
    epilogue: Emitter<'a>,
}

impl<'a> Builder<'a> {
    fn new(step: &'a Step, matmul: &'a Matmul, epilogue: &'a Kernel, tile: Tile) -> Builder<'a> {
        let signature = Signature::of(step);
        let addressing = Addressing::new(step, epilogue);
        let [a, b] = &matmul.operands;
        let gemm = Gemm {
            parameters: signature.parameter_list(),
            arguments: signature.argument_list(),
            Index: addressing.index_type(),
            Signed: addressing.signed_type(),
            S: c::storage_type(operand_dtype(step, matmul)),
            T: c::value_type(matmul.dtype.compute_type()),
            TILE_M: tile.m,
            TILE_N: tile.n,
            TILE_K: tile.k,
            A_IS_K_MAJOR: a.is_k_major(),
            B_IS_K_MAJOR: b.is_k_major(),
            m: matmul.m,
            n: matmul.n,
            k: matmul.k,
            a_base: base_pointer(a),
            b_base: base_pointer(b),
        };
        Builder { matmul, tile, gemm, epilogue: Emitter::new(addressing) }
    }

    fn locate_tile(&self) -> Code {
        let template = LocateTile {
            tiles_m: self.matmul.m.div_ceil(self.tile.m),
            tiles_n: self.matmul.n.div_ceil(self.tile.n),
            batch: self.matmul.batch,
            split_k: self.matmul.k_slices(),
            k_per_split: self.matmul.split_k,
        };
        template.fill(&self.gemm)
    }

    fn epilogue(&self) -> Code {
        let has_vectors = self.matmul.n.is_multiple_of(VECTOR);
        let template = Epilogue {
            uniforms: self.epilogue.uniforms(),
            vector_body: if has_vectors { self.epilogue.elementwise(VECTOR) } else { String::new() },
            scalar_body: if has_vectors { String::new() } else { self.epilogue.elementwise(1) },
        };
        template.fill(&self.gemm)
    }

    fn finish(&self, main_loop: Code, group_size: usize, local_bytes: usize) -> DeviceFunction {
        let [a, b] = operand::both(self.matmul, self.tile).map(|operand| operand.loader(&self.gemm));
        let mut code = Code::default();
        for part in [a, b, self.epilogue(), main_loop] {
            code.push_code(&part);
            code.push_str("\n");
        }
        let geometry = Geometry::groups(self.tile.count(self.matmul), group_size);
        DeviceFunction { code, geometry, local_bytes }
    }
}

fn base_pointer(operand: &Operand) -> String {
    format!("(b{} + {})", operand.buffer, c::sum(&c::start_terms(&operand.start, "long")))
}

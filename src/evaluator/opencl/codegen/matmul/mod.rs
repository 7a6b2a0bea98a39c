//! Chooses a matmul's kernel for its shape and the device, and writes the parts that all such kernels share.
//!
//! A kernel is put together from four templates: a loader for each operand (`matmul_operand.cl`), the fused
//! epilogue (`matmul_epilogue.cl`), the map from groups to tiles (`matmul_tile.cl`), and a main loop. Each
//! family of kernels, `portable`, `mma`, `hopper` and `persistent`, brings its main loop, its tilings and their
//! cost model.

mod any_tiling;
pub mod hopper;
pub mod mma;
mod operand;
pub mod persistent;
pub mod portable;

use std::hash::Hash;

use operand::Loader;

use super::addressing::{Addressing, VECTOR, Vectors};
use super::emit::Emitter;
use super::entry::Signature;
use super::extents::{Extent, Extents, Flag, Form};
use super::function::{Blueprint, DeviceFunction};
use super::template::{Code, arguments, template};
use super::{CoreUse, Machine, Variant, buffer_dtype, c};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Matmul, Step, Task};

/// Each variant takes a compilation to try.
const MAX_VARIANTS: usize = 6;

/// The elements that follow each row of results in shared memory, against bank conflicts.
const ACC_PAD: usize = 8;

/// The part of a product that a group computes, and how its operands are loaded.
#[derive(Clone, Copy, Hash)]
struct Tile {
    m: usize,
    n: usize,
    /// How much of the inner dimension one iteration of the main loop takes.
    k: usize,
    /// The number of items that load the operands.
    loaders: usize,
    /// The elements that one of them loads at a time.
    load_width: usize,
    /// They load an operand that is not k-major in panels of this width, or else across the whole tile.
    panel: Option<usize>,
}

impl Tile {
    fn count(&self, matmul: &Matmul) -> usize {
        matmul.products() * matmul.m.div_ceil(self.m) * matmul.n.div_ceil(self.n)
    }

    /// A group for each tile.
    fn geometry(&self, matmul: &Matmul, group_size: usize) -> Geometry {
        Geometry::groups(self.count(matmul), group_size)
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

fn tensor_core_estimates(step: &Step, matmul: &Matmul, limits: &Limits) -> Vec<Estimate> {
    let estimates = if limits.is_hopper { hopper::estimates } else { mma::estimates };
    estimates(matmul, operand_dtype(step, matmul), limits)
}

pub fn variants(step: &Step, matmul: &Matmul, machine: Machine) -> Vec<Variant> {
    let dtype = operand_dtype(step, matmul);
    let mut estimates = portable::estimates(matmul, machine.limits);
    let min_cycles = estimates.iter().map(|estimate| estimate.cycles).min().expect("one suits any device");
    let on_tensor_cores = tensor_core_estimates(step, matmul, machine.limits);
    let may_gain = on_tensor_cores.iter().any(|estimate| estimate.cycles < min_cycles);
    if may_gain && (machine.has_tensor_cores)(CoreUse::Matmul(dtype)) {
        estimates.extend(on_tensor_cores);
    }
    estimates.sort_by_key(|estimate| estimate.cycles);
    estimates.truncate(MAX_VARIANTS);
    let persistent = match estimates[0] {
        Estimate { variant: Variant::HopperMatmul(_), cycles } => {
            persistent::variants(step, matmul, machine, cycles)
        }
        _ => Vec::new(),
    };
    persistent.into_iter().chain(estimates.into_iter().map(|estimate| estimate.variant)).collect()
}

/// The likeliest variant on tensor cores, or off them. `None` if the step is no matmul that could run there.
pub fn simplest_matmul(step: &Step, limits: &Limits, on_tensor_cores: bool) -> Option<Variant> {
    let Task::Matmul(matmul, _) = &*step.task else { return None };
    let estimates = if on_tensor_cores {
        tensor_core_estimates(step, matmul, limits)
    } else {
        portable::estimates(matmul, limits)
    };
    estimates.into_iter().min_by_key(|estimate| estimate.cycles).map(|estimate| estimate.variant)
}

/// The variant on which a use of the tensor cores is checked. Before Hopper, it is the one that takes most shared
/// memory, since a driver may allow less than the hardware has.
pub fn matmul_to_check(step: &Step, core_use: CoreUse, limits: &Limits) -> Option<Variant> {
    let Task::Matmul(matmul, _) = &*step.task else { return None };
    let largest_first = match core_use {
        CoreUse::PersistentMatmul { uses_tma, .. } => persistent::estimates(step, matmul, limits, uses_tma),
        _ if limits.is_hopper => return simplest_matmul(step, limits, true),
        _ => tensor_core_estimates(step, matmul, limits),
    };
    largest_first.into_iter().next().map(|estimate| estimate.variant)
}

pub fn generate<'a>(
    step: &'a Step,
    matmul: &Matmul,
    variant: &Variant,
    limits: &Limits,
    form: Form,
) -> DeviceFunction<'a> {
    match variant {
        Variant::PersistentMatmul(tiling) => persistent::generate(step, matmul, tiling, limits),
        Variant::Matmul(tiling) => portable::generate(step, matmul, tiling, form),
        Variant::MmaMatmul(tiling) => mma::generate(step, matmul, tiling, form),
        Variant::HopperMatmul(tiling) => hopper::generate(step, matmul, tiling, form),
        _ => unreachable!("`{variant}` is no matmul's"),
    }
}

pub fn general<'a>(
    step: &'a Step,
    matmul: &Matmul,
    variant: &Variant,
    limits: &Limits,
    choice: usize,
) -> Option<DeviceFunction<'a>> {
    if let Variant::Matmul(tiling) = variant {
        return portable::general(step, matmul, tiling, limits, choice);
    }
    // On tensor cores, all tilings add in one order, so the others can stand in for the step's own.
    let mut estimates = tensor_core_estimates(step, matmul, limits);
    estimates.sort_by_key(|estimate| (estimate.variant != *variant, estimate.cycles));
    Some(generate(step, matmul, &estimates.get(choice)?.variant, limits, Form::General))
}

arguments! {
    /// What every template of a matmul may use.
    struct Gemm {
        parameters: Signature,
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
        m: Extent,
        n: Extent,
        k: Extent,
        has_whole_m: bool,
        has_whole_n: bool,
        has_whole_k: bool,
        locate_tile: Code,
    }
}

template! {
    struct LocateTile in "matmul_tile.cl" with Gemm {
        DIV: &'static str,
        MOD: &'static str,
        tile_m: Extent,
        tile_n: Extent,
        tiles_m: Extent,
        tiles: Extent,
        tiles_per_band: Extent,
        has_whole_bands: bool,
        batch: Extent,
        has_one_slice: bool,
        k_per_split: Extent,
    }
}

template! {
    struct Epilogue in "matmul_epilogue.cl" with Gemm {
        has_vectors: Flag,
        uniforms: String,
        vector_body: String,
        scalar_body: String,
    }
}

/// The rows of tiles that groups go down before they go across.
const BAND_HEIGHT: usize = 8;

/// The template of a family's main loop.
trait MainLoop: Hash {
    fn code(&self, gemm: &Gemm) -> Code;
}

/// All of a matmul's kernel but the main loop.
#[derive(Hash)]
struct Parts<'a> {
    /// Its fields of code are still empty.
    gemm: Gemm,
    locate_tile: LocateTile,
    loaders: [Loader; 2],
    epilogue: Emitter<'a>,
    has_vectors: Flag,
}

impl<L: MainLoop> Blueprint for (Parts<'_>, L) {
    fn code(&self) -> Code {
        let (Parts { gemm, locate_tile, loaders: [a, b], epilogue, has_vectors }, main_loop) = self;
        let arguments = gemm.parameters.argument_list();
        let gemm = Gemm { arguments, locate_tile: locate_tile.fill(gemm), ..gemm.clone() };
        let body_unless =
            |flag, width| if *has_vectors == flag { String::new() } else { epilogue.elementwise(width) };
        let epilogue = Epilogue {
            has_vectors: *has_vectors,
            uniforms: epilogue.uniforms(),
            vector_body: body_unless(Flag::Never, VECTOR),
            scalar_body: body_unless(Flag::Always, 1),
        };
        let mut code = Code::default();
        for part in [a.code(&gemm), b.code(&gemm), epilogue.fill(&gemm), main_loop.code(&gemm)] {
            code.push_code(&part);
            code.push_str("\n");
        }
        code
    }
}

/// Designs a matmul's kernel around a main loop.
struct Builder<'a> {
    parts: Parts<'a>,
    extents: Extents,
}

impl<'a> Builder<'a> {
    fn new(step: &'a Step, matmul: &Matmul, tile: Tile, form: Form) -> Builder<'a> {
        let epilogue = step.task.kernel().expect("a matmul has an epilogue");
        let addressing = Addressing::new(step, epilogue);
        let mut extents = addressing.new_extents(form);
        let has_vectors = matmul.n.is_multiple_of(VECTOR);
        let epilogue = Emitter::new(step, addressing, Vectors::packed(VECTOR, has_vectors), &mut extents);
        let [a, b] = &matmul.operands;
        let gemm = Gemm {
            parameters: epilogue.signature.clone(),
            arguments: String::new(),
            Index: epilogue.index_type(),
            Signed: epilogue.signed_type(),
            S: c::storage_type(operand_dtype(step, matmul)),
            T: c::value_type(matmul.dtype.compute_type()),
            TILE_M: tile.m,
            TILE_N: tile.n,
            TILE_K: tile.k,
            A_IS_K_MAJOR: a.is_k_major(),
            B_IS_K_MAJOR: b.is_k_major(),
            m: extents.count("m", matmul.m),
            n: extents.count("n", matmul.n),
            k: extents.count("k", matmul.k),
            has_whole_m: extents.knows(matmul.m.is_multiple_of(tile.m)),
            has_whole_n: extents.knows(matmul.n.is_multiple_of(tile.n)),
            has_whole_k: extents.knows(matmul.k.is_multiple_of(tile.k)),
            locate_tile: Code::default(),
        };
        let parts = Parts {
            gemm,
            locate_tile: LocateTile::new(matmul, tile, &mut extents),
            loaders: [0, 1].map(|position| Loader::new(matmul, position, tile, &mut extents)),
            epilogue,
            has_vectors: extents.flag("has_vectors", has_vectors),
        };
        Builder { parts, extents }
    }

    fn finish(
        self,
        main_loop: impl MainLoop + 'a,
        geometry: Geometry,
        local_bytes: usize,
    ) -> DeviceFunction<'a> {
        DeviceFunction::new((self.parts, main_loop), self.extents, geometry, local_bytes)
    }
}

impl LocateTile {
    fn new(matmul: &Matmul, tile: Tile, extents: &mut Extents) -> LocateTile {
        let [tiles_m, tiles_n] = [matmul.m.div_ceil(tile.m), matmul.n.div_ceil(tile.n)];
        let [divide, remainder] = extents.division();
        LocateTile {
            DIV: divide,
            MOD: remainder,
            tile_m: extents.count("tile_m", tile.m),
            tile_n: extents.count("tile_n", tile.n),
            tiles_m: extents.integer("tiles_m", tiles_m as isize, false),
            tiles: extents.divisor("tiles", tiles_m * tiles_n),
            tiles_per_band: extents.divisor("tiles_per_band", BAND_HEIGHT * tiles_n),
            has_whole_bands: extents.knows(tiles_m.is_multiple_of(BAND_HEIGHT)),
            batch: extents.divisor("batch", matmul.batch),
            has_one_slice: extents.knows(matmul.k_slices() == 1),
            k_per_split: extents.count("k_per_split", matmul.split_k),
        }
    }
}

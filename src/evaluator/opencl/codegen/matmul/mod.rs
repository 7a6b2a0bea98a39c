//! Matmuls: the choice of a kernel for the shape and the device, and the parts that all kernels share.

mod factor;
mod hopper;
mod portable;

use super::body::{Body, VECTOR};
use super::text::{fill, lane_type, start_terms, storage_type, sum, template};
use super::{Machine, Variant, Work, frame};
use crate::array::DType;
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, Matmul, Step, Task};

/// Each variant takes a compilation to try.
const MOST_VARIANTS: usize = 6;

/// What a group computes, and how its operands reach it.
#[derive(Clone, Copy)]
struct Tile {
    rows: usize,
    columns: usize,
    /// The stretch of the inner dimension that is in local memory at once.
    depth: usize,
    /// The items that fetch, and the elements that each takes at a time.
    feeders: usize,
    width: usize,
}

/// A kernel's own text, in which the shared values are yet to be filled.
struct Draft {
    text: String,
    tile: Tile,
    items: usize,
    local_bytes: usize,
}

impl Tile {
    fn count(&self, matmul: &Matmul) -> usize {
        matmul.products() * matmul.m.div_ceil(self.rows) * matmul.n.div_ceil(self.columns)
    }

    fn turns(&self, matmul: &Matmul) -> usize {
        matmul.split_k.div_ceil(self.depth)
    }
}

fn stored_dtype(step: &Step, matmul: &Matmul) -> DType {
    step.buffers[matmul.operands[0].buffer].1.dtype
}

pub(super) fn is_on_tensor_cores(variant: &Variant) -> bool {
    variant.find("stages").is_some()
}

/// By the clock cycles that each is expected to take.
pub fn variants(step: &Step, matmul: &Matmul, machine: Machine) -> Vec<Variant> {
    let dtype = stored_dtype(step, matmul);
    let mut all = portable::estimates(matmul, machine.limits);
    let least = all.iter().map(|(cycles, _)| *cycles).min().expect("one tiling suits any device");
    let on_cores = hopper::estimates(matmul, dtype, machine.limits);
    if on_cores.iter().any(|(cycles, _)| *cycles < least) && (machine.has_tensor_cores)(dtype) {
        all.extend(on_cores);
    }
    all.sort_by_key(|(cycles, _)| *cycles);
    all.into_iter().take(MOST_VARIANTS).map(|(_, variant)| variant).collect()
}

/// The likeliest variant on tensor cores, or off them.
pub fn simplest_matmul(step: &Step, limits: &Limits, on_cores: bool) -> Variant {
    let Task::Matmul(matmul, _) = &step.task else { unreachable!("it is asked of a matmul") };
    let all = match on_cores {
        true => hopper::estimates(matmul, stored_dtype(step, matmul), limits),
        false => portable::estimates(matmul, limits),
    };
    all.into_iter().min_by_key(|(cycles, _)| *cycles).expect("each has a tile for plain matrices").1
}

pub fn work(step: &Step, matmul: &Matmul, epilogue: &Kernel, variant: &Variant) -> Work {
    let (body, dtype) = (Body::new(step, epilogue), stored_dtype(step, matmul));
    let Draft { text, tile, items, local_bytes } = match is_on_tensor_cores(variant) {
        true => hopper::draft(matmul, dtype, variant),
        false => portable::draft(matmul, dtype, variant),
    };
    let (whole, single) = match matmul.n % VECTOR {
        0 => (body.elementwise(VECTOR), String::new()),
        _ => (String::new(), body.elementwise(1)),
    };
    let [a, b] = [0, 1].map(|position| factor::functions(matmul, position, tile, &body));
    let [a_start, b_start] = matmul
        .operands
        .each_ref()
        .map(|factor| format!("(b{} + {})", factor.buffer, sum(start_terms(&factor.start, "long"))));
    let text = fill(&text, &[("corner", &template!("corner.cl"))]);
    let text = fill(
        &[&a, &b, template!("epilogue.cl"), &text].join("\n"),
        &[
            ("arguments", &frame::typed_list(step)),
            ("names", &frame::name_list(step)),
            ("Index", &body.index_type()),
            ("Signed", &body.signed_type()),
            ("uniforms", &body.uniforms()),
            ("whole", &whole),
            ("single", &single),
            ("T", &lane_type(matmul.dtype.compute_type())),
            ("S", &storage_type(dtype)),
            ("M", &matmul.m),
            ("N", &matmul.n),
            ("K", &matmul.k),
            ("BATCH", &matmul.batch),
            ("PARTS", &matmul.k_slices()),
            ("PART_LEN", &matmul.split_k),
            ("ROWS", &tile.rows),
            ("COLUMNS", &tile.columns),
            ("DEPTH", &tile.depth),
            ("TILES_DOWN", &matmul.m.div_ceil(tile.rows)),
            ("TILES_ACROSS", &matmul.n.div_ceil(tile.columns)),
            ("a_start", &a_start),
            ("b_start", &b_start),
            ("a_along_k", &matmul.operands[0].is_k_major()),
            ("b_along_k", &matmul.operands[1].is_k_major()),
        ],
    );
    Work { text, geometry: Geometry::groups(tile.count(matmul), items), local_bytes }
}

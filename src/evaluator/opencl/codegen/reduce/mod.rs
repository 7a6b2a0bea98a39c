//! Writes fused kernels with reductions, such as a sum, a softmax or a layer norm.
//!
//! Such a kernel makes one or more passes along each row. The items that share a row are its *lanes*. After
//! each pass they combine their accumulators through local memory, so that the next pass can use the results.

pub mod adjacent;
mod general;
mod lanes;
pub mod matvec;
mod passes;
mod register_cache;
mod schedule;

pub use general::{Order, general};
use lanes::{ItemLayout, Lanes};
use passes::{Loops, Passes};
pub use schedule::variants;
use schedule::{has_lanes_along_y, is_cooperative};

use super::addressing::{Address, Addressing, Vectors};
use super::emit::Emitter;
use super::entry::Signature;
use super::extents::{Extent, Extents, Flag, Form};
use super::function::{Blueprint, DeviceFunction};
use super::template::{Code, template};
use super::variant::RowSchedule;
use super::{c, usual_group_size};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::{Geometry, MAX_GROUP_SIZE};
use crate::plan::{Kernel, Opcode, Step};

template! {
    struct Function in "reduce.cl" with ItemLayout {
        parameters: Signature,
        Index: &'static str,
        WIDTH: usize,
        rows: Extent,
        row_len: Extent,
        has_segments: bool,
        segment_len: Extent,
        groups_are_full: bool,
        has_vectors: Flag,
        has_scalars: bool,
        head: String,
        body: Code,
    }
}

#[derive(Hash)]
struct Reduce<'a> {
    passes: Passes<'a>,
    lanes: Lanes,
    shape: Shape,
    groups_are_full: bool,
    has_vectors: Flag,
    /// If the heads of rows may be peeled, the access that this aligns.
    peeled_for: Option<Address>,
}

#[derive(Hash)]
struct Shape {
    rows: Extent,
    row_len: Extent,
    has_segments: bool,
    segment_len: Extent,
}

impl Shape {
    fn new(kernel: &Kernel, extents: &mut Extents) -> Shape {
        Shape {
            rows: extents.count("rows", kernel.rows()),
            row_len: extents.count("row_len", kernel.row_len()),
            has_segments: !extents.knows(kernel.segments() == 1),
            segment_len: extents.count("segment_len", kernel.segment.unwrap_or(kernel.row_len())),
        }
    }
}

impl Blueprint for Reduce<'_> {
    fn code(&self) -> Code {
        let Passes { emitter, width, has_scalars, .. } = &self.passes;
        let Shape { rows, row_len, has_segments, segment_len } = self.shape;
        let head = |address: &Address| {
            format!("-{} & {}", c::sum(&address.start_of_row(emitter.signed_type())), width - 1)
        };
        let template = Function {
            parameters: emitter.signature.clone(),
            Index: emitter.index_type(),
            WIDTH: *width,
            rows,
            row_len,
            has_segments,
            segment_len,
            groups_are_full: self.groups_are_full,
            has_vectors: self.has_vectors,
            has_scalars: *has_scalars,
            head: self.peeled_for.as_ref().map_or("0".into(), head),
            body: self.passes.code(has_segments.then_some(rows)),
        };
        template.fill(&self.lanes.item_layout())
    }
}

/// The lanes of a row and the rows of a work-group, where the variant fixes them.
fn fixed_group(schedule: RowSchedule, limits: &Limits) -> Option<[usize; 2]> {
    match schedule {
        RowSchedule::Looped { .. } => None,
        RowSchedule::Persistent { lanes } => Some([lanes, (usual_group_size(limits) / lanes).max(1)]),
        RowSchedule::UnrolledColumns { lanes, rows_per_group } => Some([lanes, rows_per_group]),
    }
}

pub fn geometry(kernel: &Kernel, width: usize, schedule: RowSchedule, limits: &Limits) -> Geometry {
    let rows = kernel.rows();
    if let Some([lanes, rows_per_group]) = fixed_group(schedule, limits) {
        Geometry::groups(rows.div_ceil(rows_per_group), rows_per_group * lanes)
    } else if is_cooperative(kernel) {
        let len = kernel.segment.unwrap_or(kernel.row_len()).div_ceil(width);
        Geometry::Rows { rows, len, segments: kernel.segments(), lanes_along_y: has_lanes_along_y(kernel) }
    } else {
        Geometry::Items(rows)
    }
}

pub fn specialised<'a>(
    step: &'a Step,
    kernel: &Kernel,
    width: usize,
    schedule: RowSchedule,
    limits: &Limits,
) -> DeviceFunction<'a> {
    let addressing = Addressing::new(step, kernel).peeled(width);
    let mut extents = addressing.new_extents(Form::Specialised);
    let emitter = Emitter::new(step, addressing, Vectors::packed(width, true), &mut extents);
    let peeled_for = addressing.first_dense().filter(|_| addressing.is_peeled());
    let peeled_for = peeled_for.map(|layout| emitter.address_of(layout).clone());

    let group = fixed_group(schedule, limits);
    let along_y = has_lanes_along_y(kernel);
    let lanes = match group {
        Some([lanes, rows]) => Lanes::Fixed { lanes, rows, along_y },
        None if is_cooperative(kernel) => Lanes::FromLocalSize { along_y },
        None => Lanes::One,
    };
    let loops = match schedule {
        RowSchedule::Looped { unroll } => Loops::Looped { unroll },
        RowSchedule::Persistent { lanes } | RowSchedule::UnrolledColumns { lanes, .. } => {
            let max_head = if addressing.is_peeled() { width - 1 } else { 0 };
            let max_vectors = kernel.row_len() / width;
            let min_vectors = (kernel.row_len() - max_head) / width;
            Loops::Unrolled { iters: max_vectors.div_ceil(lanes), full_iters: min_vectors / lanes }
        }
    };
    let has_scalars = addressing.is_peeled() || !kernel.row_len().is_multiple_of(width);
    let local_bytes = local_bytes(kernel, &lanes);
    let reduce = Reduce {
        passes: Passes::new(kernel, emitter, width, has_scalars, loops, &lanes),
        lanes,
        shape: Shape::new(kernel, &mut extents),
        groups_are_full: group.is_some_and(|[_, rows]| kernel.rows().is_multiple_of(rows)),
        has_vectors: Flag::Always,
        peeled_for,
    };
    DeviceFunction::new(reduce, extents, geometry(kernel, width, schedule, limits), local_bytes)
}

/// Room for one accumulator for each item of the largest group.
fn local_bytes(kernel: &Kernel, lanes: &Lanes) -> usize {
    if lanes.are_cooperative() { accumulator_bytes(kernel) * MAX_GROUP_SIZE } else { 0 }
}

/// Of the widest.
fn accumulator_bytes(kernel: &Kernel) -> usize {
    let reductions = kernel.insts().iter().filter(|inst| matches!(inst.opcode, Opcode::Reduce(_)));
    reductions.map(|inst| inst.compute_type.dtype().width()).max().unwrap_or(0)
}

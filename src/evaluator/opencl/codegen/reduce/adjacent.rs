//! Writes large column reductions, such as the statistics of a batch, with vectors across their rows.
//!
//! An item that has one row loads one element at a time, which for 16 bits leaves much of the bandwidth unused.
//! Each row's sums keep the order that they would have without vectors, so the usual general kernel serves here too.

use crate::evaluator::Limits;
use crate::evaluator::opencl::codegen::GROUP_SIZE;
use crate::evaluator::opencl::codegen::addressing::{Addressing, VECTOR, Vectors};
use crate::evaluator::opencl::codegen::emit::{Emitter, is_costly_to_unroll};
use crate::evaluator::opencl::codegen::entry::{SMEM_UNIT_BYTES, Signature};
use crate::evaluator::opencl::codegen::extents::Form;
use crate::evaluator::opencl::codegen::function::{Blueprint, DeviceFunction};
use crate::evaluator::opencl::codegen::template::{Code, template};
use crate::evaluator::opencl::codegen::variant::Variant;
use crate::evaluator::opencl::geometry::Geometry;
use crate::plan::{Kernel, Level, Opcode, Pass, Reg, Step};

pub const LANES: usize = 16;
const VECTORS_PER_GROUP: usize = GROUP_SIZE / LANES;
/// A smaller kernel needs an item for each row to fill the device.
const MIN_SIZE: usize = 1 << 20;

template! {
    struct Function in "reduce_adjacent.cl" {
        parameters: Signature,
        Index: &'static str,
        WIDTH: usize,
        VECTORS: usize,
        LANES: usize,
        rows: usize,
        row_len: usize,
        segment_len: usize,
        body: Code,
    }
}

template! {
    struct Loop in "reduce_adjacent_pass.cl" {
        Index: &'static str,
        LANES: usize,
        UNROLL: usize,
        body: String,
    }
}

template! {
    struct AcrossLanes in "reduce_adjacent_lanes.cl" {
        T: &'static str,
        combine: String,
        LANES: usize,
        ROWS: usize,
        totals_start: usize,
        share: String,
        collect: String,
    }
}

pub fn variants(step: &Step, kernel: &Kernel, limits: &Limits) -> Vec<Variant> {
    // An item without a row would check and gather at the reductions' identities.
    let has_indices = || {
        kernel
            .insts()
            .iter()
            .any(|inst| matches!(inst.opcode, Opcode::Guard | Opcode::Gather(_) | Opcode::Unpack(..)))
    };
    if kernel.segment.is_none()
        || kernel.size() < MIN_SIZE
        || limits.max_work_group_size < GROUP_SIZE
        || !kernel.is_column_reduction()
        || step.updates_in_place
        || has_indices()
    {
        return Vec::new();
    }
    let addressing = Addressing::new(step, kernel).across_rows();
    let fits = |&width: &usize| {
        kernel.rows().is_multiple_of(width)
            && 2 * kernel.rows() > width * VECTORS_PER_GROUP
            && local_bytes(kernel, width) <= limits.local_mem_size
            && addressing.favours_vectors(width)
    };
    let unrolls = if is_costly_to_unroll(kernel) { [1, 2] } else { [4, 8] };
    let widths = [VECTOR, 2 * VECTOR].into_iter().filter(fits);
    widths.flat_map(|width| unrolls.map(|unroll| Variant::AdjacentRows { width, unroll })).collect()
}

pub fn geometry(kernel: &Kernel, width: usize) -> Geometry {
    let groups = kernel.rows().div_ceil(width * VECTORS_PER_GROUP);
    let global = [groups * GROUP_SIZE, 1, kernel.segments()];
    Geometry::Explicit { global, local: Some([GROUP_SIZE, 1, 1]), is_padded: false }
}

pub fn specialised<'a>(
    step: &'a Step,
    kernel: &'a Kernel,
    width: usize,
    unroll: usize,
) -> DeviceFunction<'a> {
    let addressing = Addressing::new(step, kernel).across_rows();
    let mut extents = addressing.new_extents(Form::Specialised);
    let emitter = Emitter::new(step, addressing, Vectors::packed(width, true), &mut extents);
    let blueprint = AdjacentRows { emitter, kernel, width, unroll };
    DeviceFunction::new(blueprint, extents, geometry(kernel, width), local_bytes(kernel, width))
}

/// Room for each item's accumulators of one reduction, and then for each row's result.
fn local_bytes(kernel: &Kernel, width: usize) -> usize {
    (GROUP_SIZE + VECTORS_PER_GROUP) * width * super::accumulator_bytes(kernel)
}

#[derive(Hash)]
struct AdjacentRows<'a> {
    emitter: Emitter<'a>,
    kernel: &'a Kernel,
    width: usize,
    unroll: usize,
}

impl Blueprint for AdjacentRows<'_> {
    fn code(&self) -> Code {
        let AdjacentRows { emitter, kernel, width, .. } = self;
        let mut body = Code::default();
        body.push_str(&emitter.uniforms());
        for pass in kernel.passes() {
            body.push_str(&emitter.insts(pass.before.iter().copied(), *width));
            if pass.sweeps() {
                self.write_pass(&pass, &mut body);
            }
        }
        body.push_str(&self.row_stores());
        let function = Function {
            parameters: emitter.signature.clone(),
            Index: emitter.index_type(),
            WIDTH: *width,
            VECTORS: VECTORS_PER_GROUP,
            LANES,
            rows: kernel.rows(),
            row_len: kernel.row_len(),
            segment_len: kernel.segment.expect("only a split reduction has this variant"),
            body,
        };
        function.fill()
    }
}

impl AdjacentRows<'_> {
    fn write_pass(&self, pass: &Pass, code: &mut Code) {
        let emitter = &self.emitter;
        let mut body = emitter.insts(pass.elements.iter().copied(), self.width);
        body.extend(pass.stores.iter().map(|&store| emitter.store(store, self.width)));
        for &reg in &pass.reductions {
            let (operand, combine, identity) = emitter.reduction(reg);
            for element in 0..self.width {
                let [total, term] = [reg, operand].map(|reg| emitter.variable(reg, element));
                code.push_str(&format!("{} {total} = {identity};\n", emitter.type_of(reg)));
                body += &format!("{total} = {combine}({total}, {term});\n");
            }
        }
        code.push_code(&Loop { Index: emitter.index_type(), LANES, UNROLL: self.unroll, body }.fill());
        pass.reductions.iter().for_each(|&reg| code.push_code(&self.across_lanes(reg)));
    }

    fn across_lanes(&self, reg: Reg) -> Code {
        let totals = || (0..self.width).map(|element| (element, self.emitter.variable(reg, element)));
        let template = AcrossLanes {
            T: self.emitter.type_of(reg),
            combine: self.emitter.reduction(reg).1,
            LANES,
            ROWS: self.width * VECTORS_PER_GROUP,
            totals_start: GROUP_SIZE * self.width * super::accumulator_bytes(self.kernel) / SMEM_UNIT_BYTES,
            share: totals().map(|(element, total)| format!("own[{element}] = {total};\n")).collect(),
            collect: totals().map(|(element, total)| format!("{total} = results[{element}];\n")).collect(),
        };
        template.fill()
    }

    /// The results of a row's segments lie `rows` apart.
    fn row_stores(&self) -> String {
        let kernel = self.kernel;
        let is_row_store = |&store: &usize| kernel.level_of(&kernel.stores[store].layout) != Level::Element;
        let mut text = String::new();
        for store in (0..kernel.stores.len()).filter(is_row_store) {
            for element in 0..self.width {
                let offset =
                    format!("{} + segment * {}", self.emitter.store_offset(store, element), kernel.rows());
                text += "if (is_active && lane == 0) ";
                text += &self.emitter.store_at(store, element, &offset);
            }
        }
        text
    }
}

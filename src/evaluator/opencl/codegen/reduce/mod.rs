//! Writes fused kernels with reductions, such as a sum, a softmax or a layer norm.
//!
//! Such a kernel makes one or more passes along each row. The items that share a row are its *lanes*. After
//! each pass they combine their accumulators through local memory, so that the next pass can use the results.

mod register_cache;
mod schedule;

use register_cache::{PassValues, RegisterCache};
pub use schedule::variants;
use schedule::{has_lanes_along_y, is_cooperative};

use super::addressing::Addressing;
use super::emit::Emitter;
use super::entry::parameter_list;
use super::template::{Code, arguments, template};
use super::variant::RowSchedule;
use super::{DeviceFunction, c, usual_group_size};
use crate::evaluator::Limits;
use crate::evaluator::opencl::geometry::{Geometry, MAX_GROUP_SIZE};
use crate::graph::Reduction;
use crate::plan::{Kernel, Opcode, Pass, Reg, Step};

arguments! {
    /// Expressions for an item's place among the rows and lanes of its group.
    struct ItemLayout {
        lane: String,
        lanes: String,
        lane_stride: String,
        row_in_group: String,
        rows_per_group: String,
    }
}

template! {
    struct Reduce in "reduce.cl" with ItemLayout {
        parameters: String,
        Index: &'static str,
        WIDTH: usize,
        IS_COOPERATIVE: bool,
        HAS_FIXED_LANES: bool,
        rows: usize,
        row_len: usize,
        segments: usize,
        segment_len: usize,
        groups_are_full: bool,
        has_scalars: bool,
        head: String,
        body: Code,
    }
}

arguments! {
    struct PassBody {
        Index: &'static str,
        WIDTH: usize,
        vector_body: String,
        scalar_body: String,
    }
}

template! {
    struct LoopedPass in "reduce_looped.cl" with PassBody {
        UNROLL: usize,
    }
}

template! {
    struct UnrolledPass in "reduce_unrolled.cl" with PassBody {
        ITERS: usize,
        full_iters: usize,
    }
}

/// The shape of a work-group, where the variant fixes it.
#[derive(Clone, Copy)]
struct FixedGroup {
    lanes: usize,
    rows: usize,
}

pub fn generate(
    step: &Step,
    kernel: &Kernel,
    width: usize,
    schedule: RowSchedule,
    limits: &Limits,
) -> DeviceFunction {
    let fixed_group = match schedule {
        RowSchedule::Looped { .. } => None,
        RowSchedule::Persistent { lanes } => {
            Some(FixedGroup { lanes, rows: (usual_group_size(limits) / lanes).max(1) })
        }
        RowSchedule::UnrolledColumns { lanes, rows_per_group } => {
            Some(FixedGroup { lanes, rows: rows_per_group })
        }
    };
    let addressing = Addressing::new(step, kernel).peeled(width);
    let has_scalars = addressing.is_peeled() || !kernel.row_len().is_multiple_of(width);
    let writer = PassWriter { emitter: Emitter::new(addressing), kernel, width, schedule, has_scalars };
    let rows = kernel.rows();
    let segments = kernel.segments();
    let segment_len = kernel.segment.unwrap_or(kernel.row_len());
    let lanes_along_y = has_lanes_along_y(kernel);

    let (geometry, layout) = if let Some(group) = fixed_group {
        let geometry = Geometry::groups(rows.div_ceil(group.rows), group.rows * group.lanes);
        (geometry, ItemLayout::fixed(group, lanes_along_y))
    } else if is_cooperative(kernel) {
        let geometry = Geometry::Rows { rows, len: segment_len.div_ceil(width), segments, lanes_along_y };
        (geometry, ItemLayout::from_local_size(lanes_along_y))
    } else {
        (Geometry::Items(rows), ItemLayout::one_item_per_row())
    };
    let template = Reduce {
        parameters: parameter_list(step),
        Index: addressing.index_type(),
        WIDTH: width,
        IS_COOPERATIVE: is_cooperative(kernel),
        HAS_FIXED_LANES: fixed_group.is_some(),
        rows,
        row_len: kernel.row_len(),
        segments,
        segment_len,
        groups_are_full: fixed_group.is_some_and(|group| rows.is_multiple_of(group.rows)),
        has_scalars,
        head: addressing.head(width),
        body: writer.all_passes(),
    };
    DeviceFunction { code: template.fill(&layout), geometry, local_bytes: local_bytes(kernel) }
}

/// Room for one accumulator for each item of the largest group.
fn local_bytes(kernel: &Kernel) -> usize {
    if !is_cooperative(kernel) {
        return 0;
    }
    let reductions = kernel.insts().iter().filter(|inst| matches!(inst.opcode, Opcode::Reduce(_)));
    reductions.map(|inst| inst.compute_type.dtype().width()).max().unwrap_or(0) * MAX_GROUP_SIZE
}

impl ItemLayout {
    fn one_item_per_row() -> ItemLayout {
        ItemLayout {
            lane: "0".into(),
            lanes: "1".into(),
            lane_stride: "1".into(),
            row_in_group: "item.local_x".into(),
            rows_per_group: "item.size_x".into(),
        }
    }

    fn from_local_size(lanes_along_y: bool) -> ItemLayout {
        let (lane_axis, row_axis) = if lanes_along_y { ('y', 'x') } else { ('x', 'y') };
        ItemLayout {
            lane: format!("item.local_{lane_axis}"),
            lanes: format!("item.size_{lane_axis}"),
            lane_stride: if lanes_along_y { "item.size_x" } else { "1" }.into(),
            row_in_group: format!("item.local_{row_axis}"),
            rows_per_group: format!("item.size_{row_axis}"),
        }
    }

    /// The group is launched flat, and folded into x and y here.
    fn fixed(group: FixedGroup, lanes_along_y: bool) -> ItemLayout {
        let size_x = if lanes_along_y { group.rows } else { group.lanes };
        let x = format!("item.local_x % {size_x}");
        let y = format!("item.local_x / {size_x}");
        let (lane, row_in_group) = if lanes_along_y { (y, x) } else { (x, y) };
        ItemLayout {
            lane,
            lanes: group.lanes.to_string(),
            lane_stride: if lanes_along_y { size_x } else { 1 }.to_string(),
            row_in_group,
            rows_per_group: group.rows.to_string(),
        }
    }
}

struct PassWriter<'a> {
    emitter: Emitter<'a>,
    kernel: &'a Kernel,
    width: usize,
    schedule: RowSchedule,
    /// Whether a row has elements before its first vector or after its last.
    has_scalars: bool,
}

impl PassWriter<'_> {
    fn all_passes(&self) -> Code {
        let passes = self.kernel.passes();
        let all_values = match self.schedule {
            RowSchedule::Looped { .. } => passes.iter().map(PassValues::uncached).collect(),
            _ => RegisterCache::plan(self.kernel, &passes).passes,
        };
        let mut code = Code::default();
        code.push_str(&self.emitter.uniforms());
        for (pass, values) in passes.iter().zip(&all_values) {
            code.push_str(&self.emitter.insts(pass.before.iter().copied(), 1));
            if pass.sweeps() {
                self.write_pass(pass, values, &mut code);
            }
        }
        for store in self.kernel.row_stores() {
            let mut offset = self.emitter.offset(&store.layout, 0, 1);
            if self.kernel.segment.is_some() {
                offset += &format!(" + segment * {}", self.kernel.rows());
            }
            code.push_str("if (is_active && lane == 0) ");
            code.push_str(&self.emitter.store_at(store, 0, &offset));
        }
        code
    }

    fn write_pass(&self, pass: &Pass, values: &PassValues, code: &mut Code) {
        let body = PassBody {
            Index: self.emitter.addressing.index_type(),
            WIDTH: self.width,
            vector_body: self.iteration(pass, values, self.width),
            scalar_body: if self.has_scalars { self.iteration(pass, values, 1) } else { String::new() },
        };
        let pass_loop = match self.schedule {
            RowSchedule::Looped { unroll } => LoopedPass { UNROLL: unroll }.fill(&body),
            RowSchedule::Persistent { lanes } | RowSchedule::UnrolledColumns { lanes, .. } => {
                let unrolled = self.unrolled_pass(lanes);
                // The one element more is for a scalar.
                let cache_len = unrolled.ITERS * self.width + 1;
                for &reg in &values.to_cache {
                    code.push_str(&format!("{} cache{reg}[{cache_len}];\n", self.emitter.type_of(reg)));
                }
                unrolled.fill(&body)
            }
        };
        for &reg in &pass.reductions {
            let identity = c::identity(self.reduction(reg), self.kernel.insts()[reg].compute_type);
            code.push_str(&format!("{} v{reg} = {identity};\n", self.emitter.type_of(reg)));
        }
        code.push_code(&pass_loop);
        if is_cooperative(self.kernel) {
            for &reg in &pass.reductions {
                let c_type = self.emitter.type_of(reg);
                code.push_str(&format!("ALL_REDUCE_LANES({c_type}, v{reg}, {})\n", self.combiner(reg)));
            }
        }
    }

    fn unrolled_pass(&self, lanes: usize) -> UnrolledPass {
        let max_head = if self.emitter.addressing.is_peeled() { self.width - 1 } else { 0 };
        let max_vectors = self.kernel.row_len() / self.width;
        let min_vectors = (self.kernel.row_len() - max_head) / self.width;
        UnrolledPass { ITERS: max_vectors.div_ceil(lanes), full_iters: min_vectors / lanes }
    }

    /// What a pass does with `width` neighbouring elements.
    fn iteration(&self, pass: &Pass, values: &PassValues, width: usize) -> String {
        let emitter = &self.emitter;
        let cached = |reg: Reg, element: usize| format!("cache{reg}[iter * {} + {element}]", self.width);
        let mut text = String::new();
        for &reg in &values.from_cache {
            text += &emitter.define(reg, width, |element| cached(reg, element));
        }
        text += &emitter.insts(values.computed.iter().copied(), width);
        for &reg in &values.to_cache {
            for element in 0..width {
                text += &format!("{} = {};\n", cached(reg, element), emitter.variable(reg, element));
            }
        }
        for &store in &pass.stores {
            text += &emitter.store(&self.kernel.stores[store], width);
        }
        for &reg in &pass.reductions {
            let combine = self.combiner(reg);
            let operand = self.kernel.insts()[reg].args[0];
            let mut folded = emitter.variable(operand, 0);
            for element in 1..width {
                folded = format!("{combine}({folded}, {})", emitter.variable(operand, element));
            }
            text += &format!("v{reg} = {combine}(v{reg}, {folded});\n");
        }
        text
    }

    fn reduction(&self, reg: Reg) -> Reduction {
        let Opcode::Reduce(op) = self.kernel.insts()[reg].opcode else {
            unreachable!("a pass lists only reductions as such")
        };
        op
    }

    fn combiner(&self, reg: Reg) -> String {
        c::combiner(self.reduction(reg), self.kernel.insts()[reg].compute_type)
    }
}

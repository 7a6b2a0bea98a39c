//! Split reduction: replaces a reduction of few, long rows by two kernels, so that it fills a device and its
//! sums stay accurate. The first reduces each segment of a row, and the second combines their results.
//!
//! The split rests on the shape and the target, so a result does not change with the number of threads.

use std::iter::once;

use super::code::Code;
use super::draft::Draft;
use super::fallback::{self, Condition};
use super::variance::DeviationSum;
use super::{
    BufferId, BufferSpec, FirstExtreme, Inst, Kernel, Layout, Level, Opcode, Pass, Reg, Store, Target,
    Targets, Task,
};

/// Rows enough to fill a GPU when each takes one work-group.
const ENOUGH_ROWS: usize = 128;
/// The elements of a work-group's segment that the cache keeps until a second pass.
const CACHED_ELEMENTS: usize = 8192;
/// In a column reduction, a work-group takes up to this many rows that lie side by side.
const MAX_ROWS_PER_GROUP: usize = 32;

pub fn split_long_reductions(
    drafts: Vec<Draft>,
    buffers: &mut Vec<BufferSpec>,
    targets: Targets,
) -> Vec<Draft> {
    let mut result = Vec::with_capacity(drafts.len());
    for draft in drafts {
        let target = targets(draft.device);
        let Task::Fused(kernel) = &draft.task else {
            result.push(draft);
            continue;
        };
        let Some(segment_len) = segment_len(kernel, &target) else {
            result.push(draft);
            continue;
        };
        let separated = target.skips_fallbacks.then(|| fallback::separate(kernel, buffers)).flatten();
        for part in separated.as_ref().map_or(std::slice::from_ref(kernel), |parts| &parts[..]) {
            let Split { partial, combine, .. } = Split::new(part, segment_len, buffers);
            for kernel in [partial, combine] {
                result.push(Draft { task: Task::Fused(kernel), buffers: Vec::new(), ..draft });
            }
        }
    }
    result
}

/// Whether a kernel of several passes does well: split if it can be, and else whole.
pub fn suits_several_passes(kernel: &Kernel) -> bool {
    wanted_segments(kernel) == 1
        || (!kernel.is_column_reduction() && kernel.rows() >= ENOUGH_ROWS)
        || can_split(kernel, &kernel.passes())
}

/// Into how many segments the shape asks each row to be cut, on any device.
fn wanted_segments(kernel: &Kernel) -> usize {
    let of_columns = column_segments(kernel).max(1);
    let of_rows = row_segments(kernel).max(1);
    // They agree on most kernels, which spares a look at each layout.
    if of_columns == of_rows || kernel.is_column_reduction() { of_columns } else { of_rows }
}

/// For rows that are contiguous, where a work-group takes each segment.
fn row_segments(kernel: &Kernel) -> usize {
    const MIN_SEGMENT_LEN: usize = 8192;
    const MIN_ROW_LEN: usize = 4 * MIN_SEGMENT_LEN;
    const MAX_ROWS: usize = 511;
    const MAX_PARTIAL_RESULTS: usize = 2048;

    if kernel.row_len() < MIN_ROW_LEN || kernel.rows() > MAX_ROWS {
        return 1;
    }
    (kernel.row_len() / MIN_SEGMENT_LEN).min(MAX_PARTIAL_RESULTS / kernel.rows())
}

/// For rows that lie side by side, where neighbouring work-items take neighbouring rows.
fn column_segments(kernel: &Kernel) -> usize {
    const MIN_SEGMENT_LEN: usize = 128;
    const MIN_ROW_LEN: usize = 4 * MIN_SEGMENT_LEN;
    const MIN_POINTS: usize = 1 << 16;
    const MAX_SEGMENTS: usize = 1024;
    const MAX_PARTIAL_RESULTS: usize = 1 << 18;

    if kernel.row_len() < MIN_ROW_LEN || kernel.size() < MIN_POINTS {
        return 1;
    }
    (kernel.row_len() / MIN_SEGMENT_LEN).min(MAX_PARTIAL_RESULTS / kernel.rows()).min(MAX_SEGMENTS)
}

/// A later pass needs the result of a whole row, unless it only sums deviations or their squares, or finds where an
/// extreme is.
fn can_split(kernel: &Kernel, passes: &[Pass]) -> bool {
    let is_known = |&reduction: &Reg| {
        DeviationSum::recognise(kernel, reduction).is_some()
            || FirstExtreme::recognise(kernel, reduction).is_some()
    };
    let has_only_those = |pass: &Pass| pass.stores.is_empty() && pass.reductions.iter().all(is_known);
    !passes[0].reductions.is_empty() && passes[1..].iter().all(has_only_those)
}

/// `None` if the kernel stays whole.
fn segment_len(kernel: &Kernel, target: &Target) -> Option<usize> {
    let wanted = wanted_segments(kernel);
    if wanted == 1 || kernel.segment.is_some() {
        return None;
    }
    let passes = kernel.passes();
    let has_second_pass = passes[1..].iter().any(Pass::sweeps);
    if !can_split(kernel, &passes) || (!has_second_pass && target.keeps_whole(kernel)) {
        return None;
    }
    let is_column_reduction = kernel.is_column_reduction();
    let segments = if is_column_reduction { wanted } else { wanted.min(target.max_row_segments) };
    let mut len = kernel.row_len().div_ceil(segments);
    if has_second_pass {
        let rows_per_group = if is_column_reduction { kernel.rows().min(MAX_ROWS_PER_GROUP) } else { 1 };
        len = len.min(CACHED_ELEMENTS / rows_per_group);
    }
    Some(len.next_multiple_of(Kernel::SEGMENT_ALIGNMENT))
}

/// The two kernels that replace one.
struct Split {
    /// Reduces each segment, and makes the stores of single elements.
    partial: Kernel,
    /// Reduces along its first axis, which counts the segments, and makes the stores of whole rows.
    combine: Kernel,
    /// The buffers from this one on hold partial results.
    first_scratch: BufferId,
}

impl Split {
    fn new(kernel: &Kernel, segment_len: usize, buffers: &mut Vec<BufferSpec>) -> Split {
        let mut partial = Kernel { segment: Some(segment_len), ..kernel.clone() };
        partial.stores.retain(|store| kernel.level_of(&store.layout) == Level::Element);
        let combine = Kernel {
            dims: once(partial.segments()).chain(kernel.axes(false).map(|axis| kernel.dims[axis])).collect(),
            reduced: once(true).chain(kernel.axes(false).map(|_| false)).collect(),
            code: Code::default(),
            stores: Vec::new(),
            segment: None,
        };
        let mut split = Split { partial, combine, first_scratch: buffers.len() };
        split.emit_combine(kernel, buffers);
        split.partial.remove_dead_code();
        split.combine.remove_dead_code();
        split
    }

    /// Copies the kernel's code into `combine`, where each reduction takes partial results for its terms.
    fn emit_combine(&mut self, kernel: &Kernel, buffers: &mut Vec<BufferSpec>) {
        let over_segments = |layout: &Layout| {
            layout.with_strides(once(0).chain(kernel.axes(false).map(|axis| layout.strides[axis])))
        };
        let first_reductions = kernel.passes().swap_remove(0).reductions;
        let mut fallbacks = kernel.fallbacks(&kernel.levels());
        fallbacks.retain(|fallback| !kernel.code.depends_on(fallback.condition.flag, Inst::is_reduction));
        let mut renamed: Vec<Reg> = Vec::with_capacity(kernel.insts().len());
        for (reg, inst) in kernel.insts().iter().enumerate() {
            let mut inst = inst.renamed(&renamed);
            if let Some(layout) = inst.layout_mut() {
                *layout = over_segments(layout);
            }
            if first_reductions.contains(&reg) {
                let fallback = fallbacks.iter().find(|fallback| fallback.reduction == reg);
                let value = fallback.map_or(reg, |fallback| self.only_if(fallback.condition, reg));
                inst.args[0] = self.pass_on(value, buffers);
            } else if let Some(first) = FirstExtreme::recognise(kernel, reg) {
                let of_segment = [first.extreme, reg].map(|value| self.pass_on(value, buffers));
                inst.args[0] = first.segment_term(&mut self.combine.code, of_segment, &renamed);
            } else if inst.is_reduction() {
                let sum = DeviationSum::recognise(kernel, reg).expect("`can_split` recognised it");
                let moments = sum.segment_moments(&mut self.partial.code);
                let moments = moments.map(|moment| self.pass_on(moment, buffers));
                inst.args[0] = sum.segment_term(&mut self.combine.code, moments, &renamed);
            }
            renamed.push(self.combine.code.push(inst));
        }
        for store in kernel.row_stores() {
            let layout = over_segments(&store.layout);
            self.combine.stores.push(Store { buffer: store.buffer, layout, value: renamed[store.value] });
        }
    }

    /// Makes a segment's reduction a fallback too. What it gives is 0 for a row that does not choose it.
    fn only_if(&mut self, Condition { flag, arm }: Condition, reduction: Reg) -> Reg {
        let code = &mut self.partial.code;
        let compute_type = code.0[reduction].compute_type;
        let zero = code.push(Inst::new(Opcode::Literal(0), compute_type, &[]));
        let args = if arm { [flag, reduction, zero] } else { [flag, zero, reduction] };
        code.push(Inst::new(Opcode::Select, compute_type, &args))
    }

    /// Has `partial` store a value for each segment, and gives the register in which `combine` loads it.
    fn pass_on(&mut self, value: Reg, buffers: &mut Vec<BufferSpec>) -> Reg {
        let inst = &self.partial.insts()[value];
        if let Opcode::Literal(_) = inst.opcode {
            return self.combine.code.push(inst.clone());
        }
        let compute_type = inst.compute_type;
        let holds_value = |store: &&Store| store.value == value && store.buffer >= self.first_scratch;
        let buffer = match self.partial.stores.iter().find(holds_value) {
            Some(store) => store.buffer,
            None => {
                let buffer = buffers.len();
                buffers.push(BufferSpec { dtype: compute_type.dtype(), len: self.combine.size() });
                let layout = Layout::contiguous(&self.partial.row_dims());
                self.partial.stores.push(Store { buffer, layout, value });
                buffer
            }
        };
        let load = Opcode::Load(buffer, Layout::contiguous(&self.combine.dims));
        self.combine.code.push(Inst::new(load, compute_type, &[]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Binary;
    use crate::plan::distinct;
    use crate::plan::fuse::fuse;
    use crate::plan::testing::{float_buffers, gpu, host, kernel, load, reduction_count, sum};

    /// The segments of each row in a sum along one axis of a matrix.
    fn segments(dims: [usize; 2], axis: usize, targets: Targets) -> usize {
        let mut buffers = float_buffers(&[dims[0] * dims[1], dims[1 - axis]]);
        let drafts = split_long_reductions(vec![sum(&load(&dims, 0), axis, 1)], &mut buffers, targets);
        kernel(&drafts[0]).segments()
    }

    #[test]
    fn only_few_long_rows_are_split() {
        assert_eq!(segments([4, 1 << 16], 1, &gpu), 8);
        assert_eq!(segments([4, 1 << 14], 1, &gpu), 1);
        assert_eq!(segments([512, 1 << 16], 1, &gpu), 1);
    }

    #[test]
    fn the_target_limits_the_split() {
        assert_eq!(segments([1, 1 << 24], 1, &gpu), 2048);
        assert_eq!(segments([1, 1 << 24], 1, &host), 256);
        assert_eq!(segments([1024, 1024], 0, &gpu), 1);
        assert_eq!(segments([1024, 1024], 0, &host), 8);
    }

    #[test]
    fn a_variance_reads_its_data_in_the_first_kernel_alone() {
        let x = load(&[2, 1 << 16], 0);
        let deviation = x.clone().binary(Binary::Sub, &load(&[2, 1], 1).broadcast(&x.dims));
        let drafts = vec![sum(&x, 1, 1), sum(&deviation.clone().binary(Binary::Mul, &deviation), 1, 2)];
        let mut buffers = float_buffers(&[x.size(), 2, 2]);
        let drafts = split_long_reductions(fuse(drafts, 3, &gpu), &mut buffers, &gpu);

        let [partial, combine] = &drafts[..] else { panic!("there are {} drafts", drafts.len()) };
        assert_eq!(distinct(partial.reads()), [0]);
        assert_eq!(distinct(combine.reads()), distinct(partial.writes()));
        // The total is stored once, though the pivot needs it too.
        assert_eq!(reduction_count(partial), 4);
        assert_eq!(distinct(combine.writes()), [1, 2]);
    }
}

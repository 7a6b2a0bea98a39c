//! Splits a reduction of few, long rows in two, so that it fills a device and its sums stay accurate.
//!
//! The split depends on the shape alone, so a result does not change with the number of threads.

use super::code::Code;
use super::draft::Draft;
use super::{BufferSpec, Instr, Kernel, Layout, Level, Line, Store, Task};

/// Rows enough to fill a GPU when each takes one work-group.
const MANY_ROWS: usize = 128;

fn segment_count(kernel: &Kernel) -> usize {
    let (rows, row_len) = (kernel.rows(), kernel.row_len());
    let count = match kernel.runs_across_rows() {
        true if row_len >= 512 && kernel.size() >= 1 << 16 => (row_len / 128).min((1 << 18) / rows).min(1024),
        false if row_len >= 1 << 15 && rows < 512 => (row_len / 8192).min(2048 / rows),
        _ => 1,
    };
    count.max(1)
}

/// Whether the kernel does well unsplit, as one with several sweeps must be.
pub fn may_sweep_again(kernel: &Kernel) -> bool {
    segment_count(kernel) == 1 || (!kernel.runs_across_rows() && kernel.rows() >= MANY_ROWS)
}

pub fn split_long_reductions(drafts: Vec<Draft>, buffers: &mut Vec<BufferSpec>) -> Vec<Draft> {
    let mut result = Vec::with_capacity(drafts.len());
    for mut draft in drafts {
        if let Task::Fused(kernel) = &mut draft.task
            && let Some(partial) = split_off_partial(kernel, buffers)
        {
            result.push(Draft { task: Task::Fused(partial), buffers: Vec::new(), ..draft });
        }
        result.push(draft);
    }
    result
}

/// Gives the kernel that reduces each segment, and leaves in `kernel` the one that joins the segments.
fn split_off_partial(kernel: &mut Kernel, buffers: &mut Vec<BufferSpec>) -> Option<Kernel> {
    let wanted = segment_count(kernel);
    let passes = kernel.passes();
    if wanted == 1 || passes[0].reductions.is_empty() || passes[1..].iter().any(|pass| pass.sweeps()) {
        return None;
    }
    // Whole cache lines, so that vector loads stay aligned in every segment.
    let segment = kernel.row_len().div_ceil(wanted).next_multiple_of(32);
    let mut partial = Kernel { segment: Some(segment), ..kernel.clone() };
    partial.stores.retain(|store| kernel.level_of(&store.layout) == Level::Element);
    let kept_axes: Vec<usize> = kernel.axes(false).collect();
    let row_dims: Vec<usize> =
        (0..kernel.dims.len()).map(|axis| if kernel.reduced[axis] { 1 } else { kernel.dims[axis] }).collect();

    let mut joined = Kernel {
        dims: std::iter::once(partial.segments())
            .chain(kept_axes.iter().map(|&axis| kernel.dims[axis]))
            .collect(),
        reduced: std::iter::once(true).chain(kept_axes.iter().map(|_| false)).collect(),
        code: Code::default(),
        stores: kernel.row_stores().cloned().collect(),
        segment: None,
    };
    let over_segments = |layout: &Layout| {
        layout.with_strides(std::iter::once(0).chain(kept_axes.iter().map(|&axis| layout.strides[axis])))
    };
    let mut renamed = Vec::with_capacity(kernel.lines().len());
    for (reg, line) in kernel.lines().iter().enumerate() {
        let mut line = Line { args: line.args.iter().map(|&arg| renamed[arg]).collect(), ..line.clone() };
        if let Some(layout) = line.layout_mut() {
            *layout = over_segments(layout);
        }
        if let Instr::Reduce(_) = line.instr {
            let buffer = buffers.len();
            buffers.push(BufferSpec { dtype: line.lane.dtype(), len: joined.size() });
            partial.stores.push(Store { buffer, layout: Layout::contiguous(&row_dims), value: reg });
            let load = Instr::Load(buffer, Layout::contiguous(&joined.dims));
            line.args[0] = joined.code.push(Line::new(load, line.lane, &[]));
        }
        renamed.push(joined.code.push(line));
    }
    for store in &mut joined.stores {
        (store.layout, store.value) = (over_segments(&store.layout), renamed[store.value]);
    }
    partial.remove_dead_code();
    joined.remove_dead_code();
    *kernel = joined;
    Some(partial)
}

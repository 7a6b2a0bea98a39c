//! Splits a reduction of few, long rows in two, so that it fills a device and its sums stay accurate.
//!
//! The split depends on the shape alone, so a result does not change with the number of threads.

use super::code::Code;
use super::draft::Draft;
use super::{BufferSpec, Inst, Kernel, Layout, Level, Opcode, Pass, Reg, Store, Task, spread};
use crate::array::DeviceId;

/// Rows enough to fill a GPU when each takes one work-group.
const MANY_ROWS: usize = 128;
/// The elements of a work-group's segment that the cache keeps until a second sweep.
const CACHED: usize = 8192;
const MOST_HOST_SEGMENTS: usize = 256;

fn segment_count(kernel: &Kernel) -> usize {
    let (rows, row_len) = (kernel.rows(), kernel.row_len());
    let count = match kernel.is_column_reduction() {
        true if row_len >= 512 && kernel.size() >= 1 << 16 => (row_len / 128).min((1 << 18) / rows).min(1024),
        false if row_len >= 1 << 15 && rows < 512 => (row_len / 8192).min(2048 / rows),
        _ => 1,
    };
    count.max(1)
}

/// Whether a GPU sums these columns whole in less time than a second launch takes.
fn is_brief(kernel: &Kernel) -> bool {
    kernel.is_column_reduction()
        && kernel.rows() >= 512
        && kernel.row_len() <= 4096
        && kernel.size() <= 1 << 22
}

fn can_split(kernel: &Kernel, passes: &[Pass]) -> bool {
    !passes[0].reductions.is_empty() && passes[1..].iter().all(|pass| spread::only_spreads(kernel, pass))
}

/// Whether a kernel of several sweeps does well: split if it can be, and else whole.
pub fn may_sweep_again(kernel: &Kernel) -> bool {
    segment_count(kernel) == 1
        || (!kernel.is_column_reduction() && kernel.rows() >= MANY_ROWS)
        || can_split(kernel, &kernel.passes())
}

pub fn split_long_reductions(drafts: Vec<Draft>, buffers: &mut Vec<BufferSpec>) -> Vec<Draft> {
    let mut result = Vec::with_capacity(drafts.len());
    for mut draft in drafts {
        if let Task::Fused(kernel) = &mut draft.task
            && let Some(partial) = split_off_partial(kernel, draft.device, buffers)
        {
            result.push(Draft { task: Task::Fused(partial), buffers: Vec::new(), ..draft });
        }
        result.push(draft);
    }
    result
}

/// Gives the kernel that reduces each segment, and leaves in `kernel` the one that joins the segments.
fn split_off_partial(kernel: &mut Kernel, device: DeviceId, buffers: &mut Vec<BufferSpec>) -> Option<Kernel> {
    let wanted = segment_count(kernel);
    let passes = kernel.passes();
    if wanted == 1 || kernel.segment.is_some() || !can_split(kernel, &passes) {
        return None;
    }
    if device != DeviceId::HOST && passes[1..].iter().all(|pass| !pass.sweeps()) && is_brief(kernel) {
        return None;
    }
    // The host has far fewer threads to fill, and each segment costs it a restart of its streams from memory.
    let count = if device == DeviceId::HOST && !kernel.is_column_reduction() {
        wanted.min(MOST_HOST_SEGMENTS)
    } else {
        wanted
    };
    let mut segment = kernel.row_len().div_ceil(count);
    let spreads: Vec<Reg> = passes[1..].iter().flat_map(|pass| pass.reductions.clone()).collect();
    if !spreads.is_empty() {
        // A group takes up to 32 rows that lie side by side.
        segment = segment.min(CACHED / if kernel.is_column_reduction() { kernel.rows().min(32) } else { 1 });
    }
    // Whole cache lines, so that vector loads stay aligned in every segment.
    let segment = segment.next_multiple_of(32);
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
    let (mut renamed, first_new) = (Vec::with_capacity(kernel.insts().len()), buffers.len());
    for (reg, line) in kernel.insts().iter().enumerate() {
        let mut line = Inst { args: line.args.iter().map(|&arg| renamed[arg]).collect(), ..line.clone() };
        if let Some(layout) = line.layout_mut() {
            *layout = over_segments(layout);
        }
        if let Opcode::Reduce(_) = line.opcode {
            let mut carry = |partial: &mut Kernel, value: Reg| {
                let stored =
                    partial.stores.iter().find(|store| store.value == value && store.buffer >= first_new);
                let buffer = stored.map(|store| store.buffer).unwrap_or_else(|| {
                    buffers.push(BufferSpec {
                        dtype: line.compute_type.dtype(),
                        len: joined.dims.iter().product(),
                    });
                    partial.stores.push(Store {
                        buffer: buffers.len() - 1,
                        layout: Layout::contiguous(&row_dims),
                        value,
                    });
                    buffers.len() - 1
                });
                joined.code.push(Inst::new(
                    Opcode::Load(buffer, Layout::contiguous(&joined.dims)),
                    line.compute_type,
                    &[],
                ))
            };
            line.args[0] = match spread::deviation(kernel, reg).filter(|_| spreads.contains(&reg)) {
                Some([x, centre]) => {
                    let moments =
                        spread::moments(&mut partial.code, x).map(|value| carry(&mut partial, value));
                    spread::share(&mut joined.code, moments, renamed[centre])
                }
                None => carry(&mut partial, reg),
            };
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

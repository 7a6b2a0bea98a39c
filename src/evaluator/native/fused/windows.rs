//! Reduces windows straight from their buffers, as in pooling and in a depthwise convolution. Neighbouring rows
//! lie side by side there, so a vector of their totals stays in registers while it goes through the *taps*, which
//! are a window's elements. Tile by tile, each tap would be copied, multiplied and added in passes of their own.

use std::ops::Range;

use pulp::Arch;

use crate::array::{ComputeType, DType};
use crate::evaluator::native::launch::Address;
use crate::evaluator::native::scalar_ops::{Number, Stored};
use crate::evaluator::native::simd::vectorised;
use crate::graph::Reduction;
use crate::plan::{BufferId, FirstExtreme, Kernel, Layout, Opcode, Reg, StridedAxes};

/// Rows that are reduced together: as many as hide the latency of an addition, or else one vector.
const WIDE: usize = 32;
const NARROW: usize = 8;
/// More taps than this are reduced in pieces, whose results are summed with more digits.
pub const MAX_PIECE_LEN: usize = 64;
/// More streams from memory than this outrun the processor's prefetcher.
const MAX_UNCACHED_TAPS: usize = 16;

/// A reduction of a load, a sum of the products of two, or the index of a load's first extreme.
pub struct WindowReduction {
    op: Reduction,
    dtype: DType,
    values: View,
    weights: Option<View>,
    /// Each tap's index, if the result is that of the first extreme. Its bits are then an int32's.
    indices: Option<StridedAxes>,
    /// Both views step evenly through each *run* of this many rows.
    run_len: usize,
}

struct View {
    buffer: BufferId,
    layout: Layout,
    /// From each run to the next.
    runs: StridedAxes,
    /// From row to row within a run. It is 1, or else 0 for weights that the rows share.
    stride: isize,
    taps: StridedAxes,
}

/// A view's offsets for one task.
#[derive(Default)]
pub struct Tables {
    runs: Vec<isize>,
    taps: Vec<isize>,
}

/// A view from some row on.
#[derive(Clone, Copy)]
struct Cursor<'a, T> {
    start: *const T,
    stride: isize,
    taps: &'a [isize],
}

impl View {
    fn new(kernel: &Kernel, buffer: BufferId, layout: &Layout, run_len: usize) -> View {
        let mut runs = kernel.strided_axes(layout, false).0;
        let (extent, stride) = runs.pop().expect("there are several rows");
        runs.push((extent / run_len, stride * run_len as isize));
        let taps = kernel.strided_axes(layout, true);
        View { buffer, layout: layout.clone(), runs: StridedAxes::new(runs), stride, taps }
    }

    fn fill(&self, tables: &mut Tables, runs: Range<usize>, taps: Range<usize>) {
        self.runs.list_offsets(runs, &mut tables.runs);
        self.taps.list_offsets(taps, &mut tables.taps);
    }
}

/// Whether a layout comes to the same elements again and again, which are then in the cache.
fn revisits(kernel: &Kernel, layout: &Layout) -> bool {
    let spans =
        kernel.dims.iter().zip(&layout.strides).map(|(extent, stride)| (extent - 1) * stride.unsigned_abs());
    2 * spans.sum::<usize>() < kernel.size()
}

/// The index of each of a row's elements, if it seeks the extreme of a load, and all rows count alike.
fn plain_indices(kernel: &Kernel, dtypes: &[DType], first: &FirstExtreme) -> Option<StridedAxes> {
    let insts = kernel.insts();
    let Opcode::Load(buffer, _) = insts[first.x].opcode else { return None };
    let Opcode::Index(layout) = &insts[first.index].opcode else { return None };
    // Rounding one of the buffer's own values changes nothing.
    let is_exact =
        first.extreme == first.reduction || insts[first.extreme].opcode == Opcode::Narrow(dtypes[buffer]);
    let is_plain = is_exact
        && kernel.axes(false).all(|axis| layout.strides[axis] == 0)
        && layout.offset == 0
        && layout.dynamic_offsets.is_empty()
        && insts[first.index].compute_type == ComputeType::I32
        && insts[first.otherwise].opcode == Opcode::Literal(i32::MAX as u64)
        && kernel.segment.is_none();
    is_plain.then(|| kernel.strided_axes(layout, true))
}

impl WindowReduction {
    /// `None` unless the instruction is such a reduction, and gains from this.
    pub fn recognise(kernel: &Kernel, dtypes: &[DType], reg: Reg) -> Option<WindowReduction> {
        if let Some(first) = FirstExtreme::recognise(kernel, reg) {
            let indices = plain_indices(kernel, dtypes, &first)?;
            let reduction = WindowReduction::recognise(kernel, dtypes, first.reduction)?;
            return Some(WindowReduction { indices: Some(indices), ..reduction });
        }
        let insts = kernel.insts();
        let Opcode::Reduce(op @ (Reduction::Sum | Reduction::Max | Reduction::Min)) = insts[reg].opcode
        else {
            return None;
        };
        let product = kernel.factors(reg);
        let factors = product.as_ref().map_or(&insts[reg].args[..], |factors| factors);
        let as_load = |&reg: &Reg| match &insts[reg].opcode {
            Opcode::Load(buffer, layout) => Some((*buffer, layout)),
            _ => None,
        };
        let loads: Vec<(BufferId, &Layout)> = factors.iter().map(as_load).collect::<Option<_>>()?;
        let dtype = dtypes[loads[0].0];
        let last_extent =
            |layout: &Layout| kernel.strided_axes(layout, false).0.last().map_or(1, |axis| axis.0);
        let run_len = loads.iter().map(|(_, layout)| last_extent(layout)).min()?;
        let is_cached = loads.iter().any(|(_, layout)| revisits(kernel, layout));
        if !matches!(dtype, DType::F32 | DType::BF16 | DType::F16)
            || loads.iter().any(|(buffer, _)| dtypes[*buffer] != dtype)
            || run_len < NARROW
            || (kernel.row_len() > MAX_UNCACHED_TAPS && !is_cached)
        {
            return None;
        }

        let mut views = loads.iter().map(|&(buffer, layout)| View::new(kernel, buffer, layout, run_len));
        let mut values = views.next()?;
        let mut weights = views.next();
        if let Some(weights) = weights.as_mut().filter(|_| values.stride == 0) {
            std::mem::swap(&mut values, weights);
        }
        let is_dense =
            values.stride == 1 && weights.as_ref().is_none_or(|weights| matches!(weights.stride, 0 | 1));
        is_dense.then_some(WindowReduction { op, dtype, values, weights, indices: None, run_len })
    }
}

/// The work of one task. Its methods share one condition: the buffers and parameters are those of the kernel's
/// step, and the rows and taps lie within that kernel.
pub struct WindowTask<'a> {
    pub reduction: &'a WindowReduction,
    pub buffers: &'a [Address],
    pub params: &'a [u64],
    pub rows: Range<usize>,
    pub taps: Range<usize>,
}

impl WindowTask<'_> {
    /// Gives each row's result.
    pub unsafe fn run(&self, arch: Arch, tables: &mut [Tables; 2], out: &mut [f32]) {
        let WindowReduction { op, dtype, values, weights, indices, run_len } = self.reduction;
        let runs = self.rows.start / run_len..self.rows.end.div_ceil(*run_len);
        for (view, tables) in [values].into_iter().chain(weights).zip(&mut *tables) {
            view.fill(tables, runs.clone(), self.taps.clone());
        }
        if let Some(indices) = indices {
            indices.list_offsets(self.taps.clone(), &mut tables[1].taps);
        }
        macro_rules! with_op {
            ($T:ty) => {
                match (op, weights.as_ref().map(|weights| weights.stride)) {
                    (Reduction::Max, _) => self.reduce::<$T>(Reduction::Max, None, tables, out),
                    (Reduction::Min, _) => self.reduce::<$T>(Reduction::Min, None, tables, out),
                    (_, None) => self.reduce::<$T>(Reduction::Sum, None, tables, out),
                    (_, Some(0)) => self.reduce::<$T>(Reduction::Sum, Some(0), tables, out),
                    (_, Some(_)) => self.reduce::<$T>(Reduction::Sum, Some(1), tables, out),
                }
            };
        }
        // SAFETY: the caller's promise, and each arm reads the buffers' dtype.
        vectorised!(arch, unsafe {
            match dtype {
                DType::BF16 => with_op!(half::bf16),
                DType::F16 => with_op!(half::f16),
                _ => with_op!(f32),
            }
        });
    }

    /// Callers pass the op and the weights' stride as constants, so that each has a loop of its own.
    #[inline(always)]
    unsafe fn reduce<T: Stored<Compute = f32>>(
        &self,
        op: Reduction,
        weight_stride: Option<isize>,
        tables: &[Tables; 2],
        mut out: &mut [f32],
    ) {
        let WindowReduction { values, weights, indices, run_len, .. } = self.reduction;
        let indices = (op != Reduction::Sum && indices.is_some()).then_some(&tables[1].taps[..]);
        let origin =
            |view: &View| self.buffers[view.buffer].at::<T>(view.layout.start(self.params)).cast_const();
        let origins = [origin(values), origin(weights.as_ref().unwrap_or(values))];
        let mut skipped = self.rows.start % run_len;
        for run in 0..tables[0].runs.len() {
            let cursor = |view: usize, stride: isize| {
                let start = origins[view].wrapping_offset(tables[view].runs[run]);
                Cursor { start, stride, taps: &tables[view].taps }.skip(skipped)
            };
            let values = cursor(0, 1);
            let weights = weight_stride.map(|stride| cursor(1, stride));
            let results;
            (results, out) = out.split_at_mut(out.len().min(run_len - skipped));
            // SAFETY: the caller's promise, and these rows are in one run.
            unsafe { reduce_run(op, values, weights, indices, results) };
            skipped = 0;
        }
    }
}

impl<T: Stored<Compute = f32>> Cursor<'_, T> {
    #[inline(always)]
    fn skip(self, rows: usize) -> Self {
        Cursor { start: self.start.wrapping_offset(rows as isize * self.stride), ..self }
    }

    /// # Safety
    /// The offset is one of the taps', and the run has that many more rows.
    #[inline(always)]
    unsafe fn load<const LANES: usize>(self, offset: isize) -> [f32; LANES] {
        let mut values = [0.0; LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *value = unsafe { self.start.offset(offset + lane as isize * self.stride).read() }.load();
        }
        values
    }
}

/// # Safety
/// The cursors have a row in their run for each element of `out`.
#[inline(always)]
unsafe fn reduce_run<T: Stored<Compute = f32>>(
    op: Reduction,
    values: Cursor<T>,
    weights: Option<Cursor<T>>,
    indices: Option<&[isize]>,
    out: &mut [f32],
) {
    let mut row = 0;
    macro_rules! reduce_in_vectors_of {
        ($lanes:expr) => {
            for _ in 0..(out.len() - row) / $lanes {
                let weights = weights.map(|weights| weights.skip(row));
                // SAFETY: the caller's promise.
                let mut totals = unsafe { reduce_rows::<T, $lanes>(op, values.skip(row), weights) };
                if let Some(indices) = indices {
                    // SAFETY: as above.
                    totals = unsafe { first_matches(values.skip(row), indices, totals) };
                }
                out[row..][..$lanes].copy_from_slice(&totals);
                row += $lanes;
            }
        };
    }
    reduce_in_vectors_of!(WIDE);
    reduce_in_vectors_of!(NARROW);
    reduce_in_vectors_of!(1);
}

/// # Safety
/// The cursors have that many more rows in their run.
#[inline(always)]
unsafe fn reduce_rows<T: Stored<Compute = f32>, const LANES: usize>(
    op: Reduction,
    values: Cursor<T>,
    weights: Option<Cursor<T>>,
) -> [f32; LANES] {
    let tap_count = values.taps.len();
    if op != Reduction::Sum || tap_count <= MAX_PIECE_LEN {
        // SAFETY: the caller's promise.
        return unsafe { reduce_piece(op, values, weights, 0..tap_count) };
    }
    let mut totals = [0.0; LANES];
    for first in (0..tap_count).step_by(MAX_PIECE_LEN) {
        let taps = first..tap_count.min(first + MAX_PIECE_LEN);
        // SAFETY: the caller's promise.
        let sums: [f32; LANES] = unsafe { reduce_piece(op, values, weights, taps) };
        for lane in 0..LANES {
            totals[lane] += sums[lane].widen();
        }
    }
    totals.map(f32::from_wide)
}

/// # Safety
/// As for [`reduce_rows`].
#[inline(always)]
unsafe fn reduce_piece<T: Stored<Compute = f32>, const LANES: usize>(
    op: Reduction,
    values: Cursor<T>,
    weights: Option<Cursor<T>>,
    taps: Range<usize>,
) -> [f32; LANES] {
    let mut totals = [f32::identity(op); LANES];
    let weight_taps = &weights.unwrap_or(values).taps[taps.clone()];
    for (&value_tap, &weight_tap) in values.taps[taps].iter().zip(weight_taps) {
        // SAFETY: the caller's promise.
        let mut terms = unsafe { values.load::<LANES>(value_tap) };
        if let Some(weights) = weights {
            // SAFETY: as above.
            let factors = unsafe { weights.load::<LANES>(weight_tap) };
            for lane in 0..LANES {
                terms[lane] *= factors[lane];
            }
        }
        for lane in 0..LANES {
            totals[lane] = totals[lane].combine(op, terms[lane]);
        }
    }
    totals
}

/// For each row, the least index of a tap that is its extreme or NaN, as the bits of an int32.
///
/// # Safety
/// As for [`reduce_rows`].
#[inline(always)]
unsafe fn first_matches<T: Stored<Compute = f32>, const LANES: usize>(
    values: Cursor<T>,
    indices: &[isize],
    extremes: [f32; LANES],
) -> [f32; LANES] {
    let mut firsts = [i32::MAX; LANES];
    for (&tap, &index) in values.taps.iter().zip(indices) {
        // SAFETY: the caller's promise.
        let terms = unsafe { values.load::<LANES>(tap) };
        for lane in 0..LANES {
            let matches = (terms[lane] == extremes[lane]) | terms[lane].is_nan();
            firsts[lane] = firsts[lane].min(if matches { index as i32 } else { i32::MAX });
        }
    }
    bytemuck::cast_slice(&firsts).try_into().expect("the lengths are equal")
}

//! The usual end of a layer: its sums plus a bias and a residual, through a ReLU or between two bounds. One loop takes
//! the sums straight to their buffer, with the same bits as the interpreter, whose tiles would take several times as long.

use std::ops::Range;

use smallvec::SmallVec;

use super::cache_hints::list_cache_lines;
use super::launch::{Address, Matrix};
use super::scalar_ops::Number;
use crate::array::{ComputeType, DType};
use crate::graph::{Binary, Unary};
use crate::plan::{BufferId, Kernel, Layout, Opcode, Reg, StridedAxes};

/// The rows that are located at a time.
pub const MAX_ROWS: usize = 48;
/// The result, and two addends.
const MAX_VIEWS: usize = 3;

pub struct Activation {
    /// The result, and then the addends in their order.
    views: SmallVec<[View; MAX_VIEWS]>,
    has_relu: bool,
    low: Option<Opcode>,
    high: Option<Opcode>,
}

/// Rows of float32, each of which is contiguous.
pub struct View {
    buffer: BufferId,
    layout: Layout,
    rows: StridedAxes,
}

impl View {
    /// `by_rows` says which axes run along a row.
    pub fn new(by_rows: &Kernel, dtypes: &[DType], buffer: BufferId, layout: &Layout) -> Option<View> {
        let is_contiguous = matches!(by_rows.strided_axes(layout, true).0[..], [(_, 1)]);
        let view = || View { buffer, layout: layout.clone(), rows: by_rows.strided_axes(layout, false) };
        (is_contiguous && dtypes[buffer] == DType::F32).then(view)
    }

    pub fn is_same_in_all_rows(&self) -> bool {
        self.rows.0.iter().all(|&(_, stride)| stride == 0)
    }

    /// The strides of the axes that pick a row.
    pub fn steps(&self) -> Vec<isize> {
        self.rows.0.iter().map(|&(_, stride)| stride).collect()
    }

    /// Notes where each of some rows starts.
    pub fn locate(&self, buffers: &[Address], params: &[u64], rows: Range<usize>, starts: &mut [*mut f32]) {
        let origin = buffers[self.buffer].at::<f32>(self.layout.start(params));
        self.rows.for_each_run(rows, |places, first, stride| {
            for (number, start) in (0..).zip(&mut starts[places]) {
                *start = origin.wrapping_offset(first + number * stride);
            }
        });
    }
}

impl Activation {
    /// `None` unless the kernel's one store is such a function of the register `sums`.
    pub fn recognise(by_rows: &Kernel, dtypes: &[DType], sums: Reg) -> Option<Activation> {
        let insts = by_rows.insts();
        let [store] = &by_rows.stores[..] else { return None };
        if insts.iter().any(|inst| inst.compute_type != ComputeType::F32) {
            return None;
        }
        // It goes from the last operation to the first.
        let mut value = store.value;
        let [high, low] = [Binary::Minimum, Binary::Maximum].map(|op| {
            let inst = Some(&insts[value]).filter(|inst| inst.opcode == Opcode::Binary(op))?;
            let bound = &insts[inst.args[1]].opcode;
            matches!(bound, Opcode::Param(_) | Opcode::Literal(_)).then(|| {
                value = inst.args[0];
                bound.clone()
            })
        });
        let has_relu = insts[value].opcode == Opcode::Unary(Unary::Relu);
        if has_relu {
            value = insts[value].args[0];
        }
        let mut views = SmallVec::new();
        while value != sums {
            let inst = &insts[value];
            if inst.opcode != Opcode::Binary(Binary::Add) || views.len() + 1 == MAX_VIEWS {
                return None;
            }
            let (position, buffer, layout) =
                (0..2).find_map(|position| match &insts[inst.args[position]].opcode {
                    Opcode::Load(buffer, layout) => Some((position, *buffer, layout)),
                    _ => None,
                })?;
            views.push(View::new(by_rows, dtypes, buffer, layout)?);
            value = inst.args[1 - position];
        }
        views.push(View::new(by_rows, dtypes, store.buffer, &store.layout)?);
        views.reverse();
        Some(Activation { views, has_relu, low, high })
    }

    /// For up to [`MAX_ROWS`] rows, given the arguments of the kernel's step.
    pub fn locate(&self, buffers: &[Address], params: &[u64], rows: Range<usize>) -> Located {
        let number = |opcode: &Opcode| match *opcode {
            Opcode::Param(param) => f32::of_bits(params[param]),
            Opcode::Literal(bits) => f32::of_bits(bits),
            _ => unreachable!("a bound is a scalar"),
        };
        let low = self.low.as_ref().map(number);
        let high = self.high.as_ref().map(number);
        let function = Function { addends: self.views.len() - 1, has_relu: self.has_relu, low, high };
        let mut starts = [[std::ptr::null_mut(); MAX_ROWS]; MAX_VIEWS];
        for (view, starts) in self.views.iter().zip(&mut starts) {
            view.locate(buffers, params, rows.clone(), starts);
        }
        Located { starts, function }
    }

    /// Lists the cache lines that a block's result and residual take.
    pub fn list_cache_lines(
        &self,
        buffers: &[Address],
        params: &[u64],
        [rows, columns]: [Range<usize>; 2],
        list: &mut Vec<Address>,
    ) {
        for view in self.views.iter().filter(|view| !view.is_same_in_all_rows()) {
            let origin = view.layout.start(params) + columns.start as isize;
            view.rows.for_each_run(rows.clone(), |places, first, stride| {
                let is_dense = stride == columns.len() as isize;
                let [count, len] =
                    if is_dense { [1, places.len() * columns.len()] } else { [places.len(), columns.len()] };
                for number in 0..count as isize {
                    let start = buffers[view.buffer].at::<f32>(origin + first + number * stride);
                    list_cache_lines(Address(start.cast()), len * size_of::<f32>(), list);
                }
            });
        }
    }
}

/// An activation for some rows of one launch.
pub struct Located {
    /// Of each view's rows.
    starts: [[*mut f32; MAX_ROWS]; MAX_VIEWS],
    function: Function,
}

#[derive(Clone, Copy)]
struct Function {
    addends: usize,
    has_relu: bool,
    low: Option<f32>,
    high: Option<f32>,
}

/// The same for one row. It is a copy, so that it can stay in registers while results are stored.
#[derive(Clone, Copy)]
pub struct Row {
    starts: [*mut f32; MAX_VIEWS],
    function: Function,
}

/// Evaluates `$body` for pieces that make up some columns, with the start of each, and its length as a constant.
macro_rules! in_vectors {
    ($columns:expr, |$column:ident, $lanes:ident| $body:expr) => {{
        let std::ops::Range { start: mut $column, end } = $columns;
        in_vectors!(@of 16, end, $column, $lanes, $body);
        in_vectors!(@of 8, end, $column, $lanes, $body);
        in_vectors!(@of 1, end, $column, $lanes, $body);
    }};
    (@of $len:literal, $end:ident, $column:ident, $lanes:ident, $body:expr) => {
        while $end - $column >= $len {
            const $lanes: usize = $len;
            $body;
            $column += $len;
        }
    };
}
pub(super) use in_vectors;

impl Located {
    #[inline(always)]
    pub fn row(&self, row: usize) -> Row {
        let [out, first, second] = &self.starts;
        Row { starts: [out[row], first[row], second[row]], function: self.function }
    }

    /// Stores the results for a block of sums.
    ///
    /// # Safety
    /// The sums are readable, and each of their rows is as [`Row::store`] requires.
    #[inline(always)]
    pub unsafe fn store_block(&self, rows: usize, columns: Range<usize>, sums: Matrix) {
        for number in 0..rows {
            let row = self.row(number);
            let sums = sums.from(number, 0).start.at::<f32>(-(columns.start as isize));
            // SAFETY: the caller's promise.
            in_vectors!(columns.clone(), |column, LANES| unsafe {
                row.store(column, load::<LANES>(sums.wrapping_add(column)))
            });
        }
    }
}

impl Row {
    /// Stores the results for neighbouring sums.
    ///
    /// # Safety
    /// The row was located and the columns lie within it, and no other thread has them.
    #[inline(always)]
    pub unsafe fn store<const LANES: usize>(self, column: usize, mut values: [f32; LANES]) {
        let Row { starts: [out, first, second], function } = self;
        if function.addends > 0 {
            // SAFETY: the caller's promise.
            values = combine(Binary::Add, values, unsafe { load(first.add(column)) });
        }
        if function.addends > 1 {
            // SAFETY: the caller's promise.
            values = combine(Binary::Add, values, unsafe { load(second.add(column)) });
        }
        if function.has_relu {
            values.iter_mut().for_each(|value| *value = value.unary(Unary::Relu));
        }
        if let Some(low) = function.low {
            values = combine(Binary::Maximum, values, [low; LANES]);
        }
        if let Some(high) = function.high {
            values = combine(Binary::Minimum, values, [high; LANES]);
        }
        // SAFETY: the caller's promise.
        unsafe { out.add(column).cast::<[f32; LANES]>().write(values) };
    }
}

/// # Safety
/// That many elements are readable.
#[inline(always)]
pub unsafe fn load<const LANES: usize>(start: *const f32) -> [f32; LANES] {
    // SAFETY: the caller's promise.
    unsafe { start.cast::<[f32; LANES]>().read() }
}

#[inline(always)]
pub fn combine<const LANES: usize>(op: Binary, mut a: [f32; LANES], b: [f32; LANES]) -> [f32; LANES] {
    for lane in 0..LANES {
        a[lane] = a[lane].binary(op, b[lane]);
    }
    a
}

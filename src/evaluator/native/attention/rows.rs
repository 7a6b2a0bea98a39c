//! Reads and writes the rows of one item of attention's batch, and cuts its scores into tiles.

use std::ops::Range;

use pulp::Arch;

use super::matrix::Matrix;
use super::scores::Tile;
use super::{KEY_TILE, QUERY_TILE};
use crate::array::{DType, Dims};
use crate::evaluator::native::launch::Address;
use crate::evaluator::native::scalar_ops::Stored;
use crate::evaluator::native::simd::vectorised;
use crate::plan::{Attention, Layout, Rows};

/// Evaluates `$body` with `$T` naming the Rust type of a dtype that attention takes.
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!($dtype, $T => $body; F32 f32, F16 half::f16, BF16 half::bf16)
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $type;
                $body
            })*
            dtype => unreachable!("attention takes no {dtype}"),
        }
    };
}
pub(super) use with_float;

/// One point of the batch, with the arguments of a launch. Those are as `HostTask::run` requires, so any of the
/// task's rows and layouts may be read at it.
#[derive(Clone)]
pub struct Item<'a> {
    pub attention: &'a Attention,
    pub dtypes: &'a [DType],
    pub buffers: &'a [Address],
    pub params: &'a [u64],
    pub arch: Arch,
    coordinates: Dims,
}

impl<'a> Item<'a> {
    /// The first item.
    ///
    /// # Safety
    /// As for `HostTask::run`.
    pub unsafe fn new(
        attention: &'a Attention,
        dtypes: &'a [DType],
        buffers: &'a [Address],
        params: &'a [u64],
    ) -> Item<'a> {
        let coordinates = Dims::from_elem(0, attention.batch.len());
        Item { attention, dtypes, buffers, params, arch: Arch::new(), coordinates }
    }

    pub fn move_to(&mut self, mut position: usize) {
        for (coordinate, extent) in self.coordinates.iter_mut().zip(&self.attention.batch).rev() {
            *coordinate = position % extent;
            position /= extent;
        }
    }

    pub fn start_of(&self, layout: &Layout) -> isize {
        let steps = self.coordinates.iter().zip(&layout.strides).map(|(&at, stride)| at as isize * stride);
        layout.start(self.params) + steps.sum::<isize>()
    }

    /// Gives the address of each row, by its number.
    pub fn locate<T>(&self, rows: &Rows, offset: usize) -> impl Fn(usize) -> *mut T + use<T> {
        let first: *mut T = self.buffers[rows.buffer].at(self.start_of(&rows.layout) + offset as isize);
        let stride = rows.layout.strides[self.coordinates.len()];
        move |row| first.wrapping_offset(row as isize * stride)
    }

    /// Gives a matrix these rows, in float32.
    ///
    /// # Safety
    /// The task reads these rows, and they are as long as the matrix's.
    pub unsafe fn load(&self, rows: &Rows, range: Range<usize>, matrix: &mut Matrix) {
        matrix.resize(range.len(), matrix.columns);
        with_float!(self.dtypes[rows.buffer], T => {
            let address = self.locate::<T>(rows, 0);
            vectorised!(self.arch, {
                for (at, row) in range.clone().enumerate() {
                    let values = matrix.row_mut(at);
                    // SAFETY: the caller's promise.
                    let source = unsafe { std::slice::from_raw_parts(address(row), values.len()) };
                    for (value, element) in values.iter_mut().zip(source) {
                        *value = element.load();
                    }
                }
            })
        })
    }

    /// One number for each of these rows.
    ///
    /// # Safety
    /// The task reads these rows, as elements of this type.
    pub unsafe fn numbers<T: Copy>(
        &self,
        rows: &Rows,
        range: Range<usize>,
    ) -> impl Iterator<Item = T> + use<T> {
        let address = self.locate::<T>(rows, 0);
        // SAFETY: the caller's promise.
        range.map(move |row| unsafe { address(row).read() })
    }

    /// Writes a row, `offset` elements further on than its layout says.
    ///
    /// # Safety
    /// The task writes this row, which is as long as `values`, and no other thread uses it.
    pub unsafe fn store(&self, rows: &Rows, offset: usize, row: usize, values: &[f32]) {
        with_float!(self.dtypes[rows.buffer], T => {
            // SAFETY: the caller's promise.
            let out = unsafe { std::slice::from_raw_parts_mut(self.locate::<T>(rows, offset)(row), values.len()) };
            vectorised!(self.arch, {
                for (element, &value) in out.iter_mut().zip(values) {
                    *element = T::store(value);
                }
            })
        })
    }

    /// The tiles in which a block of queries sees any of these keys.
    pub fn tiles(&self, queries: Range<usize>, keys: Range<usize>) -> impl Iterator<Item = Tile> + use<> {
        let (seen_by_any, seen_by_all) = self.visible_keys(&queries);
        let start = keys.start.max(seen_by_any.start);
        let end = keys.end.min(seen_by_any.end);
        let boundaries = if start < end { start / KEY_TILE..end.div_ceil(KEY_TILE) } else { 0..0 };
        boundaries.map(move |tile| {
            let keys = start.max(tile * KEY_TILE)..end.min((tile + 1) * KEY_TILE);
            let is_masked = keys.start < seen_by_all.start || keys.end > seen_by_all.end;
            Tile { queries: queries.clone(), keys, is_masked, has_keys_in_rows: false }
        })
    }

    /// A range that holds all keys that any of the queries sees, and one in which each of them sees each key.
    fn visible_keys(&self, queries: &Range<usize>) -> (Range<usize>, Range<usize>) {
        assert!(queries.len() <= QUERY_TILE && queries.end <= self.attention.queries);
        let key_count = self.attention.keys;
        let Some(ranges) = &self.attention.visible_ranges else { return (0..key_count, 0..0) };
        // SAFETY: on the host, the ranges are for each query.
        let read = |rows| unsafe { self.numbers::<i32>(rows, queries.clone()) }.map(|number| number as usize);

        let mut by_any = Range { start: key_count, end: 0 };
        let mut by_all = 0..key_count;
        for ((start, end), count) in read(&ranges.starts).zip(read(&ranges.ends)).zip(read(&ranges.counts)) {
            by_any = by_any.start.min(start)..by_any.end.max(end);
            by_all = if start + count == end { by_all.start.max(start)..by_all.end.min(end) } else { 0..0 };
        }
        (by_any, by_all)
    }
}

//! Runs a chain on one tile: finds a place for each of its values, and calls the inner loop. The methods have the
//! condition that `worker` describes.

use smallvec::SmallVec;

use super::Worker;
use crate::evaluator::native::fused::Program;
use crate::evaluator::native::fused::chains::{Chain, Value};
use crate::evaluator::native::fused::registers::Tile;
use crate::evaluator::native::fused::strided::Region;
use crate::evaluator::native::fused::strips::{self, Place, STRIP_LEN};
use crate::evaluator::native::launch::{Address, Matrix};
use crate::plan::Level;

/// From this length on, a row loses little by a last strip that overlaps.
const MIN_RAGGED_ROW: usize = 4 * STRIP_LEN;

/// How the strips go over a tile: along each of its rows, or along all of it as one.
struct Walk<'a> {
    region: &'a Region,
    level: Level,
    is_by_rows: bool,
}

impl Worker<'_> {
    /// # Safety
    /// As for [`Self::compute`], for each of the chain's instructions, which are of this level.
    pub(super) unsafe fn run_chain(&mut self, chain: &Chain, region: &Region, level: Level) {
        let program = self.program;
        let width = region.inner.len();
        let varies_by_row =
            |value: &Value| matches!(*value, Value::Number(reg) if program.levels[reg] != Level::Uniform);
        let is_by_rows = width.is_multiple_of(STRIP_LEN)
            || width >= MIN_RAGGED_ROW
            || chain.values.iter().any(varies_by_row);
        let [rows, row_len] = if is_by_rows { [region.outer.len(), width] } else { [1, region.len()] };
        let walk = Walk { region, level, is_by_rows };
        // SAFETY: the caller's promise.
        unsafe {
            if row_len < STRIP_LEN {
                chain.regs.iter().for_each(|&reg| self.compute(reg, region));
                chain.stores.iter().for_each(|&position| self.store(position, region, level, 0));
                return;
            }
        }

        let mut in_buffers: SmallVec<[Option<Matrix>; 32]> = SmallVec::new();
        for &value in &chain.values {
            let in_buffer = self.in_buffer(value, &walk);
            match (value, in_buffer) {
                // SAFETY: the caller's promise.
                (Value::Load(reg), None) => unsafe { self.compute(reg, region) },
                (Value::Load(reg), Some(tile)) if self.access(reg).outgrows_cache => {
                    self.read_ahead.follow(reg, tile.start, region.len() * size_of::<f32>())
                }
                _ => {}
            }
            in_buffers.push(in_buffer);
        }
        self.read_ahead.advance();
        let registers = self.registers.as_matrix();
        let mut places: SmallVec<[Place; 32]> = SmallVec::new();
        for (&value, in_buffer) in chain.values.iter().zip(&in_buffers) {
            places.push(in_buffer.map_or_else(|| self.place(value, &walk, registers), Place::of_tile));
        }
        // SAFETY: each place is a register or the region of a load or a store. No two of a chain's values share a
        // register, and each result is stored before it is read.
        unsafe { strips::run(program.arch, &chain.ops, &places, rows, row_len) };

        for (&value, in_buffer) in chain.values.iter().zip(in_buffers) {
            match (value, in_buffer) {
                (Value::Stored { reg, has_readers: true, .. }, Some(Matrix { start, .. })) => {
                    // SAFETY: the tile is dense there, and written once and for all.
                    self.tiles[reg] =
                        Tile::InPlace(unsafe { start.slice(0, region.len() * size_of::<f32>()) });
                }
                // SAFETY: the caller's promise.
                (Value::Stored { position, .. }, None) => unsafe { self.store(position, region, level, 0) },
                _ => {}
            }
        }
    }

    /// Where the tile of a load or a store lies in its buffer, if the strips can go over it there.
    fn in_buffer(&self, value: Value, walk: &Walk) -> Option<Matrix> {
        let Program { kernel, stores, .. } = self.program;
        let (access, buffer, may_have_gaps) = match value {
            Value::Load(reg) => (self.access(reg), kernel.insts()[reg].buffer()?, walk.is_by_rows),
            Value::Stored { position, has_readers, .. } => {
                (&stores[position], kernel.stores[position].buffer, walk.is_by_rows && !has_readers)
            }
            _ => return None,
        };
        let runs = access.strides.as_runs(walk.region).filter(|runs| may_have_gaps || runs.count == 1)?;
        let start = self.origin(access, buffer).offset(runs.offset).address;
        Some(Matrix { start, pitch: runs.stride * size_of::<f32>() as isize })
    }

    /// The place of any other value. `registers` has a row for each.
    fn place(&mut self, value: Value, walk: &Walk, registers: Matrix) -> Place {
        let Program { levels, tiling, .. } = self.program;
        if let Value::Temporary(reg) | Value::Result(reg) | Value::Stored { reg, .. } = value {
            self.tiles[reg] = Tile::Register(self.slot(reg));
        }
        let rows = |tile: Tile, pitch: usize| {
            let start = match tile {
                Tile::Register(slot) => registers.from(slot, 0).start,
                Tile::InPlace(bytes) => Address(bytes.as_ptr().cast_mut()),
            };
            Matrix { start, pitch: (pitch * size_of::<f32>()) as isize }
        };
        let width = walk.region.inner.len();
        match value {
            Value::Number(reg) => {
                Place::repeated(rows(self.tiles[reg], usize::from(levels[reg] != Level::Uniform)))
            }
            Value::Temporary(reg) => Place::repeated(rows(self.tiles[reg], 0)),
            // Of a register that repeats itself, only the start is read, so that more stays in the cache.
            Value::Operand(reg) if levels[reg] == Level::Uniform => Place::repeated(rows(self.tiles[reg], 0)),
            Value::Operand(reg) if levels[reg] == Level::Row && tiling.is_column_major => {
                Place::of_tile(rows(self.tile(reg, walk.level), 0))
            }
            Value::Operand(reg) | Value::Load(reg) | Value::Result(reg) | Value::Stored { reg, .. } => {
                Place::of_tile(rows(self.tile(reg, walk.level), width))
            }
        }
    }
}

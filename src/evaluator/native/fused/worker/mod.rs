//! One thread's share of a launch. It takes a range of tasks, and runs the loops over their passes and tiles.
//! `interpret` runs each instruction and store within those loops.
//!
//! The methods that reach buffers are unsafe, and share one condition: the worker was made by
//! [`Program::with_worker`], and no other thread has the rows or the region that they are given.

mod chain;
mod interpret;

use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::chains::{InnerLoop, Stage};
use super::passes::ConditionalPass;
use super::read_ahead::ReadAhead;
use super::reduce::{Reduce, is_widened};
use super::registers::{Registers, Tile, elements, elements_mut};
use super::strided::Region;
use super::windows::{Tables, WindowReduction, WindowTask};
use super::{Arguments, Program};
use crate::array::ComputeType;
use crate::console::Interrupt;
use crate::evaluator::native::cache_hints::store_fence;
use crate::evaluator::native::launch::{Address, Matrix};
use crate::evaluator::native::scalar_ops::{Number, with_compute_type};
use crate::evaluator::native::simd::vectorised;
use crate::graph::Reduction;
use crate::plan::{Condition, Level, Opcode, Pass, Reg};

pub struct Worker<'a> {
    program: &'a Program,
    arguments: &'a Arguments<'a>,
    registers: Registers<'a>,
    /// One more register, to work in.
    scratch: &'a mut [u8],
    /// Where each instruction's latest tile is.
    tiles: SmallVec<[Tile<'a>; 32]>,
    /// For each periodic load, the part of the period that its tile holds.
    phases: SmallVec<[Region; 32]>,
    /// In an epilogue, the sums for the current tile.
    accumulator: Option<Matrix>,
    tables: [Tables; 2],
    read_ahead: ReadAhead,
}

impl Program {
    /// # Safety
    /// The arguments are as [`Program::launch`] requires.
    pub unsafe fn with_worker(&self, arguments: &Arguments, body: impl FnOnce(&mut Worker)) {
        let tile_len = self.tiling.rows * self.tiling.len;
        self.pool.lend(self.allocation.slot_count, tile_len, |registers, scratch| {
            let mut worker = Worker {
                tiles: SmallVec::from_elem(Tile::Register(0), self.levels.len()),
                phases: SmallVec::from_elem(Region::default(), self.levels.len()),
                accumulator: None,
                read_ahead: ReadAhead::default(),
                tables: Default::default(),
                program: self,
                arguments,
                registers,
                scratch,
            };
            // SAFETY: the caller's promise.
            unsafe { worker.compute_uniforms() };
            body(&mut worker);
            store_fence();
        });
    }
}

impl<'a> Worker<'a> {
    /// A task is the rows of one tile, within one segment.
    ///
    /// # Safety
    /// See the module's comment. The accumulator is as [`Program::launch`] requires.
    pub(super) unsafe fn run_tasks(
        &mut self,
        tasks: Range<usize>,
        accumulator: Option<Address>,
        interrupt: &Interrupt,
    ) {
        let program = self.program;
        let tasks_per_segment = program.rows.div_ceil(program.tiling.rows);
        let segment_len = program.kernel.segment.unwrap_or(program.row_len);
        let sums = program.kernel.insts().iter().find(|inst| inst.opcode == Opcode::Accumulator);
        let sum_bytes = sums.map_or(0, |inst| inst.compute_type.dtype().width());
        for task in tasks.take_while(|_| !interrupt.is_raised()) {
            let segment = task / tasks_per_segment;
            let top = task % tasks_per_segment * program.tiling.rows;
            let rows = top..program.rows.min(top + program.tiling.rows);
            let columns = segment * segment_len..program.row_len.min((segment + 1) * segment_len);
            self.accumulator = accumulator.map(|start| Matrix { start, pitch: 0 }.from(0, top * sum_bytes));
            // SAFETY: these are the rows and the segment of one of the caller's tasks.
            unsafe { self.run_task(rows, columns, segment) };
        }
    }

    /// Runs an epilogue on a block of its matmul's sums.
    ///
    /// # Safety
    /// See the module's comment. The program is [for such blocks](Program::for_blocks), and `sums` holds this one.
    pub unsafe fn run_block(&mut self, rows: Range<usize>, columns: Range<usize>, sums: Matrix) {
        let tile_rows = self.program.tiling.rows;
        for top in rows.clone().step_by(tile_rows) {
            self.accumulator = Some(sums.from(top - rows.start, 0));
            // SAFETY: the caller's promise.
            unsafe { self.run_task(top..rows.end.min(top + tile_rows), columns.clone(), 0) };
        }
    }

    fn slot(&self, reg: Reg) -> usize {
        self.program.allocation.slots[reg]
    }

    fn compute_type(&self, reg: Reg) -> ComputeType {
        self.program.kernel.insts()[reg].compute_type
    }

    fn reduction(&self, reg: Reg) -> Reduction {
        let Opcode::Reduce(op) = self.program.kernel.insts()[reg].opcode else {
            unreachable!("a pass lists reductions")
        };
        op
    }

    /// A value's tile, as a reader of this level sees it.
    fn tile(&self, reg: Reg, level: Level) -> Tile<'a> {
        match self.program.allocation.broadcast_slots[reg] {
            Some(slot) if level == Level::Element => Tile::Register(slot),
            _ => self.tiles[reg],
        }
    }

    /// Computes each value that is the same at all points, and fills a register with it where that is needed.
    ///
    /// # Safety
    /// See the module's comment.
    unsafe fn compute_uniforms(&mut self) {
        let program = self.program;
        let len = program.tiling.rows * program.tiling.len;
        for reg in (0..program.levels.len()).filter(|&reg| program.levels[reg] == Level::Uniform) {
            // SAFETY: the first point reads what every point does.
            unsafe { self.compute(reg, &Region { outer: 0..1, inner: 0..1 }) };
            if !program.needs_fill[reg] {
                continue;
            }
            let slot = self.slot(reg);
            with_compute_type!(self.compute_type(reg), T => {
                let value = elements::<T>(self.registers.read(self.tiles[reg]), 1)[0];
                elements_mut(self.registers.write(slot), len).fill(value);
            });
            self.tiles[reg] = Tile::Register(slot);
        }
    }

    /// # Safety
    /// See the module's comment.
    unsafe fn run_task(&mut self, rows: Range<usize>, columns: Range<usize>, segment: usize) {
        let program = self.program;
        let row_region = Region { outer: 0..1, inner: rows.clone() };
        for ConditionalPass { pass, condition, windows, inner_loop } in &program.passes {
            if inner_loop.is_over_rows {
                // SAFETY: the region is the task's rows.
                return unsafe { self.run_tile(inner_loop, &row_region, Level::Row) };
            }
            for &reg in &pass.before {
                // SAFETY: the region is the task's rows, and the instruction has a value for each row.
                unsafe { self.compute(reg, &row_region) };
                self.broadcast(reg, rows.len(), program.tiling.len.min(columns.len()));
            }
            if condition.is_some_and(|condition| !self.holds_for_any_row(condition, rows.len())) {
                // The select reads what the register happens to hold, and chooses none of it.
                self.tiles[pass.reductions[0]] = Tile::Register(self.slot(pass.reductions[0]));
            } else if !windows.is_empty() {
                for (&reg, reduction) in pass.reductions.iter().zip(windows) {
                    // SAFETY: these are the task's rows and columns.
                    unsafe { self.reduce_windows(reg, reduction, &rows, &columns) };
                }
            } else if pass.sweeps() {
                // SAFETY: these are the task's rows and columns.
                unsafe { self.run_pass(pass, inner_loop, &rows, &columns) };
            }
        }
        for (position, store) in program.kernel.stores.iter().enumerate() {
            if program.kernel.level_of(&store.layout) != Level::Element {
                // SAFETY: the region is the task's rows, and each segment has results of its own.
                unsafe { self.store(position, &row_region, Level::Row, segment * program.rows) };
            }
        }
    }

    /// # Safety
    /// See the module's comment. The region is in the axes of `level`, which is the loop's.
    unsafe fn run_tile(&mut self, inner_loop: &InnerLoop, region: &Region, level: Level) {
        // SAFETY: the caller's promise, and each stage follows those that compute its operands.
        unsafe {
            for stage in &inner_loop.stages {
                match stage {
                    Stage::Single(reg) => self.compute(*reg, region),
                    Stage::Chain(chain) => self.run_chain(chain, region, level),
                }
            }
            for &position in &inner_loop.stores {
                self.store(position, region, level, 0);
            }
        }
    }

    fn holds_for_any_row(&self, Condition { flag, arm }: Condition, rows: usize) -> bool {
        let flags = elements::<i32>(self.registers.read(self.tiles[flag]), rows);
        flags.iter().any(|&flag| (flag != 0) == arm)
    }

    /// # Safety
    /// See the module's comment.
    unsafe fn run_pass(
        &mut self,
        pass: &Pass,
        inner_loop: &InnerLoop,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) {
        let tiling = self.program.tiling;
        let full_len = tiling.len.min(columns.len());
        for &reg in &pass.reductions {
            self.start_reduction(reg, rows.len());
        }
        for start in columns.clone().step_by(tiling.len) {
            let tile_columns = start..columns.end.min(start + tiling.len);
            let len = tile_columns.len();
            // Broadcast values lie row after row, so a shorter tile needs them laid out anew.
            if len < full_len && !tiling.is_column_major && rows.len() > 1 {
                for reg in 0..self.tiles.len() {
                    self.broadcast(reg, rows.len(), len);
                }
            }
            let region = if tiling.is_column_major {
                Region { outer: tile_columns, inner: rows.clone() }
            } else {
                Region { outer: rows.clone(), inner: tile_columns }
            };
            // SAFETY: the region is within the caller's rows and columns.
            unsafe { self.run_tile(inner_loop, &region, Level::Element) };
            for &reg in &pass.reductions {
                self.accumulate(reg, rows.len(), len);
            }
        }
        for &reg in &pass.reductions {
            self.finish_reduction(reg, rows.len());
            self.broadcast(reg, rows.len(), full_len);
        }
    }

    /// # Safety
    /// See the module's comment.
    unsafe fn reduce_windows(
        &mut self,
        reg: Reg,
        reduction: &WindowReduction,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) {
        let Arguments { buffers, params, .. } = *self.arguments;
        let task = WindowTask { reduction, buffers, params, rows: rows.clone(), taps: columns.clone() };
        let results = elements_mut(self.registers.write(self.slot(reg)), rows.len());
        // SAFETY: the caller's promise.
        unsafe { task.run(self.program.arch, &mut self.tables, results) };
        self.tiles[reg] = Tile::Register(self.slot(reg));
        self.broadcast(reg, rows.len(), self.program.tiling.len.min(columns.len()));
    }

    fn start_reduction(&mut self, reg: Reg, rows: usize) {
        let op = self.reduction(reg);
        let compute_type = self.compute_type(reg);
        let totals = self.registers.write(self.slot(reg));
        with_compute_type!(compute_type, T => if is_widened(op) {
            elements_mut(totals, rows).fill(T::identity(op).widen());
        } else {
            elements_mut(totals, rows).fill(T::identity(op));
        });
    }

    fn accumulate(&mut self, reg: Reg, rows: usize, len: usize) {
        self.read_ahead.advance();
        let program = self.program;
        let inst = &program.kernel.insts()[reg];
        let op = self.reduction(reg);
        let tile = self.tile(inst.args[0], Level::Element);
        let multiplier = inst.args.get(1).map(|&arg| self.tile(arg, Level::Element));
        let (totals, sources) = self.registers.split(self.slot(reg));
        program.arch.dispatch(Reduce {
            op,
            compute_type: inst.compute_type,
            totals,
            tile: sources.read(tile),
            multiplier: multiplier.map(|tile| sources.read(tile)),
            scratch: self.scratch,
            rows,
            len,
            is_column_major: program.tiling.is_column_major,
        });
    }

    /// Rounds wide totals to the compute type.
    fn finish_reduction(&mut self, reg: Reg, rows: usize) {
        let slot = self.slot(reg);
        self.tiles[reg] = Tile::Register(slot);
        if !is_widened(self.reduction(reg)) {
            return;
        }
        with_compute_type!(self.compute_type(reg), T => {
            let register = self.registers.write(slot);
            let rounded = elements_mut::<T>(self.scratch, rows);
            for (value, total) in rounded.iter_mut().zip(elements(register, rows)) {
                *value = T::from_wide(*total);
            }
            elements_mut(register, rows).copy_from_slice(rounded);
        });
    }

    /// Repeats each row's value for `len` of the row's elements, if any of them needs it.
    fn broadcast(&mut self, reg: Reg, rows: usize, len: usize) {
        let program = self.program;
        let Some(slot) = program.allocation.broadcast_slots[reg] else { return };
        let width = self.compute_type(reg).dtype().width();
        let is_column_major = program.tiling.is_column_major;
        let (tile, sources) = self.registers.split(slot);
        let values = sources.read(self.tiles[reg]);
        vectorised!(
            program.arch,
            match width {
                4 => repeat::<u32>(values, tile, rows, len, is_column_major),
                _ => repeat::<u64>(values, tile, rows, len, is_column_major),
            }
        );
    }
}

#[inline(always)]
fn repeat<T: Pod>(values: &[u8], tile: &mut [u8], rows: usize, len: usize, is_column_major: bool) {
    let values = elements::<T>(values, rows);
    let tile = elements_mut::<T>(tile, rows * len);
    if is_column_major {
        for column in tile.chunks_exact_mut(values.len()) {
            column.copy_from_slice(values);
        }
    } else {
        for (row, value) in tile.chunks_exact_mut(len).zip(values) {
            for element in row {
                *element = *value;
            }
        }
    }
}

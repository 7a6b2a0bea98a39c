//! One thread's share of a fused kernel: the order of its tiles and sweeps.

mod lines;

use std::cell::RefCell;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

use smallvec::SmallVec;

use super::{Arguments, Program};
use crate::array::ComputeType;
use crate::console::Interrupt;
use crate::evaluator::native::access::Area;
use crate::evaluator::native::accumulate::{Accumulate, is_widened};
use crate::evaluator::native::loops::vectorised;
use crate::evaluator::native::number::{Number, with_compute_type};
use crate::evaluator::native::{Address, cache};
use crate::graph::Reduction;
use crate::plan::{Level, Opcode, Pass, Reg};

/// A cache line, so that no vector straddles two.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "it is read through pointers")] [u64; 8]);

thread_local! {
    static REGISTERS: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

struct Worker<'a> {
    program: &'a Program,
    arguments: &'a Arguments<'a>,
    registers: Address,
    /// Bytes from one register to the next.
    pitch: usize,
    /// Where each line's tile is now: in its register, or still in the buffer that it loads.
    values: SmallVec<[Address; 32]>,
    /// For each line that repeats, what its register holds.
    phases: SmallVec<[Area; 32]>,
}

/// A task is one tile of rows, within one segment.
pub(super) fn run(program: &Program, arguments: &Arguments, tasks: Range<usize>, interrupt: &Interrupt) {
    // An odd number of lines keeps the registers from falling into the same cache sets.
    let (tile_rows, lines) =
        (program.tiling.rows, (program.tiling.rows * program.tiling.len).div_ceil(8) | 1);
    REGISTERS.with_borrow_mut(|registers| {
        let wanted = registers.len().max(lines * (program.slot_count + 1));
        registers.resize(wanted, CacheLine([0; 8]));
        let registers = Address(registers.as_mut_ptr().cast());
        let mut worker = Worker {
            values: SmallVec::from_elem(registers, program.slots.len()),
            phases: SmallVec::from_elem(Area::default(), program.slots.len()),
            pitch: lines * size_of::<CacheLine>(),
            program,
            arguments,
            registers,
        };
        worker.compute_uniforms();
        let tiles = program.rows.div_ceil(tile_rows);
        for task in tasks.take_while(|_| !interrupt.is_raised()) {
            let first = task % tiles * tile_rows;
            worker.run_rows(first..program.rows.min(first + tile_rows), task / tiles);
        }
        cache::finish_streaming();
    });
}

/// The first `len` elements of a register or tile.
#[inline(always)]
fn elements<'a, T>(address: Address, len: usize) -> &'a mut [T] {
    // SAFETY: a register holds a whole tile of any compute type and belongs to this thread, and no caller keeps two
    // slices of one register.
    unsafe { from_raw_parts_mut(address.at(0), len) }
}

/// The same for reading, which a tile that is still in a shared buffer allows too.
#[inline(always)]
fn read<'a, T>(address: Address, len: usize) -> &'a [T] {
    // SAFETY: as in `elements`, and nothing writes to a buffer that the step loads from.
    unsafe { std::slice::from_raw_parts(address.at(0), len) }
}

impl Worker<'_> {
    fn register(&self, slot: usize) -> Address {
        Address(self.registers.at((slot * self.pitch) as isize))
    }

    fn compute_type(&self, reg: Reg) -> ComputeType {
        self.program.kernel.insts()[reg].compute_type
    }

    /// A value's tile, as seen by a reader of this level.
    fn value(&self, reg: Reg, level: Level) -> Address {
        match self.program.spread_slots[reg] {
            Some(slot) if level == Level::Element => self.register(slot),
            _ => self.values[reg],
        }
    }

    fn compute_uniforms(&mut self) {
        let (program, len) = (self.program, self.program.tiling.rows * self.program.tiling.len);
        for reg in (0..program.levels.len()).filter(|&reg| program.levels[reg] == Level::Uniform) {
            self.compute(reg, &Area { outer: 0..1, inner: 0..1 });
            let register = self.register(program.slots[reg]);
            with_compute_type!(self.compute_type(reg), T => {
                let value = read::<T>(self.values[reg], 1)[0];
                elements(register, len).fill(value);
            });
            self.values[reg] = register;
        }
    }

    fn run_rows(&mut self, rows: Range<usize>, segment: usize) {
        let (program, area) = (self.program, Area { outer: 0..1, inner: rows.clone() });
        let along = match program.kernel.segment {
            Some(len) => segment * len..program.row_len.min((segment + 1) * len),
            None => 0..program.row_len,
        };
        for pass in &program.passes {
            for &reg in &pass.before {
                self.compute(reg, &area);
                self.spread(reg, rows.len(), program.tiling.len.min(along.len()));
            }
            if pass.sweeps() {
                self.sweep(pass, &rows, &along);
            }
        }
        for (position, store) in program.kernel.stores.iter().enumerate() {
            if program.kernel.level_of(&store.layout) != Level::Element {
                self.store(position, &area, Level::Row, segment * program.rows);
            }
        }
    }

    fn sweep(&mut self, pass: &Pass, rows: &Range<usize>, along: &Range<usize>) {
        let (program, tiling) = (self.program, self.program.tiling);
        let reduction = |reg: Reg| -> (Reduction, Reg) {
            let line = &program.kernel.insts()[reg];
            let Opcode::Reduce(op) = line.opcode else { unreachable!("a pass lists reductions") };
            (op, line.args[0])
        };
        for &reg in &pass.reductions {
            let totals = self.register(program.slots[reg]);
            with_compute_type!(self.compute_type(reg), T => match reduction(reg).0 {
                op if is_widened(op) => elements(totals, rows.len()).fill(T::identity(op).widen()),
                op => elements(totals, rows.len()).fill(T::identity(op)),
            });
        }
        let spare = self.register(program.slot_count);
        for start in along.clone().step_by(tiling.len) {
            let stretch = start..along.end.min(start + tiling.len);
            let len = stretch.len();
            // Spread values lie row after row, so a shorter stretch needs them laid out anew.
            if len < tiling.len.min(along.len()) && !tiling.across && rows.len() > 1 {
                (0..program.levels.len()).for_each(|reg| self.spread(reg, rows.len(), len));
            }
            let area = match tiling.across {
                true => Area { outer: stretch, inner: rows.clone() },
                false => Area { outer: rows.clone(), inner: stretch },
            };
            pass.elements.iter().for_each(|&reg| self.compute(reg, &area));
            pass.stores.iter().for_each(|&position| self.store(position, &area, Level::Element, 0));
            for &reg in &pass.reductions {
                let (op, operand) = reduction(reg);
                let (totals, tile) = (self.register(program.slots[reg]), self.value(operand, Level::Element));
                let factor =
                    program.kernel.insts()[reg].args.get(1).map(|&arg| self.value(arg, Level::Element));
                Accumulate {
                    factor,
                    op,
                    compute_type: self.compute_type(reg),
                    totals,
                    tile,
                    spare,
                    rows: rows.len(),
                    len,
                    across: tiling.across,
                }
                .run(program.arch);
            }
        }
        for &reg in &pass.reductions {
            let register = self.register(program.slots[reg]);
            with_compute_type!(self.compute_type(reg), T => if is_widened(reduction(reg).0) {
                let narrowed = elements::<T>(spare, rows.len());
                narrowed.iter_mut().zip(read(register, rows.len())).for_each(|(slot, total)| *slot = T::from_wide(*total));
                elements(register, rows.len()).copy_from_slice(narrowed);
            });
            self.values[reg] = register;
            self.spread(reg, rows.len(), tiling.len.min(along.len()));
        }
    }

    /// Repeats each row's value for `len` of the row's elements, if any of them needs it.
    fn spread(&self, reg: Reg, rows: usize, len: usize) {
        let Some(slot) = self.program.spread_slots[reg] else { return };
        let (from, to, across) = (self.values[reg], self.register(slot), self.program.tiling.across);
        #[inline(always)]
        fn repeat<T: Copy>(values: &[T], tile: &mut [T], len: usize, across: bool) {
            if across {
                tile.chunks_exact_mut(values.len()).for_each(|slice| slice.copy_from_slice(values));
            } else {
                for (row, value) in tile.chunks_exact_mut(len).zip(values) {
                    row.iter_mut().for_each(|slot| *slot = *value);
                }
            }
        }
        vectorised!(
            self.program.arch,
            match self.compute_type(reg).dtype().width() {
                4 => repeat::<u32>(read(from, rows), elements(to, rows * len), len, across),
                _ => repeat::<u64>(read(from, rows), elements(to, rows * len), len, across),
            }
        );
    }
}

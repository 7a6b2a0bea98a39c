//! One thread's share of a fused kernel.

use std::cell::RefCell;
use std::ops::Range;
use std::slice::from_raw_parts_mut;

use smallvec::SmallVec;

use super::{Arguments, Program};
use crate::array::{Lane, with_element};
use crate::console;
use crate::evaluator::native::Address;
use crate::evaluator::native::access::{Stretch, gather};
use crate::evaluator::native::loops::{Accumulate, Apply};
use crate::evaluator::native::number::{Number, Stored, with_lane};
use crate::graph::Reduction;
use crate::plan::{Instr, Layout, Level, Pass, Reg};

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
}

/// A task is one tile of rows, within one segment.
pub(super) fn run(program: &Program, arguments: &Arguments, tasks: Range<usize>) {
    // An odd number of lines keeps the registers from falling into the same cache sets.
    let lines = (program.tile_rows * program.tile_len).div_ceil(8) | 1;
    REGISTERS.with_borrow_mut(|registers| {
        let wanted = registers.len().max(lines * (program.slot_count + 1));
        registers.resize(wanted, CacheLine([0; 8]));
        let registers = Address(registers.as_mut_ptr().cast());
        let values = program.slots.iter().map(|_| registers).collect();
        let mut worker =
            Worker { program, arguments, registers, pitch: lines * size_of::<CacheLine>(), values };
        worker.compute_uniforms();
        let tiles = program.rows.div_ceil(program.tile_rows);
        for task in tasks.take_while(|_| !console::interrupted()) {
            let first = task % tiles * program.tile_rows;
            worker.run_rows(first..program.rows.min(first + program.tile_rows), task / tiles);
        }
    });
}

/// The first `len` elements of a register or tile.
fn elements<'a, T>(address: Address, len: usize) -> &'a mut [T] {
    // SAFETY: a register holds a whole tile of any lane and belongs to this thread, and no caller keeps two
    // slices of one register.
    unsafe { from_raw_parts_mut(address.at(0), len) }
}

/// The same for reading, which a tile that is still in a shared buffer allows too.
fn read<'a, T>(address: Address, len: usize) -> &'a [T] {
    // SAFETY: as in `elements`, and nothing writes to a buffer that the step loads from.
    unsafe { std::slice::from_raw_parts(address.at(0), len) }
}

impl Worker<'_> {
    fn register(&self, slot: usize) -> Address {
        Address(self.registers.at((slot * self.pitch) as isize))
    }

    fn lane(&self, reg: Reg) -> Lane {
        self.program.kernel.lines()[reg].lane
    }

    /// A value's tile, as seen by a reader of this level.
    fn value(&self, reg: Reg, level: Level) -> Address {
        match self.program.spread_slots[reg] {
            Some(slot) if level == Level::Element => self.register(slot),
            _ => self.values[reg],
        }
    }

    fn compute_uniforms(&mut self) {
        let program = self.program;
        for reg in (0..program.levels.len()).filter(|&reg| program.levels[reg] == Level::Uniform) {
            self.compute(reg, 0..1);
            let register = self.register(program.slots[reg]);
            with_lane!(self.lane(reg), T => {
                let value = read::<T>(self.values[reg], 1)[0];
                elements(register, program.tile_rows * program.tile_len).fill(value);
            });
            self.values[reg] = register;
        }
    }

    fn run_rows(&mut self, rows: Range<usize>, segment: usize) {
        let program = self.program;
        let along = match program.kernel.segment {
            Some(len) => segment * len..program.row_len.min((segment + 1) * len),
            None => 0..program.row_len,
        };
        for pass in &program.passes {
            for &reg in &pass.before {
                self.compute(reg, rows.clone());
                self.spread(reg, rows.len());
            }
            if pass.sweeps() {
                self.sweep(pass, &rows, &along);
            }
        }
        for (position, store) in program.kernel.stores.iter().enumerate() {
            if program.kernel.level_of(&store.layout) != Level::Element {
                self.store(position, rows.clone(), Level::Row, segment * program.rows);
            }
        }
    }

    fn sweep(&mut self, pass: &Pass, rows: &Range<usize>, along: &Range<usize>) {
        let program = self.program;
        let reduction = |reg: Reg| -> (Reduction, Reg) {
            let line = &program.kernel.lines()[reg];
            if let Instr::Reduce(op) = line.instr {
                (op, line.args[0])
            } else {
                unreachable!("a pass lists reductions")
            }
        };
        for &reg in &pass.reductions {
            let totals = self.register(program.slots[reg]);
            with_lane!(self.lane(reg), T => elements(totals, rows.len()).fill(T::identity(reduction(reg).0).widen()));
        }
        for start in along.clone().step_by(program.tile_len) {
            let len = program.tile_len.min(along.end - start);
            let first = if program.across {
                start * program.rows + rows.start
            } else {
                rows.start * program.row_len + start
            };
            let positions = first..first + rows.len() * len;
            pass.elements.iter().for_each(|&reg| self.compute(reg, positions.clone()));
            pass.stores
                .iter()
                .for_each(|&position| self.store(position, positions.clone(), Level::Element, 0));
            for &reg in &pass.reductions {
                let (op, operand) = reduction(reg);
                let (totals, tile) = (self.register(program.slots[reg]), self.value(operand, Level::Element));
                Accumulate {
                    op,
                    lane: self.lane(reg),
                    totals,
                    tile,
                    rows: rows.len(),
                    len,
                    across: program.across,
                }
                .run(program.arch);
            }
        }
        for &reg in &pass.reductions {
            let (register, spare) = (self.register(program.slots[reg]), self.register(program.slot_count));
            with_lane!(self.lane(reg), T => {
                let narrowed = elements::<T>(spare, rows.len());
                narrowed.iter_mut().zip(read(register, rows.len())).for_each(|(slot, total)| *slot = T::from_wide(*total));
                elements(register, rows.len()).copy_from_slice(narrowed);
            });
            self.values[reg] = register;
            self.spread(reg, rows.len());
        }
    }

    /// Repeats each row's value for the row's elements, if any of them needs it.
    fn spread(&self, reg: Reg, rows: usize) {
        let Some(slot) = self.program.spread_slots[reg] else { return };
        let len = self.program.tile_len;
        with_lane!(self.lane(reg), T => {
            let (values, tile) = (read::<T>(self.values[reg], rows), elements::<T>(self.register(slot), rows * len));
            if self.program.across {
                tile.chunks_exact_mut(rows).for_each(|slice| slice.copy_from_slice(values));
            } else {
                tile.chunks_exact_mut(len).zip(values).for_each(|(row, value)| row.fill(*value));
            }
        });
    }

    fn compute(&mut self, reg: Reg, positions: Range<usize>) {
        let (program, arguments) = (self.program, self.arguments);
        let (line, len) = (&program.kernel.lines()[reg], positions.len());
        let out = self.register(program.slots[reg]);
        let mut args = [out; 3];
        args.iter_mut()
            .zip(&line.args)
            .for_each(|(address, &arg)| *address = self.value(arg, program.levels[reg]));
        let stretch = |layout: &Layout| Stretch {
            walk: program.line_walks[reg].as_ref().expect("a line with a layout has a walk"),
            start: layout.start(arguments.params),
            positions: positions.clone(),
        };
        let fill =
            |bits: u64| with_lane!(line.lane, T => elements(out, len).fill(<T as Number>::from_bits(bits)));
        self.values[reg] = out;
        match &line.instr {
            Instr::Load(buffer, layout) => {
                let (address, dtype, stretch) =
                    (arguments.buffers[*buffer], program.dtypes[*buffer], stretch(layout));
                match stretch.contiguous_offset().filter(|_| dtype == line.lane.dtype()) {
                    Some(offset) => self.values[reg] = Address(address.at(offset * dtype.width() as isize)),
                    None => with_element!(dtype, T => stretch.load::<T>(address, elements(out, len))),
                }
            }
            Instr::Product => {
                let product = arguments.product.expect("only a matmul's epilogue reads a product");
                self.values[reg] =
                    Address(product.at((positions.start * line.lane.dtype().width()) as isize));
            }
            Instr::Index(layout) => stretch(layout).offsets(elements(out, len)),
            Instr::Gather(buffer) => with_element!(program.dtypes[*buffer], T => {
                gather::<T>(arguments.buffers[*buffer], read(args[0], len), elements(out, len));
            }),
            Instr::Param(param) => fill(arguments.params[*param]),
            Instr::Literal(bits) => fill(*bits),
            Instr::Guard => with_lane!(line.lane, T => self.guard::<T>(args, elements(out, len))),
            instr => Apply { instr, lane: line.lane, from: self.lane(line.args[0]), out, args, len }
                .run(program.arch),
        }
    }

    fn guard<T: Number>(&self, [value, holds, site]: [Address; 3], out: &mut [T]) {
        out.copy_from_slice(read(value, out.len()));
        let holds = read::<i32>(holds, out.len());
        for (slot, _) in out.iter_mut().zip(holds).filter(|(_, holds)| **holds == 0) {
            let _ = self.arguments.fault.set((read::<u32>(site, 1)[0], slot.as_i64()));
            *slot = T::from_bits(0);
        }
    }

    fn store(&self, position: usize, positions: Range<usize>, level: Level, extra_offset: usize) {
        let (program, store) = (self.program, &self.program.kernel.stores[position]);
        let (buffer, tile, len) =
            (self.arguments.buffers[store.buffer], self.value(store.value, level), positions.len());
        let start = store.layout.start(self.arguments.params) + extra_offset as isize;
        let stretch = Stretch { walk: &program.store_walks[position], start, positions };
        with_element!(program.dtypes[store.buffer], T => stretch.store::<T>(buffer, read::<<T as Stored>::Lane>(tile, len)));
    }
}

//! The interpreter's dispatch. It takes one instruction or store and the region of a tile, finds the operands
//! and the buffer, and calls the inner loop. The unsafe methods have the condition that `worker` describes.

use std::ops::Range;

use pulp::Arch;

use super::Worker;
use crate::array::{ComputeType, DType, with_element};
use crate::evaluator::native::cache_hints::{CACHE_LINE, copy_non_temporal, list_cache_lines};
use crate::evaluator::native::fused::elementwise::{Elementwise, WithRowOperand};
use crate::evaluator::native::fused::registers::{Tile, elements, elements_mut};
use crate::evaluator::native::fused::strided::{Region, TileStrides, gather};
use crate::evaluator::native::fused::{Access, Arguments, Fault};
use crate::evaluator::native::launch::Address;
use crate::evaluator::native::packed::Blocks;
use crate::evaluator::native::scalar_ops::{Number, with_compute_type};
use crate::evaluator::native::simd::vectorised;
use crate::graph::Binary;
use crate::plan::{BufferId, Inst, Level, Opcode, Reg};

/// A shorter run has too few whole cache lines for non-temporal stores.
const MIN_NON_TEMPORAL_RUN_BYTES: usize = 4 * CACHE_LINE;

/// Where a layout starts in its buffer.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub address: Address,
    dtype: DType,
}

impl Origin {
    pub fn offset(self, elements: isize) -> Origin {
        Origin { address: self.address.byte_offset(elements * self.dtype.width() as isize), ..self }
    }
}

impl<'a> Worker<'a> {
    pub(super) fn access(&self, reg: Reg) -> &'a Access {
        self.program.loads[reg].as_ref().expect("it has a layout")
    }

    pub(super) fn origin(&self, access: &Access, buffer: BufferId) -> Origin {
        let start = Origin { address: self.arguments.buffers[buffer], dtype: self.program.dtypes[buffer] };
        start.offset(access.layout.start(self.arguments.params))
    }

    /// Notes which part of its period a load is at, and says whether its tile already holds that part.
    fn repeats_last_tile(&mut self, reg: Reg, region: &Region) -> bool {
        let access = self.access(reg);
        let Some(period) = access.period else { return false };
        let phase = access.strides.phase(region, period);
        let is_same = self.phases[reg] == phase;
        self.phases[reg] = phase;
        is_same
    }

    /// # Safety
    /// The region is the worker's own, in the axes of the instruction's level, and the operands have been
    /// computed for it.
    pub(super) unsafe fn compute(&mut self, reg: Reg, region: &Region) {
        let program = self.program;
        let inst = &program.kernel.insts()[reg];
        self.read_ahead.advance();
        if inst.layout().is_some() && self.repeats_last_tile(reg, region) {
            return;
        }
        self.tiles[reg] = Tile::Register(self.slot(reg));
        match &inst.opcode {
            // SAFETY: the caller's promise.
            Opcode::Load(buffer, _) => unsafe { self.load(reg, *buffer, region) },
            // SAFETY: the caller's promise.
            Opcode::Gather(buffer) if program.loads[reg].is_some() => unsafe {
                self.gather_rows(reg, *buffer, region)
            },
            // SAFETY: the caller's promise.
            Opcode::Accumulator => unsafe { self.load_accumulator(reg, region) },
            Opcode::Index(layout) => self.index(reg, layout.start(self.arguments.params), region),
            Opcode::Param(param) => self.splat(reg, self.arguments.params[*param], region.len()),
            Opcode::Literal(bits) | Opcode::Size(bits) => self.splat(reg, *bits, region.len()),
            Opcode::Gather(buffer) => {
                let from = self.arguments.buffers[*buffer];
                let (out, [offsets, ..]) = self.operands(reg);
                let offsets = elements(offsets, region.len());
                // SAFETY: the planner guards a gather's indices, and a failed guard gives 0.
                with_element!(program.dtypes[*buffer], T => unsafe {
                    gather::<T>(from.at(0), offsets, elements_mut(out, region.len()))
                });
            }
            &Opcode::Unpack(buffer, block_type) => {
                let blocks = Blocks::new(self.arguments.buffers[buffer], block_type);
                let (out, [numbers, ..]) = self.operands(reg);
                // SAFETY: the numbers are a layout's, or guarded as a gather's are.
                unsafe { blocks.gather(elements(numbers, region.len()), elements_mut(out, region.len())) };
            }
            Opcode::Guard => {
                let arguments = self.arguments;
                let (out, args) = self.operands(reg);
                with_compute_type!(inst.compute_type, T => {
                    guard::<T>(arguments, args, elements_mut(out, region.len()))
                });
            }
            Opcode::Binary(op) if program.has_scalar_operand[reg] => {
                self.with_row_operand(reg, *op, 1, region.len())
            }
            Opcode::Binary(op) if program.has_row_operand[reg] => {
                self.with_row_operand(reg, *op, region.outer.len(), region.inner.len())
            }
            opcode => {
                let operand_type = self.compute_type(inst.args[0]);
                let (out, args) = self.operands(reg);
                program.arch.dispatch(Elementwise {
                    opcode,
                    compute_type: inst.compute_type,
                    operand_type,
                    out,
                    args,
                    len: region.len(),
                });
            }
        }
    }

    fn with_row_operand(&mut self, reg: Reg, op: Binary, rows: usize, len: usize) {
        let inst = &self.program.kernel.insts()[reg];
        let tile = self.tiles[inst.args[0]];
        let row_values = self.tiles[inst.args[1]];
        // The scale that keeps a row's squares in range is nearly always 1. The product is then the tile
        // itself, unless that is in a register, which may be reused before the product is read.
        if op == Binary::Mul && matches!(tile, Tile::InPlace(_)) {
            let factors = self.registers.read(row_values);
            let are_ones = match inst.compute_type {
                ComputeType::F32 => elements::<f32>(factors, rows).iter().all(|&factor| factor == 1.0),
                _ => elements::<f64>(factors, rows).iter().all(|&factor| factor == 1.0),
            };
            if are_ones {
                self.tiles[reg] = tile;
                return;
            }
        }
        let (out, sources) = self.registers.split(self.slot(reg));
        self.program.arch.dispatch(WithRowOperand {
            op,
            compute_type: inst.compute_type,
            out,
            tile: sources.read(tile),
            row_values: sources.read(row_values),
            rows,
            len,
        });
    }

    /// An instruction's register, and its operands' tiles.
    #[inline(always)]
    fn operands(&mut self, reg: Reg) -> (&mut [u8], [&[u8]; 3]) {
        let program = self.program;
        let mut tiles = [Tile::InPlace(&[]); 3];
        for (tile, &arg) in tiles.iter_mut().zip(&program.kernel.insts()[reg].args) {
            *tile = self.tile(arg, program.levels[reg]);
        }
        let (out, sources) = self.registers.split(self.slot(reg));
        (out, [sources.read(tiles[0]), sources.read(tiles[1]), sources.read(tiles[2])])
    }

    fn splat(&mut self, reg: Reg, bits: u64, len: usize) {
        with_compute_type!(self.compute_type(reg), T => {
            elements_mut(self.registers.write(self.slot(reg)), len).fill(T::of_bits(bits))
        });
    }

    fn index(&mut self, reg: Reg, start: isize, region: &Region) {
        let strides = &self.access(reg).strides;
        let compute_type = self.compute_type(reg);
        let len = region.len();
        let out = self.registers.write(self.slot(reg));
        vectorised!(
            self.program.arch,
            match compute_type {
                ComputeType::I32 => strides.iota(region, start, elements_mut(out, len), |at| at as i32),
                _ => strides.iota(region, start, elements_mut(out, len), |at| at as i64),
            }
        );
    }

    /// A tile that is contiguous and needs no conversion is left where it is.
    ///
    /// # Safety
    /// As for [`Self::compute`], and the instruction loads from this buffer.
    unsafe fn load(&mut self, reg: Reg, buffer: BufferId, region: &Region) {
        let access = self.access(reg);
        let origin = self.origin(access, buffer);
        if let Some(run) = access.strides.as_runs(region).filter(|runs| runs.count == 1) {
            let start = origin.offset(run.offset).address;
            let bytes = run.len * origin.dtype.width();
            if access.outgrows_cache {
                self.read_ahead.follow(reg, start, bytes);
            }
            if origin.dtype == self.compute_type(reg).dtype() {
                // SAFETY: the run is the region of a load, from a buffer that the step does not write.
                self.tiles[reg] = Tile::InPlace(unsafe { start.slice(0, bytes) });
                return;
            }
        }
        let out = self.registers.write(self.slot(reg));
        // SAFETY: the load's layout stays inside a buffer that the step does not write.
        unsafe { load_tile(self.program.arch, &access.strides, region, origin, out) };
    }

    /// # Safety
    /// As for [`Self::compute`], and the instruction gathers rows from this buffer.
    unsafe fn gather_rows(&mut self, reg: Reg, buffer: BufferId, region: &Region) {
        let inst = &self.program.kernel.insts()[reg];
        let access = self.access(reg);
        let origin = self.origin(access, buffer);
        let row_bytes = region.inner.len() * inst.compute_type.dtype().width();
        let (out, sources) = self.registers.split(self.slot(reg));
        let starts = elements::<i64>(sources.read(self.tiles[inst.args[0]]), region.outer.len());
        // Rows are often short, so it is worth finding once that they are plain copies.
        let runs = access.strides.as_runs(region).filter(|_| origin.dtype == inst.compute_type.dtype());
        if let Some(runs) = runs {
            for ((number, &start), out) in (0..).zip(starts).zip(out.chunks_exact_mut(row_bytes)) {
                let from = origin.offset(runs.offset + number * runs.stride + start as isize);
                // SAFETY: the planner guards a gather's indices, so each row lies in the buffer.
                out.copy_from_slice(unsafe { from.address.slice(0, row_bytes) });
            }
            return;
        }
        for (number, (row, &start)) in region.outer.clone().zip(starts).enumerate() {
            let row_region = Region { outer: row..row + 1, inner: region.inner.clone() };
            let from = origin.offset(start as isize);
            let out = &mut out[number * row_bytes..];
            // SAFETY: the planner guards a gather's indices, so each row lies in the buffer.
            unsafe { load_tile(self.program.arch, &access.strides, &row_region, from, out) };
        }
    }

    /// # Safety
    /// As for [`Self::compute`].
    unsafe fn load_accumulator(&mut self, reg: Reg, region: &Region) {
        let sums = self.accumulator.expect("only an epilogue reads one");
        let row_bytes = region.inner.len() * self.compute_type(reg).dtype().width();
        // Sums with no pitch may lie in an output, where a store would take their place.
        if sums.pitch == row_bytes as isize {
            // SAFETY: it has an element for each point of the tile.
            self.tiles[reg] = Tile::InPlace(unsafe { sums.start.slice(0, region.outer.len() * row_bytes) });
            return;
        }
        let out_rows = self.registers.write(self.slot(reg)).chunks_exact_mut(row_bytes);
        for (row, out) in out_rows.take(region.outer.len()).enumerate() {
            // SAFETY: as above, and only this worker stores to those of the region.
            out.copy_from_slice(unsafe { sums.from(row, 0).start.slice(0, row_bytes) });
        }
    }

    /// Lists the cache lines that a block's loads and stores will touch, where they lie in even runs.
    pub fn list_cache_lines(&self, rows: Range<usize>, columns: Range<usize>, list: &mut Vec<Address>) {
        let program = self.program;
        let region = Region { outer: rows, inner: columns };
        let loads = program.kernel.insts().iter().zip(&program.loads).filter_map(|pair| match pair {
            (Inst { opcode: Opcode::Load(buffer, _), .. }, Some(access)) => Some((*buffer, access)),
            _ => None,
        });
        let stores = program.kernel.stores.iter().map(|store| store.buffer).zip(&program.stores);
        let loads = loads.filter(|(_, access)| {
            access.period.is_none() && program.kernel.level_of(&access.layout) == Level::Element
        });
        let stores = stores.filter(|(_, access)| !access.outgrows_cache);
        for (buffer, access) in loads.chain(stores) {
            let Some(runs) = access.strides.as_runs(&region) else { continue };
            let origin = self.origin(access, buffer);
            for number in 0..runs.count as isize {
                let start = origin.offset(runs.offset + number * runs.stride);
                list_cache_lines(start.address, runs.len * start.dtype.width(), list);
            }
        }
    }

    /// Makes one of the kernel's stores, `offset` elements further on than its layout says.
    ///
    /// # Safety
    /// The region is the worker's own, in the axes of `level`, which is the store's. The offset is that of
    /// the region's segment for a store of rows, and else 0.
    pub(super) unsafe fn store(&self, position: usize, region: &Region, level: Level, offset: usize) {
        let store = &self.program.kernel.stores[position];
        let access = &self.program.stores[position];
        let tile = self.registers.read(self.tile(store.value, level));
        let to = self.origin(access, store.buffer).offset(offset as isize);
        if access.outgrows_cache
            && to.dtype == self.compute_type(store.value).dtype()
            && let Some(runs) = access.strides.as_runs(region)
            && runs.len * to.dtype.width() >= MIN_NON_TEMPORAL_RUN_BYTES
        {
            let run_bytes = runs.len * to.dtype.width();
            for (number, run) in (0..).zip(tile[..runs.count * run_bytes].chunks_exact(run_bytes)) {
                let start = to.offset(runs.offset + number * runs.stride).address;
                // SAFETY: the run is part of the region, which no other point of the step accesses, and the
                // worker ends with a fence.
                unsafe { copy_non_temporal(run, start.slice_mut(0, run_bytes)) };
            }
            return;
        }
        vectorised!(
            self.program.arch,
            // SAFETY: the store's layout stays inside its buffer, and no other point accesses these elements.
            with_element!(to.dtype, T => unsafe {
                access.strides.store::<T>(region, to.address.at(0), elements(tile, region.len()))
            })
        );
    }
}

/// # Safety
/// As for [`TileStrides::load`], with elements of the origin's dtype.
unsafe fn load_tile(arch: Arch, strides: &TileStrides, region: &Region, from: Origin, out: &mut [u8]) {
    vectorised!(
        arch,
        // SAFETY: the caller's promise.
        with_element!(from.dtype, T => unsafe {
            strides.load::<T>(region, from.address.at(0), elements_mut(out, region.len()))
        })
    );
}

/// Passes values on where their condition holds. Elsewhere it gives 0, and records the fault.
fn guard<T: Number>(arguments: &Arguments, [values, conditions, site]: [&[u8]; 3], out: &mut [T]) {
    out.copy_from_slice(elements(values, out.len()));
    let conditions = elements::<i32>(conditions, out.len());
    // The fold has no early exit, so that it vectorises.
    if conditions.iter().fold(true, |all, &condition| all & (condition != 0)) {
        return;
    }
    for (value, &condition) in out.iter_mut().zip(conditions) {
        if condition == 0 {
            arguments.fault.get_or_init(|| Fault { site: elements(site, 1)[0], value: value.as_i64() });
            *value = T::of_bits(0);
        }
    }
}

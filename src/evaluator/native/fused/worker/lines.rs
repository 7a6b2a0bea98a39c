//! Computes one line or store of a kernel on one tile.

use super::{Worker, elements, read};
use crate::array::{ComputeType, DType, with_element};
use crate::evaluator::native::access::{Area, gather};
use crate::evaluator::native::fused::Access;
use crate::evaluator::native::loops::{Apply, vectorised};
use crate::evaluator::native::number::{Number, Stored, with_compute_type};
use crate::evaluator::native::{Address, cache};
use crate::plan::{Level, Opcode, Reg};

impl<'a> Worker<'a> {
    fn access(&self, position: usize) -> &'a Access {
        self.program.accesses[position].as_ref().expect("it has a layout")
    }

    /// Where an access starts in its buffer.
    fn origin(&self, access: &Access, buffer: usize, extra: isize) -> (Address, DType) {
        let (dtype, start) =
            (self.program.dtypes[buffer], access.layout.start(self.arguments.params) + extra);
        (Address(self.arguments.buffers[buffer].at(start * dtype.width() as isize)), dtype)
    }

    /// Whether a line's register still holds this tile.
    fn is_repeated(&mut self, reg: Reg, area: &Area) -> bool {
        let access = self.access(reg);
        let Some(phase) = access.period.map(|period| access.route.phase(area, period)) else { return false };
        std::mem::replace(&mut self.phases[reg], phase.clone()) == phase
    }

    pub(super) fn compute(&mut self, reg: Reg, area: &Area) {
        let (program, arguments) = (self.program, self.arguments);
        let (line, len, out) = (&program.kernel.insts()[reg], area.len(), self.register(program.slots[reg]));
        if line.layout().is_some() && self.is_repeated(reg, area) {
            return;
        }
        let mut args = [out; 3];
        args.iter_mut()
            .zip(&line.args)
            .for_each(|(address, &arg)| *address = self.value(arg, program.levels[reg]));
        let fill =
            |bits: u64| with_compute_type!(line.compute_type, T => elements(out, len).fill(T::of_bits(bits)));
        self.values[reg] = out;
        match &line.opcode {
            Opcode::Load(buffer, _) => {
                let origin = self.origin(self.access(reg), *buffer, 0);
                let runs = self.access(reg).route.runs(area);
                match runs.filter(|runs| runs.count == 1 && origin.1 == line.compute_type.dtype()) {
                    Some(runs) => {
                        self.values[reg] = Address(origin.0.at(runs.offset * origin.1.width() as isize))
                    }
                    None => self.load(self.access(reg), area, origin, out),
                }
            }
            // Copied, since a store may take its place.
            Opcode::Accumulator => {
                let (product, width) = (
                    arguments.product.expect("only an epilogue reads one"),
                    line.compute_type.dtype().width(),
                );
                let from = Address(product.at((area.inner.start * width) as isize));
                elements::<u8>(out, len * width).copy_from_slice(read(from, len * width));
            }
            Opcode::Index(layout) => {
                let (route, start) = (&self.access(reg).route, layout.start(arguments.params));
                vectorised!(
                    program.arch,
                    match line.compute_type {
                        ComputeType::I32 =>
                            route.offsets(area, start, elements(out, len), |offset| offset as i32),
                        _ => route.offsets(area, start, elements(out, len), |offset| offset as i64),
                    }
                );
            }
            Opcode::Gather(buffer) if program.accesses[reg].is_some() => {
                let (access, starts) =
                    (self.access(reg), read::<i64>(self.values[line.args[0]], area.outer.len()));
                let line_bytes = area.inner.len() * line.compute_type.dtype().width();
                for (number, (row, &start)) in area.outer.clone().zip(starts).enumerate() {
                    let (one, out) = (
                        Area { outer: row..row + 1, ..area.clone() },
                        Address(out.at((number * line_bytes) as isize)),
                    );
                    self.load(access, &one, self.origin(access, *buffer, start as isize), out);
                }
            }
            Opcode::Gather(buffer) => with_element!(program.dtypes[*buffer], T => {
                gather::<T>(arguments.buffers[*buffer], read(args[0], len), elements(out, len));
            }),
            Opcode::Param(param) => fill(arguments.params[*param]),
            Opcode::Literal(bits) => fill(*bits),
            Opcode::Guard => {
                with_compute_type!(line.compute_type, T => self.guard::<T>(args, elements(out, len)))
            }
            opcode => Apply {
                opcode,
                compute_type: line.compute_type,
                from: self.compute_type(line.args[0]),
                out,
                args,
                len,
            }
            .run(program.arch),
        }
    }

    fn load(&self, access: &Access, area: &Area, (from, dtype): (Address, DType), out: Address) {
        vectorised!(
            self.program.arch,
            with_element!(dtype, T => access.route.load::<T>(area, from.at(0), elements(out, area.len())))
        );
    }

    fn guard<T: Number>(&self, [value, holds, site]: [Address; 3], out: &mut [T]) {
        out.copy_from_slice(read(value, out.len()));
        let holds = read::<i32>(holds, out.len());
        for (slot, _) in out.iter_mut().zip(holds).filter(|(_, holds)| **holds == 0) {
            let _ = self.arguments.fault.set((read::<u32>(site, 1)[0], slot.as_i64()));
            *slot = T::of_bits(0);
        }
    }

    pub(super) fn store(&self, position: usize, area: &Area, level: Level, extra_offset: usize) {
        let (store, position) = (&self.program.kernel.stores[position], self.program.levels.len() + position);
        let (access, tile) = (self.access(position), self.value(store.value, level));
        let (to, dtype) = self.origin(access, store.buffer, extra_offset as isize);
        let is_streamed = access.is_streamed && dtype == self.compute_type(store.value).dtype();
        if let Some(runs) =
            access.route.runs(area).filter(|runs| is_streamed && runs.run * dtype.width() >= 4 * cache::LINE)
        {
            let bytes = runs.run * dtype.width();
            for (number, from) in (0..).zip(read::<u8>(tile, runs.count * bytes).chunks_exact(bytes)) {
                let start = (runs.offset + number * runs.stride) * dtype.width() as isize;
                cache::stream(from, elements(Address(to.at(start)), bytes));
            }
            return;
        }
        vectorised!(
            self.program.arch,
            with_element!(dtype, T => {
                access.route.store::<T>(area, to.at(0), read::<<T as Stored>::Compute>(tile, area.len()))
            })
        );
    }
}

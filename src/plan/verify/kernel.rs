//! Verifies a fused kernel or a matmul's epilogue: its registers, types, loads and stores.

use super::region::Region;
use super::{Verdict, Verifier, Written, check_within, ensure};
use crate::array::ComputeType::{self, I32, I64};
use crate::graph::Unary;
use crate::plan::{Inst, Kernel, Level, Opcode, Store};

impl Verifier<'_> {
    /// An epilogue has the type of its matmul's `accumulator`.
    pub(super) fn kernel(&self, kernel: &Kernel, accumulator: Option<ComputeType>) -> Verdict<Vec<Written>> {
        ensure!(kernel.dims.iter().all(|&extent| extent > 1), "an extent is 0 or 1");
        self.instructions(kernel, accumulator)?;
        let levels = kernel.levels();
        kernel.stores.iter().map(|store| self.store(store, kernel, &levels)).collect()
    }

    pub(super) fn instructions(&self, kernel: &Kernel, accumulator: Option<ComputeType>) -> Verdict {
        let rank = kernel.dims.len();
        let has_rank =
            kernel.reduced.len() == rank && kernel.layouts().all(|layout| layout.strides.len() == rank);
        ensure!(has_rank, "a list of axes does not have the kernel's rank");
        ensure!(kernel.segment.is_none_or(|len| len > 0 && kernel.reduces()), "a segment has no elements");

        let mut types: Vec<ComputeType> = Vec::new();
        for (reg, inst) in kernel.insts().iter().enumerate() {
            ensure!(inst.args.iter().all(|&arg| arg < reg), "v{reg} reads a register that is not set yet");
            let args: Vec<ComputeType> = inst.args.iter().map(|&arg| types[arg]).collect();
            let result = self.result_type(inst, &args, accumulator)?;
            ensure!(result == Some(inst.compute_type), "v{reg} has the wrong type or operands");
            self.accesses_of(inst, kernel)?;
            types.push(inst.compute_type);
        }
        Ok(())
    }

    /// `None` if the instruction cannot take operands of these types.
    fn result_type(
        &self,
        inst: &Inst,
        args: &[ComputeType],
        accumulator: Option<ComputeType>,
    ) -> Verdict<Option<ComputeType>> {
        Ok(match (&inst.opcode, args) {
            (Opcode::Load(buffer, _), []) | (Opcode::Gather(buffer), [I64]) => {
                Some(self.input(*buffer)?.dtype.compute_type())
            }
            (Opcode::Unpack(..), [I64]) => Some(ComputeType::F32),
            (Opcode::Index(_), []) => Some(inst.compute_type).filter(|own| matches!(own, I32 | I64)),
            (Opcode::Param(_) | Opcode::Literal(_) | Opcode::Size(_), []) | (Opcode::Convert, [_]) => {
                Some(inst.compute_type)
            }
            (Opcode::Accumulator, []) => accumulator,
            (Opcode::Unary(Unary::Bitcast), &[operand]) => {
                Some(inst.compute_type).filter(|own| own.dtype().width() == operand.dtype().width())
            }
            (Opcode::Unary(op), &[operand]) if operand.is_float() || op.keeps_integers() => Some(operand),
            (Opcode::Binary(op), &[left, right]) if left == right => {
                Some(if op.compares() { I32 } else { left })
            }
            (Opcode::Select, &[I32, if_true, if_false]) if if_true == if_false => Some(if_true),
            (Opcode::Guard, &[value, I32, site]) if !site.is_float() => Some(value),
            (Opcode::Narrow(dtype), &[operand]) if operand == dtype.compute_type() => Some(operand),
            (Opcode::Reduce(_), &[operand]) => Some(operand),
            _ => None,
        })
    }

    fn accesses_of(&self, inst: &Inst, kernel: &Kernel) -> Verdict {
        match inst.opcode {
            Opcode::Load(buffer, ref layout) => {
                let addresses = self.starts(layout)?.along(layout.strided_axes(&kernel.dims).0);
                check_within(addresses.range(), buffer, self.input(buffer)?)?;
            }
            Opcode::Index(ref layout) => {
                self.starts(layout)?;
            }
            // Where a guard or a bound fails, a gather still loads.
            Opcode::Gather(buffer) => check_within(0..=0, buffer, self.input(buffer)?)?,
            Opcode::Unpack(buffer, block_type) => {
                let addresses = match &kernel.insts()[inst.args[0]].opcode {
                    Opcode::Index(layout) => {
                        self.starts(layout)?.along(layout.strided_axes(&kernel.dims).0).range()
                    }
                    _ => 0..=0,
                };
                check_within(addresses, buffer, self.elements_of(buffer, Some(block_type))?)?;
            }
            Opcode::Param(param) => {
                ensure!(param < self.step.params.len(), "the step has no p{param}");
            }
            Opcode::Reduce(_) => {
                ensure!(kernel.reduces(), "a reduction has no axis");
            }
            _ => {}
        }
        Ok(())
    }

    fn store(&self, store: &Store, kernel: &Kernel, levels: &[Level]) -> Verdict<Written> {
        let Store { buffer, ref layout, value } = *store;
        let spec = self.output(buffer)?;
        let value_type = kernel.insts().get(value).map(|inst| inst.compute_type);
        ensure!(value_type == Some(spec.dtype.compute_type()), "b{buffer} cannot hold v{value}");

        let mut axes = kernel.strided_axes(layout, false).0;
        if kernel.level_of(layout) == Level::Element {
            axes.extend(kernel.strided_axes(layout, true).0);
        } else {
            // It is made once for each segment of each row.
            ensure!(levels[value] != Level::Element, "a whole row of v{value} goes to one element");
            axes.push((kernel.segments(), kernel.rows() as isize));
        }
        let is_injective = Region::point(0).along(axes.clone()).is_injective();
        ensure!(is_injective, "two points may store to one element of b{buffer}");
        let addresses = self.starts(layout)?.along(axes);
        check_within(addresses.range(), buffer, spec)?;
        Ok((self.step.buffers[buffer].0, addresses))
    }
}

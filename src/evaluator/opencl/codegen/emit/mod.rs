//! Writes a fused kernel's instructions as C statements, which the templates then put in their loops.
//!
//! The register 3 becomes the variable `v3`, or if it varies along a vector, `v3_0`, `v3_1` and so on.
//! Buffers are `b0`, `b1`..., and scalar parameters `p0`, `p1`...

mod compiler;
mod memory;

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

pub use compiler::{folded_constants, has_long_routines, is_costly_to_unroll};
use compiler::{is_trigonometric, outlines_trigonometry};

use super::addressing::{Address, Addressing, Vectors};
use super::c;
use super::entry::Signature;
use super::extents::{Extents, Field, Flag};
use crate::plan::{Inst, Kernel, Layout, Level, Opcode, Reg, Step};

/// Each method that takes a `width` writes statements for that many elements: a whole vector, or one.
///
/// It reads no extent or layout of its kernel, which the addresses stand for. So its hash leaves those out.
pub struct Emitter<'a> {
    pub signature: Signature,
    step: &'a Step,
    kernel: &'a Kernel,
    is_wide: bool,
    /// From this level on, values have one variable for each element of a vector.
    vector_level: Level,
    levels: Vec<Level>,
    /// One for each instruction.
    sources: Vec<Source>,
    /// For each store, its position in `addresses`.
    store_addresses: Vec<usize>,
    addresses: Vec<Address>,
}

/// Where an instruction finds what follows from shapes.
#[derive(Clone, Copy, Hash)]
enum Source {
    None,
    /// A position in `addresses`.
    Address(usize),
    Bits(Field),
}

impl Hash for Emitter<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.signature, self.step.updates_in_place, &self.step.restores, self.is_wide).hash(state);
        (&self.sources, &self.store_addresses, &self.addresses, self.vector_level as u8).hash(state);
        for ((inst, source), &level) in self.kernel.insts().iter().zip(&self.sources).zip(&self.levels) {
            (discriminant(&inst.opcode), inst.compute_type, &inst.args[..], level as u8).hash(state);
            match inst.opcode {
                Opcode::Load(number, _) | Opcode::Gather(number) | Opcode::Param(number) => {
                    number.hash(state)
                }
                Opcode::Unpack(buffer, block_type) => (buffer, block_type).hash(state),
                Opcode::Size(_) if matches!(source, Source::Bits(_)) => {}
                Opcode::Literal(bits) | Opcode::Size(bits) => bits.hash(state),
                Opcode::Unary(op) => op.hash(state),
                Opcode::Binary(op) => op.hash(state),
                Opcode::Narrow(dtype) => dtype.hash(state),
                Opcode::Reduce(op) => op.hash(state),
                Opcode::Index(_) | Opcode::Accumulator | Opcode::Select | Opcode::Guard | Opcode::Convert => {
                }
            }
        }
        for store in &self.kernel.stores {
            (store.buffer, store.value).hash(state);
        }
    }
}

impl<'a> Emitter<'a> {
    /// `addressing` is of the step's kernel, or of a copy with other axes marked as reduced.
    pub fn new(
        step: &'a Step,
        addressing: Addressing,
        vectors: Vectors,
        extents: &mut Extents,
    ) -> Emitter<'a> {
        let kernel = step.task.kernel().expect("only such a step has instructions");
        let mut layouts: Vec<(&Layout, bool)> = Vec::new();
        let mut addresses = Vec::new();
        let mut address_of = |layout: &'a Layout, is_index: bool, extents: &mut Extents| {
            layouts.iter().position(|seen| *seen == (layout, is_index)).unwrap_or_else(|| {
                layouts.push((layout, is_index));
                addresses.push(addressing.address(layout, is_index, vectors, extents));
                addresses.len() - 1
            })
        };
        let mut is_folded = None;
        let source = |(reg, inst): (Reg, &'a Inst)| match &inst.opcode {
            Opcode::Load(_, layout) => Source::Address(address_of(layout, false, extents)),
            Opcode::Index(layout) => Source::Address(address_of(layout, true, extents)),
            Opcode::Size(bits)
                if extents.is_general()
                    && !is_folded.get_or_insert_with(|| folded_constants(&kernel.code))[reg] =>
            {
                Source::Bits(extents.bits("size", *bits, inst.compute_type.dtype().width() == 8))
            }
            _ => Source::None,
        };
        let sources = kernel.insts().iter().enumerate().map(source).collect();
        let store_addresses =
            kernel.stores.iter().map(|store| address_of(&store.layout, false, extents)).collect();
        Emitter {
            signature: Signature::of(step, extents.form),
            step,
            kernel,
            is_wide: extents.is_wide,
            vector_level: addressing.vector_level,
            levels: addressing.kernel.levels(),
            sources,
            store_addresses,
            addresses,
        }
    }

    /// A blueprint may read its instructions, but no extent or layout.
    pub fn kernel(&self) -> &'a Kernel {
        self.kernel
    }

    /// The type of positions. 32 bits are much faster on a GPU.
    pub fn index_type(&self) -> &'static str {
        if self.is_wide { "ulong" } else { "uint" }
    }

    pub fn signed_type(&self) -> &'static str {
        c::signed_type(self.is_wide)
    }

    /// The address of a layout that the kernel loads or stores.
    pub fn address_of(&self, layout: &Layout) -> &Address {
        let loads = |inst: &Inst| matches!(&inst.opcode, Opcode::Load(_, own) if own == layout);
        if let Some(reg) = self.kernel.insts().iter().position(loads) {
            return self.address(reg);
        }
        let store = self.kernel.stores.iter().position(|store| store.layout == *layout);
        self.store_address(store.expect("it is the layout of an access"))
    }

    /// The value of an index at the start of the row.
    pub fn start_of_row(&self, index: Reg) -> String {
        c::sum(&self.address(index).start_of_row("long"))
    }

    /// A reduction's operand, the function that it folds with, and that function's identity.
    pub fn reduction(&self, reg: Reg) -> (Reg, String, &'static str) {
        let inst = &self.kernel.insts()[reg];
        let Opcode::Reduce(op) = inst.opcode else { unreachable!("a pass lists only reductions as such") };
        (inst.args[0], c::combiner(op, inst.compute_type), c::identity(op, inst.compute_type))
    }

    /// An expression that folds a reduction's operand over one vector.
    pub fn folded_operand(&self, reg: Reg, width: usize) -> String {
        let (operand, combine, _) = self.reduction(reg);
        let elements = (0..width).map(|element| self.variable(operand, element));
        elements
            .reduce(|folded, element| format!("{combine}({folded}, {element})"))
            .expect("a vector has elements")
    }

    /// The instructions whose values are the same for every element.
    pub fn uniforms(&self) -> String {
        self.insts((0..self.levels.len()).filter(|&reg| self.levels[reg] == Level::Uniform), 1)
    }

    /// The registers of all the other instructions.
    pub fn varying(&self) -> impl Iterator<Item = Reg> {
        (0..self.levels.len()).filter(|&reg| self.levels[reg] != Level::Uniform)
    }

    /// All that a kernel without reductions does, but for its uniforms.
    pub fn elementwise(&self, width: usize) -> String {
        self.insts(self.varying(), width) + self.stores(width).as_str()
    }

    pub fn insts(&self, regs: impl IntoIterator<Item = Reg>, width: usize) -> String {
        regs.into_iter().map(|reg| self.inst(reg, width)).collect()
    }

    /// Instructions between the passes of a reduction. An item without a row holds only the reductions'
    /// identities, which must fail no check and be no address.
    pub fn row_insts(&self, regs: impl IntoIterator<Item = Reg>) -> String {
        let statements = |reg: Reg| match self.kernel.insts()[reg].opcode {
            // A guard starts with its check, so the condition covers only that.
            Opcode::Guard => format!("if (is_active) {}", self.inst(reg, 1)),
            Opcode::Gather(_) | Opcode::Unpack(..) => {
                self.define(reg, 1, |_| format!("is_active ? {} : 0", self.expression(reg, 0)))
            }
            _ => self.inst(reg, 1),
        };
        regs.into_iter().map(statements).collect()
    }

    pub fn inst(&self, reg: Reg, width: usize) -> String {
        let inst = &self.kernel.insts()[reg];
        let mut text = String::new();
        match &inst.opcode {
            Opcode::Load(..) if width > 1 && self.address(reg).is_vector != Flag::Never => {
                return self.elements_of(reg, width, &self.loaded_vector(reg, width));
            }
            Opcode::Guard => text.extend((0..width).map(|element| self.check(inst, element))),
            _ => {}
        }
        text + self.define(reg, width, |element| self.expression(reg, element)).as_str()
    }

    pub fn variable(&self, reg: Reg, element: usize) -> String {
        if self.levels[reg] >= self.vector_level { format!("v{reg}_{element}") } else { format!("v{reg}") }
    }

    pub fn type_of(&self, reg: Reg) -> &'static str {
        c::value_type(self.kernel.insts()[reg].compute_type)
    }

    /// Declares a register's variables, given the value of each element.
    pub fn define(&self, reg: Reg, width: usize, value: impl Fn(usize) -> String) -> String {
        let c_type = self.type_of(reg);
        let define =
            |element| format!("const {c_type} {} = {};\n", self.variable(reg, element), value(element));
        (0..width).map(define).collect()
    }

    pub fn expression(&self, reg: Reg, element: usize) -> String {
        let inst = &self.kernel.insts()[reg];
        let args: Vec<String> = inst.args.iter().map(|&arg| self.variable(arg, element)).collect();
        let c_type = self.type_of(reg);
        match &inst.opcode {
            Opcode::Load(buffer, _) => self.load(*buffer, &self.offset(self.address(reg), element)),
            Opcode::Index(_) => self.address(reg).offset(element, "long"),
            Opcode::Gather(buffer) => self.load(*buffer, &args[0]),
            Opcode::Unpack(buffer, block_type) => {
                format!("unpack_{}(b{buffer}, {})", block_type.name(), args[0])
            }
            Opcode::Literal(_) | Opcode::Size(_) => match self.sources[reg] {
                Source::Bits(field) => c::from_bits(inst.compute_type, &field.to_string()),
                _ => c::operation(inst, self.kernel.insts(), &args),
            },
            Opcode::Accumulator => format!("acc.s{element}"),
            Opcode::Unary(op) if is_trigonometric(inst) && outlines_trigonometry(self.kernel) => {
                format!("outlined_{}_{c_type}({})", op.name(), args[0])
            }
            _ => c::operation(inst, self.kernel.insts(), &args),
        }
    }

    /// Records a fault if a guard's condition fails.
    fn check(&self, guard: &Inst, element: usize) -> String {
        let [value, condition, site] = [0, 1, 2].map(|arg| self.variable(guard.args[arg], element));
        let shown = if guard.compute_type.is_float() { "0" } else { &value };
        format!("if (!{condition}) report_fault(fault, {site}, {shown});\n")
    }
}

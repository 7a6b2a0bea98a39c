//! The scalar program that a kernel runs at each point of its index space.
//!
//! It is straight-line code in SSA form: each instruction defines one register, and reads only earlier ones.

use smallvec::SmallVec;

use super::args::Args;
use super::{BufferId, Layout, ParamId, position_or_push};
use crate::array::{BlockType, ComputeType, DType, Scalar};
use crate::graph::{Binary, Reduction, Unary};

/// An instruction's position, which also names its result.
pub type Reg = usize;

/// A value for each register, which for most code needs no allocation.
pub type PerReg<T> = SmallVec<[T; 64]>;
/// The registers of a few results.
pub type Results = SmallVec<[Reg; 8]>;

/// Booleans are 0 and 1 in the `I32` compute type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Opcode {
    Load(BufferId, Layout),
    /// The address itself, rather than what lies there.
    Index(Layout),
    /// Loads from the address in its operand.
    Gather(BufferId),
    /// The element of a quantised tensor whose number is in its operand. The buffer has the bytes of the blocks.
    Unpack(BufferId, BlockType),
    Param(ParamId),
    /// The bits of a value of the instruction's compute type.
    Literal(u64),
    /// A literal that follows from extents. A kernel that serves many shapes takes it as an argument.
    Size(u64),
    /// In a matmul's epilogue, the product at this point.
    Accumulator,
    Unary(Unary),
    Binary(Binary),
    /// `[condition, if_true, if_false]`.
    Select,
    /// `[value, condition, site]`: the value, or zero and a fault where the condition fails.
    Guard,
    /// To the instruction's compute type. Floats become integers by truncation, saturating, with 0 for NaN.
    Convert,
    /// Rounds or wraps to the values of a dtype that is narrower than its compute type.
    Narrow(DType),
    /// Along the kernel's reduced axes.
    Reduce(Reduction),
}

impl Opcode {
    pub(super) fn number(number: i64, compute_type: ComputeType) -> Opcode {
        Opcode::Literal(Scalar::Int(number.into()).bits(compute_type))
    }

    /// 0 and 1 are plain literals. They come of empty axes and axes of extent 1, which change a kernel anyway.
    pub(super) fn size(bits: u64) -> Opcode {
        if bits <= 1 { Opcode::Literal(bits) } else { Opcode::Size(bits) }
    }

    /// The ids in the tuner's stored tables hash these names.
    pub fn name(&self) -> &'static str {
        match self {
            Opcode::Load(..) => "load",
            Opcode::Index(_) => "index",
            Opcode::Gather(_) => "gather",
            Opcode::Unpack(_, block_type) => block_type.name(),
            Opcode::Param(_) | Opcode::Literal(_) | Opcode::Size(_) => "scalar",
            Opcode::Accumulator => "product",
            Opcode::Unary(op) => op.name(),
            Opcode::Binary(op) => op.name(),
            Opcode::Select => "select",
            Opcode::Guard => "guard",
            Opcode::Convert | Opcode::Narrow(_) => "convert",
            Opcode::Reduce(op) => op.name(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub opcode: Opcode,
    /// The type of its result.
    pub compute_type: ComputeType,
    pub args: Args,
}

impl Inst {
    pub fn new(opcode: Opcode, compute_type: ComputeType, args: &[Reg]) -> Inst {
        Inst { opcode, compute_type, args: Args::new(args) }
    }

    /// A copy that reads `new_regs[reg]` for each `reg`.
    #[inline]
    pub(super) fn renamed(&self, new_regs: &[Reg]) -> Inst {
        let mut inst = self.clone();
        inst.rename(new_regs);
        inst
    }

    fn rename(&mut self, new_regs: &[Reg]) {
        for arg in self.args.iter_mut() {
            *arg = new_regs[*arg];
        }
    }

    /// The register of an equal instruction. That can only follow its operands, so a chain searches little.
    fn find_in(&self, insts: &[Inst]) -> Option<Reg> {
        let first = self.args.iter().fold(0, |first, &arg| first.max(arg + 1));
        (first..insts.len()).find(|&reg| insts[reg].args == self.args && insts[reg] == *self)
    }

    pub fn layout(&self) -> Option<&Layout> {
        match &self.opcode {
            Opcode::Load(_, layout) | Opcode::Index(layout) => Some(layout),
            _ => None,
        }
    }

    pub fn layout_mut(&mut self) -> Option<&mut Layout> {
        match &mut self.opcode {
            Opcode::Load(_, layout) | Opcode::Index(layout) => Some(layout),
            _ => None,
        }
    }

    pub(super) fn load_layout(&self) -> Option<&Layout> {
        match &self.opcode {
            Opcode::Load(_, layout) => Some(layout),
            _ => None,
        }
    }

    /// The buffer that it reads.
    pub fn buffer(&self) -> Option<BufferId> {
        match self.opcode {
            Opcode::Load(buffer, _) | Opcode::Gather(buffer) | Opcode::Unpack(buffer, _) => Some(buffer),
            _ => None,
        }
    }

    pub(super) fn rename_buffer(&mut self, new_name: impl FnOnce(BufferId) -> BufferId) {
        if let Opcode::Load(buffer, _) | Opcode::Gather(buffer) | Opcode::Unpack(buffer, _) = &mut self.opcode
        {
            *buffer = new_name(*buffer);
        }
    }

    pub(super) fn is_reduction(&self) -> bool {
        matches!(self.opcode, Opcode::Reduce(_))
    }

    /// How many elements it reads from memory over an index space, at most.
    pub(super) fn elements_read(&self, dims: &[usize]) -> usize {
        match &self.opcode {
            Opcode::Load(_, layout) => layout.footprint(dims),
            Opcode::Gather(_) | Opcode::Unpack(..) => dims.iter().product(),
            _ => 0,
        }
    }

    /// Rough work for one element, in additions.
    pub fn cost(&self) -> usize {
        match self.opcode {
            Opcode::Unary(op) if !op.keeps_integers() => 4,
            Opcode::Binary(Binary::Pow | Binary::Atan2 | Binary::FloorDiv | Binary::Mod) => 7,
            Opcode::Gather(_) | Opcode::Unpack(..) => 7,
            Opcode::Binary(Binary::Threefry) => 30,
            _ if self.args.is_empty() => 0,
            _ => 1,
        }
    }
}

/// Instructions in an order that can run, no two alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Code(pub Vec<Inst>);

impl Code {
    /// Gives the register of an equal instruction if there is one, which eliminates common subexpressions.
    #[inline]
    pub fn push(&mut self, inst: Inst) -> Reg {
        inst.find_in(&self.0).unwrap_or_else(|| {
            self.0.push(inst);
            self.0.len() - 1
        })
    }

    /// Marks the instructions that `roots` depend on.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = Reg>) -> PerReg<bool> {
        let mut marks = PerReg::from_elem(false, self.0.len());
        let needed = &mut marks[..];
        for root in roots {
            needed[root] = true;
        }
        for (reg, inst) in self.0.iter().enumerate().rev() {
            if needed[reg] {
                for &arg in &inst.args {
                    needed[arg] = true;
                }
            }
        }
        marks
    }

    /// Drops the instructions that `roots` do not need and those that repeat another, and renames the roots.
    pub(super) fn keep_only(&mut self, roots: &mut [Reg]) {
        let needed = self.needed_by(roots.iter().copied());
        let new_regs = &mut PerReg::from_elem(0, self.0.len())[..];
        let mut kept = 0;
        for (reg, _) in needed.iter().enumerate().filter(|(_, is_needed)| **is_needed) {
            self.0[reg].rename(new_regs);
            new_regs[reg] = self.0[reg].find_in(&self.0[..kept]).unwrap_or(kept);
            if new_regs[reg] == kept {
                if kept != reg {
                    self.0.swap(kept, reg);
                }
                kept += 1;
            }
        }
        self.0.truncate(kept);
        for root in roots {
            *root = new_regs[*root];
        }
    }

    /// Whether `root`, or anything that it needs, is such an instruction.
    pub(super) fn depends_on(&self, root: Reg, is_such: impl Fn(&Inst) -> bool) -> bool {
        self.0.iter().zip(self.needed_by([root])).any(|(inst, is_needed)| is_needed && is_such(inst))
    }

    /// Copies what `roots` depend on into `destination`, and gives their new registers. `emit` gets each
    /// instruction with its operands renamed, and places it or a substitute; it may give up.
    pub fn copy_into(
        &self,
        destination: &mut Code,
        roots: &[Reg],
        mut emit: impl FnMut(&mut Code, Inst) -> Option<Reg>,
    ) -> Option<Results> {
        let needed = self.needed_by(roots.iter().copied());
        let new_regs = &mut PerReg::from_elem(0, self.0.len())[..];
        destination.0.reserve(self.0.len());
        for (reg, (inst, &is_needed)) in self.0.iter().zip(&needed).enumerate() {
            if is_needed {
                new_regs[reg] = emit(destination, inst.renamed(new_regs))?;
            }
        }
        let mut results = Results::from_slice(roots);
        results.iter_mut().for_each(|result| *result = new_regs[*result]);
        Some(results)
    }

    /// [`Code::copy_into`] with no substitutes.
    pub fn append_to(&self, destination: &mut Code, roots: &[Reg]) -> Results {
        self.copy_into(destination, roots, |code, inst| Some(code.push(inst))).expect("nothing gives up")
    }

    /// Whether it needs at most this many kernel arguments.
    pub(super) fn has_arguments_within(&self, limit: usize) -> bool {
        // Counting repeats too is quicker, and mostly enough.
        let offsets = self.0.iter().filter_map(Inst::layout).map(|layout| layout.dynamic_offsets.len());
        self.0.len() + offsets.sum::<usize>() <= limit || self.argument_count() <= limit
    }

    /// The kernel arguments that it needs.
    pub fn argument_count(&self) -> usize {
        let mut buffers: SmallVec<[BufferId; 16]> = SmallVec::new();
        let mut offsets: Vec<(ParamId, isize)> = Vec::new();
        let mut scalars = 0;
        for inst in &self.0 {
            if let Some(buffer) = inst.buffer().filter(|buffer| !buffers.contains(buffer)) {
                buffers.push(buffer);
            }
            for &offset in inst.layout().map_or(&[][..], |layout| &layout.dynamic_offsets) {
                position_or_push(&mut offsets, offset);
            }
            scalars += usize::from(matches!(inst.opcode, Opcode::Param(_)));
        }
        buffers.len() + offsets.len() + scalars
    }

    /// The buffer, the block type and the layout of a register that is a strided view of a quantised tensor.
    pub fn packed_view(&self, reg: Reg) -> Option<(BufferId, BlockType, &Layout)> {
        let Opcode::Unpack(buffer, block_type) = self.0[reg].opcode else { return None };
        let Opcode::Index(layout) = &self.0[self.0[reg].args[0]].opcode else { return None };
        Some((buffer, block_type, layout))
    }

    pub(super) fn has_guard(&self) -> bool {
        self.0.iter().any(|inst| matches!(inst.opcode, Opcode::Guard))
    }
}

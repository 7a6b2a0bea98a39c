//! The scalar program that a kernel runs at each point of its index space.

use smallvec::SmallVec;

use super::draft::distinct;
use super::{BufferId, Layout, ParamId};
use crate::array::{ComputeType, DType};
use crate::graph::{Binary, Reduction, Unary};

/// A line's position, which also names its result.
pub type Reg = usize;

/// Booleans are 0 and 1 in the `I32` compute type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opcode {
    Load(BufferId, Layout),
    /// The address itself, rather than what lies there.
    Index(Layout),
    /// Loads from the address in its operand.
    Gather(BufferId),
    Param(ParamId),
    Literal(u64),
    /// In a matmul's epilogue, the product at this point.
    Accumulator,
    Unary(Unary),
    Binary(Binary),
    Select,
    Guard,
    /// To the line's compute type. Floats become integers by truncation, saturating, with 0 for NaN.
    Convert,
    /// Rounds or wraps to the values of a dtype that is narrower than its compute type.
    Narrow(DType),
    /// Along the kernel's reduced axes.
    Reduce(Reduction),
}

impl Opcode {
    pub fn name(&self) -> &'static str {
        match self {
            Opcode::Load(..) => "load",
            Opcode::Index(_) => "index",
            Opcode::Gather(_) => "gather",
            Opcode::Param(_) | Opcode::Literal(_) => "scalar",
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inst {
    pub opcode: Opcode,
    pub compute_type: ComputeType,
    pub args: SmallVec<[Reg; 3]>,
}

impl Inst {
    pub fn new(opcode: Opcode, compute_type: ComputeType, args: &[Reg]) -> Inst {
        Inst { opcode, compute_type, args: args.into() }
    }

    pub fn layout(&self) -> Option<&Layout> {
        if let Opcode::Load(_, layout) | Opcode::Index(layout) = &self.opcode { Some(layout) } else { None }
    }

    pub fn layout_mut(&mut self) -> Option<&mut Layout> {
        if let Opcode::Load(_, layout) | Opcode::Index(layout) = &mut self.opcode {
            Some(layout)
        } else {
            None
        }
    }

    pub fn buffer(&self) -> Option<BufferId> {
        if let Opcode::Load(buffer, _) | Opcode::Gather(buffer) = self.opcode { Some(buffer) } else { None }
    }

    /// Rough work for one element, in additions.
    pub fn cost(&self) -> usize {
        match self.opcode {
            Opcode::Unary(op) if !op.keeps_integers() => 4,
            Opcode::Binary(Binary::Pow | Binary::Atan2 | Binary::FloorDiv | Binary::Mod)
            | Opcode::Gather(_) => 7,
            Opcode::Binary(Binary::Threefry) => 30,
            _ => usize::from(!self.args.is_empty()),
        }
    }
}

/// Lines in an order that can run, no two alike.
#[derive(Clone, Debug, Default)]
pub struct Code(pub Vec<Inst>);

impl Code {
    pub fn push(&mut self, line: Inst) -> Reg {
        self.0.iter().position(|equal| *equal == line).unwrap_or_else(|| {
            self.0.push(line);
            self.0.len() - 1
        })
    }

    /// Marks the lines that `roots` depend on.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = Reg>) -> Vec<bool> {
        let mut needed = vec![false; self.0.len()];
        roots.into_iter().for_each(|root| needed[root] = true);
        for (reg, line) in self.0.iter().enumerate().rev() {
            if needed[reg] {
                line.args.iter().for_each(|&arg| needed[arg] = true);
            }
        }
        needed
    }

    /// Copies what `roots` depend on into `target`, and gives their new registers. `emit` gets each line
    /// with its operands renamed, and places it or a substitute; it may give up.
    pub fn copy_into(
        &self,
        target: &mut Code,
        roots: &[Reg],
        mut emit: impl FnMut(&mut Code, Inst) -> Option<Reg>,
    ) -> Option<Vec<Reg>> {
        let needed = self.needed_by(roots.iter().copied());
        let mut renamed = vec![0; self.0.len()];
        for (reg, line) in self.0.iter().enumerate().filter(|(reg, _)| needed[*reg]) {
            let args = line.args.iter().map(|&arg| renamed[arg]).collect();
            renamed[reg] = emit(target, Inst { args, ..line.clone() })?;
        }
        Some(roots.iter().map(|&root| renamed[root]).collect())
    }

    /// [`Code::copy_into`] with no substitutes.
    pub fn append_to(&self, target: &mut Code, roots: &[Reg]) -> Vec<Reg> {
        self.copy_into(target, roots, |code, line| Some(code.push(line))).expect("nothing gives up")
    }

    /// The kernel arguments that it needs.
    pub fn argument_count(&self) -> usize {
        let dynamic_offsets =
            self.0.iter().filter_map(Inst::layout).flat_map(|layout| &layout.dynamic_offsets);
        let scalars = self.0.iter().filter(|line| matches!(line.opcode, Opcode::Param(_)));
        distinct(self.0.iter().filter_map(Inst::buffer)).len()
            + distinct(dynamic_offsets).len()
            + scalars.count()
    }
}

//! The scalar program that a kernel runs at each point of its index space.

use smallvec::SmallVec;

use super::draft::distinct;
use super::{BufferId, Layout, ParamId};
use crate::array::{DType, Lane};
use crate::graph::{Binary, Reduction, Unary};

/// A line's position, which also names its result.
pub type Reg = usize;

/// Booleans are 0 and 1 in the `I32` lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Instr {
    Load(BufferId, Layout),
    /// The address itself, rather than what lies there.
    Index(Layout),
    /// Loads from the address in its operand.
    Gather(BufferId),
    Param(ParamId),
    Literal(u64),
    /// In a matmul's epilogue, the product at this point.
    Product,
    Unary(Unary),
    Binary(Binary),
    Select,
    Guard,
    /// To the line's lane. Floats become integers by truncation, saturating, with 0 for NaN.
    Convert,
    /// Rounds or wraps to the values of a dtype that is narrower than its lane.
    Narrow(DType),
    /// Along the kernel's reduced axes.
    Reduce(Reduction),
}

impl Instr {
    pub fn name(&self) -> &'static str {
        match self {
            Instr::Load(..) => "load",
            Instr::Index(_) => "index",
            Instr::Gather(_) => "gather",
            Instr::Param(_) | Instr::Literal(_) => "scalar",
            Instr::Product => "product",
            Instr::Unary(op) => op.name(),
            Instr::Binary(op) => op.name(),
            Instr::Select => "select",
            Instr::Guard => "guard",
            Instr::Convert | Instr::Narrow(_) => "convert",
            Instr::Reduce(op) => op.name(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub instr: Instr,
    pub lane: Lane,
    pub args: SmallVec<[Reg; 3]>,
}

impl Line {
    pub fn new(instr: Instr, lane: Lane, args: &[Reg]) -> Line {
        Line { instr, lane, args: args.into() }
    }

    pub fn layout(&self) -> Option<&Layout> {
        if let Instr::Load(_, layout) | Instr::Index(layout) = &self.instr { Some(layout) } else { None }
    }

    pub fn layout_mut(&mut self) -> Option<&mut Layout> {
        if let Instr::Load(_, layout) | Instr::Index(layout) = &mut self.instr { Some(layout) } else { None }
    }

    pub fn buffer(&self) -> Option<BufferId> {
        if let Instr::Load(buffer, _) | Instr::Gather(buffer) = self.instr { Some(buffer) } else { None }
    }

    /// Rough work for one element, in additions.
    pub fn cost(&self) -> usize {
        match self.instr {
            Instr::Unary(op) if !op.keeps_integers() => 4,
            Instr::Binary(Binary::Pow | Binary::Atan2 | Binary::FloorDiv | Binary::Mod)
            | Instr::Gather(_) => 7,
            Instr::Binary(Binary::Threefry) => 30,
            _ => usize::from(!self.args.is_empty()),
        }
    }
}

/// Lines in an order that can run, no two alike.
#[derive(Clone, Debug, Default)]
pub struct Code(pub Vec<Line>);

impl Code {
    pub fn push(&mut self, line: Line) -> Reg {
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
        mut emit: impl FnMut(&mut Code, Line) -> Option<Reg>,
    ) -> Option<Vec<Reg>> {
        let needed = self.needed_by(roots.iter().copied());
        let mut renamed = vec![0; self.0.len()];
        for (reg, line) in self.0.iter().enumerate().filter(|(reg, _)| needed[*reg]) {
            let args = line.args.iter().map(|&arg| renamed[arg]).collect();
            renamed[reg] = emit(target, Line { args, ..line.clone() })?;
        }
        Some(roots.iter().map(|&root| renamed[root]).collect())
    }

    /// [`Code::copy_into`] with no substitutes.
    pub fn append_to(&self, target: &mut Code, roots: &[Reg]) -> Vec<Reg> {
        self.copy_into(target, roots, |code, line| Some(code.push(line))).expect("nothing gives up")
    }

    /// The kernel arguments that it needs.
    pub fn argument_count(&self) -> usize {
        let shifts = self.0.iter().filter_map(Line::layout).flat_map(|layout| &layout.shifts);
        let scalars = self.0.iter().filter(|line| matches!(line.instr, Instr::Param(_)));
        distinct(self.0.iter().filter_map(Line::buffer)).len() + distinct(shifts).len() + scalars.count()
    }
}

//! Gathers simple float32 instructions into *chains*, each of which makes one pass over a tile. It takes the
//! instructions of an inner loop, and gives the stages in which to run them, with each chain's ops for `strips`.

use pulp::Arch;

use super::Program;
use super::strips::{Op, PlaceId};
use crate::array::{ComputeType, DType};
use crate::graph::{Binary, Unary};
use crate::plan::{Level, Opcode, Reg, position_or_push};

/// A smaller kernel is over before chains have saved the time that it takes to find them.
const MIN_CHAINED_SIZE: usize = 4096;
/// Fewer instructions are as quick in loops of their own, unless the chain spares a store.
const MIN_LINKS: usize = 3;

/// The work for each tile.
#[derive(Default)]
pub struct InnerLoop {
    pub stages: Vec<Stage>,
    /// Positions of the stores that follow, which are those that no chain makes.
    pub stores: Vec<usize>,
    /// It is the pass's work for each row, which ends the task, rather than that for each element.
    pub is_over_rows: bool,
}

pub enum Stage {
    Single(Reg),
    Chain(Box<Chain>),
}

pub struct Chain {
    /// The loads that nothing else reads, and then the arithmetic.
    pub regs: Vec<Reg>,
    pub ops: Vec<Op>,
    /// What is in each of the ops' places.
    pub values: Vec<Value>,
    /// Positions of the kernel's stores that it makes.
    pub stores: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    /// A tile from an earlier stage.
    Operand(Reg),
    /// One number for each row, or for all of them.
    Number(Reg),
    /// It can be read where it lies, even in rows that are apart.
    Load(Reg),
    /// Only the chain reads it, so it needs room for just one strip.
    Temporary(Reg),
    /// Later stages read it.
    Result(Reg),
    /// It can be written straight to its buffer.
    Stored { reg: Reg, position: usize, has_readers: bool },
}

impl Stage {
    pub fn regs(&self) -> &[Reg] {
        match self {
            Stage::Single(reg) => std::slice::from_ref(reg),
            Stage::Chain(chain) => &chain.regs,
        }
    }
}

impl InnerLoop {
    /// That of the pass with this number.
    pub fn new(program: &Program, number: usize) -> InnerLoop {
        let pass = &program.passes[number].pass;
        let kernel = &program.kernel;
        // Each point of an elementwise kernel is a row. A column-major tile has as many, which are worth a loop
        // of their own once the reductions are done.
        let is_last = number + 1 == program.passes.len();
        let has_many_rows = !kernel.reduces() || program.tiling.is_column_major && kernel.segment.is_none();
        let is_over_rows = is_last && has_many_rows && !pass.sweeps();
        let is_for_rows =
            |&position: &usize| kernel.level_of(&kernel.stores[position].layout) != Level::Element;
        let (regs, mut stores) = match is_over_rows {
            true => (&pass.before, (0..kernel.stores.len()).filter(is_for_rows).collect()),
            false => (&pass.elements, pass.stores.clone()),
        };
        if kernel.size() < MIN_CHAINED_SIZE || matches!(program.arch, Arch::Scalar) {
            return InnerLoop {
                stages: regs.iter().copied().map(Stage::Single).collect(),
                stores,
                is_over_rows,
            };
        }
        let stages = schedule(program, regs, &stores);
        for stage in &stages {
            if let Stage::Chain(chain) = stage {
                stores.retain(|position| !chain.stores.contains(position));
            }
        }
        InnerLoop { stages, stores, is_over_rows }
    }
}

/// `stores` are the positions of the stores that follow the instructions.
fn schedule(program: &Program, regs: &[Reg], stores: &[usize]) -> Vec<Stage> {
    let insts = program.kernel.insts();
    let mut stages = Vec::new();
    let mut links = Vec::new();
    for &reg in regs {
        if can_link(program, reg) {
            links.push(reg);
            continue;
        }
        // Any other instruction goes before the chain, unless it needs a part of it.
        if insts[reg].args.iter().any(|arg| links.contains(arg)) {
            close_chain(program, std::mem::take(&mut links), stores, &mut stages);
        }
        stages.push(Stage::Single(reg));
    }
    close_chain(program, links, stores, &mut stages);
    stages
}

fn can_link(program: &Program, reg: Reg) -> bool {
    let insts = program.kernel.insts();
    let inst = &insts[reg];
    let is_simple = match inst.opcode {
        // By itself, it can turn into a multiplication.
        Opcode::Binary(Binary::Div) => !takes_number(program, reg),
        Opcode::Binary(Binary::Maximum | Binary::Minimum) => true,
        Opcode::Binary(op) => {
            matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Less | Binary::LessEqual)
        }
        Opcode::Unary(op) => matches!(op, Unary::Negate | Unary::Relu | Unary::Sqrt),
        Opcode::Select | Opcode::Narrow(DType::BF16) => true,
        _ => false,
    };
    is_simple && inst.args.last().is_some_and(|&arg| insts[arg].compute_type == ComputeType::F32)
}

fn takes_number(program: &Program, reg: Reg) -> bool {
    program.has_scalar_operand[reg] || program.has_row_operand[reg]
}

fn close_chain(program: &Program, links: Vec<Reg>, stores: &[usize], stages: &mut Vec<Stage>) {
    let mut builder =
        Builder { program, links: &links, loads: Vec::new(), stores, ops: Vec::new(), values: Vec::new() };
    if links.len() < MIN_LINKS && links.iter().all(|&reg| builder.store_of(reg).is_none()) {
        return stages.extend(links.into_iter().map(Stage::Single));
    }
    stages.retain(|stage| !matches!(*stage, Stage::Single(reg) if builder.adopt_load(reg)));
    stages.push(Stage::Chain(Box::new(builder.finish())));
}

struct Builder<'a> {
    program: &'a Program,
    links: &'a [Reg],
    loads: Vec<Reg>,
    stores: &'a [usize],
    ops: Vec<Op>,
    values: Vec<Value>,
}

impl Builder<'_> {
    fn readers(&self, reg: Reg) -> impl Iterator<Item = Reg> {
        let insts = self.program.kernel.insts();
        (reg + 1..insts.len()).filter(move |&reader| insts[reader].args.contains(&reg))
    }

    /// How many instructions outside the chain, and stores, take a value.
    fn outside_uses(&self, reg: Reg) -> usize {
        let stores = self.program.kernel.stores.iter().filter(|store| store.value == reg);
        self.readers(reg).filter(|reader| !self.links.contains(reader)).count() + stores.count()
    }

    /// Takes an instruction into the chain if it is a load that only the chain needs, and says whether it did.
    fn adopt_load(&mut self, reg: Reg) -> bool {
        let Opcode::Load(buffer, _) = self.program.kernel.insts()[reg].opcode else { return false };
        let is_own = self.program.dtypes[buffer] == DType::F32
            && !self.program.is_periodic(reg)
            && self.outside_uses(reg) == 0;
        if is_own {
            self.loads.push(reg);
        }
        is_own
    }

    /// A plain store of a value, which the chain can make.
    fn store_of(&self, reg: Reg) -> Option<usize> {
        let program = self.program;
        self.stores.iter().copied().find(|&position| {
            let store = &program.kernel.stores[position];
            store.value == reg
                && program.dtypes[store.buffer] == DType::F32
                && !program.stores[position].outgrows_cache
        })
    }

    fn value(&self, reg: Reg) -> Value {
        if self.loads.contains(&reg) {
            return Value::Load(reg);
        }
        if !self.links.contains(&reg) {
            return Value::Operand(reg);
        }
        match (self.store_of(reg), self.outside_uses(reg)) {
            (Some(position), uses) => Value::Stored { reg, position, has_readers: uses > 1 },
            (None, 0) => Value::Temporary(reg),
            (None, _) => Value::Result(reg),
        }
    }

    fn place_of(&mut self, value: Value) -> PlaceId {
        position_or_push(&mut self.values, value) as PlaceId
    }

    fn place(&mut self, reg: Reg) -> PlaceId {
        self.place_of(self.value(reg))
    }

    fn finish(mut self) -> Chain {
        let insts = self.program.kernel.insts();
        let mut previous = None;
        for (position, &reg) in self.links.iter().enumerate() {
            let accumulated = self.accumulated_arg(reg, previous);
            if previous != Some(insts[reg].args[accumulated]) {
                let place = self.place(insts[reg].args[accumulated]);
                self.ops.push(Op::Load(place));
            }
            let op = self.op(reg, accumulated);
            self.ops.push(op);

            let next = self.links.get(position + 1);
            let is_passed_on =
                |reader: Reg| next == Some(&reader) && self.needs_only_accumulator(reader, reg);
            if self.value(reg) != Value::Temporary(reg) || !self.readers(reg).all(is_passed_on) {
                let place = self.place(reg);
                self.ops.push(Op::Store(place));
            }
            previous = Some(reg);
        }
        let stores = self.links.iter().filter_map(|&reg| self.store_of(reg)).collect();
        Chain { regs: [&self.loads, self.links].concat(), ops: self.ops, values: self.values, stores }
    }

    /// Whether an instruction that finds a value in the accumulator needs no copy of it in memory.
    fn needs_only_accumulator(&self, reader: Reg, value: Reg) -> bool {
        let inst = &self.program.kernel.insts()[reader];
        match inst.opcode {
            Opcode::Select => !inst.args[1..].contains(&value),
            Opcode::Binary(Binary::Maximum | Binary::Minimum) => inst.args[1] != value,
            Opcode::Binary(op) => op == Binary::Mul || inst.args[0] != inst.args[1],
            _ => true,
        }
    }

    /// Which of an instruction's operands is to be in the accumulator, given the value that is there.
    fn accumulated_arg(&self, reg: Reg, previous: Option<Reg>) -> usize {
        let inst = &self.program.kernel.insts()[reg];
        match (&inst.opcode, &inst.args[..]) {
            // Their order decides between 0 and -0.
            (Opcode::Binary(Binary::Maximum | Binary::Minimum), _) => 0,
            (_, &[first, second]) => usize::from(previous == Some(second) && first != second),
            _ => 0,
        }
    }

    fn op(&mut self, reg: Reg, accumulated: usize) -> Op {
        let inst = &self.program.kernel.insts()[reg];
        let op = match inst.opcode {
            Opcode::Binary(Binary::Maximum) => return Op::Maximum(self.place(inst.args[1])),
            Opcode::Binary(Binary::Minimum) => return Op::Minimum(self.place(inst.args[1])),
            Opcode::Binary(op) => op,
            Opcode::Unary(Unary::Negate) => return Op::Negate,
            Opcode::Unary(Unary::Relu) => return Op::Relu,
            Opcode::Unary(Unary::Sqrt) => return Op::Sqrt,
            Opcode::Select => return Op::Select(self.place(inst.args[1]), self.place(inst.args[2])),
            _ => return Op::RoundToBfloat16,
        };
        let other = inst.args[1 - accumulated];
        if takes_number(self.program, reg) {
            let place = self.place_of(Value::Number(other));
            return match op {
                Binary::Add => Op::AddNumber(place),
                Binary::Sub => Op::SubNumber(place),
                _ => Op::MulNumber(place),
            };
        }
        if op == Binary::Mul && inst.args[0] == inst.args[1] {
            return Op::Square;
        }
        let [as_first, as_second]: [fn(PlaceId) -> Op; 2] = match op {
            Binary::Add => [Op::Add, Op::Add],
            Binary::Sub => [Op::Sub, Op::SubFrom],
            Binary::Mul => [Op::Mul, Op::Mul],
            Binary::Div => [Op::Div, Op::DivInto],
            Binary::Less => [Op::Less, Op::Greater],
            _ => [Op::LessEqual, Op::GreaterEqual],
        };
        [as_first, as_second][accumulated](self.place(other))
    }
}

//! Writes a kernel's lines as C statements.
//!
//! The surrounding template provides `row`, and inside a sweep `at`: row-major positions among the rows
//! and along one. A wider body covers neighbouring positions, from a multiple of its width, or in a
//! skewed sweep from wherever the leading layout is aligned.

use super::text::{lane_type, start_terms, storage_type, sum, walk_terms};
use crate::array::{ComputeType, DType};
use crate::graph::{Binary, Unary};
use crate::plan::{Inst, Kernel, Layout, Level, Opcode, Reg, Step, Store, StridedAxes};

pub const VECTOR: usize = 4;

pub struct Body<'a> {
    step: &'a Step,
    kernel: &'a Kernel,
    pub levels: Vec<Level>,
    /// The level whose values have one variable for each position of a vector.
    vector_level: Level,
    is_large: bool,
    /// The layout whose alignment a skewed sweep follows.
    lead: Option<&'a Layout>,
}

impl<'a> Body<'a> {
    pub fn new(step: &'a Step, kernel: &'a Kernel) -> Body<'a> {
        // With room for the padding of a range, and for the terms of an address.
        let is_large =
            step.buffers.iter().map(|(_, spec)| spec.len).chain([kernel.size()]).any(|len| len >= 1 << 30);
        let vector_level = if kernel.reduces() { Level::Element } else { Level::Row };
        Body { step, kernel, levels: kernel.levels(), vector_level, is_large, lead: None }
    }

    /// Lets each row's vectors start where its first dense load is aligned, if rows do not start there.
    pub fn skewed(mut self, width: usize) -> Body<'a> {
        let is_dense = |(_, layout): &(usize, &Layout)| {
            matches!(self.walks(layout)[0].0[..], [(_, 1)])
                && layout.footprint(&self.kernel.dims) == self.kernel.size()
        };
        let first = self.accesses().find(is_dense);
        self.lead = first
            .filter(|_| width > 1)
            .filter(|(_, layout)| !self.is_vector(layout, width))
            .map(|(_, layout)| layout);
        self
    }

    pub fn is_skewed(&self) -> bool {
        self.lead.is_some()
    }

    /// How many elements of a row come before its first vector.
    pub fn head(&self, width: usize) -> String {
        let Some(lead) = self.lead else { return "0".into() };
        let mut terms = start_terms(lead, self.signed_type());
        terms.extend(walk_terms(&self.walks(lead)[1], "row", self.signed_type()));
        format!("-{} & {}", sum(terms), width - 1)
    }

    /// Each load and store that moves along a vector, with its buffer.
    fn accesses(&self) -> impl Iterator<Item = (usize, &'a Layout)> + use<'a> {
        let (kernel, level) = (self.kernel, self.vector_level);
        let loads = kernel.insts().iter().filter_map(|line| line.buffer().zip(line.layout()));
        let stores = kernel.stores.iter().map(|store| (store.buffer, &store.layout));
        loads.chain(stores).filter(move |(_, layout)| kernel.level_of(layout) == level)
    }

    /// Vectors of 16 bytes, if the large buffers are narrow.
    pub fn best_width(&self) -> usize {
        let is_narrow = |(buffer, layout): (usize, &Layout)| {
            self.dtype(buffer).width() <= 2 || 2 * layout.footprint(&self.kernel.dims) <= self.kernel.size()
        };
        if self.accesses().all(is_narrow)
            && self.accesses().any(|(buffer, _)| self.dtype(buffer).width() <= 2)
        {
            2 * VECTOR
        } else {
            VECTOR
        }
    }

    /// Whether vectors gain more than they lose. An access that is no vector spreads over more cache lines.
    pub fn favours_vectors(&self, width: usize) -> bool {
        let moving = self.accesses().filter(|(_, layout)| self.walks(layout)[0].last_stride() != 0);
        let gathers =
            self.kernel.insts().iter().filter(|line| matches!(line.opcode, Opcode::Gather(_))).count();
        let (vectors, others): (Vec<_>, Vec<_>) =
            moving.partition(|(_, layout)| self.is_vector(layout, width));
        !vectors.is_empty() && vectors.len() >= others.len() + gathers
    }

    /// Whether it is slow to compile many times over. A driver expands some lines into hundreds of instructions.
    pub fn is_long(&self) -> bool {
        let is_long_routine = |line: &Inst| match line.opcode {
            Opcode::Unary(Unary::Sin | Unary::Cos | Unary::Tan) => true,
            Opcode::Binary(op) => {
                matches!(op, Binary::Pow | Binary::Atan2 | Binary::FloorDiv | Binary::Mod | Binary::Threefry)
            }
            Opcode::Unary(op) => line.compute_type == ComputeType::F64 && !op.keeps_integers(),
            _ => false,
        };
        self.kernel.insts().len() > 48 || self.kernel.insts().iter().any(is_long_routine)
    }

    /// The type of positions. 32 bits are much faster on a GPU.
    pub fn index_type(&self) -> &'static str {
        if self.is_large { "ulong" } else { "uint" }
    }

    pub fn signed_type(&self) -> &'static str {
        if self.is_large { "long" } else { "int" }
    }

    pub fn uniforms(&self) -> String {
        self.lines((0..self.levels.len()).filter(|&reg| self.levels[reg] == Level::Uniform), 1)
    }

    /// All that an elementwise kernel does at `width` positions.
    pub fn elementwise(&self, width: usize) -> String {
        let lines = self.lines((0..self.levels.len()).filter(|&reg| self.levels[reg] == Level::Row), width);
        self.kernel.stores.iter().fold(lines, |text, store| text + self.store(store, width, "").as_str())
    }

    pub fn lines(&self, regs: impl IntoIterator<Item = Reg>, width: usize) -> String {
        regs.into_iter().map(|reg| self.line(reg, width)).collect()
    }

    pub fn name(&self, reg: Reg, part: usize) -> String {
        if self.levels[reg] == self.vector_level { format!("v{reg}_{part}") } else { format!("v{reg}") }
    }

    /// Gives a line's variables their values.
    pub fn declare(&self, reg: Reg, width: usize, value: impl Fn(usize) -> String) -> String {
        let kind = lane_type(self.kernel.insts()[reg].compute_type);
        (0..width).map(|part| format!("const {kind} {} = {};\n", self.name(reg, part), value(part))).collect()
    }

    pub fn line(&self, reg: Reg, width: usize) -> String {
        let line = &self.kernel.insts()[reg];
        if let Opcode::Load(buffer, layout) = &line.opcode
            && self.is_vector(layout, width)
        {
            let (dtype, address) = (self.dtype(*buffer), self.address(layout, 0, width, self.is_large));
            let vector = format!("{}{width}", storage_type(dtype));
            let load =
                format!("const {vector} w{reg} = *(__global const {vector} *)(b{buffer} + {address});\n");
            return load
                + self.declare(reg, width, |part| widened(dtype, format!("w{reg}.s{part}"))).as_str();
        }
        let check = |part| {
            let [value, holds, site] = [0, 1, 2].map(|arg| self.name(line.args[arg], part));
            let shown = if line.compute_type.is_float() { "0" } else { &value };
            format!("if (!{holds}) report(fault, {site}, {shown});\n")
        };
        let checks: String = (0..width).filter(|_| line.opcode == Opcode::Guard).map(check).collect();
        checks + self.declare(reg, width, |part| self.expression(reg, part, width)).as_str()
    }

    pub fn expression(&self, reg: Reg, part: usize, width: usize) -> String {
        let line = &self.kernel.insts()[reg];
        let args: Vec<String> = line.args.iter().map(|&arg| self.name(arg, part)).collect();
        let from = line.args.first().map_or(line.compute_type, |&arg| self.kernel.insts()[arg].compute_type);
        let kind = lane_type(line.compute_type);
        match &line.opcode {
            Opcode::Load(buffer, layout) => {
                self.load(*buffer, &self.address(layout, part, width, self.is_large))
            }
            Opcode::Index(layout) => self.address(layout, part, width, true),
            Opcode::Gather(buffer) => self.load(*buffer, &args[0]),
            Opcode::Param(param) => from_bits(line.compute_type, &format!("p{param}")),
            Opcode::Literal(bits) => from_bits(line.compute_type, &format!("{bits:#x}UL")),
            Opcode::Accumulator => format!("products.s{part}"),
            Opcode::Unary(op) => format!("{}({})", unary_function(*op, kind), args[0]),
            Opcode::Binary(op) => binary(*op, lane_type(from), &args[0], &args[1]),
            Opcode::Select => format!("{} ? {} : {}", args[0], args[1], args[2]),
            Opcode::Guard => format!("{} ? {} : 0", args[1], args[0]),
            Opcode::Convert if from.is_float() && !line.compute_type.is_float() => {
                format!("isnan({0}) ? 0 : convert_{kind}_sat({0})", args[0])
            }
            Opcode::Convert => format!("({kind}){}", args[0]),
            Opcode::Narrow(dtype) if dtype.is_float() => format!("round_to_{dtype}({})", args[0]),
            Opcode::Narrow(dtype) => format!("({}){}", storage_type(*dtype), args[0]),
            Opcode::Reduce(_) => unreachable!("sweeps compute reductions"),
        }
    }

    fn dtype(&self, buffer: usize) -> DType {
        self.step.buffers[buffer].1.dtype
    }

    fn load(&self, buffer: usize, address: &str) -> String {
        widened(self.dtype(buffer), format!("b{buffer}[{address}]"))
    }

    /// `extra` is added to the address.
    pub fn store(&self, store: &Store, width: usize, extra: &str) -> String {
        let (buffer, dtype) = (store.buffer, self.dtype(store.buffer));
        let address = |part| self.address(&store.layout, part, width, self.is_large) + extra;
        let value = |part| match dtype {
            DType::F16 | DType::BF16 => format!("{dtype}_bits({})", self.name(store.value, part)),
            _ => format!("({}){}", storage_type(dtype), self.name(store.value, part)),
        };
        if !self.is_vector(&store.layout, width) {
            return (0..width)
                .map(|part| format!("b{buffer}[{}] = {};\n", address(part), value(part)))
                .collect();
        }
        let (vector, parts) =
            (format!("{}{width}", storage_type(dtype)), Vec::from_iter((0..width).map(value)));
        format!("*(__global {vector} *)(b{buffer} + {}) = ({vector})({});\n", address(0), parts.join(", "))
    }

    /// The walk that vectors run along, and the other one.
    fn walks(&self, layout: &Layout) -> [StridedAxes; 2] {
        let along_row = self.vector_level == Level::Element;
        [self.kernel.strided_axes(layout, along_row), self.kernel.strided_axes(layout, !along_row)]
    }

    /// Whether every vector is dense and aligned.
    fn is_vector(&self, layout: &Layout, width: usize) -> bool {
        let ([own, other], count) = (self.walks(layout), width as isize);
        let is_aligned = match self.lead {
            Some(lead) => {
                other == self.walks(lead)[1]
                    && layout.dynamic_offsets == lead.dynamic_offsets
                    && (layout.offset - lead.offset) % count == 0
            }
            None => {
                let mut leaps = own.0.iter().rev().skip(1).chain(&other.0);
                leaps.all(|(_, stride)| stride % count == 0) && layout.starts_aligned(count)
            }
        };
        width > 1 && own.last_stride() == 1 && self.stays_in_one_run(&own, width) && is_aligned
    }

    fn stays_in_one_run(&self, walk: &StridedAxes, width: usize) -> bool {
        walk.0.len() <= 1 || (self.lead.is_none() && walk.0[walk.0.len() - 1].0.is_multiple_of(width))
    }

    fn address(&self, layout: &Layout, part: usize, width: usize, is_long: bool) -> String {
        let signed = if is_long { "long" } else { "int" };
        let [own, other] = self.walks(layout);
        let (own_position, other_position) =
            if self.vector_level == Level::Element { ("at", "row") } else { ("row", "at") };
        let mut terms = start_terms(layout, signed);
        terms.extend(walk_terms(&other, other_position, signed));
        if width == 1 || self.stays_in_one_run(&own, width) {
            terms.extend(walk_terms(&own, own_position, signed));
            let distance = own.last_stride() * part as isize;
            terms.extend((distance != 0).then(|| distance.to_string()));
        } else {
            terms.extend(walk_terms(&own, &format!("({own_position} + {part})"), signed));
        }
        sum(terms)
    }
}

fn widened(dtype: DType, stored: String) -> String {
    if matches!(dtype, DType::F16 | DType::BF16) { format!("from_{dtype}({stored})") } else { stored }
}

fn from_bits(compute_type: ComputeType, bits: &str) -> String {
    match compute_type {
        ComputeType::F32 => format!("as_float((uint){bits})"),
        ComputeType::F64 => format!("as_double((ulong){bits})"),
        _ => format!("({}){bits}", lane_type(compute_type)),
    }
}

fn unary_function(op: Unary, kind: &str) -> String {
    use Unary::*;
    match op {
        Negate | Abs | Sign | Relu | Sigmoid | Softplus => format!("{}_{kind}", op.name()),
        Erfc if kind == "float" => "erfc_float".into(),
        Round => "rint".into(),
        Floor | Ceil | Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Log2 | Log10 | Sin | Cos | Tan | Asin
        | Acos | Atan | Sinh | Cosh | Tanh | Erf | Erfc => op.name().into(),
    }
}

fn binary(op: Binary, kind: &str, a: &str, b: &str) -> String {
    use Binary::*;
    let symbol = match op {
        Add | Sub | Mul | FloorDiv | Mod | Pow | Maximum | Minimum => {
            return format!("{}_{kind}({a}, {b})", op.name());
        }
        Atan2 | Threefry => return format!("{}({a}, {b})", op.name()),
        Div => "/",
        Equal => "==",
        NotEqual => "!=",
        Less => "<",
        LessEqual => "<=",
        And => "&",
        Or => "|",
        Xor => "^",
    };
    format!("{a} {symbol} {b}")
}

//! Writes a kernel's lines as C statements.
//!
//! The surrounding template provides `row`, and inside a sweep `at`: row-major positions among the rows
//! and along one. A body of width 4 covers four neighbouring positions, from a multiple of 4.

use super::lane_type;
use crate::array::{DType, Lane};
use crate::graph::{Binary, Reduction, Unary};
use crate::plan::{Instr, Kernel, Layout, Level, Reg, Step, Store, Walk};

pub const VECTOR: usize = 4;

pub struct Body<'a> {
    step: &'a Step,
    kernel: &'a Kernel,
    pub levels: Vec<Level>,
    /// The level whose values have one variable for each position of a vector.
    vector_level: Level,
    is_large: bool,
}

impl<'a> Body<'a> {
    pub fn new(step: &'a Step, kernel: &'a Kernel) -> Body<'a> {
        // With room for the padding of a range, and for the terms of an address.
        let is_large =
            step.buffers.iter().map(|(_, spec)| spec.len).chain([kernel.size()]).any(|len| len >= 1 << 30);
        let vector_level = if kernel.reduces() { Level::Element } else { Level::Row };
        Body { step, kernel, levels: kernel.levels(), vector_level, is_large }
    }

    /// The type of positions. 32 bits are much faster on a GPU.
    pub fn index_type(&self) -> &'static str {
        if self.is_large { "ulong" } else { "uint" }
    }

    /// The argument list, with types or as names alone.
    pub fn arguments(&self, typed: bool) -> String {
        let buffers = self.step.buffers.iter().enumerate().map(|(position, (_, spec))| {
            let constness = if position < self.step.reads { "const " } else { "" };
            (format!("__global {constness}{} *restrict ", storage_type(spec.dtype)), format!("b{position}"))
        });
        let params =
            (0..self.step.params.len()).map(|position| ("ulong ".to_owned(), format!("p{position}")));
        let fault = self.kernel.has_guard().then(|| ("__global uint *".to_owned(), "fault".to_owned()));
        let all = buffers
            .chain(params)
            .chain(fault)
            .map(|(kind, name)| if typed { kind + name.as_str() } else { name });
        all.collect::<Vec<_>>().join(", ")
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

    fn line(&self, reg: Reg, width: usize) -> String {
        let line = &self.kernel.lines()[reg];
        let (kind, mut text) = (lane_type(line.lane), String::new());
        let vector = match &line.instr {
            Instr::Load(buffer, layout) if self.is_vector(*buffer, layout, width) => {
                let (stored, address) =
                    (storage_type(self.dtype(*buffer)), self.address(layout, 0, width, self.is_large));
                text += &format!(
                    "const {stored}4 w{reg} = *(__global const {stored}4 *)(b{buffer} + {address});\n"
                );
                true
            }
            _ => false,
        };
        for part in 0..width {
            if line.instr == Instr::Guard {
                let [value, holds, site] = [0, 1, 2].map(|arg| self.name(line.args[arg], part));
                let shown = if line.lane.is_float() { "0" } else { &value };
                text += &format!("if (!{holds}) report(fault, {site}, {shown});\n");
            }
            let value = if vector { format!("w{reg}.s{part}") } else { self.expression(reg, part, width) };
            text += &format!("const {kind} {} = {value};\n", self.name(reg, part));
        }
        text
    }

    fn expression(&self, reg: Reg, part: usize, width: usize) -> String {
        let line = &self.kernel.lines()[reg];
        let args: Vec<String> = line.args.iter().map(|&arg| self.name(arg, part)).collect();
        let from = line.args.first().map_or(line.lane, |&arg| self.kernel.lines()[arg].lane);
        let kind = lane_type(line.lane);
        match &line.instr {
            Instr::Load(buffer, layout) => {
                self.load(*buffer, &self.address(layout, part, width, self.is_large))
            }
            Instr::Index(layout) => self.address(layout, part, width, true),
            Instr::Gather(buffer) => self.load(*buffer, &args[0]),
            Instr::Param(param) => from_bits(line.lane, &format!("p{param}")),
            Instr::Literal(bits) => from_bits(line.lane, &format!("{bits:#x}UL")),
            Instr::Product => format!("products.s{part}"),
            Instr::Unary(op) => format!("{}({})", unary_function(*op, kind), args[0]),
            Instr::Binary(op) => binary(*op, lane_type(from), &args[0], &args[1]),
            Instr::Select => format!("{} ? {} : {}", args[0], args[1], args[2]),
            Instr::Guard => format!("{} ? {} : 0", args[1], args[0]),
            Instr::Convert if from.is_float() && !line.lane.is_float() => {
                format!("isnan({0}) ? 0 : convert_{kind}_sat({0})", args[0])
            }
            Instr::Convert => format!("({kind}){}", args[0]),
            Instr::Narrow(dtype) if dtype.is_float() => format!("round_to_{dtype}({})", args[0]),
            Instr::Narrow(dtype) => format!("({}){}", storage_type(*dtype), args[0]),
            Instr::Reduce(_) => unreachable!("sweeps compute reductions"),
        }
    }

    fn dtype(&self, buffer: usize) -> DType {
        self.step.buffers[buffer].1.dtype
    }

    fn load(&self, buffer: usize, address: &str) -> String {
        match self.dtype(buffer) {
            DType::F16 => format!("vload_half(0, b{buffer} + {address})"),
            DType::BF16 => format!("as_float((uint)b{buffer}[{address}] << 16)"),
            _ => format!("b{buffer}[{address}]"),
        }
    }

    /// `extra` is added to the address.
    pub fn store(&self, store: &Store, width: usize, extra: &str) -> String {
        let (buffer, dtype) = (store.buffer, self.dtype(store.buffer));
        let address = |part| self.address(&store.layout, part, width, self.is_large) + extra;
        let stored = storage_type(dtype);
        if self.is_vector(buffer, &store.layout, width) {
            let parts: Vec<String> =
                (0..width).map(|part| format!("({stored}){}", self.name(store.value, part))).collect();
            return format!(
                "*(__global {stored}4 *)(b{buffer} + {}) = ({stored}4)({});\n",
                address(0),
                parts.join(", ")
            );
        }
        let one = |part| match (dtype, self.name(store.value, part), address(part)) {
            (DType::F16, value, address) => format!("vstore_half({value}, 0, b{buffer} + {address});\n"),
            (DType::BF16, value, address) => format!("b{buffer}[{address}] = as_uint({value}) >> 16;\n"),
            (_, value, address) => format!("b{buffer}[{address}] = {value};\n"),
        };
        (0..width).map(one).collect()
    }

    /// The walk that vectors run along, and the other one.
    fn walks(&self, layout: &Layout) -> [Walk; 2] {
        let along_row = self.vector_level == Level::Element;
        [self.kernel.walk(layout, along_row), self.kernel.walk(layout, !along_row)]
    }

    /// Whether every vector is dense and aligned in this buffer.
    fn is_vector(&self, buffer: usize, layout: &Layout, width: usize) -> bool {
        let [own, other] = self.walks(layout);
        let Some((&(_, stride), outer)) = own.0.split_last() else { return false };
        width == VECTOR
            && stride == 1
            && stays_in_one_run(&own)
            && outer.iter().chain(&other.0).all(|(_, stride)| stride % VECTOR as isize == 0)
            && layout.starts_aligned(VECTOR as isize)
            && !matches!(self.dtype(buffer), DType::F16 | DType::BF16)
    }

    fn address(&self, layout: &Layout, part: usize, width: usize, is_long: bool) -> String {
        let signed = if is_long { "long" } else { "int" };
        let [own, other] = self.walks(layout);
        let (own_position, other_position) =
            if self.vector_level == Level::Element { ("at", "row") } else { ("row", "at") };
        let mut terms = start_terms(layout, signed);
        terms.extend(walk_terms(&other, other_position, signed));
        if width == 1 || stays_in_one_run(&own) {
            terms.extend(walk_terms(&own, own_position, signed));
            let distance = own.0.last().map_or(0, |(_, stride)| stride * part as isize);
            terms.extend((distance != 0).then(|| distance.to_string()));
        } else {
            terms.extend(walk_terms(&own, &format!("({own_position} + {part})"), signed));
        }
        sum(terms)
    }
}

fn stays_in_one_run(walk: &Walk) -> bool {
    walk.0.len() <= 1 || walk.0[walk.0.len() - 1].0.is_multiple_of(VECTOR)
}

pub fn sum(terms: Vec<String>) -> String {
    if terms.is_empty() { "0".into() } else { format!("({})", terms.join(" + ")) }
}

pub fn start_terms(layout: &Layout, signed: &str) -> Vec<String> {
    let shifts = layout.shifts.iter().map(|(param, step)| format!("({signed})p{param} * {step}"));
    (layout.offset != 0).then(|| layout.offset.to_string()).into_iter().chain(shifts).collect()
}

/// The terms of the offset at a row-major position.
pub fn walk_terms(walk: &Walk, position: &str, signed: &str) -> Vec<String> {
    let (mut terms, mut divisor) = (Vec::new(), 1);
    for (axis, &(extent, stride)) in walk.0.iter().enumerate().rev() {
        if stride != 0 {
            let divided = if divisor == 1 { String::new() } else { format!(" / {divisor}") };
            let wrapped = if axis == 0 { String::new() } else { format!(" % {extent}") };
            let scaled = if stride == 1 { String::new() } else { format!(" * {stride}") };
            terms.push(format!("({signed})({position}{divided}{wrapped}){scaled}"));
        }
        divisor *= extent;
    }
    terms
}

fn storage_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => "uchar",
        DType::I8 => "char",
        DType::I16 => "short",
        DType::U16 | DType::BF16 => "ushort",
        DType::U32 => "uint",
        DType::F16 => "half",
        DType::I32 | DType::I64 | DType::U64 | DType::F32 | DType::F64 | DType::Text => {
            lane_type(dtype.lane())
        }
    }
}

fn from_bits(lane: Lane, bits: &str) -> String {
    match lane {
        Lane::F32 => format!("as_float((uint){bits})"),
        Lane::F64 => format!("as_double((ulong){bits})"),
        _ => format!("({}){bits}", lane_type(lane)),
    }
}

fn unary_function(op: Unary, kind: &str) -> String {
    use Unary::*;
    match op {
        Negate | Abs | Sign | Relu | Sigmoid | Softplus => format!("{}_{kind}", op.name()),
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

/// The function that a reduction folds with, and the value that it starts from.
pub fn reduction(op: Reduction, lane: Lane) -> (String, &'static str) {
    let identity = match (op, lane) {
        (Reduction::Sum, _) | (Reduction::Max, Lane::U64) => "0",
        (Reduction::Prod, _) => "1",
        (Reduction::Max, Lane::F32 | Lane::F64) => "-INFINITY",
        (Reduction::Max, Lane::I32) => "INT_MIN",
        (Reduction::Max, Lane::I64) => "LONG_MIN",
        (Reduction::Min, Lane::F32 | Lane::F64) => "INFINITY",
        (Reduction::Min, Lane::I32) => "INT_MAX",
        (Reduction::Min, Lane::I64) => "LONG_MAX",
        (Reduction::Min, Lane::U64) => "ULONG_MAX",
    };
    (format!("{}_{}", op.binary().name(), lane_type(lane)), identity)
}

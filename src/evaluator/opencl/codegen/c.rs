//! Spells types and operators in OpenCL C.
//!
//! The functions that it names, such as `add_float`, are in `prelude.cl`, `float.cl` and `integer.cl`.

use crate::array::{ComputeType, DType};
use crate::graph::{Binary, Reduction, Unary};
use crate::plan::{Inst, Opcode};

pub fn value_type(compute_type: ComputeType) -> &'static str {
    match compute_type {
        ComputeType::I32 => "int",
        ComputeType::I64 => "long",
        ComputeType::U64 => "ulong",
        ComputeType::F32 => "float",
        ComputeType::F64 => "double",
    }
}

/// Of an offset.
pub fn signed_type(is_wide: bool) -> &'static str {
    if is_wide { "long" } else { "int" }
}

/// The 16-bit floats are kept as their bits, since many devices lack `half`.
pub fn storage_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => "uchar",
        DType::I8 => "char",
        DType::I16 => "short",
        DType::U16 | DType::F16 | DType::BF16 => "ushort",
        DType::U32 => "uint",
        DType::I32 | DType::I64 | DType::U64 | DType::F32 | DType::F64 | DType::Text => {
            value_type(dtype.compute_type())
        }
        DType::C64 | DType::C128 => unreachable!("kernels see only the parts"),
    }
}

pub fn from_storage(dtype: DType, stored: String) -> String {
    match dtype {
        DType::F16 | DType::BF16 => format!("from_{dtype}({stored})"),
        _ => stored,
    }
}

/// The function that makes four stored elements values of their compute type.
pub fn widen_vector(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "from_float16x4",
        DType::BF16 => "from_bfloat16x4",
        _ => "",
    }
}

/// The 16-bit type in which NVIDIA's tensor cores take a dtype.
pub fn ptx_type(dtype: DType) -> &'static str {
    if dtype == DType::F16 { "f16" } else { "bf16" }
}

pub fn to_storage(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 | DType::BF16 => format!("{dtype}_bits({value})"),
        _ => format!("({}){value}", storage_type(dtype)),
    }
}

/// It must be finite.
pub fn float_literal(compute_type: ComputeType, value: f64) -> String {
    match compute_type {
        ComputeType::F32 => format!("{:e}f", value as f32),
        _ => format!("{value:e}"),
    }
}

pub fn from_bits(compute_type: ComputeType, bits: &str) -> String {
    match compute_type {
        ComputeType::F32 => format!("as_float((uint){bits})"),
        ComputeType::F64 => format!("as_double((ulong){bits})"),
        _ => format!("({}){bits}", value_type(compute_type)),
    }
}

/// The value of one of `insts` that follows from its `args` alone.
pub fn operation(inst: &Inst, insts: &[Inst], args: &[String]) -> String {
    let operand_type = || insts[inst.args[0]].compute_type;
    let c_type = value_type(inst.compute_type);
    match &inst.opcode {
        Opcode::Param(param) => from_bits(inst.compute_type, &format!("p{param}")),
        Opcode::Literal(bits) | Opcode::Size(bits) => from_bits(inst.compute_type, &format!("{bits:#x}UL")),
        Opcode::Unary(op) => unary(*op, inst.compute_type, &args[0]),
        Opcode::Binary(op) => binary(*op, operand_type(), &args[0], &args[1]),
        Opcode::Select => format!("{} ? {} : {}", args[0], args[1], args[2]),
        Opcode::Guard => format!("{} ? {} : 0", args[1], args[0]),
        Opcode::Convert if operand_type().is_float() && !inst.compute_type.is_float() => {
            format!("isnan({0}) ? 0 : convert_{c_type}_sat({0})", args[0])
        }
        Opcode::Convert => format!("({c_type}){}", args[0]),
        Opcode::Narrow(dtype) if dtype.is_float() => format!("round_to_{dtype}({})", args[0]),
        Opcode::Narrow(dtype) => format!("({}){}", storage_type(*dtype), args[0]),
        opcode => unreachable!("a {} depends on its point", opcode.name()),
    }
}

pub fn unary(op: Unary, compute_type: ComputeType, x: &str) -> String {
    use Unary::*;
    match op {
        Negate | Abs | Sign | Relu | Sigmoid | Softplus => {
            format!("{}_{}({x})", op.name(), value_type(compute_type))
        }
        Erfc if compute_type == ComputeType::F32 => format!("erfc_float({x})"),
        Bitcast => format!("as_{}({x})", value_type(compute_type)),
        Round => format!("rint({x})"),
        Floor | Ceil | Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Log2 | Log10 | Sin | Cos | Tan | Asin
        | Acos | Atan | Sinh | Cosh | Tanh | Erf | Erfc | Lgamma => format!("{}({x})", op.name()),
    }
}

pub fn binary(op: Binary, operand_type: ComputeType, a: &str, b: &str) -> String {
    use Binary::*;
    let symbol = match op {
        Add | Sub | Mul | FloorDiv | Mod | Pow | Maximum | Minimum => {
            return format!("{}_{}({a}, {b})", op.name(), value_type(operand_type));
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
        ShiftLeft => "<<",
        ShiftRight => ">>",
    };
    format!("{a} {symbol} {b}")
}

/// The name of the function that a reduction or a scan folds with.
pub fn combiner(op: Reduction, compute_type: ComputeType) -> String {
    format!("{}_{}", op.binary().name(), value_type(compute_type))
}

pub fn identity(op: Reduction, compute_type: ComputeType) -> &'static str {
    match (op, compute_type) {
        (Reduction::Sum, _) | (Reduction::Max, ComputeType::U64) => "0",
        (Reduction::Prod, _) => "1",
        (Reduction::Max, ComputeType::F32 | ComputeType::F64) => "-INFINITY",
        (Reduction::Max, ComputeType::I32) => "INT_MIN",
        (Reduction::Max, ComputeType::I64) => "LONG_MIN",
        (Reduction::Min, ComputeType::F32 | ComputeType::F64) => "INFINITY",
        (Reduction::Min, ComputeType::I32) => "INT_MAX",
        (Reduction::Min, ComputeType::I64) => "LONG_MAX",
        (Reduction::Min, ComputeType::U64) => "ULONG_MAX",
    }
}

pub fn sum(terms: &[String]) -> String {
    if terms.is_empty() { "0".into() } else { format!("({})", terms.join(" + ")) }
}

pub fn indented(statements: &str) -> String {
    statements.lines().map(|line| format!("    {line}\n")).collect()
}

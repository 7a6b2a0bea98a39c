//! A node as the formula that the user wrote.

use super::{Op, Tensor};
use crate::array::{ComputeType, Scalar};
use crate::error::Result;

/// Past this many bytes names stand in, since shared nodes can make a formula exponentially long.
const LONGEST: usize = 1 << 20;

enum Piece<'a> {
    Text(&'static str),
    Node(&'a Tensor, usize),
}

fn infix(function: &str) -> Option<&'static str> {
    Some(match function {
        "add" => " + ",
        "sub" => " - ",
        "mul" => " * ",
        "div" => " / ",
        "mod" => " % ",
        "pow" => " ** ",
        "matmul" => " @ ",
        "equal" => " == ",
        "not_equal" => " != ",
        "less" => " < ",
        "less_equal" => " <= ",
        "greater" => " > ",
        "greater_equal" => " >= ",
        "logical_and" | "bit_and" => " & ",
        "logical_or" | "bit_or" => " | ",
        _ => return None,
    })
}

impl Tensor {
    /// Constants show their values unless `name_only`, and names stand in below `max_depth`.
    pub fn to_math(&self, name_only: bool, max_depth: usize) -> Result<String> {
        let mut text = String::new();
        let mut pending = vec![Piece::Node(self, 0)];
        while let Some(piece) = pending.pop() {
            let (tensor, depth) = match piece {
                Piece::Node(tensor, depth) => (tensor, depth),
                Piece::Text(piece) => {
                    text += piece;
                    continue;
                }
            };
            let operands = tensor.operands();
            let is_named = tensor.label().is_some();
            if let Some(value) = tensor.shown_value(is_named && (name_only || depth >= max_depth))? {
                text += &value;
            } else if operands.is_empty() || depth >= max_depth || text.len() > LONGEST {
                text += tensor.name();
            } else {
                let (open, between, close) = match (tensor.function(), infix(tensor.function())) {
                    ("negate", _) => ("-".to_owned(), "", ""),
                    (_, Some(symbol)) if operands.len() == 2 => ("(".to_owned(), symbol, ")"),
                    (function, _) => (format!("{function}("), ", ", ")"),
                };
                text += &open;
                for (position, operand) in operands.iter().rev().enumerate() {
                    pending.push(Piece::Text(if position == 0 { close } else { between }));
                    pending.push(Piece::Node(operand, depth + 1));
                }
            }
        }
        Ok(text)
    }

    fn shown_value(&self, by_name: bool) -> Result<Option<String>> {
        Ok(match (&self.op, self.stored()) {
            _ if by_name => None,
            (Op::Constant, Some(value)) => Some(value.to_host()?.to_inline(8)),
            (&Op::Literal(bits), _) => {
                let scalar = match self.dtype.compute_type() {
                    ComputeType::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
                    ComputeType::F64 => Scalar::Float(f64::from_bits(bits)),
                    ComputeType::I32 => Scalar::Int((bits as i32).into()),
                    ComputeType::I64 => Scalar::Int((bits as i64).into()),
                    ComputeType::U64 => Scalar::Int(bits.into()),
                };
                Some(scalar.show(self.dtype))
            }
            _ => None,
        })
    }
}

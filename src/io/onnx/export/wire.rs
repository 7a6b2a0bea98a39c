//! A `Wire` is a value of the ONNX graph. Its methods add nodes, so that a rule reads as a formula.
//!
//! They keep to the dtypes for which ONNX Runtime has kernels on the CPU, which are fewer than ONNX allows.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::builder::{Attribute, Builder, Node, Operator, ValueId};
use crate::array::{DType, Kind, Scalar};
use crate::io::onnx::tensor::data_type;

#[derive(Clone, Copy)]
pub struct Wire<'a> {
    pub builder: &'a Builder,
    pub id: ValueId,
    pub dtype: DType,
}

/// A wire, or a number that takes the dtype of the wire beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Wire<'a>) -> Wire<'a>;
}

impl<'a> Operand<'a> for Wire<'a> {
    fn beside(self, _: Wire<'a>) -> Wire<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Wire<'a>) -> Wire<'a> {
        other.builder.scalar(other.dtype, Scalar::Float(self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Wire<'a>) -> Wire<'a> {
        other.builder.scalar(other.dtype, Scalar::Int(self.into()))
    }
}

impl PartialEq for Wire<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<'a> Wire<'a> {
    /// An operator whose first input is this wire, and whose result has its dtype.
    pub fn apply(
        self,
        name: &'static str,
        others: &[Wire<'a>],
        attributes: &[(&'static str, Attribute)],
    ) -> Wire<'a> {
        let inputs = [self].iter().chain(others).map(|input| input.id).collect();
        let operator = Operator { name, inputs, attributes: attributes.to_vec(), output_count: 1 };
        self.builder.shared(operator, self.dtype)
    }

    pub fn unary(self, name: &'static str) -> Wire<'a> {
        self.apply(name, &[], &[])
    }

    pub fn binary(self, name: &'static str, other: impl Operand<'a>) -> Wire<'a> {
        self.apply(name, &[other.beside(self)], &[])
    }

    /// Notes that its operator gives this dtype.
    pub fn giving(self, dtype: DType) -> Wire<'a> {
        Wire { dtype, ..self }
    }

    /// Another result of the same node.
    pub fn output(self, output: usize, dtype: DType) -> Wire<'a> {
        Wire { id: ValueId { output, ..self.id }, dtype, ..self }
    }

    pub fn number(self) -> Option<Scalar> {
        match &self.builder.nodes.borrow()[self.id.node] {
            Node::Data(array) if array.dims().is_empty() => Some(array.get(0)),
            _ => None,
        }
    }

    /// Its value, if it is a constant integer scalar.
    pub fn known(self) -> Option<i64> {
        self.number().filter(|_| self.dtype.kind() == Kind::Int)?.as_int().try_into().ok()
    }

    /// The operator that gives it, if that has this name.
    pub fn made_by(self, name: &str) -> Option<Operator> {
        match &self.builder.nodes.borrow()[self.id.node] {
            Node::Operator(operator, _) if operator.name == name => Some(operator.clone()),
            _ => None,
        }
    }

    pub fn cast(self, dtype: DType) -> Wire<'a> {
        if dtype == self.dtype {
            return self;
        }
        match self.number().map(|number| number.convert(dtype)) {
            Some(Ok(number)) => self.builder.scalar(dtype, number),
            _ => self.apply("Cast", &[], &[("to", Attribute::Int(data_type(dtype) as i64))]).giving(dtype),
        }
    }

    /// In its compute type.
    pub fn widened(self) -> Wire<'a> {
        if self.dtype == DType::Text { self } else { self.cast(self.dtype.compute_type().dtype()) }
    }

    /// The same, with uint64 as the int64 of equal bits: for moving, adding and multiplying.
    pub fn signed(self) -> Wire<'a> {
        if self.dtype == DType::U64 { self.cast(DType::I64) } else { self.widened() }
    }

    fn compare(self, name: &'static str, other: impl Operand<'a>) -> Wire<'a> {
        self.binary(name, other).giving(DType::Bool)
    }

    pub fn equal(self, other: impl Operand<'a>) -> Wire<'a> {
        self.compare("Equal", other)
    }

    pub fn not_equal(self, other: impl Operand<'a>) -> Wire<'a> {
        self.equal(other).unary("Not")
    }

    pub fn less(self, other: impl Operand<'a>) -> Wire<'a> {
        self.compare("Less", other)
    }

    pub fn less_equal(self, other: impl Operand<'a>) -> Wire<'a> {
        self.compare("LessOrEqual", other)
    }

    pub fn greater(self, other: impl Operand<'a>) -> Wire<'a> {
        self.compare("Greater", other)
    }

    pub fn is_nan(self) -> Wire<'a> {
        self.unary("IsNaN").giving(DType::Bool)
    }

    pub fn abs(self) -> Wire<'a> {
        self.unary("Abs")
    }

    pub fn exp(self) -> Wire<'a> {
        self.unary("Exp")
    }

    pub fn log(self) -> Wire<'a> {
        self.unary("Log")
    }

    pub fn reciprocal(self) -> Wire<'a> {
        1.0.beside(self) / self
    }

    /// This wire, but `other` where the condition holds.
    pub fn unless(self, condition: Wire<'a>, other: impl Operand<'a>) -> Wire<'a> {
        let if_true = other.beside(self).signed();
        condition.apply("Where", &[if_true, self.signed()], &[]).giving(if_true.dtype).cast(self.dtype)
    }

    /// Computes with extents at once where they are known.
    fn arithmetic(self, name: &'static str, other: Wire<'a>, fold: fn(i64, i64) -> Option<i64>) -> Wire<'a> {
        let folded = self.known().zip(other.known()).and_then(|(a, b)| fold(a, b));
        match (folded, name, other.known()) {
            (Some(number), ..) if self.dtype == DType::I64 => self.builder.int(number),
            (_, "Add" | "Sub", Some(0)) | (_, "Mul" | "Div", Some(1)) => self,
            _ => self.binary(name, other),
        }
    }

    /// For an extent.
    pub fn at_least(self, least: i64) -> Wire<'a> {
        self.arithmetic("Max", least.beside(self), |a, b| Some(a.max(b)))
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $fold:ident),*) => {$(
        impl<'a, T: Operand<'a>> $Trait<T> for Wire<'a> {
            type Output = Wire<'a>;

            fn $method(self, other: T) -> Wire<'a> {
                self.arithmetic(stringify!($Trait), other.beside(self), i64::$fold)
            }
        }
    )*};
}
operators!(Add add checked_add, Sub sub checked_sub, Mul mul checked_mul, Div div checked_div);

impl<'a> Neg for Wire<'a> {
    type Output = Wire<'a>;

    fn neg(self) -> Wire<'a> {
        self.signed().unary("Neg").cast(self.dtype)
    }
}

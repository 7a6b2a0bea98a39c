//! A model as it is kept once it is read: steps in order, whose values have slots in place of names. Calls of the
//! model's own functions are inlined.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::import::Operator;
use super::precomputed::Precomputed;
use super::proto::tensor_proto::DataType;
use super::tensor::type_name;
use crate::array::{DType, Shape};
use crate::error::{Result, bail};
use crate::graph::Tensor;

/// A position in the one list of values that a graph shares with those nested in it.
pub type Slot = usize;

#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    /// A constant of an element type that has no dtype here, as a wider one. Few operators may take it for that.
    Widened(Tensor, DataType),
    Sequence(Vec<Tensor>),
    /// An optional that holds nothing. One that holds a value is that value.
    Nothing,
}

impl Value {
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Value::Tensor(tensor) => Ok(tensor),
            Value::Widened(_, stored) => {
                bail!("the element type {} is not supported", type_name(stored as i64))
            }
            _ => bail!("a sequence or an empty optional stands where a tensor is needed"),
        }
    }
}

/// The model's graph, or one that an operator has as an attribute.
pub struct Body {
    pub inputs: Vec<Slot>,
    pub weights: Vec<(Slot, Value)>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Slot>,
}

pub struct Step {
    pub name: String,
    /// Starts its errors.
    pub subject: Rc<str>,
    pub operator: &'static Operator,
    /// The version of the operator's domain.
    pub opset: i64,
    /// An optional one may be left out.
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub attributes: Vec<(&'static str, Rc<Attribute>)>,
    /// The attributes that a rule took as tensors, which devices keep their copies of.
    pub constants: RefCell<FxHashMap<&'static str, Value>>,
    pub prepared: OnceCell<Rc<dyn Any>>,
    pub precomputed: Precomputed,
}

pub enum Attribute {
    Int(i64),
    Float(f64),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Texts(Vec<String>),
    Tensor(Value),
    Graph(Body),
    /// No rule needs to know which.
    Type,
}

pub struct Input {
    pub name: String,
    pub slot: Slot,
    pub dtype: DType,
    pub shape: Shape,
    pub is_sequence: bool,
    pub is_optional: bool,
    /// A weight of the same name is used unless it is given.
    pub has_default: bool,
}

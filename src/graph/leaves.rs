//! Nodes without inputs: constants, variables and placeholders.

use std::cell::{Cell, RefCell};

use smallvec::smallvec;

use super::{Label, Op, State, Tensor, WeakTensor};
use crate::array::{Array, DType, Scalar, Shape, Value};
use crate::error::Result;

thread_local! {
    /// The variables, and the constants that are more than a scalar.
    static HOLDERS: RefCell<Vec<WeakTensor>> = RefCell::default();
}

/// Adds to a list of nodes, and drops the dead ones whenever it would have to grow.
pub(super) fn enlist(list: &mut Vec<WeakTensor>, tensor: &Tensor) {
    if list.len() == list.capacity() {
        list.retain(|node| node.upgrade().is_some());
        list.reserve(list.len());
    }
    list.push(tensor.downgrade());
}

/// The variables and larger constants that something still refers to, oldest first.
pub fn live_values() -> Vec<Tensor> {
    HOLDERS.with_borrow(|holders| holders.iter().filter_map(WeakTensor::upgrade).collect())
}

pub fn live_variables() -> Vec<Tensor> {
    live_values().into_iter().filter(|tensor| tensor.op == Op::Variable).collect()
}

impl Tensor {
    fn leaf(op: Op, dtype: DType, shape: Shape, state: State) -> Tensor {
        let is_listed = op == Op::Variable || (op == Op::Constant && shape.rank() != Some(0));
        let tensor = Tensor::new(op, dtype, shape, smallvec![], state);
        if is_listed {
            HOLDERS.with_borrow_mut(|holders| enlist(holders, &tensor));
        }
        tensor
    }

    pub fn constant(value: impl Into<Value>) -> Tensor {
        let value: Value = value.into();
        Tensor::leaf(Op::Constant, value.dtype(), value.shape(), State::Constant { value, plain: None })
    }

    /// A script's number or array, which takes the dtype of a tensor that it meets.
    pub fn from_plain(plain: Array) -> Result<Tensor> {
        let value = Value::from(plain.convert(plain.detected_dtype())?);
        Ok(Tensor::leaf(
            Op::Constant,
            value.dtype(),
            value.shape(),
            State::Constant { value, plain: Some(plain) },
        ))
    }

    /// A scalar that kernels get as an argument, so that another value needs no new plan.
    pub fn argument(dtype: DType, scalar: Scalar) -> Result<Tensor> {
        Array::scalar(dtype, scalar).map(Tensor::constant)
    }

    /// A scalar that is written into kernels.
    pub fn literal(dtype: DType, scalar: Scalar) -> Result<Tensor> {
        let bits = scalar.convert(dtype)?.bits(dtype.compute_type());
        Ok(Tensor::leaf(Op::Literal(bits), dtype, Shape::known(&[]), State::None))
    }

    /// A constant that holds what a run computed for this node, under this node's name.
    pub fn snapshot(&self, value: Value) -> Tensor {
        Tensor::constant(value).named(Label {
            name: self.name().into(),
            given_name: self.given_name().map(String::from),
            function: "constant",
            operands: Vec::new(),
        })
    }

    /// `initial` is what an initialiser assigns again.
    pub fn variable(value: Value, trainable: bool, initial: Tensor) -> Tensor {
        let (dtype, shape) = (value.dtype(), value.shape());
        let state =
            State::Variable { value: RefCell::new(value), trainable, initial, is_shared: Cell::new(false) };
        Tensor::leaf(Op::Variable, dtype, shape, state)
    }

    pub fn placeholder(dtype: DType, shape: Shape) -> Tensor {
        Tensor::leaf(Op::Placeholder, dtype, shape, State::None)
    }

    pub fn is_trainable(&self) -> bool {
        matches!(self.state, State::Variable { trainable: true, .. })
    }
}

//! Builds the nodes without inputs, from which every formula starts: constants, variables and placeholders.

use std::cell::{Cell, RefCell};

use smallvec::smallvec;

use super::{Graph, Label, Op, State, Tensor};
use crate::array::{Array, DType, Scalar, Shape, Value};
use crate::error::Result;

impl Graph {
    /// The variables and larger constants that something still refers to, oldest first.
    pub fn live_values(&self) -> Vec<Tensor> {
        self.values.live()
    }

    pub fn live_variables(&self) -> Vec<Tensor> {
        self.live_values().into_iter().filter(|tensor| tensor.op == Op::Variable).collect()
    }

    fn leaf(&self, op: Op, dtype: DType, shape: Shape, state: State) -> Tensor {
        let is_listed = op == Op::Variable || (op == Op::Constant && shape.rank() != Some(0));
        let tensor = self.add_node(op, dtype, shape, smallvec![], state);
        if is_listed {
            self.values.push(&tensor);
        }
        tensor
    }

    pub fn constant(&self, value: impl Into<Value>) -> Tensor {
        let value: Value = value.into();
        self.leaf(Op::Constant, value.dtype(), value.shape(), State::Constant { value, plain: None })
    }

    /// A script's number or array. It is weakly typed: it takes the dtype of a tensor that it meets.
    pub fn plain(&self, plain: Array) -> Result<Tensor> {
        let value = Value::from(plain.convert(plain.detected_dtype())?);
        let dtype = value.dtype();
        Ok(self.leaf(Op::Constant, dtype, value.shape(), State::Constant { value, plain: Some(plain) }))
    }

    /// A scalar that kernels get as an argument, so that another value needs no new plan.
    pub fn argument(&self, dtype: DType, scalar: Scalar) -> Result<Tensor> {
        Ok(self.constant(Array::scalar(dtype, scalar)?))
    }

    /// A scalar that is written into kernels.
    pub fn literal(&self, dtype: DType, scalar: Scalar) -> Result<Tensor> {
        let bits = scalar.convert(dtype)?.bits(dtype.compute_type());
        Ok(self.leaf(Op::Literal(bits), dtype, Shape::known(&[]), State::None))
    }

    /// `initial` is what an initialiser assigns again.
    pub fn variable(&self, value: Value, trainable: bool, initial: Tensor) -> Tensor {
        let dtype = value.dtype();
        let shape = value.shape();
        let state =
            State::Variable { value: RefCell::new(value), trainable, initial, is_shared: Cell::new(false) };
        self.leaf(Op::Variable, dtype, shape, state)
    }

    pub fn placeholder(&self, dtype: DType, shape: Shape) -> Tensor {
        self.leaf(Op::Placeholder, dtype, shape, State::None)
    }
}

impl Tensor {
    /// A constant that holds what a run computed for this node, under this node's name.
    pub fn snapshot(&self, value: Value) -> Tensor {
        self.graph.constant(value).named(Label {
            name: self.name().into(),
            given_name: self.given_name().map(String::from),
            function: "constant",
            operands: Vec::new(),
        })
    }

    pub fn is_trainable(&self) -> bool {
        matches!(self.state, State::Variable { trainable: true, .. })
    }
}

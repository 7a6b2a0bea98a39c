//! Builds the nodes without inputs, from which every formula starts: constants, variables and placeholders.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::tensor::Inputs;
use super::{Graph, Op, State, Tensor, Variable, complex, post_order};
use crate::array::{Array, DType, Scalar, Shape, Value};
use crate::error::{Result, bail};

/// A full table of [`Numbers`] is emptied.
const MAX_NUMBERS: usize = 1024;

pub struct Constant {
    pub value: Value,
    /// A script's number or array at full precision, which is weakly typed.
    pub plain: Option<Array>,
    /// Why it holds strings, for errors to tell.
    remark: Option<Box<str>>,
}

/// The values of recent scalars by dtype and bits, which the rounds of a loop share.
pub(super) type Numbers = FxHashMap<(DType, u64), Value>;

impl Graph {
    /// The variables, larger constants and kept values that something still refers to, oldest first.
    pub fn live_values(&self) -> Vec<Tensor> {
        self.values.live()
    }

    pub fn live_variables(&self) -> Vec<Tensor> {
        self.live_values().into_iter().filter(|tensor| tensor.op == Op::Variable).collect()
    }

    fn leaf(&self, op: Op, dtype: DType, shape: Shape, state: State) -> Tensor {
        let is_listed = op == Op::Variable || (op == Op::Constant && shape.rank() != Some(0));
        let tensor = self.add_node(op, dtype, self.share_shape(shape), Inputs::new(), state);
        if is_listed {
            self.values.push(&tensor);
        }
        tensor
    }

    pub(super) fn scalar_leaf(&self, op: Op, dtype: DType, state: State) -> Tensor {
        self.add_node(op, dtype, self.scalar_shape.clone(), Inputs::new(), state)
    }

    fn constant_leaf(&self, constant: Constant) -> Tensor {
        self.leaf(
            Op::Constant,
            constant.value.dtype(),
            constant.value.shape(),
            State::Constant(Box::new(constant)),
        )
    }

    pub fn constant(&self, value: impl Into<Value>) -> Tensor {
        self.remarked_constant(value, None)
    }

    /// A constant with a remark on why it holds strings, for [`remarks_behind`] to find.
    pub fn remarked_constant(&self, value: impl Into<Value>, remark: Option<String>) -> Tensor {
        self.constant_leaf(Constant { value: value.into(), plain: None, remark: remark.map(Box::from) })
    }

    /// A script's number or array. It is weakly typed: it takes the dtype of a tensor that it meets.
    pub fn plain(&self, plain: Array) -> Result<Tensor> {
        let value = Value::from(plain.convert(plain.detected_dtype(self.defaults.get()))?);
        Ok(self.constant_leaf(Constant { value, plain: Some(plain), remark: None }))
    }

    /// A scalar that kernels get as an argument, so that another value needs no new plan.
    pub fn argument(&self, dtype: DType, scalar: Scalar) -> Result<Tensor> {
        if dtype == DType::Text {
            return Ok(self.constant(Array::scalar(dtype, scalar)?));
        }
        if dtype.is_complex() {
            return complex::from_scalar(&scalar.convert(dtype)?, |part| self.argument(dtype.real(), part));
        }
        let state = State::Number(scalar.convert(dtype)?.bits(dtype.compute_type()));
        Ok(self.scalar_leaf(Op::Constant, dtype, state))
    }

    /// The value of a [`State::Number`].
    pub(super) fn number_value(&self, dtype: DType, bits: u64) -> Value {
        let mut numbers = self.numbers.borrow_mut();
        if numbers.len() >= MAX_NUMBERS {
            numbers.clear();
        }
        let scalar = || Array::scalar(dtype, Scalar::from_bits(bits, dtype.compute_type()));
        numbers.entry((dtype, bits)).or_insert_with(|| scalar().expect("it was converted").into()).clone()
    }

    /// A scalar that is written into kernels.
    pub fn literal(&self, dtype: DType, scalar: Scalar) -> Result<Tensor> {
        if dtype.is_complex() {
            return complex::from_scalar(&scalar.convert(dtype)?, |part| self.literal(dtype.real(), part));
        }
        let bits = scalar.convert(dtype)?.bits(dtype.compute_type());
        Ok(self.scalar_leaf(Op::Literal(bits), dtype, State::None))
    }

    /// A literal that follows from a shape, and so stays out of a kernel that serves many shapes.
    pub fn size(&self, dtype: DType, scalar: Scalar) -> Result<Tensor> {
        let bits = scalar.convert(dtype)?.bits(dtype.compute_type());
        Ok(self.scalar_leaf(Op::Size(bits), dtype, State::None))
    }

    /// `initial` is what an initialiser assigns again.
    pub fn variable(&self, value: Value, trainable: bool, initial: Tensor) -> Tensor {
        let dtype = value.dtype();
        let shape = value.shape();
        let state = State::Variable(Box::new(Variable::new(value, trainable, &initial)));
        self.leaf(Op::Variable, dtype, shape, state)
    }

    pub fn placeholder(&self, dtype: DType, shape: Shape) -> Tensor {
        self.leaf(Op::Placeholder, dtype, shape, State::None)
    }

    /// What a closure is called on to build a formula for every example or round.
    pub fn stand_in(&self, dtype: DType, shape: Shape) -> Tensor {
        let stand_in = self.leaf(Op::Placeholder, dtype, shape, State::StandIn);
        let id = stand_in.id;
        stand_in.labelled("argument", None, [], id)
    }
}

/// The remarks on the constants whose strings these tensors hold.
pub fn remarks_behind(tensors: &[Tensor]) -> impl Iterator<Item = &str> {
    let nodes = post_order(tensors, |tensor| match &tensor.state {
        _ if tensor.dtype != DType::Text => &[],
        State::Variable(variable) => std::slice::from_ref(&variable.initial),
        _ => &tensor.inputs[..],
    });
    nodes.into_iter().filter_map(|node| match &node.state {
        State::Constant(constant) => constant.remark.as_deref(),
        _ => None,
    })
}

impl Tensor {
    /// A stand-in with this tensor's dtype and shape.
    pub fn stand_in(&self) -> Tensor {
        self.graph.stand_in(self.dtype, Shape::clone(&self.shape))
    }

    pub fn is_stand_in(&self) -> bool {
        matches!(self.state, State::StandIn)
    }

    /// Fails for a stand-in, whose value is being asked for.
    pub fn refuse_stand_in(&self) -> Result<()> {
        if self.is_stand_in() || self.op == Op::Cotangent {
            bail!(
                "this depends on an argument of a closure that is called once, to build a graph, and so has no \
                 value; return it from the closure, or show it with `print_op`"
            );
        }
        Ok(())
    }

    /// A constant that holds this node's value, and keeps the remark on its strings.
    pub fn to_constant(&self, value: impl Into<Value>) -> Tensor {
        let is_text = self.dtype == DType::Text;
        let remark = if is_text { remarks_behind(std::slice::from_ref(self)).next() } else { None };
        self.graph.remarked_constant(value, remark.map(String::from))
    }

    /// A constant that holds what a run computed for this node, under this node's name.
    pub fn snapshot(&self, value: Value) -> Tensor {
        self.to_constant(value).named_after(self, "constant", &[])
    }

    /// This node with its value fixed, and still with its gradient.
    pub fn fixed_at(&self, value: Value) -> Tensor {
        let constant = self.to_constant(value);
        let shape = constant.shape.clone();
        let inputs = smallvec![constant, self.clone()];
        let fixed = self.graph.add_node(Op::Surrogate, self.dtype, shape, inputs, State::None);
        fixed.named_after(self, self.function(), self.operands())
    }
}

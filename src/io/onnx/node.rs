//! A `Node` is what an operator's rule is handed: its inputs, its attributes and its opset.
//! An error need not name the node.

use super::apply::Application;
use super::fold::Element;
use super::program::{Body, Step, Value};
use super::proto::tensor_proto::DataType;
use crate::array::{Array, DType, Kind, MAX_RANK, Scalar};
use crate::error::{Result, bail, invalid};
use crate::graph::{Extent, Graph, Op, Tensor};
use crate::ops::slicing::pick;

/// Integers are clamped to well inside their range, so that sums of a few cannot overflow.
const MAX_INTEGER: i128 = isize::MAX as i128 / 8;
/// Items of an input that is read as a list.
const MAX_LIST_LEN: usize = 1 << 21;

pub struct Node<'a> {
    pub(super) application: &'a Application<'a>,
    pub(super) step: &'a Step,
    pub(super) next_step: Option<&'a Step>,
    pub(super) inputs: Vec<Option<Value>>,
}

pub fn clamped(integer: i128) -> isize {
    integer.clamp(-MAX_INTEGER, MAX_INTEGER) as isize
}

/// Inputs, as tensors.
impl Node<'_> {
    pub fn graph(&self) -> &Graph {
        &self.application.runtime.graph
    }

    pub fn opset(&self) -> i64 {
        self.step.opset
    }

    pub fn output_count(&self) -> usize {
        self.step.outputs.len()
    }

    /// Whether the model names this output. A rule may give fewer outputs than the operator has.
    pub fn wants(&self, output: usize) -> bool {
        self.step.outputs.get(output).is_some_and(Option::is_some)
    }

    /// Whether the next node is this operator, and takes this one's result.
    pub fn is_followed_by(&self, operator: &str) -> bool {
        let takes_result = |next: &Step| next.inputs.first() == self.step.outputs.first();
        self.next_step.is_some_and(|next| next.operator.name == operator && takes_result(next))
    }

    /// The same value, which is computed once for the whole model if it follows from constant weights alone.
    pub fn precomputed(&self, tensor: &Tensor) -> Result<Tensor> {
        self.step.precomputed.value_of(tensor, &self.application.ids, self.application.runtime)
    }

    pub fn has(&self, position: usize) -> bool {
        self.inputs.get(position).is_some_and(Option::is_some)
    }

    pub fn value(&self, position: usize) -> Result<&Value> {
        self.inputs
            .get(position)
            .and_then(Option::as_ref)
            .ok_or_else(|| invalid!("it lacks its input {position}"))
    }

    pub fn input(&self, position: usize) -> Result<Tensor> {
        self.value(position)?.clone().into_tensor()
    }

    /// An input that may be of an element type of 8 bits or fewer that has no dtype here, and that type.
    pub fn widened(&self, position: usize) -> Result<(Tensor, Option<DataType>)> {
        match self.value(position)? {
            Value::Tensor(tensor) => Ok((tensor.clone(), None)),
            Value::Widened(tensor, stored) => Ok((tensor.clone(), Some(*stored))),
            _ => bail!("its input {position} must be a tensor"),
        }
    }

    pub fn optional(&self, position: usize) -> Result<Option<Tensor>> {
        self.has(position).then(|| self.input(position)).transpose()
    }

    /// All of them, which must be one or more.
    pub fn all_inputs(&self) -> Result<Vec<Tensor>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// An int64 scalar that is an argument of its kernels, so that another value needs no new plan.
    pub fn integer_tensor(&self, integer: isize) -> Result<Tensor> {
        self.graph().argument(DType::I64, Scalar::Int(integer as i128))
    }

    /// Names a result after this node, unless it is older than that or a constant.
    pub(super) fn label(&self, result: &Tensor, first_id: u64) {
        // The next layer will cancel a transpose, and a profile would lose the name with it.
        let result = match (&result.op, &result.inputs[..]) {
            (Op::Permute(_), [inner]) if inner.id >= first_id => inner,
            _ => result,
        };
        if result.id >= first_id && !result.inputs.is_empty() && result.label().is_none() {
            let operands =
                Vec::from_iter((0..self.inputs.len()).filter_map(|position| self.input(position).ok()));
            let name = Some(self.step.name.as_str()).filter(|name| !name.is_empty());
            result.label_part(self.step.operator.name, name, &operands);
        }
    }
}

/// Inputs, as values that are known when the model is applied.
impl Node<'_> {
    /// The values of a small tensor that follows from the model's constants and from shapes. It runs nothing.
    pub fn folded(&self, tensor: &Tensor) -> Result<Option<Array>> {
        self.application.folder.known(tensor)
    }

    /// A tensor's values, if they are the same in every run. It may run a plan to learn them.
    pub fn fixed(&self, tensor: &Tensor) -> Result<Option<Array>> {
        self.application.fixed_value(tensor)
    }

    /// The values of an input that the rule cannot do without.
    pub fn array(&self, position: usize) -> Result<Array> {
        let tensor = self.input(position)?;
        self.fixed(&tensor)?.ok_or_else(|| {
            let cause = match tensor.volatility {
                causes if causes.needs_feed() => "a placeholder, or on the argument of a loop or a transform",
                causes if causes.reads_variables() => {
                    "a variable; pass its `eval`, or leave it out of `trainable`"
                }
                _ => "a random op or an effect",
            };
            invalid!("its input {position} must be known when the model is applied, but depends on {cause}")
        })
    }

    pub fn integers(&self, position: usize) -> Result<Vec<isize>> {
        let tensor = self.input(position)?;
        if tensor.dtype.kind() > Kind::Int || tensor.shape.size() > Some(MAX_LIST_LEN) {
            bail!(
                "its input {position} must be a list of integers, not {} of shape {}",
                tensor.dtype,
                tensor.shape
            );
        }
        Ok(self.array(position)?.scalars().map(|scalar| clamped(scalar.as_int())).collect())
    }

    /// Integers that are not negative.
    pub fn counts(&self, position: usize) -> Result<Vec<usize>> {
        let count =
            |n: isize| usize::try_from(n).map_err(|_| invalid!("its input {position} cannot hold {n}"));
        self.integers(position)?.into_iter().map(count).collect()
    }

    /// An input of one element, without its axes.
    pub fn single(&self, position: usize) -> Result<Tensor> {
        let tensor = self.input(position)?;
        if tensor.shape.size().is_some_and(|size| size != 1) {
            bail!("its input {position} must have one element, not the shape {}", tensor.shape);
        }
        tensor.reshape(&[])
    }

    /// Exporters also leave an input out by making it empty.
    pub fn optional_single(&self, position: usize) -> Result<Option<Tensor>> {
        let given = self.optional(position)?.filter(|given| given.shape.size() != Some(0));
        given.map(|_| self.single(position)).transpose()
    }

    pub fn integer(&self, position: usize) -> Result<isize> {
        self.single(position)?;
        Ok(self.integers(position)?[0])
    }

    pub fn count(&self, position: usize) -> Result<usize> {
        self.single(position)?;
        Ok(self.counts(position)?[0])
    }

    pub fn number(&self, position: usize) -> Result<f64> {
        self.single(position)?;
        Ok(self.array(position)?.get(0).as_f64())
    }

    /// A list that older opsets have as an attribute, and newer ones as an input.
    pub fn integers_or_attribute(&self, position: usize, name: &str) -> Result<Option<Vec<isize>>> {
        if self.has(position) { self.integers(position).map(Some) } else { self.attribute(name) }
    }

    /// An input that is a shape, whose extents may be known only to a run. -1 becomes [`Extent::Rest`].
    pub fn extents(&self, position: usize) -> Result<Vec<Extent<Tensor>>> {
        let given = self.input(position)?;
        let len = given.shape.size().filter(|&len| len <= MAX_RANK && given.dtype.kind() == Kind::Int);
        let Some(len) = len else {
            bail!(
                "its input {position} must be a shape of a known rank, not {} of shape {}",
                given.dtype,
                given.shape
            );
        };
        let elements: Vec<Element> = match (self.fixed(&given)?, self.application.folder.elements(&given)) {
            (Some(array), _) => array.scalars().map(Element::Known).collect(),
            (None, Some(elements)) => elements.iter().cloned().collect(),
            (None, None) => vec![Element::Unknown; len],
        };
        let extent = |(index, element)| match element {
            Element::Known(Scalar::Int(-1)) => Ok(Extent::Rest),
            Element::Known(Scalar::Int(extent @ 0..)) => Ok(Extent::Fixed(clamped(extent) as usize)),
            Element::Known(other) => bail!("an extent cannot be {other}"),
            Element::Extent(tensor, axis) => Ok(tensor.extent_along(axis, 0)),
            Element::Unknown => Ok(Extent::Value(pick(&given.reshape(&[Extent::Fixed(len)])?, 0, index)?)),
        };
        (0..).zip(elements).map(extent).collect()
    }

    /// Builds one of the node's graphs on these inputs, and gives its outputs.
    pub fn run(&self, body: &Body, inputs: Vec<Value>) -> Result<Vec<Value>> {
        if inputs.len() != body.inputs.len() {
            bail!("its graph takes {} inputs, but there are {}", body.inputs.len(), inputs.len());
        }
        self.application.run(body, body.inputs.iter().copied().zip(inputs))
    }
}

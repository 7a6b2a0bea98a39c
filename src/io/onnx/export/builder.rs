//! The ONNX nodes of a model in the making, as one list in which equal nodes are shared.
//!
//! Rules add to it freely. `assemble` later drops what no output needs, and moves the rest into their subgraphs.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::wire::Wire;
use crate::array::{Array, DType, Scalar, Shape};
use crate::error::Error;
use crate::graph::Tensor;

/// One result of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ValueId {
    pub node: usize,
    pub output: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Text(&'static str),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Operator {
    pub name: &'static str,
    pub inputs: Vec<ValueId>,
    pub attributes: Vec<(&'static str, Attribute)>,
    pub output_count: usize,
}

/// An input or an output of a graph.
pub struct Port {
    pub value: ValueId,
    pub dtype: DType,
    pub shape: Shape,
}

pub struct Subgraph {
    /// The name of the attribute that holds it.
    pub role: &'static str,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Values that are computed before it, even if nothing else reads them.
    pub captured: Vec<ValueId>,
}

pub enum Node {
    /// An input of the model or of a loop's body.
    Input,
    Data(Array),
    /// A settled tensor, which is evaluated only if the model needs it.
    Frozen(Tensor),
    /// What ONNX cannot express. It is an error only if the model needs it.
    Refused(Error),
    Operator(Operator, Vec<Subgraph>),
}

#[derive(Default)]
pub struct Builder {
    /// Each comes after all that it reads.
    pub nodes: RefCell<Vec<Node>>,
    operators: RefCell<FxHashMap<Operator, ValueId>>,
    data: RefCell<FxHashMap<DataKey, ValueId>>,
}

type DataKey = (DType, Vec<usize>, Vec<u8>);

impl Builder {
    pub fn add(&self, node: Node, dtype: DType) -> Wire<'_> {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push(node);
        Wire { builder: self, id: ValueId { node: nodes.len() - 1, output: 0 }, dtype }
    }

    pub fn shared(&self, operator: Operator, dtype: DType) -> Wire<'_> {
        let add = |operator: &Operator| self.add(Node::Operator(operator.clone(), Vec::new()), dtype).id;
        let id = *self.operators.borrow_mut().entry(operator).or_insert_with_key(add);
        Wire { builder: self, id, dtype }
    }

    /// For small arrays.
    pub fn data(&self, array: Array) -> Wire<'_> {
        let dtype = array.dtype();
        let key = (dtype, array.dims().to_vec(), array.bytes().to_vec());
        let id = *self.data.borrow_mut().entry(key).or_insert_with(|| self.add(Node::Data(array), dtype).id);
        Wire { builder: self, id, dtype }
    }

    pub fn scalar(&self, dtype: DType, scalar: Scalar) -> Wire<'_> {
        self.data(Array::scalar(dtype, scalar).expect("a rule's number fits its dtype"))
    }

    pub fn int(&self, number: i64) -> Wire<'_> {
        self.scalar(DType::I64, Scalar::Int(number.into()))
    }

    pub fn ints(&self, numbers: &[i64]) -> Wire<'_> {
        self.data(Array::from_slice(DType::I64, &[numbers.len()], numbers).expect("the list is short"))
    }

    pub fn product<'a>(&'a self, extents: &[Wire<'a>]) -> Wire<'a> {
        extents.iter().fold(self.int(1), |product, &extent| extent * product)
    }

    /// Joins int64 scalars into a vector, such as a shape.
    pub fn list<'a>(&'a self, scalars: &[Wire<'a>]) -> Wire<'a> {
        if let Some(numbers) = all_known(scalars) {
            return self.ints(&numbers);
        }
        let vector =
            |scalar: &Wire<'a>| scalar.known().map_or_else(|| scalar.unsqueeze(&[0]), |n| self.ints(&[n]));
        Wire::concat(&Vec::from_iter(scalars.iter().map(vector)), 0)
    }
}

pub fn all_known(scalars: &[Wire]) -> Option<Vec<i64>> {
    scalars.iter().map(|scalar| scalar.known()).collect()
}

//! The state of a variable's node. Every change of its value goes through [`Tensor::set_value`].

use std::cell::{Cell, RefCell};

use super::store::WeakList;
use super::tensor::Node;
use super::{State, Tensor, WeakTensor};
use crate::array::Value;

pub struct Variable {
    value: RefCell<Value>,
    /// Optimizers that are not given a list train it.
    pub is_trainable: Cell<bool>,
    /// What an initialiser assigns again. It is an edge, so it does not hold on to the first value.
    pub initial: Tensor,
    /// The ranks of an MPI job keep it equal.
    pub is_shared: Cell<bool>,
    /// The nodes whose kept values were computed from the present one.
    pub(super) dependents: WeakList,
}

impl Variable {
    pub(super) fn new(value: Value, trainable: bool, initial: &Tensor) -> Variable {
        Variable {
            value: RefCell::new(value),
            is_trainable: Cell::new(trainable),
            initial: initial.new_edge(),
            is_shared: Cell::new(false),
            dependents: WeakList::default(),
        }
    }

    pub fn value(&self) -> Value {
        self.value.borrow().clone()
    }
}

impl Node {
    pub fn as_variable(&self) -> Option<&Variable> {
        if let State::Variable(variable) = &self.state { Some(variable) } else { None }
    }

    pub fn is_trainable(&self) -> bool {
        self.as_variable().is_some_and(|variable| variable.is_trainable.get())
    }
}

impl Tensor {
    /// Gives a variable a new value, and drops the kept values that rest on the old one.
    pub fn set_value(&self, value: Value) {
        let variable = self.as_variable().expect("only a variable is assigned");
        variable.value.replace(value);
        self.graph.assignments.update(|count| count.wrapping_add(1));
        self.graph.loops.note_assignment();
        for dependent in variable.dependents.take().iter().filter_map(WeakTensor::upgrade) {
            dependent.forget_value();
        }
    }
}

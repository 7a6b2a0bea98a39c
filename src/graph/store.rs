//! `Graph` holds what the nodes of one runtime share, such as the names that are taken and the random seed.
//!
//! Nodes belong to their handles, not to the graph, so a loop frees what it no longer refers to. Each node
//! refers to its graph, which lets an op build further nodes with nothing but its operands.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::context::Context;
use super::kept::Grace;
use super::leaves::Numbers;
use super::loops::Loops;
use super::names::Names;
use super::streams::Seeds;
use super::tensor::Node;
use super::{Checks, Hook, Tensor, WeakTensor};
use crate::array::{DefaultDTypes, Shape};
use crate::console::{Console, Silence};

#[derive(Clone)]
pub struct Graph(Rc<Shared>);

pub struct Shared {
    pub checks: Checks,
    pub defaults: Cell<DefaultDTypes>,
    pub loops: Loops,
    /// Runs that a hook makes are not observed, so that it can print its own node.
    pub is_in_hook: Cell<bool>,
    /// For the warning about an effect that never ran.
    pub(super) console: Console,
    pub(super) next_id: Cell<u64>,
    /// By node id.
    pub(super) hooks: RefCell<FxHashMap<u64, Hook>>,
    pub(super) hooks_set: Cell<u64>,
    pub(super) assignments: Cell<u16>,
    pub(super) grace: Grace,
    pub(super) scalar_shape: Rc<Shape>,
    pub(super) numbers: RefCell<Numbers>,
    pub(super) context: RefCell<Context>,
    pub(super) names: RefCell<Names>,
    pub(super) seeds: Cell<Seeds>,
    /// The variables, and the constants and kept values that are more than a scalar.
    pub(super) values: WeakList,
    pub(super) random_keys: WeakList,
}

impl Graph {
    pub fn new(console: Console) -> Graph {
        Graph(Rc::new(Shared {
            checks: Checks::default(),
            defaults: Cell::default(),
            is_in_hook: Cell::new(false),
            console,
            next_id: Cell::new(0),
            loops: Loops::default(),
            hooks: RefCell::default(),
            hooks_set: Cell::new(0),
            assignments: Cell::new(0),
            grace: Grace::default(),
            scalar_shape: Rc::new(Shape::known(&[])),
            numbers: RefCell::default(),
            context: RefCell::default(),
            names: RefCell::default(),
            seeds: Cell::new(Seeds::from_entropy()),
            values: WeakList::default(),
            random_keys: WeakList::default(),
        }))
    }

    /// For nodes that are traced, but never run.
    pub fn scratch() -> Graph {
        Graph::new(Console::new(Silence))
    }

    /// The id that the next node will get.
    pub fn next_id(&self) -> u64 {
        self.next_id.get()
    }

    /// How many hooks were ever set, so that whoever remembers a trace can tell that it is out of date.
    pub fn hooks_set(&self) -> u64 {
        self.hooks_set.get()
    }

    pub fn has_hooks(&self) -> bool {
        !self.hooks.borrow().is_empty()
    }
}

impl Deref for Graph {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Nodes in the order of building. The list keeps none of them alive.
#[derive(Default)]
pub(super) struct WeakList(RefCell<Vec<WeakTensor>>);

impl WeakList {
    pub fn push(&self, tensor: &Tensor) {
        self.push_retaining(tensor, |_| true);
    }

    /// Drops the dead and the unwanted entries whenever the list would have to grow.
    pub fn push_retaining(&self, tensor: &Tensor, is_wanted: impl Fn(&Node) -> bool) {
        let mut list = self.0.borrow_mut();
        if list.len() == list.capacity() {
            list.retain(|entry| entry.satisfies(&is_wanted));
            let live = list.len();
            list.reserve(live);
        }
        list.push(tensor.downgrade());
    }

    pub fn take(&self) -> Vec<WeakTensor> {
        self.0.take()
    }

    pub fn live(&self) -> Vec<Tensor> {
        self.0.borrow().iter().filter_map(WeakTensor::upgrade).collect()
    }
}

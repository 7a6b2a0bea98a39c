//! The context in which a node is built is its script line, device, name scope and control dependencies.
//! Functions such as `with_device` change it for the length of a closure.

use std::cell::Ref;

use super::{Graph, Op, State, Tensor};
use crate::array::{DType, DeviceId, Shape};
use crate::error::Origin;

#[derive(Clone, Default)]
pub struct Context {
    pub origin: Option<Origin>,
    pub device: Option<DeviceId>,
    /// Empty, or ends in `/`.
    pub name_scope: String,
    /// Nodes get no names, as within one of our own functions.
    pub is_internal: bool,
    /// One group of them all, so that a node takes one more input however many there are.
    pub(super) dependencies: Option<Tensor>,
}

impl Graph {
    pub fn context(&self) -> Ref<'_, Context> {
        self.context.borrow()
    }

    /// Call it after a panic, which may have skipped the end of a [`Graph::with_context`].
    pub fn clear_context(&self) {
        self.context.take();
    }

    pub fn set_origin(&self, origin: Option<Origin>) {
        self.context.borrow_mut().origin = origin;
    }

    /// Runs `body` under a changed context.
    pub fn with_context<R>(&self, change: impl FnOnce(&mut Context), body: impl FnOnce() -> R) -> R {
        let outer = self.context().clone();
        change(&mut self.context.borrow_mut());
        let result = body();
        self.context.replace(outer);
        result
    }

    /// Runs `body`, whose nodes wait for `dependencies` as well as for those of the outer context.
    pub fn with_dependencies<R>(&self, dependencies: Vec<Tensor>, body: impl FnOnce() -> R) -> R {
        if dependencies.is_empty() {
            return body();
        }
        let outer = self.context().dependencies.clone();
        let all = outer.into_iter().chain(dependencies).collect();
        let group = self.add_node(Op::Group, DType::Bool, Shape::known(&[]), all, State::None);
        self.with_context(|context| context.dependencies = Some(group), body)
    }
}

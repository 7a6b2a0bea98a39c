//! The context in which a node is built is its script line, device, name scope and control dependencies.
//! Functions such as `with_device` change it for the length of a closure.

use std::cell::Ref;
use std::rc::Rc;

use super::recompute::Region;
use super::{Graph, Op, Site, State, Tensor};
use crate::array::{DType, DeviceId};
use crate::error::{Origin, Result};

#[derive(Clone, Default)]
pub struct Context {
    pub origin: Option<Origin>,
    pub site: Site,
    pub device: Option<DeviceId>,
    /// Empty, or ends in `/`.
    pub name_scope: String,
    /// The part of an imported model that is being built, which a failed check names.
    pub subject: Option<Rc<str>>,
    /// Nodes get no names, as within one of our own functions.
    pub is_internal: bool,
    /// Nodes see variables as they are now, and a random op is one fixed draw.
    pub is_eager: bool,
    /// The `recompute` whose closure is running.
    pub region: Option<Region>,
    /// One group of them all, so that a node takes one more input however many there are.
    pub(super) dependencies: Option<Tensor>,
}

impl Context {
    pub fn clear_dependencies(&mut self) {
        self.dependencies = None;
    }

    /// Takes on a node's line and device.
    pub(super) fn inherit(&mut self, node: &Tensor) {
        self.device = node.device;
        self.origin.clone_from(&node.origin);
    }
}

impl Graph {
    pub fn context(&self) -> Ref<'_, Context> {
        self.context.borrow()
    }

    /// Call it after a panic, which may have skipped the end of a [`Graph::with_context`].
    pub fn clear_context(&self) {
        self.context.take();
    }

    pub fn set_origin(&self, origin: Option<Origin>, site: Site) {
        let mut context = self.context.borrow_mut();
        context.origin = origin;
        context.site = site;
    }

    /// Runs `body` under a changed context.
    pub fn with_context<R>(&self, change: impl FnOnce(&mut Context), body: impl FnOnce() -> R) -> R {
        let outer = self.context().clone();
        change(&mut self.context.borrow_mut());
        let result = body();
        self.context.replace(outer);
        result
    }

    /// Runs `body` with no control dependencies and not eagerly, for nodes that a loop runs in its own way.
    pub fn detached<R>(&self, body: impl FnOnce() -> R) -> R {
        let detach = |context: &mut Context| {
            context.clear_dependencies();
            context.is_eager = false;
            context.region = None;
        };
        self.with_context(detach, body)
    }

    /// Runs `body`, whose nodes wait for `dependencies` as well as for those of the outer context.
    pub fn with_dependencies<R>(&self, dependencies: Vec<Tensor>, body: impl FnOnce() -> R) -> R {
        if dependencies.is_empty() {
            return body();
        }
        let outer = self.context().dependencies.clone();
        let all = outer.into_iter().chain(dependencies).collect();
        let group = self.add_node(Op::Group, DType::Bool, self.scalar_shape.clone(), all, State::None);
        self.with_context(|context| context.dependencies = Some(group), body)
    }

    /// Makes a new node's data inputs wait for the context's dependencies, and fixes them in eager mode.
    pub(super) fn read_in_context(&self, inputs: &mut [Tensor]) -> Result<()> {
        let context = self.context();
        if context.is_eager {
            for variable in inputs.iter_mut().filter(|input| input.op == Op::Variable) {
                *variable = variable.fixed_at(variable.stored().expect("a variable has a value"));
            }
        }
        if let Some(dependencies) = &context.dependencies {
            for input in inputs {
                *input = input.after(std::slice::from_ref(dependencies))?;
            }
        }
        Ok(())
    }
}

//! What surrounds a node as it is built: the script line, device, name scope and control dependencies.

use std::cell::RefCell;

use super::Tensor;
use crate::array::DeviceId;
use crate::error::Origin;

#[derive(Clone, Default)]
pub struct Context {
    pub origin: Option<Origin>,
    pub device: Option<DeviceId>,
    /// Empty, or ends in `/`.
    pub name_scope: String,
    /// Nodes get no names, as within one of our own functions.
    pub is_internal: bool,
    pub dependencies: Vec<Tensor>,
}

thread_local! {
    static CURRENT: RefCell<Context> = RefCell::default();
}

impl Context {
    pub fn read<R>(read: impl FnOnce(&Context) -> R) -> R {
        CURRENT.with_borrow(read)
    }

    pub fn clear() {
        CURRENT.take();
    }

    pub fn set_origin(origin: Option<Origin>) {
        CURRENT.with_borrow_mut(|context| context.origin = origin);
    }
}

/// Runs `body` under a changed context.
pub fn with_context<R>(change: impl FnOnce(&mut Context), body: impl FnOnce() -> R) -> R {
    let outer = Context::read(Context::clone);
    CURRENT.with_borrow_mut(change);
    let result = body();
    CURRENT.replace(outer);
    result
}

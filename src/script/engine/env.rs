//! The `Env` is the state that an interpreter shares with every function and hook that it gives to Rhai. It
//! holds the runtime, the sources, the errors in flight and the bindings' own state.

use std::any::Any;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

use rhai::{Engine, NativeCallContext};

use super::errors::Errors;
use super::sources::Sources;
use super::syntax::Parser;
use crate::runtime::Runtime;

pub struct Env {
    pub runtime: Rc<Runtime>,
    pub parser: Parser,
    pub sources: Sources,
    pub errors: Errors,
    /// For a closure that outlives the call that it was passed to. It is weak, since the engine holds this.
    pub engine: RefCell<Weak<RefCell<Engine>>>,
    /// The bindings' own state, one value of each type.
    states: RefCell<Vec<Rc<dyn Any>>>,
}

impl Env {
    pub fn new(runtime: Rc<Runtime>) -> Env {
        Env {
            runtime,
            parser: Parser::default(),
            sources: Sources::default(),
            errors: Errors::default(),
            engine: RefCell::default(),
            states: RefCell::default(),
        }
    }

    /// What a binding keeps from call to call, such as users' ops. It is made at the first use.
    pub fn state<T: Any + Default>(&self) -> Rc<T> {
        let mut states = self.states.borrow_mut();
        if let Some(state) = states.iter().find_map(|state| state.clone().downcast().ok()) {
            return state;
        }
        let state = Rc::<T>::default();
        states.push(state.clone());
        state
    }

    pub fn clear_states(&self) {
        self.states.take();
    }

    /// Warns about the calling line, once for each message.
    pub fn warn_at(&self, context: &NativeCallContext, message: &str) {
        self.note_origin(context);
        self.runtime.warn_of_line(message, message);
    }

    /// Makes the calling line the origin of the nodes that are built next.
    pub fn note_origin(&self, context: &NativeCallContext) {
        let position = context.call_position();
        let file = self.sources.file_at(position, context.call_source().unwrap_or("<script>"));
        let origin = position.line().map(|line| self.sources.origin(file, line));
        let site = position.line().unwrap_or(0) << 16 | position.position().unwrap_or(0);
        self.runtime.graph.set_origin(origin, site as u32);
    }
}

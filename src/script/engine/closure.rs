//! A `KeptClosure` lets a binding call a script's closure after the call that passed it has returned, as a
//! breakpoint must.

use std::rc::{Rc, Weak};

use rhai::{AST, Dynamic, FnPtr, Module};

use super::call::Call;
use super::env::Env;
use crate::error::Result;

pub struct KeptClosure {
    closure: FnPtr,
    /// The script's own functions, which the closure may call.
    functions: AST,
    /// It is weak, since the bindings' state may hold this closure.
    env: Weak<Env>,
}

impl KeptClosure {
    pub fn new(call: &Call, closure: FnPtr) -> KeptClosure {
        let mut functions = Module::new();
        for namespace in call.context().iter_namespaces() {
            functions.merge(namespace);
        }
        let mut functions = AST::new_from_module(functions);
        functions.set_source(call.context().call_source().unwrap_or(""));
        KeptClosure { closure, functions, env: Rc::downgrade(call.env) }
    }

    /// How many arguments it takes, if it was written in a script.
    pub fn arity(&self) -> Option<usize> {
        let function =
            self.functions.iter_functions().find(|function| function.name == self.closure.fn_name())?;
        // Captured variables are passed first.
        Some(function.params.len() - self.closure.curry().len())
    }

    pub fn call(&self, args: Vec<Dynamic>) -> Result<Dynamic> {
        let env = self.env.upgrade().expect("only a script keeps a closure");
        let engine = env.engine.borrow().upgrade().expect("its interpreter is alive");
        let result = self.closure.call(&engine.borrow(), &self.functions, args);
        result.map_err(|error| env.errors.wrap(error))
    }
}

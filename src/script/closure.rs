//! A closure that is called after the call that it was passed to has returned.

use rhai::{AST, Dynamic, FnPtr, Module};

use super::call::Call;
use super::interpreter;
use crate::error::{Error, Result};

pub struct KeptClosure {
    closure: FnPtr,
    /// The script's own functions, which the closure may call.
    functions: AST,
}

impl KeptClosure {
    pub fn new(call: &Call, closure: FnPtr) -> KeptClosure {
        let mut functions = Module::new();
        for namespace in call.context().iter_namespaces() {
            functions.merge(namespace);
        }
        let mut functions = AST::new_from_module(functions);
        functions.set_source(call.context().call_source().unwrap_or(""));
        KeptClosure { closure, functions }
    }

    pub fn call(&self, args: Vec<Dynamic>) -> Result<Dynamic> {
        interpreter::with_engine(|engine| self.closure.call(engine, &self.functions, args))
            .map_err(|error| Error::Script(error))
    }
}

//! The functions that Rhai calls to turn a tensor into text, for `print`, `debug` and interpolated strings.

use std::any::TypeId;
use std::rc::Rc;

use rhai::{Dynamic, Module};

use super::operators::operand;
use crate::graph::Tensor;
use crate::script::engine::declaration::{self, Native};
use crate::script::engine::display;
use crate::script::engine::env::Env;

pub fn register(module: &mut Module, env: &Rc<Env>) {
    for name in ["print", "debug", "to_string", "to_debug"] {
        declaration::register(module, name, &[TypeId::of::<Tensor>()], formatter(env.clone(), name));
    }
}

fn formatter(env: Rc<Env>, name: &str) -> Rc<Native> {
    let is_inline = name == "to_debug";
    // Rhai hides an error in these two behind the type's name.
    let defers_errors = matches!(name, "to_string" | "to_debug");
    Rc::new(move |context, args| {
        let runtime = &env.runtime;
        let text = operand(runtime, args[0]).and_then(|tensor| display::show(runtime, &tensor, is_inline));
        text.map(Dynamic::from).map_err(|error| {
            let mut error = env.errors.raise(error);
            if !defers_errors {
                return error;
            }
            error.set_position(context.call_position());
            env.errors.defer(error);
            "".into()
        })
    })
}

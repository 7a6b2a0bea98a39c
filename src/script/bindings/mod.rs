//! Everything that scripts can call: the functions, each declared once with its help and an example, and the
//! operators. A binding reads its arguments from a `Call`, and builds on `ops` or asks the runtime.

mod binary_files;
mod checkpoints;
mod checks;
mod devices;
mod elementwise;
mod extending;
mod files;
mod images;
mod json;
mod kernel_source;
mod linear;
mod making;
mod networks;
mod operators;
mod pictures;
mod pieces;
mod progress;
mod properties;
mod random;
mod ranks;
mod reductions;
mod running;
mod shapes;
mod state;
mod tables;
mod text;
mod training;
mod tuning;

use std::any::TypeId;
use std::rc::Rc;

pub use devices::op_names;
use rhai::{Engine, Module};
use tuning::TunerHandle;

use super::engine::declaration::{Library, register_library};
use super::engine::env::Env;
use crate::graph::Tensor;
use crate::ops::optimizer::Optimizer;
use crate::session::Session;

pub const LIBRARY: Library = Library(&[
    ("Making tensors", making::FUNCTIONS),
    ("Random numbers", random::FUNCTIONS),
    ("Looking at tensors", properties::FUNCTIONS),
    ("Running", running::FUNCTIONS),
    ("Elementwise maths", elementwise::FUNCTIONS),
    ("Reductions and order", reductions::FUNCTIONS),
    ("Linear algebra", linear::FUNCTIONS),
    ("Shapes", shapes::FUNCTIONS),
    ("Pieces", pieces::FUNCTIONS),
    ("Networks and losses", networks::FUNCTIONS),
    ("Images", images::FUNCTIONS),
    ("State and control", state::FUNCTIONS),
    ("Gradients and training", training::FUNCTIONS),
    ("Several processes", ranks::FUNCTIONS),
    ("Devices", devices::FUNCTIONS),
    ("The tuner", tuning::FUNCTIONS),
    ("Your own ops", extending::FUNCTIONS),
    ("Pictures and progress", pictures::FUNCTIONS),
    ("Checks", checks::FUNCTIONS),
    ("Files", files::FUNCTIONS),
    ("Text", text::FUNCTIONS),
    ("Checkpoints", checkpoints::FUNCTIONS),
    ("Tables", tables::FUNCTIONS),
]);

pub fn register(engine: &mut Engine, env: &Rc<Env>) {
    engine.register_type_with_name::<Tensor>("Tensor");
    engine.register_type_with_name::<Rc<Session>>("Session");
    engine.register_type_with_name::<Rc<Optimizer>>("Optimizer");
    engine.register_type_with_name::<TunerHandle>("Tuner");

    let mut module = Module::new();
    register_library(&mut module, env, LIBRARY, receiver_type);
    operators::register_all(&mut module, env);
    progress::register(&mut module, env.clone());
    engine.register_global_module(module.into());
}

fn receiver_type(name: &str) -> TypeId {
    match name {
        "Tensor" => TypeId::of::<Tensor>(),
        "Session" => TypeId::of::<Rc<Session>>(),
        "Optimizer" => TypeId::of::<Rc<Optimizer>>(),
        "Tuner" => TypeId::of::<TunerHandle>(),
        _ => unreachable!("{name} has no methods"),
    }
}

//! Everything that scripts can call: the functions, each declared once with its help and an example, and the
//! operators. A binding reads its arguments from a `Call`, and builds on `ops` or asks the runtime.
//!
//! A row of a table gives a signature, help, an example and a body. It stands on one line if it fits, and
//! otherwise each of the four starts a line. The order in which a body reads its tensors matters: it is the
//! order of the result's operands, and of the ids of the nodes that plain values become.

mod assertions;
mod binary_files;
mod checkpoints;
mod complex;
mod control_flow;
mod creation;
mod custom_op_rules;
mod custom_ops;
mod devices;
mod distributed;
mod dtypes;
mod elementwise;
mod files;
mod fourier;
pub mod help;
mod images;
mod indexing;
mod json;
mod kernel_aliases;
mod kernel_options;
mod kernel_signature;
mod kernel_source;
mod linalg;
mod models;
mod nn;
mod onnx;
mod operators;
mod pictures;
mod printing;
mod progress;
mod properties;
mod quantised;
mod random;
mod reductions;
mod rewritten;
mod rows;
mod sampling;
mod sessions;
mod shapes;
mod signals;
mod slicing;
mod solvers;
mod sound;
mod special;
mod state;
mod statistics;
mod strings;
mod subscripts;
mod tables;
mod text;
mod training;
mod transforms;
mod tuning;

use std::any::TypeId;
use std::rc::Rc;

pub use devices::op_names;
use models::StreamHandle;
use rhai::{Engine, Module};
use tuning::TunerHandle;

use super::engine::declaration::{Library, register_library};
use super::engine::env::Env;
use super::engine::rewrite::subscripts::SUBSCRIPT_TYPE;
use crate::graph::Tensor;
use crate::io::onnx::Model;
use crate::io::tokenizer::Tokenizer;
use crate::ops::optimizer::Optimizer;
use crate::session::Session;

/// The groups of the reference page, in its order.
pub const LIBRARY: Library = Library(&[
    ("Making tensors", creation::FUNCTIONS),
    ("Random numbers", random::FUNCTIONS),
    ("Sampling", sampling::FUNCTIONS),
    ("Dtypes", dtypes::FUNCTIONS),
    ("Quantised tensors", quantised::FUNCTIONS),
    ("Looking at tensors", properties::FUNCTIONS),
    ("Running", sessions::FUNCTIONS),
    ("Elementwise maths", elementwise::FUNCTIONS),
    ("Special functions", special::FUNCTIONS),
    ("Complex numbers", complex::FUNCTIONS),
    ("Reductions and order", reductions::FUNCTIONS),
    ("Statistics and sets", statistics::FUNCTIONS),
    ("Linear algebra", linalg::FUNCTIONS),
    ("Solvers and decompositions", solvers::FUNCTIONS),
    ("Fourier transforms", fourier::FUNCTIONS),
    ("Curves and polynomials", signals::FUNCTIONS),
    ("Shapes", shapes::FUNCTIONS),
    ("Pieces", slicing::FUNCTIONS),
    ("Networks and losses", nn::FUNCTIONS),
    ("Images", images::FUNCTIONS),
    ("State", state::FUNCTIONS),
    ("Branches and loops", control_flow::FUNCTIONS),
    ("Gradients and other transforms", transforms::FUNCTIONS),
    ("Training", training::FUNCTIONS),
    ("Several processes", distributed::FUNCTIONS),
    ("Devices", devices::FUNCTIONS),
    ("The tuner", tuning::FUNCTIONS),
    ("Your own ops", custom_ops::FUNCTIONS),
    ("Pictures and progress", pictures::FUNCTIONS),
    ("Checks", assertions::FUNCTIONS),
    ("Files", files::FUNCTIONS),
    ("Text", text::FUNCTIONS),
    ("Checkpoints", checkpoints::FUNCTIONS),
    ("Tables", tables::FUNCTIONS),
    ("JSON", json::FUNCTIONS),
    ("Models from elsewhere", models::FUNCTIONS),
    ("ONNX models", onnx::FUNCTIONS),
]);

pub fn register(engine: &mut Engine, env: &Rc<Env>) {
    engine.register_type_with_name::<Tensor>("Tensor");
    engine.register_type_with_name::<Rc<Session>>("Session");
    engine.register_type_with_name::<Rc<Optimizer>>("Optimizer");
    engine.register_type_with_name::<TunerHandle>("Tuner");
    engine.register_type_with_name::<Rc<Tokenizer>>("Tokenizer");
    engine.register_type_with_name::<Rc<Model>>("Model");
    engine.register_type_with_name::<StreamHandle>("Stream");
    engine.register_type_with_name::<indexing::Subscript>(SUBSCRIPT_TYPE);

    let mut module = Module::new();
    register_library(&mut module, env, LIBRARY, receiver_type);
    operators::register(&mut module, env);
    indexing::register(&mut module, env);
    json::register(&mut module, env);
    onnx::register(&mut module);
    printing::register(&mut module, env);
    progress::register(&mut module, env);
    properties::register(&mut module);
    rows::register(&mut module, env.clone());
    rewritten::register(&mut module, env);
    engine.register_global_module(module.into());
}

fn receiver_type(name: &str) -> TypeId {
    match name {
        "Tensor" => TypeId::of::<Tensor>(),
        "Session" => TypeId::of::<Rc<Session>>(),
        "Optimizer" => TypeId::of::<Rc<Optimizer>>(),
        "Tuner" => TypeId::of::<TunerHandle>(),
        "Tokenizer" => TypeId::of::<Rc<Tokenizer>>(),
        "Model" => TypeId::of::<Rc<Model>>(),
        "Stream" => TypeId::of::<StreamHandle>(),
        _ => unreachable!("{name} has no methods"),
    }
}

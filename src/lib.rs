//! tensorsh is a tensor shell: maths, gradients and training on any GPU through OpenCL, or on the CPU.
//!
//! Its interface is the command line and the script language. The library exports only [`main`].

mod array;
mod cli;
mod console;
mod error;
mod evaluator;
mod examples;
mod files;
mod graph;
mod io;
mod jupyter;
mod machine;
mod ops;
mod pictures;
mod plan;
mod runtime;
mod script;
mod session;
mod shell;
mod threads;
mod tuner;
mod world;

pub use cli::main;

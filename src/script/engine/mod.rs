//! The engine adapts Rhai to tensors. It sets the grammar and the limits, converts values, defines how a
//! function is declared and called, and reports errors. Nothing here names a binding.

pub mod call;
pub mod closure;
pub mod columns;
pub mod convert;
pub mod declaration;
pub mod display;
pub mod env;
pub mod errors;
mod execution;
pub mod exit;
pub mod globals;
pub mod habits;
pub mod imports;
pub mod limits;
pub mod memory;
pub mod numbers;
pub mod open_shapes;
pub mod report;
pub mod rewrite;
pub mod signature;
pub mod sorting;
pub mod sources;
pub mod syntax;
pub mod tree;

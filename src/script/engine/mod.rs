//! Rhai, fitted for tensors: its grammar and limits, the conversion of its values, the way that a function is
//! declared and called, and the reports of errors. Nothing here names a binding.

pub mod call;
pub mod closure;
pub mod convert;
pub mod declaration;
pub mod display;
pub mod env;
pub mod errors;
pub mod habits;
pub mod imports;
pub mod limits;
pub mod numbers;
pub mod report;
pub mod signature;
pub mod sources;
pub mod syntax;

//! The Rhai engine and its bindings. Rhai is unknown below this module.

mod call;
mod closure;
mod convert;
mod declaration;
mod display;
mod functions;
mod habits;
mod imports;
mod interpreter;
mod json;
mod kernel_source;
mod limits;
mod manual;
mod operators;
mod plain;
mod progress;
mod report;
mod sites;
mod syntax;

pub use display::{inspect, needs_feed};
pub use functions::{device_of, op_names};
pub use interpreter::{Interpreter, Outcome};
pub use limits::STACK_BYTES;
pub use manual::{Vocabulary, function_help, overview, reference_page, vocabulary};
pub use report::Failure;
pub use syntax::is_in_word;

//! The script language takes source text, builds and runs graphs through a runtime, and gives values or a
//! report of what went wrong. Rhai is unknown outside this module.
//!
//! `engine` adapts Rhai and knows no function by name. `bindings` declares the functions and operators on top
//! of it. The interpreter and the manual put the two together.

mod bindings;
mod engine;
mod interpreter;
#[cfg(test)]
mod isolation_tests;
mod manual;
mod transcript;

pub use bindings::help::{help_on, topics};
pub use engine::display::{inspect, needs_feed};
pub use engine::limits::STACK_BYTES;
pub use engine::report::Failure;
pub use engine::syntax::{first_word, is_in_word, last_word};
pub use interpreter::{Interpreter, Outcome};
pub use manual::{Vocabulary, overview, reference_page, vocabulary};
pub use transcript::Transcript;

//! The text of a user's kernel, with the place where each line was typed, so that errors can point there.

use crate::error::Origin;

#[derive(Default)]
pub struct KernelText {
    pub code: String,
    /// One for each line of the code, which has at least one.
    pub lines: Vec<LineOrigin>,
}

#[derive(Clone)]
pub struct LineOrigin {
    pub origin: Origin,
    /// How much further to the right the line stands in its file than in the code.
    pub shift: isize,
}

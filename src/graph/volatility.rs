//! What may make a node's value differ from one run to the next. Each node has this for all that it is computed
//! from, so that no question about it has to walk a long history.

use super::{Op, Tensor};

/// A set of causes.
#[derive(Clone, Copy, PartialEq)]
pub struct Volatility(u8);

const VARIABLES: u8 = 1;
const PLACEHOLDERS: u8 = 2;
const ASSIGNMENTS: u8 = 4;
const RANDOM: u8 = 8;
/// Groups, such as of control dependencies, prints, and exchanges, in which every rank must take part each time.
const ORDER: u8 = 16;

impl Volatility {
    pub(super) fn of(op: &Op, inputs: &[Tensor]) -> Volatility {
        let own = match op {
            Op::Variable => VARIABLES,
            Op::Placeholder | Op::Cotangent => PLACEHOLDERS,
            Op::Assign(_) => ASSIGNMENTS,
            Op::RandomKey => RANDOM,
            Op::Group => ORDER,
            _ if op.has_effects() => ORDER,
            _ => 0,
        };
        Volatility(inputs.iter().fold(own, |causes, input| causes | input.volatility.0))
    }

    /// The value never changes.
    pub fn is_fixed(self) -> bool {
        self.0 == 0
    }

    /// The value changes only when a variable is assigned.
    pub fn is_settled(self) -> bool {
        self.0 & !VARIABLES == 0
    }

    pub fn reads_variables(self) -> bool {
        self.0 & VARIABLES != 0
    }

    pub fn needs_feed(self) -> bool {
        self.0 & PLACEHOLDERS != 0
    }

    pub fn is_random(self) -> bool {
        self.0 & RANDOM != 0
    }

    pub fn assigns(self) -> bool {
        self.0 & ASSIGNMENTS != 0
    }
}

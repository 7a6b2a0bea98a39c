//! Runs many rounds of a loop whose tensors have a few elements each, where launching the steps would be nearly all
//! of the time.
//!
//! `unroll` turns the plans of the test and the body into straight-line code on scalar registers, `optimise`
//! shortens it, and `interpret` runs the code round after round.

mod assembler;
mod interpret;
mod optimise;
mod unroll;

use std::ops::Range;

use interpret::Machine;
use unroll::Unroller;

use crate::array::{Array, Value};
use crate::console::Interrupt;
use crate::error::Result;
use crate::graph::Checks;
use crate::plan::Plan;

/// What an input of a plan is to its loop.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Position,
    /// This part of the state.
    Carried(usize),
    Invariant,
}

/// A plan whose steps are all the host's, with its arguments for the next round.
pub struct RoundPlan<'a> {
    pub plan: &'a Plan,
    pub inputs: &'a [(Role, Value)],
    pub params: &'a [u64],
}

pub struct SmallLoop<'a> {
    /// Its outputs are the next state, and then the stacks.
    pub body: RoundPlan<'a>,
    pub test: Option<RoundPlan<'a>>,
    pub state: &'a [Value],
    /// They are on the host, and nothing else uses them.
    pub stacks: &'a [Value],
    pub positions: Range<usize>,
    pub is_reversed: bool,
}

impl SmallLoop<'_> {
    /// Gives the number of rounds that ran before the test failed, and the state that they leave. `None` if the loop is
    /// not small, or has a step that needs its own task.
    pub fn run(&self, checks: &Checks, interrupt: &Interrupt) -> Result<Option<(usize, Vec<Value>)>> {
        /// Ctrl-C is looked for between runs of this many rounds.
        const ROUNDS_AT_ONCE: usize = 1 << 12;

        let Some(mut machine) = Unroller::unroll(self) else { return Ok(None) };
        let mut done = 0;
        while done < self.positions.len() {
            interrupt.check()?;
            let count = ROUNDS_AT_ONCE.min(self.positions.len() - done);
            let (first, step) = match self.is_reversed {
                true => (self.positions.end - 1 - done, -1),
                false => (self.positions.start + done, 1),
            };
            // SAFETY: `unroll` has checked that each of the positions is in range, and `self` holds the buffers.
            let completed = unsafe { machine.run(first as isize, step, count, checks)? };
            done += completed;
            if completed < count {
                break;
            }
        }
        Ok(Some((done, self.state_of(&machine)?)))
    }

    fn state_of(&self, machine: &Machine) -> Result<Vec<Value>> {
        // The state has the first registers.
        let mut first = 0;
        let mut state = Vec::new();
        for value in self.state {
            let fill = |bytes: &mut [u8]| {
                machine.read_into(first, value.buffer.dtype(), bytes);
                Ok(())
            };
            state.push(Array::filled_by(value.dtype(), &value.dims, fill)?.into());
            first += value.buffer.len();
        }
        Ok(state)
    }
}

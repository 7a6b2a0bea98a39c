//! A sort takes several launches: one that sorts tiles, then rounds of merging between two sets of buffers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::codegen::{sort_variant, sorted_run};
use super::launch::Launch;
use super::{Compiled, OpenCl};
use crate::array::Buffer;
use crate::error::Result;
use crate::evaluator::{Executable, Host};
use crate::plan::{AxisView, Step};

pub struct Sort {
    tiles: Launch,
    /// `None` if a tile holds a whole line.
    round: Option<Launch>,
    run: usize,
    len: usize,
}

impl Sort {
    pub fn new(owner: &Rc<OpenCl>, step: &Step, lines: &AxisView) -> Sort {
        let launch = |is_round| Launch::of_variants(owner, step, vec![sort_variant(is_round)]);
        let run = sorted_run(lines, step.buffers[0].1.dtype.compute_type(), &owner.limits);
        Sort { tiles: launch(false), round: (lines.len > run).then(|| launch(true)), run, len: lines.len }
    }
}

impl Compiled for Sort {
    fn launches(&self) -> Vec<&Launch> {
        std::iter::once(&self.tiles).chain(&self.round).collect()
    }
}

impl Executable for Sort {
    fn run(&self, _: Host, buffers: &[&Buffer], _: &[u64]) -> Result<()> {
        let (owner, unused) = (&self.tiles.owner, std::ptr::null_mut());
        let [keys, result] = [0, 1].map(|position| owner.handle_of(buffers[position]));
        let Some(round) = &self.round else {
            return self.tiles.enqueue(&[keys, unused, unused, result], &[0], false).map(drop);
        };
        let spare = |like: usize| owner.take_memory(buffers[like].byte_len());
        let spares = [spare(0)?, spare(0)?, spare(1)?];
        // Counted from the end, so that the last round writes the result.
        let sets = [[spares[0].handle(), result], [spares[1].handle(), spares[2].handle()]];
        let rounds = self.len.div_ceil(self.run).next_power_of_two().ilog2() as usize;
        self.tiles.enqueue(&[[keys, unused], sets[rounds % 2]].concat(), &[0], false)?;
        (0..rounds).try_for_each(|done| {
            let (from, to) = (sets[(rounds - done) % 2], sets[(rounds - done - 1) % 2]);
            round.enqueue(&[from, to].concat(), &[(self.run << done) as u64], false).map(drop)
        })
    }

    fn time(&self, host: Host, buffers: &[&Buffer], params: &[u64]) -> Result<Duration> {
        let queue = &self.tiles.owner.queue;
        let start = queue.finish().map(|()| Instant::now())?;
        self.run(host, buffers, params).and_then(|()| queue.finish()).map(|()| start.elapsed())
    }

    fn source(&self) -> Option<String> {
        self.launches().into_iter().map(Launch::source).collect()
    }
}

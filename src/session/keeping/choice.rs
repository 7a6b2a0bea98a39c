//! Chooses the values that a run keeps. Only a held, settled tensor is kept, and for one of three reasons.
//!
//! - *Carried*: it is new, and rests on a tensor that a run saw held and that the script has since let go. That
//!   is a loop that rebinds a name.
//! - *Shared*: earlier runs computed it, and now something new reads it.
//! - *Read*: it is fetched, or is computed anyway and is small or a decomposition.
//!
//! A large tensor is stored only where that is cheaper than its formula, so one that is only reduced never is.

use super::cone::{Cone, HEAVY, Member, is_decomposition};
use super::{Purpose, View};
use crate::graph::{MIN_DEPTH, Op, Reason, State, Tensor};

/// Storing this many elements costs next to nothing.
const SMALL: usize = 1 << 16;
/// A tensor of up to this many elements may be stored although all that it is computed from is smaller.
const MEDIUM: usize = 1 << 24;
/// A large tensor whose formula is cheap is computed this often before it is stored.
const CHEAP_RUNS: u8 = 3;
/// A nameless tensor that was computed this often is history. A gradient comes back to its forward pass only once.
const REVISITS: u8 = 2;

#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub keep: Option<Reason>,
    /// It is a fetch or a deep chain, or an input of one, and not just within a branch of a `cond`.
    is_wanted: bool,
    is_fetch: bool,
    /// Something reads it that no earlier run computed, or that changes more often than it does.
    is_exposed: bool,
    /// The size of the largest tensor below it that a loop has left behind, or 0.
    history_size: usize,
}

pub struct Choice {
    /// One for each member of the cone.
    pub verdicts: Vec<Verdict>,
    /// If the same fetches run again, there will be something to keep.
    pub is_provisional: bool,
    /// The run rests on what a loop has left behind.
    pub has_history: bool,
}

impl Member<'_> {
    fn can_be_kept(&self, purpose: Purpose) -> bool {
        let volatility = self.tensor.volatility;
        let is_allowed = volatility.is_fixed() || purpose != Purpose::Flush { variables: false };
        self.is_held && !self.has_value() && !self.is_packed && volatility.is_settled() && is_allowed
    }

    /// It is no broadcast far beyond the data that it comes from.
    fn is_modest(&self) -> bool {
        self.size <= self.source_size.max(MEDIUM)
    }

    /// The more memory it takes, the more passes it must save.
    fn is_worth_its_size(&self, passes: usize) -> bool {
        passes >= if self.is_modest() { HEAVY } else { HEAVY.max(self.size / MEDIUM) }
    }

    /// How many runs have computed its present value.
    fn runs(&self) -> u8 {
        let past = self.tensor.past.get();
        let is_current =
            self.tensor.volatility.is_fixed() || past.assignments == self.tensor.graph.assignments();
        if is_current { past.runs } else { 0 }
    }

    /// It had a name when a run saw it and has lost that, or runs keep coming back to it although it has none.
    pub fn is_left_behind(&self) -> bool {
        let is_revisited = self.work > 0 && self.runs() >= REVISITS;
        !self.is_held && (self.is_kept || self.tensor.past.get().was_held || is_revisited)
    }
}

impl Choice {
    /// The cone's first `fetches` roots are the fetches. The others are held tensors that nothing has read.
    pub fn new(cone: &Cone, fetches: usize, purpose: Purpose, view: View) -> Choice {
        let mut choice = Choice {
            verdicts: vec![Verdict::default(); cone.members.len()],
            is_provisional: false,
            has_history: false,
        };
        for (index, &root) in cone.roots.iter().enumerate() {
            let member = &cone.members[root];
            let is_deep = member.depth >= MIN_DEPTH / 2 && member.can_be_kept(purpose);
            let verdict = &mut choice.verdicts[root];
            verdict.is_fetch |= index < fetches;
            verdict.is_wanted |= index < fetches || (is_deep && purpose.is_flush());
        }
        choice.choose_shared(cone, purpose, view);
        choice.choose_carried_and_read(cone, purpose, view);
        choice
    }

    /// Goes down from the fetches, so that it finds the last tensor of each stretch of repeated work.
    fn choose_shared(&mut self, cone: &Cone, purpose: Purpose, view: View) {
        for (position, member) in cone.members.iter().enumerate().rev() {
            let verdict = self.verdicts[position];
            if !verdict.is_wanted {
                continue;
            }
            let tensor = member.tensor;
            let is_candidate =
                verdict.is_exposed && member.can_be_kept(purpose) && view.admits(tensor, Reason::Shared);
            let is_shared = is_candidate && !verdict.is_fetch && self.is_worth_sharing(member, purpose);
            self.verdicts[position].keep = is_shared.then_some(Reason::Shared);

            let inputs = cone.inputs(position);
            let unconditional = &inputs[..inputs.len().min(tensor.unconditional_inputs().len())];
            let exposes = !is_shared && (verdict.is_exposed || !tensor.has_run.get());
            for &input in unconditional {
                let is_steadier = cone.members[input].tensor.volatility != tensor.volatility;
                self.verdicts[input].is_wanted = true;
                self.verdicts[input].is_exposed |= exposes || (is_steadier && !is_shared);
            }
        }
    }

    fn is_worth_sharing(&mut self, member: &Member, purpose: Purpose) -> bool {
        let is_costly = member.is_worth_its_size(member.work / member.size.max(1));
        match purpose {
            Purpose::Read if is_costly || member.size <= SMALL => member.work > 0 && member.runs() > 0,
            Purpose::Read => member.work > 0 && member.runs() >= CHEAP_RUNS && member.is_modest(),
            Purpose::Step if is_costly => {
                // Kept at once, it spares the step a second plan.
                let is_sure = member.tensor.volatility.is_fixed() && member.size <= MEDIUM / HEAVY;
                let is_worth = is_sure || member.runs() > 0;
                self.is_provisional |= !is_worth && !member.tensor.has_run.get();
                is_worth
            }
            Purpose::Step | Purpose::Flush { .. } => false,
        }
    }

    /// Goes up from the values, so that it finds the first held tensor above each that a loop left behind.
    fn choose_carried_and_read(&mut self, cone: &Cone, purpose: Purpose, view: View) {
        for (position, member) in cone.members.iter().enumerate() {
            let below = cone.inputs(position).iter().map(|&input| self.verdicts[input].history_size).max();
            // Its loop runs anyway, and would run again for it.
            let is_sibling = matches!(member.tensor.op, Op::LoopResult(_))
                && cone.inputs(position).iter().any(|&input| self.verdicts[input].is_wanted);
            let verdict = &mut self.verdicts[position];
            verdict.history_size = below.unwrap_or(0);
            let is_draw = matches!(member.tensor.state, State::Draw(_));
            let is_flushed = purpose.is_flush() && (is_draw || (verdict.is_wanted && member.work > 0));
            if member.is_left_behind() || (is_flushed && !member.is_held) {
                verdict.history_size = verdict.history_size.max(member.size).max(1);
            }
            if !member.is_held {
                continue;
            }
            let is_new = purpose.is_flush() || member.tensor.past.get().runs == 0;
            self.has_history |= is_new && verdict.history_size > 0;
            if member.can_be_kept(purpose) && (verdict.is_wanted || member.is_root) {
                // A view or a fill is not worth its memory until it is fetched again.
                let is_worth_reading = match member.work {
                    0 => verdict.is_fetch && !is_new,
                    _ => {
                        verdict.is_fetch
                            || (is_new && member.size <= SMALL)
                            || is_decomposition(member.tensor)
                    }
                };
                if is_new && is_carried(member, verdict, purpose) {
                    verdict.keep = Some(Reason::Carried);
                } else if (is_sibling || (is_worth_reading && verdict.is_wanted)) && purpose == Purpose::Read
                {
                    verdict.keep = verdict.keep.or(Some(Reason::Read));
                }
                verdict.keep = verdict.keep.filter(|&reason| view.admits(member.tensor, reason));
            }
            if verdict.keep.is_some() || !is_new {
                verdict.history_size = 0;
            }
        }
    }

    /// The tensors to keep.
    pub fn chosen<'a>(&self, cone: &Cone<'a>) -> impl Iterator<Item = (usize, &'a Tensor, Reason)> {
        let all = self.verdicts.iter().zip(&cone.members).enumerate();
        all.filter_map(|(position, (verdict, member))| Some((position, member.tensor, verdict.keep?)))
    }
}

fn is_carried(member: &Member, verdict: &Verdict, purpose: Purpose) -> bool {
    let is_deep = purpose.is_flush() && member.depth >= MIN_DEPTH / 2;
    let replaced_size = if is_deep { member.size } else { verdict.history_size };
    let takes_its_place = member.size <= SMALL.max(2 * replaced_size);
    let is_affordable = member.is_modest() || member.is_worth_its_size(member.passes);
    (verdict.history_size > 0 || is_deep) && (verdict.is_fetch || (takes_its_place && is_affordable))
}

//! Times candidates against an incumbent.

use std::time::{Duration, Instant};

use super::Lws;
use crate::console;
use crate::error::Result;

/// A challenger must take less than this share of the incumbent's time, so that noise changes nothing.
const CLEAR_WIN: f64 = 0.97;
const REPEATS: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lws: Lws,
    pub time: Duration,
}

#[derive(Clone, Debug)]
pub struct Tuning {
    pub id: String,
    pub before: Timing,
    pub after: Timing,
    pub tried: usize,
}

impl Tuning {
    pub fn gain(&self) -> f64 {
        if self.after.time.is_zero() { 1.0 } else { self.before.time.div_duration_f64(self.after.time) }
    }
}

/// Stops early when the budget is spent or at Ctrl-C, and gives the best so far.
pub fn search(
    id: &str,
    incumbent: Lws,
    candidates: &[Lws],
    budget: Duration,
    time: &mut dyn FnMut(Lws) -> Result<Duration>,
) -> Result<Tuning> {
    let started = Instant::now();
    let before = measure(incumbent, Duration::MAX, time)?;
    let (mut best, mut tried) = (before, 1);
    for &lws in candidates.iter().filter(|&&lws| lws != incumbent) {
        if started.elapsed() > budget || console::interrupted() {
            break;
        }
        tried += 1;
        // A driver may refuse a size that its limits allow.
        best = measure(lws, best.time, time).ok().filter(|timing| timing.time < best.time).unwrap_or(best);
    }
    if best.lws == incumbent {
        return Ok(Tuning { id: id.into(), before, after: before, tried });
    }
    // The fastest of many is partly the luckiest, and the first timing was the coldest, so both run again.
    let (before, best) = (measure(incumbent, Duration::MAX, time)?, measure(best.lws, Duration::MAX, time)?);
    let after = if best.time < before.time.mul_f64(CLEAR_WIN) { best } else { before };
    Ok(Tuning { id: id.into(), before, after, tried })
}

/// The median of a few runs after one to warm up. It gives up on a size that is far behind `to_beat`.
fn measure(lws: Lws, to_beat: Duration, time: &mut dyn FnMut(Lws) -> Result<Duration>) -> Result<Timing> {
    time(lws)?;
    let mut times = vec![time(lws)?];
    while times.len() < REPEATS && times[0] / 2 < to_beat {
        times.push(time(lws)?);
    }
    times.sort_unstable();
    Ok(Timing { lws, time: times[times.len() / 2] })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::invalid;

    fn winner(nanoseconds: fn(usize) -> Option<u64>) -> usize {
        let mut time =
            |[x, ..]: Lws| nanoseconds(x).map(Duration::from_nanos).ok_or_else(|| invalid!("refused"));
        search("k", [64, 1, 1], &[[32, 1, 1], [128, 1, 1]], Duration::MAX, &mut time).unwrap().after.lws[0]
    }

    #[test]
    fn only_a_clear_win_by_a_size_that_runs_changes_the_incumbent() {
        assert_eq!(winner(|x| Some(if x == 128 { 800 } else { 1000 })), 128);
        assert_eq!(winner(|x| Some(if x == 128 { 990 } else { 1000 })), 64);
        assert_eq!(winner(|x| (x != 128).then_some(x as u64 * 10)), 32);
    }
}

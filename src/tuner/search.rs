//! The search for one kernel. It takes the incumbent, which is the kernel's present way of launching, and
//! gives a [`Tuning`] with the winner. It times each variant, then the local sizes of the fastest variants,
//! and last times the few best again beside the incumbent.

use std::time::{Duration, Instant};

use super::{Lws, Mode, Space};
use crate::console::{Console, Progress};
use crate::error::{Error, Result};

/// A challenger must take less than this share of the incumbent's time, so that noise changes nothing.
const CLEAR_WIN: f64 = 0.97;
const REPEATS: usize = 5;
/// The fastest of many is partly the luckiest, so this many are timed again.
const FINALISTS: usize = 3;
const FINAL_ROUNDS: usize = 9;

/// One way to launch a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// A position in [`Trial::variants`].
    pub variant: usize,
    pub lws: Lws,
}

/// A kernel with its arguments, which can be run any number of times without an effect.
pub trait Trial {
    /// The names of its variants. The first is the usual one.
    fn variants(&self) -> &[String];

    /// Builds a variant if need be, and gives the local sizes that it can run with.
    fn space(&mut self, variant: usize) -> Result<Space>;

    fn time(&mut self, config: Config) -> Result<Duration>;

    /// Whether the two give the same results, but for rounding.
    fn agree(&mut self, config: Config, reference: Config) -> Result<bool>;
}

/// How far a search goes.
#[derive(Clone, Copy)]
pub struct Effort {
    pub mode: Mode,
    pub tries_variants: bool,
    pub budget: Duration,
    pub shows_progress: bool,
    /// Otherwise the search is automatic, and a winner must give the very same bits.
    pub was_asked_for: bool,
}

#[derive(Clone, Debug)]
pub struct Timing {
    pub config: Config,
    pub variant: String,
    pub time: Duration,
}

/// What a search found.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub id: String,
    pub before: Timing,
    pub after: Timing,
    pub tried: usize,
    /// Candidates that were fast but gave other results.
    pub rejected: usize,
    pub took: Duration,
}

impl Tuning {
    pub fn gain(&self) -> f64 {
        if self.after.time.is_zero() { 1.0 } else { self.before.time.div_duration_f64(self.after.time) }
    }
}

struct Search<'a> {
    id: &'a str,
    effort: Effort,
    trial: &'a mut dyn Trial,
    console: &'a Console,
    progress: Option<Box<dyn Progress>>,
    started: Instant,
    /// Fastest first.
    timed: Vec<(Duration, Config)>,
    tried: usize,
    rejected: usize,
}

/// Stops early when the budget is spent or at Ctrl-C, and gives the best so far.
pub fn search(
    id: &str,
    incumbent: Config,
    effort: Effort,
    trial: &mut dyn Trial,
    console: &Console,
) -> Result<Tuning> {
    let progress = if effort.shows_progress { console.start_progress(None) } else { None };
    let started = Instant::now();
    let mut search =
        Search { id, effort, trial, console, progress, started, timed: Vec::new(), tried: 1, rejected: 0 };
    let time = search.measure(incumbent)?;
    search.timed.push((time, incumbent));
    search.try_variants();
    search.try_local_sizes();
    search.progress = None;

    let finalists = search.finalists(incumbent)?;
    let times = if finalists.len() == 1 { vec![time] } else { search.measure_interleaved(&finalists)? };
    let clear_wins = (0..times.len()).filter(|&at| times[at] < times[0].mul_f64(CLEAR_WIN));
    let winner = clear_wins.min_by_key(|&at| times[at]).unwrap_or(0);
    let timing = |at: usize| {
        let config = finalists[at];
        Timing { config, variant: search.trial.variants()[config.variant].clone(), time: times[at] }
    };
    Ok(Tuning {
        id: id.into(),
        before: timing(0),
        after: timing(winner),
        tried: search.tried,
        rejected: search.rejected,
        took: started.elapsed(),
    })
}

impl Search<'_> {
    fn is_over(&self) -> bool {
        self.started.elapsed() > self.effort.budget || self.console.interrupt.is_raised()
    }

    /// Times each variant at its first guess. One that fails to build drops out.
    fn try_variants(&mut self) {
        if !self.effort.tries_variants {
            return;
        }
        let limit = if self.effort.mode == Mode::Rapid { 3 } else { usize::MAX };
        for variant in 0..self.trial.variants().len().min(limit) {
            if self.is_over() {
                return;
            }
            match self.trial.space(variant) {
                Ok(space) => self.attempt(Config { variant, lws: space.first_guess() }),
                Err(Error::Interrupted) => return,
                Err(error) => {
                    let name = &self.trial.variants()[variant];
                    self.console.warn(format_args!("{name} is left out for {}: {error}", self.id));
                }
            }
        }
    }

    /// Times the fastest variants at their other local sizes.
    fn try_local_sizes(&mut self) {
        let limit = match self.effort.mode {
            Mode::Rapid => 1,
            Mode::Normal => 2,
            Mode::Exhaustive => usize::MAX,
        };
        let mut fastest = Vec::new();
        for (_, config) in &self.timed {
            if !fastest.contains(&config.variant) && fastest.len() < limit {
                fastest.push(config.variant);
            }
        }
        for variant in fastest {
            let Ok(space) = self.trial.space(variant) else { continue };
            for lws in space.candidates(self.effort.mode) {
                self.attempt(Config { variant, lws });
            }
        }
    }

    /// The incumbent, and then the fastest candidates that beat it and give its results.
    fn finalists(&mut self, incumbent: Config) -> Result<Vec<Config>> {
        let mut finalists = vec![incumbent];
        for &(_, config) in &self.timed {
            if config == incumbent || finalists.len() > FINALISTS {
                break;
            }
            if self.trial.agree(config, incumbent)? {
                finalists.push(config);
            } else {
                self.rejected += 1;
            }
        }
        Ok(finalists)
    }

    /// A size that the driver refuses drops out.
    fn attempt(&mut self, config: Config) {
        if self.is_over() || self.timed.iter().any(|(_, timed)| *timed == config) {
            return;
        }
        self.tried += 1;
        if let Some(progress) = &mut self.progress {
            let (best, _) = self.timed[0];
            progress.update(0, &format!("tuning: {} tried, best {best:.1?}, for {}", self.tried, self.id));
        }
        if let Ok(time) = self.measure(config) {
            let rank = self.timed.partition_point(|(other, _)| *other <= time);
            self.timed.insert(rank, (time, config));
        }
    }

    /// The median of a few runs after one to warm up. It gives up on a candidate that is far behind.
    fn measure(&mut self, config: Config) -> Result<Duration> {
        self.trial.time(config)?;
        let mut times = vec![self.trial.time(config)?];
        let is_far_behind = self.timed.first().is_some_and(|(best, _)| times[0] / 2 >= *best);
        while times.len() < REPEATS && !is_far_behind && !self.is_over() {
            times.push(self.trial.time(config)?);
        }
        Ok(median(times))
    }

    /// The median time of each. The runs are interleaved, so that a drift in the device's clock favours none.
    fn measure_interleaved(&mut self, configs: &[Config]) -> Result<Vec<Duration>> {
        let mut times = vec![Vec::new(); configs.len()];
        for round in 0..FINAL_ROUNDS {
            if round > 0 && self.started.elapsed() / 2 > self.effort.budget {
                break;
            }
            for (times, &config) in times.iter_mut().zip(configs) {
                times.push(self.trial.time(config)?);
            }
        }
        Ok(times.into_iter().map(median).collect())
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::console::Capture;
    use crate::error::invalid;
    use crate::tuner::Freedom;

    struct Fake {
        variants: Vec<String>,
        /// Takes a variant and a size along x. `None` is a refusal, and 1 comes with a wrong result.
        nanoseconds: fn(usize, usize) -> Option<u64>,
    }

    impl Trial for Fake {
        fn variants(&self) -> &[String] {
            &self.variants
        }

        fn space(&mut self, _: usize) -> Result<Space> {
            Ok(Space {
                work: [4096, 1],
                depth: 1,
                freedom: Freedom::Any,
                max_group_size: 256,
                max_item_sizes: [256, 1],
                listed: None,
            })
        }

        fn time(&mut self, config: Config) -> Result<Duration> {
            let nanoseconds = (self.nanoseconds)(config.variant, config.lws[0]);
            nanoseconds.map(Duration::from_nanos).ok_or_else(|| invalid!("refused"))
        }

        fn agree(&mut self, config: Config, _: Config) -> Result<bool> {
            Ok((self.nanoseconds)(config.variant, config.lws[0]) != Some(1))
        }
    }

    fn winner(nanoseconds: fn(usize, usize) -> Option<u64>) -> (usize, usize) {
        let effort = Effort {
            mode: Mode::Normal,
            tries_variants: true,
            budget: Duration::MAX,
            shows_progress: false,
            was_asked_for: true,
        };
        let mut trial = Fake { variants: vec!["a".into(), "b".into()], nanoseconds };
        let incumbent = Config { variant: 0, lws: [64, 1, 1] };
        let console = Console::new(Capture::default());
        let best = search("k", incumbent, effort, &mut trial, &console).unwrap().after.config;
        (best.variant, best.lws[0])
    }

    #[test]
    fn only_a_clear_win_with_the_right_result_changes_the_incumbent() {
        assert_eq!(winner(|variant, x| Some(if (variant, x) == (1, 128) { 800 } else { 1000 })), (1, 128));
        assert_eq!(winner(|_, x| Some(if x == 128 { 990 } else { 1000 })), (0, 64));
        assert_eq!(winner(|variant, x| (variant == 0 && x > 0).then_some(x as u64 * 10)), (0, 32));
        assert_eq!(
            winner(|variant, x| Some(if variant == 1 {
                1
            } else if x == 256 {
                500
            } else {
                1000
            })),
            (0, 256)
        );
    }
}

//! Times candidates against an incumbent: first each variant, then the local sizes of the best ones.

use std::time::{Duration, Instant};

use super::{Lws, Mode, Space};
use crate::console::{Console, Progress};
use crate::error::Result;

/// A challenger must take less than this share of the incumbent's time, so that noise changes nothing.
const CLEAR_WIN: f64 = 0.97;
const REPEATS: usize = 5;
/// The fastest of many is partly the luckiest, so this many meet again, in turns.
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

#[derive(Clone, Copy)]
pub struct Effort {
    pub mode: Mode,
    pub tries_variants: bool,
    pub budget: Duration,
    pub shows_progress: bool,
}

#[derive(Clone, Debug)]
pub struct Timing {
    pub config: Config,
    pub variant: String,
    pub time: Duration,
}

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
}

/// Stops early when the budget is spent or at Ctrl-C, and gives the best so far.
pub fn search(
    id: &str,
    incumbent: Config,
    effort: Effort,
    trial: &mut dyn Trial,
    console: &Console,
) -> Result<Tuning> {
    let progress = effort.shows_progress.then(|| console.start_progress(None)).flatten();
    let mut search =
        Search { id, effort, trial, console, progress, started: Instant::now(), timed: Vec::new(), tried: 1 };
    let time = search.measure(incumbent)?;
    search.timed.push((time, incumbent));
    search.explore();
    search.progress = None;

    let (mut finalists, mut rejected) = (vec![incumbent], 0);
    for &(_, config) in search.timed.iter().take_while(|(_, config)| *config != incumbent) {
        if finalists.len() > FINALISTS {
            break;
        }
        if search.trial.agree(config, incumbent)? { finalists.push(config) } else { rejected += 1 }
    }
    let times = if finalists.len() == 1 { vec![time] } else { search.race(&finalists)? };
    let fastest =
        (0..times.len()).min_by_key(|&at| times[at]).filter(|&at| times[at] < times[0].mul_f64(CLEAR_WIN));
    let timing = |at: usize| {
        let config: Config = finalists[at];
        Timing { config, variant: search.trial.variants()[config.variant].clone(), time: times[at] }
    };
    let (before, after) = (timing(0), timing(fastest.unwrap_or(0)));
    Ok(Tuning { id: id.into(), before, after, tried: search.tried, rejected, took: search.started.elapsed() })
}

impl Search<'_> {
    fn is_over(&self) -> bool {
        self.started.elapsed() > self.effort.budget || self.console.interrupt.is_raised()
    }

    /// A variant that fails to build, or a size that the driver refuses, just drops out.
    fn explore(&mut self) {
        let count = if self.effort.tries_variants { self.trial.variants().len() } else { 0 };
        let (tried, refined) = match self.effort.mode {
            Mode::Rapid => (count.min(3), 1),
            Mode::Normal => (count, 2),
            Mode::Exhaustive => (count, usize::MAX),
        };
        for variant in 0..tried {
            match (!self.is_over()).then(|| self.trial.space(variant)) {
                Some(Ok(space)) => self.attempt(Config { variant, lws: space.first_guess() }),
                Some(Err(error)) => self.console.warn(format_args!(
                    "{} is left out for {}: {error}",
                    self.trial.variants()[variant],
                    self.id
                )),
                None => {}
            }
        }
        let mut best_variants: Vec<usize> = Vec::new();
        for (_, config) in &self.timed {
            if !best_variants.contains(&config.variant) && best_variants.len() < refined {
                best_variants.push(config.variant);
            }
        }
        for variant in best_variants {
            let candidates =
                self.trial.space(variant).map_or(Vec::new(), |space| space.candidates(self.effort.mode));
            candidates.into_iter().for_each(|lws| self.attempt(Config { variant, lws }));
        }
    }

    fn attempt(&mut self, config: Config) {
        if self.is_over() || self.timed.iter().any(|(_, timed)| *timed == config) {
            return;
        }
        self.tried += 1;
        if let Some(progress) = &mut self.progress {
            progress.update(
                0,
                &format!("tuning: {} tried, best {:.1?}, for {}", self.tried, self.timed[0].0, self.id),
            );
        }
        if let Ok(time) = self.measure(config) {
            self.timed.insert(self.timed.partition_point(|(other, _)| *other <= time), (time, config));
        }
    }

    /// The median of a few runs after one to warm up. It gives up on a candidate that is far behind.
    fn measure(&mut self, config: Config) -> Result<Duration> {
        self.trial.time(config)?;
        let mut times = vec![self.trial.time(config)?];
        while times.len() < REPEATS
            && self.timed.first().is_none_or(|(best, _)| times[0] / 2 < *best)
            && !self.is_over()
        {
            times.push(self.trial.time(config)?);
        }
        Ok(median(times))
    }

    /// Taking turns, so that a drift in the device's clock favours none.
    fn race(&mut self, configs: &[Config]) -> Result<Vec<Duration>> {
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
    use crate::error::invalid;
    use crate::tuner::Freedom;

    /// Takes a variant and a size along x. `None` is a refusal, and a time of 1 comes with a wrong result.
    struct Fake(Vec<String>, fn(usize, usize) -> Option<u64>);

    impl Trial for Fake {
        fn variants(&self) -> &[String] {
            &self.0
        }

        fn space(&mut self, _: usize) -> Result<Space> {
            Ok(Space {
                work: [4096, 1],
                layers: 1,
                freedom: Freedom::Any,
                most_items: 256,
                most_along: [256, 1],
            })
        }

        fn time(&mut self, config: Config) -> Result<Duration> {
            self.1(config.variant, config.lws[0]).map(Duration::from_nanos).ok_or_else(|| invalid!("refused"))
        }

        fn agree(&mut self, config: Config, _: Config) -> Result<bool> {
            Ok(self.1(config.variant, config.lws[0]) != Some(1))
        }
    }

    fn winner(nanoseconds: fn(usize, usize) -> Option<u64>) -> (usize, usize) {
        let effort =
            Effort { mode: Mode::Normal, tries_variants: true, budget: Duration::MAX, shows_progress: false };
        let mut trial = Fake(vec!["a".into(), "b".into()], nanoseconds);
        let best = search(
            "k",
            Config { variant: 0, lws: [64, 1, 1] },
            effort,
            &mut trial,
            &Console::new(crate::console::Capture::default()),
        )
        .unwrap()
        .after
        .config;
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

//! An axis takes a range of values. It gives each value's position as a fraction of its length, and ticks at
//! round numbers. Both kinds of output use it.

use crate::error::{Result, bail};

/// Below this share of their size, values differ by too few digits to be told apart by ticks.
const MIN_RELATIVE_SPAN: f64 = 1e-13;
const MIN_SPAN: f64 = 1e-300;
/// A logarithmic axis of more decades has ticks only at powers of ten.
const MAX_DIVIDED_DECADES: f64 = 2.5;

#[derive(Clone, Copy)]
pub struct Axis {
    pub low: f64,
    pub high: f64,
    is_integer: bool,
    is_reversed: bool,
    /// `low` and `high` are then powers of ten.
    is_log: bool,
}

/// What a script may ask of an axis.
#[derive(Clone, Copy)]
pub struct AxisOptions {
    is_log: bool,
    /// The values at its start and its end, where those do not follow from the data.
    limits: [Option<f64>; 2],
}

impl AxisOptions {
    /// `name` is what errors call the limits.
    pub fn new(name: &str, is_log: bool, limits: [Option<f64>; 2]) -> Result<AxisOptions> {
        let options = AxisOptions { is_log, limits };
        if let Some(limit) = limits.into_iter().flatten().find(|&limit| !options.can_show(limit)) {
            bail!("{name} must be {}, not {limit}", if is_log { "positive on a log axis" } else { "finite" });
        }
        if let [Some(start), Some(end)] = limits
            && start == end
        {
            bail!("{name} must span a range, but both ends are {start}");
        }
        Ok(options)
    }

    pub(super) fn can_show(self, value: f64) -> bool {
        value.is_finite() && (!self.is_log || value > 0.0)
    }
}

pub struct Tick {
    pub fraction: f64,
    pub text: String,
}

impl Axis {
    /// Widens a range that is a single value, or absent.
    pub fn new(range: Option<(f64, f64)>) -> Axis {
        let (low, high) = range.unwrap_or((0.0, 1.0));
        let axis = Axis { low, high, is_integer: false, is_reversed: false, is_log: false };
        let size = low.abs().max(high.abs());
        if high - low > (size * MIN_RELATIVE_SPAN).max(MIN_SPAN) {
            return axis;
        }
        axis.widened(if size > MIN_SPAN { size * 0.05 } else { 0.5 })
    }

    /// The same for powers of ten, if `is_log`.
    pub fn scaled(range: Option<(f64, f64)>, options: AxisOptions) -> Axis {
        let is_log = options.is_log;
        let range = if is_log { range.map(|(low, high)| (low.log10(), high.log10())) } else { range };
        Axis { is_log, ..Axis::new(range) }
    }

    /// With the ends that the options give. It is reversed if they descend.
    pub fn limited(self, options: AxisOptions) -> Axis {
        let span = self.high - self.low;
        let (start, end) = match options.limits.map(|limit| limit.map(|limit| self.position(limit))) {
            [None, None] => return self,
            [Some(start), Some(end)] => (start, end),
            [Some(start), None] if start < self.high => (start, self.high),
            [None, Some(end)] if end > self.low => (self.low, end),
            // All the data lies outside.
            [Some(start), None] => (start, (start + span).min(f64::MAX)),
            [None, Some(end)] => ((end - span).max(f64::MIN), end),
        };
        let are_integers = options.limits.into_iter().flatten().all(|limit| limit.fract() == 0.0);
        let Axis { low, high, .. } = Axis::new(Some((start.min(end), start.max(end))));
        Axis { low, high, is_reversed: start > end, is_integer: self.is_integer && are_integers, ..self }
    }

    pub fn of_pixels(count: usize) -> Axis {
        Axis::new(Some((-0.5, count as f64 - 0.5))).integer(true)
    }

    /// Keeps ticks to integers.
    pub fn integer(self, is_integer: bool) -> Axis {
        Axis { is_integer, ..self }
    }

    pub fn reversed(self) -> Axis {
        Axis { is_reversed: true, ..self }
    }

    /// With some room at both ends, so that no mark lies on the frame.
    pub fn padded(self) -> Axis {
        self.widened(self.half_span() * 0.06)
    }

    fn widened(self, by: f64) -> Axis {
        Axis { low: (self.low - by).max(f64::MIN), high: (self.high + by).min(f64::MAX), ..self }
    }

    /// The whole span may overflow.
    pub fn half_span(self) -> f64 {
        self.high / 2.0 - self.low / 2.0
    }

    /// From 0 at the left or the bottom, to 1.
    pub fn fraction(self, value: f64) -> f64 {
        self.fraction_at(self.position(value))
    }

    fn position(self, value: f64) -> f64 {
        if self.is_log { value.log10() } else { value }
    }

    fn fraction_at(self, position: f64) -> f64 {
        let fraction = (position / 2.0 - self.low / 2.0) / self.half_span();
        if self.is_reversed { 1.0 - fraction } else { fraction }
    }

    /// They cut the axis into about `max_intervals` at most.
    fn ticks(self, max_intervals: usize) -> Vec<Tick> {
        let labelled = match self.high - self.low {
            _ if !self.is_log => self.multiples(max_intervals),
            1.0.. => self.decades(max_intervals),
            _ => {
                let [low, high] = [self.low, self.high].map(|power| libm::exp10(power).min(f64::MAX));
                Axis { low, high, ..self }.multiples(max_intervals)
            }
        };
        let ticks = labelled.into_iter().map(|(value, text)| Tick { fraction: self.fraction(value), text });
        ticks.filter(|tick| (-1e-3..=1.0 + 1e-3).contains(&tick.fraction)).collect()
    }

    /// Powers of ten, and if there are few, their doubles and halves too.
    fn decades(self, max_intervals: usize) -> Vec<(f64, String)> {
        let span = self.high - self.low;
        let is_divided = span <= MAX_DIVIDED_DECADES && 3.0 * span <= max_intervals as f64;
        let digits: &[u8] = if is_divided { &[1, 2, 5] } else { &[1] };
        let stride = round_step((span / max_intervals as f64).max(1.0)).0 as i32;
        let is_short = self.low > -5.0 && self.high < 6.0;
        let label = |digit: u8, power: i32| {
            let value = f64::from(digit) * libm::exp10(power.into());
            let decimals = (-power).max(0) as usize;
            (value, if is_short { format!("{value:.decimals$}") } else { format!("{digit}e{power}") })
        };
        let powers = (self.low.floor() as i32..=self.high.ceil() as i32).filter(|power| power % stride == 0);
        powers.flat_map(|power| digits.iter().map(move |&digit| label(digit, power))).collect()
    }

    /// Multiples of a round step, each with its text.
    fn multiples(self, max_intervals: usize) -> Vec<(f64, String)> {
        let min_step = self.half_span() / max_intervals as f64 * 2.0;
        let (step, power) = round_step(min_step.max(if self.is_integer { 1.0 } else { 0.0 }));
        let max_power = self.low.abs().max(self.high.abs()).log10().floor() as i32;
        let text = |value: f64| match max_power {
            -4..7 => format!("{value:.*}", (-power).max(0) as usize),
            _ if value == 0.0 => "0".into(),
            _ => format!("{value:.*e}", (max_power - power).max(0) as usize),
        };
        let first = (self.low / step - 1e-9).ceil() as i64;
        let last = (self.high / step + 1e-9).floor() as i64;
        let values = (first..=last).map(|multiple| multiple as f64 * step).filter(|value| value.is_finite());
        values.map(|value| (value, text(value))).collect()
    }

    /// As many ticks as stay apart along `length`, where each text takes `room`.
    pub fn ticks_that_fit(self, max_intervals: usize, length: f64, room: impl Fn(&str) -> f64) -> Vec<Tick> {
        let are_apart = |pair: &[Tick]| {
            let distance = (pair[1].fraction - pair[0].fraction).abs() * length;
            distance >= room(&pair[0].text).max(room(&pair[1].text))
        };
        let mut choices = (1..=max_intervals).rev().map(|intervals| self.ticks(intervals));
        choices.find(|ticks| ticks.windows(2).all(are_apart)).unwrap_or_default()
    }
}

/// The first step from `min_step` on that is 1, 2 or 5 times a power of ten, and that power.
fn round_step(min_step: f64) -> (f64, i32) {
    let power = min_step.min(f64::MAX).log10().floor() as i32;
    for (digit, power) in [(1.0, power), (2.0, power), (5.0, power), (1.0, power + 1)] {
        let step = digit * libm::exp10(power.into());
        if step >= min_step * 0.999 {
            return (step, power);
        }
    }
    (f64::INFINITY, power)
}

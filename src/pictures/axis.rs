//! An axis takes a range of values. It gives each value's position as a fraction of its length, and ticks at
//! round numbers. Both kinds of output use it.

/// Below this share of their size, values differ by too few digits to be told apart by ticks.
const MIN_RELATIVE_SPAN: f64 = 1e-13;
const MIN_SPAN: f64 = 1e-300;

#[derive(Clone, Copy)]
pub struct Axis {
    pub low: f64,
    pub high: f64,
    is_integer: bool,
    is_reversed: bool,
}

pub struct Tick {
    pub fraction: f64,
    pub text: String,
}

impl Axis {
    /// Widens a range that is a single value, or absent.
    pub fn new(range: Option<(f64, f64)>) -> Axis {
        let (low, high) = range.unwrap_or((0.0, 1.0));
        let axis = Axis { low, high, is_integer: false, is_reversed: false };
        let size = low.abs().max(high.abs());
        if high - low > (size * MIN_RELATIVE_SPAN).max(MIN_SPAN) {
            return axis;
        }
        axis.widened(if size > MIN_SPAN { size * 0.05 } else { 0.5 })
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
    fn half_span(self) -> f64 {
        self.high / 2.0 - self.low / 2.0
    }

    /// From 0 at the left or the bottom, to 1.
    pub fn fraction(self, value: f64) -> f64 {
        let fraction = (value / 2.0 - self.low / 2.0) / self.half_span();
        if self.is_reversed { 1.0 - fraction } else { fraction }
    }

    /// Multiples of a round step, which cut the axis into `max_intervals` at most.
    fn ticks(self, max_intervals: usize) -> Vec<Tick> {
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
        values.map(|value| Tick { fraction: self.fraction(value), text: text(value) }).collect()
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

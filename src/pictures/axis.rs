//! From values to positions, and round numbers to mark on the way.

/// Below this share of their size, values differ by too few digits to be told apart by ticks.
const FINEST_SPAN: f64 = 1e-13;
const SMALLEST_SPAN: f64 = 1e-300;

#[derive(Clone, Copy)]
pub struct Axis {
    pub low: f64,
    pub high: f64,
    is_whole: bool,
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
        let axis = Axis { low, high, is_whole: false, is_reversed: false };
        let size = low.abs().max(high.abs());
        match high - low > (size * FINEST_SPAN).max(SMALLEST_SPAN) {
            true => axis,
            false => axis.widened(if size > SMALLEST_SPAN { size * 0.05 } else { 0.5 }),
        }
    }

    pub fn of_pixels(count: usize) -> Axis {
        Axis::new(Some((-0.5, count as f64 - 0.5))).whole(true)
    }

    /// Keeps ticks to whole numbers.
    pub fn whole(self, is_whole: bool) -> Axis {
        Axis { is_whole, ..self }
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

    /// Multiples of 1, 2 or 5 times a power of ten, which cut the axis into `most` parts at most.
    fn ticks(self, most: usize) -> Vec<Tick> {
        let least_step = (self.half_span() / most as f64 * 2.0).max(if self.is_whole { 1.0 } else { 0.0 });
        let power = least_step.min(f64::MAX).log10().floor() as i32;
        let (step, power) = [(1.0, power), (2.0, power), (5.0, power), (1.0, power + 1)]
            .map(|(digit, power)| (digit * libm::exp10(power.into()), power))
            .into_iter()
            .find(|(step, _)| *step >= least_step * 0.999)
            .unwrap_or((f64::INFINITY, power));
        let largest_power = self.low.abs().max(self.high.abs()).log10().floor() as i32;
        let text = |value: f64| match largest_power {
            -4..7 => format!("{value:.*}", (-power).max(0) as usize),
            _ if value == 0.0 => "0".into(),
            _ => format!("{value:.*e}", (largest_power - power).max(0) as usize),
        };
        let multiples = (self.low / step - 1e-9).ceil() as i64..=(self.high / step + 1e-9).floor() as i64;
        let values = multiples.map(|multiple| multiple as f64 * step).filter(|value| value.is_finite());
        values.map(|value| Tick { fraction: self.fraction(value), text: text(value) }).collect()
    }

    /// As many ticks as stay apart along `length`, where each text takes `room`.
    pub fn ticks_that_fit(self, most_parts: usize, length: f64, room: impl Fn(&str) -> f64) -> Vec<Tick> {
        let are_apart = |ticks: &Vec<Tick>| {
            ticks.windows(2).all(|pair| {
                (pair[1].fraction - pair[0].fraction).abs() * length
                    >= room(&pair[0].text).max(room(&pair[1].text))
            })
        };
        let mut choices = (1..=most_parts).rev().map(|most| self.ticks(most));
        choices.find(are_apart).unwrap_or_default()
    }
}

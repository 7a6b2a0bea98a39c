//! A histogram takes an array, and counts its finite values in bins of equal width.

use super::{Axis, AxisOptions, finite_range, numbers, warn_of_non_finite};
use crate::array::Array;
use crate::console::Console;
use crate::error::{Result, bail};

const MAX_BINS: usize = 1000;
const MAX_AUTO_BINS: f64 = 50.0;
/// Past this, a float cannot hold the edge halfway between two integers.
const MAX_INTEGER: f64 = 1e12;

pub struct Histogram {
    range: Axis,
    pub(super) counts: Vec<usize>,
    y_axis: AxisOptions,
}

impl Histogram {
    pub fn new(
        array: &Array,
        bins: Option<usize>,
        y_axis: AxisOptions,
        console: &Console,
    ) -> Result<Histogram> {
        if let Some(bins) = bins.filter(|bins| !(1..=MAX_BINS).contains(bins)) {
            bail!("`bins` must be from 1 to {MAX_BINS}, not {bins}");
        }
        let mut values = numbers(array)?;
        values.retain(|value| value.is_finite());
        warn_of_non_finite(console, array.len() - values.len(), array.len());
        let extremes = finite_range(values.iter().copied());
        let are_integers = values.iter().all(|value| value.fract() == 0.0 && value.abs() < MAX_INTEGER);
        let rice_rule = (2.0 * (values.len() as f64).cbrt()).ceil().clamp(1.0, MAX_AUTO_BINS);
        let (range, bins) = match (bins, extremes) {
            // Bins that held unequal shares of the integers would show a comb that the data has not.
            (None, Some((low, high))) if are_integers => {
                let span = high - low + 1.0;
                let width = if span <= MAX_AUTO_BINS { 1.0 } else { (span / rice_rule).ceil() };
                let bins = (span / width).ceil();
                (Axis::new(Some((low - 0.5, low - 0.5 + bins * width))).integer(true), bins as usize)
            }
            _ => (Axis::new(extremes), bins.unwrap_or(rice_rule as usize)),
        };
        let mut counts = vec![0; bins];
        for value in values {
            // A value on an edge belongs to the bin above, however the division rounds.
            let bin = (range.fraction(value) * bins as f64 + 1e-10) as usize;
            counts[bin.min(bins - 1)] += 1;
        }
        Ok(Histogram { range, counts, y_axis })
    }

    pub(super) fn axes(&self) -> [Axis; 2] {
        let tallest = self.counts.iter().copied().fold(1, usize::max);
        // A log axis starts where a count of 1 still has a bar.
        let range = if self.y_axis.can_show(0.0) {
            (0.0, tallest as f64 * 1.05)
        } else {
            (0.6, tallest as f64 * 1.5)
        };
        [self.range, Axis::scaled(Some(range), self.y_axis).integer(true)]
    }
}

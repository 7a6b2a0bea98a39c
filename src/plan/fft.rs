//! A Fourier transform as passes of Stockham's FFT, for a device whose work-groups share local memory.
//!
//! A pass splits each line into short transforms that fit there. So a short line takes one pass, and a long one a pass
//! for each of a few large factors. A length with a large prime factor becomes a convolution with a chirp, at a longer
//! length that has none (Bluestein's algorithm). An inverse transform is the forward one between two conjugations.

use super::AxisView;

/// A larger prime has no butterfly, since that takes registers in proportion to it, and work to its square.
const MAX_PRIME: usize = 31;

/// Buffers: what its [`FftInput`] names, then the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FftPass {
    /// Of the whole transform, padded if it is Bluestein's. A complex number counts as one element.
    pub lines: AxisView,
    /// The length of the short transforms.
    pub radix: usize,
    /// The product of the earlier passes' radices.
    pub done: usize,
    /// The length of the user's signal.
    pub len: usize,
    pub input: FftInput,
    /// How the user's result is stored, if this pass writes it.
    pub output: Option<Samples>,
    pub is_inverse: bool,
    /// The float64 that the user's result is multiplied by.
    pub scale_bits: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftInput {
    /// The user's.
    Signal(Samples),
    PreviousPass,
    /// Bluestein's filter, which needs no buffer.
    Chirp,
    /// Of two spectra: those of the lines, and the filter's.
    Product,
}

/// How a line is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Samples {
    Complex,
    Real,
    /// The frequencies of a real signal that are not negative.
    HalfSpectrum,
}

impl Samples {
    /// The elements that stand for a line of `len` points.
    pub fn stored_len(self, len: usize) -> usize {
        if self == Samples::HalfSpectrum { len / 2 + 1 } else { len }
    }

    /// The floats in each element.
    pub fn parts(self) -> usize {
        if self == Samples::Real { 1 } else { 2 }
    }
}

impl FftPass {
    /// Neighbouring lines that a group takes at least, if they are strided, so that it moves whole pieces of memory.
    pub const MIN_STRIDED_LINES: usize = 8;

    /// How many short transforms it makes.
    pub fn short_lines(&self) -> usize {
        self.lines.size() / self.radix
    }

    /// The elements of a line in the first buffer, and the floats in each.
    pub fn input_line(&self) -> [usize; 2] {
        match self.input {
            FftInput::Signal(samples) => [samples.stored_len(self.len), samples.parts()],
            _ => [self.lines.len, 2],
        }
    }

    /// The same for the output.
    pub fn output_line(&self) -> [usize; 2] {
        self.output.map_or([self.lines.len, 2], |samples| [samples.stored_len(self.len), samples.parts()])
    }

    /// The floats that it writes.
    pub fn output_len(&self) -> usize {
        self.lines.count() * self.output_line().iter().product::<usize>()
    }
}

/// The length that a signal is transformed at: its own, or one that leaves room for Bluestein's convolution.
pub(super) fn padded_len(len: usize) -> usize {
    if prime_factors(len).is_some() {
        return len;
    }
    // Few lengths are used, since each is another kernel.
    let needed = 2 * len - 1;
    let eighth = needed.next_power_of_two() / 8;
    [5, 6, 8].map(|eighths| eighths * eighth).into_iter().find(|&padded| padded >= needed).expect("8 do")
}

/// The radix of each pass, where a group holds up to `max_points`.
pub(super) fn pass_radices(lines: &AxisView, max_points: usize) -> Vec<usize> {
    let lines_at_once = lines.inner.min(FftPass::MIN_STRIDED_LINES);
    if lines.len * lines_at_once <= max_points {
        return vec![lines.len];
    }
    even_factors(lines.len, max_points / FftPass::MIN_STRIDED_LINES)
}

/// Few and nearly equal factors, the largest first. Only a prime exceeds `limit`.
pub fn even_factors(number: usize, limit: usize) -> Vec<usize> {
    let primes = prime_factors(number).expect("the length was padded");
    let deal = |count: usize| {
        let mut factors = vec![1; count];
        for &prime in primes.iter().rev() {
            *factors.iter_mut().min().expect("there is one") *= prime;
        }
        factors.sort_unstable_by(|a, b| b.cmp(a));
        factors
    };
    let is_allowed = |factor: &usize| *factor <= limit || primes.contains(factor);
    (1..).map(deal).find(|factors| factors.iter().all(is_allowed)).expect("the primes themselves are")
}

/// In rising order. `None` if one is too large for a butterfly.
fn prime_factors(mut number: usize) -> Option<Vec<usize>> {
    let mut primes = Vec::new();
    for divisor in 2..=MAX_PRIME {
        while number.is_multiple_of(divisor) {
            primes.push(divisor);
            number /= divisor;
        }
    }
    (number == 1).then_some(primes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn factors_are_few_and_even() {
        assert_eq!(even_factors(1000, 16), [10, 10, 10]);
        assert_eq!(even_factors(1 << 20, 1024), [1024, 1024]);
        assert_eq!(even_factors(31 * 12, 16), [31, 12]);
        assert_eq!(even_factors(1, 16), [1]);
    }

    #[test]
    fn only_a_large_prime_factor_needs_padding() {
        assert_eq!([1, 1001, 37, 1009, 1_000_003].map(padded_len), [1, 1001, 80, 2048, 1 << 21]);
    }
}

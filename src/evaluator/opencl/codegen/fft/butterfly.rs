//! Writes a butterfly: the discrete Fourier transform of a few points in registers, as straight-line code.

use std::f64::consts::TAU;

use crate::array::ComputeType;
use crate::evaluator::opencl::codegen::c;
use crate::evaluator::opencl::codegen::template::Code;

/// The function `${kernel}_butterfly_RADIX`, which transforms an array in place.
pub fn function(radix: usize, compute_type: ComputeType) -> Code {
    let mut writer = Writer { compute_type, statements: Vec::new() };
    let inputs: Vec<String> = (0..radix).map(|leg| writer.define(format!("values[{leg}]"))).collect();
    let outputs = writer.transform(&inputs);
    writer
        .statements
        .extend(outputs.iter().enumerate().map(|(leg, name)| format!("values[{leg}] = {name};")));

    let mut code = Code::default();
    code.push_str("INLINE void ");
    code.push_name();
    let body = writer.statements.join("\n    ");
    code.push_str(&format!("_butterfly_{radix}({}2 *values) {{\n    {body}\n}}\n", writer.real()));
    code
}

/// Its methods take and give the names of complex values.
struct Writer {
    compute_type: ComputeType,
    statements: Vec<String>,
}

impl Writer {
    fn real(&self) -> &'static str {
        c::value_type(self.compute_type)
    }

    fn literal(&self, value: f64) -> String {
        c::float_literal(self.compute_type, value)
    }

    fn define(&mut self, expression: String) -> String {
        let name = format!("z{}", self.statements.len());
        self.statements.push(format!("const {}2 {name} = {expression};", self.real()));
        name
    }

    fn sum_and_difference(&mut self, a: &str, b: &str) -> [String; 2] {
        [self.define(format!("{a} + {b}")), self.define(format!("{a} - {b}"))]
    }

    fn transform(&mut self, inputs: &[String]) -> Vec<String> {
        let len = inputs.len();
        // Splitting by four leaves more twiddle factors that need no multiplication.
        let factor = [4].into_iter().chain(2..len).find(|&factor| factor < len && len.is_multiple_of(factor));
        match (inputs, factor) {
            ([_], _) => inputs.to_vec(),
            ([a, b], _) => self.sum_and_difference(a, b).into(),
            (_, Some(factor)) => self.cooley_tukey(inputs, factor),
            (_, None) => self.odd_prime(inputs),
        }
    }

    /// Decimation in time, into `count` interleaved parts.
    fn cooley_tukey(&mut self, inputs: &[String], count: usize) -> Vec<String> {
        let len = inputs.len();
        let part = |first: usize| -> Vec<String> { inputs[first..].iter().step_by(count).cloned().collect() };
        let spectra: Vec<Vec<String>> = (0..count).map(|first| self.transform(&part(first))).collect();

        let mut outputs = vec![String::new(); len];
        for frequency in 0..len / count {
            let rotate = |first: usize| self.rotated(&spectra[first][frequency], first * frequency, len);
            let column: Vec<String> = (0..count).map(rotate).collect();
            for (block, output) in self.transform(&column).into_iter().enumerate() {
                outputs[block * len / count + frequency] = output;
            }
        }
        outputs
    }

    /// Multiplies by `exp(-2 pi i steps / len)`.
    fn rotated(&mut self, value: &str, steps: usize, len: usize) -> String {
        let real = self.real();
        if steps == 0 {
            return value.into();
        }
        if 4 * steps == len {
            return self.define(format!("times_minus_i_{real}({value})"));
        }
        let [cosine, sine] = unit_root(steps, len);
        let factor = format!("({real}2)({}, {})", self.literal(cosine), self.literal(-sine));
        self.define(format!("complex_mul_{real}({value}, {factor})"))
    }

    /// Opposite points share a cosine and a sine, and so do opposite frequencies.
    fn odd_prime(&mut self, inputs: &[String]) -> Vec<String> {
        let len = inputs.len();
        let real = self.real();
        let pairs: Vec<[String; 2]> = (1..=len / 2)
            .map(|point| self.sum_and_difference(&inputs[point], &inputs[len - point]))
            .collect();
        let total = pairs.iter().fold(inputs[0].clone(), |total, [sum, _]| format!("{total} + {sum}"));

        let mut outputs = vec![self.define(total); len];
        for frequency in 1..=len / 2 {
            let mut even = inputs[0].clone();
            let mut odd = format!("({real}2)0");
            for (point, [sum, difference]) in (1..).zip(&pairs) {
                let [cosine, sine] = unit_root(point * frequency % len, len).map(|part| self.literal(part));
                even = self.define(format!("fma({sum}, ({real}2)({cosine}), {even})"));
                odd = self.define(format!("fma({difference}, ({real}2)({sine}), {odd})"));
            }
            let odd = self.define(format!("times_minus_i_{real}({odd})"));
            [outputs[frequency], outputs[len - frequency]] = self.sum_and_difference(&even, &odd);
        }
        outputs
    }
}

/// The cosine and the sine of `steps / len` turns.
fn unit_root(steps: usize, len: usize) -> [f64; 2] {
    // A smaller angle has a smaller rounding error.
    let turns = if 2 * steps > len { -((len - steps) as f64) } else { steps as f64 } / len as f64;
    let (sine, cosine) = (TAU * turns).sin_cos();
    [cosine, sine]
}

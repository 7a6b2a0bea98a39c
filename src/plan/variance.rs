//! Lets sums of deviations and of their squares be split, so that a variance reads its data from memory once.
//!
//! About any pivot `p`, `Σ(x - c)² = Σ(x - p)² + (p - c)(2 Σ(x - p) + n (p - c))`. Each segment takes its own
//! mean for the pivot, so nothing cancels, and its second pass finds the segment in the cache. If `x` is
//! scaled by what a whole row decides, each segment takes its own scale too.

use super::code::Code;
use super::{Inst, Kernel, Level, Opcode, Reg};
use crate::array::{ComputeType, Scalar};
use crate::graph::{Binary, Reduction, SquareScales};

/// Keeps the sum of a segment finite, since one that has a second pass is shorter than its reciprocal.
const SHRINK: f64 = 1.0 / 16384.0;

/// A reduction that is the sum of `x * scale - centre` or of its square, where only `x` varies along a row.
pub struct DeviationSum {
    x: Reg,
    scale: Option<Reg>,
    centre: Reg,
    is_squared: bool,
}

/// A segment's count, its pivot, the sums of its deviations and of their squares, and the unit of those.
pub type Moments = [Reg; 5];

impl DeviationSum {
    pub fn recognise(kernel: &Kernel, reduction: Reg) -> Option<DeviationSum> {
        let insts = kernel.insts();
        let operands_of = |reg: Reg, op: Binary| match insts[reg].args[..] {
            [left, right] if insts[reg].opcode == Opcode::Binary(op) => Some([left, right]),
            _ => None,
        };
        let needs_a_reduction = |reg: Reg| kernel.code.depends_on(reg, Inst::is_reduction);
        let total = &insts[reduction];
        if total.opcode != Opcode::Reduce(Reduction::Sum) || !total.compute_type.is_float() {
            return None;
        }
        let factors = operands_of(total.args[0], Binary::Mul).filter(|[left, right]| left == right);
        let deviation = factors.map_or(total.args[0], |[deviation, _]| deviation);
        let [mut x, centre] = operands_of(deviation, Binary::Sub)?;
        let mut scale = None;
        if needs_a_reduction(x) {
            let [unscaled, factor] = operands_of(x, Binary::Mul)?;
            x = unscaled;
            scale = Some(factor);
        }
        let levels = kernel.levels();
        let only_x_varies = scale.into_iter().chain([centre]).all(|reg| levels[reg] != Level::Element);
        let sum = DeviationSum { x, scale, centre, is_squared: factors.is_some() };
        (only_x_varies && !needs_a_reduction(x)).then_some(sum)
    }

    /// Emits a segment's moments into a copy of the kernel's code.
    pub fn segment_moments(&self, code: &mut Code) -> Moments {
        let compute_type = code.0[self.x].compute_type;
        let one = literal(code, 1.0, compute_type);
        let count = sum(code, one);
        let mut x = self.x;
        let mut unit = one;
        let pivot = if self.scale.is_some() {
            let scale = segment_scale(code, x);
            // The reciprocal is exact, and spares the kernel that combines segments a division for each.
            unit = binary(code, Binary::Div, one, scale);
            let shrink = literal(code, SHRINK, compute_type);
            let shrunk = binary(code, Binary::Mul, x, shrink);
            let total = sum(code, shrunk);
            let shrunk_mean = binary(code, Binary::Div, total, count);
            let growth = binary(code, Binary::Div, scale, shrink);
            x = binary(code, Binary::Mul, x, scale);
            binary(code, Binary::Mul, shrunk_mean, growth)
        } else {
            let total = sum(code, x);
            binary(code, Binary::Div, total, count)
        };
        let deviation = binary(code, Binary::Sub, x, pivot);
        let square = binary(code, Binary::Mul, deviation, deviation);
        [count, pivot, sum(code, deviation), sum(code, square), unit]
    }

    /// Emits a segment's term of the whole sum. `renamed` gives the kernel's registers in `code`.
    pub fn segment_term(&self, code: &mut Code, moments: Moments, renamed: &[Reg]) -> Reg {
        let [count, mut pivot, mut deviations, mut squares, unit] = moments;
        if let Some(scale) = self.scale {
            let ratio = binary(code, Binary::Mul, renamed[scale], unit);
            pivot = binary(code, Binary::Mul, pivot, ratio);
            deviations = binary(code, Binary::Mul, deviations, ratio);
            squares = binary(code, Binary::Mul, squares, ratio);
            squares = binary(code, Binary::Mul, squares, ratio);
        }
        let shift = binary(code, Binary::Sub, pivot, renamed[self.centre]);
        let total_shift = binary(code, Binary::Mul, count, shift);
        if !self.is_squared {
            return binary(code, Binary::Add, deviations, total_shift);
        }
        let twice_deviations = binary(code, Binary::Add, deviations, deviations);
        let slope = binary(code, Binary::Add, twice_deviations, total_shift);
        let correction = binary(code, Binary::Mul, shift, slope);
        binary(code, Binary::Add, squares, correction)
    }
}

/// Emits the power of two that keeps the squares of a segment in range.
fn segment_scale(code: &mut Code, x: Reg) -> Reg {
    let compute_type = code.0[x].compute_type;
    let SquareScales { small, up, big, down, .. } = SquareScales::of(compute_type);
    let square = binary(code, Binary::Mul, x, x);
    let squares = sum(code, square);
    let mut scale = literal(code, down, compute_type);
    for (bound, scale_below) in [(big, 1.0), (small, up)] {
        let bound = literal(code, bound, compute_type);
        let scale_below = literal(code, scale_below, compute_type);
        let is_below =
            code.push(Inst::new(Opcode::Binary(Binary::Less), ComputeType::I32, &[squares, bound]));
        scale = code.push(Inst::new(Opcode::Select, compute_type, &[is_below, scale_below, scale]));
    }
    scale
}

fn literal(code: &mut Code, value: f64, compute_type: ComputeType) -> Reg {
    code.push(Inst::new(Opcode::Literal(Scalar::Float(value).bits(compute_type)), compute_type, &[]))
}

fn binary(code: &mut Code, op: Binary, left: Reg, right: Reg) -> Reg {
    code.push(Inst::new(Opcode::Binary(op), code.0[left].compute_type, &[left, right]))
}

fn sum(code: &mut Code, term: Reg) -> Reg {
    code.push(Inst::new(Opcode::Reduce(Reduction::Sum), code.0[term].compute_type, &[term]))
}

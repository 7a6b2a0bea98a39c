//! Lets a sum of squared deviations be split, so that a variance reads its data from memory once.
//!
//! About any pivot `p`, `Σ(x - c)² = Σ(x - p)² + (p - c)(2 Σ(x - p) + n (p - c))`. Each segment takes its own
//! mean for the pivot, so nothing cancels, and its second pass finds the segment in the cache.

use super::code::Code;
use super::{Inst, Kernel, Level, Opcode, Reg};
use crate::graph::{Binary, Reduction};

/// A reduction that is `Σ(x - centre)²`, with a centre that is the same all along a row.
pub struct SquaredDeviations {
    pub x: Reg,
    pub centre: Reg,
}

impl SquaredDeviations {
    pub fn recognise(kernel: &Kernel, reduction: Reg) -> Option<SquaredDeviations> {
        let insts = kernel.insts();
        let operands_of = |reg: Reg, op: Binary| match insts[reg].args[..] {
            [left, right] if insts[reg].opcode == Opcode::Binary(op) => Some([left, right]),
            _ => None,
        };
        let total = &insts[reduction];
        if total.opcode != Opcode::Reduce(Reduction::Sum) || !total.compute_type.is_float() {
            return None;
        }
        let [deviation, _] = operands_of(total.args[0], Binary::Mul).filter(|[left, right]| left == right)?;
        let [x, centre] = operands_of(deviation, Binary::Sub)?;

        let x_needs = kernel.code.needed_by([x]);
        let x_needs_a_reduction =
            insts.iter().zip(x_needs).any(|(inst, needed)| needed && inst.is_reduction());
        let centre_varies = kernel.levels()[centre] == Level::Element;
        (!x_needs_a_reduction && !centre_varies).then_some(SquaredDeviations { x, centre })
    }
}

/// Emits a segment's moments: its count, its pivot, and the sums of its deviations and of their squares.
pub fn segment_moments(code: &mut Code, x: Reg) -> [Reg; 4] {
    let compute_type = code.0[x].compute_type;
    let one = code.push(Inst::new(Opcode::number(1, compute_type), compute_type, &[]));
    let count = sum(code, one);
    let total = sum(code, x);
    let pivot = binary(code, Binary::Div, total, count);
    let deviation = binary(code, Binary::Sub, x, pivot);
    let square = binary(code, Binary::Mul, deviation, deviation);
    [count, pivot, sum(code, deviation), sum(code, square)]
}

/// Emits a segment's term of the whole sum, from its [`segment_moments`].
pub fn segment_term(code: &mut Code, [count, pivot, deviations, squares]: [Reg; 4], centre: Reg) -> Reg {
    let shift = binary(code, Binary::Sub, pivot, centre);
    let twice_deviations = binary(code, Binary::Add, deviations, deviations);
    let total_shift = binary(code, Binary::Mul, count, shift);
    let slope = binary(code, Binary::Add, twice_deviations, total_shift);
    let correction = binary(code, Binary::Mul, shift, slope);
    binary(code, Binary::Add, squares, correction)
}

fn binary(code: &mut Code, op: Binary, left: Reg, right: Reg) -> Reg {
    code.push(Inst::new(Opcode::Binary(op), code.0[left].compute_type, &[left, right]))
}

fn sum(code: &mut Code, term: Reg) -> Reg {
    code.push(Inst::new(Opcode::Reduce(Reduction::Sum), code.0[term].compute_type, &[term]))
}

//! Lets a sum of squared deviations be split into segments, so that a variance reads its data from memory once.
//!
//! About any pivot `p`, `Σ(x - c)² = Σ(x - p)² + (p - c)(2 Σ(x - p) + n (p - c))`. Each segment takes its own
//! mean for the pivot, so nothing cancels, and its second sweep finds the segment in the cache.

use super::code::Code;
use super::{Inst, Kernel, Level, Opcode, Pass, Reg};
use crate::array::Scalar;
use crate::graph::{Binary, Reduction};

/// The `x` and `c` of a reduction that is `Σ(x - c)²`, with `c` the same all along a row.
pub fn deviation(kernel: &Kernel, reduction: Reg) -> Option<[Reg; 2]> {
    let lines = kernel.insts();
    let operands = |reg: Reg, op: Binary| match lines[reg].args[..] {
        [a, b] if lines[reg].opcode == Opcode::Binary(op) => Some([a, b]),
        _ => None,
    };
    let total = &lines[reduction];
    let [difference, _] = operands(total.args[0], Binary::Mul).filter(|[a, b]| a == b)?;
    let [x, centre] = operands(difference, Binary::Sub)?;
    let is_first_hand = |(needed, line): (bool, &Inst)| !needed || !matches!(line.opcode, Opcode::Reduce(_));
    let fits = total.opcode == Opcode::Reduce(Reduction::Sum)
        && total.compute_type.is_float()
        && kernel.levels()[centre] != Level::Element
        && kernel.code.needed_by([x]).into_iter().zip(lines).all(is_first_hand);
    fits.then_some([x, centre])
}

/// Whether a later sweep only sums squared deviations.
pub fn only_spreads(kernel: &Kernel, pass: &Pass) -> bool {
    pass.stores.is_empty() && pass.reductions.iter().all(|&reg| deviation(kernel, reg).is_some())
}

fn apply(code: &mut Code, op: Binary, a: Reg, b: Reg) -> Reg {
    code.push(Inst::new(Opcode::Binary(op), code.0[a].compute_type, &[a, b]))
}

/// A segment's count, pivot, and sums of deviations and of their squares.
pub fn moments(code: &mut Code, x: Reg) -> [Reg; 4] {
    let compute_type = code.0[x].compute_type;
    let sum =
        |code: &mut Code, term| code.push(Inst::new(Opcode::Reduce(Reduction::Sum), compute_type, &[term]));
    let one = code.push(Inst::new(Opcode::Literal(Scalar::Int(1).bits(compute_type)), compute_type, &[]));
    let (count, total) = (sum(code, one), sum(code, x));
    let pivot = apply(code, Binary::Div, total, count);
    let deviation = apply(code, Binary::Sub, x, pivot);
    let square = apply(code, Binary::Mul, deviation, deviation);
    [count, pivot, sum(code, deviation), sum(code, square)]
}

/// A segment's share of the whole, from its [`moments`].
pub fn share(code: &mut Code, [count, pivot, first, second]: [Reg; 4], centre: Reg) -> Reg {
    let gap = apply(code, Binary::Sub, pivot, centre);
    let (twice, all) = (apply(code, Binary::Add, first, first), apply(code, Binary::Mul, count, gap));
    let slope = apply(code, Binary::Add, twice, all);
    let correction = apply(code, Binary::Mul, gap, slope);
    apply(code, Binary::Add, second, correction)
}

//! Which values a kernel of several sweeps keeps in registers, so that it reads each row only once.

use crate::plan::{Kernel, Level, Opcode, Pass, Reg};

/// What one sweep does for each element.
pub struct Sweep {
    /// Taken from an earlier sweep.
    pub recalled: Vec<Reg>,
    pub computed: Vec<Reg>,
    /// Left for a later one.
    pub kept: Vec<Reg>,
}

impl Sweep {
    /// A sweep that computes all that it needs.
    pub fn afresh(pass: &Pass) -> Sweep {
        Sweep { recalled: Vec::new(), computed: pass.elements.clone(), kept: Vec::new() }
    }
}

/// One sweep for each pass, and the most bytes that are kept for an element at once.
pub fn sweeps(kernel: &Kernel, passes: &[Pass]) -> (Vec<Sweep>, usize) {
    let (lines, levels) = (kernel.insts(), kernel.levels());
    let mut is_cheap: Vec<bool> = Vec::with_capacity(lines.len());
    for (line, level) in lines.iter().zip(&levels) {
        is_cheap.push(match &line.opcode {
            _ if *level != Level::Element => true,
            Opcode::Load(_, layout) => layout.footprint(&kernel.dims) < kernel.size(),
            _ => line.cost() <= 1 && line.args.iter().all(|&arg| is_cheap[arg]),
        });
    }
    // For each value, the sweep that made it and the last that takes it.
    let mut lives: Vec<Option<(usize, usize)>> = vec![None; lines.len()];
    let mut sweeps = Vec::new();
    for (number, pass) in passes.iter().enumerate() {
        let mut needed = vec![false; lines.len()];
        pass.reductions.iter().for_each(|&reg| needed[lines[reg].args[0]] = true);
        pass.stores.iter().for_each(|&store| needed[kernel.stores[store].value] = true);
        let mut sweep = Sweep { recalled: Vec::new(), computed: Vec::new(), kept: Vec::new() };
        for &reg in pass.elements.iter().rev() {
            match &mut lives[reg] {
                _ if !needed[reg] => {}
                Some((_, last)) => {
                    *last = number;
                    sweep.recalled.push(reg);
                }
                life => {
                    *life = (!is_cheap[reg]).then_some((number, number));
                    lines[reg].args.iter().for_each(|&arg| needed[arg] = true);
                    sweep.computed.insert(0, reg);
                }
            }
        }
        sweeps.push(sweep);
    }
    let mut bytes = vec![0; passes.len()];
    for (reg, (first, last)) in lives.into_iter().enumerate().filter_map(|(reg, life)| Some((reg, life?))) {
        sweeps[first].kept.extend((last > first).then_some(reg));
        bytes[first..last].iter_mut().for_each(|bytes| *bytes += lines[reg].compute_type.dtype().width());
    }
    (sweeps, bytes.into_iter().max().unwrap_or(0))
}

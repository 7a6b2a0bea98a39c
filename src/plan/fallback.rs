//! Finds the reductions that only one arm of a select needs, so that a device can skip them for rows that choose
//! the other arm. Means and norms have such a fallback: they sum again at another scale, in case the plain sum
//! overflows.
//!
//! A kernel that is split learns the choice only after it has summed every segment. So before the split, its
//! fallbacks move to a kernel of their own, which knows the choice from the start.

use super::{BufferSpec, Inst, Kernel, Layout, Level, Opcode, Pass, Reg, Store};

/// A row meets it if the truth of `flag` is `arm`.
#[derive(Clone, Copy)]
pub struct Condition {
    pub flag: Reg,
    pub arm: bool,
}

/// A reduction whose one use is as an arm of `select`.
pub struct Fallback {
    pub reduction: Reg,
    pub select: Reg,
    pub condition: Condition,
}

impl Kernel {
    pub fn fallbacks(&self, levels: &[Level]) -> Vec<Fallback> {
        let insts = self.insts();
        let mut uses = vec![0; insts.len()];
        for reg in insts.iter().flat_map(|inst| inst.args.iter().copied()).chain(self.stored_values()) {
            uses[reg] += 1;
        }
        let mut fallbacks = Vec::new();
        for (select, inst) in insts.iter().enumerate() {
            if inst.opcode != Opcode::Select || levels[select] != Level::Row {
                continue;
            }
            for (reduction, arm) in [(inst.args[1], true), (inst.args[2], false)] {
                // A check must run whether or not its result is chosen.
                let is_checked = || self.code.depends_on(reduction, |inst| inst.opcode == Opcode::Guard);
                if insts[reduction].is_reduction() && uses[reduction] == 1 && !is_checked() {
                    let condition = Condition { flag: inst.args[0], arm };
                    fallbacks.push(Fallback { reduction, select, condition });
                }
            }
        }
        fallbacks
    }
}

/// Parts a kernel of one pass into one that makes its other reductions, and one that makes its fallbacks and
/// its results for each row. `None` unless it has both kinds.
pub fn separate(kernel: &Kernel, buffers: &mut Vec<BufferSpec>) -> Option<[Kernel; 2]> {
    let passes = kernel.passes();
    let fallbacks = kernel.fallbacks(&kernel.levels());
    let mut plain = passes[0].reductions.clone();
    plain.retain(|&reg| fallbacks.iter().all(|fallback| fallback.reduction != reg));
    if fallbacks.is_empty() || plain.is_empty() || passes[1..].iter().any(Pass::sweeps) {
        return None;
    }
    let mut first = kernel.clone();
    first.stores.retain(|store| kernel.level_of(&store.layout) == Level::Element);
    let mut second = Kernel { stores: kernel.row_stores().cloned().collect(), ..kernel.clone() };
    let layout = Layout::contiguous(&kernel.row_dims());
    for value in plain {
        let compute_type = kernel.insts()[value].compute_type;
        let buffer = buffers.len();
        buffers.push(BufferSpec { dtype: compute_type.dtype(), len: kernel.rows() });
        first.stores.push(Store { buffer, layout: layout.clone(), value });
        second.code.0[value] = Inst::new(Opcode::Load(buffer, layout.clone()), compute_type, &[]);
    }
    first.remove_dead_code();
    second.remove_dead_code();
    Some([first, second])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::ComputeType;
    use crate::graph::{Binary, Reduction};
    use crate::plan::split::split_long_reductions;
    use crate::plan::testing::{float_buffers, gpu, host, kernel, load, reduction_count, sum};
    use crate::plan::{Targets, Task};

    /// For each kernel of a long `select(Σx < 0, Σ2x, Σx)`, its reductions and how many of those are fallbacks.
    fn reductions(targets: Targets) -> Vec<(usize, usize)> {
        let x = load(&[1 << 16], 0);
        let mut draft = sum(&x, 0, 1);
        let Task::Fused(Kernel { code, stores, .. }) = &mut draft.task else { unreachable!() };
        let total = stores[0].value;
        let Inst { compute_type, ref args, .. } = code.0[total];
        let term = args[0];
        let twice = code.push(Inst::new(Opcode::Binary(Binary::Add), compute_type, &[term, term]));
        let other = code.push(Inst::new(Opcode::Reduce(Reduction::Sum), compute_type, &[twice]));
        let zero = code.push(Inst::new(Opcode::Literal(0), compute_type, &[]));
        let is_negative =
            code.push(Inst::new(Opcode::Binary(Binary::Less), ComputeType::I32, &[total, zero]));
        stores[0].value = code.push(Inst::new(Opcode::Select, compute_type, &[is_negative, other, total]));

        let drafts = split_long_reductions(vec![draft], &mut float_buffers(&[x.size(), 1]), targets);
        let fallbacks = |kernel: &Kernel| kernel.fallbacks(&kernel.levels()).len();
        drafts.iter().map(|draft| (reduction_count(draft), fallbacks(kernel(draft)))).collect()
    }

    #[test]
    fn the_host_can_skip_each_segment_of_a_fallback() {
        assert_eq!(reductions(&host), [(1, 0), (1, 0), (1, 1), (1, 1)]);
    }

    #[test]
    fn a_gpu_makes_both_sums_from_one_read() {
        assert_eq!(reductions(&gpu), [(2, 0), (2, 1)]);
    }
}

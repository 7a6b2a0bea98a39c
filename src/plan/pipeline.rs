//! A plan, and the order of the passes that build it from a trace and its shapes.

use super::dead_code::{eliminate_dead_code, remove_dead_drafts};
use super::draft::Draft;
use super::footprint::{peak_bytes, traffic_bytes};
use super::lower::{Lowered, Sharing, lower};
use super::{BufferId, BufferSpec, NodeError, NodeId, Step, Targets, Trace};
use super::{
    bundle, copies, fuse, matvec, order, overwrite, parts, schedule, sequence, split, unroll, updates, work,
};
use crate::array::{DeviceId, Dims};

/// What a plan needs to know of an input.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Input {
    pub dims: Dims,
    /// A scalar that is passed to kernels as an argument, with no buffer.
    pub by_value: bool,
}

#[derive(Default)]
pub struct Plan {
    /// The inputs' buffers come first, in order.
    pub buffers: Vec<BufferSpec>,
    pub params: Vec<Param>,
    pub steps: Vec<Step>,
    /// For each step, the position of the first one that does the same work, which may be its own.
    pub first_equal_steps: Vec<usize>,
    /// One for each of the trace's outputs that has a value.
    pub outputs: Vec<Option<(BufferId, Dims)>>,
    /// Each assigned variable's input position, in rising order, with its new value.
    pub updates: Vec<(usize, BufferId)>,
    /// No update gives a variable an input's buffer, or the one that another variable gets.
    pub has_private_updates: bool,
    /// For each update, whether its own kernel keeps the old value after a fault.
    pub restores_itself: Vec<bool>,
    /// From this step on, a variable's own memory may change.
    pub first_in_place_update: Option<usize>,
}

/// A scalar argument of kernels.
#[derive(Clone, Debug)]
pub enum Param {
    /// An input's value.
    Input(usize),
    /// An input's value as the start of a slice, whose last element lies `reach` further along the axis.
    /// A run fails before its first step unless both ends lie within `0..extent`.
    Begin { input: usize, extent: usize, reach: isize, node: NodeId },
    /// A number kept out of the source, so that kernels that differ only in it are one kernel.
    Fixed(i64),
    /// The site of a check that is part of a node's own work. A `{}` in the message stands for the value at fault.
    Site { node: NodeId, message: String },
}

impl Plan {
    /// `dims` and `devices` give each node's shape and place. With `fuse` off, every op is materialised.
    pub fn build(
        trace: &Trace,
        inputs: &[Input],
        dims: &[Dims],
        devices: &[DeviceId],
        targets: Targets,
        fuse: bool,
    ) -> Result<Plan, NodeError> {
        let lowered = |sharing| lower(trace, inputs, dims, devices, targets, fuse, sharing);
        let storing = lowered(Sharing::Store)?;
        let chosen = if fuse {
            let storing = storing.fused(targets);
            // Only fusion shows which shared values reach memory, and in most plans none does.
            let recomputing =
                storing.stores_recomputable().then(|| lowered(Sharing::Recompute)).transpose()?;
            match recomputing.map(|recomputing| recomputing.fused(targets)) {
                Some(recomputing) if recomputing.memory_cost() < storing.memory_cost() => recomputing,
                _ => storing,
            }
        } else {
            storing
        };
        let Lowered { mut plan, mut drafts, results, .. } = chosen;
        if fuse {
            unroll::unroll_small_axes(&mut drafts);
        } else {
            eliminate_dead_code(&mut drafts, &results, plan.buffers.len());
        }
        drafts = split::split_long_reductions(drafts, &mut plan.buffers, targets);
        let olds = updates::old_buffers(&plan, inputs.len());
        let follows_checks = |draft: &Draft| updates::can_keep_old_value(draft, &olds, targets);
        drafts = updates::put_checks_first(drafts, &plan, &follows_checks);
        let launches = if fuse {
            bundle::bundle(drafts, plan.buffers.len(), targets, &follows_checks)
        } else {
            drafts.into_iter().map(|draft| vec![draft]).collect()
        };
        // A result that runs only for its effects is freed like any other value.
        let outputs = plan.outputs.iter().flatten().map(|&(buffer, _)| buffer);
        let lasting: Vec<BufferId> = outputs.chain(plan.updates.iter().map(|&(_, new)| new)).collect();
        plan.steps = schedule::schedule(launches, &plan.buffers, &lasting);
        if !plan.updates.is_empty() {
            updates::mark_updates_in_place(&mut plan, targets);
            updates::mark_restoring_stores(&mut plan, &olds, targets);
        }
        plan.has_private_updates = olds.len() == plan.updates.len();
        overwrite::mark_overwrites(&mut plan, inputs.len(), targets);
        plan.first_equal_steps = work::find_equal_steps(&mut plan.steps);
        if fuse {
            sequence::join_repeated_steps(&mut plan, targets);
        }

        #[cfg(any(test, debug_assertions))]
        if let Err(fault) = plan.verify(inputs.len()) {
            panic!("the planner made an invalid plan: {fault}");
        }
        Ok(plan)
    }
}

impl Lowered {
    fn fused(mut self, targets: Targets) -> Lowered {
        let buffer_count = self.plan.buffers.len();
        remove_dead_drafts(&mut self.drafts, &self.results, buffer_count);
        self.drafts = fuse::fuse(self.drafts, buffer_count, targets);
        eliminate_dead_code(&mut self.drafts, &self.results, buffer_count);
        matvec::fuse_neighbours(&mut self.drafts, &self.results, buffer_count, targets);
        copies::elide_copies(&mut self.drafts, &self.results, buffer_count);
        if parts::merge_parts(&mut self.drafts, buffer_count, targets) {
            eliminate_dead_code(&mut self.drafts, &self.results, buffer_count);
        }
        parts::elide_row_copies(&mut self.drafts, &self.stacks, &self.results, &self.plan.buffers);
        self.drafts = order::lower_peak(self.drafts, &self.results, &self.plan.buffers);
        self
    }

    fn stores_recomputable(&self) -> bool {
        let is_recomputable = |buffer| self.recomputable.binary_search(&buffer).is_ok();
        !self.recomputable.is_empty() && self.drafts.iter().flat_map(Draft::writes).any(is_recomputable)
    }

    fn memory_cost(&self) -> u128 {
        let specs = &self.plan.buffers;
        traffic_bytes(&self.drafts, specs) + peak_bytes(self.drafts.iter(), &self.results, specs)
    }
}

//! Decides whether a `cond` may compute both branches and select one (if-conversion). It then fuses like `where`, and
//! the host need not wait for its predicate. That is so if nothing but a little time could tell the difference.

use std::collections::BTreeMap;

use super::{Op, State, Tensor};
use crate::error::Result;

/// The work that only one branch needs may be this many ops.
const MAX_OPS: usize = 48;
/// A `cond` within a branch counts as this many. The gradient of a deeper nest has decisions anyway.
const OPS_PER_COND: usize = 6;
/// The search for what both branches share gives up after this many nodes.
const MAX_VISITS: usize = 256;
/// Such an op may take this many elements, even for a smaller result.
const SMALL: usize = 1 << 12;

const IF_TRUE: u8 = 1;
const IF_FALSE: u8 = 2;
const ALWAYS: u8 = IF_TRUE | IF_FALSE;

impl Tensor {
    /// Whether it is a `cond` that computes both branches.
    pub fn is_speculative(&self) -> bool {
        matches!(self.state, State::Speculative)
    }

    /// One of two tensors, chosen by this boolean scalar. The other has no effect.
    pub fn cond(&self, if_true: &Tensor, if_false: &Tensor) -> Result<Tensor> {
        Ok(self.lazy_cond(if_true, if_false)?.speculating_if(is_worth_speculating))
    }

    /// The same for branches that are known to be harmless, however much work they rest on.
    pub(super) fn speculative_cond(&self, if_true: &Tensor, if_false: &Tensor) -> Result<Tensor> {
        Ok(self.lazy_cond(if_true, if_false)?.speculating_if(can_select))
    }

    /// For a node that was built again from `original`, on other inputs.
    pub(super) fn speculating_like(self, original: &Tensor) -> Tensor {
        if original.is_speculative() { self.speculating_if(can_select) } else { self }
    }

    fn speculating_if(self, suits: fn(&[Tensor]) -> bool) -> Tensor {
        if !suits(&self.inputs) {
            return self;
        }
        self.graph.add_node(Op::Cond, self.dtype, self.shape.clone(), self.inputs.clone(), State::Speculative)
    }

    /// The inputs that a run computes whenever it computes this node.
    pub fn unconditional_inputs(&self) -> &[Tensor] {
        if self.op == Op::Cond && !self.is_speculative() { &self.inputs[..1] } else { self.computed_inputs() }
    }
}

/// Whether `where` gives what a `cond` of these inputs does.
fn can_select(inputs: &[Tensor]) -> bool {
    let [predicate, if_true, if_false] = inputs else { unreachable!("a cond has three inputs") };
    let is_decided = matches!(predicate.state, State::Constant(_) | State::Number(_));
    let have_values = if_true.has_value && if_false.has_value && !if_true.dtype.is_complex();
    let have_one_shape = if_true.shape == if_false.shape && if_true.shape.size().is_some();
    !is_decided && predicate.shape.rank() == Some(0) && have_values && have_one_shape
}

/// Goes down from the newest node, as a search for a merge base does, and marks each with the cases that need it.
pub(super) fn is_worth_speculating(inputs: &[Tensor]) -> bool {
    if !can_select(inputs) {
        return false;
    }
    let max_size = inputs[1].shape.size().unwrap_or(0).max(SMALL);
    let mut frontier = Frontier::default();
    for (input, cases) in inputs.iter().zip([ALWAYS, IF_TRUE, IF_FALSE]) {
        frontier.mark(input, cases);
    }
    let mut ops = 0;
    for _ in 0..MAX_VISITS {
        let Some((node, cases)) = frontier.pop_unless_all_shared() else { return true };
        if cases != ALWAYS {
            ops += if node.op == Op::Cond { OPS_PER_COND } else { usize::from(!node.op.is_view()) };
            if ops > MAX_OPS || !is_harmless(node, max_size) {
                return false;
            }
        }
        node.unconditional_inputs().iter().for_each(|input| frontier.mark(input, cases));
    }
    false
}

#[derive(Default)]
struct Frontier<'a> {
    /// By id.
    nodes: BTreeMap<u64, (&'a Tensor, u8)>,
    /// How many of them only one branch needs.
    exclusive: usize,
}

impl<'a> Frontier<'a> {
    fn mark(&mut self, node: &'a Tensor, cases: u8) {
        let is_at_hand = matches!(node.op, Op::Constant | Op::Variable | Op::Literal(_) | Op::Size(_));
        if is_at_hand || node.is_stand_in() {
            return;
        }
        let (_, marks) = self.nodes.entry(node.id).or_insert((node, 0));
        self.exclusive -= usize::from(matches!(*marks, IF_TRUE | IF_FALSE));
        *marks |= cases;
        self.exclusive += usize::from(*marks != ALWAYS);
    }

    fn pop_unless_all_shared(&mut self) -> Option<(&'a Tensor, u8)> {
        if self.exclusive == 0 {
            return None;
        }
        let (_, (node, cases)) = self.nodes.pop_last()?;
        self.exclusive -= usize::from(cases != ALWAYS);
        Some((node, cases))
    }
}

/// It is cheap, cannot fail, and needs no feed and no random key.
fn is_harmless(node: &Tensor, max_size: usize) -> bool {
    let is_small = |tensor: &Tensor| tensor.shape.size().is_some_and(|size| size <= max_size);
    let is_checked_offset = |&position: &usize| matches!(node.inputs[position].state, State::Number(_));
    let is_cheap = match node.op {
        Op::Slice(_) => return node.op.host_scalars().iter().all(is_checked_offset) && is_small(node),
        Op::UpdateSlice(_) => node.op.host_scalars().iter().all(is_checked_offset),
        Op::Reduce(..) | Op::SumTo(_) | Op::Normalise(..) | Op::Concat(_) | Op::Surrogate => true,
        _ => node.op.is_elementwise() || node.op.is_view() || node.is_speculative(),
    };
    let is_placed_alike = node.device == node.graph.context().device;
    is_cheap && is_placed_alike && is_small(node) && node.computed_inputs().iter().all(is_small)
}

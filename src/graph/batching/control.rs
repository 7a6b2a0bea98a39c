//! Batches `cond`, and users' ops, which can only be looped over.
//!
//! If each example has its own predicate, both branches are computed and a select chooses. An example is *active* in
//! the branch that it takes. Elsewhere it fails no check, and passes no gradient on.

use rustc_hash::FxHashMap;

use super::Mapped;
use super::rewrite::Rewrite;
use crate::error::{Result, bail, place_of};
use crate::graph::branches::{Branch, Branches};
use crate::graph::{Binary, CustomCall, Extent, Op, Span, Tensor};

/// A loop over a user's op takes a launch for each example.
const MAX_LOOPED_EXAMPLES: usize = 1 << 16;

/// Knows which examples need each node of a formula.
#[derive(Default)]
pub struct Activity {
    branches: Branches,
    /// By id, the innermost branch that holds all uses of a node. It is empty if the formula has no `cond`.
    branch_of: FxHashMap<u64, Branch>,
    masks: FxHashMap<Branch, Option<Tensor>>,
}

impl Activity {
    /// `order` has each node after its inputs.
    pub fn of(outputs: &[Tensor], order: &[&Tensor]) -> Result<Activity> {
        let mut activity = Activity::default();
        if !order.iter().any(|node| node.op == Op::Cond) {
            return Ok(activity);
        }
        let Activity { branches, branch_of, .. } = &mut activity;
        branch_of.extend(outputs.iter().map(|output| (output.id, Branch::ALWAYS)));
        for node in order.iter().rev() {
            let own = branch_of[&node.id];
            for (position, input) in node.inputs.iter().enumerate() {
                let is_side = node.op == Op::Cond && position > 0;
                let branch = if is_side { branches.enter(own, node, position == 1)? } else { own };
                let known = branch_of.entry(input.id).or_insert(branch);
                *known = branches.around_both(*known, branch);
            }
        }
        Ok(activity)
    }

    /// Which examples need a node, or `None` if all do. A walk meets a predicate before its branches.
    pub fn mask(&mut self, node: &Tensor, mapped: &FxHashMap<u64, Mapped>) -> Result<Option<Tensor>> {
        let mut branch = self.branch_of.get(&node.id).copied().unwrap_or(Branch::ALWAYS);
        let mut unknown = Vec::new();
        while !self.masks.contains_key(&branch)
            && let Some((predicate, taken_if, parent)) = self.branches.condition(branch)
        {
            unknown.push((branch, predicate, taken_if));
            branch = parent;
        }
        let mut mask = self.masks.get(&branch).cloned().flatten();
        for (branch, predicate, taken_if) in unknown.into_iter().rev() {
            if let Some(predicate) = mapped.get(&predicate.id).filter(|predicate| predicate.is_batched) {
                let holds = one_for_each(&predicate.tensor)?;
                let is_taken = if taken_if { holds } else { holds.not()? };
                mask = Some(match mask {
                    Some(outer) => outer.and(is_taken)?,
                    None => is_taken,
                });
            }
            self.masks.insert(branch, mask.clone());
        }
        Ok(mask)
    }
}

/// A batch of predicates as a vector.
fn one_for_each(predicates: &Tensor) -> Result<Tensor> {
    predicates.reshape(&[predicates.extent_along(0, 0)])
}

impl Rewrite<'_> {
    pub fn active_at_rank(&self, rank: usize) -> Result<Option<Tensor>> {
        self.active.clone().map(|active| Mapped::batched(active).aligned(rank)).transpose()
    }

    /// A check with a batch axis, which the inactive examples pass too.
    pub fn or_inactive(&self, holds: &Tensor) -> Result<Tensor> {
        match self.active_at_rank(holds.rank()? - 1)? {
            Some(active) => holds.or(active.not()?),
            None => Ok(holds.clone()),
        }
    }

    pub fn guard(&self) -> Result<Tensor> {
        let mut inputs = self.all_aligned()?;
        if let Some(active) = self.active_at_rank(self.node.rank()?)? {
            // What fails must still become a safe index.
            let is_excused = active.or(&inputs[1])?.not()?;
            inputs[0] = is_excused.select(&inputs[0].zero_scalar()?, &inputs[0])?;
            inputs[1] = inputs[1].or(is_excused)?;
        }
        self.rebuild(inputs)
    }

    pub fn arithmetic(&self) -> Result<Tensor> {
        let mut inputs = self.all_aligned()?;
        let is_linear = matches!(self.node.op, Op::Binary(Binary::Add | Binary::Sub));
        if self.node.dtype.is_float()
            && !is_linear
            && let Some(active) = self.active_at_rank(self.node.rank()?)?
        {
            // An inactive example's cotangent is 0, but times an infinite slope that would be NaN.
            for input in inputs.iter_mut().filter(|input| input.dtype.is_float() && input.plain().is_none()) {
                let gated = active.select(input, 0)?;
                *input = input.broadcast_to(&gated.extents())?.with_gradient_of(&gated)?;
            }
        }
        self.rebuild(inputs)
    }

    pub fn cond(&self) -> Result<Mapped> {
        let [predicate, if_true, if_false] = &self.node.inputs[..] else { unreachable!("a cond has these") };
        if !self.is_batched(0) {
            let tensor = self.rebuild([self.input(0).clone(), self.stacked(1)?, self.stacked(2)?])?;
            return Ok(Mapped { is_batched: tensor.has_value, tensor });
        }
        if if_true.volatility.assigns() || if_false.volatility.assigns() {
            bail!("vmap: `{}` differs from example to example, so no branch may assign", predicate.name());
        }
        if !self.node.has_value {
            return self.build(Op::Group, [self.input(1).clone(), self.input(2).clone()]).map(Mapped::shared);
        }
        if !if_true.shape.may_equal(&if_false.shape) {
            bail!(
                "vmap: `{}` differs from example to example, so both branches need one shape, not {} and {}",
                predicate.name(),
                if_true.shape,
                if_false.shape
            );
        }
        let predicates = Mapped::batched(one_for_each(self.input(0))?).aligned(self.node.rank()?)?;
        self.build(Op::Select, [predicates, self.input(1).clone(), self.input(2).clone()])
            .map(Mapped::batched)
    }

    pub fn custom(&self, call: &CustomCall) -> Result<Tensor> {
        let name = call.op.name;
        let graph = &self.node.graph;
        let count = match self.batch.extent {
            Extent::Fixed(count @ 1..=MAX_LOOPED_EXAMPLES) => count,
            _ if call.has_fallback => return self.stacked(call.inputs.len()),
            Extent::Fixed(0) => return self.batch.stack(&Mapped::shared(self.node.full_like(0)?)),
            _ => bail!(
                "vmap: the op `{name}` runs once for each example, so it needs a `fallback` or a known number \
                 of examples, at most {MAX_LOOPED_EXAMPLES}"
            ),
        };
        let place = place_of(self.node.origin.as_ref());
        graph.console.warn_once(
            &format!("vmap {name}"),
            format_args!(
                "{place}vmap: the op `{name}` has no batched form, so it runs once for each example"
            ),
        );
        let result_for = |example: usize| {
            let own = |input: &Mapped| match input.is_batched {
                true => {
                    input.tensor.slice(&[(0, Span::at(graph, example as isize, 1)?)])?.squeeze(Some(&[0]))
                }
                false => Ok(input.tensor.clone()),
            };
            self.rebuild(self.inputs.iter().map(own).collect::<Result<Vec<_>>>()?)?.expand_dims(0)
        };
        Tensor::concat(&(0..count).map(result_for).collect::<Result<Vec<_>>>()?, 0)
    }
}

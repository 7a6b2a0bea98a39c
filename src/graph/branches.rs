//! The tree of `cond` branches that a backward pass has entered. It builds the nodes that choose a value by
//! whether a branch is taken, a few `cond`s each however deep the branch lies.

use rustc_hash::FxHashMap;

use super::Tensor;
use crate::array::{DType, Scalar};
use crate::error::Result;

/// Up to this depth, a choice is nested by the forward pass's own predicates. `vmap` can then tell that both passes
/// are in one branch.
const MAX_NESTED_CHOICES: usize = 8;

/// One side of a `cond`, within the branches around it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Branch(Option<usize>);

impl Branch {
    /// Outside every `cond`.
    pub const ALWAYS: Branch = Branch(None);
}

struct Side {
    predicate: Tensor,
    taken_if: bool,
    /// Its `cond` computes both branches, and so do those that choose by it.
    is_speculative: bool,
    /// Whether this side and all those around it are taken. It computes no predicate of an untaken one.
    is_reached: Tensor,
    parent: Branch,
    /// A farther ancestor, as in Myers' skew-binary lists, so that any is found in logarithmic time.
    jump: Branch,
    depth: usize,
}

#[derive(Default)]
pub struct Branches {
    sides: Vec<Side>,
    /// By the parent, the predicate's id, the side, and whether it is speculative.
    known: FxHashMap<(Branch, u64, bool, bool), Branch>,
}

impl Branches {
    fn side(&self, branch: Branch) -> Option<&Side> {
        branch.0.map(|index| &self.sides[index])
    }

    fn depth(&self, branch: Branch) -> usize {
        self.side(branch).map_or(0, |side| side.depth)
    }

    fn parent(&self, branch: Branch) -> Branch {
        self.side(branch).map_or(branch, |side| side.parent)
    }

    fn jump(&self, branch: Branch) -> Branch {
        self.side(branch).map_or(branch, |side| side.jump)
    }

    /// The predicate, the value of it that takes this branch, and the branch around it.
    pub fn condition(&self, branch: Branch) -> Option<(&Tensor, bool, Branch)> {
        self.side(branch).map(|side| (&side.predicate, side.taken_if, side.parent))
    }

    /// The branch of a `cond` within `parent` that is taken if its predicate equals `taken_if`.
    pub fn enter(&mut self, parent: Branch, cond: &Tensor, taken_if: bool) -> Result<Branch> {
        let predicate = &cond.inputs[0];
        let is_speculative = cond.is_speculative();
        let key = (parent, predicate.id, taken_if, is_speculative);
        if let Some(&branch) = self.known.get(&key) {
            return Ok(branch);
        }
        let flag = |holds| predicate.graph.argument(DType::Bool, Scalar::Bool(holds));
        let mut is_reached = predicate.lazy_cond(&flag(taken_if)?, &flag(!taken_if)?)?;
        if let Some(outer) = self.side(parent) {
            is_reached = outer.is_reached.lazy_cond(&is_reached, &flag(false)?)?;
        }
        let near = self.jump(parent);
        let far = self.jump(near);
        let are_even = self.depth(parent) - self.depth(near) == self.depth(near) - self.depth(far);
        let jump = if are_even { far } else { parent };
        let depth = self.depth(parent) + 1;
        let branch = Branch(Some(self.sides.len()));
        self.sides.push(Side {
            predicate: predicate.clone(),
            taken_if,
            is_speculative,
            is_reached,
            parent,
            jump,
            depth,
        });
        self.known.insert(key, branch);
        Ok(branch)
    }

    /// The innermost branch that holds both: their lowest common ancestor.
    pub fn around_both(&self, mut a: Branch, mut b: Branch) -> Branch {
        while a != b {
            if self.depth(a) < self.depth(b) {
                std::mem::swap(&mut a, &mut b);
            }
            if self.depth(a) > self.depth(b) {
                a = if self.depth(self.jump(a)) >= self.depth(b) { self.jump(a) } else { self.parent(a) };
            } else if self.jump(a) != self.jump(b) {
                a = self.jump(a);
                b = self.jump(b);
            } else {
                a = self.parent(a);
                b = self.parent(b);
            }
        }
        a
    }

    fn choose_at_each_level(
        &self,
        mut branch: Branch,
        outer: Branch,
        value: &Tensor,
        other: &Tensor,
    ) -> Result<Tensor> {
        let mut chosen = value.clone();
        while branch != outer {
            let parent = self.parent(branch);
            chosen = self.choose(branch, parent, &chosen, || Ok(other.clone()))?;
            branch = parent;
        }
        Ok(chosen)
    }

    /// For use within `outer`, which holds `branch`: `value` if `branch` is taken, and else the other.
    pub fn choose(
        &self,
        branch: Branch,
        outer: Branch,
        value: &Tensor,
        otherwise: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self.side(branch).filter(|_| branch != outer) {
            None => Ok(value.clone()),
            Some(_) if (2..=MAX_NESTED_CHOICES).contains(&(self.depth(branch) - self.depth(outer))) => {
                self.choose_at_each_level(branch, outer, value, &otherwise()?)
            }
            Some(side) if side.parent != outer => side.is_reached.lazy_cond(value, &otherwise()?),
            Some(side) => {
                let choose = if side.is_speculative { Tensor::speculative_cond } else { Tensor::cond };
                let other = &otherwise()?;
                if side.taken_if {
                    choose(&side.predicate, value, other)
                } else {
                    choose(&side.predicate, other, value)
                }
            }
        }
    }
}

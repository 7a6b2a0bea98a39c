//! A `Cone` is the part of a graph that a run would compute, back to the nearest values, with an estimate of what
//! each node costs.
//!
//! It borrows its tensors, since a clone would make a node look held.

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::View;
use crate::graph::{Op, Tensor};

/// What an op that cannot be fused away counts as, in elementwise passes over its data.
pub const HEAVY: usize = 16;

pub struct Member<'a> {
    pub tensor: &'a Tensor,
    /// The run takes its kept value.
    pub is_kept: bool,
    pub is_held: bool,
    pub is_root: bool,
    /// It is a quantised tensor or a view of one, whose value would take many times the memory.
    pub is_packed: bool,
    /// In elements. A size that is not known yet is taken to be that of the largest input.
    pub size: usize,
    /// The size of the largest stored tensor that it is computed from.
    pub source_size: usize,
    /// The elementwise steps on the costliest path to it. Views and fills are free.
    pub work: usize,
    /// The passes on the longest path to it through tensors of about its size.
    pub passes: usize,
    pub depth: u32,
    /// Where its inputs end in [`Cone::edges`].
    inputs_end: usize,
}

/// Each member comes after its inputs.
pub struct Cone<'a> {
    pub members: Vec<Member<'a>>,
    /// The position of each root.
    pub roots: Vec<usize>,
    edges: Vec<usize>,
    /// By tensor id.
    positions: FxHashMap<u64, usize>,
}

impl<'a> Cone<'a> {
    pub fn new(roots: impl Iterator<Item = &'a Tensor>, view: View) -> Cone<'a> {
        const USUAL_LEN: usize = 112;
        let mut cone = Cone {
            members: Vec::with_capacity(USUAL_LEN),
            roots: Vec::new(),
            edges: Vec::with_capacity(2 * USUAL_LEN),
            positions: FxHashMap::with_capacity_and_hasher(USUAL_LEN, FxBuildHasher),
        };
        let mut stack = Vec::with_capacity(USUAL_LEN);
        // The positions of the finished inputs of the nodes on the stack.
        let mut finished: Vec<usize> = Vec::with_capacity(USUAL_LEN);
        for root in roots {
            stack.push((root, false));
            while let Some((tensor, inputs_done)) = stack.pop() {
                if !inputs_done && let Some(&position) = cone.positions.get(&tensor.id) {
                    finished.push(position);
                    continue;
                }
                let is_kept = !inputs_done && view.sees(tensor);
                let inputs = if is_kept { &[] } else { tensor.computed_inputs() };
                if inputs_done || inputs.is_empty() {
                    let first_input = finished.len() - inputs.len();
                    cone.edges.extend_from_slice(&finished[first_input..]);
                    finished.truncate(first_input);
                    cone.positions.insert(tensor.id, cone.members.len());
                    finished.push(cone.members.len());
                    cone.add(tensor, is_kept);
                } else {
                    stack.push((tensor, true));
                    stack.extend(inputs.iter().rev().map(|input| (input, false)));
                }
            }
        }
        for &root in &finished {
            cone.members[root].is_root = true;
        }
        cone.roots = finished;
        cone
    }

    pub fn has_loop(&self) -> bool {
        self.members.iter().any(|member| matches!(member.tensor.op, Op::Loop(_)))
    }

    pub fn position_of(&self, tensor: &Tensor) -> usize {
        self.positions[&tensor.id]
    }

    /// The positions of a member's inputs.
    pub fn inputs(&self, position: usize) -> &[usize] {
        let start = position.checked_sub(1).map_or(0, |previous| self.members[previous].inputs_end);
        &self.edges[start..self.members[position].inputs_end]
    }

    /// Its inputs are the last edges.
    fn add(&mut self, tensor: &'a Tensor, is_kept: bool) {
        let start = self.members.last().map_or(0, |previous| previous.inputs_end);
        let inputs = || self.edges[start..].iter().map(|&input| &self.members[input]);
        let largest_input = inputs().map(|input| input.size).max().unwrap_or(1);
        let size = match tensor.kept().filter(|_| is_kept) {
            Some(kept) => kept.value.len(),
            None => tensor.shape.size().unwrap_or(largest_input),
        };
        let mut member = Member {
            tensor,
            is_kept,
            is_held: tensor.is_held() || is_decomposition(tensor),
            is_root: false,
            is_packed: matches!(tensor.op, Op::Unpack(_))
                || (passes_of(&tensor.op) == 0 && inputs().next().is_some_and(|input| input.is_packed)),
            size,
            source_size: size,
            work: 0,
            passes: 0,
            depth: 0,
            inputs_end: self.edges.len(),
        };
        if !member.has_value() {
            member.source_size = 0;
            for input in inputs() {
                member.source_size = member.source_size.max(input.source_size);
                member.work = member.work.max(input.work);
                member.depth = member.depth.max(input.depth + 1);
                if input.size >= size / 2 {
                    member.passes = member.passes.max(input.passes);
                }
            }
            let passes = passes_of(&tensor.op);
            let elements =
                if matches!(tensor.op, Op::Gather { .. }) { size } else { size.max(largest_input) };
            member.work = member.work.saturating_add(passes * elements);
            member.passes += passes;
        }
        self.members.push(member);
    }
}

impl Member<'_> {
    /// The run has nothing to compute for it.
    pub fn has_value(&self) -> bool {
        self.is_kept || self.tensor.op.is_input()
    }
}

/// Its factors may be read one at a time, so it counts as held.
pub fn is_decomposition(tensor: &Tensor) -> bool {
    matches!(tensor.op, Op::Linalg(routine) if routine.is_packed())
}

fn passes_of(op: &Op) -> usize {
    match op {
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Guard | Op::Cast | Op::Gather { .. } => 1,
        Op::Concat(_) | Op::UpdateSlice(_) => 4,
        _ if op.is_costly() => HEAVY,
        _ => 0,
    }
}

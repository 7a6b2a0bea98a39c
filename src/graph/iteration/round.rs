//! One round of a loop as a graph that a session runs again and again. It has only what the wanted results need,
//! slices its own rows, and writes its outputs straight into their stacks.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Loop, LoopResult};
use crate::array::{DType, Shape};
use crate::error::Result;
use crate::graph::substitution::substitute;
use crate::graph::{Extent, Op, Span, Tensor};

/// Each stand-in comes with the position of its tensor among the inputs of the loop's node.
pub struct Round {
    /// The stand-in for the position along the sliced tensors and the stacks.
    pub position: Tensor,
    /// The stand-in for an empty matrix that has as many rows as the stacks have room for.
    pub capacity: Tensor,
    pub carried: Vec<(usize, Tensor)>,
    /// These stand for the whole tensors.
    pub sliced: Vec<(usize, Tensor)>,
    pub captured: Vec<(usize, Tensor)>,
    /// The next value of each carried tensor, and then a stack for each stacked result, in their order.
    pub outputs: Vec<Tensor>,
    pub test: Option<Tensor>,
    pub is_reversed: bool,
}

impl Loop {
    pub fn round_for(&self, results: &[LoopResult]) -> Result<Round> {
        self.position.graph.detached(|| self.build_round(results))
    }

    fn build_round(&self, results: &[LoopResult]) -> Result<Round> {
        let graph = &self.position.graph;
        let used = self.nodes_used_by(results);
        let mut stand_ins = (1..).zip(self.stand_ins().cloned());
        let mut take_used = |count: usize| -> Vec<(usize, Tensor)> {
            stand_ins.by_ref().take(count).filter(|(_, stand_in)| used.contains(&stand_in.id)).collect()
        };
        let mut carried = take_used(self.carried.len());
        let rows = take_used(self.sliced.len());
        let captured = take_used(self.captured.len());

        // Assignments take effect in the order of tracing, so the variables, which are last, lead.
        carried.reverse();
        let mut outputs: Vec<Tensor> =
            carried.iter().map(|(input, _)| self.next[input - 1].clone()).collect();
        let capacity = graph.stand_in(DType::Bool, Shape::from_iter([None, Some(0)]));
        for result in results {
            if let LoopResult::Stacked(value) = result {
                let inputs = [value.0.clone(), self.position.clone(), capacity.clone()];
                let build = || graph.build(Op::StackRow(outputs.len()), value.0.dtype, inputs);
                outputs.push(graph.with_context(|context| context.inherit(&value.0), build)?);
            }
        }

        let mut sliced = Vec::new();
        let mut pairs = Vec::new();
        for (input, row) in &rows {
            let whole = graph.stand_in(row.dtype, row.shape.with_leading(None));
            let span = Span::Counted { begin: self.position.clone(), len: Extent::Fixed(1), step: 1 };
            let build = || whole.slice(&[(0, span)])?.squeeze(Some(&[0]));
            pairs.push((row, graph.with_context(|context| context.inherit(row), build)?));
            sliced.push((*input, whole));
        }
        Ok(Round {
            position: self.position.clone(),
            capacity,
            carried,
            sliced,
            captured,
            outputs: substitute(&outputs, pairs),
            test: self.test.clone(),
            is_reversed: self.is_reversed,
        })
    }

    /// A part of the state that is used needs its next value too.
    fn nodes_used_by(&self, results: &[LoopResult]) -> FxHashSet<u64> {
        let next_of: FxHashMap<u64, &Tensor> =
            self.carried.iter().map(|carry| carry.id).zip(&self.next).collect();
        let mut stack: Vec<&Tensor> = self.test.iter().collect();
        for result in results {
            match result {
                LoopResult::Last(position) => stack.push(&self.carried[*position]),
                other => stack.extend(self.value_of(other)),
            }
        }
        let mut used = FxHashSet::default();
        while let Some(node) = stack.pop() {
            if used.insert(node.id) {
                stack.extend(node.computed_inputs());
                stack.extend(next_of.get(&node.id));
            }
        }
        used
    }
}

impl Round {
    /// Where the loop's wanted state at `position` is among those that the round carries.
    pub fn carried_at(&self, position: usize) -> usize {
        self.carried.iter().position(|(input, _)| *input == 1 + position).expect("a wanted part is carried")
    }

    /// The positions of the node's inputs that it reads. The first is the count.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        let stand_ins = self.carried.iter().chain(&self.sliced).chain(&self.captured);
        std::iter::once(0).chain(stand_ins.map(|(input, _)| *input))
    }
}

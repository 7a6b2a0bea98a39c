//! Rematerialisation: decides which large shared values are computed again by each consumer, and not stored.
//!
//! A gradient reads many values of the forward pass, long after they were made. Most are a few operations away from
//! a tensor that is no larger, as a cast, a normalised value or a sigmoid is, so only that tensor is stored.

use super::Lowering;
use crate::array::DType;
use crate::graph::Op;
use crate::plan::expr::Expr;
use crate::plan::{Kernel, NodeId};

/// The work for each element that takes about as long as to store it and load it again.
const MAX_RECOMPUTED_COST: usize = 24;
/// Uses of each element from which a statistic is computed apart from the tensor that it is applied to.
const MIN_STATISTIC_REUSE: usize = 64;

/// What becomes of a value that several nodes read.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// It is materialised, which costs nothing if its consumers then fuse with it.
    Store,
    /// Each consumer computes it, where that is cheap.
    Recompute,
}

/// The most that any consumer asks of a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// Its elements one by one, which the consumer can compute.
    Elements,
    /// A buffer, since it is a result or is read at other points than the consumer's own.
    Buffer,
    /// A buffer for a matmul.
    Matrix,
}

impl Lowering<'_> {
    pub(super) fn find_demands(&self, results: &[NodeId]) -> Vec<Demand> {
        let mut demands = vec![Demand::Elements; self.uses_left.len()];
        results.iter().for_each(|&result| demands[result] = Demand::Buffer);
        for node in (0..demands.len()).rev().filter(|&node| self.uses_left[node] > 0) {
            let demand = match self.trace.nodes[node].op {
                Op::Unary(_) | Op::Binary(_) | Op::Assign(_) | Op::Select | Op::Cast => continue,
                Op::Reduce(..) | Op::SumTo(_) | Op::Normalise(..) => continue,
                Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Broadcast(_) => {
                    demands[node].min(Demand::Buffer)
                }
                Op::Matmul => Demand::Matrix,
                _ => Demand::Buffer,
            };
            self.data_inputs(node).iter().for_each(|&input| demands[input] = demands[input].max(demand));
        }
        demands
    }

    /// Whether a node's value is large, cheap, and no smaller than what it is computed from.
    pub(super) fn suits_recomputing(&self, node: NodeId, expr: &Expr) -> bool {
        expr.size() >= Kernel::MIN_MEMORY_BOUND_SIZE
            && self.demands[node] == Demand::Elements
            && expr.cost() <= MAX_RECOMPUTED_COST
            && !self.is_narrower_than_sources(expr, self.dtype_of(node))
    }

    /// Stores the operand of a cast to a wider dtype, if that is the narrowest form of all that follows from it.
    pub(super) fn store_before_widening(&mut self) {
        let source = self.trace.nodes[self.input(0)].dtype;
        let operand = self.peek(0);
        if self.sharing == Sharing::Recompute
            && source.width() < self.dtype().width()
            && operand.size() >= Kernel::MIN_MEMORY_BOUND_SIZE
            && self.is_narrower_than_sources(operand, source)
        {
            self.materialise_input(0);
        }
    }

    /// Whether a value follows from a kernel's results and is about to be read at far more points, as a mean is. That
    /// kernel can then compute it, once for each element.
    pub(super) fn is_statistic(&self, expr: &Expr, points: usize) -> bool {
        self.sharing == Sharing::Recompute
            && points >= Kernel::MIN_MEMORY_BOUND_SIZE
            && (2..=points / MIN_STATISTIC_REUSE).contains(&expr.size())
            && self.follows_kernel(expr)
    }

    /// Small loads, such as that of a bias, round down to nothing.
    fn is_narrower_than_sources(&self, expr: &Expr, dtype: DType) -> bool {
        let loads = expr.insts().iter().filter_map(|inst| Some((inst, self.buffer_dtype(inst.buffer()?))));
        let bytes_read: usize =
            loads.map(|(inst, dtype)| inst.elements_read(&expr.dims) * dtype.width()).sum();
        dtype.width() < bytes_read / expr.size()
    }
}

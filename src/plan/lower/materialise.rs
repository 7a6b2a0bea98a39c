//! Decides when a value is inlined and when it is materialised, and makes the drafts that write it.
//!
//! The lowering of each op takes its operands from here.

use super::recompute::Demand;
use super::{Lowering, Sharing};
use crate::array::DType;
use crate::plan::draft::WriteMode;
use crate::plan::expr::Expr;
use crate::plan::unroll::MAX_UNROLLED_EXTENT;
use crate::plan::{BufferId, BufferSpec, Kernel, Layout, NodeId, Task};

// Bounds on an expression, which keep planning linear and kernels within a driver's limits.
const MAX_INLINE_INSTS: usize = 64;
pub const MAX_INLINE_ARGUMENTS: usize = 16;
/// Work that may be recomputed for every point that a broadcast adds.
const MAX_COST_PER_POINT: usize = 6;
/// Work that may be recomputed in each consumer, if materialising the value would take more memory traffic.
const MAX_COST_PER_CONSUMER: usize = 32;

fn can_inline(expr: &Expr) -> bool {
    expr.insts().len() <= MAX_INLINE_INSTS && expr.code.has_arguments_within(MAX_INLINE_ARGUMENTS)
}

/// Materialising a shared value costs nothing if its consumers then fuse with it, so that is the default.
fn is_worth_inlining(expr: &Expr, consumers: usize) -> bool {
    consumers == 1 || (expr.is_mostly_broadcast() && expr.cost() <= MAX_COST_PER_CONSUMER)
}

/// Whether a value that is about to be read at `points` points is better materialised first.
fn is_costly_to_repeat(expr: &Expr, points: usize) -> bool {
    // Unrolling can share the work among so few points.
    let repeats_little = || points <= MAX_UNROLLED_EXTENT * expr.size();
    !expr.is_always_inlined()
        && expr.size() < points
        && expr.cost() > MAX_COST_PER_POINT
        && !(expr.is_mostly_broadcast() && repeats_little())
}

impl Lowering<'_> {
    /// Notes the value of the node being lowered, and gives its buffer if it gets one.
    pub(super) fn inline_or_materialise(&mut self, expr: Expr, is_result: bool) -> Option<BufferId> {
        let node = self.node;
        let may_inline = self.fuses && can_inline(&expr);
        let is_inlined =
            expr.is_always_inlined() || (may_inline && is_worth_inlining(&expr, self.uses_left[node]));
        let is_recomputable = !is_inlined && may_inline && self.suits_recomputing(node, &expr);
        let is_recomputed = is_recomputable && self.sharing == Sharing::Recompute;
        self.values[node] = Some(expr);
        if !is_result && (is_inlined || is_recomputed) {
            return None;
        }
        if !is_result && self.demands[node] == Demand::Matrix && self.materialise_if_transposed(node) {
            return None;
        }
        let buffer = self.materialise_node(node);
        self.recomputable.extend(is_recomputable.then_some(buffer));
        Some(buffer)
    }

    /// Whether a value is still to be computed, from what some kernel has stored.
    pub(super) fn follows_kernel(&self, expr: &Expr) -> bool {
        !expr.is_leaf() && self.reads_computed(expr)
    }

    /// Whether a value reads any buffer but the plan's inputs.
    pub(super) fn reads_computed(&self, expr: &Expr) -> bool {
        let is_computed = |buffer: BufferId| buffer >= self.first_computed_buffer;
        expr.insts().iter().any(|inst| inst.buffer().is_some_and(is_computed))
    }

    /// Materialises an input that is about to be read at `points` points, if that saves work.
    fn prepare_for_reuse(&mut self, position: usize, points: usize) {
        let value = self.peek(position);
        let must_materialise = is_costly_to_repeat(value, points) || self.is_statistic(value, points);
        self.make_ready(position, |_| must_materialise);
    }

    /// An input's value as it stands.
    pub(super) fn peek(&self, position: usize) -> &Expr {
        self.values[self.input(position)].as_ref().expect("an input outlives its consumers")
    }

    /// An input's value. Work that belongs on another device is done there first. Each position is asked
    /// for once, since the last consumer takes the value with it.
    pub(super) fn operand(&mut self, position: usize) -> Expr {
        self.operand_materialised_if(position, |_| false)
    }

    /// The same, but it is first materialised if `must_materialise` says so.
    pub(super) fn operand_materialised_if(
        &mut self,
        position: usize,
        must_materialise: impl Fn(&Expr) -> bool,
    ) -> Expr {
        self.make_ready(position, must_materialise);
        let input = self.input(position);
        let value =
            if self.is_last_use(input) { self.values[input].take() } else { self.values[input].clone() };
        value.expect("an input outlives its consumers")
    }

    fn make_ready(&mut self, position: usize, must_materialise: impl Fn(&Expr) -> bool) {
        let value = self.peek(position);
        let is_on_other_device = self.devices[self.input(position)] != self.devices[self.node];
        if must_materialise(value) || (is_on_other_device && !value.is_always_inlined()) {
            self.materialise_input(position);
        }
    }

    /// Whether nothing else will read an input, not even this node at another position.
    fn is_last_use(&self, input: NodeId) -> bool {
        /// More would make the search quadratic.
        const MAX_SEARCHED_INPUTS: usize = 8;

        let inputs = &self.trace.nodes[self.node].inputs;
        self.uses_left[input] == 1
            && inputs.len() <= MAX_SEARCHED_INPUTS
            && inputs.iter().filter(|&&other| other == input).count() == 1
    }

    /// Gives back an operand that cannot be used as it stands, and takes it again materialised.
    pub(super) fn materialised_operand(&mut self, position: usize, operand: Expr) -> Expr {
        let input = self.input(position);
        self.values[input] = Some(operand);
        self.operand_materialised_if(position, |_| true)
    }

    /// An input's value, about to be read at `points` points.
    pub(super) fn reused_operand(&mut self, position: usize, points: usize) -> Expr {
        self.prepare_for_reuse(position, points);
        self.operand(position)
    }

    pub(super) fn broadcast_operand(&mut self, position: usize, dims: &[usize]) -> Expr {
        self.reused_operand(position, dims.iter().product()).broadcast(dims)
    }

    /// The first operand of an elementwise op in the shape of its result, and the `N` others as they stand.
    pub(super) fn elementwise_operands<const N: usize>(&mut self) -> (Expr, [&Expr; N]) {
        let dims = self.result_dims();
        let points = dims.iter().product();
        let first = self.reused_operand(0, points).broadcast(dims);
        for position in 1..=N {
            self.prepare_for_reuse(position, points);
        }
        (first, std::array::from_fn(|other| self.peek(1 + other)))
    }

    pub(super) fn new_buffer(&mut self, dtype: DType, dims: &[usize]) -> BufferId {
        self.plan.buffers.push(BufferSpec { dtype, len: dims.iter().product() });
        self.plan.buffers.len() - 1
    }

    pub(super) fn buffer_dtype(&self, buffer: BufferId) -> DType {
        self.plan.buffers[buffer].dtype
    }

    /// Writes an expression into part of a buffer.
    pub(super) fn write(&mut self, expr: Expr, buffer: BufferId, layout: Layout, write_mode: WriteMode) {
        if expr.size() > 0 {
            self.add_draft(Task::Fused(Kernel::new(expr, &[], buffer, layout)), write_mode, &[]);
        }
    }

    /// A buffer that holds an expression in row-major order.
    pub(super) fn materialise(&mut self, expr: Expr, dtype: DType) -> BufferId {
        self.buffer_holding(&expr, dtype).unwrap_or_else(|| self.materialise_copy(expr, dtype))
    }

    /// The same, but always a new buffer.
    pub(super) fn materialise_copy(&mut self, expr: Expr, dtype: DType) -> BufferId {
        self.write_new_buffer(expr, dtype, WriteMode::Exclusive)
    }

    /// A new buffer that starts with an expression's values, for later drafts to change.
    pub(super) fn mutable_copy(&mut self, expr: Expr, dtype: DType) -> BufferId {
        let is_plain_copy = self.buffer_holding(&expr, dtype).is_some();
        let write_mode = if is_plain_copy { WriteMode::InitialCopy } else { WriteMode::Ordered };
        self.write_new_buffer(expr, dtype, write_mode)
    }

    fn write_new_buffer(&mut self, expr: Expr, dtype: DType, write_mode: WriteMode) -> BufferId {
        let buffer = self.new_buffer(dtype, &expr.dims);
        let layout = Layout::contiguous(&expr.dims);
        self.write(expr, buffer, layout, write_mode);
        buffer
    }

    /// The buffer that is exactly this expression, if there is one.
    pub(super) fn buffer_holding(&self, expr: &Expr, dtype: DType) -> Option<BufferId> {
        let (buffer, layout) = expr.as_load()?;
        let is_whole = self.plan.buffers[buffer] == BufferSpec { dtype, len: expr.size() };
        (is_whole && *layout == Layout::contiguous(&expr.dims)).then_some(buffer)
    }

    pub(super) fn materialise_input(&mut self, position: usize) {
        self.materialise_node(self.input(position));
    }

    /// Materialises a node's value on the node's own device, and has its later consumers load it.
    pub(super) fn materialise_node(&mut self, node: NodeId) -> BufferId {
        let expr = self.values[node].take().expect("it is lowered");
        let dtype = self.dtype_of(node);
        let dims = expr.dims.clone();
        let consumer = self.node;
        if !self.trace.nodes[node].op.is_input() {
            self.node = node;
        }
        let buffer = self.materialise(expr, dtype);
        self.node = consumer;
        self.values[node] = Some(Expr::load(&dims, buffer, dtype));
        buffer
    }
}

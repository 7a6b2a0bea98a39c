//! Turns a trace into drafts. A value stays an expression inside its consumers for as long as that pays,
//! and is stored when it must be.

mod contract;
mod convolution;
mod custom;
mod indexed;
mod matmul;
mod reduce;
mod views;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::draft::{Draft, Drafts, Role};
use super::expr::Expr;
use super::unroll::LONGEST_UNROLLED;
use super::{
    BufferId, BufferSpec, Input, Kernel, Layout, NodeError, NodeId, Opcode, Param, ParamId, Plan, Target,
    Targets, Task, Trace,
};
use crate::array::{DType, DeviceId, Dims, resolve_axes, resolve_axis};
use crate::error::Result;
use crate::graph::{Binary, CustomCall, Op};

/// Bounds on an expression, which keep planning linear and kernels within a driver's limits.
const MOST_LINES: usize = 64;
const MOST_ARGUMENTS: usize = 16;
/// Work that may be repeated for every point that a broadcast adds.
const MOST_REPEATED_COST: usize = 6;
/// Work that may be repeated in each consumer, if storing the value would take more memory traffic.
const MOST_SHARED_COST: usize = 24;

struct Lowering<'a> {
    trace: &'a Trace,
    dims: &'a [Dims],
    devices: &'a [DeviceId],
    targets: Targets<'a>,
    /// Each node's value, until its last consumer has been lowered.
    values: Vec<Option<Expr>>,
    plan: Plan,
    drafts: Drafts,
    /// The results of each call of a user's op so far, by its inputs.
    custom_outputs: FxHashMap<(Rc<CustomCall>, Vec<NodeId>), Vec<BufferId>>,
    /// The node being lowered.
    node: NodeId,
}

/// Gives a plan that lacks only its steps, and the drafts of those.
pub fn lower(
    trace: &Trace,
    inputs: &[Input],
    dims: &[Dims],
    devices: &[DeviceId],
    targets: Targets,
    fuse: bool,
) -> Result<(Plan, Drafts), NodeError> {
    let plan = Plan {
        buffers: Vec::new(),
        params: Vec::new(),
        steps: Vec::new(),
        outputs: Vec::new(),
        updates: Vec::new(),
    };
    let values = vec![None; trace.nodes.len()];
    let mut lowering = Lowering {
        trace,
        dims,
        devices,
        targets,
        values,
        plan,
        drafts: Drafts::default(),
        custom_outputs: FxHashMap::default(),
        node: 0,
    };
    for (input, &node) in inputs.iter().zip(&trace.inputs) {
        lowering.add_input(input, node);
    }

    let results: Vec<NodeId> = trace
        .outputs
        .iter()
        .flatten()
        .chain(&trace.kept)
        .chain(trace.updates.iter().map(|(_, value)| value))
        .copied()
        .collect();
    let mut uses = vec![0usize; trace.nodes.len()];
    results.iter().for_each(|&node| uses[node] += 1);
    let is_result: Vec<bool> = uses.iter().map(|&count| count > 0).collect();
    for node in (0..trace.nodes.len()).rev() {
        if uses[node] > 0 {
            lowering.data_inputs(node).into_iter().for_each(|input| uses[input] += 1);
        }
    }

    let mut stored: Vec<Option<BufferId>> = vec![None; trace.nodes.len()];
    trace.inputs.iter().enumerate().for_each(|(position, &node)| stored[node] = Some(position));
    for node in (0..trace.nodes.len()).filter(|&node| !trace.nodes[node].op.is_input()) {
        if uses[node] == 0 {
            continue;
        }
        lowering.node = node;
        let expr = lowering.lower_node().map_err(|error| (node, error))?;
        let must_store = is_result[node] || (!expr.is_leaf() && (!fuse || !stays_inline(&expr, uses[node])));
        lowering.values[node] = Some(expr);
        if must_store {
            stored[node] = Some(lowering.store_node(node));
        }
        for input in lowering.data_inputs(node) {
            uses[input] -= 1;
            if uses[input] == 0 {
                lowering.values[input] = None;
            }
        }
    }

    let Lowering { mut plan, mut drafts, .. } = lowering;
    let buffer_of = |node: NodeId| stored[node].expect("every result is stored");
    plan.outputs =
        trace.outputs.iter().map(|node| node.map(|node| (buffer_of(node), dims[node].clone()))).collect();
    plan.updates =
        trace.updates.iter().map(|&(variable, value)| (buffer_of(variable), buffer_of(value))).collect();
    drafts.kept = trace.kept.iter().map(|&node| buffer_of(node)).collect();
    Ok((plan, drafts))
}

/// Storing a shared value costs nothing if its consumers then merge with it, so that is the default.
fn stays_inline(expr: &Expr, consumers: usize) -> bool {
    let is_bounded = expr.code.0.len() <= MOST_LINES && expr.code.argument_count() <= MOST_ARGUMENTS;
    is_bounded && (consumers == 1 || (expr.is_mostly_broadcast() && expr.cost() <= MOST_SHARED_COST))
}

impl Lowering<'_> {
    fn add_input(&mut self, input: &Input, node: NodeId) {
        let dtype = self.trace.nodes[node].dtype;
        let buffer = self.new_buffer(dtype, &input.dims);
        self.values[node] = Some(match input.by_value {
            true => Expr::leaf(
                &input.dims,
                Opcode::Param(self.new_param(Param::Input(buffer))),
                dtype.compute_type(),
            ),
            false => Expr::load(&input.dims, buffer, dtype),
        });
    }

    /// The nodes whose data this one reads, each once.
    fn data_inputs(&self, node: NodeId) -> SmallVec<[NodeId; 4]> {
        let (is_on_host, node) = (self.devices[node] == DeviceId::HOST, &self.trace.nodes[node]);
        let read = match &node.op {
            Op::TopK(_) if is_on_host => 0..1,
            Op::Assign(None) | Op::TopK(_) => 1..2,
            Op::Custom(call, _) if is_on_host => call.inputs.len()..node.inputs.len(),
            Op::Custom(call, _) => 0..call.inputs.len(),
            op => 0..op.data_inputs(node.inputs.len()),
        };
        let mut inputs: SmallVec<[NodeId; 4]> = node.inputs[read].into();
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    fn lower_node(&mut self) -> Result<Expr> {
        let (node, dims) = (&self.trace.nodes[self.node], &self.dims[self.node]);
        let (dtype, compute_type) = (node.dtype, node.dtype.compute_type());
        if dims.contains(&0) {
            return Ok(Expr::number(dims, 0, compute_type));
        }
        Ok(match &node.op {
            Op::Literal(bits) => Expr::leaf(dims, Opcode::Literal(*bits), compute_type),
            Op::Iota(_) => Expr::leaf(dims, Opcode::Index(Layout::contiguous(dims)), compute_type),
            Op::Count(axes) => {
                let counted = self.input_dims(0).iter().zip(self.marked_axes(axes.as_deref())?);
                let count: usize = counted.filter(|(_, marked)| *marked).map(|(extent, _)| extent).product();
                Expr::number(dims, count as i64, compute_type)
            }
            Op::ShapeOf => {
                let axis = Expr::leaf(dims, Opcode::Index(Layout::contiguous(dims)), compute_type);
                self.input_dims(0).iter().enumerate().fold(
                    Expr::number(dims, 0, compute_type),
                    |others, (at, &extent)| {
                        axis.with_number(Binary::Equal, at as i64)
                            .select(&Expr::number(dims, extent as i64, compute_type), &others)
                    },
                )
            }
            Op::Unary(op) => {
                Expr::apply(Opcode::Unary(*op), compute_type, &[&self.operand(0)]).narrowed(dtype)
            }
            Op::Binary(op) | Op::Assign(Some(op)) => {
                self.spread(0, dims).binary(*op, &self.spread(1, dims)).narrowed(dtype)
            }
            Op::Select => self.spread(0, dims).select(&self.spread(1, dims), &self.spread(2, dims)),
            Op::Guard => {
                let [value, holds, site] = [0, 1, 2].map(|position| self.spread(position, dims));
                Expr::apply(Opcode::Guard, compute_type, &[&value, &holds, &site])
            }
            Op::Cast if dtype == DType::Bool => self.operand(0).with_number(Binary::NotEqual, 0),
            Op::Cast => self.operand(0).converted(compute_type).narrowed(dtype),
            Op::Transfer => {
                let value = self.operand(0);
                Expr::load(dims, self.compute(&value, dtype), dtype)
            }
            Op::SumOverRanks(exchange) => {
                let value = self.operand(0);
                let buffers = [self.store(&value, dtype), self.new_buffer(dtype, dims)];
                self.add_draft(Task::SumOverRanks(exchange.describe(dims)), Role::Whole, &buffers);
                Expr::load(dims, buffers[1], dtype)
            }
            Op::Assign(None) => self.spread(1, dims),
            Op::Broadcast(_) => self.spread(0, dims),
            Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) => self.reshape(),
            Op::Permute(permutation) => self.permute(&permutation.order(dims.len())?),
            Op::Slice(spans) => self.slice(spans)?,
            Op::UpdateSlice(spans) => self.splice(spans)?,
            Op::Concat(axis) => self.concat(resolve_axis(*axis, dims.len())?),
            Op::Unfold(window) => self.unfold(window),
            Op::Fold(window) => self.fold(window),
            Op::Reduce(op, axes) => {
                let (operand, reduced) = (self.operand(0), self.marked_axes(axes.as_deref())?);
                self.reduce(*op, &operand, &reduced, dtype)
            }
            Op::SumTo(_) => self.sum_to(),
            Op::Matmul => self.matmul(),
            Op::Convolve(conv, sought) => self.convolution(conv, *sought),
            Op::Custom(call, output) => self.custom(call, *output)?,
            Op::Scan(op, axis) => self.scan(*op, resolve_axis(*axis, dims.len())?),
            Op::ArgSort(axis) => self.argsort(resolve_axis(*axis, dims.len())?),
            Op::TopK(count) => self.largest(*count),
            Op::Gather { axis, along } => {
                self.gather(resolve_axis(*axis, self.input_dims(0).len())?, *along)?
            }
            Op::ScatterAdd { axis, along } => self.scatter_add(resolve_axis(*axis, dims.len())?, *along)?,
            Op::Constant | Op::Variable | Op::Placeholder | Op::RandomKey => {
                unreachable!("inputs come first")
            }
            Op::Identity
            | Op::StopGradient
            | Op::Surrogate
            | Op::Host(_)
            | Op::After
            | Op::Group
            | Op::Cond => {
                unreachable!("tracing removes it")
            }
        })
    }

    fn input(&self, position: usize) -> NodeId {
        self.trace.nodes[self.node].inputs[position]
    }

    /// The position among the plan's inputs of an input that the host reads.
    fn host_scalar(&self, position: usize) -> usize {
        self.trace.inputs.binary_search(&self.input(position)).expect("tracing makes it an input")
    }

    fn input_dims(&self, position: usize) -> &Dims {
        &self.dims[self.input(position)]
    }

    fn dtype(&self) -> DType {
        self.trace.nodes[self.node].dtype
    }

    fn target(&self) -> Target {
        (self.targets)(self.devices[self.node])
    }

    fn marked_axes(&self, axes: Option<&[isize]>) -> Result<Vec<bool>> {
        let rank = self.input_dims(0).len();
        axes.map_or(Ok(vec![true; rank]), |axes| resolve_axes(axes, rank))
    }

    /// An input's value. Work that belongs on another device is done there first.
    fn operand(&mut self, position: usize) -> Expr {
        self.operand_unless(position, |_| false)
    }

    /// An input's value, which is first stored if `unfit` says so.
    fn operand_unless(&mut self, position: usize, unfit: impl Fn(&Expr) -> bool) -> Expr {
        let input = self.input(position);
        let is_foreign = self.devices[input] != self.devices[self.node];
        let value = self.values[input].as_ref().expect("an input outlives its consumers");
        if unfit(value) || (is_foreign && !value.is_leaf()) {
            self.store_node(input);
        }
        self.values[input].clone().expect("it was just read")
    }

    /// An input's value, about to be read at `points` points.
    fn repeated(&mut self, position: usize, points: usize) -> Expr {
        self.operand_unless(position, |expr| {
            let is_better_repeated = expr.is_mostly_broadcast() && points <= LONGEST_UNROLLED * expr.size();
            expr.size() < points && expr.cost() > MOST_REPEATED_COST && !is_better_repeated
        })
    }

    /// An input's value, broadcast.
    fn spread(&mut self, position: usize, dims: &[usize]) -> Expr {
        self.repeated(position, dims.iter().product()).broadcast(dims)
    }

    fn new_buffer(&mut self, dtype: DType, dims: &[usize]) -> BufferId {
        self.plan.buffers.push(BufferSpec { dtype, len: dims.iter().product() });
        self.plan.buffers.len() - 1
    }

    fn new_param(&mut self, param: Param) -> ParamId {
        self.plan.params.push(param);
        self.plan.params.len() - 1
    }

    fn add_draft(&mut self, task: Task, role: Role, buffers: &[BufferId]) {
        let (device, node) = (self.devices[self.node], self.node);
        self.drafts.list.push(Draft { device, task, role, buffers: buffers.to_vec(), node });
    }

    /// Writes an expression into part of a buffer.
    fn write(&mut self, expr: &Expr, buffer: BufferId, layout: Layout, role: Role) {
        if expr.size() > 0 {
            self.add_draft(Task::Fused(Kernel::new(expr, &[], buffer, layout)), role, &[]);
        }
    }

    /// Writes an expression into a new buffer.
    fn compute(&mut self, expr: &Expr, dtype: DType) -> BufferId {
        let buffer = self.new_buffer(dtype, &expr.dims);
        self.write(expr, buffer, Layout::contiguous(&expr.dims), Role::Whole);
        buffer
    }

    /// The buffer that is exactly this expression, if there is one.
    fn already_stored(&self, expr: &Expr, dtype: DType) -> Option<BufferId> {
        let Opcode::Load(buffer, layout) = &expr.root().opcode else { return None };
        let spec = self.plan.buffers[*buffer];
        (spec.dtype == dtype && spec.len == expr.size() && *layout == Layout::contiguous(&expr.dims))
            .then_some(*buffer)
    }

    fn store(&mut self, expr: &Expr, dtype: DType) -> BufferId {
        self.already_stored(expr, dtype).unwrap_or_else(|| self.compute(expr, dtype))
    }

    /// Stores a node's value on the node's own device, and has its later consumers load it.
    fn store_node(&mut self, node: NodeId) -> BufferId {
        let (expr, dtype) = (self.values[node].take().expect("it is lowered"), self.trace.nodes[node].dtype);
        let consumer = self.node;
        self.node = if self.trace.nodes[node].op.is_input() { consumer } else { node };
        let buffer = self.store(&expr, dtype);
        self.node = consumer;
        self.values[node] = Some(Expr::load(&expr.dims, buffer, dtype));
        buffer
    }
}

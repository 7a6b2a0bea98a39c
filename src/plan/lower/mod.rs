//! Lowering, the first pass: turns a trace and its shapes into drafts.
//!
//! Each node becomes an expression, which is inlined into its consumers for as long as that pays. A value
//! that is *materialised* gets a buffer and a draft that writes it, and its consumers load it.

mod attention;
mod chains;
mod complex;
mod contract;
mod convolution;
mod custom;
mod fourier;
mod indexed;
mod linalg;
mod loops;
mod materialise;
mod matmul;
mod nodes;
mod normalisation;
mod packed;
mod phases;
mod recompute;
mod reduce;
mod scatter;
mod slices;
mod sort;
mod views;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::draft::{Draft, WriteMode};
use super::expr::Expr;
use super::{BufferId, Input, NodeError, NodeId, Opcode, Param, ParamId, Plan, Target, Targets, Task, Trace};
use crate::array::{DType, DeviceId, Dims, resolve_axes};
use crate::error::Result;
use crate::graph::{CustomCall, Op};
use chains::Chains;
use recompute::Demand;
pub use recompute::Sharing;
use sort::LoneArgSort;

pub struct Lowered {
    /// It lacks only its steps.
    pub plan: Plan,
    pub drafts: Vec<Draft>,
    /// The buffers that must be computed: outputs, new values of variables, and those that hold checks.
    pub results: Vec<BufferId>,
    /// The buffers that [`Sharing::Recompute`] would do without, in rising order.
    pub recomputable: Vec<BufferId>,
    /// The buffers of a loop's stacks.
    pub stacks: Vec<BufferId>,
}

struct Lowering<'a> {
    trace: &'a Trace,
    /// As they are stored: see `complex`.
    dims: &'a [Dims],
    devices: &'a [DeviceId],
    targets: Targets<'a>,
    /// If not, only views and literals are inlined.
    fuses: bool,
    /// Each node's value, until its last consumer has been lowered.
    values: Vec<Option<Expr>>,
    /// For each node, its consumers that are still to be lowered, and one more for a result.
    uses_left: Vec<usize>,
    plan: Plan,
    /// The buffers before it are inputs.
    first_computed_buffer: BufferId,
    drafts: Vec<Draft>,
    /// The results of each call of a user's op so far, by its inputs.
    custom_outputs: FxHashMap<(Rc<CustomCall>, Vec<NodeId>), Vec<BufferId>>,
    attention: attention::Shared,
    normalisations: normalisation::Shared,
    chains: Chains,
    sharing: Sharing,
    /// One for each node.
    demands: Vec<Demand>,
    recomputable: Vec<BufferId>,
    lone_argsorts: FxHashMap<NodeId, LoneArgSort>,
    /// The node being lowered.
    node: NodeId,
}

/// Counts a consumer once, however often it reads a value. It holds each value's latest consumer.
struct OncePerConsumer(Vec<NodeId>);

impl OncePerConsumer {
    fn new(node_count: usize) -> OncePerConsumer {
        OncePerConsumer(vec![NodeId::MAX; node_count])
    }

    fn count(&mut self, value: NodeId, consumer: NodeId) -> usize {
        usize::from(std::mem::replace(&mut self.0[value], consumer) != consumer)
    }
}

/// With `fuse` off, only views and literals are inlined.
pub fn lower(
    trace: &Trace,
    inputs: &[Input],
    dims: &[Dims],
    devices: &[DeviceId],
    targets: Targets,
    fuse: bool,
    sharing: Sharing,
) -> Result<Lowered, NodeError> {
    let stored_dims = complex::stored_dims(trace, dims);
    let mut lowering = Lowering::new(trace, &stored_dims, devices, targets, fuse, sharing);
    let mut buffers: Vec<Option<BufferId>> = vec![None; trace.nodes.len()];
    for (input, &node) in inputs.iter().zip(&trace.inputs) {
        buffers[node] = Some(lowering.add_input(input, node));
    }

    let mut results: Vec<NodeId> = trace.outputs.iter().flatten().copied().collect();
    results.extend(&trace.kept);
    results.extend(trace.updates.iter().map(|&(_, value)| value));
    lowering.lower_all(&results, &[], &mut buffers)?;

    let Lowering { mut plan, drafts, recomputable, .. } = lowering;
    let buffer_of = |node: NodeId| buffers[node].expect("every result is materialised");
    for output in &trace.outputs {
        plan.outputs.push(output.map(|node| (buffer_of(node), dims[node].clone())));
    }
    for &(variable, value) in &trace.updates {
        plan.updates.push((buffer_of(variable), buffer_of(value)));
    }
    let is_stack = |node: &&NodeId| matches!(trace.nodes[**node].op, Op::StackRow(_));
    let stacks = results.iter().filter(is_stack).map(|&node| buffer_of(node)).collect();
    Ok(Lowered { plan, drafts, results: results.into_iter().map(buffer_of).collect(), recomputable, stacks })
}

impl<'a> Lowering<'a> {
    fn new(
        trace: &'a Trace,
        dims: &'a [Dims],
        devices: &'a [DeviceId],
        targets: Targets<'a>,
        fuses: bool,
        sharing: Sharing,
    ) -> Lowering<'a> {
        Lowering {
            trace,
            dims,
            devices,
            targets,
            fuses,
            values: vec![None; trace.nodes.len()],
            uses_left: Vec::new(),
            plan: Plan::default(),
            first_computed_buffer: trace.inputs.len(),
            drafts: Vec::with_capacity(trace.nodes.len() / 2),
            custom_outputs: FxHashMap::default(),
            attention: attention::Shared::default(),
            normalisations: normalisation::Shared::new(trace),
            chains: Chains::default(),
            sharing,
            demands: Vec::new(),
            recomputable: Vec::new(),
            lone_argsorts: FxHashMap::default(),
            node: 0,
        }
    }

    fn add_input(&mut self, input: &Input, node: NodeId) -> BufferId {
        let dtype = self.dtype_of(node);
        let dims = &self.dims[node];
        let buffer = self.new_buffer(dtype, dims);
        let value = if input.by_value {
            let param = self.new_param(Param::Input(buffer));
            Expr::leaf(dims, Opcode::Param(param), dtype.compute_type())
        } else {
            Expr::load(dims, buffer, dtype)
        };
        self.values[node] = Some(value);
        buffer
    }

    /// Lowers each node that `results` or `inlined` need, and notes in `buffers` where each result is. The values of
    /// `inlined` are left for the caller to consume.
    fn lower_all(
        &mut self,
        results: &[NodeId],
        inlined: &[NodeId],
        buffers: &mut [Option<BufferId>],
    ) -> Result<(), NodeError> {
        let node_count = self.trace.nodes.len();
        let mut is_result = vec![false; node_count];
        let mut uses_left = vec![0; node_count];
        for &node in results {
            is_result[node] = true;
            uses_left[node] += 1;
        }
        inlined.iter().for_each(|&node| uses_left[node] += 1);
        let mut counter = OncePerConsumer::new(node_count);
        for node in (0..node_count).rev() {
            if uses_left[node] > 0 {
                for &input in self.data_inputs(node) {
                    uses_left[input] += counter.count(input, node) * self.uses_of_each_input(node);
                }
            }
        }

        if self.fuses {
            self.find_chains(&uses_left, &is_result);
        }
        self.uses_left = uses_left;
        self.demands = self.find_demands(results);

        let mut counter = OncePerConsumer::new(node_count);
        let mut is_lowered = vec![false; node_count];
        for next in 0..node_count {
            let early_reads = self.chains.early_reads.remove(&next).unwrap_or_default();
            for node in early_reads.into_iter().chain([next]) {
                if is_lowered[node] || self.uses_left[node] == 0 || self.trace.nodes[node].op.is_input() {
                    continue;
                }
                is_lowered[node] = true;
                self.node = node;
                let expr = self.lower_node().map_err(|error| (node, error))?;
                buffers[node] = self.inline_or_materialise(expr, is_result[node]);
                for &input in self.data_inputs(node) {
                    self.uses_left[input] -= counter.count(input, node) * self.uses_of_each_input(node);
                    if self.uses_left[input] == 0 {
                        self.values[input] = None;
                    }
                }
            }
        }
        Ok(())
    }

    /// A normalisation counts as several consumers, since its formula has them.
    fn uses_of_each_input(&self, consumer: NodeId) -> usize {
        if let Op::Normalise(..) = self.trace.nodes[consumer].op { 2 } else { 1 }
    }

    /// The nodes whose data this one reads. One may come several times.
    fn data_inputs(&self, id: NodeId) -> &'a [NodeId] {
        let node = &self.trace.nodes[id];
        let target = || (self.targets)(self.devices[id]);
        let positions = match &node.op {
            &Op::TopK(count) if target().selects_top_k(&self.dims[node.inputs[0]], count) => 0..1,
            Op::Assign(None) | Op::TopK(_) | Op::Factor(..) => 1..2,
            Op::Custom(call, _) if target().has_custom_kernels => 0..call.inputs.len(),
            Op::Custom(call, _) => call.inputs.len()..node.inputs.len(),
            op => 0..op.data_inputs(node.inputs.len()),
        };
        &node.inputs[positions]
    }

    fn input(&self, position: usize) -> NodeId {
        self.trace.nodes[self.node].inputs[position]
    }

    /// The position among the plan's inputs of an input that the host reads.
    fn host_scalar(&self, position: usize) -> usize {
        self.trace.inputs.binary_search(&self.input(position)).expect("tracing makes it an input")
    }

    fn input_dims(&self, position: usize) -> &'a Dims {
        &self.dims[self.input(position)]
    }

    fn result_dims(&self) -> &'a Dims {
        &self.dims[self.node]
    }

    fn dtype(&self) -> DType {
        self.dtype_of(self.node)
    }

    /// As it is stored.
    fn dtype_of(&self, node: NodeId) -> DType {
        self.trace.nodes[node].dtype.real()
    }

    fn target(&self) -> Target {
        (self.targets)(self.devices[self.node])
    }

    /// Marks these axes of the first input, or all of them.
    fn axis_mask(&self, axes: Option<&[isize]>) -> Result<Vec<bool>> {
        let rank = self.input_dims(0).len();
        match axes {
            Some(axes) => resolve_axes(axes, rank),
            None => Ok(vec![true; rank]),
        }
    }

    fn new_param(&mut self, param: Param) -> ParamId {
        self.plan.params.push(param);
        self.plan.params.len() - 1
    }

    fn add_draft(&mut self, task: Task, write_mode: WriteMode, buffers: &[BufferId]) {
        let device = self.devices[self.node];
        self.drafts.push(Draft { device, task, write_mode, buffers: buffers.to_vec(), node: self.node });
    }
}

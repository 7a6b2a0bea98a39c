//! Decides where each node runs. It takes a trace with its shapes, just before planning, and gives a device and
//! a reason for each node. It also reports them, with the transfers that follow, for `:placement`.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::cache::PlanKey;
use super::prepared::Prepared;
use super::{Feed, Session};
use crate::array::{Block, DType, DeviceId, Dims, Value};
use crate::error::{Cause, Result};
use crate::graph::{AttentionPart, Op, Tensor};
use crate::plan::{NodeId, Plan, Staged, Trace, TraceNode, Traced};

/// Elementwise steps from which a run goes to the best device. Near this, a running GPU that must fetch the data
/// and return the result draws level with the host: see `scripts/bench/small_work.rhai`.
const LARGE_WORK: usize = 1 << 24;
/// Multiply-adds that a matmul does in the time of one elementwise step.
const MATMUL_ADVANTAGE: usize = 16;
const STEPS_PER_FOURIER_POINT: usize = 8;
const STEPS_PER_NORMALISED_ELEMENT: usize = 12;
const STEPS_PER_SMALL_MATRIX: usize = 2048;

#[derive(Clone, Copy)]
pub struct Place {
    pub device: DeviceId,
    pub reason: &'static str,
    /// The device that automatic placement passed over, for want of float64.
    lacks_float64: Option<DeviceId>,
}

impl Place {
    fn on(device: DeviceId, reason: &'static str) -> Place {
        Place { device, reason, lacks_float64: None }
    }

    fn host(reason: &'static str) -> Place {
        Place::on(DeviceId::HOST, reason)
    }
}

/// One node's work, in elementwise steps.
fn work(id: NodeId, node: &TraceNode, dims: &[Dims]) -> usize {
    let size = |node: NodeId| dims[node].iter().product::<usize>();
    match node.op {
        Op::Matmul => {
            let [a, b] = [node.inputs[0], node.inputs[1]];
            let multiply_adds = size(id).saturating_mul(*dims[a].last().unwrap_or(&1));
            // With a vector, reading the matrix is the work.
            (multiply_adds / MATMUL_ADVANTAGE).max(size(a)).max(size(b))
        }
        Op::Convolve(_, computed) => {
            // A convolution relates images, a filter and a result, and computes any one from the others.
            let mut tensors = node.inputs[..2].to_vec();
            tensors.insert(computed as usize, id);
            let terms: usize = dims[tensors[1]][..3].iter().product();
            size(tensors[2]).saturating_mul(terms) / MATMUL_ADVANTAGE
        }
        Op::Attention(_, AttentionPart::Output) => {
            let keys = dims[node.inputs[2]].iter().nth_back(1).expect("the values are matrices");
            let multiply_adds = size(id).saturating_mul(2 * keys);
            (multiply_adds / MATMUL_ADVANTAGE).max(size(node.inputs[1]))
        }
        Op::Reduce(..) | Op::SumTo(_) | Op::StackRow(_) => size(node.inputs[0]),
        Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Broadcast(_) | Op::Slice(_) => 0,
        Op::Unpack(_) | Op::Factor(..) | Op::Part(_) | Op::Complex | Op::Fence => 0,
        Op::Normalise(..) => size(id).saturating_mul(STEPS_PER_NORMALISED_ELEMENT),
        Op::Fourier(_) => size(id).saturating_mul(STEPS_PER_FOURIER_POINT),
        // A large matrix is factorised on the host anyway, so only the batch counts.
        Op::Linalg(_) => {
            let batch = dims[node.inputs[0]].iter().rev().skip(2);
            batch.fold(STEPS_PER_SMALL_MATRIX, |work, &extent| work.saturating_mul(extent))
        }
        _ if node.inputs.is_empty() => 0,
        _ => size(id),
    }
}

fn is_large(trace: &Trace, dims: &[Dims], repeats: usize) -> bool {
    let each = trace.nodes.iter().enumerate().map(|(id, node)| work(id, node, dims));
    each.fold(0, usize::saturating_add).saturating_mul(repeats) >= LARGE_WORK
}

impl Session {
    /// No node goes to a device that is `ruled_out`, unless it names that or can run nowhere else.
    pub(super) fn place(
        &self,
        prepared: &Prepared,
        dims: &[Dims],
        key: &PlanKey,
        ruled_out: &[DeviceId],
    ) -> Vec<Place> {
        let trace = prepared.trace();
        if self.is_native_only {
            return vec![Place::host("the session is native only"); trace.nodes.len()];
        }
        let usual = self.usual_place(trace, dims, key, ruled_out);
        let places =
            trace.nodes.iter().map(|node| self.place_node(trace, dims, node, usual, ruled_out)).collect();
        match &self.offloaded {
            Some(offloaded) => keep_on_host_except(offloaded, prepared, places),
            None => places,
        }
    }

    /// The place of the nodes that name none.
    fn usual_place(&self, trace: &Trace, dims: &[Dims], key: &PlanKey, ruled_out: &[DeviceId]) -> Place {
        let is_allowed = |device: &DeviceId| !ruled_out.contains(device);
        if let Some(device) = key.session_device {
            Place::on(device, "the session's device")
        } else if let Some(device) = key.resident.filter(is_allowed) {
            Place::on(device, "its data is there")
        } else if is_large(trace, dims, key.repeats) {
            let device = self.devices.by_preference().map(|device| device.id).find(is_allowed);
            let reason =
                if ruled_out.is_empty() { "large work: the best device" } else { "a better device failed" };
            Place::on(device.unwrap_or(DeviceId::HOST), reason)
        } else {
            Place::host("small work")
        }
    }

    /// The node's own device if it has one, or else `usual`; but another if that device cannot run it.
    fn place_node(
        &self,
        trace: &Trace,
        dims: &[Dims],
        node: &TraceNode,
        usual: Place,
        ruled_out: &[DeviceId],
    ) -> Place {
        let wanted = node.device.map_or(usual, |device| Place::on(device, "asked for"));
        let operands = &node.inputs[..node.op.data_inputs(node.inputs.len())];
        let dtypes =
            operands.iter().map(|&input| trace.nodes[input].dtype).chain([node.dtype]).map(DType::real);
        let device = self.devices.get(wanted.device);
        let is_too_large = matches!(node.op, Op::Linalg(_))
            && !device.target().factorises(*dims[node.inputs[0]].last().expect("they are matrices"));
        if is_too_large {
            Place::host("the device takes only small matrices")
        } else if device.runs(&node.op, dtypes.clone()) {
            wanted
        } else if wanted.device == DeviceId::HOST {
            let best = self.devices.opencl_ids().min_by_key(|device| ruled_out.contains(device));
            Place::on(best.unwrap_or(DeviceId::HOST), "only OpenCL has this op")
        } else {
            let is_automatic = node.device.or(self.device.get()).is_none() && !node.op.is_input();
            let lacks_only_float64 = device.runs(&node.op, dtypes.filter(|&dtype| dtype != DType::F64));
            let lacks_float64 = (is_automatic && lacks_only_float64).then_some(wanted.device);
            Place { lacks_float64, ..Place::host("the device lacks this op or dtype") }
        }
    }

    pub(super) fn warn_of_float64(&self, places: &[Place]) {
        if let Some(device) = places.iter().find_map(|place| place.lacks_float64) {
            self.warn_of_move(&self.devices.get(device).unfit(Cause::Feature, "float64"), DeviceId::HOST);
        }
    }

    /// Where work would go if a device were ruled out too. `None` if all that it has must stay there.
    pub(super) fn next_device(
        &self,
        prepared: &Prepared,
        key: &PlanKey,
        unfit: DeviceId,
    ) -> Result<Option<DeviceId>> {
        let trace = prepared.trace();
        let dims = trace.infer_dims(&key.inputs).map_err(|(node, error)| prepared.blame(node, error))?;
        let mut ruled_out = prepared.structure.ruled_out(&key.inputs);
        let before = self.place(prepared, &dims, key, &ruled_out);
        ruled_out.push(unfit);
        let after = self.place(prepared, &dims, key, &ruled_out);
        let moves = |&id: &NodeId| before[id].device == unfit && after[id].device != unfit;
        let moved = (0..trace.nodes.len()).filter(|&id| !trace.nodes[id].op.is_input()).find(moves);
        Ok(moved.map(|id| after[id].device))
    }

    /// Plans a run without making it, apart from the stages that its last plan rests on. A placeholder that is not fed
    /// counts 1 for each unknown extent.
    pub fn placement(&self, fetches: &[Tensor], feed: &Feed) -> Result<Placement> {
        let fed = self.evaluate_feed(feed)?;
        let traced = self.trace_in_stages(fetches, &fed, &mut Staged::default())?;
        let mut placement = Placement::default();
        self.visit_stages(&traced, &fed, |prepared, given| {
            let value = |(input, given): (&Tensor, &Option<Value>)| {
                let is_unfed = input.op == Op::Placeholder && !fed.has(input);
                match given {
                    Some(value) => Ok(value.clone()),
                    None if is_unfed || (input.op == Op::Constant && input.stored().is_none()) => {
                        shape_only(input)
                    }
                    None => fed.value_of(input),
                }
            };
            let values = prepared.inputs.iter().zip(given).map(value).collect::<Result<Vec<_>>>()?;
            let (plan, places) = self.plan(prepared, &self.plan_key(prepared, &values))?;
            placement.extend(Placement::new(prepared, &plan, &places, &values));
            Ok(())
        })?;
        Ok(placement)
    }
}

fn keep_on_host_except(offloaded: &FxHashSet<u64>, prepared: &Prepared, usual: Vec<Place>) -> Vec<Place> {
    let mut places = vec![Place::host("it is not under test"); usual.len()];
    prepared.with_traced(|traced| {
        // An identity has its input's node, which is not its own work.
        let is_offloaded = |tensor: &Tensor| offloaded.contains(&tensor.id);
        for (tensor, node) in traced.members.iter().filter(|(tensor, _)| is_offloaded(tensor)) {
            if let Some(node) = node.filter(|&node| traced.sources[node].op == tensor.op) {
                places[node] = usual[node];
            }
        }
    });
    places
}

/// A value with no data, which is enough to plan with.
fn shape_only(input: &Tensor) -> Result<Value> {
    let extents = input.shape.extents().unwrap_or(&[]);
    let dims: Dims = extents.iter().map(|extent| extent.unwrap_or(1)).collect();
    Ok(Value::on_host(input.dtype, dims, Rc::new(Block::new(0)?)))
}

/// Where a graph's user-level nodes run, and what must move between devices for that.
#[derive(Default)]
pub struct Placement {
    pub nodes: Vec<(Tensor, Place)>,
    pub transfers: Vec<Transfer>,
}

pub struct Transfer {
    pub name: String,
    pub from: DeviceId,
    pub to: DeviceId,
    pub bytes: usize,
}

impl Placement {
    /// Adds that of a later stage, to which the nodes that are listed already are only inputs.
    fn extend(&mut self, later: Placement) {
        let listed: FxHashSet<u64> = self.nodes.iter().map(|(tensor, _)| tensor.id).collect();
        self.nodes.extend(later.nodes.into_iter().filter(|(tensor, _)| !listed.contains(&tensor.id)));
        self.transfers.extend(later.transfers);
    }

    pub(super) fn new(prepared: &Prepared, plan: &Plan, places: &[Place], inputs: &[Value]) -> Placement {
        prepared.with_traced(|traced| {
            let named = traced.members.iter().filter(|(tensor, _)| tensor.label().is_some());
            Placement {
                nodes: named.filter_map(|(tensor, node)| Some((tensor.clone(), places[(*node)?]))).collect(),
                transfers: transfers(prepared.trace(), traced, plan, inputs),
            }
        })
    }
}

/// An internal node goes by the name of the first user-level node that follows from it.
fn node_names<'a>(trace: &Trace, traced: &'a Traced) -> Vec<&'a str> {
    let mut names: Vec<&str> = traced.sources.iter().map(|source| source.name()).collect();
    for (id, node) in trace.nodes.iter().enumerate().rev() {
        for &input in node.inputs.iter().filter(|&&input| traced.sources[input].label().is_none()) {
            names[input] = names[id];
        }
    }
    names
}

fn transfers(trace: &Trace, traced: &Traced, plan: &Plan, inputs: &[Value]) -> Vec<Transfer> {
    let names = node_names(trace, traced);
    // For each buffer, the node and the device that produced it.
    let mut producers: Vec<Option<(NodeId, DeviceId)>> = vec![None; plan.buffers.len()];
    for (position, &node) in trace.inputs.iter().enumerate() {
        producers[position] = Some((node, inputs[position].buffer.home()));
    }
    let mut copied = FxHashSet::default();
    let mut transfers = Vec::new();
    for step in &plan.steps {
        let to = step.device;
        let (reads, writes) = step.buffers.split_at(step.reads);
        for &(buffer, spec) in reads {
            let Some((node, from)) = producers[buffer] else { continue };
            let is_there = from == to || inputs.get(buffer).is_some_and(|input| input.buffer.is_on(to));
            if !is_there && copied.insert((buffer, to)) {
                transfers.push(Transfer { name: names[node].into(), from, to, bytes: spec.byte_len() });
            }
        }
        for &(buffer, _) in writes {
            producers[buffer] = Some((step.node, to));
        }
    }
    transfers
}

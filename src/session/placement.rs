//! Decides where each node runs, and reports it.

use std::rc::Rc;

use super::cache::PlanKey;
use super::{Feed, Prepared, Session};
use crate::array::{Block, Buffer, DeviceId, Dims, Value};
use crate::error::Result;
use crate::evaluator::Devices;
use crate::graph::{Op, Tensor};
use crate::plan::{Plan, Staged, Trace, TraceNode};

/// Elementwise steps from which a run goes to the best device. Near this, a running GPU that must fetch the data
/// and return the result draws level with the host: see `scripts/bench/small_work.rhai`.
const LARGE_WORK: usize = 1 << 24;
/// Multiply-adds that a matmul does in the time of one elementwise step.
const MATMUL_ADVANTAGE: usize = 16;

#[derive(Clone, Copy)]
pub struct Place {
    pub device: DeviceId,
    pub reason: &'static str,
}

/// Where a graph's user-level nodes run, and what must cross between devices for that.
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

fn work(trace: &Trace, dims: &[Dims]) -> usize {
    let size = |node: usize| dims[node].iter().product::<usize>();
    let of_node = |(id, node): (usize, &TraceNode)| match node.op {
        Op::Matmul => {
            let products = size(id).saturating_mul(*dims[node.inputs[0]].last().unwrap_or(&1));
            // With a vector, reading the matrix is the work.
            (products / MATMUL_ADVANTAGE).max(size(node.inputs[0])).max(size(node.inputs[1]))
        }
        Op::Convolve(_, sought) => {
            let mut three = node.inputs[..2].to_vec();
            three.insert(sought as usize, id);
            size(three[2]).saturating_mul(dims[three[1]][..3].iter().product()) / MATMUL_ADVANTAGE
        }
        Op::Reduce(..) | Op::SumTo(_) => size(node.inputs[0]),
        Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Broadcast(_) | Op::Slice(_) => 0,
        _ if node.inputs.is_empty() => 0,
        _ => size(id),
    };
    trace.nodes.iter().enumerate().map(of_node).fold(0, usize::saturating_add)
}

/// The node's own device if it has one, or else `usual`; but the host if that device cannot run it.
fn place_each(devices: &Devices, trace: &Trace, usual: Place) -> Vec<Place> {
    let place = |node: &TraceNode| {
        let wanted = node.device.map_or(usual, |device| Place { device, reason: "asked for" });
        let data = &node.inputs[..node.op.data_inputs(node.inputs.len())];
        let dtypes = data.iter().map(|&input| trace.nodes[input].dtype).chain([node.dtype]);
        match devices.get(wanted.device).runs(&node.op, dtypes) {
            true => wanted,
            false if wanted.device == DeviceId::HOST => Place {
                device: devices.best_opencl().unwrap_or(DeviceId::HOST),
                reason: "only OpenCL has this op",
            },
            false => Place { device: DeviceId::HOST, reason: "the device lacks this op or dtype" },
        }
    };
    trace.nodes.iter().map(place).collect()
}

impl Session {
    pub(super) fn place(&self, trace: &Trace, dims: &[Dims], key: &PlanKey) -> Vec<Place> {
        if self.is_native_only {
            return vec![
                Place { device: DeviceId::HOST, reason: "the session is native only" };
                trace.nodes.len()
            ];
        }
        let (usual, reason) = match (key.session_device, key.resident) {
            (Some(device), _) => (device, "the session's device"),
            (None, Some(device)) => (device, "its data is there"),
            _ if work(trace, dims) >= LARGE_WORK => (self.devices.best().id, "large work: the best device"),
            _ => (DeviceId::HOST, "small work"),
        };
        place_each(&self.devices, trace, Place { device: usual, reason })
    }

    /// Plans a run without making it. A placeholder that is not fed counts 1 for each unknown extent.
    pub fn placement(&self, fetches: &[Tensor], feed: &Feed) -> Result<Placement> {
        let fed = self.evaluate_feed(feed)?;
        let prepared = self.prepare(fetches, self.trace_in_stages(fetches, &fed, &mut Staged::default())?);
        let value = |input: &Tensor| match input.op == Op::Placeholder && !fed.has(input) {
            true => stand_in(input),
            false => fed.value_of(input),
        };
        let values = prepared.inputs.iter().map(value).collect::<Result<Vec<_>>>()?;
        let (plan, places) = self.plan(&prepared, &self.plan_key(&prepared, &values))?;
        Ok(report(&prepared, &plan, &places, &values))
    }
}

/// A value with a shape but no data, which is enough to plan with.
fn stand_in(placeholder: &Tensor) -> Result<Value> {
    let dims: Dims =
        placeholder.shape.extents().unwrap_or(&[]).iter().map(|extent| extent.unwrap_or(1)).collect();
    let buffer = Buffer::on_host(placeholder.dtype, dims.iter().product(), Rc::new(Block::new(0)?));
    Ok(Value { dims, buffer: Rc::new(buffer) })
}

pub(super) fn report(prepared: &Prepared, plan: &Plan, places: &[Place], inputs: &[Value]) -> Placement {
    prepared.with_traced(|traced| {
        // An internal node goes by the name of the first user-level node that follows from it.
        let mut names: Vec<&str> = traced.sources.iter().map(|source| source.name()).collect();
        for (id, node) in prepared.structure.trace.nodes.iter().enumerate().rev() {
            for &input in node.inputs.iter().filter(|&&input| traced.sources[input].label().is_none()) {
                names[input] = names[id];
            }
        }
        let mut sources: Vec<Option<(usize, DeviceId)>> = vec![None; plan.buffers.len()];
        for (position, &node) in prepared.structure.trace.inputs.iter().enumerate() {
            sources[position] = Some((node, inputs[position].buffer.home()));
        }
        let mut crossed: Vec<(usize, DeviceId)> = Vec::new();
        let mut transfers = Vec::new();
        for step in &plan.steps {
            for &(buffer, spec) in &step.buffers[..step.reads] {
                let Some((node, from)) = sources[buffer].filter(|(_, from)| *from != step.device) else {
                    continue;
                };
                let is_there = inputs.get(buffer).is_some_and(|input| input.buffer.is_on(step.device));
                if !is_there && !crossed.contains(&(buffer, step.device)) {
                    crossed.push((buffer, step.device));
                    let bytes = spec.byte_len();
                    transfers.push(Transfer { name: names[node].into(), from, to: step.device, bytes });
                }
            }
            step.buffers[step.reads..]
                .iter()
                .for_each(|&(buffer, _)| sources[buffer] = Some((step.node, step.device)));
        }
        let named = traced.members.iter().filter(|(tensor, _)| tensor.label().is_some());
        let nodes = named.filter_map(|(tensor, node)| Some((tensor.clone(), places[(*node)?]))).collect();
        Placement { nodes, transfers }
    })
}

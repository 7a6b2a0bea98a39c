//! Flattens a graph into a `Trace`: its structure alone, which is the key of the plan cache.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Input, NodeError, NodeId};
use crate::array::{DType, DeviceId, Dims, Scalar, Shape, Value};
use crate::error::{Result, bail};
use crate::graph::{Extent, Op, Tensor, infer_shape, post_order};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TraceNode {
    pub op: Op,
    pub dtype: DType,
    pub device: Option<DeviceId>,
    pub inputs: SmallVec<[NodeId; 2]>,
}

/// Nodes in an order that can run, with equal ones shared.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Trace {
    pub nodes: Vec<TraceNode>,
    /// The nodes whose values come from outside.
    pub inputs: Vec<NodeId>,
    pub outputs: Vec<Option<NodeId>>,
    /// Nodes that run for their effects.
    pub kept: Vec<NodeId>,
    /// Each assigned variable, with its last value.
    pub updates: Vec<(NodeId, NodeId)>,
}

/// A trace, with the tensors that it came from.
#[derive(Default)]
pub struct Traced {
    pub trace: Trace,
    /// For each node, the first tensor that gave it.
    pub sources: Vec<Tensor>,
    /// Every tensor that takes part, with the node that holds its value.
    pub members: Vec<(Tensor, Option<NodeId>)>,
}

pub enum Tracing {
    Done(Traced),
    /// The structure depends on these tensors' values: predicates, computed shapes and host ops.
    Needs(Vec<Tensor>),
}

/// Values that were computed ahead of a run, by tensor id.
pub type Staged = FxHashMap<u64, Value>;

pub fn trace(fetches: &[Tensor], staged: &Staged) -> Result<Tracing> {
    let order = post_order(fetches, |tensor| active_inputs(tensor, staged));
    let needs = first_needs(&order, staged);
    if !needs.is_empty() {
        return Ok(Tracing::Needs(needs));
    }
    let mut tracer = Tracer { staged, traced: Traced::default(), tables: Tables::default() };
    for &tensor in &order {
        let node = tracer.visit(tensor).map_err(|error| error.built_at(tensor.origin.as_ref()))?;
        tracer.tables.node_of.insert(tensor.id, node);
        tracer.traced.members.push((tensor.clone(), node));
    }
    let Tracer { mut traced, tables, .. } = tracer;
    traced.trace.outputs =
        fetches.iter().map(|fetch| tables.node_of[&fetch.id].filter(|_| fetch.has_value)).collect();
    traced.trace.updates =
        tables.assignments.iter().map(|(&variable, all)| (variable, all[all.len() - 1].1)).collect();
    traced.trace.updates.sort_unstable();
    Ok(Tracing::Done(traced))
}

/// A scalar that is at hand: a constant's, or a staged one.
fn known_scalar(tensor: &Tensor, staged: &Staged) -> Option<Result<Scalar>> {
    let value =
        staged.get(&tensor.id).cloned().or_else(|| tensor.stored().filter(|_| tensor.op == Op::Constant))?;
    Some(value.to_host().and_then(|array| match array.len() {
        1 => Ok(array.get(0)),
        _ => bail!("one value is needed here, not a tensor of shape {:?}", array.dims()),
    }))
}

/// The position of the input that a `cond` takes, once its predicate is known.
fn taken_branch(cond: &Tensor, staged: &Staged) -> Option<Result<usize>> {
    known_scalar(&cond.inputs[0], staged).map(|predicate| Ok(if predicate?.as_int() != 0 { 1 } else { 2 }))
}

fn active_inputs<'a>(
    tensor: &'a Tensor,
    staged: &Staged,
) -> impl DoubleEndedIterator<Item = &'a Tensor> + use<'a> {
    let taken = match tensor.op {
        Op::Cond => Some(taken_branch(tensor, staged).and_then(Result::ok)),
        Op::Surrogate => Some(None),
        _ => None,
    };
    let is_active = move |position: usize| position == 0 || taken.is_none_or(|taken| taken == Some(position));
    tensor.inputs.iter().enumerate().filter(move |(position, _)| is_active(*position)).map(|(_, input)| input)
}

/// The tensors whose values must be known before this one can be traced.
fn prerequisites(tensor: &Tensor) -> SmallVec<[&Tensor; 2]> {
    let input = |position: &usize| &tensor.inputs[*position];
    let mut needed: SmallVec<[&Tensor; 2]> = match &tensor.op {
        Op::Cond => [input(&0)].into_iter().collect(),
        Op::Host(_) => [tensor].into_iter().collect(),
        op => op.extents().iter().filter_map(Extent::value).map(input).collect(),
    };
    needed.retain(|needed| needed.op != Op::Constant);
    needed.extend(tensor.op.host_scalars().iter().map(input).filter(|scalar| !scalar.op.is_input()));
    needed
}

/// The missing prerequisites that can be computed now.
fn first_needs(order: &[&Tensor], staged: &Staged) -> Vec<Tensor> {
    let (mut blocked, mut needs) = (FxHashSet::default(), Vec::new());
    for &tensor in order {
        let mut is_blocked =
            !blocked.is_empty() && tensor.inputs.iter().any(|input| blocked.contains(&input.id));
        for needed in prerequisites(tensor).into_iter().filter(|needed| !staged.contains_key(&needed.id)) {
            let is_ready = if needed.id == tensor.id { !is_blocked } else { !blocked.contains(&needed.id) };
            needs.extend(is_ready.then(|| needed.clone()));
            is_blocked = true;
        }
        if is_blocked {
            blocked.insert(tensor.id);
        }
    }
    needs
}

#[derive(Default)]
struct Tables {
    node_of: FxHashMap<u64, Option<NodeId>>,
    shared: FxHashMap<TraceNode, NodeId>,
    /// For each variable, the tensor id and node of each assignment so far.
    assignments: FxHashMap<NodeId, Vec<(u64, NodeId)>>,
}

struct Tracer<'a> {
    staged: &'a Staged,
    traced: Traced,
    tables: Tables,
}

impl Tracer<'_> {
    fn visit(&mut self, tensor: &Tensor) -> Result<Option<NodeId>> {
        let node_of = |position: usize| self.tables.node_of[&tensor.inputs[position].id];
        Ok(match tensor.op {
            Op::Identity | Op::StopGradient | Op::Surrogate => node_of(0),
            Op::Cond => node_of(taken_branch(tensor, self.staged).expect("the predicate was staged")?),
            Op::Group => {
                self.keep(&tensor.inputs);
                None
            }
            Op::After => {
                let value = node_of(0).map(|node| self.as_left_by(node, &tensor.inputs[1..]));
                self.keep(&tensor.inputs[1..]);
                value
            }
            Op::Host(_) => Some(self.add_staged(tensor)),
            _ => Some(self.add_op(tensor)?),
        })
    }

    fn keep(&mut self, tensors: &[Tensor]) {
        self.traced.trace.kept.extend(tensors.iter().filter_map(|tensor| self.tables.node_of[&tensor.id]));
    }

    /// A variable's value after the last assignment to it that `dependencies` rest on.
    fn as_left_by(&self, node: NodeId, dependencies: &[Tensor]) -> NodeId {
        let Some(assignments) = self.tables.assignments.get(&node) else { return node };
        let reached = post_order(dependencies, |tensor| active_inputs(tensor, self.staged));
        let is_reached = |id: u64| reached.iter().any(|tensor| tensor.id == id);
        assignments.iter().rev().find(|(id, _)| is_reached(*id)).map_or(node, |(_, value)| *value)
    }

    fn add_staged(&mut self, tensor: &Tensor) -> NodeId {
        let node = TraceNode { op: Op::Constant, dtype: tensor.dtype, device: None, inputs: SmallVec::new() };
        self.push(node, &tensor.graph.constant(self.staged[&tensor.id].clone()))
    }

    fn add_op(&mut self, tensor: &Tensor) -> Result<NodeId> {
        let inputs =
            tensor.inputs.iter().map(|input| self.tables.node_of[&input.id].expect("it has a value"));
        let mut node = TraceNode {
            op: tensor.op.clone(),
            dtype: tensor.dtype,
            device: tensor.device,
            inputs: inputs.collect(),
        };
        for extent in node.op.extents_mut() {
            let Some(&input) = extent.value() else { continue };
            *extent = match known_scalar(&tensor.inputs[input], self.staged).expect("it was staged")?.as_int()
            {
                -1 => Extent::Rest,
                value if value < 0 => bail!("an extent cannot be {value}"),
                value => Extent::Fixed(value as usize),
            };
        }
        for scalar in
            tensor.op.host_scalars().into_iter().filter(|&scalar| !tensor.inputs[scalar].op.is_input())
        {
            node.inputs[scalar] = self.add_staged(&tensor.inputs[scalar]);
        }
        if let Op::Assign(_) = node.op {
            let (variable, id) = (node.inputs[0], self.traced.trace.nodes.len());
            let earlier = self.tables.assignments.entry(variable).or_default();
            node.inputs[0] = earlier.last().map_or(variable, |(_, latest)| *latest);
            earlier.push((tensor.id, id));
            return Ok(self.push(node, tensor));
        }
        if node.op.is_input() {
            return Ok(self.push(node, tensor));
        }
        if let Some(&equal) = self.tables.shared.get(&node) {
            return Ok(equal);
        }
        self.tables.shared.insert(node.clone(), self.traced.trace.nodes.len());
        Ok(self.push(node, tensor))
    }

    fn push(&mut self, node: TraceNode, source: &Tensor) -> NodeId {
        let id = self.traced.trace.nodes.len();
        self.traced.trace.inputs.extend(node.op.is_input().then_some(id));
        self.traced.trace.nodes.push(node);
        self.traced.sources.push(source.clone());
        id
    }
}

impl Trace {
    /// Every node's extents, given the inputs'.
    pub fn infer_dims(&self, inputs: &[Input]) -> Result<Vec<Dims>, NodeError> {
        let mut inputs = inputs.iter();
        let mut shapes: Vec<Shape> = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            let operands: SmallVec<[&Shape; 4]> = node.inputs.iter().map(|&input| &shapes[input]).collect();
            let shape = match node.op.is_input() {
                true => Shape::known(&inputs.next().expect("one for each input node").dims),
                false => infer_shape(&node.op, &operands).map_err(|error| (id, error))?,
            };
            drop(operands);
            shapes.push(shape);
        }
        Ok(shapes.iter().map(|shape| shape.dims().expect("known inputs give known shapes")).collect())
    }
}

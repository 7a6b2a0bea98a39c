//! Flattens a graph into a `Trace`: its structure alone, which is the key of the plan cache.
//!
//! This is the first thing that a run does. Where the structure depends on a value, tracing stops and asks
//! the session to *stage* that value: to compute it ahead of the run.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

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
    let output = |fetch: &Tensor| tables.node_of[&fetch.id].filter(|_| fetch.has_value);
    traced.trace.outputs = fetches.iter().map(output).collect();
    for (&variable, assignments) in &tables.assignments {
        let last = assignments.last().expect("the variable was assigned");
        traced.trace.updates.push((variable, last.node));
    }
    traced.trace.updates.sort_unstable();
    Ok(Tracing::Done(traced))
}

/// A scalar that is at hand: a constant's, or a staged one.
fn known_scalar(tensor: &Tensor, staged: &Staged) -> Option<Result<Scalar>> {
    let value = match staged.get(&tensor.id) {
        Some(value) => value.clone(),
        None if tensor.op == Op::Constant => tensor.stored()?,
        None => return None,
    };
    Some(value.to_host().and_then(|array| match array.len() {
        1 => Ok(array.get(0)),
        _ => bail!("one value is needed here, not a tensor of shape {:?}", array.dims()),
    }))
}

/// The position of the input that a `cond` takes, once its predicate is known.
fn taken_branch(cond: &Tensor, staged: &Staged) -> Option<Result<usize>> {
    let predicate = known_scalar(&cond.inputs[0], staged)?;
    Some(predicate.map(|predicate| if predicate.as_int() != 0 { 1 } else { 2 }))
}

/// The inputs that a run computes. Of a `cond`, that is the predicate and the branch taken, once it is known.
fn active_inputs<'a>(
    tensor: &'a Tensor,
    staged: &Staged,
) -> impl DoubleEndedIterator<Item = &'a Tensor> + use<'a> {
    let (leading, branch) = match tensor.op {
        Op::Cond => (&tensor.inputs[..1], taken_branch(tensor, staged).and_then(Result::ok)),
        Op::Surrogate => (&tensor.inputs[..1], None),
        _ => (&tensor.inputs[..], None),
    };
    leading.iter().chain(branch.map(|position| &tensor.inputs[position]))
}

/// The tensors whose values must be known before this one can be traced.
fn prerequisites(tensor: &Tensor) -> SmallVec<[&Tensor; 2]> {
    let input = |position: &usize| &tensor.inputs[*position];
    let mut needed: SmallVec<[&Tensor; 2]> = match &tensor.op {
        Op::Cond => smallvec![&tensor.inputs[0]],
        Op::Host(_) => smallvec![tensor],
        op => op.extents().iter().filter_map(Extent::value).map(input).collect(),
    };
    needed.retain(|needed| needed.op != Op::Constant);
    needed.extend(tensor.op.host_scalars().iter().map(input).filter(|scalar| !scalar.op.is_input()));
    needed
}

/// The missing prerequisites that can be computed now.
fn first_needs(order: &[&Tensor], staged: &Staged) -> Vec<Tensor> {
    // The tensors that rest on a missing prerequisite.
    let mut blocked = FxHashSet::default();
    let mut needs = Vec::new();
    for &tensor in order {
        let mut is_blocked =
            !blocked.is_empty() && tensor.inputs.iter().any(|input| blocked.contains(&input.id));
        for needed in prerequisites(tensor).into_iter().filter(|needed| !staged.contains_key(&needed.id)) {
            let is_ready = if needed.id == tensor.id { !is_blocked } else { !blocked.contains(&needed.id) };
            if is_ready {
                needs.push(needed.clone());
            }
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
    /// By tensor id, the node that holds the tensor's value.
    node_of: FxHashMap<u64, Option<NodeId>>,
    /// The nodes so far, for common subexpression elimination.
    shared: FxHashMap<TraceNode, NodeId>,
    /// Each variable's assignments so far, in order.
    assignments: FxHashMap<NodeId, Vec<Assignment>>,
}

struct Assignment {
    tensor_id: u64,
    node: NodeId,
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
                let value = node_of(0).map(|node| self.value_after(node, &tensor.inputs[1..]));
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
    fn value_after(&self, node: NodeId, dependencies: &[Tensor]) -> NodeId {
        let Some(assignments) = self.tables.assignments.get(&node) else { return node };
        let reached = post_order(dependencies, |tensor| active_inputs(tensor, self.staged));
        let is_reached =
            |assignment: &&Assignment| reached.iter().any(|tensor| tensor.id == assignment.tensor_id);
        assignments.iter().rfind(is_reached).map_or(node, |assignment| assignment.node)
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
            if let Extent::Value(position) = *extent {
                *extent = self.staged_extent(&tensor.inputs[position])?;
            }
        }
        for position in tensor.op.host_scalars() {
            if !tensor.inputs[position].op.is_input() {
                node.inputs[position] = self.add_staged(&tensor.inputs[position]);
            }
        }

        let next_id = self.traced.trace.nodes.len();
        if let Op::Assign(_) = node.op {
            // Each assignment starts from the value that the one before it left.
            let variable = node.inputs[0];
            let assignments = self.tables.assignments.entry(variable).or_default();
            node.inputs[0] = assignments.last().map_or(variable, |latest| latest.node);
            assignments.push(Assignment { tensor_id: tensor.id, node: next_id });
        } else if !node.op.is_input() {
            if let Some(&equal) = self.tables.shared.get(&node) {
                return Ok(equal);
            }
            self.tables.shared.insert(node.clone(), next_id);
        }
        Ok(self.push(node, tensor))
    }

    fn staged_extent(&self, scalar: &Tensor) -> Result<Extent<usize>> {
        let scalar = known_scalar(scalar, self.staged).expect("it was staged")?;
        match scalar.as_int() {
            -1 => Ok(Extent::Rest),
            value if value < 0 => bail!("an extent cannot be {value}"),
            value => Ok(Extent::Fixed(value as usize)),
        }
    }

    fn push(&mut self, node: TraceNode, source: &Tensor) -> NodeId {
        let id = self.traced.trace.nodes.len();
        if node.op.is_input() {
            self.traced.trace.inputs.push(id);
        }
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
            let shape = if node.op.is_input() {
                Shape::known(&inputs.next().expect("one for each input node").dims)
            } else {
                let operands: SmallVec<[&Shape; 4]> =
                    node.inputs.iter().map(|&input| &shapes[input]).collect();
                infer_shape(&node.op, &operands).map_err(|error| (id, error))?
            };
            shapes.push(shape);
        }
        Ok(shapes.iter().map(|shape| shape.dims().expect("known inputs give known shapes")).collect())
    }
}

//! Loops in the graph. One kind of node serves `scan` and `while_loop`, and holds the body as a graph of its own.
//!
//! The body is closed: its only leaves are stand-ins and small constants. The node's inputs are the count of rounds,
//! the first state, the tensors that are sliced along their first axis, and those that the body captures. The node
//! has no value itself. Each result is a further node, and a run computes only the results that it needs. So a
//! gradient can ask for any value of the body from every round, and the loop still runs once.
//!
//! | Module | Its job |
//! |---|---|
//! | `capture` | closes the nodes that a script's closure built |
//! | `gradient` | builds the loop that runs backward |
//! | `round` | gives a session the graph of one round |

mod capture;
mod gradient;
mod round;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use capture::Closed;
pub(super) use gradient::vjp;
pub use round::Round;
use smallvec::smallvec;

use super::tensor::Inputs;
use super::{Graph, Op, State, Tensor};
use crate::array::{DType, Scalar, Shape};
use crate::error::{Result, bail};

/// A loop's body. Two are equal only if they are the same.
pub struct Loop {
    /// The stand-in for the position along the sliced tensors, an integer scalar.
    pub(super) position: Tensor,
    /// The stand-ins for the state.
    pub(super) carried: Vec<Tensor>,
    /// The state that a round leaves.
    pub(super) next: Vec<Tensor>,
    /// The stand-ins for one row of each sliced tensor.
    pub(super) sliced: Vec<Tensor>,
    pub(super) captured: Vec<Tensor>,
    /// Whether a round is to run, given the state before it. The count is then only a limit.
    pub(super) test: Option<Tensor>,
    pub(super) is_reversed: bool,
    /// It assigns, prints or exchanges, so its results are never kept.
    pub(super) has_effects: bool,
    /// It exchanges values with other ranks.
    pub(super) exchanges: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LoopResult {
    /// The part of the state at this position, after the last round.
    Last(usize),
    /// A value of the body from each round, along a new first axis.
    Stacked(BodyValue),
    /// How many rounds ran, as int64.
    Rounds,
}

/// A node of a loop's body.
#[derive(Clone)]
pub struct BodyValue(pub(super) Tensor);

/// One part of a loop's state.
pub struct Carry {
    pub stand_in: Tensor,
    pub initial: Tensor,
    pub next: Tensor,
}

/// A loop as a closure leaves it: ordinary nodes that are built on stand-ins.
pub struct OpenLoop {
    /// An integer scalar.
    pub count: Tensor,
    pub position: Tensor,
    pub carries: Vec<Carry>,
    /// Each stand-in, with the tensor whose rows it stands for.
    pub slices: Vec<(Tensor, Tensor)>,
    /// What is to be stacked. One that has no value is only run.
    pub outputs: Vec<Tensor>,
    pub test: Option<Tensor>,
    pub is_reversed: bool,
    /// The closure built the nodes from this id on.
    pub first_id: u64,
}

pub struct LoopResults {
    pub last: Vec<Tensor>,
    pub stacked: Vec<Tensor>,
}

impl Carry {
    /// Until it is given a `next`, a round leaves it as it is.
    pub fn new(initial: Tensor) -> Carry {
        let stand_in = initial.stand_in();
        Carry { next: stand_in.clone(), stand_in, initial }
    }

    /// `name` is what an error calls this part of the state.
    pub fn set_next(&mut self, next: Tensor, name: &str) -> Result<()> {
        if next.dtype != self.stand_in.dtype || !next.shape.may_equal(&self.stand_in.shape) {
            let [before, after] = [&self.stand_in, &next].map(|state| state.type_name());
            bail!(
                "the state must keep its shapes and dtypes, but the body turns {name} from {before} into {after}"
            );
        }
        self.next = next;
        Ok(())
    }
}

impl OpenLoop {
    /// A loop with stand-ins for its position and for a row of each of `wholes`, and as yet no state or outputs.
    pub fn new(count: Tensor, position_dtype: DType, wholes: &[Tensor]) -> OpenLoop {
        let graph = count.graph.clone();
        let first_id = graph.next_id();
        let position = graph.stand_in(position_dtype, Shape::known(&[]));
        let slice = |whole: &Tensor| {
            let row_shape = whole
                .shape
                .extents()
                .map_or(Shape::UNKNOWN, |extents| extents[1..].iter().copied().collect());
            (graph.stand_in(whole.dtype, row_shape), whole.clone())
        };
        let slices = wholes.iter().map(slice).collect();
        OpenLoop {
            count,
            position,
            carries: Vec::new(),
            slices,
            outputs: Vec::new(),
            test: None,
            is_reversed: false,
            first_id,
        }
    }

    /// The stand-ins for the state.
    pub fn state(&self) -> Vec<Tensor> {
        self.carries.iter().map(|carry| carry.stand_in.clone()).collect()
    }

    /// The stand-ins for the rows.
    pub fn rows(&self) -> Vec<Tensor> {
        self.slices.iter().map(|(row, _)| row.clone()).collect()
    }

    pub fn build(self) -> Result<LoopResults> {
        self.build_with(|captures| captures)
    }

    /// `outside` gives the tensors that the loop takes for those that its body captures.
    fn build_with(mut self, outside: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>) -> Result<LoopResults> {
        let graph = self.position.graph.clone();
        let carry_count = self.carries.len();
        let outputs = std::mem::take(&mut self.outputs);
        for output in &outputs {
            if output.has_value {
                self.outputs.push(output.clone());
            } else {
                self.carries.push(carry_for_effect(output)?);
            }
        }
        let Closed { body, outputs: values, captures, variables, dependencies } =
            graph.detached(|| capture::close(&self))?;

        let mut inputs = vec![self.count];
        inputs.extend(self.carries.into_iter().map(|carry| carry.initial));
        inputs.extend(variables.iter().cloned());
        inputs.extend(self.slices.into_iter().map(|(_, whole)| whole));
        inputs.extend(outside(captures));
        let first_variable = body.carried.len() - variables.len();
        let node = graph.with_dependencies(dependencies, || graph.loop_node(body, inputs))?;

        let mut assignments = Vec::new();
        for (position, variable) in (first_variable..).zip(variables) {
            let value = node.last(position);
            assignments
                .push(graph.detached(|| graph.build(Op::Assign(None), value.dtype, [variable, value]))?);
        }
        let finish =
            |result: Tensor| if assignments.is_empty() { Ok(result) } else { result.after(&assignments) };

        let last = (0..carry_count).map(|position| finish(node.last(position))).collect::<Result<_>>()?;
        let mut values = values.iter();
        let mut effects = carry_count..;
        let mut stacked = Vec::new();
        for output in &outputs {
            stacked.push(if output.has_value {
                finish(node.stacked(values.next().expect("the body has each output")))?
            } else {
                let effect = node.last(effects.next().expect("the range is open"));
                graph.build(Op::Group, DType::Bool, [finish(effect)?])?
            });
        }
        Ok(LoopResults { last, stacked })
    }
}

/// A flag that waits for the effect in each round.
fn carry_for_effect(effect: &Tensor) -> Result<Carry> {
    let graph = &effect.graph;
    let stand_in = graph.stand_in(DType::Bool, Shape::known(&[]));
    let next = stand_in.after(std::slice::from_ref(effect))?;
    Ok(Carry { stand_in, initial: graph.argument(DType::Bool, Scalar::Bool(true))?, next })
}

impl Graph {
    pub(super) fn loop_node(&self, body: Loop, mut inputs: Vec<Tensor>) -> Result<Tensor> {
        // A count that is known must stay a constant.
        let first_read = usize::from(known_count(&inputs[0]).is_some() && inputs.len() > 1);
        self.read_in_context(&mut inputs[first_read..])?;
        let op = Op::Loop(Rc::new(body));
        Ok(self.add_node(op, DType::Bool, self.scalar_shape.clone(), Inputs::from_vec(inputs), State::None))
    }
}

fn known_count(count: &Tensor) -> Option<usize> {
    let value = count.stored().filter(|_| count.op == Op::Constant)?;
    usize::try_from(value.to_host().ok()?.get(0).as_int()).ok()
}

/// These are for a loop's own node.
impl Tensor {
    pub(super) fn body(&self) -> &Loop {
        let Op::Loop(body) = &self.op else { unreachable!("it is a loop") };
        body
    }

    /// The inputs after the count: the first state, the sliced tensors and the captured ones.
    pub(super) fn loop_inputs(&self) -> [&[Tensor]; 3] {
        let (initials, rest) = self.inputs[1..].split_at(self.body().carried.len());
        let (wholes, captures) = rest.split_at(self.body().sliced.len());
        [initials, wholes, captures]
    }

    /// The number of rounds, if it is known before a run.
    pub fn known_rounds(&self) -> Option<usize> {
        known_count(&self.inputs[0]).filter(|_| self.body().test.is_none())
    }

    fn result(&self, result: LoopResult, dtype: DType, shape: Rc<Shape>) -> Tensor {
        self.graph.add_node(Op::LoopResult(result), dtype, shape, smallvec![self.clone()], State::None)
    }

    pub(super) fn last(&self, position: usize) -> Tensor {
        let stand_in = &self.body().carried[position];
        self.result(LoopResult::Last(position), stand_in.dtype, stand_in.shape.clone())
    }

    pub(super) fn stacked(&self, value: &Tensor) -> Tensor {
        if let Some(position) = self.body().sliced.iter().position(|row| row.id == value.id) {
            let [_, wholes, _] = self.loop_inputs();
            return wholes[position].clone();
        }
        let shape = value.shape.with_leading(self.known_rounds());
        self.result(LoopResult::Stacked(BodyValue(value.clone())), value.dtype, Rc::new(shape))
    }

    pub(super) fn rounds(&self) -> Tensor {
        match self.body().test {
            None => self.inputs[0].clone(),
            Some(_) => self.result(LoopResult::Rounds, DType::I64, self.graph.scalar_shape.clone()),
        }
    }
}

impl Loop {
    pub fn name(&self) -> &'static str {
        if self.test.is_some() { "while_loop" } else { "scan" }
    }

    /// The stand-in for each of the node's inputs after the count.
    pub(super) fn stand_ins(&self) -> impl Iterator<Item = &Tensor> {
        self.carried.iter().chain(&self.sliced).chain(&self.captured)
    }

    /// The value of the body that a result is made of.
    pub(super) fn value_of<'a>(&'a self, result: &'a LoopResult) -> Option<&'a Tensor> {
        match result {
            LoopResult::Last(position) => Some(&self.next[*position]),
            LoopResult::Stacked(BodyValue(value)) => Some(value),
            LoopResult::Rounds => None,
        }
    }
}

/// Compares, hashes and shows a type by the id of a node.
macro_rules! identified_by {
    ($type:ty, $($field:tt).+) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.$($field).+ == other.$($field).+
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.$($field).+.hash(state);
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "#{}", self.$($field).+)
            }
        }
    };
}
identified_by!(Loop, position.id);
identified_by!(BodyValue, 0.id);

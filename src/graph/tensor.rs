//! A `Tensor` is a shared handle to one node of the graph. Every node is built here, and never changes its
//! op or its inputs afterwards.
//!
//! A loop's history holds a node for each op, so what few nodes need lies behind a pointer.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Deref;
use std::rc::{Rc, Weak};

use smallvec::SmallVec;

use super::kept::{Kept, Past};
use super::leaves::Constant;
use super::links::Links;
use super::recompute::Region;
use super::streams::{Draw, RandomStream};
use super::{Graph, Label, Op, Variable, Volatility, complex, infer_shape};
use crate::array::{Array, DType, DeviceId, Shape, Value};
use crate::error::{Origin, Result, bail, invalid};

#[derive(Clone)]
pub struct Tensor(pub(super) Rc<Node>);

#[derive(Clone)]
pub struct WeakTensor(Weak<Node>);

/// Called with a node, its operands' values and its own whenever a run computes it.
pub type Hook = Rc<dyn Fn(&Tensor, Vec<Option<Value>>, Option<Value>) -> Result<()>>;

pub type Inputs = SmallVec<[Tensor; 2]>;

pub struct Node {
    pub graph: Graph,
    /// Rises in the order of building, and is never used again.
    pub id: u64,
    pub op: Op,
    pub inputs: Inputs,
    pub dtype: DType,
    pub shape: Rc<Shape>,
    pub device: Option<DeviceId>,
    pub origin: Option<Origin>,
    pub(super) region: Option<Region>,
    pub state: State,
    pub is_const: bool,
    /// False for a node that only has effects, such as a training step.
    pub has_value: bool,
    pub volatility: Volatility,
    pub has_run: Cell<bool>,
    /// The longest chain of nodes that reading it would compute. It may be too high, but not too low.
    pub depth: Cell<u32>,
    pub past: Cell<Past>,
    pub(super) links: Links,
    pub(super) kept: RefCell<Option<Box<Kept>>>,
    pub(super) label: OnceCell<Label>,
    pub(super) has_hook: Cell<bool>,
    /// Whether [`Graph::live_values`] knows it.
    pub(super) is_listed: Cell<bool>,
}

/// What a node holds besides its op.
pub enum State {
    None,
    Constant(Box<Constant>),
    /// A scalar constant, as the bits of its compute type.
    Number(u64),
    /// A constant whose value is kept only while it is needed.
    Draw(Box<Draw>),
    Variable(Box<Variable>),
    Random(Box<RandomStream>),
    /// A placeholder that a transform will replace, and that nobody can feed.
    StandIn,
    /// A `cond` that computes both branches.
    Speculative,
}

impl Graph {
    /// Builds a node, and checks its shapes as far as they are known.
    pub fn build(&self, op: Op, dtype: DType, inputs: impl IntoIterator<Item = Tensor>) -> Result<Tensor> {
        let mut gathered = Inputs::new();
        // Quicker than `collect`, for one or two.
        inputs.into_iter().for_each(|input| gathered.push(input));
        self.build_from(op, dtype, gathered)
    }

    pub(super) fn build_from(&self, op: Op, dtype: DType, mut inputs: Inputs) -> Result<Tensor> {
        let takes_effects = matches!(op, Op::Group | Op::Cond | Op::After | Op::Identity);
        if !takes_effects && let Some(effect) = inputs.iter().find(|input| !input.has_value) {
            bail!("`{}` has no value to compute with; it can only be run", effect.name());
        }
        if inputs.iter().any(|input| input.dtype.is_complex()) && !complex::is_taken_whole_by(&op) {
            return complex::build_by_parts(self, op, dtype, &inputs);
        }
        if !matches!(op, Op::After) {
            // An assignment's first input is the variable that it writes.
            let first_read = if matches!(op, Op::Assign(_)) { 1 } else { 0 };
            let data_inputs = op.data_inputs(inputs.len());
            self.read_in_context(&mut inputs[first_read..data_inputs])?;
        }
        let shape = self.shape_of_result(&op, &inputs)?;
        Ok(self.add_node(op, dtype, shape, inputs, State::None))
    }

    /// Nodes share their shapes where they can.
    fn shape_of_result(&self, op: &Op, inputs: &[Tensor]) -> Result<Rc<Shape>> {
        let is_elementwise = matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast);
        let is_scalar = |input: &Tensor| Rc::ptr_eq(&input.shape, &self.scalar_shape);
        if matches!(op, Op::StopGradient | Op::Surrogate | Op::Norm(_)) {
            return Ok(inputs[0].shape.clone());
        }
        if is_elementwise {
            let widest = inputs.iter().find(|input| !is_scalar(input)).unwrap_or(&inputs[0]);
            if inputs.iter().all(|input| is_scalar(input) || input.shape == widest.shape) {
                return Ok(widest.shape.clone());
            }
        }
        let mut shapes = SmallVec::<[&Shape; 4]>::new();
        inputs.iter().for_each(|input| shapes.push(&input.shape));
        let shape = infer_shape(op, &shapes)?;
        Ok(match inputs.iter().take(2).find(|input| *input.shape == shape) {
            Some(input) => input.shape.clone(),
            None => self.share_shape(shape),
        })
    }

    pub(super) fn share_shape(&self, shape: Shape) -> Rc<Shape> {
        if shape.rank() == Some(0) { self.scalar_shape.clone() } else { Rc::new(shape) }
    }

    pub(super) fn add_node(
        &self,
        op: Op,
        dtype: DType,
        shape: Rc<Shape>,
        inputs: Inputs,
        state: State,
    ) -> Tensor {
        let context = self.context();
        let varies = matches!(op, Op::Variable | Op::Placeholder | Op::Cotangent | Op::RandomKey | Op::Group);
        let has_value = match op {
            Op::Group => false,
            Op::After | Op::Identity => inputs[0].has_value,
            Op::Cond => inputs[1].has_value && inputs[2].has_value,
            _ => true,
        };
        let computed_inputs = &inputs[..op.computed_inputs(inputs.len())];
        let depths = computed_inputs.iter().map(|input| input.depth.get().saturating_add(1));
        let tensor = Tensor(Rc::new(Node {
            graph: self.clone(),
            id: self.next_id.replace(self.next_id.get() + 1),
            is_const: !varies && !matches!(op, Op::Print(_)) && inputs.iter().all(|input| input.is_const),
            volatility: Volatility::of(&op, computed_inputs),
            depth: Cell::new(depths.max().unwrap_or(0)),
            op,
            inputs,
            dtype,
            shape,
            device: context.device,
            origin: context.origin.clone(),
            region: context.region,
            state,
            has_value,
            has_run: Cell::new(false),
            past: Cell::default(),
            links: Links::default(),
            kept: RefCell::new(None),
            label: OnceCell::new(),
            has_hook: Cell::new(false),
            is_listed: Cell::new(false),
        }));
        tensor.link_inputs();
        tensor
    }
}

impl Tensor {
    pub fn identity(&self) -> Tensor {
        let dependencies = self.graph.context().dependencies.clone();
        let op = if dependencies.is_none() { Op::Identity } else { Op::After };
        let inputs = std::iter::once(self.clone()).chain(dependencies).collect();
        self.graph.add_node(op, self.dtype, self.shape.clone(), inputs, State::None)
    }

    /// This value, once `dependencies` have run.
    pub fn after(&self, dependencies: &[Tensor]) -> Result<Tensor> {
        self.graph.build(Op::After, self.dtype, std::iter::once(self).chain(dependencies).cloned())
    }

    pub fn set_hook(&self, hook: Hook) {
        self.has_hook.set(true);
        let replaced = self.graph.hooks.borrow_mut().insert(self.id, hook);
        drop(replaced);
        self.graph.hooks_set.update(|count| count + 1);
    }

    pub fn downgrade(&self) -> WeakTensor {
        WeakTensor(Rc::downgrade(&self.0))
    }
}

impl Node {
    pub fn hook(&self) -> Option<Hook> {
        self.has_hook.get().then(|| self.graph.hooks.borrow()[&self.id].clone())
    }

    /// The inputs that a run may compute for it.
    pub fn computed_inputs(&self) -> &[Tensor] {
        &self.inputs[..self.op.computed_inputs(self.inputs.len())]
    }

    /// Such as `float32[4, 8]`, for errors.
    pub fn type_name(&self) -> String {
        match self.shape.rank() {
            Some(_) => format!("{}{}", self.dtype, self.shape),
            None => format!("{} of unknown rank", self.dtype),
        }
    }

    pub fn rank(&self) -> Result<usize> {
        self.shape
            .rank()
            .ok_or_else(|| invalid!("the rank of `{}` is unknown; give its placeholder a shape", self.name()))
    }

    /// The extent along an axis, for an op that cannot wait until run time to learn it.
    pub fn extent(&self, axis: isize) -> Result<usize> {
        let shape = &self.shape;
        let Some(extent) = shape.extent(axis)? else {
            bail!(
                "the extent of axis {axis} must be known, but the shape is {shape}; feed or evaluate it first"
            );
        };
        Ok(extent)
    }

    /// A constant's or a variable's data.
    pub fn stored(&self) -> Option<Value> {
        match &self.state {
            State::Constant(constant) => Some(constant.value.clone()),
            &State::Number(bits) => Some(self.graph.number_value(self.dtype, bits)),
            State::Draw(_) => self.kept().map(|kept| kept.value.clone()),
            State::Variable(variable) => Some(variable.value()),
            _ => None,
        }
    }

    pub fn plain(&self) -> Option<&Array> {
        match &self.state {
            State::Constant(constant) => constant.plain.as_ref(),
            _ => None,
        }
    }
}

impl Deref for Tensor {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl WeakTensor {
    pub fn upgrade(&self) -> Option<Tensor> {
        self.0.upgrade().map(Tensor)
    }

    /// False if the node is gone.
    pub(super) fn satisfies(&self, test: impl Fn(&Node) -> bool) -> bool {
        self.0.upgrade().is_some_and(|node| test(&node))
    }

    /// The node, if anything but other nodes refers to it.
    pub fn upgrade_if_held(&self) -> Option<Tensor> {
        let node = self.0.upgrade()?;
        (Rc::strong_count(&node) > node.links.edges() + 1).then(|| Tensor(node))
    }
}

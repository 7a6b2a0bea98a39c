//! A `Tensor` is a shared handle to one node of the graph. Every node is built here, and never changes its
//! op or its inputs afterwards.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Deref;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Graph, Op, infer_shape};
use crate::array::{Array, DType, DeviceId, Shape, Value};
use crate::error::{Origin, Result, bail, invalid};

#[derive(Clone)]
pub struct Tensor(Rc<Node>);

pub struct WeakTensor(Weak<Node>);

/// Called with a node, its operands' values and its own whenever a run computes it.
pub type Hook = Rc<dyn Fn(&Tensor, Vec<Option<Value>>, Option<Value>) -> Result<()>>;

pub struct Node {
    pub graph: Graph,
    /// Rises in the order of building, and is never used again.
    pub id: u64,
    pub op: Op,
    pub inputs: SmallVec<[Tensor; 2]>,
    pub dtype: DType,
    pub shape: Shape,
    pub device: Option<DeviceId>,
    pub origin: Option<Origin>,
    pub state: State,
    pub is_const: bool,
    /// False for a node that only has effects, such as a training step.
    pub has_value: bool,
    label: OnceCell<Label>,
    hook: RefCell<Option<Hook>>,
    /// A constant expression's value, kept once it has been fed so that a loop computes it once.
    pub folded: OnceCell<Value>,
    pub has_run: Cell<bool>,
}

/// What a node holds besides its op.
pub enum State {
    None,
    /// `plain` is a script's number or array at full precision, which is weakly typed.
    Constant {
        value: Value,
        plain: Option<Array>,
        /// Why it holds strings, for errors to tell.
        remark: Option<Box<str>>,
    },
    Variable {
        value: RefCell<Value>,
        trainable: bool,
        initial: Tensor,
        /// The ranks of an MPI job keep it equal.
        is_shared: Cell<bool>,
    },
    Random {
        /// Whether the user gave the seed.
        is_seeded: bool,
        seed: Cell<u64>,
        draws: Cell<u64>,
    },
}

/// How a user wrote a node. Nodes without one are internal.
pub struct Label {
    pub name: String,
    pub given_name: Option<String>,
    pub function: &'static str,
    pub operands: Vec<Tensor>,
}

impl Graph {
    /// Builds a node, and checks its shapes as far as they are known.
    pub fn build(&self, op: Op, dtype: DType, inputs: impl IntoIterator<Item = Tensor>) -> Result<Tensor> {
        let mut inputs: SmallVec<[Tensor; 2]> = inputs.into_iter().collect();
        let takes_effects = matches!(op, Op::Group | Op::Cond | Op::After | Op::Identity);
        if !takes_effects && let Some(effect) = inputs.iter().find(|input| !input.has_value) {
            bail!("`{}` has no value to compute with; it can only be run", effect.name());
        }
        if op != Op::After
            && let Some(dependencies) = &self.context().dependencies
        {
            // An assignment's first input is the variable that it writes.
            let first_read = if matches!(op, Op::Assign(_)) { 1 } else { 0 };
            let data_inputs = op.data_inputs(inputs.len());
            for input in &mut inputs[first_read..data_inputs] {
                *input = input.after(std::slice::from_ref(dependencies))?;
            }
        }
        let shapes: SmallVec<[&Shape; 4]> = inputs.iter().map(|input| &input.shape).collect();
        let shape = infer_shape(&op, &shapes)?;
        drop(shapes);
        Ok(self.add_node(op, dtype, shape, inputs, State::None))
    }

    pub(super) fn add_node(
        &self,
        op: Op,
        dtype: DType,
        shape: Shape,
        inputs: SmallVec<[Tensor; 2]>,
        state: State,
    ) -> Tensor {
        let context = self.context();
        let varies = matches!(op, Op::Variable | Op::Placeholder | Op::RandomKey | Op::Group);
        let has_value = match op {
            Op::Group => false,
            Op::After | Op::Identity => inputs[0].has_value,
            Op::Cond => inputs[1].has_value && inputs[2].has_value,
            _ => true,
        };
        Tensor(Rc::new(Node {
            graph: self.clone(),
            id: self.next_id.replace(self.next_id.get() + 1),
            is_const: !varies && inputs.iter().all(|input| input.is_const),
            op,
            inputs,
            dtype,
            shape,
            device: context.device,
            origin: context.origin.clone(),
            state,
            has_value,
            label: OnceCell::new(),
            hook: RefCell::new(None),
            folded: OnceCell::new(),
            has_run: Cell::new(false),
        }))
    }
}

impl Tensor {
    /// Makes this the result of a user's call, with a name. A node from before the call, whose first new
    /// node had the id `since`, is wrapped instead.
    pub fn labelled(
        self,
        function: &'static str,
        given: Option<&str>,
        operands: Vec<Tensor>,
        since: u64,
    ) -> Tensor {
        if self.graph.context().is_internal {
            return self;
        }
        let must_wait = self.op == Op::Constant && self.graph.context().dependencies.is_some();
        let is_fresh = self.id >= since && self.label().is_none() && self.plain().is_none();
        let tensor = if is_fresh && !must_wait { self } else { self.identity() };
        let stem = given.unwrap_or(match function {
            "constant" => "Const",
            "variable" => "Variable",
            "placeholder" => "Placeholder",
            other => other,
        });
        let name = tensor.graph.unique_name(stem);
        tensor.named(Label { name, given_name: given.map(String::from), function, operands })
    }

    pub(super) fn named(self, label: Label) -> Tensor {
        let _ = self.label.set(label);
        self
    }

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
        self.hook.replace(Some(hook));
        self.graph.hooks_set.update(|count| count + 1);
    }

    pub fn downgrade(&self) -> WeakTensor {
        WeakTensor(Rc::downgrade(&self.0))
    }
}

impl Node {
    pub fn label(&self) -> Option<&Label> {
        self.label.get()
    }

    pub fn hook(&self) -> Option<Hook> {
        self.hook.borrow().clone()
    }

    pub fn name(&self) -> &str {
        self.label().map_or(self.op.name(), |label| &label.name)
    }

    pub fn given_name(&self) -> Option<&str> {
        self.label()?.given_name.as_deref()
    }

    /// The function that built the node.
    pub fn function(&self) -> &'static str {
        self.label().map_or(self.op.name(), |label| label.function)
    }

    /// The tensors that the function was called with.
    pub fn operands(&self) -> &[Tensor] {
        self.label().map_or(&self.inputs, |label| &label.operands)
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
            State::Constant { value, .. } => Some(value.clone()),
            State::Variable { value, .. } => Some(value.borrow().clone()),
            _ => None,
        }
    }

    pub fn plain(&self) -> Option<&Array> {
        match &self.state {
            State::Constant { plain, .. } => plain.as_ref(),
            _ => None,
        }
    }

    fn warn_if_never_run(&self) {
        let is_effect = matches!(self.op, Op::Assign(_))
            || matches!(self.function(), "minimize" | "apply_gradients" | "assert_equal");
        if is_effect
            && !self.has_run.get()
            && let Some(Label { name, .. }) = self.label()
        {
            let place = self.origin.as_ref().map_or(String::new(), |origin| format!("{origin}: "));
            self.graph
                .console
                .warn(format_args!("{place}`{name}` was built but never run; pass it to `run`"));
        }
    }

    /// Moves out every tensor that a dying node refers to.
    fn detach(&mut self, into: &mut Vec<Tensor>) {
        self.warn_if_never_run();
        into.extend(self.inputs.drain(..));
        if let Some(label) = self.label.take() {
            into.extend(label.operands);
        }
    }
}

impl Drop for Node {
    /// Unlinks inputs in a loop, since recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.detach(&mut orphans);
        while let Some(Tensor(orphan)) = orphans.pop() {
            if let Some(mut node) = Rc::into_inner(orphan) {
                node.detach(&mut orphans);
            }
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
}

/// Every node that `roots` reach through `inputs_of`, each after its inputs.
pub fn post_order<'a, I>(roots: &'a [Tensor], inputs_of: impl Fn(&'a Tensor) -> I) -> Vec<&'a Tensor>
where
    I: IntoIterator<Item = &'a Tensor, IntoIter: DoubleEndedIterator>,
{
    let mut order = Vec::new();
    let mut seen = FxHashSet::default();
    let mut stack: Vec<_> = roots.iter().rev().map(|root| (root, false)).collect();
    while let Some((tensor, inputs_done)) = stack.pop() {
        if inputs_done {
            order.push(tensor);
        } else if seen.insert(tensor.id) {
            stack.push((tensor, true));
            stack.extend(inputs_of(tensor).into_iter().rev().map(|input| (input, false)));
        }
    }
    order
}

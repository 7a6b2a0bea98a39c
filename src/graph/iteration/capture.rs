//! Closes a loop's body: copies the nodes that belong in each round, and captures the rest as inputs.
//!
//! What is the same in every round is hoisted, and so computed once. A variable that the body assigns becomes part
//! of the state, and a random op gets a key for each round.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Loop, OpenLoop};
use crate::array::DType;
use crate::error::{Result, bail, place_of};
use crate::graph::substitution::{in_order_of_building, substitute};
use crate::graph::tensor::Inputs;
use crate::graph::{Binary, Op, State, Tensor, post_order};

/// A broadcast of up to this many elements may be hoisted, and so stored.
const MAX_HOISTED_BROADCAST: usize = 1 << 16;

pub struct Closed {
    pub body: Loop,
    /// The body's copy of each output.
    pub outputs: Vec<Tensor>,
    pub captures: Vec<Tensor>,
    /// Those that the body assigns. They are the last of its state.
    pub variables: Vec<Tensor>,
    /// The control dependencies from outside, which the loop as a whole waits for.
    pub dependencies: Vec<Tensor>,
}

pub fn close(open: &OpenLoop) -> Result<Closed> {
    let mut roots: Vec<Tensor> = open.carries.iter().map(|carry| carry.next.clone()).collect();
    roots.extend(open.outputs.iter().cloned());
    roots.extend(open.test.clone());

    let mut copier = Copier::new(open);
    let position = copier.position.clone();
    let mut carried: Vec<Tensor> = open.carries.iter().map(|carry| copier.replace(&carry.stand_in)).collect();
    let sliced = open.slices.iter().map(|(row, _)| copier.replace(row)).collect();
    let order = in_order_of_building(&roots, |node| copier.inputs_to_visit(node));
    let variables = assigned_variables(&order, |node| copier.is_new(node));
    let variable_stand_ins: Vec<Tensor> = variables.iter().map(|variable| copier.replace(variable)).collect();

    let varying = copier.find_varying(&order);
    let copied = copier.nodes_to_copy(&order, &roots, &varying);
    for node in &copied {
        copier.copy(node, &varying)?;
    }
    let mut next = roots.iter().map(|root| copier.import(root)).collect::<Result<Vec<_>>>()?;
    let test = open.test.as_ref().and_then(|_| next.pop());
    if test.as_ref().is_some_and(|test| test.volatility.assigns()) {
        bail!("the test may read variables, but only the body may assign them");
    }
    let assigning: Vec<Tensor> = next.iter().filter(|root| root.volatility.assigns()).cloned().collect();
    let outputs = next.split_off(carried.len());
    for stand_in in variable_stand_ins {
        next.push(stand_in.after(&assigning)?);
        carried.push(stand_in);
    }

    let has_effects = copied.iter().any(|node| node.op.has_effects());
    let exchanges = copied.iter().any(|node| node.op.exchanges());
    let Copier { captures, captured, dependencies, .. } = copier;
    let is_reversed = open.is_reversed;
    let body = Loop { position, carried, next, sliced, captured, test, is_reversed, has_effects, exchanges };
    Ok(Closed { body, outputs, captures, variables, dependencies })
}

fn assigned_variables(order: &[&Tensor], is_new: impl Fn(&Tensor) -> bool) -> Vec<Tensor> {
    let assignments = order.iter().filter(|node| matches!(node.op, Op::Assign(_)) && is_new(node));
    let mut seen = FxHashSet::default();
    let variables = assignments.map(|assignment| &assignment.inputs[0]);
    variables.filter(|variable| variable.op == Op::Variable && seen.insert(variable.id)).cloned().collect()
}

/// The nodes that `roots` surely compute: none that only a branch of a `cond` needs, or only a gradient.
pub fn unconditional_nodes<'a>(roots: &'a [Tensor], is_visited: impl Fn(&Tensor) -> bool) -> FxHashSet<u64> {
    let inputs_of = |node: &'a Tensor| if is_visited(node) { node.unconditional_inputs() } else { &[] };
    post_order(roots, inputs_of).into_iter().map(|node| node.id).collect()
}

struct Copier {
    first_id: u64,
    position: Tensor,
    /// By the id of the original, its tensor in the body.
    copies: FxHashMap<u64, Tensor>,
    captures: Vec<Tensor>,
    /// The stand-in for each of the captures.
    captured: Vec<Tensor>,
    dependencies: Vec<Tensor>,
}

/// Once for each line, since a script may build its loop again and again.
fn warn(node: &Tensor, message: fmt::Arguments) {
    let place = place_of(node.origin.as_ref());
    node.graph.console.warn_once(&format!("{place}in a loop"), format_args!("{place}{message}"));
}

/// A scalar toward which no gradient can be taken. In the body it stays a constant, which rules can look at.
fn is_inner_constant(node: &Tensor) -> bool {
    match (&node.op, &node.state) {
        (Op::Literal(_) | Op::Size(_), _) => true,
        (_, State::Constant(_) | State::Number(_)) => {
            node.shape.rank() == Some(0) && (node.label().is_none() || !node.dtype.is_inexact())
        }
        _ => false,
    }
}

/// A view of a quantised tensor, which would be unpacked if it were captured.
fn is_packed(node: &Tensor) -> bool {
    let mut views =
        std::iter::successors(Some(node), |view| view.inputs.first().filter(|_| view.op.is_view()));
    node.dtype == DType::F32 && views.any(|view| matches!(view.op, Op::Unpack(_)))
}

/// The position of the first input that is only waited for.
fn first_dependency(node: &Tensor) -> usize {
    match node.op {
        Op::Group => 0,
        Op::After => 1,
        _ => node.inputs.len(),
    }
}

impl Copier {
    fn new(open: &OpenLoop) -> Copier {
        let position = open.position.stand_in();
        Copier {
            first_id: open.first_id,
            copies: FxHashMap::from_iter([(open.position.id, position.clone())]),
            position,
            captures: Vec::new(),
            captured: Vec::new(),
            dependencies: Vec::new(),
        }
    }

    fn replace(&mut self, original: &Tensor) -> Tensor {
        let stand_in = original.stand_in();
        self.copies.insert(original.id, stand_in.clone());
        stand_in
    }

    /// Whether the closure built it, and it has no tensor in the body yet.
    fn is_new(&self, node: &Tensor) -> bool {
        node.id >= self.first_id && !self.copies.contains_key(&node.id)
    }

    fn inputs_to_visit<'a>(&self, node: &'a Tensor) -> &'a [Tensor] {
        if self.is_new(node) { &node.inputs } else { &[] }
    }

    /// The nodes whose value may differ from round to round, or that must run in each.
    fn find_varying(&self, order: &[&Tensor]) -> FxHashSet<u64> {
        let mut varying: FxHashSet<u64> = self.copies.keys().copied().collect();
        for node in order.iter().filter(|node| self.is_new(node)) {
            let is_random = matches!(node.state, State::Random(_) | State::Draw(_));
            if is_random
                || node.op.has_effects()
                || node.inputs.iter().any(|input| varying.contains(&input.id))
            {
                varying.insert(node.id);
            }
        }
        varying
    }

    /// The varying nodes, and those that they read which are better not hoisted: what is free or too large to store,
    /// and what a branch may never need.
    fn nodes_to_copy<'a>(
        &self,
        order: &[&'a Tensor],
        roots: &[Tensor],
        varying: &FxHashSet<u64>,
    ) -> Vec<&'a Tensor> {
        let unconditional = unconditional_nodes(roots, |node| self.is_new(node));
        let broadcasts = large_broadcasts(order, |node| self.is_new(node));
        let stays_inside = |node: &Tensor| {
            // A scalar is passed to kernels by value, and its gradient is one running total.
            let is_free = node.op.is_view() && node.shape.size() != Some(1);
            let is_unfit_to_hoist =
                is_free || broadcasts.contains(&node.id) || !unconditional.contains(&node.id);
            varying.contains(&node.id)
                || (is_unfit_to_hoist && !node.op.is_input() && !is_inner_constant(node))
        };
        let mut is_read: FxHashSet<u64> = roots.iter().map(|root| root.id).collect();
        let mut nodes = Vec::new();
        for &node in order.iter().rev() {
            if is_read.contains(&node.id) && self.is_new(node) && stays_inside(node) {
                let (operands, dependencies) = node.inputs.split_at(first_dependency(node));
                is_read.extend(operands.iter().map(|operand| operand.id));
                is_read.extend(dependencies.iter().map(|input| input.id).filter(|id| varying.contains(id)));
                nodes.push(node);
            }
        }
        nodes.reverse();
        nodes
    }

    fn copy(&mut self, node: &Tensor, varying: &FxHashSet<u64>) -> Result<()> {
        let copy = match &node.state {
            State::Random(_) => self.key_of_round(node)?,
            State::Draw(draw) => {
                let (key, values) = draw.formula();
                let own_key = self.key_of_round(&draw.fixed_key(&node.graph)?)?;
                substitute(std::slice::from_ref(values), [(key, own_key)]).remove(0)
            }
            _ => {
                let mut inputs = Inputs::new();
                for (position, input) in node.inputs.iter().enumerate() {
                    if position < first_dependency(node) || varying.contains(&input.id) {
                        inputs.push(self.import(input)?);
                    } else {
                        self.wait_outside(input, node);
                    }
                }
                if node.hook().is_some() {
                    warn(
                        node,
                        format_args!(
                            "a breakpoint is not called inside a loop; `print_op` shows each round's value"
                        ),
                    );
                }
                node.has_run.set(true);
                node.with_inputs(inputs)
            }
        };
        self.copies.insert(node.id, copy);
        Ok(())
    }

    fn key_of_round(&mut self, key: &Tensor) -> Result<Tensor> {
        self.capture(key).binary(Binary::Threefry, &self.position.cast(DType::U64)?)
    }

    fn wait_outside(&mut self, dependency: &Tensor, waiter: &Tensor) {
        if self.dependencies.iter().any(|known| known.id == dependency.id) {
            return;
        }
        let is_own_group = dependency.op == Op::Group && self.is_new(dependency);
        let listed = if is_own_group { &dependency.inputs[..] } else { std::slice::from_ref(dependency) };
        if let Some(update) = listed.iter().find(|node| node.label().is_some() && node.volatility.assigns()) {
            let name = update.name();
            let advice = "build it inside to run it in each round";
            warn(
                waiter,
                format_args!(
                    "`{name}` was built outside the loop's closure, so it runs once, before the loop; {advice}"
                ),
            );
        }
        self.dependencies.push(dependency.clone());
    }

    /// A tensor as the body sees it.
    fn import(&mut self, tensor: &Tensor) -> Result<Tensor> {
        if let Some(copy) = self.copies.get(&tensor.id) {
            return Ok(copy.clone());
        }
        if is_inner_constant(tensor) {
            return Ok(tensor.clone());
        }
        if !tensor.has_value {
            bail!(
                "`{}` was built outside the loop's closure, so no round can run it; build it inside",
                tensor.name()
            );
        }
        // A loop's own node has no value to capture.
        let imported = if is_packed(tensor) || matches!(tensor.op, Op::Loop(_)) {
            tensor.with_inputs(tensor.inputs.iter().map(|input| self.import(input)).collect::<Result<_>>()?)
        } else {
            self.capture(tensor)
        };
        self.copies.insert(tensor.id, imported.clone());
        Ok(imported)
    }

    fn capture(&mut self, tensor: &Tensor) -> Tensor {
        let stand_in = tensor.stand_in();
        self.captures.push(tensor.clone());
        self.captured.push(stand_in.clone());
        stand_in
    }
}

/// The elementwise nodes that are large, and larger than all the stored tensors that they are computed from.
fn large_broadcasts(order: &[&Tensor], is_new: impl Fn(&Tensor) -> bool) -> FxHashSet<u64> {
    let mut source_sizes: FxHashMap<u64, usize> = FxHashMap::default();
    let mut broadcasts = FxHashSet::default();
    for node in order {
        let size = node.shape.size().unwrap_or(0);
        let mut source_size = size;
        if is_new(node) && (node.op.is_view() || node.op.is_elementwise()) {
            source_size = node.inputs.iter().map(|input| source_sizes[&input.id]).max().unwrap_or(0);
        }
        if size > source_size.max(MAX_HOISTED_BROADCAST) {
            broadcasts.insert(node.id);
        }
        source_sizes.insert(node.id, source_size);
    }
    broadcasts
}

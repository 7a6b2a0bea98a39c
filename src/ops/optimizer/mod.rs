//! Optimizers. Each takes the same steps as its namesake in `torch.optim`, and builds them as one group of
//! assignments. State such as a momentum lives in variables of its own, which TensorFlow calls slots.

mod step;
mod update;

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use step::{LossScale, StepOptions};

use super::slicing::stack;
use super::state::{group, on_device_of};
use crate::array::{Array, DType, Scalar, Value};
use crate::error::{Result, bail};
use crate::graph::{Op, Tensor, gradients, post_order};
use crate::world;
use step::{FIRST_LOSS_SCALE, Step};
use update::Update;

/// A decoupled weight decay, as in AdamW, shrinks the weights and leaves the gradient alone.
#[derive(Clone, Copy)]
pub enum Algorithm {
    Sgd { momentum: f64, dampening: f64, nesterov: bool },
    Adam { beta1: f64, beta2: f64, epsilon: f64, amsgrad: bool, is_decoupled: bool },
    Adagrad { initial: f64, lr_decay: f64, epsilon: f64 },
    Adadelta { rho: f64, epsilon: f64 },
    RmsProp { decay: f64, momentum: f64, epsilon: f64, centered: bool },
}

impl Algorithm {
    /// Whether an update depends on how many came before it.
    fn counts_steps(self) -> bool {
        matches!(
            self,
            Algorithm::Adam { .. }
                | Algorithm::Adagrad { lr_decay: 1e-300.., .. }
                | Algorithm::Sgd { dampening: 1e-300.., .. }
        )
    }
}

#[derive(Clone)]
pub struct Optimizer {
    pub name: &'static str,
    rate: Tensor,
    weight_decay: f64,
    algorithm: Algorithm,
    slots: Rc<RefCell<Slots>>,
    /// It averages gradients over the ranks of an MPI job.
    pub is_distributed: bool,
}

/// An optimizer's slots, by name and by the ids of the variables that they are for.
type Slots = FxHashMap<(&'static str, Vec<u64>), Tensor>;

/// Given a new slot and the ids of the variables that it is for, gives its value in a checkpoint.
pub type SavedSlots = Box<dyn FnMut(&Tensor, &[u64]) -> Result<Option<Value>>>;

/// The trainable variables that some tensors depend on, oldest first.
pub fn trainable_variables(tensors: &[Tensor]) -> Vec<Tensor> {
    let all = post_order(tensors, |tensor| if tensor.is_const { &[] } else { &tensor.inputs[..] });
    let mut variables: Vec<Tensor> = all
        .into_iter()
        .filter(|tensor| tensor.is_trainable() && tensor.dtype.is_inexact())
        .cloned()
        .collect();
    variables.sort_by_key(|variable| variable.id);
    variables
}

/// Pairs of a gradient and its variable. A variable that has no gradient is left out, and so never moves.
pub fn compute_gradients(
    loss: &Tensor,
    variables: Option<Vec<Tensor>>,
    scale: Option<&LossScale>,
) -> Result<Vec<(Tensor, Tensor)>> {
    let variables = variables.unwrap_or_else(|| trainable_variables(std::slice::from_ref(loss)));
    let scaled = match scale {
        Some(scale) if loss.dtype.is_float() => loss.mul(scale.factor())?,
        _ => loss.clone(),
    };
    let mut pairs = Vec::new();
    for (gradient, variable) in gradients(&scaled, &variables)?.into_iter().zip(variables) {
        if let Some(gradient) = gradient {
            pairs.push((gradient, variable));
        }
    }
    if pairs.is_empty() {
        let hint = if loss.is_const { "; it is a constant, as a result of `eval` is" } else { "" };
        bail!("`{}` has a gradient for no trainable variable{hint}", loss.name());
    }
    Ok(pairs)
}

pub fn check_pair(gradient: &Tensor, variable: &Tensor) -> Result<()> {
    if variable.op != Op::Variable {
        bail!("only a variable can be trained, and `{}` is none", variable.name());
    }
    if !variable.dtype.is_inexact() || !gradient.shape.may_equal(&variable.shape) {
        bail!(
            "a gradient of shape {} cannot train `{}` ({}, shape {})",
            gradient.shape,
            variable.name(),
            variable.dtype,
            variable.shape
        );
    }
    Ok(())
}

impl Optimizer {
    pub fn new(name: &'static str, rate: Tensor, weight_decay: f64, algorithm: Algorithm) -> Optimizer {
        Optimizer { name, rate, weight_decay, algorithm, slots: Rc::default(), is_distributed: false }
    }

    /// The variable named `global_step` that the learning rate is a formula of.
    pub fn step_of_schedule(&self) -> Option<&Tensor> {
        let nodes = post_order(std::slice::from_ref(&self.rate), |node| &node.inputs[..]);
        let is_step = |node: &&Tensor| node.op == Op::Variable && node.given_name() == Some("global_step");
        // A rate that assigns counts the steps by itself.
        nodes.into_iter().find(is_step).filter(|_| !self.rate.volatility.assigns())
    }

    /// It shares this one's state.
    pub fn distributed(&self) -> Optimizer {
        Optimizer { is_distributed: world::size() > 1, ..self.clone() }
    }

    /// The variable that holds a dynamic loss scale, for steps that train these variables.
    pub fn dynamic_loss_scale(
        &self,
        variables: &[Tensor],
        saved: &mut Option<SavedSlots>,
    ) -> Result<LossScale> {
        let initial = Array::scalar(DType::F32, Scalar::Float(FIRST_LOSS_SCALE))?;
        self.slot("loss_scale", sorted_ids(variables), self.name, initial, saved).map(LossScale::Dynamic)
    }

    pub fn apply_gradients(
        &self,
        pairs: &[(Tensor, Tensor)],
        options: &StepOptions,
        saved: &mut Option<SavedSlots>,
    ) -> Result<Tensor> {
        let (mut gradients, variables): (Vec<Tensor>, Vec<Tensor>) = pairs.iter().cloned().unzip();
        let ids = sorted_ids(&variables);
        if ids.windows(2).any(|pair| pair[0] == pair[1]) {
            bail!("a variable is listed twice");
        }
        for (gradient, variable) in gradients.iter_mut().zip(&variables) {
            check_pair(gradient, variable)?;
            let dtype = variable.dtype.compute_type().dtype();
            *gradient = on_device_of(variable, || as_floats(gradient, variable)?.cast(dtype))?;
        }
        let mut step = Step { optimizer: self, ids, saved, is_taken: None, assignments: Vec::new() };
        step.prepare(&mut gradients, &variables, options)?;
        let number = if self.algorithm.counts_steps() {
            let counter = step.counter("step")?;
            step.increment(&counter)?
        } else {
            self.rate.graph.literal(DType::I64, Scalar::Int(1))?
        };
        for (gradient, variable) in gradients.into_iter().zip(&variables) {
            on_device_of(variable, || Update { step: &mut step, variable }.apply(gradient, &number))?;
        }
        if let Some(counter) = &options.global_step {
            step.increment(counter)?;
        }
        group(&self.rate.graph, step.assignments)
    }

    /// Finds a slot, or makes it.
    fn slot(
        &self,
        slot_name: &'static str,
        ids: Vec<u64>,
        owner: &str,
        initial: Array,
        saved: &mut Option<SavedSlots>,
    ) -> Result<Tensor> {
        let graph = &self.rate.graph;
        if let Some(slot) = self.slots.borrow().get(&(slot_name, ids.clone())) {
            return Ok(slot.clone());
        }
        let fill = if initial.len() == 0 { Scalar::Int(0) } else { initial.get(0) };
        let since = graph.next_id();
        let reset = graph.argument(initial.dtype(), fill)?;
        let slot = graph.variable(initial.into(), false, reset);
        let slot = slot.labelled("variable", Some(&format!("{owner}/{slot_name}")), Vec::new(), since);
        if let Some(find) = saved
            && let Some(saved) = find(&slot, &ids)?
        {
            slot.set_value(saved);
        }
        self.slots.borrow_mut().insert((slot_name, ids), slot.clone());
        Ok(slot)
    }
}

fn sorted_ids(variables: &[Tensor]) -> Vec<u64> {
    let mut ids: Vec<u64> = variables.iter().map(|variable| variable.id).collect();
    ids.sort_unstable();
    ids
}

/// As in PyTorch, the parts of a complex variable are trained apart, along a last axis.
fn as_floats(x: &Tensor, variable: &Tensor) -> Result<Tensor> {
    if variable.dtype.is_complex() { stack(&x.parts()?, -1) } else { Ok(x.clone()) }
}

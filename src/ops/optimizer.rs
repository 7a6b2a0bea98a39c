//! Optimizers. Each takes the same steps as its namesake in `torch.optim`.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::maths::sqrt_of_sum;
use super::reduce::Over;
use super::state::{assign, group};
use crate::array::{Array, DType, Scalar, Value};
use crate::error::{Result, bail};
use crate::graph::{Binary, Op, Operand, State, Tensor, Unary, gradients, post_order};
use crate::world;

#[derive(Clone, Copy)]
pub enum Rule {
    Sgd { momentum: f64, dampening: f64, nesterov: bool },
    Adam { beta1: f64, beta2: f64, epsilon: f64, amsgrad: bool },
    Adagrad { initial: f64, lr_decay: f64, epsilon: f64 },
    Adadelta { rho: f64, epsilon: f64 },
    RmsProp { decay: f64, momentum: f64, epsilon: f64, centered: bool },
}

#[derive(Clone)]
pub struct Optimizer {
    pub name: &'static str,
    rate: Tensor,
    weight_decay: f64,
    rule: Rule,
    slots: Rc<RefCell<Slots>>,
    /// It averages gradients over the ranks of an MPI job.
    pub is_distributed: bool,
}

/// An optimizer's state, by role and by the ids of the variables that it is for.
type Slots = FxHashMap<(&'static str, Vec<u64>), Tensor>;

/// Given a new slot and the ids of the variables that it is for, gives the value that a checkpoint has for it.
pub type SavedSlots = Box<dyn FnMut(&Tensor, &[u64]) -> Result<Option<Value>>>;

/// The trainable variables that some tensors depend on, oldest first.
pub fn trained_by(tensors: &[Tensor]) -> Vec<Tensor> {
    let all = post_order(tensors, |tensor| &tensor.inputs[..]);
    let mut variables: Vec<Tensor> =
        all.into_iter().filter(|tensor| tensor.is_trainable() && tensor.dtype.is_float()).cloned().collect();
    variables.sort_by_key(|variable| variable.id);
    variables
}

/// Pairs of a gradient and its variable. A variable that has no gradient is left out, and so never moves.
pub fn compute_gradients(loss: &Tensor, variables: Option<Vec<Tensor>>) -> Result<Vec<(Tensor, Tensor)>> {
    let variables = variables.unwrap_or_else(|| trained_by(std::slice::from_ref(loss)));
    let pairs = gradients(loss, &variables)?.into_iter().zip(variables);
    let pairs: Vec<_> = pairs.filter_map(|(gradient, variable)| Some((gradient?, variable))).collect();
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
    if !variable.dtype.is_float() || !gradient.shape.may_equal(&variable.shape) {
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
    pub fn new(name: &'static str, rate: Tensor, weight_decay: f64, rule: Rule) -> Optimizer {
        Optimizer { name, rate, weight_decay, rule, slots: Rc::default(), is_distributed: false }
    }

    /// It shares this one's state.
    pub fn distributed(&self) -> Optimizer {
        Optimizer { is_distributed: world::size() > 1, ..self.clone() }
    }

    pub fn apply_gradients(
        &self,
        pairs: &[(Tensor, Tensor)],
        global_step: Option<&Tensor>,
        saved: &mut Option<SavedSlots>,
    ) -> Result<Tensor> {
        let graph = &self.rate.graph;
        let mut ids: Vec<u64> = pairs.iter().map(|(_, variable)| variable.id).collect();
        ids.sort_unstable();
        if ids.windows(2).any(|pair| pair[0] == pair[1]) {
            bail!("a variable is listed twice");
        }
        let mut assignments = Vec::new();
        let step = match self.rule {
            Rule::Adam { .. }
            | Rule::Adagrad { lr_decay: 1e-300.., .. }
            | Rule::Sgd { dampening: 1e-300.., .. } => {
                let counter =
                    self.slot("step", ids, self.name, Array::scalar(DType::I64, Scalar::Int(0))?, saved)?;
                assignments.push(assign(&counter, Some(Binary::Add), &1.beside(&counter)?)?);
                assignments[0].clone()
            }
            _ => graph.literal(DType::I64, Scalar::Int(1))?,
        };
        for (gradient, variable) in pairs {
            check_pair(gradient, variable)?;
            let mut update = Update { optimizer: self, variable, assignments: &mut assignments, saved };
            graph.with_context(
                |context| context.device = variable.device.or(context.device),
                || update.apply(gradient, &step),
            )?;
        }
        if let Some(counter) = global_step {
            assignments.push(assign(counter, Some(Binary::Add), &1.beside(counter)?)?);
        }
        group(graph, assignments)
    }

    fn slot(
        &self,
        role: &'static str,
        ids: Vec<u64>,
        owner: &str,
        initial: Array,
        saved: &mut Option<SavedSlots>,
    ) -> Result<Tensor> {
        let graph = &self.rate.graph;
        if let Some(slot) = self.slots.borrow().get(&(role, ids.clone())) {
            return Ok(slot.clone());
        }
        let fill = if initial.len() == 0 { Scalar::Int(0) } else { initial.get(0) };
        let (since, reset) = (graph.next_id(), graph.argument(initial.dtype(), fill)?);
        let slot = graph.variable(initial.into(), false, reset);
        let slot = slot.labelled("variable", Some(&format!("{owner}/{role}")), Vec::new(), since);
        let saved = saved.as_mut().map_or(Ok(None), |find| find(&slot, &ids))?;
        if let (Some(saved), State::Variable { value, .. }) = (saved, &slot.state) {
            value.replace(saved);
        }
        self.slots.borrow_mut().insert((role, ids), slot.clone());
        Ok(slot)
    }
}

/// Builds the assignments for one variable.
struct Update<'a> {
    optimizer: &'a Optimizer,
    variable: &'a Tensor,
    assignments: &'a mut Vec<Tensor>,
    saved: &'a mut Option<SavedSlots>,
}

impl Update<'_> {
    fn state(&mut self, role: &'static str, initial: f64) -> Result<Tensor> {
        let dims = self.variable.shape.dims().expect("a variable's shape is known");
        let initial = Array::from_scalars(
            self.variable.dtype.compute_type().dtype(),
            &dims,
            std::iter::repeat(Scalar::Float(initial)),
        )?;
        self.optimizer.slot(
            role,
            vec![self.variable.id],
            &format!("{}/{}", self.variable.name(), self.optimizer.name),
            initial,
            self.saved,
        )
    }

    /// Changes a piece of state, and gives its new value.
    fn advance(
        &mut self,
        role: &'static str,
        initial: f64,
        next: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let state = self.state(role, initial)?;
        let value = next(&state)?;
        self.assignments.push(assign(&state, None, &value)?);
        Ok(value)
    }

    fn average(&mut self, role: &'static str, decay: f64, sample: &Tensor) -> Result<Tensor> {
        self.advance(role, 0.0, |mean| mean.mul(decay)?.add(sample.mul(1.0 - decay)?))
    }

    fn apply(&mut self, gradient: &Tensor, step: &Tensor) -> Result<()> {
        let (optimizer, weights) = (self.optimizer, self.variable.widened()?);
        let (mut rate, step) = (optimizer.rate.cast(weights.dtype)?, step.cast(weights.dtype)?);
        let mut g = gradient.cast(weights.dtype)?;
        if optimizer.weight_decay != 0.0 {
            g = g.add(weights.mul(optimizer.weight_decay)?)?;
        }
        let direction = match optimizer.rule {
            Rule::Sgd { momentum: 0.0, .. } => g,
            Rule::Sgd { momentum, dampening, nesterov } => {
                let share = step.equal(1)?.select(&1.beside(&g)?, 1.0 - dampening)?;
                let push = if dampening == 0.0 { g.clone() } else { g.mul(share)? };
                let velocity = self.advance("velocity", 0.0, |velocity| velocity.mul(momentum)?.add(push))?;
                if nesterov { g.add(velocity.mul(momentum)?)? } else { velocity }
            }
            Rule::Adam { beta1, beta2, epsilon, amsgrad } => {
                // `1 - beta ** step`, without the cancellation that float32 would suffer in the first steps.
                let correction = |beta: f64| step.mul(beta.ln())?.unary(Unary::Expm1)?.neg();
                let (mean, mut square) =
                    (self.average("m", beta1, &g)?, self.average("v", beta2, &g.square()?)?);
                if amsgrad {
                    square = self.advance("v_max", 0.0, |largest| largest.maximum(&square))?;
                }
                rate = rate.div(correction(beta1)?)?;
                mean.div(square.sqrt()?.mul(correction(beta2)?.rsqrt()?)?.add(epsilon)?)?
            }
            Rule::Adagrad { initial, lr_decay, epsilon } => {
                rate = rate.div(step.sub(1)?.mul(lr_decay)?.add(1)?)?;
                g.div(self.advance("sum", initial, |sum| sum.add(g.square()?))?.sqrt()?.add(epsilon)?)?
            }
            Rule::Adadelta { rho, epsilon } => {
                let spread = self.average("square", rho, &g.square()?)?.add(epsilon)?.sqrt()?;
                let delta = self.state("delta", 0.0)?.add(epsilon)?.sqrt()?.div(spread)?.mul(&g)?;
                self.average("delta", rho, &delta.square()?)?;
                delta
            }
            Rule::RmsProp { decay, momentum, epsilon, centered } => {
                let mut square = self.average("square", decay, &g.square()?)?;
                if centered {
                    square = square.sub(self.average("mean", decay, &g)?.square()?)?;
                }
                let scaled = g.div(square.sqrt()?.add(epsilon)?)?;
                if momentum == 0.0 {
                    scaled
                } else {
                    self.advance("velocity", 0.0, |velocity| velocity.mul(momentum)?.add(scaled))?
                }
            }
        };
        let change = direction.mul(rate)?;
        self.assignments.push(assign(self.variable, Some(Binary::Sub), &change)?);
        Ok(())
    }
}

pub fn exponential_decay(
    rate: &Tensor,
    step: &Tensor,
    period: &Tensor,
    factor: &Tensor,
    staircase: bool,
) -> Result<Tensor> {
    let dtype = if rate.plain().is_none() { rate.dtype.floating() } else { DType::F32 };
    let periods = if staircase { step.floor_div(period)? } else { step.div(period)? };
    rate.cast(dtype)?.mul(factor.cast(dtype)?.pow(periods.cast(dtype)?)?)
}

/// The tensors, scaled together so that their joint norm is at most `limit`, and that norm before.
pub fn clip_by_global_norm(tensors: &[Tensor], limit: &Tensor) -> Result<(Vec<Tensor>, Tensor)> {
    let zero = limit.graph.literal(DType::F32, Scalar::Float(0.0))?;
    let total =
        tensors.iter().try_fold(zero, |total, x| total.add(Over::default().sum(&x.widened()?.square()?)?))?;
    let norm = sqrt_of_sum(&total)?;
    let factor = limit.div(norm.maximum(limit)?)?;
    Ok((
        tensors.iter().map(|x| x.widened()?.mul(&factor)?.cast(x.dtype.floating())).collect::<Result<_>>()?,
        norm,
    ))
}

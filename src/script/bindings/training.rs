//! The optimizers: their hyperparameters are read and checked here, and their updates are built in `ops`.

use std::rc::Rc;

use rhai::Dynamic;

use super::checkpoints::PendingSlots;
use super::distributed::broadcast_variables;
use crate::error::{Result, bail};
use crate::graph::{Op, Tensor};
use crate::ops::collectives::average_gradients;
use crate::ops::norms;
use crate::ops::optimizer::{self, Algorithm, Optimizer};
use crate::script::engine::call::Call;
use crate::script::engine::convert::OneOrMore;
use crate::script::engine::declaration::{Function, op, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("sgd(lr, #{momentum, dampening, nesterov, weight_decay})",
        "Gradient descent. Every optimizer steps as its namesake in `torch.optim`, and `lr` may be a tensor.",
        "let w = variable(1.0); run(sgd(0.1).minimize(w * w)); w => 0.8",
        |c| sgd(c, "sgd")),
    plain("momentum(lr, momentum, #{dampening, nesterov, weight_decay})",
        "Gradient descent with momentum.",
        "let w = variable(1.0); let step = momentum(0.1, 0.9).minimize(w); run(step); run(step); w => 0.71",
        |c| sgd(c, "momentum")),
    plain("adam(lr?, #{beta1, beta2, epsilon, amsgrad, weight_decay})",
        "Adam. By default `lr` is 0.001, `beta1` 0.9, `beta2` 0.999 and `epsilon` 1e-8.",
        "let w = variable(1.0); run(adam(0.1).minimize(w * w)); w => 0.9",
        adam),
    plain("adagrad(lr?, #{initial_accumulator_value, lr_decay, epsilon, weight_decay})",
        "Adagrad. By default `lr` is 0.01 and `epsilon` 1e-10.",
        "let w = variable(1.0); run(adagrad(0.1).minimize(w * w)); w => 0.9",
        adagrad),
    plain("adadelta(lr?, #{rho, epsilon, weight_decay})",
        "Adadelta. By default `lr` is 1, `rho` 0.9 and `epsilon` 1e-6.",
        "let w = variable(1.0); run(adadelta(1.0).minimize(w * w)); w => 0.996838",
        adadelta),
    plain("rms_prop(lr?, #{decay, momentum, epsilon, centered, weight_decay})",
        "RMSProp. By default `lr` is 0.01, `decay` (PyTorch's alpha) 0.99 and `epsilon` 1e-8.",
        "let w = variable(1.0); run(rms_prop(0.01).minimize(w * w)); w => 0.9",
        rms_prop),
    op("Optimizer.minimize(loss, #{var_list, global_step})",
        "A node that takes one step for the trainable variables of the loss, or for `var_list`, and adds 1 \
         to `global_step`.",
        "let w = variable(1.0); let n = variable(0); run(sgd(0.1).minimize(w, #{global_step: n})); n => 1",
        |c| step(c, gradient_pairs(c)?)),
    plain("Optimizer.compute_gradients(loss, var_list?)",
        "`[gradient, variable]` for each variable that has a gradient.",
        "let w = variable(3.0); sgd(0.1).compute_gradients(w * w)[0] => [6.0, 3.0]",
        compute_gradients),
    op("Optimizer.apply_gradients(pairs, #{global_step})",
        "A node that takes one step from `[gradient, variable]` pairs.",
        "let w = variable(1.0); run(sgd(0.1).apply_gradients([[2.0, w]])); w => 0.8",
        apply_gradients),
    op("exponential_decay(lr, global_step, decay_steps, decay_rate, #{staircase})",
        "`lr * decay_rate ** (global_step / decay_steps)`, with whole powers if `staircase`.",
        "exponential_decay(1.0, 20, 10, 0.5) => 0.25",
        exponential_decay),
    plain("clip_by_global_norm(list, limit, #{name})",
        "`[clipped, norm]`: the tensors scaled together to a joint norm of at most `limit`, and that norm \
         before. `[gradient, variable]` pairs give pairs.",
        "clip_by_global_norm([[3.0], [4.0]], 1.0)[0] => [[0.6], [0.8]]",
        clip_by_global_norm),
];

fn non_negative(c: &Call, name: &str, default: f64) -> Result<f64> {
    match c.get_or(name, default)? {
        value @ 0.0..f64::INFINITY => Ok(value),
        value => bail!("`{name}` must be 0 or more, not {value}"),
    }
}

fn fraction(c: &Call, name: &str, default: f64) -> Result<f64> {
    match non_negative(c, name, default)? {
        value @ ..1.0 => Ok(value),
        value => bail!("`{name}` must be below 1, not {value}"),
    }
}

fn new_optimizer(c: &Call, name: &'static str, default_lr: f64, rule: Algorithm) -> Result<Dynamic> {
    let lr = c.tensor_or("lr", default_lr)?;
    if lr.shape.size().is_some_and(|size| size != 1) {
        bail!("`lr` must be one number, not a tensor of shape {}", lr.shape);
    }
    if lr.plain().is_some() {
        non_negative(c, "lr", default_lr)?;
    }
    let optimizer = Optimizer::new(name, lr.reshape(&[])?, non_negative(c, "weight_decay", 0.0)?, rule);
    Ok(Dynamic::from(Rc::new(optimizer)))
}

fn sgd(c: &Call, name: &'static str) -> Result<Dynamic> {
    let rule = Algorithm::Sgd {
        momentum: non_negative(c, "momentum", 0.0)?,
        dampening: non_negative(c, "dampening", 0.0)?,
        nesterov: c.get_or("nesterov", false)?,
    };
    new_optimizer(c, name, 0.0, rule)
}

fn adam(c: &Call) -> Result<Dynamic> {
    let rule = Algorithm::Adam {
        beta1: fraction(c, "beta1", 0.9)?,
        beta2: fraction(c, "beta2", 0.999)?,
        epsilon: non_negative(c, "epsilon", 1e-8)?,
        amsgrad: c.get_or("amsgrad", false)?,
    };
    new_optimizer(c, "adam", 1e-3, rule)
}

fn adagrad(c: &Call) -> Result<Dynamic> {
    let rule = Algorithm::Adagrad {
        initial: non_negative(c, "initial_accumulator_value", 0.0)?,
        lr_decay: non_negative(c, "lr_decay", 0.0)?,
        epsilon: non_negative(c, "epsilon", 1e-10)?,
    };
    new_optimizer(c, "adagrad", 1e-2, rule)
}

fn adadelta(c: &Call) -> Result<Dynamic> {
    let rule =
        Algorithm::Adadelta { rho: fraction(c, "rho", 0.9)?, epsilon: non_negative(c, "epsilon", 1e-6)? };
    new_optimizer(c, "adadelta", 1.0, rule)
}

fn rms_prop(c: &Call) -> Result<Dynamic> {
    let rule = Algorithm::RmsProp {
        decay: fraction(c, "decay", 0.99)?,
        momentum: non_negative(c, "momentum", 0.0)?,
        epsilon: non_negative(c, "epsilon", 1e-8)?,
        centered: c.get_or("centered", false)?,
    };
    new_optimizer(c, "rms_prop", 1e-2, rule)
}

fn compute_gradients(c: &Call) -> Result<Dynamic> {
    labelled_pairs(c, sync_ranks(c, gradient_pairs(c)?)?)
}

fn labelled_pairs(c: &Call, pairs: impl IntoIterator<Item = (Tensor, Tensor)>) -> Result<Dynamic> {
    let as_array = |(gradient, variable)| Ok(Dynamic::from_iter([c.label(gradient)?, variable]));
    pairs.into_iter().map(as_array).collect()
}

fn apply_gradients(c: &Call) -> Result<Tensor> {
    let pairs: Vec<[Tensor; 2]> = c.get("pairs")?;
    step(c, pairs.into_iter().map(Into::into).collect())
}

/// Each gradient of the loss, with its variable.
fn gradient_pairs(c: &Call) -> Result<Vec<(Tensor, Tensor)>> {
    let loss = c.tensor("loss")?;
    let variables = c.optional::<OneOrMore<Tensor>>("var_list")?.map(|list| list.0);
    optimizer::compute_gradients(&loss, variables)
}

/// For a distributed optimizer: gives all ranks the same weights, and their mean gradients.
fn sync_ranks(c: &Call, pairs: Vec<(Tensor, Tensor)>) -> Result<Vec<(Tensor, Tensor)>> {
    if !c.get::<Rc<Optimizer>>("self")?.is_distributed {
        return Ok(pairs);
    }
    let averaged = average_gradients(&pairs)?;
    let (gradients, trained): (Vec<Tensor>, Vec<Tensor>) = pairs.into_iter().unzip();
    // Those that `var_list` leaves out still shape the gradients.
    broadcast_variables(c, &[trained, optimizer::trainable_variables(&gradients)].concat())?;
    Ok(averaged)
}

fn step(c: &Call, pairs: Vec<(Tensor, Tensor)>) -> Result<Tensor> {
    let optimizer: Rc<Optimizer> = c.get("self")?;
    let pairs = sync_ranks(c, pairs)?;
    let global_step = c.optional("global_step")?;
    let saved = c.env.state::<PendingSlots>();
    optimizer.apply_gradients(&pairs, global_step.as_ref(), &mut saved.0.borrow_mut())
}

fn exponential_decay(c: &Call) -> Result<Tensor> {
    let lr = c.tensor("lr")?;
    let global_step = c.tensor("global_step")?;
    let decay_steps = c.tensor("decay_steps")?;
    let decay_rate = c.tensor("decay_rate")?;
    optimizer::exponential_decay(&lr, &global_step, &decay_steps, &decay_rate, c.get_or("staircase", false)?)
}

fn clip_by_global_norm(c: &Call) -> Result<Dynamic> {
    let limit = c.tensor("limit")?;
    let Some(pairs) = given_pairs(c)? else {
        let (clipped, norm) = norms::clip_by_global_norm(&c.tensors("list")?, &limit)?;
        return Ok(vec![c.label_all(clipped)?, Dynamic::from(c.label(norm)?)].into());
    };
    let (gradients, variables): (Vec<Tensor>, Vec<Tensor>) = pairs.into_iter().unzip();
    let (clipped, norm) = norms::clip_by_global_norm(&gradients, &limit)?;
    Ok(vec![labelled_pairs(c, clipped.into_iter().zip(variables))?, Dynamic::from(c.label(norm)?)].into())
}

/// The list, if it holds `[gradient, variable]` pairs. Read as tensors, each would be a stack of the two.
fn given_pairs(c: &Call) -> Result<Option<Vec<(Tensor, Tensor)>>> {
    let ends_in_variable = |item: &Dynamic| {
        let pair = item.read_lock::<rhai::Array>().filter(|pair| pair.len() == 2);
        pair.is_some_and(|pair| pair[1].read_lock::<Tensor>().is_some_and(|last| last.op == Op::Variable))
    };
    let items: Vec<Dynamic> = c.get("list")?;
    if !items.iter().any(ends_in_variable) {
        return Ok(None);
    }
    if !items.iter().all(ends_in_variable) {
        bail!("`list` mixes `[gradient, variable]` pairs with other items");
    }
    let pairs: Vec<[Tensor; 2]> = c.get("list")?;
    Ok(Some(pairs.into_iter().map(Into::into).collect()))
}

//! Gradients and optimizers.

use std::rc::Rc;

use rhai::Dynamic;

use super::checkpoints::PendingSlots;
use super::ranks::share_from_first_rank;
use crate::error::{Result, bail};
use crate::graph::{Tensor, gradients};
use crate::ops::optimizer::{self, Optimizer, Rule};
use crate::ops::ranks::average_gradients;
use crate::script::engine::call::Call;
use crate::script::engine::convert::OneOrMore;
use crate::script::engine::declaration::{Function, op, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("gradients(y, xs, #{name})", "The gradient of the sum of `y` for each of `xs`, as tensors, and so to any order. Zeros where `y` does not depend on one.",
        "let x = variable(3.0); gradients(x * x, [x]) => [6.0]", |c| {
        let (y, xs) = (c.tensor("y")?, c.get::<OneOrMore<Tensor>>("xs")?.0);
        let found = gradients(&y, &xs)?.into_iter().zip(&xs).map(|(gradient, x)| gradient.map_or_else(|| x.filled(0), Ok));
        c.label_all(found.collect::<Result<_>>()?)
    }),
    plain("sgd(lr, #{momentum, dampening, nesterov, weight_decay})", "Gradient descent. Every optimizer steps as its namesake in `torch.optim`, and `lr` may be a tensor.",
        "let w = variable(1.0); run(sgd(0.1).minimize(w * w)); w => 0.8", |c| descent(c, "sgd")),
    plain("momentum(lr, momentum, #{dampening, nesterov, weight_decay})", "Gradient descent with momentum.",
        "let w = variable(1.0); let step = momentum(0.1, 0.9).minimize(w); run(step); run(step); w => 0.71", |c| descent(c, "momentum")),
    plain("adam(lr?, #{beta1, beta2, epsilon, amsgrad, weight_decay})", "Adam. By default `lr` is 0.001, `beta1` 0.9, `beta2` 0.999 and `epsilon` 1e-8.",
        "let w = variable(1.0); run(adam(0.1).minimize(w * w)); w => 0.9", |c| new(c, "adam", 1e-3, Rule::Adam {
        beta1: fraction(c, "beta1", 0.9)?, beta2: fraction(c, "beta2", 0.999)?, epsilon: setting(c, "epsilon", 1e-8)?, amsgrad: c.get_or("amsgrad", false)?,
    })),
    plain("adagrad(lr?, #{initial_accumulator_value, lr_decay, epsilon, weight_decay})", "Adagrad. By default `lr` is 0.01 and `epsilon` 1e-10.",
        "let w = variable(1.0); run(adagrad(0.1).minimize(w * w)); w => 0.9", |c| new(c, "adagrad", 1e-2, Rule::Adagrad {
        initial: setting(c, "initial_accumulator_value", 0.0)?, lr_decay: setting(c, "lr_decay", 0.0)?, epsilon: setting(c, "epsilon", 1e-10)?,
    })),
    plain("adadelta(lr?, #{rho, epsilon, weight_decay})", "Adadelta. By default `lr` is 1, `rho` 0.9 and `epsilon` 1e-6.",
        "let w = variable(1.0); run(adadelta(1.0).minimize(w * w)); w => 0.996838",
        |c| new(c, "adadelta", 1.0, Rule::Adadelta { rho: fraction(c, "rho", 0.9)?, epsilon: setting(c, "epsilon", 1e-6)? })),
    plain("rms_prop(lr?, #{decay, momentum, epsilon, centered, weight_decay})", "RMSProp. By default `lr` is 0.01, `decay` (PyTorch's alpha) 0.99 and `epsilon` 1e-8.",
        "let w = variable(1.0); run(rms_prop(0.01).minimize(w * w)); w => 0.9", |c| new(c, "rms_prop", 1e-2, Rule::RmsProp {
        decay: fraction(c, "decay", 0.99)?, momentum: setting(c, "momentum", 0.0)?, epsilon: setting(c, "epsilon", 1e-8)?, centered: c.get_or("centered", false)?,
    })),
    op("Optimizer.minimize(loss, #{var_list, global_step})", "A node that takes one step for the trainable variables of the loss, or for `var_list`, and adds 1 to `global_step`.",
        "let w = variable(1.0); let n = variable(0); run(sgd(0.1).minimize(w, #{global_step: n})); n => 1", |c| apply(c, compute(c)?)),
    plain("Optimizer.compute_gradients(loss, var_list?)", "`[gradient, variable]` for each variable that has a gradient.",
        "let w = variable(3.0); sgd(0.1).compute_gradients(w * w)[0] => [6.0, 3.0]", |c| {
        let pair = |(gradient, variable)| Ok(vec![c.label(gradient)?, variable].into());
        agreed(c, compute(c)?)?.into_iter().map(pair).collect::<Result<Vec<Dynamic>>>().map(Dynamic::from)
    }),
    op("Optimizer.apply_gradients(pairs, #{global_step})", "A node that takes one step from `[gradient, variable]` pairs.",
        "let w = variable(1.0); run(sgd(0.1).apply_gradients([[2.0, w]])); w => 0.8",
        |c| apply(c, c.get::<Vec<[Tensor; 2]>>("pairs")?.into_iter().map(Into::into).collect())),
    op("exponential_decay(lr, global_step, decay_steps, decay_rate, #{staircase})", "`lr * decay_rate ** (global_step / decay_steps)`, with whole powers if `staircase`.",
        "exponential_decay(1.0, 20, 10, 0.5) => 0.25", |c| {
        let (rate, step, period, factor) = (c.tensor("lr")?, c.tensor("global_step")?, c.tensor("decay_steps")?, c.tensor("decay_rate")?);
        optimizer::exponential_decay(&rate, &step, &period, &factor, c.get_or("staircase", false)?)
    }),
    plain("clip_by_global_norm(list, limit, #{name})", "`[clipped, norm]`: the tensors scaled together to a joint norm of at most `limit`, and that norm before.",
        "clip_by_global_norm([[3.0], [4.0]], 1.0)[0] => [[0.6], [0.8]]", |c| {
        let (clipped, norm) = optimizer::clip_by_global_norm(&c.tensors("list")?, &c.tensor("limit")?)?;
        Ok(vec![c.label_all(clipped)?, Dynamic::from(c.label(norm)?)].into())
    }),
];

fn setting(c: &Call, name: &str, default: f64) -> Result<f64> {
    match c.get_or(name, default)? {
        value @ 0.0..f64::INFINITY => Ok(value),
        value => bail!("`{name}` must be 0 or more, not {value}"),
    }
}

fn fraction(c: &Call, name: &str, default: f64) -> Result<f64> {
    match setting(c, name, default)? {
        value @ ..1.0 => Ok(value),
        value => bail!("`{name}` must be below 1, not {value}"),
    }
}

fn new(c: &Call, name: &'static str, default_rate: f64, rule: Rule) -> Result<Dynamic> {
    let rate = c.tensor_or("lr", default_rate)?;
    if rate.shape.size().is_some_and(|size| size != 1) {
        bail!("`lr` must be one number, not a tensor of shape {}", rate.shape);
    }
    if rate.plain().is_some() {
        setting(c, "lr", default_rate)?;
    }
    Ok(Dynamic::from(Rc::new(Optimizer::new(
        name,
        rate.reshape(&[])?,
        setting(c, "weight_decay", 0.0)?,
        rule,
    ))))
}

fn descent(c: &Call, name: &'static str) -> Result<Dynamic> {
    let (momentum, dampening) = (setting(c, "momentum", 0.0)?, setting(c, "dampening", 0.0)?);
    new(c, name, 0.0, Rule::Sgd { momentum, dampening, nesterov: c.get_or("nesterov", false)? })
}

fn compute(c: &Call) -> Result<Vec<(Tensor, Tensor)>> {
    optimizer::compute_gradients(
        &c.tensor("loss")?,
        c.optional::<OneOrMore<Tensor>>("var_list")?.map(|list| list.0),
    )
}

/// For a distributed optimizer: gives all ranks the same weights, and their mean gradients.
fn agreed(c: &Call, pairs: Vec<(Tensor, Tensor)>) -> Result<Vec<(Tensor, Tensor)>> {
    if !c.get::<Rc<Optimizer>>("self")?.is_distributed {
        return Ok(pairs);
    }
    let averaged = average_gradients(&pairs)?;
    let (gradients, trained): (Vec<Tensor>, Vec<Tensor>) = pairs.into_iter().unzip();
    // Those that `var_list` leaves out still shape the gradients.
    share_from_first_rank(c, &[trained, optimizer::trained_by(&gradients)].concat())?;
    Ok(averaged)
}

fn apply(c: &Call, pairs: Vec<(Tensor, Tensor)>) -> Result<Tensor> {
    let optimizer: Rc<Optimizer> = c.get("self")?;
    let pairs = agreed(c, pairs)?;
    let global_step = c.optional("global_step")?;
    let saved = c.env.state::<PendingSlots>();
    optimizer.apply_gradients(&pairs, global_step.as_ref(), &mut saved.0.borrow_mut())
}

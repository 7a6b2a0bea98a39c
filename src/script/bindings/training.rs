//! The optimizers: their hyperparameters are read and checked here, and their updates are built in `ops`.

use std::cell::RefCell;
use std::rc::Rc;

use rhai::Dynamic;
use rustc_hash::FxHashSet;

use super::checkpoints::PendingSlots;
use super::creation::new_variable;
use super::distributed::broadcast_variables;
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::{Op, Tensor};
use crate::ops::collectives::average_gradients;
use crate::ops::norms;
use crate::ops::optimizer::{self, Algorithm, LossScale, Optimizer, StepOptions};
use crate::ops::schedules::{self, CosineDecay};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, describe};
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
        |c| adam(c, false)),
    plain("adamw(lr?, #{beta1, beta2, epsilon, amsgrad, weight_decay})",
        "AdamW: Adam, whose `weight_decay` (0.01) shrinks the weights directly and stays out of the gradient.",
        "let w = variable(1.0); run(adamw(0.1, #{weight_decay: 0.5}).minimize(w * w)); w => 0.85",
        |c| adam(c, true)),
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
    op("Optimizer.minimize(loss, #{var_list, global_step, clip_norm, accumulate, loss_scale})",
        "A node that takes one step for the trainable variables of the loss, or for `var_list`, and adds 1 \
         to `global_step`. `clip_norm` limits the gradients' joint norm. With `accumulate: n`, every nth run takes a \
         step, by the mean gradient. `loss_scale` keeps 16-bit gradients in range: it is a number, or \"dynamic\", \
         which adapts and skips a step that overflows.",
        "let w = variable(1.0); let n = variable(0); run(sgd(0.1).minimize(w, #{global_step: n})); n => 1",
        minimize),
    plain("Optimizer.compute_gradients(loss, var_list?)",
        "`[gradient, variable]` for each variable that has a gradient.",
        "let w = variable(3.0); sgd(0.1).compute_gradients(w * w)[0] => [6.0, 3.0]",
        compute_gradients),
    op("Optimizer.apply_gradients(pairs, #{global_step, clip_norm, accumulate})",
        "A node that takes one step from `[gradient, variable]` pairs. The options are as in `minimize`.",
        "let w = variable(1.0); run(sgd(0.1).apply_gradients([[2.0, w]])); w => 0.8",
        apply_gradients),
    plain("create_global_step()",
        "A new int64 variable that is named `global_step`, starts at 0 and is not trainable.",
        "let n = create_global_step(); run(sgd(0.1).minimize(variable(1.0), #{global_step: n})); n => 1",
        create_global_step),
    op("cosine_decay(lr, step, steps, #{warmup, floor})",
        "A rate that rises in a line from 0 to `lr` over `warmup` steps (0), then falls along a cosine to the rate \
         `floor` (0) at `steps`, and stays there.",
        "cosine_decay(1.0, [0, 5, 10, 55, 200], 100, #{warmup: 10, floor: 0.2}) => [0.0, 0.5, 1.0, 0.6, 0.2]",
        cosine_decay),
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
    c.warn_of_stray_unit("lr");
    let lr = c.tensor_or("lr", default_lr)?;
    if lr.shape.size().is_some_and(|size| size != 1) {
        bail!("`lr` must be one number, not a tensor of shape {}", lr.shape);
    }
    if lr.plain().is_some() {
        non_negative(c, "lr", default_lr)?;
    }
    let default_decay = if matches!(rule, Algorithm::Adam { is_decoupled: true, .. }) { 0.01 } else { 0.0 };
    let weight_decay = non_negative(c, "weight_decay", default_decay)?;
    let optimizer = Optimizer::new(name, lr.reshape(&[])?, weight_decay, rule);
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

fn adam(c: &Call, is_decoupled: bool) -> Result<Dynamic> {
    let rule = Algorithm::Adam {
        beta1: fraction(c, "beta1", 0.9)?,
        beta2: fraction(c, "beta2", 0.999)?,
        epsilon: non_negative(c, "epsilon", 1e-8)?,
        amsgrad: c.get_or("amsgrad", false)?,
        is_decoupled,
    };
    new_optimizer(c, if is_decoupled { "adamw" } else { "adam" }, 1e-3, rule)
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
    let pairs = optimizer::compute_gradients(&c.tensor("loss")?, var_list(c)?, None)?;
    labelled_pairs(c, sync_ranks(c, pairs)?)
}

fn labelled_pairs(c: &Call, pairs: impl IntoIterator<Item = (Tensor, Tensor)>) -> Result<Dynamic> {
    let as_array = |(gradient, variable)| Ok(Dynamic::from_iter([c.label(gradient)?, variable]));
    pairs.into_iter().map(as_array).collect()
}

fn apply_gradients(c: &Call) -> Result<Tensor> {
    let pairs: Vec<[Tensor; 2]> = c.get("pairs")?;
    step(c, pairs.into_iter().map(Into::into).collect(), None)
}

fn var_list(c: &Call) -> Result<Option<Vec<Tensor>>> {
    Ok(c.optional::<OneOrMore<Tensor>>("var_list")?.map(|list| list.0))
}

fn minimize(c: &Call) -> Result<Tensor> {
    let loss = c.tensor("loss")?;
    let variables =
        var_list(c)?.unwrap_or_else(|| optimizer::trainable_variables(std::slice::from_ref(&loss)));
    let scale = loss_scale(c, &variables)?;
    let pairs = optimizer::compute_gradients(&loss, Some(variables), scale.as_ref())?;
    step(c, pairs, scale)
}

fn loss_scale(c: &Call, variables: &[Tensor]) -> Result<Option<LossScale>> {
    let Some(given) = c.optional::<Dynamic>("loss_scale")? else { return Ok(None) };
    if c.read::<String>(&given)?.is_some_and(|word| word == "dynamic") {
        let optimizer: Rc<Optimizer> = c.get("self")?;
        let saved = c.env.state::<PendingSlots>();
        return optimizer.dynamic_loss_scale(variables, &mut saved.0.borrow_mut()).map(Some);
    }
    match c.read::<f64>(&given)? {
        Some(scale) if scale > 0.0 && (scale as f32).is_normal() => {
            Ok(Some(LossScale::Fixed(c.graph().argument(DType::F32, Scalar::Float(scale))?)))
        }
        _ => bail!("`loss_scale` must be a number above 0 or \"dynamic\", not {}", describe(&given)),
    }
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

fn step(c: &Call, pairs: Vec<(Tensor, Tensor)>, loss_scale: Option<LossScale>) -> Result<Tensor> {
    let optimizer: Rc<Optimizer> = c.get("self")?;
    let options = StepOptions {
        global_step: c.optional("global_step")?,
        clip_norm: c.optional("clip_norm")?,
        accumulate: c.optional("accumulate")?,
        loss_scale,
    };
    options.check()?;
    warn_of_stuck_schedule(c, &optimizer, options.global_step.as_ref());
    let pairs = sync_ranks(c, pairs)?;
    let saved = c.env.state::<PendingSlots>();
    optimizer.apply_gradients(&pairs, &options, &mut saved.0.borrow_mut())
}

/// The ids of the variables that some step was told to count in.
#[derive(Default)]
struct Counters(RefCell<FxHashSet<u64>>);

/// A schedule whose count nothing advances keeps its first rate, which with a warmup is 0.
fn warn_of_stuck_schedule(c: &Call, optimizer: &Optimizer, counter: Option<&Tensor>) {
    let counters = c.env.state::<Counters>();
    counters.0.borrow_mut().extend(counter.map(|counter| counter.id));
    if c.raw("global_step").is_some() {
        return;
    }
    if optimizer.step_of_schedule().is_some_and(|step| !counters.0.borrow().contains(&step.id)) {
        let warning = "the learning rate follows `global_step`, which this step does not advance; pass \
             #{global_step: step}, or #{global_step: ()} if something else advances it";
        c.runtime().warn_of_line(warning, warning);
    }
}

fn create_global_step(c: &Call) -> Result<Dynamic> {
    let first_id = c.graph().next_id();
    let step = new_variable(c, &c.graph().argument(DType::I64, Scalar::Int(0))?, None, false)?;
    Ok(Dynamic::from(step.labelled("variable", Some("global_step"), [], first_id)))
}

fn cosine_decay(c: &Call) -> Result<Tensor> {
    let rate = c.tensor("lr")?;
    let step = c.tensor("step")?;
    let steps = c.tensor("steps")?;
    let warmup = c.tensor_or("warmup", 0i64)?;
    let floor = c.tensor_or("floor", 0.0)?;
    CosineDecay { rate, steps, warmup, floor }.at(&step)
}

fn exponential_decay(c: &Call) -> Result<Tensor> {
    let lr = c.tensor("lr")?;
    let global_step = c.tensor("global_step")?;
    let decay_steps = c.tensor("decay_steps")?;
    let decay_rate = c.tensor("decay_rate")?;
    schedules::exponential_decay(&lr, &global_step, &decay_steps, &decay_rate, c.get_or("staircase", false)?)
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

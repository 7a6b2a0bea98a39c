//! Running graphs, and sessions.

use std::rc::Rc;

use rhai::{Dynamic, Map};

use crate::array::DeviceId;
use crate::error::{Result, bail, invalid};
use crate::graph::{Op, Tensor};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, describe, integer, map_of, result_of};
use crate::script::engine::declaration::{Function, plain};
use crate::session::{Feed, FeedKey, Record, Session, StepReport};
use crate::threads::Threads;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("eval|evaluate(t, feed?)", "Written `t.eval()`. Computes a tensor: a plain value for a scalar, or else a constant whose data stays on its device.",
        "(constant(2) * 3).eval() => 6", |c| run(&c.runtime().session, c, "t")),
    plain("run(fetches, feed?)", "Computes a tensor, or an array or map of them, in one run. A feed maps placeholders' names to values, or lists `[placeholder, value]` pairs.",
        r#"let x = placeholder("int32"); run([x + 1, x * 2], [[x, 5]]) => [6, 10]"#, |c| run(&c.runtime().session, c, "fetches")),
    plain("synchronize()", "Waits for every device, and raises any error that a kernel met.", "synchronize() => ()",
        |c| c.runtime().devices.synchronize().map(Dynamic::from)),
    plain("stats()", "Counts since the start: `plans_built`, `kernels_compiled`, `kernels_loaded` (from the disk cache), `kernels_tuned`, `opencl_launches`, `bytes_to_device` and `bytes_to_host`; and `device_bytes` now in use, and their `peak_device_bytes`.",
        "run(eye(7) + 7); stats().plans_built > 0 => true", stats),
    plain("session(#{device, evaluators, threads, log_device_placement, log_intermediates, profile, fuse})",
        "A session with its own settings. `evaluators` lists `\"native\"`, `\"opencl\"` or both; `fuse: false` gives each op its own kernel.",
        r#"session(#{device: "/cpu:0"}).run(constant(1) + 1) => 2"#, session),
    plain("Session.run(fetches, feed?)", "As `run`, in this session.", "session().run(#{a: constant(1)}).a => 1", |c| run(&*this(c)?, c, "fetches")),
    plain("Session.placement(t, feed?)", "A map from the name of each node that `t` needs to its device.",
        r#"session(#{device: "/cpu:0"}).placement(negate([1], #{name: "minus"})).minus => "ts:native:cpu""#, |c| {
        let placement = this(c)?.placement(&c.get::<OneOrMore<Tensor>>("t")?.0, &feed(c)?)?;
        Ok(placement.nodes.iter().map(|(t, place)| (t.name().into(), c.runtime().device_name(place.device).into())).collect::<Map>().into())
    }),
    plain("Session.history()", "Under `log_intermediates`: the `name`, `op`, `inputs` (names), `input_values` and `value` of each node of the last run.",
        "let s = session(#{log_intermediates: true}); s.run(constant(2) * 3 + 1); s.history().map(|node| node.value) => [2, 6, 7]",
        |c| this(c)?.history().into_iter().map(history_entry).collect::<Result<Vec<_>>>().map(Dynamic::from)),
    plain("Session.profile()", "Under `profile`: the `name`, `source`, `device`, `seconds` and `bytes` of each kernel of the last run.",
        "let s = session(#{profile: true}); s.run(exp(ones([9])) + 1); s.profile().map(|kernel| kernel.bytes) => [36]",
        |c| Ok(this(c)?.profile().into_iter().map(|report| profile_entry(c, report)).collect())),
    plain("Session.close()", "Frees the session's plans. It cannot run afterwards.", "session().close() => ()", |c| {
        this(c)?.close();
        Ok(Dynamic::UNIT)
    }),
];

fn this(c: &Call) -> Result<Rc<Session>> {
    c.get("self")
}

fn feed(c: &Call) -> Result<Feed> {
    let value = |value: &Dynamic| {
        c.read::<Tensor>(value)?.ok_or_else(|| invalid!("{} cannot be fed", describe(value)))
    };
    let Some(feed) = c.raw("feed").filter(|feed| !feed.is_unit()) else { return Ok(Feed::new()) };
    if let Some(map) = feed.read_lock::<Map>() {
        return map.iter().map(|(name, fed)| Ok((FeedKey::Name(name.to_string()), value(fed)?))).collect();
    }
    let Some(pairs) = c.read::<Vec<[Dynamic; 2]>>(feed)? else {
        bail!(
            "a feed is a map such as #{{x: …}}, or an array of [placeholder, value] pairs, and not {}",
            describe(feed)
        );
    };
    let entry =
        |[key, fed]: &[Dynamic; 2]| match key.read_lock::<Tensor>().filter(|key| key.op == Op::Placeholder) {
            Some(placeholder) => Ok((FeedKey::Placeholder(placeholder.clone()), value(fed)?)),
            None => bail!("only a placeholder can be fed, not {}", describe(key)),
        };
    let feed: Feed = pairs.iter().map(entry).collect::<Result<_>>()?;
    let id =
        |key: &FeedKey| if let FeedKey::Placeholder(placeholder) = key { Some(placeholder.id) } else { None };
    if (1..feed.len()).any(|at| feed[..at].iter().any(|(key, _)| id(key) == id(&feed[at].0))) {
        bail!("a placeholder is fed twice");
    }
    Ok(feed)
}

/// Calls `visit` on each tensor within arrays and maps, and puts what it gives in the tensor's place.
fn replace_tensors(
    value: &mut Dynamic,
    depth: usize,
    visit: &mut dyn FnMut(Tensor) -> Result<Dynamic>,
) -> Result<()> {
    if depth > 64 {
        bail!("the fetches are nested too deeply");
    }
    *value = std::mem::take(value).flatten();
    if let Some(mut items) = value.write_lock::<rhai::Array>() {
        return items.iter_mut().try_for_each(|item| replace_tensors(item, depth + 1, visit));
    }
    if let Some(mut map) = value.write_lock::<Map>() {
        return map.values_mut().try_for_each(|item| replace_tensors(item, depth + 1, visit));
    }
    if value.is::<Tensor>() {
        *value = visit(std::mem::take(value).cast())?;
    } else if !(value.is_int() || value.is_float() || value.is_bool() || value.is_string() || value.is_unit())
    {
        bail!("{} cannot be run; an optimizer's `minimize` gives a node that can", describe(value));
    }
    Ok(())
}

fn run(session: &Session, c: &Call, param: &str) -> Result<Dynamic> {
    let (mut form, mut fetches): (Dynamic, Vec<Tensor>) = (c.get(param)?, Vec::new());
    replace_tensors(&mut form, 0, &mut |tensor| {
        fetches.push(tensor.clone());
        Ok(Dynamic::from(tensor))
    })?;
    let mut values = session.run(&fetches, &feed(c)?)?.into_iter();
    replace_tensors(&mut form, 0, &mut |tensor| result_of(&tensor, values.next().flatten()))?;
    Ok(form)
}

fn stats(c: &Call) -> Result<Dynamic> {
    let stats = c.runtime().stats();
    let counts = [
        ("plans_built", stats.plans_built),
        ("kernels_compiled", stats.kernels_compiled),
        ("kernels_loaded", stats.kernels_loaded),
        ("kernels_tuned", stats.kernels_tuned),
        ("opencl_launches", stats.opencl_launches),
        ("bytes_to_device", stats.bytes_to_device),
        ("bytes_to_host", stats.bytes_to_host),
        ("device_bytes", stats.device_bytes),
        ("peak_device_bytes", stats.peak_device_bytes),
    ];
    Ok(map_of(counts.map(|(name, count)| (name, integer(count)))).into())
}

fn session(c: &Call) -> Result<Dynamic> {
    let evaluators = c.optional::<OneOrMore<String>>("evaluators")?.map(|names| names.0);
    if let Some(unknown) =
        evaluators.iter().flatten().find(|name| !["native", "opencl"].contains(&name.as_str()))
    {
        bail!("unknown evaluator \"{unknown}\"; it is native or opencl");
    }
    let allows =
        |evaluator: &str| evaluators.as_ref().is_none_or(|names| names.iter().any(|name| name == evaluator));
    let named = c.optional::<String>("device")?.map(|query| c.runtime().devices.query(&query)).transpose()?;
    if let Some(device) = named.filter(|device| !allows(device.registry.name)) {
        bail!("{} needs the evaluator {}, which `evaluators` leaves out", device.name, device.registry.name);
    }
    let mut chosen = named.map(|device| device.id).or(c.runtime().session.device.get());
    if !allows("native") && chosen.is_none_or(|device| device == DeviceId::HOST) {
        chosen = Some(c.runtime().devices.query("/ts:opencl")?.id);
    }
    let mut session = c.runtime().new_session();
    session.device.set(chosen);
    session.is_native_only = !allows("opencl");
    session.threads = c
        .optional("threads")?
        .map(|count| Threads::start(count, c.runtime().console.interrupt.clone()))
        .transpose()?;
    session.logs_placement.set(c.get_or("log_device_placement", c.runtime().session.logs_placement.get())?);
    session.logs_intermediates = c.get_or("log_intermediates", false)?;
    session.profiles = c.get_or("profile", false)?;
    session.is_unfused = !c.get_or("fuse", true)?;
    Ok(Dynamic::from(Rc::new(session)))
}

fn profile_entry(c: &Call, report: StepReport) -> Dynamic {
    map_of([
        ("name", report.name.into()),
        ("source", report.origin.map_or(Dynamic::UNIT, |origin| origin.to_string().into())),
        ("device", c.runtime().device_name(report.device).into()),
        ("seconds", report.time.as_secs_f64().into()),
        ("bytes", integer(report.bytes)),
    ])
    .into()
}

fn history_entry(Record { tensor, inputs, value }: Record) -> Result<Dynamic> {
    let names: Vec<String> = tensor.operands().iter().map(|operand| operand.name().into()).collect();
    let values: Vec<Dynamic> = tensor
        .operands()
        .iter()
        .zip(inputs)
        .map(|(operand, value)| result_of(operand, value))
        .collect::<Result<_>>()?;
    let (name, op, value) = (tensor.name().into(), tensor.function().into(), result_of(&tensor, value)?);
    Ok(map_of([
        ("name", name),
        ("op", op),
        ("inputs", names.into()),
        ("input_values", values.into()),
        ("value", value),
    ])
    .into())
}

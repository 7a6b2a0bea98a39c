//! Custom ops, which users write in OpenCL C. `register_op` makes a `CustomOp` from a kernel and its options,
//! `call_op` builds that op's nodes, and `check_op` tests it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rhai::{Dynamic, FnPtr, Map};

use super::custom_op_rules::{ScriptRules, call_internally, read_result};
use super::kernel_options::BuildOptions;
use super::kernel_signature::{self, Signature, is_identifier};
use super::kernel_source;
use crate::array::{Array, DeviceId};
use crate::error::{Result, bail, invalid, near_name};
use crate::evaluator::Registry;
use crate::graph::{Context, CustomCall, CustomOp, Op, Setting, Tensor};
use crate::script::engine::call::Call;
use crate::script::engine::closure::KeptClosure;
use crate::script::engine::convert::{OneOrMore, integer, map_of, to_dynamic};
use crate::script::engine::declaration::{Function, plain};
use crate::script::engine::env::Env;
use crate::session::{OpCheck, Summary};

const MAX_SETTINGS: usize = 256;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("register_op(op, #{kernel, file, output, global, local, args, params, padded, zeroed, tunable, \
         options, local_memory, gradient, fallback})",
        "Defines an op by an OpenCL C kernel that takes its inputs, then its outputs. The manual's page on \
         custom ops has the options.",
        concat!(r#"register_op("twice", #{kernel: "kernel void twice(global const float *x, global float "#,
                r#"*y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"}) => ()"#),
        register),
    plain("call_op(op, inputs, #{name})",
        "Applies a registered op to an array of inputs. Several outputs come as an array.",
        concat!(r#"register_op("same", #{kernel: "kernel void same(global const float *x, global float *y) "#,
                r#"{ y[get_global_id(0)] = x[get_global_id(0)]; }", fallback: |x| x}); "#,
                r#"call_op("same", [ones([1])]) => [1.0]"#),
        call),
    plain("check_op(op, inputs, #{rtol, atol})",
        "Tests a registered op on these inputs: its kernel against its fallback, with several local sizes and every \
         setting of `params`, and its gradient against finite differences. A fault is an error that names the \
         element. It needs an OpenCL device, and gives `#{device, launches, largest_error, gradient_elements}`.",
        concat!(r#"register_op("one", #{kernel: "kernel void one(global const float *x, global float *y) "#,
                r#"{ y[0] = x[0]; }"}); let is_right = true; "#,
                r#"try { check_op("one", [ones([2])]); } catch { is_right = false; } is_right => false"#),
        check),
];

#[derive(Clone)]
struct Registered {
    op: Rc<CustomOp>,
    fallback: Option<Rc<KeptClosure>>,
    has_gradient: bool,
}

/// The ops that a script has registered, by name.
#[derive(Default)]
struct CustomOps(RefCell<BTreeMap<&'static str, Registered>>);

/// The names of the registered ops that an evaluator can run.
pub fn supported_by(env: &Env, registry: &Registry) -> Vec<&'static str> {
    let runs = |registered: &&Registered| {
        let call = CustomCall {
            op: registered.op.clone(),
            inputs: Vec::new(),
            has_fallback: registered.fallback.is_some(),
        };
        (registry.runs_op)(&Op::Custom(Rc::new(call), 0))
    };
    let ops = env.state::<CustomOps>();
    ops.0.borrow().values().filter(runs).map(|registered| registered.op.name).collect()
}

fn register(c: &Call) -> Result<Dynamic> {
    let name: String = c.get("op")?;
    if !is_identifier(&name) {
        bail!("{name:?} is no name for an op: use letters, digits and `_`");
    }
    let options = BuildOptions::new(&c.get_or("options", OneOrMore(Vec::new()))?.0)?;
    let source = kernel_source::read(c, &options)?;
    let Signature { name: entry, parameters, local_parameters } =
        kernel_signature::parse(&format!("{}{}", options.definitions(), source.code), &name)?;
    match (local_parameters.first(), c.optional::<Dynamic>("local_memory")?) {
        (Some(parameter), None) => bail!("`{}` needs a length, which `local_memory` gives", parameter.text),
        (None, Some(_)) => bail!("`local_memory` sizes `__local` pointers, but the kernel takes none"),
        _ => {}
    }
    let rules = ScriptRules::new(c)?;
    let ops = c.env.state::<CustomOps>();
    let known_name = ops.0.borrow().get(name.as_str()).map(|known| known.op.name);
    let op = CustomOp {
        // Nodes name their function for as long as the process lives.
        name: known_name.unwrap_or_else(|| name.leak()),
        settings: settings(c, c.get_or("params", Map::new())?)?,
        is_tunable: c.get_or("tunable", true)?,
        is_padded: c.get_or("padded", false)?,
        is_zeroed: c.get_or("zeroed", false)?,
        rules: Box::new(rules),
        source: Arc::new(source),
        options: options.text,
        entry,
        parameters,
        local_parameters,
    };
    let fallback = c.optional("fallback")?.map(|closure| Rc::new(KeptClosure::new(c, closure)));
    let has_gradient = c.optional::<FnPtr>("gradient")?.is_some();
    ops.0.borrow_mut().insert(op.name, Registered { op: Rc::new(op), fallback, has_gradient });
    Ok(Dynamic::UNIT)
}

/// Every combination of the macros' values, with the first values first.
fn settings(c: &Call, params: Map) -> Result<Vec<Setting>> {
    let mut settings = vec![Setting::new()];
    for (name, values) in params {
        let values =
            c.read::<OneOrMore<i64>>(&values)?.filter(|values| !values.0.is_empty() && is_identifier(&name));
        let Some(OneOrMore(values)) = values else {
            bail!("`params` maps macros' names to integers or arrays of them, and `{name}` does not")
        };
        if settings.len() * values.len() > MAX_SETTINGS {
            bail!("`params` has more than {MAX_SETTINGS} combinations");
        }
        let mut extended = Vec::new();
        for value in values {
            for mut setting in settings.iter().cloned() {
                setting.push((name.to_string(), value));
                extended.push(setting);
            }
        }
        settings = extended;
    }
    Ok(settings)
}

fn registered(c: &Call) -> Result<Registered> {
    let name: String = c.get("op")?;
    let ops = c.env.state::<CustomOps>();
    let ops = ops.0.borrow();
    let found = ops.get(name.as_str()).cloned();
    found.ok_or_else(|| invalid!("no op `{name}` is registered{}", near_name(&name, ops.keys().copied())))
}

fn call_fallback(c: &Call, fallback: &KeptClosure, args: Vec<Dynamic>) -> Result<Vec<Tensor>> {
    let result = call_internally(c.runtime(), "fallback", fallback, args)?;
    Ok(read_result::<OneOrMore<Tensor>>(c.runtime(), "fallback", &result)?.0)
}

fn call(c: &Call) -> Result<Dynamic> {
    let Registered { op, fallback, .. } = registered(c)?;
    let first_id = c.graph().next_id();
    let given = c.get::<OneOrMore<Dynamic>>("inputs")?.0;
    let inputs = c.get::<OneOrMore<Tensor>>("inputs")?.0;
    // The kernel's own check comes first, since its error says more than a closure's would.
    let mut outputs = op.call(c.graph(), &inputs, None)?;
    if let Some(fallback) = fallback {
        let argument = |(given, input): (Dynamic, &Tensor)| {
            if given.is_array() { Dynamic::from(input.clone()) } else { given }
        };
        let args = given.into_iter().zip(&inputs).map(argument).collect();
        outputs = op.call(c.graph(), &inputs, Some(call_fallback(c, &fallback, args)?))?;
    }
    let given_name = c.optional::<String>("name")?;
    let label = |output: Tensor| {
        Dynamic::from(output.labelled(op.name, given_name.as_deref(), inputs.clone(), first_id))
    };
    let mut outputs: Vec<Dynamic> = outputs.into_iter().map(label).collect();
    Ok(if outputs.len() == 1 { outputs.remove(0) } else { outputs.into() })
}

fn check(c: &Call) -> Result<Dynamic> {
    let Registered { op, fallback, has_gradient } = registered(c)?;
    let runtime = c.runtime();
    let given = c.get::<OneOrMore<Dynamic>>("inputs")?.0;
    let inputs = c.get::<OneOrMore<Tensor>>("inputs")?.0;
    let values = runtime.evaluate_all(&inputs)?;
    let named = [c.graph().context().device, runtime.session.device.get()].into_iter().flatten();
    let Some(device) =
        named.filter(|&device| device != DeviceId::HOST).chain(runtime.devices.opencl_ids()).next()
    else {
        bail!("there is no OpenCL device to run the kernel of `{}` on", op.name);
    };

    // As in `call_op`, the fallback gets a plain number where the op does.
    let argument = |(given, input): (&Dynamic, &Tensor)| match input.stored() {
        Some(value) if given.is_float() => to_dynamic(&value.to_host()?),
        _ if given.is_int() || given.is_bool() => Ok(given.clone()),
        _ => Ok(Dynamic::from(input.clone())),
    };
    let fallback = fallback.map(|fallback| {
        let given = &given;
        move |inputs: &[Tensor]| {
            call_fallback(c, &fallback, given.iter().zip(inputs).map(argument).collect::<Result<_>>()?)
        }
    });
    let session_on = |device| {
        let session = runtime.new_session();
        session.device.set(Some(device));
        session
    };
    let check = OpCheck {
        op: &op,
        fallback: fallback.as_ref().map(|fallback| fallback as _),
        has_gradient,
        device: session_on(device),
        host: session_on(DeviceId::HOST),
        rtol: c.optional("rtol")?,
        atol: c.get_or("atol", 0.0)?,
    };
    if ![check.rtol.unwrap_or(0.0), check.atol].iter().all(|tolerance| *tolerance >= 0.0) {
        bail!("`rtol` and `atol` must be 0 or more");
    }
    // The check places its own work, and runs it when it needs to.
    let unplace = |context: &mut Context| {
        context.device = None;
        context.is_internal = true;
    };
    let was_eager = runtime.is_eager.replace(false);
    let summary = c.graph().with_context(unplace, || {
        c.graph().detached(|| {
            let constant = |(input, value): (&Tensor, Array)| {
                if input.plain().is_some() { c.graph().plain(value) } else { Ok(c.graph().constant(value)) }
            };
            check.run(&inputs.iter().zip(values).map(constant).collect::<Result<Vec<_>>>()?)
        })
    });
    runtime.is_eager.set(was_eager);
    let Summary { launches, largest_error, gradient_elements } = summary?;
    let report = map_of([
        ("device", runtime.device_name(device).into()),
        ("launches", integer(launches)),
        ("largest_error", largest_error.map_or(Dynamic::UNIT, Dynamic::from)),
        ("gradient_elements", integer(gradient_elements)),
    ]);
    Ok(report.into())
}

//! Custom ops, which users write in OpenCL C. `register_op` makes a `CustomOp` from a kernel and its options,
//! and `call_op` builds that op's nodes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use rhai::{Dynamic, Map};

use super::custom_op_rules::{ScriptRules, call_internally, read_result};
use super::files::script_dir;
use super::kernel_signature::{self, is_identifier};
use crate::error::{Origin, Result, bail, near_name};
use crate::evaluator::Registry;
use crate::files;
use crate::graph::{CustomCall, CustomOp, Op, Setting, Tensor};
use crate::script::engine::call::Call;
use crate::script::engine::closure::KeptClosure;
use crate::script::engine::convert::OneOrMore;
use crate::script::engine::declaration::{Function, plain};
use crate::script::engine::env::Env;

const MAX_SETTINGS: usize = 256;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("register_op(op, #{kernel, file, output, global, local, args, params, padded, zeroed, tunable, \
         gradient, fallback})",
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
];

#[derive(Clone)]
struct Registered {
    op: Rc<CustomOp>,
    fallback: Option<Rc<KeptClosure>>,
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
    let (source, origin) = kernel_source(c)?;
    let (entry, parameters) = kernel_signature::parse(&source, &name)?;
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
        source,
        origin,
        entry,
        parameters,
    };
    let fallback = c.optional("fallback")?.map(|closure| Rc::new(KeptClosure::new(c, closure)));
    ops.0.borrow_mut().insert(op.name, Registered { op: Rc::new(op), fallback });
    Ok(Dynamic::UNIT)
}

/// The kernel's source, and where its first line stands.
fn kernel_source(c: &Call) -> Result<(String, Origin)> {
    match (c.optional::<String>("kernel")?, c.optional("file")?) {
        (None, Some(path)) => source_from_file(c, path),
        (Some(text), None) if text.ends_with(".cl") && !text.contains('(') => {
            source_from_file(c, text.into())
        }
        (Some(text), None) => Ok(inline_source(c, text.trim())),
        _ => bail!("give the source as `kernel`, or its path as `file`"),
    }
}

fn source_from_file(c: &Call, path: PathBuf) -> Result<(String, Origin)> {
    let beside_script = script_dir(c).join(&path);
    let path = if beside_script.exists() { beside_script } else { path };
    let origin = Origin { file: path.display().to_string().into(), line: 1 };
    Ok((files::read_text(&path)?, origin))
}

fn inline_source(c: &Call, text: &str) -> (String, Origin) {
    let here = c.graph().context().origin.clone().unwrap_or(Origin { file: "<kernel>".into(), line: 1 });
    let line_of = |start| c.env.sources.line_of(start, &here);
    // Interpolation may have changed the rest, so the first line is looked for alone if need be.
    let first_line = text.lines().next().unwrap_or("");
    let line = line_of(text).or_else(|| line_of(first_line)).unwrap_or(here.line);
    (text.into(), Origin { line, ..here })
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

fn call(c: &Call) -> Result<Dynamic> {
    let name: String = c.get("op")?;
    let ops = c.env.state::<CustomOps>();
    let Some(Registered { op, fallback }) = ops.0.borrow().get(name.as_str()).cloned() else {
        bail!("no op `{name}` is registered{}", near_name(&name, ops.0.borrow().keys().copied()));
    };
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
        let result = call_internally(c.runtime(), &fallback, args)?;
        let OneOrMore(results) = read_result(c.runtime(), "fallback", &result)?;
        outputs = op.call(c.graph(), &inputs, Some(results))?;
    }
    let given_name = c.optional::<String>("name")?;
    let label = |output: Tensor| {
        Dynamic::from(output.labelled(op.name, given_name.as_deref(), inputs.clone(), first_id))
    };
    let mut outputs: Vec<Dynamic> = outputs.into_iter().map(label).collect();
    Ok(if outputs.len() == 1 { outputs.remove(0) } else { outputs.into() })
}

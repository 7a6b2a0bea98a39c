//! Ops that users write in OpenCL C.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::{Rc, Weak};

use rhai::{Dynamic, Map};

use super::kernel_source::{is_identifier, signature};
use super::making::partial_shape;
use crate::array::{DType, Scalar, Shape};
use crate::error::{Origin, Result, bail, invalid, near_name};
use crate::evaluator::Registry;
use crate::files;
use crate::graph::{Argument, CustomCall, CustomOp, Op, Range, Rules, Setting, Tensor};
use crate::runtime::Runtime;
use crate::script::engine::call::Call;
use crate::script::engine::closure::KeptClosure;
use crate::script::engine::convert::{FromScript, OneOrMore, describe};
use crate::script::engine::declaration::{Function, plain};
use crate::script::engine::env::Env;

const MOST_SETTINGS: usize = 256;

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("register_op(op, #{kernel, file, output, global, local, args, params, padded, zeroed, tunable, gradient, fallback})",
        "Defines an op by an OpenCL C kernel that takes its inputs, then its outputs. The manual's page on custom ops has the options.",
        r#"register_op("twice", #{kernel: "kernel void twice(global const float *x, global float *y) { y[get_global_id(0)] = 2 * x[get_global_id(0)]; }"}) => ()"#, register),
    plain("call_op(op, inputs, #{name})", "Applies a registered op to an array of inputs. Several outputs come as an array.",
        r#"register_op("same", #{kernel: "kernel void same(global const float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }", fallback: |x| x}); call_op("same", [ones([1])]) => [1.0]"#, call),
];

#[derive(Clone)]
struct Registered {
    op: Rc<CustomOp>,
    fallback: Option<Rc<KeptClosure>>,
}

/// The ops that a script has registered, by name.
#[derive(Default)]
struct CustomOps(RefCell<BTreeMap<&'static str, Registered>>);

pub fn registered_for(env: &Env, registry: &Registry) -> Vec<&'static str> {
    let runs = |registered: &&Registered| {
        let call = CustomCall {
            op: registered.op.clone(),
            inputs: Vec::new(),
            has_fallback: registered.fallback.is_some(),
        };
        (registry.runs_op)(&Op::Custom(Rc::new(call), 0))
    };
    env.state::<CustomOps>().0.borrow().values().filter(runs).map(|registered| registered.op.name).collect()
}

fn register(c: &Call) -> Result<Dynamic> {
    let name: String = c.get("op")?;
    if !is_identifier(&name) {
        bail!("{name:?} is no name for an op: use letters, digits and `_`");
    }
    let (source, origin) = kernel_text(c)?;
    let (entry, parameters) = signature(&source, &name)?;
    let kept = |option| {
        Ok::<_, crate::error::Error>(c.optional(option)?.map(|closure| KeptClosure::new(c, closure)))
    };
    let rules = ScriptRules {
        runtime: Rc::downgrade(&c.env.runtime),
        output: Rule::new(c, "output"),
        global: Rule::new(c, "global"),
        local: Rule::new(c, "local"),
        args: Rule::new(c, "args"),
        gradient: kept("gradient")?,
    };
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
    let registered = Registered { op: Rc::new(op), fallback: kept("fallback")?.map(Rc::new) };
    ops.0.borrow_mut().insert(registered.op.name, registered);
    Ok(Dynamic::UNIT)
}

/// The kernel's source, and where its first line stands.
fn kernel_text(c: &Call) -> Result<(String, Origin)> {
    let from_file = |path: PathBuf| {
        let path =
            Some(super::files::script_dir(c).join(&path)).filter(|beside| beside.exists()).unwrap_or(path);
        Ok((files::read_text(&path)?, Origin { file: path.display().to_string().into(), line: 1 }))
    };
    match (c.optional::<String>("kernel")?, c.optional("file")?) {
        (None, Some(path)) => from_file(path),
        (Some(text), None) if text.ends_with(".cl") && !text.contains('(') => from_file(text.into()),
        (Some(text), None) => {
            let here =
                c.graph().context().origin.clone().unwrap_or(Origin { file: "<kernel>".into(), line: 1 });
            // Interpolation may have changed the rest, so the first line is looked for alone if need be.
            let text = text.trim();
            let line = [text, text.lines().next().unwrap_or("")]
                .iter()
                .find_map(|start| c.env.sources.line_of(start, &here));
            Ok((text.into(), Origin { line: line.unwrap_or(here.line), ..here }))
        }
        _ => bail!("give the source as `kernel`, or its path as `file`"),
    }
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
        if settings.len() * values.len() > MOST_SETTINGS {
            bail!("`params` has more than {MOST_SETTINGS} combinations");
        }
        let extended =
            |setting: &Setting, value: &i64| [&setting[..], &[(name.to_string(), *value)]].concat();
        settings = values
            .iter()
            .flat_map(|value| settings.iter().map(move |setting| extended(setting, value)))
            .collect();
    }
    Ok(settings)
}

fn call(c: &Call) -> Result<Dynamic> {
    let name: String = c.get("op")?;
    let runtime = c.runtime();
    let ops = c.env.state::<CustomOps>();
    let Some(Registered { op, fallback }) = ops.0.borrow().get(name.as_str()).cloned() else {
        bail!("no op `{name}` is registered{}", near_name(&name, ops.0.borrow().keys().copied()));
    };
    let (since, given) = (c.graph().next_id(), c.get::<OneOrMore<Dynamic>>("inputs")?.0);
    let inputs = c.get::<OneOrMore<Tensor>>("inputs")?.0;
    // The kernel's own check comes first, since its error says more than a closure's would.
    let mut outputs = op.call(c.graph(), &inputs, None)?;
    if let Some(fallback) = fallback {
        let args = given
            .into_iter()
            .zip(&inputs)
            .map(|(given, input)| if given.is_array() { Dynamic::from(input.clone()) } else { given });
        let results = read::<OneOrMore<Tensor>>(
            runtime,
            "fallback",
            &internally(runtime, || fallback.call(args.collect()))?,
        )?
        .0;
        outputs = op.call(c.graph(), &inputs, Some(results))?;
    }
    let given_name = c.optional::<String>("name")?;
    let label = |output: Tensor| {
        Dynamic::from(output.labelled(op.name, given_name.as_deref(), inputs.clone(), since))
    };
    let mut outputs: Vec<Dynamic> = outputs.into_iter().map(label).collect();
    Ok(if outputs.len() == 1 { outputs.remove(0) } else { outputs.into() })
}

fn internally<R>(runtime: &Runtime, body: impl FnOnce() -> R) -> R {
    runtime.graph.with_context(|context| context.is_internal = true, body)
}

fn read<T: FromScript>(runtime: &Runtime, rule: &str, value: &Dynamic) -> Result<T> {
    T::from_script(value, runtime)?
        .ok_or_else(|| invalid!("`{rule}` must give {}, not {}", T::expected(), describe(value)))
}

/// A value, or a closure that gives it.
enum Rule {
    Absent,
    Fixed(Dynamic),
    Computed(KeptClosure),
}

impl Rule {
    fn new(c: &Call, option: &str) -> Rule {
        match c.raw(option).map(|value| value.clone().try_cast_result()) {
            None => Rule::Absent,
            Some(Ok(closure)) => Rule::Computed(KeptClosure::new(c, closure)),
            Some(Err(value)) => Rule::Fixed(value),
        }
    }

    /// The closure sees placeholders in the inputs' place, and then the setting if there is one.
    fn apply(&self, runtime: &Runtime, arguments: &[Argument], setting: &Setting) -> Result<Option<Dynamic>> {
        let closure = match self {
            Rule::Absent => return Ok(None),
            Rule::Fixed(value) => return Ok(Some(value.clone())),
            Rule::Computed(closure) => closure,
        };
        let stand_in = |argument: &Argument| match argument.integer {
            Some(integer) => integer.into(),
            None => Dynamic::from(runtime.graph.placeholder(argument.dtype, argument.shape.clone())),
        };
        let macros: Map = setting.iter().map(|(name, value)| (name.into(), (*value).into())).collect();
        let args = arguments.iter().map(stand_in).chain((!macros.is_empty()).then(|| macros.into()));
        internally(runtime, || closure.call(args.collect())).map(Some)
    }

    fn size(
        &self,
        runtime: &Runtime,
        name: &str,
        arguments: &[Argument],
        setting: &Setting,
    ) -> Result<Option<[usize; 3]>> {
        let Some(value) = self.apply(runtime, arguments, setting)? else { return Ok(None) };
        match read::<OneOrMore<usize>>(runtime, name, &value)?.0[..] {
            [x] => Ok(Some([x, 1, 1])),
            [x, y] => Ok(Some([x, y, 1])),
            [x, y, z] => Ok(Some([x, y, z])),
            _ => bail!("`{name}` must give one to three sizes, not {}", describe(&value)),
        }
    }
}

struct ScriptRules {
    /// It is weak, since the runtime's plans hold these rules.
    runtime: Weak<Runtime>,
    output: Rule,
    global: Rule,
    local: Rule,
    args: Rule,
    gradient: Option<KeptClosure>,
}

impl ScriptRules {
    fn runtime(&self) -> Rc<Runtime> {
        self.runtime.upgrade().expect("only its runtime builds or plans the op")
    }
}

impl Rules for ScriptRules {
    fn outputs(&self, arguments: &[Argument]) -> Result<Vec<(DType, Shape)>> {
        let runtime = &*self.runtime();
        let like_first = || match arguments.first() {
            Some(first) => Ok((first.dtype, first.shape.clone())),
            None => bail!("an op without inputs needs an `output` with a shape and a dtype"),
        };
        let Some(value) = self.output.apply(runtime, arguments, &Setting::new())? else {
            return Ok(vec![like_first()?]);
        };
        let output = |item: Dynamic| match (item.clone().try_cast::<Tensor>(), item.clone().try_cast::<Map>())
        {
            (Some(like), _) => Ok((like.dtype, like.shape.clone())),
            (_, Some(map)) if map.keys().all(|key| key == "shape" || key == "dtype") => {
                let dtype = map.get("dtype").map_or_else(
                    || like_first().map(|first| first.0),
                    |dtype| read(runtime, "output", dtype),
                )?;
                let shape = match map.get("shape") {
                    Some(shape) => partial_shape(
                        (!shape.is_unit()).then(|| read(runtime, "output", shape)).transpose()?,
                    )?,
                    None => like_first()?.1,
                };
                Ok((dtype, shape))
            }
            _ => bail!(
                "`output` must give #{{shape, dtype}}, a tensor to be like, or an array of those, not {}",
                describe(&value)
            ),
        };
        read::<OneOrMore<Dynamic>>(runtime, "output", &value)?.0.into_iter().map(output).collect()
    }

    fn range(&self, arguments: &[Argument], setting: &Setting) -> Result<Range> {
        let runtime = &*self.runtime();
        let global = match self.global.size(runtime, "global", arguments, setting)? {
            Some(global) => global,
            None => [self.outputs(arguments)?[0].1.size().unwrap_or(0), 1, 1],
        };
        let local = self.local.size(runtime, "local", arguments, setting)?;
        if local.is_some_and(|local| local.contains(&0)) {
            bail!("a local size cannot be 0");
        }
        Ok((global, local))
    }

    fn scalars(&self, arguments: &[Argument]) -> Result<Vec<Scalar>> {
        let runtime = &*self.runtime();
        self.args
            .apply(runtime, arguments, &Setting::new())?
            .map_or(Ok(Vec::new()), |value| Ok(read::<OneOrMore<Scalar>>(runtime, "args", &value)?.0))
    }

    fn gradients(
        &self,
        call: &CustomCall,
        upstream: &[Tensor],
        inputs: &[Tensor],
    ) -> Option<Result<Vec<Option<Tensor>>>> {
        let runtime = &*self.runtime();
        let upstream =
            if let [only] = upstream { Dynamic::from(only.clone()) } else { upstream.to_vec().into() };
        let input = |(input, (_, integer)): (&Tensor, &(DType, Option<i64>))| {
            integer.map_or_else(|| Dynamic::from(input.clone()), Dynamic::from)
        };
        let args = std::iter::once(upstream).chain(inputs.iter().zip(&call.inputs).map(input)).collect();
        let closure = self.gradient.as_ref()?;
        let gradient =
            |item: Dynamic| (!item.is_unit()).then(|| read(runtime, "gradient", &item)).transpose();
        let result = internally(runtime, || closure.call(args))
            .and_then(|result| read::<OneOrMore<Dynamic>>(runtime, "gradient", &result));
        Some(result.and_then(|items| items.0.into_iter().map(gradient).collect()))
    }
}

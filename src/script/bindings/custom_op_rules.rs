//! A custom op's rules as a script gave them: values or closures for its outputs, launch sizes, local memory,
//! scalar arguments and gradients. The graph and the planner ask for them through `Rules`, long after
//! `register_op`.

use std::rc::{Rc, Weak};

use rhai::{Dynamic, Map};

use super::creation::partial_shape;
use crate::array::{DType, Scalar, Shape};
use crate::error::{Result, bail, invalid};
use crate::graph::{Argument, CustomCall, Range, Rules, Setting, Tensor};
use crate::runtime::Runtime;
use crate::script::engine::call::Call;
use crate::script::engine::closure::KeptClosure;
use crate::script::engine::convert::{FromScript, OneOrMore, describe, integer};

/// Calls the closure of an option, and marks the nodes that it builds as internal.
pub fn call_internally(
    runtime: &Runtime,
    option: &str,
    closure: &KeptClosure,
    args: Vec<Dynamic>,
) -> Result<Dynamic> {
    let count = args.len();
    let result = runtime.graph.with_context(|context| context.is_internal = true, || closure.call(args));
    match closure.arity() {
        Some(arity) if result.is_err() && arity != count => {
            bail!(
                "the closure `{option}` has the wrong number of parameters: it has {arity}, and is called with {count}"
            )
        }
        _ => result,
    }
}

/// Converts what a rule gave.
pub fn read_result<T: FromScript>(runtime: &Runtime, rule: &str, value: &Dynamic) -> Result<T> {
    T::from_script(value, runtime)?
        .ok_or_else(|| invalid!("`{rule}` must give {}, not {}", T::expected(), describe(value)))
}

/// A value, or a closure that gives it.
enum Rule {
    Absent,
    Fixed(Dynamic),
    /// With the name of its option.
    Computed(&'static str, KeptClosure),
}

impl Rule {
    fn new(c: &Call, option: &'static str) -> Rule {
        match c.raw(option).filter(|value| !value.is_unit()).map(|value| value.clone().try_cast_result()) {
            None => Rule::Absent,
            Some(Ok(closure)) => Rule::Computed(option, KeptClosure::new(c, closure)),
            Some(Err(value)) => Rule::Fixed(value),
        }
    }

    fn apply(&self, runtime: &Runtime, arguments: &[Argument], setting: &Setting) -> Result<Option<Dynamic>> {
        self.apply_at(runtime, arguments, None, setting)
    }

    /// The closure sees placeholders in the inputs' place, and then the local size and the setting if there are any.
    fn apply_at(
        &self,
        runtime: &Runtime,
        arguments: &[Argument],
        local: Option<[usize; 3]>,
        setting: &Setting,
    ) -> Result<Option<Dynamic>> {
        let (option, closure) = match self {
            Rule::Absent => return Ok(None),
            Rule::Fixed(value) => return Ok(Some(value.clone())),
            Rule::Computed(option, closure) => (option, closure),
        };
        let placeholder = |argument: &Argument| match argument.integer {
            Some(integer) => integer.into(),
            None => Dynamic::from(runtime.graph.placeholder(argument.dtype, argument.shape.clone())),
        };
        let mut args: Vec<Dynamic> = arguments.iter().map(placeholder).collect();
        args.extend(local.map(|local| Dynamic::from_array(local.map(integer).into())));
        if !setting.is_empty() {
            let macros: Map = setting.iter().map(|(name, value)| (name.into(), (*value).into())).collect();
            args.push(macros.into());
        }
        call_internally(runtime, option, closure, args).map(Some)
    }

    fn work_size(
        &self,
        runtime: &Runtime,
        name: &str,
        arguments: &[Argument],
        setting: &Setting,
    ) -> Result<Option<[usize; 3]>> {
        let Some(value) = self.apply(runtime, arguments, setting)? else { return Ok(None) };
        match read_result::<OneOrMore<usize>>(runtime, name, &value)?.0[..] {
            [x] => Ok(Some([x, 1, 1])),
            [x, y] => Ok(Some([x, y, 1])),
            [x, y, z] => Ok(Some([x, y, z])),
            _ => bail!("`{name}` must give one to three sizes, not {}", describe(&value)),
        }
    }
}

pub struct ScriptRules {
    /// It is weak, since the runtime's plans hold these rules.
    runtime: Weak<Runtime>,
    output: Rule,
    global: Rule,
    local: Rule,
    args: Rule,
    local_memory: Rule,
    gradient: Option<KeptClosure>,
}

impl ScriptRules {
    /// Reads the options of a call of `register_op`.
    pub fn new(c: &Call) -> Result<ScriptRules> {
        Ok(ScriptRules {
            runtime: Rc::downgrade(&c.env.runtime),
            output: Rule::new(c, "output"),
            global: Rule::new(c, "global"),
            local: Rule::new(c, "local"),
            args: Rule::new(c, "args"),
            local_memory: Rule::new(c, "local_memory"),
            gradient: c.optional("gradient")?.map(|closure| KeptClosure::new(c, closure)),
        })
    }

    fn runtime(&self) -> Rc<Runtime> {
        self.runtime.upgrade().expect("only its runtime builds or plans the op")
    }
}

impl Rules for ScriptRules {
    fn outputs(&self, arguments: &[Argument]) -> Result<Vec<(DType, Shape)>> {
        let runtime = &*self.runtime();
        let Some(value) = self.output.apply(runtime, arguments, &Setting::new())? else {
            let first = first_input(arguments)?;
            return Ok(vec![(first.dtype, first.shape.clone())]);
        };
        let output = |item: Dynamic| {
            if let Some(like) = item.read_lock::<Tensor>() {
                return Ok((like.dtype, Shape::clone(&like.shape)));
            }
            match item.try_cast::<Map>() {
                Some(map) if map.keys().all(|key| key == "shape" || key == "dtype") => {
                    output_type(runtime, &map, arguments)
                }
                _ => bail!(
                    "`output` must give #{{shape, dtype}}, a tensor to be like, or an array of those, not {}",
                    describe(&value)
                ),
            }
        };
        let OneOrMore(items) = read_result(runtime, "output", &value)?;
        items.into_iter().map(output).collect()
    }

    fn range(&self, arguments: &[Argument], setting: &Setting) -> Result<Range> {
        let runtime = &*self.runtime();
        let global = match self.global.work_size(runtime, "global", arguments, setting)? {
            Some(global) => global,
            None => [self.outputs(arguments)?[0].1.size().unwrap_or(0), 1, 1],
        };
        let local = self.local.work_size(runtime, "local", arguments, setting)?;
        if local.is_some_and(|local| local.contains(&0)) {
            bail!("a local size cannot be 0");
        }
        Ok((global, local))
    }

    fn scalars(&self, arguments: &[Argument]) -> Result<Vec<Scalar>> {
        let runtime = &*self.runtime();
        let Some(value) = self.args.apply(runtime, arguments, &Setting::new())? else {
            return Ok(Vec::new());
        };
        Ok(read_result::<OneOrMore<Scalar>>(runtime, "args", &value)?.0)
    }

    fn local_lengths(
        &self,
        arguments: &[Argument],
        setting: &Setting,
        local: Option<[usize; 3]>,
    ) -> Result<Vec<usize>> {
        let runtime = &*self.runtime();
        let Some(value) = self.local_memory.apply_at(runtime, arguments, local, setting)? else {
            return Ok(Vec::new());
        };
        Ok(read_result::<OneOrMore<usize>>(runtime, "local_memory", &value)?.0)
    }

    fn local_lengths_take_size(&self, arguments: &[Argument], setting: &Setting) -> bool {
        let Rule::Computed(_, closure) = &self.local_memory else { return false };
        closure.arity().is_none_or(|arity| arity > arguments.len() + usize::from(!setting.is_empty()))
    }

    fn gradients(
        &self,
        call: &CustomCall,
        upstream: &[Tensor],
        inputs: &[Tensor],
    ) -> Option<Result<Vec<Option<Tensor>>>> {
        let runtime = &*self.runtime();
        let closure = self.gradient.as_ref()?;
        let mut args = match upstream {
            [only] => vec![Dynamic::from(only.clone())],
            several => vec![several.to_vec().into()],
        };
        for (input, (_, integer)) in inputs.iter().zip(&call.inputs) {
            args.push(integer.map_or_else(|| Dynamic::from(input.clone()), Dynamic::from));
        }
        Some(
            call_internally(runtime, "gradient", closure, args)
                .and_then(|result| read_gradients(runtime, &result)),
        )
    }
}

fn first_input(arguments: &[Argument]) -> Result<&Argument> {
    arguments
        .first()
        .ok_or_else(|| invalid!("an op without inputs needs an `output` with a shape and a dtype"))
}

/// Reads `#{shape, dtype}`. What it leaves out is as in the first input.
fn output_type(runtime: &Runtime, map: &Map, arguments: &[Argument]) -> Result<(DType, Shape)> {
    let dtype = match map.get("dtype") {
        Some(dtype) => read_result(runtime, "output", dtype)?,
        None => first_input(arguments)?.dtype,
    };
    let shape = match map.get("shape") {
        Some(shape) if shape.is_unit() => Shape::UNKNOWN,
        Some(shape) => partial_shape(Some(read_result(runtime, "output", shape)?))?,
        None => first_input(arguments)?.shape.clone(),
    };
    Ok((dtype, shape))
}

/// `()` stands for an input without a gradient.
fn read_gradients(runtime: &Runtime, result: &Dynamic) -> Result<Vec<Option<Tensor>>> {
    let OneOrMore(items) = read_result(runtime, "gradient", result)?;
    let gradient = |item: Dynamic| {
        if item.is_unit() { Ok(None) } else { read_result(runtime, "gradient", &item).map(Some) }
    };
    items.into_iter().map(gradient).collect()
}

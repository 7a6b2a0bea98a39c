//! What Rhai's operators, indexing, loops and printing do with a tensor.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use rhai::{Dynamic, EvalAltResult, ImmutableString, Module, Position};
use rustc_hash::FxHashSet;

use super::LIBRARY;
use crate::error::{Result, bail, invalid};
use crate::graph::{Binary, Op, Tensor};
use crate::ops::index::{self, Index, Item};
use crate::ops::{linear, maths};
use crate::runtime::Runtime;
use crate::script::engine::convert::{FromScript, describe};
use crate::script::engine::declaration::{Native, register};
use crate::script::engine::display;
use crate::script::engine::env::Env;
use crate::script::engine::habits::{call_hint, hint_or};
use crate::script::engine::syntax::is_in_word;

type Operation = fn(&Tensor, &Tensor) -> Result<Tensor>;

const OPERATORS: [(&str, &str, Operation); 16] = [
    ("+", "add", |a, b| a.add(b)),
    ("-", "sub", |a, b| a.sub(b)),
    ("*", "mul", |a, b| a.mul(b)),
    ("/", "div", |a, b| a.div(b)),
    ("%", "mod", |a, b| a.binary(Binary::Mod, b)),
    ("**", "pow", maths::power),
    ("&", "logical_and", |a, b| a.and(b)),
    ("|", "logical_or", |a, b| a.or(b)),
    ("^", "logical_xor", |a, b| a.xor(b)),
    ("@", "matmul", linear::matmul),
    ("==", "equal", |a, b| a.equal(b)),
    ("!=", "not_equal", |a, b| a.not_equal(b)),
    ("<", "less", |a, b| a.less(b)),
    ("<=", "less_equal", |a, b| a.less_equal(b)),
    (">", "greater", |a, b| a.greater(b)),
    (">=", "greater_equal", |a, b| a.greater_equal(b)),
];
/// How many of those, from the first, have a form such as `+=`.
const ASSIGNING: usize = 9;

type PrefixOperation = fn(&Tensor) -> Result<Tensor>;

const PREFIX_OPERATORS: [(&str, &str, PrefixOperation); 2] =
    [("-", "negate", Tensor::neg), ("!", "logical_not", Tensor::not)];

/// What indexing remembers.
#[derive(Default)]
struct Indexing {
    /// The id of the last tensor that was indexed, the index, and the id of the result.
    last_read: Cell<Option<(u64, IndexKey, u64)>>,
    shown: RefCell<FxHashSet<String>>,
}

fn operand(runtime: &Runtime, value: &Dynamic) -> Result<Tensor> {
    Tensor::from_script(value, runtime)?
        .ok_or_else(|| invalid!("{} cannot be used as a tensor", describe(value)))
}

/// Builds a user-level node from a call's arguments.
fn build(
    runtime: &Runtime,
    function: &'static str,
    args: &[&mut Dynamic],
    build: impl FnOnce(&[Tensor]) -> Result<Tensor>,
) -> Result<Tensor> {
    let since = runtime.graph.next_id();
    let operands = args.iter().map(|arg| operand(runtime, arg)).collect::<Result<Vec<_>>>()?;
    Ok(build(&operands)?.labelled(function, None, operands, since))
}

fn refuse_variable(target: &Tensor, written: &str) -> Result<()> {
    if target.op == Op::Variable {
        bail!(
            "`{written}` cannot change the variable `{}`; run `assign`, `assign_add` or `assign_sub`, as in `run(v.assign(…))`",
            target.name()
        );
    }
    Ok(())
}

pub fn register_all(module: &mut Module, env: &Rc<Env>) {
    register_operators(module, env);
    register_indexing(module, env);
    register_printing(module, env);
    let env = env.clone();
    module.set_iter_result(TypeId::of::<Tensor>(), move |value| {
        let tensor: Tensor = value.cast();
        let env = env.clone();
        match tensor.extent(0) {
            Ok(rows) => {
                Box::new((0..rows).map(move |at| {
                    row(&tensor, at).map(Dynamic::from).map_err(|error| env.errors.raise(error))
                }))
            }
            Err(error) => Box::new(std::iter::once(Err(env.errors.raise_in("for", error)))),
        }
    });
}

/// The types are exact, since `Dynamic` would capture `t == ()` and `"text" + t`.
fn register_operators(module: &mut Module, env: &Rc<Env>) {
    let (tensor, array) = (TypeId::of::<Tensor>(), TypeId::of::<rhai::Array>());
    let plain = [TypeId::of::<i64>(), TypeId::of::<f64>(), TypeId::of::<bool>(), array];
    for (position, (symbol, function, operation)) in OPERATORS.into_iter().enumerate() {
        let apply = move |runtime: &Runtime, args: &[&mut Dynamic]| {
            build(runtime, function, args, |operands| operation(&operands[0], &operands[1]))
        };
        let native = operator(env.clone(), function, apply);
        let text =
            matches!(symbol, "==" | "!=" | "<" | "<=" | ">" | ">=").then(TypeId::of::<ImmutableString>);
        for other in plain.into_iter().chain(text).chain([tensor]) {
            register(module, symbol, &[tensor, other], native.clone());
            register(module, symbol, &[other, tensor], native.clone());
        }
        if symbol == "@" {
            register(module, symbol, &[array, array], native);
        }
        if position < ASSIGNING {
            let written = format!("{symbol}=");
            register_mutating(module, env.clone(), &written.clone(), 2, move |env, args| {
                let runtime = &env.runtime;
                refuse_variable(&operand(runtime, args[0])?, &written)?;
                apply(runtime, args).map(Some)
            });
        }
    }
    for (symbol, function, operation) in PREFIX_OPERATORS {
        let apply = move |runtime: &Runtime, args: &[&mut Dynamic]| {
            build(runtime, function, args, |operands| operation(&operands[0]))
        };
        register(module, symbol, &[tensor], operator(env.clone(), function, apply));
    }
}

fn operator(
    env: Rc<Env>,
    function: &'static str,
    apply: impl Fn(&Runtime, &[&mut Dynamic]) -> Result<Tensor> + 'static,
) -> Rc<Native> {
    Rc::new(move |context, args| {
        env.note_origin(context);
        apply(&env.runtime, args).map(Dynamic::from).map_err(|error| env.errors.raise_in(function, error))
    })
}

/// Registers a function that may rebind its first argument, a tensor.
fn register_mutating(
    module: &mut Module,
    env: Rc<Env>,
    name: &str,
    arity: usize,
    body: impl Fn(&Env, &[&mut Dynamic]) -> Result<Option<Tensor>> + 'static,
) {
    let types = [TypeId::of::<Tensor>(), TypeId::of::<Dynamic>(), TypeId::of::<Dynamic>()];
    let func = move |context: Option<rhai::NativeCallContext>, args: &mut [&mut Dynamic]| {
        env.note_origin(&context.expect("it is registered with a context"));
        if let Some(new) = body(&env, args).map_err(|error| env.errors.raise(error))? {
            *args[0].write_lock::<Tensor>().expect("the first argument is a tensor") = new;
        }
        Ok(Dynamic::UNIT)
    };
    let func =
        rhai::RhaiFunc::Method { func: Rc::new(func), has_context: true, is_pure: false, is_volatile: true };
    rhai::FuncRegistration::new(name).with_namespace(rhai::FnNamespace::Global).set_into_module_raw(
        module,
        &types[..arity],
        func,
    );
}

pub fn row(tensor: &Tensor, position: usize) -> Result<Tensor> {
    let since = tensor.graph.next_id();
    let row = index::get(tensor, &Index::Basic(vec![Item::Position(position as isize)]))?;
    Ok(row.labelled("index", None, vec![tensor.clone()], since))
}

/// Rhai retries an unknown property `t.name` as `t["name"]`.
fn as_property(index: &Dynamic) -> Option<ImmutableString> {
    let text = index.read_lock::<ImmutableString>()?.clone();
    let is_word = text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(is_in_word);
    (is_word && text != "None").then_some(text)
}

fn parse_index(runtime: &Runtime, value: &Dynamic) -> Result<Index> {
    let range = |start: i64, stop: Option<i64>| {
        Index::Basic(vec![Item::Range {
            start: Some(start as isize),
            stop: stop.map(|stop| stop as isize),
            step: 1,
        }])
    };
    if let Some(position) = isize::from_script(value, runtime)? {
        Ok(Index::Basic(vec![Item::Position(position)]))
    } else if let Some(bounds) = value.read_lock::<Range<i64>>() {
        Ok(range(bounds.start, Some(bounds.end)))
    } else if let Some(bounds) = value.read_lock::<RangeInclusive<i64>>() {
        Ok(range(*bounds.start(), bounds.end().checked_add(1).filter(|stop| *stop != 0)))
    } else if let Some(text) = value.read_lock::<ImmutableString>() {
        text.parse()
    } else {
        operand(runtime, value).map(Index::Tensor)
    }
}

fn read_index(env: &Env, args: &[&mut Dynamic]) -> Result<Tensor> {
    let runtime = &env.runtime;
    let (since, tensor) = (runtime.graph.next_id(), operand(runtime, args[0])?);
    if let Some(property) = as_property(args[1]) {
        let names: Vec<&str> = LIBRARY.names().collect();
        let is_function = names.contains(&property.as_str());
        let hint = if is_function {
            format!("; call it as `t.{property}()`")
        } else {
            hint_or(call_hint(&property), &property, names)
        };
        bail!("unknown property `{property}` of a tensor{hint}");
    }
    let index = parse_index(runtime, args[1])?;
    let (result, mut operands) = (index::get(&tensor, &index)?, vec![tensor.clone()]);
    operands.push(if let Index::Tensor(positions) = index { positions } else { shown_index(env, args[1])? });
    let result = result.labelled("index", None, operands, since);
    env.state::<Indexing>().last_read.set(Some((tensor.id, IndexKey::of(args[1]), result.id)));
    Ok(result)
}

/// An index as a constant, for formulas to show. A string is kept for good, so only so many are made.
fn shown_index(env: &Env, index: &Dynamic) -> Result<Tensor> {
    let runtime = &env.runtime;
    const MOST_SHOWN: usize = 4096;
    if index.is_int() {
        return operand(runtime, index);
    }
    let text = index.to_string();
    let state = env.state::<Indexing>();
    let mut shown = state.shown.borrow_mut();
    let has_room = shown.contains(&text) || (shown.len() < MOST_SHOWN && shown.insert(text.clone()));
    operand(runtime, &if has_room { text.into() } else { "…".into() })
}

/// Tells one index from another, and keeps no tensor alive.
#[derive(PartialEq)]
enum IndexKey {
    Tensor(u64),
    List(Vec<IndexKey>),
    Plain(String),
}

impl IndexKey {
    fn of(index: &Dynamic) -> IndexKey {
        match (index.read_lock::<Tensor>(), index.read_lock::<rhai::Array>()) {
            (Some(tensor), _) => IndexKey::Tensor(tensor.id),
            (_, Some(items)) => IndexKey::List(items.iter().map(IndexKey::of).collect()),
            _ => IndexKey::Plain(index.to_string()),
        }
    }
}

fn write_index(env: &Env, args: &[&mut Dynamic]) -> Result<Option<Tensor>> {
    let runtime = &env.runtime;
    if as_property(args[1]).is_some() {
        // The one error that Rhai ignores when it writes a property back, as after `t.name.contains(…)`.
        return Err(env
            .errors
            .wrap(Box::new(EvalAltResult::ErrorIndexingType("Tensor".into(), Position::NONE))));
    }
    let (since, target, value) =
        (runtime.graph.next_id(), operand(runtime, args[0])?, operand(runtime, args[2])?);
    // Rhai also writes an element back unchanged after some calls on it.
    if env.state::<Indexing>().last_read.take().is_some_and(|(read, key, result)| {
        (read, result) == (target.id, value.id) && key == IndexKey::of(args[1])
    }) {
        return Ok(None);
    }
    refuse_variable(&target, "t[…] = …")?;
    let result = index::set(&target, &parse_index(runtime, args[1])?, &value)?;
    Ok(Some(result.labelled("set_index", None, vec![target, value], since)))
}

fn register_indexing(module: &mut Module, env: &Rc<Env>) {
    register_mutating(module, env.clone(), "index$set$", 3, write_index);
    let env = env.clone();
    let read: Rc<Native> = Rc::new(move |context, args| {
        env.note_origin(context);
        read_index(&env, args).map(Dynamic::from).map_err(|error| env.errors.raise(error))
    });
    register(module, "index$get$", &[TypeId::of::<Tensor>(), TypeId::of::<Dynamic>()], read);
}

fn register_printing(module: &mut Module, env: &Rc<Env>) {
    for (name, inline) in [("print", false), ("debug", false), ("to_string", false), ("to_debug", true)] {
        let env = env.clone();
        register(
            module,
            name,
            &[TypeId::of::<Tensor>()],
            Rc::new(move |context, args| {
                let runtime = &env.runtime;
                let shown = operand(runtime, args[0])
                    .and_then(|tensor| display::show(runtime, &tensor, inline))
                    .map(Dynamic::from);
                shown.map_err(|error| env.errors.raise(error)).map_err(|mut error| {
                    // Rhai hides an error in these two behind the type's name.
                    if name.starts_with("to_") {
                        error.set_position(context.call_position());
                        env.errors.defer(std::mem::replace(&mut error, "".into()));
                    }
                    error
                })
            }),
        );
    }
}

//! Rhai's operators on tensors. Each builds the same node as the function that it stands for, and takes that
//! function's name.

use std::any::TypeId;
use std::rc::Rc;

use rhai::{Dynamic, FnNamespace, FuncRegistration, ImmutableString, Module, NativeCallContext, RhaiFunc};
use smallvec::SmallVec;

use super::strings::sort_keys;
use crate::array::DType;
use crate::error::{Result, bail, invalid};
use crate::graph::{Binary, Op, Tensor};
use crate::ops::{bits, elementwise, linalg};
use crate::runtime::Runtime;
use crate::script::engine::convert::{FromScript, describe};
use crate::script::engine::declaration::{self, Native};
use crate::script::engine::env::Env;

/// A symbol, the function that it stands for, and what it builds from its operands.
type Operator = (&'static str, &'static str, fn(&[Tensor]) -> Result<Tensor>);

/// These also have a form such as `+=`.
const ARITHMETIC: [Operator; 11] = [
    ("+", "add", |t| t[0].add(&t[1])),
    ("-", "sub", |t| t[0].sub(&t[1])),
    ("*", "mul", |t| t[0].mul(&t[1])),
    ("/", "div", |t| t[0].div(&t[1])),
    ("%", "mod", |t| t[0].binary(Binary::Mod, &t[1])),
    ("**", "pow", |t| elementwise::power(&t[0], &t[1])),
    ("&", "logical_and", |t| t[0].and(&t[1])),
    ("|", "logical_or", |t| t[0].or(&t[1])),
    ("^", "logical_xor", |t| t[0].xor(&t[1])),
    ("<<", "bitwise_left_shift", |t| bits::shift(Binary::ShiftLeft, &t[0], &t[1])),
    (">>", "bitwise_right_shift", |t| bits::shift(Binary::ShiftRight, &t[0], &t[1])),
];

const MATMUL: Operator = ("@", "matmul", |t| linalg::matmul(&t[0], &t[1]));

/// These also take strings.
const COMPARISONS: [Operator; 6] = [
    ("==", "equal", |t| t[0].equal(&t[1])),
    ("!=", "not_equal", |t| t[0].not_equal(&t[1])),
    ("<", "less", |t| t[0].less(&t[1])),
    ("<=", "less_equal", |t| t[0].less_equal(&t[1])),
    (">", "greater", |t| t[0].greater(&t[1])),
    (">=", "greater_equal", |t| t[0].greater_equal(&t[1])),
];

const ORDERINGS: [&str; 4] = ["<", "<=", ">", ">="];

const PREFIX: [Operator; 2] = [("-", "negate", |t| t[0].neg()), ("!", "logical_not", |t| t[0].not())];

pub fn operand(runtime: &Runtime, value: &Dynamic) -> Result<Tensor> {
    Tensor::from_script(value, runtime)?
        .ok_or_else(|| invalid!("{} cannot be used as a tensor", describe(value)))
}

/// Builds a user-level node from a call's arguments.
fn apply(runtime: &Runtime, (symbol, function, build): Operator, args: &[&mut Dynamic]) -> Result<Tensor> {
    let first_id = runtime.graph.next_id();
    let mut operands = SmallVec::<[Tensor; 2]>::new();
    for arg in args {
        operands.push(operand(runtime, arg)?);
    }
    let result = match &operands[..] {
        [a, b] if a.dtype == DType::Text && ORDERINGS.contains(&symbol) => {
            build(&sort_keys(runtime, [a, b])?)?
        }
        operands => build(operands)?,
    };
    if result.dtype == DType::F32 {
        args.iter()
            .filter_map(|arg| arg.as_float().ok())
            .for_each(|number| warn_if_beyond_float32(runtime, number));
    }
    Ok(result.labelled(function, None, operands, first_id))
}

/// Products of physical constants often are.
fn warn_if_beyond_float32(runtime: &Runtime, number: f64) {
    let narrow = number as f32;
    if number.is_normal() && (narrow == 0.0 || narrow.is_infinite()) {
        let warning = format_args!(
            "{number:.3e} becomes {narrow} beside a float32 tensor; \
             start with set_default_dtype(\"float64\")"
        );
        runtime.warn_of_line("beyond float32", warning);
    }
}

pub fn refuse_variable(target: &Tensor, written: &str) -> Result<()> {
    if target.op == Op::Variable {
        bail!(
            "`{written}` cannot change the variable `{}`; run `assign`, `assign_add` or `assign_sub`, \
             as in `run(v.assign(…))`",
            target.name()
        );
    }
    Ok(())
}

/// The types are exact, since `Dynamic` would capture `t == ()` and `"text" + t`.
pub fn register(module: &mut Module, env: &Rc<Env>) {
    let tensor = TypeId::of::<Tensor>();
    let array = TypeId::of::<rhai::Array>();
    let others = [TypeId::of::<i64>(), TypeId::of::<f64>(), TypeId::of::<bool>(), array, tensor];
    for operator in ARITHMETIC {
        register_infix(module, env, operator, &others);
        register_compound_assignment(module, env, operator);
    }
    register_infix(module, env, MATMUL, &others);
    register_for(module, env, MATMUL, &[array, array]);
    for operator in COMPARISONS {
        register_infix(module, env, operator, &others);
        register_infix(module, env, operator, &[TypeId::of::<ImmutableString>()]);
    }
    for operator in PREFIX {
        register_for(module, env, operator, &[tensor]);
    }
    let list = "a plain array is never less or greater than a number; write array(list) to compare its items";
    register_unordered(module, env, array, list);
    let text = "a string is never less or greater than a number; write parse_float(text)";
    register_unordered(module, env, TypeId::of::<ImmutableString>(), text);
}

/// Adds a warning to the `false` that Rhai gives for the order of a number and a value of this type.
fn register_unordered(module: &mut Module, env: &Rc<Env>, other: TypeId, message: &'static str) {
    let env = env.clone();
    let native: Rc<Native> = Rc::new(move |context, _| {
        env.warn_at(context, message);
        Ok(false.into())
    });
    for symbol in ORDERINGS {
        for number in [TypeId::of::<i64>(), TypeId::of::<f64>()] {
            declaration::register(module, symbol, &[other, number], native.clone());
            declaration::register(module, symbol, &[number, other], native.clone());
        }
    }
}

/// Registers an operator between a tensor and each of the other types, either way round.
fn register_infix(module: &mut Module, env: &Rc<Env>, operator: Operator, others: &[TypeId]) {
    let tensor = TypeId::of::<Tensor>();
    for &other in others {
        register_for(module, env, operator, &[tensor, other]);
        register_for(module, env, operator, &[other, tensor]);
    }
}

fn register_for(module: &mut Module, env: &Rc<Env>, operator: Operator, types: &[TypeId]) {
    let (symbol, function, _) = operator;
    let env = env.clone();
    let native: Rc<Native> = Rc::new(move |context, args| {
        let result = env.make_call(context, args, || apply(&env.runtime, operator, args).map(Dynamic::from));
        result.map_err(|error| env.errors.raise_in(function, error))
    });
    declaration::register(module, symbol, types, native);
}

fn register_compound_assignment(module: &mut Module, env: &Rc<Env>, operator: Operator) {
    let (symbol, ..) = operator;
    let written = format!("{symbol}=");
    register_mutating(module, env.clone(), &written.clone(), 2, move |env, args| {
        refuse_variable(&operand(&env.runtime, args[0])?, &written)?;
        apply(&env.runtime, operator, args).map(Some)
    });
}

/// Registers a function that may rebind its first argument, a tensor.
pub fn register_mutating(
    module: &mut Module,
    env: Rc<Env>,
    name: &str,
    arity: usize,
    body: impl Fn(&Env, &[&mut Dynamic]) -> Result<Option<Tensor>> + 'static,
) {
    let types = [TypeId::of::<Tensor>(), TypeId::of::<Dynamic>(), TypeId::of::<Dynamic>()];
    let func = move |context: Option<NativeCallContext>, args: &mut [&mut Dynamic]| {
        let context = context.expect("it is registered with a context");
        let call = || Ok(body(&env, args)?.map_or(Dynamic::UNIT, Dynamic::from));
        let raise = |error| declaration::with_remarks(env.errors.raise(error), args);
        if let Some(new) = env.make_call(&context, args, call).map_err(raise)?.try_cast() {
            *args[0].write_lock::<Tensor>().expect("the first argument is a tensor") = new;
        }
        Ok(Dynamic::UNIT)
    };
    let func = RhaiFunc::Method { func: Rc::new(func), has_context: true, is_pure: false, is_volatile: true };
    let registration = FuncRegistration::new(name).with_namespace(FnNamespace::Global);
    registration.set_into_module_raw(module, &types[..arity], func);
}

//! The functions that rewritten code calls, but for those of subscripts. `engine::rewrite` says where each is put.

use std::any::TypeId;
use std::rc::Rc;

use rhai::{Dynamic, ImmutableString, Module, NativeCallContext};

use super::rows;
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::runtime::Runtime;
use crate::script::engine::convert::describe;
use crate::script::engine::declaration;
use crate::script::engine::env::Env;
use crate::script::engine::errors::ScriptError;
use crate::script::engine::open_shapes::row_count;
use crate::script::engine::rewrite::patterns::UNPACK;
use crate::script::engine::rewrite::pitfalls::WARN;
use crate::script::engine::rewrite::small_forms::{BARE_SHIFTS, COMMENTED, FORMAT, REWRITE};

type Body = fn(&Env, &NativeCallContext, &mut [&mut Dynamic]) -> Result<Dynamic, ScriptError>;

pub fn register(module: &mut Module, env: &Rc<Env>) {
    let functions: [(&str, usize, Body); 7] = [
        (UNPACK, 2, unpack),
        (REWRITE, 1, rewrite_for_eval),
        (FORMAT, 2, |_, context, args| context.call_native_fn_raw("format", false, args)),
        (COMMENTED, 2, warn_of_comment),
        (WARN, 2, warn),
        (BARE_SHIFTS[0].1, 2, |_, context, args| bare_shift(BARE_SHIFTS[0].0, context, args)),
        (BARE_SHIFTS[1].1, 2, |_, context, args| bare_shift(BARE_SHIFTS[1].0, context, args)),
    ];
    for (name, arity, body) in functions {
        let env = env.clone();
        let types = &[TypeId::of::<Dynamic>(); 2][..arity];
        declaration::register(module, name, types, Rc::new(move |context, args| body(&env, context, args)));
    }
}

fn unpack(env: &Env, context: &NativeCallContext, args: &mut [&mut Dynamic]) -> Result<Dynamic, ScriptError> {
    env.note_origin(context);
    let value = args[1].flatten_clone();
    let mut named = rhai::Array::new();
    collect_named(&env.runtime, args[0], value, &mut named).map_err(|error| env.errors.raise(error))?;
    Ok(named.into())
}

/// A pattern is true for a name, false for `_`, or an array of patterns.
fn collect_named(
    runtime: &Runtime,
    pattern: &Dynamic,
    value: Dynamic,
    named: &mut rhai::Array,
) -> Result<()> {
    let Some(patterns) = pattern.read_lock::<rhai::Array>() else {
        named.extend(pattern.as_bool().is_ok_and(|is_named| is_named).then_some(value));
        return Ok(());
    };
    let wanted = patterns.len();
    let check_count = |count: usize, what: &str| {
        if count != wanted {
            bail!("the pattern takes {wanted}, but {what} has {count}");
        }
        Ok(())
    };
    let items: rhai::Array =
        if let Some(tensor) = value.read_lock::<Tensor>().filter(|t| t.shape.rank() != Some(0)) {
            check_count(row_count(runtime, &tensor)?, "the first axis of the tensor")?;
            (0..wanted).map(|at| rows::row(&tensor, at).map(Dynamic::from)).collect::<Result<_>>()?
        } else if let Some(items) = value.read_lock::<rhai::Array>() {
            check_count(items.len(), "the array")?;
            items.clone()
        } else {
            return Err(invalid!(
                "only an array or a tensor with axes can be unpacked, not {}",
                describe(&value)
            ));
        };
    patterns.iter().zip(items).try_for_each(|(pattern, item)| collect_named(runtime, pattern, item, named))
}

fn rewrite_for_eval(
    env: &Env,
    context: &NativeCallContext,
    args: &mut [&mut Dynamic],
) -> Result<Dynamic, ScriptError> {
    let Some(text) = args[0].read_lock::<ImmutableString>() else {
        if args[0].is::<Tensor>() {
            return Err("`eval(…)` runs a string of code; for a tensor, write `t.eval()`".into());
        }
        return Ok(args[0].clone());
    };
    env.parser.start_afresh();
    Ok(env.sources.rewrite_evaluated(context.call_position(), text.trim()).into())
}

fn warn_of_comment(
    env: &Env,
    context: &NativeCallContext,
    args: &mut [&mut Dynamic],
) -> Result<Dynamic, ScriptError> {
    if args[0].is::<Tensor>() && args[1].as_bool() == Ok(true) {
        env.warn_at(context, "`//` starts a comment; to divide and round down, write floor_div(a, b)");
    }
    Ok(args[0].clone())
}

fn warn(env: &Env, context: &NativeCallContext, args: &mut [&mut Dynamic]) -> Result<Dynamic, ScriptError> {
    env.warn_at(context, &args[1].to_string());
    Ok(args[0].clone())
}

fn bare_shift(
    symbol: &str,
    context: &NativeCallContext,
    args: &mut [&mut Dynamic],
) -> Result<Dynamic, ScriptError> {
    if args.iter().any(|arg| arg.is::<Tensor>()) {
        let message =
            format!("`a {symbol} b + c` is ambiguous: write `(a {symbol} b) + c` or `a {symbol} (b + c)`");
        return Err(message.into());
    }
    context.call_native_fn_raw(symbol, false, &mut [&mut args[0].clone(), &mut args[1].clone()])
}

//! Overrides some of Rhai's operations on plain numbers: comparisons are exact, `log` is the natural
//! logarithm, and an integer division that leaves a remainder gives a warning.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use rhai::{Dynamic, Engine, EvalAltResult, NativeCallContext, Position};

use super::errors::ScriptError;
use crate::console::Console;

type Predicate = fn(Option<Ordering>) -> bool;

const COMPARISONS: [(&str, Predicate); 6] = [
    ("==", |order| order == Some(Equal)),
    ("!=", |order| order != Some(Equal)),
    ("<", |order| order == Some(Less)),
    ("<=", |order| matches!(order, Some(Less | Equal))),
    (">", |order| order == Some(Greater)),
    (">=", |order| matches!(order, Some(Greater | Equal))),
];

pub fn register(engine: &mut Engine, console: &Console) {
    // The fast operators compare floats within an epsilon, and cannot be overridden.
    engine.set_fast_operators(false);
    for (symbol, holds) in COMPARISONS {
        engine.register_fn(symbol, move |a: f64, b: f64| holds(a.partial_cmp(&b)));
        engine.register_fn(symbol, move |a: i64, b: f64| holds(compare_exactly(a, b)));
        engine.register_fn(symbol, move |a: f64, b: i64| holds(compare_exactly(b, a).map(Ordering::reverse)));
    }
    engine.register_fn("log", f64::ln).register_fn("sign", sign);
    // An integer then gives the very digits that its float does.
    engine.register_fn("exp", |x: i64| (x as f64).exp()).register_fn("log", |x: i64| (x as f64).ln());
    engine.register_fn("tanh", |x: i64| (x as f64).tanh());
    let warnings = console.clone();
    engine
        .register_fn("/", move |context: NativeCallContext, a: i64, b: i64| divide(&warnings, context, a, b));
    let warnings = console.clone();
    engine.register_fn("/=", move |context: NativeCallContext, a: &mut i64, b: i64| {
        divide(&warnings, context, *a, b).map(|quotient| *a = quotient)
    });
}

fn sign(x: f64) -> Dynamic {
    x.partial_cmp(&0.0).map_or(x.into(), |order| (order as i64).into())
}

/// Large integers that round to the same float still differ from it.
fn compare_exactly(integer: i64, float: f64) -> Option<Ordering> {
    (integer as f64).partial_cmp(&float).map(|order| order.then(i128::from(integer).cmp(&(float as i128))))
}

fn divide(console: &Console, context: NativeCallContext, a: i64, b: i64) -> Result<i64, ScriptError> {
    let Some(quotient) = a.checked_div(b) else {
        let problem = if b == 0 { "division by zero" } else { "division overflows" };
        return Err(EvalAltResult::ErrorArithmetic(format!("{problem}: {a} / {b}"), Position::NONE).into());
    };
    if a % b != 0 {
        let file = context.call_source().unwrap_or("<script>");
        let place = format!("{file}:{}", context.call_position().line().unwrap_or(0));
        let warning = format_args!(
            "{place}: {a} / {b} is {quotient}, since both are integers; \
             write {a}.0 / {b} for a fraction, or floor_div({a}, {b})"
        );
        console.warn_once(&place, warning);
    }
    Ok(quotient)
}

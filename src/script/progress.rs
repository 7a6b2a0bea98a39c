//! What `progress` gives: items that count themselves as a loop takes them.

use std::any::TypeId;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use rhai::{Dynamic, Map, Module, Scope};

use super::call::{Call, raise};
use super::closure::KeptClosure;
use super::convert::{describe, evaluate, to_dynamic};
use super::{display, operators};
use crate::error::{Error, Result, bail};
use crate::graph::Tensor;
use crate::pictures::{Meter, brief};

const MOST_LISTED: usize = 10_000_000;

#[derive(Clone)]
struct Progress {
    total: u64,
    item: Rc<dyn Fn(u64) -> Result<Dynamic>>,
    value: Option<Rc<KeptClosure>>,
}

pub fn progress(c: &Call) -> Result<Dynamic> {
    let value = c.optional("value")?.map(|closure| Rc::new(KeptClosure::new(c, closure)));
    let items = c.get::<Dynamic>("items")?.flatten();
    let bounds =
        (items.read_lock::<Range<i64>>().map(|range| (range.start, i128::from(range.end)))).or(items
            .read_lock::<RangeInclusive<i64>>()
            .map(|range| (*range.start(), i128::from(*range.end()) + 1)));
    let (total, item): (u64, Rc<dyn Fn(u64) -> Result<Dynamic>>) = if let Some((start, end)) = bounds {
        let total = (end - i128::from(start)).clamp(0, u64::MAX.into()) as u64;
        (total, Rc::new(move |at| Ok(start.wrapping_add_unsigned(at).into())))
    } else if let Some(tensor) = items.clone().try_cast::<Tensor>() {
        (tensor.extent(0)? as u64, Rc::new(move |at| operators::row(&tensor, at as usize).map(Dynamic::from)))
    } else {
        let list = listed(c, items)?;
        (list.len() as u64, Rc::new(move |at| Ok(list[at as usize].clone())))
    };
    Ok(Dynamic::from(Progress { total, item, value }))
}

/// Rhai keeps the type of `range(from, to, step)` to itself, so only a script can walk one.
fn listed(c: &Call, items: Dynamic) -> Result<rhai::Array> {
    let items = match items.try_cast_result() {
        Ok(array) => return Ok(array),
        Err(other) => other,
    };
    if !items.type_name().contains("StepRange") {
        bail!("`items` must be a range such as 0..100, an array or a tensor, not {}", describe(&items));
    }
    let script = format!(
        "let all = []; for item in items {{ all.push(item); if all.len > {MOST_LISTED} {{ break; }} }} all"
    );
    let list = c.context().engine().eval_with_scope(Scope::new().push_dynamic("items", items), &script);
    let list: rhai::Array = list.map_err(|error| Error::Script(error))?;
    if list.len() > MOST_LISTED {
        bail!("a range with a step may have {MOST_LISTED} items at most; count with 0..n instead");
    }
    Ok(list)
}

pub fn register(module: &mut Module) {
    module.set_custom_type::<Progress>("Progress");
    module.set_iter_result(TypeId::of::<Progress>(), |progress| {
        let Progress { total, item, value } = progress.cast();
        let (mut meter, mut at) = (Meter::start(total), 0);
        let shown = move || value.as_ref().map_or(Ok(String::new()), |value| show(&value.call(Vec::new())?));
        let mut next = move || {
            if let Some(meter) = meter.as_mut().filter(|_| at > 0) {
                meter.advance(&shown)?;
            }
            at += 1;
            (at <= total).then(|| item(at - 1)).transpose()
        };
        Box::new(std::iter::from_fn(move || next().map_err(raise).transpose()))
    });
}

fn show(value: &Dynamic) -> Result<String> {
    let Some(map) = value.read_lock::<Map>() else { return show_one(value) };
    let entries = map.iter().map(|(name, value)| Ok(format!("{name} {}", show_one(value)?)));
    Ok(entries.collect::<Result<Vec<_>>>()?.join("  "))
}

fn show_one(value: &Dynamic) -> Result<String> {
    match (value.as_float(), value.flatten_clone().try_cast::<Tensor>()) {
        (Ok(number), _) => Ok(brief(number)),
        (_, Some(tensor)) if tensor.shape.rank() == Some(0) && display::can_be_shown(&tensor) => {
            show_one(&to_dynamic(&evaluate(&tensor)?)?)
        }
        (_, Some(tensor)) => display::show(&tensor, true),
        _ => Ok(value.flatten_clone().to_string()),
    }
}

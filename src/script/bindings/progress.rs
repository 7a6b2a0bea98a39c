//! What `progress` gives: items that count themselves as a loop takes them.

use std::any::TypeId;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rhai::{Dynamic, Map, Module, Scope};

use super::operators;
use crate::console;
use crate::error::{Result, bail};
use crate::graph::Tensor;
use crate::pictures::{Label, brief};
use crate::runtime::Runtime;
use crate::script::engine::call::Call;
use crate::script::engine::closure::KeptClosure;
use crate::script::engine::convert::{describe, to_dynamic};
use crate::script::engine::display;
use crate::script::engine::env::Env;

const MOST_LISTED: usize = 10_000_000;
const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// The value is not asked for again until this many times its cost has passed.
const PAUSE_PER_COST: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(10);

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
    let list: rhai::Array = list.map_err(|error| c.env.errors.wrap(error))?;
    if list.len() > MOST_LISTED {
        bail!("a range with a step may have {MOST_LISTED} items at most; count with 0..n instead");
    }
    Ok(list)
}

pub fn register(module: &mut Module, env: Rc<Env>) {
    module.set_custom_type::<Progress>("Progress");
    module.set_iter_result(TypeId::of::<Progress>(), move |progress| {
        let mut running = Loop::start(progress.cast(), env.runtime.clone());
        let env = env.clone();
        Box::new(std::iter::from_fn(move || {
            running.next().map_err(|error| env.errors.raise(error)).transpose()
        }))
    });
}

/// A loop that is taking the items.
struct Loop {
    items: Progress,
    runtime: Rc<Runtime>,
    taken: u64,
    /// `None` where nobody would see it.
    bar: Option<Box<dyn console::Progress>>,
    message: Label,
    next_redraw: Instant,
    next_message: Instant,
}

impl Loop {
    fn start(items: Progress, runtime: Rc<Runtime>) -> Loop {
        let bar = runtime.console.start_progress(Some(items.total));
        // An inner loop that ends before this is never drawn.
        let next = Instant::now() + REDRAW_EVERY;
        Loop {
            items,
            runtime,
            taken: 0,
            bar,
            message: Label::default(),
            next_redraw: next,
            next_message: next,
        }
    }

    fn next(&mut self) -> Result<Option<Dynamic>> {
        if self.taken > 0 {
            self.report_step()?;
        }
        if self.taken == self.items.total {
            return Ok(None);
        }
        self.taken += 1;
        (self.items.item)(self.taken - 1).map(Some)
    }

    /// The value may be costly, so it is asked for only now and then, and for a bar that stays.
    fn report_step(&mut self) -> Result<()> {
        let Some(bar) = &mut self.bar else { return Ok(()) };
        let now = Instant::now();
        let is_last_word = self.taken == self.items.total && bar.stays();
        if let Some(value) = self.items.value.as_ref().filter(|_| now >= self.next_message || is_last_word) {
            self.message = Label::new(&show(&self.runtime, &value.call(Vec::new())?)?);
            self.next_message =
                Instant::now() + (now.elapsed() * PAUSE_PER_COST).clamp(REDRAW_EVERY, MAX_PAUSE);
        }
        if now >= self.next_redraw || is_last_word {
            self.next_redraw = now + REDRAW_EVERY;
            bar.update(self.taken, self.message.text());
        }
        Ok(())
    }
}

fn show(runtime: &Runtime, value: &Dynamic) -> Result<String> {
    let Some(map) = value.read_lock::<Map>() else { return show_one(runtime, value) };
    let entries = map.iter().map(|(name, value)| Ok(format!("{name} {}", show_one(runtime, value)?)));
    Ok(entries.collect::<Result<Vec<_>>>()?.join("  "))
}

fn show_one(runtime: &Runtime, value: &Dynamic) -> Result<String> {
    match (value.as_float(), value.flatten_clone().try_cast::<Tensor>()) {
        (Ok(number), _) => Ok(brief(number)),
        (_, Some(tensor)) if tensor.shape.rank() == Some(0) && display::can_be_shown(&tensor) => {
            show_one(runtime, &to_dynamic(&runtime.evaluate(&tensor)?)?)
        }
        (_, Some(tensor)) => display::show(runtime, &tensor, true),
        _ => Ok(value.flatten_clone().to_string()),
    }
}

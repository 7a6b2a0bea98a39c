//! `t[…]`, `t[…] = …` and `for row in t`. A script's index becomes an `Index`, from which `ops` builds the
//! node. Rhai also sends unknown properties and its own write-backs this way, and those are told apart here.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use rhai::{Dynamic, EvalAltResult, ImmutableString, Module, Position};
use rustc_hash::FxHashSet;

use super::LIBRARY;
use super::operators::{operand, refuse_variable, register_mutating};
use crate::error::{Error, Result, invalid};
use crate::graph::Tensor;
use crate::ops::index::{self, Index, Item};
use crate::runtime::Runtime;
use crate::script::engine::convert::FromScript;
use crate::script::engine::declaration::{self, Native};
use crate::script::engine::env::Env;
use crate::script::engine::habits::{call_hint, hint_or};
use crate::script::engine::syntax::is_in_word;

/// An interned string is never freed, so formulas show only this many distinct indices.
const MAX_SHOWN_INDICES: usize = 4096;

#[derive(Default)]
struct IndexingState {
    last_read: Cell<Option<Read>>,
    shown_indices: RefCell<FxHashSet<String>>,
}

/// A read of `tensor[index]` that gave `value`. The two tensors are held as ids.
struct Read {
    tensor: u64,
    index: IndexKey,
    value: u64,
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

pub fn register(module: &mut Module, env: &Rc<Env>) {
    register_mutating(module, env.clone(), "index$set$", 3, write_index);
    register_iteration(module, env.clone());
    let env = env.clone();
    let read: Rc<Native> = Rc::new(move |context, args| {
        env.note_origin(context);
        read_index(&env, args).map(Dynamic::from).map_err(|error| env.errors.raise(error))
    });
    declaration::register(module, "index$get$", &[TypeId::of::<Tensor>(), TypeId::of::<Dynamic>()], read);
}

fn register_iteration(module: &mut Module, env: Rc<Env>) {
    module.set_iter_result(TypeId::of::<Tensor>(), move |value| {
        let tensor: Tensor = value.cast();
        let env = env.clone();
        let rows = match tensor.extent(0) {
            Ok(rows) => rows,
            Err(error) => return Box::new(std::iter::once(Err(env.errors.raise_in("for", error)))),
        };
        let item = move |at| row(&tensor, at).map(Dynamic::from).map_err(|error| env.errors.raise(error));
        Box::new((0..rows).map(item))
    });
}

pub fn row(tensor: &Tensor, position: usize) -> Result<Tensor> {
    let first_id = tensor.graph.next_id();
    let row = index::get(tensor, &Index::Basic(vec![Item::Position(position as isize)]))?;
    Ok(row.labelled("index", None, vec![tensor.clone()], first_id))
}

/// Rhai retries an unknown property `t.name` as `t["name"]`.
fn as_property(index: &Dynamic) -> Option<ImmutableString> {
    let text = index.read_lock::<ImmutableString>()?.clone();
    let is_word = text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(is_in_word);
    (is_word && text != "None").then_some(text)
}

fn parse_index(runtime: &Runtime, value: &Dynamic) -> Result<Index> {
    let range = |start: i64, stop: Option<i64>| {
        let stop = stop.map(|stop| stop as isize);
        Index::Basic(vec![Item::Range { start: Some(start as isize), stop, step: 1 }])
    };
    if let Some(position) = isize::from_script(value, runtime)? {
        Ok(Index::Basic(vec![Item::Position(position)]))
    } else if let Some(bounds) = value.read_lock::<Range<i64>>() {
        Ok(range(bounds.start, Some(bounds.end)))
    } else if let Some(bounds) = value.read_lock::<RangeInclusive<i64>>() {
        // `..=-1` runs to the end, which a stop of 0 would not say.
        let stop = bounds.end().checked_add(1).filter(|stop| *stop != 0);
        Ok(range(*bounds.start(), stop))
    } else if let Some(text) = value.read_lock::<ImmutableString>() {
        text.parse()
    } else {
        operand(runtime, value).map(Index::Tensor)
    }
}

fn read_index(env: &Env, args: &[&mut Dynamic]) -> Result<Tensor> {
    let runtime = &env.runtime;
    let first_id = runtime.graph.next_id();
    let tensor = operand(runtime, args[0])?;
    if let Some(property) = as_property(args[1]) {
        return Err(unknown_property(&property));
    }
    let index = parse_index(runtime, args[1])?;
    let result = index::get(&tensor, &index)?;
    let shown = if let Index::Tensor(positions) = index { positions } else { shown_index(env, args[1])? };
    let result = result.labelled("index", None, vec![tensor.clone(), shown], first_id);
    let read = Read { tensor: tensor.id, index: IndexKey::of(args[1]), value: result.id };
    env.state::<IndexingState>().last_read.set(Some(read));
    Ok(result)
}

fn unknown_property(property: &str) -> Error {
    let names: Vec<&str> = LIBRARY.names().collect();
    let hint = if names.contains(&property) {
        format!("; call it as `t.{property}()`")
    } else {
        hint_or(call_hint(property), property, names)
    };
    invalid!("unknown property `{property}` of a tensor{hint}")
}

/// An index as a constant, for formulas to show.
fn shown_index(env: &Env, index: &Dynamic) -> Result<Tensor> {
    if index.is_int() {
        return operand(&env.runtime, index);
    }
    let text = index.to_string();
    let state = env.state::<IndexingState>();
    let mut shown = state.shown_indices.borrow_mut();
    if !shown.contains(&text) {
        if shown.len() >= MAX_SHOWN_INDICES {
            return operand(&env.runtime, &"…".into());
        }
        shown.insert(text.clone());
    }
    operand(&env.runtime, &text.into())
}

fn write_index(env: &Env, args: &[&mut Dynamic]) -> Result<Option<Tensor>> {
    let runtime = &env.runtime;
    if as_property(args[1]).is_some() {
        // The one error that Rhai ignores when it writes a property back, as after `t.name.contains(…)`.
        let ignored = EvalAltResult::ErrorIndexingType("Tensor".into(), Position::NONE);
        return Err(env.errors.wrap(Box::new(ignored)));
    }
    let first_id = runtime.graph.next_id();
    let target = operand(runtime, args[0])?;
    let value = operand(runtime, args[2])?;
    // Rhai also writes an element back unchanged after some calls on it.
    if let Some(read) = env.state::<IndexingState>().last_read.take()
        && read.tensor == target.id
        && read.value == value.id
        && read.index == IndexKey::of(args[1])
    {
        return Ok(None);
    }
    refuse_variable(&target, "t[…] = …")?;
    let result = index::set(&target, &parse_index(runtime, args[1])?, &value)?;
    Ok(Some(result.labelled("set_index", None, vec![target, value], first_id)))
}

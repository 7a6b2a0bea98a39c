//! Stops a script whose plain values keep growing, while there is still memory to report that in.
//!
//! Rhai cannot survive a failed allocation, and its own bound on sizes would scan a whole array at each
//! `push`. So we watch how much each step of a script allocates. A step makes a few copies of its operands at
//! most, so the next is safe if a few times as much is still free.

use std::cell::Cell;

use rhai::{Dynamic, Engine, ImmutableString};

use super::errors::ScriptError;
use crate::machine;

const MAX_STEP_BYTES: usize = 2_000_000_000;
/// How many times a step's bytes must be left for the next.
const GROWTH: usize = 4;
/// The system is asked what is free each time that this much has been allocated.
const POLL_BYTES: usize = 16 << 20;
/// For what is allocated between polls, and for the report.
const RESERVE_BYTES: usize = 128 << 20;
const TOO_LARGE: &str = "a plain value (a string, array, blob or map) grows too large for memory";

#[derive(Default)]
pub struct MemoryGuard {
    unpolled_bytes: Cell<usize>,
    last_free: Cell<usize>,
}

impl MemoryGuard {
    /// Call it between any two steps.
    #[inline]
    pub fn check_step(&self) -> Result<(), String> {
        let bytes = machine::take_allocated();
        self.unpolled_bytes.update(|unpolled| unpolled.saturating_add(bytes));
        if self.unpolled_bytes.get() < POLL_BYTES { Ok(()) } else { self.poll(bytes) }
    }

    #[cold]
    fn poll(&self, bytes: usize) -> Result<(), String> {
        self.unpolled_bytes.set(0);
        let free = free_bytes();
        // A loop that frees what it takes may go on in memory that is nearly full.
        let is_growing = free < self.last_free.replace(free);
        if is_growing || bytes >= POLL_BYTES { check_fits(bytes, free) } else { Ok(()) }
    }
}

fn free_bytes() -> usize {
    machine::free_memory().unwrap_or(usize::MAX)
}

fn check_free(needed: usize, free: usize) -> Result<(), String> {
    if needed.saturating_add(RESERVE_BYTES) > free {
        return Err(format!("{TOO_LARGE}: only {free} bytes are free"));
    }
    Ok(())
}

fn check_fits(bytes: usize, free: usize) -> Result<(), String> {
    if bytes > MAX_STEP_BYTES {
        return Err(format!("{TOO_LARGE}: one step takes {bytes} bytes, past the limit of {MAX_STEP_BYTES}"));
    }
    check_free(bytes.saturating_mul(GROWTH), free)
}

/// Before a step that will allocate this much.
fn check_ahead(bytes: usize) -> Result<(), ScriptError> {
    if bytes >= POLL_BYTES {
        check_fits(bytes, free_bytes())?;
    }
    Ok(())
}

/// Leaves out of account what this step has allocated so far.
pub fn excuse_step() {
    machine::take_allocated();
}

/// After one of our own functions, whose graphs and tensors have their own limits. Only the text of a map or
/// array counts, since it may be the next call's argument. Making it takes several copies.
pub fn excuse_call(args: &[&mut Dynamic], result: Option<&Dynamic>) {
    excuse_step();
    if let Some(text) = result.and_then(Dynamic::read_lock::<ImmutableString>)
        && args.iter().any(|arg| arg.is_map() || arg.is_array())
    {
        machine::count_allocated(GROWTH * text.len());
    }
}

/// Makes `count` copies of an item with `fill`, if they and one copy of them all would fit.
pub fn fill_with<T: Clone>(item: T, count: usize, fill: impl FnOnce(T)) -> Result<(), ScriptError> {
    excuse_step();
    drop(std::hint::black_box(item.clone()));
    let bytes = (machine::take_allocated() + size_of::<T>()).saturating_mul(count);
    if bytes >= POLL_BYTES {
        check_free(bytes.saturating_mul(2), free_bytes())?;
    }
    fill(item);
    excuse_if_checked(bytes);
    Ok(())
}

/// An array is copied before it is joined, which the guard sees in time. A string is shared, so it is checked
/// here.
pub fn check_strings(engine: &mut Engine) {
    engine.register_fn("+", join).register_fn("+=", append).register_fn("append", append);
    engine.register_fn("replace", replace);
    engine.register_fn("replace", |text: &mut ImmutableString, old: char, new: &str| {
        replace(text, &old.to_string(), new)
    });
}

fn join(first: ImmutableString, second: ImmutableString) -> Result<ImmutableString, ScriptError> {
    check_ahead(first.len() + second.len())?;
    let joined = first + second;
    excuse_if_checked(joined.len());
    Ok(joined)
}

fn append(text: &mut ImmutableString, tail: ImmutableString) -> Result<(), ScriptError> {
    let bytes = 2 * tail.len();
    check_ahead(bytes)?;
    *text += tail;
    excuse_if_checked(bytes);
    Ok(())
}

fn replace(text: &mut ImmutableString, old: &str, new: &str) -> Result<(), ScriptError> {
    if text.is_empty() {
        return Ok(());
    }
    if (text.len() + 1).saturating_mul(new.len()) >= POLL_BYTES {
        check_ahead(text.matches(old).count().saturating_mul(new.len()).saturating_add(text.len()))?;
    }
    *text = text.replace(old, new).into();
    Ok(())
}

/// The guard would count the same bytes again, and could blame the next line.
fn excuse_if_checked(bytes: usize) {
    if bytes >= POLL_BYTES {
        excuse_step();
    }
}

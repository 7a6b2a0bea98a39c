//! Limits on the depth of calls and the size of values turn a runaway script into an error, where it would
//! otherwise end the process.

use rhai::{Array, Blob, Dynamic, Engine, ImmutableString};

use super::errors::{ScriptError, to_script_error};
use super::memory;
use crate::error::{Result, bail};
use crate::graph::Tensor;

/// Rhai recurses for each call and bracket. Only the pages that are touched take memory.
pub const STACK_BYTES: usize = 256 << 20;
/// What is left for the work of the innermost call, a driver's compiler included.
const SPARE_STACK_BYTES: usize = 32 << 20;
const MAX_CALL_DEPTH: usize = 1000;
pub const MAX_EXPRESSION_DEPTH: usize = 1000;
const MAX_PLAIN_ITEMS: usize = 1 << 28;
const MAX_ELEMENTS: usize = 1 << 39;

pub fn too_deep() -> String {
    format!("calls are nested too deeply (the limit is {MAX_CALL_DEPTH}); is there an endless recursion?")
}

/// Tells when a script has used up its thread's stack. The limits on calls and on expressions each fit in
/// the stack, but not both at once.
pub struct StackGuard {
    start: usize,
}

impl StackGuard {
    /// It must be made on the thread that runs the scripts, before they start.
    pub fn here() -> StackGuard {
        let marker = 0u8;
        StackGuard { start: (&raw const marker).addr() }
    }

    pub fn is_exhausted(&self) -> bool {
        self.start.abs_diff(StackGuard::here().start) > STACK_BYTES - SPARE_STACK_BYTES
    }
}

/// For a plain array, string or blob.
pub fn check_plain_len(len: usize) -> Result<()> {
    if len > MAX_PLAIN_ITEMS {
        bail!(
            "{len} items are too many for a plain value, which holds {MAX_PLAIN_ITEMS} at most; use a tensor"
        );
    }
    Ok(())
}

/// For the nested arrays that a tensor of these extents becomes.
pub fn check_plain_dims(dims: &[usize]) -> Result<()> {
    check_plain_len(dims.iter().take_while(|extent| **extent > 0).product())
}

/// Broadcasting may pass the limit, since a result that is then reduced is never stored. No function may.
pub fn check_growth(result: &Tensor, operands: &[Tensor]) -> Result<()> {
    if let Some(size) = result.shape.size()
        && size > MAX_ELEMENTS
        && operands.iter().all(|operand| operand.shape.size() < Some(size))
    {
        bail!(
            "the shape {} has too many elements for any memory: {size}, past the limit of {MAX_ELEMENTS}",
            result.shape
        );
    }
    Ok(())
}

type Checked<T> = Result<T, ScriptError>;

fn plain_len(len: i64) -> Checked<usize> {
    let len = usize::try_from(len.max(0)).unwrap_or(usize::MAX);
    check_plain_len(len).map_err(to_script_error)?;
    Ok(len)
}

fn pad<T: Clone>(items: &mut Vec<T>, len: i64, item: T) -> Checked<()> {
    let missing = plain_len(len)?.saturating_sub(items.len());
    memory::fill_with(item, missing, |item| items.resize(items.len() + missing, item))
}

fn pad_text(text: &mut ImmutableString, len: i64, padding: &str) -> Checked<()> {
    let missing = plain_len(len)?.saturating_sub(text.chars().count());
    memory::fill_with(0u8, missing, |_| text.make_mut().extend(padding.chars().cycle().take(missing)))
}

fn blob(len: i64, byte: i64) -> Checked<Blob> {
    let mut bytes = Blob::new();
    pad(&mut bytes, len, byte as u8)?;
    Ok(bytes)
}

pub fn apply(engine: &mut Engine) {
    // Rhai counts a bracket or a block as up to three levels.
    let levels = 3 * MAX_EXPRESSION_DEPTH + 10;
    engine.set_max_call_levels(MAX_CALL_DEPTH).set_max_expr_depths(levels, levels);
    memory::check_strings(engine);
    engine.register_fn("pad", |items: &mut Array, len: i64, item: Dynamic| pad(items, len, item));
    engine.register_fn("pad", |bytes: &mut Blob, len: i64, byte: i64| pad(bytes, len, byte as u8));
    engine.register_fn("pad", pad_text);
    engine.register_fn("pad", |text: &mut ImmutableString, len: i64, padding: char| {
        pad_text(text, len, &padding.to_string())
    });
    engine.register_fn("blob", blob).register_fn("blob", |len: i64| blob(len, 0));
}

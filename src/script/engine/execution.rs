//! What is computed around a script's call although nothing is read: a loop's unread work before it, and in eager
//! mode its result after it.

use rhai::{Dynamic, NativeCallContext};

use super::convert::{MAX_NESTING, tensors_in};
use super::env::Env;
use crate::error::{Error, Result};
use crate::graph::{Op, Tensor};
use crate::ops::state;
use crate::runtime::Runtime;
use crate::session::Feed;

impl Env {
    /// Makes a call that may build nodes.
    pub fn make_call<E: From<Error>>(
        &self,
        context: &NativeCallContext,
        args: &[&mut Dynamic],
        body: impl FnOnce() -> Result<Dynamic, E>,
    ) -> Result<Dynamic, E> {
        let runtime = &self.runtime;
        // The last statement is over by now, so its temporaries are not computed.
        if runtime.graph.loops.is_flush_due() {
            runtime.session.flush()?;
        }
        self.note_origin(context);
        if runtime.is_eager.get() { call_eagerly(runtime, args, body) } else { body() }
    }
}

fn call_eagerly<E: From<Error>>(
    runtime: &Runtime,
    args: &[&mut Dynamic],
    body: impl FnOnce() -> Result<Dynamic, E>,
) -> Result<Dynamic, E> {
    let needs_feed = args.iter().flat_map(|arg| tensors_in(arg)).any(|tensor| tensor.volatility.needs_feed());
    let first_id = runtime.graph.next_id();
    let mut result = runtime.graph.with_context(|context| context.is_eager = !needs_feed, body)?;
    let mut built = Vec::new();
    for_each_tensor(&mut result, MAX_NESTING, &mut |tensor| {
        if tensor.id >= first_id && has_work(tensor) {
            built.push(tensor.clone());
        }
    });
    if built.is_empty() {
        return Ok(result);
    }
    // In one run, since several results often share their work.
    let values = runtime.session.run(&built, &Feed::new())?;
    let spent = state::group(&runtime.graph, Vec::new())?;
    let mut computed = built.iter().zip(values).peekable();
    for_each_tensor(&mut result, MAX_NESTING, &mut |tensor| match computed
        .next_if(|(built, _)| built.id == tensor.id)
    {
        Some((_, Some(value))) if !tensor.volatility.is_fixed() => *tensor = tensor.fixed_at(value),
        Some((_, None)) => *tensor = spent.clone(),
        _ => {}
    });
    Ok(result)
}

/// A view of fixed data is left as it is, as in NumPy.
fn has_work(tensor: &Tensor) -> bool {
    let is_view = matches!(
        tensor.op,
        Op::Broadcast(_) | Op::Reshape(_) | Op::Permute(_) | Op::ExpandDims(_) | Op::Squeeze(_)
    );
    let is_free = is_view && tensor.volatility.is_fixed() && tensor.inputs[0].depth.get() == 0;
    !(tensor.op.is_input() || tensor.volatility.needs_feed() || is_free)
}

fn for_each_tensor(value: &mut Dynamic, depth: usize, visit: &mut impl FnMut(&mut Tensor)) {
    if let Some(mut tensor) = value.write_lock::<Tensor>() {
        return visit(&mut tensor);
    }
    let Some(depth) = depth.checked_sub(1) else { return };
    if let Some(mut items) = value.write_lock::<rhai::Array>() {
        return items.iter_mut().for_each(|item| for_each_tensor(item, depth, visit));
    }
    if let Some(mut entries) = value.write_lock::<rhai::Map>() {
        entries.values_mut().for_each(|item| for_each_tensor(item, depth, visit));
    }
}

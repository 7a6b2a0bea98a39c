//! `If`, `Loop` and `Scan`, as the graph's own branches and loops.
//!
//! Those need tensors of fixed shapes. Where a model has more, such as a sequence that grows, and its decisions
//! follow from data that is at hand, they are taken while it is applied.

use super::{Node, Operator, Value, ops, values};
use crate::array::{DType, Scalar};
use crate::error::{Error, Result, bail};
use crate::graph::{Carry, LoopResults, OpenLoop, Tensor};
use crate::io::onnx::program::Body;
use crate::ops::products::move_axes;
use crate::ops::slicing::stack;

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    values("If", "then_branch else_branch", branch),
    values("Loop", "body", repeat),
    ops("Scan",
        "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
        scan),
];

fn holds(n: &Node, flag: &Tensor) -> Result<Option<bool>> {
    Ok(n.fixed(flag)?.map(|known| known.scalars().all(|flag| flag.as_int() != 0)))
}

fn branch(n: &Node) -> Result<Vec<Value>> {
    let predicate = n.single(0)?;
    let take = |holds| n.run(n.get(if holds { "then_branch" } else { "else_branch" })?, Vec::new());
    if let Some(known) = n.folded(&predicate)? {
        return take(known.get(0).as_int() != 0);
    }
    let choose_in_graph = || {
        let pairs = take(true)?.into_iter().zip(take(false)?);
        pairs.map(|(a, b)| Ok(Value::Tensor(predicate.cond(&a.into_tensor()?, &b.into_tensor()?)?))).collect()
    };
    match choose_in_graph() {
        Err(error @ Error::Invalid(_)) => take(holds(n, &predicate)?.ok_or(error)?),
        chosen => chosen,
    }
}

/// What one round gives.
pub struct Round {
    pub next: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// Whether the round is to run at all.
    pub test: Option<Tensor>,
}

/// A loop in the graph. `round` takes the round's number, the state, and a row of each of `wholes`.
pub fn open_loop(
    count: Tensor,
    state: &[Tensor],
    wholes: &[Tensor],
    round: impl FnOnce(&Tensor, &[Tensor], &[Tensor]) -> Result<Round>,
) -> Result<OpenLoop> {
    let mut open = OpenLoop::new(count, DType::I64, wholes);
    open.carries = state.iter().cloned().map(Carry::new).collect();
    let Round { next, outputs, test } =
        open.count.graph.detached(|| round(&open.position, &open.state(), &open.rows()))?;
    for (carry, next) in open.carries.iter_mut().zip(next) {
        carry.set_next(next, "a part of it")?;
    }
    Ok(OpenLoop { outputs, test, ..open })
}

/// Runs a loop's graph, and gives its first `state_len` outputs apart from the others.
fn run_round(n: &Node, inputs: Vec<Value>, state_len: usize) -> Result<(Vec<Value>, Vec<Tensor>)> {
    let mut next = n.run(n.get("body")?, inputs)?;
    if next.len() < state_len {
        bail!("its graph must give {state_len} outputs or more, not {}", next.len());
    }
    let outputs = tensors_of(next.split_off(state_len))?;
    Ok((next, outputs))
}

fn tensors_of(values: Vec<Value>) -> Result<Vec<Tensor>> {
    values.into_iter().map(Value::into_tensor).collect()
}

fn values_of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Vec<Value> {
    tensors.into_iter().cloned().map(Value::Tensor).collect()
}

/// The state starts with whether to go on.
fn repeat(n: &Node) -> Result<Vec<Value>> {
    let graph = n.graph();
    let count =
        if n.has(0) { n.single(0)? } else { graph.argument(DType::I64, Scalar::Int(i64::MAX.into()))? };
    let goes_on = if n.has(1) {
        n.single(1)?.cast(DType::Bool)?
    } else {
        graph.argument(DType::Bool, Scalar::Bool(true))?
    };
    let mut state = vec![Value::Tensor(goes_on)];
    for position in 2..n.inputs.len() {
        state.push(n.value(position)?.clone());
    }
    let build = |open: OpenLoop| {
        let LoopResults { last, stacked } = open.build()?;
        Ok(values_of(last[1..].iter().chain(&stacked)))
    };
    let keeps_shapes =
        |open: &OpenLoop| open.carries.iter().all(|carry| carry.next.shape == carry.initial.shape);
    match loop_in_graph(n, &count, &state) {
        Ok(open) if keeps_shapes(&open) => build(open),
        Err(Error::Interrupted) => Err(Error::Interrupted),
        attempt => unrolled(n, &count, state)?.map_or_else(|| build(attempt?), Ok),
    }
}

fn loop_in_graph(n: &Node, count: &Tensor, state: &[Value]) -> Result<OpenLoop> {
    let Ok(state) = tensors_of(state.to_vec()) else {
        bail!("its state has a sequence, so its number of rounds must be known when the model is applied");
    };
    let starts = holds(n, &state[0])? == Some(true);
    let count = match n.fixed(count)? {
        Some(known) => n.graph().argument(DType::I64, Scalar::Int(known.get(0).as_int().max(0)))?,
        None => count.cast(DType::I64)?.maximum(0)?,
    };
    open_loop(count, &state, &[], |position, state, _| {
        let (next, outputs) = run_round(n, values_of([position].into_iter().chain(state)), state.len())?;
        let mut next = tensors_of(next)?;
        next[0] = next[0].reshape(&[])?.cast(state[0].dtype)?;
        // Without a test, the number of rounds is known, and so are the outputs' shapes.
        let never_stops = starts && (next[0].id == state[0].id || holds(n, &next[0])? == Some(true));
        Ok(Round { next, outputs, test: (!never_stops).then(|| state[0].clone()) })
    })
}

/// `None` if only a run can tell how many rounds there are, or if there is none to give the outputs their shapes.
fn unrolled(n: &Node, count: &Tensor, mut state: Vec<Value>) -> Result<Option<Vec<Value>>> {
    let Some(count) = n.fixed(count)? else { return Ok(None) };
    let mut rows = vec![Vec::new(); n.get::<&Body>("body")?.outputs.len().saturating_sub(state.len())];
    for position in 0..count.get(0).as_int() {
        match holds(n, &state[0].clone().into_tensor()?)? {
            None => return Ok(None),
            Some(false) => break,
            Some(true) => {}
        }
        let state_len = state.len();
        state.insert(0, Value::Tensor(n.integer_tensor(position as isize)?));
        let outputs;
        (state, outputs) = run_round(n, state, state_len)?;
        rows.iter_mut().zip(outputs).for_each(|(rows, output)| rows.push(output));
    }
    if rows.iter().any(Vec::is_empty) {
        return Ok(None);
    }
    let stacked = rows.iter().map(|rows| stack(rows, 0).map(Value::Tensor));
    state.into_iter().skip(1).map(Ok).chain(stacked).collect::<Result<_>>().map(Some)
}

fn scan(n: &Node) -> Result<Vec<Tensor>> {
    if n.opset() < 9 {
        bail!("its form before opset 9 is not supported");
    }
    let mut state = n.all_inputs()?;
    let scanned: usize = n.get("num_scan_inputs")?;
    if !(1..=state.len()).contains(&scanned) {
        bail!("it cannot go through {scanned} of its {} inputs", state.len());
    }
    let setting = |name, index: usize| match n.attribute::<Vec<isize>>(name)? {
        None => Ok(0),
        Some(all) if index < all.len() => Ok(all[index]),
        Some(_) => bail!("`{name}` is too short"),
    };
    let in_order = |x: Tensor, direction| match direction {
        0 => Ok(x),
        1 => x.flip(0),
        _ => bail!("a direction cannot be {direction}"),
    };
    let mut wholes = state.split_off(state.len() - scanned);
    for (index, whole) in wholes.iter_mut().enumerate() {
        let leading = move_axes(whole, &[setting("scan_input_axes", index)?], &[0])?;
        *whole = in_order(leading, setting("scan_input_directions", index)?)?;
    }
    let lengths = Vec::from_iter(wholes.iter().filter_map(|whole| whole.extent(0).ok()));
    let count = match lengths[..] {
        [] => wholes[0].count(Some(&[0]))?,
        [first, ..] if lengths.iter().all(|&len| len == first) => n.integer_tensor(first as isize)?,
        _ => bail!("its inputs have the lengths {lengths:?}"),
    };
    let open = open_loop(count, &state, &wholes, |_, state, rows| {
        let (next, outputs) = run_round(n, values_of(state.iter().chain(rows)), state.len())?;
        Ok(Round { next: tensors_of(next)?, outputs, test: None })
    })?;
    let LoopResults { last: mut results, stacked } = open.build()?;
    for (index, output) in stacked.into_iter().enumerate() {
        let ordered = in_order(output, setting("scan_output_directions", index)?)?;
        results.push(move_axes(&ordered, &[0], &[setting("scan_output_axes", index)?])?);
    }
    Ok(results)
}

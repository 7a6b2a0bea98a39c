//! `LinearAttention`: each head's state is a matrix, which keys write values into and queries read.

use super::Node;
use super::attention::by_heads;
use super::scan::scan;
use crate::error::{Result, bail};
use crate::graph::{Extent, LoopResults, Tensor};
use crate::ops::rearrange::repeat;
use crate::ops::shape::{flatten, transpose};

/// From `[batch, heads, length, depth]` to `[length, batch, heads, 1, depth]`, so that a row is a stack of vectors.
fn by_steps(x: &Tensor) -> Result<Tensor> {
    transpose(&x.upcast()?, Some(&[2, 0, 1, 3]))?.expand_dims(3)
}

/// A gate, which has one value for all heads, one for each, or one for each of their channels.
fn gate(node: &Node, position: usize, heads: usize) -> Result<Tensor> {
    let gate = node.input(position)?;
    let width = gate.extent(2)?;
    let heads = heads.min(width).max(1);
    let extents = [&gate.extents()[..2], &Extent::fixed(&[heads, width / heads])].concat();
    by_steps(&gate.reshape(&extents)?.swap_axes(1, 2)?)
}

pub fn linear_attention(node: &Node) -> Result<Vec<Tensor>> {
    let rules = [
        ("gated_delta", [true, true]),
        ("gated", [true, false]),
        ("delta", [false, true]),
        ("linear", [false, false]),
    ];
    let [decays, corrects] = node.choice("update_rule", &rules)?;
    let input = node.input(0)?;
    let value_heads =
        if node.get_or::<usize>("v_num_heads", 0)? > 0 { "v_num_heads" } else { "kv_num_heads" };
    let v = by_heads(node, &node.input(2)?, value_heads)?;
    let heads = v.extent(1)?;
    let for_each_value = |x: Tensor| repeat(&x, &[(heads / x.extent(1)?.max(1)).max(1)], 1);
    let q = for_each_value(by_heads(node, &input, "q_num_heads")?)?;
    let k = for_each_value(by_heads(node, &node.input(1)?, "kv_num_heads")?)?;
    let depth = q.extent(3)?;
    let scale = Some(node.get_or("scale", 0.0)?).filter(|scale| *scale != 0.0);
    let scale = scale.unwrap_or(1.0 / (depth as f64).sqrt());

    // The query heads that share a state are the rows of a matrix.
    let queries = by_steps(&q)?;
    let grouped = Extent::fixed(&[heads, q.extent(1)? / heads.max(1), depth]);
    let queries = queries.reshape(&[&queries.extents()[..2], &grouped].concat())?;
    let mut sequences = vec![queries, by_steps(&k)?, by_steps(&v)?];
    for (position, _) in [(4, decays), (5, corrects)].into_iter().filter(|(_, is_used)| *is_used) {
        sequences.push(gate(node, position, heads)?);
    }
    let lengths = sequences.iter().map(|all| all.shape.extent(0)).collect::<Result<Vec<_>>>()?;
    if lengths.iter().any(|length| *length != lengths[0]) {
        bail!("its inputs differ in length");
    }
    let past = node.optional(3)?.map_or_else(|| input.zero_scalar(), Ok)?;
    let shape = [vec![input.extent_along(0, 0)], Extent::fixed(&[heads, depth, v.extent(3)?])].concat();
    let initial = vec![past.upcast()?.broadcast_to(&shape)?];

    let LoopResults { last, stacked } = scan(node, initial, sequences, false, |state, rows, _| {
        let [q, k, v, gates @ ..] = rows else { unreachable!("those are always there") };
        let mut state = state[0].clone();
        let mut written = v.clone();
        if decays {
            state = state.mul(gates[0].exp()?.swap_axes(2, 3)?)?;
        }
        if corrects {
            written = v.sub(k.matmul(&state)?)?.mul(&gates[usize::from(decays)])?;
        }
        state = state.add(k.swap_axes(2, 3)?.mul(written)?)?;
        Ok([vec![state.clone()], vec![q.matmul(&state)?.mul(scale)?, state]])
    })?;
    let y = flatten(&stacked[0].swap_axes(0, 1)?, 2)?.cast(input.dtype)?;
    Ok(vec![y, last[0].cast(past.dtype)?, stacked[1].swap_axes(0, 1)?.cast(past.dtype)?])
}

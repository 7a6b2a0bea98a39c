//! Sequences and optionals. Their lengths are known when a model is applied, so they are lists of tensors here.

use super::slices::chunk_sizes;
use super::{Node, Operator, Value, op, values};
use crate::array::{DType, Scalar};
use crate::error::{Result, bail};
use crate::graph::Tensor;
use crate::ops::slicing::{self, stack};

/// Each change copies the list.
const MAX_LEN: usize = 1 << 14;

#[rustfmt::skip]
pub const OPERATORS: &[Operator] = &[
    values("SequenceEmpty", "dtype", |_| sequence(Vec::new())),
    values("SequenceConstruct", "", |n| sequence(n.all_inputs()?)),
    op("SequenceLength", "", |n| n.integer_tensor(items(n, 0)?.len() as isize)),
    op("SequenceAt", "", |n| Ok(items(n, 0)?[place(n, 1, items(n, 0)?.len())?].clone())),
    values("SequenceInsert", "", insert),
    values("SequenceErase", "", erase),
    values("SequenceMap", "body", map),
    values("SplitToSequence", "axis keepdims", split),
    op("ConcatFromSequence", "axis new_axis", |n| {
        let join = if n.get_or("new_axis", false)? { stack } else { Tensor::concat };
        join(items(n, 0)?, n.get("axis")?)
    }),
    values("Optional", "type", |n| Ok(vec![content(n).cloned().unwrap_or(Value::Nothing)])),
    op("OptionalHasElement", "", |n| n.graph().argument(DType::Bool, Scalar::Bool(content(n).is_some()))),
    values("OptionalGetElement", "", |n| match content(n) {
        Some(value) => Ok(vec![value.clone()]),
        None => bail!("the optional is empty"),
    }),
];

fn content<'a>(n: &'a Node) -> Option<&'a Value> {
    n.value(0).ok().filter(|value| !matches!(value, Value::Nothing))
}

fn check_len(len: usize) -> Result<usize> {
    if len > MAX_LEN {
        bail!("a sequence may have {MAX_LEN} tensors at most");
    }
    Ok(len)
}

fn sequence(items: Vec<Tensor>) -> Result<Vec<Value>> {
    check_len(items.len())?;
    Ok(vec![Value::Sequence(items)])
}

fn items<'a>(n: &'a Node, position: usize) -> Result<&'a [Tensor]> {
    match n.value(position)? {
        Value::Sequence(items) => Ok(items),
        _ => bail!("its input {position} must be a sequence"),
    }
}

/// The input that is one of `count` places in the sequence. By default it is the last.
fn place(n: &Node, position: usize, count: usize) -> Result<usize> {
    let len = items(n, 0)?.len() as isize;
    let given = if n.has(position) { n.integer(position)? } else { count as isize - 1 };
    match usize::try_from(if given < 0 { given + len } else { given }) {
        Ok(place) if place < count => Ok(place),
        _ => bail!("position {given} is out of range for a sequence of {len}"),
    }
}

fn insert(n: &Node) -> Result<Vec<Value>> {
    let mut items = items(n, 0)?.to_vec();
    items.insert(place(n, 2, items.len() + 1)?, n.input(1)?);
    sequence(items)
}

fn erase(n: &Node) -> Result<Vec<Value>> {
    let mut items = items(n, 0)?.to_vec();
    items.remove(place(n, 1, items.len())?);
    sequence(items)
}

fn map(n: &Node) -> Result<Vec<Value>> {
    let len = items(n, 0)?.len();
    let mut results = vec![Vec::new(); n.output_count()];
    for index in 0..len {
        let argument = |position| match n.value(position)? {
            Value::Sequence(items) if items.len() == len => Ok(Value::Tensor(items[index].clone())),
            Value::Sequence(items) => bail!("its sequences have {len} and {} tensors", items.len()),
            whole => Ok(whole.clone()),
        };
        let arguments = (0..n.inputs.len()).map(argument).collect::<Result<_>>()?;
        for (result, output) in results.iter_mut().zip(n.run(n.get("body")?, arguments)?) {
            result.push(output.into_tensor()?);
        }
    }
    Ok(results.into_iter().map(Value::Sequence).collect())
}

fn split(n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.get_or("axis", 0)?;
    let extent = x.extent(axis)?;
    let chunks = |size: usize| check_len(extent.div_ceil(size)).map(|count| chunk_sizes(extent, size, count));
    let sizes = match n.optional(1)? {
        None if !n.get_or("keepdims", true)? => {
            return check_len(extent).and_then(|_| sequence(slicing::unstack(&x, axis)?));
        }
        None => chunks(1)?,
        Some(sizes) if sizes.rank()? > 0 => n.integers(1)?,
        Some(_) if n.count(1)? == 0 => bail!("its pieces cannot have the size 0"),
        Some(_) => chunks(n.count(1)?)?,
    };
    sequence(slicing::split(&x, &sizes, axis)?)
}

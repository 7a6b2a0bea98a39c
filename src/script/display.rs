//! Tensors as text: their values, or a description where showing those would need a feed or change state.

use crate::array::{Array, Scalar};
use crate::error::Result;
use crate::graph::{Op, Tensor, post_order};
use crate::script::convert::evaluate;
use crate::session::Session;

const FORMULA_DEPTH: usize = 4;
const MOST_RAW_VALUES: usize = 32;

fn upstream(tensor: &Tensor) -> Vec<&Tensor> {
    post_order(std::slice::from_ref(tensor), |tensor| &tensor.inputs[..])
}

/// The names of the placeholders that a tensor needs.
pub fn needs_feed(tensor: &Tensor) -> Vec<&str> {
    let placeholders = upstream(tensor).into_iter().filter(|node| node.op == Op::Placeholder);
    placeholders.map(|node| node.given_name().unwrap_or(node.name())).collect()
}

pub fn can_be_shown(tensor: &Tensor) -> bool {
    tensor.has_value
        && upstream(tensor).iter().all(|node| !matches!(node.op, Op::Placeholder | Op::Assign(_)))
}

/// `inline` keeps to one line, as a member of an array or map should.
pub fn show(tensor: &Tensor, inline: bool) -> Result<String> {
    if can_be_shown(tensor) {
        let values = evaluate(tensor)?;
        return Ok(if inline { values.to_inline(16) } else { values.to_string() });
    }
    let head = match tensor.has_value {
        true => format!("Tensor(name: {}, shape: {}, dtype: {})", tensor.name(), tensor.shape, tensor.dtype),
        false => format!("Tensor(name: {}, no value)", tensor.name()),
    };
    if inline {
        return Ok(head);
    }
    let feed: Vec<String> = needs_feed(tensor).iter().map(|name| format!("{name}: …")).collect();
    let how = match feed.is_empty() {
        true => "it has effects, so it runs only when asked: run(t)".to_owned(),
        false => format!("it needs a feed: t.eval(#{{{}}})", feed.join(", ")),
    };
    Ok(format!("{head} = {}\n{how}", tensor.to_math(true, FORMULA_DEPTH)?))
}

/// The tensor's buffer, in TensorStream's form.
pub fn inspect(tensor: &Tensor, full: bool) -> Result<String> {
    let value = match tensor.stored() {
        None if can_be_shown(tensor) => Some(Session::shared().value_of(tensor)?),
        stored => stored,
    };
    let on_device = value.as_ref().filter(|value| value.buffer.device().is_some());
    let allocated = on_device.map_or("unallocated".into(), |value| value.buffer.byte_len().to_string());
    let raw = value
        .as_ref()
        .map(|value| value.to_host())
        .transpose()?
        .map_or(String::new(), |array| raw_values(&array, full));
    let (name, shape) = (tensor.name(), value.map_or(tensor.shape.clone(), |value| value.shape()));
    Ok(format!(
        "CLBuffer(name: {name} shape: {shape} data_type: {}, cl_allocated: {allocated}) -> raw: [{raw}]",
        tensor.dtype
    ))
}

fn raw_values(array: &Array, full: bool) -> String {
    let shown = if full { array.len() } else { array.len().min(MOST_RAW_VALUES) };
    let cell = |scalar| {
        if let Scalar::Bool(value) = scalar {
            u8::from(value).to_string()
        } else {
            scalar.show(array.dtype())
        }
    };
    let cells = array.scalars().take(shown).map(cell).chain((shown < array.len()).then(|| "...".into()));
    cells.collect::<Vec<_>>().join(", ")
}

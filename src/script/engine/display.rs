//! Tensors as text: their values, or a description where showing those would need a feed or change state.

use crate::array::{Array, DType, DeviceId, Scalar, Value};
use crate::error::Result;
use crate::graph::{Op, Tensor, post_order};
use crate::runtime::Runtime;

const FORMULA_DEPTH: usize = 4;
/// Elements along an axis that one line shows in full.
const MOST_INLINE: usize = 16;
/// Fetching more than this takes longer than building the kernel that picks the ends.
const MOST_FETCHED: usize = 1 << 20;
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

fn text_of(array: &Array, whole_len: usize, inline: bool) -> String {
    if inline { array.to_inline(MOST_INLINE) } else { array.to_text(whole_len) }
}

/// Of a huge value on a device, only the ends of each axis are fetched.
fn value_text(runtime: &Runtime, value: &Value, inline: bool) -> Result<String> {
    if value.len() <= MOST_FETCHED || value.buffer.is_on(DeviceId::HOST) {
        return Ok(text_of(&value.to_host()?, value.len(), inline));
    }
    let mut ends = runtime.graph.constant(value.clone());
    for (axis, &extent) in (0..).zip(&value.dims).filter(|(_, extent)| **extent > 2 * MOST_INLINE) {
        let kept: Vec<i64> =
            (0..MOST_INLINE).chain(extent - MOST_INLINE..extent).map(|at| at as i64).collect();
        ends = ends.gather(
            &runtime.graph.constant(Array::from_slice(DType::I64, &[kept.len()], &kept)?),
            axis,
            false,
        )?;
    }
    let session = runtime.new_session();
    session.device.set(value.buffer.device());
    Ok(text_of(&session.value_of(&ends)?.to_host()?, value.len(), inline))
}

/// The values, and a line on their shape, dtype and device.
pub fn described(runtime: &Runtime, tensor: &Tensor) -> Result<Option<[String; 2]>> {
    if !can_be_shown(tensor) || tensor.plain().is_some() {
        return Ok(None);
    }
    let value = runtime.value_of(tensor)?;
    let place = runtime.device_name(value.buffer.device().unwrap_or(DeviceId::HOST));
    Ok(Some([
        value_text(runtime, &value, false)?,
        format!("shape {}, {}, on {place}", value.shape(), value.dtype()),
    ]))
}

/// `inline` keeps to one line, as a member of an array or map should.
pub fn show(runtime: &Runtime, tensor: &Tensor, inline: bool) -> Result<String> {
    if can_be_shown(tensor) {
        return match tensor.plain() {
            Some(plain) => Ok(text_of(plain, plain.len(), inline)),
            None => value_text(runtime, &runtime.value_of(tensor)?, inline),
        };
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
pub fn inspect(runtime: &Runtime, tensor: &Tensor, full: bool) -> Result<String> {
    let value = match tensor.stored() {
        None if can_be_shown(tensor) => Some(runtime.session.value_of(tensor)?),
        stored => stored,
    };
    let on_device = value.as_ref().filter(|value| value.buffer.device().is_some());
    let allocated = on_device.map_or("unallocated".into(), |value| value.buffer.byte_len().to_string());
    if full {
        super::limits::check_plain_len(value.as_ref().map_or(0, Value::len))?;
    }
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

//! Turns tensors into text for `print` and the prompt. It shows a tensor's values, or its formula where
//! computing them would need a feed or change state.

use super::limits::check_plain_len;
use crate::array::{Array, DType, DeviceId, Scalar, Shape, Value};
use crate::error::{Result, bail};
use crate::graph::{Op, Tensor, post_order};
use crate::runtime::Runtime;

const FORMULA_DEPTH: usize = 4;
/// Elements along an axis that one line shows in full.
const MAX_INLINE: usize = 16;
/// Fetching more than this takes longer than building the kernel that picks the ends.
const MAX_FETCHED: usize = 1 << 20;
const MAX_PRINTED: usize = 1 << 22;
const MAX_RAW_VALUES: usize = 32;

/// The tensor, and the nodes below it that need a feed.
fn unfed_ancestors(tensor: &Tensor) -> Vec<&Tensor> {
    post_order(std::slice::from_ref(tensor), |tensor| {
        tensor.computed_inputs().iter().filter(|input| input.volatility.needs_feed())
    })
}

/// The names of the placeholders that a tensor needs.
pub fn needs_feed(tensor: &Tensor) -> Vec<&str> {
    let placeholders = unfed_ancestors(tensor).into_iter().filter(|node| node.op == Op::Placeholder);
    placeholders.map(|node| node.given_name().unwrap_or(node.name())).collect()
}

pub fn can_be_shown(tensor: &Tensor) -> bool {
    tensor.has_value && !tensor.volatility.needs_feed() && !tensor.volatility.assigns()
}

fn text_of(runtime: &Runtime, array: &Array, whole_len: usize, inline: bool) -> Result<String> {
    if inline {
        return Ok(array.to_inline(MAX_INLINE));
    }
    let options = runtime.print_options.get();
    let max_extent = if whole_len > options.threshold { 2 * options.edge_items } else { usize::MAX };
    let shown: usize = array.dims().iter().map(|&extent| extent.min(max_extent)).product();
    if shown > MAX_PRINTED {
        bail!(
            "{shown} elements are too many to print, past the limit of {MAX_PRINTED}; `save` writes a file"
        );
    }
    Ok(array.to_text(whole_len, &options))
}

/// Of a huge value on a device, only the ends of each axis are fetched.
fn value_text(runtime: &Runtime, value: &Value, inline: bool) -> Result<String> {
    let options = runtime.print_options.get();
    let shows_more = value.len() <= options.threshold || options.edge_items >= MAX_INLINE;
    if value.len() <= MAX_FETCHED || value.buffer.is_on(DeviceId::HOST) || (shows_more && !inline) {
        return text_of(runtime, &value.to_host()?, value.len(), inline);
    }
    let mut ends = runtime.graph.constant(value.clone());
    for (axis, &extent) in (0..).zip(&value.dims) {
        if extent > 2 * MAX_INLINE {
            let kept: Vec<i64> =
                (0..MAX_INLINE).chain(extent - MAX_INLINE..extent).map(|at| at as i64).collect();
            let indices = runtime.graph.constant(Array::from_slice(DType::I64, &[kept.len()], &kept)?);
            ends = ends.gather(&indices, axis, false)?;
        }
    }
    text_of(runtime, &runtime.new_session().value_of(&ends)?.to_host()?, value.len(), inline)
}

/// A tensor as the prompt shows it.
pub struct Described {
    pub values: String,
    /// One line with the shape, dtype and device.
    pub summary: String,
}

pub fn described(runtime: &Runtime, tensor: &Tensor) -> Result<Option<Described>> {
    if !can_be_shown(tensor) || tensor.plain().is_some() {
        return Ok(None);
    }
    let value = runtime.value_of(tensor)?;
    let device = runtime.device_name(value.buffer.device().unwrap_or(DeviceId::HOST));
    Ok(Some(Described {
        values: value_text(runtime, &value, false)?,
        summary: format!("shape {}, {}, on {device}", value.shape(), value.dtype()),
    }))
}

/// `inline` keeps to one line, as a member of an array or map should.
pub fn show(runtime: &Runtime, tensor: &Tensor, inline: bool) -> Result<String> {
    if can_be_shown(tensor) {
        return match tensor.plain() {
            Some(plain) => text_of(runtime, plain, plain.len(), inline),
            None => value_text(runtime, &runtime.value_of(tensor)?, inline),
        };
    }
    unfed_ancestors(tensor).into_iter().try_for_each(Tensor::refuse_stand_in)?;
    let head = if tensor.has_value {
        format!("Tensor(name: {}, shape: {}, dtype: {})", tensor.name(), tensor.shape, tensor.dtype)
    } else {
        format!("Tensor(name: {}, no value)", tensor.name())
    };
    if inline {
        return Ok(head);
    }
    let feed: Vec<String> = needs_feed(tensor).iter().map(|name| format!("{name}: …")).collect();
    let how = if tensor.op == Op::Group && tensor.inputs.is_empty() {
        "it has nothing left to run".to_owned()
    } else if feed.is_empty() {
        "it has effects, so it runs only when asked: run(t)".to_owned()
    } else {
        format!("it needs a feed: t.eval(#{{{}}})", feed.join(", "))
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
    let raw = value.as_ref().map_or(Ok(String::new()), |value| raw_values(value, full))?;
    let shape = value.map_or(Shape::clone(&tensor.shape), |value| value.shape());
    let name = tensor.name();
    Ok(format!(
        "CLBuffer(name: {name} shape: {shape} data_type: {}, cl_allocated: {allocated}) -> raw: [{raw}]",
        tensor.dtype
    ))
}

fn raw_values(value: &Value, full: bool) -> Result<String> {
    let shown = if full { value.len() } else { value.len().min(MAX_RAW_VALUES) };
    check_plain_len(shown)?;
    let array = value.to_host()?;
    let cell = |scalar| match scalar {
        Scalar::Bool(value) => u8::from(value).to_string(),
        _ => scalar.show(array.dtype()),
    };
    let mut cells: Vec<String> = array.scalars().take(shown).map(cell).collect();
    if shown < array.len() {
        cells.push("...".into());
    }
    Ok(cells.join(", "))
}

//! Converts values in both directions. `FromScript` reads a script's value as a Rust type, such as a tensor
//! or a shape, and `to_dynamic` and `result_of` give computed values back to the script.

use std::path::PathBuf;
use std::rc::Rc;

use rhai::{Dynamic, FnPtr, ImmutableString, Map};

use super::limits::check_plain_dims;
use super::syntax::is_in_word;
use crate::array::{Array, DType, Dims, Kind, Scalar, Value};
use crate::error::{Result, bail, invalid};
use crate::files;
use crate::graph::{Extent, Op, Tensor};
use crate::ops::optimizer::Optimizer;
use crate::ops::{shape, slicing};
use crate::runtime::Runtime;
use crate::session::Session;

pub(super) const MAX_NESTING: usize = 32;
/// Integers are clamped to well inside their range, so that sums of a few cannot overflow.
const MAX_INTEGER: isize = isize::MAX / 8;
const MIN_INTEGER: isize = isize::MIN / 8;
/// An error message gives only the length of a longer array.
const MAX_DESCRIBED_ITEMS: usize = 6;

/// A type that an argument can be read as.
pub trait FromScript: Sized {
    /// Completes "it must be …".
    fn expected() -> String;

    /// `None` if the value is of another type.
    fn from_script(value: &Dynamic, runtime: &Runtime) -> Result<Option<Self>>;
}

/// Each row is a type, what to call it in errors, and how to read it.
macro_rules! from_script {
    ($($type:ty, $expected:literal, |$value:ident $(, $runtime:ident)?| $read:expr;)*) => {$(
        impl FromScript for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn from_script($value: &Dynamic, _runtime: &Runtime) -> Result<Option<Self>> {
                $(let $runtime = _runtime;)?
                Ok($read)
            }
        }
    )*};
}

fn cloned<T: Clone + 'static>(value: &Dynamic) -> Option<T> {
    value.read_lock::<T>().map(|inner| inner.clone())
}

from_script! {
    Dynamic, "a value", |value| Some(value.clone());
    bool, "true or false", |value| value.as_bool().ok();
    i64, "an integer", |value| value.as_int().ok();
    isize, "an integer", |value| value.as_int().ok().map(|n| (n as isize).clamp(MIN_INTEGER, MAX_INTEGER));
    usize, "an integer that is not negative",
        |value, runtime| isize::from_script(value, runtime)?.and_then(|n| n.try_into().ok());
    f64, "a number", |value| value.as_float().ok().or(value.as_int().ok().map(|n| n as f64));
    Scalar, "a number", |value| scalar(value).filter(|scalar| scalar.kind() != Kind::Text);
    String, "a string", |value, runtime| string(value, runtime)?;
    PathBuf, "a path", |value, runtime| string(value, runtime)?.map(|path| files::expand_home(&path));
    DType, "a dtype's name, such as \"float32\"",
        |value| cloned::<ImmutableString>(value).map(|name| name.parse()).transpose()?;
    Map, "a map", |value| cloned(value);
    FnPtr, "a closure", |value| cloned(value);
    Rc<Session>, "a session", |value| cloned(value);
    Rc<Optimizer>, "an optimizer", |value| cloned(value);
    Tensor, "a tensor, a number or an array", |value, runtime| tensor(value, 0, runtime)?;
    ShapeArgument, "a shape, such as [2, 3]",
        |value, runtime| shape_argument(value, runtime)?.map(ShapeArgument);
}

impl<T: FromScript> FromScript for Vec<T> {
    fn expected() -> String {
        format!("an array whose items are each {}", T::expected())
    }

    fn from_script(value: &Dynamic, runtime: &Runtime) -> Result<Option<Self>> {
        let Some(items) = value.read_lock::<rhai::Array>() else { return Ok(None) };
        items.iter().map(|item| T::from_script(item, runtime)).collect()
    }
}

impl<T: FromScript, const N: usize> FromScript for [T; N] {
    fn expected() -> String {
        format!("an array of {N} items that are each {}", T::expected())
    }

    fn from_script(value: &Dynamic, runtime: &Runtime) -> Result<Option<Self>> {
        Ok(Vec::from_script(value, runtime)?.and_then(|items: Vec<T>| items.try_into().ok()))
    }
}

/// One item, or an array of them.
pub struct OneOrMore<T>(pub Vec<T>);

impl<T: FromScript> FromScript for OneOrMore<T> {
    fn expected() -> String {
        format!("{}, or an array of those", T::expected())
    }

    fn from_script(value: &Dynamic, runtime: &Runtime) -> Result<Option<Self>> {
        let items = if value.is_array() {
            Vec::from_script(value, runtime)?
        } else {
            T::from_script(value, runtime)?.map(|one| vec![one])
        };
        Ok(items.map(OneOrMore))
    }
}

/// A shape whose extents may be -1, or known only at run time.
pub struct ShapeArgument(pub Vec<Extent<Tensor>>);

impl ShapeArgument {
    pub fn dims(&self) -> Result<Dims> {
        let fixed = |extent: &Extent<Tensor>| match extent {
            Extent::Fixed(extent) => Ok(*extent),
            _ => Err(invalid!("every extent of the shape must be known")),
        };
        self.0.iter().map(fixed).collect()
    }
}

fn shape_argument(value: &Dynamic, runtime: &Runtime) -> Result<Option<Vec<Extent<Tensor>>>> {
    if let Some(items) = value.read_lock::<rhai::Array>() {
        return items.iter().map(|item| extent(item, runtime)).collect();
    }
    if let Some(tensor) = cloned::<Tensor>(value) {
        if tensor.op == Op::ShapeOf {
            return Ok(Some(tensor.inputs[0].extents()));
        }
        if tensor.shape.rank() == Some(1) {
            if tensor.is_const {
                return shape_argument(&to_dynamic(&runtime.evaluate(&tensor)?)?, runtime);
            }
            let items = slicing::unstack(&tensor, 0)?;
            return items.into_iter().map(|item| extent(&Dynamic::from(item), runtime)).collect();
        }
    }
    Ok(extent(value, runtime)?.map(|extent| vec![extent]))
}

fn extent(value: &Dynamic, runtime: &Runtime) -> Result<Option<Extent<Tensor>>> {
    if let Ok(extent) = value.as_int() {
        return match extent {
            -1 => Ok(Some(Extent::Rest)),
            ..0 => bail!("an extent cannot be {extent}"),
            _ => Ok(Some(Extent::Fixed(extent as usize))),
        };
    }
    if value.is_unit() {
        bail!("an extent of () is unknown; `shape_of(t)` is the shape at run time, and `reshape` takes -1");
    }
    match cloned::<Tensor>(value).filter(|tensor| tensor.dtype.kind() == Kind::Int) {
        Some(tensor) if tensor.is_const => extent(&to_dynamic(&runtime.evaluate(&tensor)?)?, runtime),
        Some(tensor) => shape::as_extent(&tensor).map(Some),
        None => Ok(None),
    }
}

/// A plain string, or a tensor of one, such as a cell of a table.
fn string(value: &Dynamic, runtime: &Runtime) -> Result<Option<String>> {
    let is_string =
        |cell: &Tensor| cell.is_const && cell.dtype == DType::Text && cell.shape.rank() == Some(0);
    match cloned::<Tensor>(value).filter(is_string) {
        Some(cell) => string(&to_dynamic(&runtime.evaluate(&cell)?)?, runtime),
        None => Ok(cloned::<ImmutableString>(value).map(String::from)),
    }
}

fn scalar(value: &Dynamic) -> Option<Scalar> {
    if let Ok(float) = value.as_float() {
        Some(Scalar::Float(float))
    } else if let Ok(integer) = value.as_int() {
        Some(Scalar::Int(integer.into()))
    } else if let Ok(boolean) = value.as_bool() {
        Some(Scalar::Bool(boolean))
    } else {
        value.read_lock::<ImmutableString>().map(|text| Scalar::Text(text.as_str().into()))
    }
}

fn tensor(value: &Dynamic, depth: usize, runtime: &Runtime) -> Result<Option<Tensor>> {
    if let Some(tensor) = cloned(value) {
        return Ok(Some(tensor));
    }
    if let Ok(number) = value.as_float() {
        return runtime.plain_number(DType::F64, number.to_bits()).map(Some);
    }
    if let Ok(number) = value.as_int() {
        return runtime.plain_number(DType::I64, number as u64).map(Some);
    }
    if let Some(array) = plain_array(value)? {
        return runtime.graph.plain(array).map(Some);
    }
    // An array that holds tensors is a stack of them.
    let Some(items) = value.read_lock::<rhai::Array>().filter(|_| depth < MAX_NESTING) else {
        return Ok(None);
    };
    let parts: Option<Vec<Tensor>> =
        items.iter().map(|item| tensor(item, depth + 1, runtime)).collect::<Result<_>>()?;
    parts.map(|parts| slicing::stack(&parts, 0)).transpose()
}

/// The tensor that a value is, or the tensors among an array's items.
pub fn tensors_in(value: &Dynamic) -> Vec<Tensor> {
    match value.read_lock::<rhai::Array>() {
        Some(items) => items.iter().filter_map(cloned).collect(),
        None => Vec::from_iter(cloned(value)),
    }
}

/// A number, bool or string, or nested arrays of them, at full precision.
pub fn plain_array(value: &Dynamic) -> Result<Option<Array>> {
    let mut dims = Dims::new();
    let mut scalars = Vec::new();
    if !flatten(value, 0, &mut dims, &mut scalars)? {
        return Ok(None);
    }
    let dtype = match scalars.iter().map(Scalar::kind).max().unwrap_or(Kind::Float) {
        Kind::Bool => DType::Bool,
        Kind::Int => DType::I64,
        Kind::Float => DType::F64,
        Kind::Complex => DType::C128,
        Kind::Text if scalars.iter().all(|scalar| scalar.kind() == Kind::Text) => DType::Text,
        Kind::Text => bail!("an array cannot mix strings and numbers"),
    };
    Array::from_scalars(dtype, &dims, scalars).map(Some)
}

/// Appends the values of nested arrays to `scalars`. The first path down sets `dims`, and all others must
/// match it. It gives false if it meets a value of another type.
fn flatten(value: &Dynamic, depth: usize, dims: &mut Dims, scalars: &mut Vec<Scalar>) -> Result<bool> {
    let Some(items) = value.read_lock::<rhai::Array>() else {
        let Some(scalar) = scalar(value) else { return Ok(false) };
        if depth != dims.len() {
            bail!("the data is ragged: {scalar} stands where an array of {} does elsewhere", dims[depth]);
        }
        scalars.push(scalar);
        return Ok(true);
    };
    if depth == MAX_NESTING {
        bail!("arrays may be nested {MAX_NESTING} deep at most");
    }
    match dims.get(depth) {
        None if scalars.is_empty() => dims.push(items.len()),
        None => bail!("the data is ragged: an array stands where a single value does elsewhere"),
        Some(&len) if len != items.len() => {
            bail!("the data is ragged: one row has {len} items and another {}", items.len())
        }
        Some(_) => {}
    }
    for item in items.iter() {
        if !flatten(item, depth + 1, dims, scalars)? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn scalar_to_dynamic(scalar: Scalar) -> Result<Dynamic> {
    Ok(match scalar {
        Scalar::Bool(value) => value.into(),
        Scalar::Float(value) => value.into(),
        Scalar::Complex(_) => bail!("a complex number has no plain form; take `real` and `imag` first"),
        Scalar::Text(text) => Dynamic::from(ImmutableString::from(&*text)),
        Scalar::Int(value) => i64::try_from(value)
            .map_err(|_| invalid!("{value} is too large for a plain integer; cast it first"))?
            .into(),
    })
}

/// Nested arrays, or a plain value for a scalar.
pub fn to_dynamic(array: &Array) -> Result<Dynamic> {
    fn nest(array: &Array, dims: &[usize], at: usize) -> Result<Dynamic> {
        let Some((&extent, rest)) = dims.split_first() else { return scalar_to_dynamic(array.get(at)) };
        let items: Result<rhai::Array> =
            (0..extent).map(|item| nest(array, rest, at * extent + item)).collect();
        items.map(Dynamic::from_array)
    }
    check_plain_dims(array.dims())?;
    nest(array, array.dims(), 0)
}

/// What a run gives for a node: nothing, a plain real scalar, or a constant with the node's name.
pub fn result_of(tensor: &Tensor, value: Option<Value>) -> Result<Dynamic> {
    match value {
        None => Ok(Dynamic::UNIT),
        Some(value) if value.dims.is_empty() && !value.dtype().is_complex() => to_dynamic(&value.to_host()?),
        Some(value) => Ok(Dynamic::from(tensor.snapshot(value))),
    }
}

pub fn map_of<const N: usize>(entries: [(&str, Dynamic); N]) -> Map {
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

pub fn integer(count: usize) -> Dynamic {
    Dynamic::from_int(count as i64)
}

/// A value, briefly, for an error message.
pub fn describe(value: &Dynamic) -> String {
    if let Some(scalar) = scalar(value) {
        return scalar.to_string();
    }
    if let Some(tensor) = cloned::<Tensor>(value) {
        return format!("the tensor `{}`", tensor.name());
    }
    match value.read_lock::<rhai::Array>() {
        Some(items) if items.len() <= MAX_DESCRIBED_ITEMS && !items.iter().any(Dynamic::is_array) => {
            format!("[{}]", items.iter().map(describe).collect::<Vec<_>>().join(", "))
        }
        Some(items) => format!("an array of {} items", items.len()),
        None if value.is_unit() => "()".into(),
        None if value.is_map() => "a map".into(),
        None if value.is::<Rc<Session>>() => "a session".into(),
        None if value.is::<Rc<Optimizer>>() => "an optimizer".into(),
        None if value.is_fnptr() => "a closure".into(),
        None => format!("a {}", without_rust_paths(value.type_name())),
    }
}

/// Rhai names some types by their full paths.
pub fn without_rust_paths(text: &str) -> String {
    let is_in_path = |c: char| is_in_word(c) || c == ':';
    let is_rust = |word: &str| {
        ["tensorsh::", "alloc::", "core::", "std::", "rhai::"].iter().any(|root| word.starts_with(root))
    };
    text.split_inclusive(|c| !is_in_path(c))
        .map(|word| if is_rust(word) { word.rsplit("::").next().unwrap_or(word) } else { word })
        .collect()
}

//! Between Rhai's values and ours.

use std::path::PathBuf;
use std::rc::Rc;

use rhai::{Dynamic, FnPtr, ImmutableString, Map};

use super::syntax::is_in_word;
use crate::array::{Array, DType, Dims, Kind, Scalar, Value};
use crate::error::{Result, bail, invalid};
use crate::graph::{Extent, Op, Tensor};
use crate::ops::optimizer::Optimizer;
use crate::ops::{pieces, shape};
use crate::runtime::Runtime;
use crate::session::Session;

const DEEPEST_NESTING: usize = 32;

/// A type that an argument can be read as.
pub trait FromScript: Sized {
    /// Completes "it must be …".
    fn expected() -> String;

    /// `None` if the value is of another type.
    fn from_script(value: &Dynamic, runtime: &Runtime) -> Result<Option<Self>>;
}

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
    // Kept well inside the range, so that sums of a few cannot overflow.
    isize, "an integer", |value| value.as_int().ok().map(|n| (n as isize).clamp(isize::MIN / 8, isize::MAX / 8));
    usize, "an integer that is not negative", |value, runtime| isize::from_script(value, runtime)?.and_then(|n| n.try_into().ok());
    f64, "a number", |value| value.as_float().ok().or(value.as_int().ok().map(|n| n as f64));
    Scalar, "a number", |value| scalar(value).filter(|scalar| scalar.kind() != Kind::Text);
    String, "a string", |value| cloned::<ImmutableString>(value).map(String::from);
    PathBuf, "a path", |value, runtime| String::from_script(value, runtime)?.map(|path| crate::files::expand_home(&path));
    DType, "a dtype's name, such as \"float32\"", |value, runtime| String::from_script(value, runtime)?.map(|name| name.parse()).transpose()?;
    Map, "a map", |value| cloned(value);
    FnPtr, "a closure", |value| cloned(value);
    Rc<Session>, "a session", |value| cloned(value);
    Rc<Optimizer>, "an optimizer", |value| cloned(value);
    Tensor, "a tensor, a number or an array", |value, runtime| tensor(value, 0, runtime)?;
    ShapeArgument, "a shape, such as [2, 3]", |value, runtime| shape_argument(value, runtime)?.map(ShapeArgument);
}

impl<T: FromScript> FromScript for Vec<T> {
    fn expected() -> String {
        format!("an array whose items are each {}", T::expected())
    }

    fn from_script(value: &Dynamic, runtime: &Runtime) -> Result<Option<Self>> {
        value
            .read_lock::<rhai::Array>()
            .map_or(Ok(None), |items| items.iter().map(|item| T::from_script(item, runtime)).collect())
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
        Ok(if value.is_array() {
            Vec::from_script(value, runtime)?
        } else {
            T::from_script(value, runtime)?.map(|one| vec![one])
        }
        .map(OneOrMore))
    }
}

pub struct ShapeArgument(pub Vec<Extent<Tensor>>);

impl ShapeArgument {
    pub fn dims(&self) -> Result<Dims> {
        let fixed =
            |extent: &Extent<Tensor>| if let Extent::Fixed(extent) = extent { Some(*extent) } else { None };
        self.0
            .iter()
            .map(fixed)
            .collect::<Option<_>>()
            .ok_or_else(|| invalid!("every extent of the shape must be known"))
    }
}

fn shape_argument(value: &Dynamic, runtime: &Runtime) -> Result<Option<Vec<Extent<Tensor>>>> {
    match (value.read_lock::<rhai::Array>(), cloned::<Tensor>(value)) {
        (Some(items), _) => items.iter().map(|item| extent(item, runtime)).collect(),
        (_, Some(tensor)) if tensor.op == Op::ShapeOf => Ok(Some(tensor.inputs[0].extents())),
        (_, Some(tensor)) if tensor.shape.rank() == Some(1) && tensor.is_const => {
            shape_argument(&to_dynamic(&runtime.evaluate(&tensor)?)?, runtime)
        }
        (_, Some(tensor)) if tensor.shape.rank() == Some(1) => pieces::unstack(&tensor, 0)?
            .into_iter()
            .map(|item| extent(&Dynamic::from(item), runtime))
            .collect(),
        _ => Ok(extent(value, runtime)?.map(|extent| vec![extent])),
    }
}

fn extent(value: &Dynamic, runtime: &Runtime) -> Result<Option<Extent<Tensor>>> {
    match (value.as_int(), cloned::<Tensor>(value).filter(|tensor| tensor.dtype.kind() == Kind::Int)) {
        (Ok(-1), _) => Ok(Some(Extent::Rest)),
        (Ok(negative @ ..0), _) => bail!("an extent cannot be {negative}"),
        (Ok(extent), _) => Ok(Some(Extent::Fixed(extent as usize))),
        (_, Some(tensor)) if tensor.is_const => extent(&to_dynamic(&runtime.evaluate(&tensor)?)?, runtime),
        (_, Some(tensor)) => shape::as_extent(&tensor).map(Some),
        _ if value.is_unit() => {
            bail!(
                "an extent of () is unknown; `shape_of(t)` is the shape at run time, and `reshape` takes -1"
            )
        }
        _ => Ok(None),
    }
}

fn scalar(value: &Dynamic) -> Option<Scalar> {
    (value.as_float().ok().map(Scalar::Float))
        .or_else(|| value.as_int().ok().map(|n| Scalar::Int(n.into())))
        .or_else(|| value.as_bool().ok().map(Scalar::Bool))
        .or_else(|| value.read_lock::<ImmutableString>().map(|text| Scalar::Text(text.as_str().into())))
}

fn tensor(value: &Dynamic, depth: usize, runtime: &Runtime) -> Result<Option<Tensor>> {
    if let Some(tensor) = cloned(value) {
        return Ok(Some(tensor));
    }
    if let Some(array) = plain_array(value)? {
        return runtime.graph.plain(array).map(Some);
    }
    // An array that holds tensors is a stack of them.
    let Some(items) = value.read_lock::<rhai::Array>().filter(|_| depth < DEEPEST_NESTING) else {
        return Ok(None);
    };
    let parts: Option<Vec<Tensor>> =
        items.iter().map(|item| tensor(item, depth + 1, runtime)).collect::<Result<_>>()?;
    parts.map(|parts| pieces::stack(&parts, 0)).transpose()
}

/// A number, bool or string, or nested arrays of them, at full precision.
pub fn plain_array(value: &Dynamic) -> Result<Option<Array>> {
    let (mut dims, mut scalars) = (Dims::new(), Vec::new());
    if !collect(value, 0, &mut dims, &mut scalars)? {
        return Ok(None);
    }
    let dtype = match scalars.iter().map(Scalar::kind).max().unwrap_or(Kind::Float) {
        Kind::Bool => DType::Bool,
        Kind::Int => DType::I64,
        Kind::Float => DType::F64,
        Kind::Text if scalars.iter().all(|scalar| scalar.kind() == Kind::Text) => DType::Text,
        Kind::Text => bail!("an array cannot mix strings and numbers"),
    };
    Array::from_scalars(dtype, &dims, scalars).map(Some)
}

/// The first path down sets `dims`, and all others must match it. False if it meets another type.
fn collect(value: &Dynamic, depth: usize, dims: &mut Dims, scalars: &mut Vec<Scalar>) -> Result<bool> {
    let Some(items) = value.read_lock::<rhai::Array>() else {
        let Some(scalar) = scalar(value) else { return Ok(false) };
        if depth != dims.len() {
            bail!("the data is ragged: {scalar} stands where an array of {} does elsewhere", dims[depth]);
        }
        scalars.push(scalar);
        return Ok(true);
    };
    match dims.get(depth) {
        _ if depth == DEEPEST_NESTING => bail!("arrays may be nested {DEEPEST_NESTING} deep at most"),
        None if scalars.is_empty() => dims.push(items.len()),
        None => bail!("the data is ragged: an array stands where a single value does elsewhere"),
        Some(&len) if len != items.len() => {
            bail!("the data is ragged: one row has {len} items and another {}", items.len())
        }
        Some(_) => {}
    }
    for item in items.iter() {
        if !collect(item, depth + 1, dims, scalars)? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn scalar_to_dynamic(scalar: Scalar) -> Result<Dynamic> {
    Ok(match scalar {
        Scalar::Bool(value) => value.into(),
        Scalar::Float(value) => value.into(),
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
        (0..extent)
            .map(|item| nest(array, rest, at * extent + item))
            .collect::<Result<Vec<_>>>()
            .map(Dynamic::from)
    }
    super::limits::check_plain_dims(array.dims())?;
    nest(array, array.dims(), 0)
}

/// What a run gives for a node: nothing, a plain scalar, or a constant with the node's name.
pub fn result_of(tensor: &Tensor, value: Option<Value>) -> Result<Dynamic> {
    match value {
        None => Ok(Dynamic::UNIT),
        Some(value) if value.dims.is_empty() => to_dynamic(&value.to_host()?),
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
        Some(items) if items.len() <= 6 && !items.iter().any(Dynamic::is_array) => {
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

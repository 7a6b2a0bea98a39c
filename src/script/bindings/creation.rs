//! Makes the leaves of a graph: constants, variables, placeholders, and filled or evenly spaced tensors.

use rhai::{Dynamic, Map};

use super::complex::explicit_cast;
use crate::array::{Array, DType, Kind, Scalar, Shape};
use crate::error::{Result, bail, invalid};
use crate::graph::Tensor;
use crate::ops::{bits, creation, rearrange, state};
use crate::script::engine::call::Call;
use crate::script::engine::convert::{ShapeArgument, describe, to_dynamic};
use crate::script::engine::declaration::{Function, op, ops, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("constant(value, dtype?, #{shape})",
        "A tensor of fixed values. A scalar fills `shape`, and flat data is laid into it row by row.",
        "constant([1, 2, 3, 4], #{shape: [2, 2]}) => [[1, 2], [3, 4]]",
        constant),
    op("asarray|array(value, dtype?)",
        "Plain values as a tensor, or a list of tensors stacked. Unlike `constant`, it lets gradients \
         through.",
        "array([[1, 2], [3, 4]]).T => [[1, 3], [2, 4]]",
        asarray),
    op("variable(init, dtype?, #{trainable})",
        "A tensor that `assign` can change. It takes its first value at once.",
        "let v = variable(1.0); run(v.assign_add(2)); v => 3.0",
        |c| new_variable(c, &c.get("init")?, c.optional("dtype")?, c.get_or("trainable", true)?)),
    op("placeholder(dtype, shape?)",
        "A tensor that each run is fed. An extent of -1 or `()` is unknown.",
        r#"let x = placeholder("float32", [-1], #{name: "x"}); sum(x).eval(#{x: [1, 2]}) => 3.0"#,
        placeholder),
    op("zeros|empty(shape, dtype?)", "A tensor of zeros.", "zeros(2) => [0.0, 0.0]", |c| filled(c, 0, None)),
    op("ones(shape, dtype?)", "A tensor of ones.", r#"ones([2], "int32") => [1, 1]"#, |c| filled(c, 1, None)),
    op("zeros_like|empty_like(t, dtype?)",
        "Zeros in the shape and dtype of `t`.",
        "zeros_like([4, 5]) => [0, 0]",
        |c| filled(c, 0, Some(c.tensor("t")?))),
    op("ones_like(t, dtype?)",
        "Ones in the shape and dtype of `t`.",
        "ones_like([4.0, 5.0]) => [1.0, 1.0]",
        |c| filled(c, 1, Some(c.tensor("t")?))),
    op("fill|full(shape, value, dtype?)",
        "A tensor that holds one value throughout.",
        "fill([2], 7) => [7, 7]",
        fill),
    op("full_like(t, value, dtype?)",
        "One value in the shape and dtype of `t`.",
        "full_like([4.0, 5.0], 7) => [7.0, 7.0]",
        full_like),
    op("eye(rows, columns?, #{k, dtype})",
        "Ones on the diagonal, or on the one `k` above it, and zeros elsewhere.",
        "eye(2) => [[1.0, 0.0], [0.0, 1.0]]",
        eye),
    op("arange(start, stop?, step?, #{dtype})",
        "Evenly spaced values, without `stop`. One argument is the stop.",
        "arange(1, 7, 2) => [1, 3, 5]",
        arange),
    op("linspace(start, stop, count, #{dtype, endpoint})",
        "`count` evenly spaced values, with both ends, or without `stop` if `endpoint` is false.",
        "linspace(0, 1, 3) => [0.0, 0.5, 1.0]",
        linspace),
    op("logspace(start, stop, count, #{base, dtype, endpoint})",
        "The powers of `base` (10) whose exponents `linspace` gives.",
        "logspace(0, 2, 3) => [1.0, 10.0, 100.0]",
        logspace),
    ops("meshgrid(x, y, z?, #{indexing})",
        "The coordinates of each point of a grid. `x` runs along the columns, or with `indexing: \"ij\"` \
         the rows.",
        "meshgrid([1, 2], [7, 8]) => [[[1, 2], [1, 2]], [[7, 7], [8, 8]]]",
        meshgrid),
    op("cast|astype(t, dtype)",
        "Converts to another dtype. Fractions are cut toward zero, 0 is false, strings are parsed, and \
         dropping an imaginary part warns.",
        r#"cast([1.9, -1.9], "int32") => [1, -1]"#,
        |c| explicit_cast(c, &c.tensor("t")?, c.get("dtype")?)),
    op("bitcast(t, dtype)",
        "The same bytes as another dtype. If the widths differ, the last axis grows or shrinks, as by \
         NumPy's `view`.",
        r#"bitcast([1.0], "int32") => [1065353216]"#,
        |c| bits::bitcast(&c.tensor("t")?, c.get("dtype")?)),
    plain("set_default_dtype(dtype)",
        "Sets what plain floats, makers and loaded tables become from now on: float32 or float64. With \
         int32 or int64, it sets the same for integers.",
        r#"set_default_dtype("float64"); let t = zeros(2); set_default_dtype("float32"); t.dtype => "float64""#,
        set_default_dtype),
    plain("get_default_dtype()",
        "The default dtype of floats.",
        r#"get_default_dtype() => "float32""#,
        |c| Ok(c.graph().defaults.get().float.name().into())),
    plain("detect_type(value)",
        "The dtype that a plain value would get.",
        r#"detect_type([1, 2.5]) => "float32""#,
        |c| Ok(c.get::<Tensor>("value")?.dtype.name().into())),
    plain("cast_dtype(value, dtype)",
        "Converts plain values as `cast` would, and gives plain values.",
        r#"cast_dtype([1.9, true], "int32") => [1, 1]"#,
        |c| to_dynamic(&c.evaluate("value")?.convert(c.get("dtype")?)?)),
];

/// The option `dtype`, or else the default for floats.
pub fn float_dtype(c: &Call) -> Result<DType> {
    c.get_or("dtype", c.graph().defaults.get().float)
}

fn set_default_dtype(c: &Call) -> Result<Dynamic> {
    let defaults = &c.graph().defaults;
    defaults.set(defaults.get().with(c.get("dtype")?)?);
    Ok(Dynamic::UNIT)
}

fn constant(c: &Call) -> Result<Tensor> {
    let source: Tensor = c.get("value")?;
    let typed = source.cast(c.get_or("dtype", source.dtype)?)?;
    let value = match typed.stored() {
        Some(value) => value,
        None => c.runtime().session.value_of(&typed)?,
    };
    let Some(shape) = c.optional::<ShapeArgument>("shape")? else { return Ok(source.to_constant(value)) };
    let array = value.to_host()?;
    let dims = shape.dims()?;
    let shaped = match array.dims() {
        [] => Array::from_scalars(array.dtype(), &dims, std::iter::repeat(array.get(0)))?,
        _ => array.reshape(&dims)?,
    };
    Ok(source.to_constant(shaped))
}

/// An array as a user-level constant, for a function that is declared with `plain`.
pub fn labelled_constant(c: &Call, array: Array) -> Result<Dynamic> {
    c.label(c.graph().constant(array)).map(Dynamic::from)
}

/// Named arrays as a map of such constants.
pub fn constant_map(c: &Call, arrays: Vec<(String, Array)>) -> Result<Dynamic> {
    let mut map = Map::new();
    for (name, array) in arrays {
        map.insert(name.into(), labelled_constant(c, array)?);
    }
    Ok(map.into())
}

pub fn new_variable(c: &Call, init: &Tensor, dtype: Option<DType>, trainable: bool) -> Result<Tensor> {
    let mut typed = init.cast(dtype.unwrap_or(init.dtype))?;
    let device = c.graph().context().device;
    if let Some(device) = device {
        typed = state::to_device(&typed, device)?;
    }
    let value = c.runtime().session.value_of(&typed)?;
    // A formula takes less memory than its value, but one that reads variables would later give another.
    let reads_variables = typed.volatility.reads_variables();
    let initial = if reads_variables { c.graph().constant(value.clone()) } else { typed };
    Ok(c.graph().variable(value, trainable, initial))
}

fn placeholder(c: &Call) -> Result<Tensor> {
    Ok(c.graph().placeholder(c.get("dtype")?, partial_shape(c.optional("shape")?)?))
}

/// A shape whose extents, or rank, may be unknown.
pub fn partial_shape(items: Option<Vec<Dynamic>>) -> Result<Shape> {
    let extent = |item: &Dynamic| match item.as_int() {
        Ok(-1) => Ok(None),
        Ok(extent @ 0..) => Ok(Some(extent as usize)),
        _ if item.is_unit() => Ok(None),
        _ => Err(invalid!("an extent is a count, or -1 or () if it is unknown, and not {}", describe(item))),
    };
    let Some(items) = items else { return Ok(Shape::UNKNOWN) };
    items.iter().map(extent).collect::<Result<Shape>>()?.checked()
}

fn eye(c: &Call) -> Result<Tensor> {
    let rows = c.get("rows")?;
    creation::eye(c.graph(), rows, c.get_or("columns", rows)?, c.get_or("k", 0)?, float_dtype(c)?)
}

fn arange(c: &Call) -> Result<Tensor> {
    let is_tensor = |name| c.raw(name).is_some_and(Dynamic::is::<Tensor>);
    if ["start", "stop", "step"].into_iter().any(is_tensor) {
        let first = c.tensor("start")?;
        let stop = c.optional_tensor("stop")?;
        let range = creation::arange_at_run_time(&first, stop.as_ref(), &c.tensor_or("step", 1i64)?)?;
        return range.cast(c.get_or("dtype", range.dtype)?);
    }
    let first: Scalar = c.get("start")?;
    let (start, stop) = match c.optional("stop")? {
        Some(stop) => (first, stop),
        None => (Scalar::Int(0), first),
    };
    let step = c.get_or("step", Scalar::Int(1))?;
    creation::arange(c.graph(), &start, &stop, &step, c.optional("dtype")?)
}

fn linspace(c: &Call) -> Result<Tensor> {
    let count: usize = c.get("count")?;
    let spaced =
        |count| creation::linspace(c.graph(), &c.get("start")?, &c.get("stop")?, count, c.optional("dtype")?);
    if c.get_or("endpoint", true)? { spaced(count) } else { spaced(count + 1)?.narrow(0, None, Some(-1)) }
}

fn logspace(c: &Call) -> Result<Tensor> {
    let count: usize = c.get("count")?;
    let start: f64 = c.get("start")?;
    let distance = c.get::<f64>("stop")? - start;
    let steps = if c.get_or("endpoint", true)? { count.max(2) - 1 } else { count };
    let base = c.get_or("base", 10.0)?;
    let power = |index: usize| Scalar::Float(f64::powf(base, start + index as f64 * distance / steps as f64));
    creation::tabulate(c.graph(), count, c.optional("dtype")?, power)
}

fn meshgrid(c: &Call) -> Result<Vec<Tensor>> {
    let mut vectors = vec![c.tensor("x")?, c.tensor("y")?];
    vectors.extend(c.optional_tensor("z")?);
    match c.get_or("indexing", String::from("xy"))?.as_str() {
        indexing @ ("xy" | "ij") => rearrange::meshgrid(&vectors, indexing == "xy"),
        other => bail!("`indexing` is \"xy\" or \"ij\", not \"{other}\""),
    }
}

fn asarray(c: &Call) -> Result<Tensor> {
    let value = c.tensor("value")?;
    value.cast(c.get_or("dtype", value.dtype)?)
}

fn full_like(c: &Call) -> Result<Tensor> {
    let like = c.tensor("t")?;
    c.tensor("value")?.cast(c.get_or("dtype", like.dtype)?)?.broadcast_to(&like.extents())
}

fn fill(c: &Call) -> Result<Tensor> {
    let value = c.tensor("value")?;
    let typed = value.cast(c.get_or("dtype", value.dtype)?)?;
    typed.broadcast_to(&c.get::<ShapeArgument>("shape")?.0)
}

/// Zeros or ones, in the shape of `like` or else of the argument `shape`.
fn filled(c: &Call, number: i128, like: Option<Tensor>) -> Result<Tensor> {
    let dtype = c.get_or("dtype", like.as_ref().map_or(c.graph().defaults.get().float, |like| like.dtype))?;
    let scalar = match (dtype.kind(), number) {
        (Kind::Text, 0) => Scalar::Text("".into()),
        (Kind::Text, _) => bail!("a string cannot be 1"),
        _ => Scalar::Int(number),
    };
    let shape = match like {
        Some(like) => like.extents(),
        None => c.get::<ShapeArgument>("shape")?.0,
    };
    c.graph().literal(dtype, scalar)?.broadcast_to(&shape)
}

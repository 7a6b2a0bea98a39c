//! What a script can ask of a tensor: its name, type and shape, its formula, and its values as plain ones.
//! Name scopes are here too.

use std::rc::Rc;

use rhai::{Dynamic, Module};

use super::rows;
use crate::array::{DType, Scalar, Shape, Value};
use crate::error::{Result, bail};
use crate::graph::{Hook, Op, Tensor};
use crate::ops::shape::transpose;
use crate::script::engine::call::Call;
use crate::script::engine::closure::KeptClosure;
use crate::script::engine::convert::{describe, integer, map_of, result_of, scalar_to_dynamic, to_dynamic};
use crate::script::engine::declaration::{Function, op, plain};
use crate::script::engine::open_shapes::{row_count, shape_now};
use crate::script::engine::{display, limits};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    plain("Tensor.name",
        "The node's unique name.",
        r#"constant(1, #{name: "one"}).name => "one""#,
        |c| Ok(this(c)?.name().into())),
    plain("Tensor.given_name",
        "The name that was asked for, or `()`.",
        r#"constant(1, #{name: "n"}); constant(2, #{name: "n"}).given_name => "n""#,
        |c| Ok(this(c)?.given_name().map_or(Dynamic::UNIT, Into::into))),
    plain("Tensor.dtype|data_type",
        "The type of the elements.",
        r#"constant(1.5).dtype => "float32""#,
        |c| Ok(this(c)?.dtype.name().into())),
    plain("Tensor.shape",
        "The extents, with `()` for one that only a run tells; `()` if the rank is unknown.",
        "zeros([2, 3]).shape => [2, 3]",
        |c| Ok(shape_to_dynamic(&shape_now(c.runtime(), &this(c)?)?))),
    plain("Tensor.rank|ndim",
        "The number of axes, or `()` if that is unknown.",
        "zeros([2, 3]).rank => 2",
        |c| Ok(this(c)?.shape.rank().map_or(Dynamic::UNIT, integer))),
    plain("Tensor.size",
        "The number of elements. It is an error if an extent is unknown.",
        "zeros([2, 3]).size => 6",
        size),
    op("Tensor.T",
        "The transpose, with the axes in reverse order.",
        "zeros([2, 3]).T.shape => [3, 2]",
        |c| transpose(&c.tensor("self")?, None)),
    op("Tensor.mT",
        "The transpose of each matrix in a stack: the last two axes swapped.",
        "zeros([5, 2, 3]).mT.shape => [5, 3, 2]",
        |c| c.tensor("self")?.swap_axes(-1, -2)),
    plain("Tensor.is_const",
        "Whether it is a constant, or a non-random op on constants.",
        "(constant(1) + 2).is_const => true",
        |c| Ok(this(c)?.is_const.into())),
    plain("Tensor.trainable",
        "Whether it is a variable that `minimize` trains. Setting it changes the steps that are built afterwards.",
        "let v = variable(1.0); v.trainable = false; v.trainable => false",
        |c| Ok(this(c)?.is_trainable().into())),
    plain("Tensor.internal",
        "Whether the node was built by a function rather than asked for.",
        "constant(1).internal => false",
        |c| Ok(this(c)?.label().is_none().into())),
    plain("Tensor.source",
        "The `file:line` that built the node.",
        r#"constant(1).source.contains(":") => true"#,
        |c| Ok(this(c)?.origin.as_ref().map_or(Dynamic::UNIT, |origin| origin.to_string().into()))),
    plain("Tensor.device",
        "The device that holds the value, or that would compute it.",
        r#"constant(1).to_device("/cpu:0").device => "ts:native:cpu""#,
        device),
    plain("Tensor.value",
        "A constant's data, or `()`.",
        "constant([1, 2]).value => [1, 2]",
        |c| constant_data(c, &this(c)?)),
    plain("Tensor.inputs",
        "The tensors that the node was built from.",
        "(constant(1) + 2).inputs[1].internal => true",
        |c| Ok(this(c)?.operands().to_vec().into())),
    plain("to_a|tolist(t)",
        "Evaluates, and gives nested arrays.",
        "eye(2).to_a()[0] => [1.0, 0.0]",
        |c| to_dynamic(&c.evaluate("t")?)),
    plain("to_f(t)",
        "Evaluates one number, as a float.",
        "sum([1, 2]).to_f() => 3.0",
        |c| scalar_to_dynamic(only_element(c, "t")?.convert(DType::F64)?)),
    plain("to_i(t)",
        "Evaluates one number, as an integer.",
        "constant(2.9).to_i() => 2",
        |c| scalar_to_dynamic(only_element(c, "t")?.convert(DType::I64)?)),
    plain("Tensor.item()",
        "Evaluates one element, as a plain value of its own kind.",
        "sum([1, 2]).item() => 3",
        |c| scalar_to_dynamic(only_element(c, "self")?)),
    plain("Tensor.copy()",
        "A variable's value now, or any other tensor itself: an assignment changes only the name that it is \
         made to.",
        "let a = zeros(1); let b = a.copy(); b[0] = 1; a => [0.0]",
        copy),
    plain("Tensor.to_h()",
        "A map of `name`, `value`, `dtype`, `shape` and `const`.",
        "constant([5]).to_h().value => [5]",
        to_map),
    plain("Tensor.to_s()",
        "The name.",
        r#"constant(1, #{name: "s"}).to_s() => "s""#,
        |c| Ok(this(c)?.name().into())),
    plain("Tensor.to_math(name_only?, max_depth?)",
        "The formula. Constants show their values unless `name_only`, and names stand in below `max_depth`.",
        r#"(variable(1.0, #{name: "w"}) * 3.0).to_math() => "(w * 3.0)""#,
        to_math),
    plain("inspect(t, #{full})",
        "The buffer: its bytes on an OpenCL device, and its first 32 values, or all if `full`.",
        r#"constant([1, 2]).inspect().ends_with("-> raw: [1, 2]") => true"#,
        |c| Ok(display::inspect(c.runtime(), &c.get("t")?, c.get_or("full", false)?)?.into())),
    plain("Tensor.len",
        "The extent of the first axis.",
        "zeros([4, 2]).len() => 4",
        |c| row_count(c.runtime(), &this(c)?).map(integer)),
    plain("Tensor.first()",
        "The first row.",
        "eye(2).first() => [1.0, 0.0]",
        |c| rows::row(&this(c)?, 0).map(Dynamic::from)),
    plain("Tensor.collect(each)",
        "An array of what a closure gives for each row.",
        "eye(2).collect(|row| sum(row).eval()) => [1.0, 1.0]",
        map_rows),
    plain("Tensor.breakpoint(hook)",
        "Has `|tensor, inputs, value| …` called whenever a run computes the node. Gives the node.",
        "let seen = []; run((constant(2) * 3).breakpoint(|t, inputs, value| seen.push(value)) + 1); \
         seen => [6]",
        breakpoint),
    plain("name_scope(name, body)",
        "Runs a closure, with `name/` in front of the names of the nodes that it builds.",
        r#"name_scope("layer", || constant(1, #{name: "b"})).name => "layer/b""#,
        name_scope),
    plain("reset_counters()",
        "Starts the numbering of names again.",
        r#"reset_counters(); constant(1).name => "Const""#,
        reset_counters),
];

/// The one property that can be set.
pub fn register(module: &mut Module) {
    module.set_setter_fn("trainable", |tensor: &mut Tensor, flag: Dynamic| {
        let Some(variable) = tensor.as_variable() else {
            return Err(format!("only a variable can be trainable, and `{}` is none", tensor.name()).into());
        };
        let expected = |_| format!("`trainable` must be true or false, not {}", describe(&flag));
        variable.is_trainable.set(flag.as_bool().map_err(expected)?);
        Ok(())
    });
}

fn this(c: &Call) -> Result<Tensor> {
    c.get("self")
}

fn copy(c: &Call) -> Result<Dynamic> {
    let tensor = this(c)?;
    if tensor.op == Op::Variable {
        return Ok(Dynamic::from(tensor.snapshot(c.runtime().value_of(&tensor)?)));
    }
    Ok(Dynamic::from(tensor))
}

fn size(c: &Call) -> Result<Dynamic> {
    let shape = shape_now(c.runtime(), &this(c)?)?;
    let Some(size) = shape.size() else {
        bail!("the shape {shape} has an unknown extent; `prod(shape_of(t))` is the size at run time");
    };
    Ok(integer(size))
}

fn device(c: &Call) -> Result<Dynamic> {
    let runtime = c.runtime();
    Ok(runtime.device_name(runtime.device_of(&this(c)?)).into())
}

fn to_map(c: &Call) -> Result<Dynamic> {
    let tensor = this(c)?;
    let map = map_of([
        ("name", tensor.name().into()),
        ("value", constant_data(c, &tensor)?),
        ("dtype", tensor.dtype.name().into()),
        ("shape", shape_to_dynamic(&tensor.shape)),
        ("const", tensor.is_const.into()),
    ]);
    Ok(map.into())
}

fn to_math(c: &Call) -> Result<Dynamic> {
    let formula = this(c)?.to_math(c.get_or("name_only", false)?, c.get_or("max_depth", usize::MAX)?)?;
    Ok(formula.into())
}

fn map_rows(c: &Call) -> Result<Dynamic> {
    let tensor = this(c)?;
    let rows = row_count(c.runtime(), &tensor)?;
    limits::check_plain_len(rows)?;
    (0..rows).map(|at| c.invoke("each", (rows::row(&tensor, at)?,))).collect()
}

fn shape_to_dynamic(shape: &Shape) -> Dynamic {
    shape.extents().map_or(Dynamic::UNIT, |extents| {
        extents.iter().map(|extent| extent.map_or(Dynamic::UNIT, integer)).collect()
    })
}

fn constant_data(c: &Call, tensor: &Tensor) -> Result<Dynamic> {
    if tensor.op == Op::Constant { to_dynamic(&c.runtime().evaluate(tensor)?) } else { Ok(Dynamic::UNIT) }
}

fn only_element(c: &Call, name: &str) -> Result<Scalar> {
    let array = c.evaluate(name)?;
    if array.len() != 1 {
        bail!("it takes one value, not a tensor of shape {:?}; `to_a` gives them all", array.dims());
    }
    Ok(array.get(0))
}

fn breakpoint(c: &Call) -> Result<Dynamic> {
    let tensor = this(c)?;
    let closure = KeptClosure::new(c, c.get("hook")?);
    let hook: Hook = Rc::new(move |tensor, inputs, value| {
        let inputs = input_values(tensor, inputs)?;
        closure.call(vec![Dynamic::from(tensor.clone()), inputs, result_of(tensor, value)?]).map(drop)
    });
    tensor.set_hook(hook);
    Ok(Dynamic::from(tensor))
}

/// The values that a node's operands had in a run, as an array.
pub fn input_values(tensor: &Tensor, values: Vec<Option<Value>>) -> Result<Dynamic> {
    tensor.operands().iter().zip(values).map(|(operand, value)| result_of(operand, value)).collect()
}

fn name_scope(c: &Call) -> Result<Dynamic> {
    invoke_in_name_scope(c, &c.get::<String>("name")?)
}

/// Calls the closure `body`, with `name/` in front of the names of the nodes that it builds.
pub fn invoke_in_name_scope(c: &Call, name: &str) -> Result<Dynamic> {
    let parts = name.split('/').filter(|part| !part.is_empty());
    let prefix: String = parts.flat_map(|part| [part, "/"]).collect();
    c.graph().with_context(|context| context.name_scope += &prefix, || c.invoke("body", ()))
}

fn reset_counters(c: &Call) -> Result<Dynamic> {
    c.graph().reset_names();
    Ok(Dynamic::UNIT)
}

//! Assignments, their order, and variables that are shared by name, as in TensorFlow 1.

use std::cell::RefCell;

use rhai::Dynamic;
use rustc_hash::FxHashMap;

use super::creation::new_variable;
use super::properties::invoke_in_name_scope;
use crate::array::{DType, Scalar, Shape};
use crate::error::{Result, bail, invalid};
use crate::graph::{Binary, Tensor};
use crate::ops::random::Sampler;
use crate::ops::state;
use crate::script::engine::call::Call;
use crate::script::engine::convert::{OneOrMore, ShapeArgument};
use crate::script::engine::declaration::{Function, op, plain};

#[rustfmt::skip]
pub const FUNCTIONS: &[Function] = &[
    op("assign(variable, value)",
        "A node that sets a variable when it is run, and gives the new value.",
        "let v = variable(1); run(v.assign(5)); v => 5",
        |c| assign(c, None)),
    op("assign_add(variable, value)",
        "A node that adds to a variable when it is run.",
        "run(variable(1).assign_add(2)) => 3",
        |c| assign(c, Some(Binary::Add))),
    op("assign_sub(variable, value)",
        "A node that subtracts from a variable when it is run.",
        "run(variable(1).assign_sub(2)) => -1",
        |c| assign(c, Some(Binary::Sub))),
    op("group(list)",
        "A node without a value that runs several others.",
        "let v = variable(1); run(group([v.assign_add(1)])); v => 2",
        |c| state::group(c.graph(), c.tensors("list")?)),
    op("identity(t)",
        "The same value, as a node of its own.",
        "identity([1, 2]) => [1, 2]",
        |c| Ok(c.tensor("t")?.identity())),
    op("stop_gradient(t)",
        "The same value, through which no gradient flows.",
        "let v = variable(3.0); gradients(v * stop_gradient(v), [v]) => [3.0]",
        |c| c.tensor("t")?.stop_gradient()),
    plain("control_dependencies(list, body)",
        "Runs a closure. The nodes that it builds run after those listed, and see their assignments.",
        "let v = variable(1); run(control_dependencies([v.assign(5)], || v + 1)) => 6",
        control_dependencies),
    op("print_op(t, message?)",
        "The same value, which is printed after the message whenever a run computes it, in a loop's rounds too.",
        r#"print_op(constant(2), "two:") + 1 => 3"#,
        |c| state::print(&c.tensor("t")?, message(c)?.as_deref())),
    op("check_numerics(t, message?)",
        "The same value, and an error at run time if it holds NaN or infinity.",
        "check_numerics([1.0]) => [1.0]",
        |c| state::check_numerics(&c.tensor("t")?, message(c)?.as_deref())),
    op("assert_equal(a, b, message?)",
        "A node without a value that fails at run time if two tensors differ.",
        "run(assert_equal([1, 1], 1)) => ()",
        |c| state::assert_equal(&c.tensor("a")?, &c.tensor("b")?, message(c)?.as_deref())),
    plain("get_variable(name, shape?, #{initializer, dtype, trainable})",
        "The variable of this name in the current variable scope. If it is new, `initializer` gives its \
         value: a tensor, a closure of the shape, or by default `glorot_uniform`.",
        r#"get_variable("bias", [2], #{initializer: 0.0}); get_variable("bias") => [0.0, 0.0]"#,
        get_variable),
    plain("variable_scope(name, body, #{reuse})",
        "Runs a closure, with `name/` in front of its names. With `reuse` true its variables must exist, and \
         with false they must not.",
        r#"variable_scope("dense", || get_variable("w", [2, 2])).name => "dense/w""#,
        variable_scope),
    plain("trainable_variables()",
        "The trainable variables that are alive, oldest first.",
        "let v = variable(7); trainable_variables()[-1] => 7",
        |c| Ok(c.graph().live_variables().into_iter().filter(|variable| variable.is_trainable()).collect())),
    plain("global_variables()",
        "All variables that are alive, an optimizer's too.",
        "let v = variable(7, #{trainable: false}); global_variables()[-1] => 7",
        |c| Ok(c.graph().live_variables().into())),
    op("global_variables_initializer()",
        "A node that assigns every variable its `init` again, which draws a random one anew. A new variable \
         does not need it.",
        "let v = variable(1); run(v.assign(5)); run(global_variables_initializer()); v => 1",
        |c| state::initializer(c.graph())),
];

#[derive(Clone, Default)]
struct VariableScope {
    /// Empty, or ends in `/`.
    prefix: String,
    reuse: Option<bool>,
}

/// What `variable_scope` and `get_variable` keep.
#[derive(Default)]
struct VariableStore {
    scope: RefCell<VariableScope>,
    variables: RefCell<FxHashMap<String, Tensor>>,
}

fn assign(c: &Call, op: Option<Binary>) -> Result<Tensor> {
    state::assign(&c.tensor("variable")?, op, &c.tensor("value")?)
}

fn message(c: &Call) -> Result<Option<String>> {
    c.optional("message")
}

fn control_dependencies(c: &Call) -> Result<Dynamic> {
    let dependencies = c.get::<OneOrMore<Tensor>>("list")?.0;
    c.graph().with_dependencies(dependencies, || c.invoke("body", ()))
}

fn variable_scope(c: &Call) -> Result<Dynamic> {
    let name: String = c.get("name")?;
    let store = c.env.state::<VariableStore>();
    let outer = store.scope.borrow().clone();
    store.scope.replace(VariableScope {
        prefix: format!("{}{name}/", outer.prefix),
        reuse: c.optional("reuse")?.or(outer.reuse),
    });
    let result = invoke_in_name_scope(c, &name);
    store.scope.replace(outer);
    result
}

fn get_variable(c: &Call) -> Result<Dynamic> {
    let store = c.env.state::<VariableStore>();
    let scope = store.scope.borrow().clone();
    let name = format!("{}{}", scope.prefix, c.get::<String>("name")?);
    let dtype = c.optional::<DType>("dtype")?;
    let shape = c.optional::<ShapeArgument>("shape")?;
    let existing = store.variables.borrow().get(&name).cloned();
    let variable = match (existing, scope.reuse) {
        (Some(_), Some(false)) => bail!("`{name}` exists already, and its scope has `reuse: false`"),
        (None, Some(true)) => bail!("`{name}` does not exist, and its scope has `reuse: true`"),
        (Some(variable), _) => variable,
        (None, _) => {
            let first_id = c.graph().next_id();
            let init = initial_value(c, shape.as_ref(), dtype)?;
            let variable = new_variable(c, &init, dtype, c.get_or("trainable", true)?)?;
            c.graph().with_context(
                |context| context.name_scope.clear(),
                || variable.labelled("variable", Some(&name), Vec::new(), first_id),
            )
        }
    };
    let wanted = match shape {
        Some(shape) => Shape::known(&shape.dims()?),
        None => Shape::UNKNOWN,
    };
    if !variable.shape.may_equal(&wanted) || dtype.is_some_and(|dtype| dtype != variable.dtype) {
        bail!("`{name}` is {} of shape {}, which is not what was asked for", variable.dtype, variable.shape);
    }
    store.variables.borrow_mut().insert(name, variable.clone());
    Ok(Dynamic::from(variable))
}

fn initial_value(c: &Call, shape: Option<&ShapeArgument>, dtype: Option<DType>) -> Result<Tensor> {
    let value: Tensor = match (c.raw("initializer"), shape) {
        (Some(closure), Some(_)) if closure.is_fnptr() => {
            let value = c.invoke("initializer", (c.get::<Dynamic>("shape")?,))?;
            c.read::<Tensor>(&value)?.ok_or_else(|| invalid!("the initializer must give a tensor"))?
        }
        (Some(_), _) => c.get("initializer")?,
        (None, Some(shape)) => match dtype.unwrap_or(c.graph().defaults.get().float) {
            dtype if dtype.is_float() => {
                let draw = Sampler { key: c.graph().random_key(None)?, shape: shape.0.clone(), dtype };
                draw.glorot_uniform(&shape.dims()?)?
            }
            dtype => c.graph().literal(dtype, Scalar::Int(0))?,
        },
        (None, None) => bail!("a new variable needs a shape or an initializer"),
    };
    let typed = value.cast(dtype.unwrap_or(value.dtype))?;
    shape.map_or(Ok(typed.clone()), |shape| typed.broadcast_to(&shape.0))
}

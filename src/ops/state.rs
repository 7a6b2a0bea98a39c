//! Assignments, ordering and run-time checks.

use super::maths::is_finite;
use crate::array::{DType, DeviceId, Kind};
use crate::error::{Error, Result, bail};
use crate::graph::{Binary, Graph, Op, State, Tensor};

/// With an op, the value is combined with the variable's own.
pub fn assign(variable: &Tensor, op: Option<Binary>, value: &Tensor) -> Result<Tensor> {
    if variable.op != Op::Variable {
        bail!("only a variable can be assigned to, and `{}` is none", variable.name());
    }
    if let Some(op) = op.filter(|_| matches!(variable.dtype.kind(), Kind::Bool | Kind::Text)) {
        return Err(Error::DType { op: op.name(), dtype: variable.dtype });
    }
    variable.graph.with_context(
        |context| context.device = variable.device.or(context.device),
        || {
            variable.graph.build(
                Op::Assign(op),
                variable.dtype,
                [variable.clone(), value.cast_to_store_in(variable)?],
            )
        },
    )
}

pub fn group(graph: &Graph, tensors: Vec<Tensor>) -> Result<Tensor> {
    graph.build(Op::Group, DType::Bool, tensors)
}

/// Assigns each variable its initial value again.
pub fn initializer(graph: &Graph) -> Result<Tensor> {
    let reset = |variable: &Tensor| match &variable.state {
        State::Variable { initial, is_shared, .. } if is_shared.get() => {
            Some(super::ranks::broadcast(initial, 0).and_then(|first| assign(variable, None, &first)))
        }
        State::Variable { initial, .. } => Some(assign(variable, None, initial)),
        _ => None,
    };
    group(graph, graph.live_variables().iter().filter_map(reset).collect::<Result<_>>()?)
}

pub fn to_device(x: &Tensor, device: DeviceId) -> Result<Tensor> {
    x.graph.with_context(
        |context| context.device = Some(device),
        || x.graph.build(Op::Transfer, x.dtype, [x.clone()]),
    )
}

pub fn check_numerics(x: &Tensor, message: Option<&str>) -> Result<Tensor> {
    let prefix = message.map_or(String::new(), |message| format!("{}: ", without_slots(message)));
    x.guard(
        &is_finite(x)?,
        format!("check_numerics: {prefix}`{}` holds NaN or infinity", without_slots(x.name())),
    )
}

pub fn assert_equal(a: &Tensor, b: &Tensor, message: Option<&str>) -> Result<Tensor> {
    let (equal, message) = (a.equal(b)?, without_slots(message.unwrap_or("the tensors differ")));
    group(&a.graph, vec![equal.guard(&equal, format!("assert_equal: {message}"))?])
}

/// A user's text, with nothing that a guard would replace.
fn without_slots(text: &str) -> String {
    text.replace("{}", "{ }")
}

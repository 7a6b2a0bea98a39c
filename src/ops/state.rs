//! Builds the nodes that have effects: assignments, groups, transfers between devices and run-time checks.

use super::collectives::broadcast;
use super::elementwise::is_finite;
use crate::array::{DType, DeviceId, Kind};
use crate::error::{Error, Result, bail};
use crate::graph::{Binary, Graph, Op, Tensor, Variable};

/// With an op, the value is combined with the variable's own.
pub fn assign(variable: &Tensor, op: Option<Binary>, value: &Tensor) -> Result<Tensor> {
    if variable.op != Op::Variable {
        bail!("only a variable can be assigned to, and `{}` is none", variable.name());
    }
    if let Some(op) = op
        && matches!(variable.dtype.kind(), Kind::Bool | Kind::Text)
    {
        return Err(Error::DType { op: op.name(), dtype: variable.dtype });
    }
    if let Some(op) = op.filter(|_| variable.dtype.is_complex()) {
        return assign(variable, None, &variable.binary(op, value)?);
    }
    on_device_of(variable, || {
        // What is combined with a 16-bit float keeps its precision until the result is rounded.
        let is_finer = value.plain().is_some() || value.dtype.width() > variable.dtype.width();
        let value = if op.is_some() && variable.dtype.is_float() && is_finer {
            value.cast(variable.dtype.compute_type().dtype())?
        } else {
            value.cast_to_store_in(variable)?
        };
        variable.graph.build(Op::Assign(op), variable.dtype, [variable.clone(), value])
    })
}

/// Builds nodes on a variable's device, if it has one.
pub(super) fn on_device_of<R>(variable: &Tensor, body: impl FnOnce() -> R) -> R {
    variable.graph.with_context(|context| context.device = variable.device.or(context.device), body)
}

pub fn group(graph: &Graph, tensors: Vec<Tensor>) -> Result<Tensor> {
    graph.build(Op::Group, DType::Bool, tensors)
}

/// Assigns each variable its initial value again.
pub fn initializer(graph: &Graph) -> Result<Tensor> {
    let mut assignments = Vec::new();
    for variable in graph.live_variables() {
        let Some(Variable { initial, is_shared, .. }) = variable.as_variable() else { continue };
        let value = if is_shared.get() { broadcast(initial, 0)? } else { initial.clone() };
        assignments.push(assign(&variable, None, &value)?);
    }
    group(graph, assignments)
}

pub fn to_device(x: &Tensor, device: DeviceId) -> Result<Tensor> {
    x.graph.with_context(
        |context| context.device = Some(device),
        || x.graph.build(Op::Transfer, x.dtype, [x.clone()]),
    )
}

pub fn print(x: &Tensor, message: Option<&str>) -> Result<Tensor> {
    x.graph.build(Op::Print(message.unwrap_or("").into()), x.dtype, [x.clone()])
}

pub fn check_numerics(x: &Tensor, message: Option<&str>) -> Result<Tensor> {
    let prefix = message.map_or(String::new(), |message| format!("{}: ", escape_braces(message)));
    let name = escape_braces(x.name());
    x.guard(&is_finite(x)?, format!("check_numerics: {prefix}`{name}` holds NaN or infinity"))
}

pub fn assert_equal(a: &Tensor, b: &Tensor, message: Option<&str>) -> Result<Tensor> {
    let equal = a.equal(b)?;
    let message = escape_braces(message.unwrap_or("the tensors differ"));
    group(&a.graph, vec![equal.guard(&equal, format!("assert_equal: {message}"))?])
}

/// A user's text, with nothing that a guard would replace.
fn escape_braces(text: &str) -> String {
    text.replace("{}", "{ }")
}

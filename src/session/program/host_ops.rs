//! The ops that a session runs itself, between stages.

use rustc_hash::FxHashSet;

use crate::array::{Array, DType, Scalar, Value};
use crate::error::Result;
use crate::graph::HostOp;
use crate::session::Session;

pub fn run(op: HostOp, mut inputs: Vec<Value>) -> Result<Value> {
    let arrays: Vec<Array> = inputs.iter().map(Value::to_host).collect::<Result<_>>()?;
    let keeps: Vec<bool> = match op {
        HostOp::Download => return Ok(inputs.remove(0)),
        HostOp::FlatNonzero => arrays[0].bytes().iter().map(|&byte| byte != 0).collect(),
        HostOp::SetDiff => {
            // NaN equals nothing, and the two zeros are one value.
            let key = |scalar: Scalar| match scalar {
                Scalar::Float(value) => (!value.is_nan()).then(|| (value + 0.0).to_bits().into()),
                other => Some(other.as_int()),
            };
            let present: FxHashSet<i128> = arrays[1].scalars().filter_map(key).collect();
            arrays[0].scalars().map(|scalar| key(scalar).is_none_or(|key| !present.contains(&key))).collect()
        }
    };
    let positions: Vec<i64> =
        (0..).zip(keeps).filter(|(_, keep)| *keep).map(|(position, _)| position).collect();
    Ok(Array::from_slice(DType::I64, &[positions.len()], &positions)?.into())
}

pub fn print(session: &Session, message: &str, value: &Value) -> Result<()> {
    /// More elements are cut short.
    const MAX_ITEMS: usize = 100;

    let text = value.to_host()?.to_inline(MAX_ITEMS);
    let gap = if message.is_empty() || message.ends_with(char::is_whitespace) { "" } else { " " };
    session.devices.resources.console.print(format_args!("{message}{gap}{text}"));
    Ok(())
}

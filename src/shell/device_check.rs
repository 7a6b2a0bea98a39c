//! `--check-device`: runs every op on one device and on the host, so that users can vet a driver.

use std::collections::{BTreeMap, BTreeSet};

use super::Shell;
use super::tables::print_table;
use crate::array::{Array, DType, DeviceId, Scalar, Value};
use crate::error::{Error, Result, invalid};
use crate::graph::{Tensor, post_order};
use crate::script::Failure;
use crate::session::{Feed, Session};

const CASES: &str = include_str!("device_check.rhai");

#[derive(Default)]
struct Row {
    cases: usize,
    dtypes: BTreeSet<&'static str>,
    largest_error: f64,
    problem: Option<String>,
}

pub fn check_device(shell: &mut Shell) -> Result<(), Failure> {
    let runtime = shell.runtime.clone();
    let session = &runtime.session;
    let checked = runtime
        .devices
        .get(session.device.get().or_else(|| runtime.devices.best_opencl()).unwrap_or(DeviceId::HOST));
    shell.runtime.console.print(format_args!(
        "Checking {} ({}) against the host, which runs each op apart.",
        checked.name, checked.model
    ));

    // The inputs are made on the host, so that they do not rest on the device.
    session.device.set(Some(DeviceId::HOST));
    let cases = shell.interpreter.run_text("<device check>", CASES)?.tensors();
    post_order(&cases, |tensor| &tensor.inputs[..]).into_iter().for_each(|tensor| tensor.has_run.set(true));
    session.device.set(Some(checked.id));

    let mut rows: BTreeMap<String, Row> = BTreeMap::new();
    // The slowest and plainest way to run.
    let mut reference = runtime.new_session().native_only();
    reference.is_unfused = true;
    let expected = reference.rehearse(&cases, &Feed::new())?;
    for ((case, got), expected) in cases.iter().zip(run_cases(session, &cases)?).zip(expected) {
        let row = rows.entry(subject(case)).or_default();
        let dtype = case.operands().first().map_or(case.dtype, |operand| operand.dtype);
        row.cases += 1;
        row.dtypes.insert(dtype.name());
        match got.and_then(|got| {
            got.zip(expected)
                .map_or(Ok(0.0), |(got, expected)| Ok(error(&got.to_host()?, &expected.to_host()?)))
        }) {
            Ok(error) if error <= tolerance(case.dtype) => row.largest_error = row.largest_error.max(error),
            Ok(error) => row.problem = Some(format!("WRONG by {error:.1e} in {dtype}")),
            Err(error) => row.problem = Some(format!("FAILED in {dtype}: {error}")),
        }
    }

    let failures = rows.values().filter(|row| row.problem.is_some()).count();
    let lines = rows.iter().map(|(name, row)| {
        let dtypes = if row.dtypes.len() > 3 {
            format!("{} dtypes", row.dtypes.len())
        } else {
            Vec::from_iter(row.dtypes.clone()).join(", ")
        };
        [
            name.clone(),
            row.cases.to_string(),
            dtypes,
            format!("{:.1e}", row.largest_error),
            row.problem.clone().unwrap_or("ok".into()),
        ]
    });
    print_table(&shell.runtime.console, ["op", "cases", "inputs", "largest error", "result"], lines);
    if failures > 0 {
        return Err(invalid!("{failures} of {} ops are wrong on {}", rows.len(), checked.name).into());
    }
    shell.runtime.console.print(format_args!("All {} ops agree, in {} cases.", rows.len(), cases.len()));
    Ok(())
}

/// All in one run, which is one compilation. If that fails, each case runs alone to show which is at fault.
fn run_cases(session: &Session, cases: &[Tensor]) -> Result<Vec<Result<Option<Value>>>> {
    let alone = |case: &Tensor| {
        session.rehearse(std::slice::from_ref(case), &Feed::new()).map(|mut values| values.remove(0))
    };
    match session.rehearse(cases, &Feed::new()) {
        Ok(values) => Ok(values.into_iter().map(Ok).collect()),
        Err(Error::Interrupted) => Err(Error::Interrupted),
        Err(_) => Ok(cases.iter().map(alone).collect()),
    }
}

fn subject(case: &Tensor) -> String {
    match (case.function(), case.operands()) {
        ("gradients", [of, ..]) => format!("{} gradient", of.function()),
        (function, _) => function.into(),
    }
}

/// The largest difference, relative to the expected value where that is above 1.
fn error(got: &Array, expected: &Array) -> f64 {
    let difference = |(got, expected): (Scalar, Scalar)| match (got.as_f64(), expected.as_f64()) {
        (a, b) if got == expected || (a.is_nan() && b.is_nan()) => 0.0,
        (a, b) if a.is_finite() && b.is_finite() && a != b => (a - b).abs() / b.abs().max(1.0),
        _ => f64::INFINITY,
    };
    if got.dims() == expected.dims() {
        got.scalars().zip(expected.scalars()).map(difference).fold(0.0, f64::max)
    } else {
        f64::INFINITY
    }
}

/// Room for sums in another order, and for the error that OpenCL allows its maths functions.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 => 1e-4,
        DType::F64 => 1e-12,
        _ => 0.0,
    }
}
